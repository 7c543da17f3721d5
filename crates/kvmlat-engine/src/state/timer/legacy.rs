//! The ticks of a guest on the PIT, the RTC or the HPET. A thread of the host relays each of them.
//!
//! ```text
//! due   hrtimer fires   the relay runs, and raises a line   KVM injects or posts the vector
//!  |---------|------------------------|-----------------------------------|
//! ```
//!
//! The PIT's relay is the kernel thread `kvm-pit/PID`. That of the others is the VMM's thread, which sleeps until the
//! deadline.

use crate::decode::{Event, EventKind, Hrtimer, Kvm, Leaves, Name, Names, Reading};
use crate::ids::{CpuId, Pid, Table, VcpuIndex};
use crate::state::change::{HostChange, TimerOutcome};
use crate::state::clock_offset::ClockOffsets;
use crate::state::kernel::Kernel;
use crate::state::timeline::Timeline;
use crate::state::vcpu_state::Place;
use crate::state::vcpus::Vcpus;

/// The PIT has line 0, which an I/O APIC can take as 2, and the RTC has 8. The HPET stands in for either.
const TIMER_LINES: [u32; 3] = [0, 2, 8];
/// Timers that are followed. A VM has one or two.
const MAX_SOURCES: usize = 256;
/// An injection this soon after the line was raised is taken to be that line's.
const PROMPT_NS: i64 = 100_000;
/// So many prompt injections of one vector in a row show that it is the line's.
const SURE_AFTER: u32 = 3;

/// What a tick waits for before its line is raised.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Relay {
    /// The host's timer has not fired.
    Timer,
    /// This thread has yet to run on this CPU, or to get to it.
    Thread { pid: Pid, cpu: CpuId, is_pit: bool },
}

#[derive(Debug, Clone, Copy)]
struct Fired {
    due: i64,
    at: i64,
}

/// The hrtimer behind one timer of a guest.
#[derive(Debug, Clone, Copy, Default)]
struct Source {
    timer: u64,
    is_pit: bool,
    expires: Option<Reading>,
    relay: Option<Pid>,
    fired: Option<Fired>,
}

/// A tick whose line has been raised, and that the guest has not been given.
#[derive(Debug, Clone, Copy)]
struct RaisedTick {
    due: i64,
    at: i64,
    /// Known if it goes through the APIC.
    vector: Option<u8>,
    /// Whether the next entry delivers it.
    is_ready: bool,
}

#[derive(Debug, Default)]
struct Receiver {
    raised: Option<RaisedTick>,
    /// The vector that has promptly followed the line, and how often in a row.
    pic_vector: Option<(u8, u32)>,
    has_injections: bool,
    history: Timeline<Option<Relay>>,
}

impl Receiver {
    fn sure_vector(&self) -> Option<u8> {
        self.pic_vector.filter(|&(_, times)| times >= SURE_AFTER).map(|(vector, _)| vector)
    }

    fn inject(&mut self, vector: u8, ts: i64) {
        self.has_injections = true;
        let sure_vector = self.sure_vector();
        let Some(raised) = &mut self.raised else { return };
        match raised.vector.or(sure_vector) {
            Some(own) => raised.is_ready |= own == vector,
            None if ts - raised.at <= PROMPT_NS => {
                let times = self.pic_vector.filter(|&(earlier, _)| earlier == vector).map_or(0, |(_, times)| times);
                self.pic_vector = Some((vector, times + 1));
                raised.is_ready = true;
            }
            None => {}
        }
    }
}

/// A line that its relay has just raised. The relay's next event may say which APIC takes it.
#[derive(Debug, Clone, Copy)]
struct Raising {
    relay: Pid,
    /// The VMM's process, whose threads have the next ids.
    owner: Pid,
    fired: Fired,
    at: i64,
    thread: Relay,
    /// The vCPU that gets it unless an APIC does.
    first_vcpu: Option<VcpuIndex>,
}

#[derive(Debug, Default)]
pub(crate) struct LegacyTimers {
    sources: Vec<Source>,
    offsets: ClockOffsets,
    /// The PIT's timer whose callback runs on each CPU.
    in_callback: Table<CpuId, Option<u64>>,
    raising: Table<CpuId, Option<Raising>>,
    receivers: Table<VcpuIndex, Receiver>,
}

impl LegacyTimers {
    /// What a vCPU's tick was waiting for at each instant.
    pub fn history(&self, vcpu: VcpuIndex) -> Option<&Timeline<Option<Relay>>> {
        self.receivers.get(vcpu).map(|receiver| &receiver.history)
    }

    /// Applies an event that `vcpus` and `kernel` have already seen.
    #[inline]
    pub(crate) fn apply(&mut self, event: &Event, vcpus: &mut Vcpus, kernel: &mut Kernel, names: &Names) {
        match event.kind {
            EventKind::Hrtimer(Hrtimer::Start { timer, function: Name::PIT_TIMER, expires, .. }) => {
                if let Some(source) = self.source(|source| source.timer == timer) {
                    *source = Source { timer, is_pit: true, expires: Some(expires), ..*source };
                }
            }
            EventKind::Kvm(Kvm::RaiseLine { line }) if TIMER_LINES.contains(&line) => {
                self.raise(event, vcpus, kernel, names);
            }
            _ if self.sources.is_empty() => {}
            _ => self.follow(event, vcpus, kernel),
        }
    }

    fn follow(&mut self, event: &Event, vcpus: &mut Vcpus, kernel: &mut Kernel) {
        match event.kind {
            EventKind::Hrtimer(Hrtimer::Start { timer, function: Name::HRTIMER_WAKEUP, soft_expires, .. }) => {
                if let Some(source) = self.sources.iter_mut().find(|source| source.relay == Some(event.pid)) {
                    *source = Source { timer, expires: Some(soft_expires), fired: None, ..*source };
                }
            }
            EventKind::Hrtimer(Hrtimer::Expire { timer, now, .. }) => {
                let offset = self.offsets.observe(event.ts, now);
                let source = self.sources.iter_mut().find(|source| source.timer == timer);
                *self.in_callback.slot(event.cpu) = source.as_ref().filter(|source| source.is_pit).map(|_| timer);
                if let Some(source) = source
                    && let Some(expires) = source.expires.take().filter(|&expires| expires <= now)
                {
                    source.fired.get_or_insert(Fired { due: offset.place(expires).min(event.ts), at: event.ts });
                }
            }
            EventKind::Wake { pid, .. } if event.in_interrupt => {
                let timer = self.in_callback.slot(event.cpu).take();
                if let Some(source) = self.sources.iter_mut().find(|source| Some(source.timer) == timer) {
                    source.relay = Some(pid);
                }
            }
            // The PIT's thread raises nothing while the guest has not answered the previous tick.
            EventKind::Switch { prev, state: Leaves::Asleep, .. } => {
                *self.raising.slot(event.cpu) = None;
                if let Some(source) = self.sources.iter_mut().find(|source| source.relay == Some(prev.pid)) {
                    source.fired = None;
                }
            }
            EventKind::Kvm(Kvm::AcceptIrq { vcpu_id, vector }) => self.accept(vcpu_id, vector, event, vcpus),
            EventKind::Kvm(Kvm::InjectIrq { vector }) => {
                if let Some(index) = vcpus.current(event) {
                    self.receivers.slot(index).inject(vector, event.ts);
                }
            }
            EventKind::Kvm(Kvm::Entry { .. }) => {
                if let Some(index) = vcpus.current(event) {
                    self.deliver(index, event.ts, vcpus);
                }
            }
            _ => {}
        }
        if let EventKind::Wake { pid, target_cpu: Some(cpu), .. } = event.kind
            && self.sources.iter().any(|source| source.relay == Some(pid))
        {
            kernel.cpu_mut(cpu).watch();
        }
    }

    /// The source that `is_wanted`, or a new one.
    fn source(&mut self, is_wanted: impl Fn(&Source) -> bool) -> Option<&mut Source> {
        let place = self.sources.iter().position(is_wanted).unwrap_or(self.sources.len());
        if place == self.sources.len() && place < MAX_SOURCES {
            self.sources.push(Source::default());
        }
        self.sources.get_mut(place)
    }

    fn raise(&mut self, event: &Event, vcpus: &Vcpus, kernel: &mut Kernel, names: &Names) {
        // A vCPU raises these lines only as it programs the device.
        if vcpus.find(event.pid).is_some() {
            return;
        }
        let name = names.text(kernel.tasks().name(event.pid));
        let pit_owner = name.strip_prefix("kvm-pit/").and_then(|pid| pid.parse().ok()).map(Pid);
        let is_pit = pit_owner.is_some();
        let has_source = self.sources.iter().any(|source| source.relay == Some(event.pid));
        let is_its_source = |source: &Source| match source.relay {
            Some(relay) => relay == event.pid,
            None => is_pit && !has_source && source.fired.is_some(),
        };
        let Some(source) = self.source(is_its_source) else { return };
        source.relay = Some(event.pid);
        kernel.cpu_mut(event.cpu).watch();
        let Some(fired) = source.fired.take() else { return };

        let owner = pit_owner.unwrap_or(event.pid);
        let thread = Relay::Thread { pid: event.pid, cpu: event.cpu, is_pit };
        let raising =
            Raising { relay: event.pid, owner, fired, at: event.ts, thread, first_vcpu: vcpu_of(owner, 0, vcpus) };
        *self.raising.slot(event.cpu) = Some(raising);
        if let Some(index) = raising.first_vcpu {
            self.hand_to(index, raising, None);
        }
    }

    fn accept(&mut self, vcpu_id: u32, vector: u8, event: &Event, vcpus: &mut Vcpus) {
        let is_for_the_line = |raising: &mut Raising| raising.relay == event.pid && event.ts - raising.at <= PROMPT_NS;
        let Some(raising) = self.raising.slot(event.cpu).take_if(is_for_the_line) else { return };
        if let Some(first) = raising.first_vcpu {
            self.receivers[first].raised.take_if(|raised| raised.at == raising.at);
        }
        let Some(index) = vcpu_of(raising.owner, vcpu_id, vcpus) else { return };
        self.hand_to(index, raising, Some(vector));
        let receiver = &mut self.receivers[index];
        if let Some(raised) = receiver.raised.as_mut().filter(|_| !receiver.has_injections) {
            raised.is_ready = true;
            // With APICv, the interrupt is posted to a guest that runs.
            if vcpus[index].state().place == Place::Guest {
                self.deliver(index, event.ts, vcpus);
            }
        }
    }

    fn hand_to(&mut self, vcpu: VcpuIndex, raising: Raising, vector: Option<u8>) {
        let receiver = self.receivers.slot(vcpu);
        // The first deadline stands, unless the guest may have masked the line.
        let is_awaited =
            |raised: RaisedTick| raised.vector.is_some() || raised.is_ready || receiver.sure_vector().is_some();
        if receiver.raised.is_some_and(is_awaited) {
            return;
        }
        let Raising { fired, at, thread, .. } = raising;
        receiver.raised = Some(RaisedTick { due: fired.due, at, vector, is_ready: false });
        receiver.history.set(fired.due, Some(Relay::Timer));
        receiver.history.set(fired.at, Some(thread));
        receiver.history.set(at, None);
    }

    fn deliver(&mut self, vcpu: VcpuIndex, at: i64, vcpus: &mut Vcpus) {
        let Some(RaisedTick { due, .. }) = self.receivers.slot(vcpu).raised.take_if(|raised| raised.is_ready) else {
            return;
        };
        let is_intact = vcpus[vcpu].intact_since() <= due;
        vcpus.announce(
            vcpu,
            HostChange::Timer(if is_intact { TimerOutcome::Delivered { due, at } } else { TimerOutcome::Lost }),
        );
    }

    pub(crate) fn trim(&mut self, vcpu: VcpuIndex, before: i64, most: usize) {
        if let Some(receiver) = self.receivers.get_mut(vcpu) {
            receiver.history.trim(before, most, |_, _, _| {});
        }
    }
}

/// The vCPU with this id in the VM of the process `owner`. Of several, it is the thread that was made next after that.
fn vcpu_of(owner: Pid, vcpu_id: u32, vcpus: &Vcpus) -> Option<VcpuIndex> {
    let with_id = vcpus.all().iter().filter(|(_, vcpu)| vcpu.vcpu_id() == Some(vcpu_id));
    with_id.min_by_key(|(_, vcpu)| (vcpu.tid() < owner, vcpu.tid())).map(|(index, _)| index)
}
