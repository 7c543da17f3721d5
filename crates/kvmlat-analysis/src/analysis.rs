//! Pushes the events of a recording through the engine.
//!
//! The engine needs a calibration, which is itself a finding. So a short first pass surveys the start of the
//! recording. The full pass checks that against everything it saw, and is repeated only if the start was misleading.

use std::ops::ControlFlow;
use std::sync::Arc;

use kvmlat_engine::{Calibration, Engine, Options, Placement, Seen, Setup, Snapshot, Timing};
use kvmlat_model::report::{Report, Series, Spike};
use kvmlat_model::rows::{Discard, Sink};
use kvmlat_model::story::Story;
use tracedat::{Clock, Reader, Stream, TraceFile};

use crate::batches::Batches;
use crate::conclude::conclude;
use crate::error::Error;
use crate::prepare::prepare;
use crate::recording::Recording;
use crate::replay::{AsReported, Stories};

/// The survey reads this many batches, which is about 100,000 events.
const SURVEY_BATCHES: u64 = 49;
/// A frequency is estimated from the halts in at most this many batches.
const ESTIMATE_BATCHES: u64 = 10 * SURVEY_BATCHES;
/// The events that were on, the mapping, alignment and headline, and the tail can each need a pass to settle.
const MAX_FULL_PASSES: usize = 5;

/// A recording, and how to read it.
struct Files {
    recording: Recording,
    setup: Setup,
    /// For each file, what turns its timestamps into the engine's.
    clocks: Vec<Clock>,
}

impl Files {
    /// If nothing says how fast the host's cycles are, a first look at its halts may.
    fn new(recording: Recording, options: &Options) -> Result<Self, Error> {
        let whole = Options { since: None, until: None, ..options.clone() };
        let (setup, clocks) = prepare(&recording, &whole, None)?;
        let files = Self { recording, setup, clocks };
        let mut estimated_khz = None;
        if files.setup.host.as_ref().is_some_and(|host| host.timing == Timing::Cycles) {
            let draft = Calibration::draft(&files.setup);
            estimated_khz = files.pass(&draft, ESTIMATE_BATCHES, &mut Discard, &mut |_, _| {}).0.estimated_khz();
        }
        if estimated_khz.is_none() && !options.asks_for_a_part() {
            return Ok(files);
        }
        let (setup, clocks) = prepare(&files.recording, options, estimated_khz)?;
        Ok(Self { setup, clocks, ..files })
    }

    /// The host's events, then the guests'.
    fn streams(&self) -> impl Iterator<Item = Stream<'_>> {
        self.recording
            .files()
            .zip(&self.clocks)
            .map(|(file, clock)| Stream { clock: clock.clone(), ..Stream::new(file) })
    }

    /// Runs an engine over at most `batches`, or until the sink is done.
    fn pass(
        &self,
        calibration: &Calibration,
        batches: u64,
        sink: &mut dyn Sink,
        progress: &mut dyn FnMut(u64, u64),
    ) -> (Engine, Seen) {
        let mut engine = Engine::new(&self.setup, calibration);
        let streams =
            self.streams().zip(engine.wanted()).map(|(stream, wanted)| Stream { wanted: Some(wanted), ..stream });
        let threads = self.setup.options.threads;
        // The engine has a thread to itself, if there are two.
        let reader = Reader::without_twins(streams.collect(), threads.saturating_sub(1).max(1));
        let total_bytes = self.recording.files().map(|file| file.data_bytes()).sum();
        let mut source = Batches::new(reader, engine.batch_decoder(), batches);
        let seen = source.hand_out(threads > 1, &mut |batch, bytes_read| {
            engine.push_batch(batch, sink);
            progress(bytes_read, total_bytes);
            if sink.is_done() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        for stream in 0..self.clocks.len() {
            engine.set_totals(stream, source.totals(stream));
        }
        engine.finish(sink);
        (engine, seen)
    }
}

/// A recording that has been analysed, and can be read again for details.
pub struct Analysis {
    files: Files,
    calibration: Calibration,
    report: Report,
    placements: Vec<Option<Placement>>,
}

impl Analysis {
    /// Analyses `recording`. `progress` hears now and then how many of how many bytes have been read.
    pub fn run(recording: Recording, options: &Options, progress: &mut dyn FnMut(u64, u64)) -> Result<Self, Error> {
        if let Some(name) = &options.series {
            name.parse::<Series>().map_err(|error| Error::Selection(format!("--series: {error}")))?;
        }
        let files = Files::new(recording, options)?;
        let (survey, seen) = files.pass(&Calibration::draft(&files.setup), SURVEY_BATCHES, &mut Discard, progress);
        let mut calibration = survey.revised_calibration(seen);
        drop(survey);

        let mut passes = 0;
        let snapshot = loop {
            passes += 1;
            let (engine, seen) = files.pass(&calibration, u64::MAX, &mut Discard, progress);
            let revised = engine.revised_calibration(seen);
            if passes == MAX_FULL_PASSES || !revised.changes_results_of(engine.calibration()) {
                break engine.snapshot().map_err(|error| Error::Selection(error.to_string()))?;
            }
            calibration = revised;
        };
        let placements = snapshot.placements.clone();
        let report = conclude(snapshot, &files.recording, &files.setup);
        Ok(Self { files, calibration, report, placements })
    }

    /// What was found.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// What was found, without the files.
    pub fn into_report(self) -> Report {
        self.report
    }

    /// The files that were read.
    pub fn recording(&self) -> &Recording {
        &self.files.recording
    }

    /// What another driver needs to find the same: the engine's setup, and the calibration that was settled on.
    pub fn engine_start(&self) -> (&Setup, &Calibration) {
        (&self.files.setup, &self.calibration)
    }

    /// Each file with the clock that the analysis used, in the order of the engine's streams.
    pub fn streams(&self) -> Vec<(Arc<TraceFile>, Clock)> {
        self.files.recording.shared_files().cloned().zip(self.files.clocks.iter().cloned()).collect()
    }

    /// The report on what such a driver has found in the whole recording.
    pub fn conclude(&self, snapshot: Snapshot) -> Report {
        conclude(snapshot, &self.files.recording, &self.files.setup)
    }

    /// Reads the recording again, and shows `sink` every row. VMs are numbered as in the report.
    pub fn replay(&self, sink: &mut dyn Sink) {
        let mut as_reported = AsReported { sink, placements: &self.placements };
        self.files.pass(&self.calibration, u64::MAX, &mut as_reported, &mut |_, _| {});
    }

    /// Reads the recording again, and gives `take` the story of each of these spikes of `report().vms[vm]`, in order of
    /// time. The story of a long spike takes megabytes, so a caller should keep only what it needs.
    pub fn tell_stories(&self, vm: usize, spikes: &[Spike], take: &mut dyn FnMut(Story)) {
        if !spikes.is_empty() {
            self.replay(&mut Stories::new(vm, spikes.iter(), take));
        }
    }

    /// The same for one spike.
    pub fn story(&self, vm: usize, spike: &Spike) -> Option<Story> {
        let mut found = None;
        self.tell_stories(vm, std::slice::from_ref(spike), &mut |story| found = Some(story));
        found
    }

    /// The first and the last instant of `report().vms[vm]`.
    pub(crate) fn span(&self, vm: usize) -> Option<(i64, i64)> {
        self.placements.iter().flatten().find(|placement| placement.place == vm).map(|placement| placement.span)
    }

    /// The host's events, on the clock that the analysis used.
    pub fn host_stream(&self) -> Option<Stream<'_>> {
        self.recording().host()?;
        self.files.streams().next()
    }

    /// The events of the guest of `report().vms[vm]`, on the clock that the analysis used.
    pub fn guest_stream(&self, vm: usize) -> Option<Stream<'_>> {
        let guest =
            self.placements.iter().position(|placement| placement.is_some_and(|placement| placement.place == vm))?;
        self.files.streams().nth(usize::from(self.recording().host().is_some()) + guest)
    }
}
