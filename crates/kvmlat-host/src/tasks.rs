//! Threads: where they may run, and at what priority.

use serde::{Deserialize, Serialize};

use crate::cpus::{as_list, parse_cpu_list};
use crate::paths;
use crate::root::Root;

const PF_KTHREAD: u64 = 0x0020_0000;
const PF_NO_SETAFFINITY: u64 = 0x0400_0000;
/// The unit of times in `stat` on x86 and arm64.
const TICKS_PER_SECOND: u64 = 100;
/// A thread that has run for more than this share of its life is not shown to sleep.
pub(super) const SLEEPS_UP_TO_PERCENT: u32 = 50;

/// A scheduling policy.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Policy {
    /// SCHED_OTHER, or another policy that shares the CPU fairly.
    Other,
    /// SCHED_FIFO.
    Fifo,
    /// SCHED_RR.
    RoundRobin,
    /// SCHED_DEADLINE.
    Deadline,
    /// It could not be read.
    #[default]
    #[serde(other)]
    Unknown,
}

impl Policy {
    /// Whether it runs ahead of all ordinary tasks.
    pub fn is_real_time(self) -> bool {
        matches!(self, Self::Fifo | Self::RoundRobin | Self::Deadline)
    }

    /// The policy with its priority: `SCHED_FIFO 50`.
    pub fn describe(self, priority: u32) -> String {
        match self {
            Self::Other => "SCHED_OTHER".into(),
            Self::Fifo => format!("SCHED_FIFO {priority}"),
            Self::RoundRobin => format!("SCHED_RR {priority}"),
            Self::Deadline => "SCHED_DEADLINE".into(),
            Self::Unknown => "unknown".into(),
        }
    }
}

/// One thread.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Task {
    /// Its process.
    pub pid: i32,
    /// Its own id.
    pub tid: i32,
    /// Its name.
    pub name: String,
    /// The CPUs that it may run on. Empty if that could not be read.
    #[serde(with = "as_list")]
    pub allowed_cpus: Vec<u32>,
    /// The CPU that it ran on last.
    pub last_cpu: Option<u32>,
    /// Its scheduling policy.
    pub policy: Policy,
    /// Its real-time priority from 1 to 99, or 0.
    pub priority: u32,
    /// Whether it is a kernel thread.
    pub kernel: bool,
    /// Whether the kernel refuses to change its CPUs.
    pub bound: bool,
    /// The CPUs of its cpuset, which `taskset` cannot leave. Empty if none is known.
    #[serde(with = "as_list", skip_serializing_if = "Vec::is_empty")]
    pub cpuset: Vec<u32>,
    /// The share of its life that it has run for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub busy_percent: Option<u32>,
    /// Whether it has spent time running a guest.
    #[serde(skip)]
    pub ran_guest: bool,
}

impl Task {
    /// The id that libvirt has given to this I/O thread of QEMU, if it is one.
    pub fn libvirt_io_thread(&self) -> Option<u32> {
        self.name.strip_prefix("IO iothread")?.parse().ok()
    }

    /// Whether its affinity has any of `cpus`.
    pub fn may_run_on(&self, cpus: &[u32]) -> bool {
        self.allowed_cpus.iter().any(|cpu| cpus.contains(cpu))
    }

    /// Whether its cpuset has none of `cpus`.
    pub fn is_barred_from(&self, cpus: &[u32]) -> bool {
        !self.cpuset.is_empty() && !self.cpuset.iter().any(|cpu| cpus.contains(cpu))
    }

    /// Whether it would starve ordinary tasks on any CPU that it is moved to.
    pub fn is_busy_real_time(&self) -> bool {
        self.policy.is_real_time() && self.busy_percent.is_some_and(|percent| percent > SLEEPS_UP_TO_PERCENT)
    }

    /// Whether it is the thread with which KVM rejoins the huge pages that it split against iTLB multihit.
    pub fn is_nx_recovery(&self) -> bool {
        self.name.starts_with("kvm-nx-lpage")
    }
}

/// Every thread that can be seen, by process and then by id.
pub(super) fn read_all(root: &Root) -> Vec<Task> {
    let uptime = root.text(paths::UPTIME).and_then(|text| text.split(' ').next()?.parse::<f64>().ok());
    let now = uptime.map(|seconds| (seconds * TICKS_PER_SECOND as f64) as u64);
    let read = |root, directory: &str, pid, tid| read(root, directory, pid, tid, now);
    let threads = |pid| match root.numbered(&format!("/proc/{pid}/task")) {
        // A copy may hold processes without their threads.
        tids if tids.is_empty() => Vec::from_iter(read(root, &format!("/proc/{pid}"), pid, pid)),
        tids => tids.into_iter().filter_map(|tid| read(root, &format!("/proc/{pid}/task/{tid}"), pid, tid)).collect(),
    };
    root.numbered("/proc").into_iter().flat_map(threads).collect()
}

/// The value of `key` in a `status` file.
pub(super) fn status_field<'a>(status: &'a str, key: &str) -> Option<&'a str> {
    status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':')).map(str::trim)
}

/// `now` is the time since boot, in ticks.
fn read(root: &Root, directory: &str, pid: i32, tid: i32, now: Option<u64>) -> Option<Task> {
    let file = |name| root.text(&format!("{directory}/{name}"));
    let stat = file("stat").unwrap_or_default();
    let status = file("status").unwrap_or_default();
    // The name may itself hold spaces and brackets.
    let parts = stat.split_once('(').and_then(|(_, rest)| rest.rsplit_once(')'));
    let fields: Vec<_> = parts.iter().flat_map(|(_, fields)| fields.split_whitespace()).collect();
    if fields.first() == Some(&"Z") {
        return None;
    }
    // Fields are numbered as in proc(5).
    let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
    let name =
        parts.map(|(name, _)| name).or(status_field(&status, "Name")).map(String::from).or_else(|| file("comm"))?;
    let flags = field(9).unwrap_or(0);
    let allowed = status_field(&status, "Cpus_allowed_list").and_then(|list| parse_cpu_list(list).ok());
    let busy_percent = || {
        let ran = field(14)?.saturating_add(field(15)?).max(field(43).unwrap_or(0));
        let age = now?.checked_sub(field(22)?)?;
        Some(ran.saturating_mul(100).checked_div(age)?.min(100) as u32)
    };
    Some(Task {
        pid,
        tid,
        name,
        allowed_cpus: allowed.unwrap_or_default(),
        last_cpu: field(39).and_then(|cpu| cpu.try_into().ok()),
        policy: match field(41) {
            Some(1) => Policy::Fifo,
            Some(2) => Policy::RoundRobin,
            Some(6) => Policy::Deadline,
            Some(_) => Policy::Other,
            None => Policy::Unknown,
        },
        priority: field(40).and_then(|priority| priority.try_into().ok()).unwrap_or(0),
        kernel: flags & PF_KTHREAD != 0
            || pid == 2 && field(4) == Some(0)
            || status_field(&status, "Kthread") == Some("1"),
        bound: flags & PF_NO_SETAFFINITY != 0,
        cpuset: Vec::new(),
        busy_percent: busy_percent(),
        ran_guest: field(43).is_some_and(|ticks| ticks > 0),
    })
}
