//! The files that were read, and how far they can be trusted.

use kvmlat_model::report::{Input, Quality, Report, Role, Severity, Vm};
use kvmlat_units::{count, counted, duration};

use crate::present::document::{Block, Statement, Tone};
use crate::present::table::{MOST_ROWS, Table, UNKNOWN, known, row};
use crate::present::words;

/// A page has a limit to its size.
const MOST_FINDINGS: usize = 20;

/// Every finding on the recording.
pub fn findings(report: &Report) -> Vec<Block> {
    report.quality.iter().map(notice).collect()
}

/// The first findings that are graver than a note. With a VM, those that concern only another are left out.
pub fn first_warnings(report: &Report, vm: Option<&Vm>) -> Vec<Block> {
    let warnings = report.quality.iter().filter(|finding| finding.severity != Severity::Note);
    warnings
        .filter(|finding| vm.is_none_or(|vm| concerns(report, finding, vm)))
        .take(MOST_FINDINGS)
        .map(notice)
        .collect()
}

/// Whether a finding belongs with `vm`. One about a VM that the report does not list belongs with all.
pub fn concerns(report: &Report, finding: &Quality, vm: &Vm) -> bool {
    finding.vm.as_ref().is_none_or(|name| *name == vm.name || report.vms.iter().all(|other| other.name != *name))
}

/// The first findings that are only notes.
pub fn first_notes(report: &Report) -> Vec<Block> {
    report.quality.iter().filter(|finding| finding.severity == Severity::Note).take(MOST_FINDINGS).map(notice).collect()
}

fn notice(finding: &Quality) -> Block {
    let label = words::severity(finding.severity);
    Block::Notice(Statement { tone: tone(finding.severity), label, text: finding.message.clone() })
}

fn tone(severity: Severity) -> Tone {
    match severity {
        Severity::Severe => Tone::Bad,
        Severity::Warning => Tone::Doubtful,
        Severity::Note => Tone::Neutral,
    }
}

/// The `findings` that no chapter has shown, the files, and the host's settings.
pub fn appendix(report: &Report, findings: Vec<Block>) -> Block {
    let mut blocks = findings;
    let files = report.inputs.iter().map(|input| {
        let kernel = input.kernel.clone().unwrap_or(UNKNOWN.into());
        row([input.path.clone(), side(input).into(), kernel, count(input.events), known(length_ns(input))])
    });
    blocks.push(Block::Table(Table::new(&["File", "Side", "Kernel", ">Events", ">Length"], files).first(MOST_ROWS)));
    if !report.host_settings.is_empty() {
        let rows = report.host_settings.iter().map(|(setting, value)| row([setting.clone(), value.clone()]));
        let settings = Table::new(&["Setting", "Value"], rows).first(MOST_ROWS);
        blocks.push(Block::Folded("Host settings".into(), vec![Block::Table(settings)]));
    }
    Block::Appendix("Recording".into(), blocks)
}

/// The files and the findings as one short list, for a screen.
pub fn trust(report: &Report) -> Block {
    let mut statements = Vec::new();
    for input in &report.inputs {
        let mut text = format!("{}: {}", input.path, counted(input.events, "event"));
        text.extend(length_ns(input).map(|ns| format!(" in {}", duration(ns))));
        text.extend(input.kernel.as_ref().map(|kernel| format!(", Linux {kernel}")));
        statements.push(Statement { tone: Tone::Neutral, label: side(input), text });
    }
    if report.vms.first().is_some_and(|vm| vm.merged && vm.clock_error_ns == Some(0)) {
        let text = "The clocks of host and guest agree.".into();
        statements.push(Statement { tone: Tone::Good, label: "ok", text });
    }
    for finding in &report.quality {
        let label = match finding.severity {
            Severity::Severe => "severe",
            Severity::Warning => "warning",
            Severity::Note => "note",
        };
        statements.push(Statement { tone: tone(finding.severity), label, text: finding.message.clone() });
    }
    Block::Appendix("How far the trace can be trusted".into(), vec![Block::Statements(statements)])
}

fn side(input: &Input) -> &'static str {
    if input.role == Role::Host { "host" } else { "guest" }
}

fn length_ns(input: &Input) -> Option<i64> {
    Some(input.end_ns?.saturating_sub(input.start_ns?))
}
