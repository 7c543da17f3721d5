//! Spans of time: how many there were, how long they took, and which was the longest.

use std::ops::RangeInclusive;

/// Lengths share a bucket if they agree in this many bits after the first, which is within 3%.
const BUCKET_BITS: u32 = 5;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Spans {
    pub count: u64,
    pub total_ns: i64,
    /// The start and the end of the longest.
    pub longest: (i64, i64),
}

impl Spans {
    /// One span, or none if it is empty.
    pub fn of(start: i64, end: i64) -> Self {
        if start < end {
            Self { count: 1, total_ns: end.saturating_sub(start), longest: (start, end) }
        } else {
            Self::default()
        }
    }

    pub fn longest_ns(&self) -> i64 {
        self.longest.1.saturating_sub(self.longest.0)
    }

    pub fn add(&mut self, other: Self) {
        self.count += other.count;
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
        if other.longest_ns() > self.longest_ns() {
            self.longest = other.longest;
        }
    }

    fn mean_ns(&self) -> i64 {
        self.total_ns / self.count.max(1) as i64
    }
}

impl FromIterator<Spans> for Spans {
    fn from_iter<I: IntoIterator<Item = Spans>>(all: I) -> Self {
        let mut sum = Self::default();
        all.into_iter().for_each(|spans| sum.add(spans));
        sum
    }
}

/// Spans sorted by a length, so that they can be judged against a period that is known only later.
#[derive(Debug, Clone, Default)]
pub(crate) struct SpansByLength {
    /// Each bucket's least length and its spans, in rising order.
    buckets: Vec<(i64, Spans)>,
    /// The bucket that was added to last. In a periodic series it is nearly always the next one too.
    latest: usize,
}

impl SpansByLength {
    /// Files `span` under `length`, which need not be its own.
    #[inline]
    pub fn add(&mut self, length: i64, span: Spans) {
        let shift = length.max(1).ilog2().saturating_sub(BUCKET_BITS);
        let least = length.max(0) >> shift << shift;
        if self.buckets.get(self.latest).is_none_or(|(other, _)| *other != least) {
            self.latest = self.buckets.partition_point(|(other, _)| *other < least);
            if self.buckets.get(self.latest).is_none_or(|(other, _)| *other != least) {
                self.buckets.insert(self.latest, (least, Spans::default()));
            }
        }
        self.buckets[self.latest].1.add(span);
    }

    /// The sum of the buckets that begin within `lengths`.
    fn within(&self, lengths: RangeInclusive<i64>) -> Spans {
        let first = self.buckets.partition_point(|(least, _)| least < lengths.start());
        self.buckets[first..].iter().take_while(|(least, _)| least <= lengths.end()).map(|(_, spans)| *spans).collect()
    }

    pub fn longer_than(&self, length: i64) -> Spans {
        self.within(length.saturating_add(1)..=i64::MAX)
    }

    /// The mean length around the commonest one, and how many spans have about that length.
    pub fn commonest(&self) -> Option<(i64, u64)> {
        let around = |&(length, _): &(i64, Spans)| self.within(length - length / 8..=length.saturating_add(length / 8));
        let commonest = self.buckets.iter().rev().map(around).max_by_key(|spans| spans.count)?;
        Some((commonest.mean_ns(), commonest.count)).filter(|(length, _)| *length > 0)
    }

    /// How many whole periods the spans hold beyond one each.
    pub fn extra_periods(&self, period: i64) -> u64 {
        let long = self.buckets.iter().map(|(_, spans)| spans).filter(|spans| spans.mean_ns() >= period + period / 2);
        let extra =
            |spans: &Spans| ((spans.total_ns as f64 / period as f64).round() as u64).saturating_sub(spans.count);
        long.map(extra).fold(0, u64::saturating_add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_period_is_the_commonest_spacing_and_longer_ones_hold_the_missed_periods() {
        let mut spacings = SpansByLength::default();
        for length in [1_000, 1_010, 990, 3_000, 1_000, 1_000_000, 2_000] {
            spacings.add(length, Spans::of(0, length));
        }
        assert_eq!(spacings.commonest(), Some((1_000, 4)));
        assert_eq!(spacings.extra_periods(1_000), 2 + 999 + 1);
        assert_eq!(spacings.longer_than(2_500), Spans { count: 2, total_ns: 1_003_000, longest: (0, 1_000_000) });
    }
}
