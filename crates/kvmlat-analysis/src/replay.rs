//! The sinks behind a second reading of a recording.

use std::collections::HashMap;

use kvmlat_engine::Placement;
use kvmlat_model::report::{Spike, SpikeKey};
use kvmlat_model::rows::{ExitRow, LeftOut, Sink, TickRow};
use kvmlat_model::story::{Span, Story, Track};

/// Passes rows on with what only the finished report knows: the place of each VM, and the edges of the recording.
/// The rows of a VM that the report does not list are dropped.
pub(crate) struct AsReported<'a> {
    pub sink: &'a mut dyn Sink,
    pub placements: &'a [Option<Placement>],
}

impl AsReported<'_> {
    fn placement(&self, vm: usize) -> Option<Placement> {
        *self.placements.get(vm)?
    }

    fn place(&self, vm: usize) -> Option<usize> {
        Some(self.placement(vm)?.place)
    }

    fn placed<'r>(&self, tick: &TickRow<'r>) -> Option<TickRow<'r>> {
        Some(TickRow { vm: self.place(tick.vm)?, ..*tick })
    }
}

impl Sink for AsReported<'_> {
    fn tick(&mut self, tick: &TickRow<'_>) {
        if let Some(tick) = self.placed(tick) {
            self.sink.tick(&tick);
        }
    }

    fn stall_beside(&mut self, stall: &TickRow<'_>) {
        if let Some(stall) = self.placed(stall) {
            self.sink.stall_beside(&stall);
        }
    }

    fn unmeasurable(&mut self, tick: &TickRow<'_>) {
        if let Some(tick) = self.placed(tick) {
            self.sink.unmeasurable(&tick);
        }
    }

    fn left_out(&mut self, tick: &TickRow<'_>, why: LeftOut) {
        if let Some(tick) = self.placed(tick) {
            self.sink.left_out(&tick, why);
        }
    }

    fn thread_exit(&mut self, vm: usize, pid: i32, ts_ns: i64, was_periodic: bool) {
        if let Some(vm) = self.place(vm) {
            self.sink.thread_exit(vm, pid, ts_ns, was_periodic);
        }
    }

    fn wants_spikes(&self) -> bool {
        self.sink.wants_spikes()
    }

    fn spike(&mut self, vm: usize, spike: &Spike) {
        if let Some(Placement { place, span }) = self.placement(vm) {
            let mut spike = spike.clone();
            spike.mark_edge(span);
            self.sink.spike(place, &spike);
        }
    }

    fn wants_story(&self, tick: &TickRow<'_>) -> bool {
        self.placed(tick).is_some_and(|tick| self.sink.wants_story(&tick))
    }

    fn story(&mut self, vm: usize, mut story: Story) {
        let Some(Placement { place, span }) = self.placement(vm) else { return };
        story.spike.mark_edge(span);
        for lane in &mut story.lanes {
            lane.track = lane.track.renumbered(|vm| self.place(vm)).unwrap_or(lane.track);
        }
        self.sink.story(place, story);
    }

    fn exit(&mut self, exit: &ExitRow<'_>) {
        if let Some(vm) = self.place(exit.vm) {
            self.sink.exit(&ExitRow { vm, ..*exit });
        }
    }

    fn wants_spans(&self) -> bool {
        self.sink.wants_spans()
    }

    fn span(&mut self, track: Track, span: &Span) {
        if let Some(track) = track.renumbered(|vm| self.place(vm)) {
            self.sink.span(track, span);
        }
    }

    fn is_done(&self) -> bool {
        self.sink.is_done()
    }
}

/// Hands out the story of each of some spikes of one VM, as soon as it is known.
pub(crate) struct Stories<'a> {
    vm: usize,
    /// The spikes whose stories have yet to come.
    missing: HashMap<SpikeKey, &'a Spike>,
    take: &'a mut dyn FnMut(Story),
}

impl<'a> Stories<'a> {
    pub fn new(vm: usize, wanted: impl Iterator<Item = &'a Spike>, take: &'a mut dyn FnMut(Story)) -> Self {
        Self { vm, missing: wanted.map(|spike| (spike.key(), spike)).collect(), take }
    }
}

impl Sink for Stories<'_> {
    fn wants_spikes(&self) -> bool {
        false
    }

    fn wants_story(&self, tick: &TickRow<'_>) -> bool {
        let key = (tick.due_ns, tick.latency_ns, tick.vcpu, tick.task.map(|(_, pid)| pid));
        tick.vm == self.vm && self.missing.contains_key(&key)
    }

    fn story(&mut self, _vm: usize, mut story: Story) {
        if let Some(spike) = self.missing.remove(&story.spike.key()) {
            story.spike.at_edge = spike.at_edge;
            (self.take)(story);
        }
    }

    fn is_done(&self) -> bool {
        self.missing.is_empty()
    }
}
