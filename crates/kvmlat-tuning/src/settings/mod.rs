//! The one table of what can be tuned on a host.
//!
//! Each [`Setting`] says how to read it, what its good value is, what must hold before it is changed, and what the
//! change costs. Reading one is a pure function of a snapshot, and gives typed [`Action`]s. The audit, its fix script
//! and the advice only choose among settings and put them into words.
//!
//! To add a setting, and with it an audit rule, see `table/mod.rs`.

mod action;
pub(crate) mod boot_options;
pub(crate) mod finding;
pub(crate) mod launcher;
pub(crate) mod moves;
mod placement;
pub(crate) mod scope;
mod setting;
pub(crate) mod subject;
pub(crate) mod table;

pub use action::{Action, LibvirtThread, VmmOption};
pub use finding::Status;
pub use launcher::Launcher;
pub use scope::Scope;
pub(crate) use setting::Good;
pub use setting::Setting;
