//! Findings on events that were recorded and are gone: damage, overruns and holes.

use kvmlat_model::finding::{Column, Extent, Finding, Findings};
use kvmlat_model::report::{GapReason, Series, Severity, Vm};

use crate::decode::TIME_LIMIT;
use crate::ids::VmIndex;
use crate::setup::Setup;
use crate::snapshot::view::Summary;
use crate::state::Losses;
use crate::traced::{Machines, Trace};

/// More unread lines than one in this many are no prose.
const UNREAD_ONE_IN: u64 = 100;
/// An excerpt can have this many lines of prose in it.
const FEW_LINES: u64 = 10;

/// One trace, and the VMs whose headline is measured in it.
struct Checked<'a> {
    trace: &'a Trace,
    holes: Losses,
    measured: Vec<&'a Vm>,
}

impl Checked<'_> {
    /// Adds a finding that is severe for each VM that it `spoils`, or else one of the `usual` severity.
    fn report(&self, finding: Finding, usual: Severity, spoils: impl Fn(&Vm) -> bool, findings: &mut Findings) {
        let spoilt: Vec<_> = self.measured.iter().filter(|vm| spoils(vm)).collect();
        for vm in &spoilt {
            findings.add_for(&vm.name, Severity::Severe, finding.clone());
        }
        if spoilt.is_empty() {
            findings.add(usual, finding);
        }
    }

    fn extent(&self, losses: Losses) -> Option<Extent> {
        let first_ns = losses.first?;
        self.trace.is_timed().then_some(Extent { total_ns: losses.ns, first_ns })
    }
}

fn may_have_lost_its_worst(vm: &Vm) -> bool {
    let mut gaps = vm.coverage.iter().flat_map(|coverage| &coverage.gaps);
    gaps.any(|gap| gap.reason == GapReason::MissingEvents && gap.severe)
}

pub(super) fn check(setup: &Setup, machines: &Machines, summaries: &[Summary<'_>], findings: &mut Findings) {
    // The VMs whose headline is in the trace of this guest, or with `None` in the host's.
    let measured_in = |guest: Option<VmIndex>| {
        let is_there = |summary: &&Summary<'_>| match summary.vm.headline() {
            Some(headline) if headline.series.is_hosts() => guest.is_none(),
            Some(_) => guest == Some(summary.view.index),
            None => false,
        };
        summaries.iter().filter(is_there).map(|summary| &summary.vm).collect()
    };
    let host = machines.host.iter().map(|traced| Checked {
        trace: &traced.trace,
        holes: traced.host.kernel().holes(),
        measured: measured_in(None),
    });
    let guests = machines.guests.iter().map(|(vm, guest)| Checked {
        trace: &guest.trace,
        holes: guest.kernel.holes(),
        measured: measured_in(Some(vm)),
    });
    for checked in host.chain(guests) {
        damaged(checked.trace, findings);
        unread_text(checked.trace, findings);
        lost(&checked, setup.keeps_only_the_end(), findings);
        let Checked { trace, holes, .. } = checked;
        if holes.count > 0 {
            let finding = Finding::Holes {
                trace: trace.name(),
                role: trace.role,
                holes: holes.count,
                extent: checked.extent(holes),
            };
            checked.report(finding, Severity::Warning, may_have_lost_its_worst, findings);
        }
    }
    let has_too_many_threads = summaries.iter().any(|summary| summary.view.totals.of(Series::Thread).threads.is_full());
    let has_too_many_vcpus = machines.host.as_ref().is_some_and(|traced| traced.host.vcpus().is_full());
    if machines.names.is_full() || has_too_many_threads || has_too_many_vcpus {
        findings.add(Severity::Severe, Finding::TooMany);
    }
}

fn damaged(trace: &Trace, findings: &mut Findings) {
    let damage = &trace.totals.damage;
    let Some(first) = damage.iter().min_by_key(|damage| (damage.after, damage.offset)) else { return };
    let finding = Finding::Damaged {
        trace: trace.name(),
        offset: first.offset,
        what: first.what.clone(),
        cpu: first.cpu,
        after_ns: if trace.is_timed() { first.after } else { None },
        more_places: damage.len() as u64 - 1,
    };
    findings.add(Severity::Severe, finding);
}

fn unread_text(trace: &Trace, findings: &mut Findings) {
    let Some(text) = &trace.meta().text else { return };
    if text.cut_short && trace.totals.damage.is_empty() {
        findings.add(Severity::Severe, Finding::CutMidLine { trace: trace.name() });
    }
    if let Some(first_line) = text.first_unread_line {
        let are_many = text.unread_lines > FEW_LINES.max(trace.totals.events / UNREAD_ONE_IN);
        let finding = Finding::UnreadLines { trace: trace.name(), lines: text.unread_lines, first_line };
        findings.add(if are_many { Severity::Severe } else { Severity::Note }, finding);
    }
    for (is_there, column) in [(text.has_tasks, Column::Task), (text.has_cpus, Column::Cpu)] {
        if !is_there {
            findings.add(Severity::Warning, Finding::NoColumn { trace: trace.name(), column });
        }
    }
}

fn lost(checked: &Checked<'_>, is_flight_recording: bool, findings: &mut Findings) {
    let trace = checked.trace;
    let overruns = trace.overruns();
    let events = overruns.events.max(trace.meta().overruns);
    let mut all = Losses::default();
    for losses in overruns.by_cpu.values().filter(|losses| losses.count > 0) {
        all.count += losses.count;
        all.ns = all.ns.max(losses.ns);
        all.first = all.first.into_iter().chain(losses.first).min();
    }
    if all.count > 0 {
        let finding = Finding::LostEvents {
            trace: trace.name(),
            role: trace.role,
            events,
            gaps: all.count,
            extent: checked.extent(all),
        };
        checked.report(finding, Severity::Warning, may_have_lost_its_worst, findings);
    }
    if trace.meta().unplaced_losses > 0 {
        let finding = Finding::UnplacedLosses { trace: trace.name(), events: trace.meta().unplaced_losses };
        checked.report(finding, Severity::Warning, |_| true, findings);
    }
    if overruns.overwritten_until.is_some() || (events > 0 && all.count == 0) {
        let whole_from_ns =
            overruns.overwritten_until.filter(|&ts| ts < TIME_LIMIT).or(trace.totals.first).unwrap_or(0);
        let is_asked_for = trace.window().from < whole_from_ns && !is_flight_recording;
        let finding = Finding::Overwritten { trace: trace.name(), events, whole_from_ns };
        checked.report(finding, Severity::Note, |_| is_asked_for, findings);
    }
}
