//! Every rule passes on the tuned host, and has a change here that makes it object.

use kvmlat_tuning::audit::Audit;
use kvmlat_tuning::audit::Status::{self, Fail, Ok, Unknown, Warn};

use super::fake_host::{FakeHost, OTHER, QEMU, fifo};
use crate::support::repo;

pub type Spoil = fn(&FakeHost) -> &FakeHost;

/// The rule, how it must come out, words of its fix, and the change.
#[rustfmt::skip]
pub const SPOILT: &[(&str, Status, &str, Spoil)] = &[
    ("smt", Warn, "Add 5 to isolcpus=", |h| h.set("~/cpu/isolated", "4")),
    ("smt", Warn, "another core", |h| h.set("~/cpu/cpu4/topology/thread_siblings_list", "0,4")),
    ("smt", Warn, "a core of its own", |h| h.task(700, 702, "CPU 1/KVM", "5", OTHER)),
    ("frequency", Warn, "echo performance >", |h| h.set("~/cpu/cpu4/cpufreq/scaling_governor", "powersave")),
    ("turbo", Warn, "no_turbo", |h| h.set("~/cpu/intel_pstate/no_turbo", "0")),
    ("c-states", Fail, "echo 2 >", |h| h.set("~/cpu/cpu4/power/pm_qos_resume_latency_us", "0")),
    ("iommu", Warn, "VT-d", |h| h.boot("intel_iommu=on").remove_dir("/sys/class/iommu/dmar0")),
    ("smi", Warn, "kvmlat probe smi", |h| h.smis(90_000)),
    ("unknown-options", Fail, "Write kvm_intel.ple_gap for kvm.ple_gap", |h| h.boot("kvm.ple_gap=0")),
    ("unknown-options", Fail, "Correct the list of rcu_nocbs=", |h| h.boot("rcu_nocbs=5-4")),
    ("no-effect-options", Warn, "nohz=on", |h| h.boot("nohz=on")),
    ("no-effect-options", Warn, "nohz_full=4-6", |h| h.boot("nohz_full=4-6")),
    ("costly-options", Warn, "tsc=nowatchdog", |h| h.boot("tsc=reliable")),
    ("highres", Fail, "Remove highres=", |h| h.boot("highres=off")),
    ("mitigations", Warn, "remove mitigations=off", |h| h.boot("mitigations=off")),
    ("preempt-rt", Warn, "real-time kernel", |h| h.set("/proc/sys/kernel/version", "#1 SMP PREEMPT_DYNAMIC")),
    ("isolation", Fail, "isolcpus=managed_irq,domain,4-5", |h| h.set("~/cpu/isolated", "")),
    ("isolation-managed-irq", Warn, "managed_irq,domain,4-5", |h| h.set("/proc/cmdline", "isolcpus=4-5")),
    ("nohz-full", Warn, "nohz_full=4", |h| h.set("~/cpu/nohz_full", "(null)")),
    ("rcu-offload", Warn, "rcu_nocbs=4", |h| h.set("~/cpu/nohz_full", "")),
    ("isolation-managed-irq", Warn, "managed_irq,domain,4-5", |h| {
        h.set("/proc/cmdline", "isolcpus=4 isolcpus=managed_irq,domain,4-5")
    }),
    ("rcu-offload", Warn, "rcu_nocbs=4-5", |h| {
        h.set("~/cpu/nohz_full", "").boot("rcu_nocbs=5").task(9, 9, "rcuop/4", "0", OTHER)
    }),
    ("irq-default", Warn, "echo cf >", |h| h.set("/proc/irq/default_smp_affinity", "ff")),
    ("clocksource", Fail, "echo tsc >", |h| {
        h.set("~/clocksource/clocksource0/current_clocksource", "hpet")
            .set("/proc/cpuinfo", "flags\t: constant_tsc nonstop_tsc")
    }),
    ("watchdogs", Warn, "watchdog_cpumask=0-3,5-7", |h| h.set("/proc/sys/kernel/watchdog_cpumask", "0-7")),
    ("huge-pages", Warn, "hugepages=", |h| h.set("/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages", "0")),
    ("irqbalance", Fail, "BANNED_CPULIST=4", |h| {
        h.task(9, 9, "irqbalance", "0", OTHER).set("/etc/default/irqbalance", "IRQBALANCE_BANNED_CPULIST=5")
    }),
    ("irqbalance", Fail, "BANNED_CPULIST=4-5 for it, in place of", |h| {
        let both = "IRQBALANCE_BANNED_CPUS=20\nIRQBALANCE_BANNED_CPULIST=4";
        h.task(9, 9, "irqbalance", "0", OTHER).set("/etc/default/irqbalance", both)
    }),
    ("tuned", Warn, "tuned-adm profile realtime-virtual-host", |h| {
        h.task(9, 9, "tuned", "0", OTHER).set("/etc/tuned/active_profile", "balanced")
    }),
    ("tuned", Warn, "`isolated_cores=2-4` in /etc/tuned/realtime-variables.conf", |h| {
        h.task(9, 9, "tuned", "0", OTHER).set("/etc/tuned/active_profile", "realtime")
            .set("/etc/tuned/realtime-variables.conf", "# isolated_cores=4\nisolated_cores=2-3")
    }),
    ("stalld", Warn, "add 4 to the list", |h| h.task(9, 9, "stalld", "0", OTHER).args(9, "stalld --cpu=1-3")),
    ("irqs", Fail, "/proc/irq/30/", |h| {
        h.set("/proc/irq/30/smp_affinity_list", "0-7").set("/proc/irq/30/effective_affinity_list", "4")
    }),
    ("irqs", Warn, "/proc/irq/30/", |h| h.set("/proc/irq/30/smp_affinity_list", "0-7")),
    ("managed-irqs", Warn, "isolcpus=managed_irq", |h| {
        h.set("/proc/irq/41/effective_affinity_list", "4").set("/proc/cmdline", "isolcpus=4-5")
    }),
    ("tasks", Fail, "taskset -pc 0-3,6-7 9", |h| h.task(9, 9, "a (b) c", "4", OTHER)),
    ("tasks", Fail, "taskset -pc 0-3,6-7 801", |h| h.task(800, 801, "CPU 0/KVM", "4-5", OTHER)),
    ("rt-tasks", Fail, "taskset -pc 0-3,6-7 9", |h| h.task(9, 9, "audio", "4", fifo(90))),
    ("rt-tasks", Warn, "chrt -o -p 0 9", |h| h.bound_task(9, "kworker/4:1H", "4", fifo(99))),
    ("systemd-affinity", Warn, "CPUAffinity=0-3,6-7", |h| h.task(1, 1, "systemd", "0-7", OTHER)),
    ("thermald", Warn, "disable --now thermald", |h| h.task(9, 9, "thermald", "0", OTHER)),
    ("wpa-supplicant", Warn, "disable --now wpa_supplicant", |h| h.task(9, 9, "wpa_supplicant", "0", OTHER)),
    ("graphical-target", Warn, "multi-user.target", |h| h.task(9, 9, "Xorg", "0", OTHER)),
    ("rt-throttling", Fail, "sched_rt_runtime_us=-1", |h| {
        h.set("/proc/sys/kernel/sched_rt_runtime_us", "950000").set("/proc/sys/kernel/osrelease", "6.1.0")
    }),
    ("fair-server", Warn, "cpu4/runtime", |h| h.set("/sys/kernel/debug/sched/fair_server/cpu4/runtime", "50000000")),
    ("timer-migration", Warn, "timer_migration=0", |h| h.set("/proc/sys/kernel/timer_migration", "1")),
    ("workqueues", Warn, "echo cf >", |h| h.set("/sys/devices/virtual/workqueue/cpumask", "ff")),
    ("vmstat", Warn, "stat_interval=120", |h| h.set("/proc/sys/kernel/osrelease", "6.1.0")),
    ("rcu-stall-warnings", Warn, "echo 0 >", |h| h.set("/sys/module/rcupdate/parameters/rcu_cpu_stall_suppress", "1")),
    ("mce-polling", Warn, "check_interval", |h| h.set("~/machinecheck/machinecheck0/check_interval", "300")),
    ("ksm", Fail, "echo 0 >", |h| h.set("/sys/kernel/mm/ksm/run", "1").memory(0, 0)),
    ("thp", Warn, "echo never >", |h| {
        h.set("/sys/kernel/mm/transparent_hugepage/enabled", "[always] never").memory(0, 0)
    }),
    ("numa-balancing", Warn, "numa_balancing=0", |h| h.set("/proc/sys/kernel/numa_balancing", "1")),
    ("timer-advance", Warn, "kvm.lapic_timer_advance=1", |h| {
        h.set("/sys/module/kvm/parameters/lapic_timer_advance", "N")
    }),
    ("timer-advance", Warn, "kvm.lapic_timer_advance_ns=-1", |h| {
        let parameter = "/sys/module/kvm/parameters/lapic_timer_advance";
        h.remove(parameter).set(&format!("{parameter}_ns"), "7500")
    }),
    ("halt-polling", Warn, "echo 200000 >", |h| h.set("/sys/module/kvm/parameters/halt_poll_ns", "0")),
    ("pause-loop-exits", Warn, "kvm_intel.ple_gap=0", |h| h.set("/sys/module/kvm_intel/parameters/ple_gap", "128")),
    ("apicv", Warn, "kvm_amd.avic=1", |h| {
        h.remove_dir("/sys/module/kvm_intel").set("/sys/module/kvm_amd/parameters/avic", "N")
    }),
    ("apicv", Warn, "kvm_amd.avic=1", |h| {
        h.set("/proc/cpuinfo", "vendor_id\t: AuthenticAMD").set("/sys/module/kvm_amd/parameters/avic", "N")
    }),
    ("kvmclock-sync", Warn, "periodic_sync=0", |h| h.set("/sys/module/kvm/parameters/kvmclock_periodic_sync", "Y")),
    ("vcpu-pinning", Fail, "taskset -pc 4 701", |h| h.task(700, 701, "CPU 0/KVM", "0-7", fifo(1))),
    ("vcpu-pinning", Fail, "taskset -pc 0-3,6-7 701", |h| h.task(700, 702, "CPU 1/KVM", "4", fifo(1))),
    ("vcpu-pinning", Fail, "Audit the CPU that the guest uses", |h| h.task(700, 701, "CPU 0/KVM", "5", fifo(1))),
    ("vcpu-priority", Warn, "chrt -f -p 1 701", |h| h.task(700, 701, "CPU 0/KVM", "4", OTHER)),
    ("vcpu-priority", Warn, "chrt -f -p 1 701", |h| h.task(700, 701, "CPU 0/KVM", "4", fifo(99))),
    ("vcpu-priority", Warn, "chrt -f -p 2 9", |h| h.bound_task(9, "rcuc/4", "4", fifo(1))),
    ("starvation-guard", Warn, "Run stalld", |h| h.busy(700, 701, 99)),
    ("starvation-guard", Fail, "Run stalld", |h| h.busy(700, 701, 99).set("~/cpu/isolated", "")),
    ("overcommit-options", Fail, "`-overcommit mem-lock=on,cpu-pm=on`", |h| {
        h.args(700, &format!("{QEMU} -overcommit mem-lock=on -overcommit cpu-pm=on")).memory(0, 0)
    }),
    ("emulator-threads", Fail, "taskset -pc 0-3,6-7 9", |h| h.task(9, 9, "vhost-700", "4", OTHER)),
    ("emulator-threads", Warn, "emulatorpin", |h| h.task(700, 700, "qemu-system-x86", "5", OTHER)),
    ("cpu-quota", Warn, "<quota>", |h| h.set("/sys/fs/cgroup/machine/cpu.max", "50000 100000")),
    ("cpu-quota", Fail, "<quota>", |h| {
        h.set("/sys/fs/cgroup/machine/cpu.max", "50000 100000").task(700, 701, "CPU 0/KVM", "4", OTHER)
    }),
    ("memory-locked", Warn, "mem-lock=on", |h| h.memory(64, 0)),
    ("memory-preallocated", Warn, "-mem-prealloc", |h| h.memory(0, 1024)),
    ("memory-huge-pages", Warn, "-mem-path", |h| h.memory(1_048_576, 0)),
];

#[test]
fn every_rule_passes_on_the_tuned_host_and_has_a_failing_fixture_and_a_row_in_the_docs() {
    let docs = std::fs::read_to_string(repo("docs/audit.md")).unwrap();
    for check in FakeHost::tuned().audit().checks {
        assert_eq!((check.status, &check.fix), (Ok, &None), "{}: {}", check.id, check.message);
        assert!(SPOILT.iter().any(|(id, ..)| *id == check.id), "{} has no failing fixture", check.id);
        assert!(docs.contains(&format!("| `{}` |", check.id)), "{} is not in docs/audit.md", check.id);
    }
}

#[test]
fn each_fault_is_found_and_comes_with_its_fix_and_cost() {
    for (id, status, fix, spoil) in SPOILT {
        let check = spoil(&FakeHost::tuned()).check(id);
        assert_eq!(check.status, *status, "{check:?}");
        assert!(check.fix.as_ref().is_some_and(|text| text.contains(fix)) && check.cost.is_some(), "{check:?}");
    }
}

#[test]
fn what_cannot_be_read_is_unknown() {
    for check in FakeHost::empty().audit().checks {
        assert_eq!(check.status, Unknown, "{check:?}");
    }
    let mut host = FakeHost::tuned().snapshot();
    host.files.values_mut().for_each(|text| *text = "\u{1}?".into());
    host.files.remove("/proc/cmdline");
    for id in [
        "ksm",
        "isolation",
        "rt-throttling",
        "workqueues",
        "thp",
        "apicv",
        "smt",
        "c-states",
        "preempt-rt",
        "clocksource",
        "frequency",
    ] {
        let check = Audit::of_host(&host, &[4], None).unwrap().checks.into_iter().find(|check| check.id == id);
        assert_eq!(check.as_ref().map(|check| check.status), Some(Unknown), "{check:?}");
    }
}

#[test]
fn a_missing_file_is_good_news_only_from_a_running_kernel() {
    let mut host = FakeHost::tuned().remove("/sys/kernel/mm/ksm/run").remove("~/cpu/nohz_full").snapshot();
    let statuses = |host: &_| {
        let checks = Audit::of_host(host, &[4], None).unwrap().checks;
        ["ksm", "nohz-full"].map(|id| checks.iter().find(|check| check.id == id).unwrap().status)
    };
    assert_eq!(statuses(&host), [Unknown, Unknown]);
    host.live = true;
    assert_eq!(statuses(&host), [Ok, Warn]);
}

#[test]
fn harmless_lookalikes_pass() {
    let cases: [(&str, Spoil); 12] = [
        ("rt-tasks", |h| h.bound_task(9, "migration/4", "4", fifo(99))),
        ("no-effect-options", |h| h.set("/proc/cmdline", "default_hugepagesz=2M")),
        ("rcu-offload", |h| h.set("~/cpu/nohz_full", "").task(9, 9, "rcuos/4", "0", OTHER)),
        ("unknown-options", |h| h.boot("workqueue.unbound_cpus=0").set("/sys/module/workqueue/parameters/x", "1")),
        ("apicv", |h| {
            h.set("/proc/cpuinfo", "vmx flags\t: ept vapic").set("/sys/module/kvm_intel/parameters/enable_apicv", "N")
        }),
        ("emulator-threads", |h| h.task(9, 9, "kvm-pit/700", "0-7", OTHER)),
        ("tasks", |h| h.task(9, 9, "wide", "0-7", OTHER)),
        ("irqbalance", |h| h.task(9, 9, "irqbalance", "0", OTHER)),
        ("irqs", |h| h.set("/proc/irq/30/effective_affinity_list", "4")),
        ("vcpu-pinning", |h| h.task(700, 702, "CPU 1/KVM", "0-3", OTHER)),
        ("unknown-options", |h| {
            h.boot("rd.lvm.lv=a/b nvme.poll_queues=1").set("/sys/module/nvme/parameters/poll_queues", "1")
        }),
        ("rt-throttling", |h| {
            h.set("/proc/sys/kernel/sched_rt_runtime_us", "950000").set("/boot/config-6.12.9-rt", "CONFIG_HZ=250")
        }),
    ];
    for (id, change) in cases {
        let check = change(&FakeHost::tuned()).check(id);
        assert_eq!(check.status, Ok, "{check:?}");
    }
}

#[test]
fn another_vms_cpu_is_neither_audited_nor_given_the_hosts_work() {
    let host = FakeHost::tuned();
    host.task(800, 801, "CPU 0/KVM", "5", fifo(1)).task(800, 802, "CPU 1/KVM", "7", fifo(1));
    let snapshot = host.set("/sys/devices/virtual/workqueue/cpumask", "ff").snapshot();
    assert_eq!(host.check("workqueues").fix.unwrap(), "`echo 4f > /sys/devices/virtual/workqueue/cpumask`.");
    let both = kvmlat_host::Snapshot { watched_cpus: vec![4, 5], ..snapshot.clone() };
    let checks = Audit::of_host(&both, &[4, 5], None).unwrap().checks;
    assert_eq!(checks.iter().find(|check| check.id == "rt-tasks").unwrap().status, Ok);
    let unfocused = kvmlat_host::Snapshot { focus: Default::default(), ..snapshot };
    assert_eq!(Audit::of_host(&unfocused, &[], None).unwrap().cpus, [4]);
}

#[test]
fn a_dotted_option_is_looked_up_in_the_kernels_module_lists() {
    let host = FakeHost::tuned();
    assert_eq!(host.boot("frob.level=1").check("unknown-options").status, Unknown);
    host.set("/lib/modules/6.12.9-rt/modules.dep", "kernel/a/other.ko.xz:");
    host.set("/lib/modules/6.12.9-rt/modules.builtin.modinfo", "hidden.parmtype=knob:int\0");
    assert_eq!(host.check("unknown-options").message, "This kernel shows no module parameter frob.level.");
    assert_eq!(host.boot("hidden.knob=1 kvm-arm.mode=nvhe").check("unknown-options").status, Ok);
    assert_eq!(host.boot("kvm.lapic_timer_advance_ns=7500").check("unknown-options").status, Warn);
}

#[test]
fn a_partial_list_of_processes_can_convict_and_cannot_acquit() {
    let host = FakeHost::tuned();
    host.remove_dir("/proc/1").remove("~/cpu/online").task(9, 9, "thermald", "4", OTHER);
    let statuses = ["thermald", "tasks", "irqbalance", "rt-tasks", "graphical-target"].map(|id| host.check(id).status);
    assert_eq!(statuses, [Warn, Fail, Unknown, Unknown, Unknown]);
}
