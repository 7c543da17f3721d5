//! A value over time, of which only the recent past is kept.

use std::cell::Cell;
use std::collections::VecDeque;

/// Segments that are kept whatever their age, so that a quiet timeline explains long delays too.
const ALWAYS_KEPT: usize = 1024;

/// Segments in time order. Each lasts until the next starts, and the last one is open.
#[derive(Debug)]
pub(crate) struct Timeline<T> {
    segments: VecDeque<(i64, T)>,
    trimmed: bool,
    /// What the latest search has found. A bill walks forward, so the next answer is mostly that or the one after.
    found: Cell<usize>,
}

impl<T> Default for Timeline<T> {
    fn default() -> Self {
        Self { segments: VecDeque::new(), trimmed: false, found: Cell::new(0) }
    }
}

impl<T: Copy + PartialEq> Timeline<T> {
    /// Makes `value` hold from `ts` on, in place of anything that was recorded from then on.
    #[inline]
    pub fn set(&mut self, ts: i64, value: T) {
        while let Some((start, last)) = self.segments.back() {
            if *start < ts {
                if *last == value {
                    return;
                }
                break;
            }
            self.segments.pop_back();
        }
        if self.segments.len() == self.segments.capacity() {
            // A ring touches all of its capacity in time, so doubling would waste real memory.
            self.segments.reserve_exact(self.segments.len() / 4 + 64);
        }
        self.segments.push_back((ts, value));
    }

    /// Amends the segments that start at or after `ts`.
    #[inline]
    pub fn amend(&mut self, ts: i64, mut change: impl FnMut(&mut T)) {
        self.segments.iter_mut().rev().take_while(|(start, _)| *start >= ts).for_each(|(_, value)| change(value));
    }

    /// Makes a segment start at `ts`, so that the time from then on can be amended.
    pub fn split(&mut self, ts: i64) {
        let next = self.first_after(ts);
        if let Some((_, value)) = next.checked_sub(1).map(|index| self.segments[index]).filter(|(start, _)| *start < ts)
        {
            self.segments.insert(next, (ts, value));
        }
    }

    /// The value at `ts`, if it is known, and when that changes.
    pub fn at(&self, ts: i64) -> (Option<T>, i64) {
        let next = self.first_after(ts);
        let until = self.segments.get(next).map_or(i64::MAX, |(start, _)| *start);
        (next.checked_sub(1).map(|index| self.segments[index].1), until)
    }

    /// The segments that overlap `from..until`, cut to it.
    pub fn between(&self, from: i64, until: i64) -> impl Iterator<Item = (i64, i64, T)> + '_ {
        (self.first_after(from).saturating_sub(1)..self.segments.len())
            .map(move |index| {
                let (start, value) = self.segments[index];
                let end = self.segments.get(index + 1).map_or(until, |(end, _)| until.min(*end));
                (start.max(from), end, value)
            })
            .take_while(move |(start, ..)| *start < until)
    }

    /// Since when the value has been one that `holds`, without a break and not before `floor`.
    pub fn holding_since(&self, floor: i64, holds: impl Fn(&T) -> bool) -> Option<i64> {
        let mut since = None;
        for (start, _) in self.segments.iter().rev().take_while(|(_, value)| holds(value)) {
            since = Some(floor.max(*start));
            if *start <= floor {
                break;
            }
        }
        since
    }

    /// Whether segments have been dropped, so that time before the first is old, not unrecorded.
    pub fn is_trimmed(&self) -> bool {
        self.trimmed
    }

    /// Drops the segments that ended before `ts`, and any beyond `most`, showing each to `dropped`.
    pub fn trim(&mut self, ts: i64, most: usize, mut dropped: impl FnMut(i64, i64, T)) {
        let ended = self.segments.partition_point(|(start, _)| *start < ts).saturating_sub(1);
        let spare = self.segments.len().saturating_sub(ALWAYS_KEPT);
        let count = ended.max(self.segments.len().saturating_sub(most)).min(spare);
        if count == 0 {
            return;
        }
        let mut oldest = self.segments[0];
        for &next in self.segments.range(1..=count) {
            dropped(oldest.0, next.0, oldest.1);
            oldest = next;
        }
        self.segments.drain(..count);
        self.trimmed = true;
    }

    /// The index of the first segment that starts after `ts`.
    #[inline]
    fn first_after(&self, ts: i64) -> usize {
        let starts_after = |index: usize| self.segments.get(index).is_none_or(|(start, _)| *start > ts);
        let latest = self.found.get();
        let found = match starts_after(latest) {
            true if latest > 0 && !starts_after(latest - 1) => latest,
            false if starts_after(latest + 1) => latest + 1,
            _ => self.search(ts),
        };
        self.found.set(found);
        found
    }

    /// The same without a guess. Bills ask about the recent past, so the search gallops from the back.
    fn search(&self, ts: i64) -> usize {
        let (mut high, mut step) = (self.segments.len(), 16);
        let mut low = high.saturating_sub(step);
        while low > 0 && self.segments[low].0 > ts {
            high = low;
            step *= 4;
            low = low.saturating_sub(step);
        }
        while low < high {
            let middle = low.midpoint(high);
            if self.segments[middle].0 > ts { high = middle } else { low = middle + 1 }
        }
        low
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn setting_the_past_replaces_what_followed() {
        let mut timeline = Timeline::default();
        for (ts, value) in [(10, 'a'), (20, 'b'), (25, 'b'), (30, 'c'), (22, 'x')] {
            timeline.set(ts, value);
        }
        assert_eq!(timeline.between(15, 40).collect::<Vec<_>>(), [(15, 20, 'a'), (20, 22, 'b'), (22, 40, 'x')]);
        assert_eq!(timeline.at(9), (None, 10));
        assert_eq!(timeline.at(20), (Some('b'), 22));
    }

    #[test]
    fn trimming_keeps_the_segment_that_straddles_the_cut() {
        let mut timeline = Timeline::default();
        (0..5000).for_each(|n| timeline.set(n * 10, n));
        let mut dropped = 0;
        timeline.trim(1005, usize::MAX, |start, end, _| dropped += end - start);
        assert_eq!(dropped, 1000);
        assert_eq!(timeline.at(1005), (Some(100), 1010));
        assert!((100..5000).all(|n| timeline.at(n * 10 + 9).0 == Some(n)));
    }
}
