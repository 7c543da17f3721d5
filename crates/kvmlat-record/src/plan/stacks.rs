//! The triggers behind `--stacks`. Each makes the kernel log a stack just after one of the recorded events.
//!
//! A trigger has a filter of its own, so the path of an undisturbed tick pays for a filter and never for a stack.

use kvmlat_host::Feature;
use kvmlat_model::events::KernelEvent::{self, CsdQueueCpu, HrtimerExpireEntry, IpiSendCpu, WorkqueueQueueWork};

use super::events::{HostEvent, any_of};
use super::outcome::Outcome;
use super::target::Target;

/// An event, and the trigger to put on it.
pub type Trigger = (String, String);

/// The triggers for those of `events` that show a sender or a holder of the measured CPUs.
pub fn triggers(targets: &[Target], cpus: &[u32], events: &[HostEvent]) -> Vec<Trigger> {
    let is_recorded = |event: KernelEvent| events.iter().any(|(name, _)| *name == event.to_string());
    let aimed_here = any_of(&["cpu"], cpus);
    // A timer that interrupts any task but a measured vCPU and the idle task shows where that task is.
    let harmless = targets.iter().flat_map(|target| &target.vcpus).map(|vcpu| vcpu.tid).chain([0]);
    let other_task: String = harmless.map(|pid| format!("&&common_pid!={pid}")).collect();
    let held = format!("({}){other_task}", any_of(&["CPU"], cpus));
    // `ipi_send_cpu` would repeat the stack of `csd_queue_cpu`, and add one for every wake-up.
    let call = if is_recorded(CsdQueueCpu) { CsdQueueCpu } else { IpiSendCpu };
    let wanted = [(HrtimerExpireEntry, &held), (WorkqueueQueueWork, &aimed_here), (call, &aimed_here)];
    let recorded = wanted.into_iter().filter(|&(event, _)| is_recorded(event));
    recorded.map(|(event, filter)| (event.to_string(), format!("stacktrace if {filter}"))).collect()
}

/// What these triggers will give on a kernel of this release.
pub fn check(triggers: &[Trigger], release: Option<&str>) -> (Outcome, String) {
    let has = |event: KernelEvent| triggers.iter().any(|(name, _)| *name == event.to_string());
    let stack_in_instance = Feature::StackTriggerInInstance;
    if stack_in_instance.is_in_release(release) == Some(false) {
        let first = stack_in_instance.first_release();
        return (Outcome::Warn, format!("the recording may have no stacks: that needs Linux {first}, or a backport"));
    }
    match (has(WorkqueueQueueWork), has(CsdQueueCpu) || has(IpiSendCpu)) {
        (true, true) => {
            (Outcome::Pass, "of whoever holds a measured CPU, queues work for it or sends it a call".into())
        }
        (true, false) => (Outcome::Warn, "this kernel does not log who sends an IPI, so those have no stack".into()),
        (false, _) => (
            Outcome::Warn,
            "only the task that holds a CPU gets a stack; for the tasks that send work, use --events standard".into(),
        ),
    }
}
