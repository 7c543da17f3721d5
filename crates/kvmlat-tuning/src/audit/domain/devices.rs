//! A domain's processor, timers and devices, as far as they cause exits.

use roxmltree::Node;

use super::rule::{RESTART, Rule};
use super::xml::Domain;
use crate::settings::VmmOption;
use crate::settings::finding::{Finding, distinct, ok, some_of, unknown, warn};

pub const RULES: &[Rule] = &[
    Rule {
        id: "cpu-model",
        read: cpu_model,
        why: "KVM handles the x2APIC's registers and the TSC-deadline timer fastest.",
        cost: "The VM can then be migrated only to a host with the same CPU.",
    },
    Rule {
        id: "pmu",
        read: pmu,
        why: "Each access to an emulated performance counter is an exit, and the guest's lockup detector uses one.",
        cost: "perf in the guest loses its hardware events.",
    },
    Rule {
        id: "timers",
        read: timers,
        why: "Each reading of the HPET is an exit to QEMU. A PIT that repeats lost ticks turns AMD's AVIC off.",
        cost: RESTART,
    },
    Rule {
        id: "emulated-devices",
        read: devices,
        why: "Their registers are exits to QEMU, where the vCPU can wait for milliseconds. A display also has the host \
              log the pages that the guest writes.",
        cost: "The guest loses those devices, or needs virtio's drivers.",
    },
];

/// What the elements say no longer holds where `<qemu:commandline>` uses one of these `options`.
fn overridden(domain: &Domain, options: &[&str]) -> Option<Finding> {
    let given = |option: &&str| {
        domain.qemu_values(option).into_iter().map(|value| format!("`-{option} {value}`")).collect::<Vec<_>>()
    };
    let list = some_of(options.iter().flat_map(given));
    (!list.is_empty()).then(|| unknown(format!("`<qemu:commandline>` has {list}, which kvmlat does not judge.")))
}

fn cpu_model(domain: &Domain) -> Finding {
    if let Some(finding) = overridden(domain, &["cpu"]) {
        return finding;
    }
    let is_off = |feature: &Node| matches!(feature.attribute("policy"), Some("disable" | "forbid"));
    let listed = |off: bool| {
        let features = domain.all("cpu/feature").filter(|feature| is_off(feature) == off);
        let names = features.filter_map(|feature| feature.attribute("name"));
        names.filter(|name| ["x2apic", "tsc-deadline"].contains(name)).collect::<Vec<_>>()
    };
    let disabled = listed(true).join(" and ");
    if !disabled.is_empty() {
        return warn(format!("`<cpu>` turns off {disabled}.")).fix("Remove that `<feature>`.");
    }
    let is_hosts = matches!(domain.attribute("cpu", "mode"), Some("host-passthrough" | "host-model" | "maximum"));
    if is_hosts || !domain.is_x86() || listed(false).contains(&"tsc-deadline") {
        return ok("The guest gets the host's fastest timer.");
    }
    warn("Its CPU model may lack the TSC-deadline timer.").fix("Write `<cpu mode='host-passthrough'/>`.")
}

fn pmu(domain: &Domain) -> Finding {
    match domain.attribute("features/pmu", "state") {
        Some("off") => overridden(domain, &["cpu"]).unwrap_or_else(|| ok("It has no performance counters.")),
        _ => warn("It may have performance counters.")
            .fix(format!("Write `{}` in `<features>`.", VmmOption::NoPmu.for_libvirt())),
    }
}

fn timers(domain: &Domain) -> Finding {
    let timer = |name| domain.all("clock/timer").find(|timer| timer.attribute("name") == Some(name));
    let is_absent = |name| timer(name).is_some_and(|timer| timer.attribute("present") == Some("no"));
    let discards = timer("pit").is_some_and(|timer| timer.attribute("tickpolicy") == Some("discard"));
    let faults = [
        (!is_absent("hpet"), "It has an HPET.", "`<timer name='hpet' present='no'/>`"),
        (!is_absent("pit") && !discards, "Its PIT repeats lost ticks.", "`<timer name='pit' tickpolicy='discard'/>`"),
    ];
    let found = faults.into_iter().filter(|&(is_fault, ..)| is_fault && domain.is_x86());
    let (messages, elements): (Vec<_>, Vec<_>) = found.map(|(_, message, element)| (message, element)).unzip();
    match messages.is_empty() {
        true => ok("It has no slow timer."),
        false => warn(messages.join(" ")).fix(format!("In `<clock>`, write {}.", elements.join(" and "))),
    }
}

const USB: (&str, &str) = ("USB", "Write `<controller type='usb' model='none'/>`, and remove the devices on it.");

/// A device's name in a sentence and its fix, if it is emulated.
fn emulated(device: Node) -> Option<(&'static str, &'static str)> {
    let child = |name: &str| device.children().find(|child| child.has_tag_name(name));
    let model = child("model").and_then(|model| model.attribute("type")).or(device.attribute("model"));
    let is_virtio = model.is_some_and(|model| model.starts_with("virtio"));
    let bus = child("target").and_then(|target| target.attribute("bus"));
    Some(match (device.tag_name().name(), device.attribute("type")) {
        ("graphics" | "video", _) if model != Some("none") => ("a display", "Remove `<graphics>` and `<video>`."),
        ("sound", _) => ("a sound card", "Remove `<sound>`."),
        ("controller", Some("usb")) if model != Some("none") => USB,
        ("controller", Some("scsi")) if !is_virtio => {
            ("a SCSI controller", "Write `<controller type='scsi' model='virtio-scsi'/>`.")
        }
        ("interface", kind) if kind != Some("hostdev") && !is_virtio => {
            ("a network card", "Give each `<interface>` `<model type='virtio'/>`.")
        }
        ("disk", _) if matches!(bus, Some("ide" | "sata" | "fdc" | "usb")) => {
            ("a disk or CD drive", "Put each disk on `bus='virtio'`, and remove the CD drives.")
        }
        _ => return None,
    })
}

fn devices(domain: &Domain) -> Finding {
    let listed = domain.all("devices").flat_map(|devices| devices.children()).filter_map(emulated);
    // libvirt adds a USB controller to an x86 domain that does not mention one.
    let mentions_usb = domain.all("devices/controller").any(|controller| controller.attribute("type") == Some("usb"));
    let implied = (domain.is_x86() && !mentions_usb).then_some(USB);
    let found = distinct(listed.chain(implied));
    let (names, fixes): (Vec<_>, Vec<_>) = found.into_iter().unzip();
    match names.is_empty() {
        true => overridden(domain, &["device", "nic", "net", "drive", "vga"])
            .unwrap_or_else(|| ok("It has no emulated display, sound, USB, network card or disk.")),
        false => warn(format!("QEMU emulates: {}.", names.join(", "))).fix(fixes.join(" ")),
    }
}
