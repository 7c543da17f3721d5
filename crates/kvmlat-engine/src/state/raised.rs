//! The latest interrupts that devices have raised for each vCPU.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashSet;

use super::vcpu::Vcpu;
use super::vcpus::Vcpus;
use crate::decode::{Event, EventKind, ExitTable, Kvm};
use crate::ids::{Table, VcpuIndex};

/// Linux gives these vectors to devices. Above them are its timer and its IPIs.
const DEVICE_VECTORS: Range<u8> = 0x20..0xec;
/// Interrupts remembered for each vCPU. Those of one vector merge in the APIC, so few are pending at once.
const REMEMBERED: usize = 256;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Raised {
    pub ts: i64,
    pub vector: u8,
    /// False if the event can as well be for a vCPU of another VM.
    pub is_sure: bool,
}

#[derive(Debug, Default)]
pub(crate) struct RaisedInterrupts {
    by_vcpu: Table<VcpuIndex, VecDeque<Raised>>,
    /// Whether the trace shows interrupts as they reach the APIC. If not, only their injection tells of them.
    has_arrivals: bool,
    /// The vectors that the trace shows as messages. Their injection adds nothing.
    signalled: FxHashSet<u8>,
}

impl RaisedInterrupts {
    /// The oldest first.
    pub fn of(&self, vcpu: VcpuIndex) -> impl DoubleEndedIterator<Item = Raised> + Clone {
        self.by_vcpu.get(vcpu).into_iter().flatten().copied()
    }

    #[inline]
    pub(super) fn apply(&mut self, event: &Event, vcpus: &Vcpus, exits: &ExitTable) {
        match event.kind {
            EventKind::Kvm(Kvm::AcceptIrq { vcpu_id, vector }) if DEVICE_VECTORS.contains(&vector) => {
                self.has_arrivals = true;
                self.add_by_id(vcpu_id, vector, event.ts, vcpus);
            }
            EventKind::Kvm(Kvm::Msi { vcpu_id, vector }) if !self.has_arrivals && DEVICE_VECTORS.contains(&vector) => {
                self.signalled.insert(vector);
                self.add_by_id(vcpu_id, vector, event.ts, vcpus);
            }
            EventKind::Kvm(Kvm::InjectIrq { vector }) if self.signalled.contains(&vector) => {}
            EventKind::Kvm(Kvm::InjectIrq { vector }) if !self.has_arrivals && DEVICE_VECTORS.contains(&vector) => {
                if let Some(index) = vcpus.current(event) {
                    let ts = called_for(&vcpus[index], exits).unwrap_or(event.ts);
                    self.add(index, Raised { ts, vector, is_sure: true });
                }
            }
            _ => {}
        }
    }

    fn add_by_id(&mut self, vcpu_id: u32, vector: u8, ts: i64, vcpus: &Vcpus) {
        let targets = || vcpus.all().iter().filter(|(_, vcpu)| vcpu.vcpu_id() == Some(vcpu_id));
        let is_sure = targets().count() == 1;
        for (index, _) in targets() {
            self.add(index, Raised { ts, vector, is_sure });
        }
    }

    fn add(&mut self, vcpu: VcpuIndex, raised: Raised) {
        let latest = self.by_vcpu.slot(vcpu);
        if latest.len() == REMEMBERED {
            latest.pop_front();
        }
        latest.push_back(raised);
    }
}

/// When the vCPU was woken or kicked for the interrupt that it is about to be given.
fn called_for(vcpu: &Vcpu, exits: &ExitTable) -> Option<i64> {
    let start = vcpu.exit()?.start;
    if exits.get(vcpu.state().exit).is_idle() { vcpu.woken_since(start) } else { Some(start) }
}
