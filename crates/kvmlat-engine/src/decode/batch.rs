//! Decoding as a stage of its own, which a driver can give to the thread that reads.
//!
//! The stage has its own copy of the names. A batch carries the names that are new in it, so the engine's copy follows.

use std::ops::Range;

use tracedat::{Gap, Item};

use super::decoder::Decoder;
use super::event::Event;
use super::names::{Names, NewNames};

/// One item, with nothing left that depends on the reader's memory.
#[derive(Debug)]
pub(crate) enum Decoded {
    /// `id` is that of its format, and `bytes` is the place in its batch of what comes beside it.
    Event {
        stream: u16,
        id: u16,
        event: Event,
        bytes: Range<u32>,
    },
    Gap(Gap),
}

/// Consecutive items that have been decoded. Its memory can be used again.
#[derive(Debug, Default)]
pub struct Batch {
    items: Vec<Decoded>,
    bytes: Vec<u8>,
    names: NewNames,
}

impl Batch {
    pub(crate) fn decoded(&self) -> &[Decoded] {
        &self.items
    }

    #[inline]
    pub(crate) fn bytes(&self, place: &Range<u32>) -> &[u8] {
        &self.bytes[place.start as usize..place.end as usize]
    }

    pub(crate) fn names(&self) -> &NewNames {
        &self.names
    }
}

/// Decodes the items of all streams for one engine, which must get every batch in order.
pub struct BatchDecoder {
    by_stream: Vec<Decoder>,
    names: Names,
    /// The names that the engine had from the start, or has been sent.
    shared_names: usize,
    filling: Batch,
}

impl BatchDecoder {
    pub(crate) fn new(by_stream: Vec<Decoder>, names: Names) -> Self {
        Self { by_stream, shared_names: names.logged(), names, filling: Batch::default() }
    }

    /// Adds the next event or gap to the batch that is being filled.
    #[inline]
    pub fn push(&mut self, item: &Item<'_>) {
        let batch = &mut self.filling;
        match item {
            Item::Record(record) => {
                let Some((event, bytes)) = self.by_stream[record.stream].decode(record, &mut self.names) else {
                    return;
                };
                let start = batch.bytes.len() as u32;
                if !bytes.is_empty() {
                    batch.bytes.extend_from_slice(bytes);
                }
                let bytes = start..batch.bytes.len() as u32;
                batch.items.push(Decoded::Event { stream: record.stream as u16, id: record.id, event, bytes });
            }
            Item::Gap(gap) => batch.items.push(Decoded::Gap(*gap)),
        }
    }

    /// Gives the batch that was being filled, and goes on in the memory of `spent`.
    pub fn take(&mut self, mut spent: Batch) -> Batch {
        spent.items.clear();
        spent.bytes.clear();
        self.filling.names = self.names.logged_since(self.shared_names);
        self.shared_names = self.names.logged();
        std::mem::replace(&mut self.filling, spent)
    }
}
