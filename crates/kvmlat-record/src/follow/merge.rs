//! The events of one stretch, on their way from the spools to the listener.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use kvmlat_engine::RecorderRun;
use tracedat::{Gap, GapCause, Item, LiveLane, Stream};

use super::listener::{Listener, Stretch};
use crate::live::feeder::Feeder;
use crate::live::setup::Setup;
use crate::live::traces::{Timebase, Traces};
use crate::request::Flight;
use crate::trace_cmd::spool::Spools;

/// How long a guest CPU that is not measured may hold up those that are.
const MINOR_PATIENCE: Duration = Duration::from_secs(10);
/// How long one VM's events are handed over at a stretch. Then the other VMs, the figures and signals have their turn.
const TURN: Duration = Duration::from_millis(200);

/// Why a turn has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    /// Nothing more can be handed over until further pages arrive.
    CaughtUp,
    /// Its time is up, and more events wait.
    Behind,
}

pub struct Merge {
    vm: usize,
    pub feeder: Feeder,
    pub timebase: Timebase,
    pub since_ns: i64,
    /// The guest's CPUs that are not measured.
    minor_lanes: Vec<LiveLane>,
    /// The host's CPUs that are followed only for the interrupts that they raise. Most of them log nothing.
    sender_lanes: Vec<LiveLane>,
    /// For each of those that is passed over, the time of its last event before that.
    silent_senders: BTreeMap<LiveLane, Option<i64>>,
}

impl Merge {
    /// Gives the merge of a stretch that begins at `since_ns`, `elapsed` into the run, and the stretch itself.
    pub fn new(
        vm: usize,
        traces: &Traces,
        (timebase, since_ns): (Timebase, i64),
        elapsed: Duration,
        flight: &Flight,
        spools: &[&Spools],
    ) -> (Self, Stretch) {
        let files = traces.host.iter().chain(&traces.guest).cloned();
        let streams: Vec<_> = files.zip(timebase.clocks().iter().cloned()).collect();
        let all_events: Vec<_> =
            streams.iter().map(|(file, clock)| Stream { file, clock: clock.clone(), wanted: None }).collect();
        let lanes = traces.lanes(spools);
        let is_minor = |lane: &LiveLane| lane.stream == traces.watched() && !traces.measures(lane.cpu);
        let minor_lanes: Vec<_> = lanes.iter().copied().filter(is_minor).collect();
        let sender_lanes = lanes.iter().copied().filter(|lane| traces.is_of_senders(*lane)).collect();
        let mut feeder = Feeder::new(&all_events, lanes, flight.keep);
        feeder.start_at_oldest(spools);
        feeder.limit_patience(MINOR_PATIENCE, |lane| minor_lanes.contains(&lane));
        let mut setup = Setup::new(traces, timebase.clone(), flight).engine;
        setup.recorder = Some(RecorderRun { cpus: traces.target.cpus.clone(), keeps_only_the_end: false });
        let merge = Self { vm, feeder, timebase, since_ns, minor_lanes, sender_lanes, silent_senders: BTreeMap::new() };
        (merge, Stretch { streams, setup, since_ns, elapsed })
    }

    /// Hands over, for one turn, the pages that the feeder had when it last looked.
    pub fn pump(&mut self, spools: &[&Spools], listener: &mut dyn Listener) -> Result<Turn> {
        let began = Instant::now();
        loop {
            if let Some(item) = self.feeder.next() {
                if let Item::Gap(Gap { stream, cpu, from, until: Some(until), cause: GapCause::Late, .. }) = item
                    && !self.minor_lanes.contains(&LiveLane { stream, cpu })
                {
                    self.silent_senders.remove(&LiveLane { stream, cpu });
                    listener.unseen(self.vm, from.unwrap_or(i64::MIN)..until);
                }
                listener.item(self.vm, &item);
                continue;
            }
            self.tell_of_passed_over(listener);
            if !self.feeder.refill(spools)? {
                return Ok(Turn::CaughtUp);
            }
            if began.elapsed() > TURN {
                return Ok(Turn::Behind);
            }
        }
    }

    /// Tells the time that the merge has gone through without a CPU that it needs.
    fn tell_of_passed_over(&mut self, listener: &mut dyn Listener) {
        for (lane, last_ns) in self.feeder.passed_over() {
            if self.sender_lanes.contains(&lane) {
                // A silent sender has lost nothing, unless events of that time come after all.
                let silent_since = *self.silent_senders.entry(lane).or_insert(last_ns);
                listener.unseen(self.vm, silent_since.unwrap_or(i64::MIN)..last_ns.unwrap_or(i64::MIN));
            } else if !self.minor_lanes.contains(&lane) {
                listener.unseen(self.vm, last_ns.unwrap_or(i64::MIN)..self.feeder.watermark());
            }
        }
    }
}
