//! The traces that the recorder's agent leaves in a guest: its task, and the vsock device that it sends through.
//!
//! The trace does not say which interrupt is the vsock device's. It is the one whose handler wakes a worker for
//! one of the vsock driver's work items.
//!
//! A co-kernel makes that interrupt dear. If it comes again before its handler is done, `handle_edge_irq` masks it,
//! and unmasks it when the handler has returned. Those write 1 and 0 to the device's MSI-X table and read it back.
//! QEMU serves these accesses, and the unmasking can wait for the host's RCU.
//!
//! ```text
//! guest   irq_handler_entry .............. irq_handler_exit
//! host                   write 1, read                       write 0 ---------- 30 ms ---------- read
//! ```

use std::collections::VecDeque;

use super::kernel::Kernel;
use super::vcpu::ClosedExit;
use crate::decode::{Event, EventKind, Name, Names};
use crate::ids::{CpuId, Pid, Table};

/// The device is still busy with the agent's data this long after the agent last ran.
const SENDING_NS: i64 = 200_000_000;
/// The guest runs for less than this between a handler's end and the unmasking, or between two exits of that.
const AT_ONCE_NS: i64 = 10_000;
/// An interrupt is unmasked within this time of its masking.
const MASKED_NS: i64 = 1_000_000;
/// Limits on the queues below. Each is far more than the time that a bill looks back can hold.
const MAX_BURSTS: usize = 64;
const MAX_ACCESSES: usize = 4_096;
const MAX_WOKEN: usize = 16;

/// A device's interrupt, by its handler's name and its number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Interrupt {
    pub name: Name,
    pub number: Name,
}

/// An exit that an interrupt's handling made, to a register of its device.
#[derive(Debug, Clone, Copy)]
struct Access {
    interrupt: Interrupt,
    cpu: CpuId,
    /// The page of registers, as the exit's detail.
    page: Name,
    start: i64,
    end: i64,
}

/// What one CPU is doing, as far as a device's interrupt goes.
#[derive(Debug, Clone, Copy, Default)]
enum Handling {
    #[default]
    Nothing,
    /// It is in the handler, and in no other interrupt within it.
    Inside(Interrupt),
    /// It has logged nothing since the handler returned at this time.
    After(Interrupt, i64),
    /// It has made this write to unmask the interrupt, and has still logged nothing.
    Unmasked(Access),
}

#[derive(Debug, Default)]
pub(crate) struct Agent {
    /// The vsock device's interrupt, once the trace has shown it.
    vsock: Option<Interrupt>,
    /// When the trace showed that interrupt. `None` if it was known from the start.
    vsock_learnt: Option<i64>,
    /// The first and last time of each stretch in which the agent ran.
    bursts: VecDeque<(i64, i64)>,
    cpus: Table<CpuId, Handling>,
    /// Each CPU's latest write of 1 to a device: the page, and the time.
    masks: Table<CpuId, Option<(Name, i64)>>,
    /// The tasks that handlers have woken, until each begins a work item.
    woken: VecDeque<(Pid, Interrupt)>,
    accesses: VecDeque<Access>,
}

impl Agent {
    pub fn vsock(&self) -> Option<Interrupt> {
        self.vsock
    }

    pub fn vsock_learnt(&self) -> Option<i64> {
        self.vsock_learnt
    }

    /// Says which interrupt is the vsock device's, ahead of the events that would show it.
    pub fn expect_vsock(&mut self, interrupt: Interrupt) {
        self.vsock = Some(interrupt);
    }

    /// Applies an event that the guest's `kernel` has already seen.
    #[inline]
    pub fn apply(&mut self, event: &Event, kernel: &Kernel, names: &Names) {
        if let EventKind::Switch { prev, next, .. } = event.kind
            && (prev.name == Name::TRACE_CMD || next.name == Name::TRACE_CMD)
        {
            self.ran(event.ts);
        }
        if !self.is_sending(event.ts) {
            return;
        }
        let activity = kernel.cpu(event.cpu).activity();
        let handling = self.cpus.slot(event.cpu);
        *handling = match (event.kind, *handling) {
            _ if activity.device => Handling::Inside(Interrupt { name: activity.name, number: activity.detail }),
            (EventKind::IrqExit { device: true }, Handling::Inside(interrupt)) => Handling::After(interrupt, event.ts),
            _ => Handling::Nothing,
        };
        match (event.kind, *handling) {
            (EventKind::Wake { pid, .. }, handling) => {
                self.woken.retain(|(other, _)| *other != pid);
                if let Handling::Inside(interrupt) = handling {
                    push(&mut self.woken, (pid, interrupt), MAX_WOKEN);
                }
            }
            (EventKind::WorkStart { function, .. }, _) => self.work_starts(event, function, names),
            _ => {}
        }
    }

    fn ran(&mut self, ts: i64) {
        match self.bursts.back_mut() {
            Some((_, last)) if ts - *last <= SENDING_NS => *last = ts,
            _ => {
                push(&mut self.bursts, (ts, ts), MAX_BURSTS);
                // Nothing was followed since the last burst.
                self.cpus = Table::default();
                self.woken.clear();
            }
        }
    }

    /// A worker's first item is that of whoever woke it.
    fn work_starts(&mut self, event: &Event, function: Name, names: &Names) {
        let waker = self.woken.iter().position(|(pid, _)| *pid == event.pid).and_then(|at| self.woken.remove(at));
        if let Some((_, interrupt)) = waker
            && self.vsock.is_none()
            && matches!(names.text(function), "virtio_transport_rx_work" | "virtio_transport_tx_work")
        {
            self.vsock = Some(interrupt);
            self.vsock_learnt = Some(event.ts);
        }
    }

    /// Applies an exit of the guest CPU `cpu` that has accessed `page`, or `None` for any other exit.
    #[inline]
    pub fn exited(&mut self, cpu: CpuId, exit: &ClosedExit, page: Option<Name>) {
        if !self.is_sending(exit.start) {
            return;
        }
        let Some((page, end)) = page.zip(exit.end) else { return };
        if exit.written == Some(1) {
            *self.masks.slot(cpu) = Some((page, end));
        }
        let is_masked = self.masks.slot(cpu).is_some_and(|(masked, at)| masked == page && exit.start - at <= MASKED_NS);
        let access = |interrupt| Access { interrupt, cpu, page, start: exit.start, end };
        let handling = self.cpus.slot(cpu);
        let access = match *handling {
            Handling::Inside(interrupt) => access(interrupt),
            Handling::After(interrupt, returned)
                if exit.start - returned <= AT_ONCE_NS && is_masked && exit.written == Some(0) =>
            {
                *handling = Handling::Unmasked(access(interrupt));
                access(interrupt)
            }
            Handling::Unmasked(write) if exit.start - write.end <= AT_ONCE_NS && write.page == page => {
                *handling = Handling::Nothing;
                access(write.interrupt)
            }
            _ => return,
        };
        push(&mut self.accesses, access, MAX_ACCESSES);
    }

    /// Whether the agent runs at about `ts`.
    #[inline]
    pub fn is_sending(&self, ts: i64) -> bool {
        self.sends_within(ts, ts)
    }

    /// Whether it does at any time from `start` to `end`.
    #[inline]
    pub fn sends_within(&self, start: i64, end: i64) -> bool {
        let latest = self.bursts.iter().rev().find(|(first, _)| *first <= end);
        latest.is_some_and(|(_, last)| start <= last.saturating_add(SENDING_NS))
    }

    /// Whether `cpu` spent all of `start..end` in one exit that was made for the vsock device's interrupt.
    pub fn is_vsock_access(&self, cpu: CpuId, start: i64, end: i64) -> bool {
        let mut recent = self.accesses.iter().rev().take_while(|access| access.end >= end);
        recent.any(|access| access.cpu == cpu && access.start <= start && Some(access.interrupt) == self.vsock)
    }
}

fn push<T>(queue: &mut VecDeque<T>, item: T, most: usize) {
    if queue.len() == most {
        queue.pop_front();
    }
    queue.push_back(item);
}
