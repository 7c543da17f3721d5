//! Follows each thread that sleeps on a timer, from one arming to the next.
//!
//! ```text
//! arms   sleeps   due   timer fires   switched in   returns to user space   arms again
//!   |------|-------|---------|-------------|------------------|-----------------|
//!                  |<------------------ the tick ------------>|
//!                                          |<------------- its cycle ---------->|
//! ```
//!
//! A tick ends at the return to user space, because a tester reads its clock just after that. Where
//! the trace lacks the return, the tick ends at the switch. No event shows the reading itself, so a
//! tester's tick carries the rest of its cycle with it.

use kvmlat_model::report::Series;

use crate::decode::{CoKernel, Event, EventKind, Hrtimer, Leaves, NO_PRIO, Name, Names, Reading, Task};
use crate::detect::delay::{Cycle, Delay, Detection, Gravity, Thread};
use crate::ids::{CpuId, Pid, Table};
use crate::state::{ClockOffsets, Kernel, Pending};

/// A date that lies further than this before its arming is on a clock that the trace has not shown.
const MAX_OVERDUE_NS: i64 = 3_600_000_000_000;
/// The same for a date after its arming.
const MAX_SLEEP_NS: i64 = 24 * MAX_OVERDUE_NS;

/// A thread whose timer has fired.
#[derive(Debug, Clone, Copy)]
pub(super) struct Woken {
    pub pid: Pid,
    pub due: i64,
    pub armed: i64,
    pub fired: i64,
    /// The CPU on which the timer fired.
    pub cpu: CpuId,
    pub date: Option<Reading>,
    pub gravity: Gravity,
    pub is_dated: bool,
}

impl Woken {
    /// A thread whose timer fires at `event`, and of whose arming nothing is known.
    pub fn by(event: &Event, pid: Pid, due: i64) -> Self {
        Self {
            pid,
            due,
            armed: due,
            fired: event.ts,
            cpu: event.cpu,
            date: None,
            gravity: Gravity::None,
            is_dated: true,
        }
    }

    /// A thread that a timer woke at `fired`, with no deadline in the trace.
    pub fn undated(event: &Event, pid: Pid, fired: i64) -> Self {
        Self { fired, is_dated: false, ..Self::by(event, pid, fired) }
    }

    pub fn tick(self, task: Task, end: i64) -> Delay {
        let Self { pid, armed, fired, cpu, date, gravity, is_dated, .. } = self;
        let thread = Thread { pid, date, gravity, is_dated, ..Thread::new(task, armed, fired, cpu) };
        Delay { thread: Some(thread), ..Delay::new(Series::Thread, self.due, end) }
    }
}

/// A timer that a thread has armed for its own sleep, and that has not been seen to expire.
#[derive(Debug, Clone, Copy)]
struct Sleep {
    date: Reading,
    armed: i64,
    cpu: CpuId,
    prio: i16,
    /// Whether the thread has left its CPU to wait for it.
    has_begun: bool,
}

/// How far a thread's latest tick has come.
#[derive(Debug, Clone, Copy, Default)]
enum Stage {
    /// It has been counted.
    #[default]
    Done,
    /// The timer has fired, and the thread waits for a CPU.
    Woken(Woken),
    /// The thread has had a CPU. The tick so far ends there, and waits for the return or the cycle's end.
    Running(Delay, CpuId),
    /// A tester has returned to user space. Its tick waits for the cycle's end.
    Returned(Delay, CpuId),
}

#[derive(Debug, Clone, Copy, Default)]
struct Follower {
    sleep: Option<Sleep>,
    stage: Stage,
    /// When the thread last ran after a timer, and when it last went to sleep.
    ran: i64,
    slept: i64,
    shortest_cycle_ns: Option<i64>,
    /// Whether a return to user space has ended one of its ticks.
    logs_returns: bool,
}

/// What ends a thread's cycle.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum CycleEnd {
    /// It waits for its next deadline, as in every cycle.
    NextDeadline,
    /// Anything else, such as its exit or the end of the trace. The cycle's length then says nothing.
    Other,
}

/// The threads of one guest, and everything that its timer sources have found.
#[derive(Debug, Default)]
pub(super) struct Threads {
    found: Vec<(CpuId, Detection)>,
    followers: Pending<Follower>,
    /// For each CPU, a thread that was woken while it ran there, and is still under that interrupt.
    interrupted: Table<CpuId, Option<Pid>>,
    /// Whether the trace has an event for the return to user space.
    has_returns: bool,
}

impl Threads {
    pub fn new(has_returns: bool) -> Self {
        Self { has_returns, ..Self::default() }
    }

    /// Moves what has been found to `found`, in the order of finding.
    #[inline]
    pub fn hand_out(&mut self, found: &mut Vec<(CpuId, Detection)>) {
        if !self.found.is_empty() {
            found.append(&mut self.found);
        }
    }

    /// Takes a tick that a tracer has measured itself.
    pub fn measured(&mut self, cpu: CpuId, tick: Delay) {
        self.found.push((cpu, Detection::Delay(tick)));
    }

    pub fn irq(&mut self, cpu: CpuId, due: i64, end: i64) {
        self.found.push((cpu, Detection::Delay(Delay::new(Series::Irq, due, end))));
    }

    pub fn unmeasurable(&mut self, series: Series, cpu: CpuId, pid: Option<Pid>) {
        self.found.push((cpu, Detection::Unmeasurable { series, pid }));
    }

    /// When a thread last ran after a timer, and when it last went to sleep.
    pub fn ran_and_slept(&self, pid: Pid) -> Option<(i64, i64)> {
        self.followers.get(pid.key()).map(|follower| (follower.ran, follower.slept))
    }

    /// Notes that a thread's timer has expired, whether or not that gives a tick.
    pub fn expired(&mut self, pid: Pid) {
        if let Some(follower) = self.followers.get_mut(pid.key()) {
            follower.sleep = None;
        }
    }

    /// Waits for a thread to be switched in. If it never left its CPU, it runs once the interrupt is over.
    pub fn wake(&mut self, woken: Woken, event: &Event, kernel: &Kernel, names: &Names) {
        let follower = self.followers.touch(woken.pid.key(), event.ts);
        follower.sleep = None;
        // A periodic timer can fire again before its thread has got back. The first deadline stands.
        match follower.stage {
            Stage::Woken(_) => return,
            Stage::Running(..) if follower.logs_returns => return,
            _ => self.end_cycle(woken.pid, event.ts, CycleEnd::NextDeadline, kernel, names),
        }
        let is_current = |cpu: &CpuId| kernel.cpu(*cpu).pid() == Some(woken.pid);
        let cpu = kernel.cpus().keys().find(is_current);
        match cpu.filter(|&cpu| cpu == event.cpu || kernel.cpu(cpu).is_current_known()) {
            Some(cpu) => {
                if kernel.cpu(cpu).irq_start().is_some() {
                    *self.interrupted.slot(cpu) = Some(woken.pid);
                }
                self.run(woken, kernel.current_task(woken.pid, cpu), cpu, event.ts, names);
            }
            None => self.followers.touch(woken.pid.key(), event.ts).stage = Stage::Woken(woken),
        }
    }

    fn run(&mut self, woken: Woken, task: Task, cpu: CpuId, ts: i64, names: &Names) {
        let tick = woken.tick(task, ts);
        let follower = self.followers.touch(woken.pid.key(), ts);
        follower.ran = ts;
        let is_interrupted = self.interrupted.get(cpu) == Some(&Some(woken.pid));
        if self.has_returns || is_interrupted || names.tester(task.name).is_some() {
            follower.stage = Stage::Running(tick, cpu);
        } else {
            follower.stage = Stage::Done;
            self.found.push((cpu, Detection::Delay(tick)));
        }
    }

    /// Applies an event before the timer sources see it.
    #[inline]
    pub fn apply(&mut self, event: &Event, kernel: &Kernel, offsets: &ClockOffsets, names: &Names) {
        if matches!(event.kind, EventKind::Switch { .. } | EventKind::Return | EventKind::IrqEntry { .. })
            && kernel.cpu(event.cpu).irq_start().is_none_or(|start| start == event.ts)
        {
            // The end of the earlier interrupt was not recorded.
            *self.interrupted.slot(event.cpu) = None;
        }
        match event.kind {
            EventKind::Switch { prev, state, next } => {
                self.switched_out(prev.pid, state, event, kernel, names);
                self.switched_in(next, event, kernel, offsets, names);
            }
            EventKind::CoKernel(CoKernel::Switch { prev_pid, next }) => {
                let is_preempted =
                    self.running(prev_pid).is_some_and(|thread| next.pid.is_task() && next.prio < thread.prio);
                if !is_preempted && let Some(follower) = self.followers.get_mut(prev_pid.key()) {
                    follower.slept = event.ts;
                    self.end_cycle(prev_pid, event.ts, CycleEnd::NextDeadline, kernel, names);
                }
                self.switched_in(next, event, kernel, offsets, names);
            }
            EventKind::Hrtimer(Hrtimer::Start { function: Name::HRTIMER_WAKEUP, expires, .. }) => {
                if let Some(pid) = kernel.acting_task(event) {
                    self.end_cycle(pid, event.ts, CycleEnd::NextDeadline, kernel, names);
                    self.end_sleep(pid, event.ts, kernel, offsets, names);
                    self.ran_unseen(pid, event.cpu);
                    let prio = kernel.cpu(event.cpu).prio();
                    let sleep = Sleep { date: expires, armed: event.ts, cpu: event.cpu, prio, has_begun: false };
                    self.followers.touch(pid.key(), event.ts).sleep = Some(sleep);
                }
            }
            EventKind::CoKernel(CoKernel::TimerStart { .. }) => {
                if let Some(pid) = kernel.acting_task(event) {
                    self.end_cycle(pid, event.ts, CycleEnd::NextDeadline, kernel, names);
                }
            }
            EventKind::IrqExit { .. } if kernel.cpu(event.cpu).irq_start().is_none() => {
                self.left_interrupt(event, kernel, names)
            }
            EventKind::Return => self.returned(event, kernel, names),
            _ => {}
        }
    }

    /// Gives up the tick of a woken thread that acts again, and whose switch in is not in the trace.
    fn ran_unseen(&mut self, pid: Pid, cpu: CpuId) {
        if let Some(follower) =
            self.followers.get_mut(pid.key()).filter(|follower| matches!(follower.stage, Stage::Woken(_)))
        {
            follower.stage = Stage::Done;
            self.unmeasurable(Series::Thread, cpu, Some(pid));
        }
    }

    fn running(&self, pid: Pid) -> Option<Thread> {
        match self.followers.get(pid.key())?.stage {
            Stage::Running(tick, _) | Stage::Returned(tick, _) => tick.thread,
            _ => None,
        }
    }

    fn switched_out(&mut self, pid: Pid, state: Leaves, event: &Event, kernel: &Kernel, names: &Names) {
        // A wait for a lock is on the thread's way, as a preemption is.
        if !matches!(state, Leaves::Asleep | Leaves::Dead) {
            return;
        }
        let Some(follower) = self.followers.get_mut(pid.key()) else { return };
        follower.slept = event.ts;
        if let Some(sleep) = &mut follower.sleep {
            sleep.has_begun = true;
        }
        let is_periodic = self.running(pid).is_some_and(|thread| thread.date.is_none());
        let end = if is_periodic && state == Leaves::Asleep { CycleEnd::NextDeadline } else { CycleEnd::Other };
        self.end_cycle(pid, event.ts, end, kernel, names);
        if state == Leaves::Dead {
            self.followers.take(pid.key());
            self.found.push((event.cpu, Detection::Exited(pid)));
        }
    }

    fn switched_in(&mut self, task: Task, event: &Event, kernel: &Kernel, offsets: &ClockOffsets, names: &Names) {
        if !task.pid.is_task() {
            return;
        }
        let Some(follower) = self.followers.get_mut(task.pid.key()) else { return };
        if let Stage::Woken(woken) = follower.stage {
            follower.stage = Stage::Done;
            if [woken.cpu, event.cpu].iter().all(|&cpu| kernel.cpu(cpu).intact_since() <= woken.fired) {
                self.run(woken, task, event.cpu, event.ts, names);
            } else {
                self.unmeasurable(Series::Thread, event.cpu, Some(task.pid));
            }
        } else if follower.sleep.is_some_and(|sleep| sleep.has_begun) {
            self.end_sleep(task.pid, event.ts, kernel, offsets, names);
        }
    }

    fn left_interrupt(&mut self, event: &Event, kernel: &Kernel, names: &Names) {
        let Some(pid) = self.interrupted.get_mut(event.cpu).and_then(Option::take) else { return };
        let Some(Follower { stage: Stage::Running(tick, _), .. }) = self.followers.get_mut(pid.key()) else { return };
        tick.end = event.ts;
        if !self.has_returns && tick.thread.is_some_and(|thread| names.tester(thread.name).is_none()) {
            self.end_cycle(pid, event.ts, CycleEnd::Other, kernel, names);
        }
    }

    fn returned(&mut self, event: &Event, kernel: &Kernel, names: &Names) {
        let Some(follower) = self.followers.get_mut(event.pid.key()) else { return };
        let Stage::Running(tick, cpu) = follower.stage else { return };
        follower.stage = Stage::Done;
        follower.logs_returns = true;
        follower.ran = event.ts;
        if [cpu, event.cpu].iter().all(|&cpu| kernel.cpu(cpu).intact_since() <= tick.end) {
            follower.stage = Stage::Returned(Delay { end: event.ts, ..tick }, cpu);
            if tick.thread.is_some_and(|thread| names.tester(thread.name).is_none()) {
                self.end_cycle(event.pid, event.ts, CycleEnd::Other, kernel, names);
            }
        } else {
            self.unmeasurable(Series::Thread, cpu, Some(event.pid));
        }
    }

    /// Counts the tick of a thread that has run.
    fn end_cycle(&mut self, pid: Pid, until: i64, end: CycleEnd, kernel: &Kernel, names: &Names) {
        let Some(follower) = self.followers.get_mut(pid.key()) else { return };
        let (Stage::Running(mut tick, cpu) | Stage::Returned(mut tick, cpu)) = follower.stage else { return };
        let has_returned = matches!(follower.stage, Stage::Returned(..));
        follower.stage = Stage::Done;
        // Any other thread does its work in the cycle, which is no part of its latency.
        if let Some(thread) = tick.thread.as_mut().filter(|thread| names.tester(thread.name).is_some()) {
            if kernel.cpu(cpu).intact_since() > tick.end {
                return self.unmeasurable(Series::Thread, cpu, Some(pid));
            }
            let length = until - tick.end;
            let mut excess_ns = None;
            if end == CycleEnd::NextDeadline {
                excess_ns = follower.shortest_cycle_ns.map(|shortest| (length - shortest).max(0));
                follower.shortest_cycle_ns = Some(follower.shortest_cycle_ns.unwrap_or(length).min(length));
            }
            thread.cycle = Some(Cycle { until, excess_ns, has_returned });
        }
        self.found.push((cpu, Detection::Delay(tick)));
    }

    /// Ends a sleep whose timer was not seen to expire. Before its deadline, something else woke the thread.
    fn end_sleep(&mut self, pid: Pid, ts: i64, kernel: &Kernel, offsets: &ClockOffsets, names: &Names) {
        let Some(sleep) = self.followers.get_mut(pid.key()).and_then(|follower| follower.sleep.take()) else { return };
        let task = Task { pid, name: kernel.tasks().name(pid), prio: sleep.prio };
        let plausible = sleep.armed.saturating_sub(MAX_OVERDUE_NS)..sleep.armed.saturating_add(MAX_SLEEP_NS);
        let due = match offsets.place(sleep.date, sleep.armed).filter(|due| plausible.contains(due)) {
            Some(due) => due,
            // Nothing but its timer wakes a tester, so the deadline lies somewhere in the sleep.
            None if names.tester(task.name).is_some() => sleep.armed,
            None => return,
        };
        if due < ts && kernel.cpu(sleep.cpu).intact_since() <= sleep.armed {
            let woken = Woken {
                pid,
                due,
                armed: sleep.armed,
                fired: ts,
                cpu: sleep.cpu,
                date: Some(sleep.date),
                gravity: Gravity::None,
                is_dated: true,
            };
            self.found.push((sleep.cpu, Detection::Unexpired(woken.tick(task, ts))));
        }
    }

    /// Hands out what is still open at the end of the trace.
    pub fn finish(&mut self, kernel: &Kernel, offsets: &ClockOffsets, names: &Names) {
        let mut followers: Vec<_> =
            self.followers.iter().map(|(key, follower)| (Pid::of_key(key), *follower)).collect();
        followers.sort_by_key(|(pid, _)| *pid);
        for (pid, follower) in followers {
            self.end_cycle(pid, kernel.now(), CycleEnd::Other, kernel, names);
            if let Some(sleep) = follower.sleep {
                self.end_sleep(pid, kernel.now(), kernel, offsets, names);
                self.found.push((sleep.cpu, Detection::StillWaiting { pid, since: sleep.armed }));
            }
            if let Stage::Woken(woken) = follower.stage {
                let task = Task { pid, name: kernel.tasks().name(pid), prio: NO_PRIO };
                self.found.push((woken.cpu, Detection::Overdue(woken.tick(task, kernel.now()))));
                self.found.push((woken.cpu, Detection::StillWaiting { pid, since: woken.armed }));
            }
        }
    }
}
