//! Notices the threads that can change a headline, at a small part of an engine's cost.

use kvmlat_model::report::Role;
use rustc_hash::FxHashSet;
use tracedat::Record;

use crate::decode::{CoKernel, Decoder, EventKind, Leaves, Names, Recorded};
use crate::ids::Pid;
use crate::setup::Setup;

/// Reads only the guests' switches, and looks for new threads of a tester or of the named task.
pub struct Lookout {
    /// By stream. The host's has none.
    decoders: Vec<Option<Decoder>>,
    names: Names,
    task: Option<String>,
    /// Those threads that have run and have not exited, each with its stream.
    known: FxHashSet<(usize, Pid)>,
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
        Self { decoders, names, task: setup.options.task.clone(), known: FxHashSet::default() }
    }

    /// Takes the next record, and gives whether such a thread shows itself there for the first time.
    #[inline]
    pub fn sees_new_thread(&mut self, record: &Record<'_>) -> bool {
        let is_switch = self.decoders[record.stream].as_ref().is_some_and(|decoder| decoder.is_switch(record.id));
        is_switch && self.switch(record)
    }

    fn switch(&mut self, record: &Record<'_>) -> bool {
        let Self { decoders, names, task, known } = self;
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
            if is_tester || task.as_deref().is_some_and(|task| names.is_task(thread.name, task)) {
                is_new |= known.insert((record.stream, thread.pid));
            }
        }
        is_new
    }
}
