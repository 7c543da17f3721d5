//! One spike as a timeline of host and guest.

use kvmlat_model::report::{Latency, Report, Series, Severity, Vm};
use kvmlat_model::story::Story;
use kvmlat_units::{count, duration, instant};

use super::layout;
use super::strips::Strips;
use crate::input::List;
use crate::present::{report, steps, words};
use crate::terminal::{BAD, Page, WARN};

/// The story of the first VM's spike with this number in `list`.
pub fn story(report: &Report, list: List, number: usize, story: &Story) -> String {
    let mut page = Page::default();
    let Some((vm, (series, _))) = report.vms.first().and_then(|vm| Some((vm, list.of(vm)?))) else {
        return String::new();
    };
    introduce(&mut page, vm, series, number, story);
    if list == List::Headline && List::HostView.of(vm).is_some_and(|(_, spikes)| !spikes.is_empty()) {
        page.paragraph("", "This is the guest's side alone. `--host-view` shows the late ticks that the host saw.");
    }
    details(&mut page, report, vm, series.series, story);
    page.finish()
}

pub(super) fn warnings(page: &mut Page, report: &Report) {
    for finding in report.quality.iter().filter(|finding| finding.severity > Severity::Note) {
        page.styled(WARN, "Warning: ", &finding.message);
    }
}

/// All that follows the introduction: the lanes, the steps, the bill, the stacks and the advice.
pub(super) fn details(page: &mut Page, report: &Report, vm: &Vm, series: Series, story: &Story) {
    warnings(page, report);
    page.gap();
    lanes(page, series, story);
    page.heading("Timeline");
    page.table(&[">at", ">for", "<stage", "<kind", "what"], steps::rows(story).into_iter().map(Vec::from));
    layout::write(page, &report::itemised_bill(&story.spike));
    for stack in report::stacks(&story.spike) {
        page.heading(&stack.title);
        for frame in &stack.frames {
            page.line(&format!("  {frame}"));
        }
    }
    let leading = story.spike.parts.iter().filter(|part| part.ns >= story.spike.latency_ns / 10);
    let mut advice: Vec<_> = leading.filter_map(|part| words::advice_for(vm, part)).collect();
    // Two kworkers that ran the same function are two parts with one remedy.
    advice.dedup();
    layout::write(page, &report::remedies(vm, advice));
}

fn introduce(page: &mut Page, vm: &Vm, series: &Latency, number: usize, story: &Story) {
    let spike = &story.spike;
    let (length, start) = (duration(spike.latency_ns), instant(spike.due_ns));
    let [subject, verb, before_start] = series.series.facts().sentence;
    let what = format!("{} {verb} {length} {before_start} {start}", series.task.as_deref().unwrap_or(subject));
    let total = count(series.over_threshold);
    let largest = spike
        .parts
        .first()
        .map(|part| format!(" The largest part, {}, was {}.", duration(part.ns), words::owner(part)));
    page.styled(BAD, "", &format!("{}, spike {number} of {total}: {what}.{}", vm.name, largest.unwrap_or_default()));
    if let Some(vcpu) = vm.vcpus.iter().find(|vcpu| vcpu.vcpu == spike.vcpu && spike.host_tid.is_some()) {
        let cpu = spike.host_cpu.map(|cpu| format!(", on host CPU {cpu}")).unwrap_or_default();
        let priority = words::priority(vcpu).unwrap_or("not recorded".into());
        page.paragraph(
            "",
            &format!(
                "vCPU {} is host thread {}{cpu}; its priority is {priority}.",
                vcpu.vcpu,
                spike.host_tid.unwrap_or(0)
            ),
        );
    }
    if spike.at_edge {
        page.paragraph("", "It lies near the start or end of the recording, so the recorder may have caused it.");
    }
}

/// A strip of letters for each track, with the start and the end of the delay marked beneath.
fn lanes(page: &mut Page, series: Series, story: &Story) {
    let strips = Strips { lanes: &story.lanes, from_ns: story.from_ns, to_ns: story.to_ns };
    let due = strips.column(story.spike.due_ns);
    let end = strips.column(story.spike.due_ns + story.spike.latency_ns);
    let [first, last] = series.facts().ends.map(|label| format!("^ {label}"));
    strips.write(page, &format!("{:due$}{first:<gap$}{last}", "", gap = end - due));
}
