//! Relating a timer's clock to the trace clock.
//!
//! An event that carries a clock reading is logged some time after the reading, so
//! `timestamp - reading` is the true offset plus a delay. The delay is usually tiny, but a vCPU can
//! lose its CPU in between. The smallest of the last few differences is the best estimate.

/// Readings further apart than this are of different clocks: monotonic, realtime, TAI, boottime.
const OTHER_CLOCK_NS: i64 = 1_000_000_000;
const MAX_CLOCKS: usize = 8;
/// An older difference is trusted less by this share of its age, which is twice what NTP may slew.
const DRIFT_DIVISOR: i64 = 1_000;

/// The first event after one reading of a clock.
#[derive(Debug, Clone, Copy)]
struct Sample {
    ts: i64,
    offset: i64,
}

#[derive(Debug, Clone, Copy)]
struct Clock {
    reading: i64,
    recent: [Sample; 3],
    offset: i64,
}

#[derive(Debug, Default)]
pub(super) struct ClockOffsets(Vec<Clock>);

impl ClockOffsets {
    /// Notes that a clock read `reading` just before `ts`. Returns what to add to that clock's times.
    #[inline]
    pub fn observe(&mut self, ts: i64, reading: i64) -> i64 {
        self.observe_drifting(ts, reading, DRIFT_DIVISOR)
    }

    /// The same for a TSC, which nothing slews.
    pub fn observe_steady(&mut self, ts: i64, reading: i64) -> i64 {
        self.observe_drifting(ts, reading, i64::MAX)
    }

    #[inline]
    fn observe_drifting(&mut self, ts: i64, reading: i64, drift_divisor: i64) -> i64 {
        let sample = Sample { ts, offset: ts - reading };
        let same_clock = |clock: &&mut Clock| clock.offset.abs_diff(sample.offset) < OTHER_CLOCK_NS as u64;
        let Some(clock) = self.0.iter_mut().find(same_clock) else {
            if self.0.len() == MAX_CLOCKS {
                self.0.remove(0);
            }
            self.0.push(Clock { reading, recent: [sample; 3], offset: sample.offset });
            return sample.offset;
        };
        // One reading serves a whole batch of timers, and its first event is the closest to it.
        if clock.reading != reading {
            clock.recent = [sample, clock.recent[0], clock.recent[1]];
            let aged = clock.recent.map(|old| old.offset + (ts - old.ts) / drift_divisor);
            (clock.reading, clock.offset) = (reading, aged[0].min(aged[1]).min(aged[2]));
        }
        clock.offset
    }

    /// `time` on the trace clock, by whichever known clock puts it closest to `near`.
    pub fn place(&self, time: i64, near: i64) -> Option<i64> {
        self.0.iter().map(|clock| time.saturating_add(clock.offset)).min_by_key(|placed| placed.abs_diff(near))
    }
}

/// The slope of `y` over `x` for points in time order, unmoved by a minority of wrong points.
///
/// Each point of the first half is paired with its twin in the second, for the longest baselines.
pub(crate) fn median_slope(points: &[(i64, i64)]) -> Option<f64> {
    let (early, late) = points.split_at(points.len() / 2);
    let slope = |(a, b): (&(i64, i64), &(i64, i64))| (b.1 as f64 - a.1 as f64) / (b.0 as f64 - a.0 as f64);
    let mut slopes: Vec<_> =
        early.iter().zip(late).map(slope).filter(|slope| slope.is_finite() && *slope > 0.0).collect();
    slopes.sort_by(f64::total_cmp);
    let median = *slopes.get(slopes.len() / 2).filter(|_| slopes.len() >= 2)?;
    let agreeing = slopes.iter().filter(|slope| (*slope / median - 1.0).abs() < 0.01).count();
    (agreeing * 2 > slopes.len()).then_some(median)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_after_the_reading_does_not_move_the_offset() {
        let mut offsets = ClockOffsets::default();
        assert_eq!(offsets.observe(1_000_500, 500), 1_000_000);
        assert_eq!(offsets.observe(1_700_500, 100_500), 1_000_700);
    }

    #[test]
    fn realtime_and_monotonic_timers_keep_their_own_offsets() {
        let mut offsets = ClockOffsets::default();
        offsets.observe(5_000, 1_000);
        assert_eq!(offsets.observe(6_000, 1_700_000_000_000_000_000), 6_000 - 1_700_000_000_000_000_000);
        assert_eq!(offsets.place(3_000, 7_100), Some(7_000));
    }

    #[test]
    fn the_slope_ignores_outliers_and_refuses_noise() {
        let mut points: Vec<_> = (0..20).map(|x| (x * 1_000, x * 2_918)).collect();
        points[3].1 = 0;
        assert_eq!(median_slope(&points), Some(2.918));
        assert_eq!(median_slope(&[(0, 0), (1, 0), (2, 0), (3, 9), (4, 50), (5, 700)]), None);
    }
}
