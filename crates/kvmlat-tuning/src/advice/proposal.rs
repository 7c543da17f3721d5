//! Advice as data: the remedies against a cause that have actions.

use kvmlat_host::{Policy, Snapshot};
use kvmlat_model::report::{Cause, Vm};

use super::answer::{instruction, needs_groundwork, state};
use super::case::Case;
use super::catalogue;
use super::entry::Remedy;
use super::leading::total_ns;
use crate::settings::Action;
use crate::settings::table::guest;

/// One remedy that is open, with the actions that carry it out.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Proposal {
    /// The name of its setting, or of its action against one task or interrupt.
    pub id: &'static str,
    /// The remedy as a report words it.
    pub instruction: String,
    /// What it costs or risks.
    pub cost: String,
    /// Its actions on this host.
    pub actions: Vec<Action>,
    /// Whether some of them take effect at once, and both the host and the trace show them to be safe.
    pub is_automatic: bool,
    /// Whether it gives the vCPU a CPU of its own, which other remedies need.
    pub prepares_others: bool,
}

/// What can be done on `host` against `cause`, which is one of the causes of `vm`, in the order to try it.
pub fn proposals(vm: &Vm, cause: &Cause, host: &Snapshot) -> Vec<Proposal> {
    let case = Case {
        vm,
        cause,
        spikes: &vm.spikes,
        all_ns: total_ns(&vm.causes),
        host_view: false,
        is_for_report: false,
        host,
    };
    let groundwork = if needs_groundwork(&case) { catalogue::GROUNDWORK } else { &[] };
    let remedies = groundwork.iter().chain(catalogue::identify(&case).remedies);
    remedies.filter_map(|remedy| propose(remedy, &case)).collect()
}

fn propose(remedy: &Remedy, case: &Case) -> Option<Proposal> {
    let (id, actions, is_withheld) = match (remedy.aim, remedy.setting) {
        (Some(aim), _) => (aim.id, (aim.actions)(case)?, false),
        (None, setting) => {
            let finding = setting?.assess(&case.subject()).ok()?;
            (setting?.id, finding.actions, finding.is_withheld)
        }
    };
    if actions.is_empty() || !state(remedy, case).is_possible() {
        return None;
    }
    let obstacles = remedy.risk.and_then(|change| case.situation().obstacles(change));
    let acts_now = actions.iter().any(Action::acts_at_once);
    Some(Proposal {
        id,
        instruction: instruction(remedy, case, obstacles.as_ref())?,
        cost: cost(remedy, &actions),
        prepares_others: id == guest::VCPU_PINNING.id && needs_groundwork(case),
        is_automatic: acts_now && !is_withheld && obstacles.is_none(),
        actions,
    })
}

/// A step that lowers a task may raise the vCPU too, which has a cost of its own.
fn cost(remedy: &Remedy, actions: &[Action]) -> String {
    let raises = actions.iter().any(|action| matches!(action, Action::SetPriority { policy: Policy::Fifo, .. }));
    match remedy.aim.is_some() && raises {
        true => format!("{} The vCPU becomes real-time too. {}", remedy.cost, catalogue::RAISE_VCPU.cost),
        false => remedy.cost.into(),
    }
}
