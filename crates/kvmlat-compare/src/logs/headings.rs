//! What the words in the heading of a CSV column, or in the label of a row, say about it.

use super::numbers::Unit;

const OVERRUNS: [&str; 4] = ["overrun", "overruns", "missed", "skipped"];
pub(super) const MAXIMUM: [&str; 4] = ["max", "maximum", "worst", "peak"];
pub(super) const SUMMARY: [&str; 12] =
    ["min", "minimum", "avg", "average", "mean", "median", "p99", "stdev", "stddev", "total", "sum", "count"];

/// Whether a row with this label sums up the rows above it.
pub(super) fn is_summary_label(label: &str) -> bool {
    words(label).next().is_some_and(|word| SUMMARY.contains(&word.as_str()) || MAXIMUM.contains(&word.as_str()))
}

/// Whether a summary with this label lies among the samples, unlike their sum or their number.
pub(super) fn is_within_samples(label: &str) -> bool {
    !has_word(label, &["stdev", "stddev", "total", "sum", "count"])
}

/// Whether a column with this heading counts missed periods.
pub(super) fn is_overruns(title: &str) -> bool {
    has_word(title, &OVERRUNS) && unit_of(title).is_none()
}

pub(super) fn words(title: &str) -> impl Iterator<Item = String> {
    // `latencyUs` is two words.
    let mut spaced = String::new();
    for c in title.chars() {
        if c.is_uppercase() && spaced.ends_with(|last: char| last.is_lowercase()) && spaced.len() > 2 {
            spaced.push(' ');
        }
        spaced.push(c);
    }
    // A byte that is not UTF-8, such as Latin-1's µ, stays in its word so that `µs` is never `s`.
    let parts = spaced.split(|c: char| !c.is_alphanumeric() && !matches!(c, '\u{fffd}' | '?' | '\'' | '/'));
    parts.filter(|word| !word.is_empty()).map(str::to_lowercase).collect::<Vec<_>>().into_iter()
}

pub(super) fn has_word(title: &str, list: &[&str]) -> bool {
    words(title).any(|word| word.split('/').any(|word| list.contains(&word)))
}

pub(super) fn unit_of(title: &str) -> Option<Unit> {
    let units: Vec<Unit> = words(title).filter_map(|word| word.rsplit('/').next()?.parse().ok()).collect();
    // A factor is for the user to resolve. A number before the bracket, as in `load 4 (us)`, is none.
    let scaled = title.split(['(', '[']).any(has_factor);
    units.first().copied().filter(|first| !scaled && units.iter().all(|unit| unit == first))
}

/// Whether a number stands before a unit, as in `10 ns` or `0.1 us`.
fn has_factor(text: &str) -> bool {
    let all: Vec<_> = words(text).collect();
    let is_factor = |at: usize| {
        let numbers_a_run = at > 0 && ["cpu", "vcpu", "core", "thread", "run"].contains(&all[at - 1].as_str());
        all[at].parse::<u64>().is_ok() && all[at + 1].parse::<Unit>().is_ok() && !numbers_a_run
    };
    (0..all.len().saturating_sub(1)).any(is_factor)
}
