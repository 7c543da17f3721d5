//! One measurement run, whichever tool made it.

use kvmlat_model::report::{Bin, Latency, Report, SHORTEST_WATCH_NS, Series, Vm};
use kvmlat_units::counted;
use serde::Serialize;

use super::shortfall::Shortfall;

/// Samples are cut into at most this many windows, to show maxima over time.
pub(super) const WINDOWS: usize = 600;

/// What a run's numbers are latencies of. Only like compares with like.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Measure {
    /// From a deadline until the woken thread runs.
    Thread,
    /// From a deadline until the timer interrupt.
    Irq,
    /// From a deadline until the `kvm_entry` that delivers it.
    Entry,
    /// Stalls of a vCPU, or gaps in a busy loop.
    Gap,
    /// From a deadline until the thread sleeps again.
    Cycle,
    /// From a device's interrupt to its handler or its thread.
    Device,
    /// Stalls with interrupts off. Only those over a threshold are recorded.
    Hardware,
    /// Switches between threads.
    Switch,
    /// The file does not say.
    #[default]
    Unstated,
}

impl Measure {
    /// In plain words.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Thread => "thread wake-ups",
            Self::Irq => "timer interrupts",
            Self::Entry => "guest entries",
            Self::Gap => "stalls",
            Self::Cycle => "cycles",
            Self::Device => "device interrupts",
            Self::Hardware => "hardware stalls",
            Self::Switch => "thread switches",
            Self::Unstated => "samples",
        }
    }
}

/// A figure of a [`Run`] that may be inexact.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Figure {
    /// Worked out from the duration and the period.
    Count,
    /// Worked out from bins, or from part of the run.
    Mean,
    /// Each is the upper edge of a bin.
    Percentiles,
    /// Worked out from bins.
    Stdev,
    /// Worked out from the maxima or from bins. There were at least so many.
    Overruns,
    /// The upper edge of the last bin, since the tool's own maximum leaves out a sample.
    Max,
}

/// The figures of one run. Those that its file cannot give are `None`.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Run {
    /// The tool that measured it.
    pub tool: &'static str,
    /// What it measured.
    pub measures: Measure,
    /// The series, test or column that was taken.
    pub series: Option<String>,
    /// How many samples there were, on all CPUs.
    pub count: Option<u64>,
    /// The smallest.
    pub min_ns: Option<i64>,
    /// Their mean.
    pub mean_ns: Option<i64>,
    /// Their median.
    pub p50_ns: Option<i64>,
    /// Their 99th percentile.
    pub p99_ns: Option<i64>,
    /// Their 99.9th percentile.
    pub p999_ns: Option<i64>,
    /// The largest.
    pub max_ns: Option<i64>,
    /// Their standard deviation.
    pub stdev_ns: Option<i64>,
    /// Periods that were missed altogether.
    pub overruns: Option<u64>,
    /// The figures above that are not exact.
    pub estimates: Vec<Figure>,
    /// What a reader of the figures should know.
    pub notes: Vec<String>,
    /// Why the worst sample may be missing. No gate passes a run that has any.
    pub flaws: Vec<String>,
    /// The bins that are not empty, in rising order.
    #[serde(skip)]
    pub histogram: Vec<Bin>,
    /// Whether the last bin holds everything beyond the tool's range.
    #[serde(skip)]
    pub clamped: bool,
    /// The largest sample of each of a row of equal windows, or `None` where nothing was recorded.
    #[serde(skip)]
    pub maxima: Vec<Option<i64>>,
    /// The length of those windows.
    #[serde(skip)]
    pub window_ns: Option<i64>,
    /// The smallest difference that the tool prints.
    #[serde(skip)]
    pub(crate) step_ns: i64,
    /// How many threads measured at once, or 0 if the file does not say. One stall can delay them all.
    #[serde(skip)]
    pub(crate) threads: usize,
    /// Whether the tool watches all the time and counts only the stalls, of which a good run has few.
    #[serde(skip)]
    pub(crate) watches_continuously: bool,
    /// The maximum in the tool's summary, where `max_ns` had to be raised above it.
    #[serde(skip)]
    pub(super) printed_max_ns: Option<i64>,
    /// What a reader found missing. Each becomes one of `flaws` when the reading is done.
    #[serde(skip)]
    pub(super) shortfalls: Vec<Shortfall>,
    /// A value that no sample reached, for a run that has no maximum.
    #[serde(skip)]
    pub(crate) below_ns: Option<i64>,
    /// The spacing of the deadlines, where that is known.
    #[serde(skip)]
    pub(crate) period_ns: Option<i64>,
    /// How late a tick of a trace can have been without showing so, and how many were not measured.
    #[serde(skip)]
    pub(crate) could_hide_ns: i64,
    #[serde(skip)]
    pub(crate) unmeasurable: u64,
    /// The worst delay of the other series that a limit on the maximum holds for.
    #[serde(skip)]
    pub(crate) worst_beside: Option<(Series, i64)>,
    /// Every sample in order of time, where the file has them and is not too long.
    #[serde(skip)]
    pub(crate) samples: Vec<i64>,
    /// Those of `notes` and `flaws` that are about how the run was opened. They hold for every VM of its report.
    #[serde(skip)]
    pub(crate) general_notes: Vec<String>,
    #[serde(skip)]
    pub(crate) general_flaws: Vec<String>,
    /// The analysis, for a trace. The run is the headline series of its first VM.
    #[serde(skip)]
    pub report: Option<Box<Report>>,
}

impl Run {
    pub(crate) fn new(tool: &'static str, measures: Measure) -> Self {
        Self { tool, measures, step_ns: 1, ..Self::default() }
    }

    /// The headline series of a report's first VM.
    pub fn from_report(report: Report) -> Self {
        let mut run = Self::new("kvmlat", Measure::Unstated);
        let severe = report.vms.iter().take(1).flat_map(|vm| report.severe_for(vm));
        run.flaws = severe.map(|finding| finding.message.clone()).collect();
        match report.vms.first().and_then(|vm| Some((vm, vm.headline()?))) {
            Some((vm, series)) => {
                run.measures = match series.series {
                    Series::Thread => Measure::Thread,
                    Series::Irq => Measure::Irq,
                    Series::Entry => Measure::Entry,
                    Series::Stall => Measure::Gap,
                    Series::Cycle => Measure::Cycle,
                    Series::Device => Measure::Device,
                };
                run.watches_continuously = series.series == Series::Stall;
                if run.watches_continuously && vm.headline_duration_ns() < SHORTEST_WATCH_NS {
                    let [length, needed] = [vm.headline_duration_ns(), SHORTEST_WATCH_NS].map(kvmlat_units::duration);
                    run.flaws
                        .push(format!("it covers {length}, and a gate on stalls needs {needed}; record for longer"));
                }
                run.worst_beside = worst_beside(vm, series);
                run.series = Some(series.label());
                run.count = Some(series.count);
                run.overruns = vm.coverage.as_ref().map(|_| series.overruns);
                run.period_ns = series.period_ns;
                run.could_hide_ns = vm.coverage.as_ref().map_or(0, |coverage| coverage.could_hide_ns);
                run.unmeasurable = series.unmeasurable;
                run.min_ns = Some(series.min_ns);
                run.mean_ns = Some(series.mean_ns);
                run.max_ns = Some(series.max_ns);
                run.stdev_ns = Some(series.stdev_ns);
                run.p50_ns = Some(series.p50_ns);
                run.p99_ns = Some(series.p99_ns);
                run.p999_ns = Some(series.p999_ns);
                // A report without this key reads as 0, which would pass any limit.
                run.p999_ns = run.p999_ns.filter(|&ns| ns >= series.p99_ns);
                run.histogram.clone_from(&series.histogram);
                run.maxima = vm.blocks.iter().map(|block| (block.0 > 0).then_some(block.3)).collect();
                run.window_ns = vm.headline_duration_ns().checked_div(vm.blocks.len() as i64).filter(|&ns| ns > 0);
                if vm.coverage.is_none() {
                    run.notes
                        .push("release 0.1 saved this report, and did not check it for hangs or missed periods".into());
                }
                if series.includes_gravity == Some(true) {
                    run.notes.push("the latencies include Xenomai's gravity".into());
                }
                if series.series == Series::Entry {
                    run.notes.push("entry latency is a lower bound: the guest may have waited longer".into());
                }
                if let Some(delays) = vm.recorder_delays {
                    let (ticks, worst) = (counted(delays.ticks, "tick"), kvmlat_units::duration(delays.max_ns));
                    run.notes.push(format!(
                        "the figures leave out {ticks} that the recorder itself made late, by up to {worst}"
                    ));
                }
                let lost = || {
                    format!("{} could not be measured", counted(series.unmeasurable, series.series.facts().short_noun))
                };
                // A report of the first release has no account of its coverage.
                if vm.coverage.is_none() && series.unmeasurable > series.count / 10 && run.flaws.is_empty() {
                    run.flaws.push(format!("{}; record again with a larger buffer", lost()));
                } else if series.unmeasurable > vm.recorder_delays.map_or(0, |delays| delays.ticks)
                    && run.flaws.is_empty()
                {
                    run.notes.push(format!("{}, and the figures cover the others", lost()));
                }
            }
            None => run.flaws.push("no timer tick was measured; `kvmlat report` says what to record".into()),
        }
        run.report = Some(Box::new(report));
        run
    }

    /// Adds a note that also holds for the other VMs of its report.
    pub fn add_note(&mut self, note: String) {
        self.notes.push(note.clone());
        self.general_notes.push(note);
    }

    /// The same for a flaw.
    pub fn add_flaw(&mut self, flaw: String) {
        self.flaws.push(flaw.clone());
        self.general_flaws.push(flaw);
    }

    /// The run of another view of its report.
    fn with_report(&self, report: Report) -> Self {
        let mut run = Self::from_report(report);
        self.general_notes.iter().for_each(|note| run.add_note(note.clone()));
        self.general_flaws.iter().for_each(|flaw| run.add_flaw(flaw.clone()));
        run
    }

    /// This run, which was analysed by another series than `own` only to be compared. The user has chosen no series,
    /// so a limit on the maximum still holds for the stalls, and for all that it holds for in `own`.
    pub fn in_place_of(self, own: &Self) -> Self {
        let Some(mut report) = self.report.clone() else { return self };
        for vm in &mut report.vms {
            vm.series_chosen = false;
        }
        let mut run = self.with_report(*report);
        // Another series does not make up for what is missing from its own.
        if run.flaws.is_empty() {
            run.flaws.clone_from(&own.flaws);
        }
        let Some(usual) = own.vm().and_then(Vm::headline) else { return run };
        if run.measures != own.measures {
            let worst = [run.worst_beside, own.worst_beside, Some((usual.series, usual.max_ns))];
            run.worst_beside = worst.into_iter().flatten().max_by_key(|&(_, ns)| ns);
            let (usual, series) = (usual.label(), run.series.as_deref().unwrap_or_default());
            run.notes.push(format!(
                "its own report would judge {usual}, but it is compared by {series}, like the other run"
            ));
        }
        run
    }

    /// A run for each VM of its report that a gate judges. A log is one run.
    pub fn judged(self) -> Vec<Self> {
        let Some(report) = &self.report else { return vec![self] };
        let others: Vec<_> = report.judged().skip(1).filter_map(|place| self.of_vm(place)).collect();
        std::iter::once(self).chain(others).collect()
    }

    /// The run of the VM at `place` in its report.
    pub fn of_vm(&self, place: usize) -> Option<Self> {
        let mut report = Report::clone(self.report.as_ref()?);
        report.vms.get_mut(..=place)?.rotate_right(1);
        Some(self.with_report(report))
    }

    /// What one of its samples is called.
    pub fn noun(&self) -> &'static str {
        match self.measures {
            Measure::Thread | Measure::Irq | Measure::Entry => "tick",
            Measure::Gap | Measure::Hardware => "stall",
            Measure::Cycle => "cycle",
            Measure::Device => "interrupt",
            Measure::Switch | Measure::Unstated => "sample",
        }
    }

    /// The VM whose headline series this is.
    pub fn vm(&self) -> Option<&Vm> {
        self.report.as_ref()?.vms.first()
    }

    /// Takes every figure from all of the run's samples, given in order of time.
    pub(crate) fn with_samples(mut self, samples: Vec<i64>, duration_ns: Option<i64>) -> Self {
        self.set_distribution(samples.iter().map(|&ns| (ns, 1)).collect());
        if !samples.is_empty() {
            self.set_maxima(&samples, duration_ns);
        }
        self.samples = samples;
        self
    }

    /// Takes every figure but the maxima over time from `values`, each of which comes with its number of samples.
    pub(super) fn set_distribution(&mut self, mut values: Vec<(i64, u64)>) {
        let count = values.iter().map(|&(_, count)| count).sum();
        self.count = Some(count);
        if count == 0 {
            return;
        }
        values.sort_unstable();
        let sum: i128 = values.iter().map(|&(ns, count)| i128::from(ns) * i128::from(count)).sum();
        let mean = sum as f64 / count as f64;
        let squares: f64 = values.iter().map(|&(ns, count)| (ns as f64 - mean).powi(2) * count as f64).sum();
        self.mean_ns = Some(mean.round() as i64);
        self.stdev_ns = Some((squares / count as f64).sqrt().round() as i64);
        self.min_ns = values.first().map(|&(ns, _)| ns);
        self.max_ns = values.last().map(|&(ns, _)| ns);
        let percentile = |per_mille| {
            let wanted = rank(count, per_mille);
            let mut seen = 0;
            values.iter().find_map(|&(ns, count)| {
                seen += count;
                (seen >= wanted).then_some(ns)
            })
        };
        self.p50_ns = percentile(500);
        self.p99_ns = percentile(990);
        self.p999_ns = percentile(999);
        self.histogram = bins_of_sorted(&values, self.step_ns);
    }

    /// Sets the maxima over time from values that are evenly spread over the run.
    pub(super) fn set_maxima(&mut self, values: &[i64], duration_ns: Option<i64>) {
        let length = values.len().div_ceil(WINDOWS).max(1);
        self.maxima = values.chunks(length).map(|window| window.iter().copied().max()).collect();
        self.window_ns = duration_ns.and_then(|ns| ns.checked_div(values.len() as i64)).map(|ns| ns * length as i64);
    }

    /// The same from the maxima of finer windows, each of which comes with the share of the run that lies before it.
    pub(super) fn set_maxima_by_place(&mut self, maxima: impl Iterator<Item = (f64, i64)>, duration_ns: Option<i64>) {
        self.maxima = vec![None; WINDOWS];
        for (share, ns) in maxima {
            let largest = &mut self.maxima[((share * WINDOWS as f64) as usize).min(WINDOWS - 1)];
            *largest = Some(largest.map_or(ns, |largest| largest.max(ns)));
        }
        self.window_ns = duration_ns.map(|ns| ns / WINDOWS as i64);
    }

    /// A latency that some sample is known to have reached, even if the maximum is unknown.
    pub(crate) fn reached_ns(&self) -> Option<i64> {
        self.printed_max_ns.or(self.max_ns).max(self.histogram.last().map(|bin| bin.0))
    }

    /// The bin that holds a percentile.
    pub(crate) fn bin_at(&self, per_mille: u64) -> Option<Bin> {
        self.bin_of_rank(rank(self.binned(), per_mille))
    }

    /// How many samples the histogram holds.
    pub(crate) fn binned(&self) -> u64 {
        super::text::total(self.histogram.iter().map(|bin| bin.2))
    }

    /// The bin that holds the `wanted` smallest sample, counted from 1.
    pub(crate) fn bin_of_rank(&self, wanted: u64) -> Option<Bin> {
        let mut seen = 0_u64;
        self.histogram.iter().copied().find(|bin| {
            seen = seen.saturating_add(bin.2);
            seen >= wanted
        })
    }
}

/// The nearest rank of a percentile, counted from 1.
pub(crate) fn rank(count: u64, per_mille: u64) -> u64 {
    count.saturating_mul(per_mille).div_ceil(1_000).max(1)
}

/// Bins for sorted values with their counts: at least `step_ns` wide, and about 3% of their value.
fn bins_of_sorted(sorted: &[(i64, u64)], step_ns: i64) -> Vec<Bin> {
    let mut bins: Vec<Bin> = Vec::new();
    for &(ns, count) in sorted {
        match bins.last_mut() {
            Some(bin) if ns < bin.1 => bin.2 += count,
            _ => {
                let width = step_ns << (ns.abs() / step_ns).max(1).ilog2().saturating_sub(5);
                let from = ns.div_euclid(width) * width;
                bins.push(Bin(bins.last().map_or(from, |last| from.max(last.1)), from + width, count));
            }
        }
    }
    bins
}

/// Beside ticks, stalls count, since a deadline could have fallen in one. Beside the stalls of whole vCPUs, their ticks
/// count. A series that the user has named stands alone.
fn worst_beside(vm: &Vm, headline: &Latency) -> Option<(Series, i64)> {
    let others: &[Series] = match headline.series {
        _ if vm.series_chosen => &[],
        Series::Stall if headline.task.is_some() => &[],
        Series::Stall => &[Series::Irq, Series::Entry],
        _ => &[Series::Stall],
    };
    let figures = others.iter().filter_map(|&series| vm.beside_headline(series));
    figures.map(|other| (other.series, other.max_ns)).max_by_key(|&(_, ns)| ns)
}
