//! Follows the threads of a guest that never sleep, such as a poll loop's. The `stall` series is then theirs.

use super::delay::{Detection, Spinning};
use crate::decode::{Event, EventKind, FAIR_PRIO, Leaves, Name};
use crate::ids::{CpuId, Pid, Table};
use crate::state::{Kernel, Layer};

#[derive(Debug, Clone, Copy)]
struct Resident {
    pid: Pid,
    state: Spinning,
}

#[derive(Debug, Default)]
pub(super) struct Spinners {
    pids: Vec<Pid>,
    are_real_time: bool,
    by_cpu: Table<CpuId, Option<Resident>>,
}

impl Spinners {
    /// Gives whether the threads are others than before.
    pub fn follow(&mut self, pids: &[Pid], are_real_time: bool) -> bool {
        let is_new = self.pids != pids;
        if is_new {
            *self = Self { pids: pids.to_vec(), are_real_time, by_cpu: Table::default() };
        }
        is_new
    }

    #[inline]
    pub fn apply(&mut self, event: &Event, kernel: &Kernel, found: &mut Vec<(CpuId, Detection)>) {
        if self.pids.is_empty() {
            return;
        }
        let activity = kernel.cpu(event.cpu).activity();
        let logging = kernel.logging();
        // Nothing will show when such an interrupt has ended.
        let is_endless = activity.name == Name::LOCAL_TIMER && !logging.has_timer_irqs && !logging.has_timer_ends;
        let runs_task = activity.layer == Layer::Task || is_endless;
        let mut report = |cpu, state| found.push((cpu, Detection::Spinner { state, since: event.ts }));

        let before = *self.by_cpu.slot(event.cpu);
        let now = if self.pids.contains(&activity.pid) {
            Some(Resident { pid: activity.pid, state: if runs_task { Spinning::Running } else { Spinning::Displaced } })
        } else {
            let has_left = |resident: &Resident| match event.kind {
                EventKind::Switch { prev, state, .. } if prev.pid == resident.pid => {
                    // A real-time loop has not begun while its thread still has an ordinary priority.
                    let is_starting = self.are_real_time && prev.prio >= FAIR_PRIO;
                    is_starting || matches!(state, Leaves::Asleep | Leaves::Dead)
                }
                _ => false,
            };
            before
                .filter(|resident| !has_left(resident))
                .map(|resident| Resident { state: Spinning::Displaced, ..resident })
        };
        self.by_cpu[event.cpu] = now;
        let state = |resident: Option<Resident>| resident.map_or(Spinning::Absent, |resident| resident.state);
        if state(now) != state(before) {
            report(event.cpu, state(now));
        }

        let Some(arrived) = now.filter(|now| before.is_none_or(|before| before.pid != now.pid)) else { return };
        for (cpu, resident) in self.by_cpu.iter_mut().filter(|(cpu, _)| *cpu != event.cpu) {
            if resident.take_if(|resident| resident.pid == arrived.pid).is_some() {
                report(cpu, Spinning::Absent);
            }
        }
    }

    /// A thread that is displaced where the trace ends was so until then.
    pub fn finish(&self, kernel: &Kernel, found: &mut Vec<(CpuId, Detection)>) {
        for (cpu, resident) in self.by_cpu.iter() {
            let Some(resident) = resident.filter(|resident| resident.state == Spinning::Displaced) else { continue };
            let on_cpu = kernel.cpu(cpu);
            let is_in_interrupt = on_cpu.pid() == Some(resident.pid);
            let since = on_cpu.last_ts().filter(|_| is_in_interrupt).unwrap_or(kernel.now());
            found.push((cpu, Detection::Spinner { state: Spinning::Running, since }));
        }
    }
}
