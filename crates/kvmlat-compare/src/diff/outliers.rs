//! Ticks far beyond the baseline's maximum, which can be too few to move any rate.
//!
//! One stall can make many ticks late, so what counts is separate bursts: three of them, and more
//! in a longer run. Only a cause that the baseline lacks is spared that test, and a single spike of
//! five times its maximum.

use kvmlat_model::report::Bin;
use kvmlat_units::{counted, duration};

use super::causes::Causes;
use super::chance::{self, ASSUMED, STRETCHES};
use super::pair::{Findings, HUGE, OUTLIERS, Pair};
use crate::gate::{Check, Outcome};
use crate::logs::{Measure, Run};

/// Below the threshold, the maximum must also be this far beyond twice the baseline's.
const MARGIN_NS: i64 = 10_000;

pub(super) fn check(pair: &Pair, causes: &Causes, found: &mut Findings) {
    let Pair { base, new, .. } = *pair;
    let Some(base_max) = base.max_ns.or(base.below_ns).map(|max| max.max(1)) else { return };
    let huge_ns = pair.threshold_ns.max(base_max.saturating_mul(HUGE));
    let huge = new.reached_ns().filter(|&ns| ns > huge_ns);
    let is_in_doubt = new.could_hide_ns > huge_ns.max(base.could_hide_ns.saturating_mul(HUGE));
    let has_histogram = !new.histogram.is_empty() && new.measures != Measure::Hardware;
    if new.maxima.is_empty() && !has_histogram && new.vm().is_none() && huge.is_none() {
        return;
    }
    let bar_ns = 2 * base_max;
    let lengths = times_longer(pair).max(1.0);
    let needed = (OUTLIERS as f64 * lengths).round();

    let over = chance::stretches_over(&new.maxima, bar_ns, (STRETCHES as f64 * lengths) as usize);
    let mut bursts = over.chunk_by(|a, b| a == b).filter(|run| run[0]).map(|run| run.len().div_ceil(2) as u64).sum();
    // Where no quiet stretch parts the bursts, only the number of late ticks tells of them.
    let [fewest, most] = if has_histogram { later_than(new, bar_ns) } else { [0, 0] };
    if !over.contains(&false) {
        bursts = (fewest / (new.threads as u64).max(ASSUMED as u64)).max(bursts);
    }

    let large = new.max_ns > Some(pair.threshold_ns.clamp(bar_ns, bar_ns + MARGIN_NS));
    let bar = format!("over twice the baseline's maximum of {}", duration(base_max));
    let worst = |ns: Option<i64>| format!("of up to {}", duration(ns.unwrap_or(0)));
    let (outcome, message) = match causes.new_outlier(pair) {
        Some(cause) => {
            let (spikes, worst) = (counted(cause.spikes, "spike"), worst(cause.worst_ns.first().copied()));
            (Outcome::Fail, format!("a new cause made {spikes} {worst}, {bar}"))
        }
        None if large && bursts as f64 >= needed => {
            let late = counted(fewest.max(bursts), new.noun());
            (Outcome::Fail, format!("at least {late}, {}, are {bar}", worst(new.max_ns)))
        }
        None if let Some(ns) = huge => (
            Outcome::Fail,
            format!("the maximum of {} is over five times the baseline's {}", duration(ns), duration(base_max)),
        ),
        None if is_in_doubt => {
            let hidden = duration(new.could_hide_ns);
            (
                Outcome::Inconclusive,
                format!("NEW cannot rule out a delay of {hidden}, which is over five times the baseline's maximum"),
            )
        }
        None if large && over.is_empty() && most as f64 >= needed && !pair.limits_maximum => (
            Outcome::Inconclusive,
            format!(
                "{}{}, {}, are {bar}, and a histogram does not show whether one stall caused them all; set --max-latency",
                if fewest < most { "at most " } else { "" },
                counted(most, new.noun()),
                worst(new.max_ns),
            ),
        ),
        None if new.reached_ns() <= Some(bar_ns) => (Outcome::Pass, format!("no {} is {bar}", new.noun())),
        None => (Outcome::Pass, format!("the delays {bar} are so rare or so small that they may be chance")),
    };
    found.checks.push(Check::new("outliers", outcome, message));
}

/// The new run's length over the baseline's.
fn times_longer(&Pair { base, new, .. }: &Pair) -> f64 {
    let by = |length: fn(&Run) -> Option<f64>| Some(length(new)? / length(base).filter(|&length| length > 0.0)?);
    let by_time =
        by(|run| if run.maxima.is_empty() { None } else { Some(run.window_ns? as f64 * run.maxima.len() as f64) });
    // A hardware detector counts stalls, and not time.
    let by_samples = by(|run| if run.measures == Measure::Hardware { None } else { Some(run.count? as f64) });
    let by_windows = by(|run| run.count.is_none().then_some(run.maxima.len() as f64));
    by_time.or(by_samples).or(by_windows).unwrap_or(1.0)
}

/// The fewest and the most ticks that a run's histogram allows to be later than `ns`.
fn later_than(run: &Run, ns: i64) -> [u64; 2] {
    let bins = || run.histogram.iter();
    let sum = |sum: u64, bin: &Bin| sum.saturating_add(bin.2);
    [bins().filter(|bin| bin.0 > ns).fold(0, sum), bins().filter(|bin| bin.1 - run.step_ns > ns).fold(0, sum)]
}
