//! What a trace shows beyond the name of a cause.

use kvmlat_host::paths;
use kvmlat_model::cause::{Access, Kind, Label};
use kvmlat_model::report::LongExit;

use super::case::Case;
use super::sign::matches;

/// `split_lock_warn` sleeps for 10 ms, which the host's tick rounds up. trace-cmd's default text has no vector.
pub fn is_split_lock(case: &Case) -> bool {
    const PENALTY_NS: std::ops::Range<i64> = 9_500_000..25_000_000;
    let cause = case.cause;
    let is_penalty = |exit: &LongExit| exit.reason == "EXCEPTION_NMI" && PENALTY_NS.contains(&exit.duration_ns);
    let is_unnamed_exception =
        cause.kind == Kind::Exit && cause.name.kernel_name() == Some("EXCEPTION_NMI") && cause.detail.is_none();
    is_unnamed_exception && case.vm.longest_exits.iter().any(is_penalty)
}

/// To let the guest run code in a huge page, KVM unmaps it, and every other vCPU that uses the page faults too.
pub fn is_nx_split(case: &Case) -> bool {
    const HUGE_PAGE_BITS: u32 = 21;
    let page = |exit: &LongExit| exit.fault.map(|fault| fault.address >> HUGE_PAGE_BITS);
    let exits = &case.vm.longest_exits;
    let is_followed = |first: &LongExit| {
        let during = first.start_ns..first.start_ns.saturating_add(first.duration_ns);
        exits.iter().any(|next| next.vcpu != first.vcpu && during.contains(&next.start_ns) && page(next) == page(first))
    };
    let mut fetches = exits.iter().filter(|exit| exit.fault.is_some_and(|fault| fault.is_fetch));
    case.cause.detail == Some(Label::Access(Access::Fault)) && fetches.any(is_followed)
}

/// QEMU calls the threads of its pool `worker`. A snapshot lists a task of that name apart if it is another program's.
pub fn is_vmm_thread(case: &Case) -> bool {
    let cause = case.cause;
    if cause.kind != Kind::HostTask || cause.detail.is_some() || case.rival().is_some() {
        return false;
    }
    let name = cause.name.kernel_name().unwrap_or_default();
    let is_listed = case.host.vm().is_some_and(|vm| vm.helpers.iter().any(|task| case.pids().contains(&task.tid)));
    name == "worker" || is_listed && !name.starts_with("kvm-")
}

/// Whether the vCPU kept its CPU busy for many ticks of the slowest kernel, and the host's timer hardly fired.
pub fn has_no_tick(case: &Case) -> bool {
    const LONGEST_TICK_NS: i64 = 10_000_000;
    const FEWEST_TICKS: i64 = 8;
    let cpus = case.cpus();
    let timers = case.vm.noise.iter().filter(|noise| {
        cpus.contains(&noise.cpu)
            && noise.name.kernel_name().is_some_and(|name| matches("local_timer|arch_timer", name))
    });
    let fired = timers.fold(0_u64, |sum, noise| sum.saturating_add(noise.count));
    let busy_ns = case.vcpus().iter().map(|vcpu| vcpu.time.guest_ns).min().unwrap_or(0);
    let due = busy_ns / LONGEST_TICK_NS;
    let has_stayed = case.vcpus().iter().all(|vcpu| vcpu.host_cpus.len() <= 1);
    // With no timer at all, its events may not have been recorded.
    has_stayed && due >= FEWEST_TICKS && (1..=due.unsigned_abs() / 4).contains(&fired)
}

/// With APICv or AVIC, the processor takes an access to the APIC's page itself, and KVM never sees it as a fault.
pub fn lacks_apic_virtualisation(case: &Case) -> bool {
    let is_off = case.host.flag(case.host.of_vendor(paths::APIC_VIRTUALISATION)) == Some(false);
    is_off || case.cause.name.kernel_name().is_some_and(|name| matches("EPT_*|APIC_ACCESS|npf", name))
}

/// Only PREEMPT_RT has the threads `ktimers`, and distributions mark such a release.
pub fn has_real_time_guest(case: &Case) -> bool {
    let is_marked = case.vm.guest_kernel.as_deref().is_some_and(is_real_time_release);
    is_marked || case.vm.guest_tasks.iter().any(|task| matches("ktimers/*|ktimersoftd/*", &task.name))
}

pub fn is_real_time_release(release: &str) -> bool {
    let is_mark = |word: &str| matches!(word.trim_end_matches(|c: char| c.is_ascii_digit()), "rt" | "realtime");
    release.split(['-', '+', '.']).any(is_mark)
}
