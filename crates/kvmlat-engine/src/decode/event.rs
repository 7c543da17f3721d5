//! The events that the analysis needs, typed and freed from any one kernel's field layout.

use kvmlat_model::cause::Access;

use super::exits::ExitCode;
use super::names::Name;
use crate::ids::{CpuId, Pid};

/// The priority of a task that no scheduler event has shown yet.
pub(crate) const NO_PRIO: i16 = i16::MAX;

/// Instants and durations from a file are clamped to this, so that sums of a few cannot overflow.
pub(crate) const TIME_LIMIT: i64 = 1 << 61;

/// A time on a timer's own clock, in nanoseconds. Plain `i64` instants are on the trace clock.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Reading(pub i64);

/// One decoded record.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Event {
    pub ts: i64,
    pub cpu: CpuId,
    pub pid: Pid,
    /// Whether the record's flags say that it was logged in a hard or soft interrupt.
    pub in_interrupt: bool,
    /// Whether they say that it was a hard one.
    pub in_hard_interrupt: bool,
    pub kind: EventKind,
}

/// An event on its way from the decoder to its kernel's trackers.
#[derive(Debug, Clone, Copy)]
pub(crate) struct LoggedEvent<'a> {
    pub event: &'a Event,
    /// The id of its format in the trace.
    pub id: u16,
    /// The frames of a stack, or the CPU mask of an IPI. Other events have no bytes.
    pub bytes: &'a [u8],
}

/// A task as a scheduler event shows it. A lower priority number is stronger.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Task {
    pub pid: Pid,
    pub name: Name,
    pub prio: i16,
}

/// How a task leaves its CPU.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Leaves {
    #[default]
    Asleep,
    /// `D`: it waits for a lock or a device, and no signal can wake it.
    Blocked,
    /// `X` or `Z`: it has exited.
    Dead,
    /// `R`: it called the scheduler, and is logged as runnable.
    Runnable,
    /// `R+`: it was preempted, perhaps on its way to sleep.
    Preempted,
}

/// Kernel priorities below this are real-time.
pub(crate) const FAIR_PRIO: i16 = 100;

/// What an event says.
#[derive(Debug, Clone, Copy)]
pub(crate) enum EventKind {
    Switch {
        prev: Task,
        state: Leaves,
        next: Task,
    },
    Wake {
        pid: Pid,
        /// A woken thread may never run to show its name.
        name: Name,
        target_cpu: Option<CpuId>,
    },
    Migrate {
        pid: Pid,
        to: CpuId,
    },
    /// `state` is the driver's index, where 0 polls. `None` leaves the idle state.
    Idle {
        state: Option<u32>,
    },
    /// `device` is false for a CPU vector or an IPI. `paired` says whether the exit was recorded.
    IrqEntry {
        name: Name,
        detail: Name,
        device: bool,
        paired: bool,
    },
    IrqExit {
        device: bool,
    },
    SoftirqEntry {
        name: Name,
    },
    SoftirqExit,
    /// A timer-wheel function, or a function called by IPI, starts. `key` joins it to its sender.
    CallEntry {
        function: Name,
        key: u64,
        /// Whether another CPU has asked for it, and the trace will show its end.
        is_remote: bool,
    },
    CallExit,
    WorkStart {
        function: Name,
        key: u64,
    },
    WorkEnd,
    /// A work item or a remote call is queued.
    Queue {
        key: u64,
    },
    Ipi {
        targets: Targets,
        callback: Name,
    },
    /// Logged when the handler has ended.
    Nmi {
        handler: Name,
        ns: i64,
    },
    /// The longest gap of one sampling window of the hwlat tracer, logged at the window's end.
    Hwlat {
        ns: i64,
    },
    /// The osnoise tracer's account of something that has just ended, after `ns`.
    Noise {
        by: Intruder,
        ns: i64,
    },
    Timerlat {
        in_thread: bool,
        ns: i64,
    },
    /// A thread returns to user space from a system call.
    Return,
    /// A kernel stack, whose bytes come beside the event. It belongs to the event before it on its CPU.
    Stack,
    /// An event that says nothing of use, or is too short for its fields.
    Unused,
    Hrtimer(Hrtimer),
    CoKernel(CoKernel),
    Kvm(Kvm),
}

/// What took a CPU from the osnoise tracer's own thread.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Intruder {
    Irq(Name),
    Softirq(Name),
    Task(Pid, Name),
}

/// The CPUs that an IPI goes to.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Targets {
    One(CpuId),
    /// The CPUs of a mask, which comes beside the event since it has no fixed length.
    Mask,
}

/// Linux's high-resolution timers. `hrtimer_cancel` is not among them: many kernels log it before
/// every expiry, and a cancelled timer simply never expires.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Hrtimer {
    Start {
        timer: u64,
        function: Name,
        expires: Reading,
        soft_expires: Reading,
    },
    /// The timer was past its deadline when it was started, and no interrupt will come.
    StartExpired {
        timer: u64,
    },
    Expire {
        timer: u64,
        function: Name,
        now: Reading,
    },
    ExpireExit,
}

/// Xenomai's real-time core: Cobalt or EVL.
#[derive(Debug, Clone, Copy)]
pub(crate) enum CoKernel {
    /// `after_write` says that it is logged once the hardware is set, and so after that exit.
    Shot {
        delta: i64,
        after_write: bool,
    },
    TimerStart {
        timer: u64,
        value: i64,
        interval: i64,
        relative: bool,
    },
    TimerExpire {
        timer: u64,
    },
    Resume {
        pid: Pid,
        name: Name,
    },
    /// Pid 0 stands for Linux as a whole.
    Switch {
        prev_pid: Pid,
        next: Task,
    },
}

/// KVM on the host.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Kvm {
    Entry {
        vcpu_id: Option<u32>,
    },
    Exit {
        vcpu_id: Option<u32>,
        code: ExitCode,
        access: Option<Access>,
        /// The guest's instruction, or 0 if the trace does not give it.
        rip: u64,
    },
    /// What the exit in progress is about, with the value if it is a write.
    Access {
        access: Option<Access>,
        written: Option<u64>,
    },
    /// The exit in progress is a fault at this address of the guest.
    PageFault {
        address: u64,
        error_code: u64,
    },
    UserspaceExit,
    /// The VMM has asked KVM to run the vCPU again.
    UserspaceReturn,
    /// An emulated device raises one of the guest's interrupt lines.
    RaiseLine {
        line: u32,
    },
    /// The halt is over, after `ns`. If the thread has not slept, KVM has polled all that time.
    HaltEnd {
        ns: i64,
        has_slept: bool,
    },
    /// The guest's TSC minus its deadline, as the timer interrupt is delivered.
    TimerLateness {
        cycles: i64,
    },
    /// KVM has the next entry deliver an interrupt.
    InjectIrq {
        vector: u8,
    },
    /// A device signals an interrupt by a message. It is logged by the thread or interrupt that acts for the device.
    Msi {
        vcpu_id: u32,
        vector: u8,
    },
    /// An interrupt reaches a virtual APIC. It is logged by whoever sends it.
    AcceptIrq {
        vcpu_id: u32,
        vector: u8,
    },
}
