//! Finds each delay in the events of a host and its guests, and bills it to its causes.
//!
//! The engine has no file, thread or clock. A driver pushes events in time order, and results leave through one sink:
//!
//! ```no_run
//! # use std::sync::Arc;
//! use kvmlat_engine::{Calibration, Engine, Input, KnownVm, Setup};
//! use kvmlat_model::rows::Discard;
//! use tracedat::{Reader, Stream, TraceFile};
//!
//! let file = Arc::new(TraceFile::open("guest.dat".as_ref())?);
//! let setup = Setup { guests: vec![Input::new(file.clone())], vms: vec![KnownVm::default()], ..Setup::default() };
//! let mut engine = Engine::new(&setup, &Calibration::draft(&setup));
//! let mut reader = Reader::new(vec![Stream::new(&file)], 1);
//! while let Some(item) = reader.next() {
//!     engine.push(&item, &mut Discard);
//! }
//! engine.set_totals(0, reader.totals(0));
//! engine.finish(&mut Discard);
//! println!("{:?}", engine.snapshot()?.vms[0].headline());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Events flow one way, in bounded memory, and each stage uses only those before it:
//!
//! ```text
//! decode -> state -> detect -> bill -> totals -> snapshot
//! ```
//!
//! `traced` holds the first three stages for each kernel, and `engine` drives them all. Some of what a run needs is
//! itself a finding, such as the headline or the vCPU map. `calibrate` works that out from the events so far.

mod bill;
mod calibrate;
mod decode;
mod detect;
mod engine;
mod headers;
mod ids;
mod interval;
mod options;
mod setup;
mod snapshot;
mod state;
mod stats;
mod totals;
mod traced;

pub use calibrate::{Calibration, Lookout, Seen};
pub use decode::{Batch, BatchDecoder, is_task};
pub use engine::Engine;
pub use headers::Headers;
pub use interval::Interval;
pub use options::{Moment, Options};
pub use setup::{Input, KnownVm, RecorderRun, Setup, Timing};
pub use snapshot::{Pace, Placement, SelectionError, Snapshot, grace_ns};
pub use stats::fit_khz;
