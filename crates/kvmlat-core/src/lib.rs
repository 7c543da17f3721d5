//! Turns host and guest traces into an explanation of each late guest timer tick.

mod advice;
pub mod audit;
pub mod diff;
pub mod gate;
pub mod host;
pub mod logs;
pub mod manifest;
pub mod report;
pub mod rows;
pub mod story;

pub use kvmlat_units as units;
