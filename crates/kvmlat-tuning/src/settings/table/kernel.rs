//! The kernel's build, and what it was told at boot.

use kvmlat_host::{Fact, cpu_words, format_cpu_list, format_cpu_mask, paths};

use crate::settings::finding::{Finding, Outcome, fail, fault, ok, warn};
use crate::settings::setting::{Setting, setting};
use crate::settings::subject::{Subject, shown_cpus};

pub const SETTINGS: &[Setting] = &[
    setting(
        "preempt-rt",
        preempt_rt,
        "Without PREEMPT_RT, the vCPU waits for whatever kernel code holds a spinlock or runs as a softirq.",
        "Another kernel, with somewhat lower throughput.",
    ),
    ISOLATION,
    MANAGED_IRQ_FLAG,
    NOHZ_FULL,
    RCU_OFFLOAD,
    setting(
        "irq-default",
        irq_default,
        "Each new interrupt starts with the default affinity.",
        "The other CPUs take the interrupts.",
    )
    .shows_on_boot_line(),
    setting(
        "clocksource",
        clocksource,
        "Reading any clock but the CPU's own takes microseconds, and KVM needs it for a stable guest clock.",
        "If the kernel found the TSC unstable, forcing it makes time drift.",
    ),
    WATCHDOGS,
    setting(
        "huge-pages",
        huge_pages,
        "A guest on huge pages has fewer TLB misses, and its memory is never swapped, merged or collapsed.",
        "The pages are reserved whether the guest runs or not.",
    )
    .shows_on_boot_line(),
];

fn preempt_rt(subject: &Subject) -> Outcome {
    Ok(match subject.host.is_preempt_rt().ok_or_else(|| subject.unread(paths::BUILD))? {
        true => ok("The kernel is PREEMPT_RT."),
        false => warn("The kernel is not PREEMPT_RT.").fix("Boot your distribution's real-time kernel."),
    })
}

/// The fix is the option that isolates the CPUs, and keeps those that it lists already.
pub fn isolate(subject: &Subject, finding: Finding) -> Finding {
    let list = subject.boot_list(&subject.host.widened("isolcpus", &subject.cpus));
    let finding = finding.boot(format!("isolcpus={}{list}", subject.host.isolcpus_flags()));
    let finding = match subject.host.isolating_profile() {
        Some(name) => {
            finding.fix(format!("tuned writes that option from isolated_cores in /etc/tuned/{name}-variables.conf."))
        }
        None => finding,
    };
    match subject.host.version() {
        Some(_) => finding,
        None => finding.fix("Before Linux 5.6, leave out managed_irq: such a kernel may drop the whole option for it."),
    }
}

/// The fix is to keep managed interrupts off the CPUs.
pub fn steer_managed_irqs(subject: &Subject, finding: Finding) -> Finding {
    if subject.host.dialect().has_managed_irq {
        return isolate(subject, finding);
    }
    finding.fix("The flag needs Linux 5.6. Do not add it on this kernel, which may then drop the whole isolcpus=.")
}

/// The CPUs in words, if `list` misses some of them or none is known.
fn missing(subject: &Subject, list: &[u32]) -> Option<String> {
    match subject.outside(list) {
        _ if subject.cpus.is_empty() => Some(subject.cpus_in_words()),
        left if left.is_empty() => None,
        left => Some(subject.words(&left)),
    }
}

pub const ISOLATION: Setting = setting(
    "isolation",
    isolation,
    "The scheduler puts other tasks on any CPU that is not isolated.",
    "Isolation needs a reboot, and the host loses that CPU for other work.",
)
.shows_on_boot_line()
.shown_by(|subject| Some(shown_cpus("isolated CPUs", &subject.host.isolated()?)));

fn isolation(subject: &Subject) -> Outcome {
    subject.require_cpus()?;
    let isolated = subject.host.isolated().ok_or_else(|| subject.unread(paths::ISOLATED))?;
    Ok(match missing(subject, &isolated) {
        None => ok(format!("The scheduler puts no tasks on {}.", subject.cpus_in_words())),
        Some(cpus) => isolate(subject, fail(format!("The scheduler may put tasks on {cpus}."))),
    })
}

pub const MANAGED_IRQ_FLAG: Setting = setting(
    "isolation-managed-irq",
    managed_irq_flag,
    "The kernel spreads the queues of NVMe and similar devices over all CPUs, and ignores irqaffinity= for them.",
    "It needs a reboot, and must replace any other isolcpus=.",
)
.shows_on_boot_line()
.shown_by(|subject| subject.shown_boot_option("isolcpus"));

fn managed_irq_flag(subject: &Subject) -> Outcome {
    subject.require_cpus()?;
    subject.cmdline()?;
    if !subject.cpus.is_empty() && subject.host.avoids_managed_irqs(&subject.cpus) == Some(true) {
        return Ok(ok("isolcpus= has the managed_irq flag."));
    }
    Ok(steer_managed_irqs(
        subject,
        warn(format!("No managed_irq flag in isolcpus= covers {}.", subject.cpus_in_words())),
    ))
}

pub const NOHZ_FULL: Setting = setting(
    "nohz-full",
    nohz_full,
    "The host's tick interrupts the guest up to a thousand times a second.",
    "nohz_full needs a reboot, and makes each exit slightly slower.",
)
.shows_on_boot_line()
.shown_by(|subject| Some(shown_cpus("nohz_full CPUs", &subject.host.tickless()?)));

fn nohz_full(subject: &Subject) -> Outcome {
    subject.require_cpus()?;
    let tickless = subject.host.tickless().ok_or_else(|| subject.unread(paths::NOHZ_FULL))?;
    let usable: Vec<_> = tickless.iter().copied().filter(|&cpu| cpu != 0).collect();
    let Some(cpus) = missing(subject, &usable) else {
        return Ok(ok(format!("The tick can stop on {}.", subject.cpus_in_words())));
    };
    let finding = warn(format!("The tick keeps running on {cpus}."));
    let list = subject.boot_list(&[usable, subject.host.widened("nohz_full", &subject.cpus)].concat());
    Ok(if subject.cpus.contains(&0) {
        finding.fix("The boot CPU always keeps its tick; give the guest another, and list that in nohz_full=.")
    } else if subject.host.text(paths::NOHZ_FULL).is_none() {
        finding.fix(format!("This kernel lacks CONFIG_NO_HZ_FULL. Boot one that has it, with `nohz_full={list}`."))
    } else {
        finding.boot(format!("nohz_full={list}"))
    })
}

pub const RCU_OFFLOAD: Setting = setting(
    "rcu-offload",
    rcu_offload,
    "RCU callbacks run in batches, on the CPU that queued them.",
    "It needs a reboot, and the other CPUs run the callbacks.",
)
.shows_on_boot_line()
.shown_by(show_rcu_offload);

fn show_rcu_offload(subject: &Subject) -> Option<String> {
    let is_offloaded = subject.cpus.iter().all(|&cpu| subject.host.offloads_rcu(cpu) == Some(true));
    Some(format!("RCU callbacks are {}offloaded", if is_offloaded { "" } else { "not " }))
}

fn rcu_offload(subject: &Subject) -> Outcome {
    subject.require_cpus()?;
    let mut offloaded = Vec::new();
    for &cpu in &subject.cpus {
        offloaded.extend(subject.host.offloads_rcu(cpu).ok_or_else(|| subject.unread(paths::CMDLINE))?.then_some(cpu));
    }
    let Some(cpus) = missing(subject, &offloaded) else { return Ok(ok("RCU callbacks run on other CPUs.")) };
    let finding = warn(format!("RCU callbacks run on {cpus}."));
    let list = subject.boot_list(&subject.host.widened("rcu_nocbs", &subject.cpus));
    Ok(match subject.host.config("RCU_NOCB_CPU") {
        Some(false) => finding
            .fix(format!("This kernel lacks CONFIG_RCU_NOCB_CPU. Boot one that has it, with `rcu_nocbs={list}`.")),
        _ => finding.boot(format!("rcu_nocbs={list}")).fix("nohz_full= implies it."),
    })
}

fn irq_default(subject: &Subject) -> Outcome {
    let unset = subject.is_boot_line && subject.host.text(paths::DEFAULT_IRQ_CPUS).is_none();
    if !unset && !subject.touches(&subject.mask(paths::DEFAULT_IRQ_CPUS)?) {
        return Ok(ok(format!("New interrupts go to {}.", cpu_words(&subject.mask(paths::DEFAULT_IRQ_CPUS)?))));
    }
    let finding = warn(format!("New interrupts may go to {}.", subject.cpus_in_words()));
    if unset {
        return Ok(finding.fix("Boot with `irqaffinity=` and the list of the CPUs that are left to the host."));
    }
    let allowed = subject.mask(paths::DEFAULT_IRQ_CPUS)?;
    if subject.is_boot_line {
        let (overlap, left): (Vec<_>, Vec<_>) = allowed.iter().partition(|cpu| subject.cpus.contains(cpu));
        let finding = warn(format!("New interrupts may go to {}, which irqaffinity= includes.", cpu_words(&overlap)));
        return Ok(match overlap.contains(&0) {
            true => finding.fix("The kernel always adds the boot CPU; give the guest another."),
            false => finding.boot(format!("irqaffinity={}", format_cpu_list(&left))),
        });
    }
    let others = subject.narrowed(&allowed)?;
    let at_boot = format!("At boot: `irqaffinity={}`.", format_cpu_list(&others));
    Ok(finding.write([paths::DEFAULT_IRQ_CPUS], &format_cpu_mask(&others)).fix(at_boot).withheld_if(subject.no_room()))
}

fn clocksource(subject: &Subject) -> Outcome {
    let clock = subject.word(paths::CLOCKSOURCE)?;
    let message = format!("The clocksource is {clock}.");
    let slow = ["hpet", "acpi_pm", "pit", "jiffies", "refined-jiffies"].contains(&clock);
    let paravirtual = ["kvm-clock", "xen", "hyperv"].iter().any(|name| clock.starts_with(name));
    if !slow && !paravirtual {
        return Ok(ok(message));
    }
    let finding = fault(slow, message + if slow { "" } else { " This host is itself a guest." });
    Ok(match subject.host.text(paths::CLOCKSOURCES).is_some_and(|all| all.split(' ').any(|name| name == "tsc")) {
        true => finding.write([paths::CLOCKSOURCE], "tsc").withheld_if(doubt_of_tsc(subject, paravirtual)),
        false => finding.fix("The kernel does not offer the TSC; `dmesg | grep -i tsc` says why."),
    })
}

/// Why the TSC may not keep time on this host. No undo takes back the drift.
fn doubt_of_tsc(subject: &Subject, is_guest: bool) -> Option<&'static str> {
    let has_flag = |name| subject.host.cpuinfo("flags").is_some_and(|flags| flags.split(' ').any(|flag| flag == name));
    if is_guest || has_flag("hypervisor") {
        Some("The TSC of a virtual machine can jump when it is migrated.")
    } else if subject.host.cmdline().is_some_and(|line| line.has("clocksource")) {
        Some("The boot option clocksource= chose this clock, perhaps because the TSC drifts.")
    } else if !has_flag("constant_tsc") || !has_flag("nonstop_tsc") {
        Some("The CPU does not show constant_tsc and nonstop_tsc, so the host's time could drift.")
    } else {
        None
    }
}

pub const WATCHDOGS: Setting = setting(
    "watchdogs",
    watchdogs,
    "The lockup detectors interrupt each CPU that they watch every few seconds.",
    "A lockup on this CPU then goes unreported.",
)
.if_absent("This kernel has no lockup detector.")
.shown_by(show_watchdogs);

fn show_watchdogs(subject: &Subject) -> Option<String> {
    match [paths::WATCHDOG, paths::SOFT_WATCHDOG].into_iter().find(|path| subject.host.flag(path) == Some(false)) {
        Some(switch) => subject.shown(switch),
        None => Some(shown_cpus("kernel.watchdog_cpumask", &subject.host.cpu_list(paths::WATCHDOG_CPUS)?)),
    }
}

fn watchdogs(subject: &Subject) -> Outcome {
    subject.require_cpus()?;
    let is_off = |path| subject.host.flag(path) == Some(false) || subject.host.fact(path) == Fact::Absent;
    if subject.host.flag(paths::WATCHDOG) == Some(false) || is_off(paths::NMI_WATCHDOG) && is_off(paths::SOFT_WATCHDOG)
    {
        return Ok(ok("The lockup detectors are off."));
    }
    let watched = subject.host.cpu_list(paths::WATCHDOG_CPUS).ok_or_else(|| subject.unread(paths::WATCHDOG_CPUS))?;
    let unaudited: Vec<_> = watched.iter().copied().filter(|cpu| !subject.cpus.contains(cpu)).collect();
    let unaudited = if unaudited.is_empty() { subject.host_cpus()? } else { unaudited };
    let is_shared = !subject.outside(&subject.host.isolated().unwrap_or_default()).is_empty();
    Ok(match subject.touches(&watched) {
        false => ok(format!("The lockup detectors leave out {}.", subject.cpus_in_words())),
        true => warn(format!("A lockup detector watches {}.", subject.cpus_in_words()))
            .write([paths::WATCHDOG_CPUS], &format_cpu_list(&unaudited))
            .withheld_if(
                is_shared.then_some("The CPU is not isolated, so the detector still guards the host's own work there."),
            ),
    })
}

fn huge_pages(subject: &Subject) -> Outcome {
    let reserved = if subject.is_boot_line {
        let line = subject.cmdline()?;
        line.0.iter().any(|option| option.name == "hugepages" && option.value.as_deref().is_some_and(|n| n != "0"))
    } else {
        subject.host.has_huge_pages().ok_or_else(|| subject.unread(paths::HUGE_2M))?
    };
    Ok(match reserved {
        true => ok("Huge pages are reserved."),
        false => warn("No huge pages are reserved.").boot("default_hugepagesz=1G hugepagesz=1G hugepages=<guest-GiB>"),
    })
}
