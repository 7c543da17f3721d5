//! What one CPU, of the host or of a guest, is running: a task, perhaps under a softirq, perhaps
//! under an interrupt.

use kvmlat_model::cause::Kind;

use super::activity::{Activity, Job, Layer};
use super::interrupts::{Frame, ImpliedEnd, Interrupts, Origin};
use super::noise::{NoiseKey, NoiseTally};
use super::tasks::Suspended;
use super::timeline::Timeline;
use crate::decode::{CoKernel, Event, EventKind, Intruder, NO_PRIO, Name, Reading, Task};
use crate::ids::Pid;
use crate::interval::Interval;

/// An interrupt that begins inside another, and later than this after any event, reveals a hole.
const PASS_ON_NS: i64 = 100_000;

/// What Linux was doing when a co-kernel thread took the CPU.
#[derive(Debug, Clone, Copy)]
struct InBand {
    pid: Pid,
    prio: i16,
    softirq: Option<Frame>,
    irq: Option<Frame>,
}

/// A kworker's latest work item. It names the worker's time until the next item, or until the switch.
#[derive(Debug, Clone, Copy, Default)]
struct Work {
    job: Job,
    is_running: bool,
    /// Since when the worker's time has not been tallied as noise.
    since: i64,
}

/// All that is forgotten when events are missing.
#[derive(Debug, Default)]
struct Running {
    /// The latest event, and the one before.
    last_ts: Option<i64>,
    previous_ts: Option<i64>,
    /// The current task, or `None` while unknown.
    pid: Option<Pid>,
    prio: i16,
    task_since: i64,
    /// Whether a switch has shown the current task, so that any other pid reveals a hole.
    has_switched: bool,
    /// The task just switched out, which still logs a few events.
    outgoing: Option<Pid>,
    is_asleep: bool,
    work: Work,
    softirq: Option<Frame>,
    irqs: Interrupts,
    in_band: Option<InBand>,
    /// The latest IPI sent here, until it arrives.
    ipi: Job,
}

impl Running {
    fn unknown() -> Self {
        Self { prio: NO_PRIO, ..Self::default() }
    }
}

#[derive(Debug)]
pub(crate) struct Cpu {
    running: Running,
    /// Whether to keep a timeline. Most CPUs of a large host never run a vCPU.
    is_watched: bool,
    timeline: Timeline<Activity>,
    /// Only a host CPU that has run a vCPU tallies its noise, and only within `window`.
    noise: Option<NoiseTally>,
    window: Interval,
    intact_since: i64,
    first_pid: Option<Pid>,
    vcpu: Option<Pid>,
}

// Queries.
impl Cpu {
    pub(super) fn end_window(&mut self, until: i64) {
        self.window.until = until;
    }

    pub fn is_watched(&self) -> bool {
        self.is_watched
    }

    pub fn timeline(&self) -> &Timeline<Activity> {
        &self.timeline
    }

    pub fn noise(&self) -> Option<&NoiseTally> {
        self.noise.as_ref()
    }

    pub fn last_ts(&self) -> Option<i64> {
        self.running.last_ts
    }

    /// The time of the event before the latest.
    pub fn previous_ts(&self) -> Option<i64> {
        self.running.previous_ts
    }

    /// No event is missing from this time on.
    pub fn intact_since(&self) -> i64 {
        self.intact_since
    }

    /// The current task, or `None` while unknown.
    pub fn pid(&self) -> Option<Pid> {
        self.running.pid
    }

    pub fn prio(&self) -> i16 {
        self.running.prio
    }

    /// The vCPU thread that ran here last.
    pub fn vcpu(&self) -> Option<Pid> {
        self.vcpu
    }

    /// When the hard interrupt in progress began.
    pub fn irq_start(&self) -> Option<i64> {
        self.running.irqs.innermost().map(|frame| match frame.origin {
            Origin::Implied { since } => since,
            _ => frame.start,
        })
    }

    /// Whether a scheduler event has shown the current task.
    pub fn is_current_known(&self) -> bool {
        self.running.has_switched || self.runs_co_kernel()
    }

    /// Whether the current task is a thread of the co-kernel.
    pub fn runs_co_kernel(&self) -> bool {
        self.running.in_band.is_some()
    }

    pub fn in_softirq(&self) -> bool {
        self.running.softirq.is_some()
    }

    /// The task that logged the CPU's first event.
    pub fn first_pid(&self) -> Option<Pid> {
        self.first_pid
    }

    /// The task that Linux takes for the current one, also under a thread of the co-kernel.
    pub(super) fn linux_pid(&self) -> Option<Pid> {
        self.running.in_band.map(|linux| linux.pid).or(self.running.pid)
    }

    pub(super) fn task_since(&self) -> i64 {
        self.running.task_since
    }

    pub(super) fn has_switched(&self) -> bool {
        self.running.has_switched
    }

    pub fn activity(&self) -> Activity {
        let running = &self.running;
        let task = Activity { pid: running.pid.unwrap_or(Pid::UNKNOWN), prio: running.prio, ..Activity::default() };
        let doing = |layer, name, job: Job| Activity { layer, name, detail: job.function, sender: job.sender, ..task };
        match (running.irqs.innermost(), &running.softirq) {
            (Some(irq), _) => Activity {
                delivers: irq.delivers,
                device: irq.is_device() && !irq.name.is_timer_irq(),
                ..doing(Layer::Irq, irq.name, irq.job())
            },
            (None, Some(softirq)) => doing(Layer::Softirq, softirq.name, softirq.job()),
            (None, None) if running.is_asleep => doing(Layer::Asleep, Name::NONE, Job::default()),
            (None, None) => doing(Layer::Task, Name::NONE, running.work.job),
        }
    }

    /// If `event` cannot be the next event on this CPU, the time from which events may be missing.
    #[inline]
    pub(super) fn hole_before(&self, event: &Event, is_pipelined: bool) -> Option<i64> {
        let last_ts = self.running.last_ts?;
        if is_pipelined {
            let switches_from_other = matches!(event.kind, EventKind::CoKernel(CoKernel::Switch { prev_pid, .. }) if self.pid() != Some(prev_pid));
            return (switches_from_other && self.runs_co_kernel()).then_some(last_ts);
        }
        if self.can_be_followed_by(event, last_ts) {
            return None;
        }
        // An interrupt that is still open may have ended at any time.
        Some(self.running.irqs.outermost().map_or(last_ts, |open| open.start))
    }

    #[inline]
    fn can_be_followed_by(&self, event: &Event, last_ts: i64) -> bool {
        let running = &self.running;
        let is_current = |pid| !running.has_switched || running.pid == Some(pid);
        let pairs = match event.kind {
            EventKind::Switch { prev, .. } => return is_current(prev.pid) && running.irqs.is_empty(),
            EventKind::IrqEntry { detail, device, paired: true, .. } => running.irqs.innermost().is_none_or(|open| {
                // A handler such as `vmd_irq` passes its interrupt on to those of the devices behind it.
                let is_passed_on = detail != open.base.function && event.ts - last_ts < PASS_ON_NS;
                open.is_device() && (!device || is_passed_on)
            }),
            _ => true,
        };
        pairs && (is_current(event.pid) || !event.pid.is_known() || running.outgoing == Some(event.pid))
    }
}

// Commands.
impl Cpu {
    pub(super) fn new(is_watched: bool, window: Interval) -> Self {
        Self {
            running: Running::unknown(),
            is_watched,
            timeline: Timeline::default(),
            noise: None,
            window,
            intact_since: i64::MIN,
            first_pid: None,
            vcpu: None,
        }
    }

    /// Starts keeping the timeline and the noise.
    pub(super) fn watch(&mut self) {
        if self.is_watched {
            return;
        }
        self.is_watched = true;
        self.noise = Some(NoiseTally::default());
        if let Some(ts) = self.running.last_ts {
            self.publish(ts);
        }
    }

    pub(super) fn run_vcpu(&mut self, tid: Pid) {
        self.watch();
        self.vcpu = Some(tid);
    }

    /// Writes the present state to the timeline.
    #[inline]
    fn publish(&mut self, ts: i64) {
        if self.is_watched {
            self.timeline.set(ts, self.activity());
        }
    }

    pub(super) fn trim(&mut self, before: i64, most: usize, dropped: impl FnMut(i64, i64, Activity)) {
        self.timeline.trim(before, most, dropped);
    }

    /// Forgets everything, because events are missing between `from` and `until`.
    pub(super) fn lose(&mut self, from: i64, until: i64, why: Name) {
        if self.is_watched {
            self.timeline.set(from, Activity { name: why, ..Activity::default() });
        }
        self.running = Running::unknown();
        self.intact_since = until;
    }

    /// Notes the time and the task of an event that follows the previous one without a hole.
    #[inline]
    pub(super) fn note(&mut self, event: &Event) {
        self.running.previous_ts = self.running.last_ts.replace(event.ts);
        if self.running.pid == Some(event.pid) {
            self.running.outgoing = None;
        } else if !self.is_current_known() {
            self.adopt(event);
        }
    }

    /// Takes the event's own task as the current one, for want of a switch that shows it.
    pub(super) fn adopt(&mut self, event: &Event) {
        self.begin_task(event.pid, NO_PRIO, event.ts);
        self.running.work.job = Job::default();
        self.running.work.since = event.ts;
        self.running.last_ts = Some(event.ts);
        self.first_pid.get_or_insert(event.pid);
        self.publish(event.ts);
    }

    fn begin_task(&mut self, pid: Pid, prio: i16, ts: i64) {
        self.running.pid = Some(pid);
        self.running.prio = prio;
        self.running.task_since = ts;
        self.running.is_asleep = false;
    }

    /// Ends the current task's run, and gives what it was in the middle of.
    pub(super) fn switch_out(&mut self, name: Name, ts: i64) -> Suspended {
        self.tally_task(name, ts);
        let Work { job, is_running, .. } = self.running.work;
        let softirq = self.running.softirq.take();
        if let Some(frame) = &softirq {
            self.tally_frame(Kind::HostSoftirq, frame, ts);
        }
        Suspended {
            work: if is_running { job } else { Job::default() },
            softirq: softirq.map_or(Name::NONE, |frame| frame.name),
        }
    }

    pub(super) fn switch_in(&mut self, next: Task, resumed: Suspended, outgoing: Pid, ts: i64) {
        self.begin_task(next.pid, next.prio, ts);
        let running = &mut self.running;
        running.work = Work { job: resumed.work, is_running: resumed.work.function != Name::NONE, since: ts };
        running.softirq = (resumed.softirq != Name::NONE).then(|| Frame::softirq(resumed.softirq, ts));
        running.irqs.clear();
        running.outgoing = Some(outgoing);
        running.in_band = None;
        running.has_switched = true;
        self.publish(ts);
    }

    /// The co-kernel switches to a thread of its own, or with pid 0 back to Linux.
    pub(super) fn co_switch(&mut self, event: &Event, next: Task) {
        let running = &mut self.running;
        if next.pid.is_task() {
            if running.in_band.is_none() {
                let pid = running.pid.unwrap_or(event.pid);
                running.in_band =
                    Some(InBand { pid, prio: running.prio, softirq: running.softirq.take(), irq: running.irqs.pop() });
            }
            running.irqs.clear();
            running.pid = Some(next.pid);
            running.prio = next.prio;
        } else if let Some(linux) = running.in_band.take() {
            running.pid = Some(linux.pid);
            running.prio = linux.prio;
            running.softirq = linux.softirq;
            running.irqs.clear();
            if let Some(irq) = linux.irq {
                running.irqs.push(irq);
            }
        }
        running.is_asleep = false;
        running.task_since = event.ts;
        self.publish(event.ts);
    }

    pub(super) fn idle(&mut self, is_asleep: bool, ts: i64) {
        self.running.is_asleep = is_asleep;
        self.publish(ts);
    }

    pub(super) fn expect_ipi(&mut self, job: Job) {
        self.running.ipi = job;
    }

    pub(super) fn enter_irq(&mut self, name: Name, detail: Name, device: bool, ts: i64) {
        let running = &mut self.running;
        running.is_asleep = false;
        let is_ipi = !device && !name.is_timer_irq();
        let base = if is_ipi { std::mem::take(&mut running.ipi) } else { Job { function: detail, sender: Name::NONE } };
        match running.irqs.innermost_mut() {
            // Dovetail and arm64 wrap a CPU's own interrupts in a generic handler.
            Some(wrapper) if wrapper.is_device() && !device => {
                wrapper.name = name;
                wrapper.base = base;
                self.timeline.amend(wrapper.start, |activity| {
                    activity.name = name;
                    activity.detail = base.function;
                });
            }
            _ => running.irqs.push(Frame::new(name, ts, base, if device { Origin::Device } else { Origin::Cpu })),
        }
        self.publish(ts);
    }

    /// An exit event ends the innermost interrupt only if it is of the same sort.
    pub(super) fn exit_irq(&mut self, device: bool, ts: i64) {
        if self.running.irqs.innermost().is_some_and(|frame| frame.is_device() == device) {
            self.leave_irq(ts);
        }
    }

    fn leave_irq(&mut self, ts: i64) {
        if let Some(frame) = self.running.irqs.pop().filter(|frame| !frame.only_delivers()) {
            self.tally_frame(Kind::HostIrq, &frame, ts);
        }
        self.publish(ts);
    }

    /// Opens an interrupt for the timer's callback that starts at `event`, unless the trace has shown one.
    pub(super) fn imply_timer_irq(&mut self, event: &Event, now: Reading) {
        if event.in_hard_interrupt && self.running.irqs.is_empty() {
            self.running.is_asleep = false;
            self.running.irqs.imply_timer(event.ts, now);
        }
    }

    /// Ends such an interrupt if `event` is past it.
    #[inline]
    pub(super) fn settle_timer_irq(&mut self, event: &Event, has_ends: bool) {
        match self.running.irqs.implied_end(event, has_ends) {
            None => {}
            Some(ImpliedEnd::Now) => {
                self.call(None, event.ts);
                self.leave_irq(event.ts);
            }
            Some(ImpliedEnd::Unseen(start)) => {
                self.running.irqs.pop();
                self.publish(start);
            }
        }
    }

    /// Marks the interrupt in progress, from its start, as one that delivers a guest's timer.
    pub(super) fn mark_delivery(&mut self) {
        if let Some(frame) = self.running.irqs.innermost_mut().filter(|frame| !frame.delivers) {
            frame.delivers = true;
            self.timeline.amend(frame.start, |activity| activity.delivers |= activity.layer == Layer::Irq);
        }
    }

    pub(super) fn enter_softirq(&mut self, name: Name, ts: i64) {
        self.running.softirq = Some(Frame::softirq(name, ts));
        self.publish(ts);
    }

    pub(super) fn exit_softirq(&mut self, ts: i64) {
        if let Some(frame) = self.running.softirq.take() {
            self.tally_frame(Kind::HostSoftirq, &frame, ts);
        }
        self.publish(ts);
    }

    /// An idle CPU that polls for work gets no IPI, and runs a call from another CPU in its idle loop. Such a call
    /// takes the CPU just as an interrupt does.
    pub(super) fn receive_remote_call(&mut self, ts: i64) {
        let running = &mut self.running;
        if running.pid == Some(Pid::IDLE) && running.irqs.is_empty() && running.softirq.is_none() {
            running.is_asleep = false;
            let base = std::mem::take(&mut running.ipi);
            running.irqs.push(Frame::new(Name::CALL_FUNCTION, ts, base, Origin::BareCall));
        }
    }

    /// Starts or ends a callback of the innermost interrupt or softirq.
    pub(super) fn call(&mut self, job: Option<Job>, ts: i64) {
        if let Some(frame) = self.running.irqs.innermost_mut().or(self.running.softirq.as_mut()) {
            frame.call(job, ts);
            self.publish(ts);
        }
    }

    pub(super) fn end_call(&mut self, ts: i64) {
        self.call(None, ts);
        if self.running.irqs.innermost().is_some_and(|frame| frame.origin == Origin::BareCall) {
            self.leave_irq(ts);
        }
    }

    /// The current task, which is called `worker`, starts a work item.
    pub(super) fn start_work(&mut self, job: Job, worker: Name, ts: i64) {
        if self.running.work.job.function == Name::NONE {
            // The worker was switched in for this item, so its time until now is the item's too.
            self.timeline.amend(self.running.work.since, |activity| {
                if activity.layer == Layer::Task {
                    activity.detail = job.function;
                    activity.sender = job.sender;
                }
            });
        } else {
            self.tally_task(worker, ts);
        }
        self.running.work.job = job;
        self.running.work.is_running = true;
        self.publish(ts);
    }

    pub(super) fn end_work(&mut self, ts: i64) {
        self.running.work.is_running = false;
        // Without switches, nothing will say when the worker gives way to another task.
        if !self.running.has_switched {
            self.running.work = Work { since: ts, ..Work::default() };
            self.publish(ts);
        }
    }

    /// An NMI has just ended, after `ns`.
    pub(super) fn nmi(&mut self, handler: Name, ns: i64, ts: i64) {
        // It cannot have begun before the CPU's previous event.
        let start = (ts - ns).max(self.running.previous_ts.unwrap_or(i64::MIN));
        if self.is_watched {
            let nmi =
                Activity { layer: Layer::Nmi, name: Name::NMI, detail: handler, sender: Name::NONE, ..self.activity() };
            self.timeline.set(start, nmi);
            self.publish(ts);
        }
        self.tally(
            NoiseKey { kind: Kind::HostNmi, name: Name::NMI, detail: handler, vcpu: None },
            Name::NONE,
            start,
            ts,
        );
    }

    /// Writes into the past what the osnoise tracer has timed. Its time leaves out the interrupts within it, which
    /// have been written already.
    pub(super) fn intrude(&mut self, by: Intruder, start: i64, end: i64) {
        self.timeline.split(start);
        self.timeline.amend(start, |activity| {
            if activity.layer == Layer::Task {
                *activity = match by {
                    Intruder::Irq(name) => {
                        Activity { layer: Layer::Irq, name, delivers: name.is_timer_irq(), ..*activity }
                    }
                    Intruder::Softirq(name) => Activity { layer: Layer::Softirq, name, ..*activity },
                    // The tracer logs a task only if that ran while its own thread was waiting.
                    Intruder::Task(pid, _) => Activity { pid, prio: i16::MIN, ..*activity },
                };
            }
        });
        self.publish(end);
    }

    /// Tallies the current task's run since its switch or its previous work item.
    pub(super) fn tally_task(&mut self, name: Name, ts: i64) {
        let Work { job, since, .. } = self.running.work;
        self.running.work.since = ts;
        if let Some(pid) = self.running.pid
            && pid.is_task()
            && self.running.has_switched
        {
            let vcpu = self.vcpu.filter(|&tid| tid == pid);
            self.tally(NoiseKey { kind: Kind::HostTask, name, detail: job.function, vcpu }, job.sender, since, ts);
        }
    }

    fn tally_frame(&mut self, kind: Kind, frame: &Frame, ts: i64) {
        let job = frame.main_job();
        self.tally(NoiseKey { kind, name: frame.name, detail: job.function, vcpu: None }, job.sender, frame.start, ts);
    }

    pub(super) fn tally(&mut self, key: NoiseKey, sender: Name, start: i64, end: i64) {
        if let Some(noise) = &mut self.noise
            && self.window.contains(start)
        {
            noise.add(key, sender, start, end - start);
        }
    }
}
