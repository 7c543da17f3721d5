//! Running totals, in memory that does not grow with the length of the trace.

mod distribution;
mod exits;
mod ledger;
mod noise;
mod period;
mod series;

pub(crate) use distribution::Distribution;
pub(crate) use exits::ExitTally;
pub(crate) use ledger::Ledger;
pub(crate) use noise::{NoiseKey, NoiseTally, is_recorder};
pub(crate) use series::{SeriesTallies, SeriesTally};
