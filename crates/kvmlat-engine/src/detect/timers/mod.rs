//! The `irq` and `thread` series of one guest.
//!
//! The timer sources say when an interrupt or a thread was due, and [`Threads`] follows each woken
//! thread from there. A tick counts only if no event is missing between its arming and its end.

mod co_kernel;
mod co_timer;
mod hrtimer;
mod threads;

use kvmlat_model::events::{KernelEvent, Purpose};

use self::co_kernel::CoKernelTimers;
use self::hrtimer::Hrtimers;
use self::threads::{Threads, Woken};
use crate::decode::{Event, EventKind, Hrtimer, Name, Names, Recorded};
use crate::detect::delay::Detection;
use crate::ids::CpuId;
use crate::state::{ClockOffsets, Kernel};

#[derive(Debug, Default)]
pub(crate) struct GuestTimers {
    threads: Threads,
    offsets: ClockOffsets,
    hrtimers: Hrtimers,
    co_kernel: CoKernelTimers,
    /// Whether `hrtimer_expire_exit` was recorded.
    has_timer_ends: bool,
    /// Whether an event that names a woken thread was recorded.
    has_wakes: bool,
    /// Whether a POSIX timer or a timerfd has expired in a trace that cannot show whom it woke.
    has_unfollowed_timers: bool,
}

impl GuestTimers {
    pub fn new(recorded: &Recorded) -> Self {
        Self {
            threads: Threads::new(recorded.may_have_any(Purpose::Returns)),
            co_kernel: CoKernelTimers::new(recorded),
            has_timer_ends: recorded.may_have(KernelEvent::HrtimerExpireExit),
            has_wakes: recorded.may_have(KernelEvent::SchedWaking) || recorded.may_have(KernelEvent::SchedWakeup),
            ..Self::default()
        }
    }

    /// Applies an event that `kernel` has already seen.
    #[inline]
    pub fn apply(&mut self, event: &Event, kernel: &Kernel, names: &Names, found: &mut Vec<(CpuId, Detection)>) {
        let out = &mut self.threads;
        let leaves_interrupt = matches!(event.kind, EventKind::IrqExit { .. } | EventKind::Switch { .. });
        let is_past_callback = matches!(event.kind, EventKind::Hrtimer(Hrtimer::Expire { .. }) | EventKind::Return);
        let ends_callback = matches!(event.kind, EventKind::Hrtimer(Hrtimer::ExpireExit));
        if ends_callback || (!self.has_timer_ends && (leaves_interrupt || is_past_callback)) {
            self.hrtimers.end_callback(event, kernel, names, out);
        }
        if leaves_interrupt {
            self.hrtimers.end_interrupt(event.cpu, out);
        }
        out.apply(event, kernel, &self.offsets, names);
        match event.kind {
            EventKind::IrqEntry { name, .. } if name.is_timer_irq() => {
                self.hrtimers.interrupt(event);
                self.co_kernel.interrupt(event, kernel, out);
            }
            EventKind::IrqExit { .. } if kernel.has_co_kernel() => {
                self.co_kernel.end_handler(event, kernel, names, out)
            }
            EventKind::Wake { pid, .. } => self.hrtimers.wake(event.cpu, pid),
            EventKind::Hrtimer(Hrtimer::StartExpired { timer }) => {
                if let Some(woken) = self.hrtimers.start_expired(timer, event, &self.offsets) {
                    out.wake(woken, event, kernel, names);
                }
            }
            EventKind::Hrtimer(what) => self.hrtimers.apply(what, event, kernel, &mut self.offsets, out),
            EventKind::CoKernel(what) => {
                self.co_kernel.apply(what, event, kernel, &self.offsets, names, out);
            }
            EventKind::Timerlat { in_thread: true, ns } => {
                let fired = self.hrtimers.measured_by_timerlat(event.pid, event.cpu).unwrap_or(event.ts);
                let woken = Woken { fired, ..Woken::by(event, event.pid, event.ts - ns.max(0)) };
                let tick = woken.tick(kernel.current_task(event.pid, event.cpu), event.ts);
                out.measured(event.cpu, tick);
            }
            EventKind::Timerlat { in_thread: false, ns } => self.hrtimers.timerlat_interrupt(event, ns.max(0), out),
            _ => {}
        }
        if !self.has_timer_ends && self.names_woken_thread(event) {
            // The thread may run on another CPU before this one logs anything more.
            self.hrtimers.end_callback(event, kernel, names, &mut self.threads);
        }
        self.threads.hand_out(found);
    }

    /// Whether `event` tells all that the trace will tell of whom a timer's callback wakes.
    fn names_woken_thread(&mut self, event: &Event) -> bool {
        match event.kind {
            EventKind::Wake { .. } => true,
            EventKind::Hrtimer(Hrtimer::Expire { function, .. }) if !self.has_wakes => {
                self.has_unfollowed_timers |= matches!(function, Name::POSIX_TIMER | Name::TIMERFD | Name::ITIMER);
                function == Name::HRTIMER_WAKEUP
            }
            _ => false,
        }
    }

    /// Hands out what is still open at the end of the trace.
    pub fn finish(&mut self, kernel: &Kernel, names: &Names, found: &mut Vec<(CpuId, Detection)>) {
        for cpu in kernel.cpus().keys() {
            self.hrtimers.end_interrupt(cpu, &mut self.threads);
        }
        self.threads.finish(kernel, &self.offsets, names);
        self.threads.hand_out(found);
    }

    pub fn has_unfollowed_timers(&self) -> bool {
        self.has_unfollowed_timers
    }
}
