//! The engine itself: it passes each event through the stages, and each result to the totals and the sink.

mod biller;
mod counter;
mod exposure;
mod history;
mod origin;
mod output;
mod recorder;
mod tester_cycle;

use kvmlat_model::report::Series;
use kvmlat_model::rows::Sink;
use tracedat::{Gap, Item, Totals};

use self::biller::Biller;
use self::counter::Counter;
use self::origin::Origin;
use crate::calibrate::{self, Calibration, Seen, Spinners, VmCalibration};
use crate::decode::{Batch, BatchDecoder, Decoded, Decoder, Event, EventKind};
use crate::detect::{Detection, Spinning};
use crate::ids::{CpuId, GuestCpu, Pid, Table, VcpuIndex, VmIndex};
use crate::setup::Setup;
use crate::snapshot::{self, Pace, SelectionError, Snapshot};
use crate::state::{ClosedExit, HostChange, Interrupt};
use crate::totals::VmTotals;
use crate::traced::{Machines, TracedHost};

/// Events between two rounds of billing, while the timelines are still in the processor's cache.
const ROUND_EVENTS: u64 = 2_048;
/// Events between two rounds of trimming. Old segments have left the cache, and read best in long runs.
const TRIM_EVENTS: u64 = 16 * ROUND_EVENTS;

/// One run over the events of a host and its guests.
pub struct Engine {
    setup: Setup,
    /// The calibration that it was given, and the VMs and threads that have turned up since.
    calibration: Calibration,
    /// By stream.
    decoders: Vec<Decoder>,
    machines: Machines,
    totals: Table<VmIndex, VmTotals>,
    biller: Biller,
    events: u64,
    /// What the detectors have found in the latest event.
    found_on_host: Vec<(VcpuIndex, Detection)>,
    found_in_guest: Vec<(CpuId, Detection)>,
}

impl Engine {
    /// An engine that has seen no event.
    pub fn new(setup: &Setup, calibration: &Calibration) -> Self {
        let mut machines = Machines::new(setup, &calibration.events_off);
        let mut engine = Self {
            setup: setup.clone(),
            calibration: calibration.clone(),
            decoders: machines.new_decoders(),
            machines,
            totals: calibration.vms.values().map(|_| VmTotals::new(setup.options.top)).collect(),
            biller: Biller::default(),
            events: 0,
            found_on_host: Vec::new(),
            found_in_guest: Vec::new(),
        };
        for (vm, known) in calibration.vms.iter() {
            for &(cpu, tid) in &known.threads {
                engine.machines.assign(tid, GuestCpu { vm, cpu });
            }
        }
        engine.apply_hints();
        engine
    }

    /// Tells the trackers what the calibration knows ahead of their events.
    fn apply_hints(&mut self) {
        self.follow_spinners();
        let Machines { names, host, guests } = &mut self.machines;
        for (guest, vm) in guests.values_mut().zip(self.calibration.vms.values()) {
            if vm.has_co_kernel {
                guest.kernel.expect_co_kernel();
            }
            if let Some((name, number)) = vm.vsock.clone() {
                guest
                    .agent
                    .expect_vsock(Interrupt { name: names.intern_label(name), number: names.intern_label(number) });
            }
        }
        let Some(traced) = host else { return };
        for hint in &self.calibration.hints {
            if let Some(vcpu) = traced.host.follow(hint.tid) {
                traced.host.expect_timer(vcpu, hint.timer);
            }
        }
        let hinted = self.calibration.hints.iter().flat_map(|hint| hint.host_cpus.iter().copied());
        let chosen = self.setup.options.cpus.iter().copied().map(CpuId);
        for cpu in hinted.chain(chosen).filter(|cpu| cpu.0 < traced.trace.meta().cpus) {
            traced.host.watch(cpu);
        }
    }

    /// Narrows the stalls of each VM to its spinning threads, if it has any.
    fn follow_spinners(&mut self) {
        let Machines { host: Some(traced), guests, .. } = &mut self.machines else { return };
        for (guest, vm) in guests.values_mut().zip(self.calibration.vms.values()) {
            let Spinners { pids, are_real_time, first_cpus } = &vm.headline.spinners;
            if !guest.detectors.follow_spinners(pids, *are_real_time) {
                continue;
            }
            for &(cpu, _) in &vm.threads {
                let Some(vcpu) = guest.vcpu(cpu) else { continue };
                let state = if first_cpus.contains(&cpu) { Spinning::Running } else { Spinning::Absent };
                let state = (!pids.is_empty()).then_some(state);
                traced.detectors.set_spinner(vcpu, state, traced.host.kernel().now(), &mut self.found_on_host);
            }
        }
    }

    /// For each stream, the ids of the events that the engine reads. A driver need not push any other.
    pub fn wanted(&self) -> Vec<Vec<u16>> {
        self.decoders.iter().map(Decoder::wanted).collect()
    }

    /// Takes the next event or gap. Items must come in time order, over all streams.
    #[inline]
    pub fn push(&mut self, item: &Item<'_>, sink: &mut dyn Sink) {
        match item {
            Item::Record(record) => {
                let decoded = self.decoders[record.stream].decode(record, &mut self.machines.names);
                if let Some((event, bytes)) = &decoded {
                    self.apply(record.stream, (record.id, event, bytes), sink);
                }
            }
            Item::Gap(gap) => self.gap(gap, sink),
        }
    }

    /// The stage that decodes for an engine which has had no event yet, so that another thread can do that work.
    /// The engine then gets all its items through [`push_batch`](Self::push_batch), and [adopts](Self::adopt) nothing.
    pub fn batch_decoder(&self) -> BatchDecoder {
        BatchDecoder::new(self.decoders.clone(), self.machines.names.clone())
    }

    /// Takes the next batch of its [decoder](Self::batch_decoder).
    pub fn push_batch(&mut self, batch: &Batch, sink: &mut dyn Sink) {
        self.machines.names.follow(batch.names());
        for decoded in batch.decoded() {
            match decoded {
                Decoded::Event { stream, id, event, bytes } => {
                    self.apply(usize::from(*stream), (*id, event, batch.bytes(bytes)), sink);
                }
                Decoded::Gap(gap) => self.gap(gap, sink),
            }
        }
    }

    /// Takes an event with the id of its format and the bytes beside it.
    #[inline]
    fn apply(&mut self, stream: usize, event: (u16, &Event, &[u8]), sink: &mut dyn Sink) {
        match self.machines.vm_of(stream) {
            None => self.host_event(event, sink),
            Some(vm) => self.guest_event(vm, event, sink),
        }
        self.count_item(sink);
    }

    fn gap(&mut self, gap: &Gap, sink: &mut dyn Sink) {
        match (self.machines.vm_of(gap.stream), &mut self.machines.host) {
            (Some(vm), _) => self.machines.guests[vm].gap(gap),
            (None, Some(host)) => {
                host.gap(gap, &mut self.found_on_host);
                self.take_host_results(sink);
            }
            (None, None) => {}
        }
        self.count_item(sink);
    }

    /// Bills and trims now and then.
    #[inline]
    fn count_item(&mut self, sink: &mut dyn Sink) {
        self.events += 1;
        if self.events.is_multiple_of(ROUND_EVENTS) {
            self.advance(i64::MIN, sink);
            if self.events.is_multiple_of(TRIM_EVENTS) {
                history::trim(&mut self.machines, self.calibration.has_hwlat, sink);
            }
        }
    }

    /// Promises that no event before `watermark` will follow, and bills the spikes that can no longer change.
    ///
    /// The engine does this by itself every few thousand events. A live driver calls it so that a spike need not
    /// wait for those.
    pub fn advance(&mut self, watermark: i64, sink: &mut dyn Sink) {
        if let Some(traced) = &mut self.machines.host {
            traced.detectors.advance(watermark.max(traced.host.kernel().now()), &traced.host, &mut self.found_on_host);
            self.count_found_on_host(sink);
        }
        self.biller.settle(watermark, &self.machines, &self.calibration, &mut self.totals, sink);
    }

    /// Tells what the driver has met in a stream so far, also among the events that it has not pushed.
    pub fn set_totals(&mut self, stream: usize, totals: Totals) {
        if let Some(trace) = self.machines.trace_mut(stream) {
            trace.totals = totals;
        }
    }

    /// Counts nothing that begins at `until` or later. Events may follow, and end the delays that are open then.
    pub fn end_window(&mut self, until: i64) {
        self.machines.end_window(until);
    }

    /// Whether a table that keeps its first comers is filling up. A run of days then hands over to a new engine.
    pub fn is_crowded(&self) -> bool {
        let is_crowded = |totals: &VmTotals| Series::ALL.into_iter().any(|series| totals.of(series).is_crowded());
        let has_much_noise = |traced: &TracedHost| {
            traced.host.kernel().cpus().values().filter_map(|cpu| cpu.noise()).any(|noise| noise.is_crowded())
        };
        self.machines.names.is_crowded()
            || self.totals.values().any(is_crowded)
            || self.machines.host.as_ref().is_some_and(has_much_noise)
    }

    /// Ends the traces: counts and bills all that is still open. No event may follow.
    pub fn finish(&mut self, sink: &mut dyn Sink) {
        for vm in self.machines.guests.keys() {
            self.machines.guests[vm].finish(&self.machines.names, &mut self.found_in_guest);
            self.take_guest_results(vm, sink);
        }
        if let Some(host) = &mut self.machines.host {
            host.finish(&mut self.found_on_host);
            self.take_host_results(sink);
        }
        self.advance(i64::MAX, sink);
        history::flush(&self.machines, sink);
    }

    /// The figures so far. It changes nothing, and can be taken at any time.
    pub fn snapshot(&self) -> Result<Snapshot, SelectionError> {
        snapshot::take(&self.setup, &self.calibration, &self.machines, &self.totals)
    }

    /// What the ticks so far show of the thread `pid` of a VM, or without a `pid` of one of its series.
    ///
    /// `None` for a thread that is neither a tester's nor the named task's.
    pub fn pace(&self, vm: usize, series: Series, pid: Option<i32>) -> Option<Pace> {
        snapshot::pace(self.calibration.vms.get(VmIndex(vm))?, self.totals.get(VmIndex(vm))?, series, pid.map(Pid))
    }

    /// The calibration in use.
    pub fn calibration(&self) -> &Calibration {
        &self.calibration
    }

    /// The calibration that fits the events so far. A driver that can read them again starts anew with it.
    pub fn revised_calibration(&self, seen: Seen) -> Calibration {
        let billed_until = if seen == Seen::Everything { self.biller.billed_until() } else { None };
        calibrate::revise(&self.calibration, &self.setup, &self.machines, &self.totals, billed_until)
    }

    /// Adopts that calibration for the events to come, for a driver that cannot go back.
    ///
    /// The totals so far stand. So do the vCPU map and the list of events that were off, which only a new engine
    /// can change.
    pub fn recalibrate(&mut self) {
        self.adopt(&self.revised_calibration(Seen::TheStart));
    }

    /// The same with what another engine has worked out, which is ahead of this one in the same events.
    pub fn adopt(&mut self, revised: &Calibration) {
        for vm in self.calibration.vms.values_mut() {
            let is_same = |other: &&VmCalibration| other.name == vm.name && other.threads == vm.threads;
            if let Some(revised) = revised.vms.values().find(is_same) {
                *vm = revised.clone();
            }
        }
        self.calibration.hints.clone_from(&revised.hints);
        self.calibration.has_hwlat = revised.has_hwlat;
        self.apply_hints();
    }

    /// For a host's trace in cycles of an unknown frequency: what its halts so far suggest, in kHz.
    pub fn estimated_khz(&self) -> Option<u64> {
        self.machines.host.as_ref()?.khz_by_halts()
    }

    #[inline]
    fn host_event(&mut self, (id, event, bytes): (u16, &Event, &[u8]), sink: &mut dyn Sink) {
        let Some(traced) = &mut self.machines.host else { return };
        if !traced.apply((id, event, bytes), &mut self.machines.names, &mut self.found_on_host) {
            return;
        }
        if let EventKind::Hwlat { ns } = event.kind {
            self.biller.hwlat_sample(event.cpu, event.ts, ns);
        }
        if !traced.host.changes().is_empty() || !self.found_on_host.is_empty() {
            self.take_host_results(sink);
        }
    }

    fn take_host_results(&mut self, sink: &mut dyn Sink) {
        let change_at =
            |engine: &Self, position: usize| engine.machines.host.as_ref()?.host.changes().get(position).copied();
        let mut position = 0;
        while let Some((vcpu, change)) = change_at(self, position) {
            match change {
                HostChange::Appeared => self.place_vcpu(vcpu),
                HostChange::ExitEnded(exit) => self.count_exit(vcpu, exit, sink),
                HostChange::Timer(_) => {}
            }
            position += 1;
        }
        self.count_found_on_host(sink);
    }

    #[inline]
    fn count_found_on_host(&mut self, sink: &mut dyn Sink) {
        for position in 0..self.found_on_host.len() {
            let (vcpu, detection) = self.found_on_host[position];
            if let Some(origin) = self.machines.host.as_ref().and_then(|traced| Origin::on_host(traced, vcpu)) {
                self.count(detection, origin, sink);
            }
        }
        self.found_on_host.clear();
    }

    /// Finds a VM for a vCPU thread that the calibration does not know.
    fn place_vcpu(&mut self, vcpu: VcpuIndex) {
        let Some(traced) = self.machines.host.as_ref().filter(|traced| traced.guest_cpu(vcpu).is_none()) else {
            return;
        };
        let tid = traced.host.vcpus()[vcpu].tid();
        let (vm, cpu) = calibrate::place(tid, &self.calibration.vms, &traced.host, &self.machines.names);
        let vm = vm.unwrap_or_else(|| {
            self.totals.push(VmTotals::new(self.setup.options.top));
            self.calibration.vms.push(VmCalibration::inferred())
        });
        self.calibration.vms[vm].threads.push((cpu, tid));
        self.machines.assign(tid, GuestCpu { vm, cpu });
    }

    #[inline]
    fn count_exit(&mut self, vcpu: VcpuIndex, mut exit: ClosedExit, sink: &mut dyn Sink) {
        let Some(traced) = &self.machines.host else { return };
        let Some(at) = traced.guest_cpu(vcpu) else { return };
        let (exits, options) = (traced.host.exits(), &self.setup.options);
        if let Some(guest) = self.machines.guests.get_mut(at.vm) {
            guest.exit_ended(at.cpu, &exit, exits.get(exit.id));
        }
        if !traced.trace.is_timed() {
            exit.end = None;
        }
        if traced.trace.window().contains(exit.start) && options.selects(exit.cpu) {
            self.totals[at.vm].exits.add(exit, at.cpu, exits, options.top);
            sink.exit(&output::exit_row(at, exit, exits, &self.machines.names));
        }
    }

    #[inline]
    fn guest_event(&mut self, vm: VmIndex, event: (u16, &Event, &[u8]), sink: &mut dyn Sink) {
        let Machines { names, host, guests } = &mut self.machines;
        guests[vm].apply(event, host.as_ref().map(|traced| &traced.host), names, &mut self.found_in_guest);
        if !self.found_in_guest.is_empty() {
            self.take_guest_results(vm, sink);
        }
    }

    fn take_guest_results(&mut self, vm: VmIndex, sink: &mut dyn Sink) {
        for position in 0..self.found_in_guest.len() {
            let (cpu, detection) = self.found_in_guest[position];
            if let Detection::Spinner { state, since } = detection
                && let Some((traced, vcpu)) = self.machines.host.as_mut().zip(self.machines.guests[vm].vcpu(cpu))
            {
                traced.detectors.set_spinner(vcpu, Some(state), since, &mut self.found_on_host);
                self.count_found_on_host(sink);
            }
            if let Some(origin) = Origin::in_guest(&self.machines.guests[vm], GuestCpu { vm, cpu }) {
                self.count(detection, origin, sink);
            }
        }
        self.found_in_guest.clear();
    }

    fn count(&mut self, detection: Detection, origin: Origin, sink: &mut dyn Sink) {
        let mut counter = Counter {
            origin,
            options: &self.setup.options,
            machines: &self.machines,
            calibration: &self.calibration,
            totals: &mut self.totals[origin.at.vm],
            biller: &mut self.biller,
            sink,
        };
        counter.count(detection);
    }
}
