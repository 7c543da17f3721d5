//! The chart of a [`Course`]: every delay over time, with the spikes marked by cause.

use std::collections::BTreeSet;

use kvmlat_model::report::{Spike, Vm};
use kvmlat_units::duration;

use super::axis::Axis;
use super::course::{Course, NAMED_CAUSES, layer_of, leading};
use super::figure::{Figure, Layer, Point, Symbol};
use super::findings::title;
use super::limit::Limit;
use super::style::{Ink, Shape};
use crate::present::{series, words};

const STALL: Symbol = (Ink::Late, Shape::Dash);

/// One spike on the chart.
#[derive(Debug, Clone, Copy)]
pub struct Mark {
    /// Where it is drawn.
    pub at: Point,
    /// How it is drawn.
    pub symbol: Symbol,
    /// The spike's start.
    pub due_ns: i64,
    /// The spike's size.
    pub latency_ns: i64,
}

impl Course<'_> {
    /// The chart as a picture, unless there was no tick. Time counts as `--since` does, where it can.
    pub fn figure(&self) -> Option<Figure> {
        let origin_ns = self.start_ns.unwrap_or(self.first_ns);
        let title = match self.start_ns {
            Some(_) => "Time since the recording's start".into(),
            None => format!("Time since the first {}", series::of(self.vm).facts().short_noun),
        };
        let [from, to] = self.extent().map(|ns| ns.saturating_sub(origin_ns));
        let (mut figure, marks) = self.draw(Axis::duration(&title, from, to), origin_ns)?;
        for alike in marks.chunk_by(|a, b| a.symbol == b.symbol) {
            let (ink, shape) = alike[0].symbol;
            figure.layers.push(Layer::Marks(ink, shape, alike.iter().map(|mark| mark.at).collect()));
        }
        Some(figure)
    }

    /// The chart for a page, with its marks apart, from back to front. Its times are the trace's timestamps, as all
    /// others on the page are.
    pub fn figure_and_marks(&self) -> Option<(Figure, Vec<Mark>)> {
        let [from, to] = self.extent();
        self.draw(Axis::timestamps(from, to), 0)
    }

    /// The two ends of the time axis.
    fn extent(&self) -> [i64; 2] {
        let unseen = self.unseen();
        let first = unseen.iter().map(|stretch| stretch.0).fold(self.first_ns, i64::min);
        let last = unseen.iter().map(|stretch| stretch.1).fold(self.last_ns, i64::max);
        let margin = last.saturating_sub(first).max(0) / 80 + 1;
        [first.saturating_sub(margin), last.saturating_add(margin)]
    }

    fn draw(&self, x: Axis, origin_ns: i64) -> Option<(Figure, Vec<Mark>)> {
        let vm = self.vm;
        let series = series::of(vm);
        let (levels, stalls) = (levels(vm), stalls_between_spikes(vm));
        let y = self.size_axis(levels.iter().map(|level| level.0).chain(stalls.iter().map(|stall| stall.0)))?;
        let across = |ns: i64| x.place(ns.saturating_sub(origin_ns) as f64);
        let mark = |symbol: Symbol, (latency_ns, due_ns): (i64, i64)| Mark {
            at: (across(due_ns), y.place(latency_ns as f64)),
            symbol,
            due_ns,
            latency_ns,
        };
        let strokes = |layer: Option<usize>| -> Vec<(Point, f64)> {
            let ranges = self.cells(layer).flat_map(|cell| cell.ranges().into_iter().map(|range| (cell.peak.1, range)));
            ranges.map(|(due_ns, (low, high))| ((across(due_ns), y.place(low)), y.place(high))).collect()
        };

        let bands: Vec<_> = self.unseen().iter().map(|&(from, to)| ((across(from), 0.0), (across(to), 1.0))).collect();
        let has_bands = !bands.is_empty();
        let mut layers = vec![Layer::Bars(Ink::Lost, bands), Layer::Strokes(Ink::Calm, strokes(None))];
        let mut legend = Vec::new();
        if self.has_every_tick {
            legend.push((Ink::Calm, Shape::Circle, Limit::of(vm).within(series)));
        }
        let mut marks: Vec<Vec<Mark>> = Vec::new();
        for rank in 0..=NAMED_CAUSES {
            let peaks = self.peaks(rank);
            if peaks.is_empty() {
                continue;
            }
            let (ink, label) = match leading(vm).take(NAMED_CAUSES).nth(rank) {
                Some(cause) => (Ink::Kind(cause.kind), words::cause(cause)),
                None => (Ink::Late, "other causes".into()),
            };
            layers.push(Layer::Strokes(ink, strokes(Some(rank))));
            marks.push(peaks.into_iter().map(|(due_ns, ns)| mark((ink, Shape::nth(rank)), (ns, due_ns))).collect());
            legend.push((ink, Shape::nth(rank), label));
        }
        if !stalls.is_empty() {
            marks.push(stalls.into_iter().map(|stall| mark(STALL, stall)).collect());
            legend.push((STALL.0, STALL.1, "one of the longest stalls".into()));
        }
        if has_bands {
            legend.push((Ink::Lost, Shape::Square, "events lost, or not measured".into()));
        }
        layers.extend(levels.into_iter().map(|(ns, label)| Layer::Level(y.place(ns as f64), label)));
        let title = title(vm, &series.facts().over_time.to_lowercase());
        Some((Figure { title, x, y, layers, legend }, marks.into_iter().rev().flatten().collect()))
    }

    /// The vertical axis, which holds all delays and the sizes in `also`.
    fn size_axis(&self, also: impl Iterator<Item = i64> + Clone) -> Option<Axis> {
        let cells = || [None].into_iter().chain((0..=NAMED_CAUSES).map(Some)).flat_map(|layer| self.cells(layer));
        let most = cells().map(|cell| cell.peak.0).max()?;
        // A few ticks on the dot must not stretch the axis down to 1 ns.
        let floor = self.vm.headline().map_or(1, |series| series.p50_ns / 100).max(1);
        let least = cells().map(|cell| cell.least_ns).min()?.max(floor);
        let quantity = series::of(self.vm).facts().quantity;
        Some(Axis::log_duration(quantity, also.clone().fold(least, i64::min), also.fold(most, i64::max)))
    }

    /// The start and the size of the spikes of one cause that get a mark: the largest of each column, and those that
    /// the report lists.
    fn peaks(&self, rank: usize) -> BTreeSet<(i64, i64)> {
        let listed = self.vm.spikes.iter().filter(|spike| layer_of(self.vm, spike) == Some(rank));
        let largest = self.cells(Some(rank)).map(|cell| (cell.peak.1, cell.peak.0));
        listed.map(|spike| (spike.due_ns, spike.latency_ns)).chain(largest).collect()
    }
}

/// The heights that get a line across the chart, with their labels.
fn levels(vm: &Vm) -> Vec<(i64, String)> {
    let mut levels: Vec<_> = Limit::all(vm).iter().map(|limit| (limit.ns, limit.label())).collect();
    levels.extend(
        vm.telling_exposure().map(|exposure| (exposure.ns, format!("exposure, about {}", duration(exposure.ns)))),
    );
    levels
}

/// The size and the start of each listed stall, unless a listed spike shows most of it already.
fn stalls_between_spikes(vm: &Vm) -> Vec<(i64, i64)> {
    let end = |spike: &Spike| spike.due_ns.saturating_add(spike.latency_ns);
    let is_shown = |stall: &Spike| {
        let shared_ns = |spike: &Spike| end(spike).min(end(stall)).saturating_sub(spike.due_ns.max(stall.due_ns));
        vm.spikes.iter().any(|spike| spike.vcpu == stall.vcpu && shared_ns(spike) > stall.latency_ns / 2)
    };
    let stalls = vm.stalls.iter().flat_map(|stalls| &stalls.spikes);
    stalls.filter(|stall| !is_shown(stall)).map(|stall| (stall.latency_ns, stall.due_ns)).collect()
}
