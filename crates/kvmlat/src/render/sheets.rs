//! The tables and statements that the reports share, as unescaped text.

use kvmlat_core::report::{Advice, Cause, Kind, Part, Report, Role, Spike, Split, Vm};
use kvmlat_core::units::{count, duration, instant, percent};

/// No table is longer than this, so that a report's size does not grow with the trace.
const MOST_ROWS: usize = 40;
const MOST_SPLITS: usize = 4;
const UNKNOWN: &str = "–";

/// A table. A heading that starts with `>` is over numbers.
#[derive(Debug)]
pub struct Sheet {
    /// The columns.
    pub headings: &'static [&'static str],
    /// The rows that are shown.
    pub rows: Vec<Row>,
    /// What to say beneath it.
    pub notes: Vec<String>,
}

/// A row of a [`Sheet`].
#[derive(Debug, Default)]
pub struct Row {
    /// One text per column.
    pub cells: Vec<String>,
    /// A remark on the first cell.
    pub remark: Option<String>,
    /// The colour and the length, from 0 to 1, of its bar.
    pub bar: Option<(Option<Kind>, f64)>,
}

impl Sheet {
    fn new(headings: &'static [&'static str], rows: impl ExactSizeIterator<Item = Row>) -> Self {
        let more = rows.len().saturating_sub(MOST_ROWS);
        let note = (more > 0).then(|| format!("The JSON report has {} more.", count(more as u64)));
        Self { headings, rows: rows.take(MOST_ROWS).collect(), notes: note.into_iter().collect() }
    }
}

fn row<const N: usize>(cells: [String; N]) -> Row {
    Row { cells: cells.into(), ..Row::default() }
}

fn known(ns: Option<i64>) -> String {
    ns.map_or(UNKNOWN.into(), duration)
}

fn joined(remarks: impl IntoIterator<Item = Option<String>>) -> Option<String> {
    let remarks: Vec<_> = remarks.into_iter().flatten().collect();
    (!remarks.is_empty()).then(|| remarks.join("; "))
}

fn share(part: i64, whole: i64) -> f64 {
    (part as f64 / whole.max(1) as f64).clamp(0.0, 1.0)
}

fn splits(splits: &[Split]) -> Option<String> {
    let split = |split: &Split| format!("{} {}", split.detail.as_deref().unwrap_or("the rest"), duration(split.ns));
    joined(splits.iter().take(MOST_SPLITS).map(|one| Some(split(one))))
}

/// A part's owner in words.
pub fn owner(part: &Part) -> String {
    part.kind.describe(&part.name, part.detail.as_deref())
}

/// The advice that answers `part`, preferring one for the same detail.
pub fn advice_for<'a>(vm: &'a Vm, part: &Part) -> Option<&'a Advice> {
    let fitting =
        || vm.advice.iter().filter(|advice| part.belongs_to(advice.kind, &advice.name, advice.detail.as_deref()));
    fitting().find(|advice| advice.detail == part.detail).or_else(|| fitting().next())
}

/// The labelled statements of one piece of advice.
pub fn statements(advice: &Advice) -> Vec<(&'static str, String)> {
    let remaining = advice
        .worst_without_ns
        .map(|ns| format!("The worst tick would be about {} late, or less (an estimate).", duration(ns)));
    let mut lines = vec![
        ("Evidence", Some(advice.evidence.clone())),
        ("Change", Some(advice.change.clone())),
        ("Now", advice.current.clone()),
        ("Cost", advice.cost.clone()),
        ("Without it", remaining),
    ];
    let unconfirmed = advice.candidates.iter().take(MOST_SPLITS);
    lines.extend(unconfirmed.map(|guess| ("Unconfirmed", Some(format!("{}. {}", guess.title, guess.check)))));
    lines.into_iter().filter_map(|(label, text)| Some((label, text.filter(|text| !text.is_empty())?))).collect()
}

/// Where and when a spike happened.
pub fn place(spike: &Spike) -> String {
    let host = spike.host_cpu.map(|cpu| format!(", host CPU {cpu}")).unwrap_or_default();
    let edge = if spike.at_edge { ", near an end of the recording" } else { "" };
    format!("due at {} s on vCPU {}{host}{edge}", instant(spike.due_ns), spike.vcpu)
}

/// One spike's bill.
pub fn bill(spike: &Spike) -> Sheet {
    let part = |part: &Part| Row {
        remark: joined([
            part.exit.as_ref().filter(|exit| **exit != part.name).map(|exit| format!("during the {exit} exit")),
            part.sender.as_ref().map(|sender| format!("set off by {sender}")),
            splits(&part.splits),
        ]),
        bar: Some((Some(part.kind), share(part.ns, spike.latency_ns))),
        ..row([owner(part), duration(part.ns), percent(part.ns, spike.latency_ns)])
    };
    Sheet::new(&["Owner", ">Time", ">Share"], spike.parts.iter().map(part))
}

/// Every latency series.
pub fn series(vm: &Vm) -> Sheet {
    let headings = &["Series", ">Ticks", ">Min", ">Median", ">99%", ">99.9%", ">Max", ">Over threshold"];
    let rows = vm.latency.iter().map(|series| {
        let [min, p50, p99, p999, max] =
            [series.min_ns, series.p50_ns, series.p99_ns, series.p999_ns, series.max_ns].map(duration);
        let lost = (series.unmeasurable > 0).then(|| format!("{} more not measurable", count(series.unmeasurable)));
        let cells = [series.label(), count(series.count), min, p50, p99, p999, max, count(series.over_threshold)];
        Row { remark: joined([series.pid.map(|pid| format!("pid {pid}")), lost]), ..row(cells) }
    });
    Sheet::new(headings, rows)
}

/// Causes, by their time in all spikes.
pub fn causes(causes: &[Cause]) -> Sheet {
    let total = causes.iter().fold(0_i64, |sum, cause| sum.saturating_add(cause.total_ns));
    let rows = causes.iter().map(|cause| Row {
        remark: joined([
            cause.sender.as_ref().map(|sender| format!("set off by {sender}")),
            cause.period_ns.map(|ns| format!("every {}", duration(ns))),
            cause.recorder.then(|| "the recorder's own doing".into()),
            splits(&cause.splits),
        ]),
        bar: Some((Some(cause.kind), share(cause.total_ns, total))),
        ..row([
            cause.kind.describe(&cause.name, cause.detail.as_deref()),
            percent(cause.total_ns, total),
            count(cause.spikes),
            duration(cause.total_ns),
            duration(cause.max_ns),
        ])
    });
    Sheet::new(&["Cause", ">Share", ">Spikes led", ">Total", ">Longest"], rows)
}

/// Exits by reason.
pub fn exits(vm: &Vm) -> Sheet {
    let most = vm.exits.iter().map(|exit| exit.count).max().unwrap_or(0);
    let rows = vm.exits.iter().map(|exit| {
        let [mean, p99, max, total] = [exit.mean_ns, exit.p99_ns, exit.max_ns, exit.total_ns].map(known);
        let details = exit.details.iter().take(2).map(|one| Some(format!("{} × {}", count(one.count), one.detail)));
        let idle = exit.idle.then(|| "this time is not latency".to_owned());
        Row {
            remark: joined([exit.meaning.clone(), idle].into_iter().chain(details)),
            bar: Some(((!exit.idle).then_some(Kind::Exit), share(exit.count as i64, most as i64))),
            ..row([exit.reason.clone(), count(exit.count), mean, p99, max, total])
        }
    });
    let mut sheet = Sheet::new(&["Reason", ">Count", ">Mean", ">99%", ">Longest", ">Total"], rows);
    if vm.exit_maxima_unreliable {
        sheet.notes.push("The host's trace has holes, so the longest exits may be too long.".into());
    }
    sheet
}

/// Where each vCPU's time went.
pub fn vcpus(vm: &Vm) -> Sheet {
    let headings = &["vCPU", ">In guest", ">Idle", ">In exits", ">In the VMM", ">Waiting", ">Unknown"];
    let rows = vm.vcpus.iter().map(|vcpu| {
        let time = vcpu.time;
        let times = [time.guest_ns, time.idle_ns, time.exit_ns, time.userspace_ns, time.waiting_ns, time.unknown_ns];
        let total = times.iter().fold(0_i64, |sum, &ns| sum.saturating_add(ns));
        let cpus: Vec<_> = vcpu.host_cpus.iter().map(u32::to_string).collect();
        let cpus = (!cpus.is_empty()).then(|| format!("host CPU {}", cpus.join(", ")));
        Row {
            cells: [format!("vCPU {}", vcpu.vcpu)].into_iter().chain(times.map(|ns| percent(ns, total))).collect(),
            remark: joined([vcpu.host_tid.map(|tid| format!("thread {tid}")), cpus]),
            bar: None,
        }
    });
    Sheet::new(headings, rows)
}

/// What else ran on the vCPUs' host CPUs.
pub fn noise(vm: &Vm) -> Sheet {
    let rows = vm.noise.iter().map(|noise| Row {
        remark: joined([
            noise.period_ns.map(|ns| format!("every {}", duration(ns))),
            noise.in_spikes.then(|| "has a share in spikes".into()),
            noise.recorder.then(|| "the recorder's own doing".into()),
        ]),
        ..row([
            noise.kind.describe(&noise.name, noise.detail.as_deref()),
            noise.cpu.to_string(),
            count(noise.count),
            duration(noise.max_ns),
            duration(noise.total_ns),
        ])
    });
    Sheet::new(&["What", ">Host CPU", ">Runs", ">Longest", ">Total"], rows)
}

/// The files that were read.
pub fn inputs(report: &Report) -> Sheet {
    let rows = report.inputs.iter().map(|input| {
        let side = if input.role == Role::Host { "host" } else { "guest" };
        let length = input.start_ns.zip(input.end_ns).map(|(start, end)| end.saturating_sub(start));
        let kernel = input.kernel.clone().unwrap_or(UNKNOWN.into());
        row([input.path.clone(), side.into(), kernel, count(input.events), known(length)])
    });
    Sheet::new(&["File", "Side", "Kernel", ">Events", ">Length"], rows)
}

/// The host's tuning during the recording.
pub fn settings(report: &Report) -> Sheet {
    let rows = report.host_settings.iter().map(|(setting, value)| row([setting.clone(), value.clone()]));
    Sheet::new(&["Setting", "Value"], rows)
}
