//! Takes what the pipelines find: into the tallies, the saved spikes, and the figures of the parts that have ended.

use std::collections::BTreeMap;

use kvmlat_engine::{SelectionError, Snapshot};
use kvmlat_model::report::{Series, Spike};

use crate::directory::Writer;
use crate::keep::Keeper;
use crate::merge::{self, Break};
use crate::pipeline::{History, Output, Row, Source};
use crate::status::{Audience, SpikeNotice};
use crate::tally::VmTally;

pub struct Ledger<'a> {
    pub audience: &'a mut dyn Audience,
    /// Absent if nothing is saved.
    pub writer: Option<Writer>,
    pub keeper: Keeper,
    /// By the VM's name.
    pub tallies: BTreeMap<String, VmTally>,
    /// The figures of the parts that have ended, and how many those are.
    pub ended: Option<Snapshot>,
    pub parts: usize,
    /// When the run began, in milliseconds since 1970.
    pub started_unix_ms: Option<u64>,
    /// Why the latest part had no figures.
    pub refusal: Option<String>,
    /// Whether the latest spike could not be saved. The user hears of that once.
    is_failing: bool,
}

impl<'a> Ledger<'a> {
    pub fn new(audience: &'a mut dyn Audience, writer: Option<Writer>) -> Self {
        Self {
            audience,
            writer,
            keeper: Keeper::default(),
            tallies: BTreeMap::new(),
            ended: None,
            parts: 0,
            started_unix_ms: None,
            refusal: None,
            is_failing: false,
        }
    }

    pub fn tally(&mut self, vm: &str) -> &mut VmTally {
        self.tallies.entry(vm.into()).or_default()
    }

    fn spike(&mut self, vm: &str, series: Series, spike: Spike, source: &Source, history: &History) {
        let tally = self.tally(vm);
        tally.spike(&spike);

        let spacing_ns = tally.spacing_ns(spike.vcpu);
        let elapsed_ns = spike.due_ns.saturating_sub(source.zero_ns).max(0);
        let unix_ms = self.started_unix_ms.map(|ms| ms + elapsed_ns as u64 / 1_000_000);
        let mut notice = SpikeNotice { vm: vm.into(), series, elapsed_ns, unix_ms, kept: None, spike };
        if let Some(writer) = &self.writer {
            match self.keeper.offer(&notice, spacing_ns, (source, history), writer) {
                Ok(kept) => {
                    self.is_failing &= kept.is_none();
                    notice.kept = kept;
                }
                Err(_) if self.is_failing => {}
                Err(error) => {
                    self.is_failing = true;
                    self.audience.tell(&format!(
                        "cannot save a spike: {error}. Spikes still count, and are saved again when that works"
                    ));
                }
            }
        }
        self.audience.spike(&notice);
    }
}

impl Output for Ledger<'_> {
    fn rows(&mut self, source: &Source, history: &History, names: &[String], rows: &mut Vec<(usize, Row)>) {
        for (index, name) in names.iter().enumerate() {
            if source.only_vm.as_ref().is_some_and(|only| only != name) || rows.iter().all(|(vm, _)| *vm != index) {
                continue;
            }
            let tally = self.tally(name);
            let mut spikes = Vec::new();
            for (_, row) in rows.extract_if(.., |(vm, _)| *vm == index) {
                match row {
                    Row::Tick(tick) => {
                        tally.tick(&tick, tick.due_ns.saturating_sub(source.zero_ns), source.setup.options.threshold())
                    }
                    Row::ThreadExit { pid, was_periodic } => tally.testers.exit(pid, was_periodic),
                    Row::Spike(spike) => spikes.push((tally.headline, *spike)),
                    // A series that the user has named stands alone.
                    Row::Stall(_) if source.setup.options.series.is_some() => {}
                    Row::Stall(stall) => tally.stalls.add(*stall),
                }
            }
            spikes.extend(tally.stalls.take_ready().into_iter().map(|stall| (Series::Stall, stall)));
            spikes.sort_by_key(|(_, spike)| spike.due_ns);
            for (series, spike) in spikes {
                self.spike(name, series, spike, source, history);
            }
        }
        rows.clear();
    }

    fn part(&mut self, source: &Source, span: (i64, i64), snapshot: Result<Snapshot, SelectionError>) {
        self.parts += 1;
        let has_headline = |name: &&String| {
            self.ended.iter().flat_map(|ended| &ended.vms).any(|vm| vm.name == **name && vm.headline().is_some())
        };
        let is_own = |name: &&String| source.only_vm.as_ref().is_none_or(|only| only == *name);
        // A VM that was measured before, and is missing from these figures, was not measured in this part.
        let measured_before = self.tallies.keys().filter(is_own).filter(has_headline);
        let mut breaks: Vec<_> = measured_before.map(|name| (name.clone(), Break::Unmeasured)).collect();
        match snapshot {
            Ok(snapshot) => {
                breaks.retain(|(name, _)| snapshot.vms.iter().all(|vm| vm.name != *name));
                breaks.extend(merge::add(&mut self.ended, snapshot));
            }
            Err(error) => self.refusal = Some(error.to_string()),
        }
        for (name, broken) in breaks {
            self.tally(&name).unwatched.add(&broken, source.in_run(span));
        }
    }
}
