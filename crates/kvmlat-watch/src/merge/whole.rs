//! Merges whole snapshots, VM by VM.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use kvmlat_engine::Snapshot;
use kvmlat_model::report::{HostCpuLatency, Latency, Series, Vm};

use super::causes::{Extent, add_causes, add_spikes};
use super::latency::{add_coverage, add_others, add_series, thin_blocks};
use super::lists::{join, larger};
use super::machine::{add_exits, add_noise, add_tasks, add_vcpus, add_waiting_tasks};

/// The worst spikes and the longest exits that the figures of a run list.
pub const LISTED_SPIKES: usize = 100;

/// What a later part has done to the headline of a VM, other than go on with it.
pub enum Break {
    /// The part had another headline or none, so it has measured nothing.
    Unmeasured,
    /// The headline has begun in this part, perhaps in place of a former one.
    Begun { headline: Box<Latency>, former: Option<Box<Latency>> },
}

/// Adds `later` to `whole`, and gives each break with the name of its VM.
pub fn add(whole: &mut Option<Snapshot>, later: Snapshot) -> Vec<(String, Break)> {
    let headlines = |whole: &Option<Snapshot>| -> BTreeMap<_, _> {
        let vms = whole.iter().flat_map(|whole| &whole.vms);
        vms.filter_map(|vm| Some((vm.name.clone(), Box::new(vm.headline()?.clone())))).collect()
    };
    let mut formers = headlines(whole);
    let mut breaks: Vec<_> = add_figures(whole, later).into_iter().map(|name| (name, Break::Unmeasured)).collect();
    for (name, headline) in headlines(whole) {
        let former = formers.remove(&name);
        if former.as_ref().is_none_or(|former| former.series != headline.series) {
            breaks.push((name, Break::Begun { headline, former }));
        }
    }
    breaks
}

/// Gives the VMs that `later` has not measured.
fn add_figures(whole: &mut Option<Snapshot>, later: Snapshot) -> Vec<String> {
    let Some(whole) = whole else {
        *whole = Some(later);
        return Vec::new();
    };
    join(
        &mut whole.inputs,
        later.inputs,
        |one, other| one.path == other.path,
        |own, more| {
            own.events += more.events;
            own.start_ns = own.start_ns.or(more.start_ns);
            own.end_ns = larger(own.end_ns, more.end_ns);
        },
    );
    add_tasks(&mut whole.host_tasks, later.host_tasks);
    let mut unmeasured = Vec::new();
    join(
        &mut whole.vms,
        later.vms,
        |one, other| one.name == other.name,
        |own, more| {
            if !add_vm(own, more) {
                unmeasured.push(own.name.clone());
            }
        },
    );
    whole.findings.merge(later.findings);
    whole.findings.restate_gaps(&whole.vms);
    unmeasured
}

/// Gives whether the run's headline goes on in `later`.
fn add_vm(all: &mut Vm, mut later: Vm) -> bool {
    use std::mem::take;
    let is_measured = match (all.headline(), later.headline()) {
        (Some(own), Some(other)) if own.series == other.series => {
            add_headline(all, &mut later);
            true
        }
        (Some(own), Some(other)) if rank(other) >= rank(own) => false,
        (Some(_), None) => false,
        _ => {
            replace_headline(all, &mut later);
            true
        }
    };
    add_stalls(all, &mut later);
    if !all.latency.is_empty() {
        let mut others = all.latency.split_off(1);
        let is_headline =
            |row: &Latency| row.series == all.latency[0].series && (row.task.is_none() || row.series == Series::Stall);
        later.latency.retain(|row| !is_headline(row));
        add_others(&mut others, take(&mut later.latency));
        all.latency.append(&mut others);
    }
    all.duration_ns = all.duration_ns.saturating_add(later.duration_ns);
    all.clock_error_ns = larger(all.clock_error_ns, later.clock_error_ns);
    all.exit_maxima_unreliable |= later.exit_maxima_unreliable;
    if later.judged == Some(true) {
        all.judged = Some(true);
    }
    add_exits(&mut all.exits, later.exits);
    all.longest_exits.extend(later.longest_exits);
    all.longest_exits.sort_by_key(|exit| Reverse(exit.duration_ns));
    all.longest_exits.truncate(LISTED_SPIKES);
    add_vcpus(&mut all.vcpus, later.vcpus);
    add_noise(&mut all.noise, later.noise);
    add_waiting_tasks(&mut all.waiting_tasks, later.waiting_tasks);
    add_tasks(&mut all.guest_tasks, later.guest_tasks);
    is_measured
}

/// The best headline is the least. A workload's own comes before any of the vCPUs', so a run begins when that does.
fn rank(headline: &Latency) -> (bool, Series) {
    (headline.task.is_none(), headline.series)
}

fn add_stalls(all: &mut Vm, later: &mut Vm) {
    if let Some(more) = later.stalls.take() {
        let stalls = all.stalls.get_or_insert_default();
        add_causes(&mut stalls.causes, Extent::default(), more.causes, Extent::default());
        add_spikes(&mut stalls.spikes, more.spikes, LISTED_SPIKES);
    }
    all.exposure =
        all.exposure.take().into_iter().chain(later.exposure.take()).max_by_key(|exposure| exposure.hold_up.latency_ns);
    if let Some((exposure, headline)) = all.exposure.as_mut().zip(all.latency.first()) {
        exposure.ns = exposure.ns.max(headline.max_ns);
    }
}

/// Takes the headline of `later` and all that goes with it. The former series are left in `later`.
fn replace_headline(all: &mut Vm, later: &mut Vm) {
    use std::mem::{swap, take};
    swap(&mut all.latency, &mut later.latency);
    // Stalls count from the workload's first deadline on.
    later.latency.retain(|row| row.series != Series::Stall);
    all.stalls = later.stalls.take();
    all.exposure = later.exposure.take();
    all.latency_by_host_cpu = take(&mut later.latency_by_host_cpu);
    all.coverage = later.coverage.take();
    all.recorder_delays = later.recorder_delays;
    all.merged = later.merged;
    all.tracing_cost = later.tracing_cost;
    all.blocks = take(&mut later.blocks);
    all.causes = take(&mut later.causes);
    all.usual_and_tail = later.usual_and_tail.take();
    all.spikes = take(&mut later.spikes);
    all.host_view = later.host_view.take();
}

/// Takes the headline out of `later`, and adds it.
fn add_headline(all: &mut Vm, later: &mut Vm) {
    use std::mem::take;
    let extent = |vm: &Vm| Extent { blocks: vm.blocks.len(), worst_ns: vm.latency[0].max_ns };
    let earlier = extent(all);
    let added = extent(later);
    add_host_cpus(all, later);
    add_series(&mut all.latency[0], later.latency.remove(0));
    add_causes(&mut all.causes, earlier, take(&mut later.causes), added);
    all.blocks.append(&mut later.blocks);
    thin_blocks(&mut all.blocks, &mut all.causes);
    add_spikes(&mut all.spikes, take(&mut later.spikes), LISTED_SPIKES);
    if let Some(coverage) = later.coverage.take() {
        add_coverage(all.coverage.get_or_insert_default(), coverage);
    }
    if let Some(more) = later.recorder_delays {
        let delays = all.recorder_delays.get_or_insert_default();
        delays.ticks += more.ticks;
        delays.max_ns = delays.max_ns.max(more.max_ns);
        delays.total_ns = delays.total_ns.saturating_add(more.total_ns);
    }
    all.merged &= later.merged;
    all.tracing_cost = all.tracing_cost.or(later.tracing_cost);
    let without_blocks = |extent| Extent { blocks: 0, ..extent };
    let add_unblocked =
        |causes: &mut Vec<_>, more| add_causes(causes, without_blocks(earlier), more, without_blocks(added));
    // Two tails can be added only if they begin at the same latency.
    match (&mut all.usual_and_tail, later.usual_and_tail.take()) {
        (Some(own), Some(more)) if own.tail_from_ns == more.tail_from_ns => {
            own.tail_ticks += more.tail_ticks;
            add_unblocked(&mut own.usual, more.usual);
            add_unblocked(&mut own.tail, more.tail);
        }
        (own, _) => *own = None,
    }
    if let Some(more) = later.host_view.take() {
        let view = all.host_view.get_or_insert_default();
        add_unblocked(&mut view.causes, more.causes);
        add_spikes(&mut view.spikes, more.spikes, LISTED_SPIKES);
    }
}

/// A part in which no vCPU moved lists no CPUs, so the list stands only if every part has one.
fn add_host_cpus(all: &mut Vm, later: &mut Vm) {
    if all.latency_by_host_cpu.is_empty() || later.latency_by_host_cpu.is_empty() {
        return all.latency_by_host_cpu.clear();
    }
    let add = |own: &mut HostCpuLatency, more: HostCpuLatency| {
        own.count += more.count;
        own.over_threshold += more.over_threshold;
        own.p50_ns = own.p50_ns.max(more.p50_ns);
        own.max_ns = own.max_ns.max(more.max_ns);
    };
    join(
        &mut all.latency_by_host_cpu,
        std::mem::take(&mut later.latency_by_host_cpu),
        |one, other| one.cpu == other.cpu,
        add,
    );
}
