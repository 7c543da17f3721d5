//! The `cycle` series: from a thread's deadline until it sleeps again.
//!
//! A cycle is a `thread` tick and the work that follows. It ends when the thread arms its next timer or goes to sleep.

use kvmlat_model::report::Series;

use super::delay::{Delay, Detection, Thread, Work};
use crate::decode::{CoKernel, Event, EventKind, Hrtimer, Leaves, Name};
use crate::ids::{CpuId, Pid};
use crate::state::Kernel;

/// Threads that may be in a cycle at once. Each has a CPU, or has been preempted.
const MAX_OPEN: usize = 4_096;

type Found = Vec<(CpuId, Detection)>;

#[derive(Debug, Clone, Copy)]
struct Open {
    tick: Delay,
    thread: Thread,
    cpu: CpuId,
    moved: Option<i64>,
    is_last: bool,
}

impl Open {
    fn until(self, end: i64) -> Delay {
        let work = Some(Work { since: self.tick.end, moved: self.moved, is_last: self.is_last });
        let thread = Some(Thread { work, cycle: None, ..self.thread });
        Delay { series: Series::Cycle, due: self.tick.due, end, thread }
    }
}

#[derive(Debug, Default)]
pub(super) struct Cycles {
    open: Vec<Open>,
}

impl Cycles {
    /// `found` holds what the timers' detector has found in `event`.
    pub fn apply(&mut self, event: &Event, kernel: &Kernel, found: &mut Found) {
        self.follow_ticks(kernel, found);
        if let EventKind::Switch { next, .. } | EventKind::CoKernel(CoKernel::Switch { next, .. }) = event.kind
            && let Some(open) = self.open.iter_mut().find(|open| open.thread.pid == next.pid && open.cpu != event.cpu)
        {
            open.moved.get_or_insert(event.ts);
        }
        if let Some(place) = self.open.iter().position(|open| ends(open, event, kernel)) {
            let is_last = matches!(event.kind, EventKind::Switch { state: Leaves::Dead, .. });
            close(Open { is_last, ..self.open.remove(place) }, event.ts, kernel, found);
        }
    }

    /// Opens a cycle for each `thread` tick in `found`. A tick that has no end gives a cycle that has none.
    fn follow_ticks(&mut self, kernel: &Kernel, found: &mut Found) {
        for position in 0..found.len() {
            let (cpu, detection) = found[position];
            let as_cycle = |tick: Delay| Delay { series: Series::Cycle, ..tick };
            let is_threads = |tick: &Delay| tick.series == Series::Thread;
            match detection {
                Detection::Delay(tick) if is_threads(&tick) => self.begin(tick, cpu, kernel, found),
                Detection::Overdue(tick) if is_threads(&tick) => found.push((cpu, Detection::Overdue(as_cycle(tick)))),
                Detection::Unexpired(tick) if is_threads(&tick) => {
                    found.push((cpu, Detection::Unexpired(as_cycle(tick))));
                }
                Detection::Unmeasurable { series: Series::Thread, pid } => {
                    found.push((cpu, Detection::Unmeasurable { series: Series::Cycle, pid }));
                }
                _ => {}
            }
        }
    }

    fn begin(&mut self, tick: Delay, cpu: CpuId, kernel: &Kernel, found: &mut Found) {
        let Some(thread) = tick.thread else { return };
        let open = Open { tick, thread, cpu, moved: None, is_last: false };
        // A periodic timer fires again in a cycle that overruns. The first deadline stands.
        let is_overrun = self.open.iter().any(|open| open.thread.pid == thread.pid);
        match thread.cycle {
            // A tester's tick is found only at the end of its cycle.
            Some(cycle) => close(Open { is_last: cycle.excess_ns.is_none(), ..open }, cycle.until, kernel, found),
            None if is_overrun => {}
            None if self.open.len() < MAX_OPEN => self.open.push(open),
            None => found.push((cpu, Detection::Unmeasurable { series: Series::Cycle, pid: Some(thread.pid) })),
        }
    }

    /// Hands out the cycles that the trace ends in.
    pub fn finish(&mut self, kernel: &Kernel, found: &mut Found) {
        self.follow_ticks(kernel, found);
        found.extend(self.open.drain(..).map(|open| (open.cpu, Detection::Overdue(open.until(kernel.now())))));
    }
}

fn close(open: Open, end: i64, kernel: &Kernel, found: &mut Found) {
    let detection = if kernel.cpu(open.cpu).intact_since() <= open.tick.end {
        Detection::Delay(open.until(end))
    } else {
        Detection::Unmeasurable { series: Series::Cycle, pid: Some(open.thread.pid) }
    };
    found.push((open.cpu, detection));
}

/// Whether `event` shows that the thread has done its work. A wait for a lock is part of that, as a preemption is.
fn ends(open: &Open, event: &Event, kernel: &Kernel) -> bool {
    let Thread { pid, prio, .. } = open.thread;
    match event.kind {
        EventKind::Switch { prev, state: Leaves::Asleep | Leaves::Dead, .. } => prev.pid == pid,
        EventKind::CoKernel(CoKernel::Switch { prev_pid, next }) => {
            prev_pid == pid && (next.pid == Pid::IDLE || next.prio >= prio)
        }
        EventKind::Hrtimer(Hrtimer::Start { function: Name::HRTIMER_WAKEUP, .. })
        | EventKind::CoKernel(CoKernel::TimerStart { .. }) => kernel.acting_task(event) == Some(pid),
        _ => false,
    }
}
