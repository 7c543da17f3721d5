//! The scout, the parts that count, and when one part hands over to the next.

use kvmlat_engine::{Calibration, Interval, SelectionError, Snapshot};
use kvmlat_model::rows::Discard;
use tracedat::{Damage, Item};

use super::history::{Chunk, History, exceeds};
use super::part::{Part, Row, Rows};
use super::scout::Scout;
use super::source::Source;

const SECOND: i64 = 1_000_000_000;
/// How far the scout is ahead, and the most memory that those events may take.
const LEAD: (i64, usize) = (SECOND * 3 / 4, 16 << 20);
/// The same for the events that are kept after they were counted. A bill looks back a second.
const KEPT: (i64, usize) = (SECOND * 3 / 2, 24 << 20);
/// How long a part reads on after its window, for the delays that began in it.
const OVERLAP_NS: i64 = SECOND * 3 / 2;
/// A part lasts at least this long, unless the headline changes.
const SHORTEST_PART_NS: i64 = 4 * SECOND;
/// It lasts at most this long, which also renews the small tables that nobody asks about.
const LONGEST_PART_NS: i64 = 3_600 * SECOND;
/// A timer that fires early is counted a little before its deadline. So a window ends this far after the last event.
const EARLY_NS: i64 = 1_000_000;

/// Takes what a pipeline has found.
pub trait Output {
    /// Results of one engine, whose VMs have these `names`. `history` still holds their events.
    fn rows(&mut self, source: &Source, history: &History, names: &[String], rows: &mut Vec<(usize, Row)>);
    /// The figures of a part that has ended, and the `span` that they are of.
    fn part(&mut self, source: &Source, span: (i64, i64), snapshot: Result<Snapshot, SelectionError>);
}

/// Where the calibration comes from.
enum Calibrator {
    Known(Calibration),
    Learning(Box<Scout>),
}

impl Calibrator {
    fn calibration(&self) -> &Calibration {
        match self {
            Self::Known(calibration) => calibration,
            Self::Learning(scout) => &scout.calibration,
        }
    }

    fn scout(&mut self) -> Option<&mut Scout> {
        match self {
            Self::Known(_) => None,
            Self::Learning(scout) => Some(scout),
        }
    }

    fn is_stale(&self) -> bool {
        matches!(self, Self::Learning(scout) if scout.is_stale)
    }
}

pub struct Pipeline {
    pub source: Source,
    until_ns: i64,
    filling: Chunk,
    history: History,
    /// The memory of a chunk that has left the history.
    spare: Option<Chunk>,
    calibrator: Calibrator,
    /// The part that counts now is the last.
    parts: Vec<Part>,
    /// The time that the last part has read.
    age_ns: i64,
    /// The time of the latest event that was counted.
    counted_ns: Option<i64>,
    rows: Rows,
}

impl Pipeline {
    pub fn new(source: Source) -> Self {
        let history = History::default();
        let learn = || Box::new(Scout::new(&source.setup, &Calibration::draft(&source.setup), &history));
        let calibrator = source.calibration.clone().map_or_else(|| Calibrator::Learning(learn()), Calibrator::Known);
        Self {
            source,
            until_ns: i64::MAX,
            filling: Chunk::default(),
            history,
            spare: None,
            calibrator,
            parts: Vec::new(),
            age_ns: 0,
            counted_ns: None,
            rows: Rows::default(),
        }
    }

    /// The instant up to which events have been counted.
    pub fn counted_ns(&self) -> Option<i64> {
        self.counted_ns.map(|ns| ns.min(self.until_ns))
    }

    /// How much earlier than its limit the events have ended.
    pub fn shortfall_ns(&self) -> i64 {
        self.until_ns.saturating_sub(self.counted_ns().unwrap_or(i64::MIN))
    }

    #[inline]
    pub fn push(&mut self, item: &Item<'_>, output: &mut dyn Output) {
        if self.filling.ends_before(item) {
            self.close_chunk();
            while exceeds(&self.history.waiting, LEAD.0, LEAD.1) {
                self.count_chunk(output);
            }
        }
        self.filling.push(item);
    }

    /// Counts nothing from `until_ns` on.
    pub fn limit(&mut self, until_ns: i64) {
        self.until_ns = self.until_ns.min(until_ns);
        for part in &mut self.parts {
            part.end_window(until_ns);
        }
    }

    /// Counts all that is left. `damage` lists, for each stream, what could not be read.
    pub fn finish(&mut self, damage: &[Vec<Damage>], output: &mut dyn Output) {
        self.close_chunk();
        if let Some(scout) = self.calibrator.scout() {
            scout.revise();
        }
        while !self.history.waiting.is_empty() {
            self.count_chunk(output);
        }
        if let Some((scout, part)) = self.calibrator.scout().zip(self.parts.last_mut()) {
            scout.take_view_of(part);
            part.engine.adopt(&scout.calibration);
        }
        while !self.parts.is_empty() {
            self.end_oldest_part(damage, output);
        }
    }

    /// The figures of the parts that have not ended, as far as they have any, each with its span in the run.
    pub fn snapshots(&self) -> impl Iterator<Item = (Snapshot, (i64, i64))> {
        let snapshot = |part: &Part| part.snapshot(self.source.only_vm.as_deref()).ok();
        self.parts.iter().filter_map(move |part| Some((snapshot(part)?, self.source.in_run(self.span_of(part)))))
    }

    fn span_of(&self, part: &Part) -> (i64, i64) {
        (part.window.from, part.window.until.min(self.counted_ns.unwrap_or(i64::MIN)))
    }

    fn close_chunk(&mut self) {
        let next = self.spare.take().map_or_else(|| self.filling.successor(), Chunk::emptied);
        let chunk = std::mem::replace(&mut self.filling, next);
        if let Some(scout) = self.calibrator.scout() {
            scout.read(&chunk);
        }
        self.history.waiting.push_back(chunk);
    }

    fn count_chunk(&mut self, output: &mut dyn Output) {
        let has_other_series = |part: &Part| self.calibrator.calibration().changes_series_of(part.engine.calibration());
        if self.needs_renewal() {
            self.renew_scout();
            self.start_part();
        } else if self.parts.last().is_none_or(has_other_series) {
            self.start_part();
        }
        let Some(chunk) = self.history.waiting.pop_front() else { return };
        let can_renew = self.can_renew();
        if let Some((scout, part)) = self.calibrator.scout().zip(self.parts.last_mut()) {
            part.engine.adopt(&scout.calibration);
            // Only new engines can end a rest.
            if can_renew {
                scout.rest_if_steady();
            }
        }
        let now_ns = chunk.last_ns().or(self.counted_ns);
        // The clocks of files that do not line up jump from one to the other.
        self.age_ns +=
            now_ns.zip(self.counted_ns).map_or(0, |(now, before)| now.saturating_sub(before).clamp(0, SECOND));
        self.counted_ns = self.counted_ns.max(now_ns);
        self.history.counted.push_back(chunk);
        let chunk = &self.history.counted[self.history.counted.len() - 1];
        for part in &mut self.parts {
            part.read(chunk, &mut self.rows);
            output.rows(&self.source, &self.history, &part.engine.calibration().vm_names(), &mut self.rows.0);
        }
        if let Some((scout, part)) = self.calibrator.scout().zip(self.parts.last()) {
            scout.follow(part, chunk);
        }
        while self.parts.len() > 1
            && self.counted_ns.is_some_and(|ns| ns.saturating_sub(self.parts[0].window.until) >= OVERLAP_NS)
        {
            self.end_oldest_part(&[], output);
        }
        while exceeds(&self.history.counted, KEPT.0, KEPT.1) {
            self.spare = self.history.counted.pop_front();
        }
    }

    fn needs_renewal(&self) -> bool {
        let is_stale = self.calibrator.is_stale();
        let Some(part) = self.parts.last() else { return is_stale };
        self.can_renew() && (is_stale || self.age_ns >= LONGEST_PART_NS || part.engine.is_crowded())
    }

    /// Whether a new part could take over now.
    fn can_renew(&self) -> bool {
        let setup = &self.source.setup;
        let has_one_clock =
            setup.host.iter().chain(&setup.guests).all(|input| input.timing.is_timed() && input.misalignment.is_none());
        let has_time_left = self.counted_ns.is_some_and(|ns| ns.saturating_add(OVERLAP_NS) < self.until_ns);
        has_one_clock && has_time_left && self.age_ns >= SHORTEST_PART_NS
    }

    fn start_part(&mut self) {
        let from = self.counted_ns.map_or(i64::MIN, |ns| ns.saturating_add(EARLY_NS)).max(self.source.since_ns);

        for part in &mut self.parts {
            part.end_window(from);
        }
        let mut part =
            Part::new(&self.source.setup, self.calibrator.calibration(), Interval { from, until: self.until_ns });
        for chunk in &self.history.counted {
            part.read(chunk, &mut Discard);
        }
        self.parts.push(part);
        self.age_ns = 0;
    }

    /// The scout's tables fill too, and it must see the events as the new part will.
    fn renew_scout(&mut self) {
        let Some(scout) = self.calibrator.scout() else { return };
        *scout = Scout::new(&self.source.setup, &scout.calibration, &self.history);
        scout.revise();
    }

    fn end_oldest_part(&mut self, damage: &[Vec<Damage>], output: &mut dyn Output) {
        let mut part = self.parts.remove(0);
        part.finish(damage, &mut self.rows);
        output.rows(&self.source, &self.history, &part.engine.calibration().vm_names(), &mut self.rows.0);
        output.part(&self.source, self.span_of(&part), part.snapshot(self.source.only_vm.as_deref()));
    }
}
