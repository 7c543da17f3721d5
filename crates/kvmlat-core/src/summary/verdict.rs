//! The answer, in one or two sentences.

use crate::report::{Cause, Kind, Latency, Series, Vm};
use crate::units::{count, counted, duration, percent};

/// `incomplete` says that the worst tick may be missing from the figures.
pub(super) fn of(vm: &Vm, incomplete: bool) -> String {
    let Some(headline) = vm.headline() else { return without_ticks(vm) };
    let (ticks, threshold, worst) = (ticks(headline), duration(vm.threshold_ns), duration(headline.max_ns));
    let first = match headline.over_threshold {
        0 => format!("None of {ticks} was over {threshold} late; the worst was {worst}."),
        1 => format!("1 of {ticks} was over {threshold} late, by {worst}."),
        spikes => format!("{} of {ticks} were over {threshold} late, the worst by {worst}.", count(spikes)),
    };
    let from_host = vm.host_view.as_ref().and_then(|view| blame(&view.causes));
    let second = match (blame(&vm.causes), from_host) {
        (_, Some(blame)) => format!(" Host and guest could not be merged; by the host's trace alone, {blame}."),
        (Some(blame), None) => format!(" {}{}.", blame[..1].to_uppercase(), &blame[1..]),
        (None, None) if incomplete => " But part of the recording is missing, so a later one may be too.".into(),
        (None, None) => String::new(),
    };
    first + &second
}

fn ticks(headline: &Latency) -> String {
    match (headline.series, &headline.task) {
        (Series::Thread, Some(task)) => format!("{} of {task}", counted(headline.count, "wake-up")),
        (Series::Entry, _) => format!("{} (as far as the host can see)", counted(headline.count, "tick")),
        _ => counted(headline.count, "timer interrupt"),
    }
}

/// A clause on the leading cause, and on the next if that is not far behind.
fn blame(causes: &[Cause]) -> Option<String> {
    let total = causes.iter().fold(0, |total: i64, cause| total.saturating_add(cause.total_ns));
    let (first, second) = (causes.first()?, causes.get(1).filter(|second| second.total_ns > total / 4));
    let share = |cause: &Cause| percent(cause.total_ns, total);
    let what = |cause: &Cause| {
        // A detail is worth naming only if it holds for most of the cause's time.
        let mostly = cause.splits.first().is_none_or(|split| split.ns > cause.total_ns / 2);
        cause.kind.describe(&cause.name, cause.detail.as_deref().filter(|_| mostly))
    };
    let lead = match first.kind {
        Kind::Unknown => format!("the trace cannot explain {} of the delay ({})", share(first), first.name),
        _ => format!("{} of the delay was {}", share(first), what(first)),
    };
    Some(match second {
        Some(second) => format!("{lead}, and {} was {}", share(second), what(second)),
        None => lead,
    })
}

fn without_ticks(vm: &Vm) -> String {
    let exits = counted(vm.exits.iter().map(|exit| exit.count).sum(), "exit");
    match (vm.longest_exits.first(), vm.exits.first()) {
        (Some(longest), _) => format!(
            "No timer tick can be measured in this trace. Of {exits}, the longest that was not idle is {} at {}, which is not a tick's latency{}.",
            longest.reason,
            duration(longest.duration_ns),
            if vm.exit_maxima_unreliable { " and may span a hole in the trace" } else { "" },
        ),
        (None, Some(commonest)) => format!(
            "No timer tick can be measured in this trace. It shows {exits}, most often {}; a count says nothing about latency.",
            commonest.reason
        ),
        (None, None) => "No timer tick can be measured in this trace, and it shows no exits.".into(),
    }
}
