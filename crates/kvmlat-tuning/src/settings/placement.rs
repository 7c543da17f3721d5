//! Which vCPUs of the VM under test are the real-time ones, and where they belong.

use kvmlat_host::{Policy, RunningVm, VcpuThread};

use super::subject::{Subject, Unread};
use crate::safety::Situation;

/// Which vCPU belongs on which of the CPUs under test.
pub struct Placement<'a> {
    pub vm: &'a RunningVm,
    /// Each vCPU with its CPU: first those that are pinned there already, then those that would get a free CPU.
    pub chosen: Vec<(&'a VcpuThread, u32)>,
}

pub fn placement<'a>(subject: &Subject<'a>) -> Result<Placement<'a>, Unread> {
    subject.require_cpus()?;
    let vm = subject.vm()?;
    if vm.vcpus.is_empty() || vm.vcpus.iter().any(|vcpu| vcpu.allowed_cpus.is_empty()) {
        let why = "Its vCPU threads could not be found; run as root, or start QEMU with -name NAME,debug-threads=on.";
        return Err(Unread::Because(why.into()));
    }
    let holder = |&cpu: &u32| Some((vm.vcpus.iter().rfind(|vcpu| vcpu.allowed_cpus == [cpu])?, cpu));
    let mut chosen: Vec<_> = subject.cpus.iter().filter_map(holder).collect();
    let theirs = subject.cpus_of_other_vms();
    let free: Vec<_> =
        subject.cpus.iter().copied().filter(|cpu| holder(cpu).is_none() && !theirs.contains(cpu)).collect();
    let is_loose = |vcpu: &&VcpuThread| {
        let wanted = subject.touches(&vcpu.allowed_cpus) || chosen.is_empty() && vcpu.allowed_cpus.len() > 1;
        wanted && chosen.iter().all(|(held, _)| held.tid != vcpu.tid)
    };
    let mut loose: Vec<_> = vm.vcpus.iter().filter(is_loose).collect();
    // With one housekeeping CPU, a VM that nobody pinned looks just like one that was pinned there.
    if loose.is_empty() && chosen.is_empty() && subject.host_cpus().is_ok_and(|others| others.len() == 1) {
        loose = vm
            .vcpus
            .iter()
            .filter(|vcpu| subject.host_cpus().is_ok_and(|others| vcpu.allowed_cpus == others))
            .collect();
    }
    // With too few CPUs, the guest's first vCPUs are left to do its housekeeping.
    chosen.extend(loose[loose.len().saturating_sub(free.len())..].iter().copied().zip(free));
    Ok(Placement { vm, chosen })
}

/// The vCPUs that are on the CPUs under test or belong there, or else all of the VM's.
pub fn vcpus<'a>(subject: &Subject<'a>) -> Result<Vec<&'a VcpuThread>, Unread> {
    let placement = placement(subject)?;
    let vcpus: Vec<_> = match placement.chosen.is_empty() {
        true => placement.vm.vcpus.iter().collect(),
        false => placement.chosen.iter().map(|&(vcpu, _)| vcpu).collect(),
    };
    if vcpus.iter().any(|vcpu| vcpu.policy == Policy::Unknown) {
        return Err(Unread::Because("The policy of its vCPU threads could not be read.".into()));
    }
    Ok(vcpus)
}

/// The VM under test, for the preconditions of a change.
pub fn situation<'a>(subject: &Subject<'a>) -> Situation<'a> {
    situation_of(subject, &vcpus(subject).unwrap_or_default())
}

pub fn situation_of<'a>(subject: &Subject<'a>, vcpus: &[&VcpuThread]) -> Situation<'a> {
    let each_sleeps: Vec<_> = vcpus.iter().map(|vcpu| subject.vm?.sleeps(vcpu)).collect();
    let sleeps = if each_sleeps.contains(&Some(false)) {
        Some(false)
    } else {
        (!vcpus.is_empty() && !each_sleeps.contains(&None)).then_some(true)
    };
    let priority = |vcpu: &&VcpuThread| if vcpu.policy == Policy::Deadline { 99 } else { vcpu.priority };
    Situation {
        host: subject.host,
        cpus: subject.cpus.clone(),
        tids: vcpus.iter().map(|vcpu| vcpu.tid).collect(),
        priority: vcpus.iter().map(priority).max(),
        sleeps,
        lowered_tid: None,
    }
}
