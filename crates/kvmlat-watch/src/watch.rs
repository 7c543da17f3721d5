//! A run: its pipelines, and the report that they add up to.

use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use kvmlat_analysis::{Analysis, pronounce};
use kvmlat_engine::{Options, Snapshot};
use kvmlat_model::finding::Finding;
use kvmlat_model::report::{Report, Series, Severity, Vm};
use kvmlat_record::UNFOLLOWED_SENDERS;
use tracedat::{Damage, Item};

use crate::directory::{Choices, RunFile, VERSION, Writer};
use crate::ledger::Ledger;
use crate::merge::{self, LISTED_SPIKES};
use crate::pipeline::{Pipeline, Source};
use crate::status::{Audience, Status, VmStatus};
use crate::testers::Testers;

/// How often the audience hears the figures, and how often they go to the disk.
const STATUS_PAUSE: Duration = Duration::from_secs(1);
const SAVE_PAUSE: Duration = Duration::from_secs(2);
/// On a slow host the pause grows to this many times the cost of a status, so that most of the time goes to the events.
const PAUSE_PER_COST: u32 = 5;
/// A VM's events may end this long before the run does. Recordings are given as much.
const SLACK_NS: i64 = 200_000_000;

/// What the user has chosen.
#[derive(Debug, Clone)]
pub struct Settings {
    /// What to count.
    pub options: Options,
    /// An empty directory to keep the run in.
    pub dir: Option<PathBuf>,
    /// The disk space that it may take.
    pub keep: u64,
}

/// Where the events come from.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    /// Running VMs, each with a channel of its own.
    Live {
        /// Their names.
        vms: &'a [String],
        /// The host's settings.
        host: Option<&'a kvmlat_host::Snapshot>,
    },
    /// A recording, all of which is channel 0.
    Files(&'a Analysis),
}

/// How a run has ended.
pub struct Ending {
    /// How long it lasted.
    pub elapsed_ns: i64,
    /// What ended it, in words.
    pub stopped_by: String,
    /// Why it is less than was asked for, as a clause.
    pub failure: Option<String>,
}

/// A way for events into the run. It carries one source after another.
#[derive(Default)]
struct Channel {
    pipeline: Option<Pipeline>,
    /// How far into the run the sources before have reached.
    reached_ns: i64,
}

/// A run in progress. Channels count from 0.
pub struct Watch<'a> {
    options: Options,
    origin: Origin<'a>,
    channels: Vec<Channel>,
    ledger: Ledger<'a>,
    /// The start of the run on the trace clock.
    zero_ns: Option<i64>,
    /// How long the run has lasted by the wall clock.
    elapsed_ns: i64,
    next_status: Instant,
    saved_at: Instant,
    /// Whether the latest attempt to save the figures failed. The user hears of that once.
    is_unsaved: bool,
}

impl<'a> Watch<'a> {
    /// Begins a run, whose directory is valid from now on.
    pub fn new(settings: &Settings, origin: Origin<'a>, audience: &'a mut dyn Audience) -> Result<Self> {
        let open = |dir: &PathBuf| {
            Writer::new(dir, settings.keep, Choices::of(&settings.options))
                .with_context(|| format!("cannot write in {}", dir.display()))
        };
        let mut ledger = Ledger::new(audience, settings.dir.as_ref().map(open).transpose()?);
        let mut channels = vec![Channel::default()];
        if let Origin::Live { vms, .. } = origin {
            channels.resize_with(vms.len(), Channel::default);
            for name in vms {
                ledger.tally(name);
            }
        }
        let now = Instant::now();
        let mut watch = Self {
            options: settings.options.clone(),
            origin,
            channels,
            ledger,
            zero_ns: None,
            elapsed_ns: 0,
            next_status: now + STATUS_PAUSE,
            saved_at: now,
            is_unsaved: false,
        };
        let status = watch.status(0, None);
        watch.save(&status, None).context("cannot write the run's first file")?;
        watch.ledger.audience.status(status);
        Ok(watch)
    }

    /// Begins a source on a channel that has none.
    pub fn open(&mut self, channel: usize, mut source: Source) {
        self.zero_ns.get_or_insert(source.zero_ns);
        source.setup.options.top = LISTED_SPIKES;
        if let Some(name) = &source.only_vm {
            let tally = self.ledger.tally(name);
            tally
                .unwatched
                .untraced
                .add(self.channels[channel].reached_ns, source.since_ns.saturating_sub(source.zero_ns));
            // While the VM was not traced, any thread may have come or gone.
            tally.testers = Testers::default();
        }
        self.channels[channel].pipeline = Some(Pipeline::new(source));
    }

    /// Takes the next event or gap of a channel's source.
    #[inline]
    pub fn push(&mut self, channel: usize, item: &Item<'_>) {
        if let Some(pipeline) = &mut self.channels[channel].pipeline {
            pipeline.push(item, &mut self.ledger);
        }
    }

    /// Notes a time in which the source lacks the events of a measured CPU, and gives no gap that an engine would count.
    pub fn unseen(&mut self, channel: usize, from_ns: i64, until_ns: i64) {
        if let Some(Pipeline { source: Source { only_vm: Some(name), since_ns, zero_ns, .. }, .. }) =
            &self.channels[channel].pipeline
        {
            self.ledger
                .tally(name)
                .unwatched
                .untraced
                .add(from_ns.max(*since_ns).saturating_sub(*zero_ns), until_ns.saturating_sub(*zero_ns));
        }
    }

    /// Counts nothing of a channel's source from `until_ns` on.
    pub fn limit(&mut self, channel: usize, until_ns: i64) {
        if let Some(pipeline) = &mut self.channels[channel].pipeline {
            pipeline.limit(until_ns);
        }
    }

    /// Ends a channel's source. `damage` lists, for each stream, what could not be read. A source `is_whole` if its
    /// limit is the end of the run.
    pub fn close(&mut self, channel: usize, damage: &[Vec<Damage>], is_whole: bool) {
        let channel = &mut self.channels[channel];
        let Some(pipeline) = &mut channel.pipeline else { return };
        pipeline.finish(damage, &mut self.ledger);
        // Over days the trace clock drifts from the wall clock, so only the trace clock says if the end was reached.
        let has_reached_the_end = is_whole && pipeline.shortfall_ns() <= SLACK_NS;
        // For the same reason a source that was lost can seem to be ahead of the run. It must still leave a gap.
        let lost_ns = channel.reached_ns().min(self.elapsed_ns - SLACK_NS).max(0);
        channel.reached_ns = if has_reached_the_end { i64::MAX } else { lost_ns };
        channel.pipeline = None;
    }

    /// Removes the files of a run that could not begin.
    pub(crate) fn discard(&self) {
        if let Some(writer) = &self.ledger.writer {
            writer.discard();
        }
    }

    /// Says that the run has lasted `elapsed_ns`. Now and then that tells and saves the figures.
    pub fn progress(&mut self, elapsed_ns: i64) {
        self.elapsed_ns = elapsed_ns;
        let began = Instant::now();
        if began < self.next_status {
            return;
        }
        let status = self.status(elapsed_ns, None);
        let pause = STATUS_PAUSE.max(began.elapsed() * PAUSE_PER_COST);
        if self.saved_at.elapsed() >= SAVE_PAUSE {
            let saved = self.save(&status, None);
            if let Err(error) = &saved
                && !self.is_unsaved
            {
                self.ledger.audience.tell(&format!(
                    "cannot save the figures: {error}. The watch goes on, and saves them when that works"
                ));
            }
            self.is_unsaved = saved.is_err();
        }
        self.ledger.audience.status(status);
        self.next_status = Instant::now() + pause;
    }

    /// Ends the run, and gives its report.
    pub fn finish(mut self, ending: &Ending) -> Result<Report> {
        self.elapsed_ns = ending.elapsed_ns;
        for channel in 0..self.channels.len() {
            self.close(channel, &[], false);
        }
        if let Some(refusal) = self.ledger.refusal.take()
            && self.ledger.ended.is_none()
        {
            self.ledger.audience.tell(&refusal);
        }
        let status = self.status(ending.elapsed_ns, Some(ending));
        let saved = self.save(&status, Some(ending));
        let report = status.report.clone();
        self.ledger.audience.status(status);
        saved.context("cannot save the run's last figures, so its directory shows it as cut off")?;
        Ok(report)
    }

    /// Notes the time of day at which a run began that has lasted `elapsed_ns`.
    pub(crate) fn note_start(&mut self, elapsed_ns: i64) {
        let now_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        self.ledger.started_unix_ms.get_or_insert(now_ms.saturating_sub(elapsed_ns as u64 / 1_000_000));
    }

    fn save(&mut self, status: &Status, ending: Option<&Ending>) -> std::io::Result<()> {
        self.saved_at = Instant::now();
        let Some(writer) = &mut self.ledger.writer else { return Ok(()) };
        writer.save(&RunFile {
            version: VERSION,
            kvmlat_version: env!("CARGO_PKG_VERSION").into(),
            started_unix_ms: self.ledger.started_unix_ms,
            elapsed_ns: status.elapsed_ns,
            stopped_by: ending.map(|ending| ending.stopped_by.clone()),
            choices: Choices::of(&self.options),
            report: status.report.clone(),
        })
    }

    fn status(&self, elapsed_ns: i64, ending: Option<&Ending>) -> Status {
        let mut snapshot = self.snapshot(elapsed_ns, ending);
        match ending {
            None => snapshot.findings.add(Severity::Severe, Finding::WatchUnfinished { elapsed_ns }),
            Some(Ending { failure: Some(failure), .. }) => {
                snapshot.findings.add(Severity::Severe, Finding::RecordingFailed { failure: failure.clone() })
            }
            Some(_) => {}
        }
        if self.lacks_device_senders(&snapshot) {
            snapshot.findings.add(Severity::Severe, Finding::RecordingFailed { failure: UNFOLLOWED_SENDERS.into() });
        }
        let report = match self.origin {
            Origin::Files(analysis) if ending.is_some_and(|ending| ending.failure.is_none()) => {
                analysis.conclude(snapshot)
            }
            Origin::Files(_) => pronounce(snapshot, None, None),
            Origin::Live { host, .. } => {
                let of_host = snapshot.inputs.iter().find(|input| input.role == kvmlat_model::report::Role::Host);
                let kernel = of_host.and_then(|input| input.kernel.clone());
                pronounce(snapshot, kernel.as_deref(), host)
            }
        };
        let vm_status = |vm: &Vm| {
            let channel = self.channel_of(&vm.name);
            let status = self.ledger.tallies.get(&vm.name).map(|tally| tally.status(vm)).unwrap_or_default();
            VmStatus {
                is_watched: channel.pipeline.is_some(),
                // That the run has not ended is one severe finding, and no flaw.
                is_incomplete: report.severe_for(vm).count() > usize::from(ending.is_none()),
                lag_ns: elapsed_ns.saturating_sub(channel.reached_ns()).max(0),
                ..status
            }
        };
        let (kept_spikes, kept_bytes) = self.ledger.keeper.size();
        Status {
            elapsed_ns,
            has_ended: ending.is_some(),
            vms: report.vms.iter().map(vm_status).collect(),
            report,
            kept_spikes,
            kept_bytes,
        }
    }

    /// Whether a device's interrupts lead in a live run that does not follow all the CPUs that can raise them.
    fn lacks_device_senders(&self, snapshot: &Snapshot) -> bool {
        let is_led_by_device = |vm: &Vm| vm.headline().is_some_and(|headline| headline.series == Series::Device);
        matches!(self.origin, Origin::Live { .. })
            && self.options.series.is_none()
            && snapshot.vms.iter().any(is_led_by_device)
    }

    /// The figures of all parts, with the time that none of them accounts for.
    fn snapshot(&self, elapsed_ns: i64, ending: Option<&Ending>) -> Snapshot {
        let mut whole = self.ledger.ended.clone();
        let mut parts = self.ledger.parts;
        let mut breaks = Vec::new();
        for (snapshot, span) in self.channels.iter().flat_map(|channel| &channel.pipeline).flat_map(Pipeline::snapshots)
        {
            breaks.extend(merge::add(&mut whole, snapshot).into_iter().map(|(name, broken)| (name, broken, span)));
            parts += 1;
        }
        let mut whole = whole.unwrap_or_default();
        if let Origin::Live { vms: names, .. } = self.origin {
            let mut found = std::mem::take(&mut whole.vms);
            let mut vm = |name: &String| match found.iter().position(|vm| vm.name == *name) {
                Some(at) => found.swap_remove(at),
                None => Vm {
                    name: name.clone(),
                    judged: Some(true),
                    threshold_ns: self.options.threshold(),
                    ..Vm::default()
                },
            };
            whole.vms = names.iter().map(&mut vm).collect();
        }
        for vm in &mut whole.vms {
            let Some(tally) = self.ledger.tallies.get(&vm.name) else { continue };
            if parts > 1 {
                tally.sharpen(vm);
            }
            let mut unwatched = tally.unwatched.clone();
            for (_, broken, span) in breaks.iter().filter(|(name, ..)| *name == vm.name) {
                unwatched.add(broken, *span);
            }
            let channel = self.channel_of(&vm.name);
            let is_live = matches!(self.origin, Origin::Live { .. });
            if is_live && channel.is_lost(ending) && channel.reached_ns < elapsed_ns {
                unwatched.untraced.add(channel.reached_ns, elapsed_ns);
            }
            if is_live {
                tally.testers.add_open_pause(&mut unwatched.unmeasured);
                unwatched.account_for_start(vm, elapsed_ns, &mut whole.findings);
            }
            unwatched.account(vm, self.zero_ns.unwrap_or(0), elapsed_ns, &mut whole.findings);
        }
        whole.findings.restate_gaps(&whole.vms);
        whole
    }

    fn channel_of(&self, vm: &str) -> &Channel {
        match self.origin {
            Origin::Live { vms, .. } => &self.channels[vms.iter().position(|name| name == vm).unwrap_or(0)],
            Origin::Files(_) => &self.channels[0],
        }
    }
}

impl Channel {
    /// Whether it has no source, and is not merely waiting for its first.
    fn is_lost(&self, ending: Option<&Ending>) -> bool {
        self.pipeline.is_none() && (self.reached_ns > 0 || ending.is_some())
    }

    /// How far into the run its events have been counted.
    fn reached_ns(&self) -> i64 {
        let counted_ns = self
            .pipeline
            .as_ref()
            .and_then(|pipeline| Some(pipeline.counted_ns()?.saturating_sub(pipeline.source.zero_ns)));
        counted_ns.map_or(self.reached_ns, |ns| ns.max(self.reached_ns))
    }
}
