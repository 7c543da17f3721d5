//! Prints the lines of a live watch from a thread of its own.
//!
//! A reader can stall, as `less` or a terminal after Ctrl-S does. The watch must go on meanwhile, because it alone frees
//! the pages that trace-cmd keeps writing.

use std::io::Write;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;

use kvmlat_units::counted;

use crate::terminal;

/// The lines that may wait. Further ones are dropped.
const QUEUE: usize = 8_192;

pub enum Line {
    /// For stdout.
    Result(String),
    /// For stderr.
    Message(String),
}

impl Line {
    /// A reader that has gone, or a full disk under the log, does not end a run of days.
    pub fn print(self) {
        match self {
            Self::Result(line) => drop(writeln!(std::io::stdout(), "{line}")),
            Self::Message(message) => terminal::warn(&message),
        }
    }
}

pub struct Printer {
    lines: SyncSender<Line>,
    worker: JoinHandle<()>,
    dropped: u64,
}

impl Printer {
    pub fn start() -> Self {
        let (lines, waiting) = sync_channel(QUEUE);
        Self { lines, worker: std::thread::spawn(move || waiting.into_iter().for_each(Line::print)), dropped: 0 }
    }

    /// Queues a line, and never waits.
    pub fn print(&mut self, line: Line) {
        self.dropped += u64::from(self.lines.try_send(line).is_err());
    }

    /// Waits for the lines that are left.
    pub fn finish(self) {
        drop(self.lines);
        let _ = self.worker.join();
        if self.dropped > 0 {
            let lines = counted(self.dropped, "line");
            terminal::warn(&format!("the output was not read in time, and lacks {lines}; the run's figures are whole"));
        }
    }
}
