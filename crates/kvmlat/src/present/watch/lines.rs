//! The lines of a watch, as text and as JSON. Text from a trace is not escaped in the former.

use std::time::Duration;

use kvmlat_model::report::Vm;
use kvmlat_units::{self as units, counted, duration, percent};
use kvmlat_watch::{SpikeNotice, Status, VmStatus};
use serde_json::{Value, json};

use crate::present::{json, words};

/// A time after the start of the run, as a clock shows it.
pub fn clock(elapsed_ns: i64) -> String {
    units::clock(Duration::from_nanos(elapsed_ns.unsigned_abs()))
}

/// The same to the millisecond.
pub fn moment(elapsed_ns: i64) -> String {
    format!("{}.{:03}", clock(elapsed_ns), elapsed_ns / 1_000_000 % 1_000)
}

/// One spike, with the largest part of its bill.
pub fn spike(notice: &SpikeNotice) -> String {
    let SpikeNotice { vm, series, spike, .. } = notice;
    let largest = spike.parts.first().map(|part| format!("; {} was {}", duration(part.ns), words::owner(part)));
    let kept = notice.kept.as_ref().map(|dir| format!("; kept in {}", dir.display()));
    format!(
        "{} spike {vm} vCPU {}: {} {}{}{}",
        moment(notice.elapsed_ns),
        spike.vcpu,
        series.as_str(),
        duration(spike.latency_ns),
        largest.unwrap_or_default(),
        kept.unwrap_or_default()
    )
}

/// One spike with its whole bill. A hook reads the same.
pub fn spike_json(notice: &SpikeNotice) -> String {
    let mut line = json!({"type": "spike"});
    // A directory whose name is not UTF-8 has no JSON form, and must not cost the spike its line.
    let kept = notice.kept.as_ref().map(|dir| dir.to_string_lossy().into_owned().into());
    if let (Value::Object(line), Value::Object(keys)) = (&mut line, json!(SpikeNotice { kept, ..notice.clone() })) {
        line.extend(keys);
    }
    json::line(&line)
}

/// The figures of one VM so far.
pub fn status(status: &Status, vm: &Vm, of_vm: &VmStatus) -> String {
    let figures = vm.headline().map_or("nothing measured".into(), |row| {
        let [median, tail, worst] = [row.p50_ns, row.p999_ns, row.max_ns].map(duration);
        let delays = counted(row.count, row.series.facts().noun);
        format!(
            "{delays}, median {median}, p99.9 {tail}, worst {worst}, {}, {}",
            counted(of_vm.spikes, "spike"),
            counted(row.overruns, "overrun")
        )
    });
    format!("{} status {}: {figures}; {}", clock(status.elapsed_ns), vm.name, state(status, vm, of_vm))
}

/// How much of the run is vouched for, and what keeps the figures from being current.
pub fn state(status: &Status, vm: &Vm, of_vm: &VmStatus) -> String {
    /// Events arrive in bursts, so the figures are always a few seconds behind.
    const USUAL_LAG_NS: i64 = 10_000_000_000;
    let covered = vm.coverage.as_ref().map_or("0%".into(), |coverage| percent(coverage.vouched_ns, coverage.run_ns));
    match of_vm {
        _ if status.has_ended => format!("covers {covered}"),
        VmStatus { is_watched: false, .. } => format!("NOT WATCHED, covers {covered}"),
        VmStatus { lag_ns, .. } if *lag_ns > USUAL_LAG_NS => format!("{} behind, covers {covered}", clock(*lag_ns)),
        _ => format!("covers {covered}"),
    }
}

/// The same as [`status`].
pub fn status_json(status: &Status, vm: &Vm, of_vm: &VmStatus) -> String {
    let headline = vm.headline();
    json::line(&json!({
        "type": "status",
        "vm": vm.name,
        "elapsed_ns": status.elapsed_ns,
        "ended": status.has_ended,
        "incomplete": of_vm.is_incomplete,
        "watched": of_vm.is_watched,
        "lag_ns": of_vm.lag_ns,
        "series": headline.map(|row| row.series),
        "count": headline.map_or(0, |row| row.count),
        "spikes": of_vm.spikes,
        "overruns": headline.map(|row| row.overruns),
        "p50_ns": headline.map(|row| row.p50_ns),
        "p999_ns": headline.map(|row| row.p999_ns),
        "max_ns": headline.map(|row| row.max_ns),
        "run_ns": vm.coverage.as_ref().map(|coverage| coverage.run_ns),
        "vouched_ns": vm.coverage.as_ref().map(|coverage| coverage.vouched_ns),
    }))
}
