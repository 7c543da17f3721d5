//! Files for other programs. Each export reads the recording again as a stream, so its memory does
//! not grow with the trace.

#[cfg(feature = "polars")]
pub mod answer;
pub mod charts;
pub mod csv;
pub mod dat;
pub mod kernelshark;
pub mod perfetto;
pub mod tables;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kvmlat_analysis::Analysis;
use kvmlat_model::report::{Report, Severity, Spike, Vm};
use kvmlat_model::story::Story;
use tracedat::Stream;

use crate::{output, terminal};

/// Where an export goes.
#[derive(Debug, Clone, Copy)]
pub struct Target<'a> {
    /// The file or directory that the user named.
    pub path: &'a Path,
    /// Whether existing files may be replaced.
    pub force: bool,
}

impl Target<'_> {
    /// Fails unless all of `paths` can be written.
    pub fn check(&self, paths: &[PathBuf]) -> Result<()> {
        paths.iter().try_for_each(|path| output::check_free(path, self.force))
    }
}

/// Repeats the report's warnings on stderr, since an export has no place for them.
pub fn warn_of_quality(report: &Report) {
    for finding in report.quality.iter().filter(|finding| finding.severity != Severity::Note) {
        terminal::warn(&finding.message);
    }
}

/// One spike of the first VM.
#[derive(Debug, Clone)]
pub struct Chosen {
    /// The spike's number, from 1.
    pub number: usize,
    /// The spike.
    pub spike: Spike,
}

impl Chosen {
    /// When its tick was delivered.
    fn end_ns(&self) -> i64 {
        self.spike.due_ns.saturating_add(self.spike.latency_ns)
    }

    /// The spike's timeline. This reads the recording again.
    fn story(&self, analysis: &Analysis) -> Result<Story> {
        let story = analysis.story(0, &self.spike);
        story.with_context(|| format!("spike {} was not found again; did the trace change meanwhile?", self.number))
    }
}

/// The traces of the first VM that can be shown on one timeline.
struct AlignedTraces<'a> {
    host: Option<Stream<'a>>,
    guest: Option<Stream<'a>>,
}

impl<'a> AlignedTraces<'a> {
    /// Both traces, or only the one with the headline series if nothing relates their clocks.
    fn of(analysis: &'a Analysis) -> Self {
        let vm = analysis.report().vms.first();
        let mut sides = Self { host: analysis.host_stream(), guest: vm.and_then(|_| analysis.guest_stream(0)) };
        if let (Some(vm), Some(_), Some(guest)) = (vm, &sides.host, &sides.guest)
            && !vm.merged
            && guest.file.meta().time_shift.is_none()
        {
            let (side, name) = if ends_in_guest(vm) { (&mut sides.host, "host") } else { (&mut sides.guest, "guest") };
            *side = None;
            terminal::warn(&format!("the {name}'s trace is left out, because the two clocks are not aligned"));
        }
        sides
    }

    /// The traces that there are, the host's first, each with the name of its side.
    fn named(&self) -> impl Iterator<Item = (&'static str, &Stream<'a>)> {
        [("host", &self.host), ("guest", &self.guest)]
            .into_iter()
            .filter_map(|(name, side)| Some((name, side.as_ref()?)))
    }
}

/// Whether the headline latency ends at an event of the guest's trace.
fn ends_in_guest(vm: &Vm) -> bool {
    vm.headline().is_some_and(|series| !series.series.is_hosts())
}

/// `path` with its ending replaced by `-SUFFIX.dat`.
fn sibling(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(format!("-{suffix}.dat"));
    path.with_file_name(name)
}
