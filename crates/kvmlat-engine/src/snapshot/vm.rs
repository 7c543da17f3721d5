//! One VM's part of the report.

use kvmlat_model::report::{
    self, Cause, Exposure, OtherSpikes, Series, Spike, TracingCost, UsualAndTail, VcpuTime, Vm,
};

use super::view::VmView;
use super::{coverage, latency, noise};
use crate::decode::{NO_PRIO, Names};
use crate::ids::CpuId;
use crate::state::Vcpu;
use crate::totals::Ledger;
use crate::traced::{Trace, TracedHost};

/// With fewer ticks, none of them is known to be a usual one.
const FEWEST_TICKS: u64 = 100;
/// No kernel logs an event faster than this. A shorter gap shows a coarse clock.
const FASTEST_EVENT_NS: i64 = 10;

/// `None` for a VM that the recording names and does not show.
pub(super) fn summarise(view: &VmView<'_>) -> Option<Vm> {
    let VmView { calibration, totals, .. } = *view;
    let names = view.names();
    let had_ticks = totals.of(Series::Entry).vcpus.tracks.values().any(|track| track.span.is_some());
    if view.guest().is_none() && totals.exits.count() == 0 && !had_ticks {
        return None;
    }
    let span = view.span();
    let ledger = &totals.of(view.headline_series()).ledger;
    let mut vm = Vm {
        name: calibration.shown_name(),
        threshold_ns: view.options().threshold(),
        recorder_delays: Some(totals.recorder_delays).filter(|delays| delays.ticks > 0),
        merged: calibration.is_merged,
        guest_kernel: view.guest().and_then(|guest| guest.trace.meta().kernel.clone()),
        clock_error_ns: view.guest().and_then(|guest| guest.clock.error_ns()),
        latency: latency::series(view),
        series_chosen: view.options().series.is_some(),
        cpus_chosen: view.options().cpus.clone(),
        part_chosen: view.options().asks_for_a_part(),
        tracing_cost: tracing_cost(view),
        blocks: ledger.blocks(),
        causes: ledger.causes(names),
        spikes: spikes(ledger, span, names),
        usual_and_tail: calibration.tail_ns.map(|tail_from_ns| UsualAndTail {
            tail_from_ns,
            tail_ticks: totals.tail.blocks().iter().map(|block| block.0).sum(),
            usual: causes_of_part(&totals.usual, ledger, names),
            tail: causes_of_part(&totals.tail, ledger, names),
        }),
        ..Vm::default()
    };
    vm.coverage = coverage::of(view, vm.headline().map_or(0, |headline| headline.max_ns));
    if let Some(guest) = view.guest().filter(|guest| guest.trace.is_timed()) {
        vm.duration_ns = guest.trace.window().overlap(span.0, span.1);
        vm.guest_tasks = guest.kernel.tasks().busiest(names);
    }
    if let Some(traced) = view.host()
        && !calibration.threads.is_empty()
    {
        add_host_side(&mut vm, view, traced);
    }
    Some(vm)
}

fn add_host_side(vm: &mut Vm, view: &VmView<'_>, traced: &TracedHost) {
    let (host, totals, names) = (&traced.host, view.totals, view.names());
    vm.vcpus = view.selected_vcpus().map(|(cpu, _, vcpu)| describe(cpu, vcpu, traced)).collect();
    if vm.vcpus.iter().any(|vcpu| vcpu.host_cpus.len() > 1) {
        vm.latency_by_host_cpu = totals.by_host_cpu.report();
    }
    vm.exits = totals.exits.report(host.exits(), host.shows_polling(), names);
    vm.longest_exits = totals.exits.longest(host.exits(), names);
    vm.exit_maxima_unreliable = host.kernel().holes().count > 0;
    let Some(span) = traced.trace.timed_span() else { return };

    // Rates of exits and noise are over the host's file, which covers the guest's.
    vm.duration_ns = traced.trace.window().overlap(span.0, span.1);
    let entry = totals.of(Series::Entry);
    if !view.headline_series().is_hosts() && !vm.merged && entry.vcpus.tally.values.count > 0 {
        vm.host_view =
            Some(OtherSpikes { causes: entry.ledger.causes(names), spikes: spikes(&entry.ledger, span, names) });
    }
    vm.noise = noise::list(view, host.kernel());
    let ledger = &totals.exposure.ledger;
    if totals.exposure.stalls.over_threshold > 0 {
        let mut causes = ledger.causes(names);
        noise::link(&mut causes, &mut vm.noise.clone());
        vm.stalls = Some(OtherSpikes { causes, spikes: spikes(ledger, span, names) });
    }
    vm.waiting_tasks = noise::waiting_tasks(view, host);
    vm.exposure = exposure(vm, view, span);
    if let Some(apart) = &mut vm.usual_and_tail {
        noise::link(&mut apart.tail, &mut vm.noise);
    }
    noise::link(vm.host_view.as_mut().map_or(&mut vm.causes, |view| &mut view.causes), &mut vm.noise);
}

/// A deadline at the start of the longest hold-up waits through that, and then takes as long as any other.
fn exposure(vm: &Vm, view: &VmView<'_>, span: (i64, i64)) -> Option<Exposure> {
    let (headline, bill) = vm.headline().zip(view.totals.exposure.longest.as_ref())?;
    let mut ledger = Ledger::new(1);
    let number = ledger.tick(bill.delay.latency(), true);
    ledger.add(bill, number);
    Some(Exposure {
        ns: headline.max_ns.max(bill.delay.latency().saturating_add(headline.p50_ns)),
        usual_ns: headline.p50_ns,
        hold_up: spikes(&ledger, span, view.names()).pop()?,
        causes: ledger.causes(view.names()),
    })
}

/// The worst spikes of a trace that covers `span`.
fn spikes(ledger: &Ledger, span: (i64, i64), names: &Names) -> Vec<Spike> {
    let mut spikes: Vec<_> = ledger.worst().map(|bill| bill.spike(names)).collect();
    for spike in &mut spikes {
        spike.mark_edge(span);
    }
    spikes
}

/// The worst tick that would remain without a cause may be in the other part, so `whole` tells it.
fn causes_of_part(part: &Ledger, whole: &Ledger, names: &Names) -> Vec<Cause> {
    let of_whole = whole.causes(names);
    let mut causes = part.causes(names);
    for cause in &mut causes {
        let same = of_whole.iter().find(|other| other.identity() == cause.identity());
        cause.worst_without_ns = same.and_then(|same| same.worst_without_ns);
    }
    causes
}

fn describe(cpu: CpuId, vcpu: &Vcpu, traced: &TracedHost) -> report::Vcpu {
    report::Vcpu {
        vcpu: cpu.0,
        vcpu_id: vcpu.vcpu_id(),
        host_tid: vcpu.tid().known(),
        priority: vcpu.prio().filter(|&prio| prio != NO_PRIO).map(i32::from),
        host_cpus: vcpu.host_cpus().iter().map(|cpu| cpu.0).collect(),
        migrations: vcpu.migrations(),
        time: if traced.trace.is_timed() { vcpu.time(traced.host.exits()) } else { VcpuTime::default() },
    }
}

/// What tracing adds to a usual tick. Text has no estimate: it is often filtered, and its times are rounded.
fn tracing_cost(view: &VmView<'_>) -> Option<TracingCost> {
    let traces = || view.machines.traces();
    let counts = &view.totals.tick_events;
    if counts.count < FEWEST_TICKS || traces().any(|trace| trace.meta().text.is_some()) {
        return None;
    }
    let event_ns = traces().filter(|trace| trace.is_timed()).filter_map(|trace| trace.recent().event_ns()).min()?;
    let events_per_tick = counts.percentile(0.5);
    // The engine skips the events that it has no use for, so they are in no count.
    let has_skipped = |trace: &Trace| trace.recorded().decoded() < trace.totals.events / 10 * 9;
    (event_ns >= FASTEST_EVENT_NS).then(|| TracingCost {
        events_per_tick: events_per_tick as u64,
        ns_per_tick: events_per_tick.saturating_mul(event_ns),
        is_lower_bound: traces().any(has_skipped),
    })
}
