//! The latencies of one series of one VM, by vCPU or by thread.

use kvmlat_model::report::{Latency, Series};
use rustc_hash::FxHashMap;

use super::ledger::Ledger;
use super::track::{Fate, Track};
use crate::decode::{NO_PRIO, Name, Tester};
use crate::detect::{Delay, Gravity};
use crate::ids::{CpuId, Pid, Table};
use crate::stats::Distribution;

/// Other threads with a series of their own. Past this, a newcomer takes the place of the least active.
const MAX_OTHER_THREADS: usize = 512;
/// Threads that may be in the headline and are kept apart. Further ones share a series.
const MAX_CANDIDATES: usize = 16_384;
/// This many threads that have exited are worth a new engine, to a run that has no end.
const MANY_EXITED: usize = 64;

#[derive(Debug, Clone)]
pub(crate) struct SeriesTally {
    pub values: Distribution,
    pub over_threshold: u64,
    pub unmeasurable: u64,
    /// Ticks of a co-kernel's timers, and those of them whose latency includes its gravity.
    co_kernel_ticks: u64,
    pub with_gravity: u64,
}

impl Default for SeriesTally {
    fn default() -> Self {
        Self { values: Distribution::fine(), over_threshold: 0, unmeasurable: 0, co_kernel_ticks: 0, with_gravity: 0 }
    }
}

impl SeriesTally {
    #[inline]
    pub fn add(&mut self, tick: &Delay, threshold: i64) {
        self.values.add(tick.latency());
        self.over_threshold += u64::from(tick.latency() > threshold);
        let gravity = tick.thread.map_or(Gravity::None, |thread| thread.gravity);
        self.co_kernel_ticks += u64::from(gravity != Gravity::None);
        self.with_gravity += u64::from(gravity == Gravity::Included);
    }

    pub fn merge(&mut self, other: &Self) {
        self.values.merge(&other.values);
        self.over_threshold += other.over_threshold;
        self.unmeasurable += other.unmeasurable;
        self.co_kernel_ticks += other.co_kernel_ticks;
        self.with_gravity += other.with_gravity;
    }

    /// Its figures, without those that need its tracks. `None` if it has no tick.
    pub fn report(&self, series: Series) -> Option<Latency> {
        let values = &self.values;
        (values.count > 0).then(|| Latency {
            series,
            count: values.count,
            unmeasurable: self.unmeasurable,
            min_ns: values.min,
            mean_ns: values.mean(),
            p50_ns: values.percentile(0.5),
            p99_ns: values.percentile(0.99),
            p999_ns: values.percentile(0.999),
            max_ns: values.max,
            stdev_ns: values.stdev(),
            over_threshold: self.over_threshold,
            includes_gravity: (self.co_kernel_ticks > 0).then_some(self.with_gravity * 10 > values.count),
            ..Latency::default()
        })
    }
}

/// A series whose delays belong to vCPUs.
#[derive(Debug, Default)]
pub(crate) struct VcpuSeries {
    pub tally: SeriesTally,
    pub tracks: Table<CpuId, Track>,
}

impl VcpuSeries {
    /// The shortest period of any vCPU.
    pub fn period_ns(&self) -> Option<i64> {
        self.tracks.values().filter_map(Track::period_ns).min()
    }

    /// An idle guest leaves periods out on purpose, so only those that a late tick swallowed count.
    pub fn overruns(&self) -> u64 {
        self.period_ns().map_or(0, |period| self.tally.values.whole_periods(period))
    }
}

/// Why a thread may be in the headline.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Candidacy {
    pub tester: Option<Tester>,
    /// Whether it is the task that the user named.
    pub is_named: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct ThreadSeries {
    /// `Pid::UNKNOWN` for the series that all threads past the limit share.
    pub pid: Pid,
    pub name: Name,
    pub candidacy: Candidacy,
    /// Its usual priority. Inheritance changes it now and then, so the majority decides.
    pub prio: i16,
    prio_lead: u64,
    pub tally: SeriesTally,
    pub track: Track,
}

impl ThreadSeries {
    /// The period that it owes a tick in. A thread whose sleeps are not regular sleeps as it likes.
    pub fn owed_period(&self) -> Option<i64> {
        self.track.period_ns().or(if self.candidacy.tester.is_some() { self.track.last_step_ns } else { None })
    }

    fn new(pid: Pid, name: Name, candidacy: Candidacy) -> Self {
        Self {
            pid,
            name,
            candidacy,
            prio: NO_PRIO,
            prio_lead: 0,
            tally: SeriesTally::default(),
            track: Track::default(),
        }
    }

    #[inline]
    pub fn ran_at(&mut self, prio: i16) {
        if self.prio_lead == 0 || self.prio == prio {
            self.prio = prio;
            self.prio_lead += 1;
        } else {
            self.prio_lead -= 1;
        }
    }

    /// A thread that sleeps for a set time after each cycle has no grid to miss, so only the
    /// periods that a late tick swallowed count.
    pub fn overruns(&self) -> u64 {
        match self.track.period_ns() {
            Some(period) if self.track.keeps_a_grid() => self.track.skipped_periods(period),
            Some(period) => self.tally.values.whole_periods(period),
            None => 0,
        }
    }
}

/// The totals of one series. Its facts say whether it uses `vcpus` or `threads`.
#[derive(Debug)]
pub(crate) struct SeriesTotals {
    pub vcpus: VcpuSeries,
    pub threads: ThreadTallies,
    /// The bills of its spikes, if they are billed.
    pub ledger: Ledger,
}

impl SeriesTotals {
    /// Whether it holds many causes, or the distributions of many threads that have exited.
    pub fn is_crowded(&self) -> bool {
        self.ledger.is_crowded() || self.threads.candidates.len() - self.threads.living.len() > MANY_EXITED
    }

    pub(super) fn new(top: usize) -> Self {
        Self { vcpus: VcpuSeries::default(), threads: ThreadTallies::default(), ledger: Ledger::new(top) }
    }
}

/// A series whose delays belong to threads.
#[derive(Debug, Default)]
pub(crate) struct ThreadTallies {
    /// The threads of testers and of the named task, in the order of their first ticks. None is ever dropped.
    pub candidates: Vec<ThreadSeries>,
    /// Where those that have not exited stand in `candidates`.
    living: FxHashMap<Pid, usize>,
    others: FxHashMap<Pid, ThreadSeries>,
}

impl ThreadTallies {
    /// The series of a thread. Once it is a candidate it stays one, whatever it is called later.
    #[inline]
    pub fn thread(&mut self, pid: Pid, name: Name, candidacy: impl FnOnce() -> Candidacy) -> &mut ThreadSeries {
        if let Some(&index) = self.living.get(&pid) {
            return &mut self.candidates[index];
        }
        let candidacy = candidacy();
        if candidacy == Candidacy::default() {
            return self.other(pid, name);
        }
        if self.candidates.len() < MAX_CANDIDATES {
            self.living.insert(pid, self.candidates.len());
            self.candidates.push(ThreadSeries::new(pid, name, candidacy));
            return &mut self.candidates[self.living[&pid]];
        }
        let shared = self.candidates[MAX_CANDIDATES..].iter().position(|thread| thread.candidacy == candidacy);
        let index = shared.map_or(self.candidates.len(), |position| MAX_CANDIDATES + position);
        if shared.is_none() {
            self.candidates.push(ThreadSeries::new(Pid::UNKNOWN, name, candidacy));
        }
        self.candidates[index].track.interrupt();
        &mut self.candidates[index]
    }

    fn other(&mut self, pid: Pid, name: Name) -> &mut ThreadSeries {
        if self.others.len() >= MAX_OTHER_THREADS && !self.others.contains_key(&pid) {
            let least = self.others.iter().map(|(&pid, thread)| (thread.tally.values.count, pid)).min();
            self.others.retain(|&pid, _| least.is_none_or(|(_, least)| pid != least));
        }
        let thread = self.others.entry(pid).or_insert_with(|| ThreadSeries::new(pid, name, Candidacy::default()));
        thread.name = name;
        thread
    }

    /// Whether `pid` is a candidate that has not exited.
    pub fn is_living(&self, pid: Pid) -> bool {
        self.living.contains_key(&pid)
    }

    /// Notes what became of a thread.
    pub fn ended(&mut self, pid: Pid, fate: Fate) {
        if let Some(index) = self.living.remove(&pid) {
            self.candidates[index].track.fate = fate;
        }
    }

    /// Whether some candidates had to share a series, so that their ticks count and their coverage is unknown.
    pub fn is_full(&self) -> bool {
        self.candidates.len() > MAX_CANDIDATES
    }

    /// Every thread, in no particular order.
    pub fn all(&self) -> impl Iterator<Item = &ThreadSeries> {
        self.candidates.iter().chain(self.others.values())
    }
}
