//! Causes that are new, gone or grown, and the one to blame for a regression.

use std::collections::BTreeMap;

use kvmlat_model::cause::{Kind, LastingIdentity};
use kvmlat_model::report::{Block, Cause};
use kvmlat_units::{counted, duration};

use super::chance::{self, BEYOND_NOISE, Tally};
use super::pair::{Findings, OUTLIERS, Pair};
use super::{Change, Section, Trend, Unit, Value, tail};
use crate::gate::{Check, Outcome};
use crate::logs::Run;

/// One cause on both sides. Entries of a run that share an identity are merged.
#[derive(Debug, Default)]
struct Matched {
    base: Option<Cause>,
    new: Option<Cause>,
}

/// The causes of both runs.
pub(super) struct Causes {
    matched: Vec<Matched>,
    /// Whether both runs had their causes found in the same way.
    alike: bool,
    /// Whether both were also analysed with the threshold of the diff, so that their counts compare.
    counted_alike: bool,
}

fn describe(cause: &Cause) -> String {
    cause.kind.describe(&cause.name, cause.detail.as_ref())
}

fn merge(sum: &mut Option<Cause>, cause: &Cause) {
    let Some(sum) = sum else { return *sum = Some(cause.clone()) };
    sum.spikes = sum.spikes.saturating_add(cause.spikes);
    sum.total_ns = sum.total_ns.saturating_add(cause.total_ns);
    sum.max_ns = sum.max_ns.max(cause.max_ns);
    sum.block_spikes.resize(sum.block_spikes.len().max(cause.block_spikes.len()), 0);
    sum.block_spikes.iter_mut().zip(&cause.block_spikes).for_each(|(sum, &spikes)| *sum = sum.saturating_add(spikes));
    sum.worst_ns.extend(&cause.worst_ns);
    sum.worst_ns.sort_unstable_by(|a, b| b.cmp(a));
}

fn per_tick(amount: f64, run: &Run) -> f64 {
    amount / run.count.unwrap_or(1).max(1) as f64
}

/// A cause's spikes among a run's ticks, if the report says in which blocks they fell.
fn tally(cause: Option<&Cause>, run: &Run) -> Option<Tally> {
    let (total, spikes) = cause.map_or((0, &[][..]), |cause| (cause.spikes, &cause.block_spikes));
    let block = |(at, block): (usize, &Block)| Block(block.0, spikes.get(at).copied().unwrap_or(0), 0, 0);
    let tally = Tally::of_blocks(&run.vm()?.blocks.iter().enumerate().map(block).collect::<Vec<_>>());
    (tally.late == total as f64).then_some(tally)
}

impl Matched {
    fn spikes(&self) -> [f64; 2] {
        [&self.base, &self.new].map(|side| side.as_ref().map_or(0.0, |cause| cause.spikes as f64))
    }

    /// By how much its time per tick grew.
    fn growth(&self, pair: &Pair) -> f64 {
        let time = |side: &Option<Cause>, run| side.as_ref().map_or(0.0, |cause| per_tick(cause.total_ns as f64, run));
        time(&self.new, pair.new) - time(&self.base, pair.base)
    }

    /// How many of its worst spikes in the new run are later than `ns`.
    fn later_than(&self, ns: i64) -> usize {
        self.new.iter().flat_map(|cause| &cause.worst_ns).filter(|&&worst| worst > ns).count()
    }
}

impl Causes {
    pub fn of(pair: &Pair, found: &mut Findings) -> Self {
        let mut matched: BTreeMap<LastingIdentity, Matched> = BTreeMap::new();
        let vms = [pair.base.vm(), pair.new.vm()];
        for (side, vm) in vms.iter().enumerate() {
            for cause in vm.iter().flat_map(|vm| &vm.causes).filter(|cause| !cause.recorder) {
                let entry = matched.entry(cause.identity().lasting()).or_default();
                merge(if side == 0 { &mut entry.base } else { &mut entry.new }, cause);
            }
        }
        let mut matched: Vec<_> = matched.into_values().collect();
        matched.sort_by(|a, b| b.growth(pair).total_cmp(&a.growth(pair)));

        let [Some(base), Some(new)] = vms else { return Self { matched, alike: false, counted_alike: false } };
        let alike = base.merged == new.merged;
        if !alike {
            found
                .notes
                .push("only one run has merged host and guest traces, so their causes cannot be compared".into());
        }
        for (label, vm) in
            [("BASE", base), ("NEW", new)].into_iter().filter(|(_, vm)| vm.threshold_ns != pair.threshold_ns)
        {
            found.notes.push(format!(
                "{label} was saved with a threshold of {}, so its spikes are recounted from its histogram, and its causes \
                 are not compared; to compare them, save it with --threshold {}ns",
                duration(vm.threshold_ns),
                pair.threshold_ns
            ));
        }
        let counted_alike = alike && [base, new].iter().all(|vm| vm.threshold_ns == pair.threshold_ns);
        Self { matched, alike, counted_alike }
    }

    /// The causes that the baseline lacks and that make three spikes over twice its maximum.
    fn outliers(&self, pair: &Pair) -> impl Iterator<Item = &Matched> {
        let bar = pair.base.max_ns.filter(|_| self.alike).map_or(i64::MAX, |max| 2 * max);
        self.matched.iter().filter(move |cause| cause.base.is_none() && cause.later_than(bar) >= OUTLIERS)
    }

    /// The one of those that grew most.
    pub fn new_outlier(&self, pair: &Pair) -> Option<&Cause> {
        self.outliers(pair).next()?.new.as_ref()
    }

    /// The cause of the baseline's worst tick, if it leads no spike of the new run.
    pub fn gone(&self, pair: &Pair) -> Option<String> {
        let was_worst = |cause: &&Cause| cause.worst_ns.first() == pair.base.max_ns.as_ref();
        let absent = self.matched.iter().filter(|cause| self.counted_alike && cause.spikes()[1] == 0.0);
        absent.filter_map(|cause| cause.base.as_ref()).find(was_worst).map(describe)
    }

    /// The causes whose own spike rate grew beyond noise.
    fn grown(&self, pair: &Pair) -> impl Iterator<Item = &Matched> {
        let tested = self.matched.iter().filter(|cause| cause.spikes() != [0.0; 2]).count();
        // Bonferroni's correction, by the normal tail's leading term.
        let bar = (BEYOND_NOISE.powi(2) + 2.0 * (tested.max(1) as f64).ln()).sqrt();
        self.matched.iter().filter(move |cause| {
            let tallies = tally(cause.base.as_ref(), pair.base).zip(tally(cause.new.as_ref(), pair.new));
            self.counted_alike && tallies.is_some_and(|(base, new)| chance::deviate(base, new) >= bar)
        })
    }

    /// The identities of those.
    pub fn grown_identities(&self, pair: &Pair) -> Vec<LastingIdentity> {
        self.grown(pair).filter_map(|cause| Some(cause.new.as_ref()?.identity().lasting())).collect()
    }

    /// Whether any one cause's spike rate grew beyond noise.
    pub fn any_grew(&self, pair: &Pair) -> bool {
        self.grown(pair).next().is_some()
    }

    /// The worst cause that the baseline lacks. What the trace cannot explain is no cause.
    fn newcomer(&self, pair: &Pair) -> Option<&Matched> {
        let named = |cause: &Matched| cause.new.as_ref().is_some_and(|cause| cause.kind != Kind::Unknown);
        self.matched
            .iter()
            .find(|cause| cause.base.is_none() && named(cause) && cause.later_than(pair.threshold_ns) > 0)
    }

    /// A sentence on that cause, for a verdict that it does not decide.
    pub fn mention_newcomer(&self, pair: &Pair) -> Option<String> {
        let cause = self.newcomer(pair).filter(|_| self.counted_alike)?.new.as_ref()?;
        let spikes = counted(cause.spikes, "spike");
        Some(format!(" A new cause, {}, made {spikes}; --no-new-cause fails on that.", describe(cause)))
    }

    pub fn check_none_new(&self, pair: &Pair) -> Check {
        let billed = |run: &Run| {
            run.vm().is_some_and(|vm| vm.threshold_ns <= pair.threshold_ns || run.max_ns <= Some(pair.threshold_ns))
        };
        let unexplained = |cause: &Matched| cause.base.is_none() && cause.later_than(pair.threshold_ns) > 0;
        let (outcome, message) = match self.newcomer(pair).and_then(|cause| cause.new.as_ref()) {
            _ if !self.alike || !billed(pair.base) || !billed(pair.new) => (
                Outcome::Inconclusive,
                "looking for new causes needs two traces or reports made in the same way".into(),
            ),
            Some(cause) => {
                (Outcome::Fail, format!("a cause that the baseline lacks made {}", counted(cause.spikes, "spike")))
            }
            None if self.matched.iter().any(unexplained) => (
                Outcome::Inconclusive,
                "NEW has spikes for which its trace shows no cause; `kvmlat report` says what to record".into(),
            ),
            None => (Outcome::Pass, "every cause is also in the baseline".into()),
        };
        Check::new("no_new_cause", outcome, message)
    }

    /// The cause behind the failure of the check `name`.
    pub fn culprit(&self, pair: &Pair, name: &str) -> Option<String> {
        self.blame(pair, name)?.new.as_ref().map(describe)
    }

    fn blame(&self, pair: &Pair, name: &str) -> Option<&Matched> {
        let worst =
            || self.matched.iter().find(|cause| pair.new.max_ns.is_some_and(|max| cause.later_than(max - 1) > 0));
        // Causes explain only spikes, so they say nothing of a percentile below the threshold.
        let among_spikes = |value: Option<i64>| value > pair.new.vm().map(|vm| vm.threshold_ns);
        let grew_most = || self.matched.iter().find(|cause| cause.spikes()[1] > 0.0 && cause.growth(pair) > 0.0);
        let largest = || {
            self.matched
                .iter()
                .filter(|cause| cause.spikes()[1] > 0.0)
                .max_by_key(|cause| cause.new.as_ref().map(|cause| cause.total_ns))
        };
        match name {
            "outliers" => self.outliers(pair).next().or_else(worst),
            "no_new_cause" => self.newcomer(pair),
            "max_latency" => worst(),
            "spike rate" => {
                let added =
                    |cause: &&Matched| per_tick(cause.spikes()[1], pair.new) - per_tick(cause.spikes()[0], pair.base);
                self.matched.iter().max_by(|a, b| added(a).total_cmp(&added(b))).filter(|cause| added(cause) > 0.0)
            }
            "p50" | "max_p50" if among_spikes(pair.new.p50_ns) => grew_most().or_else(largest),
            "p99" | "max_p99" if among_spikes(pair.new.p99_ns) => grew_most().or_else(largest),
            "p99.9" | "max_p999" if among_spikes(pair.new.p999_ns) => grew_most().or_else(largest),
            "tail" if among_spikes(tail::tail_ns(pair)) => grew_most().or_else(largest),
            _ => None,
        }
    }

    /// Adds a row for each cause that leads a spike, the one that grew most first.
    pub fn list(&self, pair: &Pair, found: &mut Findings) {
        let failed: Vec<_> =
            found.checks.iter().filter(|check| check.outcome == Outcome::Fail).map(|check| check.name).collect();
        let mut blamed: Vec<_> = failed.iter().filter_map(|name| self.blame(pair, name)).collect();
        blamed.extend(self.outliers(pair));
        if failed.contains(&"spike rate") {
            blamed.extend(self.grown(pair));
        }
        for cause in self.matched.iter().filter(|cause| cause.spikes() != [0.0; 2]) {
            let Some(shown) = cause.new.as_ref().filter(|new| new.spikes > 0).or(cause.base.as_ref()) else { continue };
            let rate = |side: usize, run: &Run| run.vm().map(|_| Value::Rate(per_tick(cause.spikes()[side], run)));
            let mut change = Change::new(
                Section::Cause,
                &describe(shown),
                Unit::PerTick,
                [rate(0, pair.base), rate(1, pair.new)],
                pair.factor,
            );
            change.trend = match change.trend {
                Trend::New if self.alike && cause.base.is_none() && cause.later_than(pair.threshold_ns) > 0 => {
                    Trend::New
                }
                _ if !self.counted_alike => Trend::Unknown,
                Trend::New if cause.base.is_some() => Trend::Grown,
                trend => trend,
            };
            change.max_ns = Some(shown.max_ns);
            change.regression = blamed.iter().any(|&blamed| std::ptr::eq(blamed, cause));
            found.changes.push(change);
        }
    }
}
