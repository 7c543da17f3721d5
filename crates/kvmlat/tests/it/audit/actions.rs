//! A fix as data: its actions.

use kvmlat_host::Policy;
use kvmlat_tuning::audit::Status;
use kvmlat_tuning::settings::{Action, LibvirtThread, VmmOption};

use super::fake_host::{FakeHost, LIBVIRT, OTHER, fifo};
use super::rules::SPOILT;

fn first_action(host: &FakeHost, id: &str) -> Action {
    host.check(id).actions.remove(0)
}

#[test]
fn writing_the_good_values_clears_a_rule() {
    let mut tried = 0;
    for (id, .., spoil) in SPOILT {
        let host = FakeHost::tuned();
        let check = spoil(&host).check(id);
        if check.actions.is_empty() || !check.actions.iter().all(|action| matches!(action, Action::Write { .. })) {
            continue;
        }
        for action in &check.actions {
            let Action::Write { path, value } = action else { unreachable!() };
            host.set(path, value);
        }
        assert_eq!(host.check(id).status, Status::Ok, "{check:?}");
        tried += 1;
    }
    assert!(tried >= 18, "{tried}");
}

#[test]
fn a_vcpu_is_pinned_in_the_way_of_its_launcher_and_raised() {
    let host = FakeHost::tuned();
    host.task(700, 701, "CPU 0/KVM", "2-4", OTHER);
    assert_eq!(first_action(&host, "vcpu-pinning"), Action::SetAffinity { pid: 700, tid: 701, cpus: vec![4] });
    let raise = Action::SetPriority { pid: 700, tid: 701, policy: Policy::Fifo, priority: 1 };
    assert_eq!(first_action(&host, "vcpu-priority"), raise);
    let pin = Action::LibvirtPin { thread: LibvirtThread::Vcpu(0), tid: 701, cpus: vec![4] };
    assert_eq!(first_action(host.args(700, LIBVIRT), "vcpu-pinning"), pin);
}

#[test]
fn interrupts_and_tasks_are_moved_together() {
    let host = FakeHost::tuned();
    host.set("/proc/irq/30/smp_affinity_list", "0-7").task(9, 9, "audio", "4", fifo(90));
    assert_eq!(first_action(&host, "irqs"), Action::MoveIrqs { required: vec![30] });
    assert_eq!(first_action(&host, "rt-tasks"), Action::MoveTasks);
}

#[test]
fn an_option_for_the_kernel_or_the_vmm_waits_for_a_restart() {
    let host = FakeHost::tuned();
    host.memory(0, 1024).set("~/cpu/nohz_full", "");
    let actions = [first_action(&host, "nohz-full"), first_action(&host, "memory-preallocated")];
    assert_eq!(actions, [Action::Boot("nohz_full=4-5".into()), Action::Vmm(VmmOption::Preallocate)]);
    assert!(!actions.iter().any(Action::acts_at_once));
}
