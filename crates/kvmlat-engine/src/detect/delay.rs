//! A delay is a span of time that someone waited through. A tick is a delay that begins at a timer's deadline.

use kvmlat_model::report::Series;

use crate::decode::{Name, Reading, Task};
use crate::ids::{CpuId, Pid};

/// A delivery this much before its deadline is measuring error, and counts as on time. An earlier
/// one was not for that deadline.
pub(crate) const EARLY_NS: i64 = 2_000;

/// One delay of any series, on the trace clock.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Delay {
    pub series: Series,
    pub due: i64,
    pub end: i64,
    pub thread: Option<Thread>,
}

impl Delay {
    pub fn new(series: Series, due: i64, end: i64) -> Self {
        Self { series, due: due.min(end), end, thread: None }
    }

    pub fn stall((start, end): (i64, i64)) -> Self {
        Self::new(Series::Stall, start, end)
    }

    pub fn latency(&self) -> i64 {
        self.end - self.due
    }
}

/// The thread that a delay belongs to.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Thread {
    pub pid: Pid,
    pub name: Name,
    pub prio: i16,
    /// When its timer was started, which can be after the deadline.
    pub armed: i64,
    /// When that timer's handler ran.
    pub fired: i64,
    /// The guest CPU on which it ran, which need not be the thread's.
    pub timer_cpu: CpuId,
    /// The deadline on the timer's own clock. `None` for a periodic timer.
    pub date: Option<Reading>,
    pub gravity: Gravity,
    /// Whether the trace shows its deadline. If not, the tick counts from `fired`, and was at least that late.
    pub is_dated: bool,
    /// Set for a tester's tick.
    pub cycle: Option<Cycle>,
    /// Set in the `cycle` series.
    pub work: Option<Work>,
}

impl Thread {
    /// A `task` that waited from `armed` for an interrupt, whose handler ran on `timer_cpu` at `fired`.
    #[inline]
    pub fn new(task: Task, armed: i64, fired: i64, timer_cpu: CpuId) -> Self {
        Self {
            pid: task.pid,
            name: task.name,
            prio: task.prio,
            armed,
            fired,
            timer_cpu,
            date: None,
            gravity: Gravity::None,
            is_dated: true,
            cycle: None,
            work: None,
        }
    }
}

/// The part of a cycle that follows the thread's wake-up.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Work {
    pub since: i64,
    /// When the thread first ran on another CPU, if it did.
    pub moved: Option<i64>,
    /// Whether the cycle ends with the thread's exit, and so holds the work of ending too.
    pub is_last: bool,
}

/// A tester's time from the end of its tick until it waits again. It reads its clock somewhere in that time.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Cycle {
    pub until: i64,
    /// How much longer it was than the tester's shortest. `None` for its first cycle and its last.
    pub excess_ns: Option<i64>,
    /// Whether the tick ends at the return to user space, so that nearly all of the cycle follows the reading.
    pub has_returned: bool,
}

/// Xenomai sets the hardware timer ahead of a thread's deadline by a calibrated time, its "gravity".
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Gravity {
    /// The timer is not Xenomai's.
    None,
    /// The tick is due at the timer's own date. The hardware was set `ahead_ns` before that.
    Excluded { ahead_ns: Option<i64> },
    /// The trace lacks the date. The tick is due when the hardware was, so its latency includes the gravity.
    Included,
}

/// What a detector has found.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Detection {
    Delay(Delay),
    /// A tick that was still waiting for its CPU when the recording ended. It ends there.
    Overdue(Delay),
    /// A timer whose deadline passed with no expiry in the trace. The tick ends when its thread is
    /// next seen, or where the trace ends.
    Unexpired(Delay),
    /// A tick whose start or end fell among missing events.
    Unmeasurable {
        series: Series,
        pid: Option<Pid>,
    },
    /// A timer has expired, and the host's trace gives no deadline for it. It can have been this late.
    Undated {
        could_be_late_ns: i64,
    },
    /// The trace ends while this thread waits for the timer that it armed at `since`.
    StillWaiting {
        pid: Pid,
        since: i64,
    },
    Exited(Pid),
    /// A halt, from its exit to the next entry.
    Halt {
        start: i64,
        end: i64,
    },
    /// What has become of a guest's spinning thread. It is news for the host's detector of stalls.
    Spinner {
        state: Spinning,
        since: i64,
    },
}

/// What the thread that never sleeps does on one vCPU.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Spinning {
    /// It has not started there, has exited, or sleeps after all.
    #[default]
    Absent,
    Running,
    /// The guest runs an interrupt or another task in its place.
    Displaced,
}
