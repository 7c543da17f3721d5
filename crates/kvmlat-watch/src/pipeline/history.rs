//! The latest events, in chunks that are freed from the oldest on.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use tracedat::{Gap, Item, Record, Totals};

/// A chunk ends after this much time, or after [`CHUNK_ITEMS`].
const CHUNK_NS: i64 = 250_000_000;
const CHUNK_ITEMS: usize = 16_384;

/// An item without its bytes.
#[derive(Clone, Copy, Default)]
struct Entry {
    ts: i64,
    raw_ts: u64,
    /// Where its payload starts, or for a gap its index.
    start: u32,
    length: u32,
    pid: i32,
    cpu: u32,
    stream: u16,
    instance: u16,
    id: u16,
    flags: u8,
    is_gap: bool,
}

/// Consecutive items.
#[derive(Default)]
pub struct Chunk {
    entries: Vec<Entry>,
    payloads: Vec<u8>,
    gaps: Vec<Gap>,
    /// By stream.
    pub totals: Vec<Totals>,
    /// The time of its first record and of its last.
    span: Option<(i64, i64)>,
}

impl Chunk {
    /// An empty chunk with room for as much as this one holds.
    pub fn successor(&self) -> Self {
        let with_margin = |length: usize| length + length / 16;
        Self {
            entries: Vec::with_capacity(with_margin(self.entries.len())),
            payloads: Vec::with_capacity(with_margin(self.payloads.len())),
            ..Self::default()
        }
    }

    /// An empty chunk in the memory of this one. Over days, chunks of ever new sizes would fragment the heap.
    pub fn emptied(mut self) -> Self {
        self.entries.clear();
        self.payloads.clear();
        Self { entries: self.entries, payloads: self.payloads, ..Self::default() }
    }

    /// How many items it holds.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether `item` belongs into the next chunk.
    #[inline]
    pub fn ends_before(&self, item: &Item<'_>) -> bool {
        let is_later = match (item, self.span) {
            (Item::Record(record), Some((first, _))) => record.ts.saturating_sub(first) >= CHUNK_NS,
            _ => false,
        };
        is_later || self.entries.len() >= CHUNK_ITEMS
    }

    #[inline]
    pub fn push(&mut self, item: &Item<'_>) {
        let record = match item {
            Item::Record(record) => record,
            Item::Gap(gap) => {
                self.entries.push(Entry { start: self.gaps.len() as u32, is_gap: true, ..Entry::default() });
                return self.gaps.push(*gap);
            }
        };
        let &Record { stream, instance, cpu, ts, raw_ts, id, pid, flags, payload } = record;
        let start = self.payloads.len() as u32;
        self.entries.push(Entry {
            ts,
            raw_ts,
            start,
            length: payload.len() as u32,
            pid,
            cpu,
            stream: stream as u16,
            instance,
            id,
            flags,
            is_gap: false,
        });
        self.payloads.extend_from_slice(payload);
        self.span = Some(self.span.map_or((ts, ts), |(first, last)| (first, last.max(ts))));
        if stream >= self.totals.len() {
            self.totals.resize_with(stream + 1, Totals::default);
        }
        let totals = &mut self.totals[stream];
        totals.events += 1;
        totals.first.get_or_insert(ts);
        totals.last = totals.last.max(Some(ts));
    }

    #[inline]
    pub fn items(&self) -> impl Iterator<Item = Item<'_>> {
        self.entries.iter().map(
            |&Entry { ts, raw_ts, start, length, pid, cpu, stream, instance, id, flags, is_gap }| {
                if is_gap {
                    return Item::Gap(self.gaps[start as usize]);
                }
                let payload = &self.payloads[start as usize..][..length as usize];
                Item::Record(Record { stream: stream.into(), instance, cpu, ts, raw_ts, id, pid, flags, payload })
            },
        )
    }

    pub fn last_ns(&self) -> Option<i64> {
        self.span.map(|(_, last)| last)
    }

    fn bytes(&self) -> usize {
        self.entries.len() * size_of::<Entry>() + self.payloads.len()
    }
}

/// The chunks that have been counted and are still kept, and those that wait to be counted.
#[derive(Default)]
pub struct History {
    pub(super) counted: VecDeque<Chunk>,
    pub(super) waiting: VecDeque<Chunk>,
}

impl History {
    /// Every chunk, the oldest first.
    pub(super) fn chunks(&self) -> impl Iterator<Item = &Chunk> {
        self.counted.iter().chain(&self.waiting)
    }

    /// The items of one stream, from every chunk that touches `window`.
    pub fn items(&self, stream: usize, window: RangeInclusive<i64>) -> impl Iterator<Item = Item<'_>> {
        let touches = move |chunk: &&Chunk| {
            chunk.span.is_none_or(|(first, last)| first <= *window.end() && last >= *window.start())
        };
        self.chunks().filter(touches).flat_map(Chunk::items).filter(move |item| match item {
            Item::Record(record) => record.stream == stream,
            Item::Gap(gap) => gap.stream == stream,
        })
    }
}

/// Whether `chunks` hold more than `ns` of time even without the oldest, or more than `bytes`.
pub fn exceeds(chunks: &VecDeque<Chunk>, ns: i64, bytes: usize) -> bool {
    let oldest = chunks.front().and_then(Chunk::last_ns);
    let newest = chunks.iter().rev().find_map(Chunk::last_ns);
    let is_long = oldest.zip(newest).is_some_and(|(oldest, newest)| newest.saturating_sub(oldest) >= ns);
    is_long || chunks.iter().map(Chunk::bytes).sum::<usize>() > bytes
}
