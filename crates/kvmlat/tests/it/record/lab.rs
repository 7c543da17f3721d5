//! The recorder against real kernels, KVM and trace-cmd. Times there are the emulator's, so only causes count.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::host::GUEST_FILE;
use crate::support::{repo, report};

/// The share of guest events between a `kvm_entry` and the next `kvm_exit`, as plain trace-cmd merges the files.
fn share_in_guest_time(dir: &Path) -> f64 {
    let merged =
        Command::new("trace-cmd").args(["report", "-i", "trace.dat", "-i", GUEST_FILE]).current_dir(dir).output();
    let (mut in_guest, mut inside, mut all) = (false, 0, 0);
    for line in String::from_utf8_lossy(&merged.unwrap().stdout).lines().filter(|line| line.contains("] ")) {
        if line.contains(GUEST_FILE) {
            (inside, all) = (inside + u32::from(in_guest), all + 1);
        } else if line.contains(" kvm_entry: ") || line.contains(" kvm_exit: ") {
            in_guest = line.contains(" kvm_entry: ");
        }
    }
    f64::from(inside) / f64::from(all)
}

/// QEMU's emulated processors now and then miss a patch of the kernel's code, which crashes the lab's host whenever
/// tracing is switched on. Such a run says nothing about kvmlat, and is repeated.
pub fn run_scenario(name: &str) -> TempDir {
    let mut attempts_left = 3;
    loop {
        let dir = tempfile::tempdir().unwrap();
        let mut lab = Command::new(repo("lab/run"));
        lab.args([name, "--out"]).arg(dir.path()).env("KVMLAT", env!("CARGO_BIN_EXE_kvmlat"));
        let run = lab.output().unwrap();
        if run.status.success() {
            return dir;
        }
        let said = String::from_utf8_lossy(&run.stderr);
        attempts_left -= 1;
        assert!(said.contains("Oops: int3") && attempts_left > 0, "{said}");
    }
}

#[test]
#[ignore = "boots the emulated lab, for about three minutes"]
fn in_the_lab_a_nohz_full_guest_has_as_many_ticks_as_cyclictest_has_samples() {
    let dir = run_scenario("nohz-guest");
    let log = fs::read_to_string(dir.path().join("cyclictest.txt")).unwrap();
    let is_sample = |line: &&str| line.split(':').all(|field| field.trim().parse::<u64>().is_ok());
    let samples = log.lines().filter(is_sample).count();

    let vm = &report(dir.path(), &["--threshold", "25ms"])["vms"][0];
    assert_eq!((vm["latency"][0]["task"].as_str(), samples), (Some("cyclictest"), 450));
    assert_eq!(vm["latency"][0]["count"], samples);
    assert!(vm["noise"].as_array().unwrap().iter().any(|noise| noise["name"] == "hog"), "{}", vm["noise"]);
}

#[test]
#[ignore = "boots the emulated lab, for about two minutes"]
fn in_the_lab_a_planted_work_item_is_recorded_and_named() {
    let dir = run_scenario("kworker");

    // A busy machine adds spikes of its own, and may even outweigh one of the four.
    let report = report(dir.path(), &["--threshold", "25ms"]);
    let causes = report["vms"][0]["causes"].as_array().unwrap();
    let cause = causes.iter().find(|cause| cause["detail"] == "lab_long_work").unwrap_or_else(|| panic!("{causes:?}"));
    assert_eq!(cause["kind"], "host_task");
    assert!(
        cause["name"].as_str().unwrap().starts_with("kworker/1:") && cause["spikes"].as_u64() >= Some(2),
        "{cause}"
    );
    assert!(share_in_guest_time(dir.path()) >= 0.999);
}

#[test]
#[ignore = "needs trace-cmd"]
fn the_example_recordings_line_up_in_plain_trace_cmd() {
    for name in ["kworker", "quiet"] {
        assert_eq!(share_in_guest_time(&repo("traces").join(name)), 1.0, "{name}");
    }
}
