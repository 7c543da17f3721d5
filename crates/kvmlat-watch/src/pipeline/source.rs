//! What a driver tells of its events before the first.

use std::sync::Arc;

use kvmlat_engine::{Calibration, Setup};
use tracedat::{Clock, TraceFile};

/// The traces behind one stream of events.
pub struct Source {
    /// The headers of each trace and the clock that its events are on, in the order of the engine's streams.
    pub streams: Vec<(Arc<TraceFile>, Clock)>,
    /// How to start an engine.
    pub setup: Setup,
    /// The calibration, if it is known. Otherwise it is learnt on the way.
    pub calibration: Option<Calibration>,
    /// The one VM to report on, where other sources cover the others.
    pub only_vm: Option<String>,
    /// Nothing before this instant counts.
    pub since_ns: i64,
    /// The instant at which the whole run began, on the same clock.
    pub zero_ns: i64,
}

impl Source {
    /// A span of its trace clock, counted from the start of the run.
    pub(crate) fn in_run(&self, (from_ns, until_ns): (i64, i64)) -> (i64, i64) {
        (from_ns.saturating_sub(self.zero_ns).max(0), until_ns.saturating_sub(self.zero_ns))
    }
}
