//! The exits of several runs, side by side.

use std::cmp::Reverse;

use kvmlat_model::report::{QualityCode, Report};
use kvmlat_units::count;
use serde::Serialize;

use super::table::{self, Table};

/// How often one run left its guest for one reason.
#[derive(Debug, Serialize)]
pub struct ExitRate {
    reason: String,
    count: u64,
    /// Absent if the trace's timestamps are no measure of time.
    per_second: Option<f64>,
}

/// The exits of a report's first VM, the commonest first.
pub fn rates(report: &Report) -> Vec<ExitRate> {
    let Some(vm) = report.vms.first() else { return Vec::new() };
    let is_timed = vm.duration_ns > 0 && report.severe_for(vm).all(|finding| finding.code != QualityCode::ClockUnit);
    let per_second = |count: u64| is_timed.then(|| count as f64 * 1e9 / vm.duration_ns as f64);
    let exits = vm.exits.iter();
    exits
        .map(|exit| ExitRate { reason: exit.reason.clone(), count: exit.count, per_second: per_second(exit.count) })
        .collect()
}

/// A row for each reason, and two columns for each named run. `None` unless at least two have exits.
pub fn table<'a>(runs: impl Iterator<Item = (&'a str, &'a [ExitRate])>) -> Option<Table> {
    let runs: Vec<_> = runs.filter(|(_, exits)| !exits.is_empty()).collect();
    if runs.len() < 2 {
        return None;
    }
    let mut reasons: Vec<_> = runs.iter().flat_map(|(_, exits)| *exits).collect();
    reasons.sort_by_key(|exit| (&exit.reason, Reverse(exit.count)));
    reasons.dedup_by_key(|exit| &exit.reason);
    reasons.sort_by_key(|exit| Reverse(exit.count));

    let row = |name: &str, reason: Option<&str>| {
        let mut cells = vec![name.to_owned()];
        for (_, exits) in &runs {
            let own = || exits.iter().filter(|exit| reason.is_none_or(|reason| exit.reason == reason));
            cells.push(count(own().fold(0, |sum, exit| exit.count.saturating_add(sum))));
            let is_timed = exits.iter().all(|exit| exit.per_second.is_some());
            cells.push(if is_timed { rate(own().filter_map(|exit| exit.per_second).sum()) } else { String::new() });
        }
        table::row(cells)
    };
    let rows = reasons.iter().map(|exit| row(&exit.reason, Some(&exit.reason))).chain([row("all exits", None)]);
    let columns: Vec<_> = runs.iter().flat_map(|(name, _)| [format!(">{name}"), ">per second".into()]).collect();
    let headings: Vec<_> = ["exit"].into_iter().chain(columns.iter().map(String::as_str)).collect();
    let legend = "These are the exits of all vCPUs in the trace. Fewer exits do not always mean less latency.";
    Some(Table { notes: vec![legend.into()], ..Table::new(&headings, rows) })
}

fn rate(per_second: f64) -> String {
    match per_second {
        0.0 => "0".into(),
        ..9.95 => format!("{per_second:.1}"),
        _ => count(per_second.round() as u64),
    }
}
