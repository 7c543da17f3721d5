//! The flight recorder's watch for a late tick.
//!
//! An agent has no trigger and no snapshot, and no kernel filter can express a tick's latency. So the newest
//! pages are wrapped up as a small trace and given to the same analysis that writes the report: the guest's
//! pages if there is an agent, else the host's. Windows overlap, so that a timer is seen from its arming.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use kvmlat_core::{Analysis, Options, Recording};
use tracedat::{Item, Reader, Stream, TraceFile};

use super::clocks::{self, Moment};
use super::size::MIB;
use super::spool::{Spool, Spools};
use super::{Flight, Prepared};
use crate::terminal::warn;

const PAUSE: Duration = Duration::from_secs(1);
const OVERLAP: u64 = MIB;
/// The most that one window takes in, as a multiple of `--keep`. It bounds the disk when the analysis is too slow.
const MAX_BACKLOG: u64 = 8;
/// The first late tick of a window is looked for among this many of its worst.
const SPIKES: usize = 10_000;
/// After this long with no tick to judge, the user should know.
const SILENCE: Duration = Duration::from_secs(60);

/// The tick that ended a flight recording.
#[derive(Debug, Clone, Copy)]
pub struct Trip {
    /// Its CPU in the watched trace.
    pub cpu: u32,
    /// When it was due, on that trace's raw clock.
    pub due_raw: u64,
    /// How late it was.
    pub latency_ns: i64,
}

/// Watches one side's spools.
pub struct Watch<'a> {
    prepared: &'a Prepared,
    flight: &'a Flight,
    headers: PathBuf,
    begin: Option<Moment>,
    /// How long that side had been traced when the span began.
    unsettled: Duration,
    /// Its first timestamp, raw.
    first_raw: Option<u64>,
    /// The last measure of its clock's frequency.
    khz: Option<u64>,
    /// How far each CPU has been looked at.
    seen: BTreeMap<u32, u64>,
    next_look: Instant,
    complain_at: Option<Instant>,
    worst_ns: Option<i64>,
}

impl<'a> Watch<'a> {
    /// `headers` is a trace of the side to watch.
    pub fn new(
        prepared: &'a Prepared,
        flight: &'a Flight,
        headers: PathBuf,
        begin: Option<Moment>,
        unsettled: Duration,
    ) -> Self {
        let now = Instant::now();
        let (next_look, complain_at) = (now + PAUSE, Some(now + SILENCE));
        let seen = BTreeMap::new();
        Self {
            prepared,
            flight,
            headers,
            begin,
            unsettled,
            first_raw: None,
            khz: None,
            seen,
            next_look,
            complain_at,
            worst_ns: None,
        }
    }

    /// The latest tick so far.
    pub fn worst_ns(&self) -> Option<i64> {
        self.worst_ns
    }

    /// Whether it is time to look again.
    pub fn is_due(&self) -> bool {
        Instant::now() >= self.next_look
    }

    /// Looks at what has arrived.
    pub fn look(&mut self, spools: &Spools) -> Result<Option<Trip>> {
        if self.worst_ns.is_none() && self.complain_at.take_if(|at| Instant::now() > *at).is_some() {
            warn(
                "no tick has been seen yet, so nothing can stop this recording. Is the guest's timer running, and --task right?",
            );
        }
        if self.prepared.plan.clock == clocks::TSC {
            let now = Moment::now(&self.prepared.machine);
            self.khz = now.zip(self.begin).and_then(|(now, begin)| now.khz_since(begin)).or(self.khz);
        }
        let trip = self.first_late_tick(spools, None);
        self.next_look = Instant::now() + PAUSE;
        trip
    }

    /// Looks at the rest, up to the end of a span of `length`.
    pub fn look_last(&mut self, spools: &Spools, length: Duration) -> Result<Option<Trip>> {
        self.first_late_tick(spools, Some(length))
    }

    fn first_late_tick(&mut self, spools: &Spools, length: Option<Duration>) -> Result<Option<Trip>> {
        let Some(window) = self.next_window(spools)? else { return Ok(None) };
        let file = TraceFile::open(&window)?;
        let clock = file.clock().with_tsc_khz(self.khz.unwrap_or(0));
        self.first_raw = self.first_raw.or_else(|| first_raw(&file));
        let Some(first_raw) = self.first_raw else { return Ok(None) };
        let since = clock.convert(0, first_raw) + self.unsettled.as_nanos() as i64;
        let until = length.map_or(i64::MAX, |length| since + length.as_nanos() as i64);

        let Flight { limit_ns, task, .. } = self.flight;
        let options = Options {
            threshold_ns: Some(*limit_ns),
            task: task.clone(),
            top: SPIKES,
            tsc_khz: self.khz,
            threads: 1,
            ..Options::default()
        };
        // A window may well lack the task, or any event to analyse.
        let Ok(analysis) =
            Recording::open(&[window]).and_then(|window| Analysis::run(window, &options, &mut |_, _| {}))
        else {
            return Ok(None);
        };
        let is_target = |vm: &&kvmlat_core::report::Vm| {
            let ours = &self.prepared.plan.target.vcpus;
            self.prepared.plan.agent.is_some()
                || ours.is_empty()
                || vm.vcpus.iter().any(|vcpu| ours.iter().any(|own| Some(own.tid) == vcpu.host_tid))
        };
        let vms: Vec<_> = analysis.report().vms.iter().filter(is_target).collect();
        let spikes = vms.iter().flat_map(|vm| &vm.spikes).filter(|spike| spike.latency_ns > *limit_ns);
        let Some(spike) =
            spikes.filter(|spike| (since..until).contains(&spike.due_ns)).min_by_key(|spike| spike.due_ns)
        else {
            // A maximum over the limit is from before the span.
            let maxima =
                vms.iter().filter_map(|vm| vm.headline().filter(|series| series.count > 0)).map(|series| series.max_ns);
            self.worst_ns = self.worst_ns.max(maxima.filter(|max| max <= limit_ns).max());
            return Ok(None);
        };
        // With no TIME_SHIFT yet, the clock only multiplies.
        const FAR: u64 = 1 << 56;
        let due_raw = (i128::from(spike.due_ns) * i128::from(FAR) / i128::from(clock.convert(0, FAR).max(1))) as u64;
        Ok(Some(Trip { cpu: spike.vcpu, due_raw, latency_ns: spike.latency_ns }))
    }

    /// A trace of the measured CPUs' new pages and some before them. `None` if there are no new ones.
    fn next_window(&mut self, spools: &Spools) -> Result<Option<PathBuf>> {
        let plan = &self.prepared.plan;
        let watched = spools.cpus.iter().filter(|(cpu, _)| plan.agent.is_some() || plan.target.cpus.contains(cpu));
        let overlap = OVERLAP.min(self.flight.keep / 4);
        let seen = |cpu: &u32| self.seen.get(cpu).copied().unwrap_or(0);
        let backlog = self.flight.keep.saturating_mul(MAX_BACKLOG);
        let range = |cpu, spool: &Spool| spool.since(seen(cpu).max(spool.kept().end.saturating_sub(backlog)), overlap);
        let ranges: BTreeMap<_, _> = watched.map(|(cpu, spool)| (*cpu, range(cpu, spool))).collect();
        if ranges.iter().any(|(cpu, range)| range.start > seen(cpu)) {
            warn(
                "events arrive faster than they can be analysed, so some go unchecked; try --events minimal or a larger --keep",
            );
        }
        if ranges.iter().all(|(cpu, range)| range.end == seen(cpu)) {
            return Ok(None);
        }
        // Alone in a directory, it is not paired with another file.
        let dir = self.headers.with_file_name("window");
        fs::create_dir_all(&dir)?;
        let window = dir.join("trace.dat");
        spools.write(&self.headers, &window, plan.clock, |cpu, _| ranges.get(&cpu).cloned().unwrap_or(0..0))?;
        self.seen = ranges.into_iter().map(|(cpu, range)| (cpu, range.end)).collect();
        Ok(Some(window))
    }
}

fn first_raw(file: &TraceFile) -> Option<u64> {
    let mut reader = Reader::new(vec![Stream::new(file)], 1);
    loop {
        if let Item::Record(record) = reader.next()? {
            return Some(record.raw_ts);
        }
    }
}
