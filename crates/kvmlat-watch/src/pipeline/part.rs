//! One engine, and the window of time that it counts.

use kvmlat_engine::{Calibration, Engine, Interval, SelectionError, Setup, Snapshot};
use kvmlat_model::report::{Series, Spike};
use kvmlat_model::rows::{Sink, TickRow};
use tracedat::{Damage, Item, Totals};

use super::history::Chunk;

/// A delay of the headline, or of a series that belongs to a vCPU.
#[derive(Debug, Clone, Copy)]
pub struct Tick {
    pub series: Series,
    pub vcpu: u32,
    pub pid: Option<i32>,
    pub is_headline: bool,
    pub due_ns: i64,
    pub latency_ns: i64,
}

/// One result of an engine.
pub enum Row {
    Tick(Tick),
    ThreadExit {
        pid: i32,
        was_periodic: bool,
    },
    Spike(Box<Spike>),
    /// A stall over the threshold beside the headline.
    Stall(Box<Spike>),
}

/// The results that have not been handed on, each with the engine's number of its VM.
#[derive(Default)]
pub struct Rows(pub Vec<(usize, Row)>);

impl Sink for Rows {
    fn tick(&mut self, row: &TickRow<'_>) {
        let &TickRow { vm, vcpu, series, task, headline, due_ns, latency_ns } = row;
        // Of the stalls beside a headline only the long ones come, which are no distribution.
        if headline || (task.is_none() && series != Series::Stall) {
            let pid = task.map(|(_, pid)| pid);
            self.0.push((vm, Row::Tick(Tick { series, vcpu, pid, is_headline: headline, due_ns, latency_ns })));
        }
    }

    fn stall(&mut self, vm: usize, stall: &Spike) {
        self.0.push((vm, Row::Stall(Box::new(stall.clone()))));
    }

    fn thread_exit(&mut self, vm: usize, pid: i32, _ts_ns: i64, was_periodic: bool) {
        self.0.push((vm, Row::ThreadExit { pid, was_periodic }));
    }

    fn spike(&mut self, vm: usize, spike: &Spike) {
        self.0.push((vm, Row::Spike(Box::new(spike.clone()))));
    }
}

pub struct Part {
    pub engine: Engine,
    pub window: Interval,
    /// By stream and event id, whether the engine reads it.
    is_wanted: Vec<Vec<bool>>,
    totals: Vec<Totals>,
}

impl Part {
    pub fn new(setup: &Setup, calibration: &Calibration, window: Interval) -> Self {
        let mut setup = setup.clone();
        for input in setup.host.iter_mut().chain(&mut setup.guests) {
            input.window = window;
        }
        let engine = Engine::new(&setup, calibration);
        let table = |ids: Vec<u16>| {
            let mut is_wanted = vec![false; ids.iter().max().map_or(0, |&id| usize::from(id) + 1)];
            for id in ids {
                is_wanted[usize::from(id)] = true;
            }
            is_wanted
        };
        let is_wanted: Vec<_> = engine.wanted().into_iter().map(table).collect();
        Self { engine, window, totals: vec![Totals::default(); is_wanted.len()], is_wanted }
    }

    /// Counts nothing from `until_ns` on.
    pub fn end_window(&mut self, until_ns: i64) {
        self.window.until = self.window.until.min(until_ns);
        self.engine.end_window(self.window.until);
    }

    pub fn read(&mut self, chunk: &Chunk, sink: &mut dyn Sink) {
        for item in chunk.items() {
            let is_wanted = match &item {
                Item::Record(record) => self.is_wanted[record.stream].get(usize::from(record.id)) == Some(&true),
                Item::Gap(_) => true,
            };
            if is_wanted {
                self.engine.push(&item, sink);
            }
        }
        self.engine.advance(i64::MIN, sink);
        let is_own = chunk.last_ns().is_some_and(|ns| self.window.from <= ns && ns < self.window.until);
        for (stream, (totals, more)) in self.totals.iter_mut().zip(&chunk.totals).enumerate() {
            totals.events += if is_own { more.events } else { 0 };
            totals.first = totals.first.or(more.first);
            totals.last = totals.last.max(more.last);
            self.engine.set_totals(stream, totals.clone());
        }
    }

    /// Ends the engine. `damage` lists, for each stream, what could not be read.
    pub fn finish(&mut self, damage: &[Vec<Damage>], sink: &mut dyn Sink) {
        for (stream, (totals, damage)) in self.totals.iter().zip(damage).enumerate() {
            self.engine.set_totals(stream, Totals { damage: damage.clone(), ..totals.clone() });
        }
        self.engine.finish(sink);
    }

    /// Its figures, of `only_vm` if that is given.
    pub fn snapshot(&self, only_vm: Option<&str>) -> Result<Snapshot, SelectionError> {
        let mut snapshot = self.engine.snapshot()?;
        if let Some(name) = only_vm {
            snapshot.vms.retain(|vm| vm.name == name);
            snapshot.findings.keep_only(name);
            for vm in &mut snapshot.vms {
                vm.judged = Some(true);
            }
        }
        Ok(snapshot)
    }
}
