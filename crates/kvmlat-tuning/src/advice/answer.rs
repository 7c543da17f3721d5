//! The advice for one cause: its entry's first remedies that are open, in words.

use kvmlat_host::Feature;
use kvmlat_model::cause::{Kind, Term};
use kvmlat_model::report::Advice;

use super::candidates::candidates;
use super::case::Case;
use super::catalogue;
use super::entry::Remedy;
use super::state::State;
use crate::safety::Obstacles;
use crate::settings::launcher::capitalised;

const MAX_REMEDIES: usize = 2;

/// The advice. With `begins_with_groundwork`, its remedies are those for a vCPU that is not pinned yet.
pub fn answer(case: &Case, begins_with_groundwork: bool) -> Advice {
    let cause = case.cause;
    let entry = catalogue::identify(case);
    let (remedies, most) = match begins_with_groundwork {
        true => (catalogue::GROUNDWORK, catalogue::GROUNDWORK.len()),
        false => (entry.remedies, MAX_REMEDIES),
    };
    let situation = case.situation();
    let mut changes = Vec::new();
    let mut costs = Vec::new();
    let mut readings = Vec::new();
    let mut removes_cause = false;
    let mut earlier_obstacles = None;
    for remedy in remedies {
        if changes.len() == most {
            break;
        }
        let state = state(remedy, case);
        if let State::Open(reading) | State::InForce(reading) = &state {
            readings.push(reading.clone());
        }
        if !state.is_possible() {
            continue;
        }
        let obstacles = match (remedy.risk.and_then(|change| situation.obstacles(change)), &earlier_obstacles) {
            (Some(obstacles), _) if begins_with_groundwork => Some(situation.after_groundwork(obstacles)),
            (Some(obstacles), Some(earlier)) => Some(situation.shortened(obstacles, earlier, "(a)")),
            (obstacles, _) => obstacles,
        };
        let Some(instruction) = instruction(remedy, case, obstacles.as_ref()) else { continue };
        removes_cause |= changes.is_empty() && remedy.removes_cause;
        changes.push(instruction + &version_note(remedy, case, &state, obstacles.as_ref()));
        costs.push(remedy.cost.to_owned());
        earlier_obstacles = obstacles;
    }
    if changes.is_empty() {
        let spent = if readings.is_empty() { "" } else { "The usual remedy is already applied. " };
        changes.push(spent.to_owned() + &case.fill(entry.otherwise).unwrap_or_default());
    }
    let mut change = lettered(&changes);
    if begins_with_groundwork {
        change += " Then record again to see what is left.";
    } else if needs_groundwork(case) {
        change = format!("Pin the vCPU first, as above. {change}");
    }
    readings.dedup();
    Advice {
        kind: cause.kind,
        name: cause.name.clone(),
        detail: cause.detail.clone(),
        id: Some(entry.id.into()),
        title: entry.title.into(),
        evidence: case.evidence(),
        change,
        current: (!readings.is_empty()).then(|| readings.join("; ")),
        cost: Some(lettered(&costs)).filter(|cost| !cost.is_empty()),
        worst_without_ns: if removes_cause { cause.worst_without_ns } else { None },
        candidates: candidates(entry, case),
    }
}

/// Whether the cause is one of the host's CPUs, and the vCPU has no CPU of its own.
pub fn needs_groundwork(case: &Case) -> bool {
    use Kind::{HaltWakeup, HostIrq, HostNmi, HostSoftirq, HostTask};
    let is_of_cpu = matches!(case.cause.kind, HaltWakeup | HostTask | HostIrq | HostSoftirq | HostNmi);
    (is_of_cpu || case.cause.name.is(Term::Migrating)) && !case.cause.recorder && case.pin_vcpus().is_some()
}

/// What to do, behind its first step if it needs one. `None` if its command needs a value that is not known.
pub fn instruction(remedy: &Remedy, case: &Case, obstacles: Option<&Obstacles>) -> Option<String> {
    let text = remedy.text(Some(&case.subject()));
    let (introduction, order) = text.split_once("{first}").unwrap_or(("", &text));
    let order = capitalised(&case.fill(order)?);
    Some(case.fill(introduction)? + &obstacles.map_or(order.clone(), |obstacles| obstacles.before(&order)))
}

/// Letters show where a remedy ends, and which cost is whose.
fn lettered(texts: &[String]) -> String {
    if let [only] = texts {
        return only.clone();
    }
    let given = ('a'..).zip(texts).filter(|(_, text)| !text.is_empty());
    given.map(|(letter, text)| format!("({letter}) {text}")).collect::<Vec<_>>().join(" ")
}

/// Whether `remedy` can be given. Distributions backport freely, so the snapshot outweighs the kernel's version.
pub fn state(remedy: &Remedy, case: &Case) -> State {
    let is_too_old = remedy.since.is_some_and(|feature| case.host.has(feature) == Some(false));
    let is_too_new = remedy.until.is_some_and(|feature| case.host.has(feature) == Some(true));
    let state = match (remedy.condition.state(case), remedy.setting) {
        (State::Unknown, Some(setting)) if remedy.is_judged_by_setting => State::of(&setting, &case.subject()),
        (state, _) => state,
    };
    match state {
        State::Unknown if is_too_old || is_too_new => State::Unavailable,
        state => state,
    }
}

/// Which kernels the remedy is for, if the host's version is not known.
fn version_note(remedy: &Remedy, case: &Case, state: &State, obstacles: Option<&Obstacles>) -> String {
    if case.host.version().is_some() {
        return String::new();
    }
    let names_isolcpus = remedy.uses(&["isolcpus"]) || obstacles.is_some_and(|obstacles| obstacles.names_isolcpus);
    match (remedy.since, remedy.until) {
        (None, _) if names_isolcpus => {
            format!(" (Before Linux {}, leave out managed_irq.)", Feature::ManagedIrqFlag.first_release())
        }
        _ if *state != State::Unknown => String::new(),
        (Some(feature), _) => format!(" (From Linux {}.)", feature.first_release()),
        (_, Some(feature)) => format!(" (Before Linux {}.)", feature.first_release()),
        (None, None) => String::new(),
    }
}
