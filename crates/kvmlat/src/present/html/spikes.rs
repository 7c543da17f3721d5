//! The sortable lists of spikes, the story of each, and the chart that leads to them.

use kvmlat_model::report::Series;
use kvmlat_units::{count, duration, instant};
use maud::{Markup, html};

use super::text::{self, percentage};
use super::{plot, timeline};
use crate::present::chart::Ink;
use crate::present::document::{ListedSpike, SpikeChart, SpikeList, SpikePicture};

/// The spikes of one list that fit on the page.
pub struct Listing<'a> {
    /// The place of its chapter.
    index: usize,
    list: &'a SpikeList,
    /// Worst first.
    entries: Vec<Entry<'a>>,
}

struct Entry<'a> {
    /// The spike's number in the report.
    number: usize,
    picture: &'a SpikePicture,
    story: Markup,
}

/// The chart of a chapter. A mark leads to its spike's story, or says how to get the story that the page lacks.
pub fn chart(chart: &SpikeChart, listings: &[Listing]) -> Markup {
    let story_of = |due_ns, latency_ns| listings.iter().find_map(|listing| listing.id_at(due_ns, latency_ns));
    let marks: Vec<_> = chart.marks.iter().map(|mark| (mark, story_of(mark.due_ns, mark.latency_ns))).collect();
    let drawn = html! {
        @for (mark, id) in &marks {
            @let (ink, shape) = mark.symbol;
            use.mark.(ink.class()) href={ "#s" (shape as u8) } data-spike=[id]
                x=(percentage(mark.at.0)) y=(percentage(1.0 - mark.at.1))
            { title { (duration(mark.latency_ns)) " at " (instant(mark.due_ns)) } }
        }
        circle.ring r="9" visibility="hidden" {}
    };
    html! {
        (plot::figure(&chart.figure, Some(drawn)))
        p.aside.hint {
            "To zoom, drag across the chart, pinch, or use the buttons. "
            @if !marks.is_empty() { "Click near a mark to see the details of that spike. " }
            @if marks.iter().any(|(_, id)| id.is_none()) { "This page has no details for a hollow mark." }
        }
        p.finding.untold hidden aria-live="polite" {
            "The spike of " span {} " has no details on this page, which has room only for the worst spikes. To see them, run "
            code { (text::name(&chart.command)) " " span {} } " on the recording."
        }
    }
}

impl<'a> Listing<'a> {
    /// Renders the spikes of a list in the chapter at `index` until they take `budget` bytes.
    pub fn new(index: usize, list: &'a SpikeList, mut budget: usize) -> Self {
        let mut listing = Self { index, list, entries: Vec::new() };
        for (spike, number) in list.spikes.iter().zip(1..) {
            let Some(picture) = &spike.picture else { continue };
            let story = listing.story(number, spike, picture);
            let Some(rest) = budget.checked_sub(story.0.len()) else { break };
            budget = rest;
            listing.entries.push(Entry { number, picture, story });
        }
        listing
    }

    /// Whether it was made of `list`.
    pub fn is_of(&self, list: &SpikeList) -> bool {
        self.list.noun == list.noun
    }

    fn id(&self, number: usize) -> String {
        format!("{}-{}-{number}", self.list.noun, self.index)
    }

    fn id_at(&self, due_ns: i64, latency_ns: i64) -> Option<String> {
        let is_it = |entry: &&Entry| entry.picture.due_ns == due_ns && entry.picture.latency_ns == latency_ns;
        self.entries.iter().find(is_it).map(|entry| self.id(entry.number))
    }

    /// The list beside the chosen spike's story.
    pub fn markup(&self) -> Markup {
        let listed = self.entries.len() as u64;
        let size = if self.list.series.facts().is_lateness { "Late by" } else { "Length" };
        html! {
            p.aside {
                @if listed < self.list.total { "The " (count(listed)) " worst of " (count(self.list.total)) ". " }
                span.hint { "Choose one here or in the chart. Click a column's heading to sort the list." }
            }
            .spikes {
                .list { table {
                    thead { tr {
                        th.n aria-sort="ascending" { button { "#" } }
                        th.n { button { (size) } }
                        th.n { button { "At (s)" } }
                        th.n { button { "vCPU" } }
                        th { button { @if self.list.series == Series::Cycle { "Largest loss" } @else { "Largest part" } } }
                    } }
                    tbody { @for (place, entry) in self.entries.iter().enumerate() { (self.row(entry, place == 0)) } }
                } }
                .stories aria-live="polite" { @for entry in &self.entries { (entry.story) } }
            }
        }
    }

    fn row(&self, &Entry { number, picture: spike, .. }: &Entry, is_chosen: bool) -> Markup {
        html! {
            tr.chosen[is_chosen] data-spike=(self.id(number)) {
                td.n data-key=(number) { button aria-label={ "Show " (self.list.noun) " " (number) } { (number) } }
                td.n data-key=(spike.latency_ns) { (duration(spike.latency_ns)) }
                td.n data-key=(spike.due_ns) { (instant(spike.due_ns)) }
                td.n data-key=(spike.vcpu) { (spike.vcpu) }
                @let part = spike.largest.as_ref();
                td.owner title=[part.map(|part| text::name(&part.owner))] { @if let Some(part) = part {
                    i.dot.(Ink::Kind(part.kind).class()) {}
                    (text::name(&part.brief))
                } }
            }
        }
    }

    fn story(&self, number: usize, spike: &ListedSpike, picture: &SpikePicture) -> Markup {
        let has_steps = !picture.steps.rows.is_empty();
        html! {
            .story id=(self.id(number)) hidden[!self.entries.is_empty()] {
                h3 { (spike.title) }
                p.aside { (spike.place) }
                @if has_steps {
                    (timeline::markup(&picture.timeline, picture.latency_ns))
                } @else {
                    p.aside { "Its events were not kept, so it has no timeline." }
                }
                .bill { (text::table(&spike.bill)) }
                @if has_steps {
                    details.steps { summary { "Step by step" } .unfolded { (text::table(&picture.steps)) } }
                }
                @for stack in &spike.stacks {
                    .stack {
                        strong { (text::name(&stack.title)) }
                        ol { @for frame in &stack.frames { li { code { (text::name(frame)) } } } }
                    }
                }
                @if let Some((title, change)) = &picture.remedy {
                    p.remedy { strong { (text::name(title)) "." } " " (text::prose(change)) }
                }
            }
        }
    }
}
