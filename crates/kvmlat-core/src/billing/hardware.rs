//! Firmware stalls, on the evidence of the hwlat tracer.
//!
//! An SMI stops all CPUs, so the tracer sees it from any of them. But it logs only the longest gap
//! of each sampling window, at the window's end, so a sample has a length and no exact time. It
//! explains a stretch without events that falls in its window and has about its length, once.

use std::collections::VecDeque;

use super::{Owner, Piece};
use crate::events::Name;
use crate::report::Kind;

/// Samples kept while they wait for a spike.
const MAX_SAMPLES: usize = 4_096;
/// The tracer rounds to microseconds, and the stretch holds a little ordinary work too.
const SLACK_NS: i64 = 5_000;

#[derive(Debug, Default)]
pub(crate) struct Hwlat {
    /// When each sample was logged, and its length.
    samples: VecDeque<(i64, i64)>,
}

impl Hwlat {
    /// The tracer's default window. Bills wait this long for a sample where the tracer runs.
    pub const WINDOW_NS: i64 = 1_000_000_000;

    pub fn add(&mut self, logged: i64, ns: i64) {
        if self.samples.len() == MAX_SAMPLES {
            self.samples.pop_front();
        }
        self.samples.push_back((logged, ns));
    }

    /// Gives the longest piece that nothing else explains to the hardware, if a sample fits it.
    pub fn claim(&mut self, pieces: &mut Vec<Piece>) {
        let unexplained = |(_, piece): &(usize, &Piece)| {
            piece.owner.host_cpu.is_some()
                && matches!(piece.owner.kind, Kind::Guest | Kind::Unknown | Kind::HaltWakeup | Kind::Exit)
        };
        let longest = pieces.iter().enumerate().filter(unexplained).max_by_key(|(_, piece)| piece.end - piece.start);
        let Some((index, &piece)) = longest else { return };
        let length = piece.end - piece.start;
        // The stall may have begun before the deadline, so the piece can be the shorter.
        let fits = |&(logged, ns): &(i64, i64)| {
            let shortest = if logged <= piece.end + SLACK_NS * 10 { SLACK_NS } else { ns / 2 };
            (piece.end - SLACK_NS..piece.end + Self::WINDOW_NS).contains(&logged)
                && (shortest..=ns + ns / 10 + SLACK_NS).contains(&length)
        };
        let Some((_, ns)) = self.samples.iter().position(fits).and_then(|sample| self.samples.remove(sample)) else {
            return;
        };
        let end = piece.end.min(piece.start + ns);
        pieces[index] = Piece {
            end,
            owner: Owner { kind: Kind::Hardware, name: Name::HWLAT, detail: Name::NONE, ..piece.owner },
            ..piece
        };
        if end < piece.end {
            pieces.insert(index + 1, Piece { start: end, ..piece });
        }
    }
}
