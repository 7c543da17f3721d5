//! The trackers alone, each under a drawn timeline. One letter is one microsecond.

use kvmlat_model::report::Role;

use super::{Activity, Host, HostChange, Kernel, KernelLogging, KvmLogging, Layer, Place, Sched, Tasks, Timeline};
use super::{TimerOutcome, VcpuState};
use crate::decode::{Event, EventKind, ExitCode, ExitTable, Hrtimer, Isa, Kvm, Leaves, Name, Names, Reading, Task};
use crate::ids::{CpuId, Pid};
use crate::interval::Interval;

const US: i64 = 1_000;
const CPU: CpuId = CpuId(1);
const IDLE: Task = Task { pid: Pid::IDLE, name: Name::NONE, prio: 120 };
const VCPU: Task = Task { pid: Pid(50), name: Name::NONE, prio: 49 };
const HOG: Task = Task { pid: Pid(60), name: Name::NONE, prio: 0 };
const WEAK: Task = Task { pid: Pid(70), name: Name::NONE, prio: 120 };

const ENTRY: EventKind = EventKind::Kvm(Kvm::Entry { vcpu_id: Some(0) });
const IRQ: EventKind = EventKind::IrqEntry { name: Name::RESCHEDULE, detail: Name::NONE, device: false, paired: true };
const IRQ_END: EventKind = EventKind::IrqExit { device: false };
const CPUID: u32 = 10;
const HLT: u32 = 12;

fn exit(number: u32) -> EventKind {
    EventKind::Kvm(Kvm::Exit { vcpu_id: Some(0), code: ExitCode { isa: Isa::Vmx, number }, access: None, rip: 0 })
}

fn switch(prev: Task, state: Leaves, next: Task) -> EventKind {
    EventKind::Switch { prev, state, next }
}

/// A host, and what it has said of its timers, after events that are each a microsecond, a task and a kind.
fn run(events: &[(i64, Task, EventKind)]) -> (Host, Vec<TimerOutcome>) {
    let logging = KernelLogging { cpus: 2, has_timer_irqs: true, has_timer_ends: true, ..KernelLogging::default() };
    let kernel = Kernel::new(Role::Host, logging, Tasks::default(), Interval::ALL);
    let logging = KvmLogging {
        is_timed: true,
        has_entries: true,
        has_timer_ends: true,
        every_entry: true,
        ..KvmLogging::default()
    };
    let (mut host, mut names) = (Host::new(kernel, ExitTable::new(Vec::new()), logging), Names::new());
    host.watch(CPU);
    let mut outcomes = Vec::new();
    let mut collect = |host: &Host| {
        for (_, change) in host.changes() {
            if let HostChange::Timer(outcome) = change {
                outcomes.push(*outcome);
            }
        }
    };
    for &(us, task, kind) in events {
        let event = Event { ts: us * US, cpu: CPU, pid: task.pid, in_interrupt: false, in_hard_interrupt: false, kind };
        host.apply(&event, &mut names);
        collect(&host);
    }
    host.finish();
    collect(&host);
    (host, outcomes)
}

fn draw<T: Copy + PartialEq>(timeline: &Timeline<T>, host: &Host, letter: impl Fn(T) -> char) -> String {
    (0..=host.kernel().now() / US).map(|us| timeline.at(us * US).0.map_or(' ', &letter)).collect()
}

/// `v` is the vCPU's thread, `t` another task, `.` idle, `I` an interrupt, `S` a softirq, `N` an NMI and `?` unknown.
fn cpu(host: &Host) -> String {
    draw(host.kernel().cpu(CPU).timeline(), host, |activity: Activity| match activity.layer {
        Layer::Unknown => '?',
        Layer::Irq => 'I',
        Layer::Softirq => 'S',
        Layer::Nmi => 'N',
        _ if activity.pid == Pid::IDLE => '.',
        _ if activity.pid == VCPU.pid => 'v',
        _ => 't',
    })
}

/// `g` is the guest, `k` KVM and `u` the VMM. Off its CPU the vCPU is `s`leeping, `w`oken, `p`reempted or `T`hrottled.
fn vcpu(host: &Host) -> String {
    draw(host.vcpus()[host.vcpus().find(VCPU.pid).unwrap()].timeline(), host, |state: VcpuState| {
        match (state.place, state.sched) {
            (Place::Unknown, _) => '?',
            (_, Sched::Sleeping | Sched::Behind) => 's',
            (_, Sched::Woken) => 'w',
            (_, Sched::Preempted) => 'p',
            (_, Sched::Throttled) => 'T',
            (Place::Guest, _) => 'g',
            (Place::Kvm, _) => 'k',
            (Place::Vmm, _) => 'u',
        }
    })
}

#[test]
fn an_interrupt_covers_a_softirq_and_an_nmi_is_drawn_backwards() {
    let (host, _) = run(&[
        (0, IDLE, switch(IDLE, Leaves::Runnable, HOG)),
        (2, HOG, EventKind::SoftirqEntry { name: Name::NONE }),
        (4, HOG, IRQ),
        (6, HOG, IRQ_END),
        (8, HOG, EventKind::SoftirqExit),
        (12, HOG, EventKind::Nmi { handler: Name::NONE, ns: 2 * US }),
        (14, HOG, switch(HOG, Leaves::Asleep, IDLE)),
    ]);
    assert_eq!(cpu(&host), "ttSSIISSttNNtt.");
}

#[test]
fn a_task_that_no_switch_has_brought_reveals_a_hole() {
    let (host, _) =
        run(&[(0, IDLE, switch(IDLE, Leaves::Runnable, HOG)), (2, HOG, IRQ), (3, HOG, IRQ_END), (7, WEAK, IRQ)]);
    assert_eq!(cpu(&host), "ttI????I");
    assert_eq!(host.kernel().holes().count, 1);
}

#[test]
fn a_vcpu_goes_through_kvm_and_the_vmm() {
    let (host, _) = run(&[
        (0, VCPU, ENTRY),
        (3, VCPU, exit(CPUID)),
        (5, VCPU, EventKind::Kvm(Kvm::UserspaceExit)),
        (9, VCPU, ENTRY),
    ]);
    assert_eq!(vcpu(&host), "gggkkuuuug");
}

#[test]
fn a_host_event_opens_an_exit_that_is_logged_late() {
    let (host, _) =
        run(&[(0, VCPU, ENTRY), (2, VCPU, IRQ), (4, VCPU, IRQ_END), (6, VCPU, exit(CPUID)), (7, VCPU, ENTRY)]);
    assert_eq!(cpu(&host), "vvIIvvvv");
    assert_eq!(vcpu(&host), "ggkkkkkg");
}

#[test]
fn a_vcpu_is_preempted_by_a_stronger_task_and_throttled_behind_a_weaker() {
    let (host, _) = run(&[
        (0, VCPU, ENTRY),
        (1, VCPU, exit(CPUID)),
        (2, VCPU, switch(VCPU, Leaves::Preempted, HOG)),
        (5, HOG, switch(HOG, Leaves::Asleep, WEAK)),
        (8, WEAK, switch(WEAK, Leaves::Preempted, VCPU)),
        (9, VCPU, ENTRY),
    ]);
    assert_eq!(cpu(&host), "vvttttttvv");
    assert_eq!(vcpu(&host), "gkpppTTTkg");
}

#[test]
fn a_timer_wakes_a_halted_vcpu_and_is_delivered_at_the_entry() {
    let (timer, function, expires) = (1, Name::APIC_TIMER_FN, Reading(6 * US));
    let (host, outcomes) = run(&[
        (0, VCPU, ENTRY),
        (1, VCPU, exit(HLT)),
        (1, VCPU, EventKind::Hrtimer(Hrtimer::Start { timer, function, expires, soft_expires: expires })),
        (2, VCPU, switch(VCPU, Leaves::Asleep, IDLE)),
        (8, IDLE, IRQ),
        (8, IDLE, EventKind::Hrtimer(Hrtimer::Expire { timer, function, now: Reading(8 * US) })),
        (9, IDLE, EventKind::Hrtimer(Hrtimer::ExpireExit)),
        (10, IDLE, IRQ_END),
        (11, IDLE, switch(IDLE, Leaves::Runnable, VCPU)),
        (12, VCPU, ENTRY),
    ]);
    let late = host.timer(host.vcpus().find(VCPU.pid).unwrap()).unwrap().history().late();
    assert_eq!(cpu(&host), "vv......II.vv");
    assert_eq!(vcpu(&host), "gkssssssswwkg");
    assert_eq!(draw(late, &host, |cpu| if cpu.is_some() { 'L' } else { ' ' }), "      LL     ");
    assert_eq!(outcomes, [TimerOutcome::Delivered { due: 6 * US, at: 12 * US }]);
}

#[test]
fn two_entries_in_a_row_leave_the_time_between_them_unknown() {
    let (host, _) = run(&[(0, VCPU, ENTRY), (1, VCPU, exit(CPUID)), (2, VCPU, ENTRY), (6, VCPU, ENTRY)]);
    assert_eq!(vcpu(&host), "gk????g");
}
