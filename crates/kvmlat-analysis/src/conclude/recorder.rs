//! What the report says of the ticks that only the recorder made late.

use kvmlat_model::cause::{Kind, Label, Term};
use kvmlat_model::finding::{Finding, Findings};
use kvmlat_model::report::{Advice, Cause, Severity, Vm};
use kvmlat_tuning::advice;
use kvmlat_units::{counted, duration};

/// The recorder may take one part in this many of a run. Beyond that, too little of the system was measured.
const TOLERATED_ONE_IN: i64 = 4;

pub(super) fn check(vms: &[Vm], findings: &mut Findings) {
    for vm in vms {
        let Some(delays) = vm.recorder_delays else { continue };
        let is_too_much = delays.total_ns > vm.headline_duration_ns() / TOLERATED_ONE_IN;
        let severity = if is_too_much { Severity::Severe } else { Severity::Note };
        findings.add_for(&vm.name, severity, Finding::AgentDelays { vm: vm.name.clone(), total_ns: delays.total_ns });
    }
}

/// Adds the recorder to the verdict, the causes and the advice. Those are finished first, so that it crowds out
/// none of the system's own causes.
pub(super) fn add(vm: &mut Vm) {
    let Some(delays) = vm.recorder_delays else { return };
    let noun = vm.headline().map_or("tick", |headline| headline.series.facts().short_noun);
    vm.verdict += &format!(
        " The recorder itself delayed {} by up to {}; the figures leave that out.",
        counted(delays.ticks, &format!("more {noun}")),
        duration(delays.max_ns)
    );
    let own = Cause {
        kind: Kind::GuestTask,
        name: Label::Kernel("trace-cmd".into()),
        detail: Some(Term::Sending.into()),
        recorder: true,
        ..Cause::default()
    };
    // It has a cause already if it had a share in a real spike.
    let billed = vm.causes.iter().position(|cause| cause.identity() == own.identity());
    let mut cause = billed.map_or(own, |at| vm.causes.remove(at));
    cause.spikes = cause.spikes.saturating_add(delays.ticks);
    cause.total_ns = cause.total_ns.saturating_add(delays.total_ns);
    cause.max_ns = cause.max_ns.max(delays.max_ns);

    if !vm.advice.iter().any(|advice| advice.kind == cause.kind && advice.name == cause.name) {
        let evidence = format!(
            "While it sent the trace, it delayed {} by up to {}.",
            counted(delays.ticks, noun),
            duration(delays.max_ns)
        );
        let own_advice = advice::advise(&Vm { causes: vec![cause.clone()], ..Vm::default() }, None, None);
        vm.advice.extend(own_advice.into_iter().map(|advice| Advice { evidence: evidence.clone(), ..advice }));
    }
    let place = vm.causes.partition_point(|other| other.total_ns >= cause.total_ns);
    vm.causes.insert(place, cause);
}
