//! The trace-cmd commands of one recording.
//!
//! Host and guest get a trace-cmd each. One process for both deletes the host's data when the agent
//! dies, and decides the clock by a search for the VM that fails on a guest that never sleeps.

use anyhow::{Result, ensure};
use kvmlat_host::{Snapshot, format_cpu_mask};

use super::target::Target;
use super::{events, spinning, stacks};
use crate::host::agent::Address;
use crate::host::clocks::{self, VcpuTsc};
use crate::host::machine::{INSTANCE, Machine};
use crate::request::Request;
use crate::size::{KIB, MIB};
use crate::trace_cmd::command::Command;
use crate::trace_cmd::installed::TraceCmd;

/// What any guest is expected to spare for all its buffers.
const MODEST_GUEST_BUFFERS: u64 = 32 * MIB;

/// Everything that is decided for one VM before tracing starts. What concerns the host is the same for all VMs.
#[derive(Clone)]
pub struct Plan {
    /// What is recorded.
    pub target: Target,
    /// The guest's agent, unless the host is recorded alone or the address is unknown.
    pub agent: Option<Address>,
    /// Each vCPU's TSC. Empty if the guest's clock has to be measured instead.
    pub tscs: Vec<VcpuTsc>,
    /// The host CPUs that are recorded in full, for all VMs together.
    pub host_cpus: Vec<u32>,
    /// The trace clock of both sides.
    pub clock: &'static str,
    /// The events that the host offers.
    pub available: Vec<String>,
    /// The events to enable on the host.
    pub host_events: Vec<events::HostEvent>,
    /// The triggers on those events.
    pub triggers: Vec<stacks::Trigger>,
    /// The only host CPUs that log events, if there is such a limit.
    pub traced_cpus: Option<Vec<u32>>,
    /// Whether any VM has a real-time vCPU that never sleeps.
    pub has_spinning_vcpu: bool,
    /// Where kvmlat and its readers run. Empty if every CPU is measured.
    pub housekeeping: Vec<u32>,
}

impl Plan {
    /// Decides how to record `targets`, which are at least one. `host_cpus` are those of them all.
    pub fn for_all(
        machine: &Machine,
        request: &Request,
        targets: &[Target],
        host_cpus: &[u32],
        snapshot: &Snapshot,
        has_spinning_vcpu: bool,
    ) -> Vec<Self> {
        let has_tsc = machine.has_clock(clocks::TSC);
        let tscs_of = |target: &Target| if has_tsc { clocks::read_tscs(machine, &target.vm) } else { Vec::new() };
        let is_exact = |target: &Target| agent_of(request, target).is_none() || !tscs_of(target).is_empty();
        let clock = if has_tsc && targets.iter().all(is_exact) { clocks::TSC } else { clocks::PORTABLE };
        let available = machine.events();
        let needs_delivery = |target: &Target| {
            agent_of(request, target).is_none() || spinning::is_measured_vcpu_sleepless(machine, target)
        };
        let choice = events::HostChoice {
            set: request.event_set,
            extra: &request.host_events,
            machine,
            target: &Target { cpus: host_cpus.to_vec(), ..targets[0].clone() },
            follows_delivery: request.measures_devices || targets.iter().any(needs_delivery),
        };
        let host_events = choice.events(&available);
        let triggers = if request.stacks { stacks::triggers(targets, host_cpus, &host_events) } else { Vec::new() };
        let plan = |target: &Target| Self {
            target: target.clone(),
            agent: agent_of(request, target),
            tscs: tscs_of(target),
            host_cpus: host_cpus.to_vec(),
            clock,
            available: available.clone(),
            host_events: host_events.clone(),
            triggers: triggers.clone(),
            traced_cpus: choice.traced_cpus(),
            has_spinning_vcpu,
            housekeeping: snapshot.housekeeping(host_cpus).unwrap_or_default(),
        };
        targets.iter().map(plan).collect()
    }

    /// The plan for the same VM as it runs now, under the host's trace that is running already.
    pub fn renewed(&self, machine: &Machine, request: &Request) -> Result<Self> {
        let target = self.target.find_again(machine, request)?;
        let has_its_vcpus = !target.vcpus.is_empty() || self.target.vcpus.is_empty();
        ensure!(has_its_vcpus, "it has no vCPU on the chosen CPUs");
        ensure!(
            target.cpus.iter().all(|cpu| self.host_cpus.contains(cpu)),
            "its vCPUs are not pinned to the CPUs that are traced"
        );
        let agent = agent_of(request, &target);
        ensure!(agent.is_some() || self.agent.is_none(), "it has no vsock device");
        let tscs = clocks::read_tscs(machine, &target.vm);
        ensure!(!tscs.is_empty() || agent.is_none() || self.clock != clocks::TSC, "its TSC offsets cannot be read");
        Ok(Self { target, agent, tscs, ..self.clone() })
    }

    /// A trace without events in the working directory, from which to take the guest's formats and symbols.
    pub fn guest_headers(&self) -> String {
        format!("headers-{}", self.guest_file())
    }

    /// The guest's file, in the recording and in trace-cmd's working directory.
    pub fn guest_file(&self) -> String {
        format!("trace-{}.dat", self.target.safe_name())
    }

    /// A size of ring buffer that any guest can spare for each of its CPUs.
    pub fn modest_guest_buffer(&self) -> u64 {
        (MODEST_GUEST_BUFFERS / self.target.vm.vcpus.len().max(1) as u64).max(MIB)
    }

    /// The command that records the host, with ring buffers of `buffer` bytes or of the kernel's default.
    pub fn host_command(&self, trace_cmd: &TraceCmd, buffer: Option<u64>) -> Command {
        let mut command = Command::record(&trace_cmd.program);
        command.plain_output();
        command.add(["-B", INSTANCE, "-C", self.clock]);
        if let Some(bytes) = buffer {
            command.add(["-b", &(bytes / KIB).to_string()]);
        }
        if let Some(cpus) = &self.traced_cpus {
            command.add(["-M", &format_cpu_mask(cpus)]);
        }
        for (event, filter) in &self.host_events {
            match filter {
                Some(filter) => command.add(["-e", event, "-f", filter]),
                None => command.add(["-e", event]),
            }
            if let Some((_, trigger)) = self.triggers.iter().find(|(triggered, _)| triggered == event) {
                command.add(["-R", trigger]);
            }
        }
        command.until_input_ends()
    }

    /// The command that records the guest. Every option after `-A` goes to the agent.
    ///
    /// All guest CPUs are traced, measured or not: under `nohz_full`, a thread's timers expire on another CPU.
    pub fn guest_command(&self, trace_cmd: &TraceCmd, request: &Request, buffer: u64) -> Option<Command> {
        let agent = self.agent?;
        let mut command = Command::record(&trace_cmd.program);
        if trace_cmd.is_at_least(&[3, 1, 6]) {
            // Otherwise a guest that takes 5 s to read its symbols gets a broken file. kvmlat has its own deadline.
            command.add(["--notimeout"]);
        }
        if self.clock == clocks::TSC {
            // kvmlat writes the offsets itself. trace-cmd's rounds would also disturb every vCPU.
            command.add(["--tsync-interval", "-1"]);
        } else {
            command.add(["-C", self.clock]);
        }
        command.add(["-A", &format!("{}@{agent}", self.target.safe_name()), "-C", self.clock]);
        command.plain_output();
        command.add(["-b", &(buffer / KIB).to_string(), "-i"]);
        if let Some(option) = events::guest_option(request.event_set) {
            command.add(["-O", option]);
        }
        for event in events::guest(request.event_set, &request.guest_events) {
            command.add(["-e", &event]);
        }
        Some(command.until_input_ends())
    }
}

fn agent_of(request: &Request, target: &Target) -> Option<Address> {
    if request.host_only { None } else { request.agent.or(target.vm.cid.map(Address::of)) }
}
