//! How a domain's memory is held.

use super::rule::{RESTART, Rule};
use super::xml::Domain;
use crate::settings::VmmOption;
use crate::settings::finding::{Finding, fail, ok, warn};
use crate::settings::table::{housekeeping, memory};

pub const RULES: &[Rule] = &[
    Rule { id: "memory-locked", read: locked, why: memory::LOCKED.why, cost: memory::LOCKED.cost },
    Rule { id: "memory-huge-pages", read: huge_pages, why: memory::HUGE_PAGES.why, cost: memory::HUGE_PAGES.cost },
    Rule { id: "ksm", read: merging, why: housekeeping::KSM.why, cost: RESTART },
    Rule {
        id: "balloon",
        read: balloon,
        why: "A balloon takes pages from the guest, and the next use of each one faults.",
        cost: "The host can no longer take memory back from this guest.",
    },
    Rule {
        id: "overcommit-options",
        read: overcommit,
        why: "In QEMU 7.2 each -overcommit turns off what it does not name, and libvirt gives one before yours.",
        cost: RESTART,
    },
];

fn has(domain: &Domain, name: &str) -> bool {
    domain.find(&format!("memoryBacking/{name}")).is_some()
}

fn add(option: VmmOption) -> String {
    format!("Add `{}` to `<memoryBacking>`.", option.for_libvirt())
}

fn locked(domain: &Domain) -> Finding {
    let is_allocated = domain.attribute("memoryBacking/allocation", "mode") != Some("ondemand");
    match (has(domain, "locked"), domain.has_only_huge_pages() && is_allocated) {
        (true, _) => ok("Its memory is locked."),
        (_, true) => ok("Its huge pages cannot be swapped out."),
        _ => warn("Its memory is not locked.").fix(add(VmmOption::LockMemory { cpu_pm: false })),
    }
}

fn huge_pages(domain: &Domain) -> Finding {
    match domain.has_only_huge_pages() {
        true => ok("Its memory is on hugetlbfs."),
        false if has(domain, "hugepages") => warn("Only some of its NUMA cells are on hugetlbfs.")
            .fix("Add the other cells to the nodeset of a `<page>`."),
        false => warn("Its memory is not on hugetlbfs.")
            .fix("First reserve huge pages on the host.")
            .fix(add(VmmOption::HugePages)),
    }
}

fn merging(domain: &Domain) -> Finding {
    match has(domain, "nosharepages") || domain.has_only_huge_pages() {
        true => ok("KSM cannot merge its pages."),
        false => warn("KSM may merge its pages.").fix(add(VmmOption::NoMerging)),
    }
}

/// libvirt adds a balloon to a domain that does not mention one.
fn balloon(domain: &Domain) -> Finding {
    match domain.attribute("devices/memballoon", "model") {
        Some("none") => ok("It has no balloon."),
        _ => warn("It has a balloon.").fix("Write `<memballoon model='none'/>` in `<devices>`."),
    }
}

fn overcommit(domain: &Domain) -> Finding {
    match domain.qemu_values("overcommit").last() {
        Some(value) if has(domain, "locked") && !value.contains("mem-lock=on") => {
            fail(format!("`-overcommit {value}` in `<qemu:commandline>` can undo `<locked/>`."))
                .fix("Put `mem-lock=on,` before that value.")
        }
        _ => ok("No -overcommit option resets an earlier one."),
    }
}
