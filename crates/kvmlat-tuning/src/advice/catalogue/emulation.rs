//! Guest memory that the host has not mapped, and devices and instructions that it emulates.

use kvmlat_model::cause::Device;
use kvmlat_model::cause::Kind::{Exit, HostTask, Userspace};

use super::common::{RECORD_MORE, STOP_BURST};
use crate::advice::condition::{self, Condition};
use crate::advice::entry::{ENTRY, Entry, Remedy, remedy};
use crate::advice::patterns;
use crate::advice::sign::Pattern::{
    Any, AnyAddress, AnyPort, Devices, Kernel, Missing, PageFault, PerformanceCounter, Vectors,
};
use crate::advice::sign::Sign;
use crate::settings::table::{housekeeping, memory, unaudited};

const HUGE_PAGES: Remedy = remedy("Reserve huge pages for all of the guest's memory, and {huge_pages}.")
    .sets(memory::HUGE_PAGES)
    .only_lessens()
    .costs("Huge pages are reserved whether the guest runs or not.")
    .named("use-huge-pages");

const QUIET_CONSOLE: Remedy =
    remedy("Keep the guest from writing to its serial or debug console: boot it with `quiet`, and log to memory.")
        .removes_cause()
        .costs("You lose that console's messages.")
        .when(Condition::Detail(Devices(&[Device::Serial, Device::DebugConsole])))
        .named("quiet-console");

const BETTER_CLOCK: Remedy = remedy(
    "Have the guest keep time with tsc, and use the APIC's timer. In the guest: \
     `echo tsc > /sys/devices/system/clocksource/clocksource0/current_clocksource`.",
)
.removes_cause()
.costs("If the guest does not offer tsc, write kvm-clock.")
.when(Condition::Detail(Devices(&[Device::Hpet, Device::PmTimer, Device::Pit, Device::Rtc])))
.named("use-tsc");

const OTHER_DEVICE: Remedy = remedy(
    "Keep this device's driver off the real-time vCPU, or replace the device with virtio or a passed-through one.",
)
.removes_cause()
.costs("The guest needs a second vCPU, or another driver.")
.named("replace-device");

const VMM_THREADS: Remedy = remedy(
    "The vCPU waits for the VMM's global lock and the device's back end. Give the VMM's other threads an idle CPU, \
     and make sure that the back end never blocks.",
)
.named("unblock-vmm");

pub const ENTRIES: &[Entry] = &[
    Entry {
        id: "page-fault",
        title: "The guest touches memory that the host has not mapped",
        signs: &[Sign(Exit, Any, PageFault), Sign(Exit, Kernel("EPT_VIOLATION|IABT_LOW"), Any)],
        remedies: &[
            remedy("Allocate and lock the guest's memory, and give it no balloon: {lock}.")
                .acts_through(memory::LOCKED)
                .only_lessens()
                .costs("All of the guest's memory is then no longer available to the host.")
                .when(Condition::Test(condition::memory_held)),
            HUGE_PAGES,
        ],
        otherwise: "KVM still maps each page at its first use, so have the guest touch its memory before it \
                    starts work.",
        candidates: &["numa-balancing", "ksm", "huge-page-collapse", "nx-huge-pages", "dirty-logging"],
        check: "Record kvm:kvm_page_fault and kvm:kvm_mmio: a fault with no kvm_mmio after it is memory.",
        ..ENTRY
    },
    Entry {
        id: "numa-balancing",
        title: "NUMA balancing unmaps the guest's pages",
        signs: &[Sign(HostTask, Any, Kernel("task_numa_work")), Sign(HostTask, Kernel("numad"), Any)],
        remedies: &[remedy("Use `{command}`, and bind the guest's memory with `<numatune>`.")
            .sets(housekeeping::NUMA_BALANCING)],
        check: "See whether numa_pte_updates rises in /proc/vmstat.",
        only_if: Condition::Faulty(housekeeping::NUMA_BALANCING),
        ..ENTRY
    },
    Entry {
        id: "ksm",
        title: "KSM merges the guest's pages",
        signs: &[Sign(HostTask, Kernel("ksmd"), Any)],
        remedies: &[
            remedy(
                "Keep ksmd off {here}: `taskset -pc {others} {pid}`. To keep it from the guest's pages too, \
                 {no_merging}.",
            )
            .removes_cause()
            .costs("The host needs memory for all of this guest's pages."),
            remedy("Stop KSM for all guests: `{command}`.").sets(housekeeping::KSM),
        ],
        check: "See whether /sys/kernel/mm/ksm/pages_sharing is above 0.",
        only_if: Condition::Faulty(housekeeping::KSM),
        ..ENTRY
    },
    Entry {
        id: "huge-page-collapse",
        title: "The host moves pages to build huge ones",
        signs: &[Sign(HostTask, Kernel("khugepaged|kcompactd*"), Any)],
        remedies: &[
            remedy("Write `{value}` to {path}.").sets(housekeeping::THP),
            remedy("Use `{command}`.").sets(unaudited::COMPACTION),
            HUGE_PAGES,
        ],
        check: "See whether thp_collapse_alloc or compact_migrate_scanned rises in /proc/vmstat.",
        only_if: Condition::Faulty(memory::HUGE_PAGES),
        ..ENTRY
    },
    Entry {
        id: "nx-huge-pages",
        title: "KVM splits and rejoins huge pages against iTLB multihit",
        signs: &[Sign(HostTask, Kernel("kvm-nx-lpage*"), Any)],
        pattern: Some(("several vCPUs fault at once in one 2 MiB page, the first on a fetch", patterns::is_nx_split)),
        remedies: &[
            remedy("Stop the rejoining, so that each page is split only once: `{command}`.")
                .sets(unaudited::NX_RECOVERY)
                .only_lessens(),
            remedy("If every guest is trusted, boot the host with `kvm.nx_huge_pages=off`.")
                .removes_cause()
                .costs("On a CPU that has the iTLB multihit fault, a guest can then hang the host.")
                .when(Condition::Test(condition::splits_huge_pages)),
        ],
        check: "See whether /sys/kernel/debug/kvm/nx_lpage_splits changes.",
        only_if: Condition::Test(condition::splits_huge_pages),
        ..ENTRY
    },
    Entry {
        id: "dirty-logging",
        title: "The host logs the pages that the guest writes",
        signs: &[Sign(Exit, Kernel("PML_FULL"), Any)],
        remedies: &[remedy(
            "Run no migration or live snapshot while the guest works, and remove its emulated display.",
        )],
        check: "See whether a migration, a live snapshot or an emulated display was active.",
        ..ENTRY
    },
    Entry {
        id: "mmio",
        title: "The guest uses an emulated device's registers",
        signs: &[
            Sign(Exit, Kernel("EPT_MISCONFIG"), Any),
            Sign(Exit, Any, AnyAddress),
            Sign(Userspace, Kernel("EPT_MISCONFIG|npf|DABT_LOW|*MMIO"), Any),
            Sign(Userspace, Any, AnyAddress),
        ],
        remedies: &[
            STOP_BURST,
            BETTER_CLOCK,
            QUIET_CONSOLE,
            OTHER_DEVICE,
            remedy("This is not a memory fault. The guest's /proc/iomem names the device at the address.")
                .when(Condition::Detail(AnyAddress)),
            remedy("This is not a memory fault. To get the address, use `{record}`.").when(Condition::Detail(Missing)),
        ],
        check: "Record kvm:kvm_mmio, which gives the address.",
        ..ENTRY
    },
    Entry {
        id: "port-io",
        title: "The guest uses an emulated device's ports",
        signs: &[
            Sign(Exit, Kernel("IO_INSTRUCTION|io"), Any),
            Sign(Userspace, Kernel("IO_INSTRUCTION|io|KVM_EXIT_IO"), Any),
            Sign(Userspace, Any, AnyPort),
        ],
        remedies: &[
            QUIET_CONSOLE,
            STOP_BURST,
            BETTER_CLOCK,
            VMM_THREADS.when(Condition::Test(condition::in_vmm)),
            OTHER_DEVICE,
        ],
        ..ENTRY
    },
    Entry {
        id: "nested-fault",
        title: "The guest touches an address that is not mapped: memory, or a device",
        signs: &[Sign(Exit, Kernel("npf|DABT_LOW"), Any)],
        remedies: &[RECORD_MORE],
        candidates: &["mmio", "page-fault"],
        ..ENTRY
    },
    Entry {
        id: "split-lock",
        title: "The guest locks memory across two cache lines",
        signs: &[Sign(Exit, Kernel("EXCEPTION_NMI"), Vectors(&[0x11])), Sign(Exit, Kernel("BUS_LOCK|buslock"), Any)],
        pattern: Some(("an `EXCEPTION_NMI` exit of 10 ms or a little more, with no vector", patterns::is_split_lock)),
        remedies: &[
            remedy(
                "`dmesg | grep split_lock` on the host confirms it, and gives the address. Align that atomic variable.",
            )
            .removes_cause(),
            remedy("Until then, `{command}` drops the host's 10 ms penalty.").sets(unaudited::SPLIT_LOCK_PENALTY),
        ],
        ..ENTRY
    },
    Entry {
        id: "guest-pmu",
        title: "The guest uses emulated performance counters",
        signs: &[Sign(Exit, Kernel("RDPMC|rdpmc"), Any), Sign(Exit, Any, PerformanceCounter)],
        remedies: &[remedy("Boot the guest with `nmi_watchdog=0`, or hide the counters: {no_pmu}.")
            .removes_cause()
            .costs("perf in the guest loses its hardware events.")],
        ..ENTRY
    },
    Entry {
        id: "trapped-instruction",
        title: "The guest runs an instruction that KVM must emulate",
        signs: &[Sign(
            Exit,
            Kernel("CPUID|cpuid|WBINVD|wbinvd|MSR_*|msr|RDTSC*|rdtsc*|XSETBV|xsetbv|CR_ACCESS|SYS64"),
            Any,
        )],
        remedies: &[remedy(
            "Take it out of the guest's real-time path. `kvmlat explain --events` gives its address in kvm_exit.",
        )
        .removes_cause()],
        candidates: &["mitigations"],
        ..ENTRY
    },
    Entry {
        id: "mitigations",
        title: "Speculation mitigations make every exit slower",
        remedies: &[remedy(
            "They affect the median more than the worst case. Turn them off only if you trust every guest.",
        )
        .costs("Without them, a guest can read the host's memory and other guests'.")],
        check: "They add at most a few microseconds to an exit. `kvmlat audit` shows which are on.",
        only_if: Condition::Test(condition::mitigated),
        ..ENTRY
    },
    Entry {
        id: "other-vmm-exit",
        title: "The vCPU waits for the VMM",
        signs: &[Sign(Userspace, Any, Any)],
        remedies: &[
            VMM_THREADS,
            remedy("Send the VMM no monitor commands or statistics queries while the guest works."),
        ],
        ..ENTRY
    },
    Entry {
        id: "other-exit",
        title: "KVM is slow to handle an exit",
        signs: &[Sign(Exit, Any, Any)],
        remedies: &[remedy(
            "Find the guest code that causes it: `kvmlat explain --events` gives its address in kvm_exit.",
        )],
        candidates: &["smi", "frequency"],
        ..ENTRY
    },
];
