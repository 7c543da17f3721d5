//! Turns host and guest traces into an explanation of each late guest timer tick.

mod advice;
pub mod host;
pub mod manifest;
pub mod report;
pub mod rows;
pub mod story;
pub mod units;
