//! One kernel, the host's or a guest's: its CPUs and tasks, and the holes in its trace.

use kvmlat_model::cause::Kind;
use kvmlat_model::report::Role;
use rustc_hash::FxHashMap;

use super::activity::{Activity, Job, Layer};
use super::cpu::Cpu;
use super::logging::KernelLogging;
use super::losses::Losses;
use super::noise::NoiseKey;
use super::tasks::{Suspended, Tasks, Usage};
use crate::decode::{CoKernel, Event, EventKind, Hrtimer, Intruder, Leaves, Name, Targets, Task};
use crate::ids::{CpuId, Dense, Pid, Table};
use crate::interval::Interval;

/// Queued work items and calls whose senders are remembered.
const MAX_QUEUED: usize = 16_384;

#[derive(Debug)]
pub(crate) struct Kernel {
    role: Role,
    logging: KernelLogging,
    window: Interval,
    cpus: Table<CpuId, Cpu>,
    tasks: Tasks,
    first_ts: Option<i64>,
    now: i64,
    holes: Losses,
    has_switches: bool,
    has_irqs: bool,
    has_co_kernel: bool,
    is_finished: bool,
    /// Who has queued each work item or remote call that has not run yet.
    senders: FxHashMap<u64, Name>,
}

// Queries.
impl Kernel {
    /// Counts no time from `until` on.
    pub fn end_window(&mut self, until: i64) {
        self.window.until = until;
        for cpu in self.cpus.values_mut() {
            cpu.end_window(until);
        }
    }

    pub fn logging(&self) -> KernelLogging {
        self.logging
    }

    /// The time that the user has asked about.
    pub fn window(&self) -> Interval {
        self.window
    }

    /// Every CPU up to the highest that has logged an event.
    pub fn cpus(&self) -> &Table<CpuId, Cpu> {
        &self.cpus
    }

    /// A CPU that has logged an event.
    #[inline]
    pub fn cpu(&self, cpu: CpuId) -> &Cpu {
        &self.cpus[cpu]
    }

    pub fn tasks(&self) -> &Tasks {
        &self.tasks
    }

    /// The time of the first event.
    pub fn first_ts(&self) -> Option<i64> {
        self.first_ts
    }

    /// The time of the latest event.
    pub fn now(&self) -> i64 {
        self.now
    }

    /// Where events are missing, although the kernel reported no loss.
    pub fn holes(&self) -> Losses {
        self.holes
    }

    /// Whether any `sched_switch` was seen.
    pub fn has_switches(&self) -> bool {
        self.has_switches
    }

    /// Whether any interrupt was seen.
    pub fn has_irqs(&self) -> bool {
        self.has_irqs
    }

    /// Whether a co-kernel programs the hardware timer. Linux's hrtimers then run off a proxy tick,
    /// and say nothing about the interrupt.
    pub fn has_co_kernel(&self) -> bool {
        self.has_co_kernel
    }

    /// The tasks that logged the first event of each CPU.
    pub fn first_tasks(&self) -> impl Iterator<Item = Name> {
        self.cpus.values().filter_map(Cpu::first_pid).map(|pid| self.tasks.name(pid))
    }

    /// The tasks that Linux runs now, on all CPUs.
    pub fn current_tasks(&self) -> impl Iterator<Item = Name> {
        self.cpus.values().filter_map(Cpu::linux_pid).map(|pid| self.tasks.name(pid))
    }

    /// How each task has used its CPU so far, in rising order of their ids.
    pub fn usage(&self) -> Vec<Usage> {
        let mut all: Vec<_> = self.tasks.usage().collect();
        all.sort_by_key(|usage| usage.pid);
        for cpu in self.cpus.values().filter(|cpu| cpu.last_ts().is_some()) {
            let Some(pid) = cpu.pid().filter(|pid| pid.is_task()) else { continue };
            // `finish` counts a task up to its CPU's last event, if a switch has shown it.
            let since = match cpu.has_switched() {
                true if self.is_finished => cpu.last_ts(),
                true => Some(cpu.task_since()),
                false => self.first_ts,
            };
            let running_ns = self.window.overlap(since.unwrap_or(self.now), self.now);
            match all.binary_search_by_key(&pid, |usage| usage.pid) {
                Ok(place) => all[place].running_ns += running_ns,
                Err(place) => {
                    let name = self.tasks.name(pid);
                    all.insert(place, Usage { pid, name, running_ns, is_real_time: false, sleeps: 0, dozing_ns: 0 });
                }
            }
        }
        all
    }

    /// The task that logs `event` itself, and not from an interrupt.
    #[inline]
    pub fn acting_task(&self, event: &Event) -> Option<Pid> {
        let in_task = !event.in_interrupt && self.cpus[event.cpu].irq_start().is_none();
        (in_task && event.pid.is_task()).then_some(event.pid)
    }

    /// The task `pid`, which is running on `cpu`.
    pub fn current_task(&self, pid: Pid, cpu: CpuId) -> Task {
        Task { pid, name: self.tasks.name(pid), prio: self.cpus[cpu].prio() }
    }

    /// Who logs `event`: an interrupt, a work function or a task. An interrupted task is innocent.
    fn sender(&self, event: &Event) -> Name {
        let activity = self.cpus[event.cpu].activity();
        match activity.layer {
            Layer::Irq if activity.device => activity.name,
            Layer::Irq | Layer::Softirq => activity.detail.or(activity.name),
            _ if event.in_interrupt => Name::AN_INTERRUPT,
            _ => activity.detail.or(self.tasks.name(event.pid)),
        }
    }
}

// Commands.
impl Kernel {
    pub fn new(role: Role, logging: KernelLogging, tasks: Tasks, window: Interval) -> Self {
        Self {
            role,
            logging,
            window,
            cpus: Table::default(),
            tasks,
            first_ts: None,
            now: i64::MIN,
            holes: Losses::default(),
            has_switches: false,
            has_irqs: false,
            has_co_kernel: false,
            is_finished: false,
            senders: FxHashMap::default(),
        }
    }

    /// Says, ahead of the event that would show it, that a co-kernel programs the hardware timer.
    pub fn expect_co_kernel(&mut self) {
        self.has_co_kernel = true;
    }

    /// All of a guest's CPUs keep a timeline.
    #[inline]
    pub(super) fn cpu_mut(&mut self, cpu: CpuId) -> &mut Cpu {
        self.cpus.slot_with(cpu, || Cpu::new(self.role == Role::Guest, self.window))
    }

    /// Forgets a CPU's state, because the kernel has lost its events between `from` and `until`.
    pub fn lose(&mut self, cpu: CpuId, from: i64, until: i64) {
        self.cpu_mut(cpu).lose(from, until, Name::LOST_EVENTS);
    }

    /// Declares a hole that `event` has revealed on its CPU.
    pub fn hole(&mut self, event: &Event, from: i64) {
        self.count_hole(from, event.ts);
        let cpu = self.cpu_mut(event.cpu);
        cpu.lose(from, event.ts, Name::HOLE);
        cpu.adopt(event);
    }

    pub(super) fn count_hole(&mut self, from: i64, until: i64) {
        self.holes.add(from, until, self.window);
    }

    /// Applies an event. Returns the start of a hole if the event cannot follow the ones before it.
    #[inline]
    pub fn apply(&mut self, event: &Event) -> Option<i64> {
        self.first_ts.get_or_insert(event.ts);
        self.now = event.ts;
        let logging = self.logging;
        let cpu = self.cpu_mut(event.cpu);
        if !logging.has_timer_irqs {
            cpu.settle_timer_irq(event, logging.has_timer_ends);
        }
        let hole = cpu.hole_before(event, logging.is_pipelined);
        match hole {
            Some(from) => self.hole(event, from),
            None => cpu.note(event),
        }
        self.advance(event);
        if self.role == Role::Guest {
            self.mark_timer_interrupt(event);
        }
        hole
    }

    #[inline]
    fn advance(&mut self, event: &Event) {
        let ts = event.ts;
        let cpu = &mut self.cpus[event.cpu];
        match event.kind {
            EventKind::Switch { prev, state, next } => {
                self.switch(event, prev, next);
                match state {
                    _ if self.role != Role::Guest || !prev.pid.is_task() => {}
                    Leaves::Asleep => self.tasks.fall_asleep(prev.pid, ts),
                    Leaves::Dead => self.tasks.exit(prev.pid, ts),
                    _ => {}
                }
            }
            EventKind::CoKernel(CoKernel::Switch { next, .. }) => self.co_switch(event, next),
            EventKind::Wake { pid, name, .. } | EventKind::CoKernel(CoKernel::Resume { pid, name })
                if name != Name::NONE && pid.is_task() =>
            {
                self.tasks.rename(pid, name);
            }
            EventKind::Idle { state } => cpu.idle(state.is_some_and(|state| state > 0), ts),
            EventKind::IrqEntry { name, detail, device, paired: true } => {
                self.has_irqs = true;
                cpu.enter_irq(name, detail, device, ts);
            }
            EventKind::IrqExit { device } => cpu.exit_irq(device, ts),
            EventKind::SoftirqEntry { name } => cpu.enter_softirq(name, ts),
            EventKind::SoftirqExit => cpu.exit_softirq(ts),
            EventKind::CallEntry { function, key, is_remote } => {
                if is_remote {
                    cpu.receive_remote_call(ts);
                }
                cpu.call(Some(queued_job(&mut self.senders, function, key)), ts);
            }
            EventKind::CallExit => cpu.end_call(ts),
            EventKind::Hrtimer(Hrtimer::Expire { function, now, .. }) => {
                if !self.logging.has_timer_irqs {
                    cpu.imply_timer_irq(event, now);
                }
                cpu.call(Some(Job { function, sender: Name::NONE }), ts);
            }
            EventKind::Hrtimer(Hrtimer::ExpireExit) => cpu.call(None, ts),
            // `bh_worker` runs work items in a softirq, under whichever task has the CPU.
            EventKind::WorkStart { function, key } if event.in_interrupt || cpu.in_softirq() => {
                cpu.call(Some(queued_job(&mut self.senders, function, key)), ts);
            }
            EventKind::WorkEnd if event.in_interrupt || cpu.in_softirq() => cpu.call(None, ts),
            EventKind::WorkStart { function, key } => {
                cpu.start_work(queued_job(&mut self.senders, function, key), self.tasks.name(event.pid), ts);
            }
            EventKind::WorkEnd => cpu.end_work(ts),
            EventKind::Queue { key } => {
                if self.senders.len() >= MAX_QUEUED {
                    self.senders.clear();
                }
                self.senders.insert(key, self.sender(event));
            }
            EventKind::Ipi { targets: Targets::One(target), callback } => {
                let job = Job { function: callback, sender: self.sender(event) };
                self.cpu_mut(target).expect_ipi(job);
            }
            EventKind::Nmi { handler, ns } => cpu.nmi(handler, ns, ts),
            EventKind::Noise { by, ns } => self.noise(event, by, ns),
            EventKind::Hwlat { ns } => {
                // An SMI stops every CPU, whichever the tracer was on.
                let key = NoiseKey { kind: Kind::Hardware, name: Name::HWLAT, detail: Name::NONE, vcpu: None };
                for cpu in self.cpus.values_mut() {
                    cpu.tally(key, Name::NONE, ts - ns, ts);
                }
            }
            _ => {}
        }
    }

    /// In a guest, any interrupt that serves a timer is the delivery of a tick.
    #[inline]
    fn mark_timer_interrupt(&mut self, event: &Event) {
        self.has_co_kernel |=
            matches!(event.kind, EventKind::CoKernel(CoKernel::Shot { .. } | CoKernel::TimerExpire { .. }));
        let serves_a_timer = match event.kind {
            EventKind::IrqEntry { name, .. } => name.is_timer_irq(),
            EventKind::Hrtimer(Hrtimer::Expire { .. }) => !self.has_co_kernel,
            EventKind::CoKernel(CoKernel::TimerExpire { .. }) | EventKind::Timerlat { in_thread: false, .. } => true,
            _ => false,
        };
        if serves_a_timer {
            self.cpus[event.cpu].mark_delivery();
        }
    }

    fn switch(&mut self, event: &Event, prev: Task, next: Task) {
        self.has_switches = true;
        let cpu = &mut self.cpus[event.cpu];
        let suspended = cpu.switch_out(prev.name, event.ts);
        if prev.pid != Pid::IDLE {
            self.tasks.switch_out(prev, self.window.overlap(cpu.task_since(), event.ts), suspended);
        }
        let resumed = match next.pid {
            Pid::IDLE => Suspended::default(),
            _ => self.tasks.switch_in(next, event.ts, self.window.contains(event.ts)),
        };
        cpu.switch_in(next, resumed, prev.pid, event.ts);
    }

    fn co_switch(&mut self, event: &Event, next: Task) {
        let cpu = &mut self.cpus[event.cpu];
        if let Some(pid) = cpu.pid().filter(|&pid| pid.is_task()) {
            self.tasks.add_time(pid, self.window.overlap(cpu.task_since(), event.ts));
        }
        if next.pid.is_task() {
            self.tasks.switch_in(next, event.ts, self.window.contains(event.ts));
        }
        cpu.co_switch(event, next);
    }

    /// Takes in what the osnoise tracer has timed, unless ordinary events show it already.
    fn noise(&mut self, event: &Event, by: Intruder, ns: i64) {
        let cpu = &mut self.cpus[event.cpu];
        let is_shown = if matches!(by, Intruder::Task(..)) { self.has_switches } else { self.has_irqs };
        if is_shown || !cpu.is_watched() {
            return;
        }
        if let Intruder::Task(pid, name) = by {
            self.tasks.rename(pid, name);
        }
        cpu.intrude(by, event.ts - ns.max(0), event.ts);
    }

    /// Sends the IPI of `event`, which has just been applied, to the CPUs of its `mask`.
    pub fn send_ipi_to_mask(&mut self, event: &Event, callback: Name, mask: &[u8]) {
        let job = Job { function: callback, sender: self.sender(event) };
        for (id, cpu) in self.cpus.iter_mut() {
            let index = id.position();
            if mask.get(index / 8).is_some_and(|byte| byte & (1 << (index % 8)) != 0) {
                cpu.expect_ipi(job);
            }
        }
    }

    /// Drops the segments of a CPU that ended before `before` or exceed `most`, and shows each to `dropped`.
    pub fn trim(
        &mut self,
        cpu: CpuId,
        before: i64,
        most: usize,
        mut dropped: impl FnMut((i64, i64, Activity), &Tasks),
    ) {
        self.cpus[cpu].trim(before, most, |start, end, activity| dropped((start, end, activity), &self.tasks));
    }

    /// Accounts for the tasks that are still running at the end of the trace.
    pub fn finish(&mut self) {
        self.is_finished = true;
        for cpu in self.cpus.values_mut().filter(|cpu| cpu.has_switched()) {
            if let Some((pid, end)) = cpu.pid().zip(cpu.last_ts()) {
                self.tasks.add_time(pid, self.window.overlap(cpu.task_since(), end));
                cpu.tally_task(self.tasks.name(pid), end);
            }
        }
    }
}

/// The job that starts now, joined by `key` to whoever has queued it.
fn queued_job(senders: &mut FxHashMap<u64, Name>, function: Name, key: u64) -> Job {
    Job { function, sender: senders.remove(&key).unwrap_or_default() }
}
