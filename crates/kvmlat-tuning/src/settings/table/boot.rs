//! The command line itself. Options that do not exist, do nothing, are redundant or have a cost are kept apart.

use kvmlat_host::cmdline::{BootOption, Cmdline, ISOLATION_FLAGS};
use kvmlat_host::{Feature, paths};

use crate::settings::boot_options;
use crate::settings::finding::{Outcome, distinct, fail, fault, ok, unknown, warn};
use crate::settings::setting::{Setting, setting};
use crate::settings::subject::Subject;

pub const SETTINGS: &[Setting] = &[
    setting(
        "unknown-options",
        unknown_options,
        "The kernel ignores an option that it does not know, so what it was meant to set is not set.",
        "None, unless the corrected option has one.",
    )
    .shows_on_boot_line(),
    setting("no-effect-options", no_effect, "An option that does nothing looks like tuning that was done.", "None.")
        .shows_on_boot_line(),
    setting(
        "costly-options",
        costly,
        "Tuning guides list these options, and leave out what they cost.",
        "A reboot. Measure before and after, since some of them do help.",
    )
    .shows_on_boot_line(),
    setting(
        "highres",
        high_resolution_timers,
        "Without them, a timer waits for the kernel's next tick, which can be several milliseconds away.",
        "A reboot.",
    )
    .shows_on_boot_line(),
    setting(
        "mitigations",
        mitigations,
        "Speculation mitigations add up to a few microseconds to each exit. Without them a guest or a process can \
         read memory that is not its own.",
        "A slightly higher median latency; the worst case hardly moves.",
    )
    .shows_on_boot_line(),
];

fn high_resolution_timers(subject: &Subject) -> Outcome {
    Ok(match subject.cmdline()?.get("highres") {
        Some(value @ ("off" | "0" | "n" | "N" | "no" | "false")) => {
            fail(format!("highres={value} turns off the high-resolution timers.")).fix("Remove highres=.")
        }
        _ => ok("No option turns off the high-resolution timers."),
    })
}

fn unknown_options(subject: &Subject) -> Outcome {
    let line = subject.cmdline()?;
    let mut wrong = Vec::new();
    let mut fixes = Vec::new();
    let mut not_parameters = Vec::new();
    let mut unchecked = Vec::new();
    for option in line.0.iter().filter(|option| !boot_options::is_outside_modules(&option.key())) {
        let key = option.key();
        let name = &option.name;
        match (subject.host.module_options.get(&key), boot_options::meant(&key)) {
            (Some(true), _) => {}
            // workqueue.c reads it by itself, and not as a parameter.
            _ if key == "workqueue.unbound_cpus" && subject.host.has(Feature::UnboundCpusOption) != Some(false) => {}
            (_, Some(real)) => {
                wrong.push(format!("{name} does not exist."));
                fixes.push(match line.has(real) {
                    true => format!("Remove {name}; the real option, {real}, is there already."),
                    false => format!("Write {real} for {name}."),
                });
            }
            (Some(false), _) if key.starts_with("kvm") && subject.host.live => {
                wrong.push(format!("{name} does not exist in this kernel."));
                fixes.push(format!("Remove {name}."));
            }
            (Some(false), _) => not_parameters.push(name.as_str()),
            (None, _) if key.contains('.') && !key.contains(['/', '$']) && !boot_options::is_known(&key) => {
                unchecked.push(name.as_str());
            }
            (None, _) => {}
        }
    }
    for option in &line.0 {
        if let Some(values) = boot_options::values_if_wrong(option) {
            wrong.push(format!("{option} does not exist."));
            fixes.push(format!("The values of {}= are {values}.", option.name));
        }
    }
    for option in line.0.iter().filter(|option| boot_options::CPU_LISTS.contains(&option.key().as_str())) {
        let key = option.key();
        if let Err(error) = option.cpus(8191) {
            wrong.push(format!("{key}= is malformed: {error}."));
            fixes.push(format!("Correct the list of {key}=."));
        } else if subject.host.dialect().drops(option) {
            wrong.push(format!("This kernel may drop all of {option}, as it cannot read a part."));
            fixes.push("The flag managed_irq needs Linux 5.6, and N for the last CPU needs 5.13.".into());
        }
    }
    for flag in line.0.iter().flat_map(BootOption::flags).filter(|flag| !ISOLATION_FLAGS.contains(flag)) {
        wrong.push(format!("The isolcpus flag {flag} does not exist."));
        fixes.push("The flags of isolcpus= are domain, managed_irq and nohz.".into());
    }

    let mut wrong = distinct(wrong);
    let mut fixes = distinct(fixes);
    let not_parameters = distinct(not_parameters);
    let unchecked = distinct(unchecked);
    let grave = !wrong.is_empty();
    if !not_parameters.is_empty() {
        wrong.push(format!("This kernel shows no module parameter {}.", not_parameters.join(", ")));
        fixes.push(format!(
            "Unless a program reads it, or `modinfo -p` lists it, remove {}.",
            not_parameters.join(", ")
        ));
    }
    Ok(match (wrong.is_empty(), unchecked.is_empty()) {
        (false, _) => fault(grave, wrong.join(" ")).fix(fixes.join(" ")),
        (_, false) => {
            unknown(format!("No option looks misspelt, but {} could not be looked up.", unchecked.join(", ")))
                .fix("Look in /sys/module/MODULE/parameters, or use `modinfo -p MODULE`.")
        }
        _ => ok("No option looks misspelt."),
    })
}

fn is_off(option: &BootOption) -> bool {
    let value = option.value.as_deref().unwrap_or_default();
    match option.key().as_str() {
        "nospectre_v1" | "nospectre_v2" | "nospectre_bhb" | "nopti" | "nospec_store_bypass_disable" => true,
        "mitigations"
        | "spectre_v2"
        | "spectre_v2_user"
        | "spectre_bhi"
        | "spec_store_bypass_disable"
        | "pti"
        | "l1tf"
        | "mds"
        | "retbleed"
        | "tsx_async_abort"
        | "mmio_stale_data"
        | "spec_rstack_overflow"
        | "kvm.nx_huge_pages" => value == "off",
        "kvm_intel.vmentry_l1d_flush" => value == "never",
        _ => false,
    }
}

/// Why an option does nothing, if so.
fn why_no_effect(subject: &Subject, line: &Cmdline, at: usize) -> Option<&'static str> {
    let option = &line.0[at];
    let key = option.key();
    let single = ["rcu_nocbs", "irqaffinity", "clocksource", "transparent_hugepage"].contains(&key.as_str());
    let value = option.value.as_deref().unwrap_or_default();
    Some(match (key.as_str(), value) {
        _ if single && line.get(&key) != Some(value) => "it is given again later",
        ("isolcpus" | "nohz_full", _) if subject.host.boot_isolation()?.refused.contains(&at) => {
            "the kernel refuses it, as an earlier option lists other CPUs"
        }
        ("nohz", "on") => "the default",
        ("no_timer_check", _) => "it only skips a test at boot",
        ("rdt", value) if !value.contains('!') => "it partitions no cache; that takes resctrl",
        ("processor.max_cstate", "0") if line.get("idle") != Some("poll") => "0 is read as 1, so C1 stays",
        ("default_hugepagesz" | "hugepagesz", _)
            if !line.has("hugepages") && subject.host.has_huge_pages() != Some(true) =>
        {
            "it reserves nothing without hugepages="
        }
        ("rcu_nocb_poll", _)
            if !line.has("rcu_nocbs") && !line.has("nohz_full") && !line.has_word("isolcpus", "nohz") =>
        {
            "no CPU's callbacks are offloaded"
        }
        _ => return None,
    })
}

/// The option that makes this one redundant, if one does.
fn implied_by(line: &Cmdline, option: &BootOption) -> Option<&'static str> {
    let cpus = |key| line.cpus(key, 8191).and_then(Result::ok);
    let within_nohz_full = || {
        let tickless = cpus("nohz_full")?;
        Some(cpus("rcu_nocbs")?.iter().all(|cpu| tickless.binary_search(cpu).is_ok()))
    };
    match option.key().as_str() {
        "intel_idle.max_cstate" | "processor.max_cstate" if line.get("idle") == Some("poll") => Some("idle=poll"),
        "rcu_nocbs" if line.has("nohz_full") && within_nohz_full() == Some(true) => Some("nohz_full"),
        key if key != "mitigations" && is_off(option) && line.get("mitigations") == Some("off") => {
            Some("mitigations=off")
        }
        "spectre_v2_user" if is_off(option) && line.has("nospectre_v2") => Some("nospectre_v2"),
        _ => None,
    }
}

fn no_effect(subject: &Subject) -> Outcome {
    let line = subject.cmdline()?;
    let idle: Vec<_> =
        (0..line.0.len()).filter_map(|at| Some((&line.0[at], why_no_effect(subject, &line, at)?))).collect();
    let implied = line.0.iter().filter_map(|option| Some(format!("{option} (with {})", implied_by(&line, option)?)));
    let redundant = match distinct(implied).join(", ") {
        list if list.is_empty() => list,
        list => format!(" Redundant, and harmless: {list}."),
    };
    let lists_boot_cpu = subject.host.boot_isolation().is_some_and(|isolation| isolation.cpus("nohz").contains(&0));
    if idle.is_empty() && !lists_boot_cpu {
        return Ok(ok(format!("No option is known to be without effect.{redundant}")));
    }
    let reasons = distinct(idle.iter().map(|(option, why)| format!("{option} ({why})")));
    let names = distinct(idle.iter().map(|(option, _)| option.to_string()));
    let mut messages = Vec::new();
    let mut fixes = Vec::new();
    if !idle.is_empty() {
        messages.push(format!("No effect on latency: {}.", reasons.join(", ")));
        fixes.push(format!("Remove or complete {}.", names.join(", ")));
    }
    if lists_boot_cpu {
        let option = if line.has("nohz_full") { "nohz_full=" } else { "isolcpus=nohz" };
        messages.push(format!("{option} lists CPU 0, but the boot CPU always keeps its tick."));
        fixes.push(format!("Take CPU 0 out of {option}."));
    }
    Ok(warn(messages.join(" ") + &redundant).fix(fixes.join(" ")))
}

fn costly(subject: &Subject) -> Outcome {
    let price = |option: &BootOption| match (option.key().as_str(), option.value.as_deref()?) {
        ("idle", "poll") => Some((
            "keeps every idle CPU spinning, which costs heat and turbo headroom",
            "For idle=poll, limit the idle states of the guest's CPUs only, with power/pm_qos_resume_latency_us.",
        )),
        ("tsc", "reliable") => Some((
            "skips all checks of the TSC, so a bad one goes unnoticed",
            "For tsc=reliable, write tsc=nowatchdog, which drops only the periodic check.",
        )),
        ("audit", "0") => Some(("may break compliance rules, and hardly affects a vCPU", "Remove audit=0.")),
        ("mce", "off") => Some(("hides all hardware errors", "For mce=off, write mce=ignore_ce.")),
        _ => None,
    };
    let line = subject.cmdline()?;
    let found = line.0.iter().filter_map(|option| price(option).map(|(cost, fix)| (format!("{option} {cost}."), fix)));
    let (costs, fixes): (Vec<_>, Vec<_>) = distinct(found).into_iter().unzip();
    Ok(if costs.is_empty() { ok("No option has a hidden cost.") } else { warn(costs.join(" ")).fix(fixes.join(" ")) })
}

fn mitigations(subject: &Subject) -> Outcome {
    let off = distinct(subject.cmdline()?.0.into_iter().filter(is_off).map(|option| option.to_string()));
    let spectre = subject.host.text(paths::SPECTRE_V2);
    Ok(if !off.is_empty() {
        warn(format!("A security risk: mitigations are turned off by {}.", off.join(", ")))
            .fix(format!("Unless every guest and every process is trusted, remove {}.", off.join(", ")))
    } else if spectre.is_some_and(|state| state.starts_with("Vulnerable")) {
        warn("A security risk: the kernel reports that it is open to Spectre v2.")
            .fix("Update the microcode, and use a kernel that was built with the mitigations.")
    } else {
        ok("No mitigation is turned off. They cost a little on each exit; keep them unless everything is trusted.")
    })
}
