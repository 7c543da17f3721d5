//! Reads and writes trace.dat files.
