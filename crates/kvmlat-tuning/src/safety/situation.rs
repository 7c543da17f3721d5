//! Which preconditions a change has for some vCPUs, and whether their host shows them.

use kvmlat_host::{Snapshot, Task};

use super::change::{Change, Precondition};

/// The vCPUs that a change is for, and their host.
pub struct Situation<'a> {
    pub host: &'a Snapshot,
    /// The vCPUs' host CPUs. Empty if they have none of their own.
    pub cpus: Vec<u32>,
    /// The vCPUs' threads.
    pub tids: Vec<i32>,
    /// The vCPUs' highest real-time priority, or 0 if they are ordinary tasks.
    pub priority: Option<u32>,
    /// Whether each vCPU often leaves its CPU to others.
    pub sleeps: Option<bool>,
    /// A task that is put below the vCPUs in the same step. [`Change::LowerTask`] says whether it may wait there.
    pub lowered_tid: Option<i32>,
}

impl Situation<'_> {
    /// The preconditions of `change` that are not shown to hold, in the order in which to bring them about.
    pub(super) fn lacking(&self, change: Change) -> Vec<Precondition> {
        let mut lacking = self.preconditions(change);
        lacking.retain(|&precondition| self.holds(precondition) != Some(true));
        lacking.sort_unstable();
        lacking.dedup();
        lacking
    }

    fn preconditions(&self, change: Change) -> Vec<Precondition> {
        use Precondition::*;
        const SET_ASIDE: [Precondition; 5] = [OwnCpu, Isolated, Tickless, RcuOffloaded, KernelThreadsFirst];
        let sleeps = self.sleeps == Some(true);
        let is_ordinary = self.priority == Some(0);
        let mut needed = Vec::new();
        match change {
            Change::RealTimeVcpu if sleeps => {
                needed.extend([OwnCpu, Isolated]);
                // Where the kernel's threads are known, the remedy for an ordinary vCPU begins by raising them.
                if !is_ordinary || self.outranked_threads().is_none() || !self.knows_tasks() {
                    needed.push(KernelThreadsFirst);
                }
            }
            Change::PollingGuest if is_ordinary => needed.extend([OwnCpu, Isolated]),
            // Throttling would stop such a vCPU for 50 ms of each second.
            Change::RealTimeVcpu | Change::PollingGuest => {
                needed.extend(SET_ASIDE);
                needed.extend([FairServerOrStalld, NotThrottled]);
            }
            // `kvm_vcpu_can_poll` gives up as soon as another task can run, so this polling starves nothing.
            Change::HaltPolling => {
                needed.extend([OwnCpu, Isolated, OtherVmsPinned]);
                if !is_ordinary {
                    needed.extend([RcuOffloaded, KernelThreadsFirst, NotThrottled]);
                }
            }
            Change::NoThrottling => {
                needed.extend(SET_ASIDE);
                needed.push(NothingElseSpins);
                if !sleeps {
                    needed.push(FairServerOrStalld);
                }
            }
            // Throttling does not count here, or each of the two guards would justify removing the other.
            Change::NoFairServer => {
                needed.extend(SET_ASIDE);
                if !sleeps {
                    needed.push(Stalld);
                }
            }
            Change::LowerTask if sleeps || is_ordinary => {}
            Change::LowerTask => needed.push(AnyGuard),
            Change::NoKsm => needed.push(MemoryWithoutKsm),
            Change::NoMcePolling => needed.push(ErrorsReported),
        }
        // To lift throttling is itself such a change.
        if needed.contains(&NotThrottled) && self.holds(NotThrottled) != Some(true) {
            needed.extend(self.preconditions(Change::NoThrottling));
        }
        needed
    }

    fn holds(&self, precondition: Precondition) -> Option<bool> {
        let host = self.host;
        let covers = |list: Vec<u32>| !self.cpus.is_empty() && self.cpus.iter().all(|cpu| list.contains(cpu));
        match precondition {
            Precondition::OwnCpu => self.has_own_cpu(),
            Precondition::Isolated => host.isolated().map(covers),
            Precondition::Tickless => host.tickless().map(covers),
            Precondition::RcuOffloaded => {
                Some(covers(self.cpus.iter().copied().filter(|&cpu| host.offloads_rcu(cpu) == Some(true)).collect()))
            }
            Precondition::KernelThreadsFirst => self.outranked_threads().map(|threads| threads.is_empty()),
            Precondition::FairServerOrStalld => {
                any_of([host.has_fair_server(&self.cpus), host.stalld_guards(&self.cpus)])
            }
            Precondition::Stalld => host.stalld_guards(&self.cpus),
            Precondition::AnyGuard => self.has_guard(),
            Precondition::NothingElseSpins => self.nothing_else_spins(),
            Precondition::NotThrottled => host.is_throttled().map(|throttled| !throttled),
            Precondition::OtherVmsPinned => {
                let others = host.vms.iter().filter(|vm| !vm.vcpus.iter().any(|vcpu| self.tids.contains(&vcpu.tid)));
                let all_pinned = others.into_iter().all(|vm| vm.pinned_cpus().len() == vm.vcpus.len().max(1));
                host.tasks.as_ref().map(|_| all_pinned)
            }
            Precondition::MemoryWithoutKsm => match host.kb_saved_by_ksm()? {
                0 => Some(true),
                saved => Some(saved < host.memory_kb("MemAvailable")?),
            },
            Precondition::ErrorsReported => None,
        }
    }

    /// Whether anything lets ordinary threads run beside a real-time vCPU that never sleeps.
    pub fn has_guard(&self) -> Option<bool> {
        any_of([self.host.is_throttled(), self.host.has_fair_server(&self.cpus), self.host.stalld_guards(&self.cpus)])
    }

    /// The kernel's real-time threads on the vCPUs' CPUs that cannot preempt a real-time vCPU.
    pub fn outranked_threads(&self) -> Option<Vec<&Task>> {
        const NAMES: [&str; 5] = ["rcuc/", "ktimers/", "ktimersoftd/", "irq_work/", "ksoftirqd/"];
        let priority = self.priority.map_or(99, |priority| priority.max(1));
        let is_outranked = |task: &&Task| {
            let is_needed = NAMES.iter().any(|name| task.name.starts_with(name));
            is_needed && task.policy.is_real_time() && task.priority <= priority && task.may_run_on(&self.cpus)
        };
        let found: Vec<_> = self.host.tasks.iter().flatten().filter(is_outranked).collect();
        let is_complete = self.knows_tasks() || self.host.is_preempt_rt() == Some(false);
        (is_complete || !found.is_empty()).then_some(found)
    }

    fn knows_tasks(&self) -> bool {
        let watched = !self.cpus.is_empty() && self.cpus.iter().all(|cpu| self.host.watched_cpus.contains(cpu));
        watched && self.host.tasks.is_some() && !self.host.tasks_partial
    }

    fn has_own_cpu(&self) -> Option<bool> {
        // CPU 0 always works for the host.
        if self.cpus.is_empty() || self.cpus.contains(&0) {
            return Some(false);
        }
        let host = self.host;
        let (own, others): (Vec<_>, Vec<_>) = host.threads().partition(|task| self.tids.contains(&task.tid));
        if own.is_empty() || !self.knows_tasks() {
            return None;
        }
        let mut cpus: Vec<_> = own.iter().flat_map(|task| task.allowed_cpus.clone()).collect();
        cpus.sort_unstable();
        cpus.dedup();
        let is_pinned = own.iter().all(|task| task.allowed_cpus.len() == 1) && cpus.len() == own.len();
        let is_harmless = |task: &Task| task.kernel || host.is_dormant(task) || Some(task.tid) == self.lowered_tid;
        let intrudes = |task: &Task| !is_harmless(task) && host.reaches(task, &cpus);
        Some(is_pinned && cpus.iter().all(|cpu| self.cpus.contains(cpu)) && !others.iter().any(intrudes))
    }

    /// Throttling has one setting for all CPUs, so it may be all that holds another real-time thread back.
    fn nothing_else_spins(&self) -> Option<bool> {
        let host = self.host;
        let is_other = |tid: i32| !self.tids.contains(&tid);
        let vcpu_may_spin = host.vms.iter().any(|vm| {
            let mut real_time = vm.vcpus.iter().filter(|vcpu| is_other(vcpu.tid) && vcpu.policy.is_real_time());
            real_time.any(|vcpu| vm.sleeps(vcpu) != Some(true))
        });
        let task_spins = host.threads().any(|task| is_other(task.tid) && task.is_busy_real_time());
        self.knows_tasks().then_some(!vcpu_may_spin && !task_spins)
    }
}

/// True if one is, false if all are, and else not known.
fn any_of<const N: usize>(facts: [Option<bool>; N]) -> Option<bool> {
    if facts.contains(&Some(true)) {
        return Some(true);
    }
    facts.iter().all(Option::is_some).then_some(false)
}
