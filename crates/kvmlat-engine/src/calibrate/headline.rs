//! Which series a VM is judged by.

use kvmlat_model::report::Series;

use super::spinning::{self, Spinners, Wanted};
use crate::decode::{FAIR_PRIO, Name, Names};
use crate::ids::{CpuId, Pid};
use crate::options::Options;
use crate::state::{Host, Kernel};
use crate::totals::{Candidacy, SeriesTally, ThreadSeries, ThreadTallies, VmTotals};

/// Where even the median is over the threshold, the tail begins at this many times the median.
const TAIL_MEDIANS: i64 = 5;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Headline {
    pub series: Series,
    /// Whether its delays belong to threads, and not to vCPUs.
    pub is_of_threads: bool,
    /// For stalls: the threads whose time counts. With none, all time does.
    pub spinners: Spinners,
    /// For stalls: the vCPUs that count. With none, all do.
    polling_vcpus: Vec<CpuId>,
    /// In a series of threads: whether it is of the task that the user named, or else of every tester.
    is_named: bool,
    /// In rising order, a tester's threads that do not measure, and those that ran only on vCPUs that the user did
    /// not choose when recording.
    left_out: Vec<Pid>,
}

impl Headline {
    pub fn of(series: Series) -> Self {
        Self {
            series,
            is_of_threads: false,
            spinners: Spinners::default(),
            polling_vcpus: Vec::new(),
            is_named: false,
            left_out: Vec::new(),
        }
    }

    /// Whether the stalls of a vCPU count.
    #[inline]
    pub fn has_stalls_of(&self, cpu: CpuId) -> bool {
        self.polling_vcpus.is_empty() || self.polling_vcpus.contains(&cpu)
    }

    /// Whether the delays that a thread has in `series` are part of it.
    #[inline]
    pub fn includes(&self, series: Series, thread: &ThreadSeries) -> bool {
        let is_wanted = if self.is_named { thread.candidacy.is_named } else { thread.candidacy.tester.is_some() };
        series == self.series && is_wanted && self.left_out.binary_search(&thread.pid).is_err()
    }

    /// Whether it is already about the workload of the thread `pid`, which `is_named` by the user or is a tester's.
    pub(super) fn follows(&self, pid: Pid, is_named: bool) -> bool {
        let has_its_ticks = self.is_of_threads && (self.is_named || !is_named);
        has_its_ticks || self.spinners.pids.contains(&pid)
    }

    /// The threads that it merges.
    pub fn threads<'t>(&self, totals: &'t VmTotals) -> Vec<&'t ThreadSeries> {
        let candidates = &totals.of(self.series).threads.candidates;
        candidates.iter().filter(|thread| self.includes(self.series, thread)).collect()
    }

    pub fn tally(&self, totals: &VmTotals) -> SeriesTally {
        let mut tally = totals.of(self.series).vcpus.tally.clone();
        for thread in self.threads(totals) {
            tally.merge(&thread.tally);
        }
        tally
    }
}

pub(crate) fn candidacy(name: Name, names: &Names, options: &Options) -> Candidacy {
    let is_named = options.task.as_deref().is_some_and(|task| names.is_task(name, task));
    Candidacy { tester: names.tester(name), is_named }
}

/// What the choice of one VM's headline rests on.
pub(super) struct Evidence<'a> {
    pub totals: &'a VmTotals,
    pub options: &'a Options,
    pub names: &'a Names,
    /// The guest CPUs that the recorder was not asked to measure.
    pub unmeasured: &'a [CpuId],
    /// The VM's vCPUs, as guest CPU and host thread.
    pub threads: &'a [(CpuId, Pid)],
    /// The host, if its trace can show stalls.
    pub host: Option<&'a Host>,
    /// The guest, if its trace is merged with the host's.
    pub merged_guest: Option<&'a Kernel>,
}

impl Evidence<'_> {
    /// The series that the user chose. Else the named task leads, then the testers, then a workload that never sleeps.
    pub fn choose(&self) -> Headline {
        let task = self.options.task.as_deref();
        let chosen = match self.options.series() {
            None => task.and_then(|task| self.of_task(task)).or_else(|| self.of_workload()),
            Some(Series::Stall) => {
                let narrowed = self.of_spinners(task.map_or(Wanted::Testers, Wanted::AllOf));
                narrowed.or(Some(Headline::of(Series::Stall)))
            }
            Some(Series::Device) if task.is_none() => Some(Headline::of(Series::Device)),
            Some(series) if series.facts().has_threads => {
                self.of_threads(series, true).or_else(|| self.of_threads(series, false))
            }
            Some(series) => Some(Headline::of(series)),
        };
        chosen.unwrap_or_else(|| self.of_vcpus())
    }

    fn of_task(&self, task: &str) -> Option<Headline> {
        let count = |headline: &Headline| headline.tally(self.totals).values.count;
        let woken = [Series::Device, Series::Thread].into_iter().filter_map(|series| self.of_threads(series, true));
        // A thread that waits for a device often has a timeout too, which wakes it now and then.
        self.of_spinners(Wanted::SpinningOf(task)).or_else(|| woken.max_by_key(count))
    }

    fn of_workload(&self) -> Option<Headline> {
        self.of_threads(Series::Thread, false)
            .or_else(|| self.of_spinners(Wanted::Testers))
            .or_else(|| self.of_spinners(Wanted::Any))
            .or_else(|| self.of_polling_vcpus())
    }

    /// `irq`, else `entry`, else `stall`.
    fn of_vcpus(&self) -> Headline {
        let has_ticks = |series: &Series| self.totals.of(*series).vcpus.tally.values.count > 0;
        let without_ticks = if self.host.is_some() { Series::Stall } else { Series::Entry };
        Headline::of([Series::Irq, Series::Entry].into_iter().find(has_ticks).unwrap_or(without_ticks))
    }

    fn of_spinners(&self, wanted: Wanted<'_>) -> Option<Headline> {
        let spinners = spinning::threads(self.host.and(self.merged_guest)?, wanted, self.names)?;
        Some(Headline { spinners, ..Headline::of(Series::Stall) })
    }

    fn of_polling_vcpus(&self) -> Option<Headline> {
        let mut polling_vcpus = spinning::polling_vcpus(self.threads, self.totals, self.host?);
        polling_vcpus.retain(|cpu| !self.unmeasured.contains(cpu));
        (!polling_vcpus.is_empty()).then(|| Headline { polling_vcpus, ..Headline::of(Series::Stall) })
    }

    fn of_threads(&self, series: Series, is_named: bool) -> Option<Headline> {
        of_threads(self.totals, series, is_named, self.unmeasured)
    }
}

/// The headline of the named task's threads or of the testers', unless none of them has measured anything.
fn of_threads(totals: &VmTotals, series: Series, is_named: bool, unmeasured: &[CpuId]) -> Option<Headline> {
    let left_out = main_threads(&totals.of(series).threads);
    let mut headline = Headline { is_of_threads: true, is_named, left_out, ..Headline::of(series) };
    let measuring = headline.threads(totals).into_iter().filter(|thread| thread.tally.values.count > 0);
    let (elsewhere, here): (Vec<_>, Vec<_>) = measuring.partition(|thread| runs_only_on(thread, unmeasured));
    if here.is_empty() && elsewhere.is_empty() {
        return None;
    }
    if !here.is_empty() {
        headline.left_out.extend(elsewhere.iter().map(|thread| thread.pid));
        headline.left_out.sort_unstable();
        headline.left_out.dedup();
    }
    Some(headline)
}

/// Whether a thread had all its ticks on `vcpus`.
pub(crate) fn runs_only_on(thread: &ThreadSeries, vcpus: &[CpuId]) -> bool {
    !thread.track.vcpus.is_empty() && thread.track.vcpus.iter().all(|cpu| vcpus.contains(cpu))
}

/// The threads of testers that only look on, as cyclictest's main thread does every 10 ms.
///
/// A measuring thread can have any priority, so priority alone does not tell. A main thread keeps
/// to no grid, while another thread of its tester does or outranks it.
fn main_threads(series: &ThreadTallies) -> Vec<Pid> {
    let mut measuring: Vec<(_, bool, i16)> = Vec::new();
    for thread in &series.candidates {
        let facts = (thread.candidacy.tester, thread.track.keeps_a_grid(), thread.prio);
        if thread.candidacy.tester.is_some() && !measuring.contains(&facts) {
            measuring.push(facts);
        }
    }
    let looks_on = |thread: &&ThreadSeries| {
        let defers = |&(tester, keeps_a_grid, prio): &(_, bool, i16)| {
            let is_surer = keeps_a_grid || (prio < thread.prio && thread.prio >= FAIR_PRIO);
            tester == thread.candidacy.tester && is_surer
        };
        !thread.track.keeps_a_grid() && thread.track.naps() && measuring.iter().any(defers)
    };
    let mut pids: Vec<_> = series.candidates.iter().filter(looks_on).map(|thread| thread.pid).collect();
    pids.retain(|pid| pid.is_task());
    pids.sort_unstable();
    pids.dedup();
    pids
}

/// Where the tail begins, if even the median is over the threshold. `used` stands if it is close
/// enough, which saves a pass.
pub(super) fn tail(headline: &Headline, totals: &VmTotals, threshold_ns: i64, used: Option<i64>) -> Option<i64> {
    let median = headline.tally(totals).values.percentile(0.5);
    if median <= threshold_ns.max(0) {
        return None;
    }
    let wanted = median.saturating_mul(TAIL_MEDIANS);
    // The cycles that stand out are those that overrun their period.
    let periods = headline.threads(totals).into_iter().filter_map(|thread| thread.track.period_ns());
    if let Some(period) =
        periods.min().filter(|period| headline.series == Series::Cycle && (median..wanted).contains(period))
    {
        return used.filter(|used| used.abs_diff(period) <= period.unsigned_abs() / 1_000).or(Some(period));
    }
    let step = 10_i64.pow(wanted.ilog10().saturating_sub(1));
    used.filter(|used| used.abs_diff(wanted) <= wanted.unsigned_abs() / 5).or(Some(wanted / step * step))
}
