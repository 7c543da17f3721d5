//! `--break-at` and `smi`, against a directory that stands in for tracefs.

use std::fs;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::{json, probe, refusal, signal, wait_until};

const SETTINGS: [(&str, &str); 8] = [
    ("available_tracers", "hwlat function nop\n"),
    ("current_tracer", "nop\n"),
    ("tracing_on", "0\n"),
    ("tracing_thresh", "0\n"),
    ("tracing_cpumask", "ff\n"),
    ("set_event", ""),
    ("hwlat_detector/width", "500000\n"),
    ("hwlat_detector/window", "1000000\n"),
];

fn tracefs() -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join("hwlat_detector")).unwrap();
    for (file, text) in SETTINGS.into_iter().chain([("trace", "# tracer: nop\n"), ("trace_marker", "")]) {
        fs::write(dir.path().join(file), text).unwrap();
    }
    dir
}

fn read(dir: &TempDir, file: &str) -> String {
    fs::read_to_string(dir.path().join(file)).unwrap()
}

#[test]
fn the_first_sample_over_the_limit_is_marked_and_ends_the_run() {
    let dir = tracefs();
    let results = json(&probe("timer-abs clock --break-at 1ns --tracefs .").current_dir(&dir).output().unwrap());
    assert_eq!((results["tests"].as_array().unwrap().len(), results["tests"][0]["count"].as_u64()), (1, Some(1)));
    assert_eq!(
        read(&dir, "trace_marker"),
        format!("kvmlat-probe: timer-abs took {} ns\n", results["broke_at"]["latency_ns"])
    );
}

#[test]
fn without_tracefs_it_still_stops_and_says_that_there_is_no_mark() {
    let dir = tempfile::tempdir().unwrap();
    let results = json(&probe("switch --break-at 1ns --tracefs .").current_dir(&dir).output().unwrap());
    assert_eq!(results["broke_at"]["test"], "switch");
    assert!(results["warnings"][0].as_str().unwrap().contains("without a mark"));
}

#[test]
fn smi_reads_the_gaps_and_restores_the_tracer_after_a_signal() {
    let dir = tracefs();
    let child = probe("smi --duration 60s --tracefs .").current_dir(&dir).spawn().unwrap();
    wait_until(|| read(&dir, "current_tracer") == "hwlat\n");
    assert_eq!(read(&dir, "tracing_on") + &read(&dir, "tracing_thresh"), "1\n10\n");
    let trace = "# tracer: hwlat\n\
                 hwlatd-9 [001] d....  5.5: #1     inner/outer(us):   20/11    ts:17.1 count:3\n\
                 hwlatd-9 [001] d....  7.5: #2     inner/outer(us):    0/140   ts:19.1 count:1\n";
    fs::write(dir.path().join("trace"), trace).unwrap();
    signal(&child, Signal::INT);

    let test = &json(&child.wait_with_output().unwrap())["tests"][0];
    assert_eq!(["count", "gaps", "min_ns", "max_ns"].map(|key| test[key].as_i64().unwrap()), [2, 4, 20_000, 140_000]);
    let sampled_s = test["duration_ns"].as_f64().unwrap() / 2e9;
    assert!((test["gaps_per_s"].as_f64().unwrap() * sampled_s - 4.0).abs() < 1e-6);
    assert_eq!(SETTINGS.map(|(file, _)| read(&dir, file)), SETTINGS.map(|(_, text)| text));
}

#[test]
fn smi_leaves_other_peoples_tracing_alone() {
    for (file, text, message) in [
        ("available_tracers", "nop\n", "CONFIG_HWLAT_TRACER"),
        ("current_tracer", "function\n", "the function tracer is in use"),
        ("set_event", "sched:sched_switch\n", "events are being traced"),
        ("trace", "# tracer: nop\n bash-1 [000] 1.0: tracing_mark_write: hello\n", "would erase"),
    ] {
        let dir = tracefs();
        fs::write(dir.path().join(file), text).unwrap();
        assert!(refusal(probe("smi --tracefs .").current_dir(&dir)).contains(message), "{file}");
        assert_eq!(read(&dir, file) + &read(&dir, "tracing_on"), format!("{text}0\n"));
    }
}
