//! The host's tasks that are runnable on a CPU which a vCPU keeps to itself.

use rustc_hash::FxHashMap;

use super::kernel::Kernel;
use super::vcpus::Vcpus;
use crate::decode::{Event, EventKind, Leaves};
use crate::ids::{CpuId, Pid};

/// Tasks that may wait at once, and tasks whose waits are kept.
const MAX_TASKS: usize = 256;

#[derive(Debug, Clone, Copy)]
struct Wait {
    pid: Pid,
    cpu: CpuId,
    behind: Pid,
    since: i64,
}

/// All waits of one task behind one vCPU.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Waits {
    pub count: u64,
    /// The CPU, the start and the length of the longest.
    pub cpu: CpuId,
    pub since: i64,
    pub longest_ns: i64,
    /// Whether the trace ends in that one.
    pub is_unended: bool,
}

#[derive(Debug, Default)]
pub(crate) struct WaitingTasks {
    open: Vec<Wait>,
    /// By the task and the vCPU's thread.
    ended: FxHashMap<(Pid, Pid), Waits>,
}

impl WaitingTasks {
    /// The tasks that have waited behind the vCPU with this thread, in no particular order.
    pub fn behind(&self, tid: Pid) -> impl Iterator<Item = (Pid, Waits)> {
        self.ended.iter().filter(move |((_, behind), _)| *behind == tid).map(|(&(pid, _), &waits)| (pid, waits))
    }

    /// Applies an event that `kernel` has already seen.
    #[inline]
    pub(super) fn apply(&mut self, event: &Event, kernel: &Kernel, vcpus: &Vcpus) {
        match event.kind {
            EventKind::Wake { pid, target_cpu: Some(cpu), .. } => {
                // It has run somewhere unseen, or this is the second event of one wake-up.
                self.open.retain(|wait| wait.pid != pid);
                self.begin(pid, cpu, event.ts, kernel, vcpus);
            }
            EventKind::Switch { prev, state, next } => {
                self.end(next.pid, event.ts, kernel);
                if matches!(state, Leaves::Runnable | Leaves::Preempted) {
                    self.begin(prev.pid, event.cpu, event.ts, kernel, vcpus);
                }
            }
            EventKind::Migrate { pid, to } => {
                self.end(pid, event.ts, kernel);
                self.begin(pid, to, event.ts, kernel, vcpus);
            }
            _ => {}
        }
    }

    #[inline]
    fn begin(&mut self, pid: Pid, cpu: CpuId, since: i64, kernel: &Kernel, vcpus: &Vcpus) {
        let running_vcpu = kernel.cpus().get(cpu).and_then(|cpu| cpu.vcpu().filter(|&tid| cpu.pid() == Some(tid)));
        if let Some(behind) = running_vcpu
            && pid.is_task()
            && vcpus.find(pid).is_none()
            && self.open.len() < MAX_TASKS
        {
            self.open.push(Wait { pid, cpu, behind, since });
        }
    }

    #[inline]
    fn end(&mut self, pid: Pid, ts: i64, kernel: &Kernel) {
        if let Some(place) = self.open.iter().position(|wait| wait.pid == pid) {
            let wait = self.open.swap_remove(place);
            self.count(wait, ts, false, kernel);
        }
    }

    fn count(&mut self, Wait { pid, cpu, behind, since }: Wait, until: i64, is_unended: bool, kernel: &Kernel) {
        let ns = kernel.window().overlap(since, until);
        if ns == 0 || kernel.cpu(cpu).intact_since() > since {
            return;
        }
        if self.ended.len() == MAX_TASKS && !self.ended.contains_key(&(pid, behind)) {
            let shortest = self.ended.iter().map(|(&key, waits)| (waits.longest_ns, key)).min();
            self.ended.retain(|&key, _| shortest.is_none_or(|(_, shortest)| key != shortest));
        }
        let this = Waits { count: 0, cpu, since, longest_ns: ns, is_unended };
        let waits = self.ended.entry((pid, behind)).or_insert(this);
        if ns > waits.longest_ns {
            *waits = Waits { count: waits.count, ..this };
        }
        waits.count += 1;
    }

    /// Counts the waits that the trace ends in. A task that its CPU has passed over for another has gone elsewhere.
    pub(super) fn finish(&mut self, kernel: &Kernel) {
        for wait in std::mem::take(&mut self.open) {
            let cpu = kernel.cpu(wait.cpu);
            let has_idled = cpu.timeline().between(wait.since, kernel.now()).any(|(.., doing)| doing.pid == Pid::IDLE);
            if kernel.has_switches() && !has_idled {
                self.count(wait, cpu.last_ts().unwrap_or(wait.since), true, kernel);
            }
        }
    }
}
