//! The recent kernel stacks of each host CPU, and of whoever gave that CPU a job.
//!
//! A stack is no event of a timeline: it changes no state, and no interval begins or ends at it.
//!
//! ```text
//! CPU 0:  workqueue_queue_work  kernel_stack                     waits by the work's address, and then
//! CPU 1:                           workqueue_execute_start       joins this CPU's ring as a Job's sender
//! CPU 1:                              hrtimer_expire_entry  kernel_stack        a Sample of the task
//! ```

use std::collections::VecDeque;

use tracedat::StackFormat;

use super::kernel::Kernel;
use super::pending::Pending;
use crate::decode::{Event, EventKind, Name, Targets};
use crate::ids::{CpuId, Pid, Table};

/// Entries kept for each CPU. A spike is billed a few thousand events after it ends.
const RING_ENTRIES: usize = 2_048;
/// The part of a record that is kept: over a hundred addresses.
const MAX_BYTES: usize = 1_040;

/// One `kernel_stack` record. Its frames are read only if a bill needs them.
#[derive(Debug)]
pub(crate) struct RawStack {
    pub ts: i64,
    pub payload: Box<[u8]>,
}

#[derive(Debug)]
pub(crate) enum StackEntry {
    /// A work item or a remote call started here, or an IPI was sent here.
    Job { ts: i64, function: Name, sender: Option<RawStack> },
    /// This task had the CPU.
    Sample { pid: Pid, in_interrupt: bool, stack: RawStack },
}

/// An event that gives a CPU a job.
#[derive(Debug, Clone, Copy)]
enum Order {
    Queue { key: u64 },
    Ipi { target: CpuId, function: Name },
}

#[derive(Debug, Default)]
struct CpuStacks {
    ring: VecDeque<StackEntry>,
    /// Set while the CPU's latest event is an order, with the task that logged it.
    order: Option<(Order, Pid)>,
}

#[derive(Debug)]
pub(crate) struct Stacks {
    format: Option<StackFormat>,
    has_any: bool,
    cpus: Table<CpuId, CpuStacks>,
    /// The sender's stack of each queued job that has not started.
    queued: Pending<RawStack>,
}

impl Stacks {
    pub fn new(format: Option<StackFormat>) -> Self {
        Self { format, has_any: false, cpus: Table::default(), queued: Pending::default() }
    }

    /// How to read the stacks, once there has been one.
    pub fn format(&self) -> Option<StackFormat> {
        if self.has_any { self.format } else { None }
    }

    /// A CPU's entries, the latest first.
    pub fn of(&self, cpu: CpuId) -> impl Iterator<Item = &StackEntry> {
        self.cpus.get(cpu).into_iter().flat_map(|cpu| cpu.ring.iter().rev())
    }

    /// Takes the `payload` of a stack's record. It belongs to the event before it on its CPU.
    pub fn add(&mut self, event: &Event, payload: &[u8], kernel: &Kernel) {
        self.has_any = true;
        let Event { cpu, pid, ts, in_interrupt, .. } = *event;
        let stack = RawStack { ts, payload: payload[..payload.len().min(MAX_BYTES)].into() };
        match self.cpus.slot(cpu).order.take().filter(|&(_, sender)| sender == pid) {
            Some((Order::Queue { key }, _)) => self.queued.insert(key, ts, stack),
            Some((Order::Ipi { target, function }, _)) => {
                self.push(target, StackEntry::Job { ts, function, sender: Some(stack) }, kernel);
            }
            None => self.push(cpu, StackEntry::Sample { pid, in_interrupt, stack }, kernel),
        }
    }

    /// Takes any other event.
    #[inline]
    pub fn apply(&mut self, event: &Event, kernel: &Kernel) {
        let order = match event.kind {
            EventKind::Queue { key } => {
                self.queued.take(key);
                Some(Order::Queue { key })
            }
            EventKind::Ipi { targets: Targets::One(target), callback } => {
                Some(Order::Ipi { target, function: callback })
            }
            EventKind::WorkStart { function, key } | EventKind::CallEntry { function, key, .. } if self.has_any => {
                let sender = self.queued.take(key).map(|(_, stack)| stack);
                self.push(event.cpu, StackEntry::Job { ts: event.ts, function, sender }, kernel);
                None
            }
            _ => None,
        };
        self.cpus.slot(event.cpu).order = order.map(|order| (order, event.pid));
    }

    /// Events are missing on `cpu`, so a queued job's stack may be that of an earlier order.
    pub fn lose(&mut self, cpu: CpuId) {
        self.cpus.slot(cpu).order = None;
        self.queued = Pending::default();
    }

    fn push(&mut self, cpu: CpuId, entry: StackEntry, kernel: &Kernel) {
        if kernel.cpus().get(cpu).is_some_and(|cpu| cpu.is_watched()) {
            let ring = &mut self.cpus.slot(cpu).ring;
            if ring.len() == RING_ENTRIES {
                ring.pop_front();
            }
            ring.push_back(entry);
        }
    }
}
