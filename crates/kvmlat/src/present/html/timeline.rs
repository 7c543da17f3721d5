//! A spike's timeline, as numbers that timeline.js draws at any zoom.
//!
//! A lane's `data-spans` has three numbers for each block: the nanoseconds since the end of the block before it, or
//! since the start of the window; its length; and the place of its owner in the list `.owners`.

use std::fmt::Write;

use maud::{Markup, html};

use super::plot;
use super::text::{name, percentage};
use crate::present::chart::{Ink, PageTimeline, Timeline};

/// The timeline of a delay that lasted `latency_ns`.
pub fn markup(PageTimeline { frame, owners, rows }: &PageTimeline, latency_ns: i64) -> Markup {
    let Timeline { axis, window_ns: [from_ns, to_ns], ends: [first, last], is_thinned, .. } = frame;
    let mut lanes = Vec::new();
    for (title, blocks) in rows {
        let mut numbers = String::new();
        let mut before_ns = *from_ns;
        for &(start_ns, end_ns, place) in blocks {
            let gap = start_ns.saturating_sub(before_ns);
            let _ = write!(numbers, "{gap} {} {place} ", end_ns.saturating_sub(start_ns));
            before_ns = end_ns;
        }
        lanes.push((title, numbers));
    }
    let (start, end) = (axis.place(0.0), axis.place(latency_ns as f64));
    html! {
        .timeline.zoomable data-ns=(to_ns.saturating_sub(*from_ns)) {
            .top { span {} (plot::controls()) }
            .names { @for (title, _) in &lanes { b { (title) } } }
            .view tabindex="0" aria-label="Timeline" {
                .world { .wait style={ "left:" (percentage(start)) ";width:" (percentage(end - start)) } {
                    span { (first) } span { (last) }
                } }
                @for (_, numbers) in &lanes { .lane data-spans=(numbers.trim_end()) {} }
            }
            (plot::scale(axis))
            ol.owners hidden { @for (kind, label) in owners { li.(kind.map_or(Ink::Idle, Ink::Kind).class()) { (name(label)) } } }
        }
        @if *is_thinned {
            p.aside { "This timeline has too many blocks to keep them all. Short blocks with the same owner are joined. Their total time is right, but their order is not." }
        }
    }
}
