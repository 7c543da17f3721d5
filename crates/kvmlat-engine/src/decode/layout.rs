//! Where each needed event keeps its fields, looked up once per file.
//!
//! Kernels add, drop and move fields, so an event is matched by its name and by the fields that its
//! format has. To use another event, give it a row in [`KernelEvent`], a layout here, and a line in the decoder.

use kvmlat_model::events::KernelEvent;
use kvmlat_model::report::Role;
use tracedat::{Field, Format};

use super::names::{Name, Names};
use super::recorded::Recorded;

/// One event's fields. An `Option` is a field that some kernels or text forms lack.
#[derive(Debug, Clone, Copy)]
pub(super) enum Layout {
    Switch {
        prev: TaskFields,
        state: Field,
        next: TaskFields,
    },
    Wake {
        pid: Field,
        name: Option<Field>,
        target_cpu: Option<Field>,
    },
    Migrate {
        pid: Field,
        to: Field,
    },
    Idle {
        state: Field,
    },
    DeviceIrqEntry {
        irq: Field,
        name: Field,
        paired: bool,
        /// Whether the timer interrupt has no event of its own, so that Dovetail's handler stands for it.
        names_timer: bool,
    },
    VectorEntry {
        name: Name,
        paired: bool,
    },
    IpiEntry {
        reason: Field,
        paired: bool,
    },
    IrqExit {
        device: bool,
    },
    SoftirqEntry {
        vector: Field,
    },
    SoftirqExit,
    CallEntry {
        function: Field,
        key: Option<Field>,
        is_remote: bool,
    },
    CallExit,
    IrqNoise {
        name: Field,
        ns: Field,
    },
    SoftirqNoise {
        vector: Field,
        ns: Field,
    },
    ThreadNoise {
        pid: Field,
        name: Field,
        ns: Field,
    },
    WorkStart {
        function: Field,
        work: Option<Field>,
    },
    WorkEnd,
    Stack,
    Queue {
        key: Field,
    },
    IpiOne {
        cpu: Field,
        callback: Option<Field>,
    },
    IpiMask {
        mask: Field,
        callback: Option<Field>,
    },
    Nmi {
        handler: Option<Field>,
        ns: Field,
    },
    Hwlat {
        inner: Field,
        outer: Option<Field>,
    },
    Timerlat {
        context: Field,
        ns: Field,
    },
    HrtimerStart {
        timer: Field,
        function: Field,
        expires: Field,
        soft_expires: Option<Field>,
    },
    HrtimerStartExpired {
        timer: Field,
    },
    HrtimerExpire {
        timer: Field,
        function: Field,
        now: Field,
    },
    HrtimerExpireExit,
    Return,
    Shot {
        delta: Field,
        ns_per_unit: i64,
        after_write: bool,
    },
    CoTimerStart {
        timer: Field,
        value: Field,
        interval: Option<Field>,
        mode: Option<Field>,
    },
    CoTimerExpire {
        timer: Field,
    },
    CoResume {
        pid: Field,
        name: Option<Field>,
    },
    CoSwitch {
        prev_pid: Field,
        next: TaskFields,
    },
    Entry {
        vcpu_id: Option<Field>,
    },
    X86Exit {
        vcpu_id: Option<Field>,
        reason: Field,
        isa: Option<Field>,
        info1: Option<Field>,
        intr_info: Option<Field>,
        rip: Option<Field>,
    },
    ArmExit {
        exception: Field,
        class: Field,
        rip: Option<Field>,
    },
    OtherExit {
        reason: Field,
    },
    Msr {
        write: Field,
        msr: Field,
        data: Field,
    },
    Apic {
        write: Field,
        register: Field,
        value: Field,
    },
    Port {
        port: Field,
    },
    Mmio {
        address: Field,
        /// Whether it reads or writes, and the value.
        access: Option<(Field, Field)>,
    },
    Fault {
        address: Option<Field>,
        error_code: Option<Field>,
    },
    ArmWait {
        is_wfe: Field,
    },
    UserspaceExit,
    GuestFpu {
        load: Field,
    },
    SetIrq {
        line: Field,
        level: Field,
    },
    HaltEnd {
        ns: Field,
        waited: Option<Field>,
    },
    TimerLateness {
        delta: Field,
    },
    InjectIrq {
        vector: Field,
    },
    Msi {
        address: Field,
        data: Field,
    },
    AcceptIrq {
        vcpu_id: Field,
        vector: Field,
    },
}

#[derive(Debug, Clone, Copy)]
pub(super) struct TaskFields {
    pub pid: Field,
    pub name: Option<Field>,
    pub prio: Option<Field>,
}

impl Layout {
    /// The layout of `format`, if the analysis needs that event in a trace of this `role`.
    pub fn of(format: &Format, recorded: &Recorded, role: Role, names: &mut Names) -> Option<Self> {
        use KernelEvent::*;

        let is_host = role == Role::Host;
        let is_read = |event: &KernelEvent| if is_host { event.is_read_on_host() } else { event.is_read_in_guest() };
        let f = |name| format.field(name);
        let task = |pid, name, prio| Some(TaskFields { pid: f(pid)?, name: f(name), prio: f(prio) });
        // EVL's timers have a name and no address.
        let co_timer = || f("timer").or(f("name"));
        Some(match KernelEvent::find(&format.system, &format.name).filter(is_read)? {
            KvmEntry => Self::Entry { vcpu_id: f("vcpu_id") },
            KvmExit => return Self::of_exit(format),
            KvmUserspaceExit => Self::UserspaceExit,
            // Where `kvm_vcpu_wakeup` times each halt, it tells of one that began after a visit to the VMM.
            KvmFpu if recorded.may_have(KvmVcpuWakeup) => return None,
            KvmFpu => Self::GuestFpu { load: f("load")? },
            KvmVcpuWakeup => Self::HaltEnd { ns: f("ns")?, waited: f("waited") },
            KvmSetIrq => Self::SetIrq { line: f("gsi")?, level: f("level")? },
            KvmApic => Self::Apic { write: f("rw")?, register: f("reg")?, value: f("val")? },
            KvmMsr => Self::Msr { write: f("write")?, msr: f("ecx")?, data: f("data")? },
            KvmPio => Self::Port { port: f("port")? },
            KvmMmio | KvmFastMmio => Self::Mmio { address: f("gpa")?, access: f("type").zip(f("val")) },
            KvmPageFault | KvmGuestFault => {
                Self::Fault { address: f("fault_address").or(f("address")), error_code: f("error_code") }
            }
            KvmWfxArm64 => Self::ArmWait { is_wfe: f("is_wfe")? },
            KvmInjVirq => Self::InjectIrq { vector: f("vector").or(f("irq"))? },
            KvmApicAcceptIrq => Self::AcceptIrq { vcpu_id: f("apicid")?, vector: f("vec")? },
            KvmMsiSetIrq => Self::Msi { address: f("address")?, data: f("data")? },
            KvmWaitLapicExpire => Self::TimerLateness { delta: f("delta")? },

            SchedSwitch => Self::Switch {
                prev: task("prev_pid", "prev_comm", "prev_prio")?,
                state: f("prev_state")?,
                next: task("next_pid", "next_comm", "next_prio")?,
            },
            // In a guest either wake-up event will do, so the second is not worth decoding.
            SchedWakeup if !is_host && recorded.may_have(SchedWaking) => return None,
            SchedWaking | SchedWakeup => Self::Wake { pid: f("pid")?, name: f("comm"), target_cpu: f("target_cpu") },
            SchedMigrateTask => Self::Migrate { pid: f("pid")?, to: f("dest_cpu")? },
            CpuIdle => Self::Idle { state: f("state")? },

            IrqHandlerEntry => Self::DeviceIrqEntry {
                irq: f("irq")?,
                name: f("name")?,
                paired: recorded.may_have(IrqHandlerExit),
                names_timer: !recorded.may_have(LocalTimerEntry),
            },
            IrqHandlerExit => Self::IrqExit { device: true },
            SoftirqEntry if !recorded.may_have(SoftirqExit) => return None,
            SoftirqEntry => Self::SoftirqEntry { vector: f("vec")? },
            SoftirqExit => Self::SoftirqExit,
            LocalTimerEntry | CallFunctionSingleEntry | OtherVectorEntry => {
                let vector = format.name.strip_suffix("_entry")?;
                let paired = recorded.may_have_named(&format.system, &format!("{vector}_exit"));
                Self::VectorEntry { name: names.intern(vector), paired }
            }
            LocalTimerExit | CallFunctionSingleExit | OtherVectorExit | IpiExit => Self::IrqExit { device: false },
            IpiEntry => Self::IpiEntry { reason: f("reason")?, paired: recorded.may_have(IpiExit) },
            NmiHandler => Self::Nmi { handler: f("handler"), ns: f("delta_ns")? },

            CsdFunctionEntry => {
                Self::CallEntry { function: f("func")?, key: f("csd"), is_remote: recorded.may_have(CsdFunctionExit) }
            }
            TimerExpireEntry => Self::CallEntry { function: f("function")?, key: None, is_remote: false },
            CsdFunctionExit | TimerExpireExit => Self::CallExit,
            WorkqueueExecuteStart => Self::WorkStart { function: f("function")?, work: f("work") },
            WorkqueueExecuteEnd => Self::WorkEnd,
            IpiSendCpu => Self::IpiOne { cpu: f("cpu")?, callback: f("callback") },
            IpiSendCpumask => Self::IpiMask { mask: f("cpumask")?, callback: f("callback") },
            CsdQueueCpu => Self::Queue { key: f("csd")? },
            WorkqueueQueueWork => Self::Queue { key: f("work")? },

            HrtimerStart => Self::HrtimerStart {
                timer: f("hrtimer")?,
                function: f("function")?,
                expires: f("expires")?,
                soft_expires: f("softexpires"),
            },
            HrtimerStartExpired => Self::HrtimerStartExpired { timer: f("hrtimer")? },
            HrtimerExpireEntry => {
                Self::HrtimerExpire { timer: f("hrtimer")?, function: f("function")?, now: f("now")? }
            }
            HrtimerExpireExit => Self::HrtimerExpireExit,
            SysExit | SysExitClockNanosleep | SysExitNanosleep | CobaltHeadSysexit | EvlOobSysexit => Self::Return,

            CobaltTickShot => {
                // Cobalt 3.3 stores microseconds, where earlier versions divide when they print.
                let ns_per_unit = if format.print_fmt.contains("div_s64") { 1 } else { 1_000 };
                Self::Shot { delta: f("delta")?, ns_per_unit, after_write: false }
            }
            // See `evl_program_proxy_tick`.
            EvlTimerShot => Self::Shot { delta: f("delta")?, ns_per_unit: 1, after_write: true },
            CobaltTimerStart | EvlTimerStart => {
                Self::CoTimerStart { timer: co_timer()?, value: f("value")?, interval: f("interval"), mode: f("mode") }
            }
            CobaltTimerExpire | EvlTimerExpire => Self::CoTimerExpire { timer: co_timer()? },
            CobaltThreadResume | EvlWakeupThread => Self::CoResume { pid: f("pid")?, name: f("name") },
            CobaltSwitchContext | EvlSwitchContext => {
                Self::CoSwitch { prev_pid: f("prev_pid")?, next: task("next_pid", "next_name", "next_prio")? }
            }

            Hwlat => Self::Hwlat { inner: f("duration")?, outer: f("outer_duration") },
            Timerlat => Self::Timerlat { context: f("context")?, ns: f("timer_latency")? },
            IrqNoise => Self::IrqNoise { name: f("desc")?, ns: f("duration")? },
            SoftirqNoise => Self::SoftirqNoise { vector: f("vector")?, ns: f("duration")? },
            ThreadNoise => Self::ThreadNoise { pid: f("pid")?, name: f("comm")?, ns: f("duration")? },
        })
    }

    /// `kvm_nested_vmexit` repeats an exit that `kvm_exit` has logged, so it is not read.
    fn of_exit(format: &Format) -> Option<Self> {
        let f = |name| format.field(name);
        Some(match (f("exit_reason"), f("esr_ec")) {
            (Some(reason), _) => Self::X86Exit {
                vcpu_id: f("vcpu_id"),
                reason,
                isa: f("isa"),
                info1: f("info1"),
                // Before `intr_info` had a field of its own, `info2` held it.
                intr_info: f("intr_info").or(f("info2")),
                rip: f("guest_rip"),
            },
            (None, Some(class)) => Self::ArmExit { exception: f("ret")?, class, rip: f("vcpu_pc") },
            (None, None) => Self::OtherExit { reason: f("scause")? },
        })
    }
}
