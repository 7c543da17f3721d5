//! What to record, and for how long.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use kvmlat_model::events::EventSet;
use kvmlat_model::report::Series;

use crate::host::agent::Address;

/// What the user asked for, with the defaults filled in.
pub struct Request {
    /// The names of the VMs. Empty leaves the choice to the other flags.
    pub guests: Vec<String>,
    /// The VMM's process.
    pub pid: Option<i32>,
    /// The host CPUs under test; empty for those of every vCPU.
    pub cpus: Vec<u32>,
    /// The agent's address, in place of the VM's own.
    pub agent: Option<Address>,
    /// Whether to leave the guest alone.
    pub host_only: bool,
    /// How much to record.
    pub event_set: EventSet,
    /// Whether the user has chosen the `device` series, which needs further events.
    pub measures_devices: bool,
    /// Whether to record the host's kernel stacks.
    pub stacks: bool,
    /// Further events on the host.
    pub host_events: Vec<String>,
    /// Further events in the guest.
    pub guest_events: Vec<String>,
    /// Bytes of ring buffer for each host CPU.
    pub buffer: Option<u64>,
    /// Bytes of ring buffer for each guest CPU.
    pub guest_buffer: Option<u64>,
    /// When to stop at the latest.
    pub duration: Option<Duration>,
    /// A program and its arguments, whose end stops the recording.
    pub workload: Vec<OsString>,
    /// Present for a flight recording.
    pub flight: Option<Flight>,
    /// Whether the events go to a listener, so that no trace is written.
    pub is_followed: bool,
    /// Where the files go.
    pub dir: PathBuf,
    /// How long trace-cmd may take to start or stop.
    pub patience: Duration,
    /// The trace-cmd to run.
    pub trace_cmd: PathBuf,
    /// An imitation of `/`.
    pub root: Option<PathBuf>,
}

/// The settings of a flight recording.
pub struct Flight {
    /// The latency that stops it.
    pub limit_ns: i64,
    /// The guest thread to watch, in place of the report's usual headline.
    pub task: Option<String>,
    /// The series to watch, in place of the usual headline.
    pub series: Option<Series>,
    /// How much time to keep before the late tick.
    pub history_ns: i64,
    /// Bytes of disk for each measured CPU.
    pub keep: u64,
}
