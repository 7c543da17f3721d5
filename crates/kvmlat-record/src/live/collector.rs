//! The engine's sink. It holds what the engine finds until the engine knows enough to say what counts.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use kvmlat_engine::Engine;
use kvmlat_model::report::Series;
use kvmlat_model::rows::{LeftOut, Sink, TickRow};
use tracedat::{GapCause, Item};

use super::observation::{Observation, Thread, Tick};
use super::traces::Traces;

/// What one engine has found.
pub enum Finding {
    Sure(Observation),
    /// A thread that may be measuring waited for this long, and its timer was not seen to expire.
    UnseenExpiry(Range<i64>),
}

/// A row of the engine's that has not been handed out.
enum Row {
    /// A tick of any thread, with whether the engine then took it for the headline's.
    Tick {
        tick: Tick,
        vm: usize,
        was_headline: bool,
    },
    UnseenExpiry {
        pid: i32,
        wait: Range<i64>,
    },
    /// The host's events of this time are missing, beside a guest's trace.
    HostGap(Range<i64>),
    Other(Observation),
}

pub struct Collector<'a> {
    traces: &'a Traces,
    /// The time of the event that the engine is working on.
    now_ns: i64,
    /// The findings up to this time were handed out by an earlier engine.
    known_until_ns: i64,
    /// The findings up to this time have been taken from here.
    taken_until_ns: i64,
    /// Each row with the time at which it was found, in that order.
    rows: Vec<(i64, Row)>,
    /// The names of the threads in `rows`, so that a tick need allocate none.
    names: HashMap<i32, Rc<str>>,
}

impl<'a> Collector<'a> {
    /// Keeps what is found after `known_until_ns`.
    pub fn new(traces: &'a Traces, known_until_ns: i64) -> Self {
        Self {
            traces,
            now_ns: i64::MIN,
            known_until_ns,
            taken_until_ns: i64::MIN,
            rows: Vec::new(),
            names: HashMap::new(),
        }
    }

    /// The findings up to this time have been handed out.
    pub fn known_until_ns(&self) -> i64 {
        self.known_until_ns.max(self.taken_until_ns)
    }

    /// Notes the item that the engine is about to get.
    pub fn before(&mut self, item: &Item<'_>) {
        match item {
            Item::Record(record) => self.now_ns = self.now_ns.max(record.ts),
            // The driver makes up for the events that are only late.
            Item::Gap(gap) if gap.stream == self.traces.watched() && gap.cause == GapCause::Late => {}
            Item::Gap(gap) if self.traces.measures_in(gap.stream) => {
                let from = gap.from.unwrap_or(i64::MIN);
                let span = from.max(self.known_until_ns)..gap.until.unwrap_or(from + 1);
                self.rows.push((self.now_ns, Row::Other(Observation::Unchecked(span))));
            }
            Item::Gap(gap) => {
                let from = gap.from.unwrap_or(i64::MIN);
                let span = from.max(self.known_until_ns)..gap.until.unwrap_or(from + 1);
                self.rows.push((self.now_ns, Row::HostGap(span)));
            }
        }
    }

    /// Notes that the engine is about to hand out what was still open at the end.
    pub fn before_finish(&mut self) {
        self.now_ns = i64::MAX;
    }

    /// Hands out what was found up to `until_ns`, by what `engine` now knows of each thread.
    pub fn take(&mut self, engine: &Engine, has_named_task: bool, until_ns: i64) -> Vec<Finding> {
        self.names.clear();
        self.taken_until_ns = until_ns.min(self.now_ns);
        let mut paces = HashMap::new();
        let mut pace_of =
            |vm, series, pid| *paces.entry((vm, series, pid)).or_insert_with(|| engine.pace(vm, series, pid));
        let count = self.rows.partition_point(|(found_ns, _)| *found_ns <= until_ns);
        let mut findings = Vec::new();
        for (_, row) in self.rows.drain(..count) {
            match row {
                Row::Tick { mut tick, vm, was_headline } => {
                    let pace = pace_of(vm, tick.series, tick.thread.as_ref().map(|thread| thread.pid));
                    tick.missable_period_ns = pace.and_then(|pace| pace.missed_period_ns);
                    if let Some(thread) = &mut tick.thread {
                        let measures =
                            pace.map_or(was_headline, |pace| pace.is_headline && pace.is_named == has_named_task);
                        if !measures {
                            continue;
                        }
                        thread.may_only_look_on = pace.is_some_and(|pace| pace.may_only_look_on);
                    }
                    findings.push(Finding::Sure(Observation::Tick(tick)));
                }
                Row::UnseenExpiry { pid, wait } => {
                    let pace = pace_of(0, Series::Thread, Some(pid));
                    if pace.is_some_and(|pace| pace.is_named == has_named_task) {
                        findings.push(Finding::UnseenExpiry(wait));
                    }
                }
                Row::HostGap(span) => {
                    let leads = |series| pace_of(0, series, None).is_some_and(|pace| pace.is_headline);
                    if [Series::Stall, Series::Device].into_iter().any(leads) {
                        findings.push(Finding::Sure(Observation::Unchecked(span)));
                    }
                }
                Row::Other(observation) => findings.push(Finding::Sure(observation)),
            }
        }
        findings
    }

    fn add(&mut self, row: Row) {
        if self.now_ns > self.known_until_ns {
            self.rows.push((self.now_ns, row));
        }
    }

    fn add_tick(&mut self, row: &TickRow<'_>, left_out: Option<LeftOut>) {
        if !self.traces.is_of_interest(row) {
            return;
        }
        let Some(cpu) = self.traces.cpu_of(row) else { return };
        if row.series == Series::Stall && !row.headline {
            return self.add(Row::Other(Observation::Stall { cpu, start_ns: row.due_ns, length_ns: row.latency_ns }));
        }
        let thread = row.task.map(|(name, pid)| {
            let name = self.names.entry(pid).or_insert_with(|| name.into()).clone();
            Thread { pid, name, may_only_look_on: false }
        });
        let TickRow { vm, series, due_ns, latency_ns, headline: was_headline, .. } = *row;
        let tick = Tick { cpu, series, thread, due_ns, latency_ns, left_out, missable_period_ns: None };
        self.add(Row::Tick { tick, vm, was_headline });
    }
}

impl Sink for Collector<'_> {
    fn tick(&mut self, row: &TickRow<'_>) {
        self.add_tick(row, None);
    }

    fn short_stall(&mut self, row: &TickRow<'_>) {
        self.add_tick(row, None);
    }

    fn left_out(&mut self, row: &TickRow<'_>, why: LeftOut) {
        self.add_tick(row, Some(why));
    }

    fn unmeasurable(&mut self, row: &TickRow<'_>) {
        if let Some((_, pid)) = row.task
            && self.traces.is_of_interest(row)
            && self.traces.cpu_of(row).is_some()
        {
            self.add(Row::UnseenExpiry { pid, wait: row.due_ns..row.due_ns + row.latency_ns });
        }
    }

    fn thread_exit(&mut self, _vm: usize, pid: i32, at_ns: i64, _was_periodic: bool) {
        self.add(Row::Other(Observation::ThreadExit { pid, at_ns }));
    }

    fn wants_spikes(&self) -> bool {
        false
    }
}
