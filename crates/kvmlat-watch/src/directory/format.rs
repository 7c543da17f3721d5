//! The two files of the format. Keys may be added without a new version.

use kvmlat_engine::Options;
use kvmlat_model::report::Report;
use serde::{Deserialize, Serialize};

use crate::status::SpikeNotice;

/// The name of the file that makes a directory a run.
pub const RUN_FILE: &str = kvmlat_analysis::recording::WATCH_FILE;
pub const SPIKES_DIR: &str = "spikes";
pub const SPIKE_FILE: &str = "spike.json";
/// The version that this release writes, and the newest that it reads.
pub const VERSION: u32 = 1;

/// The contents of `watch.json`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RunFile {
    /// The version of this format.
    pub version: u32,
    /// The release of kvmlat that watched.
    pub kvmlat_version: String,
    /// When the run began, in milliseconds since 1970. A replay has none.
    pub started_unix_ms: Option<u64>,
    /// How long it had lasted.
    pub elapsed_ns: i64,
    /// What ended it, in words. `None` while it runs, and if it was cut off.
    pub stopped_by: Option<String>,
    /// What it counted.
    pub choices: Choices,
    /// The report on all of it.
    pub report: Report,
}

/// The flags that decided what was counted. They cannot be changed afterwards.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Choices {
    /// `--threshold`, or its default.
    pub threshold_ns: i64,
    /// `--task`.
    pub task: Option<String>,
    /// `--series`.
    pub series: Option<String>,
    /// `--cpu`.
    pub cpus: Vec<u32>,
}

impl Choices {
    pub(crate) fn of(options: &Options) -> Self {
        Self {
            threshold_ns: options.threshold(),
            task: options.task.clone(),
            series: options.series.clone(),
            cpus: options.cpus.clone(),
        }
    }
}

/// The contents of `spike.json`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KeptSpike {
    /// The version of this format.
    pub version: u32,
    /// What the run counted.
    pub choices: Choices,
    /// The spike.
    #[serde(flatten)]
    pub notice: SpikeNotice,
}
