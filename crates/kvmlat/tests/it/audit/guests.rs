//! A guest from the inside, and a host with several.

use kvmlat_tuning::audit::Status::{Fail, Ok, Warn};
use kvmlat_tuning::audit::{Audit, Examined, Status};

use super::fake_host::{FakeHost, OTHER, fifo};
use crate::support::kvmlat;

fn faults(audit: Audit) -> Vec<(&'static str, Status)> {
    audit.checks.into_iter().filter(|check| check.status != Ok).map(|check| (check.id, check.status)).collect()
}

fn tuned_guest() -> FakeHost {
    let guest = FakeHost::tuned();
    guest.boot("idle=poll").set("/proc/cpuinfo", "flags\t: hypervisor x2apic tsc_deadline_timer");
    guest
}

#[test]
fn each_fault_of_a_guest_is_found_alone() {
    let inside = |guest: &FakeHost| faults(Audit::of_guest(&guest.snapshot(), &[4]).unwrap());
    assert_eq!(inside(&tuned_guest()), []);
    let clock = "~/clocksource/clocksource0/current_clocksource";
    assert_eq!(inside(tuned_guest().set(clock, "kvm-clock")), []);
    assert_eq!(inside(tuned_guest().set(clock, "hpet")), [("guest-clocksource", Fail)]);
    assert_eq!(inside(tuned_guest().boot("idle=poll highres=off")), [("highres", Fail)]);
    assert_eq!(inside(tuned_guest().boot("idle=poll nox2apic")), [("guest-apic", Warn)]);
    assert_eq!(inside(tuned_guest().set("/proc/cpuinfo", "flags\t: x2apic")), [("guest-apic", Warn)]);
    assert_eq!(inside(tuned_guest().boot("")), [("guest-idle", Warn)]);
    assert_eq!(inside(tuned_guest().set("~/cpu/isolated", "")), [("guest-isolation", Warn)]);
    let plain = tuned_guest();
    assert_eq!(inside(plain.set("/proc/sys/kernel/version", "#1 SMP")), [("guest-kernel", Warn)]);
    assert_eq!(inside(plain.set("/proc/xenomai/version", "3.2.7")), []);
}

#[test]
fn a_guests_boot_line_gets_no_advice_for_a_host() {
    let line = "ro isolcpus=1 nohz_full=1 idle=poll";
    assert!(faults(Audit::of_cmdline(line, &[]).unwrap()).contains(&("costly-options", Warn)));
    assert_eq!(faults(Audit::of_guest_cmdline(line, &[]).unwrap()), []);
    let recognised = Audit::of_cmdline(&format!("root=/dev/vda1 {line}"), &[]).unwrap();
    assert_eq!((recognised.examined, faults(recognised)), (Examined::GuestCmdline, vec![]));
}

#[test]
fn a_fault_of_the_second_vm_fails_the_audit_and_a_vm_that_is_left_out_is_named() {
    let host = FakeHost::tuned();
    host.set("~/cpu/isolated", "4-7").set("~/cpu/cpu6/topology/thread_siblings_list", "6-7");
    host.task(800, 800, "qemu-system-x86", "6", OTHER).task(800, 801, "CPU 0/KVM", "6", fifo(1));
    host.task(900, 900, "qemu-system-x86", "0-3", OTHER).task(900, 901, "CPU 0/KVM", "0-3", OTHER);
    host.args(800, "qemu-system-x86_64 -name relay").args(900, "qemu-system-x86_64 -name office");
    let run = |flags: &[&str]| kvmlat().args(["audit", "--root"]).arg(host.path()).args(flags).assert();

    let json = run(&["--format", "json"]).code(1).get_output().stdout.clone();
    let audit: serde_json::Value = serde_json::from_slice(&json).unwrap();
    let second = &audit["other_guests"][0];
    assert_eq!([&audit["guest"], &second["guest"]], ["rt", "relay"]);
    let mut checks = second["checks"].as_array().unwrap().iter();
    assert_eq!(checks.find(|check| check["id"] == "emulator-threads").unwrap()["status"], "fail");
    assert_eq!(audit["notes"][0], "The VM office was not checked; name it with --guest.");

    let text = String::from_utf8(run(&[]).get_output().stdout.clone()).unwrap();
    assert!(text.lines().nth(1).unwrap().starts_with("CPU 6, guest relay"), "{text}");
    run(&["--guest", "rt"]).code(0);
}

#[test]
fn a_stalld_that_watches_other_cpus_is_no_guard() {
    let guard = |arguments| {
        let host = FakeHost::tuned();
        host.busy(700, 701, 100).task(9, 9, "stalld", "0", OTHER).args(9, arguments);
        host.check("starvation-guard").status
    };
    assert_eq!(["stalld -c 2-5", "stalld -c 2-3", "stalld --log_only"].map(guard), [Ok, Warn, Warn]);
}
