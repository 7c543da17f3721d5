//! One value on the host. The same type sets a new value, and holds the old one in the journal.

use kvmlat_host::{Policy, format_cpu_list};
use serde::{Deserialize, Serialize};

/// One thread. Its start tells it from a later thread with its id.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Thread {
    /// Its process.
    pub pid: i32,
    /// Its own id.
    pub tid: i32,
    /// When it started, in the kernel's ticks since boot.
    pub started: u64,
    /// Its name. A kworker's changes with its work, so it is cut to the part that stays.
    pub name: String,
}

/// A value, and what has it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "each variant's line names its fields")]
pub enum Edit {
    /// The file at `path` under `/proc` or `/sys` holds `value`.
    File { path: String, value: String },
    /// The thread may run on `cpus`.
    Affinity { thread: Thread, cpus: Vec<u32> },
    /// The same through libvirt. `virsh` has the arguments that come before the CPUs.
    LibvirtPin { thread: Thread, virsh: Vec<String>, cpus: Vec<u32> },
    /// The thread has this policy and priority.
    Priority { thread: Thread, policy: Policy, priority: u32 },
    /// The systemd service of this name runs, or does not.
    Service { name: String, runs: bool },
}

impl Edit {
    /// The thread that it is about, if any.
    pub fn thread(&self) -> Option<&Thread> {
        match self {
            Self::Affinity { thread, .. } | Self::LibvirtPin { thread, .. } | Self::Priority { thread, .. } => {
                Some(thread)
            }
            Self::File { .. } | Self::Service { .. } => None,
        }
    }

    /// Whether both set the same thing, perhaps to different values.
    pub(crate) fn has_target_of(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File { path, .. }, Self::File { path: other, .. }) => path == other,
            (Self::Service { name, .. }, Self::Service { name: other, .. }) => name == other,
            _ => std::mem::discriminant(self) == std::mem::discriminant(other) && self.thread() == other.thread(),
        }
    }

    /// The program that makes it, with its arguments. For a file, that is what goes before the `>`.
    pub(crate) fn words(&self) -> Vec<String> {
        let owned = |words: &[&str]| words.iter().map(|&word| word.to_owned()).collect::<Vec<_>>();
        match self {
            Self::File { value, .. } => owned(&["echo", value]),
            Self::Affinity { thread, cpus } => {
                owned(&["taskset", "-pc", &format_cpu_list(cpus), &thread.tid.to_string()])
            }
            Self::LibvirtPin { virsh, cpus, .. } => {
                [owned(&["virsh"]), virsh.clone(), owned(&["--cpulist", &format_cpu_list(cpus), "--live"])].concat()
            }
            Self::Priority { thread, policy, priority } => {
                let flag = match policy {
                    Policy::Fifo => "-f",
                    Policy::RoundRobin => "-r",
                    _ => "-o",
                };
                owned(&["chrt", flag, "-p", &priority.to_string(), &thread.tid.to_string()])
            }
            Self::Service { name, runs } => owned(&["systemctl", if *runs { "start" } else { "stop" }, name]),
        }
    }

    /// What a user would type to make it.
    pub fn command(&self) -> String {
        let is_plain = |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || "/,-_.".contains(c));
        let quoted = |word: &str| match is_plain(word) {
            true => word.to_owned(),
            false => shlex::try_quote(word).unwrap_or_default().into_owned(),
        };
        let line = self.words().iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ");
        match self {
            Self::File { path, .. } => format!("{line} > {}", quoted(path)),
            _ => line,
        }
    }
}
