//! Budgets, and whether one run keeps to them.
//!
//! One late sample breaks a budget on the maximum however poor the run is. Keeping to a budget
//! needs a run that is long enough and whole.

use kvmlat_model::report::Series;
use kvmlat_units::{counted, duration, parse_duration};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use crate::logs::{Figure, Measure, Run, rank};

/// A run with fewer ticks decides nothing.
pub const FEWEST_TICKS: u64 = 100;

/// The limits that a run must keep to. Its serialised form is the budget file.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Budget {
    /// No tick may be later than this.
    #[serde(rename = "max_latency", alias = "max-latency", deserialize_with = "deserialize_duration")]
    pub max_latency_ns: Option<i64>,
    /// The limit on the median.
    #[serde(rename = "max_p50", alias = "max-p50", deserialize_with = "deserialize_duration")]
    pub max_p50_ns: Option<i64>,
    /// The limit on the 99th percentile.
    #[serde(rename = "max_p99", alias = "max-p99", deserialize_with = "deserialize_duration")]
    pub max_p99_ns: Option<i64>,
    /// The limit on the 99.9th percentile.
    #[serde(rename = "max_p999", alias = "max-p999", deserialize_with = "deserialize_duration")]
    pub max_p999_ns: Option<i64>,
    /// In a diff, whether a single spike from a cause that the baseline lacks fails.
    #[serde(alias = "no-new-cause")]
    pub no_new_cause: bool,
    /// In a diff, the growth in percent that is too small to matter.
    #[serde(deserialize_with = "percentage")]
    pub tolerance: Option<u32>,
}

/// `25`, or `"25%"` as the flag takes it.
fn percentage<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u32>, D::Error> {
    let percent = match toml::Value::deserialize(deserializer)? {
        toml::Value::Integer(number) => number.try_into().ok(),
        toml::Value::String(text) => text.trim_end_matches('%').parse().ok(),
        _ => None,
    };
    percent.map(Some).ok_or_else(|| D::Error::custom("write a whole percentage, such as 25"))
}

fn deserialize_duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<i64>, D::Error> {
    let text = String::deserialize(deserializer)
        .map_err(|_| D::Error::custom("write a number and a unit in quotes, such as \"50us\""))?;
    parse_duration(&text).map(Some).map_err(D::Error::custom)
}

impl Budget {
    /// Reads a budget file. The error names the line. An unknown key is an error, since a limit
    /// that is misspelt would never fail.
    pub fn from_toml(text: &str) -> Result<Self, String> {
        toml::from_str(text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or("");
            format!("line {}: {}", before.matches('\n').count() + 1, error.message())
        })
    }

    /// Whether it sets a limit that a single run can be held to.
    pub fn limits_latency(&self) -> bool {
        [self.max_latency_ns, self.max_p50_ns, self.max_p99_ns, self.max_p999_ns].iter().any(Option::is_some)
    }
}

/// How a check, or a whole gate, came out. The gravest is the greatest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The condition holds.
    Pass,
    /// The data cannot say.
    Inconclusive,
    /// The condition is broken.
    Fail,
}

impl Outcome {
    /// The name used in JSON and in tables.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Inconclusive => "inconclusive",
            Self::Fail => "fail",
        }
    }

    /// The gravest outcome of `checks`.
    pub fn of(checks: &[Check]) -> Self {
        checks.iter().map(|check| check.outcome).max().unwrap_or(Self::Pass)
    }
}

/// One condition of a gate.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// The condition, under a name that is the same in every run.
    pub name: &'static str,
    /// How it came out.
    pub outcome: Outcome,
    /// The evidence, as a clause.
    pub message: String,
}

impl Check {
    pub(crate) fn new(name: &'static str, outcome: Outcome, message: String) -> Self {
        Self { name, outcome, message }
    }
}

/// Holds one run to a budget: a check for each limit, and one if the run is too poor to pass.
pub fn check(run: &Run, budget: &Budget) -> Vec<Check> {
    let mut checks = limits(run, budget);
    let doubts = doubts(run);
    if !checks.is_empty() && !doubts.is_empty() {
        checks.insert(0, Check::new("usable", Outcome::Inconclusive, doubts.join("; ")));
    }
    checks
}

/// Why `run` can pass no gate.
pub(crate) fn doubts(run: &Run) -> Vec<String> {
    let mut doubts: Vec<_> = run.flaws.iter().map(|flaw| flaw.trim_end_matches('.').to_owned()).collect();
    match run.count {
        // Hardware detectors count stalls, of which a good run has none.
        _ if run.measures == Measure::Hardware || run.watches_continuously => {}
        Some(count) if count < FEWEST_TICKS => {
            let ticks = counted(count, run.noun());
            doubts.push(format!("it has {ticks}, and a gate needs {FEWEST_TICKS}; measure for longer"));
        }
        None if doubts.is_empty() && (run.maxima.len() as u64) < FEWEST_TICKS => {
            doubts.push(format!("it does not say how many {}s it has; save the whole output", run.noun()));
        }
        _ => {}
    }
    doubts
}

/// A check for each limit that is set.
pub(crate) fn limits(run: &Run, budget: &Budget) -> Vec<Check> {
    let sound = doubts(run).is_empty();
    let mut checks = Vec::new();
    if let Some(limit) = budget.max_latency_ns {
        let check = maximum(run, limit);
        checks.push(if sound || check.outcome == Outcome::Fail {
            check
        } else {
            undecided(check.name, "the maximum", limit)
        });
    }
    for (name, what, limit, value, per_mille) in [
        ("max_p50", "the median", budget.max_p50_ns, run.p50_ns, 500),
        ("max_p99", "p99", budget.max_p99_ns, run.p99_ns, 990),
        ("max_p999", "p99.9", budget.max_p999_ns, run.p999_ns, 999),
    ] {
        let Some(limit) = limit else { continue };
        let percentile = Percentile { name, what, value, per_mille };
        checks.push(if sound { percentile.check(run, limit) } else { undecided(name, what, limit) });
    }
    checks
}

fn maximum(run: &Run, limit: i64) -> Check {
    let check = limit_check("max_latency", "the maximum", limit, run.reached_ns(), run.max_ns.or(run.below_ns));
    if let Some((series, ns)) = run.worst_beside.filter(|&(_, ns)| ns > limit && check.outcome != Outcome::Fail) {
        let worst = format!("the worst {}", series.facts().noun);
        let check = limit_check(check.name, &worst, limit, Some(ns), Some(ns));
        let remark = if series == Series::Stall { "; a deadline at that moment would have been late" } else { "" };
        return Check { message: check.message + remark, ..check };
    }
    if check.outcome == Outcome::Pass && run.could_hide_ns > limit {
        let [hidden, limit] = [run.could_hide_ns, limit].map(duration);
        let message = format!(
            "every measured {} is within the budget of {limit}, but the trace cannot rule out a delay of {hidden}",
            run.noun()
        );
        return Check::new(check.name, Outcome::Inconclusive, message);
    }
    // The exposure is an estimate, so it fails no gate. A pass must still not hide it.
    let exposure = run.vm().and_then(|vm| vm.exposure.as_ref());
    if let Some(exposure) = exposure.filter(|exposure| exposure.ns > limit && check.outcome == Outcome::Pass) {
        let remark = format!("; but a deadline at the worst moment would have taken about {}", duration(exposure.ns));
        return Check { message: check.message + &remark, ..check };
    }
    check
}

/// One percentile of a run's measured ticks.
struct Percentile {
    name: &'static str,
    what: &'static str,
    value: Option<i64>,
    per_mille: u64,
}

impl Percentile {
    /// A missed period is a late tick: as late as the worst, and at least a period. A tick that was
    /// not measured may have been one.
    fn check(&self, run: &Run, limit: i64) -> Check {
        let missed_ns = run.period_ns.map_or(i64::MAX, |period| period.max(run.max_ns.unwrap_or(i64::MAX)));
        let missed = if missed_ns > limit { run.overruns.unwrap_or(0) } else { 0 };
        let in_doubt = if run.could_hide_ns > limit { run.unmeasurable } else { 0 };
        let Some((least, _)) = self.bounds(run, missed) else {
            let periods = kvmlat_units::count(run.count.unwrap_or(0).saturating_add(missed));
            let (what, limit, missed) = (self.what, duration(limit), kvmlat_units::count(missed));
            let message =
                format!("{what} is over the budget of {limit}, since {missed} of {periods} periods were missed");
            return Check::new(self.name, Outcome::Fail, message);
        };
        let most = self.bounds(run, missed.saturating_add(in_doubt)).and_then(|(_, most)| most);
        let what = match missed {
            0 => self.what.into(),
            _ => format!("{}, counting {},", self.what, counted(missed, "missed period")),
        };
        limit_check(self.name, &what, limit, least, most)
    }

    /// The least and the most that it is with `late` more ticks beyond all others. `None` if it is among those.
    fn bounds(&self, run: &Run, late: u64) -> Option<(Option<i64>, Option<i64>)> {
        let exact = if run.estimates.contains(&Figure::Percentiles) { None } else { self.value };
        let least = exact.or(run.bin_at(self.per_mille).map(|bin| bin.0));
        let Some(count) = run.count else {
            let most = if late == 0 { self.value.or(run.max_ns) } else { None };
            return Some((least, most));
        };
        let wanted = rank(count.saturating_add(late), self.per_mille);
        if wanted == rank(count, self.per_mille) {
            return Some((least, self.value.or(run.max_ns)));
        }
        let bin = run.bin_of_rank(wanted);
        let most = bin.and_then(|bin| run.edge_of(bin)).or(run.max_ns);
        (wanted <= count).then_some((least.max(bin.map(|bin| bin.0)), most))
    }
}

fn undecided(name: &'static str, what: &str, limit: i64) -> Check {
    let message = format!("this run cannot show whether {what} is within the budget of {}", duration(limit));
    Check::new(name, Outcome::Inconclusive, message)
}

/// Judges a figure that is known to lie from `least` to `most`.
fn limit_check(name: &'static str, what: &str, limit: i64, least: Option<i64>, most: Option<i64>) -> Check {
    let (outcome, ns, bound, side) = match (least, most) {
        (Some(ns), _) if ns > limit => (Outcome::Fail, ns, "at least ", "over"),
        (_, Some(ns)) if ns <= limit => (Outcome::Pass, ns, "at most ", "within"),
        _ => return undecided(name, what, limit),
    };
    // Rounding must not make a figure look equal to the limit that it breaks.
    let close = ns > limit && ns.abs_diff(limit) < limit.unsigned_abs() / 100;
    let [ns, limit] = [ns, limit]
        .map(|ns| if close { format!("{} ns", kvmlat_units::count(ns.unsigned_abs())) } else { duration(ns) });
    let bound = if least == most { "" } else { bound };
    Check::new(name, outcome, format!("{what} is {bound}{ns}, {side} the budget of {limit}"))
}
