//! The other tasks that can reach the guest's CPUs.

use kvmlat_host::{Policy, Task, format_cpu_list, paths};
use kvmlat_units::counted;

use crate::safety::Change;
use crate::settings::action::Action;
use crate::settings::finding::{Finding, Outcome, fault, ok, some_of, warn};
use crate::settings::moves;
use crate::settings::placement::situation;
use crate::settings::scope::kept_pids;
use crate::settings::setting::{Setting, setting};
use crate::settings::subject::{Subject, Unread};

pub const SETTINGS: &[Setting] = &[
    TASKS,
    setting(
        "rt-tasks",
        rt_tasks,
        "A real-time task at the vCPU's priority or above keeps it waiting for as long as it runs.",
        "Those tasks compete for the other CPUs, or wait for the guest to idle.",
    ),
    setting(
        "systemd-affinity",
        systemd_affinity,
        "Every service and login inherits systemd's CPUs.",
        "Services compete for the other CPUs. It takes effect at the next boot.",
    ),
];

/// The movable tasks that the scheduler may really put on the CPUs, those of other VMs included.
fn visitors<'a>(subject: &Subject<'a>) -> Result<Vec<Task>, Unread> {
    let tasks = subject.tasks()?;
    if let Some(cpu) = subject.outside(&subject.host.watched_cpus).first() {
        return Err(Unread::Because(format!("The tasks of CPU {cpu} are not in this snapshot.")));
    }
    let others = subject.host.vms.iter().filter(|vm| subject.vm.is_none_or(|own| own.pid != vm.pid));
    // A vCPU that has one of the CPUs to itself is no intruder.
    let theirs = if subject.vm.is_some() { subject.cpus_of_other_vms() } else { Vec::new() };
    let other_vms = others.flat_map(|vm| {
        let is_at_home = |task: &Task| {
            vm.vcpus.iter().any(|vcpu| vcpu.tid == task.tid)
                && matches!(task.allowed_cpus[..], [cpu] if theirs.contains(&cpu))
        };
        vm.threads().filter(|task| !is_at_home(task)).collect::<Vec<_>>()
    });
    let is_own = |task: &Task| subject.vm.is_some_and(|vm| vm.helpers.iter().any(|helper| helper.tid == task.tid));
    let movable = |task: &Task| {
        !(task.bound || is_own(task) || subject.host.is_dormant(task) || task.kernel && task.name.starts_with("irq/"))
    };
    let mut found: Vec<_> = tasks
        .iter()
        .cloned()
        .chain(other_vms)
        .filter(|task| movable(task) && subject.host.reaches(task, &subject.cpus))
        .collect();
    if found.is_empty()
        && let Some(task) = tasks.iter().find(|task| task.allowed_cpus.is_empty())
    {
        return Err(Unread::Because(format!("The CPUs of task {} could not be read.", task.tid)));
    }
    found.sort_by_key(|task| (task.kernel, task.allowed_cpus.len(), task.tid));
    found.dedup_by_key(|task| task.tid);
    Ok(found)
}

fn move_away(subject: &Subject, finding: Finding, tasks: &[Task]) -> Outcome {
    let others = subject.host_cpus()?;
    let kept = kept_pids(subject);
    let to_move = |task: &Task| {
        let mut one = moves::of_visitor(subject, task, &others);
        if one.action.is_ok() && kept.contains(&task.pid) {
            one.action = Err(format!("{} is in a process that must stay.", moves::named(task)));
        }
        one
    };
    Ok(finding.moves(tasks.iter().map(to_move).collect()).withheld_if(subject.no_room()))
}

pub const TASKS: Setting = setting(
    "tasks",
    tasks,
    "Another task on the CPU can delay the vCPU for a time slice, and keeps the host's tick running.",
    "Those tasks compete for the other CPUs.",
);

fn tasks(subject: &Subject) -> Outcome {
    subject.require_cpus()?;
    let found: Vec<_> = visitors(subject)?.into_iter().filter(|task| !task.policy.is_real_time()).collect();
    let Some(first) = found.first() else {
        return subject.all_tasks().map(|_| ok(format!("No ordinary task can get onto {}.", subject.cpus_in_words())));
    };
    let at_least = if subject.host.tasks_omitted > 0 { "At least " } else { "" };
    let names = some_of(found.iter().map(moves::named));
    let message =
        format!("{at_least}{} may run on {}: {names}.", counted(found.len() as u64, "task"), subject.cpus_in_words());
    // A kernel thread that last ran here, at boot, may never run again.
    move_away(subject, fault(!first.kernel, message), &found)
}

fn rt_tasks(subject: &Subject) -> Outcome {
    let mut found: Vec<_> = visitors(subject)?.into_iter().filter(|task| task.policy.is_real_time()).collect();
    found.sort_by_key(|task| (task.kernel, std::cmp::Reverse(task.priority)));
    let Some(first) = found.first() else {
        // A worker cannot be moved, and is an ordinary task unless someone has raised it.
        let is_raised = |task: &&Task| task.name.starts_with("kworker/") && task.policy.is_real_time();
        let workers: Vec<_> =
            subject.tasks()?.iter().filter(is_raised).filter(|task| task.may_run_on(&subject.cpus)).collect();
        if let Some(first) = workers.first() {
            let names = some_of(workers.iter().copied().map(moves::scheduled));
            return Ok(warn(format!(
                "Kernel workers of {} have a real-time priority: {names}.",
                subject.cpus_in_words()
            ))
            .fix(format!("`chrt -o -p 0 {}`, and do the same for the others.", first.tid))
            .actions(workers.iter().map(|task| Action::SetPriority {
                pid: task.pid,
                tid: task.tid,
                policy: Policy::Other,
                priority: 0,
            }))
            .by_hand()
            .after(situation(subject).obstacles(Change::LowerTask)));
        }
        return match subject.all_tasks()?.iter().find(|task| task.policy == Policy::Unknown) {
            Some(task) => Err(Unread::Because(format!("The policy of task {} could not be read.", task.tid))),
            None => Ok(ok(format!("No other real-time task can get onto {}.", subject.cpus_in_words()))),
        };
    };
    let message = format!(
        "Real-time tasks may run on {}: {}.",
        subject.cpus_in_words(),
        some_of(found.iter().map(moves::scheduled))
    );
    move_away(subject, fault(!first.kernel, message), &found)
}

fn systemd_affinity(subject: &Subject) -> Outcome {
    let init = subject.tasks()?.iter().find(|task| task.tid == 1 && !task.allowed_cpus.is_empty());
    let init = init.ok_or_else(|| Unread::Because("The CPUs of process 1 could not be read.".into()))?;
    if !init.may_run_on(&subject.cpus) {
        return Ok(ok(format!("{} and what it starts stay off {}.", init.name, subject.cpus_in_words())));
    }
    let others = format_cpu_list(&subject.host_cpus()?);
    let finding = warn(format!("{} and what it starts may use {}.", init.name, subject.cpus_in_words()))
        .actions([Action::MoveTasks])
        .withheld_if(subject.no_room());
    Ok(match subject.host.text(paths::SYSTEMD_CONF).and_then(|lines| lines.lines().last()) {
        Some(line) => {
            finding.fix(format!("{} has {line}; make that CPUAffinity={others}, and reboot.", paths::SYSTEMD_CONF))
        }
        None if init.name == "systemd" => finding.fix(format!("Set CPUAffinity={others} in {}.", paths::SYSTEMD_CONF)),
        None => finding.fix(format!("`taskset -pc {others} 1`, early in the boot. isolcpus= does the same.")),
    })
}
