//! Records in, typed events out. After this stage nothing depends on one kernel's field layout.

mod batch;
mod decoder;
mod event;
mod exits;
mod layout;
mod names;
mod recorded;

pub(crate) use batch::Decoded;
pub use batch::{Batch, BatchDecoder};
pub(crate) use decoder::Decoder;
pub(crate) use event::{
    CoKernel, Event, EventKind, FAIR_PRIO, Hrtimer, Intruder, Kvm, Leaves, LoggedEvent, NO_PRIO, Reading, TIME_LIMIT,
    Targets, Task,
};
pub(crate) use exits::{ExitClass, ExitCode, ExitId, ExitKind, ExitTable, Isa};
pub use names::is_task;
pub(crate) use names::{Name, Names, Tester};
pub(crate) use recorded::Recorded;
