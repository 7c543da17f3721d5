//! The settings of a guest, as it sees itself.

use kvmlat_host::{format_cpu_list, paths};

use crate::settings::finding::{Outcome, fail, ok, warn};
use crate::settings::setting::{Setting, setting};
use crate::settings::subject::Subject;

pub const SETTINGS: &[Setting] = &[
    setting(
        "guest-kernel",
        kernel,
        "Without PREEMPT_RT or Xenomai, the real-time thread waits for whatever kernel code holds a spinlock.",
        "Another kernel, with somewhat lower throughput.",
    ),
    setting(
        "guest-clocksource",
        clocksource,
        "Each reading of an emulated clock is an exit to the VMM, and a tick reads the clock several times.",
        "The TSC can jump if the VM is migrated.",
    )
    .shows_on_boot_line(),
    setting(
        "guest-apic",
        apic,
        "KVM handles the x2APIC's registers and the TSC-deadline timer fastest.",
        "The VM must be restarted.",
    )
    .shows_on_boot_line(),
    setting(
        "guest-idle",
        idle,
        "A vCPU that halts must be woken by the host for each tick.",
        "The vCPU then keeps its host CPU fully busy.",
    )
    .shows_on_boot_line(),
    setting(
        "guest-isolation",
        isolation,
        "The guest's own tasks, interrupts and tick delay its real-time thread, and each of its timers costs an exit.",
        "The guest loses that vCPU for other work.",
    )
    .shows_on_boot_line(),
];

fn kernel(subject: &Subject) -> Outcome {
    if [paths::XENOMAI, paths::EVL].iter().any(|path| subject.host.text(path).is_some()) {
        return Ok(ok("The kernel has Xenomai's real-time core."));
    }
    Ok(match subject.host.is_preempt_rt().ok_or_else(|| subject.unread(paths::BUILD))? {
        true => ok("The kernel is PREEMPT_RT."),
        false => warn("The kernel is not PREEMPT_RT.").fix("Boot your distribution's real-time kernel."),
    })
}

fn clocksource(subject: &Subject) -> Outcome {
    const EMULATED: [&str; 5] = ["hpet", "acpi_pm", "pit", "jiffies", "refined-jiffies"];
    if subject.is_boot_line {
        return Ok(match subject.cmdline()?.get("clocksource") {
            Some(clock) if EMULATED.contains(&clock) => {
                fail(format!("The clocksource is {clock}.")).fix("Remove clocksource=.")
            }
            _ => ok("No option chooses an emulated clock."),
        });
    }
    let clock = subject.word(paths::CLOCKSOURCE)?;
    let message = format!("The clocksource is {clock}.");
    if !EMULATED.contains(&clock) {
        return Ok(ok(message));
    }
    let offered = subject.host.text(paths::CLOCKSOURCES).unwrap_or_default();
    Ok(match ["tsc", "kvm-clock"].into_iter().find(|name| offered.split(' ').any(|one| one == *name)) {
        Some(name) => fail(message).write([paths::CLOCKSOURCE], name).by_hand(),
        None => fail(message).fix("Neither tsc nor kvm-clock is available. Start QEMU with `-cpu host`."),
    })
}

fn apic(subject: &Subject) -> Outcome {
    let line = subject.cmdline()?;
    let spoilers = ["nox2apic", "nolapic", "disableapic", "nolapic_timer", "lapic=notscdeadline"];
    let given: Vec<_> =
        line.0.iter().map(ToString::to_string).filter(|option| spoilers.contains(&option.as_str())).collect();
    if !given.is_empty() {
        let list = given.join(", ");
        return Ok(warn(format!("The APIC is in a slower mode, because of {list}.")).fix(format!("Remove {list}.")));
    }
    if subject.is_boot_line {
        return Ok(ok("No option turns off the x2APIC or the TSC-deadline timer."));
    }
    if subject.host.cpuinfo("CPU implementer").is_some() {
        return Ok(ok("An arm64 guest has no APIC."));
    }
    let flags = subject.host.cpuinfo("flags").ok_or_else(|| subject.unread(paths::CPUINFO))?;
    let lacking: Vec<_> = ["x2apic", "tsc_deadline_timer"]
        .into_iter()
        .filter(|name| flags.split(' ').all(|flag| flag != *name))
        .collect();
    Ok(match lacking.is_empty() {
        true => ok("The guest has the x2APIC and the TSC-deadline timer."),
        false => warn(format!("The CPU lacks {}.", lacking.join(" and ")))
            .fix("Start QEMU with `-cpu host,+x2apic,+tsc-deadline` (libvirt: `<cpu mode='host-passthrough'/>`)."),
    })
}

fn idle(subject: &Subject) -> Outcome {
    let line = subject.cmdline()?;
    if line.get("idle") == Some("poll") || line.has("nohlt") {
        return Ok(ok("The guest never halts."));
    }
    let option = if subject.host.cpuinfo("CPU implementer").is_some() { "nohlt" } else { "idle=poll" };
    let message = match subject.host.text(paths::IDLE_DRIVER) {
        Some("haltpoll") => "The guest polls for a while when it is idle, and then halts.",
        _ => "The guest halts when it is idle.",
    };
    Ok(warn(message).fix(format!(
        "If `kvmlat report` blames a late wake-up, boot with `{option}`. First do what that report asks of the host: a \
         real-time vCPU that never halts can hang it. With cpu-pm=on, a halt costs no exit, and this is not needed."
    )))
}

fn isolation(subject: &Subject) -> Outcome {
    let host = subject.host;
    if host.cpu_list(paths::ONLINE).is_some_and(|online| online.len() == 1) {
        return Ok(warn("The guest has one vCPU, which also does all its housekeeping.")
            .fix("Give it a second vCPU, and isolate that one."));
    }
    if subject.cpus.is_empty() {
        return Ok(warn("No vCPU is isolated.")
            .fix("If the guest has several, list the real-time ones in isolcpus= and nohz_full=."));
    }
    let isolated = host.isolated().ok_or_else(|| subject.unread(paths::ISOLATED))?;
    let left = subject.outside(&isolated);
    if left.is_empty() {
        return Ok(ok(format!("The scheduler puts no tasks on {}.", subject.cpus_in_words())));
    }
    let finding = warn(format!("The scheduler may put tasks on {}.", subject.words(&left)));
    if left.contains(&0) {
        return Ok(finding.fix("CPU 0 always does housekeeping; run the real-time thread on another."));
    }
    let list = format_cpu_list(&host.widened("isolcpus", &subject.cpus));
    Ok(finding.boot(format!("isolcpus={}{list}", host.isolcpus_flags())))
}
