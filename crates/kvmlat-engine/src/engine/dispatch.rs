//! Gives each event to the trackers of its kernel, and what they find in it to the counter.

use kvmlat_model::rows::Sink;

use super::counter::Counter;
use super::origin::Origin;
use super::{Engine, output};
use crate::calibrate::{self, VmCalibration};
use crate::decode::{EventKind, LoggedEvent};
use crate::detect::Detection;
use crate::ids::{GuestCpu, VcpuIndex, VmIndex};
use crate::state::{ClosedExit, HostChange};
use crate::totals::VmTotals;
use crate::traced::Machines;

impl Engine {
    #[inline]
    pub(super) fn host_event(&mut self, logged: LoggedEvent<'_>, sink: &mut dyn Sink) {
        let Some(traced) = &mut self.machines.host else { return };
        if !traced.apply(logged, &mut self.machines.names, &mut self.found_on_host) {
            return;
        }
        let event = logged.event;
        if let EventKind::Hwlat { ns } = event.kind {
            self.biller.hwlat_sample(event.cpu, event.ts, ns);
        }
        if !traced.host.changes().is_empty() || !self.found_on_host.is_empty() {
            self.take_host_results(sink);
        }
    }

    pub(super) fn take_host_results(&mut self, sink: &mut dyn Sink) {
        let change_at =
            |engine: &Self, position: usize| engine.machines.host.as_ref()?.host.changes().get(position).copied();
        let mut position = 0;
        while let Some((vcpu, change)) = change_at(self, position) {
            match change {
                HostChange::Appeared => self.place_vcpu(vcpu),
                HostChange::ExitEnded(exit) => self.count_exit(vcpu, exit, sink),
                HostChange::Timer(_) => {}
            }
            position += 1;
        }
        self.count_found_on_host(sink);
    }

    #[inline]
    pub(super) fn count_found_on_host(&mut self, sink: &mut dyn Sink) {
        for position in 0..self.found_on_host.len() {
            let (vcpu, detection) = self.found_on_host[position];
            if let Some(origin) = self.machines.host.as_ref().and_then(|traced| Origin::on_host(traced, vcpu)) {
                self.count(detection, origin, sink);
            }
        }
        self.found_on_host.clear();
    }

    /// Finds a VM for a vCPU thread that the calibration does not know.
    fn place_vcpu(&mut self, vcpu: VcpuIndex) {
        let Some(traced) = self.machines.host.as_ref().filter(|traced| traced.guest_cpu(vcpu).is_none()) else {
            return;
        };
        let tid = traced.host.vcpus()[vcpu].tid();
        let (vm, cpu) = calibrate::place(tid, &self.calibration.vms, &traced.host, &self.machines.names);
        let vm = vm.unwrap_or_else(|| {
            self.totals.push(VmTotals::new(self.setup.options.top));
            self.calibration.vms.push(VmCalibration::inferred())
        });
        self.calibration.vms[vm].threads.push((cpu, tid));
        self.machines.assign(tid, GuestCpu { vm, cpu });
    }

    #[inline]
    fn count_exit(&mut self, vcpu: VcpuIndex, mut exit: ClosedExit, sink: &mut dyn Sink) {
        let Some(traced) = &self.machines.host else { return };
        let Some(at) = traced.guest_cpu(vcpu) else { return };
        let (exits, options) = (traced.host.exits(), &self.setup.options);
        if let Some(guest) = self.machines.guests.get_mut(at.vm) {
            guest.exit_ended(at.cpu, &exit, exits.get(exit.id));
        }
        if !traced.trace.is_timed() {
            exit.end = None;
        }
        if traced.trace.window().contains(exit.start) && options.selects(exit.cpu) {
            self.totals[at.vm].exits.add(exit, at.cpu, exits, options.top);
            sink.exit(&output::exit_row(at, exit, exits, &self.machines.names));
        }
    }

    #[inline]
    pub(super) fn guest_event(&mut self, vm: VmIndex, event: LoggedEvent<'_>, sink: &mut dyn Sink) {
        let Machines { names, host, guests } = &mut self.machines;
        guests[vm].apply(event, host.as_ref().map(|traced| &traced.host), names, &mut self.found_in_guest);
        if !self.found_in_guest.is_empty() {
            self.take_guest_results(vm, sink);
        }
    }

    pub(super) fn take_guest_results(&mut self, vm: VmIndex, sink: &mut dyn Sink) {
        for position in 0..self.found_in_guest.len() {
            let (cpu, detection) = self.found_in_guest[position];
            if let Detection::Spinner { state, since } = detection
                && let Some((traced, vcpu)) = self.machines.host.as_mut().zip(self.machines.guests[vm].vcpu(cpu))
            {
                traced.detectors.set_spinner(vcpu, Some(state), since, &mut self.found_on_host);
                self.count_found_on_host(sink);
            }
            if let Some(origin) = Origin::in_guest(&self.machines.guests[vm], GuestCpu { vm, cpu }) {
                self.count(detection, origin, sink);
            }
        }
        self.found_in_guest.clear();
    }

    fn count(&mut self, detection: Detection, origin: Origin, sink: &mut dyn Sink) {
        let mut counter = Counter {
            origin,
            options: &self.setup.options,
            machines: &self.machines,
            calibration: &self.calibration,
            totals: &mut self.totals[origin.at.vm],
            biller: &mut self.biller,
            sink,
        };
        counter.count(detection);
    }
}
