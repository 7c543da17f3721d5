//! What a run of the engine must know from its start, and can only learn from events.

mod calibration;
mod headline;
mod lookout;
mod mapping;
mod revise;
mod spinning;

pub use calibration::Calibration;
pub(crate) use calibration::VmCalibration;
pub(crate) use headline::{candidacy, runs_only_on};
pub use lookout::Lookout;
pub(crate) use mapping::place;
pub use revise::Seen;
pub(crate) use revise::revise;
pub(crate) use spinning::Spinners;
