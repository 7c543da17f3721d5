//! What changed between two runs, and whether that is a regression.
//!
//! A change fails the gate only if it is both beyond noise (`chance`) and large enough to matter,
//! or if it breaks a budget. Runs that cannot be trusted or compared never pass. Nothing here is
//! random, so the same runs always give the same answer.

mod baseline;
mod causes;
mod chance;
mod change;
mod distribution;
mod machine;
mod outliers;
mod pair;
mod stalls;
mod tail;

use serde::Serialize;

pub use baseline::baseline;
pub use change::{Change, Section, Trend, Unit, Value};

use kvmlat_units::duration;

use self::pair::{Findings, Pair};
use crate::gate::{self, Budget, Check, Outcome};
use crate::logs::{Measure, Run};
use kvmlat_model::cause::{LastingIdentity, without_numbers};
use kvmlat_model::report::DEFAULT_THRESHOLD_NS;

/// Growth below this percentage is too small to matter, unless the budget says otherwise.
pub const DEFAULT_TOLERANCE: u32 = 25;

/// The answer of a diff.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// Nothing got worse beyond noise and tolerance, and every budget holds.
    Pass,
    /// Something did, or a budget is broken.
    Regression,
    /// A run is too short or too lossy, or the two are not comparable.
    Inconclusive,
}

/// The comparison of a new run with a baseline.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Diff {
    /// The answer.
    pub verdict: Verdict,
    /// The answer in a sentence or two. For a regression it starts with the cause, if one is known.
    pub summary: String,
    /// The cause of a regression, in plain words.
    pub cause: Option<String>,
    /// A tick later than this is a spike, on both sides.
    pub threshold_ns: i64,
    /// Each condition of the gate.
    pub checks: Vec<Check>,
    /// The figures of both sides, by section.
    pub changes: Vec<Change>,
    /// What limits the comparison.
    pub notes: Vec<String>,
    /// The causes whose own spike rate grew beyond noise, whether or not that matters beside the others.
    #[serde(skip)]
    pub grown_causes: Vec<LastingIdentity>,
}

/// Compares `new` with `base`. The threshold is `threshold_ns`, or else the baseline's.
pub fn diff(base: &Run, new: &Run, threshold_ns: Option<i64>, budget: &Budget) -> Diff {
    let pair = Pair {
        base,
        new,
        threshold_ns: threshold_ns.unwrap_or_else(|| threshold(base)),
        factor: 1.0 + f64::from(budget.tolerance.unwrap_or(DEFAULT_TOLERANCE)) / 100.0,
        limits_maximum: budget.max_latency_ns.is_some(),
    };
    let mut found = Findings::default();
    let causes = causes::Causes::of(&pair, &mut found);
    outliers::check(&pair, &causes, &mut found);
    distribution::compare(&pair, &causes, &mut found);
    stalls::compare(&pair, &mut found);
    causes.list(&pair, &mut found);
    machine::compare(&pair, &mut found);
    if budget.no_new_cause {
        found.checks.push(causes.check_none_new(&pair));
    }

    let doubts = doubts(&pair);
    if !doubts.is_empty() {
        found.checks.clear();
        for change in &mut found.changes {
            change.regression = false;
        }
    }
    let mut checks = vec![match doubts.as_slice() {
        [] => {
            Check::new("usable", Outcome::Pass, "both runs are complete, long enough and measure the same thing".into())
        }
        _ => Check::new("usable", Outcome::Inconclusive, doubts.join("; ")),
    }];
    checks.append(&mut found.checks);
    checks.extend(gate::limits(new, budget));
    found.notes.extend(notes(&pair));

    let outcome = Outcome::of(&checks);
    let mut grave = checks.iter().filter(|check| check.outcome == outcome);
    let first = grave.clone().next().unwrap_or(&checks[0]);
    let mut cause = None;
    let (verdict, summary) = match outcome {
        Outcome::Fail => {
            let culprit = |check: &Check| match check.name {
                stalls::CHECK => stalls::culprit(&pair),
                name => causes.culprit(&pair, name),
            };
            let suspect = |check: &Check| machine::suspect(&pair, check.name);
            let deciding = grave.find(|check| culprit(check).or(suspect(check)).is_some()).unwrap_or(first);
            cause = culprit(deciding);
            let from = match (&cause, suspect(deciding)) {
                (Some(cause), _) => format!(" from {cause}"),
                (None, Some(source)) => format!(", probably from {source}"),
                (None, None) => String::new(),
            };
            let worst = worst_tick(&pair, &causes, cause.as_deref()).unwrap_or_default();
            (Verdict::Regression, format!("Regression{from}: {}.{worst}", deciding.message))
        }
        Outcome::Inconclusive => (Verdict::Inconclusive, format!("Inconclusive: {}.", first.message)),
        Outcome::Pass => {
            let newcomer = causes.mention_newcomer(&pair).unwrap_or_default();
            let stall = stalls::mention(&pair).unwrap_or_default();
            (Verdict::Pass, format!("Pass: {}.{newcomer}{stall}", passing(&pair, &causes)))
        }
    };
    if outcome == Outcome::Fail && cause.is_none() {
        found.notes.push(why_no_cause(&pair));
    }
    Diff {
        verdict,
        summary,
        cause,
        threshold_ns: pair.threshold_ns,
        checks,
        changes: found.changes,
        notes: found.notes,
        grown_causes: causes.grown_identities(&pair),
    }
}

/// The threshold that `base` sets for a comparison.
pub fn threshold(base: &Run) -> i64 {
    base.vm().map(|vm| vm.threshold_ns).filter(|&ns| ns > 0).unwrap_or(DEFAULT_THRESHOLD_NS)
}

/// Why the pair can give no pass, and no regression but a broken budget.
fn doubts(&Pair { base, new, .. }: &Pair) -> Vec<String> {
    let side =
        |label: &str, run| gate::doubts(run).into_iter().map(|doubt| format!("{label}: {doubt}")).collect::<Vec<_>>();
    let mut doubts = [side("BASE", base), side("NEW", new)].concat();
    let stated = base.measures != Measure::Unstated && new.measures != Measure::Unstated;
    let series = |run: &Run| run.series.as_deref().map(without_numbers);
    if stated && base.measures != new.measures {
        let (base, new) = (base.measures.describe(), new.measures.describe());
        doubts.push(format!("BASE measures {base} and NEW measures {new}; record both in the same way"));
    } else if stated && base.tool == new.tool && series(base) != series(new) {
        let [base, new] = [base, new].map(|run| run.series.as_deref().unwrap_or("no series"));
        doubts.push(format!("BASE measures {base} and NEW measures {new}; choose one with --task or --series"));
    }
    let has_gravity = |run: &Run| run.vm()?.headline()?.includes_gravity;
    if let Some((in_base, _)) = has_gravity(base).zip(has_gravity(new)).filter(|(base, new)| base != new) {
        let (with, without) = if in_base { ("BASE", "NEW") } else { ("NEW", "BASE") };
        doubts.push(format!(
            "the latencies of {with} include Xenomai's gravity and those of {without} do not; start the tester after the recording in both"
        ));
    }
    doubts
}

fn notes(&Pair { base, new, .. }: &Pair) -> Vec<String> {
    let mut notes = Vec::new();
    let noun = new.noun();
    if base.tool != new.tool {
        notes.push(format!(
            "BASE is from {} and NEW from {}, which may end a tick at different points",
            base.tool, new.tool
        ));
    }
    if let (Some(base_vm), Some(new_vm)) = (base.vm(), new.vm()) {
        if without_numbers(&base_vm.name) != without_numbers(&new_vm.name) {
            notes.push(format!("BASE is the guest {} and NEW is {}", base_vm.name, new_vm.name));
        }
        let spacing = |run: &Run| run.vm()?.headline_duration_ns().checked_div(run.count? as i64).filter(|&ns| ns > 0);
        if let Some((base, new)) = spacing(base).zip(spacing(new)).filter(|&(a, b)| a.max(b) > 2 * a.min(b)) {
            let [base, new] = [base, new].map(duration);
            notes.push(format!("BASE has one {noun} every {base} and NEW every {new}, so they may be different tests"));
        }
    }
    notes.extend(
        base.notes
            .iter()
            .map(|note| format!("{}: {note}", if new.notes.contains(note) { "both runs" } else { "BASE" })),
    );
    notes.extend(new.notes.iter().filter(|note| !base.notes.contains(note)).map(|note| format!("NEW: {note}")));
    notes
}

/// A sentence on a maximum that grew through another cause than the one that is `named`.
fn worst_tick(pair: &Pair, causes: &causes::Causes, named: Option<&str>) -> Option<String> {
    let (base, new) = (pair.base.max_ns?, pair.new.max_ns?);
    let cause = causes.culprit(pair, "max_latency").filter(|cause| Some(cause.as_str()) != named)?;
    (new as f64 > base as f64 * pair.factor)
        .then(|| format!(" The maximum rose from {} to {}, through {cause}.", duration(base), duration(new)))
}

/// A pass still tells of a worse maximum, which is what a real-time user looks at first.
fn passing(pair: &Pair, causes: &causes::Causes) -> String {
    let Some((base, new)) = pair.base.max_ns.zip(pair.new.max_ns) else { return "no regression".into() };
    let span = format!("from {} to {}", duration(base), duration(new));
    match new {
        _ if new > 2 * base && !pair.limits_maximum => {
            format!("no regression beyond noise, but the maximum rose {span}; measure for longer, or set --max-latency")
        }
        _ if new == base => format!("no regression; the maximum is {} in both runs", duration(new)),
        _ => match causes.gone(pair) {
            Some(cause) if base as f64 > new as f64 * pair.factor => {
                format!("no regression; the maximum fell {span}, and {cause} no longer makes spikes")
            }
            _ => format!("no regression; the maximum went {span}"),
        },
    }
}

fn why_no_cause(pair: &Pair) -> String {
    match (pair.base.vm(), pair.new.vm()) {
        (_, Some(_)) => format!(
            "only delays over the threshold of {} get a cause; compare the traces with a lower --threshold to see a cause",
            duration(pair.threshold_ns)
        ),
        (_, None) => "a log holds no causes; record the run with `kvmlat record` to see one".into(),
    }
}
