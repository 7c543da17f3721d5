//! The answer: latency, causes, the worst spikes, and what to change.

use std::collections::BTreeMap;

use kvmlat_core::report::{Advice, Bin, Cause, Kind, Part, Spike, Split, Vm};
use kvmlat_core::units::{count, counted, duration, instant, percent};

use super::owner;
use crate::render::sheets;
use crate::terminal::{BOLD, Page};

const SERIES: usize = 6;
const CAUSES: usize = 8;
const PARTS: usize = 3;
const HISTOGRAM_ROWS: usize = 7;
const BAR_WIDTH: f64 = 40.0;

pub(super) fn write(page: &mut Page, vm: &Vm) {
    if vm.latency.is_empty() {
        return;
    }
    latency(page, vm);
    causes(page, "Causes, by the delay they did", &vm.causes);
    spikes(page, "Worst spikes", &vm.spikes);
    if let Some(view) = &vm.host_view {
        causes(page, "Causes of late entry ticks, by the host's trace alone", &view.causes);
        spikes(page, "Worst entry ticks, by the host's trace alone", &view.spikes);
    }
    advice(page, &vm.advice.iter().collect::<Vec<_>>());
}

fn latency(page: &mut Page, vm: &Vm) {
    page.heading("Latency");
    let rows = vm.latency.iter().take(SERIES).map(|series| {
        let twins = vm.latency.iter().filter(|other| other.task == series.task).count() > 1;
        let pid = series.pid.filter(|_| twins).map(|pid| format!("-{pid}")).unwrap_or_default();
        let times = [
            series.min_ns,
            series.mean_ns,
            series.p50_ns,
            series.p99_ns,
            series.p999_ns,
            series.max_ns,
            series.stdev_ns,
        ];
        let name = series.task.as_ref().map_or_else(|| series.label(), |task| format!("{task}{pid}"));
        [name, count(series.count)]
            .into_iter()
            .chain(times.map(|ns| in_unit(ns, vm)))
            .chain([count(series.over_threshold)])
            .collect()
    });
    let (first, over) = (format!("in {}", unit(vm).1), format!(">over {}", duration(vm.threshold_ns)));
    page.table(&[&first, ">ticks", ">min", ">mean", ">p50", ">p99", ">p99.9", ">max", ">stdev", &over], rows);
    if vm.latency.len() > SERIES {
        page.paragraph(
            "  ",
            &format!("and {}, in the JSON report", counted((vm.latency.len() - SERIES) as u64, "more thread")),
        );
    }
    if let Some(headline) = vm.headline() {
        if headline.unmeasurable > 0 {
            page.paragraph(
                "  ",
                &format!(
                    "{} fell among missing events, and could not be measured.",
                    counted(headline.unmeasurable, "more tick")
                ),
            );
        }
        page.gap();
        histogram(page, &headline.histogram);
    }
}

/// One unit for the whole latency table, so that its columns can be compared at a glance.
fn unit(vm: &Vm) -> (f64, &'static str) {
    if vm.headline().is_some_and(|headline| headline.p50_ns >= 500_000) { (1e6, "ms") } else { (1e3, "µs") }
}

fn in_unit(ns: i64, vm: &Vm) -> String {
    let (scale, name) = unit(vm);
    format!("{:.*}", if name == "ms" { 2 } else { 1 }, ns as f64 / scale)
}

/// Rows at 1, 2 and 5 times the powers of ten, or at the powers alone if those are too many. Bars
/// grow with the logarithm of the count, since the rare ticks are the ones that matter.
fn histogram(page: &mut Page, bins: &[Bin]) {
    let rows_by = |steps: &[i64]| {
        let edges = || (3..18).flat_map(|power| steps.iter().map(move |step| step * 10_i64.pow(power)));
        let mut rows = BTreeMap::new();
        for &Bin(from, to, ticks) in bins {
            *rows.entry(edges().find(|&edge| from.midpoint(to) < edge).unwrap_or(i64::MAX)).or_insert(0) += ticks;
        }
        let (first, last) = (rows.keys().next().copied().unwrap_or(0), rows.keys().last().copied().unwrap_or(0));
        edges().filter(|edge| (first..=last).contains(edge)).for_each(|edge| _ = rows.entry(edge).or_insert(0));
        rows
    };
    let rows =
        Some(rows_by(&[1, 2, 5])).filter(|rows| rows.len() <= HISTOGRAM_ROWS + 2).unwrap_or_else(|| rows_by(&[1]));
    let most = rows.values().copied().max().unwrap_or(1) as f64;
    let bar = |ticks: u64| "█".repeat((BAR_WIDTH * (ticks as f64).ln_1p() / most.ln_1p()).ceil() as usize);
    page.table(
        &[">", ">", ""],
        rows.into_iter().map(|(edge, ticks)| vec![format!("under {}", duration(edge)), count(ticks), bar(ticks)]),
    );
}

fn causes(page: &mut Page, heading: &str, causes: &[Cause]) {
    if causes.is_empty() {
        return;
    }
    page.heading(heading);
    let total = causes.iter().fold(0, |total: i64, cause| total.saturating_add(cause.total_ns));
    let shown =
        causes.iter().take(CAUSES).take_while(|cause| cause.spikes > 0 || cause.total_ns >= total / 100).count();
    let mut rows = Vec::new();
    for cause in &causes[..shown] {
        let splits = notable(&cause.splits, cause.total_ns, total);
        let mut what =
            owner(&cause.name, cause.detail.as_deref().filter(|_| splits.is_empty()), cause.sender.as_deref());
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
        let (rest, spikes) = causes[shown..]
            .iter()
            .fold((0, 0), |(ns, spikes): (i64, u64), cause| (ns.saturating_add(cause.total_ns), spikes + cause.spikes));
        rows.push(vec![
            duration(rest),
            percent(rest, total),
            count(spikes),
            String::new(),
            counted((causes.len() - shown) as u64, "smaller cause"),
        ]);
    }
    page.table(&[">delay", ">share", ">spikes", "kind", "cause"], rows);
}

/// Lines for the splits of a part that matters, unless one of them is nearly all of it.
fn notable(splits: &[Split], ns: i64, whole: i64) -> Vec<String> {
    if ns < whole / 10 || splits.first().is_none_or(|first| first.detail.is_none() || first.ns > ns - ns / 20) {
        return Vec::new();
    }
    let line = |split: &Split| format!("- {}: {}", split.detail.as_deref().unwrap_or("the rest"), duration(split.ns));
    splits.iter().filter(|split| split.ns >= ns / 50).take(4).map(line).collect()
}

fn spikes(page: &mut Page, heading: &str, spikes: &[Spike]) {
    if spikes.is_empty() {
        return;
    }
    page.heading(heading);
    let mut rows = Vec::new();
    for (number, spike) in (1..).zip(spikes) {
        let edge = if spike.at_edge { "*" } else { " " };
        let mut head =
            vec![format!("{number}"), duration(spike.latency_ns), instant(spike.due_ns) + edge, spike.vcpu.to_string()];
        let shown = spike.parts.iter().take(PARTS).take_while(|part| part.ns >= spike.latency_ns / 50).count();
        let shown = if shown + 1 == spike.parts.len() { shown + 1 } else { shown };
        let parts =
            spike.parts[..shown].iter().map(|part| [duration(part.ns), part.kind.as_str().into(), what(part, true)]);
        let rest = &spike.parts[shown..];
        let rest = (!rest.is_empty()).then(|| {
            [duration(rest.iter().map(|part| part.ns).sum()), String::new(), counted(rest.len() as u64, "smaller part")]
        });
        for line in parts.chain(rest) {
            rows.push(std::mem::replace(&mut head, vec![String::new(); 4]).into_iter().chain(line).collect());
        }
    }
    page.table(&[">#", ">late by", ">due at ", ">vCPU", ">bill", "kind", "part"], rows);
    if spikes.iter().any(|spike| spike.at_edge) {
        page.paragraph("  * ", "near the start or end of the recording, which can itself disturb the machine");
    }
}

fn what(part: &Part, with_detail: bool) -> String {
    owner(&part.name, part.detail.as_deref().filter(|_| with_detail), None)
}

/// Every part of one spike, with its splits and the total.
pub(super) fn bill(page: &mut Page, spike: &Spike) {
    page.heading("Bill");
    let mut rows = Vec::new();
    for part in &spike.parts {
        let splits = notable(&part.splits, part.ns, spike.latency_ns);
        let mut text = what(part, splits.is_empty());
        text.extend(part.sender.as_ref().map(|sender| format!(", sent by {sender}")));
        let own_exit = matches!(part.kind, Kind::HaltWakeup | Kind::Exit | Kind::Userspace);
        text.extend(part.exit.as_ref().filter(|_| !own_exit).map(|exit| format!(", during {exit}")));
        rows.push(vec![duration(part.ns), percent(part.ns, spike.latency_ns), part.kind.as_str().into(), text]);
        rows.extend(splits.into_iter().map(|split| vec![String::new(), String::new(), String::new(), split]));
    }
    rows.push(vec![duration(spike.latency_ns), "100%".into(), "in all".into(), String::new()]);
    page.table(&[">", ">", "", ""], rows);
}

pub(super) fn advice(page: &mut Page, advice: &[&Advice]) {
    if !advice.is_empty() {
        page.heading("What to change");
    }
    for (number, advice) in (1..).zip(advice) {
        if number > 1 {
            page.gap();
        }
        page.styled(BOLD, &format!("  {number}. "), &advice.title);
        for (label, statement) in sheets::statements(advice) {
            page.paragraph(&format!("     {label:<13}"), &statement);
        }
    }
}
