//! Evidence on which vCPU threads run a guest, where no map says so: they are in guest mode when it logs its events.

use rustc_hash::FxHashMap;

use crate::decode::{Event, EventKind};
use crate::ids::{CpuId, Pid, VcpuIndex};
use crate::state::{Host, Place};

/// Guest events that vote.
const MAX_VOTERS: u64 = 50_000;

/// The votes for one vCPU as one guest CPU.
#[derive(Debug, Default)]
struct Ballot {
    /// Events that fell in the vCPU's guest time.
    inside: u64,
    /// Timer interrupts that followed its entry more closely than any other's. These tell apart vCPUs that never leave.
    prompt: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Votes {
    events: u64,
    interrupts: u64,
    ballots: FxHashMap<(CpuId, VcpuIndex), Ballot>,
}

impl Votes {
    pub(super) fn add(&mut self, event: &Event, host: &Host) {
        let vcpus = host.vcpus().all();
        if self.events == MAX_VOTERS || vcpus.values().all(|vcpu| vcpu.state().place == Place::Unknown) {
            return;
        }
        self.events += 1;
        let in_guest = || vcpus.iter().filter(|(_, vcpu)| vcpu.state().place == Place::Guest);
        for (index, _) in in_guest() {
            self.ballots.entry((event.cpu, index)).or_default().inside += 1;
        }
        if matches!(event.kind, EventKind::IrqEntry { name, .. } if name.is_timer_irq()) {
            self.interrupts += 1;
            if let Some((index, _)) = in_guest().max_by_key(|(_, vcpu)| vcpu.last_entry()) {
                self.ballots.entry((event.cpu, index)).or_default().prompt += 1;
            }
        }
    }

    /// From 0 to 2: how well these threads fit.
    pub fn score(&self, threads: &[(CpuId, Pid)], host: &Host) -> f64 {
        let ballots = threads.iter().filter_map(|&(cpu, tid)| self.ballots.get(&(cpu, host.vcpus().find(tid)?)));
        let share = |votes: u64, voters: u64| votes as f64 / voters.max(1) as f64;
        ballots.map(|ballot| share(ballot.inside, self.events) + share(ballot.prompt, self.interrupts)).sum()
    }
}
