//! Tests that run the real binary, one module per subject.

mod advice;
mod audit;
mod compare;
mod coverage;
mod culprits;
mod demo;
mod diff;
mod docs;
mod explain_at;
mod export;
mod inputs;
mod names;
mod pastes;
mod probe;
mod protected;
mod record;
mod recordings;
mod released;
mod report;
mod series;
mod stacks;
mod support;
mod tune;
mod watch;
