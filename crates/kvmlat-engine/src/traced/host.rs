//! The host's trace, and which guest CPU each of its vCPU threads is.

use kvmlat_model::events::KernelEvent;
use kvmlat_model::report::Role;
use tracedat::{Gap, StackFormat};

use super::trace::Trace;
use crate::decode::{EventKind, ExitTable, Kvm, LoggedEvent, Names, Targets};
use crate::detect::{Detection, HostDetectors};
use crate::ids::{CpuId, GuestCpu, Pid, Table, VcpuIndex};
use crate::setup::Input;
use crate::state::{Host, KvmLogging, Stacks};

/// Halts that are kept to estimate the frequency of a trace in raw cycles.
const HALT_SAMPLES: usize = 1_024;

pub(crate) struct TracedHost {
    pub trace: Trace,
    pub host: Host,
    pub stacks: Stacks,
    pub detectors: HostDetectors,
    guest_cpus: Table<VcpuIndex, Option<GuestCpu>>,
    has_hwlat: bool,
    /// Where timestamps are cycles of an unknown frequency: each halt in nanoseconds and in cycles.
    halts: Vec<(i64, i64)>,
}

impl TracedHost {
    pub(super) fn new(input: &Input, off: &[u16], names: &mut Names) -> Self {
        let trace = Trace::new(input, Role::Host, off);
        let reasons = trace.recorded().format(KernelEvent::KvmExit).map(|format| format.symbolic_tables());
        let logging = KvmLogging::of(&*input.headers, trace.recorded(), trace.is_timed());
        Self {
            host: Host::new(trace.new_kernel(names), ExitTable::new(reasons.unwrap_or_default()), logging),
            stacks: Stacks::new(StackFormat::of(input.headers.formats(), trace.meta())),
            trace,
            detectors: HostDetectors::default(),
            guest_cpus: Table::default(),
            has_hwlat: false,
            halts: Vec::new(),
        }
    }

    /// Follows the thread `tid` as that guest CPU, unless it is another already.
    pub(super) fn assign(&mut self, tid: Pid, guest_cpu: GuestCpu) -> Option<VcpuIndex> {
        let index = self.host.follow(tid)?;
        (*self.guest_cpus.slot(index).get_or_insert(guest_cpu) == guest_cpu).then_some(index)
    }

    #[inline]
    pub fn guest_cpu(&self, index: VcpuIndex) -> Option<GuestCpu> {
        *self.guest_cpus.get(index)?
    }

    /// Whether the hwlat tracer has logged anything.
    pub fn has_hwlat(&self) -> bool {
        self.has_hwlat
    }

    /// Takes the next event. Gives whether the state has seen it.
    #[inline]
    pub fn apply(
        &mut self,
        LoggedEvent { event, id, bytes }: LoggedEvent<'_>,
        names: &mut Names,
        found: &mut Vec<(VcpuIndex, Detection)>,
    ) -> bool {
        if matches!(event.kind, EventKind::Stack) {
            self.stacks.add(event, bytes, self.host.kernel());
            return false;
        }
        if !self.trace.count(id, event) {
            return false;
        }
        self.host.apply(event, names);
        self.stacks.apply(event, self.host.kernel());
        self.detectors.apply(&self.host, found);
        match event.kind {
            EventKind::Ipi { targets: Targets::Mask, callback } => self.host.send_ipi_to_mask(event, callback, bytes),
            EventKind::Hwlat { .. } => self.has_hwlat = true,
            EventKind::Kvm(Kvm::HaltEnd { ns, .. }) if !self.trace.is_timed() && self.halts.len() < HALT_SAMPLES => {
                let vcpus = self.host.vcpus();
                let exit = vcpus.current(event).and_then(|index| vcpus[index].exit());
                self.halts.extend(exit.map(|exit| (ns, event.ts - exit.start)));
            }
            _ => {}
        }
        true
    }

    pub fn gap(&mut self, gap: &Gap, found: &mut Vec<(VcpuIndex, Detection)>) {
        let (from, until) = self.trace.gap(gap, self.host.kernel().now());
        self.host.lose(CpuId(gap.cpu), from, until);
        self.stacks.lose(CpuId(gap.cpu));
        self.detectors.apply(&self.host, found);
    }

    pub fn finish(&mut self, found: &mut Vec<(VcpuIndex, Detection)>) {
        self.host.finish();
        self.detectors.finish(&self.host, found);
    }

    /// KVM logs each halt's length in nanoseconds. The longest halts give the frequency of a trace in raw cycles to
    /// about 0.1%. A hole in the trace can spoil one, so most must agree.
    pub fn khz_by_halts(&self) -> Option<u64> {
        const LONGEST: usize = 15;
        const FEWEST: usize = 3;
        const SHORTEST_NS: i64 = 1_000_000;

        let mut halts = self.halts.clone();
        halts.sort_unstable();
        let long = halts.iter().rev().take(LONGEST).filter(|(ns, _)| *ns > SHORTEST_NS);
        let mut ratios: Vec<_> = long.map(|&(ns, cycles)| cycles as f64 / ns as f64).collect();
        ratios.sort_by(f64::total_cmp);
        let median = *ratios.get(ratios.len() / 2)?;
        let agreeing = ratios.iter().filter(|ratio| (*ratio / median - 1.0).abs() < 0.01).count();
        let khz = ((median * 1e3).round() as u64).saturating_mul(1_000);
        (agreeing >= FEWEST && agreeing * 2 > ratios.len() && (1_000..100_000_000).contains(&khz)).then_some(khz)
    }
}
