//! Everything that one pass keeps for one file.

use tracedat::{Gap, GapCause, Totals, TraceFile};

use super::Source;
use super::clock_check::ClockCheck;
use super::mapping::Votes;
use crate::billing::Hwlat;
use crate::events::{Decoder, Event, Name, Names};
use crate::ticks::{EntryTicks, GuestTicks};
use crate::timelines::{Host, System};

/// The events that a file says it has lost.
#[derive(Debug, Default)]
pub(crate) struct Losses {
    /// Losses between a CPU's events, as that CPU and the lost stretch, summed per CPU.
    pub by_cpu: Vec<crate::timelines::Losses>,
    /// CPUs whose oldest events were overwritten, as in any flight recording.
    pub at_start: u64,
    /// Lost events, as far as they were counted.
    pub events: u64,
}

impl Losses {
    /// Notes a gap, and gives the stretch that it covers.
    pub(super) fn add(&mut self, gap: &Gap, system: &System) -> (i64, i64) {
        let (cpu, limit) = (gap.cpu as usize, crate::events::TIME_LIMIT);
        let from = gap.from.map_or(-limit, |from| from.clamp(-limit, limit)).max(system.now);
        let until = gap.until.map_or(limit, |until| until.clamp(from, limit));
        if let GapCause::Lost(events) = gap.cause {
            self.events = self.events.saturating_add(events.unwrap_or(0));
            if gap.from.is_none() {
                self.at_start += 1;
            } else {
                self.by_cpu.resize(self.by_cpu.len().max(cpu + 1), Default::default());
                self.by_cpu[cpu].add(from, if gap.until.is_some() { until } else { from });
            }
        }
        (from, until)
    }
}

pub(crate) struct HostSide<'a> {
    pub file: &'a TraceFile,
    pub source: &'a Source,
    pub totals: Totals,
    pub losses: Losses,
    pub host: Host,
    pub entry: EntryTicks,
    /// For each of the host's vCPUs, its VM and its guest CPU.
    pub seats: Vec<Option<(usize, u32)>>,
    pub has_hwlat: bool,
    /// Where timestamps are cycles of an unknown frequency: each halt in nanoseconds and in cycles.
    pub halts: Vec<(i64, i64)>,
    pub(super) hwlat: Hwlat,
    pub(super) decoder: Decoder<'a>,
}

impl<'a> HostSide<'a> {
    pub(super) fn new(file: &'a TraceFile, source: &'a Source, names: &mut Names) -> Self {
        Self {
            file,
            source,
            totals: Totals::default(),
            losses: Losses::default(),
            host: Host::new(file, names, source.window, source.is_timed()),
            entry: EntryTicks::default(),
            seats: Vec::new(),
            has_hwlat: false,
            halts: Vec::new(),
            hwlat: Hwlat::default(),
            decoder: Decoder::new(file, true, names),
        }
    }

    /// Follows the thread `tid` as the guest CPU `cpu` of a VM, unless it is another's already.
    pub(super) fn seat(&mut self, tid: i32, vm: usize, cpu: u32) -> Option<usize> {
        let index = self.host.follow(tid)?;
        self.seats.resize(self.seats.len().max(index + 1), None);
        (*self.seats[index].get_or_insert((vm, cpu)) == (vm, cpu)).then_some(index)
    }

    pub fn seat_of(&self, index: usize) -> Option<(usize, u32)> {
        *self.seats.get(index)?
    }

    pub(super) fn gap(&mut self, gap: &Gap) {
        let (from, until) = self.losses.add(gap, &self.host.system);
        self.host.lose(gap.cpu as usize, from, until);
    }
}

pub(crate) struct GuestSide<'a> {
    pub file: &'a TraceFile,
    pub source: &'a Source,
    pub totals: Totals,
    pub losses: Losses,
    pub system: System,
    pub ticks: GuestTicks,
    pub clock: ClockCheck,
    pub votes: Votes,
    /// For each guest CPU, the index of the host's vCPU.
    pub(super) vcpus: Vec<Option<usize>>,
    /// For each guest CPU, the timer interrupts that the host had seen it answer by its latest event.
    answers: Vec<u64>,
    pub(super) decoder: Decoder<'a>,
}

impl<'a> GuestSide<'a> {
    pub(super) fn new(file: &'a TraceFile, source: &'a Source, names: &mut Names) -> Self {
        Self {
            file,
            source,
            totals: Totals::default(),
            losses: Losses::default(),
            system: System::new(file, names, source.window, true),
            ticks: GuestTicks::default(),
            clock: ClockCheck::new(),
            votes: Votes::default(),
            vcpus: Vec::new(),
            answers: Vec::new(),
            decoder: Decoder::new(file, false, names),
        }
    }

    pub(super) fn run_by(&mut self, cpu: u32, vcpu: usize) {
        let cpu = cpu as usize;
        if cpu < tracedat::limits::CPUS {
            self.vcpus.resize(self.vcpus.len().max(cpu + 1), None);
            self.answers.resize(self.vcpus.len(), 0);
            self.vcpus[cpu] = Some(vcpu);
        }
    }

    /// Holds an event, before it is applied, against what the host has seen of its vCPU.
    ///
    /// A hole that begins and ends in idle leaves no mark in the guest's own trace. But the host sees
    /// the guest take timer interrupts and answer them, which it cannot do without logging events.
    #[inline]
    pub(super) fn witness(&mut self, event: &Event<'_>, side: &HostSide<'_>) {
        let Some(vcpu) = self.vcpu(event.cpu) else {
            if self.vcpus.is_empty() {
                self.votes.add(event, &side.host);
            }
            return;
        };
        self.clock.event(event.cpu, event.ts, &side.host.vcpus[vcpu]);
        let answers = side.entry.timers().get(vcpu).map_or(0, |timer| timer.answers);
        // One answer can be to the interrupt that the previous event was part of.
        if answers - std::mem::replace(&mut self.answers[event.cpu], answers) > 1
            && self.clock.is_exact()
            && let Some(from) = self.system.cpu(event.cpu).last_ts
        {
            self.system.hole(event, from);
        }
    }

    #[inline]
    pub(super) fn vcpu(&self, cpu: usize) -> Option<usize> {
        *self.vcpus.get(cpu)?
    }

    pub(super) fn gap(&mut self, gap: &Gap) {
        let (from, until) = self.losses.add(gap, &self.system);
        self.system.lose(gap.cpu as usize, from, until, Name::LOST_EVENTS);
    }
}
