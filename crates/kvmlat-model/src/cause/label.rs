//! The name or the detail of a cause.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};

use super::access::Access;
use super::term::Term;

const BEHIND: &str = "waited behind ";

/// A name or a detail. JSON holds it as the words that it displays as.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", from = "String")]
pub enum Label {
    /// The kernel's own name for a task, a function, an interrupt or an exit reason. It can be any text.
    Kernel(String),
    /// A term of kvmlat's own.
    Term(Term),
    /// The number of a device's interrupt.
    Irq(u64),
    /// What an exit was about.
    Access(Access),
    /// The task or interrupt that kept the CPU from the thread that relays a guest's timer.
    Behind(String),
    /// The task that the host ran while it held a vCPU back.
    RanInstead {
        /// Its name.
        task: String,
        /// Its work function, if it is a kworker.
        work: Option<String>,
    },
}

impl Label {
    /// The text, if it is a name of the kernel's.
    pub fn kernel_name(&self) -> Option<&str> {
        match self {
            Self::Kernel(name) => Some(name),
            _ => None,
        }
    }

    /// Whether it is this term.
    pub fn is(&self, term: Term) -> bool {
        *self == Self::Term(term)
    }

    /// Whether it names the work that a cycle is for, which is no loss.
    pub fn is_own_work(&self) -> bool {
        self.is(Term::OwnWork)
    }

    /// Whether it names a task or a function that is part of the recording itself.
    pub fn is_recorders(&self) -> bool {
        matches!(self.kernel_name(), Some("trace-cmd" | "kvmlat" | "rb_wake_up_waiters"))
    }
}

impl Default for Label {
    fn default() -> Self {
        Self::Kernel(String::new())
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kernel(name) => f.write_str(name),
            Self::Term(term) => f.write_str(term.as_str()),
            Self::Irq(number) => write!(f, "irq {number}"),
            Self::Access(access) => access.fmt(f),
            Self::Behind(holder) => write!(f, "{BEHIND}{holder}"),
            Self::RanInstead { task, work: None } => write!(f, "ran {task}"),
            Self::RanInstead { task, work: Some(work) } => write!(f, "ran {task}: {work}"),
        }
    }
}

impl From<Term> for Label {
    fn from(term: Term) -> Self {
        Self::Term(term)
    }
}

impl From<Label> for String {
    fn from(label: Label) -> Self {
        label.to_string()
    }
}

/// Reads the words of a stored report back. The label displays as the same words, whatever they are.
impl From<&str> for Label {
    fn from(words: &str) -> Self {
        if let Some(&term) = Term::ALL.iter().find(|term| term.as_str() == words) {
            return Self::Term(term);
        }
        if let Some(access) = Access::from_words(words) {
            return Self::Access(access);
        }
        let irq = words.strip_prefix("irq ").and_then(|number| number.parse().ok()).map(Self::Irq);
        if let Some(irq) = irq.filter(|irq| irq.to_string() == words) {
            return irq;
        }
        match words.strip_prefix("ran ").map(|rest| (rest, rest.rsplit_once(": "))) {
            Some((_, Some((task, work)))) => Self::RanInstead { task: task.into(), work: Some(work.into()) },
            Some((task, None)) => Self::RanInstead { task: task.into(), work: None },
            None => words
                .strip_prefix(BEHIND)
                .map_or_else(|| Self::Kernel(words.into()), |holder| Self::Behind(holder.into())),
        }
    }
}

impl From<String> for Label {
    fn from(words: String) -> Self {
        words.as_str().into()
    }
}

impl JsonSchema for Label {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        String::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        String::json_schema(generator)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_sort_of_label_is_read_back_from_its_words() {
        let accesses = [Access::Fault, Access::Msr(0x80b), Access::Port(0x3f8), Access::Arm64Address(0x900_0000)];
        let others = [
            Label::Irq(142),
            Label::Kernel("irq/142-nvme0q5".into()),
            Label::RanInstead { task: "kworker/4:1".into(), work: Some("igb_watchdog_task".into()) },
            Label::Behind("kubelet".into()),
        ];
        let terms = Term::ALL.iter().map(|&term| Label::Term(term));
        for label in terms.chain(accesses.map(Label::Access)).chain(others) {
            assert_eq!(Label::from(label.to_string()), label);
        }
    }

    #[test]
    fn words_that_only_look_like_a_label_stay_as_they_are() {
        for words in ["irq 007", "irq +7", "port 0x3f8, a later name", "port 0x10000", ""] {
            assert_eq!(Label::from(words), Label::Kernel(words.into()));
        }
    }
}
