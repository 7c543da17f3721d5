//! Takes what the pipelines find: into the tallies, the saved spikes, and the figures of the parts that have ended.

use std::collections::BTreeMap;

use kvmlat_engine::{SelectionError, Snapshot};
use kvmlat_model::report::{Latency, Series, Spike};

use crate::directory::Writer;
use crate::keep::Keeper;
use crate::merge;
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

    /// The headline of a VM in the parts that have ended.
    fn headline_of(&self, name: &str) -> Option<Latency> {
        self.ended.as_ref()?.vms.iter().find(|vm| vm.name == name)?.headline().cloned()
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
                    Row::ThreadExit(pid) => tally.testers.exit(pid),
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

    fn part(&mut self, source: &Source, (from_ns, until_ns): (i64, i64), snapshot: Result<Snapshot, SelectionError>) {
        self.parts += 1;
        let (from_ns, until_ns) =
            (from_ns.saturating_sub(source.zero_ns).max(0), until_ns.saturating_sub(source.zero_ns));
        let is_own = |name: &&String| source.only_vm.as_ref().is_none_or(|only| only == *name);
        let formers: Vec<_> =
            self.tallies.keys().filter(is_own).map(|name| (name.clone(), self.headline_of(name))).collect();
        // A VM that was measured before, and is missing from these figures, was not measured in this part.
        let mut unmeasured: Vec<_> =
            formers.iter().filter(|(_, former)| former.is_some()).map(|(name, _)| name.clone()).collect();
        match snapshot {
            Ok(snapshot) => {
                unmeasured.retain(|name| snapshot.vms.iter().all(|vm| vm.name != *name));
                unmeasured.extend(merge::add(&mut self.ended, snapshot));
            }
            Err(error) => self.refusal = Some(error.to_string()),
        }
        for name in unmeasured {
            self.tally(&name).unwatched.unmeasured.add(from_ns, until_ns);
        }
        for (name, former) in formers {
            if let Some(headline) = self.headline_of(&name)
                && former.as_ref().is_none_or(|former| former.series != headline.series)
            {
                self.tally(&name).unwatched.begin_headline(&headline, former.as_ref(), from_ns);
            }
        }
    }
}
