//! The `device` series: from a device's interrupt to its handler, or to the thread that it wakes.
//!
//! ```text
//! raised (host)   handler   softirq, irq/N or kworker   wakes the task   switched in
//!    |---------------|-----------------------------------------------------|
//! ```
//!
//! The host logs a vector and the guest a name. A handler that runs while just one vector is pending pairs the two.

use kvmlat_model::report::Series;
use rustc_hash::FxHashMap;

use super::delay::{Delay, Detection, Thread};
use crate::decode::{CoKernel, Event, EventKind, ExitClass, Hrtimer, Leaves, NO_PRIO, Name, Names, Task};
use crate::ids::{CpuId, Pid, Table, VcpuIndex};
use crate::state::{Host, Kernel, Pending, Raised};

/// A guest that was kicked for an interrupt is in its handler this soon after its entry.
const TO_HANDLER_NS: i64 = 50_000;

type Found = Vec<(CpuId, Detection)>;

/// An interrupt whose handler has begun.
#[derive(Debug, Clone, Copy)]
struct Handled {
    raised: i64,
    handler: i64,
    cpu: CpuId,
}

#[derive(Debug, Default)]
struct CpuInterrupts {
    /// The vector of each interrupt, by its name and number.
    vectors: FxHashMap<(Name, Name), u8>,
    /// For each vector, when its handler last began.
    served: FxHashMap<u8, i64>,
    /// The interrupt that the CPU is in, or whose softirq it runs.
    current: Option<Handled>,
}

impl CpuInterrupts {
    /// When the interrupt was raised whose handler begins at `ts`. `raised` are the vCPU's latest, the oldest first.
    fn serve(
        &mut self,
        irq: (Name, Name),
        ts: i64,
        raised: impl DoubleEndedIterator<Item = Raised> + Clone,
    ) -> Option<i64> {
        let pending = raised.filter(|raised| self.served.get(&raised.vector).is_none_or(|&served| raised.ts > served));
        let is_free = |vector: u8| !self.vectors.values().any(|&taken| taken == vector);
        let known =
            self.vectors.get(&irq).copied().filter(|&vector| pending.clone().any(|raised| raised.vector == vector));
        let mut free = pending.clone().rev().map(|raised| raised.vector).filter(|&vector| is_free(vector));
        let vector = known.or_else(|| free.next())?;
        let is_certain = known.is_some() || free.all(|other| other == vector);
        let own = pending.filter(|raised| raised.vector == vector);
        // Where an event may be for another interrupt or another VM, only the latest gives a sure lower bound.
        let first_sure = own.clone().find(|raised| raised.is_sure && is_certain);
        let since = first_sure.or(own.clone().next_back())?.ts;
        if is_certain {
            self.vectors.insert(irq, vector);
        }
        self.served.insert(vector, ts);
        Some(since)
    }
}

#[derive(Debug)]
pub(super) struct Devices {
    /// With a task, a delay ends when one of its threads runs.
    task: Option<String>,
    by_cpu: Table<CpuId, CpuInterrupts>,
    /// The tasks that an interrupt has woken, directly or through a kernel thread, and that have not slept since.
    woken: Pending<Handled>,
}

impl Devices {
    pub fn new(task: Option<String>) -> Self {
        Self { task, by_cpu: Table::default(), woken: Pending::default() }
    }

    /// `on_host` is the vCPU of the event's CPU, if the host's trace shares the guest's clock.
    pub fn apply(
        &mut self,
        event: &Event,
        kernel: &Kernel,
        on_host: Option<(&Host, VcpuIndex)>,
        names: &Names,
        found: &mut Found,
    ) {
        match event.kind {
            EventKind::IrqEntry { name, detail, device: true, .. } if !name.is_timer_irq() => {
                self.handler(event, (name, detail), kernel, on_host, found);
            }
            EventKind::IrqEntry { .. } | EventKind::Hrtimer(Hrtimer::Expire { .. }) => {
                self.by_cpu.slot(event.cpu).current = None;
            }
            EventKind::Wake { pid, .. } | EventKind::CoKernel(CoKernel::Resume { pid, .. }) => {
                self.wake(pid, event, kernel, names);
            }
            EventKind::Switch { prev, state, next } => {
                if matches!(state, Leaves::Asleep | Leaves::Dead) {
                    self.woken.take(prev.pid.key());
                }
                self.switch_in(next, event, kernel, names, found);
            }
            EventKind::CoKernel(CoKernel::Switch { next, .. }) => self.switch_in(next, event, kernel, names, found),
            _ => {}
        }
    }

    fn handler(
        &mut self,
        event: &Event,
        irq: (Name, Name),
        kernel: &Kernel,
        on_host: Option<(&Host, VcpuIndex)>,
        found: &mut Found,
    ) {
        let interrupts = self.by_cpu.slot(event.cpu);
        // An earlier interrupt may have been handled unseen.
        let seen_since = kernel.cpu(event.cpu).intact_since().max(kernel.first_ts().unwrap_or(event.ts));
        let raised = on_host.and_then(|(host, vcpu)| {
            let raised = host.raised().of(vcpu).filter(|raised| (seen_since..=event.ts).contains(&raised.ts));
            let quiet_since = kernel.cpu(event.cpu).previous_ts().unwrap_or(seen_since);
            interrupts.serve(irq, event.ts, raised).or_else(|| called_for(host, vcpu, quiet_since, event.ts))
        });
        interrupts.current = Some(Handled { raised: raised.unwrap_or(event.ts), handler: event.ts, cpu: event.cpu });
        if let Some(raised) = raised.filter(|_| self.task.is_none()) {
            found.push((event.cpu, Detection::Delay(Delay::new(Series::Device, raised, event.ts))));
        }
    }

    fn wake(&mut self, pid: Pid, event: &Event, kernel: &Kernel, names: &Names) {
        let name = kernel.tasks().name(pid);
        let is_named = self.is_named(name, names);
        if self.task.is_none() || !(is_named || names.continues_interrupts(name)) {
            return;
        }
        let is_helper = names.continues_interrupts(kernel.tasks().name(event.pid));
        let by_helper = self.woken.get(event.pid.key()).copied().filter(|_| is_helper && !event.in_hard_interrupt);
        let is_in_interrupt = kernel.acting_task(event).is_none() || kernel.cpu(event.cpu).in_softirq();
        let by_interrupt = self.by_cpu.slot(event.cpu).current.filter(|_| is_in_interrupt);
        let is_running = kernel.cpus().values().any(|cpu| cpu.pid() == Some(pid));
        let Some(handled) = by_interrupt.or(by_helper).filter(|_| !(is_named && is_running)) else { return };
        if self.woken.get(pid.key()).is_none() {
            self.woken.insert(pid.key(), event.ts, handled);
        }
        if is_named && by_interrupt.is_none() {
            // A helper that stays busy must not date a later wake-up back to this interrupt.
            self.woken.take(event.pid.key());
        }
    }

    fn switch_in(&mut self, task: Task, event: &Event, kernel: &Kernel, names: &Names, found: &mut Found) {
        self.by_cpu.slot(event.cpu).current = None;
        if !self.is_named(task.name, names) {
            return;
        }
        let Some((_, handled)) = self.woken.take(task.pid.key()) else { return };
        let is_whole = [handled.cpu, event.cpu].iter().all(|&cpu| kernel.cpu(cpu).intact_since() <= handled.handler);
        let detection = if is_whole {
            Detection::Delay(delay(handled, task, event.ts))
        } else {
            Detection::Unmeasurable { series: Series::Device, pid: Some(task.pid) }
        };
        found.push((event.cpu, detection));
    }

    fn is_named(&self, name: Name, names: &Names) -> bool {
        self.task.as_deref().is_some_and(|task| names.is_task(name, task))
    }

    /// Hands out the task's threads that still wait for a CPU where the trace ends.
    pub fn finish(&self, kernel: &Kernel, names: &Names, found: &mut Found) {
        let mut woken: Vec<_> = self.woken.iter().map(|(key, handled)| (Pid::of_key(key), *handled)).collect();
        woken.sort_by_key(|(pid, _)| *pid);
        for (pid, handled) in woken {
            let task = Task { pid, name: kernel.tasks().name(pid), prio: NO_PRIO };
            if self.is_named(task.name, names) {
                found.push((handled.cpu, Detection::Overdue(delay(handled, task, kernel.now()))));
            }
        }
    }
}

/// Where no event has raised an interrupt: the wake-up or the kick that has brought the vCPU straight to its handler.
/// The guest has logged nothing between `quiet_since` and `handler`.
fn called_for(host: &Host, vcpu: VcpuIndex, quiet_since: i64, handler: i64) -> Option<i64> {
    let vcpu = &host.vcpus()[vcpu];
    let entry = vcpu.last_entry().filter(|&entry| entry > quiet_since)?;
    let mut since = None;
    for (start, _, state) in vcpu.timeline().between(quiet_since, entry) {
        let is_called = match host.exits().get(state.exit).class {
            ExitClass::Halt => state.halt_over,
            ExitClass::Interrupt => handler - entry <= TO_HANDLER_NS,
            _ => false,
        };
        since = if is_called { since.or(Some(start)) } else { None };
    }
    since
}

fn delay(handled: Handled, task: Task, end: i64) -> Delay {
    let thread = Thread::new(task, handled.raised, handled.handler, handled.cpu);
    Delay { thread: Some(thread), ..Delay::new(Series::Device, handled.raised, end) }
}
