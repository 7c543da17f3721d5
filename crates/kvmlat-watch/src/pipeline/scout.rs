//! Works out the calibration of a live stream, a moment ahead of the engine that counts.
//!
//! That takes a second engine, which doubles the work. So once nothing has changed for long, the scout rests, and only
//! a lookout reads ahead. When that sees a thread which could change the headline, both engines start anew.

use kvmlat_engine::{Calibration, Interval, Lookout, Seen, Setup};
use kvmlat_model::rows::Discard;
use tracedat::Item;

use super::history::{Chunk, History};
use super::part::Part;

/// How often the calibration is revised.
const REVISION_NS: i64 = 200_000_000;
/// The scout rests after this many items without a change. A guest's agent sends several times in so many, which
/// shows its interrupt.
const STEADY_ITEMS: usize = 2_000_000;

pub struct Scout {
    /// Absent while the scout rests.
    ahead: Option<Part>,
    lookout: Lookout,
    /// The best calibration so far, and when it was last revised.
    pub calibration: Calibration,
    revised_ns: i64,
    /// The items since the calibration changed, or a new thread was seen.
    steady_items: usize,
    /// Whether it has learnt something that only new engines can make use of.
    pub is_stale: bool,
}

impl Scout {
    /// A scout that has read `history`, starting from `calibration`.
    pub fn new(setup: &Setup, calibration: &Calibration, history: &History) -> Self {
        let mut ahead = Part::new(setup, calibration, Interval::ALL);
        let mut lookout = Lookout::new(setup);
        for chunk in history.chunks() {
            ahead.read(chunk, &mut Discard);
            has_new_thread(&mut lookout, chunk);
        }
        let calibration = calibration.clone();
        Self { ahead: Some(ahead), lookout, calibration, revised_ns: i64::MIN, steady_items: 0, is_stale: false }
    }

    /// Reads the newest chunk.
    pub fn read(&mut self, chunk: &Chunk) {
        let is_news = has_new_thread(&mut self.lookout, chunk);
        self.steady_items = if is_news { 0 } else { self.steady_items + chunk.len() };
        let Some(ahead) = &mut self.ahead else {
            self.is_stale |= is_news;
            return;
        };
        ahead.read(chunk, &mut Discard);
        if self.is_due(chunk) {
            self.revise();
        }
    }

    /// Revises the calibration by what it has read, unless it rests.
    pub fn revise(&mut self) {
        let Some(ahead) = &mut self.ahead else { return };
        let revised = ahead.engine.revised_calibration(Seen::TheStart);
        if revised.changes_results_of(&self.calibration) {
            self.steady_items = 0;
        }
        self.is_stale |= revised.changes_ticks_of(ahead.engine.calibration());
        ahead.engine.adopt(&revised);
        self.calibration = revised;
    }

    /// Gives up its engine, if nothing has changed for long, and no thread waits to take over the headline.
    pub fn rest_if_steady(&mut self) {
        let is_steady = self.ahead.is_some() && self.steady_items >= STEADY_ITEMS && !self.is_stale;
        if is_steady && !self.lookout.knows_waiting_thread(&self.calibration) {
            self.ahead = None;
        }
    }

    /// Notes that the engine which counts has read `chunk`. While the scout rests, that engine's view stands for its own.
    pub fn follow(&mut self, counting: &Part, chunk: &Chunk) {
        if self.ahead.is_none() && self.is_due(chunk) {
            self.take_view_of(counting);
        }
    }

    /// The same at any time.
    pub fn take_view_of(&mut self, counting: &Part) {
        if self.ahead.is_none() {
            let revised = counting.engine.revised_calibration(Seen::TheStart);
            self.is_stale |= revised.changes_results_of(&self.calibration);
            self.calibration = revised;
        }
    }

    /// Whether a revision should follow `chunk`. The time to the next then counts from there.
    fn is_due(&mut self, chunk: &Chunk) -> bool {
        let now_ns = chunk.last_ns().unwrap_or(self.revised_ns);
        let is_due = now_ns.saturating_sub(self.revised_ns) >= REVISION_NS;
        if is_due {
            self.revised_ns = now_ns;
        }
        is_due
    }
}

fn has_new_thread(lookout: &mut Lookout, chunk: &Chunk) -> bool {
    let mut is_news = false;
    for item in chunk.items() {
        if let Item::Record(record) = item {
            is_news |= lookout.sees_new_thread(&record);
        }
    }
    is_news
}
