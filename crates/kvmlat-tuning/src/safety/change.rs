//! The risky changes, and the things that can keep one safe.

/// A change that is safe only on some hosts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// SCHED_FIFO for the vCPU.
    RealTimeVcpu,
    /// `idle=poll`, `nohlt` or haltpoll in the guest, or `cpu-pm=on`.
    PollingGuest,
    /// A larger `kvm.halt_poll_ns`.
    HaltPolling,
    /// Lifting RT throttling.
    NoThrottling,
    /// Turning the fair server off.
    NoFairServer,
    /// A lower priority than the vCPU's for another task on its CPU.
    LowerTask,
    /// Stopping KSM.
    NoKsm,
    /// Stopping the poll for machine checks.
    NoMcePolling,
}

/// Something that keeps a change safe, in the order in which to bring it about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precondition {
    OwnCpu,
    Isolated,
    Tickless,
    RcuOffloaded,
    KernelThreadsFirst,
    /// The fair server or stalld lets ordinary threads run.
    FairServerOrStalld,
    /// stalld lets ordinary threads run. Without the fair server, that is the one way left.
    Stalld,
    /// RT throttling, the fair server or stalld lets ordinary threads run.
    AnyGuard,
    NothingElseSpins,
    NotThrottled,
    OtherVmsPinned,
    MemoryWithoutKsm,
    ErrorsReported,
}

impl Change {
    /// What can go wrong.
    pub(super) fn harm(self) -> &'static str {
        match self {
            Self::RealTimeVcpu | Self::PollingGuest => {
                "A real-time vCPU that never sleeps starves the kernel's threads on its CPU, which can hang the host."
            }
            Self::HaltPolling => "Polling keeps the CPUs of every VM busy, and counts towards RT throttling.",
            Self::NoThrottling | Self::NoFairServer => {
                "Without this guard, a real-time vCPU that never sleeps can hang the host."
            }
            Self::LowerTask => "Behind a real-time vCPU that never sleeps, a task never runs.",
            Self::NoKsm => "Without KSM, the host can run out of memory.",
            Self::NoMcePolling => {
                "Hardware errors can go unseen on all CPUs, and undo cannot bring their reports \
                back."
            }
        }
    }
}
