//! Deadlines from Xenomai's real-time core, Cobalt or EVL.
//!
//! The core logs each shot of the hardware timer with its delay, which gives the `irq` series. A
//! thread is due at its timer's own date, which [`CoTimer`] follows.
//!
//! EVL logs a shot only after writing the hardware, which is an exit. The delay counts from before
//! that exit, so the core's previous event dates it better:
//!
//! ```text
//! evl_timer_expire  (clock read)  exit .......... entry  evl_timer_shot
//!                   ^------------ delay ------------------------------^ due
//! ```

use kvmlat_model::events::KernelEvent;
use kvmlat_model::report::Series;

use super::co_timer::{CoTimer, Deadline, Expiry};
use super::threads::{Threads, Woken};
use crate::decode::{CoKernel, Event, Names, Reading, Recorded};
use crate::detect::delay::{EARLY_NS, Gravity};
use crate::ids::{CpuId, Pid, Table};
use crate::state::{ClockOffsets, Kernel, Pending};

/// The core reads its clock less than this after it has logged a timer's start.
const START_TO_READING_NS: i64 = 500;
/// An interrupt, or a write to the hardware timer, takes less than this unless something interferes.
const PUNCTUAL_NS: i64 = 10_000;
/// A latency this close above a multiple of 2³² ns is taken for a delay that was cut short.
const MAX_WRAPPED_LATENCY_NS: i64 = 10_000_000;

#[derive(Debug, Clone, Copy, Default)]
struct Timer {
    dates: CoTimer,
    /// Its latest start or expiry.
    seen: i64,
    /// The thread that it has woken before.
    thread: Option<Pid>,
    /// Whether its date had passed at its start, so that its tick has been counted.
    was_past: bool,
}

/// The timer whose handler is running.
#[derive(Debug, Clone, Copy)]
struct Firing {
    timer: u64,
    ts: i64,
    /// Its start, or for a periodic timer its previous expiry.
    armed: i64,
    deadline: Option<Deadline>,
}

/// The hardware timer's pending expiry.
#[derive(Debug, Clone, Copy)]
struct Shot {
    logged: i64,
    /// The earliest that its delay can count from.
    earliest: i64,
    delay: i64,
    /// Whether only the low 32 bits of the delay were logged, as by Cobalt's `xnclock_core_local_shot`.
    may_wrap: bool,
}

impl Shot {
    /// Its deadline, if an interrupt at `entry` can be its own.
    fn due(self, entry: i64) -> Option<i64> {
        // A long gap before the event was most likely the write's. But if the interrupt is punctual
        // without it, the stall came before the clock was read.
        let is_punctual = (-EARLY_NS..=PUNCTUAL_NS).contains(&(entry - (self.logged + self.delay)));
        let start = if self.logged - self.earliest > PUNCTUAL_NS && is_punctual { self.logged } else { self.earliest };
        let due = Some(start + self.delay).filter(|&due| due <= entry + EARLY_NS)?;
        let (wraps, late) = ((entry - due).max(0) >> 32, (entry - due) & 0xffff_ffff);
        Some(if self.may_wrap && late < MAX_WRAPPED_LATENCY_NS { due + (wraps << 32) } else { due })
    }
}

#[derive(Debug, Clone, Copy, Default)]
struct PerCpu {
    shot: Option<Shot>,
    /// The core's latest event, if it is one after which the core sets the hardware.
    rearms: Option<i64>,
    /// The deadline of the shot that the interrupt in progress serves, and how many timers it ran.
    serving: Option<(i64, u32)>,
    firing: Option<Firing>,
}

#[derive(Debug, Default)]
pub(super) struct CoKernelTimers {
    timers: Pending<Timer>,
    cpus: Table<CpuId, PerCpu>,
    has_interrupts: bool,
    logs_starts: bool,
    /// Whether the core is Cobalt, whose `xntimer_start` refuses a date that has passed.
    refuses_past_dates: bool,
}

impl CoKernelTimers {
    pub fn new(recorded: &Recorded) -> Self {
        let is_cobalt = recorded.may_have(KernelEvent::CobaltTimerStart);
        let logs_starts = is_cobalt || recorded.may_have(KernelEvent::EvlTimerStart);
        Self { logs_starts, refuses_past_dates: is_cobalt, ..Self::default() }
    }

    pub fn interrupt(&mut self, event: &Event, kernel: &Kernel, out: &mut Threads) {
        self.has_interrupts = true;
        self.serve(event.cpu, event.ts, kernel, out);
    }

    /// Ends a timer's handler that has woken nobody. If the timer's thread is still running, its
    /// next wait returns at once, so this was its deadline all the same.
    pub fn end_handler(&mut self, event: &Event, kernel: &Kernel, names: &Names, out: &mut Threads) {
        let Some(firing) = self.cpus.slot(event.cpu).firing.take() else { return };
        let cpu = kernel.cpu(event.cpu);
        let thread = self.timers.get(firing.timer).and_then(|timer| timer.thread);
        if let Some(pid) = thread.filter(|&pid| cpu.runs_co_kernel() && cpu.pid() == Some(pid))
            && let Some(Deadline { due, date: None, .. }) = firing.deadline
            // A date that had passed when the thread ran is an overrun of that tick.
            && out.ran_and_slept(pid).is_some_and(|(ran, _)| ran < due)
        {
            wake(firing, pid, event, kernel, names, out);
        }
    }

    fn serve(&mut self, cpu: CpuId, entry: i64, kernel: &Kernel, out: &mut Threads) {
        let state = self.cpus.slot(cpu);
        state.serving = None;
        // An interrupt from an earlier shot can arrive after the timer has been set again.
        let Some((shot, due)) = state.shot.and_then(|shot| Some((shot, shot.due(entry)?))) else { return };
        state.shot = None;
        if shot.logged < kernel.cpu(cpu).intact_since() {
            out.unmeasurable(Series::Irq, cpu, None);
        } else {
            state.serving = Some((due, 0));
            out.irq(cpu, due, entry);
        }
    }

    pub fn apply(
        &mut self,
        what: CoKernel,
        event: &Event,
        kernel: &Kernel,
        offsets: &ClockOffsets,
        names: &Names,
        out: &mut Threads,
    ) {
        let state = self.cpus.slot(event.cpu);
        let sets_timers = matches!(what, CoKernel::TimerStart { .. } | CoKernel::TimerExpire { .. })
            || (matches!(what, CoKernel::Resume { .. }) && state.firing.is_some());
        let rearms = std::mem::replace(&mut state.rearms, sets_timers.then_some(event.ts));
        match what {
            CoKernel::Shot { delta, after_write } => {
                self.end_handler(event, kernel, names, out);
                let previous = kernel.cpu(event.cpu).previous_ts();
                let earliest = rearms.filter(|&ts| after_write && Some(ts) == previous).unwrap_or(event.ts);
                let shot = Shot { logged: event.ts, earliest, delay: delta.max(0), may_wrap: !after_write };
                self.cpus[event.cpu] = PerCpu { shot: Some(shot), ..PerCpu::default() };
            }
            CoKernel::TimerStart { timer, value, interval, relative } => {
                let dates = CoTimer::started(event.ts, value, interval, relative);
                let is_sleep = self.refuses_past_dates && !relative && interval == 0;
                let sleeper =
                    if is_sleep && kernel.cpu(event.cpu).runs_co_kernel() { kernel.acting_task(event) } else { None };
                let past = dates.placed(offsets, event.ts).filter(|&date| date <= event.ts + START_TO_READING_NS);
                let was_past = sleeper.is_some() && past.is_some();
                self.timers.insert(timer, event.ts, Timer { dates, seen: event.ts, thread: None, was_past });
                if let Some((pid, due)) = sleeper.zip(past) {
                    let woken = Woken {
                        armed: event.ts,
                        date: Some(Reading(value)),
                        gravity: Gravity::Excluded { ahead_ns: None },
                        ..Woken::by(event, pid, due)
                    };
                    out.wake(woken, event, kernel, names);
                }
            }
            CoKernel::TimerExpire { timer } => {
                self.end_handler(event, kernel, names, out);
                let cpu = kernel.cpu(event.cpu);
                if !self.has_interrupts && self.cpus[event.cpu].serving.is_none() {
                    self.serve(event.cpu, cpu.irq_start().unwrap_or(event.ts), kernel, out);
                }
                self.cpus[event.cpu].firing = self.expire(timer, event, kernel, offsets, out);
            }
            CoKernel::Resume { pid, .. } if pid.is_task() => {
                if let Some(firing) = state.firing.take() {
                    self.timers.touch(firing.timer, event.ts).thread = Some(pid);
                    wake(firing, pid, event, kernel, names, out);
                }
            }
            CoKernel::Resume { .. } | CoKernel::Switch { .. } => state.firing = None,
        }
    }

    fn expire(
        &mut self,
        key: u64,
        event: &Event,
        kernel: &Kernel,
        offsets: &ClockOffsets,
        threads: &Threads,
    ) -> Option<Firing> {
        let serving = self.cpus[event.cpu].serving;
        self.cpus[event.cpu].serving = serving.map(|(shot, timers)| (shot, timers + 1));
        let timer = self.timers.touch(key, event.ts);
        if timer.seen < kernel.cpu(event.cpu).intact_since() {
            *timer = Timer::default();
        }
        let armed = std::mem::replace(&mut timer.seen, event.ts);
        let expiry = Expiry {
            ts: event.ts,
            shot: serving.map(|(shot, _)| shot),
            leads: serving.is_some_and(|(_, timers)| timers == 0),
            ran_and_slept: timer.thread.and_then(|pid| threads.ran_and_slept(pid)),
        };
        let deadline = timer.dates.expire(expiry, offsets, self.logs_starts);
        (!std::mem::take(&mut timer.was_past)).then_some(Firing { timer: key, ts: event.ts, armed, deadline })
    }
}

fn wake(firing: Firing, pid: Pid, event: &Event, kernel: &Kernel, names: &Names, out: &mut Threads) {
    match firing.deadline {
        Some(Deadline { due, date, gravity }) => {
            let armed = if date.is_some() { firing.armed } else { due };
            let woken = Woken { armed, fired: firing.ts, date, gravity, ..Woken::by(event, pid, due) };
            out.wake(woken, event, kernel, names);
        }
        None => out.wake(Woken::undated(event, pid, firing.ts), event, kernel, names),
    }
}
