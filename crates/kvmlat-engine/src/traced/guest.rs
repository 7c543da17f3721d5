//! One guest's trace, and how it fits what the host has seen of its vCPUs.

use kvmlat_model::report::Role;
use tracedat::Gap;

use super::clock_check::ClockCheck;
use super::trace::Trace;
use super::votes::Votes;
use crate::decode::{Event, EventKind, ExitKind, LoggedEvent, Names, Targets};
use crate::detect::{Detection, GuestDetectors};
use crate::ids::{CpuId, Dense, Table, VcpuIndex};
use crate::options::Options;
use crate::setup::Input;
use crate::state::{Agent, ClosedExit, Host, Kernel};

/// Where only callbacks show the timer interrupt, this many in a row can log nothing: those that come a little
/// early, and one that only raises the softirq for a soft timer.
const SILENT_INTERRUPTS: u64 = 3;

pub(crate) struct TracedGuest {
    pub trace: Trace,
    pub kernel: Kernel,
    pub agent: Agent,
    pub detectors: GuestDetectors,
    pub clock: ClockCheck,
    pub votes: Votes,
    /// For each guest CPU, the index of the host's vCPU.
    vcpus: Table<CpuId, Option<VcpuIndex>>,
    /// For each guest CPU, the timer interrupts that the host had seen it answer by its latest event.
    answers: Table<CpuId, u64>,
}

impl TracedGuest {
    pub(super) fn new(input: &Input, off: &[u16], options: &Options, names: &mut Names) -> Self {
        let trace = Trace::new(input, Role::Guest, off);
        Self {
            kernel: trace.new_kernel(names),
            agent: Agent::default(),
            detectors: GuestDetectors::new(trace.recorded(), options),
            clock: ClockCheck::new(),
            votes: Votes::default(),
            vcpus: Table::default(),
            answers: Table::default(),
            trace,
        }
    }

    pub(super) fn run_by(&mut self, cpu: CpuId, vcpu: VcpuIndex) {
        if cpu.position() < tracedat::limits::CPUS {
            *self.vcpus.slot(cpu) = Some(vcpu);
        }
    }

    #[inline]
    pub fn vcpu(&self, cpu: CpuId) -> Option<VcpuIndex> {
        *self.vcpus.get(cpu)?
    }

    /// Whether its timestamps are on the host's clock, if there is a host.
    #[inline]
    pub fn is_aligned(&self) -> bool {
        self.trace.input.misalignment.is_none()
    }

    /// Takes the next event.
    #[inline]
    pub fn apply(
        &mut self,
        LoggedEvent { event, id, bytes }: LoggedEvent<'_>,
        host: Option<&Host>,
        names: &Names,
        found: &mut Vec<(CpuId, Detection)>,
    ) {
        if !self.trace.count(id, event) {
            return;
        }
        let host = host.filter(|_| self.is_aligned());
        if let Some(host) = host {
            self.check_against_host(event, host);
        }
        self.kernel.apply(event);
        if let EventKind::Ipi { targets: Targets::Mask, callback } = event.kind {
            self.kernel.send_ipi_to_mask(event, callback, bytes);
        }
        self.agent.apply(event, &self.kernel, names);
        let on_host = host.zip(self.vcpu(event.cpu));
        self.detectors.apply(event, &self.kernel, on_host, names, found);
    }

    /// Holds an event, before it is applied, against what the host has seen of its vCPU.
    ///
    /// A hole that begins and ends in idle leaves no mark in the guest's own trace. But the host sees
    /// the guest take timer interrupts and answer them, which it cannot do without logging events.
    #[inline]
    fn check_against_host(&mut self, event: &Event, host: &Host) {
        let Some(vcpu) = self.vcpu(event.cpu) else {
            if self.vcpus.is_empty() {
                self.votes.add(event, host);
            }
            return;
        };
        self.clock.event(event.cpu, event.ts, &host.vcpus()[vcpu]);
        let answers = host.timer(vcpu).map_or(0, |timer| timer.answers());
        let new_answers = answers - std::mem::replace(self.answers.slot(event.cpu), answers);
        // The CPU's previous event may have been logged in a timer interrupt. The answer to that interrupt comes
        // after the event, so one new answer is no sign of a hole.
        let explained = if self.kernel.logging().has_timer_irqs { 1 } else { 1 + SILENT_INTERRUPTS };
        if new_answers > explained
            && self.clock.is_exact()
            && let Some(from) = self.kernel.cpus().get(event.cpu).and_then(|cpu| cpu.last_ts())
        {
            self.kernel.hole(event, from);
        }
    }

    /// The host has seen an exit of the guest CPU `cpu` end.
    #[inline]
    pub fn exit_ended(&mut self, cpu: CpuId, exit: &ClosedExit, kind: &ExitKind) {
        self.clock.exit_ended(cpu, exit.start, exit.end);
        self.agent.exited(cpu, exit, kind.device_page());
    }

    pub fn gap(&mut self, gap: &Gap) {
        let (from, until) = self.trace.gap(gap, self.kernel.now());
        self.kernel.lose(CpuId(gap.cpu), from, until);
    }

    pub fn finish(&mut self, names: &Names, found: &mut Vec<(CpuId, Detection)>) {
        self.kernel.finish();
        self.detectors.finish(&self.kernel, names, found);
    }
}
