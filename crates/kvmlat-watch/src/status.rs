//! What a watch tells while it runs.

use std::collections::BTreeMap;
use std::path::PathBuf;

use kvmlat_model::cause::Kind;
use kvmlat_model::report::{Report, Series, Spike};
use serde::{Deserialize, Serialize};

/// The upper ends of the latency histogram's buckets.
pub const BUCKETS_NS: [i64; 16] = [
    2_000,
    5_000,
    10_000,
    15_000,
    20_000,
    30_000,
    50_000,
    75_000,
    100_000,
    200_000,
    500_000,
    1_000_000,
    5_000_000,
    25_000_000,
    100_000_000,
    1_000_000_000,
];

/// Hears a watch. Names from a trace are not escaped.
pub trait Audience {
    /// A spike has been billed.
    fn spike(&mut self, notice: &SpikeNotice);
    /// The figures so far, about once a second.
    fn status(&mut self, status: Status);
    /// A warning or a piece of news.
    fn tell(&mut self, message: &str);
}

/// One spike. Its serialised form is what a hook reads.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SpikeNotice {
    /// The VM.
    pub vm: String,
    /// The series that it is a spike of.
    pub series: Series,
    /// When it began, counted from the start of the run.
    pub elapsed_ns: i64,
    /// The same in milliseconds since 1970. A replay has none.
    pub unix_ms: Option<u64>,
    /// The directory in which it was saved, if it was. A worse spike may take its place later.
    pub kept: Option<PathBuf>,
    /// The spike, with its bill.
    #[serde(flatten)]
    pub spike: Spike,
}

/// The state of a run.
#[derive(Debug, Clone, Default)]
pub struct Status {
    /// How long it has lasted.
    pub elapsed_ns: i64,
    /// Whether it has ended.
    pub has_ended: bool,
    /// The report on all of it.
    pub report: Report,
    /// One for each of the report's VMs, in the same order.
    pub vms: Vec<VmStatus>,
    /// The spikes that are saved.
    pub kept_spikes: usize,
    /// The disk space that they take.
    pub kept_bytes: u64,
}

/// What the report does not say of a VM.
#[derive(Debug, Clone, Default)]
pub struct VmStatus {
    /// Whether its events are being followed now.
    pub is_watched: bool,
    /// Whether a severe finding would keep it from passing a gate if the run ended now.
    pub is_incomplete: bool,
    /// How far its figures are behind the clock.
    pub lag_ns: i64,
    /// The spikes that have been told. This never falls, even if the headline changes.
    pub spikes: u64,
    /// Its delays by series and vCPU. Of a series of threads, only the headline's count.
    pub vcpus: Vec<VcpuStatus>,
    /// The headline over time.
    pub timeline: Timeline,
    /// The time in spikes by kind and name. The names are few: all later ones are `other`.
    pub delay_ns: BTreeMap<(Kind, String), i64>,
}

/// The delays of one series on one vCPU.
#[derive(Debug, Clone, Default)]
pub struct VcpuStatus {
    /// The series.
    pub series: Series,
    /// The guest CPU.
    pub vcpu: u32,
    /// How many there were.
    pub count: u64,
    /// Their sum.
    pub sum_ns: f64,
    /// The median.
    pub p50_ns: i64,
    /// The 99.9th percentile.
    pub p999_ns: i64,
    /// The largest.
    pub max_ns: i64,
    /// The periods that were missed altogether.
    pub overruns: u64,
    /// How many lie in each bucket of the histogram, and then above the last.
    pub buckets: [u64; BUCKETS_NS.len() + 1],
}

/// The worst latency in each column of time. Columns double in width whenever there are too many.
#[derive(Debug, Clone, Default)]
pub struct Timeline {
    /// From the start of the run. `None` where nothing was measured.
    pub worst_ns: Vec<Option<i64>>,
    doublings: u32,
}

impl Timeline {
    const COLUMNS: usize = 512;
    const FIRST_COLUMN_NS: i64 = 10_000_000;

    /// The time that one column stands for.
    pub fn column_ns(&self) -> i64 {
        Self::FIRST_COLUMN_NS << self.doublings
    }

    pub(crate) fn add(&mut self, elapsed_ns: i64, latency_ns: i64) {
        while elapsed_ns / self.column_ns() >= Self::COLUMNS as i64 {
            self.worst_ns = self.worst_ns.chunks(2).map(|pair| pair.iter().flatten().copied().max()).collect();
            self.doublings += 1;
        }
        let column = (elapsed_ns.max(0) / self.column_ns()) as usize;
        if column >= self.worst_ns.len() {
            self.worst_ns.resize(column + 1, None);
        }
        let worst_ns = self.worst_ns[column].get_or_insert(latency_ns);
        *worst_ns = latency_ns.max(*worst_ns);
    }
}
