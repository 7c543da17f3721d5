//! The kernel's periodic work on CPUs and memory.

use kvmlat_host::{Feature, cpu_words, format_cpu_mask, paths};
use kvmlat_units::counted;

use crate::safety::Change;
use crate::settings::finding::{Outcome, fail, moot, ok, warn};
use crate::settings::setting::{Setting, setting};
use crate::settings::subject::{Subject, shown_cpus};

pub const SETTINGS: &[Setting] = &[
    TIMER_MIGRATION,
    WORKQUEUES,
    STAT_INTERVAL,
    setting(
        "rcu-stall-warnings",
        rcu_stall_warnings,
        "Stall warnings are the evidence that a vCPU starves the kernel. Silencing them gains no latency.",
        "A stall is then printed, which is slow on a serial console.",
    ),
    MCE_POLLING,
    KSM,
    THP,
    NUMA_BALANCING,
];

pub const TIMER_MIGRATION: Setting = setting(
    "timer-migration",
    timer_migration,
    "The guest's timer is late if it moves to a CPU that is busy or asleep. Only a guest with cpu-pm=on and \
         APICv or AVIC gains by the move: its timer then needs no exit.",
    "With 0, every timer that is armed on the guest's CPU fires there; with 1, on another.",
)
.if_absent("This kernel does not move timers.")
.good_file(paths::TIMER_MIGRATION, "0");

/// Whether KVM posts this guest's timer interrupts, by the test in `kvm_can_post_timer_interrupt`. That saves an exit
/// only if the timer fires on another CPU, and `get_target_base` moves it there only with timer migration.
pub fn posts_timer_interrupts(subject: &Subject) -> bool {
    let host = subject.host;
    let has_apicv = host.flag(host.of_vendor(paths::APIC_VIRTUALISATION)) == Some(true);
    has_apicv && subject.vm.is_some_and(|vm| vm.cpu_pm) && host.flag(paths::POSTED_TIMER) == Some(true)
}

fn timer_migration(subject: &Subject) -> Outcome {
    Ok(match (subject.flag(paths::TIMER_MIGRATION)?, posts_timer_interrupts(subject)) {
        (false, false) => ok("Timers stay on the CPU that arms them."),
        (true, true) => moot("Timers may move, as this guest's posted timer interrupts need."),
        (true, false) => TIMER_MIGRATION.mend(warn("Timers may move to another CPU.")),
        (false, true) => warn("Timers cannot move, so this guest's posted timer interrupts still cost an exit.")
            .write([paths::TIMER_MIGRATION], "1"),
    })
}

pub const WORKQUEUES: Setting = setting(
    "workqueues",
    workqueues,
    "Unbound kernel work runs on any CPU in its mask. No mask moves per-CPU workers.",
    "The other CPUs handle that work.",
)
.shown_by(|subject| {
    let cpus = subject.mask(paths::WORKQUEUE_CPUS).ok()?;
    Some(shown_cpus(&format!("CPUs in {}", paths::WORKQUEUE_CPUS), &cpus))
});

fn workqueues(subject: &Subject) -> Outcome {
    subject.require_cpus()?;
    let allowed = subject.mask(paths::WORKQUEUE_CPUS)?;
    // Each workqueue's own mask, such as writeback's, is cut down to this one unless they share no CPU.
    if !subject.touches(&allowed) {
        return Ok(ok(format!("Unbound work runs on {}.", cpu_words(&allowed))));
    }
    let writeback = subject.mask(paths::WRITEBACK_CPUS).is_ok_and(|cpus| subject.touches(&cpus));
    let what = if writeback { "Unbound work, writeback included," } else { "Unbound work" };
    let mask = format_cpu_mask(&subject.narrowed(&allowed)?);
    Ok(warn(format!("{what} may run on {}.", subject.cpus_in_words()))
        .write([paths::WORKQUEUE_CPUS], &mask)
        .withheld_if(subject.no_room()))
}

pub const STAT_INTERVAL: Setting = setting(
    "vmstat",
    vmstat,
    "A kernel worker updates each CPU's memory statistics at this interval.",
    "Memory statistics get older, and each run takes as long as before.",
)
.good_file(paths::STAT_INTERVAL, "120");

/// The CPUs that `vmstat_shepherd` skips, on a kernel that has [`Feature::VmstatSparesIsolatedCpus`].
pub fn cpus_spared_vmstat(subject: &Subject) -> Vec<u32> {
    [subject.host.isolated(), subject.host.tickless()].into_iter().flatten().flatten().collect()
}

/// The kernel has no interval from which the work is harmless: a longer one only makes it rarer.
fn vmstat(subject: &Subject) -> Outcome {
    let is_spared = subject.host.has(Feature::VmstatSparesIsolatedCpus) == Some(true)
        && subject.outside(&cpus_spared_vmstat(subject)).is_empty();
    if is_spared && !subject.is_seen_in_trace {
        return Ok(moot("This kernel does not run that work on isolated CPUs."));
    }
    let seconds = subject.number(paths::STAT_INTERVAL)?;
    let message = format!("Memory statistics are updated every {seconds} s.");
    Ok(if seconds >= 120 { ok(message) } else { STAT_INTERVAL.mend(warn(message)) })
}

fn rcu_stall_warnings(subject: &Subject) -> Outcome {
    Ok(match subject.flag(paths::RCU_STALL_SUPPRESS)? {
        false => ok("RCU stalls are reported."),
        true if subject.host.flag(paths::RCU_STALL_PANIC) == Some(true) => warn("RCU stall warnings are suppressed.")
            .fix("First `sysctl kernel.panic_on_rcu_stall=0`. Then")
            .write([paths::RCU_STALL_SUPPRESS], "0")
            .withheld_if(Some("With kernel.panic_on_rcu_stall set, the first warning would stop the host.")),
        true => warn("RCU stall warnings are suppressed.").write([paths::RCU_STALL_SUPPRESS], "0"),
    })
}

pub const MCE_POLLING: Setting = setting(
    "mce-polling",
    mce_polling,
    "The machine-check poll runs on every CPU, isolated or not.",
    "Corrected hardware errors may then go unseen, on all CPUs.",
)
.if_absent("This kernel does not poll for machine checks.")
.good_file(paths::MCE_INTERVAL, "0")
.risks(Change::NoMcePolling)
.shown_by(|subject| {
    let is_ignored = subject.host.flag(paths::MCE_IGNORE) == Some(true);
    subject.shown(if is_ignored { paths::MCE_IGNORE } else { paths::MCE_INTERVAL })
});

fn mce_polling(subject: &Subject) -> Outcome {
    Ok(match subject.number(paths::MCE_INTERVAL)? {
        seconds if seconds == 0 || subject.host.flag(paths::MCE_IGNORE) == Some(true) => {
            ok("Machine checks are not polled.")
        }
        seconds => MCE_POLLING.mend(warn(format!("Machine checks are polled every {seconds} s."))),
    })
}

pub const KSM: Setting = setting(
    "ksm",
    ksm,
    "KSM write-protects the guest's pages, so that the next write to each one faults.",
    "Merged pages stay so until they are written, and then the host needs more memory.",
)
.if_absent("This kernel has no KSM.")
.good_file(paths::KSM, "0")
.risks(Change::NoKsm);

/// Writing 2 would unmerge every page on the host, which can take more memory than it has, and has no undo.
fn ksm(subject: &Subject) -> Outcome {
    const UNSHARE: &str = "To give the guest its own pages, restart it with `-machine mem-merge=off` (libvirt: \
                           `<nosharepages/>`).";
    let is_on_hugetlbfs = subject.vm.and_then(|vm| vm.memory).is_some_and(|memory| memory.huge_pages);
    let is_exempt = is_on_hugetlbfs || subject.vm.is_some_and(|vm| vm.no_merging);
    Ok(match (subject.number(paths::KSM)?, subject.host.number(paths::KSM_SHARED).unwrap_or(0)) {
        (1, _) | (0, 1..) if is_exempt && !subject.is_seen_in_trace => {
            moot("KSM is in use, and cannot merge this guest's pages.")
        }
        (1, _) => KSM.mend(fail("KSM is merging pages.")).fix(UNSHARE),
        (0, pages @ 1..) => {
            warn(format!("KSM has stopped, and left {} merged.", counted(pages.unsigned_abs(), "page")))
                .fix(UNSHARE)
                .leaving_out("Unmerging takes memory for every shared page on the host, and cannot be undone.")
        }
        _ => ok("KSM is off."),
    })
}

pub const THP: Setting = setting(
    "thp",
    thp,
    "To build transparent huge pages the host unmaps and moves the guest's memory. QEMU asks for them.",
    "Programs without hugetlbfs pages suffer more TLB misses.",
)
.if_absent("This kernel has no transparent huge pages.")
.good_file(paths::THP, "never");

fn thp(subject: &Subject) -> Outcome {
    let mode = subject.host.choice(paths::THP).ok_or_else(|| subject.unread(paths::THP))?;
    let message = format!("Transparent huge pages are set to {mode}");
    Ok(match subject.vm.and_then(|vm| vm.memory).is_some_and(|memory| memory.huge_pages) {
        _ if mode == "never" => ok(message + "."),
        true if !subject.is_seen_in_trace => moot(message + ", which does not touch a guest on hugetlbfs."),
        _ => THP.mend(warn(message + ".")),
    })
}

pub const NUMA_BALANCING: Setting = setting(
    "numa-balancing",
    numa_balancing,
    "NUMA balancing unmaps the guest's pages to see who touches them.",
    "Other programs' memory no longer follows them between nodes.",
)
.if_absent("This kernel has no NUMA balancing.")
.good_file(paths::NUMA_BALANCING, "0");

fn numa_balancing(subject: &Subject) -> Outcome {
    Ok(match subject.flag(paths::NUMA_BALANCING)? {
        false => ok("NUMA balancing is off."),
        true => NUMA_BALANCING.mend(warn("NUMA balancing is on.")),
    })
}
