//! What the trace says of a remedy or a candidate. What the host's settings say is in the table of settings.

use kvmlat_host::{Fact, Feature, Task, cpu_words, paths};
use kvmlat_model::cause::{Kind, Label};

use super::case::Case;
use super::sign::{Pattern, matches};
use super::state::State;
use super::{aims, patterns};
use crate::settings::Setting;
use crate::settings::subject::{Subject, Unread, shown_cpus};
use crate::settings::table::{housekeeping, kvm, memory};

/// When a remedy or a candidate bears on a case.
#[derive(Clone, Copy)]
pub enum Condition {
    Always,
    /// When the cause's detail fits the pattern.
    Detail(Pattern),
    /// For a candidate: unless the audit would pass this setting.
    Faulty(Setting),
    /// As one of the functions below says. Their `None` is [`State::Unknown`].
    Test(fn(&Case) -> Option<State>),
}

impl Condition {
    pub fn state(self, case: &Case) -> State {
        let state = match self {
            Self::Always => None,
            Self::Detail(pattern) => only_if(pattern.fits(case.cause.detail.as_ref())),
            Self::Faulty(setting) => only_if(may_be_faulty(&setting, case)),
            Self::Test(test) => test(case),
        };
        state.unwrap_or(State::Unknown)
    }
}

fn may_be_faulty(setting: &Setting, case: &Case) -> bool {
    match setting.assess(&Subject { is_seen_in_trace: false, ..case.subject() }) {
        Ok(finding) => finding.is_fault(),
        Err(Unread::Absent(_)) => false,
        Err(Unread::Because(_)) => true,
    }
}

fn only_if(applies: bool) -> Option<State> {
    (!applies).then_some(State::Unavailable)
}

/// Newer kernels spare a CPU the folding of memory statistics if it is isolated in either way.
pub fn spared_vmstat(case: &Case) -> Option<State> {
    if case.host.has(Feature::VmstatSparesIsolatedCpus) == Some(false) {
        return Some(State::Unavailable);
    }
    let subject = case.subject();
    subject.require_cpus().ok()?;
    case.host.isolated()?;
    let spared = housekeeping::cpus_spared_vmstat(&subject);
    let reading = shown_cpus("isolated CPUs", &spared);
    Some(if subject.outside(&spared).is_empty() { State::InForce(reading) } else { State::Open(reading) })
}

/// Open only when the kernel is known to lack the feature.
pub fn lacks_nohz_full(case: &Case) -> Option<State> {
    // The file exists only with the feature, and so outweighs a configuration that may be another kernel's.
    let lacks = case.host.text(paths::NOHZ_FULL).is_none() && case.host.tickless().is_some();
    Some(if lacks { State::Open("no CONFIG_NO_HZ_FULL".into()) } else { State::Unavailable })
}

pub fn can_stop_tick(case: &Case) -> Option<State> {
    if let Some(known) = tick_seen_stopped(case) {
        return Some(known);
    }
    only_if(!case.cpus().contains(&0) && lacks_nohz_full(case) == Some(State::Unavailable))
}

/// Without a snapshot, the trace can show that `nohz_full=` is in force, and with it `rcu_nocbs=`.
pub fn tick_seen_stopped(case: &Case) -> Option<State> {
    let is_seen = case.host.tickless().is_none() && patterns::has_no_tick(case);
    is_seen.then(|| State::InForce("the CPU has no regular tick".into()))
}

pub fn is_unpinned(case: &Case) -> Option<State> {
    only_if(!case.unpinned().is_empty())
}

/// Applies only when the snapshot shows that the CPU is not isolated.
pub fn seen_unisolated(case: &Case) -> Option<State> {
    only_if(case.host.isolated().is_some_and(|isolated| !case.subject().outside(&isolated).is_empty()))
}

/// Applies only when the vCPU is known to be an ordinary task.
pub fn seen_ordinary(case: &Case) -> Option<State> {
    only_if(case.vcpu_priority() == Some(0))
}

pub fn is_burst(case: &Case) -> Option<State> {
    only_if(case.burst().is_some())
}

pub fn is_several(case: &Case) -> Option<State> {
    only_if(case.is_several())
}

pub fn several_may_be_moved(case: &Case) -> Option<State> {
    only_if(case.is_several() && aims::in_place_of_move(case).is_none())
}

pub fn apic_not_virtualised(case: &Case) -> Option<State> {
    only_if(patterns::lacks_apic_virtualisation(case))
}

/// Applies to the exits that a guest's ordinary timers cause.
pub fn is_timer_traffic(case: &Case) -> Option<State> {
    only_if(case.burst().is_none() && case.vm.vcpus.len() > 1)
}

pub fn guest_may_lack_preempt_rt(case: &Case) -> Option<State> {
    only_if(!patterns::has_real_time_guest(case))
}

pub fn has_real_time_guest(case: &Case) -> Option<State> {
    only_if(patterns::has_real_time_guest(case))
}

pub fn on_boot_cpu(case: &Case) -> Option<State> {
    only_if(case.cpus().contains(&0))
}

pub fn has_managed_irq_flag(case: &Case) -> Option<State> {
    only_if(case.host.dialect().has_managed_irq)
}

/// The interrupt is in the trace, so it can be moved unless the kernel manages it.
pub fn irq_movable(case: &Case) -> Option<State> {
    let number = case.irq()?;
    let irq = case.host.irqs.as_ref()?.iter().find(|irq| irq.irq == number)?;
    if irq.managed {
        return Some(State::Unavailable);
    }
    Some(State::Open(format!("IRQ {number} may go to {}", cpu_words(&irq.allowed_cpus))))
}

/// Applies only to an interrupt that the snapshot shows to be managed.
pub fn irq_managed(case: &Case) -> Option<State> {
    only_if(irq_movable(case) == Some(State::Unavailable) && case.host.dialect().has_managed_irq)
}

/// Without a snapshot, the work's period shows whether the interval is long already.
pub fn vmstat_is_frequent(case: &Case) -> Option<State> {
    let is_read = case.host.number(paths::STAT_INTERVAL).is_some();
    only_if(is_read || case.period_ns().is_none_or(|period| period < 100_000_000_000))
}

/// The trace shows the vCPU's priority, so this needs no snapshot. Priority 1 is no match for a real-time rival.
pub fn vcpu_real_time(case: &Case) -> Option<State> {
    only_if(case.vcpu_priority()? == 0 && !case.rival().is_some_and(|task| task.policy.is_real_time()))
}

/// Applies only when the snapshot shows the task at the vCPU's real-time priority or above.
pub fn outranked(case: &Case) -> Option<State> {
    let is_above = |task: &&Task| task.policy.is_real_time() && task.priority >= case.vcpu_priority().unwrap_or(0);
    let reading = |task: &Task| State::Open(format!("{} is {}", case.cause.name, task.policy.describe(task.priority)));
    Some(case.rival().filter(is_above).map_or(State::Unavailable, reading))
}

/// Applies when the task is real-time and the vCPU is not. With the task lowered, the two would still take turns.
pub fn would_take_turns(case: &Case) -> Option<State> {
    only_if(case.vcpu_priority() == Some(0) && case.rival().is_some_and(|task| task.policy.is_real_time()))
}

/// As [`outranked`]. A task that the snapshot lacks counts too, if it held up a real-time vCPU.
pub fn likely_outranked(case: &Case) -> Option<State> {
    match case.rival() {
        Some(_) => outranked(case),
        None => only_if(case.vcpu_priority().is_some_and(|priority| priority > 0)),
    }
}

/// As [`likely_outranked`], unless the host needs that task's priority.
pub fn may_be_lowered(case: &Case) -> Option<State> {
    if case.rival().is_some_and(aims::needs_its_priority) { Some(State::Unavailable) } else { likely_outranked(case) }
}

/// Applies unless the snapshot shows that moving the task would harm or fail.
pub fn may_be_moved(case: &Case) -> Option<State> {
    only_if(aims::in_place_of_move(case).is_none())
}

/// Applies when a real-time vCPU was held up by a task that the snapshot lacks.
pub fn may_be_outranked(case: &Case) -> Option<State> {
    only_if(case.vcpu_priority().is_some_and(|priority| priority > 0) && case.rival().is_none())
}

/// Applies when a real-time vCPU was held up by a task that is not known to outrank it, unless the host is PREEMPT_RT.
pub fn not_preempted(case: &Case) -> Option<State> {
    let is_marked = || case.host.kernel().is_some_and(patterns::is_real_time_release);
    let is_real_time = case.vcpu_priority().is_some_and(|priority| priority > 0);
    let is_preempt_rt = case.host.is_preempt_rt().unwrap_or_else(is_marked);
    only_if(is_real_time && !is_preempt_rt && outranked(case) == Some(State::Unavailable))
}

pub fn has_sender(case: &Case) -> Option<State> {
    only_if(case.cause.sender.is_some())
}

pub fn lacks_sender(case: &Case) -> Option<State> {
    only_if(case.cause.sender.is_none())
}

pub fn names_function(case: &Case) -> Option<State> {
    only_if(case.function().is_some())
}

pub fn names_no_function(case: &Case) -> Option<State> {
    only_if(!case.names_functions())
}

pub fn in_vmm(case: &Case) -> Option<State> {
    only_if(case.cause.kind == Kind::Userspace)
}

/// Whether the task that ran instead of the vCPU is one of those that the kernel keeps on each CPU,
/// such as `kworker/4:1` or `ksoftirqd/4`.
fn ran_per_cpu_thread(case: &Case) -> bool {
    let is_per_cpu = |task: &str| matches("*/#*", task) && !task.starts_with("irq/");
    matches!(&case.cause.detail, Some(Label::RanInstead { task, .. }) if is_per_cpu(task))
}

pub fn ran_movable_task(case: &Case) -> Option<State> {
    only_if(!ran_per_cpu_thread(case))
}

pub fn ran_bound_task(case: &Case) -> Option<State> {
    only_if(ran_per_cpu_thread(case))
}

pub fn still_throttled(case: &Case) -> Option<State> {
    only_if(case.host.is_throttled() != Some(false))
}

/// Polling helps only if the guest's halts are longer than KVM polls, and short enough to poll through.
pub fn halt_polling(case: &Case) -> Option<State> {
    const DEFAULT_NS: i64 = 200_000;
    const LONGEST_NS: i64 = 1_000_000_000;
    let subject = case.subject();
    match (subject.polling_needed_ns, kvm::HALT_POLLING.current(&subject)) {
        (Some(needed), _) if needed > LONGEST_NS => Some(State::Unavailable),
        (Some(_), Some(_)) => Some(State::of(&kvm::HALT_POLLING, &subject)),
        (Some(needed), None) => only_if(needed > DEFAULT_NS),
        (None, current) => current.map(State::Open),
    }
}

pub fn timers_may_move(case: &Case) -> Option<State> {
    only_if(
        case.host.fact(paths::TIMER_MIGRATION) != Fact::Absent && case.host.flag(paths::TIMER_MIGRATION) != Some(false),
    )
}

/// Applies when the snapshot shows that the guest's timer leaves its CPU so that KVM can post the interrupt.
pub fn timer_moves_to_be_posted(case: &Case) -> Option<State> {
    only_if(
        housekeeping::posts_timer_interrupts(&case.subject()) && case.host.flag(paths::TIMER_MIGRATION) == Some(true),
    )
}

/// Applies when the snapshot does not show that, and the guest idles without an exit, as posting needs.
pub fn timer_may_be_posted(case: &Case) -> Option<State> {
    let is_shown = timer_moves_to_be_posted(case).is_none();
    only_if(!is_shown && !case.vm.exits.iter().any(|exit| exit.idle))
}

/// One remedy both locks the guest's memory and allocates it.
pub fn memory_held(case: &Case) -> Option<State> {
    let subject = case.subject();
    let is_fault = |setting: Setting| Some(setting.assess(&subject).ok()?.is_fault());
    Some(match is_fault(memory::LOCKED)? || is_fault(memory::PREALLOCATED)? {
        true => State::Open("guest memory is not preallocated and locked".into()),
        false => State::InForce("guest memory is preallocated and locked".into()),
    })
}

/// Applies unless APICv or AVIC is on. A CPU that lacks the feature has its exits all the same.
pub fn apic_emulated(case: &Case) -> Option<State> {
    let path = case.host.of_vendor(paths::APIC_VIRTUALISATION);
    only_if(case.host.fact(path) != Fact::Absent && case.host.flag(path) != Some(true))
}

pub fn lacks_apicv(case: &Case) -> Option<State> {
    only_if(kvm::APICV.assess(&case.subject()).is_ok_and(|finding| finding.is_moot))
}

pub fn splits_huge_pages(case: &Case) -> Option<State> {
    let path = paths::NX_HUGE_PAGES;
    let is_off =
        case.host.flag(path) == Some(false) || matches!(case.host.fact(path), Fact::Absent | Fact::Text("never"));
    only_if(!is_off)
}

pub fn mitigated(case: &Case) -> Option<State> {
    only_if(case.host.cmdline().is_none_or(|line| line.get("mitigations") != Some("off")))
}

/// The timer advance is worth a few microseconds, so it cannot explain more.
pub fn small_delay(case: &Case) -> Option<State> {
    only_if(case.cause.max_ns < 20_000)
}

/// A clamped timer shows as ticks that are exactly the minimum period apart.
pub fn ticks_at_minimum_period(case: &Case) -> Option<State> {
    let minimum_us = case.host.number(paths::MIN_TIMER_PERIOD).unwrap_or(200);
    let ticks = case.vm.headline().map_or(0.0, |series| series.count as f64);
    only_if((case.vm.duration_ns as f64 / ticks / 1e3 / minimum_us as f64 - 1.0).abs() < 0.02)
}

pub fn on_x86(case: &Case) -> Option<State> {
    only_if(!is_arm(case))
}

pub fn on_arm(case: &Case) -> Option<State> {
    only_if(is_arm(case))
}

/// An arm64 host shows in the names of its exits.
fn is_arm(case: &Case) -> bool {
    let mut names = case.vm.exits.iter().map(|exit| exit.reason.as_str()).chain(case.cause.name.kernel_name());
    names.any(|name| matches("WF*|DABT_LOW|SYS64|HVC64", name))
}
