//! A report cut down to what a comparison reads, to be committed beside the code that it guards.

use kvmlat_model::report::{Bin, Coverage, Latency, Noise, Report, Series, Vm};
use serde_json::{Value, json};

/// A baseline's bins are about this fraction of their value wide: well inside the default tolerance.
const BIN_FRACTION: i64 = 16;

/// `report` as JSON of the same schema, with only the keys that `diff` and `compare` read, and
/// only the VMs that a gate judges.
pub fn baseline(report: &Report) -> Value {
    let inputs = report
        .inputs
        .iter()
        .map(|input| json!({"path": input.path, "role": input.role, "events": input.events, "kernel": input.kernel}));
    json!({
        "schema": report.schema,
        "inputs": inputs.collect::<Value>(),
        "quality": report.quality,
        "vms": report.judged().filter_map(|place| report.vms.get(place)).map(vm).collect::<Value>(),
        "host_settings": report.host_settings,
    })
}

fn vm(vm: &Vm) -> Value {
    let causes = vm.causes.iter().filter(|cause| !cause.recorder).map(|cause| {
        json!({
            "kind": cause.kind, "name": cause.name, "detail": cause.detail, "spikes": cause.spikes,
            "total_ns": cause.total_ns, "max_ns": cause.max_ns, "worst_ns": cause.worst_ns,
            "block_spikes": cause.block_spikes,
        })
    });
    let exits = vm
        .exits
        .iter()
        .map(|exit| json!({"reason": exit.reason, "idle": exit.idle, "count": exit.count, "mean_ns": exit.mean_ns}));
    let noise = by_identity(&vm.noise).into_iter().map(|noise| {
        json!({
            "kind": noise.kind, "name": noise.name, "detail": noise.detail, "count": noise.count,
            "total_ns": noise.total_ns, "max_ns": noise.max_ns,
        })
    });
    let coverage = vm.coverage.clone().map(|coverage| Coverage { measured: Vec::new(), ..coverage });
    let headline = vm.headline().map(|series| Latency { histogram: coarser(&series.histogram), ..series.clone() });
    // A budget holds for the stalls beside ticks, and for the ticks beside stalls.
    let beside = [Series::Stall, Series::Irq, Series::Entry].into_iter().filter(|&series| match &headline {
        Some(headline) => (series == Series::Stall) != (headline.series == Series::Stall),
        None => false,
    });
    let beside: Vec<_> = beside.filter_map(|series| vm.beside_headline(series)).collect();
    json!({
        "name": vm.name,
        "series_chosen": vm.series_chosen,
        "cpus_chosen": vm.cpus_chosen,
        "part_chosen": vm.part_chosen,
        "recorder_delays": vm.recorder_delays,
        "exposure": vm.exposure,
        "judged": true,
        "coverage": coverage,
        "threshold_ns": vm.threshold_ns,
        "duration_ns": vm.duration_ns,
        "run_duration_ns": vm.run_duration_ns,
        "merged": vm.merged,
        "latency": headline.iter().chain(beside).collect::<Vec<_>>(),
        "blocks": vm.blocks,
        "causes": causes.collect::<Value>(),
        "exits": exits.collect::<Value>(),
        "noise": noise.collect::<Value>(),
    })
}

/// One entry for each source of noise, where the report has one for each CPU and worker.
fn by_identity(all: &[Noise]) -> Vec<Noise> {
    let identity = |noise: &Noise| noise.identity().lasting();
    let mut merged: Vec<Noise> = Vec::new();
    for noise in all.iter().filter(|noise| !noise.recorder) {
        match merged.iter_mut().find(|sum| identity(sum) == identity(noise)) {
            Some(sum) => {
                sum.count += noise.count;
                sum.total_ns += noise.total_ns;
                sum.max_ns = sum.max_ns.max(noise.max_ns);
            }
            None => merged.push(noise.clone()),
        }
    }
    merged
}

fn coarser(bins: &[Bin]) -> Vec<Bin> {
    let mut merged: Vec<Bin> = Vec::new();
    for &bin in bins {
        match merged.last_mut() {
            Some(last) if bin.1 - last.0 <= last.0 / BIN_FRACTION => *last = Bin(last.0, bin.1, last.2 + bin.2),
            _ => merged.push(bin),
        }
    }
    merged
}
