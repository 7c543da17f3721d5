//! Causes that leave no host event: the guest's own doing, the hardware's, and gaps in the trace.

use kvmlat_model::cause::Kind::{Exit, Guest, GuestIrq, GuestTask, Hardware, HostIrq, HostTask, Unknown};
use kvmlat_model::cause::Term;

use super::common::PIN_VCPU;
use crate::advice::condition::{self, Condition};
use crate::advice::entry::{ENTRY, Entry, remedy};
use crate::advice::sign::Pattern::{Any, Kernel, Terms, Vectors};
use crate::advice::sign::Sign;

const SILENT: &[&str] = &["smi", "frequency", "shared-core"];

pub const UNEXPLAINED: Entry = Entry {
    id: "unexplained",
    title: "The trace does not show where this time went",
    signs: &[Sign(Unknown, Any, Any)],
    remedies: &[remedy(
        "Record host and guest together with `{record} --events full`. If the time stays \
         unexplained, look at the hardware.",
    )],
    candidates: SILENT,
    ..ENTRY
};

pub const ENTRIES: &[Entry] = &[
    Entry {
        id: "guest-task",
        title: "The guest runs another task first",
        signs: &[Sign(GuestTask, Any, Any)],
        remedies: &[
            remedy(
                "In the guest, give {name} a lower priority than the measured thread (`chrt -p {pid}` shows it), or \
                 move it to another vCPU.",
            )
            .removes_cause()
            .costs("That task then has to wait."),
            remedy("In the guest, give every task of that name ({name}) a lower priority than the measured thread.")
                .removes_cause()
                .when(Condition::Test(condition::is_several)),
            remedy("If its priority is lower already, it was not preemptible: use a PREEMPT_RT guest kernel.")
                .when(Condition::Test(condition::guest_may_lack_preempt_rt)),
            remedy(
                "If its priority is lower already, find what it does with preemption off: `rtla timerlat top -a 50`.",
            )
            .when(Condition::Test(condition::has_real_time_guest)),
        ],
        ..ENTRY
    },
    Entry {
        id: "guest-irq",
        title: "The guest handles another interrupt first",
        signs: &[Sign(GuestIrq, Any, Any)],
        remedies: &[remedy(
            "In the guest, send device interrupts to another vCPU with `irqaffinity=`, and keep timers and IPIs off \
             this one with `isolcpus=` and `nohz_full=`.",
        )
        .costs("The guest needs a second vCPU for its housekeeping.")],
        ..ENTRY
    },
    Entry {
        id: "guest-irqs-off",
        title: "The guest runs, and does not take the interrupt",
        signs: &[Sign(Guest, Any, Terms(&[Term::HeldOff]))],
        remedies: &[remedy(
            "Find the guest code that keeps interrupts off, with `rtla timerlat` or the irqsoff tracer in the guest.",
        )],
        candidates: SILENT,
        ..ENTRY
    },
    Entry {
        id: "armed-late",
        title: "The guest set its timer only after the deadline",
        signs: &[Sign(Guest, Any, Terms(&[Term::NotArmed]))],
        remedies: &[remedy(
            "The thread was still busy with its previous period. Shorten its work, or lengthen the period; if it was \
             delayed, the report lists that cause too.",
        )],
        candidates: SILENT,
        ..ENTRY
    },
    Entry {
        id: "guest-holds-back",
        title: "The guest idles although its thread has work",
        signs: &[Sign(Guest, Any, Terms(&[Term::HeldBack]))],
        remedies: &[remedy(
            "The guest's scheduler throttles the thread, or the thread waits for a disk or a page. In the guest, look \
             for \"RT throttling activated\" in `dmesg` and at `cpu.stat` of the thread's cgroup, and lock its memory.",
        )],
        ..ENTRY
    },
    Entry {
        id: "guest-path",
        title: "The guest is slow between its timer interrupt and the thread",
        signs: &[Sign(Guest, Any, Any)],
        remedies: &[remedy(
            "Run `rtla timerlat` in the guest to see what it does meanwhile. Tracing lengthens this path, so compare \
             with `--events minimal`.",
        )],
        candidates: &["frequency", "shared-core", "smi"],
        ..ENTRY
    },
    Entry {
        id: "smi",
        title: "Firmware stops the CPU",
        signs: &[Sign(Hardware, Any, Any), Sign(Exit, Kernel("smi"), Any)],
        remedies: &[remedy(
            "In the firmware's setup, turn off legacy USB, power monitoring and error polling, or choose its \
             low-latency profile. With the guest stopped, check with `kvmlat probe smi` on the host.",
        )
        .costs("Some SMIs protect the hardware; follow the vendor's guide.")],
        check: "Most SMIs leave no event. Stop the guest, and run `kvmlat probe smi` on the host.",
        only_if: Condition::Test(condition::on_x86),
        ..ENTRY
    },
    Entry {
        id: "frequency",
        title: "The CPU changes its frequency, or is too hot",
        signs: &[
            Sign(HostIrq, Kernel("thermal_apic"), Any),
            Sign(HostTask, Kernel("idle_inject/*|kidle_inj*"), Any),
            Sign(Exit, Any, Vectors(&[0xfa])),
        ],
        remedies: &[remedy("Improve the cooling, turn turbo off, and use the performance governor.")
            .costs("The CPU's peak speed drops.")],
        check: "Record power:cpu_frequency, and watch `/sys/devices/system/cpu/cpu{cpu}/thermal_throttle`.",
        ..ENTRY
    },
    Entry {
        id: "hardware-error",
        title: "The CPU reports corrected hardware errors",
        signs: &[
            Sign(HostIrq, Kernel("threshold_apic|deferred_error_apic"), Any),
            Sign(Exit, Any, Vectors(&[0xf9, 0xf4])),
        ],
        remedies: &[remedy("Read the host's machine-check log, and replace the failing part.")],
        ..ENTRY
    },
    Entry {
        id: "shared-core",
        title: "Work on other CPUs competes for the core, the cache or the memory bus",
        remedies: &[remedy("Leave the SMT sibling idle, and partition the cache with resctrl.")
            .costs("The host's other work gets fewer resources.")],
        check: "Measure again with the SMT sibling and the other CPUs idle.",
        ..ENTRY
    },
    Entry {
        id: "lost-events",
        title: "The trace lost the events of this time",
        signs: &[Sign(Unknown, Terms(&[Term::LostEvents, Term::Hole]), Any)],
        remedies: &[remedy("Record again with fewer events or a larger buffer. `kvmlat record` sizes its own.")],
        ..ENTRY
    },
    Entry {
        id: "one-side",
        title: "Only the host or only the guest was recorded, or their clocks do not match",
        signs: &[Sign(Unknown, Terms(&[Term::NoHostTrace, Term::NotMerged, Term::OutsideTrace, Term::NoEntries]), Any)],
        remedies: &[remedy("Record host and guest together, on one clock, with `{record}`.")],
        ..ENTRY
    },
    Entry {
        id: "inside-guest",
        title: "The time passed inside the guest, whose trace does not cover it",
        signs: &[Sign(Unknown, Terms(&[Term::NoGuestTrace]), Any)],
        remedies: &[remedy("Run `trace-cmd agent` in the guest, and record both sides with `{record}`.")],
        candidates: SILENT,
        ..ENTRY
    },
    Entry {
        id: "vcpu-migration",
        title: "The vCPU was on its way to another host CPU",
        signs: &[Sign(Unknown, Terms(&[Term::Migrating]), Any)],
        remedies: &[PIN_VCPU],
        ..ENTRY
    },
    Entry {
        id: "very-late",
        title: "The delay was too long for kvmlat to keep its start",
        signs: &[Sign(Unknown, Terms(&[Term::TooOld]), Any)],
        remedies: &[remedy(
            "Tuning seldom removes a delay of seconds. See whether the VM was paused, migrated or starved; \
             `kvmlat explain` shows how the delay ended.",
        )],
        ..ENTRY
    },
    UNEXPLAINED,
];
