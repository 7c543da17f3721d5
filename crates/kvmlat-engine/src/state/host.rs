//! The host: its CPUs, and the vCPU threads that KVM's events move in and out of their guests.

use kvmlat_model::cause::Access;

use super::activity::Activity;
use super::change::HostChange;
use super::kernel::Kernel;
use super::logging::KvmLogging;
use super::raised::RaisedInterrupts;
use super::scheduler::Scheduler;
use super::tasks::Tasks;
use super::timer::{GuestTimer, KvmTimers, LegacyTimers, TimerHint};
use super::vcpu::OpenExit;
use super::vcpu_state::{Place, Sched, VcpuState};
use super::vcpus::Vcpus;
use super::waiting::WaitingTasks;
use crate::decode::{Event, EventKind, ExitClass, ExitCode, ExitTable, Isa, Kvm, Name, Names};
use crate::ids::{CpuId, Pid, VcpuIndex};

/// From the exit to the start of the halt that KVM times, with a host interrupt in between.
const HALT_SLACK_NS: i64 = 500_000;

#[derive(Debug)]
pub(crate) struct Host {
    kernel: Kernel,
    vcpus: Vcpus,
    exits: ExitTable,
    logging: KvmLogging,
    isa: Option<Isa>,
    scheduler: Scheduler,
    timers: KvmTimers,
    legacy_timers: LegacyTimers,
    raised: RaisedInterrupts,
    waiting: WaitingTasks,
    has_halt_ends: bool,
}

// Queries.
impl Host {
    /// Counts no time from `until` on.
    pub fn end_window(&mut self, until: i64) {
        self.kernel.end_window(until);
        self.vcpus.end_window(until);
    }

    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    pub fn vcpus(&self) -> &Vcpus {
        &self.vcpus
    }

    pub fn exits(&self) -> &ExitTable {
        &self.exits
    }

    pub fn logging(&self) -> KvmLogging {
        self.logging
    }

    /// The virtualisation extension of the latest exit.
    pub fn isa(&self) -> Option<Isa> {
        self.isa
    }

    pub fn timer(&self, vcpu: VcpuIndex) -> Option<&GuestTimer> {
        self.timers.of(vcpu)
    }

    pub fn legacy_timers(&self) -> &LegacyTimers {
        &self.legacy_timers
    }

    pub fn waiting(&self) -> &WaitingTasks {
        &self.waiting
    }

    /// Whether the trace tells the halts in which a vCPU has slept from those in which KVM has polled.
    pub fn shows_polling(&self) -> bool {
        self.has_halt_ends || self.kernel.has_switches()
    }

    pub fn raised(&self) -> &RaisedInterrupts {
        &self.raised
    }

    /// Whether a vCPU is runnable, and is kept from its CPU. If that CPU is free, the vCPU may have woken on one that
    /// was not recorded.
    pub fn is_kept_waiting(&self, vcpu: VcpuIndex) -> bool {
        let state = self.vcpus[vcpu].state();
        let is_cpu_taken = self.kernel.cpus().get(state.cpu).and_then(|cpu| cpu.pid()).is_some_and(Pid::is_task);
        match state.sched {
            Sched::Throttled => true,
            Sched::Woken | Sched::Preempted => is_cpu_taken,
            _ => false,
        }
    }

    /// What the latest command has led to, in order.
    #[inline]
    pub fn changes(&self) -> &[(VcpuIndex, HostChange)] {
        self.vcpus.changes()
    }
}

// Commands.
impl Host {
    pub fn new(kernel: Kernel, exits: ExitTable, logging: KvmLogging) -> Self {
        Self {
            vcpus: Vcpus::new(kernel.window()),
            kernel,
            exits,
            logging,
            isa: None,
            scheduler: Scheduler::new(logging.has_fair_server()),
            timers: KvmTimers::default(),
            legacy_timers: LegacyTimers::default(),
            raised: RaisedInterrupts::default(),
            waiting: WaitingTasks::default(),
            has_halt_ends: false,
        }
    }

    /// The index of the vCPU with this thread id, which is followed from now on.
    pub fn follow(&mut self, tid: Pid) -> Option<VcpuIndex> {
        self.vcpus.follow(tid)
    }

    /// Starts keeping the timeline and the noise of a CPU, ahead of its first vCPU.
    pub fn watch(&mut self, cpu: CpuId) {
        self.kernel.cpu_mut(cpu).watch();
    }

    pub fn expect_timer(&mut self, vcpu: VcpuIndex, hint: TimerHint) {
        self.timers.expect(vcpu, hint);
    }

    #[inline]
    pub fn apply(&mut self, event: &Event, names: &mut Names) {
        self.vcpus.forget_changes();
        let task_since = self.kernel.cpu_mut(event.cpu).task_since();
        if let Some(from) = self.kernel.apply(event) {
            self.vcpus.lose_on_cpu(event.cpu, from, event.ts, Name::HOLE);
        }
        match event.kind {
            EventKind::Kvm(Kvm::Entry { vcpu_id }) => {
                if let Some(index) = self.arrive(event, vcpu_id) {
                    self.entry(index, event.ts);
                }
            }
            EventKind::Kvm(Kvm::Exit { vcpu_id, code, access, rip }) => {
                if let Some(index) = self.arrive(event, vcpu_id) {
                    self.exit(index, event.ts, code, access, names);
                    self.vcpus[index].log_rip(rip);
                }
            }
            // These happen between `kvm_entry` and the real entry, or say nothing of where the CPU is.
            EventKind::Kvm(Kvm::TimerLateness { .. }) | EventKind::Nmi { .. } | EventKind::Hwlat { .. } => {}
            _ => {
                if let Some(index) = self.vcpus.current(event) {
                    self.outside_guest(index, event, names);
                }
                self.scheduler.apply(event, task_since, &mut self.vcpus, &mut self.kernel);
            }
        }
        self.waiting.apply(event, &self.kernel, &self.vcpus);
        self.legacy_timers.apply(event, &mut self.vcpus, &mut self.kernel, names);
        self.raised.apply(event, &self.vcpus, &self.exits);
        self.timers.apply(event, &mut self.vcpus, &mut self.kernel, &self.exits, (self.logging, self.isa));
    }

    /// Sends the IPI of `event`, which has just been applied, to the CPUs of its `mask`.
    pub fn send_ipi_to_mask(&mut self, event: &Event, callback: Name, mask: &[u8]) {
        self.kernel.send_ipi_to_mask(event, callback, mask);
    }

    /// Forgets what was known of a CPU and of the vCPUs on it.
    pub fn lose(&mut self, cpu: CpuId, from: i64, until: i64) {
        self.vcpus.forget_changes();
        self.kernel.lose(cpu, from, until);
        self.vcpus.lose_on_cpu(cpu, from, until, Name::LOST_EVENTS);
    }

    /// Finds the vCPU of an entry or exit, and notes that it is running here.
    #[inline]
    fn arrive(&mut self, event: &Event, vcpu_id: Option<u32>) -> Option<VcpuIndex> {
        let index = self.vcpus.identify(event, vcpu_id, self.logging.has_entries)?;
        match self.vcpus[index].crosses(vcpu_id, event.ts) {
            None => self.vcpus.announce(index, HostChange::Appeared),
            Some(previous) if self.vcpus[index].is_off_cpu() => self.break_pairing(index, previous, event.ts),
            Some(_) => {}
        }
        self.vcpus.place_on_cpu(index, event, &mut self.kernel);
        Some(index)
    }

    fn break_pairing(&mut self, index: VcpuIndex, from: i64, until: i64) {
        self.vcpus.break_pairing(index, from, until, &mut self.kernel);
    }

    fn entry(&mut self, index: VcpuIndex, ts: i64) {
        let vcpu = &self.vcpus[index];
        let has_logged_exit = vcpu.exit().is_some_and(|exit| exit.code.is_some());
        if let Some(entered) = vcpu.last_entry()
            && !has_logged_exit
        {
            self.break_pairing(index, entered, ts);
        }
        self.vcpus.close_exit(index, Some(ts));
        self.vcpus[index].enter_guest(ts);
    }

    fn exit(&mut self, index: VcpuIndex, ts: i64, code: ExitCode, access: Option<Access>, names: &mut Names) {
        self.isa = Some(code.isa);
        match self.vcpus[index].exit().copied() {
            // The fast path has re-entered the guest without logging that.
            Some(open) if open.code.is_some_and(ExitCode::has_fast_path) && !open.slow && !self.logging.every_entry => {
                self.vcpus.close_exit(index, None);
                self.vcpus[index].enter_guest(open.last_ts + 1);
            }
            Some(open) if open.code.is_some() => self.break_pairing(index, open.last_ts, ts),
            Some(open) if open.slow && code.isa == Isa::Vmx && self.logging.prompt_vmx_exit => {
                self.break_pairing(index, open.start, ts);
            }
            _ => {}
        }
        self.vcpus[index].log_exit(code, access, ts, &mut self.exits, names);
        if !self.logging.has_entries {
            self.vcpus.lose(index, ts, ts, Name::NO_ENTRIES);
        }
    }

    /// Any other event of a vCPU's thread shows that it is outside its guest.
    #[inline]
    fn outside_guest(&mut self, index: VcpuIndex, event: &Event, names: &mut Names) {
        let vcpu = &mut self.vcpus[index];
        if vcpu.state().place == Place::Guest {
            vcpu.open_exit(event.ts);
        }
        let Some(exit) = vcpu.exit() else { return };
        match event.kind {
            EventKind::Kvm(Kvm::HaltEnd { ns, has_slept }) => {
                let exit = *exit;
                self.has_halt_ends = true;
                if has_slept {
                    // Without a switch, the trace does not show for how long KVM had polled first.
                    vcpu.note_left_cpu(exit.start);
                }
                self.end_halt(index, exit, event.ts - ns, event.ts);
            }
            EventKind::Kvm(kvm) => {
                let is_halt = || exit.code.is_some_and(|code| code.class() == ExitClass::Halt);
                match kvm {
                    Kvm::Access { access, written } => vcpu.log_access(access, written, &mut self.exits, names),
                    Kvm::PageFault { address, error_code } => {
                        vcpu.log_page_fault(address, error_code, &mut self.exits, names);
                    }
                    Kvm::UserspaceExit => vcpu.enter_vmm(event.ts),
                    Kvm::UserspaceReturn if is_halt() => vcpu.halted_again(event.ts, false),
                    _ => {}
                }
                vcpu.log_kvm_event(event.ts);
            }
            EventKind::Switch { .. } | EventKind::IrqEntry { .. } | EventKind::SoftirqEntry { .. } => {
                vcpu.leave_fast_path()
            }
            _ => {}
        }
    }

    /// KVM times each halt itself, which shows up a halt that `began` after a hole. A switch would show that too,
    /// and can explain the difference.
    fn end_halt(&mut self, index: VcpuIndex, exit: OpenExit, began: i64, ts: i64) {
        let has_switches = self.kernel.has_switches();
        let vcpu = &mut self.vcpus[index];
        vcpu.halt_cannot_precede(ts);
        let is_explained = !self.logging.is_timed || has_switches || vcpu.state().place == Place::Vmm;
        match exit.code.map(ExitCode::class) {
            Some(ExitClass::Halt) if is_explained || began - exit.halt_from <= HALT_SLACK_NS => {
                if self.logging.is_timed && exit.halt_from > exit.start {
                    vcpu.halted_again(began.clamp(exit.halt_from, ts), has_switches);
                }
                vcpu.end_halt(ts);
            }
            // A vCPU can also block for a call to the hypervisor, or until it is started.
            Some(ExitClass::Other | ExitClass::Spin) | None => vcpu.was_blocked_until(ts),
            Some(_) if has_switches => {}
            Some(_) => self.break_pairing(index, exit.last_ts, ts),
        }
    }

    /// Drops a vCPU's segments that ended before `before` or exceed `most`, and shows each to `dropped`.
    pub fn trim_vcpu(
        &mut self,
        index: VcpuIndex,
        before: i64,
        most: usize,
        mut dropped: impl FnMut((i64, i64, VcpuState), &ExitTable),
    ) {
        self.timers.trim(index, before, most);
        self.legacy_timers.trim(index, before, most);
        self.vcpus[index].trim(before, most, &self.exits, |segment| dropped(segment, &self.exits));
    }

    /// The same for a CPU.
    pub fn trim_cpu(
        &mut self,
        cpu: CpuId,
        before: i64,
        most: usize,
        dropped: impl FnMut((i64, i64, Activity), &Tasks),
    ) {
        self.kernel.trim(cpu, before, most, dropped);
    }

    /// Closes what is still open at the end of the trace.
    pub fn finish(&mut self) {
        self.vcpus.forget_changes();
        self.kernel.finish();
        self.waiting.finish(&self.kernel);
        for index in self.vcpus.all().keys() {
            self.vcpus.close_exit(index, None);
        }
        self.timers.finish(&mut self.vcpus);
    }
}
