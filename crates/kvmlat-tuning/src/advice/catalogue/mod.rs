//! The known causes of late ticks. To add one, write an [`Entry`] with its signs and remedies in its group, and
//! regenerate docs/causes.md as its test says. A remedy that changes a setting of the host names it with `sets`.

mod beyond;
mod common;
mod delivery;
mod emulation;
mod interrupts;
mod tasks;

use std::cmp::Reverse;

pub use common::{GROUNDWORK, RAISE_VCPU};

use super::case::Case;
use super::entry::Entry;

/// Entries under one heading of the docs.
pub struct Group {
    #[cfg_attr(not(test), expect(dead_code, reason = "only the docs show it"))]
    pub heading: &'static str,
    pub entries: &'static [Entry],
}

pub const GROUPS: &[Group] = &[
    Group { heading: "Another task takes the CPU", entries: tasks::ENTRIES },
    Group { heading: "Host interrupts", entries: interrupts::ENTRIES },
    Group { heading: "Timer and interrupt delivery", entries: delivery::ENTRIES },
    Group { heading: "Memory and emulation", entries: emulation::ENTRIES },
    Group { heading: "The guest, the hardware and the unexplained", entries: beyond::ENTRIES },
];

pub fn entries() -> impl Iterator<Item = &'static Entry> {
    GROUPS.iter().flat_map(|group| group.entries)
}

pub fn by_id(id: &str) -> Option<&'static Entry> {
    entries().find(|entry| entry.id == id)
}

/// The entry whose signature describes the cause most exactly.
pub fn identify(case: &Case) -> &'static Entry {
    let cause = case.cause;
    if cause.recorder {
        return &tasks::RECORDER;
    }
    if let Some(shown) = entries().find(|entry| entry.pattern.is_some_and(|(_, is_shown)| is_shown(case))) {
        return shown;
    }
    let signs = entries().flat_map(|entry| entry.signs.iter().map(move |sign| (entry, sign)));
    let best =
        signs.filter_map(|(entry, sign)| Some((entry, sign.exactness(cause)?))).min_by_key(|&(_, key)| Reverse(key));
    best.map_or(&beyond::UNEXPLAINED, |(entry, _)| entry)
}
