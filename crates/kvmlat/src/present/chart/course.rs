//! Latency over time, thinned while the ticks stream past.
//!
//! Time is cut into columns, which double in width whenever there are too many. A column remembers
//! which latencies occurred in it, and its largest tick exactly. So memory is bounded, and no peak
//! is lost however long the run.

use std::collections::BTreeMap;

use kvmlat_analysis::Analysis;
use kvmlat_model::report::{Cause, QualityCode, Report, Role, Series, Spike, Vm};
use kvmlat_model::rows::{Sink, TickRow};

use super::limit::Limit;
use super::losses;
use super::style::Shape;
use crate::present::series;

const MOST_STROKES_PER_CELL: usize = 8;
const ROWS_PER_DECADE: f64 = 48.0;
/// Rows for up to 13 decades of nanoseconds, in words of 64.
const ROW_WORDS: usize = 10;
/// The causes that get a symbol of their own. The last symbol is for all others.
pub(super) const NAMED_CAUSES: usize = Shape::ALL.len() - 1;

/// How finely time is kept. The value is the largest number of columns.
#[derive(Debug, Clone, Copy)]
pub enum Resolution {
    /// Enough for a picture of fixed size.
    Picture = 800,
    /// Enough to zoom into.
    Page = 4_000,
}

/// The ticks of one column that have the same cause.
#[derive(Debug, Clone, Copy)]
pub(super) struct Cell {
    rows: [u64; ROW_WORDS],
    pub least_ns: i64,
    /// The latency and the deadline of the largest.
    pub peak: (i64, i64),
}

impl Cell {
    fn of(due_ns: i64, latency_ns: i64) -> Self {
        let row = (((latency_ns.max(1) as f64).log10() * ROWS_PER_DECADE) as usize).min(ROW_WORDS * 64 - 1);
        let mut rows = [0; ROW_WORDS];
        rows[row / 64] = 1 << (row % 64);
        Self { rows, least_ns: latency_ns, peak: (latency_ns, due_ns) }
    }

    fn absorb(&mut self, other: &Self) {
        for (word, more) in self.rows.iter_mut().zip(other.rows) {
            *word |= more;
        }
        self.least_ns = self.least_ns.min(other.least_ns);
        self.peak = self.peak.max(other.peak);
    }

    /// The ranges of latency that occurred. Close ones are joined until they are few.
    pub fn ranges(&self) -> Vec<(f64, f64)> {
        let used = (0..ROW_WORDS * 64).filter(|row| self.rows[row / 64] >> (row % 64) & 1 == 1).collect::<Vec<_>>();
        let mut gap = 1;
        while used.chunk_by(|a, b| b - a <= gap).count() > MOST_STROKES_PER_CELL {
            gap *= 2;
        }
        let middle = |row: usize| 10_f64.powf((row as f64 + 0.5) / ROWS_PER_DECADE);
        let ns = |row| middle(row).clamp(self.least_ns as f64, self.peak.0 as f64);
        used.chunk_by(|a, b| b - a <= gap).map(|run| (ns(run[0]), ns(run[run.len() - 1]))).collect()
    }
}

/// The headline series of one VM over time.
#[derive(Debug)]
pub struct Course<'a> {
    pub(super) vm: &'a Vm,
    /// By column and layer. Layer `None` has all ticks; `Some(n)` has the spikes of the nth cause.
    cells: BTreeMap<(i64, Option<usize>), Cell>,
    most_columns: i64,
    /// Columns are `1 << shift` nanoseconds wide.
    shift: u32,
    /// The stretches whose events were lost, by the column in which each starts.
    losses: BTreeMap<i64, (i64, i64)>,
    /// The start of the recording, if it is on the clock of the ticks.
    pub(super) start_ns: Option<i64>,
    pub(super) first_ns: i64,
    pub(super) last_ns: i64,
    /// Whether it was made from the ticks themselves. If not, it has only the spikes that a report lists.
    pub(super) has_every_tick: bool,
}

impl<'a> Course<'a> {
    fn new(vm: &'a Vm, start_ns: Option<i64>, resolution: Resolution) -> Self {
        Self {
            vm,
            cells: BTreeMap::new(),
            most_columns: resolution as i64,
            shift: 0,
            losses: BTreeMap::new(),
            start_ns,
            first_ns: i64::MAX,
            last_ns: i64::MIN,
            has_every_tick: true,
        }
    }

    fn add(&mut self, layer: Option<usize>, due_ns: i64, latency_ns: i64) {
        self.first_ns = self.first_ns.min(due_ns);
        self.last_ns = self.last_ns.max(due_ns);
        while (self.last_ns >> self.shift).saturating_sub(self.first_ns >> self.shift) >= self.most_columns {
            self.shift += 1;
            for ((column, layer), cell) in std::mem::take(&mut self.cells) {
                self.insert(column >> 1, layer, cell);
            }
        }
        self.insert(due_ns >> self.shift, layer, Cell::of(due_ns, latency_ns));
    }

    fn insert(&mut self, column: i64, layer: Option<usize>, cell: Cell) {
        self.cells.entry((column, layer)).and_modify(|old| old.absorb(&cell)).or_insert(cell);
    }

    /// Notes the part of a loss that lies among the ticks, which must all have been added.
    fn lose(&mut self, from_ns: i64, until_ns: i64) {
        let (from_ns, until_ns) = (from_ns.max(self.first_ns), until_ns.min(self.last_ns));
        if from_ns < until_ns {
            let known = self.losses.entry(from_ns >> self.shift).or_insert((from_ns, until_ns));
            *known = (known.0.min(from_ns), known.1.max(until_ns));
        }
    }

    /// The time from the first tick to the last. Where the ticks are gone, the length of the run.
    pub fn length(&self) -> i64 {
        if self.has_every_tick {
            return self.last_ns.saturating_sub(self.first_ns);
        }
        self.vm.coverage.as_ref().map_or(self.vm.headline_duration_ns(), |coverage| coverage.run_ns)
    }

    /// The cells of all ticks, or with a rank those of the spikes of that cause, in time order.
    pub(super) fn cells(&self, layer: Option<usize>) -> impl Iterator<Item = &Cell> {
        self.cells.iter().filter(move |(key, _)| key.1 == layer).map(|(_, cell)| cell)
    }

    /// The stretches in which a delay could have gone unseen. They may overlap.
    pub(super) fn unseen(&self) -> Vec<(i64, i64)> {
        self.losses.values().copied().chain(losses::unvouched(self.vm)).collect()
    }
}

/// The causes that spikes go by. A cause need not be the largest part of a cycle to be its largest loss.
pub(super) fn leading(vm: &Vm) -> impl Iterator<Item = &Cause> {
    let is_cycle = series::of(vm) == Series::Cycle;
    vm.causes.iter().filter(move |cause| if is_cycle { !cause.name.is_own_work() } else { cause.spikes > 0 })
}

/// The layer of `spike`: the rank of its largest loss among the leading causes. One within the limit has none.
pub(super) fn layer_of(vm: &Vm, spike: &Spike) -> Option<usize> {
    if spike.latency_ns <= Limit::of(vm).ns {
        return None;
    }
    let owns = |cause: &Cause| series::largest_loss(spike).is_some_and(|part| part.identity() == cause.identity());
    Some(leading(vm).take(NAMED_CAUSES).position(owns).unwrap_or(NAMED_CAUSES))
}

/// Collects a [`Course`] for each VM of a report, in the report's order.
#[derive(Debug)]
pub struct Courses<'a>(pub Vec<Course<'a>>);

impl<'a> Courses<'a> {
    /// The courses of a recording. This reads it again.
    pub fn read(analysis: &'a Analysis, resolution: Resolution) -> Self {
        let mut courses = Self::new(analysis.report(), resolution);
        analysis.replay(&mut courses);
        for (index, course) in courses.0.iter_mut().enumerate() {
            losses::each_loss(analysis, index, &mut |from_ns, until_ns| course.lose(from_ns, until_ns));
        }
        courses
    }

    /// The courses of a run whose single ticks are gone. Each spans the time that was measured.
    pub fn of_listed_spikes(report: &'a Report, resolution: Resolution) -> Self {
        let mut courses = Self::new(report, resolution);
        for course in &mut courses.0 {
            let vm = course.vm;
            course.has_every_tick = false;
            for measured in vm.coverage.iter().flat_map(|coverage| &coverage.measured) {
                course.first_ns = course.first_ns.min(measured.start_ns);
                course.last_ns = course.last_ns.max(measured.end_ns);
            }
            for spike in &vm.spikes {
                course.add(layer_of(vm, spike), spike.due_ns, spike.latency_ns);
            }
        }
        courses
    }

    /// Empty courses, to be filled by a replay.
    pub fn new(report: &'a Report, resolution: Resolution) -> Self {
        let aligned = report.quality.iter().all(|finding| finding.code != QualityCode::ClockUnaligned);
        let first =
            report.inputs.first().filter(|input| report.inputs.len() == 1 || (aligned && input.role == Role::Host));
        Self(report.vms.iter().map(|vm| Course::new(vm, first.and_then(|input| input.start_ns), resolution)).collect())
    }
}

impl Sink for Courses<'_> {
    fn tick(&mut self, tick: &TickRow<'_>) {
        if tick.headline
            && let Some(course) = self.0.get_mut(tick.vm)
        {
            course.add(None, tick.due_ns, tick.latency_ns);
        }
    }

    fn spike(&mut self, vm: usize, spike: &Spike) {
        if let Some(course) = self.0.get_mut(vm) {
            course.add(layer_of(course.vm, spike), spike.due_ns, spike.latency_ns);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::Layer;
    use super::*;

    #[test]
    fn a_long_run_is_thinned_and_keeps_each_peak_exactly() {
        let vm = Vm { threshold_ns: 50_000, ..Vm::default() };
        let mut course = Course::new(&vm, None, Resolution::Picture);
        let mut peaks = Vec::new();
        for n in 0..200_000 {
            course.add(None, n * 1_000_000, 2_000 + n * 7_919 % 9_000);
            if n % 9_973 == 5 {
                peaks.push((n * 1_000_000, 60_001 + n));
                course.add(Some(NAMED_CAUSES), n * 1_000_000, 60_001 + n);
            }
        }
        assert!(course.cells.len() <= Resolution::Picture as usize + peaks.len());
        let figure = course.figure().unwrap();
        let Some(Layer::Marks(_, _, marks)) = figure.layers.last() else { panic!("marks are in front") };
        let place = |&(due, ns): &(i64, i64)| (figure.x.place(due as f64), figure.y.place(ns as f64));
        assert_eq!(*marks, peaks.iter().map(place).collect::<Vec<_>>());
    }
}
