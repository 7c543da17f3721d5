//! The parts of the host's trace that the guest's trace does not reach.
//!
//! The two files of a whole recording never begin and end together. With plain trace-cmd the host
//! even records on while the guest sends its data, which can take longer than the run. So an edge is
//! excused on evidence that nothing was cut: the recorder started or stopped the guest's trace, or
//! the edge is short and the tester was not running there.

use kvmlat_model::report::{GapReason, Series};

use super::account::{Account, Run, Subject, Weight};
use super::pauses::has_stopped;
use super::tracks::owed_period;
use crate::snapshot::view::VmView;
use crate::stats::Spans;

/// The files may differ by this many periods at an edge with no tick missing.
const SLACK_PERIODS: i64 = 2;
/// A guest that the host never enters again has nothing more to log. After this long, it has hung.
const MAX_REST_NS: i64 = 5_000_000;

/// Adds the time that only one of a VM's two traces covers, and gives what is not excused of it before
/// the headline's trace and after.
pub(super) fn check(view: &VmView<'_>, subjects: &[Subject<'_>], account: &mut Account<'_>) -> (i64, i64) {
    let unwatched = &view.totals.unwatched;
    let Some((traced, guest)) = view.host().zip(view.guest()) else { return (0, 0) };
    let Some((mut host, run)) = Run::of(&traced.trace).zip(Run::of(&guest.trace)) else { return (0, 0) };
    if !guest.is_aligned() || run.end < host.start || host.end < run.start {
        // On clocks of their own, only their lengths compare.
        host = Run { start: run.start, end: run.start.saturating_add(host.end.saturating_sub(host.start)) };
    }
    let is_hosts = view.headline_series().is_hosts();
    let mut beyond_host = |spans: Spans| match spans.total_ns > host.grace_ns() {
        true => account.add(GapReason::HostTraceShort, Weight::Severe, spans, None),
        false => 0,
    };
    let host_lacks =
        is_hosts.then(|| (beyond_host(Spans::of(run.start, host.start)), beyond_host(Spans::of(host.end, run.end))));
    let period = subjects.iter().filter_map(|subject| subject.track.period_ns()).min();
    let slack = period.map_or(host.grace_ns(), |period| period.saturating_mul(SLACK_PERIODS));
    let by_recorder = |name| view.names().label(name).is_recorders();
    let has_manifest = view.setup.recorder.is_some();

    let is_running_at_start = |subject: &Subject<'_>| {
        let starts_at_once = |period| {
            subject
                .track
                .span
                .is_some_and(|(first, _)| first.saturating_sub(run.start) <= i64::saturating_mul(period, SLACK_PERIODS))
        };
        subject.track.first_undated.is_some() || owed_period(*subject).is_some_and(starts_at_once)
    };
    let start = Edge {
        reason: GapReason::GuestStartsLate,
        missing: Spans::of(host.start, run.start),
        is_recorders: guest.kernel.first_tasks().any(by_recorder),
        is_measuring: subjects.iter().any(is_running_at_start),
        late: unwatched.before_guest(),
    };
    let last_entry = view.vcpus().filter_map(|(.., vcpu)| vcpu.last_entry()).max();
    let is_at_rest = host.end.saturating_sub(run.end) <= MAX_REST_NS
        && last_entry.is_some_and(|ts| ts <= run.end.saturating_add(slack));
    let end = Edge {
        reason: GapReason::GuestEndsEarly,
        missing: if is_at_rest { Spans::default() } else { Spans::of(run.end, host.end) },
        is_recorders: guest.kernel.current_tasks().any(by_recorder),
        is_measuring: subjects.iter().any(|subject| subject.thread.is_some() && !has_stopped(*subject)),
        late: unwatched.after_guest(guest.kernel.now()),
    };
    let mut judge = |edge: Edge| {
        let is_short = edge.missing.total_ns <= host.grace_ns();
        // `kvmlat record` stops both sides together, and its agent need not show in the guest's trace.
        let is_excused = if has_manifest { is_short } else { edge.is_recorders || (is_short && !edge.is_measuring) };
        if edge.missing.total_ns <= slack {
            0
        } else if !is_excused {
            account.add(edge.reason, Weight::Severe, edge.missing, None)
        } else {
            if edge.is_measuring && !edge.is_recorders {
                account.add(GapReason::LateWhileUnmeasured, Weight::Bounded, edge.late, None);
            }
            0
        }
    };
    // A series of the host needs none of the guest's events. But a guest's trace that ends early can show a hang.
    let is_start_needed = !view.setup.keeps_only_the_end() && !view.options().series().is_some_and(Series::is_hosts);
    let before_ns = if is_start_needed { judge(start) } else { 0 };
    let after_ns = judge(end);

    // A guest whose vCPU never runs again cannot log that it is late. Only the host can.
    for (cpu, track) in view.totals.of(Series::Entry).vcpus.tracks.iter() {
        if !is_hosts && unwatched.is_measured(cpu) && track.overdue.longest.0 <= run.end.saturating_add(slack) {
            account.add(GapReason::Overdue, Weight::ByLength, track.overdue, Some(Subject { track, thread: None }));
        }
    }
    host_lacks.unwrap_or((before_ns, after_ns))
}

/// The start or the end of the guest's trace.
struct Edge {
    reason: GapReason,
    /// The host's time beyond it.
    missing: Spans,
    /// Whether the recorder was running in the guest at that instant.
    is_recorders: bool,
    /// Whether a headline thread was measuring at that instant.
    is_measuring: bool,
    /// The late ticks that the host saw beyond it.
    late: Spans,
}
