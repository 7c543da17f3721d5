//! The settings, in one file for each part of the system.
//!
//! To add a setting, write a row in the list at the top of its file, and below it the function that reads it. The audit
//! then checks it, and the fix script makes its change. Tests ask for a failing host in crates/kvmlat/tests/it/audit
//! and for a row in docs/audit.md. A row that the advice refers to has a name.

pub mod boot;
pub mod daemons;
pub mod firmware;
pub mod guest;
pub mod housekeeping;
pub mod inside;
pub mod interrupts;
pub mod kernel;
pub mod kvm;
pub mod memory;
pub mod starvation;
pub mod tasks;
pub mod unaudited;

use super::setting::Setting;

const GROUPS: &[(&str, &[Setting])] = &[
    ("firmware", firmware::SETTINGS),
    ("boot", boot::SETTINGS),
    ("kernel", kernel::SETTINGS),
    ("host", interrupts::SETTINGS),
    ("host", tasks::SETTINGS),
    ("host", daemons::SETTINGS),
    ("host", starvation::HOST_SETTINGS),
    ("host", housekeeping::SETTINGS),
    ("kvm", kvm::SETTINGS),
    ("guest", guest::THREAD_SETTINGS),
    ("guest", starvation::GUEST_SETTINGS),
    ("guest", memory::SETTINGS),
];

/// The settings that the audit checks, each with its group. Their order is that of the output and of the fix script.
pub fn audited() -> impl Iterator<Item = (&'static str, &'static Setting)> {
    GROUPS.iter().flat_map(|&(group, settings)| settings.iter().map(move |setting| (group, setting)))
}

/// The settings that the audit checks in a guest.
pub fn audited_in_guest() -> impl Iterator<Item = (&'static str, &'static Setting)> {
    let of_any_kernel = ["unknown-options", "no-effect-options", "highres"];
    let boot = boot::SETTINGS.iter().filter(move |setting| of_any_kernel.contains(&setting.id));
    boot.map(|setting| ("boot", setting)).chain(inside::SETTINGS.iter().map(|setting| ("guest", setting)))
}
