//! Where the threads of the VM under test run.

use kvmlat_host::{RunningVm, Task, VcpuThread, cpu_words, format_cpu_list, paths};

use crate::settings::action::Action;
use crate::settings::finding::{Outcome, fail, fault, ok, some_of, unknown};
use crate::settings::moves::{self, Move};
use crate::settings::placement::{Placement, placement, situation};
use crate::settings::setting::{Setting, setting};
use crate::settings::subject::{Subject, Unread};

pub const THREAD_SETTINGS: &[Setting] = &[VCPU_PINNING, EMULATOR_THREADS, CPU_QUOTA];

fn whereabouts<'a>(vcpus: impl Iterator<Item = &'a VcpuThread>) -> String {
    some_of(vcpus.map(|vcpu| format!("vCPU {} on {}", vcpu.index, cpu_words(&vcpu.allowed_cpus))))
}

pub const VCPU_PINNING: Setting = setting(
    "vcpu-pinning",
    pinning,
    "A vCPU that moves between CPUs meets the host's other work. If vCPUs get a range of isolated CPUs, they all stay \
     on its first CPU.",
    "It takes one host CPU for each real-time vCPU.",
);

fn pinning(subject: &Subject) -> Outcome {
    let Placement { vm, chosen } = placement(subject)?;
    let now = whereabouts(vm.vcpus.iter());
    if chosen.is_empty() {
        let finding = fail(format!("No vCPU runs on {}: {now}.", subject.cpus_in_words()));
        let (Some(&cpu), Some(vcpu)) = (subject.outside(&subject.cpus_of_other_vms()).first(), vm.vcpus.last()) else {
            return Ok(finding.fix("Another VM is pinned there. Audit the CPU that this guest uses, or a free one."));
        };
        let pin = move_vcpu(subject, vm, vcpu, &[cpu]);
        return Ok(finding.fix("Audit the CPU that the guest uses, or move a vCPU.").fix(pin.instruction));
    }
    let mut moves = Vec::new();
    for vcpu in &vm.vcpus {
        match chosen.iter().find(|(held, _)| held.tid == vcpu.tid) {
            Some(&(_, cpu)) if vcpu.allowed_cpus != [cpu] => moves.push((vcpu, vec![cpu])),
            None if subject.touches(&vcpu.allowed_cpus) => moves.push((vcpu, subject.host_cpus()?)),
            _ => {}
        }
    }
    let Some((first, first_cpus)) = moves.first() else { return Ok(ok(format!("Pinned: {now}."))) };
    let lasting = format!(
        "To make it last in libvirt: `<vcpupin vcpu='{}' cpuset='{}'/>`.",
        first.index,
        format_cpu_list(first_cpus)
    );
    Ok(fail(format!("No vCPU has {} to itself: {now}.", cpu_words(&shared(subject, vm, &chosen))))
        .moves(moves.iter().map(|(vcpu, cpus)| move_vcpu(subject, vm, vcpu, cpus)).collect())
        .fix(lasting))
}

/// A real-time vCPU takes its power to starve along, so it goes only where it could also be given that priority.
fn move_vcpu(subject: &Subject, vm: &RunningVm, vcpu: &VcpuThread, cpus: &[u32]) -> Move {
    let task = vcpu.as_task(vm.pid);
    let plain = moves::of_vm_thread(vm, &task, cpus);
    let is_for_host = !subject.touches(cpus);
    let is_isolated = cpus.iter().all(|cpu| subject.host.isolated().is_some_and(|isolated| isolated.contains(cpu)));
    let may_spin = vm.sleeps(vcpu) != Some(true);
    let starves = !is_isolated || situation(subject).outranked_threads().is_none_or(|threads| !threads.is_empty());
    if vcpu.policy.is_real_time() && (is_for_host || may_spin && starves) {
        return Move {
            instruction: format!("First `chrt -o -p 0 {}`. Then {}", vcpu.tid, plain.instruction),
            action: Err(format!(
                "vCPU {} is real-time, and could starve what runs on {}.",
                vcpu.index,
                cpu_words(cpus)
            )),
        };
    }
    match subject.no_room() {
        Some(reason) if is_for_host => Move { action: Err(reason), ..plain },
        _ => plain,
    }
}

/// The CPUs under test that are not the one and only CPU of one vCPU.
fn shared(subject: &Subject, vm: &RunningVm, chosen: &[(&VcpuThread, u32)]) -> Vec<u32> {
    let users = |cpu| vm.vcpus.iter().filter(|vcpu| vcpu.allowed_cpus.contains(&cpu)).count();
    let own = chosen.iter().filter(|&&(vcpu, cpu)| vcpu.allowed_cpus == [cpu] && users(cpu) == 1);
    subject.outside(&own.map(|&(_, cpu)| cpu).collect::<Vec<_>>())
}

pub const EMULATOR_THREADS: Setting = setting(
    "emulator-threads",
    emulator_threads,
    "The VMM's main, I/O and vhost threads run for up to milliseconds whenever the guest does I/O.",
    "The other CPUs handle the guest's I/O.",
);

fn emulator_threads(subject: &Subject) -> Outcome {
    let vm = placement(subject)?.vm;
    let core = [subject.cpus.clone(), subject.host.siblings(&subject.cpus).unwrap_or_default()].concat();
    // The VMM's own threads can be started by the vCPU, and so on its CPU, isolated or not.
    let intrudes =
        |task: &&Task| if task.pid == vm.pid { task.may_run_on(&core) } else { subject.host.reaches(task, &core) };
    let awake = vm.helpers.iter().filter(|task| !task.bound && !subject.host.is_dormant(task));
    let found: Vec<_> = awake.filter(intrudes).collect();
    if found.is_empty() {
        return match vm.helpers.iter().find(|task| task.allowed_cpus.is_empty()) {
            Some(task) => Err(Unread::Because(format!("The CPUs of task {} could not be read.", task.tid))),
            None => Ok(ok(format!("The VMM's other threads stay off the core of {}.", subject.cpus_in_words()))),
        };
    }
    let others = subject.host_cpus()?;
    let names = some_of(found.iter().copied().map(moves::named));
    let may_be_dormant = |task: &Task| task.is_nx_recovery() && subject.host.flag(paths::NX_HUGE_PAGES).is_none();
    let grave = found.iter().any(|task| task.may_run_on(&subject.cpus) && !may_be_dormant(task));
    let mut finding = fault(grave, format!("These may run on the core of {}: {names}.", subject.cpus_in_words()));

    let moves: Vec<_> = found.iter().map(|task| (*task, move_helper(subject, vm, task, &others))).collect();
    let is_swept = |task: &Task, one: &Move| {
        task.pid == vm.pid && matches!(one.action, Ok(Action::SetAffinity { .. } | Action::LibvirtPin { .. }))
    };
    let sweeps = moves.iter().any(|(task, one)| is_swept(task, one));
    let unswept = moves.iter().filter(|(task, one)| !is_swept(task, one)).map(|(task, _)| task.tid);
    let dormant = vm.helpers.iter().filter(|task| subject.host.is_dormant(task)).map(|task| task.tid);
    let kept_tids = vm.vcpus.iter().map(|vcpu| vcpu.tid).chain(dormant).chain(unswept).collect();

    // The VMM's workers come and go, so the script looks for them when it runs. After virsh, that finds what is left.
    let sweep = Action::MoveVmmThreads { from: core, kept_tids };
    let by_sweep = |(task, one): (&Task, Move)| match one.action {
        Ok(Action::SetAffinity { .. }) if task.pid == vm.pid => Move { action: Ok(sweep.clone()), ..one },
        _ => one,
    };
    let moves = moves.into_iter().map(by_sweep).collect();
    finding = finding.moves(moves).actions(sweeps.then_some(sweep));
    if sweeps && !vm.other_vmm {
        let list = format_cpu_list(&others);
        finding =
            finding.fix(format!("To make it last in libvirt: `<emulatorpin cpuset='{list}'/>` and `<iothreadpin>`."));
    }
    Ok(finding.withheld_if(subject.no_room()))
}

fn move_helper(subject: &Subject, vm: &RunningVm, task: &Task, cpus: &[u32]) -> Move {
    // Under libvirt it is in the cpuset of the vCPU that started it, which no pinning of the emulator changes.
    if task.is_nx_recovery() && (vm.libvirt || task.is_barred_from(cpus)) {
        let action = Action::write(paths::NX_RECOVERY, "0");
        return Move {
            instruction: format!("Let {} sleep: `echo 0 > {}`.", task.name, paths::NX_RECOVERY),
            action: match subject.host.text(paths::NX_RECOVERY) {
                Some(_) => Ok(action),
                None => Err(format!("{} was not read.", paths::NX_RECOVERY)),
            },
        };
    }
    if task.is_busy_real_time() {
        return Move {
            instruction: format!("Give thread {} an isolated CPU of its own.", task.tid),
            action: Err(format!(
                "{} is a busy real-time thread, which would starve the host's work.",
                moves::named(task)
            )),
        };
    }
    moves::of_vm_thread(vm, task, cpus)
}

pub const CPU_QUOTA: Setting = setting(
    "cpu-quota",
    cpu_quota,
    "A cgroup that has used up its quota is stopped for the rest of the period, up to 100 ms.",
    "The VM may then use its CPUs fully.",
)
.shown_by(|subject| {
    let (path, limit) = subject.vm?.cpu_limits.as_ref()?.first_key_value()?;
    Some(format!("{path}: {limit}"))
});

fn cpu_quota(subject: &Subject) -> Outcome {
    let vcpus = &subject.vm()?.vcpus;
    // The quota does not bind a real-time thread, though it stops the VMM's threads that one may wait for.
    let grave = vcpus.is_empty() || vcpus.iter().any(|vcpu| !vcpu.policy.is_real_time());
    let limits =
        subject.vm()?.cpu_limits.as_ref().ok_or_else(|| Unread::Because("Its cgroup could not be read.".into()))?;
    Ok(match limits.first_key_value() {
        None if subject.is_seen_in_trace => {
            unknown("The quota that the trace shows was set after the snapshot, or for another vCPU.")
        }
        None => ok("No cgroup limits the vCPU's time."),
        Some((path, limit)) => fault(grave, format!("{path} is {limit}."))
            .fix("Drop libvirt's `<quota>`, systemd's CPUQuota= or the container's CPU limit.")
            .actions(
                limits.keys().map(|path| Action::write(path, if path.ends_with("cpu.max") { "max" } else { "-1" })),
            )
            .by_hand(),
    })
}
