//! The pictures of one VM's spikes. Each is made as soon as its story is known, which is many times larger.

use std::collections::HashMap;
use std::rc::Rc;

use kvmlat_model::cause::Kind;
use kvmlat_model::report::{Part, Series, Spike, SpikeKey, Vm};
use kvmlat_model::story::Story;

use crate::present::chart::PageTimeline;
use crate::present::document::{LargestPart, SpikePicture};
use crate::present::table::{Table, row};
use crate::present::words::{advice_for, main_detail, owner};
use crate::present::{series, steps};

/// By the series of a spike's list, and the spike.
#[derive(Default)]
pub struct Pictures(HashMap<(Series, SpikeKey), Rc<SpikePicture>>);

impl Pictures {
    /// Draws the story of one of the worst spikes of `vm`, or of one of the longest stalls beside them.
    pub fn add(&mut self, vm: &Vm, story: &Story) {
        let key = story.spike.key();
        let stalls = vm.stalls.iter().map(|stalls| (Series::Stall, &stalls.spikes));
        for (series, spikes) in stalls.chain([(series::of(vm), &vm.spikes)]) {
            if spikes.iter().any(|spike| spike.key() == key) {
                self.0.insert((series, key), Rc::new(picture(vm, series, story)));
            }
        }
    }

    pub(super) fn of(&self, series: Series, spike: &Spike) -> Option<Rc<SpikePicture>> {
        self.0.get(&(series, spike.key())).cloned()
    }
}

fn picture(vm: &Vm, series: Series, story: &Story) -> SpikePicture {
    let largest = series::largest_loss(&story.spike);
    let advice = largest.and_then(|part| advice_for(vm, part));
    let steps = steps::rows(story).into_iter().map(|[at, length, stage, _, what]| row([what, at, length, stage]));
    SpikePicture {
        latency_ns: story.spike.latency_ns,
        due_ns: story.spike.due_ns,
        vcpu: story.spike.vcpu,
        largest: largest.map(|part| LargestPart { kind: part.kind, owner: owner(part), brief: brief(part) }),
        timeline: PageTimeline::of(series, story),
        steps: Table::new(&["Step", ">At", ">For", "Stage"], steps),
        remedy: advice.map(|advice| (advice.title.clone(), advice.change.clone())),
    }
}

/// A part's owner with the telling words first, for a narrow column.
fn brief(part: &Part) -> String {
    match (part.kind, main_detail(part.detail.as_ref(), &part.splits, part.ns)) {
        (Kind::HostTask | Kind::GuestTask, Some(work)) => format!("{work} in {}", part.name),
        (Kind::HostTask | Kind::GuestTask | Kind::Guest, _) => owner(part),
        (Kind::Unknown, _) => format!("unknown: {}", part.name),
        (Kind::HaltWakeup, None) => format!("late wake from {}", part.name),
        (_, Some(detail)) => format!("{}, {detail}", part.name),
        (_, None) => part.name.to_string(),
    }
}
