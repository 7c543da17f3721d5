//! The exits of one VM, by reason and by what they touched.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use kvmlat_model::cause::Label;
use kvmlat_model::report::{Exit, ExitDetail, LongExit, Polling};

use crate::decode::{ExitId, ExitTable, Names};
use crate::ids::CpuId;
use crate::state::ClosedExit;
use crate::stats::Distribution;

/// Details listed per reason.
const DETAILS: usize = 8;

#[derive(Debug, Clone)]
struct Counted {
    id: ExitId,
    count: u64,
    lengths: Distribution,
    polling: Polling,
}

#[derive(Debug, Default)]
pub(crate) struct ExitTally {
    by_id: Vec<Option<Box<Counted>>>,
    /// The longest exits that were not idle, longest first, and the earlier of equals. Each has its guest CPU.
    longest: BTreeMap<(Reverse<i64>, u64), (CpuId, ClosedExit)>,
    /// How many have ever been among those.
    ranked: u64,
    /// The length that an exit must exceed to join them.
    floor_ns: i64,
}

impl ExitTally {
    /// `top` is how many of the longest exits to keep.
    #[inline]
    pub fn add(&mut self, exit: ClosedExit, vcpu: CpuId, table: &ExitTable, top: usize) {
        let index = exit.id.index();
        if index >= self.by_id.len() {
            self.by_id.resize(index + 1, None);
        }
        let new = || {
            Box::new(Counted { id: exit.id, count: 0, lengths: Distribution::coarse(), polling: Polling::default() })
        };
        let counted = self.by_id[index].get_or_insert_with(new);
        counted.count += 1;
        let Some(length) = exit.end.map(|end| end - exit.start) else { return };
        counted.lengths.add(length);
        counted.polling.halts += u64::from(exit.left_cpu.is_none());
        counted.polling.total_ns =
            counted.polling.total_ns.saturating_add(exit.left_cpu.map_or(length, |left| left - exit.start));
        if length > self.floor_ns && !table.get(exit.id).is_idle() {
            self.rank(length, vcpu, exit, top);
        }
    }

    fn rank(&mut self, length: i64, vcpu: CpuId, exit: ClosedExit, top: usize) {
        self.ranked += 1;
        self.longest.insert((Reverse(length), self.ranked), (vcpu, exit));
        if self.longest.len() > top {
            self.longest.pop_last();
        }
        if self.longest.len() == top {
            self.floor_ns = self.longest.last_key_value().map_or(i64::MAX, |((shortest, _), _)| shortest.0);
        }
    }

    pub fn count(&self) -> u64 {
        self.by_id.iter().flatten().map(|counted| counted.count).sum()
    }

    /// `shows_polling` says whether the trace tells polling from sleeping.
    pub fn report(&self, table: &ExitTable, shows_polling: bool, names: &Names) -> Vec<Exit> {
        let mut reasons: BTreeMap<_, Vec<&Counted>> = BTreeMap::new();
        for counted in self.by_id.iter().flatten() {
            let kind = table.get(counted.id);
            reasons.entry((names.text(kind.reason), kind.is_idle())).or_default().push(counted);
        }
        let mut exits: Vec<_> = reasons
            .into_iter()
            .map(|((reason, idle), mut members)| {
                members.sort_by_key(|counted| (Reverse(counted.count), counted.id));
                let mut lengths = Distribution::coarse();
                members.iter().for_each(|counted| lengths.merge(&counted.lengths));
                let all = figures(Label::default(), members.iter().map(|counted| counted.count).sum(), &lengths);
                let detail = |counted: &&Counted| {
                    Some(figures(names.detail(table.get(counted.id).detail)?, counted.count, &counted.lengths))
                };
                let polling = Polling {
                    halts: members.iter().map(|counted| counted.polling.halts).sum(),
                    total_ns: members.iter().map(|counted| counted.polling.total_ns).fold(0, i64::saturating_add),
                };
                Exit {
                    reason: reason.into(),
                    meaning: table.get(members[0].id).meaning.map(String::from),
                    idle,
                    polling: (idle && shows_polling && lengths.count > 0).then_some(polling),
                    count: all.count,
                    timed: lengths.count,
                    total_ns: all.total_ns,
                    mean_ns: all.mean_ns,
                    p99_ns: all.p99_ns,
                    max_ns: all.max_ns,
                    histogram: all.histogram,
                    details: members.iter().filter_map(detail).take(DETAILS).collect(),
                }
            })
            .collect();
        exits.sort_by_key(|exit| Reverse(exit.count));
        exits
    }

    pub fn longest(&self, table: &ExitTable, names: &Names) -> Vec<LongExit> {
        let long = |(&(Reverse(duration_ns), _), &(vcpu, exit)): (&(Reverse<i64>, u64), &(CpuId, ClosedExit))| {
            let kind = table.get(exit.id);
            LongExit {
                start_ns: exit.start,
                duration_ns,
                vcpu: vcpu.0,
                reason: names.text(kind.reason).into(),
                detail: names.detail(kind.detail),
                fault: exit.fault,
            }
        };
        self.longest.iter().map(long).collect()
    }
}

fn figures(detail: Label, count: u64, lengths: &Distribution) -> ExitDetail {
    let known = |ns| (lengths.count > 0).then_some(ns);
    ExitDetail {
        detail,
        count,
        total_ns: known(lengths.total()),
        mean_ns: known(lengths.mean()),
        p99_ns: known(lengths.percentile(0.99)),
        max_ns: known(lengths.max),
        histogram: lengths.bins(0),
    }
}
