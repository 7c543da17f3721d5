//! The report as Markdown, for an issue or a merge request.

mod syntax;

use kvmlat_core::report::{Report, Severity, Spike, Vm};
use kvmlat_core::units::duration;

pub use syntax::{escape, table};

use super::sheets::{self, Row, Sheet};

/// The whole report.
pub fn report(report: &Report) -> String {
    let mut document = Document::default();
    for (index, vm) in report.vms.iter().enumerate() {
        document.heading(1, &format!("Timer latency of {}", vm.name));
        document.block(format!("**{}**", escape(&vm.verdict)));
        if index == 0 {
            document.quality(report);
        }
        document.vm(vm);
    }
    document.heading(1, "Recording");
    if report.vms.is_empty() {
        document.quality(report);
    }
    document.sheet(sheets::inputs(report));
    document.section("Host settings", sheets::settings(report));
    document.0.join("\n\n") + "\n"
}

/// Blocks of finished Markdown.
#[derive(Default)]
struct Document(Vec<String>);

impl Document {
    fn block(&mut self, markdown: String) {
        self.0.push(markdown.trim_end().into());
    }

    fn heading(&mut self, level: usize, text: &str) {
        self.block(format!("{} {}", "#".repeat(level), escape(text)));
    }

    fn quality(&mut self, report: &Report) {
        for finding in &report.quality {
            let label = match finding.severity {
                Severity::Note => "Note",
                Severity::Warning => "Warning",
                Severity::Severe => "Incomplete",
            };
            self.block(format!("> **{label}:** {}", syntax::prose(&finding.message)));
        }
    }

    fn vm(&mut self, vm: &Vm) {
        self.section(&format!("Latency, with a threshold of {}", duration(vm.threshold_ns)), sheets::series(vm));
        self.section("Causes", sheets::causes(&vm.causes));
        if !vm.advice.is_empty() {
            self.heading(2, "What to change");
        }
        for advice in &vm.advice {
            self.heading(3, &advice.title);
            let lines = sheets::statements(advice).into_iter();
            self.block(lines.map(|(label, text)| format!("- **{label}:** {}\n", syntax::prose(&text))).collect());
        }
        self.spikes(&vm.spikes);
        if let Some(view) = &vm.host_view {
            self.section("Causes of late entries, from the host's trace alone", sheets::causes(&view.causes));
        }
        self.section("Exits", sheets::exits(vm));
        self.section("vCPU time", sheets::vcpus(vm));
        self.section("Also on these host CPUs", sheets::noise(vm));
    }

    fn spikes(&mut self, spikes: &[Spike]) {
        if !spikes.is_empty() {
            self.heading(2, "Worst spikes");
        }
        for (index, spike) in spikes.iter().enumerate() {
            self.heading(3, &format!("Spike {}: {} late", index + 1, duration(spike.latency_ns)));
            self.block(format!("It was {}.", sheets::place(spike)));
            self.sheet(sheets::bill(spike));
        }
    }

    /// A table under its heading, unless it is empty.
    fn section(&mut self, title: &str, sheet: Sheet) {
        if !sheet.rows.is_empty() {
            self.heading(2, title);
            self.sheet(sheet);
        }
    }

    fn sheet(&mut self, sheet: Sheet) {
        let has_remarks = sheet.rows.iter().any(|row| row.remark.is_some());
        let headings: Vec<_> = sheet.headings.iter().copied().chain(has_remarks.then_some("Remarks")).collect();
        let cells =
            |row: Row| row.cells.into_iter().chain(has_remarks.then(|| row.remark.unwrap_or_default())).collect();
        self.block(table(&headings, sheet.rows.into_iter().map(cells)));
        self.0.extend(sheet.notes.iter().map(|note| escape(note)));
    }
}
