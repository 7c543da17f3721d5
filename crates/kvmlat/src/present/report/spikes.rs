//! The worst spikes and their bills.

use kvmlat_model::cause::Kind;
use kvmlat_model::report::{Latency, OtherSpikes, Part, Series, Spike, Vm};
use kvmlat_units::{count, counted, duration, instant, percent};

use super::causes;
use super::pictures::Pictures;
use super::stacks::stacks;
use super::subject::{Medium, Subject};
use crate::present::document::{Block, ListedSpike, SpikeList, section, section_of_tables};
use crate::present::series;
use crate::present::table::{MOST_ROWS, Row, Table, row, share};
use crate::present::words::{joined, main_detail, notable_splits, owner, splits, terse};

const PARTS_ON_A_SCREEN: usize = 3;

/// The worst spikes of the headline.
pub fn worst(&Subject { vm, medium, .. }: &Subject) -> Vec<Block> {
    match medium {
        Medium::Terminal => section("Worst spikes", compact(&vm.spikes, series::of(vm))),
        Medium::Markdown => section("Worst spikes", one_by_one(vm, Listed::Headline, &Pictures::default())),
        Medium::Page(replay) => section("Spikes", one_by_one(vm, Listed::Headline, &replay.pictures)),
    }
}

/// The host's own account, if the guest's trace could not be merged with it.
pub fn host_view(&Subject { vm, medium, .. }: &Subject) -> Vec<Block> {
    let Some(view) = &vm.host_view else { return Vec::new() };
    let mut blocks = causes::list("Causes of late entry ticks, by the host's trace alone", &view.causes, medium);
    if view.spikes.is_empty() {
        return blocks;
    }
    let spikes = if matches!(medium, Medium::Terminal) {
        let mut spikes = compact(&view.spikes, Series::Entry);
        spikes.push(Block::Paragraph("`kvmlat explain --host-view` shows one of these step by step.".into()));
        spikes
    } else {
        vec![Block::Table(by_largest_part(&view.spikes, Series::Entry))]
    };
    blocks.extend(section("Worst entry ticks, by the host's trace alone", spikes));
    blocks
}

/// The stalls and the hold-up that are worse than any tick.
pub fn beside_ticks(&Subject { vm, medium, .. }: &Subject) -> Vec<Block> {
    let is_terminal = matches!(medium, Medium::Terminal);
    let mut blocks = Vec::new();
    let is_news =
        |stalls: &&OtherSpikes| stalls.spikes.first().is_some_and(|worst| worst.latency_ns > vm.shown_latency_ns());
    if let Some(stalls) = vm.stalls.as_ref().filter(|stalls| !is_terminal || is_news(stalls)) {
        blocks.extend(causes::list("Causes of stalls", &stalls.causes, medium));
        let hint = Block::Paragraph("`kvmlat explain --at TIME` shows one of these step by step.".into());
        let longest = match medium {
            Medium::Terminal => compact(&stalls.spikes, Series::Stall).into_iter().chain([hint]).collect(),
            Medium::Markdown => vec![Block::Table(by_largest_part(&stalls.spikes, Series::Stall)), hint],
            Medium::Page(replay) => one_by_one(vm, Listed::Stalls, &replay.pictures),
        };
        blocks.extend(section("Longest stalls", longest));
    }
    if let Some(exposure) = vm.telling_exposure() {
        let [held, usual, sum] = [exposure.hold_up.latency_ns, exposure.usual_ns, exposure.ns].map(duration);
        let at = instant(exposure.hold_up.due_ns);
        let reasoning = format!(
            "At {at} the guest was idle, and its CPU was held for {held}. A deadline at that moment would have waited for it, and then taken the usual {usual}: about {sum} in all. This is an estimate, so no gate fails because of it."
        );
        blocks.extend(section("Exposure", vec![Block::Paragraph(reasoning), Block::Table(bill(&exposure.hold_up))]));
    }
    blocks
}

/// The headings for a delay's length and its start.
fn headings(series: Series) -> (&'static str, &'static str) {
    let facts = series.facts();
    (if facts.is_lateness { "late by" } else { "length" }, if facts.has_deadlines { "due at" } else { "from" })
}

fn by_largest_part(spikes: &[Spike], series: Series) -> Table {
    let rows = spikes.iter().zip(1..).map(|(spike, number)| {
        let largest = spike.parts.first().map(owner).unwrap_or_default();
        row([largest, count(number), duration(spike.latency_ns), instant(spike.due_ns), spike.vcpu.to_string()])
    });
    let (length, start) = headings(series);
    let [length, start] = [length, start].map(|words| format!(">{}{}", words[..1].to_uppercase(), &words[1..]));
    Table::new(&["Largest part", ">#", &length, &start, ">vCPU"], rows).first(MOST_ROWS)
}

/// The lists of a VM whose spikes are shown one by one.
#[derive(Clone, Copy)]
enum Listed {
    Headline,
    Stalls,
}

/// Each spike of a list, with its picture if there is one.
fn one_by_one(vm: &Vm, listed: Listed, pictures: &Pictures) -> Vec<Block> {
    let (noun, title, figures, spikes) = match (listed, &vm.stalls) {
        (Listed::Headline, _) => ("spike", "Spike", vm.headline(), &vm.spikes),
        (Listed::Stalls, Some(stalls)) => ("stall", "Stall", vm.beside_headline(Series::Stall), &stalls.spikes),
        (Listed::Stalls, None) => return Vec::new(),
    };
    let Some(&Latency { series, over_threshold: total, .. }) = figures else { return Vec::new() };
    let shown = spikes.iter().zip(1_usize..).map(|(spike, number)| ListedSpike {
        title: format!("{title} {number}: {}", series::size(series, spike.latency_ns)),
        place: series::place(series, spike),
        bill: bill(spike),
        stacks: stacks(spike),
        picture: pictures.of(series, spike),
    });
    let list = SpikeList { series, noun, total, spikes: shown.collect() };
    if list.spikes.is_empty() { Vec::new() } else { vec![Block::Spikes(list)] }
}

/// One spike's bill.
fn bill(spike: &Spike) -> Table {
    let part = |part: &Part| Row {
        remark: joined([
            part.exit
                .as_ref()
                .filter(|exit| part.name.kernel_name() != Some(exit))
                .map(|exit| format!("during the {exit} exit")),
            part.sender.as_ref().map(|sender| format!("sent by {sender}")),
            part.guest_code.as_ref().map(|code| format!("the guest was in {}", code.words())),
            splits(&part.splits),
        ]),
        bar: Some((Some(part.kind), share(part.ns, spike.latency_ns))),
        ..row([owner(part), duration(part.ns), percent(part.ns, spike.latency_ns)])
    };
    Table::new(&["Owner", ">Time", ">Share"], spike.parts.iter().map(part)).first(MOST_ROWS)
}

/// One table of spikes with the largest parts of each.
fn compact(spikes: &[Spike], series: Series) -> Vec<Block> {
    if spikes.is_empty() {
        return Vec::new();
    }
    let mut rows: Vec<Vec<String>> = Vec::new();
    for (number, spike) in (1..).zip(spikes) {
        let edge = if spike.at_edge { "*" } else { " " };
        let mut head =
            vec![format!("{number}"), duration(spike.latency_ns), instant(spike.due_ns) + edge, spike.vcpu.to_string()];
        let shown =
            spike.parts.iter().take(PARTS_ON_A_SCREEN).take_while(|part| part.ns >= spike.latency_ns / 50).count();
        let shown = if shown + 1 == spike.parts.len() { shown + 1 } else { shown };
        let parts = spike.parts[..shown]
            .iter()
            .map(|part| [duration(part.ns), part.kind.as_str().into(), with_function(part, spike)]);
        let rest = &spike.parts[shown..];
        let rest = (!rest.is_empty()).then(|| {
            [duration(rest.iter().map(|part| part.ns).sum()), String::new(), counted(rest.len() as u64, "smaller part")]
        });
        for line in parts.chain(rest) {
            rows.push(std::mem::replace(&mut head, vec![String::new(); 4]).into_iter().chain(line).collect());
        }
    }
    let (length, start) = headings(series);
    let table = Table::new(
        &[">#", &format!(">{length}"), &format!(">{start} "), ">vCPU", ">bill", "kind", "part"],
        rows.into_iter().map(row),
    );
    let mut blocks = vec![Block::Table(table)];
    if spikes.iter().any(|spike| spike.at_edge) {
        let meaning = "near the start or end of the recording, so the recorder may have caused it";
        blocks.push(Block::Footnote(meaning.into()));
    }
    blocks
}

/// A bare address, and the function of a small part, are left to the full bill.
fn with_function(part: &Part, spike: &Spike) -> String {
    let is_large = part.ns >= spike.latency_ns / 10;
    match part.guest_code.as_ref().and_then(|code| code.function.as_ref()).filter(|_| is_large) {
        Some(function) => format!("{}, in {function}", detailed_name(part)),
        None => detailed_name(part),
    }
}

fn detailed_name(part: &Part) -> String {
    terse(&part.name, main_detail(part.detail.as_ref(), &part.splits, part.ns).as_deref(), None)
}

/// Every part of one spike, with its splits and the total.
pub fn itemised_bill(spike: &Spike) -> Vec<Block> {
    let mut rows = Vec::new();
    for part in &spike.parts {
        let splits = notable_splits(&part.splits, part.ns, spike.latency_ns);
        let mut text = if splits.is_empty() { detailed_name(part) } else { terse(&part.name, None::<&str>, None) };
        text.extend(part.sender.as_ref().map(|sender| format!(", sent by {sender}")));
        text.extend(part.guest_code.as_ref().map(|code| format!(", in {}", code.words())));
        let own_exit = matches!(part.kind, Kind::HaltWakeup | Kind::Exit | Kind::Userspace);
        if !own_exit && let Some(exit) = &part.exit {
            text += &format!(", during {exit}");
        }
        rows.push(vec![duration(part.ns), percent(part.ns, spike.latency_ns), part.kind.as_str().into(), text]);
        rows.extend(splits.into_iter().map(|split| vec![String::new(), String::new(), String::new(), split]));
    }
    rows.push(vec![duration(spike.latency_ns), "100%".into(), "in all".into(), String::new()]);
    section_of_tables("Bill", [Table::new(&[">", ">", "", ""], rows.into_iter().map(row))])
}
