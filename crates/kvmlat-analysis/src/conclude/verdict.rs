//! The answer, in a few sentences. Many people read nothing else, so it carries its own caveats.

use std::collections::BTreeSet;

use kvmlat_model::cause::{Kind, Label};
use kvmlat_model::report::{Cause, Latency, SHORTEST_WATCH_NS, Series, Spike, Split, UsualAndTail, Vm};
use kvmlat_units::{count, counted, duration, percent};

/// Fewer ticks than this do not even have a 99th percentile.
const FEW_TICKS: u64 = 100;
/// No time slice is as long as this.
const STARVED_NS: i64 = 20_000_000;

/// `is_incomplete` says that a severe finding concerns this VM.
pub(super) fn of(vm: &Vm, is_incomplete: bool) -> String {
    let Some(headline) = vm.headline() else { return without_ticks(vm) };
    let sentences = [
        doubt(vm, is_incomplete),
        Some(figures(vm, headline)),
        missed_periods(headline),
        explanation(vm, headline),
        edge(vm, headline),
        stalls_beside(vm, headline),
        unsure_stalls(vm, headline),
        exposure(vm),
        starved_task(vm),
        gravity(headline),
    ];
    sentences.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// What the figures cannot vouch for. It comes first, so that nobody stops reading before it.
fn doubt(vm: &Vm, is_incomplete: bool) -> Option<String> {
    let coverage = vm.coverage.as_ref();
    let facts = vm.headline()?.series.facts();
    if is_incomplete {
        let partial = coverage.filter(|coverage| coverage.gaps.iter().any(|gap| gap.severe));
        let partial = partial.filter(|coverage| coverage.vouched_ns < coverage.run_ns - coverage.run_ns / 1_000);
        let share =
            partial.map(|coverage| format!(" It covers {} of the run.", percent(coverage.vouched_ns, coverage.run_ns)));
        return Some(format!(
            "The recording is incomplete, so a worse {} may be missing.{}",
            facts.short_noun,
            share.unwrap_or_default()
        ));
    }
    let hidden_ns = coverage.map(|coverage| coverage.could_hide_ns).filter(|&ns| ns > vm.shown_latency_ns())?;
    Some(if facts.has_deadlines && facts.is_lateness {
        format!("The trace cannot rule out a tick that was {} late.", duration(hidden_ns))
    } else {
        format!("The trace cannot rule out a delay of {}.", duration(hidden_ns))
    })
}

fn figures(vm: &Vm, headline: &Latency) -> String {
    let (ticks, threshold, worst) =
        (ticks(vm, headline), duration(vm.threshold_ns), duration(headline.max_ns) + &whose_worst(vm));
    if let Some(overruns) = overruns(vm, headline) {
        return overruns;
    }
    if !headline.series.facts().is_lateness {
        return match headline.over_threshold {
            0 => format!("None of {ticks} lasted over {threshold}; the longest took {worst}."),
            spikes => format!("{} of {ticks} lasted over {threshold}, the longest {worst}.", count(spikes)),
        };
    }
    match headline.over_threshold {
        0 => format!("None of {ticks} was over {threshold} late; the worst was {worst}."),
        1 => format!("1 of {ticks} was over {threshold} late, by {worst}."),
        spikes => format!("{} of {ticks} were over {threshold} late, the worst by {worst}.", count(spikes)),
    }
}

/// A cycle is meant to take time. What matters is whether it ends within its period.
fn overruns(vm: &Vm, headline: &Latency) -> Option<String> {
    let period_ns = headline.period_ns.filter(|_| headline.series == Series::Cycle)?;
    let (cycles, period) = (ticks(vm, headline), duration(period_ns));
    let (worst, usual) = (duration(headline.max_ns), duration(headline.p50_ns));
    let overran = match headline.over_period? {
        0 => "None".into(),
        overruns => count(overruns),
    };
    Some(format!(
        "{overran} of {cycles} overran the period of {period}. The longest took {worst}, and the usual one {usual}."
    ))
}

/// A flight recording is left out, since it ends soon after a spike because of that spike.
fn edge(vm: &Vm, headline: &Latency) -> Option<String> {
    let is_at_edge = vm.spikes.first()?.at_edge && vm.run_duration_ns.is_none() && headline.over_period != Some(0);
    let sentence = "The worst spike is near the start or end of the recording, so the recorder may have caused it.";
    is_at_edge.then(|| sentence.into())
}

/// The stalls that the headline's worst tick does not show already.
fn stalls_beside(vm: &Vm, headline: &Latency) -> Option<String> {
    let (figures, stalls) = vm.beside_headline(Series::Stall).zip(vm.stalls.as_ref())?;
    let (times, threshold) = (count(figures.over_threshold), duration(vm.threshold_ns));
    let stalled = match figures.over_threshold {
        1 => format!("stalled once for {}", duration(figures.max_ns)),
        _ => format!("stalled {times} times for over {threshold}, the longest {}", duration(figures.max_ns)),
    };
    if figures.max_ns <= vm.shown_latency_ns() {
        return (figures.over_threshold > headline.over_threshold).then(|| format!("In all, the guest {stalled}."));
    }
    let blame = blame(&stalls.causes, stalls.spikes.first()).map(|blame| format!(": {blame}")).unwrap_or_default();
    Some(format!("But the guest {stalled}, and a deadline at that moment would have been late{blame}."))
}

/// What a trace with holes, or a very short one, cannot say about stalls.
fn unsure_stalls(vm: &Vm, headline: &Latency) -> Option<String> {
    let leads = headline.series == Series::Stall;
    let is_named = if leads { headline.over_threshold > 0 } else { vm.stalls.is_some() };
    if is_named && vm.exit_maxima_unreliable {
        return Some("The host's trace has holes, so missing events may look like a long stall.".into());
    }
    (leads && vm.duration_ns < SHORTEST_WATCH_NS)
        .then(|| format!("A trace of {} is too short to judge the system.", duration(vm.duration_ns)))
}

/// What held a halted vCPU's CPU for longer than any tick or stall shows.
fn exposure(vm: &Vm) -> Option<String> {
    let exposure = vm.telling_exposure()?;
    let part = exposure.hold_up.parts.first()?;
    let owner = describe(part.kind, &part.name, part.detail.as_ref(), &part.splits);
    let (estimate, held) = (duration(exposure.ns), duration(part.ns));
    Some(format!(
        "But a deadline at the worst moment would have taken about {estimate} (an estimate): {owner} held the CPU for {held} while the guest was idle."
    ))
}

/// A task that gets no CPU can hang the VMM or the host, however punctual the guest is.
fn starved_task(vm: &Vm) -> Option<String> {
    let task = vm.waiting_tasks.iter().find(|task| task.still_waiting && task.max_ns >= STARVED_NS)?;
    let (name, pid, vcpu, cpu) = (&task.name, task.pid, task.vcpu, task.cpu);
    let waited = duration(task.max_ns);
    Some(format!(
        "Host task {name} (pid {pid}) waited behind vCPU {vcpu} on CPU {cpu} for {waited}, and was not seen to run."
    ))
}

fn missed_periods(headline: &Latency) -> Option<String> {
    match headline.overruns {
        0 => None,
        1 if headline.series == Series::Cycle => Some("1 period was missed.".into()),
        missed if headline.series == Series::Cycle => Some(format!("{} periods were missed.", count(missed))),
        1 => Some("1 more period was skipped completely.".into()),
        missed => Some(format!("{} more periods were skipped completely.", count(missed))),
    }
}

fn explanation(vm: &Vm, headline: &Latency) -> Option<String> {
    if headline.series == Series::Cycle {
        return lost_time(vm);
    }
    let median = vm
        .usual_and_tail
        .as_ref()
        .map(|_| format!("Even the median, {}, is over the threshold. ", duration(headline.p50_ns)));
    let from_host = vm.host_view.as_ref().and_then(|view| blame(&view.causes, view.spikes.first()));
    let apart = vm
        .usual_and_tail
        .as_ref()
        .and_then(|apart| usual_and_tail(apart, headline.series.facts().short_noun, vm.spikes.first()));
    let causes = match (from_host, apart, blame(&vm.causes, vm.spikes.first())) {
        (Some(blame), ..) => format!("Host and guest could not be merged; by the host's trace alone, {blame}."),
        (None, Some(apart), _) => apart,
        (None, None, Some(blame)) => format!("{}{}.", blame[..1].to_uppercase(), &blame[1..]),
        _ if headline.count < FEW_TICKS && matches!(headline.series, Series::Irq | Series::Entry) => {
            "So few ticks are not enough to judge the system: run a latency tester, such as cyclictest, while you record.".into()
        }
        _ if vm.stalls.is_some() => return None,
        _ => late_interrupts(vm)?,
    };
    Some(median.unwrap_or_default() + &causes)
}

/// What the longest cycle spent on the thread's own work, and who took most of the rest.
fn lost_time(vm: &Vm) -> Option<String> {
    let (own, lost): (Vec<_>, Vec<_>) = vm.spikes.first()?.parts.iter().partition(|part| part.name.is_own_work());
    let own = duration(own.iter().map(|part| part.ns).sum());
    let Some(largest) = lost.first() else { return Some("The longest cycle was all the thread's own work.".into()) };
    let lost = duration(lost.iter().map(|part| part.ns).sum());
    let owner = describe(largest.kind, &largest.name, largest.detail.as_ref(), &largest.splits);
    Some(format!(
        "In the longest cycle, {own} was the thread's own work and {lost} was lost, {} of it to {owner}.",
        duration(largest.ns)
    ))
}

/// `None` if there is no tail.
fn usual_and_tail(apart: &UsualAndTail, noun: &str, worst: Option<&Spike>) -> Option<String> {
    let (ticks, from) = (counted(apart.tail_ticks, noun), duration(apart.tail_from_ns));
    let (tail, usual) = (blame(&apart.tail, worst)?, blame(&apart.usual, None)?);
    Some(format!("In the {ticks} over {from}, {tail}. In the usual {noun}, {usual}."))
}

fn gravity(headline: &Latency) -> Option<String> {
    let sentence = "These latencies include Xenomai's gravity (the time by which it sets timers early), because the timer started before the recording.";
    (headline.includes_gravity == Some(true)).then(|| sentence.into())
}

/// A stall can miss every deadline of a thread with a long period, or strike while that thread runs.
fn late_interrupts(vm: &Vm) -> Option<String> {
    let irq = vm.latency.iter().skip(1).find(|series| series.series == Series::Irq && series.over_threshold > 0)?;
    let (late, worst) = (counted(irq.over_threshold, "timer interrupt"), duration(irq.max_ns));
    Some(format!("But {late} came later than that, by up to {worst}, so the thread may just have been lucky."))
}

/// The names of the headline's threads, if they differ, as those of timerlat do.
fn thread_names(vm: &Vm) -> Option<BTreeSet<&str>> {
    let measured = &vm.coverage.as_ref()?.measured;
    Some(measured.iter().filter_map(|thread| thread.task.as_deref()).collect::<BTreeSet<_>>())
        .filter(|names| names.len() > 1)
}

fn whose_worst(vm: &Vm) -> String {
    let pid = vm.spikes.first().and_then(|worst| worst.guest_pid).filter(|_| thread_names(vm).is_some());
    let thread = vm.latency.iter().find(|series| pid.is_some() && series.pid == pid);
    thread.and_then(|thread| thread.task.as_ref()).map(|task| format!(" ({task})")).unwrap_or_default()
}

fn ticks(vm: &Vm, headline: &Latency) -> String {
    let delays = counted(headline.count, headline.series.facts().noun);
    match (headline.series, &headline.task) {
        (_, Some(task)) if let Some(names) = thread_names(vm).filter(|names| names.contains(task.as_str())) => {
            let others = counted(names.len() as u64 - 1, "more thread");
            format!("{delays} of {task} and {others}")
        }
        (_, Some(task)) => format!("{delays} of {task}"),
        (Series::Entry, _) => format!("{delays} (as far as the host can see)"),
        _ => delays,
    }
}

/// A clause on the leading cause, on the next if that is not far behind, and on the worst spike if
/// it is another's.
fn blame(causes: &[Cause], worst: Option<&Spike>) -> Option<String> {
    let total = causes.iter().fold(0, |total: i64, cause| total.saturating_add(cause.total_ns));
    let (first, second) = (causes.first()?, causes.get(1).filter(|second| second.total_ns > total / 4));
    let share = |cause: &Cause| percent(cause.total_ns, total);
    let what = |cause: &Cause| describe(cause.kind, &cause.name, cause.detail.as_ref(), &cause.splits);
    let mut clause = match first.kind {
        Kind::Unknown => format!("the trace shows no cause for {} of the delay ({})", share(first), first.name),
        _ => format!("{} of the delay was {}", share(first), what(first)),
    };
    if let Some(second) = second {
        clause += &format!(", and {} was {}", share(second), what(second));
    }
    if let Some((spike, part)) = worst.and_then(|spike| Some((spike, spike.parts.first()?)))
        && ![first].into_iter().chain(second).any(|cause| part.identity() == cause.identity())
    {
        let owner = describe(part.kind, &part.name, part.detail.as_ref(), &part.splits);
        clause += &format!("; but {} of the worst spike was {owner}", percent(part.ns, spike.latency_ns));
    }
    Some(clause)
}

/// A detail is named only if it holds for most of the owner's time.
fn describe(kind: Kind, name: &Label, detail: Option<&Label>, splits: &[Split]) -> String {
    let total = splits.iter().fold(0, |total: i64, split| total.saturating_add(split.ns));
    match splits.first() {
        Some(largest) if largest.ns <= total / 2 => kind.describe(name, None::<&Label>),
        Some(largest) if largest.ns < total - total / 100 => {
            kind.describe(name, detail.map(|detail| format!("mostly {detail}")))
        }
        _ => kind.describe(name, detail),
    }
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
            "No timer tick can be measured in this trace. It shows {exits}, most often {}. The number of exits says nothing about latency.",
            commonest.reason
        ),
        (None, None) => "No timer tick can be measured in this trace, and it shows no exits.".into(),
    }
}
