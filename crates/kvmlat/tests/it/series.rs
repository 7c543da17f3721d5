//! Stalls, cycles, devices and exposure, held against what the labs' workloads have measured themselves.

use std::path::PathBuf;

use serde_json::Value;

use crate::support::{kvmlat, ns, repo, report, shared};

/// The columns of a file of truth, without its heading.
fn rows(path: &str) -> Vec<Vec<String>> {
    let text = std::fs::read_to_string(shared(path)).unwrap();
    text.lines().skip(1).map(|line| line.split(',').map(String::from).collect()).collect()
}

fn number(cell: &str) -> i64 {
    cell.parse().unwrap()
}

/// A case in the repository, or else a recording beside it.
fn input(path: &str) -> PathBuf {
    if path.starts_with("cases/") { repo("fixtures").join(path) } else { shared(path) }
}

fn vm(path: &str, flags: &[&str]) -> Value {
    report(&input(path), flags)["vms"][0].take()
}

fn gate(path: &str, flags: &[&str], budget: &str) -> Option<i32> {
    let mut command = kvmlat();
    command.arg("report").arg(input(path)).args(flags).args(["--max-latency", budget]);
    command.output().unwrap().status.code()
}

fn verdict(vm: &Value) -> &str {
    vm["verdict"].as_str().unwrap()
}

#[test]
#[ignore = "needs ../shared/data"]
fn a_poll_loops_stalls_are_its_own_gaps() {
    let vm = vm("intel/poll-loop", &["--task", "poll", "--top", "100"]);
    assert_eq!(vm["latency"][0]["series"], "stall");
    let mut stalls = vm["spikes"].as_array().unwrap().clone();
    stalls.sort_by_key(|stall| ns(&stall["due_ns"]));
    let (gaps, planted) = (rows("intel/poll-loop/gaps.csv"), rows("intel/poll-loop/planted.csv"));
    assert_eq!((stalls.len(), gaps.len()), (19, 19));
    for (stall, gap) in stalls.iter().zip(&gaps) {
        let (start, length) = (ns(&stall["due_ns"]), ns(&stall["latency_ns"]));
        assert!(start.abs_diff(number(&gap[0])) < 5_000 && length.abs_diff(number(&gap[1])) < 5_000, "{stall}");
        let cause = planted.iter().find(|row| (start..start + length).contains(&number(&row[3]))).unwrap();
        let (key, name) = if cause[1] == "kworker" { ("detail", "lab_long_work") } else { ("name", "lab_nic") };
        assert_eq!(stall["parts"][0][key], name);
    }
}

#[test]
#[ignore = "needs ../shared/data"]
fn a_plcs_overruns_are_its_own() {
    let vm = vm("intel/plc-cycle", &["--task", "plc", "--series", "cycle"]);
    let cycles = rows("intel/plc-cycle/cycles.csv");
    let overruns = cycles.iter().filter(|cycle| cycle[2] != "0").count();
    assert_eq!((overruns, ns(&vm["latency"][0]["over_period"])), (18, 18));
    let worst = cycles.iter().map(|cycle| number(&cycle[1])).max().unwrap();
    assert!(ns(&vm["latency"][0]["max_ns"]).abs_diff(worst) < 15_000);
    let parts = &vm["spikes"][0]["parts"];
    assert_eq!((&parts[0]["detail"], &parts[1]["name"]), (&"lab_long_work".into(), &"own work".into()));
}

#[test]
#[ignore = "needs ../shared/data"]
fn the_host_alone_shows_every_burst_of_exits() {
    for (name, touched) in
        [("apic-write", "APIC 0x370"), ("ept-misconfig-hpet", "HPET"), ("apic-no-apicv", "APIC 0x370")]
    {
        let path = format!("intel/{name}/trace.dat");
        let vm = vm(&path, &["--series", "stall"]);
        assert_eq!(ns(&vm["latency"][0]["over_threshold"]), 40, "{name}");
        assert!(verdict(&vm).contains(touched), "{}", verdict(&vm));
        assert_eq!(gate(&path, &["--series", "stall"], "100us"), Some(1), "{name}");
        assert_eq!(gate(&path, &[], "100us"), Some(1), "{name}");
    }
    assert_eq!(gate("intel/quiet/trace.dat", &["--series", "stall"], "50us"), Some(0));
    assert_eq!(gate("intel/quiet", &[], "50us"), Some(0));
}

#[test]
#[ignore = "needs ../shared/data"]
fn work_that_met_no_tick_is_the_exposure_and_fails_no_gate() {
    let vm = vm("intel/near-miss", &[]);
    assert!((262_000..=320_000).contains(&ns(&vm["exposure"]["ns"])), "{}", vm["exposure"]);
    assert_eq!(vm["exposure"]["hold_up"]["parts"][0]["detail"], "lab_long_work");
    assert!(verdict(&vm).contains("lab_long_work") && vm["advice"][0].to_string().contains("lab_long_work"));
    let passed =
        kvmlat().arg("report").arg(shared("intel/near-miss")).args(["--max-latency", "50us"]).assert().success();
    assert!(String::from_utf8_lossy(&passed.get_output().stderr).contains("at the worst moment would have taken"));
}

#[test]
#[ignore = "needs ../shared/data"]
fn a_hog_fails_each_workload_of_the_lab() {
    for (name, flags) in [("poll-loop", &[][..]), ("plc-cycle", &[]), ("device-wakeup", &["--task", "svrx"])] {
        let path = format!("lab/{name}");
        assert!(verdict(&vm(&path, flags)).contains("host task hog"), "{name}");
        assert_eq!(gate(&path, flags, "400ms"), Some(1), "{name}");
    }
}

#[test]
fn stalls_between_ticks_are_in_the_verdict_and_fail_the_budget() {
    let cases = [
        ("polling-guest/few-ticks.txt.gz", ["3 of", "305 µs", "vmstat_update"]),
        ("ept-storm/trace.txt.gz", ["once", "5.40 ms", "EPT_VIOLATION"]),
        ("pit-guest/trace.txt.gz", ["1 of", "kvm-pit/2200", "waited behind kubelet"]),
    ];
    for (case, words) in cases {
        let path = format!("cases/{case}");
        let vm = vm(&path, &[]);
        assert!(words.iter().all(|word| verdict(&vm).contains(word)), "{}", verdict(&vm));
        assert_eq!(gate(&path, &[], "50us"), Some(1), "{case}");
    }
    assert_eq!(gate("cases/ept-storm/trace.txt.gz", &["--series", "entry"], "50us"), Some(0));
}

#[test]
fn a_starved_helper_and_polling_halts_are_shown() {
    let starved = &vm("cases/starved-helper/trace.txt.gz", &[])["waiting_tasks"][0];
    assert_eq!((ns(&starved["pid"]), &starved["still_waiting"]), (2200, &Value::Bool(true)));

    let vm = vm("cases/halt-polling/trace.txt.gz", &[]);
    let halts = vm["exits"].as_array().unwrap().iter().find(|exit| exit["idle"] == true).unwrap();
    assert!(ns(&halts["polling"]["halts"]) > ns(&halts["count"]) * 3 / 4, "{halts}");
}

#[test]
#[ignore = "needs ../shared/data"]
fn a_burst_of_exits_names_the_guests_function() {
    let vm = vm("intel/apic-write", &["--series", "stall"]);
    assert_eq!(vm["spikes"][0]["parts"][0]["guest_code"]["function"], "lab_write_apic");
}

#[test]
fn a_few_exits_pass_no_gate() {
    let exit = "CPU 0/KVM-50 [001] 1.000010: kvm_exit: reason CPUID rip 0x1 info 0 0\n";
    let text = format!(
        "CPU 0/KVM-50 [001] 1.000000: kvm_entry: vcpu 0\n{exit}CPU 0/KVM-50 [001] 1.000012: kvm_entry: vcpu 0\n"
    );
    let run = kvmlat().args(["report", "-", "--max-latency", "50us"]).write_stdin(text).assert().code(3);
    assert!(String::from_utf8_lossy(&run.get_output().stderr).contains("a gate on stalls needs 100 ms"));
}

#[test]
fn messages_call_a_stall_a_stall() {
    let recording = repo("traces/intel-quiet");
    let flags = ["--series", "stall", "--threshold", "1ms"];
    let refused = kvmlat().arg("explain").arg(&recording).args(flags).assert().code(2);
    assert!(String::from_utf8_lossy(&refused.get_output().stderr).contains("its worst stall is"));
    let compared = kvmlat().arg("diff").args([&recording, &recording]).args(flags).assert().success();
    let text = String::from_utf8_lossy(&compared.get_output().stdout);
    assert!(text.contains("no stall is over twice") && !text.contains("tick is"), "{text}");
}
