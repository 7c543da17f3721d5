//! Deadlines from Linux's hrtimers in a guest.
//!
//! ```text
//! hrtimer_start ... local_timer_entry  expire_entry  sched_waking  expire_exit ... sched_switch
//!        due ^------ irq ------^                                                      ^
//!            ^------------------------------- thread ---------------------------------^
//! ```
//!
//! The hardware was set for the earliest timer that an interrupt serves. That need not be the first:
//! `__hrtimer_run_queues` runs all monotonic timers before any realtime or TAI one.

use kvmlat_model::report::Series;

use super::threads::{Threads, Woken};
use crate::decode::{Event, Hrtimer, Name, Names, Reading};
use crate::detect::delay::EARLY_NS;
use crate::ids::{CpuId, Pid, Table};
use crate::state::{ClockOffsets, Kernel, Pending};

/// Threads of the timerlat tracer that are remembered: one per CPU.
const MAX_TIMERLAT_THREADS: usize = 4_096;

#[derive(Debug, Clone, Copy)]
struct Started {
    function: Name,
    expires: Reading,
    soft_expires: Reading,
    cpu: CpuId,
    /// The task that started it, unless an interrupt did.
    owner: Option<Pid>,
}

/// What a timer's start says about its expiry.
#[derive(Debug, Clone, Copy)]
struct Arming {
    ts: i64,
    date: Reading,
    due: i64,
    owner: Option<Pid>,
}

/// The callback that is running.
#[derive(Debug, Clone, Copy)]
struct Firing {
    function: Name,
    fired: i64,
    /// Its start, if that is in an intact stretch of the trace.
    start: Option<Arming>,
    woke: Option<Pid>,
}

#[derive(Debug, Clone, Copy, Default)]
struct PerCpu {
    /// The latest timer interrupt, until a timer has given it a deadline.
    interrupt: Option<i64>,
    /// The interrupt, or without interrupt events the clock reading, that last made a tick.
    served: Option<i64>,
    /// That tick as its deadline and end, until no further timer can move the deadline.
    tick: Option<(i64, i64)>,
    firing: Option<Firing>,
    /// The timerlat tracer's latest interrupt.
    timerlat: Option<i64>,
}

#[derive(Debug, Default)]
pub(super) struct Hrtimers {
    started: Pending<Started>,
    cpus: Table<CpuId, PerCpu>,
    has_interrupts: bool,
    has_starts: bool,
    timerlat_threads: Vec<Pid>,
}

impl Hrtimers {
    pub fn interrupt(&mut self, event: &Event) {
        self.has_interrupts = true;
        self.cpus.slot(event.cpu).interrupt = Some(event.ts);
    }

    #[inline]
    pub fn wake(&mut self, cpu: CpuId, pid: Pid) {
        if let Some(firing) = &mut self.cpus.slot(cpu).firing {
            firing.woke.get_or_insert(pid);
        }
    }

    /// Notes that the tracer measures this thread itself, and gives the time of its interrupt.
    pub fn measured_by_timerlat(&mut self, pid: Pid, cpu: CpuId) -> Option<i64> {
        if !self.timerlat_threads.contains(&pid) && self.timerlat_threads.len() < MAX_TIMERLAT_THREADS {
            self.timerlat_threads.push(pid);
        }
        self.cpus.slot(cpu).timerlat.take()
    }

    /// The timerlat tracer's own measure of its interrupt serves where hrtimers were not recorded.
    pub fn timerlat_interrupt(&mut self, event: &Event, ns: i64, out: &mut Threads) {
        self.cpus.slot(event.cpu).timerlat = Some(event.ts);
        if !self.has_starts {
            out.irq(event.cpu, event.ts - ns, self.cpus.slot(event.cpu).interrupt.take().unwrap_or(event.ts));
        }
    }

    #[inline]
    pub fn apply(
        &mut self,
        what: Hrtimer,
        event: &Event,
        kernel: &Kernel,
        offsets: &mut ClockOffsets,
        out: &mut Threads,
    ) {
        match what {
            Hrtimer::Start { timer, function, expires, soft_expires } => {
                self.has_starts = true;
                let owner = kernel.acting_task(event);
                self.started.insert(
                    timer,
                    event.ts,
                    Started { function, expires, soft_expires, cpu: event.cpu, owner },
                );
            }
            Hrtimer::Expire { timer, function, now } => {
                let offset = offsets.observe(event.ts, now);
                let intact_since = |cpu: CpuId| kernel.cpu(cpu).intact_since();
                let start = self.started.take(timer);
                if function == Name::HRTIMER_WAKEUP
                    && let Some(owner) = start.and_then(|(_, started)| started.owner)
                {
                    out.expired(owner);
                }
                let start = start.filter(|(armed, started)| {
                    started.function == function
                        && started.soft_expires <= now
                        && *armed >= intact_since(started.cpu).max(intact_since(event.cpu))
                });
                let start = start.map(|(ts, Started { expires, owner, .. })| Arming {
                    ts,
                    date: expires,
                    due: offset.place(expires),
                    owner,
                });
                self.cpus.slot(event.cpu).firing = Some(Firing { function, fired: event.ts, start, woke: None });
                if !kernel.has_co_kernel() {
                    self.serve(event, now, start.map(|start| start.due.max(start.ts)), kernel, out);
                }
            }
            Hrtimer::StartExpired { .. } | Hrtimer::ExpireExit => {}
        }
    }

    /// The tick of a thread whose deadline had passed when it armed its timer.
    pub fn start_expired(&mut self, timer: u64, event: &Event, offsets: &ClockOffsets) -> Option<Woken> {
        let (armed, started) =
            self.started.take(timer).filter(|(_, started)| started.function == Name::HRTIMER_WAKEUP)?;
        let due = offsets.place(started.expires, event.ts)?;
        Some(Woken { armed, date: Some(started.expires), ..Woken::by(event, event.pid, due) })
    }

    #[inline]
    pub fn end_callback(&mut self, event: &Event, kernel: &Kernel, names: &Names, out: &mut Threads) {
        if let Some(firing) = self.cpus.slot(event.cpu).firing.take() {
            self.fired(firing, event, kernel, names, out);
        }
    }

    #[inline]
    pub fn end_interrupt(&mut self, cpu: CpuId, out: &mut Threads) {
        // An interrupt that comes before all its timers are due, within their slack, is no tick.
        if let Some((due, end)) = self.cpus.slot(cpu).tick.take().filter(|(due, end)| *due <= end + EARLY_NS) {
            out.irq(cpu, due, end);
        }
    }

    /// Makes the `irq` tick of the interrupt in which a timer due at `due` expires.
    fn serve(&mut self, event: &Event, now: Reading, due: Option<i64>, kernel: &Kernel, out: &mut Threads) {
        let has_interrupts = self.has_interrupts;
        let (state, cpu) = (self.cpus.slot(event.cpu), kernel.cpu(event.cpu));
        let (key, end) = match (state.interrupt.take(), cpu.irq_start()) {
            (Some(entry), _) if entry < cpu.intact_since() => return,
            (Some(entry), Some(start)) => (start, entry.max(start)),
            (None, Some(start)) => (start, start),
            // A soft timer runs long after its interrupt, and belongs to the `thread` series alone.
            _ if cpu.in_softirq() || (kernel.has_irqs() && has_interrupts) => return,
            (Some(entry), None) => (entry, entry),
            (None, None) if has_interrupts => return,
            (None, None) => (now.0, event.ts),
        };
        if state.served.replace(key) == Some(key) {
            if let Some(((earliest, _), due)) = state.tick.as_mut().zip(due) {
                *earliest = due.min(*earliest);
            }
            return;
        }
        self.end_interrupt(event.cpu, out);
        match due {
            Some(due) => self.cpus[event.cpu].tick = Some((due, end)),
            None if cpu.intact_since() > i64::MIN => out.unmeasurable(Series::Irq, event.cpu, None),
            _ => {}
        }
    }

    /// Makes a `thread` tick if the timer that has just run was a thread's own.
    fn fired(&self, firing: Firing, event: &Event, kernel: &Kernel, names: &Names, out: &mut Threads) {
        let sleeper = firing.function == Name::HRTIMER_WAKEUP;
        let for_a_thread = sleeper || matches!(firing.function, Name::POSIX_TIMER | Name::TIMERFD | Name::ITIMER);
        // The timerlat tracer logs its interrupt, and then its thread's latency too.
        let is_timerlats = self.cpus[event.cpu].timerlat.is_some_and(|logged| logged >= firing.fired);
        let is_followed = |pid: Pid| kernel.has_switches() && !is_timerlats && !self.timerlat_threads.contains(&pid);
        let is_intact = firing.fired >= kernel.cpu(event.cpu).intact_since();
        let (true, Some(Arming { ts: armed, date, due, owner })) = (is_intact, firing.start) else {
            match firing.woke.filter(|&pid| for_a_thread && is_followed(pid)) {
                Some(pid) if kernel.cpu(event.cpu).intact_since() == i64::MIN => {
                    out.wake(Woken::undated(event, pid, firing.fired), event, kernel, names);
                }
                Some(pid) => out.unmeasurable(Series::Thread, event.cpu, Some(pid)),
                None => {}
            }
            return;
        };
        let pid = match firing.woke {
            Some(woken) if for_a_thread || Some(woken) == owner => Some(woken),
            // A thread that has not gone to sleep yet needs no waking.
            None if sleeper => owner,
            _ => None,
        };
        if let Some(pid) = pid.filter(|&pid| is_followed(pid)) {
            // A timer that restarts itself is periodic, and has no date of its own.
            let date = owner.is_some().then_some(date);
            out.wake(Woken { armed, fired: firing.fired, date, ..Woken::by(event, pid, due) }, event, kernel, names);
        }
    }
}
