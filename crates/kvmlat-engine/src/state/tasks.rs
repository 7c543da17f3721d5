//! One kernel's tasks: their names, their CPU time, and what they were in the middle of.

use std::collections::HashMap;

use kvmlat_model::report::TaskTime;
use rustc_hash::FxHashMap;

use super::activity::Job;
use crate::decode::{FAIR_PRIO, Name, Names, Task};
use crate::ids::Pid;

/// Tasks remembered. Past this, the half that used the least CPU time is forgotten.
const MAX_TASKS: usize = 65_536;
/// Tasks listed as the busiest.
const BUSIEST: usize = 10;

/// What a task was in the middle of when it lost its CPU.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Suspended {
    pub work: Job,
    /// PREEMPT_RT runs softirqs in tasks, which can be preempted.
    pub softirq: Name,
}

#[derive(Debug, Default)]
struct TaskRecord {
    /// The latest name: a task that calls `exec` is best known by what it became.
    name: Name,
    total_ns: i64,
    switches: u64,
    suspended: Suspended,
    is_real_time: bool,
    exited_at: Option<i64>,
    asleep_since: Option<i64>,
    sleeps: u64,
    asleep_ns: i64,
    longest_sleep_ns: i64,
}

/// How a task has used its CPU, in the whole trace.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Usage {
    pub pid: Pid,
    pub name: Name,
    pub running_ns: i64,
    /// Whether it had a real-time priority when it last left a CPU.
    pub is_real_time: bool,
    /// The sleeps that it has come back from.
    pub sleeps: u64,
    /// Their time, without the longest. That one is often a wait for the start.
    pub dozing_ns: i64,
}

#[derive(Debug, Default)]
pub(crate) struct Tasks(FxHashMap<Pid, TaskRecord>);

impl Tasks {
    /// Starts from the names that were saved with a trace, which scheduler events then correct.
    pub fn named(saved: &HashMap<i32, String>, names: &mut Names) -> Self {
        let mut saved: Vec<_> = saved.iter().collect();
        saved.sort();
        let record = |name| TaskRecord { name, ..TaskRecord::default() };
        Self(saved.into_iter().take(MAX_TASKS / 2).map(|(&pid, name)| (Pid(pid), record(names.intern(name)))).collect())
    }

    pub(super) fn rename(&mut self, pid: Pid, name: Name) {
        self.record(pid).name = name;
    }

    pub(super) fn add_time(&mut self, pid: Pid, ns: i64) {
        let record = self.record(pid);
        record.total_ns = record.total_ns.saturating_add(ns);
    }

    pub(super) fn switch_out(&mut self, task: Task, ran_ns: i64, suspended: Suspended) {
        let record = self.record(task.pid);
        record.name = task.name;
        record.total_ns = record.total_ns.saturating_add(ran_ns);
        record.is_real_time = task.prio < FAIR_PRIO;
        record.suspended = suspended;
    }

    pub(super) fn fall_asleep(&mut self, pid: Pid, ts: i64) {
        self.record(pid).asleep_since = Some(ts);
    }

    pub(super) fn exit(&mut self, pid: Pid, ts: i64) {
        self.record(pid).exited_at = Some(ts);
    }

    /// When the one of a guest's `pids` that ran longest has exited, if it has.
    pub fn exit_of_busiest(&self, pids: &[Pid]) -> Option<i64> {
        pids.iter().filter_map(|pid| self.0.get(pid)).max_by_key(|task| task.total_ns)?.exited_at
    }

    /// Gives what the task goes on with. `is_counted` says whether the user has asked about this instant.
    pub(super) fn switch_in(&mut self, task: Task, ts: i64, is_counted: bool) -> Suspended {
        let record = self.record(task.pid);
        record.name = task.name;
        record.exited_at = None;
        record.switches += u64::from(is_counted);
        if let Some(since) = record.asleep_since.take() {
            record.sleeps += 1;
            record.asleep_ns = record.asleep_ns.saturating_add(ts - since);
            record.longest_sleep_ns = record.longest_sleep_ns.max(ts - since);
        }
        std::mem::take(&mut record.suspended)
    }

    fn record(&mut self, pid: Pid) -> &mut TaskRecord {
        if self.0.len() >= MAX_TASKS {
            let mut ranks: Vec<_> = self.0.iter().map(|(&pid, task)| (task.total_ns, pid)).collect();
            let median = *ranks.select_nth_unstable(MAX_TASKS / 2).1;
            self.0.retain(|&pid, task| (task.total_ns, pid) >= median);
        }
        self.0.entry(pid).or_default()
    }

    pub fn name(&self, pid: Pid) -> Name {
        match pid {
            Pid::IDLE => Name::IDLE,
            _ => self.0.get(&pid).map_or(Name::NONE, |task| task.name).or(Name::UNNAMED_TASK),
        }
    }

    /// In no particular order. The time since a task's latest switch is not in it.
    pub(super) fn usage(&self) -> impl Iterator<Item = Usage> {
        self.0.iter().filter(|(pid, _)| pid.is_task()).map(|(&pid, task)| Usage {
            pid,
            name: self.name(pid),
            running_ns: task.total_ns,
            is_real_time: task.is_real_time,
            sleeps: task.sleeps,
            dozing_ns: task.asleep_ns - task.longest_sleep_ns,
        })
    }

    pub fn busiest(&self, names: &Names) -> Vec<TaskTime> {
        let mut busy: Vec<_> = self.0.iter().filter(|(pid, task)| pid.is_task() && task.total_ns > 0).collect();
        busy.sort_by_key(|(pid, task)| (-task.total_ns, **pid));
        let time = |(&pid, task): (&Pid, &TaskRecord)| TaskTime {
            name: names.text(self.name(pid)).into(),
            pid: pid.0,
            total_ns: task.total_ns,
            switches: task.switches,
        };
        busy.into_iter().take(BUSIEST).map(time).collect()
    }
}
