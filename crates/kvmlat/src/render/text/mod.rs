//! The report for a terminal. Its first screen is the answer; the evidence follows.

mod answer;
mod events;
mod machine;
mod steps;
mod story;

use kvmlat_core::report::{Report, Role, Severity, Vm};
use kvmlat_core::units::{counted, duration};

pub use self::events::raw_events;
pub use self::story::story;
use crate::terminal::{BAD, BOLD, GOOD, NORMAL, Page, WARN};

/// The whole report.
pub fn report(report: &Report) -> String {
    let mut page = Page::default();
    let (first, others) = report.vms.split_at(report.vms.len().min(1));
    for vm in first {
        verdict(&mut page, vm);
        for finding in report.quality.iter().filter(|finding| finding.severity == Severity::Severe) {
            page.styled(WARN, "Warning: ", &finding.message);
        }
        answer::write(&mut page, vm);
        machine::write(&mut page, vm);
        machine::tasks(&mut page, &report.host_tasks, &vm.guest_tasks);
    }
    if first.is_empty() {
        page.styled(BOLD, "", "The trace shows no virtual machine.");
        machine::tasks(&mut page, &report.host_tasks, &[]);
    }
    for vm in others {
        page.heading(&format!("Another VM: {}", vm.name));
        page.paragraph("  ", &vm.verdict);
        machine::brief(&mut page, vm);
        page.paragraph("  ", "Pass its name to --guest for its full report.");
    }
    trust(&mut page, report);
    page.finish()
}

fn verdict(page: &mut Page, vm: &Vm) {
    let style = match vm.headline() {
        Some(headline) if headline.over_threshold > 0 => BAD,
        Some(_) => GOOD.bold(),
        None => BOLD,
    };
    page.styled(style, "", &format!("{}: {}", vm.name, vm.verdict));
}

fn trust(page: &mut Page, report: &Report) {
    page.heading("How far the trace can be trusted");
    for input in &report.inputs {
        let length =
            input.start_ns.zip(input.end_ns).map(|(start, end)| format!(" in {}", duration(end.saturating_sub(start))));
        let kernel = input.kernel.as_ref().map(|kernel| format!(", Linux {kernel}"));
        let lead = if input.role == Role::Host { "  host     " } else { "  guest    " };
        let events = counted(input.events, "event");
        page.paragraph(
            lead,
            &format!("{}: {events}{}{}", input.path, length.unwrap_or_default(), kernel.unwrap_or_default()),
        );
    }
    if report.vms.first().is_some_and(|vm| vm.merged && vm.clock_error_ns == Some(0)) {
        page.styled(GOOD, "  ok       ", "The clocks agree: the guest's events fall in guest time.");
    }
    for finding in &report.quality {
        let (style, lead) = match finding.severity {
            Severity::Severe => (BAD, "  severe   "),
            Severity::Warning => (WARN, "  warning  "),
            Severity::Note => (NORMAL, "  note     "),
        };
        page.styled(style, lead, &finding.message);
    }
}

/// A duration, or a dash where it is not known.
fn time(ns: Option<i64>) -> String {
    ns.map_or_else(|| "-".into(), duration)
}

/// An owner in a table: its name, and what is known beyond that.
fn owner(name: &str, detail: Option<&str>, sender: Option<&str>) -> String {
    let (detail, sender) =
        (detail.map(|detail| format!(": {detail}")), sender.map(|sender| format!(", sent by {sender}")));
    format!("{name}{}{}", detail.unwrap_or_default(), sender.unwrap_or_default())
}
