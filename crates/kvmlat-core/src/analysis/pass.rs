//! One streaming pass: records in, tallies out.

use std::collections::VecDeque;

use tracedat::{Item, Reader, Record, Stream};

use super::output::Output;
use super::plan::{Plan, VmPlan};
use super::spikes::Unbilled;
use super::{Alignment, GuestSide, HostSide, Source, mapping};
use crate::billing::Piece;
use crate::events::{Event, Kvm, Name, Names, TIME_LIMIT, What};
use crate::report::{Kind, Series};
use crate::tally::{ExitTally, Ledger, NoiseKey, SeriesTallies};
use crate::ticks::{Found, Tick};
use crate::timelines::{ClosedExit, HostNews};
use crate::{Options, Recording};

/// Events between two rounds of billing, while the timelines are still in the processor's cache.
const ROUND_EVENTS: u64 = 2_048;
/// Events between two rounds of trimming. Old segments have left the cache, and read best in long runs.
const TRIM_EVENTS: u64 = 16 * ROUND_EVENTS;
/// The hard-interrupt, softirq and NMI bits of a record's flags.
const INTERRUPT_FLAGS: u8 = 0x08 | 0x10 | 0x40;
const HALT_SAMPLES: usize = 1_024;

/// The totals of one VM.
#[derive(Debug)]
pub(crate) struct VmTally {
    pub series: SeriesTallies,
    pub ledger: Ledger,
    /// The `entry` series, billed only where the headline cannot be merged with the host.
    pub host_ledger: Ledger,
    pub exits: ExitTally,
}

pub(crate) struct Pass<'a> {
    pub recording: &'a Recording,
    pub options: &'a Options,
    /// The plan that it was given, and the VMs and threads that have turned up since.
    pub plan: Plan,
    pub names: Names,
    pub host: Option<HostSide<'a>>,
    pub guests: Vec<GuestSide<'a>>,
    pub vms: Vec<VmTally>,
    /// Whether it read the recording to its end.
    pub complete: bool,
    /// The end of the latest spike that was billed with the host's timelines.
    pub(super) billed_until: i64,
    pub(super) unbilled: VecDeque<Unbilled>,
    pub(super) pieces: Vec<Piece>,
    pub(super) output: Output<'a>,
}

impl<'a> Pass<'a> {
    pub(super) fn new(
        recording: &'a Recording,
        sources: &'a [Source],
        options: &'a Options,
        plan: &Plan,
        output: Output<'a>,
    ) -> Self {
        let mut names = Names::new();
        let mut sources = sources.iter();
        let host = recording.host().and_then(|file| Some(HostSide::new(file, sources.next()?, &mut names)));
        let guests = recording
            .guests()
            .iter()
            .zip(sources)
            .map(|(file, source)| GuestSide::new(file, source, &mut names))
            .collect();
        let mut pass = Self {
            recording,
            options,
            plan: Plan { vms: Vec::new(), ..plan.clone() },
            names,
            host,
            guests,
            vms: Vec::new(),
            complete: false,
            billed_until: i64::MIN,
            unbilled: VecDeque::new(),
            pieces: Vec::new(),
            output,
        };
        plan.vms.iter().for_each(|vm| pass.add_vm(vm.clone()));
        if let Some(side) = &mut pass.host {
            for hint in &plan.hints {
                if let Some(index) = side.host.follow(hint.tid) {
                    let timer = side.entry.timer(index);
                    (timer.lateness_logged, timer.apic.tsc_khz) = (hint.lateness_logged, hint.tsc_khz);
                }
            }
            let cpus = plan.hints.iter().flat_map(|hint| &hint.host_cpus).chain(&options.cpus);
            cpus.filter(|&&cpu| cpu < side.file.meta().cpus).for_each(|&cpu| side.host.system.watch(cpu as usize));
        }
        pass
    }

    fn add_vm(&mut self, plan: VmPlan) {
        let (vm, top) = (self.vms.len(), self.options.top);
        plan.threads.iter().for_each(|&(cpu, tid)| self.seat(tid, vm, cpu));
        if let Some(guest) = self.guests.get_mut(vm) {
            guest.ticks.has_shots = plan.has_shots;
        }
        let (series, exits) = Default::default();
        self.vms.push(VmTally { series, ledger: Ledger::new(top), host_ledger: Ledger::new(top), exits });
        self.plan.vms.push(plan);
    }

    fn seat(&mut self, tid: i32, vm: usize, cpu: u32) {
        let vcpu = self.host.as_mut().and_then(|side| side.seat(tid, vm, cpu));
        if let Some((guest, vcpu)) = self.guests.get_mut(vm).zip(vcpu) {
            guest.run_by(cpu, vcpu);
        }
    }

    /// Reads at most `limit` events.
    pub(super) fn run(&mut self, limit: u64, progress: &mut dyn FnMut(u64, u64)) {
        let host = self.host.iter().map(|side| (side.file, side.source, &side.decoder));
        let guests = self.guests.iter().map(|side| (side.file, side.source, &side.decoder));
        let streams = host
            .chain(guests)
            .map(|(file, source, decoder)| Stream { wanted: Some(decoder.wanted()), ..source.stream(file) });
        let mut reader = Reader::new(streams.collect(), self.options.threads);
        let total_bytes = self.recording.files().map(|file| file.data_bytes()).sum();
        let first_guest = usize::from(self.host.is_some());
        let mut events = 0;
        self.complete = loop {
            match reader.next() {
                None => break true,
                Some(Item::Record(record)) if record.stream < first_guest => self.host_record(&record),
                Some(Item::Record(record)) => self.guest_record(record.stream - first_guest, &record),
                Some(Item::Gap(gap)) if gap.stream < first_guest => {
                    self.host.iter_mut().for_each(|side| side.gap(&gap));
                    self.host_news();
                }
                Some(Item::Gap(gap)) => self.guests[gap.stream - first_guest].gap(&gap),
            }
            events += 1;
            if events % ROUND_EVENTS == 0 {
                self.settle(false);
                if events % TRIM_EVENTS == 0 {
                    self.trim();
                }
                progress(reader.bytes_read(), total_bytes);
                if events >= limit || self.output.is_done() {
                    break false;
                }
            }
        };
        if let Some(side) = &mut self.host {
            side.totals = reader.totals(0);
            side.host.finish();
            side.entry.finish();
        }
        for (index, guest) in self.guests.iter_mut().enumerate() {
            guest.totals = reader.totals(first_guest + index);
            guest.system.finish();
        }
        self.host_news();
        self.settle(true);
        self.flush_spans();
    }

    #[inline]
    fn host_record(&mut self, record: &Record<'_>) {
        let Some(side) = &mut self.host else { return };
        let Some(what) = side.decoder.decode(record, &mut self.names) else { return };
        let event = event(record, side.host.system.now, what);
        side.host.apply(&event, &mut self.names);
        side.entry.apply(&event, &mut side.host);
        match event.what {
            What::Hwlat { ns } => {
                side.has_hwlat = true;
                side.hwlat.add(event.cpu, event.ts, ns);
                // An SMI stops every CPU, whichever the tracer was on.
                let key = NoiseKey { kind: Kind::Hardware, name: Name::HWLAT, detail: Name::NONE, vcpu: None };
                let window = side.source.window;
                side.host
                    .system
                    .cpus
                    .iter_mut()
                    .for_each(|cpu| cpu.tally(key, Name::NONE, event.ts - ns, event.ts, window));
            }
            What::Kvm(Kvm::HaltEnd { ns }) if !side.source.is_timed() && side.halts.len() < HALT_SAMPLES => {
                let exit = side.host.current(&event).and_then(|index| side.host.vcpus[index].exit);
                side.halts.extend(exit.map(|exit| (ns, event.ts - exit.start)));
            }
            _ => {}
        }
        if !side.host.news.is_empty() || !side.entry.found.is_empty() {
            self.host_news();
        }
    }

    fn host_news(&mut self) {
        let Some(side) = &mut self.host else { return };
        let (mut news, mut found) = (std::mem::take(&mut side.host.news), std::mem::take(&mut side.entry.found));
        for item in news.drain(..) {
            match item {
                HostNews::Appeared(index) => self.appeared(index),
                HostNews::Exit(index, exit) => self.exit(index, exit),
            }
        }
        for found in found.drain(..) {
            let (Found::Tick(Tick { cpu: index, .. }) | Found::Unmeasurable { cpu: index, .. }) = found;
            let Some(side) = self.host.as_ref().filter(|side| side.source.is_timed()) else { break };
            if let Some((vm, cpu)) = side.seat_of(index) {
                self.found(found, vm, cpu, Some(index), side.source, side.host.system.now);
            }
        }
        if let Some(side) = &mut self.host {
            (side.host.news, side.entry.found) = (news, found);
        }
    }

    /// Finds a VM for a vCPU thread that the plan does not know.
    fn appeared(&mut self, index: usize) {
        let Some(side) = self.host.as_ref().filter(|side| side.seat_of(index).is_none()) else { return };
        let tid = side.host.vcpus[index].tid;
        match mapping::place(tid, &self.plan.vms, &side.host, &self.names) {
            (Some(vm), cpu) => {
                self.plan.vms[vm].threads.push((cpu, tid));
                self.seat(tid, vm, cpu);
            }
            (None, cpu) => self.add_vm(VmPlan { inferred: true, ..VmPlan::new(None, vec![(cpu, tid)], self.options) }),
        }
    }

    #[inline]
    fn exit(&mut self, index: usize, mut exit: ClosedExit) {
        let Some(side) = &self.host else { return };
        let Some((vm, cpu)) = side.seat_of(index) else { return };
        if let Some(guest) = self.guests.get_mut(vm) {
            guest.clock.exit_ended(cpu as usize, exit.start, exit.end);
        }
        if side.source.window.contains(exit.start) && self.selects(exit.cpu) {
            exit.end = exit.end.filter(|_| side.source.is_timed());
            self.vms[vm].exits.add(exit, cpu, &side.host.exits, self.options.top);
            self.output.exit(vm, cpu, exit, &side.host.exits, &self.names);
        }
    }

    #[inline]
    fn guest_record(&mut self, vm: usize, record: &Record<'_>) {
        let guest = &mut self.guests[vm];
        let Some(what) = guest.decoder.decode(record, &mut self.names) else { return };
        let event = event(record, guest.system.now, what);
        if let Some(side) = self.host.as_ref().filter(|_| guest.source.alignment == Alignment::Aligned) {
            guest.witness(&event, side);
        }
        guest.system.apply(&event);
        guest.ticks.apply(&event, &mut guest.system);
        while let Some(found) = self.guests[vm].ticks.found().pop() {
            let (Found::Tick(Tick { cpu, .. }) | Found::Unmeasurable { cpu, .. }) = found;
            let guest = &self.guests[vm];
            if guest.source.is_timed() {
                self.found(found, vm, cpu as u32, guest.vcpu(cpu), guest.source, event.ts);
            }
        }
    }

    /// Whether `--cpu` lets in what happens on this CPU.
    #[inline]
    pub fn selects(&self, cpu: u32) -> bool {
        self.options.cpus.is_empty() || self.options.cpus.contains(&cpu)
    }

    /// Counts a tick of the guest CPU `cpu`, and queues it for a bill if it is a spike.
    fn found(&mut self, found: Found, vm: usize, cpu: u32, vcpu: Option<usize>, source: &Source, now: i64) {
        let selected = match (&self.host, vcpu) {
            (None, _) => self.selects(cpu),
            (Some(_), _) if self.options.cpus.is_empty() => true,
            (Some(side), Some(vcpu)) => {
                side.host.vcpus[vcpu].span.is_some() && self.selects(side.host.vcpus[vcpu].state.cpu)
            }
            (Some(_), None) => self.plan.vms[vm].threads.is_empty(),
        };
        let (plan, tally) = (&self.plan.vms[vm], &mut self.vms[vm]);
        let tick = match found {
            Found::Tick(tick) if selected && source.window.contains(tick.due) => tick,
            Found::Unmeasurable { series, pid, .. } if selected && source.window.contains(now) => {
                return tally.series.of(series, pid).unmeasurable += 1;
            }
            _ => return,
        };
        let (headline, spike) = (plan.headline.includes(&tick), tick.latency() > plan.threshold_ns);
        tally.series.add(&tick, plan.threshold_ns);
        self.output.tick(vm, cpu, &tick, headline, &self.names);
        let ledger = match tick.series {
            _ if headline => &mut tally.ledger,
            Series::Entry if !plan.merge => &mut tally.host_ledger,
            _ => return,
        };
        ledger.tick(tick.latency(), spike);
        if spike {
            self.unbilled.push_back(Unbilled { tick, vm, cpu, vcpu, headline, offered: false });
        }
    }
}

/// Time never runs backwards within one kernel, whatever a damaged file says.
#[inline]
fn event<'p>(record: &Record<'p>, now: i64, what: What<'p>) -> Event<'p> {
    Event {
        ts: record.ts.clamp(-TIME_LIMIT, TIME_LIMIT).max(now),
        cpu: record.cpu as usize,
        pid: record.pid,
        in_interrupt: record.flags & INTERRUPT_FLAGS != 0,
        what,
    }
}
