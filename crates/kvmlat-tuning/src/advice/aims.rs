//! The actions against just the task or the interrupt that a trace shows. Each is `None` unless the snapshot shows it
//! to be safe.

use kvmlat_host::{Policy, Task, format_cpu_list, paths};

use super::case::Case;
use crate::safety::{Change, Situation};
use crate::settings::Action;
use crate::settings::moves::{self, Move};
use crate::settings::scope::kept_pids;
use crate::settings::table::{interrupts, starvation};

/// A remedy's own actions, in place of its setting's.
#[derive(Clone, Copy)]
pub struct Aim {
    /// Its name among the steps of `kvmlat tune`.
    pub id: &'static str,
    pub actions: fn(&Case) -> Option<Vec<Action>>,
}

pub const MOVE_TASK: Aim = Aim { id: "move-task", actions: move_task };
pub const LOWER_TASK: Aim = Aim { id: "lower-task", actions: lower_task };
pub const LOWER_WORKERS: Aim = Aim { id: "lower-kworkers", actions: lower_workers };
pub const MOVE_IRQ: Aim = Aim { id: "move-irq", actions: move_irq };
pub const STOP_POSTING: Aim = Aim { id: "posted-timer", actions: stop_posting };

/// What to do in place of moving the task with taskset, if the snapshot shows that this would harm or fail.
pub fn in_place_of_move(case: &Case) -> Option<String> {
    let subject = case.subject();
    let Move { instruction, action } = moves::of_visitor(&subject, case.rival()?, &subject.host_cpus().ok()?);
    Some(format!("The task {} {instruction}", action.err()?))
}

/// The kernel's own real-time threads, and the daemons that guard the host, need their priorities.
pub fn needs_its_priority(task: &Task) -> bool {
    task.kernel || task.name.contains("stalld") || task.name.contains("watchdog")
}

/// The task, if the audit's script would move it too.
fn visitor<'c>(case: &'c Case) -> Option<&'c Task> {
    let subject = case.subject();
    let task = case.rival().filter(|task| !task.bound && !case.is_several())?;
    moves::of_visitor(&subject, task, &subject.host_cpus().ok()?).action.ok()?;
    (!kept_pids(&subject).contains(&task.pid)).then_some(task)
}

fn move_task(case: &Case) -> Option<Vec<Action>> {
    let subject = case.subject();
    let task = visitor(case)?;
    let cpus = subject.narrowed(&task.allowed_cpus).ok()?;
    subject.no_room().is_none().then(|| vec![Action::SetAffinity { pid: task.pid, tid: task.tid, cpus }])
}

fn made_ordinary(task: &Task) -> Action {
    Action::SetPriority { pid: task.pid, tid: task.tid, policy: Policy::Other, priority: 0 }
}

fn lower_task(case: &Case) -> Option<Vec<Action>> {
    let task = visitor(case).filter(|task| !needs_its_priority(task) && task.policy.is_real_time())?;
    Some([vec![made_ordinary(task)], raise_vcpus(case, Some(task.tid))].concat())
}

fn lower_workers(case: &Case) -> Option<Vec<Action>> {
    Some([workers_made_ordinary(case)?, raise_vcpus(case, None)].concat())
}

/// An ordinary vCPU takes turns with a task that has been lowered, so it is raised in the same step if that is safe.
fn raise_vcpus(case: &Case, lowered_tid: Option<i32>) -> Vec<Action> {
    let situation = Situation { lowered_tid, ..case.situation() };
    let Some(vm) = case.host.vm() else { return Vec::new() };
    if situation.priority != Some(0) || situation.obstacles(Change::RealTimeVcpu).is_some() {
        return Vec::new();
    }
    let for_vcpus = situation.tids.iter().map(|&tid| Action::fifo(vm.pid, tid, 1));
    starvation::kernel_threads_first(&situation).into_iter().chain(for_vcpus).collect()
}

/// Any worker of the pool may run the next item.
pub fn workers_made_ordinary(case: &Case) -> Option<Vec<Action>> {
    let cpus = case.cpus();
    let is_raised = |task: &&Task| {
        task.name.starts_with("kworker/") && task.policy.is_real_time() && task.policy != Policy::Deadline
    };
    let workers = case.host.tasks.as_ref()?.iter().filter(is_raised);
    let here = workers.filter(|task| task.may_run_on(&cpus) || case.pids().contains(&task.tid));
    Some(here.map(made_ordinary).collect())
}

fn move_irq(case: &Case) -> Option<Vec<Action>> {
    let subject = case.subject();
    let number = case.irq()?;
    let irq = case.host.irqs.as_ref()?.iter().find(|irq| irq.irq == number)?;
    if irq.managed || irq.is_per_cpu() || irq.name.starts_with("vfio") || subject.no_room().is_some() {
        return None;
    }
    // irqbalance would bring the interrupt back.
    let mut actions = interrupts::IRQBALANCE.assess(&subject).ok()?.actions;
    let cpus = subject.narrowed(&irq.allowed_cpus).ok()?;
    actions.push(Action::write(paths::irq_affinity(number), &format_cpu_list(&cpus)));
    Some(actions)
}

/// Neither change gains anything without the other.
fn stop_posting(_: &Case) -> Option<Vec<Action>> {
    Some(vec![Action::write(paths::POSTED_TIMER, "0"), Action::write(paths::TIMER_MIGRATION, "0")])
}
