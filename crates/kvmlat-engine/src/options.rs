//! What the user may choose about an analysis.

use std::str::FromStr;

use kvmlat_model::report::{DEFAULT_THRESHOLD_NS, Series};
use kvmlat_units::{parse_decimal, parse_duration};

use crate::ids::CpuId;

/// The choices for one analysis.
#[derive(Debug, Clone, PartialEq)]
pub struct Options {
    /// A headline tick later than this is a spike. By default 50 µs.
    pub threshold_ns: Option<i64>,
    /// The guest task whose threads make the headline series.
    pub task: Option<String>,
    /// The name of the series to make the headline, in place of the best one that the recording has.
    pub series: Option<String>,
    /// Whether `series` is set only to match another run. The user still expects all that a report checks by default.
    pub is_series_matched: bool,
    /// Count only what vCPUs did on these host CPUs, or without a host trace, these guest CPUs.
    /// Empty means all.
    pub cpus: Vec<u32>,
    /// The VM to put first.
    pub guest: Option<String>,
    /// How many of the worst spikes to keep.
    pub top: usize,
    /// Count nothing before this.
    pub since: Option<Moment>,
    /// Count nothing from this on.
    pub until: Option<Moment>,
    /// The TSC's frequency, for a trace in raw cycles.
    pub tsc_khz: Option<u64>,
    /// Threads to use. The result is the same for any number.
    pub threads: usize,
}

impl Options {
    /// The series that was asked for, if it is one that a trace can have.
    pub fn series(&self) -> Option<Series> {
        self.series.as_deref()?.parse().ok()
    }

    /// The series that the user has named, so that no other needs to be checked.
    pub fn chosen_series(&self) -> Option<Series> {
        self.series().filter(|_| !self.is_series_matched)
    }

    /// Whether `since` or `until` is set.
    pub fn asks_for_a_part(&self) -> bool {
        self.since.is_some() || self.until.is_some()
    }

    /// The threshold in force.
    #[inline]
    pub fn threshold(&self) -> i64 {
        self.threshold_ns.unwrap_or(DEFAULT_THRESHOLD_NS)
    }

    /// Whether `--cpu` lets in what happens on this CPU.
    #[inline]
    pub(crate) fn selects(&self, cpu: CpuId) -> bool {
        self.cpus.is_empty() || self.cpus.contains(&cpu.0)
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            threshold_ns: None,
            task: None,
            series: None,
            is_series_matched: false,
            cpus: Vec::new(),
            guest: None,
            top: 10,
            since: None,
            until: None,
            tsc_khz: None,
            threads: std::thread::available_parallelism().map_or(1, |cores| cores.get().min(4)),
        }
    }
}

/// A point in a trace.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    /// Nanoseconds on the trace clock. Written as seconds with no unit, as reports print them.
    Timestamp(i64),
    /// Nanoseconds after the first event. Written with a unit.
    AfterStart(i64),
}

impl Moment {
    /// The moment on the clock of a trace whose first event is at `start`.
    pub fn on_clock(self, start: i64) -> i64 {
        match self {
            Self::Timestamp(ns) => ns,
            Self::AfterStart(ns) => start.saturating_add(ns),
        }
    }
}

impl FromStr for Moment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let timestamp = parse_decimal(text, 1_000_000_000).map(Self::Timestamp);
        timestamp.or_else(|| parse_duration(text).ok().map(Self::AfterStart)).ok_or_else(|| {
            format!(
                "`{text}` is neither a timestamp in seconds, such as 22149.95, nor a time after the start, such as 1.5s"
            )
        })
    }
}
