//! A watch of running VMs: on an imitated host, and in the lab.

use std::fs;
use std::process::{Command, Stdio};

use serde_json::Value;

use super::directory::kvmlat;
use crate::record::host::{Host, VM, assert_says, run, wait_for};
use crate::record::lab::run_scenario;
use crate::support::{repo, report};

/// Each of the report's gaps for its VM number `vm`, with whether it is severe.
fn gaps(report: &Value, vm: usize) -> Vec<(&str, bool)> {
    let gaps = report["vms"][vm]["coverage"]["gaps"].as_array().unwrap();
    gaps.iter().map(|gap| (gap["reason"].as_str().unwrap(), gap["severe"] == true)).collect()
}

fn stop(mut watch: std::process::Child) {
    assert!(Command::new("kill").arg(watch.id().to_string()).status().unwrap().success());
    assert!(watch.wait().unwrap().success());
}

#[test]
fn a_watch_learns_the_tester_on_the_way_and_finds_what_the_report_does() {
    let host = Host::with_events();
    assert_says(&run(&mut host.watch("--threshold 25ms --duration 1s"), 0), &["lab_long_work"]);
    host.assert_tidy(&["spikes", "watch.json"]);
    let live = report(&host.out(), &[]);
    let expected = report(&repo("traces/kworker"), &["--threshold", "25ms"]);
    // The imitated host has no clock to read, so the run begins a moment after its first page.
    let worst = |report: &Value| -> Vec<_> {
        report["vms"][0]["spikes"]
            .as_array()
            .unwrap()
            .iter()
            .map(|spike| (spike["latency_ns"].clone(), spike["parts"][0]["detail"].clone()))
            .collect()
    };
    assert_eq!(worst(&live), worst(&expected));
    assert_eq!(live["vms"][0]["latency"][0]["task"], "cyclictest");
    assert_says(&run(&mut host.kvmlat("explain out --events"), 0), &["lab_long_work", "kvm_entry"]);
}

#[test]
fn a_lost_agent_is_a_gap_and_is_used_again_when_it_returns() {
    let host = Host::with_events();
    let watch = host.start(host.watch("--threshold 25ms").env("FAULT", "guest-dies-once"));
    wait_for(|| host.stderr().contains("watching Salamander4 again"));
    stop(watch);
    assert_says(&host.stderr(), &["lost Salamander4: its agent went away"]);
    // The stand-in's events run ahead of the wall clock, as a drifting TSC's do.
    assert!(gaps(&report(&host.out(), &[]), 0).contains(&("unwatched", true)));
    host.assert_tidy(&["spikes", "watch.json"]);
}

#[test]
fn a_vm_that_has_gone_is_unwatched_to_the_end() {
    let host = Host::with_events();
    let guest = crate::record::host::ORIGINAL.guest.as_ref().unwrap();
    // The recording's events last for seconds, which would cover a short run.
    fs::write(host.path("../guest.cpu0"), &fs::read(host.path("../guest.cpu0")).unwrap()[..4096]).unwrap();
    let watch = host.start(&mut host.watch("--threshold 25ms"));
    fs::remove_dir_all(host.path(&format!("proc/{}", guest.pid))).unwrap();
    wait_for(|| host.stderr().contains("waiting for Salamander4: it is not running"));
    stop(watch);
    assert!(gaps(&report(&host.out(), &[]), 0).contains(&("unwatched", true)));
    assert_says(&run(&mut host.kvmlat("report out --max-latency 10s"), 3), &["Salamander4 was not watched for"]);
}

#[test]
fn a_reader_that_stalls_does_not_keep_a_watch_from_ending() {
    let host = Host::with_events();
    let mut command = host.watch("--threshold 1us --format json --duration 1s");
    let mut watch = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let has_ended = |run: Value| run["stopped_by"].is_string();
    let run_file = || serde_json::from_slice(&fs::read(host.out().join("watch.json")).ok()?).ok();
    wait_for(|| run_file().is_some_and(has_ended));
    let lines = std::io::read_to_string(watch.stdout.take().unwrap()).unwrap();
    assert!(lines.len() > 1 << 16, "the pipe never filled");
    assert!(watch.wait().unwrap().success());
}

#[test]
fn a_watch_that_cannot_begin_leaves_nothing() {
    let host = Host::with_events();
    assert_says(&run(host.watch("").env("FAULT", "guest-refuses"), 2), &["Start `trace-cmd agent`"]);
    assert!(!host.out().exists());
}

#[test]
#[ignore = "boots the emulated lab, for about four minutes"]
fn in_the_lab_two_vms_are_followed_through_restarts_of_a_tester_and_an_agent() {
    let dir = run_scenario("watch");
    let lines = fs::read_to_string(dir.path().join("lines.json")).unwrap();
    let lines: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let mut planted: Vec<_> = lines
        .iter()
        .filter(|line| line["parts"][0]["name"] == "hog")
        .map(|line| (line["vm"].as_str().unwrap(), line["host_cpu"].as_u64().unwrap()))
        .collect();
    planted.sort_unstable();
    assert_eq!(planted, [(VM, 1), (VM, 1), ("Second", 2), ("Second", 2)]);
    let run_dir = dir.path().join("run");
    let report = report(&run_dir, &[]);
    assert!(
        gaps(&report, 0).contains(&("unmeasured", true)) && gaps(&report, 1).contains(&("unwatched", true)),
        "{report}"
    );
    for vm in [VM, "Second"] {
        assert_says(&run(kvmlat(&format!("explain --guest {vm}")).arg(&run_dir), 0), &[vm, "Timeline"]);
    }
}
