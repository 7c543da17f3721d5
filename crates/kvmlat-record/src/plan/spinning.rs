//! Real-time vCPUs that never sleep, and the kernel thread that such a vCPU can starve.
//!
//! On PREEMPT_RT, the thread `rcuc/N` does RCU's work for CPU N. Setting up and removing a tracing instance both wait
//! for it, unkillably and with tracefs locked. So this is looked into before anything reads tracefs.

use std::time::Duration;

use kvmlat_host::{Focus, Policy, RunningVm, Snapshot, Task, VcpuThread};

use super::outcome::{Finding, Outcome};
use super::target::Target;
use crate::host::machine::Machine;

/// How long a vCPU must run without a sleep.
const WATCHED: Duration = Duration::from_millis(200);

/// The real-time vCPUs of any VM that never sleep, with their VM's name.
pub fn vcpus<'a>(machine: &Machine, target: &'a Target) -> Vec<(&'a str, &'a VcpuThread)> {
    let all = target.all_vms.iter().flat_map(|vm| vm.vcpus.iter().map(move |vcpu| (vm, vcpu)));
    sleepless(machine, all.filter(|(_, vcpu)| matches!(vcpu.policy, Policy::Fifo | Policy::RoundRobin)))
}

/// Whether a measured vCPU never sleeps, whatever its policy.
pub fn is_measured_vcpu_sleepless(machine: &Machine, target: &Target) -> bool {
    !sleepless(machine, target.vcpus.iter().map(|vcpu| (&target.vm, vcpu))).is_empty()
}

fn sleepless<'a>(
    machine: &Machine,
    vcpus: impl Iterator<Item = (&'a RunningVm, &'a VcpuThread)>,
) -> Vec<(&'a str, &'a VcpuThread)> {
    let sleeps_while_running = |pid, tid| {
        let status = status_file(pid, tid);
        let is_running = machine.field(&status, "State")? == "R";
        if is_running { machine.field(&status, "voluntary_ctxt_switches") } else { None }
    };
    let mut running: Vec<_> =
        vcpus.filter_map(|(vm, vcpu)| Some((vm, vcpu, sleeps_while_running(vm.pid, vcpu.tid)?))).collect();
    if !running.is_empty() {
        std::thread::sleep(WATCHED);
    }
    running.retain(|(vm, vcpu, before)| sleeps_while_running(vm.pid, vcpu.tid).as_ref() == Some(before));
    running.into_iter().map(|(vm, vcpu, _)| (vm.name.as_str(), vcpu)).collect()
}

/// The gravest finding on an `rcuc` thread that one of the `spinning` vCPUs keeps from running.
pub fn starved_rcu(machine: &Machine, spinning: &[(&str, &VcpuThread)]) -> Option<Finding> {
    let cpu_of = |vcpu: &VcpuThread| match vcpu.allowed_cpus[..] {
        [only] => Some(only),
        _ => vcpu.last_cpu,
    };
    let cpus: Vec<_> = spinning.iter().filter_map(|(_, vcpu)| cpu_of(vcpu)).collect();
    if cpus.is_empty() {
        return None;
    }
    let snapshot = Snapshot::capture(machine.root(), &Focus { cpus, vmm_pid: None });
    let finding = |&(vm, vcpu): &(&str, &VcpuThread)| {
        let cpu = cpu_of(vcpu).filter(|&cpu| snapshot.offloads_rcu(cpu) != Some(true))?;
        let name = format!("rcuc/{cpu}");
        let rcu = snapshot.tasks.as_ref()?.iter().find(|task| task.name == name && outranks(vcpu, task))?;
        // A vCPU that only polls for a while in KVM gives way as soon as that thread is woken.
        let is_asleep = machine.field(&status_file(rcu.pid, rcu.tid), "State").is_some_and(|state| state == "S");
        let (outcome, verb) = if is_asleep { (Outcome::Warn, "can starve") } else { (Outcome::Fail, "starves") };
        let text = format!(
            "vCPU {} of {vm} never sleeps at {}, and {verb} {name}, so starting a trace would block for ever. \
             Boot the host with rcu_nocbs={cpu}, or for now run: {}",
            vcpu.index,
            vcpu.policy.describe(vcpu.priority),
            remedy(vcpu, rcu),
        );
        Some((outcome, text))
    };
    spinning.iter().filter_map(finding).max_by_key(|(outcome, _)| *outcome == Outcome::Fail)
}

/// At equal priority, only SCHED_RR takes turns.
fn outranks(vcpu: &VcpuThread, task: &Task) -> bool {
    vcpu.priority > task.priority || (vcpu.priority == task.priority && vcpu.policy == Policy::Fifo)
}

fn remedy(vcpu: &VcpuThread, rcu: &Task) -> String {
    match vcpu.priority {
        priority @ ..99 => format!("chrt -f -p {} {}", priority + 1, rcu.tid),
        _ => format!("chrt -f -p 98 {} && chrt -f -p 99 {}", vcpu.tid, rcu.tid),
    }
}

fn status_file(pid: i32, tid: i32) -> String {
    format!("/proc/{pid}/task/{tid}/status")
}
