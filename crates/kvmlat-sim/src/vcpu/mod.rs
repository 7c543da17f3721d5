//! One vCPU, simulated from the start of the recording to its end.
//!
//! The code follows the CPU: the guest calls into KVM when it exits, and either calls into the host when an interrupt
//! is due. Two loops let time pass and look for what may interrupt, [`Machine::guest_work`] and
//! [`Machine::host_work`]. Costs are those of a 3 GHz Intel machine with tracing on, each varied by a quarter.
//!
//! ```text
//! chores, guest, guest_log    the guest's tasks, timers and scheduler
//! kvm, lapic                  entries, exits, halts; the virtual APIC timer
//! interrupts, scheduler       the host CPU
//! ```

mod chores;
mod guest;
mod guest_log;
mod interrupts;
mod kvm;
mod lapic;
mod scheduler;

use std::collections::VecDeque;

use tracedat::write::{Context, Value};

use crate::agenda::{Agenda, NEVER, Strike};
use crate::cast::{Cast, Role, Task};
use crate::clock::Clocks;
use crate::events::Event;
use crate::ledger::{Ledger, Owner};
use crate::random::Random;
use crate::reason::Reason;
use crate::trace::Trace;
use crate::{Cause, Guest, Host, Kind, START_NS, Scenario, Series, Tick};

const IRQS_OFF: u8 = 0x01;
const HARD_IRQ: u8 = 0x08;
const SOFTIRQ: u8 = 0x10;
const NMI: u8 = 0x40;
const TIMER_VECTOR: i32 = 0xec;

/// Where a vCPU's events and ticks go.
pub(crate) struct Outputs<'a> {
    pub host: &'a mut Trace,
    pub guest: Option<&'a mut Trace>,
    pub ticks: &'a mut dyn FnMut(Tick),
}

/// Disturbances, by what they wait for.
struct Agendas<'a> {
    /// The host having interrupts on.
    interrupts: Agenda<'a>,
    nmis: Agenda<'a>,
    /// The guest running.
    firmware: Agenda<'a>,
    /// The halted vCPU's CPU going idle.
    sleeps: Agenda<'a>,
    timer_writes: Agenda<'a>,
    /// The guest being idle.
    chores: Agenda<'a>,
}

impl<'a> Agendas<'a> {
    fn new(cast: &'a Cast<'a>, random: &mut Random, end: i64) -> Self {
        use Cause::*;
        let mut roles: Vec<_> = cast.roles.iter().collect();
        let mut of = |wanted: fn(&Cause) -> bool| {
            Agenda::new(roles.extract_if(.., |role| wanted(&role.disturbance.cause)), random, end)
        };
        Self {
            nmis: of(|cause| matches!(cause, Nmi(_))),
            firmware: of(|cause| matches!(cause, Smi | Hwlat)),
            sleeps: of(|cause| matches!(cause, DeepIdle | LateHostTimer)),
            timer_writes: of(|cause| matches!(cause, SlowTimerWrite)),
            chores: of(|cause| {
                matches!(cause, IcrStorm | NestedExits | Mmio(_) | VmmMmio(_) | VmmPort(_) | PageFault)
                    || matches!(cause, GuestTask(_) | GuestIrq(_) | InterruptsOff(_))
            }),
            interrupts: of(|_| true),
        }
    }
}

/// The host CPU that the vCPU is on.
struct HostCpu<'a> {
    /// An index into the cast's seats.
    seat: usize,
    current: &'a Task,
    flags: u8,
    /// Tasks that go before the vCPU.
    runqueue: VecDeque<Strike<'a>>,
    softirqs: VecDeque<Strike<'a>>,
    /// A limit that applies as soon as the vCPU can be preempted.
    throttle: Option<Strike<'a>>,
}

/// The vCPU's thread, as KVM and the host's scheduler see it.
struct Thread<'a> {
    in_guest: bool,
    halted: bool,
    runnable: bool,
    /// While it is blocked in the VMM: when another of the VMM's threads will wake it.
    blocked: Option<(i64, &'a Role<'a>)>,
    /// Who owns its time outside the guest while nothing else claims it.
    state: Owner<'a>,
}

pub(crate) struct Machine<'a> {
    host: &'a Host,
    guest: &'a Guest,
    cast: &'a Cast<'a>,
    guest_clocks: Clocks,
    threshold: i64,
    end: i64,
    out: Outputs<'a>,

    now: i64,
    random: Random,
    ledger: Ledger<'a>,
    agendas: Agendas<'a>,
    cpu: HostCpu<'a>,
    thread: Thread<'a>,
    lapic: lapic::Lapic,
    os: guest::Os<'a>,
    exits: [u64; Reason::COUNT],
}

impl<'a> Machine<'a> {
    pub fn new(
        scenario: &'a Scenario,
        cast: &'a Cast<'a>,
        clocks: Clocks,
        mut random: Random,
        out: Outputs<'a>,
    ) -> Self {
        let end = scenario.duration_ns;
        let idle = &cast.host.seats[0].idle;
        Self {
            host: &scenario.host,
            guest: &scenario.guests[cast.guest_index],
            cast,
            guest_clocks: clocks,
            threshold: scenario.threshold_ns,
            end,
            out,
            now: 0,
            agendas: Agendas::new(cast, &mut random, end),
            random,
            ledger: Ledger::default(),
            cpu: HostCpu {
                seat: 0,
                current: idle,
                flags: 0,
                runqueue: VecDeque::new(),
                softirqs: VecDeque::new(),
                throttle: None,
            },
            thread: Thread {
                in_guest: false,
                halted: false,
                runnable: true,
                blocked: None,
                state: Owner::new(Kind::HaltWakeup, Reason::Halt.name(scenario.host.vendor)),
            },
            lapic: lapic::Lapic::default(),
            os: guest::Os::new(&cast.guest),
            exits: [0; Reason::COUNT],
        }
    }

    /// Runs to the end, and gives the number of exits for each [`Reason`].
    pub fn run(mut self) -> [u64; Reason::COUNT] {
        self.switch_to(&self.cast.host.thread);
        self.enter();
        self.start_guest();
        while self.now < self.end && !self.cannot_write() {
            match self.agendas.chores.take(self.now) {
                Some(chore) => self.chore(chore),
                None => self.guest_idle(),
            }
        }
        self.exits
    }

    fn cannot_write(&self) -> bool {
        self.out.host.error.is_some() || self.out.guest.as_ref().is_some_and(|trace| trace.error.is_some())
    }

    /// Lets time pass with nothing able to interrupt. Only another CPU can act meanwhile.
    fn spend(&mut self, ns: i64, owner: Owner<'a>) {
        let until = self.now + ns;
        while self.now < until {
            let wakes_at = self.thread.blocked.map_or(NEVER, |(at, _)| at);
            let stop = until.min(self.lapic.posts_at().min(wakes_at).max(self.now + 1));
            // What runs on the CPU of a thread that waits for another keeps nothing from it.
            self.ledger.add(self.now, stop, if wakes_at < NEVER { self.thread.state } else { owner });
            self.now = stop;
            if let Some((_, waker)) = self.thread.blocked.take_if(|(at, _)| *at <= stop) {
                self.wake_from_afar(waker);
            }
            if self.lapic.posts_at() <= self.now {
                self.post_timer();
            }
        }
    }

    fn spend_about(&mut self, ns: i64, owner: Owner<'a>) {
        let ns = self.random.about(ns);
        self.spend(ns, owner);
    }

    /// Notes that a deadline is delivered now.
    fn deliver(&mut self, series: Series, due: i64) {
        let latency_ns = (self.now - due).max(0);
        let parts = if latency_ns > self.threshold { self.ledger.bill(due) } else { Vec::new() };
        let (guest, vcpu) = (self.cast.guest_index, self.cast.guest_cpu);
        (self.out.ticks)(Tick { guest, vcpu, series, due_ns: START_NS + due, latency_ns, parts });
    }

    fn host_cpu(&self) -> u32 {
        self.cast.host.seats[self.cpu.seat].cpu
    }

    /// Logs an event now, on the vCPU's host CPU.
    fn log(&mut self, event: Event, values: &[Value<'_>]) {
        let context = Context { pid: self.cpu.current.pid, flags: self.cpu.flags };
        self.out.host.log(self.host_cpu(), self.now, context, event, values);
    }
}
