//! The steps that are worth trying, and that are safe.

use std::cmp::Reverse;

use kvmlat_host::{Snapshot, format_cpu_list, paths};
use kvmlat_model::report::{Cause, Vm};
use kvmlat_tuning::advice::{Proposal, proposals};
use kvmlat_tuning::settings::Action;

use crate::edit::Edit;
use crate::host::Host;

/// One remedy, as the values that it sets.
#[derive(Debug, Clone)]
pub struct Step {
    /// Its short name.
    pub id: &'static str,
    /// The cause that it is against.
    pub cause: Cause,
    /// What it costs or risks.
    pub cost: String,
    /// What it sets, in order.
    pub edits: Vec<Edit>,
    /// Whether other steps are safe, or find their causes, only after this one.
    pub prepares_others: bool,
}

/// The remedies for the causes of `vm`, first those for the cause of the worst spike.
pub(crate) fn ranked_proposals(vm: &Vm, snapshot: &Snapshot) -> Vec<(Cause, Proposal)> {
    let mut vm = vm.clone();
    if let Some(view) = vm.host_view.take() {
        vm.causes = view.causes;
        vm.spikes = view.spikes;
    }
    let mut causes: Vec<_> = vm.causes.iter().filter(|cause| cause.spikes > 0 && !cause.recorder).collect();
    causes.sort_by_key(|cause| Reverse(cause.worst_ns.first().copied()));
    let against = |cause: &Cause| {
        let with_cause = |proposal| (cause.clone(), proposal);
        proposals(&vm, cause, snapshot).into_iter().map(with_cause).collect::<Vec<_>>()
    };
    causes.into_iter().flat_map(against).collect()
}

/// The steps against the causes of `vm` that take effect at once and are shown to be safe, the most promising first.
pub fn plan(vm: &Vm, snapshot: &Snapshot, host: &Host) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for (cause, proposal) in ranked_proposals(vm, snapshot) {
        let edits: Option<Vec<_>> = proposal.actions.iter().map(|action| edits(action, vm, snapshot, host)).collect();
        let mut edits = edits.unwrap_or_default().concat();
        edits.retain(|edit| !host.present(edit).is_ok_and(|present| present == *edit));
        if proposal.is_automatic && !edits.is_empty() && steps.iter().all(|step| step.edits != edits) {
            let Proposal { id, cost, prepares_others, .. } = proposal;
            steps.push(Step { id, cause, cost, edits, prepares_others });
        }
    }
    steps
}

/// `action` as single values. `None` if it cannot be made so, and then no part of its remedy is tried.
fn edits(action: &Action, vm: &Vm, snapshot: &Snapshot, host: &Host) -> Option<Vec<Edit>> {
    let edit = match *action {
        Action::Write { ref path, ref value } => Edit::File { path: path.clone(), value: value.clone() },
        Action::SetAffinity { pid, tid, ref cpus } => {
            Edit::Affinity { thread: host.thread(pid, tid)?, cpus: cpus.clone() }
        }
        Action::SetPriority { pid, tid, policy, priority } => {
            Edit::Priority { thread: host.thread(pid, tid)?, policy, priority }
        }
        Action::LibvirtPin { thread, tid, ref cpus } => {
            let running = snapshot.vm()?;
            let mut virsh = vec![thread.virsh_command().into(), "--domain".into(), running.name.clone()];
            if let Some((option, number)) = thread.virsh_selector() {
                virsh.extend([format!("--{option}"), number.to_string()]);
            }
            Edit::LibvirtPin { thread: host.thread(running.pid, tid)?, virsh, cpus: cpus.clone() }
        }
        Action::StopService(name) => Edit::Service { name: name.into(), runs: false },
        Action::MoveIrqs { ref required } => {
            let guest_cpus: Vec<_> =
                vm.vcpus.iter().filter(|vcpu| vcpu.host_cpus.len() == 1).map(|vcpu| vcpu.host_cpus[0]).collect();
            let others = snapshot.housekeeping(&guest_cpus)?;
            let irqs = snapshot.irqs.as_ref()?.iter().filter(|irq| required.contains(&irq.irq));
            let moved = irqs.map(|irq| Edit::File {
                path: paths::irq_affinity(irq.irq),
                value: format_cpu_list(&narrowed(&irq.allowed_cpus, &others)),
            });
            return (!guest_cpus.is_empty()).then(|| moved.collect());
        }
        // libvirt's own pinning is another action of the same remedy.
        Action::MoveVmmThreads { .. } if snapshot.vm()?.libvirt => return Some(Vec::new()),
        Action::MoveVmmThreads { ref from, ref kept_tids } => {
            let running = snapshot.vm()?;
            let others = snapshot.housekeeping(from)?;
            let own = running.helpers.iter().filter(|task| task.pid == running.pid && !task.bound);
            let intruders = own.filter(|task| task.may_run_on(from) && !kept_tids.contains(&task.tid));
            let moved = intruders.filter_map(|task| {
                let thread = host.thread(task.pid, task.tid)?;
                Some(Edit::Affinity { thread, cpus: narrowed(&task.allowed_cpus, &others) })
            });
            return Some(moved.collect());
        }
        Action::Boot(_) | Action::Vmm(_) => return Some(Vec::new()),
        Action::MoveTasks => return None,
    };
    Some(vec![edit])
}

/// What is left of `allowed` among `others`, or else all of those.
fn narrowed(allowed: &[u32], others: &[u32]) -> Vec<u32> {
    let left: Vec<_> = allowed.iter().copied().filter(|cpu| others.contains(cpu)).collect();
    if left.is_empty() { others.into() } else { left }
}
