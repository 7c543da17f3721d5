//! The change in the distribution and in the spike rate, by the best evidence that both runs have.
//!
//! | Both runs have | What is tested |
//! |---|---|
//! | a histogram | the spike rate, the median, p99, p99.9, and in long runs the tail beyond |
//! | maxima over time | the mean, the share of windows with a spike, and the median of the maxima |
//! | a summary | the mean; a higher maximum is inconclusive |

use kvmlat_model::report::Block;
use kvmlat_units::duration;

use super::causes::Causes;
use super::chance::{self, BEYOND_NOISE, Tally};
use super::pair::{Findings, Pair};
use super::tail::tail_bins;
use super::{Change, Section, Unit, Value};
use crate::gate::{Check, FEWEST_TICKS, Outcome};
use crate::logs::{Figure, Measure, Run};

/// A latency must also grow by this much to matter.
const SMALLEST_NS: i64 = 1_000;

/// A percentile is tested only if each run has this many ticks beyond it.
const FEWEST_BEYOND: f64 = 5.0;

/// Maxima over time are tested only if each run has this many.
const FEWEST_WINDOWS: usize = 10;

/// Spikes that fill this share of a run more than before are no passing burst.
const LASTING_SHARE: f64 = 0.05;

pub(super) fn compare(pair: &Pair, causes: &Causes, found: &mut Findings) {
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
        spike_rate(pair, "spike rate", causes.any_grew(pair), FEWEST_TICKS, found);
        percentile(pair, "p50", 500, |run| run.p50_ns, found);
        percentile(pair, "p99", 990, |run| run.p99_ns, found);
        percentile(pair, "p99.9", 999, |run| run.p999_ns, found);
        tail(pair, found);
    } else if let Some([base, new]) = maxima_as_samples(base, new) {
        mean(pair, found);
        let pair = Pair { base: &base, new: &new, ..*pair };
        let name = "median of maxima";
        let medians = [&base, &new].map(|run| run.p50_ns.map(Value::Whole));
        found.changes.push(Change::new(Section::Latency, name, Unit::Ns, medians, pair.factor));
        spike_rate(&pair, "windows with a spike", false, FEWEST_WINDOWS as u64, found);
        percentile(&pair, name, 500, |run| run.p50_ns, found);
        found.notes.push(
            "a run has no histogram, so the tests are on the mean and on the maximum of each window of time".into(),
        );
    } else {
        mean(pair, found);
        maximum(pair, found);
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

/// `lasting` spikes in one stretch of time are too many to pass as a burst, if they fill much of the run.
fn spike_rate(pair: &Pair, name: &'static str, a_cause_grew: bool, lasting: u64, found: &mut Findings) {
    let [[base_least, base_most], [new_least, new_most]] =
        [pair.base, pair.new].map(|run| spikes(run, pair.threshold_ns));
    let matters = |base: Tally, new: Tally| new.rate() > base.rate() * pair.factor;
    let beyond_noise = |base, new| chance::deviate(base, new) >= BEYOND_NOISE || a_cause_grew;
    let fails = |base, new| matters(base, new) && beyond_noise(base, new);
    let (base, new) = (base_most, if fails(base_most, new_least) { new_least } else { new_most });
    if fails(base_least, new_most) && !fails(base_most, new_least) {
        let message = "the samples beyond a histogram's range may or may not be spikes; make that range wider, or lower --threshold";
        return found.checks.push(Check::new(name, Outcome::Inconclusive, message.into()));
    }
    found.changes.push(rates(name, [base.rate(), new.rate()], pair));
    let [from, to] = [base, new].map(|tally| kvmlat_units::rate(tally.rate()));
    let bound = |tally: Tally, least: Tally| if tally.late > least.late { "at most " } else { "" };
    let span = format!(
        "from {}{from} to {}{to} (over {})",
        bound(base, base_least),
        bound(new, new_least),
        duration(pair.threshold_ns)
    );
    let lasts = new.late >= lasting as f64 && new.rate() >= (base.rate() + LASTING_SHARE).max(10.0 * base.rate());
    if lasts && matters(base, new) && !beyond_noise(base, new) {
        let message = format!("{name} rose {span}, in so few bursts that it may be chance; measure again, for longer");
        return found.checks.push(Check::new(name, Outcome::Inconclusive, message));
    }
    judge(found, name, matters(base, new), beyond_noise(base, new), span);
}

/// The fewest and the most spikes that a run can have: as its analysis counted them if that had
/// this threshold, and else recounted.
fn spikes(run: &Run, threshold_ns: i64) -> [Tally; 2] {
    let analysed = run.vm().filter(|vm| vm.threshold_ns == threshold_ns).and_then(|vm| Some((vm, vm.headline()?)));
    match (analysed, run.histogram.last()) {
        (Some((vm, _)), _) if vm.blocks.len() > 3 => [Tally::of_blocks(&vm.blocks); 2],
        (Some((_, series)), _) => [Tally::of_maxima(series.over_threshold as f64, series.count as f64, &[], 0); 2],
        // Of the clamped samples, only the worst is known to be a spike.
        (None, Some(last)) if run.clamped && last.0 < threshold_ns && run.max_ns > Some(threshold_ns) => {
            [1, last.2].map(|late| Tally::of_maxima(late as f64, run.binned() as f64, &run.maxima, threshold_ns))
        }
        (None, _) => [over(run, threshold_ns); 2],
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
    let mut tally = Tally::of_maxima(late, run.binned() as f64, &run.maxima, cut_ns);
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
    /// A figure below the threshold must grow by three times the tolerance to matter.
    /// Such figures shift between starts in
    /// a way that no single run shows, as when the host's tick happens to fall on the guest's.
    fn matters(&self, base_ns: i64, new_ns: i64) -> bool {
        let growth = new_ns - base_ns;
        let rounding = self.base.step_ns.max(self.new.step_ns);
        growth > SMALLEST_NS.max(rounding) && growth as f64 > base_ns.abs() as f64 * self.tolerance_at(new_ns)
    }

    fn tolerance_at(&self, ns: i64) -> f64 {
        (self.factor - 1.0) * if ns > self.threshold_ns { 1.0 } else { 3.0 }
    }

    /// Both values, and why the growth does not matter where that is not plain.
    fn span(&self, base_ns: i64, new_ns: i64) -> String {
        let span = format!("from {} to {}", duration(base_ns), duration(new_ns));
        let growth = (new_ns - base_ns) as f64 / base_ns.abs() as f64;
        match self.tolerance_at(new_ns) {
            needed if growth > self.factor - 1.0 && growth <= needed => {
                format!("{span}, and below the threshold it may grow by {:.0}%", 100.0 * needed)
            }
            _ => span,
        }
    }
}

fn percentile(pair: &Pair, name: &'static str, per_mille: u64, figure: fn(&Run) -> Option<i64>, found: &mut Findings) {
    let beyond = |run: &Run| run.count.unwrap_or(0) as f64 * (1_000 - per_mille) as f64 / 1e3;
    // One that is clamped in the new run is at least the start of its bin.
    let at_least = pair.new.bin_at(per_mille).map(|bin| bin.0);
    let (Some(base), Some(new)) = (figure(pair.base), figure(pair.new).or(at_least)) else { return };
    if beyond(pair.base).min(beyond(pair.new)) < FEWEST_BEYOND && per_mille > 990 {
        return;
    }
    // A percentile from wide bins is an upper edge, and may have risen less.
    let least = if pair.new.estimates.contains(&Figure::Percentiles) { at_least.unwrap_or(new) } else { new };
    judge(found, name, pair.matters(base, least), moved(pair, base, new), pair.span(base, new));
}

/// A percentile rose beyond noise if the share of ticks over a point between its two values did.
fn moved(pair: &Pair, base_ns: i64, new_ns: i64) -> bool {
    let quarter = (new_ns - base_ns) / 4;
    let deviate = |cut| chance::deviate(over(pair.base, cut), over(pair.new, cut));
    deviate(base_ns + quarter).max(deviate(base_ns + 3 * quarter)) >= BEYOND_NOISE
}

fn tail(pair: &Pair, found: &mut Findings) {
    let Some((one_in, [base, bin])) = tail_bins(pair) else { return };
    let (Some(base), new) = (pair.base.edge_of(base), pair.new.edge_of(bin).unwrap_or(bin.0)) else { return };
    let values = [base, new].map(|ns| Some(Value::Whole(ns)));
    found.changes.push(Change::new(Section::Latency, "tail", Unit::Ns, values, pair.factor));
    let more = if pair.new.edge_of(bin).is_none() { " or more" } else { "" };
    let span =
        format!("{}{more} (the worst {} in {})", pair.span(base, new), pair.new.noun(), kvmlat_units::count(one_in));
    judge(found, "tail", pair.matters(base, bin.0), moved(pair, base, new), span);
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
        (fits && samples.len() >= FEWEST_WINDOWS).then(|| blank.with_samples(samples, None))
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
    judge(found, "mean", pair.matters(from, to), beyond_noise, pair.span(from, to));
}

/// One number cannot show its own noise, so a maximum that rose is left to the budget.
fn maximum(pair: &Pair, found: &mut Findings) {
    let Pair { base, new, .. } = *pair;
    let [from, to] = [base, new].map(|run| run.max_ns.or(run.below_ns));
    let (outcome, message) = match from.zip(to) {
        Some((from, to)) if !pair.matters(from, to) => (Outcome::Pass, format!("max went {}", pair.span(from, to))),
        None if to.is_none() && new.count == Some(0) => (Outcome::Pass, "NEW has no stall".into()),
        _ if pair.limits_maximum => return,
        _ => (
            Outcome::Inconclusive,
            "the maximum rose, and a summary does not show whether that is chance; save a histogram, or set --max-latency"
                .into(),
        ),
    };
    found.checks.push(Check::new("max", outcome, message));
}
