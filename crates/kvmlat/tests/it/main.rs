//! Tests that run the real binary, one module per subject.

mod support;
