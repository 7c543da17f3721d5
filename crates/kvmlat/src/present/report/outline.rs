//! Which sections the report has, and in which order.
//!
//! A chapter opens with the answer, in the order that suits its medium, and goes on with [`SECTIONS`].

use kvmlat_model::report::Report;
use kvmlat_units::counted;

use super::subject::{Medium, Replay, Rows, Subject};
use super::{advice, causes, evidence, host_cpus, latency, recording, spikes, verdict, watch};
use crate::present::document::{Block, Tone};

/// A section gives no blocks if it has nothing to say.
type Section = fn(&Subject) -> Vec<Block>;

/// What follows the answer in every format. A new section is one function and one entry here.
const SECTIONS: &[Section] = &[
    host_cpus::latency,
    evidence::exits,
    evidence::longest_exits,
    evidence::vcpus,
    evidence::noise,
    evidence::waiting_tasks,
    evidence::tasks,
];

fn answer(subject: &Subject) -> &'static [Section] {
    match subject.medium {
        Medium::Terminal if subject.vm.headline().is_none() => &[verdict::banner],
        Medium::Terminal => &[
            verdict::banner,
            causes::lists,
            advice::all,
            latency::series,
            spikes::worst,
            spikes::host_view,
            spikes::beside_ticks,
        ],
        Medium::Markdown => &[
            verdict::banner,
            latency::series,
            causes::lists,
            advice::all,
            spikes::worst,
            spikes::host_view,
            spikes::beside_ticks,
        ],
        Medium::Page(_) => &[
            verdict::banner,
            watch::run,
            latency::over_time,
            spikes::worst,
            causes::lists,
            spikes::host_view,
            spikes::beside_ticks,
            advice::all,
            watch::kept_recordings,
            latency::series,
        ],
    }
}

fn chapter(report: &Report, index: usize, medium: Medium, rows: Rows) -> Block {
    let subject = Subject { report, index, vm: &report.vms[index], medium, rows };
    Block::Chapter(answer(&subject).iter().chain(SECTIONS).flat_map(|section| section(&subject)).collect())
}

/// The answer alone: the verdict, the doubts, the causes, and the first `remedies` of what to change.
///
/// It is `None` for a trace without delays, where the tables are the answer.
pub fn first_screen(report: &Report, remedies: usize) -> Option<Vec<Block>> {
    let vm = report.vms.first().filter(|vm| vm.headline().is_some())?;
    let subject = Subject { report, index: 0, vm, medium: Medium::Terminal, rows: Rows::Leading };
    let mut blocks = verdict::banner(&subject);
    let unjudged = report.vms.len() - report.judged().count();
    if unjudged > 0 {
        let others = counted(unjudged as u64, "more VM");
        blocks.push(Block::Paragraph(format!("The trace has {others}, which this verdict does not cover.")));
    }
    if report.judged().count() > 1 {
        blocks.push(Block::Paragraph(format!("What follows is about {}. `--guest` chooses another VM.", vm.name)));
    }
    let causes = causes::leading(vm);
    blocks.extend(if causes.is_empty() { latency::series(&subject) } else { causes });
    blocks.extend(advice::leading(vm, remedies));
    let mut hint = "`kvmlat report --full` shows the rest.".to_owned();
    if !vm.spikes.is_empty() {
        hint += " `kvmlat explain` shows the worst spike step by step.";
    }
    blocks.push(Block::Hint(hint));
    Some(blocks)
}

/// The first VM in full, and a few lines on each of the others.
pub fn for_terminal(report: &Report, rows: Rows) -> Vec<Block> {
    let mut blocks = Vec::new();
    if report.vms.is_empty() {
        blocks.push(Block::Verdict(Tone::Neutral, "The trace shows no virtual machine.".into()));
        blocks.extend(evidence::busiest(&report.host_tasks, &[], rows));
    } else {
        blocks.push(chapter(report, 0, Medium::Terminal, rows));
    }
    blocks.extend(report.vms.iter().skip(1).map(evidence::other_vm));
    blocks.push(recording::trust(report));
    blocks
}

/// Every VM in full.
pub fn for_markdown(report: &Report) -> Vec<Block> {
    let mut blocks: Vec<_> =
        (0..report.vms.len()).map(|index| chapter(report, index, Medium::Markdown, Rows::Leading)).collect();
    let findings = if report.vms.is_empty() { recording::findings(report) } else { Vec::new() };
    blocks.push(recording::appendix(report, findings));
    blocks
}

/// Every VM in full, with pictures. There is one of `replays` for each VM.
pub fn for_page(report: &Report, replays: &[Replay]) -> Vec<Block> {
    let chapters =
        replays.iter().enumerate().map(|(index, replay)| chapter(report, index, Medium::Page(replay), Rows::Leading));
    let mut blocks: Vec<_> = chapters.collect();
    if report.vms.is_empty() {
        blocks.push(verdict::banner_without_vm(report));
    }
    blocks.push(recording::appendix(report, recording::first_notes(report)));
    blocks
}
