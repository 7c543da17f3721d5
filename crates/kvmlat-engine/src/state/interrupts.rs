//! The interrupts that one CPU is in the middle of.
//!
//! Each event between a deadline and its thread adds to the latency, so `kvmlat record` leaves out
//! `local_timer_entry` and `local_timer_exit`. A callback that runs in a hard interrupt shows that
//! interrupt all the same. The little time around the callbacks goes to whatever was interrupted.
//!
//! ```text
//! expire_entry ...... expire_exit          the end is logged
//! expire_entry ...... sched_waking         it ran at least until its next event in the interrupt
//! expire_entry .. ? .. sched_switch        nothing says how long it ran, so it gets no time
//! ```

use super::activity::Job;
use crate::decode::{Event, EventKind, Hrtimer, Name, Reading};

/// Interrupts nest under a co-kernel, or where one handler passes on to another, and then two deep.
const MAX_NESTING: usize = 4;

/// How the trace has shown an interrupt or a softirq.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Origin {
    /// By its own entry: a softirq, or one of the CPU's own interrupts.
    #[default]
    Cpu,
    /// By the entry of a device's handler.
    Device,
    /// By a call from another CPU that no interrupt brought. It ends with that call.
    BareCall,
    /// Only by a timer's callback. The interrupt's first callback began at `since`.
    Implied { since: i64 },
}

/// A callback, and a time: its start while it runs, and its length afterwards.
#[derive(Debug, Clone, Copy, Default)]
struct Call {
    job: Job,
    ns: i64,
}

/// An interrupt or softirq in progress.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Frame {
    pub name: Name,
    pub start: i64,
    /// What is known of it while no callback runs.
    pub base: Job,
    pub origin: Origin,
    /// Whether it delivers a guest's timer.
    pub delivers: bool,
    running: Option<Call>,
    /// Its longest callback other than KVM's timer, which names it as noise.
    longest: Call,
}

impl Frame {
    pub fn new(name: Name, start: i64, base: Job, origin: Origin) -> Self {
        Self { name, start, base, origin, ..Self::default() }
    }

    pub fn softirq(name: Name, start: i64) -> Self {
        Self::new(name, start, Job::default(), Origin::Cpu)
    }

    pub fn is_device(&self) -> bool {
        self.origin == Origin::Device
    }

    /// What it runs now.
    pub fn job(&self) -> Job {
        self.running.map_or(self.base, |call| call.job)
    }

    /// What it has spent the most time on.
    pub fn main_job(&self) -> Job {
        if self.longest.job.function == Name::NONE { self.base } else { self.longest.job }
    }

    /// Whether it has done nothing but run KVM's own timer. That is the guest's tick being delivered, and no noise.
    pub fn only_delivers(&self) -> bool {
        self.delivers && !self.is_device() && self.longest.job.function == Name::NONE
    }

    /// Ends the callback that runs, and starts `next` if there is one.
    pub fn call(&mut self, next: Option<Job>, ts: i64) {
        if let Some(Call { job, ns: since }) = self.running
            && !job.function.is_kvm_timer()
            && ts - since >= self.longest.ns
        {
            self.longest = Call { job, ns: ts - since };
        }
        self.running = next.map(|job| Call { job: Job { sender: job.sender.or(self.base.sender), ..job }, ns: ts });
    }
}

/// One pass of `hrtimer_interrupt`. It hands all of its callbacks the same reading of the clock.
#[derive(Debug, Clone, Copy)]
struct TimerPass {
    now: Reading,
    start: i64,
}

/// What an event says about the end of an implied interrupt.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ImpliedEnd {
    /// The interrupt ran until this event.
    Now,
    /// Nothing shows how long it ran after its start, which is this time.
    Unseen(i64),
}

/// The hard interrupts in progress, the innermost last.
#[derive(Debug, Default)]
pub(super) struct Interrupts {
    frames: Vec<Frame>,
    timer_pass: Option<TimerPass>,
}

impl Interrupts {
    #[inline]
    pub fn innermost(&self) -> Option<&Frame> {
        self.frames.last()
    }

    #[inline]
    pub fn innermost_mut(&mut self) -> Option<&mut Frame> {
        self.frames.last_mut()
    }

    pub fn outermost(&self) -> Option<&Frame> {
        self.frames.first()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    pub fn push(&mut self, frame: Frame) {
        if self.frames.len() == MAX_NESTING {
            self.frames.clear();
        }
        self.frames.push(frame);
    }

    pub fn pop(&mut self) -> Option<Frame> {
        self.frames.pop()
    }

    pub fn clear(&mut self) {
        self.frames.clear();
    }

    /// Opens the timer interrupt for a callback that starts at `ts`, and was handed the clock reading `now`.
    pub fn imply_timer(&mut self, ts: i64, now: Reading) {
        let pass = self.timer_pass.filter(|pass| pass.now == now).unwrap_or(TimerPass { now, start: ts });
        self.timer_pass = Some(pass);
        self.push(Frame::new(Name::LOCAL_TIMER, ts, Job::default(), Origin::Implied { since: pass.start }));
    }

    /// `None` unless an implied interrupt is open and `event` lies past it. `has_ends` says whether
    /// `hrtimer_expire_exit` was recorded.
    #[inline]
    pub fn implied_end(&self, event: &Event, has_ends: bool) -> Option<ImpliedEnd> {
        let frame = self.innermost().filter(|frame| matches!(frame.origin, Origin::Implied { .. }))?;
        let ran_until_now = match event.kind {
            EventKind::Hrtimer(Hrtimer::ExpireExit) => true,
            EventKind::Hrtimer(Hrtimer::Expire { now, .. }) => self.timer_pass.is_some_and(|pass| pass.now == now),
            EventKind::IrqEntry { .. } | EventKind::SoftirqEntry { .. } | EventKind::Switch { .. } => false,
            EventKind::Nmi { .. } => return None,
            _ if event.in_hard_interrupt && has_ends => return None,
            _ => event.in_hard_interrupt,
        };
        Some(if ran_until_now { ImpliedEnd::Now } else { ImpliedEnd::Unseen(frame.start) })
    }
}
