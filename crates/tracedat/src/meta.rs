//! What a file says about itself: its layout, its machine, its clock and its guests.

use crate::{Compression, Endian};

/// What a file's headers and options say.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Meta {
    /// The trace.dat version: 6 or 7.
    pub version: u32,
    /// How the file is compressed.
    pub compression: Compression,
    /// The byte order of the headers and of every payload.
    pub endian: Endian,
    /// The size of user space's `long`, from the file header.
    pub long_size: u8,
    /// The size of the kernel's `long`, from `header_page`.
    pub kernel_long_size: u8,
    /// The page size in the file header.
    pub page_size: u32,
    /// The number of CPUs: above every CPU number that a record can have.
    pub cpus: u32,
    /// The id by which a host's file and its guests' files refer to each other.
    pub trace_id: Option<u64>,
    /// The traced machine's name.
    pub hostname: Option<String>,
    /// The kernel's release, as `uname -r` prints it.
    pub kernel: Option<String>,
    /// The architecture, as `uname -m` prints it.
    pub machine: Option<String>,
    /// The version of trace-cmd that wrote the file.
    pub recorder: Option<String>,
    /// The trace clock of the first instance that has data.
    pub clock_name: String,
    /// The guests that were recorded along with this host.
    pub guests: Vec<Guest>,
    /// In a guest's file, how its clock maps to the host's.
    pub time_shift: Option<TimeShift>,
    /// How cycles become nanoseconds.
    pub tsc2nsec: Option<Tsc2Nsec>,
    /// The sum of the DATE options, in nanoseconds.
    pub date_ns: i64,
    /// The sum of the OFFSET options, in the unit of converted timestamps.
    pub offset: i64,
    /// Events that the kernel overwrote or dropped, by its own statistics. A guest's file has no statistics.
    pub overruns: u64,
    /// Further events that were lost, at a time that the file does not show.
    pub unplaced_losses: u64,
    /// The tracing instances, which [`Record::instance`](crate::Record::instance) indexes.
    pub instances: Vec<Instance>,
    /// Whether the file has none of a recording's options, as after `trace-cmd split`. That stores the times which
    /// `trace-cmd report` prints and keeps the clock's name: a guest is already on its host's clock, and `x86-tsc`
    /// counts nanoseconds if the original had TSC2NSEC.
    pub is_split: bool,
    /// Present if the trace was read from text.
    pub text: Option<TextOrigin>,
}

impl Meta {
    /// Whether instances with data use different clocks, so that merging them by timestamp means nothing.
    pub fn has_mixed_clocks(&self) -> bool {
        self.instances.iter().any(|instance| !instance.cpus.is_empty() && instance.clock_name != self.clock_name)
    }
}

/// One ring buffer: the top one, or a directory under `instances/` in tracefs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Instance {
    /// Empty for the top instance.
    pub name: String,
    /// The instance's trace clock.
    pub clock_name: String,
    /// The size of its sub-buffers in bytes.
    pub subbuffer_size: u32,
    /// The CPUs that have data.
    pub cpus: Vec<u32>,
}

/// A guest, as its host's file describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Guest {
    /// Empty if the guest was given by its vsock address.
    pub name: String,
    /// The [`Meta::trace_id`] of the guest's file.
    pub trace_id: u64,
    /// Each guest CPU with its host thread. Those whose thread trace-cmd did not find are left out.
    pub vcpus: Vec<(u32, i32)>,
}

/// The TIME_SHIFT option: measurements of a guest's clock against its host's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TimeShift {
    /// The [`Meta::trace_id`] of the host's file.
    pub peer_id: u64,
    /// Whether offsets are interpolated between samples: true for the ptp protocol, false for kvm.
    pub interpolated: bool,
    /// The samples of each guest CPU, in order of time.
    pub cpus: Vec<Vec<TimeSample>>,
    /// Whether there is only one table, which serves every CPU, as trace-cmd 2.9 wrote it.
    pub shared: bool,
}

/// One measurement in a [`TimeShift`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeSample {
    /// When it was taken, on the guest's raw clock.
    pub time: i64,
    /// Host minus guest.
    pub offset: i64,
    /// KVM's TSC ratio, a fixed-point number.
    pub scaling: u64,
    /// The number of fraction bits in `scaling`.
    pub fraction: u64,
}

/// The TSC2NSEC option: nanoseconds are `(cycles * mult) >> shift`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tsc2Nsec {
    /// The multiplier, never zero.
    pub mult: u32,
    /// The shift.
    pub shift: u32,
}

/// What is known about a trace that was read from text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TextOrigin {
    /// The `file:` column of a report of several files, or the file name that grep put before each line.
    pub label: Option<String>,
    /// Whether it is one of several files that trace-cmd reported together, and so put on one clock.
    pub merged: bool,
    /// Lines that look like events and could not be read.
    pub unread_lines: u64,
    /// The number of the first of them, from 1.
    pub first_unread_line: Option<u64>,
    /// Whether the text ends in the middle of a line.
    pub cut_short: bool,
    /// The step of the timestamps: 1,000 for microseconds, 1 for nanoseconds or cycles, 0 if the text has none.
    pub resolution_ns: i64,
    /// Whether the lines say which task was running. If not, every pid is -1.
    pub has_tasks: bool,
    /// Whether the lines say which CPU logged them. If not, every event is on CPU 0.
    pub has_cpus: bool,
}

/// An option as it is stored, for making a faithful copy of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RawOption {
    /// The option's id in trace-cmd.dat.v7(5).
    pub id: u16,
    /// The option's payload, in the file's byte order.
    pub data: Vec<u8>,
}
