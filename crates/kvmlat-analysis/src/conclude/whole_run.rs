//! The whole run of a flight recording, whose traces hold only its end.
//!
//! The latency figures come from the manifest's totals. Causes, spikes and exits stay those of the traces.

use kvmlat_engine::Setup;
use kvmlat_host::manifest::Manifest;
use kvmlat_model::finding::{Finding, Findings};
use kvmlat_model::report::{Input, Latency, Series, Severity, Vm};
use kvmlat_model::totals::Totals;
use kvmlat_units::duration;

/// Traces that hold less than this share of the run cannot stand for it.
const WHOLE_SHARE: f64 = 0.99;
/// A tester may have no ticks for one part in this many of the run, as it has while it prints its results.
const SILENT_ONE_IN: i64 = 10;
/// However long the run is, it may not be silent for longer than this.
const MAX_SILENT_NS: i64 = 10_000_000_000;

/// Puts the whole run's figures into the recorded VM.
pub(super) fn merge(setup: &Setup, inputs: &[Input], manifest: &Manifest, vms: &mut [Vm], findings: &mut Findings) {
    let options = &setup.options;
    if !setup.keeps_only_the_end() || options.asks_for_a_part() {
        return;
    }
    let run_ns = manifest.duration_ns;
    let kept_ns = inputs.first().and_then(Input::duration_ns).unwrap_or(0).min(run_ns);
    let is_all_kept = kept_ns as f64 >= run_ns as f64 * WHOLE_SHARE;

    // The totals are of all measured CPUs together.
    let selects_all = options.cpus.is_empty() || manifest.cpus.iter().all(|cpu| options.cpus.contains(cpu));
    // A recorder that watched one series has not counted the stalls that a report judges by default.
    let is_narrower = manifest.has_flag("--series") && options.chosen_series().is_none();
    let totals = if selects_all && !is_narrower { manifest.totals.as_deref().unwrap_or_default() } else { &[] };
    let is_recorded = |vm: &Vm| manifest.guest.as_ref().is_some_and(|guest| guest.name == vm.name);
    let is_by_default = options.task.is_none() && !manifest.has_flag("--task");
    let mut is_first_merged = false;
    for (place, vm) in vms.iter_mut().enumerate().filter(|(_, vm)| is_recorded(vm)) {
        if is_by_default && options.series.is_none() {
            restore_tester(vm, totals);
        }
        let leading = totals_of_headline(vm, totals, is_by_default);
        if let Some(place) = leading {
            merge_headline(vm, &totals[place]);
        }
        for (_, other) in totals.iter().enumerate().filter(|(place, _)| Some(*place) != leading) {
            merge_other_series(vm, other);
        }
        let is_merged = leading.is_some();
        if is_merged {
            vm.run_duration_ns = Some(manifest.duration_ns);
        }
        is_first_merged |= is_merged && place == 0;
    }

    if is_first_merged {
        findings.add(Severity::Note, Finding::PartlyKept { kept_ns, run_ns, has_totals: true });
    } else if !is_all_kept {
        findings.add(Severity::Severe, Finding::PartlyKept { kept_ns, run_ns, has_totals: false });
    }
    for tester in totals.iter().filter(|totals| matches!(totals.series, Series::Thread | Series::Cycle)) {
        check_silence(tester, manifest.duration_ns, findings);
    }
}

/// A sentence for the verdict of a VM whose figures are of more than its traces hold.
pub(super) fn remark(vm: &Vm) -> String {
    let Some(run_ns) = vm.run_duration_ns else { return String::new() };
    let (kept, run) = (duration(vm.duration_ns.min(run_ns)), duration(run_ns));
    let is_worst_gone = vm.headline().is_some_and(|headline| {
        let billed: u64 = vm.causes.iter().map(|cause| cause.spikes).sum();
        let worst_billed = vm.causes.iter().filter_map(|cause| cause.worst_ns.first()).max();
        headline.over_threshold > billed && worst_billed.is_none_or(|&ns| ns < headline.max_ns - headline.max_ns / 100)
    });
    let noun = vm.headline().map_or("tick", |headline| headline.series.facts().short_noun);
    let worst = if is_worst_gone { format!(", and the worst {noun} is not in that part") } else { String::new() };
    format!(" The run lasted {run}; the trace of {kept} was kept{worst}.{}", stall_not_kept(vm).unwrap_or_default())
}

/// A sentence on the longest stall beside the headline, if neither the traces nor the worst tick show it.
fn stall_not_kept(vm: &Vm) -> Option<String> {
    let longest_ns = vm.beside_headline(Series::Stall)?.max_ns;
    let billed = vm.stalls.iter().flat_map(|stalls| &stalls.causes).filter_map(|cause| cause.worst_ns.first());
    let is_kept = billed.max().is_some_and(|&ns| ns >= longest_ns - longest_ns / 100);
    let is_news = !is_kept && longest_ns > vm.shown_latency_ns();
    is_news.then(|| format!(" Outside that part, the guest stalled for {}.", duration(longest_ns)))
}

/// Makes the run's tester the headline, where it has no tick in the traces. The spikes there are not its own.
fn restore_tester(vm: &mut Vm, totals: &[Totals]) {
    let tester = totals.iter().find(|totals| totals.series == Series::Thread);
    let Some(whole) = tester.and_then(|totals| totals.latency(vm.threshold_ns)) else { return };
    if vm.headline().is_none_or(|kept| kept.series != Series::Thread) {
        for kept in &mut vm.latency {
            kept.histogram.clear();
        }
        vm.latency.insert(0, whole);
        vm.causes.clear();
        vm.spikes.clear();
        vm.usual_and_tail = None;
    }
}

/// Which of `totals` are the headline's. `is_by_default` says that both are of whichever testers ran.
fn totals_of_headline(vm: &Vm, totals: &[Totals], is_by_default: bool) -> Option<usize> {
    let kept = vm.headline()?;
    // While ticks led, only the stalls between their deadlines were counted.
    if vm.series_chosen && kept.series == Series::Stall && totals.iter().any(|totals| totals.is_beside) {
        return None;
    }
    totals.iter().position(|totals| {
        let is_same =
            totals.is_of(kept.series, kept.task.as_deref()) || (is_by_default && totals.series == kept.series);
        is_same && !totals.is_beside && totals.latency(vm.threshold_ns).is_some()
    })
}

fn merge_headline(vm: &mut Vm, totals: &Totals) {
    let Some((kept, whole)) = vm.latency.first_mut().zip(totals.latency(vm.threshold_ns)) else { return };
    *kept = combine(kept, whole);
    if let Some((period_ns, overran)) = kept.period_ns.zip(kept.over_period) {
        let in_run = totals.latency(period_ns).map_or(0, |whole| whole.over_threshold);
        kept.over_period = Some(overran.max(in_run));
    }
    vm.blocks = totals.blocks(vm.threshold_ns);
    vm.recorder_delays = totals.recorder_delays().or(vm.recorder_delays);
    if let Some(coverage) = &mut vm.coverage {
        coverage.could_hide_ns = coverage.could_hide_ns.max(totals.could_hide_ns());
    }
    // The traces are the end of the run.
    for cause in vm.causes.iter_mut().filter(|cause| cause.spikes > 0) {
        cause.block_spikes = vec![0; vm.blocks.len().saturating_sub(1)];
        cause.block_spikes.push(cause.spikes);
    }
}

fn merge_other_series(vm: &mut Vm, totals: &Totals) {
    let Some(whole) = totals.latency(vm.threshold_ns) else { return };
    let whole = Latency { histogram: Vec::new(), ..whole };
    match vm.latency.iter().position(|kept| totals.is_of(kept.series, kept.task.as_deref())) {
        // Stalls lead in the traces, and ticks did in another part of the run.
        Some(0) => {
            let headline = &mut vm.latency[0];
            headline.max_ns = headline.max_ns.max(whole.max_ns);
            headline.over_threshold = headline.over_threshold.max(whole.over_threshold);
        }
        Some(row) => vm.latency[row] = combine(&vm.latency[row], whole),
        None if vm.latency.is_empty() => {}
        None => vm.latency.push(whole),
    }
}

/// The totals were made from one side's events, and the traces show both. The worse figure stands.
fn combine(kept: &Latency, whole: Latency) -> Latency {
    Latency {
        task: kept.task.clone(),
        unmeasurable: whole.unmeasurable.max(kept.unmeasurable),
        overruns: whole.overruns.max(kept.overruns),
        period_ns: kept.period_ns,
        over_period: kept.over_period,
        includes_gravity: kept.includes_gravity,
        max_ns: whole.max_ns.max(kept.max_ns),
        over_threshold: whole.over_threshold.max(kept.over_threshold),
        ..whole
    }
}

fn check_silence(tester: &Totals, run_ns: i64, findings: &mut Findings) {
    let silent_ns = tester.silent_ns(run_ns);
    if silent_ns > (run_ns / SILENT_ONE_IN).min(MAX_SILENT_NS) {
        findings.add(Severity::Severe, Finding::SilentTester { task: tester.task.clone(), silent_ns, run_ns });
    }
}
