//! Reads and writes trace.dat files.

pub mod write;
