//! What a section of the report is built from.

use std::path::PathBuf;

use kvmlat_model::report::{Report, Vm};
use kvmlat_watch::directory::KeptSpike;

use super::pictures::Pictures;
use crate::present::chart::Course;

/// One VM of a report, and where it will be read.
pub struct Subject<'a> {
    pub report: &'a Report,
    /// The VM's place in the report.
    pub index: usize,
    pub vm: &'a Vm,
    pub medium: Medium<'a>,
    pub rows: Rows,
}

impl Subject<'_> {
    /// How many rows to show of a table that usually shows `usual`.
    pub fn most(&self, usual: usize) -> usize {
        self.rows.most(usual)
    }
}

/// How much of a long table is shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rows {
    /// The rows that matter most.
    Leading,
    /// All that the report has.
    All,
}

impl Rows {
    /// How many rows to show of a table that usually shows `usual`.
    pub fn most(self, usual: usize) -> usize {
        if self == Self::All { usize::MAX } else { usual }
    }
}

/// Where a report is read. Most sections are the same everywhere, and never look at this.
#[derive(Clone, Copy)]
pub enum Medium<'a> {
    /// A screen, whose first page must hold the answer.
    Terminal,
    /// An issue or a merge request.
    Markdown,
    /// A browser, which can show the pictures that a replay gives.
    Page(&'a Replay<'a>),
}

/// What reading the recording again gives for one VM.
pub struct Replay<'a> {
    /// The VM's ticks over time.
    pub course: &'a Course<'a>,
    /// The pictures of its worst spikes, and of the longest stalls beside them.
    pub pictures: Pictures,
    /// The run of `kvmlat watch` that the report is from, if it is from one.
    pub watch: Option<&'a WatchedRun>,
}

/// What a run of `kvmlat watch` holds besides its report.
pub struct WatchedRun {
    /// When it began, in milliseconds since 1970. A replay has none.
    pub started_unix_ms: Option<u64>,
    pub elapsed_ns: i64,
    /// What ended it, in words. `None` while it runs, and if it was killed.
    pub stopped_by: Option<String>,
    /// The spikes of all VMs that have a recording, each with the directory of that recording.
    pub kept: Vec<(PathBuf, KeptSpike)>,
}
