//! The host CPU that each delayed vCPU has, or should be pinned to.

use kvmlat_host::{RunningVm, Snapshot};
use kvmlat_model::report::{Vcpu, Vm};

/// With fewer ticks on a CPU, their latencies say little about it.
const FEWEST_TICKS: u64 = 20;

/// Each of `vcpus` with its CPU. One that moves and finds no free CPU is left out.
pub fn homes<'v>(vcpus: &[&'v Vcpu], vm: &Vm, host: &Snapshot) -> Vec<(&'v Vcpu, u32)> {
    let mut free = free_cpus(vcpus.len(), vm, host).into_iter();
    let home = |&vcpu: &&'v Vcpu| match vcpu.host_cpus[..] {
        [] => None,
        [cpu] if stays(vcpu, host) => Some((vcpu, cpu)),
        [cpu] => Some((vcpu, free.next().unwrap_or(cpu))),
        _ => Some((vcpu, free.next()?)),
    };
    vcpus.iter().filter_map(home).collect()
}

/// Whether `vcpu` has still to be pinned to `home`. A short trace can show an unpinned vCPU on one CPU only.
pub fn needs_pinning(vcpu: &Vcpu, home: u32, host: &Snapshot) -> bool {
    // CPU 0 always works for the host.
    home != 0 && (vcpu.host_cpus != [home] || may_move(vcpu, host))
}

fn may_move(vcpu: &Vcpu, host: &Snapshot) -> bool {
    let mut threads = host.vms.iter().flat_map(|vm| &vm.vcpus);
    threads.any(|thread| Some(thread.tid) == vcpu.host_tid && thread.allowed_cpus.len() > 1)
}

/// Whether `vcpu` ran on one CPU, and should keep it. On a host that isolates all CPUs but CPU 0, a vCPU that nobody
/// has pinned looks as if it were pinned there.
fn stays(vcpu: &Vcpu, host: &Snapshot) -> bool {
    let [cpu] = vcpu.host_cpus[..] else { return false };
    let isolated = host.isolated().unwrap_or_default();
    let is_left_on_boot_cpu = cpu == 0 && !isolated.is_empty();
    isolated.contains(&cpu) || !(is_left_on_boot_cpu || may_move(vcpu, host))
}

/// The CPUs that a vCPU could get, the best first: those that the user has named, the isolated ones, and then those
/// with the smallest share of late ticks.
fn free_cpus(wanted: usize, vm: &Vm, host: &Snapshot) -> Vec<u32> {
    // The recorder's focus on a vCPU that moves is every CPU that it can reach.
    let named = if host.focus.cpus.len() <= wanted { host.focus.cpus.clone() } else { Vec::new() };
    let mut measured: Vec<_> = vm.latency_by_host_cpu.iter().filter(|ticks| ticks.count >= FEWEST_TICKS).collect();
    measured.sort_by_key(|ticks| (ticks.over_threshold.saturating_mul(1_000) / ticks.count, ticks.max_ns));
    let visited = vm.vcpus.iter().flat_map(|vcpu| vcpu.host_cpus.iter().rev().copied());

    let mut taken: Vec<_> = host.vms.iter().flat_map(RunningVm::pinned_cpus).collect();
    taken.extend(vm.vcpus.iter().filter(|vcpu| stays(vcpu, host)).map(|vcpu| vcpu.host_cpus[0]));
    // CPU 0 always works for the host.
    taken.push(0);
    let mut free = Vec::new();
    let isolated = host.isolated().unwrap_or_default();
    for cpu in named.into_iter().chain(isolated).chain(measured.iter().map(|ticks| ticks.cpu)).chain(visited) {
        if !taken.contains(&cpu) && !free.contains(&cpu) {
            free.push(cpu);
        }
    }
    free
}
