//! Each sort of finding, with the facts that its message needs. `trace` is a trace's name, and `vm` a VM's.
#![expect(missing_docs, reason = "each variant's comment covers its fields")]

use std::path::{Path, PathBuf};

use crate::report::{Gap, QualityCode, Role};

/// One trouble with a recording.
#[derive(Debug, Clone, PartialEq)]
pub enum Finding {
    /// The file cannot be read from byte `offset`, and in `more_places`. The last good event was at `after_ns`.
    Damaged { trace: String, offset: u64, what: String, cpu: Option<u32>, after_ns: Option<i64>, more_places: u64 },
    /// A text trace ends in the middle of a line.
    CutMidLine { trace: String },
    /// The traces hold much less time than the manifest says was recorded.
    TracesCut { held_ns: i64, run_ns: i64 },
    /// Lines of a text trace look like events, and were not understood.
    UnreadLines { trace: String, lines: u64, first_line: u64 },
    /// A text trace lacks a column.
    NoColumn { trace: String, column: Column },
    /// The kernel has lost `events`, or with 0 an unknown number, in the middle of a trace.
    LostEvents { trace: String, role: Role, events: u64, gaps: u64, extent: Option<Extent> },
    /// The oldest events were overwritten. From `whole_from_ns` on, none is missing.
    Overwritten { trace: String, events: u64, whole_from_ns: i64 },
    /// Events were lost, and the file does not show when.
    UnplacedLosses { trace: String, events: u64 },
    /// Events are missing, although the kernel reported no loss.
    Holes { trace: String, role: Role, holes: u64, extent: Option<Extent> },
    /// The recording exceeds a limit of the analysis.
    TooMany,

    /// The instances of one file use different clocks.
    MixedClocks { trace: String },
    /// The timestamps are cycles, and their frequency was fitted.
    FittedFrequency { trace: String, khz: u64 },
    /// `trace-cmd split` has dropped the unit of the timestamps.
    SplitCycles { trace: String },
    /// The timestamps are cycles of an unknown frequency.
    RawCycles { trace: String },
    /// The timestamps are cycles, and their frequency was estimated.
    EstimatedFrequency { trace: String, khz: u64 },
    /// The timestamps only count events.
    NoTime { trace: String },
    /// `--since` was given a timestamp that looks like a time after the start.
    SinceBeforeStart { since_ns: i64 },
    /// A guest's clock cannot be related to the host's.
    Unaligned { trace: String, why: Misalignment },
    /// A guest's clock is off. Of its `events`, only `inside` fall in guest time.
    ClockError { trace: String, error_ns: i64, inside: u64, events: u64, is_merged: bool },
    /// That error is too large to merge host and guest.
    ClockErrorTooLarge { vm: String, error_ns: i64 },

    /// A part of the run is not vouched for. `unmeasurable` is the headline's count of such ticks.
    Gap { vm: String, gap: Gap, unmeasurable: u64 },
    /// These threads measured on vCPUs that the recorder was not asked about.
    UnchosenThreads { vm: String, pids: Vec<i32> },

    /// A guest was recorded, and its trace cannot be used. `name` is empty if the guest had only an address.
    GuestMissing { name: String, why: Unusable, is_needed: bool },
    /// A file of the recording holds no event.
    EmptyTrace { path: PathBuf },
    /// Only the host was recorded.
    NoGuestTrace { has_ticks: bool, record: RecordCommand },
    /// Only a guest was recorded.
    NoHostTrace { host: HostBeside, record: RecordCommand },
    /// The host's trace has no exit.
    NoExits { trace: String, record: RecordCommand },
    /// The host's trace has exits and no entries.
    NoEntries { trace: String, record: RecordCommand },
    /// The host's trace lacks events that tell one culprit from another.
    HostLacks { trace: String, lacks: Vec<HostLack>, record: RecordCommand },
    /// A guest's trace lacks events that its ticks need.
    GuestLacks { trace: String, lack: GuestLack, record: RecordCommand },
    /// An arm64 host alone sees only some ticks.
    Arm64TicksUnseen { record: RecordCommand },
    /// The host's trace shows this many ticks without their deadlines.
    UndatedTicks { ticks: u64, record: RecordCommand },
    /// No host thread is known to run a VM.
    NoVcpuThreads { vm: String, record: RecordCommand },
    /// A VM's threads were inferred.
    InferredVcpus { vm: String, tids: Vec<i32> },

    /// `kvmlat record` has noted a failure, as this clause.
    RecordingFailed { failure: String },
    /// A flight recording keeps `kept_ns` of its run. It may have totals for the rest.
    PartlyKept { kept_ns: i64, run_ns: i64, has_totals: bool },
    /// The tester of a flight recording had no ticks for a long time.
    SilentTester { task: Option<String>, silent_ns: i64, run_ns: i64 },
    /// The recorder's agent has held a VM up.
    AgentDelays { vm: String, total_ns: i64 },
    /// `kvmlat watch` has not ended. It wrote these figures `elapsed_ns` into its run.
    WatchUnfinished { elapsed_ns: i64 },
    /// A watch's headline began `ns` into the run. An earlier headline may have had a spike.
    LateHeadline { vm: String, ns: i64, spike_ns: Option<i64> },
}

impl Finding {
    /// Its code in the JSON report.
    pub fn code(&self) -> QualityCode {
        match self {
            Self::Damaged { .. } | Self::CutMidLine { .. } | Self::TracesCut { .. } => QualityCode::Truncated,
            Self::UnreadLines { .. } => QualityCode::UnreadLines,
            Self::LostEvents { .. } | Self::Overwritten { .. } | Self::UnplacedLosses { .. } => QualityCode::LostEvents,
            Self::Holes { .. } => QualityCode::BrokenPairing,
            Self::TooMany => QualityCode::Limit,
            Self::MixedClocks { .. }
            | Self::FittedFrequency { .. }
            | Self::SplitCycles { .. }
            | Self::RawCycles { .. }
            | Self::EstimatedFrequency { .. }
            | Self::NoTime { .. } => QualityCode::ClockUnit,
            Self::SinceBeforeStart { .. } => QualityCode::Other,
            Self::Unaligned { .. } | Self::ClockErrorTooLarge { .. } => QualityCode::ClockUnaligned,
            Self::ClockError { .. } => QualityCode::ClockError,
            Self::Gap { .. } | Self::UnchosenThreads { .. } => QualityCode::Coverage,
            Self::NoColumn { .. }
            | Self::GuestMissing { .. }
            | Self::EmptyTrace { .. }
            | Self::NoGuestTrace { .. }
            | Self::NoHostTrace { .. }
            | Self::NoExits { .. }
            | Self::NoEntries { .. }
            | Self::HostLacks { .. }
            | Self::GuestLacks { .. }
            | Self::Arm64TicksUnseen { .. }
            | Self::UndatedTicks { .. }
            | Self::SilentTester { .. } => QualityCode::MissingEvents,
            Self::NoVcpuThreads { .. } | Self::InferredVcpus { .. } => QualityCode::VcpuMap,
            Self::RecordingFailed { .. } | Self::WatchUnfinished { .. } | Self::LateHeadline { .. } => {
                QualityCode::RecordingFailed
            }
            Self::PartlyKept { .. } => QualityCode::PartlyKept,
            Self::AgentDelays { .. } => QualityCode::Recorder,
        }
    }
}

/// How much time some missing events cover, and where the first are missing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Extent {
    pub total_ns: i64,
    pub first_ns: i64,
}

/// A column of a text trace.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Column {
    Task,
    Cpu,
}

/// Why a guest's timestamps are not on the host's clock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Misalignment {
    /// The guest's file has no time shift.
    NoShift,
    /// Its shift is to another host's trace.
    OtherHost,
    /// One side's timestamps are not in the other's unit, or are no times.
    OtherUnit,
    /// The two traces do not overlap.
    ApartInTime,
}

/// What is known of the host's trace, where only a guest's was given.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum HostBeside {
    /// It is this file.
    Found(PathBuf),
    /// There was one, and it does not lie beside the guest's.
    Elsewhere,
    NeverRecorded,
}

/// A group of events that a host's trace lacks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HostLack {
    Scheduler,
    AllInterrupts,
    DeviceInterrupts,
    Ipis,
    Timers,
    UserspaceExits,
}

/// A group of events that a guest's trace lacks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GuestLack {
    /// The shots of a co-kernel's timer.
    Shots,
    /// `hrtimer_start_expired`, on a kernel that logs nothing else of an overdue sleep.
    ExpiredStarts,
    Timers,
    Scheduler,
    /// `sched_waking`, which alone shows whom a POSIX timer or a timerfd wakes.
    Wakings,
}

/// The arguments of the `kvmlat record` that would record a VM in full, as far as they are known.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RecordCommand {
    pub cpu: Option<u32>,
    pub guest: Option<String>,
}

/// Why a guest has no usable trace.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Unusable {
    /// No file was found.
    Absent,
    /// The manifest shows that `kvmlat record` was to record the guest, and got no file.
    NotRecorded,
    /// This file has no bytes, or no events.
    Empty(PathBuf),
    /// This file cannot be read, for the cause that follows.
    Unreadable(PathBuf, String),
    /// This file was recorded along with another host trace.
    AnotherRun(PathBuf),
}

impl Unusable {
    /// The file that should have been the guest's trace.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Absent | Self::NotRecorded => None,
            Self::Empty(path) | Self::Unreadable(path, _) | Self::AnotherRun(path) => Some(path),
        }
    }
}
