//! The way from a deadline to the guest's interrupt.

use kvmlat_host::Feature;
use kvmlat_model::cause::Kind::{Exit, HaltWakeup, HostIrq, HostTask, Unknown};
use kvmlat_model::cause::{APIC_EOI, APIC_INITIAL_COUNT, Term};

use super::common::{ISOLATE, RAISE_VCPU, STOP_BURST};
use crate::advice::aims;
use crate::advice::condition::{self, Condition};
use crate::advice::entry::{ENTRY, Entry, Remedy, remedy};
use crate::advice::sign::Pattern::{Any, AnyApicAccess, ApicRegisters, Kernel, Terms, Vectors};
use crate::advice::sign::Sign;
use crate::safety::Change;
use crate::settings::table::{firmware, housekeeping, kvm, unaudited};

/// The two halves of the register that sends an IPI.
const APIC_ICR: u32 = 0x300;
const APIC_ICR_DESTINATION: u32 = 0x310;

const ISOLATE_FIRST: Remedy = ISOLATE.only_lessens().when(Condition::Test(condition::seen_unisolated));
const RAISE_FIRST: Remedy = RAISE_VCPU.only_lessens().when(Condition::Test(condition::seen_ordinary));

const ENABLE_APICV: Remedy = remedy("If the CPU has the feature, load `kvm_intel enable_apicv=1` or `kvm_amd avic=1`.")
    .sets(kvm::APICV)
    .only_lessens()
    .named("enable-apicv");

const NO_APICV_ON_OFFER: Remedy = remedy(
    "The CPU or its firmware offers neither APICv nor AVIC. Unless the firmware has a switch for it, only other \
     hardware removes these exits.",
)
.when(Condition::Test(condition::lacks_apicv))
.named("other-hardware");

// A halt exit in the trace proves that the guest does not poll yet.
const GUEST_POLLS: Remedy = remedy("Keep the vCPU from halting: boot the guest with `idle=poll`, or {cpu_pm}.")
    .removes_cause()
    .costs(
        "The vCPU then keeps its host CPU fully busy. With cpu-pm=on, only the guest can limit that CPU's idle states.",
    )
    .when(Condition::Test(condition::on_x86))
    .risks(Change::PollingGuest)
    .named("poll-in-guest");

const ARM_GUEST_POLLS: Remedy = remedy("Keep the vCPU from halting: boot the guest with `nohlt`.")
    .removes_cause()
    .costs("The vCPU then keeps its host CPU fully busy.")
    .when(Condition::Test(condition::on_arm))
    .risks(Change::PollingGuest)
    .named("poll-in-arm-guest");

const HOST_POLLS: Remedy =
    remedy("If the guest cannot be changed, KVM can poll until 99% of its halts have ended. {first}Use `{command}`.")
        .sets(kvm::HALT_POLLING)
        .only_lessens()
        .in_general("echo {poll_ns} > /sys/module/kvm/parameters/halt_poll_ns")
        .costs("KVM's polling applies to every VM, on older kernels from its next start.")
        .when(Condition::Test(condition::halt_polling))
        .named("poll-in-kvm");

const KEEP_TIMER: Remedy = remedy("Keep the timer on the vCPU's CPU: `{command}`.")
    .sets(housekeeping::TIMER_MIGRATION)
    .costs("Other timers that are armed on that CPU stay there too.")
    .named("keep-timer");

// With timer migration off alone, the audit would ask for it again, since posting needs it.
const STOP_POSTING: Remedy = remedy(
    "The timer fires on another CPU so that KVM can post its interrupt. Turn posting off with `{command}`, and then \
     keep the timer on the vCPU's CPU with `sysctl kernel.timer_migration=0`.",
)
.sets(unaudited::POSTED_TIMER)
.aims(aims::STOP_POSTING)
.when(Condition::Test(condition::timer_moves_to_be_posted))
.named("stop-posting");

const APIC_TIMER: Remedy = remedy("Have the guest use the local APIC's timer.").named("use-apic-timer");

pub const ENTRIES: &[Entry] = &[
    Entry {
        id: "idle-state",
        title: "The host CPU is slow to leave a deep idle state",
        signs: &[Sign(HaltWakeup, Any, Terms(&[Term::IdleStateExit]))],
        remedies: &[
            remedy("Allow only shallow states: `{command}`.")
                .sets(firmware::C_STATES)
                .only_lessens()
                .in_general("echo 2 > /sys/devices/system/cpu/cpu{cpu}/power/pm_qos_resume_latency_us"),
            GUEST_POLLS,
            ARM_GUEST_POLLS,
        ],
        check: "`kvmlat record` shows the state. Or measure again after \
                `echo 2 > /sys/devices/system/cpu/cpu{cpu}/power/pm_qos_resume_latency_us`.",
        only_if: Condition::Faulty(firmware::C_STATES),
        ..ENTRY
    },
    Entry {
        id: "remote-timer",
        title: "The guest's timer fires late on another host CPU",
        signs: &[
            Sign(HaltWakeup, Any, Terms(&[Term::LateRemoteTimer])),
            Sign(Unknown, Terms(&[Term::LateRemoteTimer]), Any),
        ],
        remedies: &[
            STOP_POSTING,
            KEEP_TIMER,
            remedy("Turn posted timer interrupts off: `{command}`.")
                .sets(unaudited::POSTED_TIMER)
                .when(Condition::Test(condition::timer_may_be_posted)),
        ],
        otherwise: "Pin the vCPU, and keep the CPU that runs its timer out of deep idle states.",
        check: "Record timer events on all CPUs, and see where apic_timer_fn expires.",
        only_if: Condition::Test(condition::timers_may_move),
        ..ENTRY
    },
    Entry {
        id: "late-kick",
        title: "The guest's timer fires on another host CPU, and the vCPU is told late",
        signs: &[Sign(HostIrq, Terms(&[Term::LateKick]), Terms(&[Term::RemoteTimer]))],
        remedies: &[STOP_POSTING, KEEP_TIMER],
        otherwise: "KVM should make the vCPU leave its guest at once. Try a newer host kernel.",
        ..ENTRY
    },
    Entry {
        id: "late-timer",
        title: "The host timer that wakes the halted vCPU fires late",
        signs: &[Sign(HaltWakeup, Any, Terms(&[Term::LateTimer]))],
        remedies: &[ISOLATE_FIRST, RAISE_FIRST, GUEST_POLLS, ARM_GUEST_POLLS, HOST_POLLS],
        candidates: &["idle-state", "timer-advance", "timer-clamp", "smi"],
        ..ENTRY
    },
    Entry {
        id: "late-timer-running",
        title: "The host timer for a running guest's tick fires late",
        signs: &[Sign(Unknown, Terms(&[Term::LateTimer]), Any)],
        remedies: &[remedy(
            "The trace shows no cause for this delay. Look at the hardware, and at host code that runs with \
             interrupts off: `rtla timerlat` on the host shows both.",
        )],
        candidates: &["timer-advance", "smi", "frequency"],
        ..ENTRY
    },
    Entry {
        id: "halt-polling",
        title: "KVM polls for the halted vCPU, and is still late",
        signs: &[Sign(HaltWakeup, Any, Terms(&[Term::Polling]))],
        remedies: &[GUEST_POLLS, ARM_GUEST_POLLS],
        candidates: &["frequency", "shared-core", "smi"],
        ..ENTRY
    },
    Entry {
        id: "wake-up",
        title: "The host is slow to wake the sleeping vCPU thread",
        signs: &[Sign(HaltWakeup, Any, Terms(&[Term::WakeUp]))],
        remedies: &[ISOLATE_FIRST, RAISE_FIRST, GUEST_POLLS, ARM_GUEST_POLLS, HOST_POLLS],
        candidates: &["short-polling", "frequency"],
        ..ENTRY
    },
    Entry {
        id: "halt",
        title: "The vCPU had halted, and woke late",
        signs: &[Sign(HaltWakeup, Any, Any)],
        remedies: &[ISOLATE_FIRST, RAISE_FIRST, GUEST_POLLS, ARM_GUEST_POLLS, HOST_POLLS],
        candidates: &["idle-state", "short-polling", "remote-timer"],
        ..ENTRY
    },
    Entry {
        id: "short-polling",
        title: "Halt polling gives up before the next tick",
        remedies: &[HOST_POLLS],
        check: "Record kvm:kvm_vcpu_wakeup: `wait` means that the thread slept, and `poll` that it did not.",
        only_if: Condition::Test(condition::halt_polling),
        ..ENTRY
    },
    Entry {
        id: "timer-advance",
        title: "KVM does not start the timer early enough to hide the entry",
        remedies: &[
            remedy("Load kvm with `lapic_timer_advance=1`.")
                .acts_through(kvm::TIMER_ADVANCE)
                .since(Feature::TimerAdvanceSwitch),
            remedy("Set `kvm.lapic_timer_advance_ns=-1`, which adapts, and restart the VM.")
                .acts_through(kvm::TIMER_ADVANCE)
                .until(Feature::TimerAdvanceSwitch),
        ],
        check: "Record kvm:kvm_wait_lapic_expire, and see whether its delta is always positive.",
        only_if: Condition::Test(condition::small_delay),
        ..ENTRY
    },
    Entry {
        id: "timer-clamp",
        title: "KVM slows a periodic timer to its minimum period",
        remedies: &[remedy("Lower `kvm.min_timer_period_us`, or have the guest use one-shot timers.")
            .costs("A guest can then load the host with interrupts.")],
        check: "Ticks are exactly kvm.min_timer_period_us apart. See whether the guest asks for a shorter period.",
        only_if: Condition::Test(condition::ticks_at_minimum_period),
        ..ENTRY
    },
    Entry {
        id: "timer-exit",
        title: "The guest's timer reaches it through the host",
        signs: &[
            Sign(Exit, Kernel("PREEMPTION_TIMER"), Any),
            Sign(HostIrq, Any, Kernel("apic_timer_fn|kvm_bg_timer_expire|kvm_hrtimer_expire")),
            Sign(HostIrq, Kernel("kvm guest *timer"), Any),
        ],
        remedies: &[remedy(
            "This is the normal path of a tick, and takes a few microseconds. If it takes longer, the CPU was slowed \
             or stopped meanwhile.",
        )],
        candidates: &["timer-advance", "frequency", "smi", "mitigations"],
        ..ENTRY
    },
    Entry {
        id: "no-apicv",
        title: "KVM emulates the delivery of each interrupt",
        signs: &[
            Sign(Exit, Kernel("INTERRUPT_WINDOW|PENDING_INTERRUPT|vintr|TPR_BELOW_THRESHOLD"), Any),
            Sign(Exit, Any, ApicRegisters(&[APIC_EOI])),
        ],
        remedies: &[STOP_BURST, ENABLE_APICV, NO_APICV_ON_OFFER],
        otherwise: "KVM may have turned it off for this VM; kvm:kvm_apicv_inhibit_changed says why. On AMD, set \
                    `<timer name='pit' tickpolicy='discard'/>`.",
        check: "See whether kvm_inj_virq follows: with APICv or AVIC, interrupts need no kick.",
        only_if: Condition::Test(condition::apic_emulated),
        ..ENTRY
    },
    Entry {
        id: "apic-write",
        title: "The guest programs its interrupt controller",
        signs: &[Sign(Exit, Kernel("APIC_WRITE|APIC_ACCESS|EOI_INDUCED|avic_*"), Any), Sign(Exit, Any, AnyApicAccess)],
        remedies: &[
            STOP_BURST,
            ENABLE_APICV.when(Condition::Test(condition::apic_not_virtualised)),
            NO_APICV_ON_OFFER,
            remedy("Offer the guest the TSC-deadline timer, which KVM handles fastest: {tsc_deadline}.")
                .costs("The guest must support it, and be restarted.")
                .when(Condition::Detail(ApicRegisters(&[APIC_INITIAL_COUNT]))),
            remedy("These are interrupts between vCPUs. Keep the real-time thread and those it wakes on one vCPU.")
                .when(Condition::Detail(ApicRegisters(&[APIC_ICR, APIC_ICR_DESTINATION]))),
            remedy("Each of the guest's timers costs one such exit. List its real-time vCPU in its own `nohz_full=`.")
                .when(Condition::Test(condition::is_timer_traffic)),
        ],
        otherwise: "Each of the guest's timers costs one such exit, so run fewer timers beside the real-time thread.",
        candidates: &["mitigations", "frequency"],
        ..ENTRY
    },
    Entry {
        id: "pit",
        title: "The guest's timer is the emulated PIT",
        signs: &[Sign(HostTask, Kernel("kvm-pit*"), Any), Sign(HostIrq, Any, Kernel("pit_timer_fn"))],
        remedies: &[
            APIC_TIMER,
            remedy(
                "If the guest needs the PIT, pin the kernel thread kvm-pit to an idle CPU, at a real-time priority.",
            )
            .costs("It is not a thread of QEMU, so repeat this at each start of the VM."),
        ],
        ..ENTRY
    },
    Entry {
        id: "vmm-timer",
        title: "The guest's timer is the RTC or the HPET, which the VMM emulates",
        signs: &[Sign(HostTask, Terms(&[Term::TimerThread]), Any)],
        remedies: &[
            APIC_TIMER,
            remedy(
                "If the guest needs this timer, give the VMM's main thread a CPU of its own: `<emulatorpin>` in libvirt.",
            ),
        ],
        ..ENTRY
    },
    Entry {
        id: "vfio-irq",
        title: "A passed-through device's interrupts go through the host",
        signs: &[
            Sign(HostIrq, Kernel("vfio-*|kvm_posted_intr*"), Any),
            Sign(HostTask, Kernel("irq/*-vfio*"), Any),
            Sign(Exit, Any, Vectors(&[0xf1])),
        ],
        remedies: &[
            remedy("Let the IOMMU post it to the guest. That takes interrupt remapping, APICv or AVIC, and MSI.")
                .costs("Not all hardware can."),
            remedy(
                "If the real-time vCPU does not need it, move it: \
                 `echo {others} > /proc/irq/{irq}/smp_affinity_list`.",
            ),
        ],
        ..ENTRY
    },
    Entry {
        id: "pause-loop",
        title: "KVM interrupts the guest's spin loops",
        signs: &[Sign(Exit, Kernel("PAUSE_INSTRUCTION|pause"), Any)],
        remedies: &[remedy("Boot the host with `kvm_intel.ple_gap=0`, or on AMD `kvm_amd.pause_filter_count=0`.")
            .sets(kvm::PAUSE_LOOP_EXITS)],
        ..ENTRY
    },
];
