//! The vCPU's priority, and the guards that let other threads run beside it.

use kvmlat_host::{Fact, Feature, Policy, VcpuThread, cpu_words, paths};
use kvmlat_units::duration;

use crate::safety::{Change, Situation};
use crate::settings::action::Action;
use crate::settings::finding::{Outcome, fault, moot, ok, some_of, warn};
use crate::settings::placement::{situation, situation_of, vcpus};
use crate::settings::setting::{Setting, setting};
use crate::settings::subject::{Subject, Unread};

const STARVES: &str = "A real-time vCPU that never idles can then starve its CPU's kernel workers, and hang the host.";

pub const HOST_SETTINGS: &[Setting] = &[RT_THROTTLING, FAIR_SERVER];

pub const GUEST_SETTINGS: &[Setting] = &[
    VCPU_PRIORITY,
    setting(
        "starvation-guard",
        starvation_guard,
        "Even an isolated CPU gets kernel work. If a real-time vCPU never lets that run, whoever waits for it hangs.",
        "The guest is stopped whenever a starved worker runs.",
    ),
];

pub const RT_THROTTLING: Setting = setting(
    "rt-throttling",
    rt_throttling,
    "A real-time vCPU that polls or stays busy is stopped for the rest of each period.",
    STARVES,
)
.good_file(paths::RT_RUNTIME, "-1")
.risks(Change::NoThrottling);

fn rt_throttling(subject: &Subject) -> Outcome {
    let runtime = subject.number(paths::RT_RUNTIME)?;
    let period = subject.host.rt_period_us();
    if runtime < 0 || runtime >= period {
        return Ok(ok("Real-time tasks are not throttled."));
    }
    let throttled = subject.host.is_throttled();
    if throttled == Some(false) {
        return Ok(ok("This kernel does not throttle real-time tasks; it has the fair server instead."));
    }
    let [runtime, period] = [runtime, period].map(|us| duration(us.saturating_mul(1_000)));
    let real_time = subject.vm.is_some_and(|vm| vm.vcpus.iter().any(|vcpu| vcpu.policy.is_real_time()));
    let certain = throttled.is_some();
    let note = if certain { "" } else { " This kernel enforces that only if it has CONFIG_RT_GROUP_SCHED." };
    let message = format!("Real-time tasks may run for {runtime} in every {period}.{note}");
    Ok(RT_THROTTLING.mend(fault(real_time && certain, message)))
}

pub const FAIR_SERVER: Setting = setting(
    "fair-server",
    fair_server,
    "From Linux 6.12, an ordinary task that waits is run ahead of a real-time vCPU, whatever \
         sched_rt_runtime_us says.",
    STARVES,
)
.risks(Change::NoFairServer)
.since(Feature::FairServer)
.shown_by(|subject| {
    let runtimes = subject.cpus.iter().filter_map(|&cpu| subject.host.number(&paths::fair_server(cpu)));
    Some(format!("fair server runtime {} ns", runtimes.max()?))
});

fn fair_server(subject: &Subject) -> Outcome {
    subject.require_cpus()?;
    let mut served = Vec::new();
    let mut longest = 0;
    for &cpu in &subject.cpus {
        let path = paths::fair_server(cpu);
        let mounted = subject.host.text(paths::DEBUG_SCHED).is_some();
        match (subject.host.number(&path), subject.host.fact(&path)) {
            (Some(0), _) => {}
            (Some(runtime), _) => {
                served.push(cpu);
                longest = longest.max(runtime);
            }
            (_, Fact::Absent) if mounted => return Ok(moot("This kernel has no fair server.")),
            _ if subject.host.has(Feature::FairServer) == Some(false) => {
                return Ok(moot("Kernels before 6.12 have no fair server."));
            }
            (_, Fact::Absent) => return Err(Unread::Because("It shows only in debugfs, which is not mounted.".into())),
            _ => return Err(subject.unread(&path)),
        }
    }
    if served.is_empty() {
        return Ok(ok(format!("The fair server is off on {}.", subject.cpus_in_words())));
    }
    let finding =
        warn(format!("The fair server may take up to {} at a time on {}.", duration(longest), cpu_words(&served)));
    // Nothing was checked for the vCPU of another VM.
    let theirs = subject.cpus_of_other_vms();
    served.retain(|cpu| !theirs.contains(cpu));
    if served.is_empty() {
        return Ok(finding.fix("Another VM runs there; audit it with --guest."));
    }
    Ok(finding.write(served.into_iter().map(paths::fair_server), "0"))
}

pub const VCPU_PRIORITY: Setting = setting(
    "vcpu-priority",
    priority,
    "An ordinary vCPU takes turns with any task on its CPU. A real-time one that never sleeps starves the \
         kernel's threads at its priority or below, which stalls RCU and the host's timers.",
    "What has the lower priority waits for what has the higher.",
)
.risks(Change::RealTimeVcpu);

fn priority(subject: &Subject) -> Outcome {
    let vcpus = vcpus(subject)?;
    let pid = subject.vm()?.pid;
    let describe = |vcpu: &&VcpuThread| format!("vCPU {} is {}", vcpu.index, vcpu.policy.describe(vcpu.priority));
    let now = some_of(vcpus.iter().map(describe));
    let (real_time, ordinary): (Vec<&VcpuThread>, Vec<&VcpuThread>) =
        vcpus.iter().partition(|vcpu| vcpu.policy.is_real_time());
    let to_priority_1 = |vcpu: &&VcpuThread| Action::fifo(pid, vcpu.tid, 1);

    // Each vCPU is compared with the threads of its own CPUs.
    let mut outranked = Vec::new();
    let mut actions = Vec::new();
    let mut is_certain = false;
    let mut is_known = true;
    for vcpu in real_time.iter().filter(|vcpu| vcpu.policy != Policy::Deadline) {
        let cpus = vcpu.allowed_cpus.iter().copied().filter(|cpu| subject.cpus.contains(cpu)).collect();
        let situation = Situation { cpus, ..situation_of(subject, &[vcpu]) };
        let threads = situation.outranked_threads();
        is_known &= threads.is_some() || situation.cpus.is_empty();
        // Nothing can be put above 99, so such a vCPU is lowered.
        let priority = if vcpu.priority == 99 { 1 } else { vcpu.priority };
        for task in threads.into_iter().flatten() {
            is_certain |= situation.sleeps == Some(false);
            outranked.push(format!("{} ({})", task.name, task.policy.describe(task.priority)));
            if task.priority <= priority {
                actions.push(Action::fifo(task.pid, task.tid, priority + 1));
            }
        }
        if vcpu.priority == 99 {
            actions.push(to_priority_1(vcpu));
        }
    }
    if !actions.is_empty() {
        let names = some_of(outranked.iter().cloned());
        let message = match (outranked.is_empty(), is_certain) {
            (true, _) => format!("{now}."),
            (_, true) => format!("{now}, and never sleeps. It starves {names}."),
            (_, false) => format!("{now}. Whenever it polls or stays busy, it starves {names}."),
        };
        let commands = actions.iter().filter_map(Action::command).map(|command| format!("`{command}`"));
        let fix = format!("Keep the kernel's threads above the vCPU: {}.", some_of(commands));
        return Ok(fault(is_certain, message).fix(fix).actions(actions).without_risk());
    }

    let Some(first) = ordinary.first() else {
        if !is_known {
            return Err(Unread::Because(format!("{now}. The priorities of the kernel's threads could not be read.")));
        }
        return Ok(ok(now + "."));
    };
    let situation = Situation { priority: Some(0), ..situation(subject) };
    let actions = [kernel_threads_first(&situation), ordinary.iter().map(to_priority_1).collect()].concat();
    let commands: Vec<_> = actions.iter().filter_map(Action::command).collect();
    Ok(warn(now + ".")
        .fix(format!("`{}`.", commands.join("; ")))
        .fix(format!("In libvirt: `<vcpusched vcpus='{}' scheduler='fifo' priority='1'/>`.", first.index))
        .actions(actions)
        .after(situation.obstacles(Change::RealTimeVcpu)))
}

/// Puts the kernel's threads above the priority 1 that the ordinary vCPUs of `situation` are about to get.
/// For a vCPU that may never sleep, that is a precondition and no part of the remedy.
pub fn kernel_threads_first(situation: &Situation) -> Vec<Action> {
    if situation.priority != Some(0) || situation.sleeps != Some(true) {
        return Vec::new();
    }
    situation.outranked_threads().into_iter().flatten().map(|task| Action::fifo(task.pid, task.tid, 2)).collect()
}

fn starvation_guard(subject: &Subject) -> Outcome {
    let mut vcpus = vcpus(subject)?;
    vcpus.retain(|vcpu| matches!(vcpu.policy, Policy::Fifo | Policy::RoundRobin));
    let Some(first) = vcpus.first() else { return Ok(ok("No vCPU can keep ordinary threads off its CPU.")) };
    let situation = situation_of(subject, &vcpus);
    match (situation.has_guard(), situation.sleeps) {
        (Some(true), _) => return Ok(ok("RT throttling, the fair server or stalld lets starved threads run.")),
        (_, Some(true)) => return Ok(ok("The vCPU sleeps, and other threads can run then.")),
        (Some(false), Some(false)) => {}
        (None, _) => {
            return Err(Unread::Because("Whether anything lets starved threads run could not be read.".into()));
        }
        (_, None) => {
            return Err(Unread::Because(
                "Nothing lets starved threads run, and the vCPU is not shown to sleep.".into(),
            ));
        }
    }
    let is_isolated = subject.outside(&subject.host.isolated().unwrap_or_default()).is_empty();
    let message =
        "The real-time vCPU never sleeps, and no RT throttling, fair server or stalld lets other threads run.";
    let guard = match subject.host.has(Feature::FairServer) {
        Some(true) => format!("`echo 50000000 > {}`", paths::fair_server(subject.cpus[0])),
        _ => "`sysctl kernel.sched_rt_runtime_us=950000`".into(),
    };
    let fix = format!("Run stalld, or turn a guard on with {guard}, or `chrt -o -p 0 {}`.", first.tid);
    Ok(fault(!is_isolated, message).fix(fix))
}
