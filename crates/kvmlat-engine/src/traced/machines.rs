//! The host and the guests together.

use super::guest::TracedGuest;
use super::host::TracedHost;
use super::trace::Trace;
use crate::decode::{Decoder, Names};
use crate::ids::{CpuId, GuestCpu, Pid, Table, VmIndex};
use crate::setup::Setup;

pub(crate) struct Machines {
    pub names: Names,
    pub host: Option<TracedHost>,
    /// The VMs that have a trace of their own are the first ones.
    pub guests: Table<VmIndex, TracedGuest>,
}

impl Machines {
    /// Counts nothing from `until` on, in any trace.
    pub fn end_window(&mut self, until: i64) {
        if let Some(traced) = &mut self.host {
            traced.trace.input.window.until = until;
            traced.host.end_window(until);
        }
        for guest in self.guests.values_mut() {
            guest.trace.input.window.until = until;
            guest.kernel.end_window(until);
        }
    }

    /// `events_off` lists, for each stream, the formats whose events are known to have been off.
    pub fn new(setup: &Setup, events_off: &[Vec<u16>]) -> Self {
        let mut names = Names::new();
        let mut events_off = events_off.iter();
        let mut next_off = || events_off.next().map_or(&[][..], Vec::as_slice);
        let host = setup.host.as_ref().map(|input| TracedHost::new(input, next_off(), &mut names));
        let guests =
            setup.guests.iter().map(|input| TracedGuest::new(input, next_off(), &setup.options, &mut names)).collect();
        Self { names, host, guests }
    }

    /// The host's trace, then the guests'. That is the order of their streams.
    pub fn traces(&self) -> impl Iterator<Item = &Trace> {
        self.host.iter().map(|host| &host.trace).chain(self.guests.values().map(|guest| &guest.trace))
    }

    /// A decoder for each stream.
    pub fn new_decoders(&mut self) -> Vec<Decoder> {
        let traces = self.host.iter().map(|host| &host.trace).chain(self.guests.values().map(|guest| &guest.trace));
        traces.map(|trace| trace.new_decoder(&mut self.names)).collect()
    }

    pub fn trace_mut(&mut self, stream: usize) -> Option<&mut Trace> {
        self.host
            .iter_mut()
            .map(|host| &mut host.trace)
            .chain(self.guests.values_mut().map(|guest| &mut guest.trace))
            .nth(stream)
    }

    /// The VM whose trace a stream is, or `None` for the host's.
    #[inline]
    pub fn vm_of(&self, stream: usize) -> Option<VmIndex> {
        stream.checked_sub(usize::from(self.host.is_some())).map(VmIndex)
    }

    /// Notes that the host thread `tid` runs this guest CPU.
    pub fn assign(&mut self, tid: Pid, guest_cpu: GuestCpu) {
        // Totals are kept in tables by this number, and a damaged trace can give any.
        let guest_cpu = GuestCpu { cpu: guest_cpu.cpu.min(CpuId(tracedat::limits::CPUS as u32)), ..guest_cpu };
        let vcpu = self.host.as_mut().and_then(|host| host.assign(tid, guest_cpu));
        if let Some((guest, vcpu)) = self.guests.get_mut(guest_cpu.vm).zip(vcpu) {
            guest.run_by(guest_cpu.cpu, vcpu);
        }
    }
}
