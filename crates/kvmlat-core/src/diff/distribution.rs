//! The change in the distribution and in the spike rate, by the best evidence that both runs have.
//!
//! | Both runs have | What is tested |
//! |---|---|
//! | a histogram | the spike rate, the median, p99 and p99.9 |
//! | maxima over time | the mean, the share of windows with a spike, and the median of the maxima |
//! | a summary | the mean; a higher maximum is inconclusive |

use super::causes::Causes;
use super::chance::{self, BEYOND_NOISE, Tally};
use super::{Change, Findings, Pair, Section, Unit, Value};
use crate::gate::{Check, Outcome};
use crate::logs::{Figure, Measure, Run};
use crate::report::Block;
use crate::units::{self, duration};

/// A latency must also grow by this much to matter.
const SMALLEST_NS: i64 = 1_000;

/// A percentile is tested only if each run has this many ticks beyond it.
const FEWEST_BEYOND: f64 = 5.0;

pub(super) fn compare(pair: &Pair, causes: &Causes, has_budget: bool, found: &mut Findings) {
    let Pair { base, new, .. } = *pair;
    let mut row = |name, unit, figure: fn(&Run) -> Option<i64>| {
        let values = [base, new].map(|run| figure(run).map(Value::Whole));
        if values.iter().any(Option::is_some) {
            found.changes.push(Change::new(Section::Latency, name, unit, values, pair.factor));
        }
    };
    row("count", Unit::Count, |run| run.count.map(|count| count as i64));
    row("min", Unit::Ns, |run| run.min_ns);
    row("mean", Unit::Ns, |run| run.mean_ns);
    row("p50", Unit::Ns, |run| run.p50_ns);
    row("p99", Unit::Ns, |run| run.p99_ns);
    row("p99.9", Unit::Ns, |run| run.p999_ns);
    row("max", Unit::Ns, |run| run.max_ns);
    row("stdev", Unit::Ns, |run| run.stdev_ns);
    if let [Some(base), Some(new)] =
        [base, new].map(|run| Some(run.overruns? as f64 / run.count.filter(|&n| n > 0)? as f64))
    {
        found.changes.push(rates("overrun rate", [base, new], pair));
    }

    if !base.histogram.is_empty() && !new.histogram.is_empty() && base.measures != Measure::Hardware {
        spike_rate(pair, "spike rate", causes.any_grew(pair), found);
        percentile(pair, "p99", 990, |run| run.p99_ns, found);
        percentile(pair, "p50", 500, |run| run.p50_ns, found);
        percentile(pair, "p99.9", 999, |run| run.p999_ns, found);
    } else if let Some([base, new]) = maxima_as_samples(base, new) {
        mean(pair, found);
        let pair = Pair { base: &base, new: &new, ..*pair };
        let name = "median of maxima";
        let medians = [&base, &new].map(|run| run.p50_ns.map(Value::Whole));
        found.changes.push(Change::new(Section::Latency, name, Unit::Ns, medians, pair.factor));
        spike_rate(&pair, "windows with a spike", false, found);
        percentile(&pair, name, 500, |run| run.p50_ns, found);
        found.notes.push(
            "a run has no histogram, so the tests are on the mean and on the maximum of each window of time".into(),
        );
    } else {
        mean(pair, found);
        maximum(pair, has_budget, found);
        found.notes.push("a run has no histogram and under ten windows of time, so only summaries are compared".into());
    }
}

fn rates(name: &str, rates: [f64; 2], pair: &Pair) -> Change {
    Change::new(Section::Latency, name, Unit::PerTick, rates.map(|rate| Some(Value::Rate(rate))), pair.factor)
}

/// Records a check, and marks the row that it fails on.
fn judge(found: &mut Findings, name: &'static str, matters: bool, beyond_noise: bool, span: String) {
    let (outcome, message) = match (matters, beyond_noise) {
        (true, true) => (Outcome::Fail, format!("{name} rose {span}")),
        (true, false) => (Outcome::Pass, format!("{name} rose {span}, which is within noise")),
        (false, _) => (Outcome::Pass, format!("{name} went {span}")),
    };
    if let Some(change) = found.changes.iter_mut().find(|change| change.name == name) {
        change.regression = outcome == Outcome::Fail;
    }
    found.checks.push(Check::new(name, outcome, message));
}

fn spike_rate(pair: &Pair, name: &'static str, a_cause_grew: bool, found: &mut Findings) {
    let [Some(base), Some(new)] = [pair.base, pair.new].map(|run| spikes(run, pair.threshold_ns)) else {
        let message = "a histogram's range ends below the threshold; widen it, or lower --threshold".into();
        return found.checks.push(Check::new(name, Outcome::Inconclusive, message));
    };
    found.changes.push(rates(name, [base.rate(), new.rate()], pair));
    let [from, to] = [base, new].map(|tally| units::rate(tally.rate()));
    let beyond_noise = chance::deviate(base, new) >= BEYOND_NOISE || a_cause_grew;
    let span = format!("from {from} to {to} (over {})", duration(pair.threshold_ns));
    judge(found, name, new.rate() > base.rate() * pair.factor, beyond_noise, span);
}

/// A run's spikes: as its analysis counted them if that had this threshold, and else recounted.
fn spikes(run: &Run, threshold_ns: i64) -> Option<Tally> {
    let analysed = run.vm().filter(|vm| vm.threshold_ns == threshold_ns);
    match analysed {
        Some(vm) if vm.blocks.len() > 3 => Some(Tally::of_blocks(&vm.blocks)),
        Some(vm) => {
            vm.headline().map(|series| Tally::of_maxima(series.over_threshold as f64, series.count as f64, &[], 0))
        }
        None => {
            // Clamped samples may or may not be spikes, unless even the worst of them is none.
            let hidden = run.clamped && run.histogram.last()?.0 < threshold_ns && run.max_ns > Some(threshold_ns);
            (!hidden).then(|| over(run, threshold_ns))
        }
    }
}

/// The ticks later than `cut_ns`. A bin that the cut goes through gives its share.
fn over(run: &Run, cut_ns: i64) -> Tally {
    if !run.samples.is_empty() {
        let late = |samples: &[i64]| samples.iter().filter(|&&ns| ns > cut_ns).count() as u64;
        let stretches = run.samples.chunks(run.samples.len().div_ceil(chance::STRETCHES));
        return Tally::of_blocks(&stretches.map(|part| Block(part.len() as u64, late(part), 0, 0)).collect::<Vec<_>>());
    }
    let step = run.step_ns.max(1);
    let first_late = (cut_ns.div_euclid(step) as f64 + 1.0) * step as f64;
    let part = |from: f64, to: f64| ((to - first_late) / (to - from).max(1.0)).clamp(0.0, 1.0);
    let late = match run.max_ns {
        Some(max) if max <= cut_ns => 0.0,
        _ => run.histogram.iter().map(|bin| bin.2 as f64 * part(bin.0 as f64, bin.1 as f64)).sum(),
    };
    let mut tally = Tally::of_maxima(late, run.histogram.iter().map(|bin| bin.2 as f64).sum(), &run.maxima, cut_ns);
    // Maxima hide a long burst in a run that has late ticks everywhere, but the spike counts show it.
    if let Some(spikes) = run.vm().map(|vm| Tally::of_blocks(&vm.blocks)) {
        let among_these = 1.0 + (spikes.dispersion - 1.0) * (spikes.late / late.max(1.0)).min(1.0);
        tally.dispersion = tally.dispersion.max(among_these.min(late));
    }
    tally
}

impl Pair<'_> {
    /// Whether a latency grew by the tolerance, and by more than the tools' own rounding.
    ///
    /// Below the threshold it takes three times the tolerance. Such figures shift between starts in
    /// a way that no single run shows, as when the host's tick happens to fall on the guest's.
    fn matters(&self, base_ns: i64, new_ns: i64) -> bool {
        let growth = new_ns - base_ns;
        let rounding = self.base.step_ns.max(self.new.step_ns);
        let tolerance = (self.factor - 1.0) * if new_ns > self.threshold_ns { 1.0 } else { 3.0 };
        growth > SMALLEST_NS.max(rounding) && growth as f64 > base_ns.abs() as f64 * tolerance
    }
}

/// A percentile rose beyond noise if the share of ticks over a point between its two values did.
fn percentile(pair: &Pair, name: &'static str, per_mille: u64, figure: fn(&Run) -> Option<i64>, found: &mut Findings) {
    let beyond = |run: &Run| run.count.unwrap_or(0) as f64 * (1_000 - per_mille) as f64 / 1e3;
    // One that is clamped in the new run is at least the start of its bin.
    let at_least = pair.new.bin_at(per_mille).map(|bin| bin.0);
    let (Some(base), Some(new)) = (figure(pair.base), figure(pair.new).or(at_least)) else { return };
    if beyond(pair.base).min(beyond(pair.new)) < FEWEST_BEYOND && per_mille > 990 {
        return;
    }
    let cuts = [base + (new - base) / 4, base + (new - base) / 4 * 3];
    let beyond_noise =
        cuts.iter().any(|&cut| chance::deviate(over(pair.base, cut), over(pair.new, cut)) >= BEYOND_NOISE);
    // A percentile from wide bins is an upper edge, and may have risen less.
    let least = if pair.new.estimates.contains(&Figure::Percentiles) { at_least.unwrap_or(new) } else { new };
    let span = format!("from {} to {}", duration(base), duration(new));
    judge(found, name, pair.matters(base, least), beyond_noise, span);
}

/// Both runs' maxima as runs of their own, if their windows can be made equally long.
fn maxima_as_samples(base: &Run, new: &Run) -> Option<[Run; 2]> {
    let [base_ns, new_ns] = [base, new].map(|run| run.window_ns.unwrap_or(0).max(1));
    let common = base_ns.max(new_ns);
    let regroup = |run: &Run, window_ns: i64| {
        let length = (common as f64 / window_ns as f64).round();
        let fits = (length * window_ns as f64 / common as f64 - 1.0).abs() < 0.1;
        let windows = run.maxima.chunks_exact(length as usize);
        let samples: Vec<_> = windows.map(|window| window.iter().copied().max().flatten().unwrap_or(0)).collect();
        let mut blank = Run::new(run.tool, run.measures);
        blank.step_ns = run.step_ns;
        (fits && samples.len() >= 10).then(|| blank.with_samples(samples, None))
    };
    Some([regroup(base, base_ns)?, regroup(new, new_ns)?])
}

/// With a minimum, mean and maximum alone, noise is bounded by the widest spread that they allow
/// (the Bhatia-Davis inequality).
fn mean(pair: &Pair, found: &mut Findings) {
    let with_variance = |run: &Run| {
        let (min, mean, max) = (run.min_ns?, run.mean_ns?, run.max_ns?);
        let variance = (max - mean) as f64 * (mean - min) as f64 * chance::ASSUMED / run.count? as f64;
        (run.measures != Measure::Hardware).then_some((mean, variance))
    };
    let (Some((from, base)), Some((to, new))) = (with_variance(pair.base), with_variance(pair.new)) else { return };
    let beyond_noise = (to - from) as f64 >= BEYOND_NOISE * (base + new).sqrt();
    let span = format!("from {} to {}", duration(from), duration(to));
    judge(found, "mean", pair.matters(from, to), beyond_noise, span);
}

/// One number cannot show its own noise, so a maximum that rose is left to the budget.
fn maximum(pair: &Pair, has_budget: bool, found: &mut Findings) {
    let Pair { base, new, .. } = *pair;
    let [from, to] = [base, new].map(|run| run.max_ns.or(run.below_ns));
    let (outcome, message) = match from.zip(to) {
        Some((from, to)) if !pair.matters(from, to) => {
            (Outcome::Pass, format!("max went from {} to {}", duration(from), duration(to)))
        }
        None if to.is_none() && new.count == Some(0) => (Outcome::Pass, "NEW has no stall".into()),
        _ if has_budget => return,
        _ => (
            Outcome::Inconclusive,
            "the maximum rose, and a summary cannot tell that from noise; save a histogram, or set --max-latency"
                .into(),
        ),
    };
    found.checks.push(Check::new("max", outcome, message));
}
