//! One spike's timeline as rows of blocks, few enough to draw.

use std::collections::BTreeMap;

use kvmlat_core::report::{Kind, Vm};
use kvmlat_core::story::{Span, Story, Track};
use kvmlat_core::units;

use super::{Axis, Figure, Ink, Layer, Shape};

/// Spans shorter than this fraction of the window are drawn together with their neighbours.
const RESOLUTION: i64 = 200;
const MOST_LANES: usize = 8;

/// A story made ready to draw. Its times count from the deadline.
#[derive(Debug)]
pub struct Timeline {
    /// The time axis.
    pub axis: Axis,
    /// Each row's name and blocks. The first row is the bill.
    pub rows: Vec<(String, Vec<Span>)>,
}

impl Timeline {
    /// The timeline of `story`.
    pub fn of(story: &Story) -> Self {
        let since_due = |ns: i64| ns.saturating_sub(story.spike.due_ns);
        let finest = story.to_ns.saturating_sub(story.from_ns) / RESOLUTION;
        let blocks = |spans: &[Span]| {
            let shift =
                |span: Span| Span { start_ns: since_due(span.start_ns), end_ns: since_due(span.end_ns), ..span };
            coarsen(spans, finest).into_iter().map(shift).collect()
        };
        let steps = story.steps.iter().map(|step| Span {
            start_ns: step.start_ns,
            end_ns: step.end_ns,
            kind: Some(step.kind),
            label: step.kind.describe(&step.name, step.detail.as_deref()),
        });
        let mut rows = vec![("Bill".to_owned(), blocks(&steps.collect::<Vec<_>>()))];
        let lanes = story.lanes.iter().filter(|lane| !lane.spans.is_empty()).take(MOST_LANES);
        rows.extend(lanes.map(|lane| (track_name(lane.track), blocks(&lane.spans))));
        Self { axis: Axis::duration("Time since the deadline", since_due(story.from_ns), since_due(story.to_ns)), rows }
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

/// Joins each run of short spans, up to the length `finest`, into one that is named after the
/// owner of most of it.
fn coarsen(spans: &[Span], finest: i64) -> Vec<Span> {
    let mut blocks = Vec::new();
    let mut rest = spans;
    while let Some(first) = rest.first() {
        let short = rest.iter().take_while(|span| span.end_ns.saturating_sub(first.start_ns) <= finest).count();
        let (group, after) = rest.split_at(short.max(1));
        let mut shares: BTreeMap<(Option<Kind>, &str), i64> = BTreeMap::new();
        for span in group {
            *shares.entry((span.kind, &span.label)).or_default() += span.end_ns.saturating_sub(span.start_ns);
        }
        let mixed = shares.len() > 1;
        let (kind, label) = shares.into_iter().max_by_key(|share| share.1).unwrap_or_default().0;
        let label = if mixed { format!("{label}, and others") } else { label.to_owned() };
        blocks.push(Span { start_ns: first.start_ns, end_ns: group[group.len() - 1].end_ns, kind, label });
        rest = after;
    }
    blocks
}

/// The chart of spike `number`.
pub fn spike(vm: &Vm, number: usize, story: &Story) -> Figure {
    let Timeline { axis: x, rows } = Timeline::of(story);
    // An empty first row leaves room for the labels of the two posts.
    let y = Axis::rows([String::new()].into_iter().chain(rows.iter().map(|row| row.0.clone())).collect());
    let mut layers = Vec::new();
    // For each colour, the label of its longest block in the first row that has one.
    let mut keys: BTreeMap<Option<Kind>, (usize, i64, &str)> = BTreeMap::new();
    for (row, (_, blocks)) in rows.iter().enumerate() {
        let (low, high) = (y.place(row as f64 + 1.38), y.place(row as f64 + 0.62));
        for block in blocks {
            let corners = ((x.place(block.start_ns as f64), low), (x.place(block.end_ns as f64), high));
            layers.push(Layer::Bars(block.kind.map_or(Ink::Idle, Ink::Kind), vec![corners]));
            let key = (row, block.start_ns.saturating_sub(block.end_ns), block.label.as_str());
            keys.entry(block.kind).and_modify(|old| *old = key.min(*old)).or_insert(key);
        }
    }
    let latency = story.spike.latency_ns;
    layers.push(Layer::Post(x.place(0.0), "due".into()));
    layers.push(Layer::Post(x.place(latency as f64), "delivered".into()));
    let legend = keys.into_iter().map(|(kind, key)| (kind.map_or(Ink::Idle, Ink::Kind), Shape::Square, key.2.into()));
    let title = format!("{}: spike {number}, {} late", vm.name, units::duration(latency));
    Figure { title, x, y, layers, legend: legend.collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_spans_join_under_their_main_owner_and_long_ones_stay() {
        let span = |start_ns, end_ns, label: &str| Span { start_ns, end_ns, kind: None, label: label.into() };
        let spans = [span(0, 3, "a"), span(3, 7, "b"), span(7, 10, "a"), span(10, 90, "c"), span(90, 91, "d")];
        assert_eq!(coarsen(&spans, 10), [span(0, 10, "a, and others"), span(10, 90, "c"), span(90, 91, "d")]);
    }
}
