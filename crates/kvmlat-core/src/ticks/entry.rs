//! The `entry` series: a guest's timer ticks from host events alone.
//!
//! | KVM backs the timer with | due at | delivered at |
//! |---|---|---|
//! | an hrtimer | its expiry | the next `kvm_entry` |
//! | an hrtimer and a posted interrupt | its expiry | the posting, if the guest is running |
//! | the VMX preemption timer | the deadline or count that the guest wrote | the next `kvm_entry` |
//!
//! Where `kvm_wait_lapic_expire` is logged, it is KVM's own measure and overrides all three. KVM
//! does not log it for a one-shot or periodic timer on an hrtimer.

use super::clock_offset::ClockOffsets;
use super::pending::Pending;
use super::{Found, Tick};
use crate::events::{
    APIC_DIVIDE, APIC_INITIAL_COUNT, APIC_LVT_TIMER, Event, ExitCode, Hrtimer, Isa, Kvm, MSR_TSC_DEADLINE, TIME_LIMIT,
    Touch, What,
};
use crate::report::Series;
use crate::timelines::{Host, Place, Vcpu};

/// KVM fires a timer at most this early, and spins until the deadline.
const MAX_ADVANCE_NS: i64 = 5_000;
/// Pairs of trace time and guest TSC that are kept for fitting the TSC's frequency.
const TSC_SAMPLES: usize = 1_024;

#[derive(Debug, Clone, Copy, Default)]
enum Programmed {
    #[default]
    Unknown,
    /// A value of the guest's TSC.
    Deadline(i64),
    /// A one-shot or periodic count, running since `from`.
    Count { from: i64, count: i64 },
}

/// A timer that has fired on the host and has not reached the guest.
#[derive(Debug, Clone, Copy)]
struct Fired {
    due: i64,
    /// The events since this time must all be there.
    since: i64,
    /// Whether `kvm_wait_lapic_expire` has yet to confirm it.
    unconfirmed: bool,
}

/// One vCPU's virtual timer.
#[derive(Debug, Default)]
pub(crate) struct GuestTimer {
    /// Whether KVM logs its lateness.
    pub lateness_logged: bool,
    /// The guest's TSC frequency.
    pub tsc_khz: Option<u64>,
    /// Trace time and the guest's TSC.
    pub tsc_samples: Vec<(i64, i64)>,
    programmed: Programmed,
    counts: bool,
    /// Nanoseconds per count, as written or as the expiries so far bound it.
    divisor: Option<i64>,
    tsc_offsets: ClockOffsets,
    fired: Option<Fired>,
    /// A delivery, as due and end, that awaits its confirmation.
    delivered: Option<(i64, i64)>,
    /// The latest exit by the preemption timer, and whether it has been seen to deliver.
    preemption_exit: Option<(i64, bool)>,
}

impl GuestTimer {
    fn ns(&self, cycles: i64) -> Option<i64> {
        let ns = i128::from(cycles) * 1_000_000 / i128::from(self.tsc_khz.filter(|&khz| khz > 0)?);
        Some(ns.clamp((-TIME_LIMIT).into(), TIME_LIMIT.into()) as i64)
    }

    fn sample(&mut self, ts: i64, cycles_late: i64) {
        if let Programmed::Deadline(deadline) = self.programmed
            && self.tsc_samples.len() < TSC_SAMPLES
        {
            self.tsc_samples.push((ts, deadline + cycles_late));
        }
    }

    fn program(&mut self, touch: Touch, value: u64, ts: i64) {
        match touch.apic_register() {
            _ if touch == Touch::Msr(MSR_TSC_DEADLINE) => {
                (self.programmed, self.counts) = (Programmed::Deadline(value.min(TIME_LIMIT as u64) as i64), false);
            }
            Some(APIC_INITIAL_COUNT) if value != 0 => {
                (self.programmed, self.counts) = (Programmed::Count { from: ts, count: i64::from(value as u32) }, true);
            }
            Some(APIC_LVT_TIMER) => self.counts = (value >> 17) & 3 != 2,
            Some(APIC_DIVIDE) => self.divisor = Some(1 << ((((value & 3) | ((value & 8) >> 1)) + 1) & 7)),
            _ => {}
        }
    }

    /// The deadline for which the preemption timer made the guest leave at `exit`.
    fn due_by_programming(&mut self, exit: i64) -> Option<i64> {
        self.sample(exit, 0);
        match std::mem::take(&mut self.programmed) {
            Programmed::Deadline(deadline) => self.ns(deadline).map(|ns| ns + self.tsc_offsets.observe(exit, ns)),
            Programmed::Count { from, count } => {
                // The divisor is set at boot. It cannot be one that puts the deadline after the exit.
                let fits = |divisor: &i64| from + count * divisor <= exit + MAX_ADVANCE_NS;
                let divisor = (0..8)
                    .rev()
                    .map(|power| 1 << power)
                    .filter(|&d| self.divisor.is_none_or(|most| d <= most))
                    .find(fits)?;
                self.divisor = Some(divisor);
                // If it is periodic, it runs on from here without another write.
                self.programmed = Programmed::Count { from: from + count * divisor, count };
                Some(from + count * divisor)
            }
            Programmed::Unknown => None,
        }
    }
}

/// KVM's hrtimer callback in progress on a CPU.
#[derive(Debug, Clone, Copy)]
struct Callback {
    vcpu: usize,
    posted: Option<i64>,
}

#[derive(Debug, Default)]
pub(crate) struct EntryTicks {
    pub found: Vec<Found>,
    timers: Vec<GuestTimer>,
    /// KVM's hrtimers, as their expiry and their vCPU.
    started: Pending<(i64, usize)>,
    offsets: ClockOffsets,
    callbacks: Vec<Option<Callback>>,
    /// The timer that each CPU ran last, and its vCPU: a periodic one is restarted in the interrupt.
    last_fired: Vec<Option<(u64, usize)>>,
    /// The CPU and address of a timer whose callback is running and whose vCPU is not known.
    orphan: Option<(usize, u64)>,
}

impl EntryTicks {
    pub fn timer(&mut self, vcpu: usize) -> &mut GuestTimer {
        if vcpu >= self.timers.len() {
            self.timers.resize_with(vcpu + 1, GuestTimer::default);
        }
        &mut self.timers[vcpu]
    }

    pub fn timers(&self) -> &[GuestTimer] {
        &self.timers
    }

    /// Applies an event that `host` has already seen.
    #[inline]
    pub fn apply(&mut self, event: &Event<'_>, host: &mut Host) {
        if event.cpu >= self.callbacks.len() {
            self.callbacks.resize(event.cpu + 1, None);
            self.last_fired.resize(event.cpu + 1, None);
        }
        match (event.what, self.callbacks[event.cpu]) {
            (What::Hrtimer(what), _) => self.hrtimer(what, event, host),
            (What::Kvm(Kvm::TimerLateness { cycles }), Some(callback)) => {
                let timer = self.timer(callback.vcpu);
                timer.sample(event.ts, cycles);
                let due = timer.ns(cycles).map(|late| event.ts - late).or(timer.fired.map(|fired| fired.due));
                timer.fired = due.map(|due| Fired { due, since: event.ts, unconfirmed: false });
                self.callbacks[event.cpu] = Some(Callback { posted: Some(event.ts), ..callback });
            }
            (What::Kvm(Kvm::AcceptIrq), Some(callback)) => {
                self.callbacks[event.cpu] = Some(Callback { posted: Some(event.ts), ..callback });
            }
            (What::Kvm(what), _) => {
                if let Some(index) = host.current(event) {
                    let prompt = host.logging.prompt_lateness || host.isa == Some(Isa::Vmx);
                    self.kvm(what, event.ts, index, &mut host.vcpus[index], prompt);
                }
            }
            (What::Wake { pid, .. }, None) => {
                if let Some(((cpu, timer), vcpu)) = self.orphan.filter(|(cpu, _)| *cpu == event.cpu).zip(host.find(pid))
                {
                    self.last_fired[cpu] = Some((timer, vcpu));
                }
            }
            (What::Switch { .. }, Some(_)) => self.callbacks[event.cpu] = None,
            _ => {}
        }
    }

    fn hrtimer(&mut self, what: Hrtimer, event: &Event<'_>, host: &mut Host) {
        match what {
            Hrtimer::Start { timer, function, expires, .. } if function.is_kvm_timer() => {
                let owner = if event.in_interrupt || host.system.cpus[event.cpu].irq_start().is_some() {
                    self.last_fired[event.cpu].filter(|(last, _)| *last == timer).map(|(_, vcpu)| vcpu)
                } else {
                    host.current(event)
                };
                if let Some(vcpu) = owner {
                    self.started.insert(timer, event.ts, (expires, vcpu));
                }
            }
            Hrtimer::Expire { timer: key, function, now } => {
                let offset = self.offsets.observe(event.ts, now);
                self.callbacks[event.cpu] = None;
                if !function.is_kvm_timer() {
                    return;
                }
                let cpu = &mut host.system.cpus[event.cpu];
                cpu.mark_delivery();
                let (interrupt, intact_since) = (cpu.irq_start().unwrap_or(event.ts), cpu.intact_since);
                let Some((armed, (expires, index))) = self.started.take(key) else {
                    // Started before the recording. It belongs to the vCPU that it wakes or interrupts.
                    self.last_fired[event.cpu] = host.current(event).map(|vcpu| (key, vcpu));
                    self.orphan = Some((event.cpu, key));
                    return;
                };
                self.last_fired[event.cpu] = Some((key, index));
                self.callbacks[event.cpu] = Some(Callback { vcpu: index, posted: None });
                let vcpu = &mut host.vcpus[index];
                let (due, since) = (expires + offset, if armed < intact_since { i64::MIN } else { armed });
                let timer = self.timer(index);
                if since >= vcpu.intact_since && expires <= now {
                    vcpu.timer_fired(due, interrupt, event.cpu as u32);
                    if !timer.lateness_logged {
                        timer.sample(due, 0);
                    }
                }
                vcpu.end_halt(event.ts);
                timer.fired.get_or_insert(Fired { due, since, unconfirmed: timer.lateness_logged && !timer.counts });
            }
            Hrtimer::ExpireExit => {
                self.orphan = None;
                let Some(Callback { vcpu: index, posted }) = self.callbacks[event.cpu].take() else { return };
                let vcpu = &mut host.vcpus[index];
                // A trace without wake-up events still shows that the timer has woken a halted vCPU.
                if host.exits.get(vcpu.state.exit).is_idle() {
                    vcpu.wake(event.ts);
                }
                if let Some(posted) = posted {
                    self.timer(index).fired.iter_mut().for_each(|fired| fired.unconfirmed = false);
                    if vcpu.state.place == Place::Guest {
                        self.deliver(index, vcpu, posted);
                    }
                }
            }
            _ => {}
        }
    }

    /// `prompt` says whether lateness that is logged in guest time was logged at the entry.
    fn kvm(&mut self, what: Kvm, ts: i64, index: usize, vcpu: &mut Vcpu, prompt: bool) {
        let timer = self.timer(index);
        match what {
            Kvm::Entry { .. } => {
                if timer.delivered.take().is_some() {
                    self.found.push(Found::Unmeasurable { series: Series::Entry, cpu: index, pid: None });
                }
                self.deliver(index, vcpu, ts);
            }
            Kvm::Exit { code, touch, .. } => {
                timer.counts |= touch == Touch::Apic(APIC_INITIAL_COUNT);
                timer.preemption_exit = (code == ExitCode::VMX_PREEMPTION_TIMER).then_some((ts, false));
            }
            Kvm::Touch { touch, written: Some(value) } => timer.program(touch, value, ts),
            // KVM also uses the preemption timer to leave the guest at once, which delivers nothing.
            Kvm::AcceptIrq if !timer.lateness_logged => {
                if let Some((exit, delivers @ false)) = &mut timer.preemption_exit {
                    *delivers = true;
                    let exit = *exit;
                    let due = timer.due_by_programming(exit).unwrap_or(exit);
                    vcpu.timer_fired(due, exit, vcpu.state.cpu);
                    timer.fired.get_or_insert(Fired { due, since: due.min(exit), unconfirmed: false });
                }
            }
            Kvm::TimerLateness { cycles } => {
                let first = !std::mem::replace(&mut timer.lateness_logged, true);
                let (Some(entry), by_hrtimer) = (vcpu.last_entry, timer.delivered.take()) else { return };
                let measured = if prompt && vcpu.state.place == Place::Guest { ts } else { entry };
                timer.sample(measured, cycles);
                let due = timer.ns(cycles).map(|late| measured - late).or(by_hrtimer.map(|(due, _)| due));
                // Before the first such event, the tick has been counted from the timer already.
                if let Some(due) = due.filter(|_| !first) {
                    if let Some((exit, _)) = timer.preemption_exit {
                        vcpu.timer_fired(due, exit, vcpu.state.cpu);
                    }
                    self.found.push(Found::Tick(Tick::new(Series::Entry, index, due, entry)));
                }
            }
            _ => {}
        }
    }

    fn deliver(&mut self, index: usize, vcpu: &Vcpu, ts: i64) {
        let timer = self.timer(index);
        let Some(fired) = timer.fired.take() else { return };
        let intact = fired.since > i64::MIN && fired.since >= vcpu.intact_since;
        match (intact, fired.unconfirmed) {
            (true, true) => timer.delivered = Some((fired.due, ts)),
            (true, false) => self.found.push(Found::Tick(Tick::new(Series::Entry, index, fired.due, ts))),
            (false, true) if timer.tsc_khz.is_some() => {}
            (false, _) => self.found.push(Found::Unmeasurable { series: Series::Entry, cpu: index, pid: None }),
        }
    }
}
