//! Spikes, the parts of their bills, and causes summed over all of them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cause::{Identity, Kind, Label};

/// A headline tick over the threshold.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Spike {
    /// The deadline.
    pub due_ns: i64,
    /// How long after the deadline the tick was delivered.
    pub latency_ns: i64,
    /// The guest CPU, counted from 0.
    pub vcpu: u32,
    /// The host thread that runs that vCPU.
    pub host_tid: Option<i32>,
    /// The host CPU that the vCPU was on, or waited for, during the largest part.
    pub host_cpu: Option<u32>,
    /// The guest thread that was late, in a `thread` series.
    pub guest_pid: Option<i32>,
    /// Whether it lies near the start or end of the recording, which disturb the machine.
    pub at_edge: bool,
    /// The bill, the largest part first. The parts add up to `latency_ns` exactly.
    pub parts: Vec<Part>,
}

/// What tells one spike of a VM from the others: its deadline, latency, vCPU and thread.
pub type SpikeKey = (i64, i64, u32, Option<i32>);

impl Spike {
    /// What tells it from the others of its VM.
    pub fn key(&self) -> SpikeKey {
        (self.due_ns, self.latency_ns, self.vcpu, self.guest_pid)
    }

    /// Sets `at_edge`, given the first and the last instant of the recording.
    pub fn mark_edge(&mut self, (first_ns, last_ns): (i64, i64)) {
        /// Starting and stopping a recording patches kernel code and wakes readers for about this long.
        const EDGE_NS: i64 = 50_000_000;

        let end_ns = self.due_ns.saturating_add(self.latency_ns);
        self.at_edge = self.due_ns < first_ns.saturating_add(EDGE_NS) || end_ns > last_ns.saturating_sub(EDGE_NS);
    }
}

/// One owner's share of a spike.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Part {
    /// The sort of owner.
    pub kind: Kind,
    /// The exit reason, task, interrupt or limit. For `unknown`, why it is unknown.
    pub name: Label,
    /// The largest split's detail: a work function, handler, register, port or stage of waking.
    pub detail: Option<Label>,
    /// The exit during which most of this time passed.
    pub exit: Option<String>,
    /// The task that queued the work or sent the interrupt.
    pub sender: Option<String>,
    /// The task's id, for `host_task` and `guest_task`.
    pub pid: Option<i32>,
    /// Where the guest was in its own code, for a part that the guest has brought about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guest_code: Option<GuestCode>,
    /// Its share.
    pub ns: i64,
    /// Its share by detail, the largest first. Empty unless there are several details.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub splits: Vec<Split>,
    /// The host's kernel stacks behind it, if the recording has any.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stacks: Vec<Stack>,
}

impl Part {
    /// The cause that it counts towards.
    pub fn identity(&self) -> Identity<&Label> {
        Identity::of(self.kind, &self.name, self.detail.as_ref())
    }
}

/// Where in the host's kernel someone was.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Stack {
    /// Whose it is.
    pub of: StackOf,
    /// When it was taken.
    pub at_ns: i64,
    /// Its functions, the innermost first. Empty for a task that was in user space.
    pub frames: Vec<String>,
}

/// The part that the owner of a stack had in a delay.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StackOf {
    /// It queued the work or sent the interrupt.
    #[default]
    Sender,
    /// It held the CPU.
    Holder,
}

/// An instruction of the guest, as an exit has logged it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct GuestCode {
    /// Its address, in hexadecimal.
    pub rip: String,
    /// The function of the guest's kernel that holds it. That needs the symbols in the guest's trace.
    pub function: Option<String>,
}

impl GuestCode {
    /// The function, or else the address.
    pub fn words(&self) -> &str {
        self.function.as_deref().unwrap_or(&self.rip)
    }
}

/// The share of one detail in a part or a cause.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Split {
    /// The detail, or `null` for the time that has none.
    pub detail: Option<Label>,
    /// Its share.
    pub ns: i64,
}

/// One owner's share of all spikes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Cause {
    /// The sort of owner.
    pub kind: Kind,
    /// As in a part. Kworkers are told apart by their work function, which is the `detail`.
    pub name: Label,
    /// The detail with the largest share.
    pub detail: Option<Label>,
    /// The task that most often queued the work or sent the interrupt.
    pub sender: Option<String>,
    /// Spikes in which this is the largest part.
    pub spikes: u64,
    /// Its time in all spikes.
    pub total_ns: i64,
    /// Its largest share of one spike.
    pub max_ns: i64,
    /// The latencies of the three worst spikes in which it is the largest part, worst first.
    pub worst_ns: Vec<i64>,
    /// Those spikes by the VM's block in which each lies, which shows whether they come in bursts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub block_spikes: Vec<u64>,
    /// Its spacing, when it recurs regularly.
    pub period_ns: Option<i64>,
    /// The worst latency once its time is taken out of every tick, late or not. `null` if too many would need a bill.
    pub worst_without_ns: Option<i64>,
    /// Whether it is caused by the recorder.
    pub recorder: bool,
    /// Its time by detail, the largest first. Empty unless there are several details.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub splits: Vec<Split>,
}

impl Cause {
    /// What tells it from other causes.
    pub fn identity(&self) -> Identity<&Label> {
        Identity::of(self.kind, &self.name, self.detail.as_ref())
    }
}

/// The delays over the threshold in a series that is not the headline.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct OtherSpikes {
    /// What delayed them, the largest total first.
    pub causes: Vec<Cause>,
    /// The worst of them, worst first.
    pub spikes: Vec<Spike>,
}

/// The causes of the usual tick and of the tail, for a headline whose median is over the threshold.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct UsualAndTail {
    /// Ticks later than this are the tail. It is about five times the median.
    pub tail_from_ns: i64,
    /// How many ticks the tail has.
    pub tail_ticks: u64,
    /// What delayed the other spikes, the largest total first.
    pub usual: Vec<Cause>,
    /// What delayed the tail, the largest total first.
    pub tail: Vec<Cause>,
}

/// An estimate of the latency that a deadline at the worst moment would have had. No gate judges it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Exposure {
    /// The estimate: the hold-up and a usual tick, and no less than the worst tick.
    pub ns: i64,
    /// The latency of a usual tick, which is the headline's median.
    pub usual_ns: i64,
    /// The longest time in which a vCPU could not have run, with its bill.
    pub hold_up: Spike,
    /// The parts of that bill as causes.
    pub causes: Vec<Cause>,
}
