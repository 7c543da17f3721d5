//! Hands each of the host's events to the guest timer that it concerns.
//!
//! KVM's hrtimer does not name its vCPU. It belongs to the vCPU whose thread has started it, and its callback can run
//! on any CPU, under any task.

use super::guest_timer::{GuestTimer, Outcomes, TimerHint};
use crate::decode::{Event, EventKind, ExitTable, Hrtimer, Isa, Kvm, Reading};
use crate::ids::{CpuId, Table, VcpuIndex};
use crate::state::change::HostChange;
use crate::state::clock_offset::ClockOffsets;
use crate::state::kernel::Kernel;
use crate::state::logging::KvmLogging;
use crate::state::pending::Pending;
use crate::state::vcpus::Vcpus;

/// The hrtimer callback that a CPU is in.
#[derive(Debug, Clone, Copy, Default)]
enum Callback {
    /// None of KVM's.
    #[default]
    None,
    /// That of this vCPU's timer. It may have posted the interrupt, at that time.
    Of { vcpu: VcpuIndex, posted: Option<i64> },
    /// One of KVM's that was started before the recording, so that its vCPU is not known.
    Orphan,
}

/// The KVM timer that ran last on a CPU. A periodic one is restarted in the same interrupt.
#[derive(Debug, Clone, Copy)]
struct LastFired {
    timer: u64,
    vcpu: Option<VcpuIndex>,
}

#[derive(Debug, Clone, Copy, Default)]
struct PerCpu {
    callback: Callback,
    last_fired: Option<LastFired>,
}

#[derive(Debug, Default)]
pub(crate) struct KvmTimers {
    timers: Table<VcpuIndex, GuestTimer>,
    /// KVM's hrtimers, as their expiry and their vCPU.
    started: Pending<(Reading, VcpuIndex)>,
    offsets: ClockOffsets,
    cpus: Table<CpuId, PerCpu>,
    outcomes: Outcomes,
}

impl KvmTimers {
    pub fn of(&self, vcpu: VcpuIndex) -> Option<&GuestTimer> {
        self.timers.get(vcpu)
    }

    pub fn expect(&mut self, vcpu: VcpuIndex, hint: TimerHint) {
        self.timers.slot(vcpu).expect(hint);
    }

    /// Applies an event that `vcpus` and `kernel` have already seen.
    #[inline]
    pub fn apply(
        &mut self,
        event: &Event,
        vcpus: &mut Vcpus,
        kernel: &mut Kernel,
        exits: &ExitTable,
        (logging, isa): (KvmLogging, Option<Isa>),
    ) {
        let cpu = self.cpus.slot(event.cpu);
        // The end of a callback is not always recorded.
        let crosses = matches!(event.kind, EventKind::Kvm(Kvm::Entry { .. } | Kvm::Exit { .. }));
        match cpu.callback {
            Callback::Of { .. } if crosses || matches!(event.kind, EventKind::Switch { .. }) => {
                *cpu = PerCpu::default()
            }
            Callback::Orphan if crosses => cpu.callback = Callback::None,
            _ => {}
        }
        match (event.kind, &mut cpu.callback) {
            (EventKind::Hrtimer(Hrtimer::Start { timer, function, expires, .. }), _) if function.is_kvm_timer() => {
                self.start(timer, expires, event, vcpus, kernel);
            }
            (EventKind::Hrtimer(Hrtimer::Expire { timer, function, now }), callback) => {
                let offset = self.offsets.observe(event.ts, now);
                *callback = Callback::None;
                if !function.is_kvm_timer() {
                    return;
                }
                kernel.cpu_mut(event.cpu).mark_delivery();
                let Some((armed, (expires, index))) = self.started.take(timer) else {
                    // It belongs to the vCPU that it wakes, or else to the one that it interrupts.
                    *cpu = PerCpu {
                        callback: Callback::Orphan,
                        last_fired: Some(LastFired { timer, vcpu: vcpus.current(event) }),
                    };
                    return;
                };
                *cpu = PerCpu {
                    callback: Callback::Of { vcpu: index, posted: None },
                    last_fired: Some(LastFired { timer, vcpu: Some(index) }),
                };
                let host_cpu = kernel.cpu(event.cpu);
                let armed = (armed >= host_cpu.intact_since() && expires <= now).then_some(armed);
                let vcpu = &mut vcpus[index];
                let timer = self.timers.slot(index);
                timer.catch_up(vcpu);
                timer.hrtimer_expired(
                    offset.place(expires),
                    armed,
                    host_cpu.irq_start().unwrap_or(event.ts),
                    event.cpu,
                    vcpu,
                );
                vcpu.end_halt(event.ts);
                if !logging.has_timer_ends && exits.get(vcpu.state().exit).is_idle() {
                    vcpu.wake(event.ts);
                }
            }
            (EventKind::Hrtimer(Hrtimer::ExpireExit), callback) => {
                let Callback::Of { vcpu: index, posted } = std::mem::take(callback) else { return };
                let vcpu = &mut vcpus[index];
                // A trace without wake-up events still shows that the timer has woken a halted vCPU.
                if exits.get(vcpu.state().exit).is_idle() {
                    vcpu.wake(event.ts);
                }
                self.timers.slot(index).callback_ended(posted, event.cpu, event.ts, vcpu, &mut self.outcomes);
                self.announce(index, vcpus);
            }
            (EventKind::Kvm(Kvm::TimerLateness { cycles }), Callback::Of { vcpu, posted }) => {
                *posted = Some(event.ts);
                self.timers[*vcpu].measured_in_callback(cycles, event.ts);
            }
            (EventKind::Kvm(Kvm::AcceptIrq { .. }), Callback::Of { posted, .. }) => {
                posted.get_or_insert(event.ts);
            }
            (EventKind::Wake { pid, .. }, Callback::Orphan) => {
                if let Some(last) = &mut cpu.last_fired {
                    last.vcpu = vcpus.find(pid).or(last.vcpu);
                }
            }
            (EventKind::Kvm(kvm), Callback::None | Callback::Of { .. }) => {
                let Some(index) = vcpus.current(event) else { return };
                let vcpu = &vcpus[index];
                let timer = self.timers.slot(index);
                let out = &mut self.outcomes;
                timer.catch_up(vcpu);
                match kvm {
                    Kvm::Entry { .. } => timer.entry(event.ts, vcpu, out),
                    Kvm::Exit { code, access, .. } => timer.exit(code, access, event.ts, vcpu, out),
                    Kvm::Access { access: Some(access), written: Some(value) } => {
                        timer.write(access, value, event.ts, vcpu, out)
                    }
                    Kvm::InjectIrq { vector } => {
                        timer.take_remote_timer(vcpu);
                        timer.inject(vector);
                    }
                    Kvm::AcceptIrq { vcpu_id, vector } => {
                        timer.take_remote_timer(vcpu);
                        let class = exits.get(vcpu.state().exit).class;
                        let is_for_itself = !event.in_interrupt && vcpu.vcpu_id().is_none_or(|own| own == vcpu_id);
                        if is_for_itself
                            && timer.is_own_vector(vector, class)
                            && kernel.cpu(event.cpu).irq_start().is_none()
                        {
                            timer.accept(class, event.ts, vcpu, out);
                        }
                    }
                    Kvm::TimerLateness { cycles } => {
                        // Where `kvm_exit` is logged late, a value that seems to fall in guest time may not.
                        let exits_promptly =
                            isa == Some(Isa::Vmx) && (logging.prompt_vmx_exit || logging.version.is_none());
                        timer.measured(cycles, event.ts, logging.prompt_lateness || exits_promptly, vcpu, out);
                    }
                    _ => {}
                }
                self.announce(index, vcpus);
            }
            _ => {}
        }
    }

    fn start(&mut self, timer: u64, expires: Reading, event: &Event, vcpus: &Vcpus, kernel: &Kernel) {
        let restarts_itself = event.in_interrupt || kernel.cpu(event.cpu).irq_start().is_some();
        let owner = if restarts_itself {
            self.cpus[event.cpu].last_fired.filter(|last| last.timer == timer).and_then(|last| last.vcpu)
        } else {
            vcpus.current(event)
        };
        let Some(vcpu) = owner else { return };
        self.started.insert(timer, event.ts, (expires, vcpu));
        if restarts_itself {
            self.timers.slot(vcpu).restarted_itself();
        }
    }

    #[inline]
    fn announce(&mut self, index: VcpuIndex, vcpus: &mut Vcpus) {
        for outcome in self.outcomes.drain(..) {
            vcpus.announce(index, HostChange::Timer(outcome));
        }
    }

    pub fn trim(&mut self, vcpu: VcpuIndex, before: i64, most: usize) {
        self.timers.slot(vcpu).trim(before, most);
    }

    /// Announces the ticks that the trace's last entries have delivered.
    pub fn finish(&mut self, vcpus: &mut Vcpus) {
        for index in self.timers.keys() {
            self.timers[index].conclude(&mut self.outcomes);
            self.announce(index, vcpus);
        }
    }
}
