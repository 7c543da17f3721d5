//! The report as one HTML file that needs no network.
//!
//! Everything is rendered here, by maud, which escapes all text. The page's scripts sort, show and zoom what is
//! already there. They draw the timelines from numbers, and copy their labels only as text.

mod blocks;
mod plot;
mod spikes;
mod text;
mod timeline;

use kvmlat_analysis::Analysis;
use kvmlat_model::report::{Report, Spike, Vm};
use kvmlat_model::story::Story;
use kvmlat_units::counted;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::document::Block;
use super::report::{self, Pictures, Replay, WatchedRun};
use crate::present::chart::{Courses, Resolution};
use crate::present::series;

/// How many spikes the page lists for one VM, unless it is told a number.
pub const DEFAULT_SPIKES: usize = 100;
const MOST_SPIKES: usize = 200;

/// The bytes that all VMs may take. The rest of the page is capped at less than the 1 MB that
/// remain of 5 MB.
const BUDGET: usize = 4_000_000;

/// The scripts know each other only by events. A browser can draw between two of them, so the sender comes last.
const SCRIPTS: [&str; 3] = [include_str!("timeline.js"), include_str!("page.js"), include_str!("zoom.js")];

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:";

/// The page. It reads the recording again, for the ticks and for each VM's timelines.
pub fn report(analysis: &Analysis) -> String {
    let report = analysis.report();
    page(report, &Courses::read(analysis, Resolution::Page), None, |index, take| {
        analysis.tell_stories(index, &listed_spikes(&report.vms[index]).cloned().collect::<Vec<_>>(), take);
    })
}

/// A page for any other document. Its tables are never folded, since any row may be the one that failed.
pub fn whole(title: &str, document: &[Block]) -> String {
    frame(title, html! { .unfolded { (lay_out(document)) } })
}

/// The page of a run of `kvmlat watch`, whose single ticks are gone. `story` tells one spike of a VM.
pub fn watched(report: &Report, run: &WatchedRun, story: impl Fn(&Vm, &Spike) -> Story) -> String {
    page(report, &Courses::of_listed_spikes(report, Resolution::Page), Some(run), |index, take| {
        let vm = &report.vms[index];
        for spike in listed_spikes(vm) {
            take(story(vm, spike));
        }
    })
}

/// The spikes and the stalls of `vm` that a page can list.
fn listed_spikes(vm: &Vm) -> impl Iterator<Item = &Spike> {
    let stalls = vm.stalls.iter().flat_map(|stalls| &stalls.spikes).take(MOST_SPIKES);
    vm.spikes.iter().take(MOST_SPIKES).chain(stalls)
}

/// `tell` hands out the stories of the VM with an index.
fn page(
    report: &Report,
    courses: &Courses<'_>,
    watch: Option<&WatchedRun>,
    tell: impl Fn(usize, &mut dyn FnMut(Story)),
) -> String {
    let replay = |(index, course)| {
        let mut pictures = Pictures::default();
        tell(index, &mut |story| pictures.add(&report.vms[index], &story));
        Replay { course, pictures, watch }
    };
    let replays: Vec<_> = courses.0.iter().enumerate().map(replay).collect();
    let content = lay_out(&report::for_page(report, &replays));
    match report.vms.first() {
        Some(vm) => frame(&format!("{} of {}", series::of(vm).facts().topic, vm.name), content),
        None => frame("No virtual machine", content),
    }
}

/// The file around `content`, with the styles and the scripts.
fn frame(title: &str, content: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                title { (text::name(title)) }
                link rel="icon" href="data:,";
                style { (PreEscaped(include_str!("page.css"))) (PreEscaped(plot::light_inks())) }
                noscript { style { ".story[hidden] { display: block } .timeline, .controls { display: none }" } }
            }
            body {
                (plot::symbols())
                main { (content) }
                footer { "Made by kvmlat " (env!("CARGO_PKG_VERSION")) }
                @for script in SCRIPTS { script type="module" { (PreEscaped(script)) } }
            }
        }
    };
    page.into_string()
}

/// A whole document, with as many of its chapters as fit in [`BUDGET`].
fn lay_out(document: &[Block]) -> Markup {
    let mut left = BUDGET;
    let mut omitted = 0;
    let mut parts = Vec::new();
    for (index, block) in document.iter().enumerate() {
        match block {
            Block::Chapter(_) if omitted > 0 => omitted += 1,
            Block::Chapter(content) => {
                // Spikes take at most half of what is left, so that later VMs get their turn.
                let chapter = blocks::chapter(index, content, left / 2);
                // The first chapter announces the others, so it is never left out.
                if index == 0 || chapter.0.len() <= left {
                    left = left.saturating_sub(chapter.0.len());
                    parts.push(chapter);
                } else {
                    omitted = 1;
                }
            }
            _ => {
                if omitted > 0 {
                    let vms = counted(std::mem::take(&mut omitted), "more VM");
                    parts.push(html! { p.aside { "This page has no room for " (vms) ". Choose one with --guest." } });
                }
                parts.push(blocks::block(block, &[]));
            }
        }
    }
    html! { @for part in parts { (part) } }
}

#[cfg(test)]
mod tests {
    use kvmlat_model::cause::Kind;
    use kvmlat_model::report::{Cause, Exit, Input, Latency, Part, Quality, QualityCode, Severity, Spike, Vm};
    use kvmlat_model::rows::Sink;
    use kvmlat_model::story::{Lane, Span, Track};

    use super::*;

    #[test]
    fn a_section_shows_in_every_format_with_its_text_escaped() {
        use crate::present::document::section_of_tables;
        use crate::present::table::{Table, row};
        use crate::present::{markdown, text};

        let document =
            section_of_tables("Stalls", [Table::new(&["Task", ">N"], [row(["<b>\x1b".into(), "7".into()])])]);
        let screen = anstream::adapter::strip_str(&text::lay_out(&document)).to_string();
        assert_eq!(screen, "Stalls\n  task       N\n  <b>\\u{1b}  7\n");
        assert_eq!(
            markdown::lay_out(&document),
            "## Stalls\n\n| Task | N |\n| --- | --: |\n| &lt;b&gt;\\\\u{1b} | 7 |\n"
        );
        let page = lay_out(&document).into_string();
        assert!(page.starts_with("<section><h2>Stalls</h2>") && page.contains("<td>&lt;b&gt;\\u{1b}</td>"), "{page}");
    }

    #[test]
    fn the_page_stays_under_5_mb_whatever_the_report_holds() {
        // Quotes grow sixfold when they are escaped.
        let name = "\"".repeat(1_500);
        let part = Part { kind: Kind::HostTask, name: name.as_str().into(), ns: 1_000, ..Part::default() };
        let spike = Spike { latency_ns: 60_000, parts: vec![part; 60], ..Spike::default() };
        let vm = Vm {
            name: name.clone(),
            threshold_ns: 50_000,
            latency: vec![Latency::default()],
            spikes: vec![spike.clone(); 20],
            causes: vec![Cause { name: name.as_str().into(), spikes: 1, ..Cause::default() }; 100],
            exits: vec![Exit { reason: name.clone(), ..Exit::default() }; 100],
            ..Vm::default()
        };
        let finding = |severity| Quality { code: QualityCode::Other, severity, message: name.clone(), vm: None };
        let report = Report {
            vms: vec![vm; 12],
            inputs: vec![Input { path: name.clone(), kernel: Some(name.clone()), ..Input::default() }; 100],
            quality: [Severity::Note, Severity::Severe].into_iter().cycle().take(100).map(finding).collect(),
            host_settings: (0..100).map(|n| (format!("{n}{name}"), name.clone())).collect(),
            ..Report::default()
        };
        let mut courses = Courses::new(&report, Resolution::Page);
        for n in 0..60_000 {
            let tick = Spike { due_ns: n * 1_000, latency_ns: 50_001 << (n * 7 % 13), ..Spike::default() };
            courses.spike(n as usize % 12, &tick);
        }
        let span = |n: i64| Span { start_ns: n * 100, end_ns: n * 100 + 100, kind: None, label: name.clone() };
        let lanes = vec![Lane { track: Track::HostCpu { cpu: 0 }, spans: (0..600).map(span).collect() }];
        let story = Story { spike, from_ns: 0, to_ns: 60_000, steps: Vec::new(), lanes };

        let page = page(&report, &courses, None, |_, take| take(story.clone()));
        assert!((3_000_000..5_000_000).contains(&page.len()), "{}", page.len());
        assert!(page.contains("id=\"spike-0-1\"") && page.contains("Choose one with --guest"));
    }
}
