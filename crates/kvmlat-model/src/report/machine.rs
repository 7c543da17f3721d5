//! What vCPUs and their host CPUs did, whether or not a tick was late.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::latency::Bin;
use crate::cause::{Identity, Kind, Label};

/// All exits with one reason. An exit lasts until the next `kvm_entry`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Exit {
    /// The kernel's own name for the reason.
    pub reason: String,
    /// What that means, in plain words.
    pub meaning: Option<String>,
    /// Whether these exits are the guest idling, so that their length is no delay.
    pub idle: bool,
    /// For idle exits, how much of them KVM spent polling, if the trace shows that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub polling: Option<Polling>,
    /// How many there were.
    pub count: u64,
    /// How many of them have a known length. The times below cover these.
    pub timed: u64,
    /// Their total length.
    pub total_ns: Option<i64>,
    /// Their mean length.
    pub mean_ns: Option<i64>,
    /// The 99th percentile of their length.
    pub p99_ns: Option<i64>,
    /// The longest.
    pub max_ns: Option<i64>,
    /// Their lengths, one bin per power of two.
    pub histogram: Vec<Bin>,
    /// The commonest registers, MSRs, ports, addresses or vectors among them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub details: Vec<ExitDetail>,
}

/// The exits of one reason that touched one register, MSR, port, address or vector.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ExitDetail {
    /// What they touched, with its usual name: `port 0x3f8, serial`.
    pub detail: Label,
    /// How many there were.
    pub count: u64,
    /// The total length of those whose length is known.
    pub total_ns: Option<i64>,
    /// Their mean length.
    pub mean_ns: Option<i64>,
    /// The 99th percentile of their length.
    pub p99_ns: Option<i64>,
    /// The longest.
    pub max_ns: Option<i64>,
    /// Their lengths, one bin per power of two.
    pub histogram: Vec<Bin>,
}

/// One long exit.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LongExit {
    /// When the guest left.
    pub start_ns: i64,
    /// How long it stayed out.
    pub duration_ns: i64,
    /// The guest CPU.
    pub vcpu: u32,
    /// The kernel's name for the reason.
    pub reason: String,
    /// The register, MSR, port, address or vector.
    pub detail: Option<Label>,
    /// Where the guest faulted, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<PageFault>,
}

/// A guest's access to an address that KVM had not mapped for it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PageFault {
    /// The guest's physical address.
    pub address: u64,
    /// Whether the guest was fetching an instruction.
    pub is_fetch: bool,
}

/// One virtual CPU, which is one host thread.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Vcpu {
    /// The guest CPU, counted from 0.
    pub vcpu: u32,
    /// KVM's id for it, which follows the APIC id and can be sparse.
    pub vcpu_id: Option<u32>,
    /// The host thread, unless the trace has no task column.
    pub host_tid: Option<i32>,
    /// The thread's kernel priority: 99 - p for SCHED_FIFO p, and 120 for a normal task.
    pub priority: Option<i32>,
    /// The host CPUs that it ran on.
    pub host_cpus: Vec<u32>,
    /// How often it changed host CPU.
    pub migrations: u64,
    /// Where its time went.
    pub time: VcpuTime,
}

/// A vCPU's time from its first event to its last, by what it was doing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct VcpuTime {
    /// Running the guest.
    pub guest_ns: i64,
    /// Halted by the guest.
    pub idle_ns: i64,
    /// In KVM's handling of other exits, with the host interrupts taken meanwhile.
    pub exit_ns: i64,
    /// In the VMM, or blocked there.
    pub userspace_ns: i64,
    /// Runnable, without a CPU.
    pub waiting_ns: i64,
    /// Not visible in the trace.
    pub unknown_ns: i64,
}

/// A task or an interrupt that used a vCPU's host CPU.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Noise {
    /// `host_task`, `host_irq`, `host_softirq`, `host_nmi` or `hardware`.
    pub kind: Kind,
    /// The task, interrupt or softirq.
    pub name: Label,
    /// Its work function, handler or timer function.
    pub detail: Option<Label>,
    /// The task that last queued the work or sent the interrupt.
    pub sender: Option<String>,
    /// The host CPU.
    pub cpu: u32,
    /// How often it ran.
    pub count: u64,
    /// Its total time.
    pub total_ns: i64,
    /// Its longest run.
    pub max_ns: i64,
    /// Its spacing, when it recurs regularly.
    pub period_ns: Option<i64>,
    /// Whether it has a share in any spike.
    pub in_spikes: bool,
    /// Whether it is caused by the recorder.
    pub recorder: bool,
}

impl Noise {
    /// The cause that it is, when it delays a vCPU.
    pub fn identity(&self) -> Identity<&Label> {
        Identity::of(self.kind, &self.name, self.detail.as_ref())
    }
}

/// A task's time on a CPU.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TaskTime {
    /// Its name.
    pub name: String,
    /// Its id.
    pub pid: i32,
    /// Its time as the current task.
    pub total_ns: i64,
    /// How often it was switched in.
    pub switches: u64,
}

/// The part of a guest's halts in which its thread did not sleep. That keeps the host's CPU busy.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Polling {
    /// The halts that ended before the thread slept.
    pub halts: u64,
    /// Their time, and the time before the sleep in the others.
    pub total_ns: i64,
}

/// A task of the host that was runnable on a vCPU's CPU while the vCPU ran there.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct WaitingTask {
    /// Its name.
    pub name: String,
    /// Its id.
    pub pid: i32,
    /// The guest CPU that it waited behind.
    pub vcpu: u32,
    /// The host CPU of its longest wait.
    pub cpu: u32,
    /// How often it waited.
    pub count: u64,
    /// The start of its longest wait.
    pub start_ns: i64,
    /// The length of that wait.
    pub max_ns: i64,
    /// Whether the trace ends before that wait does.
    pub still_waiting: bool,
}
