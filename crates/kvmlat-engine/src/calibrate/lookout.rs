//! Notices the threads that can change a headline, at a small part of an engine's cost.

use kvmlat_model::report::Role;
use rustc_hash::FxHashMap;
use tracedat::Record;

use super::calibration::Calibration;
use crate::decode::{CoKernel, Decoder, EventKind, Leaves, Names, Recorded};
use crate::ids::Pid;
use crate::setup::Setup;

/// Reads only the guests' switches, and looks for new threads of a tester or of the named task.
pub struct Lookout {
    /// By stream. The host's has none.
    decoders: Vec<Option<Decoder>>,
    names: Names,
    task: Option<String>,
    /// Whether the user has chosen a series in which no thread has a say.
    is_series_of_vcpus: bool,
    /// The stream of the first guest.
    first_guest: usize,
    /// Those threads that have run and have not exited, each with its stream, and whether it is the named task's.
    known: FxHashMap<(usize, Pid), bool>,
}

impl Lookout {
    /// A lookout that knows no thread yet.
    pub fn new(setup: &Setup) -> Self {
        let mut names = Names::new();
        let mut decoders: Vec<_> = setup.host.iter().map(|_| None).collect();
        for guest in &setup.guests {
            let recorded = Recorded::new(guest.headers.clone(), &[]);
            decoders.push(Some(Decoder::new(guest.headers.clone(), &recorded, Role::Guest, &mut names)));
        }
        Self {
            decoders,
            names,
            task: setup.options.task.clone(),
            is_series_of_vcpus: setup.options.series().is_some_and(|series| !series.facts().has_threads),
            first_guest: usize::from(setup.host.is_some()),
            known: FxHashMap::default(),
        }
    }

    /// Whether a thread that it knows has yet to take over the headline in `calibration`.
    ///
    /// A control task can wait for minutes before it starts its loop. No switch shows that start, so a lookout misses it.
    pub fn knows_waiting_thread(&self, calibration: &Calibration) -> bool {
        if self.is_series_of_vcpus {
            return false;
        }
        calibration.vms.values().zip(self.first_guest..).any(|(vm, stream)| {
            let of_guest = || self.known.iter().filter(move |((own, _), _)| *own == stream);
            // The named task leads before any tester.
            let has_named = of_guest().any(|(_, &is_named)| is_named);
            let leading = of_guest().filter(|&(_, &is_named)| is_named == has_named);
            let pids: Vec<_> = leading.map(|(&(_, pid), _)| pid).collect();
            !pids.is_empty() && !pids.iter().any(|&pid| vm.headline.follows(pid, has_named))
        })
    }

    /// Takes the next record, and gives whether such a thread shows itself there for the first time.
    #[inline]
    pub fn sees_new_thread(&mut self, record: &Record<'_>) -> bool {
        let is_switch = self.decoders[record.stream].as_ref().is_some_and(|decoder| decoder.is_switch(record.id));
        is_switch && self.switch(record)
    }

    fn switch(&mut self, record: &Record<'_>) -> bool {
        let Self { decoders, names, task, known, .. } = self;
        let decoded = decoders[record.stream].as_mut().and_then(|decoder| decoder.decode(record, names));
        // A thread can take its name while it runs, and then shows that as it leaves.
        let threads = match decoded.map(|(event, _)| event.kind) {
            Some(EventKind::Switch { prev, state: Leaves::Dead, next }) => {
                known.remove(&(record.stream, prev.pid));
                [None, Some(next)]
            }
            Some(EventKind::Switch { prev, next, .. }) => [Some(prev), Some(next)],
            Some(EventKind::CoKernel(CoKernel::Switch { next, .. })) => [None, Some(next)],
            _ => return false,
        };
        let mut is_new = false;
        for thread in threads.into_iter().flatten().filter(|thread| thread.pid.is_task()) {
            let is_tester = names.tester(thread.name).is_some() || names.is_spinning_tester(thread.name);
            let is_named = task.as_deref().is_some_and(|task| names.is_task(thread.name, task));
            if is_tester || is_named {
                is_new |= known.insert((record.stream, thread.pid), is_named) != Some(is_named);
            }
        }
        is_new
    }
}
