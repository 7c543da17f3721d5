//! How the memory of the VM under test is held.

use kvmlat_host::{Request, RunningVm, VmMemory};
use kvmlat_units::count;

use crate::safety::Change;
use crate::settings::action::{Action, VmmOption};
use crate::settings::finding::{Finding, Outcome, fail, fault, ok, warn};
use crate::settings::launcher::{Launcher, capitalised};
use crate::settings::placement::situation;
use crate::settings::setting::{Setting, setting};
use crate::settings::subject::{Subject, Unread};

const RESTART: &str = "The VM must be restarted, and all its memory is no longer available to the host.";

pub const SETTINGS: &[Setting] = &[
    setting(
        "overcommit-options",
        overcommit_options,
        "In QEMU 7.2 each -overcommit turns off what it does not name; by 10.0 it does not. libvirt always gives one.",
        "The VM must be restarted.",
    ),
    LOCKED,
    PREALLOCATED,
    HUGE_PAGES,
];

fn overcommit_options(subject: &Subject) -> Outcome {
    let vm = subject.vm()?;
    let is_locked = vm.memory.is_some_and(|memory| memory.locked);
    let lost_lock = vm.overcommit.mem_lock == Request::Earlier && !is_locked;
    let lost = match (lost_lock, vm.overcommit.cpu_pm == Request::Earlier && !vm.cpu_pm) {
        (false, false) => return Ok(ok("No -overcommit option resets an earlier one.")),
        (true, false) => "resets mem-lock=on",
        (true, true) => "resets mem-lock=on and cpu-pm=on",
        (false, true) => "may reset cpu-pm=on",
    };
    let finding = fault(lost_lock, format!("QEMU has several -overcommit options, and the last {lost}."));
    Ok(single_overcommit(subject, vm, finding))
}

/// The fix is one `-overcommit` that locks the memory, and keeps `cpu-pm` if it was asked for.
fn single_overcommit(subject: &Subject, vm: &RunningVm, finding: Finding) -> Finding {
    let lock = VmmOption::LockMemory { cpu_pm: vm.may_have_cpu_pm() };
    let finding = start_with(vm, lock, finding);
    // If cpu-pm was lost until now, the vCPU then begins to poll.
    let may_gain_cpu_pm = vm.may_have_cpu_pm() && !vm.cpu_pm;
    if may_gain_cpu_pm { finding.after(situation(subject).obstacles(Change::PollingGuest)) } else { finding }
}

fn memory<'a>(subject: &Subject<'a>) -> Result<(VmMemory, &'a RunningVm), Unread> {
    let vm = subject.vm()?;
    Ok((vm.memory.ok_or_else(|| Unread::Because("Its memory settings could not be read.".into()))?, vm))
}

/// The fix is to start the VM with `option`, in the words of whatever starts it.
fn start_with(vm: &RunningVm, option: VmmOption, finding: Finding) -> Finding {
    let text = capitalised(&Launcher::of(Some(vm)).start_with(option)) + ".";
    finding.fix(text).actions([Action::Vmm(option)])
}

pub const LOCKED: Setting = setting(
    "memory-locked",
    locked,
    "The host may swap out memory that is not locked, even if the guest locks it.",
    RESTART,
);

fn locked(subject: &Subject) -> Outcome {
    let (memory, vm) = memory(subject)?;
    let lock = |finding: Finding| match vm.may_have_cpu_pm() || !vm.libvirt && !vm.other_vmm {
        true => single_overcommit(subject, vm, finding),
        false => start_with(vm, VmmOption::LockMemory { cpu_pm: false }, finding),
    };
    Ok(match memory {
        VmMemory { locked: true, .. } => ok("Its memory is locked."),
        VmMemory { swapped_kb: kb @ 1.., .. } => lock(fail(format!("{} kB of the VMM is swapped out.", count(kb)))),
        VmMemory { huge_pages: true, .. } => ok("Its huge pages cannot be swapped out."),
        _ => lock(warn("Its memory is not locked.")),
    })
}

pub const PREALLOCATED: Setting = setting(
    "memory-preallocated",
    preallocated,
    "The guest's first touch of a page waits for the host to find one.",
    RESTART,
);

fn preallocated(subject: &Subject) -> Outcome {
    let (memory, vm) = memory(subject)?;
    Ok(match memory.preallocated {
        true => ok("Its memory was allocated at the start."),
        false => start_with(vm, VmmOption::Preallocate, warn("Its memory is allocated on first use.")),
    })
}

pub const HUGE_PAGES: Setting =
    setting("memory-huge-pages", huge_pages, "With small pages, a TLB miss walks two deep page tables.", RESTART)
        .shown_by(|subject| {
            let is_huge = subject.vm?.memory?.huge_pages;
            Some(format!("guest memory is {}on hugetlbfs", if is_huge { "" } else { "not " }))
        });

fn huge_pages(subject: &Subject) -> Outcome {
    let (memory, vm) = memory(subject)?;
    if memory.huge_pages {
        return Ok(ok("Its memory is on hugetlbfs."));
    }
    let finding = start_with(vm, VmmOption::HugePages, warn("Its memory is not on hugetlbfs."));
    Ok(finding.fix("The VM then starts only if the host has enough free huge pages."))
}
