//! How an engine revises its calibration, and passes it on to its trackers.

use super::Engine;
use crate::calibrate::{self, Calibration, Seen, Spinners, VmCalibration};
use crate::detect::Spinning;
use crate::ids::CpuId;
use crate::state::Interrupt;
use crate::traced::Machines;

impl Engine {
    /// The calibration in use.
    pub fn calibration(&self) -> &Calibration {
        &self.calibration
    }

    /// The calibration that fits the events so far. A driver that can read them again starts anew with it.
    pub fn revised_calibration(&self, seen: Seen) -> Calibration {
        let billed_until = if seen == Seen::Everything { self.biller.billed_until() } else { None };
        calibrate::revise(&self.calibration, &self.setup, &self.machines, &self.totals, billed_until)
    }

    /// Adopts that calibration for the events to come, for a driver that cannot go back.
    ///
    /// The totals so far stand. So do the vCPU map and the list of events that were off, which only a new engine
    /// can change.
    pub fn recalibrate(&mut self) {
        self.adopt(&self.revised_calibration(Seen::TheStart));
    }

    /// The same with what another engine has worked out, which is ahead of this one in the same events.
    pub fn adopt(&mut self, revised: &Calibration) {
        for vm in self.calibration.vms.values_mut() {
            let is_same = |other: &&VmCalibration| other.name == vm.name && other.threads == vm.threads;
            if let Some(revised) = revised.vms.values().find(is_same) {
                *vm = revised.clone();
            }
        }
        self.calibration.hints.clone_from(&revised.hints);
        self.calibration.has_hwlat = revised.has_hwlat;
        self.apply_hints();
    }

    /// Tells the trackers what the calibration knows ahead of their events.
    pub(super) fn apply_hints(&mut self) {
        self.follow_spinners();
        let Machines { names, host, guests } = &mut self.machines;
        for (guest, vm) in guests.values_mut().zip(self.calibration.vms.values()) {
            if vm.has_co_kernel {
                guest.kernel.expect_co_kernel();
            }
            if let Some((name, number)) = vm.vsock.clone() {
                guest
                    .agent
                    .expect_vsock(Interrupt { name: names.intern_label(name), number: names.intern_label(number) });
            }
        }
        let Some(traced) = host else { return };
        for hint in &self.calibration.hints {
            if let Some(vcpu) = traced.host.follow(hint.tid) {
                traced.host.expect_timer(vcpu, hint.timer);
            }
        }
        let hinted = self.calibration.hints.iter().flat_map(|hint| hint.host_cpus.iter().copied());
        let chosen = self.setup.options.cpus.iter().copied().map(CpuId);
        for cpu in hinted.chain(chosen).filter(|cpu| cpu.0 < traced.trace.meta().cpus) {
            traced.host.watch(cpu);
        }
    }

    /// Narrows the stalls of each VM to its spinning threads, if it has any.
    fn follow_spinners(&mut self) {
        let Machines { host: Some(traced), guests, .. } = &mut self.machines else { return };
        for (guest, vm) in guests.values_mut().zip(self.calibration.vms.values()) {
            let Spinners { pids, are_real_time, first_cpus } = &vm.headline.spinners;
            if !guest.detectors.follow_spinners(pids, *are_real_time) {
                continue;
            }
            for &(cpu, _) in &vm.threads {
                let Some(vcpu) = guest.vcpu(cpu) else { continue };
                let state = if first_cpus.contains(&cpu) { Spinning::Running } else { Spinning::Absent };
                let state = (!pids.is_empty()).then_some(state);
                traced.detectors.set_spinner(vcpu, state, traced.host.kernel().now(), &mut self.found_on_host);
            }
        }
    }
}
