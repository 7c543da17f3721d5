//! All vCPU threads of a host, and which of them an event belongs to.

use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;

use super::change::HostChange;
use super::kernel::Kernel;
use super::vcpu::Vcpu;
use crate::decode::{Event, Name};
use crate::ids::{CpuId, Pid, Table, VcpuIndex};
use crate::interval::Interval;

/// vCPU threads followed. KVM itself allows 4,096 to one VM.
const MAX_VCPUS: usize = 4_096;

#[derive(Debug)]
pub(crate) struct Vcpus {
    all: Table<VcpuIndex, Vcpu>,
    by_tid: FxHashMap<Pid, VcpuIndex>,
    /// The vCPU that last logged a KVM event on each CPU, which spares most look-ups.
    last_on_cpu: Table<CpuId, Option<VcpuIndex>>,
    is_full: bool,
    window: Interval,
    /// What the latest event has led to.
    changes: Vec<(VcpuIndex, HostChange)>,
}

// Queries.
impl Vcpus {
    pub(super) fn end_window(&mut self, until: i64) {
        self.window.until = until;
        for vcpu in self.all.values_mut() {
            vcpu.end_window(until);
        }
    }

    pub fn all(&self) -> &Table<VcpuIndex, Vcpu> {
        &self.all
    }

    pub fn find(&self, tid: Pid) -> Option<VcpuIndex> {
        self.by_tid.get(&tid).copied()
    }

    pub fn of_thread(&self, tid: Pid) -> Option<&Vcpu> {
        self.find(tid).map(|index| &self.all[index])
    }

    /// The vCPU whose thread logged `event`, once it has entered or left its guest on that CPU.
    #[inline]
    pub fn current(&self, event: &Event) -> Option<VcpuIndex> {
        let index = (*self.last_on_cpu.get(event.cpu)?)?;
        (self.all[index].tid() == event.pid || !event.pid.is_known()).then_some(index)
    }

    /// Whether threads beyond the limit were left out.
    pub fn is_full(&self) -> bool {
        self.is_full
    }

    #[inline]
    pub(super) fn changes(&self) -> &[(VcpuIndex, HostChange)] {
        &self.changes
    }
}

// Commands.
impl Vcpus {
    pub(super) fn new(window: Interval) -> Self {
        Self {
            all: Table::default(),
            by_tid: FxHashMap::default(),
            last_on_cpu: Table::default(),
            is_full: false,
            window,
            changes: Vec::new(),
        }
    }

    #[inline]
    pub(super) fn forget_changes(&mut self) {
        self.changes.clear();
    }

    #[inline]
    pub(super) fn announce(&mut self, index: VcpuIndex, change: HostChange) {
        self.changes.push((index, change));
    }

    /// The index of the vCPU with this thread id, which is followed from now on.
    pub(super) fn follow(&mut self, tid: Pid) -> Option<VcpuIndex> {
        if self.all.len() == MAX_VCPUS && !self.by_tid.contains_key(&tid) {
            self.is_full = true;
            return None;
        }
        Some(*self.by_tid.entry(tid).or_insert_with(|| self.all.push(Vcpu::new(tid, self.window))))
    }

    /// The vCPU of an entry or an exit. `has_entries` says whether the trace has `kvm_entry`.
    #[inline]
    pub(super) fn identify(&mut self, event: &Event, vcpu_id: Option<u32>, has_entries: bool) -> Option<VcpuIndex> {
        let current = self.current(event);
        if event.pid.is_known() {
            return current.or_else(|| self.follow(event.pid));
        }
        // In text without a task column, the id or else the CPU is all there is to go by. An exit has no id before
        // Linux 5.10, so a paste that starts at one has a vCPU that is known by its CPU until the next entry names it.
        let stand_in = |number: u32| Pid(-1 - number as i32);
        let Some(id) = vcpu_id else {
            let first_for_cpus = MAX_VCPUS as u32 + 1;
            return current
                .or_else(|| self.follow(stand_in(if has_entries { first_for_cpus + event.cpu.0 } else { 0 })));
        };
        let named = self.all.iter().find(|(_, vcpu)| vcpu.vcpu_id() == Some(id)).map(|(index, _)| index);
        let unnamed = current.filter(|&index| self.all[index].vcpu_id().is_none());
        named.or(unnamed).or_else(|| self.follow(stand_in(id.min(MAX_VCPUS as u32))))
    }

    #[inline]
    pub(super) fn place_on_cpu(&mut self, index: VcpuIndex, event: &Event, kernel: &mut Kernel) {
        if self.last_on_cpu.slot(event.cpu).replace(index) != Some(index) {
            kernel.cpu_mut(event.cpu).run_vcpu(self.all[index].tid());
        }
        self.all[index].runs_on(event.cpu, event.ts);
    }

    /// Ends the exit in progress, at a known time or not.
    #[inline]
    pub(super) fn close_exit(&mut self, index: VcpuIndex, end: Option<i64>) {
        if let Some(exit) = self.all[index].close_exit(end) {
            self.announce(index, HostChange::ExitEnded(exit));
        }
    }

    pub(super) fn lose(&mut self, index: VcpuIndex, from: i64, until: i64, why: Name) {
        if let Some(exit) = self.all[index].lose(from, until, why) {
            self.announce(index, HostChange::ExitEnded(exit));
        }
    }

    /// Forgets what was known of the vCPUs on a CPU.
    pub(super) fn lose_on_cpu(&mut self, cpu: CpuId, from: i64, until: i64, why: Name) {
        for index in self.all.keys() {
            if self.all[index].state().cpu == cpu && self.all[index].span().is_some() {
                self.lose(index, from, until, why);
            }
        }
    }

    /// A vCPU's events do not pair up, so some are missing between `from` and `until`.
    pub(super) fn break_pairing(&mut self, index: VcpuIndex, from: i64, until: i64, kernel: &mut Kernel) {
        kernel.count_hole(from, until);
        self.lose(index, from, until, Name::HOLE);
    }
}

impl Index<VcpuIndex> for Vcpus {
    type Output = Vcpu;

    #[inline]
    fn index(&self, index: VcpuIndex) -> &Vcpu {
        &self.all[index]
    }
}

impl IndexMut<VcpuIndex> for Vcpus {
    #[inline]
    fn index_mut(&mut self, index: VcpuIndex) -> &mut Vcpu {
        &mut self.all[index]
    }
}
