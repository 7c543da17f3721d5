//! What the user sees while a recording runs: its messages, and one line that is kept current on a terminal.

use std::cell::Cell;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use kvmlat_record::{Observer, Progress, Request, size};
use kvmlat_units::{self as units, clock};

use crate::terminal;

/// Shows a recording on stderr.
pub struct Console {
    limit: Option<Duration>,
    shows_progress: bool,
    /// The second of the recording that the progress line shows.
    shown_second: Cell<Option<u64>>,
}

impl Console {
    /// The console for a recording of `request`.
    pub fn new(request: &Request) -> Self {
        // A command after `--` has the terminal to itself.
        let shows_progress = io::stderr().is_terminal() && request.workload.is_empty();
        Self { limit: request.duration, shows_progress, shown_second: Cell::new(None) }
    }
}

impl Observer for Console {
    fn tell(&self, message: &str) {
        terminal::warn(message);
    }

    /// Redraws the line, once a second.
    fn progress(&self, Progress { elapsed, bytes, worst_ns }: Progress) {
        if !self.shows_progress || self.shown_second.get() == Some(elapsed.as_secs()) {
            return;
        }
        self.shown_second.set(Some(elapsed.as_secs()));
        let limit = self.limit.map(|limit| format!(" of {}", clock(limit))).unwrap_or_default();
        let read = if bytes > 0 { format!(", {} read", size::show(bytes)) } else { String::new() };
        let worst = worst_ns.map(|ns| format!(", worst {}", units::duration(ns))).unwrap_or_default();
        // The cursor goes back, so that a warning overwrites the line.
        let _ = write!(io::stderr(), "\x1b[K  {}{limit}{read}{worst}\r", clock(elapsed));
    }

    fn progress_ends(&self) {
        if self.shows_progress {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}
