//! One trace as the engine reads it, whether it is the host's or a guest's.

use kvmlat_model::report::Role;
use tracedat::{Gap, GapCause, Meta, Totals};

use super::recent_events::RecentEvents;
use crate::decode::{Decoder, Event, EventKind, Names, Recorded, TIME_LIMIT};
use crate::ids::{CpuId, Table};
use crate::interval::Interval;
use crate::setup::Input;
use crate::state::{Kernel, KernelLogging, Losses, Tasks};

/// The events that a file says it has lost.
#[derive(Debug, Default)]
pub(crate) struct Overruns {
    /// Losses between a CPU's events.
    pub by_cpu: Table<CpuId, Losses>,
    /// If a CPU's oldest events were overwritten, as in any flight recording: from when all CPUs are whole.
    pub overwritten_until: Option<i64>,
    /// Lost events, as far as they were counted.
    pub events: u64,
}

pub(crate) struct Trace {
    pub input: Input,
    pub role: Role,
    /// What the driver has met in it, also among the events that the engine has no use for.
    pub totals: Totals,
    overruns: Overruns,
    recent: RecentEvents,
    recorded: Recorded,
}

impl Trace {
    /// `off` lists the formats whose events are known to have been off.
    pub(super) fn new(input: &Input, role: Role, off: &[u16]) -> Self {
        Self {
            recorded: Recorded::new(input.headers.clone(), off),
            input: input.clone(),
            role,
            totals: Totals::default(),
            overruns: Overruns::default(),
            recent: RecentEvents::new(),
        }
    }

    /// A tracker for its kernel, which has seen no event yet.
    pub(super) fn new_kernel(&self, names: &mut Names) -> Kernel {
        let headers = &*self.input.headers;
        Kernel::new(
            self.role,
            KernelLogging::of(headers, self.recorded()),
            Tasks::named(headers.task_names(), names),
            self.window(),
        )
    }

    pub fn name(&self) -> String {
        self.input.headers.name()
    }

    pub fn meta(&self) -> &Meta {
        self.input.headers.meta()
    }

    #[inline]
    pub fn is_timed(&self) -> bool {
        self.input.timing.is_timed()
    }

    /// The time that the user has asked about.
    #[inline]
    pub fn window(&self) -> Interval {
        self.input.window
    }

    pub fn recorded(&self) -> &Recorded {
        &self.recorded
    }

    pub fn overruns(&self) -> &Overruns {
        &self.overruns
    }

    pub fn recent(&self) -> &RecentEvents {
        &self.recent
    }

    /// Its first and last instant.
    pub fn span(&self) -> Option<(i64, i64)> {
        self.totals.first.zip(self.totals.last)
    }

    /// The same, if they are times.
    pub fn timed_span(&self) -> Option<(i64, i64)> {
        if self.is_timed() { self.span() } else { None }
    }

    /// A decoder for its records, which has seen none yet.
    pub(super) fn new_decoder(&self, names: &mut Names) -> Decoder {
        Decoder::new(self.input.headers.clone(), &self.recorded, self.role, names)
    }

    /// Counts an event whose format has this `id`, and gives whether it is of any use.
    #[inline]
    pub(super) fn count(&mut self, id: u16, event: &Event) -> bool {
        if self.recent.is_sampling() && self.input.window.contains(event.ts) {
            self.recent.note(event.cpu, event.ts);
        }
        self.recorded.count(id);
        !matches!(event.kind, EventKind::Unused)
    }

    /// Notes a gap, and gives the stretch that it covers.
    pub(super) fn gap(&mut self, gap: &Gap, now: i64) -> (i64, i64) {
        let from = gap.from.map_or(-TIME_LIMIT, |from| from.clamp(-TIME_LIMIT, TIME_LIMIT)).max(now);
        let until = gap.until.map_or(TIME_LIMIT, |until| until.clamp(from, TIME_LIMIT));
        if let GapCause::Lost(events) = gap.cause {
            let overruns = &mut self.overruns;
            overruns.events = overruns.events.saturating_add(events.unwrap_or(0));
            if gap.from.is_none() {
                overruns.overwritten_until = overruns.overwritten_until.max(Some(until));
            } else {
                let losses = overruns.by_cpu.slot(CpuId(gap.cpu));
                losses.add(from, if gap.until.is_some() { until } else { from }, self.input.window);
                losses.reach(from, until, self.input.window);
            }
        }
        (from, until)
    }
}
