//! Whether a step has helped.

use kvmlat_compare::diff::{self, diff};
use kvmlat_compare::gate::{Budget, Outcome};
use kvmlat_compare::logs::Run;
use kvmlat_model::report::Cause;

/// What came of a step, with the reason in words.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    /// It gained beyond noise, and stays for the next steps.
    Kept(String),
    /// It gained nothing by itself, and stays while the steps that need it are tried. No search finishes with this verdict.
    OnTrial(String),
    /// It was taken back.
    Rejected(String),
}

/// A step against `cause` has helped if `diff` passes it, and would call it a regression to take it back.
///
/// One cause among many can go without moving any figure by the tolerance. So it is also enough that its own spikes
/// fell beyond noise, if most of them did not just get another cause.
pub fn judge(before: &Run, after: &Run, cause: &Cause) -> Verdict {
    let forward = diff(before, after, None, &Budget::default());
    if forward.verdict != diff::Verdict::Pass {
        return Verdict::Rejected(forward.summary);
    }
    let back = diff(after, before, None, &Budget::default());
    let identity = cause.identity().lasting();
    let [own_before, own_after] =
        [before, after].map(|run| spikes(run, |other| other.identity().lasting() == identity));
    let [all_before, all_after] = [before, after].map(|run| spikes(run, |other| !other.recorder));
    let fall = |from: u64, to: u64| from as f64 / ticks(before) - to as f64 / ticks(after);
    let counts = format!("The cause's spikes went from {own_before} to {own_after}");
    if back.grown_causes.contains(&identity) && fall(all_before, all_after) > fall(own_before, own_after) / 2.0 {
        return Verdict::Kept(format!("{counts}, which is more than chance."));
    }
    match back.checks.iter().find(|check| check.outcome == Outcome::Fail) {
        Some(check) => Verdict::Kept(format!("{counts}. Without the step, {}.", check.message)),
        None if own_after == 0 && !back.grown_causes.contains(&identity) => {
            Verdict::Rejected(format!("{counts}, which is too few to tell from chance; measure for longer."))
        }
        None => Verdict::Rejected(format!("{counts}, and no figure improved by more than chance.")),
    }
}

fn spikes(run: &Run, counts: impl Fn(&Cause) -> bool) -> u64 {
    let causes = run.vm().map_or(&[][..], |vm| vm.host_view.as_ref().map_or(&vm.causes, |view| &view.causes));
    causes.iter().filter(|cause| counts(cause)).map(|cause| cause.spikes).sum()
}

fn ticks(run: &Run) -> f64 {
    run.count.unwrap_or(1).max(1) as f64
}

/// Why no step could be judged against `run`, if so.
pub fn doubt(run: &Run) -> Option<String> {
    let checks = diff(run, run, None, &Budget::default()).checks;
    let usable = checks.into_iter().find(|check| check.name == "usable" && check.outcome != Outcome::Pass)?;
    // Both sides are the same run, so the first says it all.
    let first = usable.message.split("; NEW: ").next()?;
    Some(first.replace("BASE: ", ""))
}
