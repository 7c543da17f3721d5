//! The result of an analysis. Its serialised form is the JSON report, so a key, once released,
//! keeps its name and meaning.
//!
//! Times are integer nanoseconds, and instants are on the host's trace clock. Strings come from
//! the trace as they were recorded: whoever shows them must escape them for the medium.

mod advice;
mod bill;
mod coverage;
mod latency;
mod machine;
mod quality;
mod series;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use advice::{Advice, Candidate};
pub use bill::{Cause, Exposure, GuestCode, OtherSpikes, Part, Spike, SpikeKey, Split, Stack, StackOf, UsualAndTail};
pub use coverage::{Coverage, Gap, GapReason, Measured, RecorderDelays};
pub use latency::{Bin, Block, HostCpuLatency, Latency, TracingCost};
pub use machine::{Exit, ExitDetail, LongExit, Noise, PageFault, Polling, TaskTime, Vcpu, VcpuTime, WaitingTask};
pub use quality::{Quality, QualityCode, Severity};
pub use series::{Role, Series, SeriesFacts};

/// The version of the JSON report that this release writes.
pub const SCHEMA: u32 = 1;
/// The threshold where the user gives none. It never moves by itself.
pub const DEFAULT_THRESHOLD_NS: i64 = 50_000;
/// A headline of stalls passes no gate unless the VM was watched for this long.
pub const SHORTEST_WATCH_NS: i64 = 100_000_000;

/// Everything that the analysis found in one recording.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Report {
    /// The version of this format.
    pub schema: u32,
    /// The files that were read, the host's first.
    pub inputs: Vec<Input>,
    /// How far the recording can be trusted, the gravest finding first.
    pub quality: Vec<Quality>,
    /// The virtual machines. The traced or selected one is first.
    pub vms: Vec<Vm>,
    /// The host's busiest tasks, on all recorded CPUs.
    pub host_tasks: Vec<TaskTime>,
    /// The host's tuning when `kvmlat record` ran, as setting and value. Empty without a manifest.
    pub host_settings: BTreeMap<String, String>,
}

impl Report {
    /// Where the VMs that a gate judges stand in `vms`. The first is always among them.
    pub fn judged(&self) -> impl Iterator<Item = usize> {
        let has_guest_trace = |vm: &Vm| vm.headline().is_some_and(|headline| !headline.series.is_hosts());
        let is_judged = move |place: usize, vm: &Vm| place == 0 || vm.judged.unwrap_or_else(|| has_guest_trace(vm));
        self.vms.iter().enumerate().filter(move |(place, vm)| is_judged(*place, vm)).map(|(place, _)| place)
    }

    /// The findings that keep every gate from passing `vm`.
    pub fn severe_for<'r>(&'r self, vm: &'r Vm) -> impl Iterator<Item = &'r Quality> {
        self.quality.iter().filter(|finding| finding.is_severe_for(&vm.name))
    }
}

/// One trace that was read.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Input {
    /// The file, as it was named or found.
    pub path: String,
    /// Whose events it holds.
    pub role: Role,
    /// How many events it holds, of any kind.
    pub events: u64,
    /// The release of the kernel that was traced.
    pub kernel: Option<String>,
    /// Its first event.
    pub start_ns: Option<i64>,
    /// Its last event.
    pub end_ns: Option<i64>,
}

impl Input {
    /// The time from its first event to its last.
    pub fn duration_ns(&self) -> Option<i64> {
        Some(self.end_ns?.saturating_sub(self.start_ns?))
    }
}

/// One virtual machine: its ticks, what delayed them, and what its vCPUs did.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Vm {
    /// The guest's name, or one made from its first vCPU thread's id.
    pub name: String,
    /// The answer, in a few sentences.
    pub verdict: String,
    /// Whether a gate judges it. Reports of the first release lack this key.
    pub judged: Option<bool>,
    /// Which part of the run its headline can vouch for.
    pub coverage: Option<Coverage>,
    /// A headline tick later than this is a spike.
    pub threshold_ns: i64,
    /// How long the VM was observed.
    pub duration_ns: i64,
    /// For a flight recording, the length of the whole run. The headline's figures and blocks are then of that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_duration_ns: Option<i64>,
    /// The ticks that only the recorder made late, if there were any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recorder_delays: Option<RecorderDelays>,
    /// Whether bills draw on both the host's and the guest's trace.
    pub merged: bool,
    /// The release of the guest's kernel.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guest_kernel: Option<String>,
    /// How far the guest's clock was seen to be off from the host's.
    pub clock_error_ns: Option<i64>,
    /// The latency series, the headline first.
    pub latency: Vec<Latency>,
    /// The headline by host CPU. Empty unless a vCPU moved.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub latency_by_host_cpu: Vec<HostCpuLatency>,
    /// Whether the user named the headline's series. A budget then holds for that series alone.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub series_chosen: bool,
    /// The CPUs that the user named. Its figures are of those alone.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cpus_chosen: Vec<u32>,
    /// Whether the user left out the start or the end of the recording.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub part_chosen: bool,
    /// What tracing adds to a usual tick of the headline. The figures include it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tracing_cost: Option<TracingCost>,
    /// The headline series in at most 32 consecutive blocks of equal length.
    pub blocks: Vec<Block>,
    /// What delayed the spikes, the largest total first.
    pub causes: Vec<Cause>,
    /// The same causes in two parts, where even the median is over the threshold.
    pub usual_and_tail: Option<UsualAndTail>,
    /// The worst spikes, worst first.
    pub spikes: Vec<Spike>,
    /// The stalls over the threshold, if there were any and the headline is of another series. A deadline could have
    /// fallen in any of them.
    ///
    /// They are those of the measured vCPUs, from the first deadline to the last. Their figures are in `latency`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stalls: Option<OtherSpikes>,
    /// How late a deadline at the worst moment would have been. It needs the host's trace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exposure: Option<Exposure>,
    /// What to change, for the leading causes.
    pub advice: Vec<Advice>,
    /// The host's own account of the late `entry` ticks, when the guest's trace could not be merged with it.
    pub host_view: Option<OtherSpikes>,
    /// Exits by reason, the commonest first.
    pub exits: Vec<Exit>,
    /// The longest exits that were not idle time. These are not tick latencies.
    pub longest_exits: Vec<LongExit>,
    /// Whether holes in the host's trace may have lengthened some exits.
    pub exit_maxima_unreliable: bool,
    /// Where each vCPU's time went.
    pub vcpus: Vec<Vcpu>,
    /// Other tasks and interrupts on the host CPUs that the vCPUs used, the longest first.
    pub noise: Vec<Noise>,
    /// The host's tasks that waited behind a vCPU for longer than the threshold, the longest wait first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waiting_tasks: Vec<WaitingTask>,
    /// The guest's busiest tasks.
    pub guest_tasks: Vec<TaskTime>,
}

impl Vm {
    /// The series that spikes and gates refer to, if any tick was measured.
    pub fn headline(&self) -> Option<&Latency> {
        self.latency.first()
    }

    /// The figures of a series of vCPUs that is not the headline.
    pub fn beside_headline(&self, series: Series) -> Option<&Latency> {
        self.latency.iter().skip(1).find(|other| other.series == series && other.task.is_none())
    }

    /// The exposure, if it is over the threshold and clearly more than any tick or stall shows.
    pub fn telling_exposure(&self) -> Option<&Exposure> {
        let longest_stall_ns = self.beside_headline(Series::Stall).map_or(0, |stalls| stalls.max_ns);
        let is_news = |exposure: &&Exposure| {
            let held_ns = exposure.hold_up.latency_ns;
            held_ns > self.shown_latency_ns() && held_ns > longest_stall_ns.saturating_add(longest_stall_ns / 10)
        };
        self.exposure.as_ref().filter(is_news)
    }

    /// The latency that the figures show already. A spike a little later than the worst is no news beside it.
    pub fn shown_latency_ns(&self) -> i64 {
        let worst_spike = self.headline().map(|headline| headline.max_ns).filter(|&ns| ns > self.threshold_ns);
        worst_spike.map_or(self.threshold_ns, |ns| ns.saturating_add(ns / 10))
    }

    /// The time over which the headline's ticks were counted.
    pub fn headline_duration_ns(&self) -> i64 {
        self.run_duration_ns.unwrap_or(self.duration_ns)
    }
}
