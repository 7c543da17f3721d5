//! One spike's timeline as rows of blocks, few enough to draw. However they are thinned, each owner keeps its time.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use kvmlat_model::cause::Kind;
use kvmlat_model::report::{Series, Vm};
use kvmlat_model::story::{Span, Story, Track};

use super::{Axis, Figure, Ink, Layer, Shape};
use crate::present::series;

/// A picture joins spans that are shorter than this fraction of the window.
const PICTURE_STRETCHES: i64 = 200;
/// A page can be zoomed, so it keeps a row as it is unless that has more spans than this.
const MOST_EXACT_SPANS: usize = 4_000;
const PAGE_STRETCHES: i64 = 600;
/// An interruption of up to this many stretches does not end a label.
const BRIEF: i64 = 3;
const MOST_LANES: usize = 8;

/// A story made ready to draw. Its times count from the start of the delay.
#[derive(Debug)]
pub struct Timeline {
    /// The time axis.
    pub axis: Axis,
    /// The times at the two ends of that axis.
    pub window_ns: [i64; 2],
    /// The labels for the start and the end of the delay.
    pub ends: [&'static str; 2],
    /// Each row's name and its blocks, in time order. The first row is the bill.
    pub rows: Vec<(String, Vec<Span>)>,
    /// Whether short blocks were joined, and so are no longer in their true order.
    pub is_thinned: bool,
}

/// A timeline for a page, which holds hundreds of them. Its blocks name their owners by number.
pub struct PageTimeline {
    /// The timeline without its rows.
    pub frame: Timeline,
    /// The kind and the label of each owner.
    pub owners: Vec<(Option<Kind>, String)>,
    /// Each row's name and its blocks.
    pub rows: Vec<(String, Vec<NumberedBlock>)>,
}

/// A block's start, its end and the place of its owner.
type NumberedBlock = (i64, i64, usize);

impl PageTimeline {
    /// The timeline of `story`.
    pub fn of(series: Series, story: &Story) -> Self {
        let mut frame = Timeline::exact(series, story).thinned(MOST_EXACT_SPANS, PAGE_STRETCHES);
        let mut owners = Vec::new();
        let mut places = HashMap::new();
        let mut numbered = |span: &Span| {
            let place = places.entry((span.kind, span.label.clone())).or_insert_with_key(|owner| {
                owners.push(owner.clone());
                owners.len() - 1
            });
            (span.start_ns, span.end_ns, *place)
        };
        let rows =
            frame.rows.drain(..).map(|(name, spans)| (name, spans.iter().map(&mut numbered).collect())).collect();
        Self { frame, owners, rows }
    }
}

impl Timeline {
    fn exact(series: Series, story: &Story) -> Self {
        let since_due = |ns: i64| ns.saturating_sub(story.spike.due_ns);
        let shift = |span: Span| Span { start_ns: since_due(span.start_ns), end_ns: since_due(span.end_ns), ..span };
        let steps = story.steps.iter().map(|step| Span {
            start_ns: step.start_ns,
            end_ns: step.end_ns,
            kind: Some(step.kind),
            label: step.kind.describe(&step.name, step.detail.as_ref()),
        });
        let mut rows = vec![("Bill".to_owned(), steps.map(shift).collect())];
        let lanes = story.lanes.iter().filter(|lane| !lane.spans.is_empty()).take(MOST_LANES);
        rows.extend(lanes.map(|lane| (track_name(lane.track), lane.spans.iter().cloned().map(shift).collect())));
        let [from, to] = [story.from_ns, story.to_ns].map(since_due);
        Self {
            axis: Axis::duration(&format!("Time since the {}", series.facts().origin), from, to),
            window_ns: [from, to],
            ends: series.facts().ends,
            rows,
            is_thinned: false,
        }
    }

    fn stretch_ns(&self, stretches: i64) -> i64 {
        self.window_ns[1].saturating_sub(self.window_ns[0]) / stretches
    }

    /// Cuts the window into `stretches`, and joins the short blocks of each in the rows that have more than `most`.
    fn thinned(mut self, most: usize, stretches: i64) -> Self {
        let finest = self.stretch_ns(stretches);
        for (_, blocks) in self.rows.iter_mut().filter(|row| row.1.len() > most) {
            *blocks = coarsen(blocks, finest);
            self.is_thinned = true;
        }
        self
    }
}

/// What a track is called in charts and exports.
pub fn track_name(track: Track) -> String {
    match track {
        Track::HostCpu { cpu } => format!("Host CPU {cpu}"),
        Track::Vcpu { vcpu, .. } => format!("vCPU {vcpu}"),
        Track::GuestCpu { vcpu, .. } => format!("Guest CPU {vcpu}"),
    }
}

/// Turns each run of short spans, up to the length `finest`, into one block for each of its owners. A hole ends a run.
fn coarsen(spans: &[Span], finest: i64) -> Vec<Span> {
    let mut blocks = Vec::new();
    for mut rest in spans.chunk_by(|a, b| a.end_ns == b.start_ns) {
        while let Some(first) = rest.first() {
            let short = rest.iter().take_while(|span| span.end_ns.saturating_sub(first.start_ns) <= finest).count();
            let (run, after) = rest.split_at(short.max(1));
            let mut shares: BTreeMap<(Option<Kind>, &str), i64> = BTreeMap::new();
            for span in run {
                *shares.entry((span.kind, &span.label)).or_default() += span.end_ns.saturating_sub(span.start_ns);
            }
            let mut start_ns = first.start_ns;
            for ((kind, label), ns) in shares {
                blocks.push(Span { start_ns, end_ns: start_ns.saturating_add(ns), kind, label: label.into() });
                start_ns = start_ns.saturating_add(ns);
            }
            rest = after;
        }
    }
    blocks
}

/// The stretches to name. One runs on behind brief interruptions, so that a task that the host's tick cuts into
/// pieces is still wide enough for its name. Its owner has most of its time.
fn named_stretches(blocks: &[Span], brief: i64) -> Vec<Span> {
    let length = |span: &Span| span.end_ns.saturating_sub(span.start_ns);
    let mut stretches: Vec<(Span, i64)> = Vec::new();
    let mut latest: BTreeMap<(Option<Kind>, &str), usize> = BTreeMap::new();
    for block in blocks {
        let owner = (block.kind, block.label.as_str());
        match latest.get(&owner).map(|&index| &mut stretches[index]) {
            Some((stretch, own_ns)) if block.start_ns.saturating_sub(stretch.end_ns) <= brief => {
                stretch.end_ns = block.end_ns;
                *own_ns += length(block);
            }
            _ => {
                latest.insert(owner, stretches.len());
                stretches.push((block.clone(), length(block)));
            }
        }
    }
    let mostly_own = stretches.into_iter().filter(|(stretch, own_ns)| *own_ns > length(stretch) / 5 * 3);
    mostly_own.map(|(stretch, _)| stretch).collect()
}

/// The chart of spike `number`.
pub fn spike(vm: &Vm, number: usize, story: &Story) -> Figure {
    /// The share of the plot's width that a letter takes, about.
    const LETTER: f64 = 0.011;
    let series = series::of(vm);
    let timeline = Timeline::exact(series, story).thinned(0, PICTURE_STRETCHES);
    let brief = timeline.stretch_ns(PICTURE_STRETCHES).saturating_mul(BRIEF);
    let Timeline { axis: x, rows, ends: [first, last], .. } = timeline;
    // Each lane has an empty row above it for its labels, and the top one is for those of the posts.
    let names = rows.iter().flat_map(|row| [String::new(), row.0.clone()]);
    let y = Axis::rows([String::new()].into_iter().chain(names).collect());
    let ink = |kind: Option<Kind>| kind.map_or(Ink::Idle, Ink::Kind);
    let (mut layers, mut kinds) = (Vec::new(), BTreeSet::new());
    for (index, (_, blocks)) in rows.iter().enumerate() {
        let height = |offset: f64| y.place(2.0 * index as f64 + 2.0 + offset);
        for block in blocks {
            let (left, right) = (x.place(block.start_ns as f64), x.place(block.end_ns as f64));
            layers.push(Layer::Bars(ink(block.kind), vec![((left, height(0.42)), (right, height(-0.42)))]));
            kinds.insert(block.kind);
        }
        for block in named_stretches(blocks, brief) {
            let (left, right) = (x.place(block.start_ns as f64), x.place(block.end_ns as f64));
            let start = if left + right > 2.0 * x.place(0.0) { left.max(x.place(0.0)) } else { left };
            if right - start > LETTER * (block.label.chars().count() + 1) as f64 {
                layers.push(Layer::Note((start, height(-0.8)), block.label));
            }
        }
    }
    let latency = story.spike.latency_ns;
    layers.push(Layer::Post(x.place(0.0), first.into()));
    layers.push(Layer::Post(x.place(latency as f64), last.into()));
    let key = |kind: Option<Kind>| (ink(kind), Shape::Square, kind.map_or("idle", Kind::as_str).replace('_', " "));
    let title = format!("{}: spike {number}, {}", vm.name, series::size(series, latency));
    Figure { title, x, y, layers, legend: kinds.into_iter().map(key).collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(start_ns: i64, end_ns: i64, label: &str) -> Span {
        Span { start_ns, end_ns, kind: None, label: label.into() }
    }

    #[test]
    fn a_name_runs_on_behind_brief_interruptions_and_goes_to_the_main_owner() {
        let cut_up = [span(0, 8, "hog"), span(8, 10, "irq"), span(10, 18, "hog"), span(18, 20, "irq")];
        let blocks = [&cut_up[..], &[span(20, 28, "hog"), span(28, 60, "task"), span(60, 70, "hog")]].concat();
        assert_eq!(named_stretches(&blocks, 9), [span(0, 28, "hog"), span(28, 60, "task"), span(60, 70, "hog")]);
    }

    #[test]
    fn short_spans_join_and_each_owner_keeps_its_time() {
        let spans = [span(0, 3, "a"), span(3, 7, "b"), span(7, 10, "a"), span(10, 90, "c"), span(90, 91, "d")];
        assert_eq!(coarsen(&spans, 10), [span(0, 6, "a"), span(6, 10, "b"), span(10, 90, "c"), span(90, 91, "d")]);
    }
}
