//! Keeps the figures of a run of days, and the evidence for each kind of spike, in bounded memory and disk.
//!
//! ```text
//! live, replay -> pipeline -> tally -----> status -> the caller's Audience, metrics
//!                    |     -> keep  -----> directory
//!                    +-----> merge  -----> report
//! ```
//!
//! A driver pushes events into a [`Watch`]. Each `pipeline` passes them through a chain of engines, none of which lives
//! long enough to fill its tables, and `merge` adds up what they found. Nothing here prints.

pub mod directory;
mod hook;
mod keep;
mod ledger;
mod live;
mod merge;
pub mod metrics;
mod pipeline;
mod replay;
mod stalls;
mod status;
mod tally;
mod testers;
mod unwatched;
mod watch;

pub use hook::Hook;
pub use live::follow;
pub use pipeline::Source;
pub use replay::replay;
pub use status::{Audience, SpikeNotice, Status, Timeline, VcpuStatus, VmStatus};
pub use watch::{Ending, Origin, Settings, Watch};
