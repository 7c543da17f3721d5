//! The script makes a change only where that is safe, and the audit names no remedy without its preconditions.

use kvmlat_host::find_vms;
use kvmlat_tuning::audit::Status::{Fail, Ok, Warn};

use super::fake_host::{FakeHost, LIBVIRT, OTHER, QEMU, fifo};
use super::rules::Spoil;

const THROTTLING: &str = "/proc/sys/kernel/sched_rt_runtime_us";
const FAIR_SERVER: &str = "/sys/kernel/debug/sched/fair_server/cpu4/runtime";

/// The commands of `apply`, without its comments.
pub fn steps(script: &str) -> Vec<&str> {
    let body = script.split_once("apply() {\n").unwrap().1.split_once("    return\n").unwrap().0;
    body.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')).collect()
}

fn assert_withheld(host: &FakeHost, id: &str, first_step: &str) {
    let check = host.check(id);
    let fix = check.fix.as_deref().unwrap();
    assert!(!check.scripted && check.not_scripted.is_some(), "{check:?}");
    assert!(fix.starts_with("First ") && fix.split(" Then ").next().unwrap().contains(first_step), "{fix}");
    assert!(host.audit().fix_script().contains("# Not run: "));
}

/// An ordinary vCPU, with both guards on.
fn guarded() -> FakeHost {
    let host = FakeHost::tuned();
    host.task(700, 701, "CPU 0/KVM", "4", OTHER).set(THROTTLING, "950000").set(FAIR_SERVER, "50000000");
    host.set("/boot/config-6.12.9-rt", "CONFIG_RT_GROUP_SCHED=y\nCONFIG_PREEMPT_RT=y");
    host
}

#[test]
fn a_stock_host_keeps_its_guard_and_gets_no_real_time_vcpu() {
    for (name, guard) in [("stock", "fair-server"), ("stock61", "rt-throttling")] {
        let host = FakeHost::case(name);
        let expected =
            ["move_tasks", "put /proc/sys/vm/stat_interval 120", "pin 700 701 4", "move_vmm_threads 4-5 701"];
        assert_eq!(steps(&host.audit().fix_script()), expected);
        assert_withheld(&host, guard, "isolcpus=managed_irq,domain,4 nohz_full=4 rcu_nocbs=4");
        assert_withheld(&host, "vcpu-priority", "isolcpus=");
    }
}

#[test]
fn on_a_cpu_that_is_set_aside_a_sleeping_vcpu_gets_its_priority_and_loses_the_guards() {
    let script = guarded().audit().fix_script();
    assert_eq!(steps(&script), [&format!("put {THROTTLING} -1"), &format!("put {FAIR_SERVER} 0"), "fifo 700 701 1"]);
}

#[test]
fn one_missing_precondition_keeps_the_priority_and_the_last_guard_as_they_are() {
    let cases: [(&str, Spoil); 7] = [
        ("isolcpus=", |h| h.set("~/cpu/isolated", "")),
        ("isolcpus=", |h| h.remove("~/cpu/isolated")),
        ("CPU to itself", |h| h.task(9, 9, "stray", "4", OTHER)),
        ("CPU to itself", |h| h.task(700, 701, "CPU 0/KVM", "4-5", OTHER)),
        ("CPU to itself", |h| h.task(700, 702, "worker", "4", OTHER)),
        ("CPU to itself", |h| h.task(800, 801, "CPU 0/KVM", "4", OTHER)),
        ("CPU to itself", |h| h.remove_dir("/proc/1")),
    ];
    for (first_step, spoil) in cases {
        let host = guarded();
        spoil(&host);
        for id in ["vcpu-priority", "fair-server", "rt-throttling"] {
            assert_withheld(&host, id, first_step);
        }
    }
}

#[test]
fn a_sleeping_vcpu_is_raised_after_the_kernels_threads_and_keeps_its_guards() {
    let host = guarded();
    host.set("~/cpu/nohz_full", "").bound_task(9, "rcuc/4", "4", fifo(1));
    let script = host.audit().fix_script();
    assert!(steps(&script).ends_with(&["fifo 9 9 2", "fifo 700 701 1"]), "{script}");
    for id in ["fair-server", "rt-throttling"] {
        assert_withheld(&host, id, "rcu_nocbs=4");
        assert_withheld(&host, id, "lower priority than rcuc/4");
    }
    assert_withheld(host.busy(700, 701, 99), "vcpu-priority", "lower priority than rcuc/4");
}

#[test]
fn a_guest_that_never_sleeps_keeps_one_guard_unless_stalld_runs() {
    let cases: [Spoil; 4] = [
        |h| h.args(700, &format!("{QEMU} -overcommit cpu-pm=on")),
        |h| h.args(700, &format!("{QEMU} -overcommit cpu-pm=on -overcommit mem-lock=on")),
        |h| h.args(700, &format!("{QEMU} -append idle=poll")),
        |h| h.busy(700, 701, 99),
    ];
    for spoil in cases {
        let host = guarded();
        assert_withheld(spoil(&host), "fair-server", "stalld");
        assert_withheld(&host, "vcpu-priority", "RT throttling is off");
        assert!(host.check("rt-throttling").scripted);
        assert_withheld(host.set(FAIR_SERVER, "0"), "rt-throttling", "stalld");
        assert!(host.task(9, 9, "stalld", "0", OTHER).check("rt-throttling").scripted);
    }
}

#[test]
fn throttling_stays_while_anything_else_on_the_host_may_spin() {
    let task = guarded();
    assert_withheld(task.task(9, 9, "poller", "2", fifo(9)).busy(9, 9, 99), "rt-throttling", "no other real-time task");
    let vm = guarded();
    vm.task(800, 801, "CPU 0/KVM", "7", fifo(1)).args(800, "qemu-kvm -overcommit cpu-pm=on");
    let audit = kvmlat_tuning::audit::Audit::of_host(&vm.snapshot(), &[4], Some("rt")).unwrap();
    assert!(!audit.checks.iter().find(|check| check.id == "rt-throttling").unwrap().scripted);
}

#[test]
fn a_polling_vcpu_that_starves_the_kernels_threads_fails() {
    let host = FakeHost::case("rt");
    let check = host.check("vcpu-priority");
    assert_eq!(check.status, Fail);
    assert!(["rcuc/4", "ktimers/4", "irq_work/4"].iter().all(|name| check.message.contains(name)), "{check:?}");
    assert_eq!(steps(&host.audit().fix_script()), ["fifo 50 50 2", "fifo 51 51 2", "fifo 52 52 2"]);
    host.task(700, 701, "CPU 0/KVM", "4", fifo(50));
    assert_eq!(steps(&host.audit().fix_script()), ["fifo 50 50 51", "fifo 51 51 51", "fifo 52 52 51"]);
    for (tid, name) in [(50, "ktimers/4"), (51, "rcuc/4"), (52, "irq_work/4")] {
        host.bound_task(tid, name, "4", fifo(51));
    }
    assert_eq!(host.check("vcpu-priority").status, Ok);
}

#[test]
fn no_limit_on_the_host_binds_the_idle_states_of_a_cpu_pm_guest() {
    let host = FakeHost::case("rt");
    let cases: [Spoil; 3] = [|h| h, |h| h.boot("idle=poll"), |h| h.set("~/cpu/cpuidle/current_driver", "none")];
    for change in cases {
        let check = change(&host).check("c-states");
        assert!(check.status == Warn && check.fix.unwrap().starts_with("Boot the guest with"));
    }
}

#[test]
fn a_second_overcommit_is_not_trusted_and_one_option_is_advised() {
    const ONE: &str = "`-overcommit mem-lock=on,cpu-pm=on`";
    let host = FakeHost::case("oc");
    let statuses = ["overcommit-options", "halt-polling", "pause-loop-exits"].map(|id| host.check(id).status);
    assert_eq!(statuses, [Warn; 3]);
    assert!(host.check("overcommit-options").fix.unwrap().contains(ONE));

    // Memory that is still locked shows a QEMU that keeps the earlier option.
    host.args(700, &format!("{QEMU} -overcommit mem-lock=on -overcommit cpu-pm=on"));
    assert_eq!(host.check("overcommit-options").status, Ok);
    for line in [QEMU.to_owned(), format!("{LIBVIRT} -overcommit mem-lock=off")] {
        host.args(700, &format!("{line} -overcommit cpu-pm=on")).memory(0, 0);
        assert_eq!(host.check("overcommit-options").status, Ok);
        assert!(host.check("memory-locked").fix.unwrap().contains(ONE));
    }
}

#[test]
fn ksm_is_never_unmerged_and_is_stopped_only_with_memory_to_spare() {
    let host = FakeHost::case("ksm");
    assert_eq!(steps(&host.audit().fix_script()), [""; 0]);
    assert_withheld(host.memory(0, 0), "ksm", "the 31,250 MiB that KSM saves; it has 1,953 MiB available");
    host.set("/proc/meminfo", "MemAvailable: 64000000 kB");
    assert_eq!(steps(&host.audit().fix_script()), ["put /sys/kernel/mm/ksm/run 0"]);
    let stopped = host.set("/sys/kernel/mm/ksm/run", "0").check("ksm");
    assert!(stopped.status == Warn && !stopped.scripted && !stopped.fix.unwrap().contains("echo 2"));
}

#[test]
fn what_no_undo_can_make_good_is_left_as_a_comment() {
    let hpet: Spoil = |h| h.set("~/clocksource/clocksource0/current_clocksource", "hpet");
    let cases: [(&str, &str, Spoil); 7] = [
        ("mce-polling", "undo cannot", |h| h.set("~/machinecheck/machinecheck0/check_interval", "300")),
        ("clocksource", "constant_tsc", hpet),
        ("clocksource", "migrated", |h| h.set("~/clocksource/clocksource0/current_clocksource", "kvm-clock")),
        ("frequency", "could not restore", |h| h.set("~/cpu/cpu4/cpufreq/scaling_governor", "userspace")),
        ("watchdogs", "not isolated", |h| h.set("/proc/sys/kernel/watchdog_cpumask", "0-7").set("~/cpu/isolated", "")),
        ("halt-polling", "isolation", |h| {
            h.set("/sys/module/kvm/parameters/halt_poll_ns", "0").set("~/cpu/isolated", "")
        }),
        ("rcu-stall-warnings", "stop the host", |h| {
            h.set("/sys/module/rcupdate/parameters/rcu_cpu_stall_suppress", "1")
                .set("/proc/sys/kernel/panic_on_rcu_stall", "1")
        }),
    ];
    for (id, reason, spoil) in cases {
        let host = FakeHost::tuned();
        let check = spoil(&host).check(id);
        assert!(!check.scripted && check.not_scripted.as_ref().unwrap().contains(reason), "{check:?}");
        assert!(host.audit().fix_script().contains(&format!("# {id}: {}", &check.message[..20])));
    }
}

#[test]
fn the_nx_recovery_thread_counts_only_while_it_has_work() {
    const PARAMETERS: &str = "/sys/module/kvm/parameters";
    let host = FakeHost::case("nx");
    assert_eq!((host.audit().count(Fail), host.audit().count(Warn)), (0, 0));
    host.set(&format!("{PARAMETERS}/nx_huge_pages"), "Y")
        .set(&format!("{PARAMETERS}/nx_huge_pages_recovery_ratio"), "60");
    assert_eq!(host.check("emulator-threads").status, Fail);
    assert_eq!(steps(&host.audit().fix_script()), [format!("put {PARAMETERS}/nx_huge_pages_recovery_ratio 0")]);
    assert_eq!(host.set(&format!("{PARAMETERS}/nx_huge_pages_recovery_ratio"), "0").audit().count(Fail), 0);
}

#[test]
fn cloud_hypervisor_is_found_by_any_of_its_marks_and_keeps_its_vcpu() {
    let host = FakeHost::case("ch");
    assert_eq!(find_vms(host.path())[0].debugfs.as_deref(), Some("/sys/kernel/debug/kvm/701-12"));
    let cases: [Spoil; 3] = [|h| h, |h| h.remove_dir("/sys/kernel/debug/kvm"), |h| h.args(700, "/opt/renamed")];
    for change in cases {
        let vms = find_vms(change(&host).path());
        assert_eq!((vms[0].pid, vms[0].vcpus[0].tid), (700, 705));
        assert_eq!(host.audit().count(Fail), 0);
        assert_eq!(steps(&host.audit().fix_script()), [""; 0]);
    }
    let lookalike = FakeHost::tuned();
    assert_eq!(find_vms(lookalike.task(9, 9, "vcpu0", "0", OTHER).path()).len(), 1);
}

#[test]
fn a_pit_thread_is_matched_by_the_pid_inside_the_vms_namespace() {
    let host = FakeHost::case("kubevirt");
    assert!(host.check("emulator-threads").message.contains("kvm-pit/77 (720)"));
    assert_eq!(host.check("tasks").status, Ok);
    assert_eq!(steps(&host.audit().fix_script()), ["pin 720 720 0-3,6-7"]);

    host.task(800, 801, "CPU 0/KVM", "7", OTHER).task(820, 820, "kvm-pit/77", "0", OTHER);
    host.set("/proc/700/status", "NSpid:\t700\t77").set("/proc/800/status", "NSpid:\t800\t77");
    let pits = |vm: &kvmlat_host::RunningVm| -> Vec<i32> {
        vm.helpers.iter().filter(|task| task.name.starts_with("kvm-pit")).map(|task| task.tid).collect()
    };
    assert_eq!(find_vms(host.path()).iter().map(pits).collect::<Vec<_>>(), [[720], [820]]);
}
