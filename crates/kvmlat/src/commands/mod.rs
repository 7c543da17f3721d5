//! One module per command, each with its flags and its work.

pub mod explain;
pub mod report;
