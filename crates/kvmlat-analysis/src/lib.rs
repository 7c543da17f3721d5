//! From the files of a recording to its report. This is the engine's driver for files.
//!
//! ```no_run
//! use kvmlat_analysis::{Analysis, Options, Recording};
//!
//! let recording = Recording::open(&["trace.dat".into()])?;
//! let analysis = Analysis::run(recording, &Options::default(), &mut |_, _| {})?;
//! for vm in &analysis.report().vms {
//!     println!("{}: {}", vm.name, vm.verdict);
//! }
//! # Ok::<(), kvmlat_analysis::Error>(())
//! ```
//!
//! `recording` finds the files, `prepare` describes them to the engine, and `analysis` pushes their events. `conclude`
//! then adds the verdict, the advice and what only the files can tell. Nothing here prints or starts a process.

mod analysis;
mod at;
mod batches;
mod conclude;
mod error;
mod prepare;
pub mod recording;
mod replay;

pub use analysis::Analysis;
pub use at::{Around, Found, Instant, Marker, When};
pub use conclude::pronounce;
pub use error::Error;
pub use kvmlat_engine::{Moment, Options, is_task};
pub use recording::Recording;
