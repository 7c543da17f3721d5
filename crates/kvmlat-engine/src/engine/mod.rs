//! The engine itself: it passes each event through the stages, and each result to the totals and the sink.

mod biller;
mod calibration;
mod counter;
mod dispatch;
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
use crate::calibrate::Calibration;
use crate::decode::{Batch, BatchDecoder, Decoded, Decoder, LoggedEvent};
use crate::detect::Detection;
use crate::ids::{CpuId, GuestCpu, Pid, Table, VcpuIndex, VmIndex};
use crate::setup::Setup;
use crate::snapshot::{self, Pace, SelectionError, Snapshot};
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
                    self.apply(record.stream, LoggedEvent { event, id: record.id, bytes }, sink);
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
                    self.apply(usize::from(*stream), LoggedEvent { event, id: *id, bytes: batch.bytes(bytes) }, sink);
                }
                Decoded::Gap(gap) => self.gap(gap, sink),
            }
        }
    }

    #[inline]
    fn apply(&mut self, stream: usize, event: LoggedEvent<'_>, sink: &mut dyn Sink) {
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

    /// For a host's trace in cycles of an unknown frequency: what its halts so far suggest, in kHz.
    pub fn estimated_khz(&self) -> Option<u64> {
        self.machines.host.as_ref()?.khz_by_halts()
    }
}
