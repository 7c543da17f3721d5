//! Seeded random numbers (SplitMix64). They are drawn for every step of a simulation, so they must be cheap even in
//! an unoptimised test, and a seed must give the same trace whatever version of a library is at hand.

use std::ops::RangeInclusive;

#[derive(Debug, Clone)]
pub(crate) struct Random(u64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    /// An independent generator, so that what one consumer draws does not move another's numbers.
    pub fn fork(&mut self) -> Self {
        Self(self.next())
    }

    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    /// From 0 up to, but not including, `limit`.
    pub fn below(&mut self, limit: i64) -> i64 {
        ((u128::from(self.next()) * limit as u128) >> 64) as i64
    }

    pub fn within(&mut self, range: &RangeInclusive<i64>) -> i64 {
        range.start() + self.below(range.end() - range.start() + 1)
    }

    /// `ns`, give or take a quarter.
    pub fn about(&mut self, ns: i64) -> i64 {
        ns - ns / 4 + self.below(ns / 2 + 1)
    }

    pub fn exponential(&mut self, mean: i64) -> i64 {
        let uniform = ((self.next() >> 11) + 1) as f64 / (1u64 << 53) as f64;
        (-uniform.ln() * mean as f64) as i64
    }
}
