//! The gaps in the ticks of one thread, or of one vCPU, while it should have been measuring.

use kvmlat_model::report::{GapReason, Measured};

use super::account::{Account, Run, Subject, Weight};
use crate::stats::Spans;
use crate::totals::Fate;

/// More unexpired timers than one in this many ticks are no race with their deadlines.
const RACES_ONE_IN: u64 = 100;

pub(super) fn check(subject: Subject<'_>, run: Run, account: &mut Account<'_>) -> Measured {
    let track = subject.track;
    let ticks = subject.thread.map_or(0, |thread| thread.tally.values.count);
    let unexpired = if track.unexpired.count > 1 + ticks / RACES_ONE_IN { Weight::Severe } else { Weight::ByLength };
    let gaps = [
        (GapReason::Unexpired, unexpired, track.unexpired),
        (GapReason::Overdue, Weight::ByLength, track.overdue),
        (GapReason::Hung, Weight::ByLength, [hangs(subject, run), track.carried_over].into_iter().collect()),
        (GapReason::MissedPeriods, Weight::Bounded, absences(subject)),
        (GapReason::StallInCycle, Weight::Bounded, track.stalled),
    ];
    let [unexpired_ns, overdue_ns, hung_ns, absent_ns, stalled_ns] =
        gaps.map(|(reason, weight, spans)| account.add(reason, weight, spans, Some(subject)));
    account.could_hide_ns = account.could_hide_ns.max(track.could_reach_ns);

    let (start_ns, last_tick) = track.span.unwrap_or((run.start, run.start));
    // An unexpired timer stands for its whole period, and a stall in a cycle is often the start of an absence.
    let unexpired_share = track.unexpired.count as f64 / (track.unexpired.count + ticks).max(1) as f64;
    let unexpired_ns =
        unexpired_ns.max((run.end.saturating_sub(start_ns.max(run.start)) as f64 * unexpired_share) as i64);
    let missing = [unexpired_ns, overdue_ns, stalled_ns.max(hung_ns.saturating_add(absent_ns))];
    let mut vcpus: Vec<_> = track.vcpus.iter().map(|cpu| cpu.0).collect();
    vcpus.sort_unstable();
    Measured {
        task: subject.thread.and_then(|thread| account.names.owned(thread.name)),
        pid: subject.thread.and_then(|thread| thread.pid.known()),
        vcpus,
        start_ns,
        end_ns: if track.fate == Fate::Exited { last_tick } else { run.end },
        missing_ns: missing.into_iter().fold(0, i64::saturating_add),
    }
}

/// The period that a thread owes a tick in. A vCPU owes none.
pub(super) fn owed_period(subject: Subject<'_>) -> Option<i64> {
    subject.thread?.owed_period()
}

fn absences(subject: Subject<'_>) -> Spans {
    subject.thread.and(subject.track.period_ns()).map(|period| subject.track.absences(period)).unwrap_or_default()
}

/// The times before a periodic thread's first tick and after its last, in which it was overdue.
fn hangs(subject: Subject<'_>, run: Run) -> Spans {
    let track = subject.track;
    let Some((period, (_, last_tick))) = owed_period(subject).zip(track.span) else {
        // A tester that was woken once, and never slept again.
        let is_tester = subject.thread.is_some_and(|thread| thread.candidacy.tester.is_some());
        return match track.first_undated {
            Some((_, ran)) if is_tester && track.span.is_none() && track.fate == Fate::Unknown => {
                Spans::of(ran, run.end)
            }
            _ => Spans::default(),
        };
    };
    // It is switched in a little after its deadline, so half a period more is no hang.
    let overdue_after = |ts: i64| ts.saturating_add(period + period / 2);
    let mut spans = Spans::default();
    if let Some(((woken, ran), (first_armed, _))) = track.first_undated.zip(track.span) {
        spans.add(Spans::of(overdue_after(run.start), woken));
        spans.add(Spans::of(overdue_after(ran), first_armed));
    }
    if track.fate == Fate::Unknown {
        spans.add(Spans::of(overdue_after(last_tick).max(run.start), run.end));
    }
    spans
}
