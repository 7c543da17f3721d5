//! The parameters of KVM's modules.

use kvmlat_host::{Fact, Feature, paths};
use kvmlat_units::duration;

use crate::safety::Change;
use crate::settings::finding::{Outcome, moot, ok, warn};
use crate::settings::setting::{Setting, setting};
use crate::settings::subject::{Subject, Unread};

pub const SETTINGS: &[Setting] = &[TIMER_ADVANCE, HALT_POLLING, PAUSE_LOOP_EXITS, APICV, KVMCLOCK_SYNC];

/// The first of `choices` that the host has, and its value.
fn parameter(subject: &Subject, choices: &[&'static str]) -> Result<(&'static str, i64), Unread> {
    let read = |&path| Some((path, subject.host.number(path).or_else(|| subject.host.flag(path).map(i64::from))?));
    choices.iter().find_map(read).ok_or_else(|| match subject.host.fact(paths::KVM) {
        Fact::Absent => Unread::Because("KVM is not loaded.".into()),
        _ => subject.unread(choices.iter().find(|path| !subject.host.absent.contains(**path)).unwrap_or(&choices[0])),
    })
}

fn at_boot(path: &str, value: &str) -> String {
    format!("{}={value}", paths::setting_name(path))
}

pub const TIMER_ADVANCE: Setting = setting(
    "timer-advance",
    timer_advance,
    "KVM starts the guest's timer early to hide the entry, and waits with interrupts off if it was too early.",
    "The VM must be restarted.",
);

fn timer_advance(subject: &Subject) -> Outcome {
    let (path, value) = parameter(subject, &[paths::TIMER_ADVANCE, paths::TIMER_ADVANCE_NS])?;
    let adaptive = if path == paths::TIMER_ADVANCE { 1 } else { -1 };
    Ok(match value {
        _ if value == adaptive || value < 0 => ok("The timer advance adapts itself."),
        0 => warn("The timer advance is off.").boot(at_boot(path, &adaptive.to_string())),
        ns => warn(format!("The timer advance is fixed at {}, and does not adapt.", duration(ns)))
            .boot(at_boot(path, "-1")),
    })
}

pub const HALT_POLLING: Setting = setting(
    "halt-polling",
    halt_polling,
    "A halted vCPU that KVM still polls for wakes in a microsecond; one that slept needs the scheduler.",
    "The CPU is busy while KVM polls, for every VM on the host.",
)
.risks(Change::HaltPolling)
.shown_by(|subject| subject.shown(paths::HALT_POLL));

fn halt_polling(subject: &Subject) -> Outcome {
    if subject.vm.is_some_and(|vm| vm.cpu_pm) {
        return Ok(moot("The guest idles without an exit, so KVM need not poll."));
    }
    let (path, ns) = parameter(subject, &[paths::HALT_POLL])?;
    Ok(match subject.polling_needed_ns {
        Some(needed) if ns < needed => {
            warn("KVM stops polling before this guest's halts end.").write([path], &needed.to_string())
        }
        None if ns == 0 => {
            warn("Halt polling is off, so the vCPU sleeps whenever the guest halts.").write([path], "200000")
        }
        _ => ok(format!("KVM polls for up to {}. A guest that idles longer is put to sleep.", duration(ns))),
    })
}

pub const PAUSE_LOOP_EXITS: Setting = setting(
    "pause-loop-exits",
    pause_loop_exits,
    "KVM takes a spinning vCPU out of the guest to look for another to run. On a CPU of its own there is none.",
    "VMs that share CPUs then waste time spinning.",
)
.shown_by(|subject| subject.shown(subject.host.of_vendor(paths::PAUSE_EXITS)));

fn pause_loop_exits(subject: &Subject) -> Outcome {
    if subject.vm.is_some_and(|vm| vm.cpu_pm) {
        return Ok(moot("cpu-pm=on turns pause-loop exits off for this guest."));
    }
    Ok(match parameter(subject, &[subject.host.of_vendor(paths::PAUSE_EXITS)])? {
        (_, 0) => ok("Pause-loop exits are off."),
        (path, _) => warn("Pause-loop exits are on.").boot(at_boot(path, "0")),
    })
}

pub const APICV: Setting = setting(
    "apicv",
    apicv,
    "Without APICv or AVIC, each interrupt costs the guest an exit or two.",
    "The module must be reloaded, with all VMs stopped.",
)
.shown_by(|subject| subject.shown(subject.host.of_vendor(paths::APIC_VIRTUALISATION)));

fn apicv(subject: &Subject) -> Outcome {
    let (path, on) = parameter(subject, &[subject.host.of_vendor(paths::APIC_VIRTUALISATION)])?;
    // Intel's are those of `cpu_has_vmx_apicv`.
    let (name, key, needed) = match path {
        paths::APICV => ("APICv", "vmx flags", &["vapic_reg", "vid", "posted_intr"][..]),
        _ => ("AVIC", "flags", &["avic"][..]),
    };
    let offered =
        subject.host.cpuinfo(key).map(|flags| needed.iter().all(|need| flags.split(' ').any(|flag| flag == *need)));
    let off = warn(format!("{name} is off.")).boot(at_boot(path, "1"));
    Ok(match offered {
        _ if on != 0 => ok(format!("{name} is on.")),
        Some(false) => moot(format!("{name} is off, as this CPU or its firmware does not offer it.")),
        _ if path == paths::AVIC => {
            off.fix("Give the guest `<timer name='pit' tickpolicy='discard'/>`, or KVM turns it off again.")
        }
        Some(true) => off,
        None => off.fix("That is the default, so the CPU may lack it."),
    })
}

pub const KVMCLOCK_SYNC: Setting = setting(
    "kvmclock-sync",
    kvmclock_sync,
    "Every five minutes KVM interrupts each vCPU to refresh its clock.",
    "kvm-clock no longer follows the host's NTP corrections, so the guest needs its own.",
)
.good_boot_option("kvm.kvmclock_periodic_sync=0")
.until(Feature::NoPeriodicKvmclockSync)
.shown_by(|subject| subject.shown(paths::KVMCLOCK_SYNC));

fn kvmclock_sync(subject: &Subject) -> Outcome {
    if subject.host.text(paths::KVM).is_some() && subject.host.fact(paths::KVMCLOCK_SYNC) == Fact::Absent {
        return Ok(moot("This kernel has no periodic kvmclock refresh."));
    }
    Ok(match parameter(subject, &[paths::KVMCLOCK_SYNC])? {
        (_, 0) => ok("The periodic kvmclock refresh is off."),
        _ => KVMCLOCK_SYNC.mend(warn("The periodic kvmclock refresh is on.")),
    })
}
