//! The stalls beside a headline of ticks. A few ticks meet them by chance, so they can grow while the ticks do not.

use kvmlat_model::report::{Latency, Series, Vm};
use kvmlat_units::{counted, duration};

use super::chance::{self, BEYOND_NOISE, STRETCHES, Tally};
use super::change::{Change, Section, Unit, Value};
use super::pair::{Findings, HUGE, OUTLIERS, Pair};
use crate::gate::{Check, Outcome};
use crate::logs::Run;

/// The name of the check.
pub(super) const CHECK: &str = "stalls";
/// A baseline does not say when its stalls were. Exits in a burst are one stall already, so few come together.
const DISPERSION: f64 = 3.0;
/// At least this many long stalls, at this many times the baseline's rate, never pass.
const MANY: u64 = 10;

/// The stalls of one run.
struct Stalls<'a> {
    vm: &'a Vm,
    figures: &'a Latency,
}

impl<'a> Stalls<'a> {
    /// `None` if the run has no account of stalls, or the user has chosen another series.
    fn of(run: &'a Run) -> Option<Self> {
        let vm = run.vm().filter(|vm| !vm.series_chosen)?;
        Some(Self { vm, figures: vm.beside_headline(Series::Stall)? })
    }

    fn seconds(&self) -> f64 {
        self.vm.headline_duration_ns().max(1) as f64 / 1e9
    }

    fn per_second(&self) -> f64 {
        self.figures.over_threshold as f64 / self.seconds()
    }

    fn in_words(&self) -> String {
        format!("{} in {}", counted(self.figures.over_threshold, "stall"), duration(self.vm.headline_duration_ns()))
    }

    /// The long stalls, among the microseconds in which one could have begun.
    fn tally(&self) -> Tally {
        let late = self.figures.over_threshold as f64;
        Tally { late, ticks: self.seconds() * 1e6, dispersion: DISPERSION, fewest_bursts: None }
    }

    /// How many of the listed stalls are longer than `ns`. Those that lie close together count as one.
    fn bursts_over(&self, ns: i64) -> usize {
        let listed = self.vm.stalls.iter().flat_map(|stalls| &stalls.spikes);
        let mut starts: Vec<_> = listed.filter(|stall| stall.latency_ns > ns).map(|stall| stall.due_ns).collect();
        starts.sort_unstable();
        starts.dedup_by(|later, earlier| {
            later.abs_diff(*earlier) < self.vm.duration_ns.unsigned_abs() / STRETCHES as u64
        });
        starts.len()
    }
}

pub(super) fn compare(pair: &Pair, found: &mut Findings) {
    let Some(new) = Stalls::of(pair.new) else { return };
    let Some(base) = Stalls::of(pair.base) else { return compare_with_ticks(pair, &new, found) };
    let (from, to) = (base.figures.max_ns, new.figures.max_ns);
    if from.max(to) <= pair.threshold_ns {
        return;
    }
    let span = format!("from {} to {}", duration(from), duration(to));
    let mut longest = Change::new(
        Section::Latency,
        "longest stall",
        Unit::Ns,
        [from, to].map(|ns| Some(Value::Whole(ns))),
        pair.factor,
    );
    let bursts = new.bursts_over(pair.threshold_ns.max(from.saturating_mul(2)));
    let needed = OUTLIERS as f64 * (new.seconds() / base.seconds()).max(1.0);
    longest.regression = to > pair.threshold_ns.max(from.saturating_mul(HUGE)) || bursts as f64 >= needed.round();
    let mut failure = longest.regression.then(|| format!("the longest stall rose {span}"));
    found.changes.push(longest);

    let mut doubt = None;
    if base.vm.threshold_ns == new.vm.threshold_ns {
        let rates = [&base, &new].map(|stalls| Some(Value::Rate(stalls.per_second())));
        let mut rate = Change::new(Section::Latency, "long stalls", Unit::PerSecond, rates, pair.factor);
        rate.regression = new.per_second() > base.per_second() * pair.factor
            && chance::deviate(base.tally(), new.tally()) >= BEYOND_NOISE;
        let rise = format!(
            "stalls over {} rose from {} to {}",
            duration(new.vm.threshold_ns),
            base.in_words(),
            new.in_words()
        );
        if rate.regression {
            failure.get_or_insert(rise);
        } else if new.figures.over_threshold >= MANY && new.per_second() >= base.per_second() * MANY as f64 {
            doubt = Some(format!("{rise}, which are so few that it may be chance; measure for longer"));
        }
        found.changes.push(rate);
    }
    found.checks.push(match (failure, doubt) {
        (Some(message), _) => Check::new(CHECK, Outcome::Fail, message),
        (None, Some(message)) => Check::new(CHECK, Outcome::Inconclusive, message),
        (None, None) => Check::new(CHECK, Outcome::Pass, format!("the longest stall went {span}")),
    });
}

/// Against a baseline without stalls, one that is far beyond its ticks may be new, or may have been there unseen.
fn compare_with_ticks(pair: &Pair, new: &Stalls<'_>, found: &mut Findings) {
    let Some(worst_tick_ns) = pair.base.max_ns else { return };
    if new.figures.max_ns > pair.threshold_ns.max(worst_tick_ns.saturating_mul(HUGE)) {
        let message = format!(
            "NEW stalled for {}, and BASE does not list its stalls; save it again from a host's trace",
            duration(new.figures.max_ns)
        );
        found.checks.push(Check::new(CHECK, Outcome::Inconclusive, message));
    }
}

/// The cause of the new run's longest stall, if its traces hold that.
pub(super) fn culprit(pair: &Pair) -> Option<String> {
    let part = pair.new.vm()?.stalls.as_ref()?.spikes.first()?.parts.first()?;
    Some(part.kind.describe(&part.name, part.detail.as_ref()))
}

/// A sentence for a pass, on a longest stall that has more than doubled and that no tick shows.
pub(super) fn mention(pair: &Pair) -> Option<String> {
    let (from, new) = (Stalls::of(pair.base)?.figures.max_ns, Stalls::of(pair.new)?);
    let to = new.figures.max_ns;
    (to > new.vm.shown_latency_ns().max(from.saturating_mul(2)))
        .then(|| format!(" But the longest stall rose from {} to {}.", duration(from), duration(to)))
}
