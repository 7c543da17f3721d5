//! The series. Each is one kind of delay: a span of time that someone waited through.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The side of the virtualisation boundary that a trace shows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The machine that runs KVM.
    #[default]
    Host,
    /// A virtual machine, or any system whose trace has no KVM events.
    Guest,
}

/// Where a delay begins and ends.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Series {
    /// When the woken guest thread runs.
    Thread,
    /// At the guest's timer interrupt.
    #[default]
    Irq,
    /// At the `kvm_entry` that delivers the interrupt. A lower bound, from host events alone.
    Entry,
    /// From when a vCPU that has work leaves its guest, or is woken, until it makes progress there again.
    Stall,
    /// From a thread's deadline until its next sleep.
    Cycle,
    /// From a device's interrupt until the guest's handler, or until the thread that it wakes.
    Device,
}

/// All that the rest of kvmlat knows about a series. Only its detector knows more.
#[derive(Debug, Clone, Copy)]
pub struct SeriesFacts {
    /// Its name in JSON, in tables and after `--series`.
    pub name: &'static str,
    /// The trace in which its delays are measured.
    pub measured_in: Role,
    /// Whether its delays can belong to a guest thread. If not, each belongs to a vCPU.
    pub has_threads: bool,
    /// Whether its delays begin at a timer's deadlines, so that they have a period and can be missed.
    pub has_deadlines: bool,
    /// Whether one of its delays is said to be "late". If not, it is "long".
    pub is_lateness: bool,
    /// What one of its delays is called, fit to follow a number.
    pub noun: &'static str,
    /// The same where the series is clear.
    pub short_noun: &'static str,
    /// Where its delays begin and end, fit to follow "from".
    pub extent: &'static str,
    /// What to tell a user who has asked for it in a recording that lacks it.
    pub if_missing: &'static str,
    /// What a report on it is about.
    pub topic: &'static str,
    /// What the size of one delay is called.
    pub quantity: &'static str,
    /// The title of its chart over time.
    pub over_time: &'static str,
    /// The instant at which a delay begins, fit to follow "the".
    pub origin: &'static str,
    /// What a delay did at that instant, fit to follow "it".
    pub began: &'static str,
    /// The labels for the start and the end of a delay on a timeline.
    pub ends: [&'static str; 2],
    /// One delay in a sentence: who waited unless that is a named task, the words before its length, and those before
    /// its start.
    pub sentence: [&'static str; 3],
}

const THREAD: SeriesFacts = SeriesFacts {
    name: "thread",
    measured_in: Role::Guest,
    has_threads: true,
    has_deadlines: true,
    is_lateness: true,
    noun: "wake-up",
    short_noun: "tick",
    extent: "each deadline until the thread runs",
    if_missing: "no latency tester such as cyclictest ran, so name a thread with --task",
    topic: "Timer latency",
    quantity: "Latency",
    over_time: "Latency over time",
    origin: "deadline",
    began: "was due",
    ends: ["due", "delivered"],
    sentence: ["the thread", "woke", "after its deadline at"],
};

const IRQ: SeriesFacts = SeriesFacts {
    name: "irq",
    has_threads: false,
    noun: "timer interrupt",
    extent: "each deadline to the guest's timer interrupt",
    if_missing: "the recording has no such ticks; leave the flag out to see what it has",
    sentence: ["the timer interrupt", "came", "after its deadline at"],
    ..THREAD
};

const ENTRY: SeriesFacts = SeriesFacts {
    name: "entry",
    measured_in: Role::Host,
    noun: "tick",
    extent: "each deadline to the kvm_entry that delivers the interrupt, which is a lower bound",
    sentence: ["KVM", "delivered the tick", "after its deadline at"],
    ..IRQ
};

const STALL: SeriesFacts = SeriesFacts {
    name: "stall",
    measured_in: Role::Host,
    has_threads: false,
    has_deadlines: false,
    is_lateness: false,
    noun: "stall",
    short_noun: "stall",
    extent: "the moment when a busy vCPU stops until it runs again",
    if_missing: "that needs the host's kvm_exit and kvm_entry, with their times",
    topic: "Stalls",
    quantity: "Stall length",
    over_time: "Stalls over time",
    origin: "start of the stall",
    began: "began",
    ends: ["stopped", "resumed"],
    sentence: ["the guest", "stalled for", "at"],
};

const CYCLE: SeriesFacts = SeriesFacts {
    name: "cycle",
    is_lateness: false,
    noun: "cycle",
    short_noun: "cycle",
    extent: "each deadline until the thread sleeps again",
    topic: "Cycle time",
    quantity: "Cycle time",
    over_time: "Cycles over time",
    ends: ["due", "done"],
    sentence: ["the thread", "was done", "after its deadline at"],
    ..THREAD
};

const DEVICE: SeriesFacts = SeriesFacts {
    name: "device",
    has_deadlines: false,
    noun: "device interrupt",
    short_noun: "interrupt",
    extent: "each interrupt of a device to its handler, or to the thread that it wakes",
    if_missing: "that needs the guest's irq_handler_entry, and the host's trace on the same clock",
    topic: "Interrupt latency",
    origin: "interrupt",
    began: "was raised",
    ends: ["raised", "handled"],
    sentence: ["the handler", "ran", "after the interrupt at"],
    ..THREAD
};

impl Series {
    /// Every series, in the order in which a report lists them.
    pub const ALL: [Self; 6] = [Self::Thread, Self::Irq, Self::Entry, Self::Stall, Self::Cycle, Self::Device];

    /// Its row in the table of series.
    #[inline]
    pub const fn facts(self) -> &'static SeriesFacts {
        match self {
            Self::Thread => &THREAD,
            Self::Irq => &IRQ,
            Self::Entry => &ENTRY,
            Self::Stall => &STALL,
            Self::Cycle => &CYCLE,
            Self::Device => &DEVICE,
        }
    }

    /// The name used in JSON and in tables.
    pub fn as_str(self) -> &'static str {
        self.facts().name
    }

    /// Whether its delays are measured in the host's trace, and so need no guest's.
    #[inline]
    pub fn is_hosts(self) -> bool {
        self.facts().measured_in == Role::Host
    }
}

impl std::str::FromStr for Series {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::ALL.into_iter().find(|series| series.as_str() == name).ok_or_else(|| {
            let [others @ .., last] = Self::ALL.map(Self::as_str);
            format!("a trace has no series `{name}`; choose {} or {last}", others.join(", "))
        })
    }
}
