//! Offers each spike to the shelf, and makes the directory follow it.

use std::io;
use std::path::PathBuf;

use super::excerpt::{self, safe_name};
use super::shelf::{Entry, Shelf};
use crate::directory::{self, Writer};
use crate::pipeline::{History, Source};
use crate::status::SpikeNotice;
use crate::tally::lasting_name;

/// An analysis needs some ticks before a spike, to learn the state of both machines.
const TICKS_AROUND: i64 = 10;
/// The least and the most that is kept on each side of a spike.
const MARGIN_NS: (i64, i64) = (10_000_000, 700_000_000);

#[derive(Default)]
pub struct Keeper {
    shelf: Shelf,
    offered: u64,
    /// The size of the latest spike that was encoded, which stands for that of the next.
    usual_bytes: u64,
}

impl Keeper {
    /// How many spikes are kept, and in how many bytes.
    pub fn size(&self) -> (usize, u64) {
        (self.shelf.len(), self.shelf.bytes())
    }

    /// Saves a spike if it is worth its room, and gives its directory. Its ticks are `spacing_ns` apart.
    pub fn offer(
        &mut self,
        notice: &SpikeNotice,
        spacing_ns: i64,
        (source, history): (&Source, &History),
        writer: &Writer,
    ) -> io::Result<Option<PathBuf>> {
        self.offered += 1;
        let spike = &notice.spike;
        let Some(largest) = spike.parts.first() else { return Ok(None) };
        let cause = largest.identity().lasting();
        let mut entry = Entry {
            number: self.offered,
            vm: notice.vm.clone(),
            latency_ns: spike.latency_ns,
            kind: largest.kind,
            first_of: if self.shelf.has_first_of(&notice.vm, &cause) { None } else { Some(cause) },
            bytes: self.usual_bytes.min(writer.room()),
            name: String::new(),
            files: Vec::new(),
        };
        if self.shelf.displaced_by(&entry, writer.room()).is_none() {
            return Ok(None);
        }

        let margin_ns = spacing_ns.saturating_mul(TICKS_AROUND).clamp(MARGIN_NS.0, MARGIN_NS.1);
        let end_ns = spike.due_ns.saturating_add(spike.latency_ns);
        let mut files =
            excerpt::files(source, history, spike.due_ns.saturating_sub(margin_ns)..=end_ns.saturating_add(margin_ns))?;
        files.push(writer.spike_file(notice)?);
        entry.bytes = directory::space_for(&files);
        self.usual_bytes = entry.bytes;
        let Some(displaced) = self.shelf.displaced_by(&entry, writer.room()) else { return Ok(None) };
        for gone in displaced.into_iter().filter_map(|number| self.shelf.remove(number)) {
            writer.remove_spike(&gone.name, &gone.files);
        }
        entry.name = format!(
            "{:06}-{}-{}us-{}",
            entry.number,
            safe_name(&notice.vm),
            spike.latency_ns / 1_000,
            safe_name(&lasting_name(largest))
        );
        let path = writer.add_spike(&entry.name, &files)?;
        entry.files = files.into_iter().map(|(name, _)| name).collect();
        self.shelf.insert(entry);
        Ok(Some(path))
    }
}
