//! Records a host and its guest with trace-cmd.
//!
//! ```text
//! Prepared::new               record
//! target -> plan -> checks -> claim -> trial -> session -> assemble
//! ```
//!
//! Up to the claim nothing changes. Everything that is set up after it is undone when its owner is dropped.
//! Undoing can block in the kernel, so the files are finished before any of it is waited for.
//!
//! [`follow`] traces in the same way, and hands each event to a [`Listener`] in place of a file.
//!
//! Nothing here prints. Warnings and progress go to the caller's [`Observer`], and its [`Destination`] makes the files.

mod caller;
mod flight;
mod follow;
mod host;
mod live;
mod plan;
mod request;
mod run;
pub mod size;
mod trace_cmd;

pub use caller::{Destination, Observer, Progress};
pub use follow::{Followed, Listener, Stretch, follow, work_place};
pub use host::affinity::Affinity;
pub use host::agent::Address;
pub use host::signals::Signals;
pub use live::traces::UNFOLLOWED_SENDERS;
pub use plan::events::parse_pattern;
pub use plan::outcome::{Check, Outcome};
pub use plan::prepared::Prepared;
pub use request::{Flight, Request};
pub use run::assemble::Recorded;
pub use run::record::record;
pub use trace_cmd::command::Command;
