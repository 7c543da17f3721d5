//! What is counted of one VM tick by tick, whichever engine has found the tick.

use std::collections::BTreeMap;

use hdrhistogram::Histogram;
use kvmlat_model::cause::{Identity, Kind, without_numbers};
use kvmlat_model::report::{Part, Series, Spike, Vm};

use crate::pipeline::Tick;
use crate::stalls::Stalls;
use crate::status::{BUCKETS_NS, Timeline, VcpuStatus, VmStatus};
use crate::testers::Testers;
use crate::unwatched::Unwatched;

/// The causes that have a name of their own in the metrics.
const NAMED_CAUSES: usize = 64;

/// The delays of one series on one vCPU.
struct VcpuTally {
    /// The figures that are kept exactly.
    exact: VcpuStatus,
    values: Histogram<u64>,
    last_due_ns: Option<i64>,
    /// From the deadline before that.
    spacing_ns: i64,
}

fn histogram() -> Histogram<u64> {
    Histogram::new(3).expect("three digits are valid")
}

#[derive(Default)]
pub struct VmTally {
    vcpus: BTreeMap<(Series, u32), VcpuTally>,
    /// The series of the latest headline tick.
    pub headline: Series,
    timeline: Timeline,
    spikes: u64,
    delay_ns: BTreeMap<(Kind, String), i64>,
    pub testers: Testers,
    pub unwatched: Unwatched,
    pub stalls: Stalls,
}

impl VmTally {
    /// Counts a tick that was due `elapsed_ns` into the run.
    pub fn tick(&mut self, tick: &Tick, elapsed_ns: i64, threshold_ns: i64) {
        let latency_ns = tick.latency_ns.max(0);
        let vcpu = self.vcpus.entry((tick.series, tick.vcpu)).or_insert_with(|| VcpuTally {
            exact: VcpuStatus { series: tick.series, vcpu: tick.vcpu, ..VcpuStatus::default() },
            values: histogram(),
            last_due_ns: None,
            spacing_ns: 0,
        });
        vcpu.exact.count += 1;
        vcpu.exact.sum_ns += latency_ns as f64;
        vcpu.exact.max_ns = vcpu.exact.max_ns.max(latency_ns);
        vcpu.exact.buckets[BUCKETS_NS.partition_point(|&end| end < latency_ns)] += 1;
        if vcpu.values.record(latency_ns as u64).is_err() {
            vcpu.values.saturating_record(latency_ns as u64);
        }
        vcpu.spacing_ns = vcpu.last_due_ns.replace(tick.due_ns).map_or(0, |last| tick.due_ns.saturating_sub(last));
        if !tick.is_headline {
            return;
        }
        if tick.series.facts().has_threads && !self.headline.facts().has_threads {
            // A run begins when its tester does.
            self.timeline = Timeline::default();
            self.stalls = Stalls::default();
        }
        self.stalls.tick(tick, latency_ns > threshold_ns);
        self.headline = tick.series;
        self.timeline.add(elapsed_ns, latency_ns);
        if let Some(pid) = tick.pid {
            let span = (elapsed_ns, elapsed_ns.saturating_add(latency_ns));
            self.testers.tick(pid, tick.vcpu, span, &mut self.unwatched.unmeasured);
        }
    }

    pub fn spike(&mut self, spike: &Spike) {
        self.spikes += 1;
        for part in &spike.parts {
            let mut key = (part.kind, lasting_name(part));
            if self.delay_ns.len() >= NAMED_CAUSES && !self.delay_ns.contains_key(&key) {
                key.1 = "other".into();
            }
            let total_ns = self.delay_ns.entry(key).or_default();
            *total_ns = total_ns.saturating_add(part.ns);
        }
    }

    /// The latest spacing of the headline's deadlines on a vCPU.
    pub fn spacing_ns(&self, vcpu: u32) -> i64 {
        self.vcpus.get(&(self.headline, vcpu)).map_or(0, |tally| tally.spacing_ns)
    }

    /// Puts the true percentiles into the series of a VM that was merged from parts, where it has counted the same ticks.
    pub fn sharpen(&self, vm: &mut Vm) {
        for (place, row) in vm.latency.iter_mut().enumerate() {
            if place > 0 && row.task.is_some() {
                continue;
            }
            let mut values = histogram();
            for vcpu in self.vcpus.values().filter(|vcpu| vcpu.exact.series == row.series) {
                values.add(&vcpu.values).expect("the histogram grows by itself");
            }
            // A thread's first tick can come before it is known to measure, and a few ticks move no percentile.
            if values.len().abs_diff(row.count) <= row.count / 100_000 {
                row.p50_ns = percentile(&values, 0.5, row.max_ns);
                row.p99_ns = percentile(&values, 0.99, row.max_ns);
                row.p999_ns = percentile(&values, 0.999, row.max_ns);
            }
        }
    }

    /// Its part of the status. `vm` is its part of the report.
    pub fn status(&self, vm: &Vm) -> VmStatus {
        let status = |tally: &VcpuTally| VcpuStatus {
            p50_ns: percentile(&tally.values, 0.5, tally.exact.max_ns),
            p999_ns: percentile(&tally.values, 0.999, tally.exact.max_ns),
            overruns: self.overruns(tally, vm),
            ..tally.exact.clone()
        };
        VmStatus {
            spikes: self.spikes,
            vcpus: self.vcpus.values().map(status).collect(),
            timeline: self.timeline.clone(),
            delay_ns: self.delay_ns.clone(),
            ..VmStatus::default()
        }
    }

    /// Where a series has several vCPUs, each has the periods that its own late ticks swallowed.
    fn overruns(&self, tally: &VcpuTally, vm: &Vm) -> u64 {
        let series = tally.exact.series;
        let Some(row) = vm.latency.iter().find(|row| row.series == series) else { return 0 };
        if self.vcpus.keys().filter(|(other, _)| *other == series).count() == 1 {
            return row.overruns;
        }
        let Some(period_ns) = row.period_ns.filter(|&ns| ns > 0) else { return 0 };
        tally.values.iter_recorded().map(|bin| bin.value_iterated_to() / period_ns as u64 * bin.count_at_value()).sum()
    }
}

fn percentile(values: &Histogram<u64>, share: f64, max_ns: i64) -> i64 {
    values.value_at_quantile(share).min(max_ns as u64) as i64
}

/// A cause's name without the pid or the worker's number that it has this time.
pub fn lasting_name(part: &Part) -> String {
    match (part.identity(), part.kind) {
        (Identity::Work(_, work), _) => work.to_string(),
        (Identity::Named(_, name), Kind::HostTask | Kind::GuestTask | Kind::Guest) => {
            without_numbers(&name.to_string())
        }
        (Identity::Named(_, name), _) => name.to_string(),
    }
}
