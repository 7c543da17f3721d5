//! Adds the figures of a later part of a run to those of the earlier ones, in a size that does not grow.
//!
//! Counts, sums and maxima are exact. A percentile is the larger of the two, which is never too low. Where a list
//! outgrows its limit, the least of it goes, so that a latecomer that matters always finds a place.

mod causes;
mod latency;
mod lists;
mod machine;
mod whole;

pub use whole::{Break, LISTED_SPIKES, add};
