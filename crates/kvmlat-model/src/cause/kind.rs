//! The sorts of cause.

use std::fmt::Display;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::label::Label;
use super::term::Term;

/// Who owns an instant between a deadline and its delivery.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// The vCPU is still halted after the deadline.
    HaltWakeup,
    /// KVM is handling an exit.
    Exit,
    /// The vCPU is in the VMM, or blocked there.
    Userspace,
    /// The vCPU is runnable, and another host task has the CPU.
    HostTask,
    /// A host interrupt has the CPU.
    HostIrq,
    /// A host softirq has the CPU.
    HostSoftirq,
    /// A host NMI has the CPU.
    HostNmi,
    /// The vCPU is runnable, and the host's scheduler holds it back.
    Throttled,
    /// The guest runs another task.
    GuestTask,
    /// The guest handles another interrupt.
    GuestIrq,
    /// The guest holds the interrupt off, is on its way to the thread, or does the thread's work.
    Guest,
    /// Firmware has stopped the CPU.
    Hardware,
    /// The trace does not show it.
    #[default]
    Unknown,
}

impl Kind {
    /// The name used in JSON and in tables.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::HaltWakeup => "halt_wakeup",
            Self::Exit => "exit",
            Self::Userspace => "userspace",
            Self::HostTask => "host_task",
            Self::HostIrq => "host_irq",
            Self::HostSoftirq => "host_softirq",
            Self::HostNmi => "host_nmi",
            Self::Throttled => "throttled",
            Self::GuestTask => "guest_task",
            Self::GuestIrq => "guest_irq",
            Self::Guest => "guest",
            Self::Hardware => "hardware",
            Self::Unknown => "unknown",
        }
    }

    /// One owner of this kind in plain words, fit to follow "caused by".
    pub fn describe(self, name: &Label, detail: Option<impl Display>) -> String {
        let subject = match self {
            Self::HaltWakeup => format!("a late wake from {name}"),
            Self::Exit => format!("KVM handling {name} exits"),
            Self::Userspace => format!("the VMM handling {name} exits"),
            Self::HostTask => format!("host task {name}"),
            Self::HostIrq => format!("host interrupt {name}"),
            Self::HostSoftirq => format!("host softirq {name}"),
            Self::HostNmi => "a host NMI".into(),
            Self::Throttled => format!("the host holding the vCPU back: {name}"),
            Self::GuestTask => format!("guest task {name}"),
            Self::GuestIrq => format!("guest interrupt {name}"),
            Self::Guest if name.is(Term::OwnWork) => "the thread's own work".into(),
            Self::Guest => format!("the guest itself, in {name}"),
            Self::Hardware => format!("firmware: {name}"),
            Self::Unknown => format!("time with no known cause ({name})"),
        };
        match detail {
            Some(detail) => format!("{subject} ({detail})"),
            None => subject,
        }
    }
}
