//! The stages before the engine: reading, merging and decoding. They can have a thread of their own.
//!
//! The batches are the same with that thread and without it.

use std::ops::ControlFlow;
use std::sync::mpsc::{channel, sync_channel};
use std::thread;

use kvmlat_engine::{Batch, BatchDecoder, Seen};
use tracedat::{Reader, Totals};

/// Enough that handing a batch to another thread costs little, and few enough to stay in the cache.
const BATCH_ITEMS: usize = 2_048;
/// The batches that may wait for the engine.
const AHEAD: usize = 16;

/// Takes a batch and the bytes of the files that have been read, and says whether to go on.
type Taker<'a> = dyn FnMut(&Batch, u64) -> ControlFlow<()> + 'a;

/// The decoded items of a recording.
pub(crate) struct Batches {
    reader: Reader,
    decoder: BatchDecoder,
    /// How many more batches may be read.
    left: u64,
    has_ended: bool,
}

impl Batches {
    /// Reads at most `most` batches.
    pub fn new(reader: Reader, decoder: BatchDecoder, most: u64) -> Self {
        Self { reader, decoder, left: most, has_ended: false }
    }

    /// Gives each batch to `take`. With `reads_ahead`, another thread makes them meanwhile, if the system has one.
    pub fn hand_out(&mut self, reads_ahead: bool, take: &mut Taker<'_>) -> Seen {
        let from_thread = if reads_ahead { self.hand_out_from_thread(take) } else { None };
        let flow = from_thread.unwrap_or_else(|| self.hand_out_here(take));
        if flow.is_continue() && self.has_ended { Seen::Everything } else { Seen::TheStart }
    }

    /// What has been met so far in the stream of this index.
    pub fn totals(&self, stream: usize) -> Totals {
        self.reader.totals(stream)
    }

    fn hand_out_here(&mut self, take: &mut Taker<'_>) -> ControlFlow<()> {
        let mut spent = Batch::default();
        while let Some(batch) = self.next(spent) {
            take(&batch, self.reader.bytes_read())?;
            spent = batch;
        }
        ControlFlow::Continue(())
    }

    /// `None` if no thread can be had. A panic of the thread is passed on, so that it cannot pass for the trace's end.
    fn hand_out_from_thread(&mut self, take: &mut Taker<'_>) -> Option<ControlFlow<()>> {
        let (deliver, filled) = sync_channel(AHEAD);
        let (give_back, spent) = channel();
        let read = move || {
            while let Some(batch) = self.next(spent.try_recv().unwrap_or_default()) {
                if deliver.send((batch, self.reader.bytes_read())).is_err() {
                    break;
                }
            }
        };
        thread::scope(|scope| {
            thread::Builder::new().name("decode".into()).spawn_scoped(scope, read).ok()?;
            Some(filled.into_iter().try_for_each(|(batch, bytes_read)| {
                let flow = take(&batch, bytes_read);
                // The thread has gone once it has delivered the last batch.
                let _ = give_back.send(batch);
                flow
            }))
        })
    }

    /// The next batch. The one after it will use the memory of `spent`.
    fn next(&mut self, spent: Batch) -> Option<Batch> {
        if self.has_ended || self.left == 0 {
            return None;
        }
        self.left -= 1;
        for _ in 0..BATCH_ITEMS {
            let Some(item) = self.reader.next() else {
                self.has_ended = true;
                break;
            };
            self.decoder.push(&item);
        }
        Some(self.decoder.take(spent))
    }
}
