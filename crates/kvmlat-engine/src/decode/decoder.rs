//! Turns one file's records into events, by the layouts of that file.

use std::sync::Arc;

use kvmlat_model::cause::{Access, Label};
use kvmlat_model::report::Role;
use rustc_hash::FxHashMap;
use tracedat::{Field, Record, StackFormat};

use super::event::{
    CoKernel, Event, EventKind, Hrtimer, Intruder, Kvm, Leaves, NO_PRIO, Reading, TIME_LIMIT, Targets, Task,
};
use super::exits::{ExitCode, Isa};
use super::layout::{Layout, TaskFields};
use super::names::{Name, Names};
use super::recorded::Recorded;
use crate::headers::Headers;
use crate::ids::{CpuId, Pid};

const SOFTIRQS: [&str; 10] =
    ["HI", "TIMER", "NET_TX", "NET_RX", "BLOCK", "IRQ_POLL", "TASKLET", "SCHED", "HRTIMER", "RCU"];
/// arm64's IPIs, by the first word of their reason, under the names that x86 gives them.
const IPIS: [(&str, &str); 3] = [("Rescheduling", "reschedule"), ("Function", "call_function"), ("IRQ", "irq_work")];
/// Bits of `prev_state` in `sched_switch`. The bit that marks a preemption lies above them all.
const SLEEP_STATES: u64 = 0xff;
const EXIT_STATES: u64 = 0x30;
const UNINTERRUPTIBLE: u64 = 0x02;
/// Addresses and IRQ numbers whose names are cached.
const MAX_CACHED: usize = 65_536;
const HARD_INTERRUPT_FLAG: u8 = 0x08;
/// The hard-interrupt, softirq and NMI bits of a record's flags.
const INTERRUPT_FLAGS: u8 = HARD_INTERRUPT_FLAG | 0x10 | 0x40;

#[derive(Clone)]
pub(crate) struct Decoder {
    headers: Arc<dyn Headers>,
    layouts: Vec<Option<Layout>>,
    softirqs: [Name; SOFTIRQS.len()],
    symbols: FxHashMap<u64, Name>,
    irq_numbers: FxHashMap<u64, Name>,
    /// The time of the latest event.
    now: i64,
}

impl Decoder {
    pub fn new(headers: Arc<dyn Headers>, recorded: &Recorded, role: Role, names: &mut Names) -> Self {
        let mut layouts = Vec::new();
        let stack = StackFormat::of(headers.formats(), headers.meta());
        for format in headers.formats().iter() {
            let is_stack = role == Role::Host && stack.is_some_and(|stack| stack.id == format.id);
            if let Some(layout) = if is_stack { Some(Layout::Stack) } else { Layout::of(format, recorded, role, names) }
            {
                let id = usize::from(format.id);
                layouts.resize(layouts.len().max(id + 1), None);
                layouts[id] = Some(layout);
            }
        }
        let softirqs = SOFTIRQS.map(|name| names.intern(name));
        Self {
            headers,
            layouts,
            softirqs,
            symbols: FxHashMap::default(),
            irq_numbers: FxHashMap::default(),
            now: i64::MIN,
        }
    }

    /// The ids of the events that it decodes.
    pub fn wanted(&self) -> Vec<u16> {
        (0..=u16::MAX).zip(&self.layouts).filter_map(|(id, layout)| layout.map(|_| id)).collect()
    }

    /// Whether the events with this id are switches from one task to another.
    #[inline]
    pub fn is_switch(&self, id: u16) -> bool {
        matches!(self.layouts.get(usize::from(id)), Some(Some(Layout::Switch { .. } | Layout::CoSwitch { .. })))
    }

    /// The event, and the bytes that come beside it. `None` if the analysis does not read such events.
    ///
    /// Time never runs back within one kernel, whatever a damaged file says.
    #[inline(always)] // So that the event is built where it is used, and not copied there.
    pub fn decode<'p>(&mut self, record: &Record<'p>, names: &mut Names) -> Option<(Event, &'p [u8])> {
        let bytes = match self.layouts.get(usize::from(record.id))?.as_ref()? {
            Layout::Stack => record.payload,
            Layout::IpiMask { mask, .. } => mask.bytes(record.payload).unwrap_or_default(),
            _ => &[],
        };
        let event = Event {
            kind: self.kind(record, names).unwrap_or(EventKind::Unused),
            ts: record.ts.clamp(-TIME_LIMIT, TIME_LIMIT).max(self.now),
            cpu: CpuId(record.cpu),
            pid: Pid(record.pid),
            in_interrupt: record.flags & INTERRUPT_FLAGS != 0,
            in_hard_interrupt: record.flags & HARD_INTERRUPT_FLAG != 0,
        };
        if !matches!(event.kind, EventKind::Unused | EventKind::Stack) {
            self.now = event.ts;
        }
        Some((event, bytes))
    }

    /// `None` if the event says nothing of use, or is too short for its fields.
    #[inline(always)]
    fn kind(&mut self, record: &Record<'_>, names: &mut Names) -> Option<EventKind> {
        let p = record.payload;
        let uint = |field: Field| field.uint(p);
        let pid = |field: Field| Some(Pid(field.int(p)? as i32));
        let time = |field: Field| Some(field.int(p)?.clamp(-TIME_LIMIT, TIME_LIMIT));
        let cpu =
            |field: Field| uint(field).filter(|&cpu| cpu < tracedat::limits::CPUS as u64).map(|cpu| CpuId(cpu as u32));
        let id = |field: Option<Field>| Some(field?.uint(p)? as u32);
        let accessed = |access, written| EventKind::Kvm(Kvm::Access { access: Some(access), written });
        let if_written = |write: Field, value: Field| if uint(write) == Some(1) { uint(value) } else { None };
        let layout = self.layouts.get(usize::from(record.id))?.as_ref()?;
        Some(match *layout {
            Layout::Stack => EventKind::Stack,
            Layout::Switch { prev, state, next } => EventKind::Switch {
                prev: task(prev, p, names)?,
                state: match uint(state)? {
                    0 => Leaves::Runnable,
                    state if state & SLEEP_STATES == 0 => Leaves::Preempted,
                    state if state & EXIT_STATES != 0 => Leaves::Dead,
                    UNINTERRUPTIBLE => Leaves::Blocked,
                    _ => Leaves::Asleep,
                },
                next: task(next, p, names)?,
            },
            Layout::Wake { pid: woken, name, target_cpu } => {
                EventKind::Wake { pid: pid(woken)?, name: text(name, p, names), target_cpu: target_cpu.and_then(cpu) }
            }
            Layout::Migrate { pid: moved, to } => EventKind::Migrate { pid: pid(moved)?, to: cpu(to)? },
            Layout::Idle { state } => {
                EventKind::Idle { state: Some(uint(state)? as u32).filter(|&state| state != u32::MAX) }
            }
            Layout::DeviceIrqEntry { irq, name, paired, names_timer } => {
                let name = match names.intern(name.text(p)?) {
                    Name::DOVETAIL_TIMER if names_timer => Name::LOCAL_TIMER,
                    name => name,
                };
                let detail = match uint(irq) {
                    Some(irq) if !name.is_timer_irq() => {
                        cached(&mut self.irq_numbers, irq, || names.intern_label(Label::Irq(irq)))
                    }
                    _ => Name::NONE,
                };
                EventKind::IrqEntry { name, detail, device: true, paired }
            }
            Layout::VectorEntry { name, paired } => {
                EventKind::IrqEntry { name, detail: Name::NONE, device: false, paired }
            }
            Layout::IpiEntry { reason, paired } => {
                let text = if reason.is_text() {
                    str::from_utf8(reason.text(p)?).ok()
                } else {
                    self.headers.string(uint(reason)?)
                };
                let text = text.unwrap_or("IPI");
                let known = IPIS.iter().find(|(start, _)| text.trim_start_matches('"').starts_with(start));
                EventKind::IrqEntry {
                    name: names.intern(known.map_or(text, |(_, name)| name)),
                    detail: Name::NONE,
                    device: false,
                    paired,
                }
            }
            Layout::IrqExit { device } => EventKind::IrqExit { device },
            Layout::SoftirqEntry { vector } => {
                EventKind::SoftirqEntry { name: *self.softirqs.get(uint(vector)? as usize)? }
            }
            Layout::SoftirqExit => EventKind::SoftirqExit,
            Layout::CallEntry { function, key, is_remote } => EventKind::CallEntry {
                is_remote,
                function: self.symbol(uint(function), names),
                key: key.and_then(uint).unwrap_or(0),
            },
            Layout::CallExit => EventKind::CallExit,
            Layout::Return => EventKind::Return,
            Layout::IrqNoise { name, ns } => {
                EventKind::Noise { by: Intruder::Irq(names.intern(name.text(p)?)), ns: time(ns)? }
            }
            Layout::SoftirqNoise { vector, ns } => {
                EventKind::Noise { by: Intruder::Softirq(*self.softirqs.get(uint(vector)? as usize)?), ns: time(ns)? }
            }
            Layout::ThreadNoise { pid: task, name, ns } => {
                EventKind::Noise { by: Intruder::Task(pid(task)?, names.intern(name.text(p)?)), ns: time(ns)? }
            }
            Layout::WorkStart { function, work } => EventKind::WorkStart {
                function: self.symbol(uint(function), names),
                key: work.and_then(uint).unwrap_or(0),
            },
            Layout::WorkEnd => EventKind::WorkEnd,
            Layout::Queue { key } => EventKind::Queue { key: uint(key)? },
            Layout::IpiOne { cpu: target, callback } => EventKind::Ipi {
                targets: Targets::One(cpu(target)?),
                callback: self.symbol(callback.and_then(uint), names),
            },
            Layout::IpiMask { callback, .. } => {
                EventKind::Ipi { targets: Targets::Mask, callback: self.symbol(callback.and_then(uint), names) }
            }
            Layout::Nmi { handler, ns } => {
                EventKind::Nmi { handler: self.symbol(handler.and_then(uint), names), ns: time(ns)?.max(0) }
            }
            Layout::Hwlat { inner, outer } => EventKind::Hwlat {
                ns: time(inner)?.max(outer.and_then(time).unwrap_or(0)).clamp(0, TIME_LIMIT / 1_000) * 1_000,
            },
            Layout::Timerlat { context, ns } => match uint(context)? {
                context @ (0 | 1) => EventKind::Timerlat { in_thread: context == 1, ns: time(ns)? },
                _ => return None,
            },
            Layout::HrtimerStart { timer, function, expires, soft_expires } => EventKind::Hrtimer(Hrtimer::Start {
                timer: uint(timer)?,
                function: self.symbol(uint(function), names),
                expires: Reading(time(expires)?),
                soft_expires: Reading(soft_expires.and_then(time).unwrap_or(-TIME_LIMIT)),
            }),
            Layout::HrtimerStartExpired { timer } => EventKind::Hrtimer(Hrtimer::StartExpired { timer: uint(timer)? }),
            Layout::HrtimerExpire { timer, function, now } => EventKind::Hrtimer(Hrtimer::Expire {
                timer: uint(timer)?,
                function: self.symbol(uint(function), names),
                now: Reading(time(now)?),
            }),
            Layout::HrtimerExpireExit => EventKind::Hrtimer(Hrtimer::ExpireExit),
            Layout::Shot { delta, ns_per_unit, after_write } => EventKind::CoKernel(CoKernel::Shot {
                delta: time(delta)?.saturating_mul(ns_per_unit).min(TIME_LIMIT),
                after_write,
            }),
            Layout::CoTimerStart { timer, value, interval, mode } => EventKind::CoKernel(CoKernel::TimerStart {
                timer: timer_key(timer, p, names)?,
                value: time(value)?,
                interval: interval.and_then(time).unwrap_or(0),
                relative: mode.and_then(uint) == Some(0),
            }),
            Layout::CoTimerExpire { timer } => {
                EventKind::CoKernel(CoKernel::TimerExpire { timer: timer_key(timer, p, names)? })
            }
            Layout::CoResume { pid: resumed, name } => {
                EventKind::CoKernel(CoKernel::Resume { pid: pid(resumed)?, name: text(name, p, names) })
            }
            Layout::CoSwitch { prev_pid, next } => {
                // A co-kernel's priorities rise with strength, and all of them beat Linux's.
                let next = task(next, p, names)?;
                let next = Task { prio: (-2_i16).saturating_sub(next.prio), ..next };
                EventKind::CoKernel(CoKernel::Switch { prev_pid: pid(prev_pid)?, next })
            }
            Layout::Entry { vcpu_id } => EventKind::Kvm(Kvm::Entry { vcpu_id: id(vcpu_id) }),
            Layout::X86Exit { vcpu_id, reason, isa, info1, intr_info, rip } => {
                let code = ExitCode::of_x86(isa.and_then(uint), uint(reason)? as u32);
                let access = code.access(info1.and_then(uint), intr_info.and_then(uint));
                EventKind::Kvm(Kvm::Exit { vcpu_id: id(vcpu_id), code, access, rip: rip.and_then(uint).unwrap_or(0) })
            }
            Layout::ArmExit { exception, class, rip } => {
                let code = match uint(exception)? as u32 & 0x7fff_ffff {
                    2 => ExitCode { isa: Isa::ArmTrap, number: uint(class)? as u32 },
                    number => ExitCode { isa: Isa::Arm, number },
                };
                EventKind::Kvm(Kvm::Exit { vcpu_id: None, code, access: None, rip: rip.and_then(uint).unwrap_or(0) })
            }
            Layout::OtherExit { reason } => {
                let code = ExitCode { isa: Isa::Other, number: uint(reason)? as u32 };
                EventKind::Kvm(Kvm::Exit { vcpu_id: None, code, access: None, rip: 0 })
            }
            Layout::Msr { write, msr, data } => accessed(Access::Msr(uint(msr)? as u32), if_written(write, data)),
            Layout::Apic { write, register, value } => {
                accessed(Access::Apic(uint(register)? as u32), if_written(write, value))
            }
            Layout::Port { port } => accessed(Access::Port(uint(port)? as u16), None),
            Layout::Mmio { address, access } => {
                const KVM_TRACE_MMIO_WRITE: u64 = 2;
                let write = access.filter(|&(kind, _)| uint(kind) == Some(KVM_TRACE_MMIO_WRITE));
                accessed(Access::address(uint(address)?), write.and_then(|(_, value)| uint(value)))
            }
            Layout::Fault { address, error_code } => match (address.and_then(uint), error_code.and_then(uint)) {
                (Some(address), Some(error_code)) => EventKind::Kvm(Kvm::PageFault { address, error_code }),
                _ => accessed(Access::Fault, None),
            },
            Layout::ArmWait { is_wfe } => {
                let access = (uint(is_wfe)? != 0).then_some(Access::WaitForEvent);
                EventKind::Kvm(Kvm::Access { access, written: None })
            }
            Layout::UserspaceExit => EventKind::Kvm(Kvm::UserspaceExit),
            // `kvm_arch_vcpu_ioctl_run` loads the guest's FPU as it begins, and the VMM's as it ends.
            Layout::GuestFpu { load } if uint(load)? == 0 => return None,
            Layout::GuestFpu { .. } => EventKind::Kvm(Kvm::UserspaceReturn),
            Layout::HaltEnd { ns, waited } => {
                EventKind::Kvm(Kvm::HaltEnd { ns: time(ns)?, has_slept: waited.and_then(uint) != Some(0) })
            }
            Layout::SetIrq { line, level } if uint(level)? != 0 => {
                EventKind::Kvm(Kvm::RaiseLine { line: uint(line)? as u32 })
            }
            Layout::SetIrq { .. } => return None,
            Layout::TimerLateness { delta } => EventKind::Kvm(Kvm::TimerLateness { cycles: time(delta)? }),
            Layout::InjectIrq { vector } => EventKind::Kvm(Kvm::InjectIrq { vector: uint(vector)? as u8 }),
            Layout::Msi { address, data } => {
                EventKind::Kvm(Kvm::Msi { vcpu_id: msi_target(uint(address)?)?, vector: uint(data)? as u8 })
            }
            Layout::AcceptIrq { vcpu_id, vector } => {
                EventKind::Kvm(Kvm::AcceptIrq { vcpu_id: uint(vcpu_id)? as u32, vector: uint(vector)? as u8 })
            }
        })
    }

    /// A function's name, or its address where the file has no symbols. They load on first use.
    #[inline]
    fn symbol(&mut self, address: Option<u64>, names: &mut Names) -> Name {
        let Some(address) = address.filter(|&address| address != 0) else { return Name::NONE };
        cached(&mut self.symbols, address, || match self.headers.symbol(address) {
            // The compiler's clones, such as `f.constprop.0`, are the function `f`.
            Some(symbol) => names.intern(symbol.split('.').next().unwrap_or(symbol)),
            None => names.intern(format!("{address:#x}")),
        })
    }
}

#[inline]
fn cached(cache: &mut FxHashMap<u64, Name>, key: u64, make: impl FnOnce() -> Name) -> Name {
    if cache.len() >= MAX_CACHED {
        cache.clear();
    }
    *cache.entry(key).or_insert_with(make)
}

#[inline]
fn task(fields: TaskFields, payload: &[u8], names: &mut Names) -> Option<Task> {
    let pid = Pid(fields.pid.int(payload)? as i32);
    let name = if pid == Pid::IDLE { Name::NONE } else { text(fields.name, payload, names) };
    let prio = fields.prio.and_then(|prio| i16::try_from(prio.int(payload)? as i32).ok());
    Some(Task { pid, name, prio: prio.unwrap_or(NO_PRIO) })
}

#[inline]
fn text(field: Option<Field>, payload: &[u8], names: &mut Names) -> Name {
    field.and_then(|field| field.text(payload)).map_or(Name::NONE, |text| names.intern(text))
}

fn timer_key(field: Field, payload: &[u8], names: &mut Names) -> Option<u64> {
    if field.is_text() { Some(names.intern(field.text(payload)?).key()) } else { field.uint(payload) }
}

/// The APIC that an MSI's address names, after `kvm_set_msi_irq`. `None` if it names several.
fn msi_target(address: u64) -> Option<u32> {
    const IS_LOGICAL: u64 = 1 << 2;
    let destination = (address >> 12 & 0xff | address >> 32 & 0xffff_ff00) as u32;
    if address & IS_LOGICAL == 0 {
        return Some(destination);
    }
    // A logical address is a cluster of 16 and a bit for each member. Linux's flat mode is like cluster 0.
    let members = destination as u16;
    members.is_power_of_two().then(|| (destination >> 16) * 16 + members.trailing_zeros())
}

#[cfg(test)]
mod tests {
    use super::msi_target;

    #[test]
    fn an_msi_names_its_apic_by_number_or_by_a_single_bit() {
        let addresses = [0xfee0_3000, 0x100_fee0_2000, 0xfee0_8004, 0x1_0000_fee0_2004, 0xfee0_3004];
        assert_eq!(addresses.map(msi_target), [Some(3), Some(258), Some(3), Some(17), None]);
    }
}
