//! The firmware's choices, as far as they show from Linux.

use kvmlat_host::{Fact, RunningVm, cpu_words, format_cpu_list, paths};
use kvmlat_units::{count, counted};

use crate::settings::finding::{Outcome, fault, ok, unknown, warn};
use crate::settings::setting::{Setting, setting};
use crate::settings::subject::{Subject, Unread};

pub const SETTINGS: &[Setting] = &[
    setting(
        "smt",
        smt,
        "Hardware threads of one core share its pipeline and caches, so a busy sibling slows the guest, and no trace \
         shows it.",
        "The host loses the sibling for other work.",
    ),
    setting(
        "frequency",
        frequency,
        "A CPU that clocked down while idle runs the next tick slowly, and stalls while it changes speed.",
        "More power and heat.",
    ),
    setting(
        "turbo",
        turbo,
        "With turbo, the CPU's speed follows the heat and the load on other cores.",
        "All CPUs lose their peak speed.",
    ),
    C_STATES,
    setting(
        "iommu",
        iommu,
        "Passing a device through, and posting its interrupts to the guest, needs the IOMMU. Nothing else here does.",
        "A reboot.",
    ),
    setting(
        "smi",
        smi,
        "An SMI stops all CPUs, often for 100 µs or more, and leaves nothing in a trace.",
        "Some SMIs protect the hardware; follow the vendor's guide.",
    ),
];

fn smt(subject: &Subject) -> Outcome {
    if matches!(subject.host.text(paths::SMT), Some("off" | "forceoff" | "notsupported")) {
        return Ok(ok("SMT is off."));
    }
    let unread = || {
        subject.cpus.iter().map(|&cpu| paths::cpu(cpu, paths::SIBLINGS)).find(|p| subject.host.cpu_list(p).is_none())
    };
    let siblings = subject.host.siblings(&subject.cpus).ok_or_else(|| subject.unread(&unread().unwrap_or_default()))?;
    let isolated = subject.host.isolated().unwrap_or_default();
    let busy: Vec<_> = siblings.iter().copied().filter(|cpu| !isolated.contains(cpu)).collect();
    let pinned: Vec<_> = subject.host.vms.iter().flat_map(RunningVm::pinned_cpus).collect();
    let used = subject.cpus.iter().filter(|cpu| pinned.contains(cpu));
    let neighbours = used.flat_map(|&cpu| subject.host.siblings(&[cpu]).unwrap_or_default());
    let guests: Vec<_> = neighbours.filter(|cpu| pinned.contains(cpu)).collect();
    let shared = warn(format!("The host's work runs on {}, on the same core.", cpu_words(&busy)));
    Ok(match busy.as_slice() {
        // It cannot go offline, and keeps its tick.
        _ if busy.contains(&0) => {
            shared.fix("The host always uses CPU 0. Give the guest another core, or turn SMT off in the firmware.")
        }
        _ if busy.iter().any(|cpu| pinned.contains(cpu)) => {
            shared.fix("A vCPU is pinned there. Give each real-time vCPU a core of its own, and isolate its sibling.")
        }
        [first, ..] => shared.fix(format!(
            "Add {} to isolcpus=, or `echo 0 > {}`, or turn SMT off in the firmware.",
            format_cpu_list(&busy),
            paths::cpu(*first, "online")
        )),
        [] if !guests.is_empty() => warn(format!("A vCPU on {} shares its core with another.", cpu_words(&guests)))
            .fix("Give each real-time vCPU a core of its own, and leave the sibling idle."),
        [] if siblings.is_empty() => ok(format!("No other CPU shares a core with {}.", subject.cpus_in_words())),
        [] => ok(format!("SMT is on, and the sibling, {}, is isolated too.", cpu_words(&siblings))),
    })
}

fn frequency(subject: &Subject) -> Outcome {
    let mut scaling = Vec::new();
    let mut governors = Vec::new();
    for &cpu in &subject.cpus {
        let governor = subject.word(&paths::cpu(cpu, paths::GOVERNOR)).map_err(no_cpufreq)?;
        let [min, max] =
            [paths::MIN_FREQUENCY, paths::MAX_FREQUENCY].map(|file| subject.host.number(&paths::cpu(cpu, file)));
        let is_fixed = matches!((min, max), (Some(min), Some(max)) if min == max);
        if governor != "performance" && !is_fixed {
            scaling.push(cpu);
            governors.push(governor);
        }
    }
    governors.dedup();
    if scaling.is_empty() {
        return Ok(ok("The kernel does not scale the frequency down."));
    }
    let finding =
        warn(format!("The frequency of {} follows the {} governor.", cpu_words(&scaling), governors.join(", ")));
    let is_set_by_hand = governors.contains(&"userspace");
    let offered =
        subject.host.text(&paths::cpu(scaling[0], paths::GOVERNORS)).is_none_or(|all| all.contains("performance"));
    Ok(match offered {
        true => finding
            .write(scaling.iter().map(|&cpu| paths::cpu(cpu, paths::GOVERNOR)), "performance")
            .withheld_if(is_set_by_hand.then_some("Undo could not restore the frequency that a program has set.")),
        false => finding.fix("This kernel lacks the performance governor; set scaling_min_freq to scaling_max_freq."),
    })
}

fn no_cpufreq(unread: Unread) -> Unread {
    match unread {
        Unread::Absent(_) => Unread::Because("No cpufreq driver shows it, so the firmware alone decides.".into()),
        other => other,
    }
}

fn turbo(subject: &Subject) -> Outcome {
    let (path, on, off_value) = match subject.host.flag(paths::NO_TURBO) {
        Some(off) => (paths::NO_TURBO, !off, "1"),
        None => (paths::BOOST, subject.flag(paths::BOOST).map_err(no_cpufreq)?, "0"),
    };
    Ok(if on { warn("Turbo is on.").write([path], off_value) } else { ok("Turbo is off.") })
}

pub const C_STATES: Setting = setting(
    "c-states",
    c_states,
    "A tick that finds the host CPU in a deep idle state waits for it to wake.",
    "That CPU draws more power when idle.",
)
.shown_by(show_c_states);

fn show_c_states(subject: &Subject) -> Option<String> {
    let host = subject.host;
    if host.cmdline().is_some_and(|line| line.get("idle") == Some("poll")) {
        return Some("idle=poll on the host".into());
    }
    if host.text(paths::IDLE_DRIVER) == Some("none") {
        return Some("the host has no cpuidle driver".into());
    }
    let usable = subject.cpus.iter().flat_map(|&cpu| host.usable_idle_states(cpu));
    let deepest = usable.max_by_key(|state| state.latency_us)?;
    Some(format!("deepest idle state {}, {} µs to leave", deepest.name, deepest.latency_us))
}

fn c_states(subject: &Subject) -> Outcome {
    if !subject.vm.is_some_and(RunningVm::may_have_cpu_pm) {
        return host_c_states(subject);
    }
    // The guest's own MWAIT picks the state, and the host's cpuidle never runs.
    let given = if subject.vm.is_some_and(|vm| vm.cpu_pm) { "With" } else { "If QEMU kept" };
    let finding =
        warn(format!("{given} cpu-pm=on, the guest picks the idle state, and the host's limits do not apply."))
            .fix(
                "Boot the guest with `intel_idle.max_cstate=1 processor.max_cstate=1`, or turn deep C-states off \
                 in the firmware.",
            )
            .fix("The host cannot see whether that was done.");
    let host_side = host_c_states(subject).ok().filter(|finding| finding.is_fault());
    Ok(match host_side {
        Some(host_side) => host_side.and(finding),
        None => finding,
    })
}

fn host_c_states(subject: &Subject) -> Outcome {
    /// C1 takes this long at most.
    const SHALLOW_US: i64 = 2;
    if subject.host.cmdline().is_some_and(|line| line.get("idle") == Some("poll")) {
        return Ok(ok("With idle=poll, idle CPUs never sleep."));
    }
    if subject.host.text(paths::IDLE_DRIVER) == Some("none") {
        return Ok(ok("There is no cpuidle driver, so an idle CPU only halts."));
    }
    subject.require_cpus()?;
    let mut deep = Vec::new();
    for &cpu in &subject.cpus {
        if subject.host.idle_states(cpu).is_empty() {
            return Err(subject.unread(&paths::idle_state(cpu, 0, "latency")));
        }
        deep.extend(
            subject.host.usable_idle_states(cpu).into_iter().filter(|i| i.latency_us > SHALLOW_US).map(|i| (cpu, i)),
        );
    }
    let Some(&(cpu, deepest)) = deep.iter().max_by_key(|(_, state)| state.latency_us) else {
        return Ok(ok(format!("No idle state in use takes over {SHALLOW_US} µs to leave.")));
    };
    let message = format!("CPU {cpu} may enter {}, which takes {} µs to leave.", deepest.name, deepest.latency_us);
    // The global limit is for root's eyes only, and tuned or cyclictest may be holding it.
    let limit = paths::DMA_LATENCY;
    let unsure = subject.host.unreadable.contains(limit);
    let note = if unsure {
        format!(" A program may prevent that through {limit}, which only root can read.")
    } else {
        String::new()
    };
    let finding = fault(deepest.latency_us >= 50 && !unsure, message + &note);
    let mut limits: Vec<_> = deep.iter().map(|&(cpu, _)| paths::cpu(cpu, paths::RESUME_LATENCY)).collect();
    limits.dedup();
    Ok(match limits.iter().all(|path| subject.host.text(path).is_some()) {
        true => finding.write(limits, &SHALLOW_US.to_string()),
        false => finding.write(deep.iter().map(|&(cpu, state)| paths::idle_state(cpu, state.index, "disable")), "1"),
    })
}

fn iommu(subject: &Subject) -> Outcome {
    let active = match subject.host.fact(paths::IOMMUS) {
        Fact::Text(names) => !names.is_empty(),
        Fact::Absent => false,
        Fact::Unknown => return Err(subject.unread(paths::IOMMUS)),
    };
    let asked = subject.host.cmdline().is_some_and(|line| line.has_word("intel_iommu", "on"));
    Ok(match (active, asked, subject.vm.is_some_and(|vm| vm.vfio)) {
        (true, ..) => ok("An IOMMU is active."),
        (_, true, _) => warn("intel_iommu=on is set, and no IOMMU is active.").fix("Turn VT-d on in the firmware."),
        (_, _, true) => warn("The guest has a passed-through device, and no IOMMU is active.")
            .fix("Turn VT-d or AMD-Vi on in the firmware; on Intel, boot with `intel_iommu=on iommu=pt`."),
        _ => ok("No IOMMU is active, and nothing here needs one."),
    })
}

fn smi(subject: &Subject) -> Outcome {
    const MEASURE: &str = "With the guest stopped, measure with `kvmlat probe smi`.";
    let Some(smis) = subject.host.number(paths::SMI_COUNT).map(i64::unsigned_abs) else {
        return Ok(unknown("The SMI count needs an Intel CPU, root and the msr module.").fix(MEASURE));
    };
    let uptime = subject.host.text(paths::UPTIME).and_then(|text| text.split('.').next()?.parse::<u64>().ok());
    // Firmware takes up to a few thousand while it boots.
    let recurring = uptime.filter(|&seconds| smis.saturating_sub(5_000) > seconds / 60);
    Ok(match (smis, recurring) {
        (0, _) => ok("There has been no SMI since boot."),
        (_, Some(seconds)) => warn(format!("There were {} in {} s since boot.", counted(smis, "SMI"), count(seconds)))
            .fix(MEASURE)
            .fix("In the firmware, turn off legacy USB and power monitoring, or choose its low-latency profile."),
        _ => unknown(format!("There were {} since boot, perhaps all during it.", counted(smis, "SMI")))
            .fix("See whether the count rises between two audits.")
            .fix(MEASURE),
    })
}
