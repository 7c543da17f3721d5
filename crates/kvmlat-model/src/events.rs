//! The kernel's events that matter, for the decoder, the recorder and the findings.
//!
//! [`KernelEvent`] has every event that the analysis reads. [`HOST`] and [`GUEST`] say which of them each
//! [`EventSet`] records, along with some that only help a person who reads the trace. To use another event, give it a
//! row in the table, and a place in those lists.
//!
//! Each event between a deadline and its thread adds about 640 instructions to the latency that is being measured, and
//! a filter 180 more. So an event on that path is recorded only if the bill cannot do without it; see docs/cost.md.
//! The analysis finds holes by unpaired events, so an event that has a partner is recorded with it or not at all.

use std::fmt;

use self::EventSet::{Full, Minimal, Standard};
use self::KernelEvent::*;
use self::Scope::{AimedAt, Everywhere, Measured, MeasuredVcpus};
use self::Selector::{Like, One};

macro_rules! table {
    ($($event:ident: $system:literal, $name:literal, $side:ident, $purpose:ident;)*) => {
        /// An event that the analysis reads.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        pub enum KernelEvent {
            $(#[doc = concat!("`", $system, ":", $name, "`")] $event,)*
        }

        impl KernelEvent {
            /// Every event, in the order of the table.
            pub const ALL: &[Self] = &[$(Self::$event),*];

            /// Its directory in tracefs.
            pub const fn system(self) -> &'static str {
                match self { $(Self::$event => $system),* }
            }

            /// Its name. A `*` stands for any text, where one row is a family of events.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$event => $name),* }
            }

            /// The traces in which the analysis reads it.
            pub const fn read_in(self) -> ReadIn {
                match self { $(Self::$event => ReadIn::$side),* }
            }

            /// What it is needed for.
            pub const fn purpose(self) -> Purpose {
                match self { $(Self::$event => Purpose::$purpose),* }
            }
        }
    };
}

// An event belongs to the first row that matches it, so a family comes after its named members.
table! {
    KvmEntry: "kvm", "kvm_entry", Host, Exits;
    KvmExit: "kvm", "kvm_exit", Host, Exits;
    KvmUserspaceExit: "kvm", "kvm_userspace_exit", Host, Exits;
    KvmFpu: "kvm", "kvm_fpu", Host, Exits;
    KvmVcpuWakeup: "kvm", "kvm_vcpu_wakeup", Host, Exits;
    KvmApic: "kvm", "kvm_apic", Host, ExitDetails;
    KvmMsr: "kvm", "kvm_msr", Host, ExitDetails;
    KvmPio: "kvm", "kvm_pio", Host, ExitDetails;
    KvmMmio: "kvm", "kvm_mmio", Host, ExitDetails;
    KvmFastMmio: "kvm", "kvm_fast_mmio", Host, ExitDetails;
    KvmPageFault: "kvm", "kvm_page_fault", Host, ExitDetails;
    KvmGuestFault: "kvm", "kvm_guest_fault", Host, ExitDetails;
    KvmWfxArm64: "kvm", "kvm_wfx_arm64", Host, ExitDetails;
    KvmInjVirq: "kvm", "kvm_inj_virq", Host, TimerDelivery;
    KvmApicAcceptIrq: "kvm", "kvm_apic_accept_irq", Host, TimerDelivery;
    KvmSetIrq: "kvm", "kvm_set_irq", Host, TimerDelivery;
    KvmWaitLapicExpire: "kvm", "kvm_wait_lapic_expire", Host, TimerDelivery;
    KvmMsiSetIrq: "kvm", "kvm_msi_set_irq", Host, DeviceInterrupts;

    SchedSwitch: "sched", "sched_switch", Both, Scheduling;
    SchedWaking: "sched", "sched_waking", Both, Scheduling;
    SchedWakeup: "sched", "sched_wakeup", Both, Scheduling;
    SchedMigrateTask: "sched", "sched_migrate_task", Host, Scheduling;
    CpuIdle: "power", "cpu_idle", Host, IdleStates;

    IrqHandlerEntry: "irq", "irq_handler_entry", Both, Interrupts;
    IrqHandlerExit: "irq", "irq_handler_exit", Both, Interrupts;
    SoftirqEntry: "irq", "softirq_entry", Both, Interrupts;
    SoftirqExit: "irq", "softirq_exit", Both, Interrupts;
    LocalTimerEntry: "irq_vectors", "local_timer_entry", Both, Interrupts;
    LocalTimerExit: "irq_vectors", "local_timer_exit", Both, Interrupts;
    CallFunctionSingleEntry: "irq_vectors", "call_function_single_entry", Both, Interrupts;
    CallFunctionSingleExit: "irq_vectors", "call_function_single_exit", Both, Interrupts;
    OtherVectorEntry: "irq_vectors", "*_entry", Both, Interrupts;
    OtherVectorExit: "irq_vectors", "*_exit", Both, Interrupts;
    IpiEntry: "ipi", "ipi_entry", Both, Interrupts;
    IpiExit: "ipi", "ipi_exit", Both, Interrupts;
    NmiHandler: "nmi", "nmi_handler", Host, Interrupts;

    CsdFunctionEntry: "csd", "csd_function_entry", Both, Callbacks;
    CsdFunctionExit: "csd", "csd_function_exit", Both, Callbacks;
    TimerExpireEntry: "timer", "timer_expire_entry", Both, Callbacks;
    TimerExpireExit: "timer", "timer_expire_exit", Both, Callbacks;
    WorkqueueExecuteStart: "workqueue", "workqueue_execute_start", Both, Callbacks;
    WorkqueueExecuteEnd: "workqueue", "workqueue_execute_end", Both, Callbacks;
    IpiSendCpu: "ipi", "ipi_send_cpu", Both, Senders;
    IpiSendCpumask: "ipi", "ipi_send_cpumask", Both, Senders;
    CsdQueueCpu: "csd", "csd_queue_cpu", Both, Senders;
    WorkqueueQueueWork: "workqueue", "workqueue_queue_work", Both, Senders;

    HrtimerStart: "timer", "hrtimer_start", Both, Timers;
    HrtimerStartExpired: "timer", "hrtimer_start_expired", Both, Timers;
    HrtimerExpireEntry: "timer", "hrtimer_expire_entry", Both, Timers;
    HrtimerExpireExit: "timer", "hrtimer_expire_exit", Both, Timers;
    SysExit: "raw_syscalls", "sys_exit", Guest, Returns;
    SysExitClockNanosleep: "syscalls", "sys_exit_clock_nanosleep", Guest, Returns;
    SysExitNanosleep: "syscalls", "sys_exit_nanosleep", Guest, Returns;
    CobaltHeadSysexit: "cobalt_posix", "cobalt_head_sysexit", Guest, Returns;
    EvlOobSysexit: "evl", "evl_oob_sysexit", Guest, Returns;

    CobaltTickShot: "cobalt_core", "cobalt_tick_shot", Guest, CoKernel;
    CobaltTimerStart: "cobalt_core", "cobalt_timer_start", Guest, CoKernel;
    CobaltTimerExpire: "cobalt_core", "cobalt_timer_expire", Guest, CoKernel;
    CobaltThreadResume: "cobalt_core", "cobalt_thread_resume", Guest, CoKernel;
    CobaltSwitchContext: "cobalt_core", "cobalt_switch_context", Guest, CoKernel;
    EvlTimerShot: "evl", "evl_timer_shot", Guest, CoKernel;
    EvlTimerStart: "evl", "evl_timer_start", Guest, CoKernel;
    EvlTimerExpire: "evl", "evl_timer_expire", Guest, CoKernel;
    EvlWakeupThread: "evl", "evl_wakeup_thread", Guest, CoKernel;
    EvlSwitchContext: "evl", "evl_switch_context", Guest, CoKernel;

    Hwlat: "ftrace", "hwlat", Host, Tracers;
    Timerlat: "ftrace", "timerlat", Guest, Tracers;
    IrqNoise: "osnoise", "irq_noise", Both, Tracers;
    SoftirqNoise: "osnoise", "softirq_noise", Both, Tracers;
    ThreadNoise: "osnoise", "thread_noise", Both, Tracers;
}

impl KernelEvent {
    /// Without these there is nothing to analyse on a host.
    pub const REQUIRED: [Self; 3] = [KvmEntry, KvmExit, SchedSwitch];

    /// The event of a trace's format, if the analysis reads it.
    pub fn find(system: &str, name: &str) -> Option<Self> {
        // A text trace does not tell the system of a return from a system call.
        let is_in_system = |event: Self| event.system() == system || event.purpose() == Purpose::Returns;
        Self::ALL.iter().copied().find(|&event| is_in_system(event) && glob(event.name(), name))
    }

    /// Whether the analysis reads it in a host's trace.
    pub fn is_read_on_host(self) -> bool {
        self.read_in() != ReadIn::Guest
    }

    /// Whether the analysis reads it in a guest's trace.
    pub fn is_read_in_guest(self) -> bool {
        self.read_in() != ReadIn::Host
    }
}

/// `system:name`, as trace-cmd takes it.
impl fmt::Display for KernelEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.system(), self.name())
    }
}

/// The traces in which the analysis reads an event.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReadIn {
    /// Only a host's.
    Host,
    /// Only a guest's.
    Guest,
    /// Any trace.
    Both,
}

/// What an event is needed for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// When a vCPU was in the guest, in KVM, in the VMM or halted.
    Exits,
    /// The register, port or address that an exit was about.
    ExitDetails,
    /// How KVM handed a timer to its guest.
    TimerDelivery,
    /// When a device raised an interrupt for its guest.
    DeviceInterrupts,
    /// Which task ran, and which waited.
    Scheduling,
    /// How deeply a CPU slept.
    IdleStates,
    /// When a CPU served an interrupt, a softirq or an NMI.
    Interrupts,
    /// Which function an interrupt or a kworker ran.
    Callbacks,
    /// Who asked for an IPI or a work item.
    Senders,
    /// The deadlines of Linux's timers, and when they expired.
    Timers,
    /// When a thread returned to user space from a sleep.
    Returns,
    /// The timers and switches of Cobalt and EVL.
    CoKernel,
    /// What the tracers hwlat, timerlat and osnoise have measured. kvmlat does not start those.
    Tracers,
}

/// How much to record. Each set holds the one before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum EventSet {
    /// What it takes to bill each tick.
    Minimal,
    /// Also wake-ups, devices, addresses and senders. This is the default.
    Standard,
    /// Every step of a tick.
    Full,
}

/// Events to record. Those that a kernel lacks are left out.
#[derive(Debug, Clone, Copy)]
pub enum Selector {
    /// One event of the table.
    One(KernelEvent),
    /// The events that a pattern [`selects`], whether or not the analysis reads them.
    Like(&'static str),
}

impl Selector {
    /// The selector as trace-cmd takes it.
    pub fn pattern(self) -> String {
        match self {
            One(event) => event.to_string(),
            Like(pattern) => pattern.into(),
        }
    }
}

/// The host CPUs on which the standard set keeps an event.
#[derive(Debug, Clone, Copy)]
pub enum Scope {
    /// The measured CPUs.
    Measured,
    /// The measured CPUs, for an event that only vCPU threads log.
    MeasuredVcpus,
    /// Every CPU.
    Everywhere,
    /// The measured CPUs, and any other if one of these fields names a measured CPU.
    AimedAt(&'static [&'static str]),
}

/// Events of a host, with the smallest set that has them and the CPUs on which they are kept.
pub type HostRow = (EventSet, Scope, &'static [Selector]);
/// Events of a guest, with the smallest set that has them.
pub type GuestRow = (EventSet, &'static [Selector]);

/// The CPU's own interrupts, except for x86's timer. That one shows in its callbacks.
const VECTORS: &[Selector] = &[
    Like("irq_vectors:call_function_*"),
    Like("irq_vectors:reschedule_*"),
    Like("irq_vectors:irq_work_*"),
    Like("irq_vectors:x86_platform_ipi_*"),
    Like("irq_vectors:*_apic_*"),
    One(IpiEntry),
    One(IpiExit),
];

/// What is recorded on every host, in the order of trace-cmd's command line.
pub const HOST: &[HostRow] = &[
    (Minimal, MeasuredVcpus, &[One(KvmEntry), One(KvmExit), One(KvmUserspaceExit), One(KvmFpu), One(KvmApic)]),
    (Minimal, Measured, &[One(KvmWfxArm64), Like("kvm:kvm_timer_update_irq"), Like("kvm:kvm_timer_hrtimer_expire")]),
    (
        Minimal,
        Measured,
        &[One(SchedSwitch), One(NmiHandler), Like("workqueue:workqueue_execute_*"), Like("csd:csd_function_*")],
    ),
    (
        Minimal,
        Measured,
        &[Like("irq:irq_handler_*"), One(SoftirqEntry), One(SoftirqExit), Like("timer:timer_expire_*")],
    ),
    (Minimal, Measured, VECTORS),
    // A vCPU's timer can fire on any CPU.
    (Minimal, Everywhere, &[One(HrtimerStart), Like("timer:hrtimer_expire_*")]),
    (Standard, AimedAt(&["target_cpu"]), &[One(SchedWaking)]),
    (Standard, MeasuredVcpus, &[One(KvmMsr), One(KvmInjVirq), One(KvmMmio), One(KvmFastMmio), One(KvmPio)]),
    (Standard, MeasuredVcpus, &[One(KvmPageFault), One(KvmGuestFault)]),
    (Standard, Measured, &[Like("kvm:kvm_timer_save_state"), Like("timer:tick_stop")]),
    (Standard, AimedAt(&["orig_cpu", "dest_cpu"]), &[One(SchedMigrateTask)]),
    (Standard, AimedAt(&["cpu"]), &[One(CsdQueueCpu), One(IpiSendCpu)]),
    // With APICv nothing else shows a device's interrupt, but for `kvm_apic_accept_irq`, which every tick would pay for.
    (Standard, Everywhere, &[One(KvmMsiSetIrq)]),
    // Unbound work does not say where it will run.
    (Standard, Everywhere, &[One(WorkqueueQueueWork), One(IpiSendCpumask), Like("ipi:ipi_raise")]),
    (Standard, Everywhere, &[Like("kvm:kvm_apicv_inhibit_changed"), Like("kvm:kvm_unmap_hva_range")]),
    (
        Full,
        Everywhere,
        &[
            Like("kvm:*"),
            Like("irq_vectors:local_timer_*"),
            One(SchedWakeup),
            Like("timer:hrtimer_cancel"),
            One(CpuIdle),
        ],
    ),
    (
        Full,
        Everywhere,
        &[Like("irq:softirq_raise"), Like("timer:timer_start"), Like("power:cpu_frequency"), Like("tlb:tlb_flush")],
    ),
];

/// How KVM hands a timer or an interrupt pin to its guest. Without a guest's trace, the ticks rest on these. A vCPU
/// that never sleeps gets its timer in ways that no hrtimer shows, and has none of a wake-up's events to pay for.
pub const DELIVERY: &[HostRow] = &[
    (Minimal, MeasuredVcpus, &[One(KvmVcpuWakeup), One(KvmMsr)]),
    (Minimal, Everywhere, &[One(KvmApicAcceptIrq), One(KvmWaitLapicExpire), One(KvmSetIrq)]),
];
/// A host without a cpuidle driver has no deep sleep to blame.
pub const SLEEP_STATES: &[HostRow] = &[(Minimal, Measured, &[One(CpuIdle)])];
/// Where there is no `kvm_fpu`, only this shows that a vCPU has halted again after a visit to the VMM.
pub const HALT_ENDS: &[HostRow] = &[(Minimal, MeasuredVcpus, &[One(KvmVcpuWakeup)])];

/// What is recorded in a guest, in the order of trace-cmd's command line.
pub const GUEST: &[GuestRow] = &[
    // Where a kernel has hrtimer_start_expired, that is all that it logs of a timer that was armed too late.
    (Minimal, &[Like("timer:hrtimer_start*"), Like("timer:hrtimer_cancel"), One(HrtimerExpireEntry)]),
    (
        Minimal,
        &[
            One(SchedSwitch),
            One(SoftirqEntry),
            One(SoftirqExit),
            Like("irq:irq_handler_*"),
            Like("workqueue:workqueue_execute_*"),
        ],
    ),
    (Minimal, VECTORS),
    // The thread's return to user space. raw_syscalls:sys_exit would make every system call of the guest pay.
    (Minimal, &[One(SysExitClockNanosleep), One(SysExitNanosleep)]),
    (Minimal, &[One(CobaltHeadSysexit), One(EvlOobSysexit)]),
    (Minimal, &[One(CobaltTickShot), One(CobaltTimerStart), Like("cobalt_core:cobalt_timer_stop")]),
    (Minimal, &[One(CobaltTimerExpire), One(CobaltThreadResume), One(CobaltSwitchContext)]),
    (Minimal, &[One(EvlTimerShot), One(EvlTimerStart), Like("evl:evl_timer_stop"), One(EvlTimerExpire)]),
    (Minimal, &[One(EvlWakeupThread), One(EvlSwitchContext)]),
    // Without the end of a timer's callback, a slow one looks like the task that it has interrupted.
    (Standard, &[One(SchedWaking), One(HrtimerExpireExit)]),
    (Full, &[Like("irq_vectors:local_timer_*")]),
    (Full, &[One(SchedWakeup), One(SchedMigrateTask), Like("timer:timer_expire_*"), One(CpuIdle), One(NmiHandler)]),
    (Full, &[One(WorkqueueQueueWork), Like("cobalt_core:*"), Like("evl:*")]),
];

/// Whether `pattern`, which is `system:name`, a system or a name, selects `event`. `*` stands for any text.
pub fn selects(pattern: &str, event: &str) -> bool {
    if pattern.contains(':') { glob(pattern, event) } else { event.split(':').any(|half| glob(pattern, half)) }
}

fn glob(pattern: &str, text: &str) -> bool {
    match pattern.split_once('*') {
        None => pattern == text,
        Some((head, rest)) => text
            .strip_prefix(head)
            .is_some_and(|text| (0..=text.len()).any(|at| text.get(at..).is_some_and(|tail| glob(rest, tail)))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl KernelEvent {
        /// The smallest set that records it on every host. For a family, that is the set of its first members.
        fn host_set(self) -> Option<EventSet> {
            HOST.iter().filter(|(_, _, selectors)| self.is_among(selectors)).map(|&(set, ..)| set).min()
        }

        /// The smallest set that records it in a guest. For a family, that is the set of its first members.
        fn guest_set(self) -> Option<EventSet> {
            GUEST.iter().filter(|(_, selectors)| self.is_among(selectors)).map(|&(set, _)| set).min()
        }

        fn is_among(self, selectors: &[Selector]) -> bool {
            let is_family = self.name().contains('*');
            selectors.iter().any(|&selector| match selector {
                One(event) => event == self,
                Like(pattern) if is_family => pattern.split(':').next() == Some(self.system()),
                Like(pattern) => selects(pattern, &self.to_string()),
            })
        }
    }

    #[test]
    fn patterns_select_by_system_name_or_both() {
        let selected = ["kvm", "kvm_exit", "kvm:*_exit", "k*", "kvm:kvm_e", "exit", "sched:*"];
        assert_eq!(selected.map(|p| selects(p, "kvm:kvm_exit")), [true, true, true, true, false, false, false]);
    }

    #[test]
    fn an_event_is_found_by_its_own_row_before_that_of_its_family() {
        for &event in KernelEvent::ALL {
            assert_eq!(KernelEvent::find(event.system(), event.name()), Some(event));
        }
        assert_eq!(KernelEvent::find("irq_vectors", "reschedule_entry"), Some(OtherVectorEntry));
        assert_eq!(KernelEvent::find("irq_vectors", "vector_alloc"), None);
        assert_eq!(KernelEvent::find("sched", "kvm_exit"), None);
        assert_eq!(KernelEvent::find("syscalls", "sys_exit"), Some(SysExit));
    }

    #[test]
    fn every_event_is_recorded_by_some_set_unless_only_other_tools_enable_it() {
        let is_unrecorded = |event: &KernelEvent| event.host_set().is_none() && event.guest_set().is_none();
        let unrecorded: Vec<_> = KernelEvent::ALL.iter().copied().filter(is_unrecorded).collect();
        assert_eq!(unrecorded, [SysExit, Hwlat, Timerlat, IrqNoise, SoftirqNoise, ThreadNoise]);
        assert_eq!(
            [SchedSwitch, SchedWaking, SchedWakeup].map(KernelEvent::guest_set),
            [Minimal, Standard, Full].map(Some)
        );
    }
}
