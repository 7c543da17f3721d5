//! Every tick, spike, exit and span, streamed out of the engine as it finds them.
//!
//! Rows lend their strings. The engine numbers VMs as its setup lists them. When a finished analysis is replayed,
//! `vm` is an index into [`Report::vms`](crate::report::Report).

use crate::report::{Series, Spike};
use crate::story::{Span, Story, Track};

/// The one way out of the engine. Rows of one vCPU or track arrive in time order.
pub trait Sink {
    /// A measured tick of any series.
    fn tick(&mut self, _tick: &TickRow<'_>) {}

    /// A stall of any length, where stalls are not the headline. Only some of these also come as a [`Sink::tick`].
    fn stall_beside(&mut self, _stall: &TickRow<'_>) {}

    /// One of those that counts, since it lies between two deadlines, and is too short to come as a tick.
    fn short_stall(&mut self, _stall: &TickRow<'_>) {}

    /// A tick whose deadline the trace shows, and whose end it does not. It is in none of the figures.
    fn unmeasurable(&mut self, _tick: &TickRow<'_>) {}

    /// A tick that was delivered, and is in none of the figures all the same.
    fn left_out(&mut self, tick: &TickRow<'_>, _why: LeftOut) {
        self.unmeasurable(tick);
    }

    /// A guest thread that has had ticks has exited. `was_periodic` is false for one that only slept now and then.
    fn thread_exit(&mut self, _vm: usize, _pid: i32, _ts_ns: i64, _was_periodic: bool) {}

    /// Whether to call [`Sink::spike`], which costs several allocations per spike.
    fn wants_spikes(&self) -> bool {
        true
    }

    /// Whether to call [`Sink::story`] for this delay, which may be of any series and below the threshold.
    fn wants_story(&self, _tick: &TickRow<'_>) -> bool {
        false
    }

    /// What host and guest did around a spike.
    fn story(&mut self, _vm: usize, _story: Story) {}

    /// A spike with its bill. All spikes arrive, and not only the report's worst.
    fn spike(&mut self, _vm: usize, _spike: &Spike) {}

    /// A stall over the threshold beside a headline of another series, with its bill. It counts only if it lies between
    /// two deadlines, and then comes as a tick too.
    fn stall(&mut self, _vm: usize, _stall: &Spike) {}

    /// An exit.
    fn exit(&mut self, _exit: &ExitRow<'_>) {}

    /// Whether to call [`Sink::span`], which costs an allocation per span.
    fn wants_spans(&self) -> bool {
        false
    }

    /// A stretch of one track.
    fn span(&mut self, _track: Track, _span: &Span) {}

    /// Whether to stop reading, for instance because the output cannot be written.
    fn is_done(&self) -> bool {
        false
    }
}

/// A sink for a caller that needs only the totals.
#[derive(Debug, Clone, Copy)]
pub struct Discard;

impl Sink for Discard {
    fn wants_spikes(&self) -> bool {
        false
    }
}

/// Why a tick that was delivered is left out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LeftOut {
    /// Only the recorder made it late.
    Recorder {
        /// The part of its latency that is not the recorder's.
        rest_ns: i64,
    },
    /// The trace does not show where it ended: a tester was stalled just after it, perhaps before it had read its
    /// clock, or the thread exited in that cycle.
    StallInCycle {
        /// The most that the tester can have measured.
        could_reach_ns: i64,
    },
}

/// A guest timer deadline and its delivery.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct TickRow<'a> {
    /// The VM.
    pub vm: usize,
    /// The guest CPU.
    pub vcpu: u32,
    /// Where the latency ends.
    pub series: Series,
    /// The woken thread's name and id, in a `thread` series.
    pub task: Option<(&'a str, i32)>,
    /// Whether it belongs to the headline series.
    pub headline: bool,
    /// The deadline.
    pub due_ns: i64,
    /// How late it was delivered.
    pub latency_ns: i64,
}

/// One stay outside the guest.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ExitRow<'a> {
    /// The VM.
    pub vm: usize,
    /// The guest CPU.
    pub vcpu: u32,
    /// The host CPU on which the guest left.
    pub host_cpu: u32,
    /// The kernel's name for the reason.
    pub reason: &'a str,
    /// The register, MSR, port, address or vector.
    pub detail: Option<&'a str>,
    /// Whether the guest was idling.
    pub idle: bool,
    /// When the guest left.
    pub start_ns: i64,
    /// How long it stayed out, if its entry is in the trace.
    pub duration_ns: Option<i64>,
}
