//! Which events were switched on.
//!
//! `trace-cmd record` saves the formats of the events that it enabled, so a format says that its
//! event would have been logged. `trace-cmd extract` saves every format that the kernel has, and a
//! text trace shows only what happened. For those, and for an event that was filtered away, the
//! events themselves must tell.

use std::sync::Arc;

use kvmlat_model::events::{KernelEvent, Purpose};
use tracedat::Format;

use crate::headers::Headers;

/// An event that never occurs, although its partner does this often, was not switched on.
const TELLING_COUNT: u64 = 2;

pub(crate) struct Recorded {
    headers: Arc<dyn Headers>,
    /// The ids of the formats whose events an earlier pass has found to be off.
    off: Vec<u16>,
    /// By id, the events that were decoded.
    counts: Vec<u64>,
}

impl Recorded {
    pub fn new(headers: Arc<dyn Headers>, off: &[u16]) -> Self {
        let ids = headers.formats().iter().map(|format| usize::from(format.id) + 1).max().unwrap_or(0);
        Self { headers, off: off.into(), counts: vec![0; ids] }
    }

    #[inline]
    pub fn count(&mut self, id: u16) {
        self.counts[usize::from(id)] += 1;
    }

    /// How many events were decoded.
    pub fn decoded(&self) -> u64 {
        self.counts.iter().sum()
    }

    fn occurrences(&self, format: &Format) -> u64 {
        self.counts[usize::from(format.id)]
    }

    /// Whether the file has the event's format, and nothing speaks against the event having been on.
    pub fn may_have(&self, event: KernelEvent) -> bool {
        self.may_have_named(event.system(), event.name())
    }

    /// The same for one member of a family of events.
    pub(super) fn may_have_named(&self, system: &str, name: &str) -> bool {
        self.headers.formats().find(system, name).is_some_and(|format| !self.off.contains(&format.id))
    }

    pub fn format(&self, event: KernelEvent) -> Option<&Format> {
        self.headers.formats().find(event.system(), event.name())
    }

    /// Whether the file has the format of any event with this purpose.
    pub fn may_have_any(&self, purpose: Purpose) -> bool {
        let mut events =
            self.headers.formats().iter().filter_map(|format| KernelEvent::find(&format.system, &format.name));
        events.any(|event| event.purpose() == purpose)
    }

    /// Whether the file has the formats of just the events that were on.
    pub fn formats_tell(&self) -> bool {
        let formats = self.headers.formats();
        // No latency recording asks for both of these, and every kernel has them.
        let lists_all = formats.find("signal", "signal_deliver").and(formats.find("task", "task_rename")).is_some();
        !lists_all && self.headers.meta().text.is_none()
    }

    /// Whether these events, which people enable together, are known to have been on.
    pub fn surely_has(&self, events: &[KernelEvent]) -> bool {
        if self.formats_tell() {
            events.iter().all(|&event| self.may_have(event))
        } else {
            events.iter().filter_map(|&event| self.format(event)).any(|format| self.occurrences(format) > 0)
        }
    }

    /// The ids of the formats whose events must have been off, by the events so far.
    pub fn found_off(&self) -> Vec<u16> {
        let formats = self.headers.formats();
        let partner = |format: &Format| match KernelEvent::find(&format.system, &format.name) {
            Some(KernelEvent::KvmEntry) => self.format(KernelEvent::KvmExit),
            Some(KernelEvent::SchedWaking) => self.format(KernelEvent::SchedSwitch),
            _ => formats.find(&format.system, &format!("{}_entry", format.name.strip_suffix("_exit")?)),
        };
        let is_off = |format: &&Format| {
            self.occurrences(format) == 0
                && (self.off.contains(&format.id)
                    || partner(format).is_some_and(|partner| self.occurrences(partner) >= TELLING_COUNT))
        };
        formats.iter().filter(is_off).map(|format| format.id).collect()
    }
}
