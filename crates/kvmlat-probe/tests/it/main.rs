//! Tests that run the stand-alone probe: briefly, as an ordinary task, and against a stand-in for tracefs.

mod measuring;
mod support;
mod tracing;
