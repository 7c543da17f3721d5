//! The time of one VM that no engine accounts for, and its place in the coverage.

use kvmlat_model::finding::{Finding, Findings};
use kvmlat_model::report::{Gap, GapReason, Latency, Severity, Vm};

use crate::merge::Break;

/// A workload may begin this long after the watch, or after a tenth of a longer run.
const SETTING_UP_NS: i64 = 10_000_000_000;

/// Stretches of time that come in order, and may overlap.
#[derive(Debug, Clone, Copy, Default)]
pub struct Spans {
    count: u64,
    total_ns: i64,
    longest: (i64, i64),
    latest: Option<(i64, i64)>,
}

impl Spans {
    pub fn add(&mut self, from_ns: i64, until_ns: i64) {
        let (start_ns, known_ns) = match self.latest {
            Some((start, end)) if from_ns <= end => (start, end),
            _ => (from_ns, from_ns),
        };
        if until_ns <= known_ns {
            return;
        }
        self.count += u64::from(start_ns == known_ns);
        self.total_ns = self.total_ns.saturating_add(until_ns.saturating_sub(known_ns));
        self.latest = Some((start_ns, until_ns));
        if until_ns.saturating_sub(start_ns) > self.longest.1.saturating_sub(self.longest.0) {
            self.longest = (start_ns, until_ns);
        }
    }

    #[cfg(test)]
    pub fn total_ns(&self) -> i64 {
        self.total_ns
    }

    /// The gap, with its instants moved by `zero_ns`.
    fn gap(&self, reason: GapReason, zero_ns: i64) -> Gap {
        let Self { count, total_ns, longest: (start_ns, end_ns), .. } = *self;
        Gap {
            reason,
            severe: true,
            count,
            total_ns,
            start_ns: start_ns.saturating_add(zero_ns),
            end_ns: end_ns.saturating_add(zero_ns),
            ..Gap::default()
        }
    }
}

/// Times count from the start of the run.
#[derive(Debug, Clone, Default)]
pub struct Unwatched {
    /// The VM was not traced, or its events could not be counted.
    pub untraced: Spans,
    /// The VM was traced, and no tester ran.
    pub unmeasured: Spans,
    /// When the run's headline began. The figures leave out the time before.
    headline_since_ns: i64,
    /// The worst spike of that time, unless it only came before a workload had started.
    dropped_spike_ns: Option<i64>,
}

impl Unwatched {
    /// Notes the break that a part of this span has made.
    pub fn add(&mut self, broken: &Break, (from_ns, until_ns): (i64, i64)) {
        match broken {
            Break::Unmeasured => self.unmeasured.add(from_ns, until_ns),
            Break::Begun { headline, former } => self.begin_headline(headline, former.as_deref(), from_ns),
        }
    }

    /// Notes that `headline` has begun at `since_ns`, perhaps in place of a `former` one.
    fn begin_headline(&mut self, headline: &Latency, former: Option<&Latency>, since_ns: i64) {
        self.headline_since_ns = since_ns;
        let counts =
            |former: &&Latency| former.over_threshold > 0 && (former.task.is_some() || headline.task.is_none());
        self.dropped_spike_ns = self.dropped_spike_ns.max(former.filter(counts).map(|former| former.max_ns));
    }

    /// Keeps a run of `run_ns` from passing if its figures leave out much of its time, or a spike of its workload.
    pub fn account_for_start(&self, vm: &mut Vm, run_ns: i64, findings: &mut Findings) {
        let (ns, spike_ns) = (self.headline_since_ns, self.dropped_spike_ns);
        if ns <= SETTING_UP_NS.max(run_ns / 10) && spike_ns.is_none() {
            return;
        }
        let coverage = vm.coverage.get_or_insert_default();
        coverage.run_ns = coverage.run_ns.max(coverage.run_ns.saturating_add(ns).min(run_ns));
        findings.add_for(&vm.name, Severity::Severe, Finding::LateHeadline { vm: vm.name.clone(), ns, spike_ns });
    }

    /// Puts these times into the coverage of a VM that has been followed for `run_ns`. `zero_ns` is the start of the run.
    pub fn account(&self, vm: &mut Vm, zero_ns: i64, run_ns: i64, findings: &mut Findings) {
        if self.untraced.count == 0 && self.unmeasured.count == 0 {
            return;
        }
        let task = vm.headline().and_then(|headline| headline.task.clone());
        let coverage = vm.coverage.get_or_insert_default();
        let mut own = Findings::default();
        let unmeasured = Gap { task, ..self.unmeasured.gap(GapReason::Unmeasured, zero_ns) };
        for gap in [self.untraced.gap(GapReason::Unwatched, zero_ns), unmeasured] {
            // An engine lists the long pauses that it sees whole.
            let known_ns =
                coverage.gaps.iter().find(|known| known.reason == gap.reason).map_or(0, |known| known.total_ns);
            if gap.total_ns <= known_ns {
                continue;
            }
            let missing_ns = (coverage.run_ns - coverage.vouched_ns).saturating_add(gap.total_ns - known_ns);
            // Time that an engine has not seen is not in its run either.
            coverage.run_ns = coverage.run_ns.max(coverage.vouched_ns.saturating_add(missing_ns).min(run_ns));
            coverage.vouched_ns = coverage.run_ns.saturating_sub(missing_ns).max(0);
            coverage.could_hide_ns = coverage.could_hide_ns.max(gap.end_ns.saturating_sub(gap.start_ns));
            coverage.gaps.retain(|known| known.reason != gap.reason);
            coverage.gaps.push(gap.clone());
            own.add_for(&vm.name, Severity::Severe, Finding::Gap { vm: vm.name.clone(), gap, unmeasurable: 0 });
        }
        findings.merge(own);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_that_overlap_count_once() {
        let mut spans = Spans::default();
        for (from, until) in [(10, 20), (10, 30), (25, 28), (50, 50), (60, 65)] {
            spans.add(from, until);
        }
        assert_eq!((spans.count, spans.total_ns, spans.longest), (2, 25, (10, 30)));
    }

    #[test]
    fn a_new_headline_spoils_a_run_if_it_comes_late_or_hides_a_spike_of_the_workload() {
        const MINUTE: i64 = 60_000_000_000;
        let row = |task: Option<&str>, over_threshold| Latency {
            task: task.map(String::from),
            over_threshold,
            max_ns: 268_000,
            ..Latency::default()
        };
        let messages = |former: Latency, headline: Latency, since_ns| {
            let (mut unwatched, mut findings) = (Unwatched::default(), Findings::default());
            unwatched.begin_headline(&headline, Some(&former), since_ns);
            unwatched.account_for_start(&mut Vm::default(), 60 * MINUTE, &mut findings);
            findings.into_quality().into_iter().map(|finding| finding.message).collect::<String>()
        };
        let tester = || row(Some("cyclictest"), 0);
        assert_eq!(messages(row(None, 3), tester(), MINUTE), "");
        assert_eq!(messages(row(None, 0), row(None, 0), MINUTE), "");
        assert!(messages(row(None, 0), tester(), 50 * MINUTE).contains("leave out the first"));
        assert!(messages(row(Some("poll"), 3), tester(), MINUTE).contains("a spike of 268"));
        assert!(messages(row(None, 3), row(None, 0), MINUTE).contains("a spike of 268"));
    }
}
