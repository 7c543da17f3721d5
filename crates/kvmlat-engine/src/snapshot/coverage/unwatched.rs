//! The times that a headline of stalls says nothing about.

use kvmlat_model::report::{GapReason, Series};

use super::account::{Account, Run, Weight};
use crate::snapshot::view::VmView;
use crate::stats::Spans;

/// A recorder takes up to this long to stop, however short the run.
const RECORDER_STOPS_NS: i64 = 200_000_000;

/// Adds the time after the spinning threads have stopped, or else the halts, and gives the time that is missing.
pub(super) fn of_stalls(view: &VmView<'_>, run: Run, account: &mut Account<'_>) -> i64 {
    let headline = &view.calibration.headline;
    if headline.series != Series::Stall {
        return 0;
    }
    if let Some(&first) = headline.spinners.pids.first() {
        let left = view.totals.spinner_left.values().flatten().max();
        let rest = left.map(|&left| Spans::of(left.max(run.start), run.end)).unwrap_or_default();
        let tolerated_ns = run.grace_ns().max(RECORDER_STOPS_NS.min((run.end - run.start) / 2));
        // A thread that was chosen although it sleeps may well sleep to the end.
        let exit = view.guest().and_then(|guest| guest.kernel.tasks().exit_of_busiest(&headline.spinners.pids));
        let may_sleep = view.options().chosen_series().is_some() && exit.is_none_or(|exit| exit >= run.end);
        if rest.total_ns <= tolerated_ns || may_sleep {
            return 0;
        }
        let missing_ns = account.add(GapReason::Unmeasured, Weight::Severe, rest, None);
        let name = view.guest().map(|guest| guest.kernel.tasks().name(first));
        account.gaps.entry(GapReason::Unmeasured).or_default().task = name.and_then(|name| view.names().owned(name));
        return missing_ns;
    }
    // A stall begins when the vCPU is woken. With no deadline in the trace, that may have been too late.
    if view.options().chosen_series().is_none() {
        account.add(GapReason::Halted, Weight::Bounded, view.totals.halts.values().copied().collect(), None);
    }
    0
}
