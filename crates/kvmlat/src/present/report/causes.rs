//! What made the ticks late, summed over all spikes.

use kvmlat_model::report::{Cause, Series, Vm};
use kvmlat_units::{count, counted, duration, percent};

use super::subject::{Medium, Subject};
use crate::present::document::{Block, section_of_tables};
use crate::present::table::{MOST_ROWS, Row, Table, row, share};
use crate::present::words::{self, joined, main_detail, notable_splits, splits, terse};

const CAUSES_ON_A_SCREEN: usize = 8;
const CAUSES_ON_THE_FIRST_SCREEN: usize = 4;

/// A VM's causes. Where even the median is late, those of the tail and of the usual tick are listed apart.
pub fn lists(&Subject { vm, medium, .. }: &Subject) -> Vec<Block> {
    let Some(apart) = vm.usual_and_tail.as_ref().filter(|apart| !apart.tail.is_empty()) else {
        let title = if matches!(medium, Medium::Terminal) { "Causes, largest first" } else { "Causes" };
        return list(title, &vm.causes, medium);
    };
    let noun = vm.headline().map_or("tick", |headline| headline.series.facts().short_noun);
    let title = format!("Causes of the {} over {}", counted(apart.tail_ticks, noun), duration(apart.tail_from_ns));
    let mut blocks = list(&title, &apart.tail, medium);
    blocks.extend(list(&format!("Causes of the usual {noun}"), &apart.usual, medium));
    blocks
}

/// The few leading causes of each sort of delay that the verdict speaks of.
pub fn leading(vm: &Vm) -> Vec<Block> {
    let noun = vm.headline().map_or("tick", |headline| headline.series.facts().short_noun);
    let mut lists: Vec<(String, &[Cause])> = Vec::new();
    match vm.usual_and_tail.as_ref().filter(|apart| !apart.tail.is_empty()) {
        Some(apart) => {
            let tail = counted(apart.tail_ticks, noun);
            lists.push((format!("Causes of the {tail} over {}", duration(apart.tail_from_ns)), &apart.tail));
            lists.push((format!("Causes of the usual {noun}"), &apart.usual));
        }
        None => lists.push(("Causes, largest first".into(), &vm.causes)),
    }
    if let Some(view) = &vm.host_view {
        lists.push(("Causes of late entry ticks, by the host's trace alone".into(), &view.causes));
    }
    if let Some((figures, stalls)) = vm.beside_headline(Series::Stall).zip(vm.stalls.as_ref())
        && figures.max_ns > vm.shown_latency_ns()
    {
        lists.push(("Causes of stalls".into(), &stalls.causes));
    }
    if let Some(exposure) = vm.telling_exposure() {
        lists.push(("Causes of the exposure".into(), &exposure.causes));
    }
    let table = |causes: &[Cause]| compact_table(causes, CAUSES_ON_THE_FIRST_SCREEN, false);
    lists.into_iter().flat_map(|(title, causes)| section_of_tables(&title, [table(causes)])).collect()
}

/// One list of causes under `title`.
pub fn list(title: &str, causes: &[Cause], medium: Medium) -> Vec<Block> {
    let table = match medium {
        Medium::Terminal => compact_table(causes, CAUSES_ON_A_SCREEN, true),
        Medium::Markdown | Medium::Page(_) => full_table(causes),
    };
    section_of_tables(title, [table])
}

fn total_ns(causes: &[Cause]) -> i64 {
    causes.iter().fold(0, |sum, cause| sum.saturating_add(cause.total_ns))
}

/// Causes, by their time in all spikes.
fn full_table(causes: &[Cause]) -> Table {
    let total = total_ns(causes);
    let rows = causes.iter().map(|cause| Row {
        remark: joined([
            cause.sender.as_ref().map(|sender| format!("sent by {sender}")),
            cause.period_ns.map(|ns| format!("every {}", duration(ns))),
            cause.recorder.then(|| "caused by the recorder".into()),
            splits(&cause.splits),
        ]),
        bar: Some((Some(cause.kind), share(cause.total_ns, total))),
        ..row([
            words::cause(cause),
            percent(cause.total_ns, total),
            count(cause.spikes),
            duration(cause.total_ns),
            duration(cause.max_ns),
        ])
    });
    let mut table = Table::new(&["Cause", ">Share", ">Spikes led", ">Total", ">Longest"], rows).first(MOST_ROWS);
    table.notes.push("A share is a part of the total time of all spikes. A cause leads a spike when it is the largest part of that spike.".into());
    table
}

/// The causes that matter, and one row for all the others.
fn compact_table(causes: &[Cause], most: usize, with_splits: bool) -> Table {
    let total = total_ns(causes);
    let shown = causes.iter().take(most).take_while(|cause| cause.spikes > 0 || cause.total_ns >= total / 100).count();
    let mut rows = Vec::new();
    for cause in &causes[..shown] {
        let splits = if with_splits { notable_splits(&cause.splits, cause.total_ns, total) } else { Vec::new() };
        let detail =
            if splits.is_empty() { main_detail(cause.detail.as_ref(), &cause.splits, cause.total_ns) } else { None };
        let mut what = terse(&cause.name, detail.as_deref(), cause.sender.as_deref());
        what.extend(cause.period_ns.map(|period| format!(", every {}", duration(period))));
        what.extend(cause.recorder.then_some(" (the recorder)"));
        rows.push(vec![
            duration(cause.total_ns),
            percent(cause.total_ns, total),
            count(cause.spikes),
            cause.kind.as_str().into(),
            what,
        ]);
        rows.extend(
            splits.into_iter().map(|split| vec![String::new(), String::new(), String::new(), String::new(), split]),
        );
    }
    if shown < causes.len() {
        let rest = total_ns(&causes[shown..]);
        let spikes = causes[shown..].iter().map(|cause| cause.spikes).sum();
        rows.push(vec![
            duration(rest),
            percent(rest, total),
            count(spikes),
            String::new(),
            counted((causes.len() - shown) as u64, "smaller cause"),
        ]);
    }
    Table::new(&[">delay", ">share", ">spikes", "kind", "cause"], rows.into_iter().map(row))
}
