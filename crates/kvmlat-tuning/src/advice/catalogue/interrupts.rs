//! Host interrupts, softirqs and NMIs. On Intel the exit alone gives the vector.

use kvmlat_model::cause::Kind::{Exit, HostIrq, HostNmi, HostSoftirq, HostTask};

use super::common::{FIND_SENDER, ISOLATE, RECORD_MORE, TICKLESS};
use crate::advice::aims;
use crate::advice::condition::{self, Condition};
use crate::advice::entry::{ENTRY, Entry, Remedy, remedy};
use crate::advice::sign::Pattern::{self, Any, Kernel, Vectors};
use crate::advice::sign::Sign;
use crate::settings::table::{housekeeping, interrupts, kernel, kvm, unaudited};

const TIMER_IRQS: Pattern = Kernel("local_timer|arch_timer");
const CALL_IPIS: Pattern = Kernel("call_function|call_function_single|Function call*|IPI");
const INTERRUPT_EXITS: Pattern = Kernel("EXTERNAL_INTERRUPT|interrupt|intr|IRQ");

const STEER_MANAGED: Remedy = remedy("The kernel places a managed interrupt itself. Boot the host with `{command}`.")
    .sets(kernel::MANAGED_IRQ_FLAG)
    .in_general("isolcpus={isolcpus}")
    .costs("It needs a reboot, and must replace any other isolcpus=. A queue that serves only isolated CPUs stays.")
    .when(Condition::Test(condition::has_managed_irq_flag))
    .named("steer-managed-irq");

pub const ENTRIES: &[Entry] = &[
    Entry {
        id: "host-tick",
        title: "The host's scheduler tick",
        signs: &[
            Sign(HostIrq, Any, Kernel("tick_sched_timer|tick_nohz_handler|tick_nohz_highres_handler")),
            Sign(HostSoftirq, Kernel("SCHED"), Any),
        ],
        remedies: &[
            remedy("Move the vCPU off CPU 0: the boot CPU always keeps its tick.")
                .when(Condition::Test(condition::on_boot_cpu)),
            remedy("Use a host kernel built with CONFIG_NO_HZ_FULL, and boot it with `nohz_full={nohz_full}`.")
                .costs("It needs another kernel.")
                .when(Condition::Test(condition::lacks_nohz_full)),
            TICKLESS,
        ],
        otherwise: "Something keeps the tick running: a second runnable task, a perf event or a POSIX CPU timer. \
                    The event timer:tick_stop says which.",
        check: "Record timer events, and look for tick_sched_timer or tick_nohz_handler.",
        periods_ms: &[1.0, 3.33, 4.0, 10.0],
        ..ENTRY
    },
    Entry {
        id: "managed-irq",
        title: "A storage queue interrupts this CPU",
        signs: &[
            Sign(HostIrq, Kernel("nvme*q#|nvme*q##|nvme*q###|virtio*-req.*|virtio*-request|megasas*|mpt3sas*"), Any),
            Sign(HostTask, Kernel("irq/*-nvme*|irq/*-megasas*|irq/*-mpt3*"), Any),
        ],
        remedies: &[
            STEER_MANAGED,
            remedy("Start no disk I/O from {here}: a queue interrupts the CPUs that it serves.")
                .costs("The other CPUs handle that I/O."),
        ],
        check: "See whether a storage queue's count rises in /proc/interrupts for {here}.",
        ..ENTRY
    },
    Entry {
        id: "tlb-shootdown",
        title: "Another CPU asks this one to flush its TLB",
        signs: &[Sign(HostIrq, Any, Kernel("flush_tlb_func*|do_flush_tlb_all|do_kernel_range_flush"))],
        remedies: &[
            remedy(
                "No setting turns this off. Keep {sender} from unmapping memory or loading modules and BPF programs \
                 while the guest works.",
            ),
            FIND_SENDER,
        ],
        check: "Record the csd events (from Linux 6.5), or watch the TLB line of /proc/interrupts.",
        ..ENTRY
    },
    Entry {
        id: "text-patching",
        title: "The kernel patches its own code",
        signs: &[Sign(HostIrq, Any, Kernel("do_sync_core"))],
        remedies: &[
            remedy(
                "Keep {sender} from switching tracepoints, perf or socket timestamps on and off. At the start or end \
                 of a recording, the recorder does this.",
            ),
            FIND_SENDER,
        ],
        check: "Record the csd events (from Linux 6.5), and look for do_sync_core.",
        ..ENTRY
    },
    Entry {
        id: "remote-msr",
        title: "A monitoring tool reads this CPU's registers",
        signs: &[Sign(
            HostIrq,
            Any,
            Kernel("__rdmsr*_on_cpu|__wrmsr*_on_cpu|__perf_event_read|aperfmperf_snapshot_khz"),
        )],
        remedies: &[
            remedy("Stop {sender}, or have it leave out {here}.").costs("You lose that CPU's readings."),
            FIND_SENDER,
        ],
        check: "Stop turbostat, sensors and metrics exporters, and record again.",
        periods_ms: &[1e3, 5e3, 1e4, 1.5e4, 3e4, 6e4],
        ..ENTRY
    },
    Entry {
        id: "mce-poll",
        title: "The kernel polls for machine checks",
        signs: &[Sign(HostSoftirq, Any, Kernel("mce_timer_fn")), Sign(HostTask, Any, Kernel("mce_timer_fn"))],
        remedies: &[remedy("Write {value} to {path}.").sets(housekeeping::MCE_POLLING)],
        check: "Record timer events, and look for mce_timer_fn.",
        only_if: Condition::Faulty(housekeeping::MCE_POLLING),
        periods_ms: &[3e5],
        ..ENTRY
    },
    Entry {
        id: "clocksource-watchdog",
        title: "The kernel checks the TSC against another clock",
        signs: &[
            Sign(HostSoftirq, Any, Kernel("clocksource_watchdog")),
            Sign(HostTask, Any, Kernel("clocksource_watchdog")),
            Sign(HostIrq, Any, Kernel("watchdog_check_skew_remote|clocksource_verify_one_cpu")),
        ],
        remedies: &[remedy("Boot the host with `{command}`.").sets(unaudited::TSC_WATCHDOG)],
        check: "Record timer events, and look for clocksource_watchdog. It visits one CPU every half second.",
        only_if: Condition::Faulty(unaudited::TSC_WATCHDOG),
        ..ENTRY
    },
    Entry {
        id: "lockup-detector",
        title: "The soft-lockup detector",
        signs: &[Sign(HostIrq, Any, Kernel("watchdog_timer_fn"))],
        remedies: &[remedy("Leave this CPU out: `{command}`.")
            .sets(kernel::WATCHDOGS)
            .in_general("sysctl kernel.watchdog_cpumask={others}")],
        check: "Record timer events, and look for watchdog_timer_fn.",
        only_if: Condition::Faulty(kernel::WATCHDOGS),
        periods_ms: &[4e3],
        ..ENTRY
    },
    Entry {
        id: "perf-nmi",
        title: "A performance counter's NMI: perf, or the hard-lockup detector",
        signs: &[Sign(HostNmi, Any, Kernel("perf_event_nmi_handler|perf_ibs_nmi_handler"))],
        remedies: &[
            remedy("Turn the detector off with `{command}`.").sets(unaudited::NMI_WATCHDOG),
            remedy("Keep perf and other profilers off {here}."),
        ],
        check: "Record nmi events, and look for perf_event_nmi_handler.",
        periods_ms: &[1e4],
        ..ENTRY
    },
    Entry {
        id: "other-nmi",
        title: "A host NMI",
        signs: &[
            Sign(HostNmi, Any, Any),
            Sign(Exit, Kernel("EXCEPTION_NMI"), Vectors(&[0x2])),
            Sign(Exit, Kernel("nmi"), Any),
        ],
        remedies: &[remedy(
            "Find its source from the handler in the nmi events and the host's kernel log. Firmware error reporting \
             (ghes) and management controllers raise NMIs.",
        )],
        candidates: &["perf-nmi"],
        ..ENTRY
    },
    Entry {
        id: "kvmclock-sync",
        title: "KVM refreshes the guest's clock",
        signs: &[Sign(HostTask, Any, Kernel("kvmclock_sync_fn|kvmclock_update_fn"))],
        remedies: &[remedy("Boot the host with `{command}`.").sets(kvm::KVMCLOCK_SYNC)],
        otherwise: "A refresh also follows a vCPU's move to another CPU and a step of the host's clock; avoid both.",
        check: "Record kvm:kvm_pvclock_update, and see whether it follows the interrupt.",
        only_if: Condition::Faulty(kvm::KVMCLOCK_SYNC),
        periods_ms: &[3e5],
        ..ENTRY
    },
    Entry {
        id: "kvm-request",
        title: "KVM interrupts all of the guest's vCPUs",
        signs: &[Sign(HostIrq, Any, Kernel("ack_kick|ack_flush"))],
        remedies: &[
            remedy("Keep {sender} from changing the guest's memory map: no hot-plug, ballooning or snapshots."),
            FIND_SENDER,
        ],
        candidates: &["ksm", "huge-page-collapse", "numa-balancing"],
        check: "Record the csd events (from Linux 6.5), and look for ack_kick.",
        ..ENTRY
    },
    Entry {
        id: "function-call",
        title: "Another CPU asks this one to run a function",
        signs: &[Sign(HostIrq, CALL_IPIS, Any), Sign(Exit, INTERRUPT_EXITS, Vectors(&[0xfb, 0xfc]))],
        remedies: &[
            remedy("No affinity stops these interrupts. Stop {sender}, or whatever makes it interrupt {here}.")
                .removes_cause()
                .when(Condition::Test(condition::has_sender)),
            remedy(
                "No affinity stops these interrupts, so find the sender: `{record}` \
                 names it and the function from Linux 6.5.",
            )
            .when(Condition::Test(condition::lacks_sender)),
        ],
        candidates: &["tlb-shootdown", "text-patching", "remote-msr", "kvm-request"],
        ..ENTRY
    },
    Entry {
        id: "reschedule",
        title: "Another CPU wakes a task here, or kicks the vCPU",
        signs: &[Sign(HostIrq, Kernel("reschedule|Rescheduling*"), Any), Sign(Exit, INTERRUPT_EXITS, Vectors(&[0xfd]))],
        remedies: &[
            remedy("See whom {sender} wakes with `kvmlat explain --events`, and move that task away."),
            ISOLATE.only_lessens(),
        ],
        candidates: &["no-apicv", "kvmclock-sync"],
        ..ENTRY
    },
    Entry {
        id: "irq-work",
        title: "The kernel interrupts itself for deferred work",
        signs: &[
            Sign(HostIrq, Kernel("irq_work|IRQ work*"), Any),
            Sign(HostTask, Kernel("irq_work/*"), Any),
            Sign(Exit, INTERRUPT_EXITS, Vectors(&[0xf6])),
        ],
        remedies: &[remedy(
            "Tracing, perf, printk, the schedutil governor and a restarting tick all raise it. Stop profilers, and \
             see whether the guest's own figures improve when nothing records.",
        )],
        ..ENTRY
    },
    Entry {
        id: "host-timer",
        title: "A host timer fires on this CPU",
        signs: &[
            Sign(HostIrq, TIMER_IRQS, Any),
            Sign(HostSoftirq, Kernel("TIMER|HRTIMER"), Any),
            Sign(Exit, INTERRUPT_EXITS, Vectors(&[0xec])),
        ],
        remedies: &[
            remedy("A timer fires where it was armed. Find who arms {detail}, and run that on {elsewhere}.")
                .when(Condition::Test(condition::names_function)),
            RECORD_MORE.when(Condition::Test(condition::names_no_function)),
        ],
        candidates: &["host-tick", "lockup-detector", "clocksource-watchdog", "mce-poll"],
        ..ENTRY
    },
    Entry {
        id: "network-softirq",
        title: "The host processes network packets on this CPU",
        signs: &[Sign(HostSoftirq, Kernel("NET_RX|NET_TX"), Any)],
        remedies: &[remedy(
            "Send the network card's interrupts to {elsewhere}, and take {here} out of its rps_cpus and \
             xps_cpus. `kvmlat audit --cpu {cpus} --fix-script` writes the commands for the interrupts.",
        )
        .acts_through(interrupts::IRQS)
        .costs("The other CPUs handle that traffic.")],
        ..ENTRY
    },
    Entry {
        id: "other-softirq",
        title: "A softirq finishes an interrupt's work",
        signs: &[Sign(HostSoftirq, Any, Any)],
        remedies: &[remedy("It runs where it was raised. Move the interrupt that `kvmlat explain` shows before it.")],
        candidates: &["device-irq", "managed-irq"],
        ..ENTRY
    },
    Entry {
        id: "device-irq",
        title: "A device interrupts this CPU",
        signs: &[Sign(HostTask, Kernel("irq/*"), Any), Sign(HostIrq, Any, Any)],
        remedies: &[
            remedy(
                "Move it: `echo {others} > /proc/irq/{irq}/smp_affinity_list`. At boot, use `irqaffinity={others}`.",
            )
            .aims(aims::MOVE_IRQ)
            .costs("The other CPUs take the interrupt.")
            .when(Condition::Test(condition::irq_movable)),
            remedy("If irqbalance runs, set `IRQBALANCE_BANNED_CPULIST={banned}`, or it may bring the interrupt back.")
                .sets(interrupts::IRQBALANCE)
                .costs(""),
            STEER_MANAGED.when(Condition::Test(condition::irq_managed)),
        ],
        otherwise: "Send it to {elsewhere} through its smp_affinity_list under /proc/irq. If the kernel manages it, \
                    start no I/O from {here}, or give the device fewer queues.",
        check: "See which counts rise in /proc/interrupts for {here}.",
        ..ENTRY
    },
    Entry {
        id: "unnamed-interrupt",
        title: "A host interrupt that the trace does not name",
        signs: &[
            Sign(Exit, INTERRUPT_EXITS, Any),
            Sign(HostIrq, Kernel("spurious_apic|error_apic|x86_platform_ipi"), Any),
        ],
        remedies: &[RECORD_MORE],
        candidates: &["device-irq", "managed-irq", "host-tick"],
        ..ENTRY
    },
];
