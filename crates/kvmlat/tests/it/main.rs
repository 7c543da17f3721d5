//! Tests that run the real binary, one module per subject.

mod compare;
mod demo;
mod support;
