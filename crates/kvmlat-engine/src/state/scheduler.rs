//! What the host's scheduler does to vCPU threads: sleep, wake-up, preemption and throttling.
//!
//! No event says "throttled". It shows when a CPU turns to idle or to a weaker task although a
//! runnable vCPU is waiting for it.

use super::activity::Activity;
use super::kernel::Kernel;
use super::vcpu_state::{Place, Sched};
use super::vcpus::Vcpus;
use crate::decode::{Event, EventKind, FAIR_PRIO, Hrtimer, Name, Task};
use crate::ids::{CpuId, Pid, Table, VcpuIndex};

/// A timer explains a scheduling decision that follows it this closely.
const SOON_NS: i64 = 1_000_000;

/// The timer that has renewed the budget of throttled tasks.
#[derive(Debug, Clone, Copy)]
struct PeriodTimer {
    fired: i64,
    limit: Name,
}

/// The task that a vCPU takes the CPU from, and since when that task has had it.
#[derive(Debug, Clone, Copy)]
struct Predecessor {
    task: Task,
    since: i64,
}

#[derive(Debug, Default)]
pub(super) struct Scheduler {
    has_fair_server: bool,
    /// vCPUs that may be runnable without a CPU.
    waiting: Vec<VcpuIndex>,
    last_deadline_timer: Option<i64>,
    last_period_timer: Option<PeriodTimer>,
    has_wakeups: bool,
    /// The CPUs that have logged a timer.
    has_timers: Table<CpuId, bool>,
    /// Whether any timer had a name that we know, which shows that the trace has symbols.
    has_timer_names: bool,
}

impl Scheduler {
    pub fn new(has_fair_server: bool) -> Self {
        Self { has_fair_server, ..Self::default() }
    }

    /// `task_since` is when the CPU's task, as it was before `event`, was switched in.
    #[inline]
    pub fn apply(&mut self, event: &Event, task_since: i64, vcpus: &mut Vcpus, kernel: &mut Kernel) {
        match event.kind {
            EventKind::Switch { prev, state, next } => {
                if let Some(index) = vcpu_of(prev, vcpus) {
                    vcpus[index].switch_out(state, event.ts);
                    if vcpus[index].state().sched == Sched::Preempted && !self.waiting.contains(&index) {
                        self.waiting.push(index);
                    }
                }
                if let Some(index) = vcpu_of(next, vcpus) {
                    self.explain_wait(index, event, Predecessor { task: prev, since: task_since }, vcpus, kernel);
                    vcpus.place_on_cpu(index, event, kernel);
                    vcpus[index].switch_in(event.ts);
                }
                if !self.waiting.is_empty() {
                    self.find_throttled(event, next, vcpus);
                }
            }
            EventKind::Wake { pid, target_cpu, .. } => {
                self.has_wakeups = true;
                let Some(index) = vcpus.find(pid).filter(|&index| vcpus[index].is_off_cpu()) else { return };
                let vcpu = &mut vcpus[index];
                vcpu.has_slept(|| kernel.acting_task(event).map(|pid| kernel.tasks().name(pid)));
                if matches!(vcpu.state().sched, Sched::Sleeping | Sched::Woken) {
                    kernel.cpu_mut(event.cpu).mark_delivery();
                    vcpu.wake(event.ts);
                }
                if let Some(cpu) = target_cpu {
                    migrate(index, cpu, event.ts, vcpus, kernel);
                }
            }
            EventKind::Migrate { pid, to } => {
                if let Some(index) = vcpus.find(pid).filter(|&index| vcpus[index].is_off_cpu()) {
                    migrate(index, to, event.ts, vcpus, kernel);
                }
            }
            EventKind::Hrtimer(Hrtimer::Expire { function, .. }) => self.note_timer(event, function),
            _ => {}
        }
    }

    fn note_timer(&mut self, event: &Event, function: Name) {
        *self.has_timers.slot(event.cpu) = true;
        self.has_timer_names |= function.is_kvm_timer();
        let renews = |limit| Some(PeriodTimer { fired: event.ts, limit });
        match function {
            Name::DL_TASK_TIMER | Name::DL_SERVER_TIMER => self.last_deadline_timer = Some(event.ts),
            Name::RT_PERIOD_TIMER => self.last_period_timer = renews(Name::RT_THROTTLING),
            Name::CFS_PERIOD_TIMER => self.last_period_timer = renews(Name::CFS_QUOTA),
            _ => {}
        }
    }

    /// Whether the trace would show the timer that ends any throttling, and shows none after `since`.
    fn rules_out_limits(&self, since: i64, machine_cpus: usize) -> bool {
        let shows_all_timers =
            self.has_timer_names && self.has_timers.values().filter(|&&has| has).count() >= machine_cpus;
        let mut limit_timers =
            self.last_period_timer.map(|timer| timer.fired).into_iter().chain(self.last_deadline_timer);
        shows_all_timers && limit_timers.all(|fired| fired < since)
    }

    /// The switch that ends a vCPU's wait can show what that wait really was.
    fn explain_wait(&self, index: VcpuIndex, event: &Event, prev: Predecessor, vcpus: &mut Vcpus, kernel: &mut Kernel) {
        let period_timer = self.last_period_timer.filter(|timer| event.ts - timer.fired < SOON_NS);
        let vcpu = &mut vcpus[index];
        let since = vcpu.waiting_since();
        let has_moved = vcpu.state().cpu != event.cpu;
        let was_idle = prev.task.pid == Pid::IDLE;
        let own_prio = vcpu.prio();
        let outranks = |prio: i16| own_prio.is_some_and(|own| prio <= own);
        match (vcpu.state().sched, period_timer) {
            _ if vcpu.state().place == Place::Unknown => {}
            (Sched::Running, _) => {
                let last = vcpu.span().map_or(event.ts, |(_, last)| last);
                vcpus.break_pairing(index, last, event.ts, kernel);
            }
            // It was being pushed to this CPU, and the event that says so was not recorded.
            (Sched::Throttled, _) if has_moved => vcpu.revise_wait(|state| state.sched = Sched::Preempted),
            (Sched::Throttled, Some(timer)) if timer.fired >= since => vcpu.revise_wait(|state| {
                if state.sched == Sched::Throttled {
                    state.note = timer.limit;
                }
            }),
            // Core scheduling idles a CPU whose sibling runs a task that the vCPU may not share a core with.
            (Sched::Throttled, _) if was_idle && self.rules_out_limits(since, kernel.logging().cpus) => {
                vcpu.revise_wait(|state| state.note = Name::FORCED_IDLE);
            }
            (Sched::Woken, _) if has_moved => vcpu.revise_wait(|state| state.cpu = event.cpu),
            // It was woken while its budget was spent, and the CPU idled until the budget was renewed.
            (Sched::Woken, Some(timer)) if was_idle && timer.fired - since.max(prev.since) > SOON_NS => {
                vcpu.revise_wait(|state| {
                    state.sched = Sched::Throttled;
                    state.note = timer.limit;
                });
            }
            (Sched::Sleeping, _) if !self.has_wakeups && !was_idle && outranks(prev.task.prio) => {
                // Several tasks in a row may have had the CPU. The last segment is the vCPU's own.
                let is_stronger = |task: &Activity| task.pid.is_task() && outranks(task.prio);
                let busy_since = kernel.cpu(event.cpu).timeline().holding_since(since, is_stronger);
                vcpu.was_behind(event.cpu, since.max(busy_since.unwrap_or(event.ts).min(prev.since)));
            }
            _ => {}
        }
    }

    /// Looks for runnable vCPUs that the switch to `next` has passed over.
    fn find_throttled(&mut self, event: &Event, next: Task, vcpus: &mut Vcpus) {
        let serves_fair_tasks =
            self.has_fair_server || self.last_deadline_timer.is_some_and(|fired| event.ts - fired < SOON_NS);
        let turns_idle = next.pid == Pid::IDLE;
        self.waiting.retain(|&index| matches!(vcpus[index].state().sched, Sched::Preempted | Sched::Throttled));
        for &index in &self.waiting {
            let vcpu = &mut vcpus[index];
            let prio = vcpu.prio().unwrap_or(FAIR_PRIO);
            let is_passed_over =
                vcpu.state().cpu == event.cpu && (turns_idle || (prio < FAIR_PRIO && next.prio > prio));
            // The fair server never idles the CPU, so idling corrects an earlier guess.
            if is_passed_over && (vcpu.state().sched == Sched::Preempted || turns_idle) {
                let limit = match prio {
                    ..0 => Name::DEADLINE_BUDGET,
                    FAIR_PRIO.. => Name::CFS_QUOTA,
                    _ if !turns_idle && next.prio >= FAIR_PRIO && serves_fair_tasks => Name::FAIR_SERVER,
                    _ => Name::RT_THROTTLING,
                };
                vcpu.throttle(limit, event.ts);
            }
        }
    }
}

/// The vCPU that `task` is, if it is one. A switch also shows its priority.
fn vcpu_of(task: Task, vcpus: &mut Vcpus) -> Option<VcpuIndex> {
    if !task.pid.is_task() {
        return None;
    }
    let index = vcpus.find(task.pid)?;
    vcpus[index].set_prio(task.prio);
    Some(index)
}

fn migrate(index: VcpuIndex, to: CpuId, ts: i64, vcpus: &mut Vcpus, kernel: &mut Kernel) {
    if vcpus[index].state().cpu == to {
        return;
    }
    let cpu = kernel.cpu_mut(to);
    if cpu.is_current_known() {
        cpu.watch();
        vcpus[index].move_to(to, ts);
    } else {
        // That CPU's switches may not be recorded at all, and then the vCPU runs there unseen.
        vcpus.lose(index, ts, ts, Name::OUTSIDE_TRACE);
    }
}
