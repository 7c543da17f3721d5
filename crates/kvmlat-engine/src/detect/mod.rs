//! The detectors. Each reads the state after an event, and yields the delays of its series. None changes the state.
//!
//! A new series is a file here, its lines in the list of its side below, and a row in the model's table of series.

mod cycle;
mod delay;
mod device;
mod entry;
mod spinner;
mod stall;
mod timers;

pub(crate) use delay::{Cycle, Delay, Detection, Gravity, Spinning, Thread};
use kvmlat_model::report::Series;

use self::cycle::Cycles;
use self::device::Devices;
use self::spinner::Spinners;
use self::stall::Stalls;
use self::timers::GuestTimers;
use crate::decode::{Event, Names, Recorded};
use crate::ids::{CpuId, Pid, VcpuIndex};
use crate::options::Options;
use crate::state::{Host, Kernel};

/// The detectors of the series that are measured in the host's trace.
#[derive(Debug, Default)]
pub(crate) struct HostDetectors {
    stalls: Stalls,
}

impl HostDetectors {
    /// Looks at what the latest event has changed in `host`.
    #[inline]
    pub fn apply(&mut self, host: &Host, found: &mut Vec<(VcpuIndex, Detection)>) {
        for (vcpu, change) in host.changes() {
            entry::detect(*vcpu, change, found);
            self.stalls.apply(*vcpu, change, host, found);
        }
    }

    /// Takes in what the guest's trace shows of the spinning thread on `vcpu`. `None` says that there is none.
    pub fn set_spinner(
        &mut self,
        vcpu: VcpuIndex,
        state: Option<Spinning>,
        since: i64,
        found: &mut Vec<(VcpuIndex, Detection)>,
    ) {
        self.stalls.set_spinner(vcpu, state, since, found);
    }

    /// Hands out what is over, given that no event before `now` will follow.
    pub fn advance(&mut self, now: i64, host: &Host, found: &mut Vec<(VcpuIndex, Detection)>) {
        self.stalls.advance(now, host, found);
    }

    /// Hands out what is still open at the end of the trace.
    pub fn finish(&mut self, host: &Host, found: &mut Vec<(VcpuIndex, Detection)>) {
        for (vcpu, change) in host.changes() {
            entry::detect(*vcpu, change, found);
        }
        entry::finish(host, found);
        self.stalls.finish(host, found);
    }
}

/// The detectors of the series that are measured in one guest's trace.
#[derive(Debug)]
pub(crate) struct GuestDetectors {
    timers: GuestTimers,
    spinners: Spinners,
    /// These two run only where the options can make them the headline.
    cycles: Option<Cycles>,
    devices: Option<Devices>,
}

impl GuestDetectors {
    pub fn new(recorded: &Recorded, options: &Options) -> Self {
        let wants_devices = options.series().map_or(options.task.is_some(), |series| series == Series::Device);
        Self {
            timers: GuestTimers::new(recorded),
            spinners: Spinners::default(),
            cycles: (options.series() == Some(Series::Cycle)).then(Cycles::default),
            devices: wants_devices.then(|| Devices::new(options.task.clone())),
        }
    }

    /// Names the threads that never sleep, and gives whether they are others than before.
    pub fn follow_spinners(&mut self, pids: &[Pid], are_real_time: bool) -> bool {
        self.spinners.follow(pids, are_real_time)
    }

    /// Looks at an event that `kernel` has already seen. `on_host` is its vCPU, if both traces have one clock.
    #[inline]
    pub fn apply(
        &mut self,
        event: &Event,
        kernel: &Kernel,
        on_host: Option<(&Host, VcpuIndex)>,
        names: &Names,
        found: &mut Vec<(CpuId, Detection)>,
    ) {
        self.timers.apply(event, kernel, names, found);
        self.spinners.apply(event, kernel, found);
        if let Some(cycles) = &mut self.cycles {
            cycles.apply(event, kernel, found);
        }
        if let Some(devices) = &mut self.devices {
            devices.apply(event, kernel, on_host, names, found);
        }
    }

    /// Hands out what is still open at the end of the trace.
    pub fn finish(&mut self, kernel: &Kernel, names: &Names, found: &mut Vec<(CpuId, Detection)>) {
        self.timers.finish(kernel, names, found);
        self.spinners.finish(kernel, found);
        if let Some(cycles) = &mut self.cycles {
            cycles.finish(kernel, found);
        }
        if let Some(devices) = &self.devices {
            devices.finish(kernel, names, found);
        }
    }

    /// Whether a POSIX timer or a timerfd has expired in a trace that cannot show whom it woke.
    pub fn has_unfollowed_timers(&self) -> bool {
        self.timers.has_unfollowed_timers()
    }
}
