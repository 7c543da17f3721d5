//! From a cause to what to change.
//!
//! Advice is a pure function of the report and the host's snapshot. It reads the host through the table of
//! settings, as the audit does. An entry of the catalogue is
//! named only when its function, interrupt, vector or task is in the trace. What merely fits is a
//! candidate. A remedy that is in force, or that the kernel lacks, is never given. One that can
//! harm the host begins with those of its preconditions that the trace and the snapshot do not show.

mod aims;
mod answer;
mod candidates;
mod case;
mod catalogue;
mod commands;
mod condition;
mod culprits;
#[cfg(test)]
mod docs;
mod entry;
mod evidence;
mod home;
mod leading;
mod patterns;
mod placeholders;
mod proposal;
#[cfg(test)]
mod safety_tests;
mod sign;
mod state;
#[cfg(test)]
mod tests;

use answer::{answer, needs_groundwork};
use case::Case;
use culprits::culprits;
use kvmlat_host::Snapshot;
use kvmlat_model::cause::Kind;
use kvmlat_model::report::{Advice, Cause, Spike, Vm};
use leading::{MAX_CAUSES, leading, total_ns};
pub use proposal::{Proposal, proposals};

/// Advice for the leading causes of `vm`. `kernel` is the host's release, as the trace gives it.
pub fn advise(vm: &Vm, kernel: Option<&str>, host: Option<&Snapshot>) -> Vec<Advice> {
    let mut host = host.cloned().unwrap_or_default();
    if host.kernel().is_none() {
        host.files.append(&mut Snapshot::of_kernel(kernel).files);
    }
    let mut has_groundwork = false;
    let mut answers = |causes: &[Cause], spikes: &[Spike], host_view: bool| -> Vec<Advice> {
        // A cycle's own work has no remedy here, and would crowd out what the cycle has lost.
        let causes: Vec<_> = causes.iter().filter(|cause| !cause.name.is_own_work()).cloned().collect();
        let all_ns = total_ns(&causes);
        let culprits = culprits(vm, &causes, spikes);
        let answer_one = |cause| {
            let case = Case { vm, cause, spikes, all_ns, host_view, is_for_report: true, host: &host };
            let begins_with_groundwork = !has_groundwork && needs_groundwork(&case);
            has_groundwork |= begins_with_groundwork;
            answer(&case, begins_with_groundwork)
        };
        leading(&culprits).into_iter().map(answer_one).collect()
    };

    let for_host = vm.host_view.as_ref().map_or_else(Vec::new, |view| answers(&view.causes, &view.spikes, true));
    let mut for_headline: Vec<Advice> = Vec::new();
    // The tail's causes come first. The usual tick's causes add up to much, and would crowd them out.
    let tail = vm.usual_and_tail.iter().map(|apart| &apart.tail);
    let leading_advice = tail.chain([&vm.causes]).flat_map(|causes| answers(causes, &vm.spikes, false));
    add_new(&mut for_headline, leading_advice, MAX_CAUSES + 1);
    if !for_host.is_empty() {
        // The host's own account may explain just the time that the guest alone cannot.
        for_headline.retain(|advice| advice.kind != Kind::Unknown);
    }
    let mut all = [for_host, for_headline].concat();

    // Then come the causes that no tick has met, as far as they are worse than what the ticks have.
    // In a trace with holes, the longest stalls may be none.
    if let Some(stalls) = vm.stalls.as_ref().filter(|_| !vm.exit_maxima_unreliable) {
        let is_worse = |cause: &&Cause| cause.worst_ns.first().is_some_and(|&ns| ns > vm.shown_latency_ns());
        let causes: Vec<_> = stalls.causes.iter().filter(is_worse).cloned().collect();
        add_new(&mut all, without_gain(answers(&causes, &stalls.spikes, false)), 2 * MAX_CAUSES);
    }
    if let Some(exposure) = vm.telling_exposure() {
        add_new(
            &mut all,
            without_gain(answers(&exposure.causes, std::slice::from_ref(&exposure.hold_up), false)),
            usize::MAX,
        );
    }
    all
}

/// A gain is of the headline, so a cause that no tick has met predicts none.
fn without_gain(advice: Vec<Advice>) -> impl Iterator<Item = Advice> {
    advice.into_iter().map(|advice| Advice { worst_without_ns: None, ..advice })
}

/// Adds the advice that has not been given, up to `most` in all.
fn add_new(given: &mut Vec<Advice>, more: impl IntoIterator<Item = Advice>, most: usize) {
    for advice in more {
        let is_same =
            |given: &Advice| given.id == advice.id && (given.name == advice.name || given.change == advice.change);
        if !given.iter().any(is_same) && given.len() < most {
            given.push(advice);
        }
    }
}
