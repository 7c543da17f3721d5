//! Runs that were stalled, cut or half measured pass no gate, and whole runs do.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tracedat::write::{self, CopyOptions};
use tracedat::{Stream, TraceFile};

use crate::support::{codes, kvmlat, ns, repo, report, shared};

fn case(name: &str) -> PathBuf {
    repo("fixtures/cases").join(name)
}

fn large_case(name: &str) -> PathBuf {
    shared("../cases").join(name)
}

/// The exit status of `kvmlat COMMAND PATHS FLAGS`, and all that it printed, on one line.
fn run(command: &str, paths: &[&Path], flags: &str) -> (i32, String) {
    let output = kvmlat().arg(command).args(paths).args(flags.split_whitespace()).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), text.split_whitespace().collect::<Vec<_>>().join(" "))
}

#[track_caller]
fn assert_gate(command: &str, paths: &[&Path], flags: &str, status: i32, words: &str) {
    let (code, text) = run(command, paths, flags);
    assert!(code == status && text.contains(words), "{command} {paths:?} {flags} gave {code}: {text:.3000}");
}

/// No gate passes `path`, and the verdict begins by saying so.
#[track_caller]
fn assert_incomplete(path: &Path, limit: &str, why: &str) {
    assert_gate("report", &[path], &format!("--max-latency {limit}"), 3, why);
    assert_gate("compare", &[path], &format!("--max-p99 {limit}"), 3, why);
    let verdict = &report(path, &[])["vms"][0]["verdict"];
    assert!(verdict.as_str().unwrap().starts_with("The recording is incomplete"), "{verdict}");
}

fn headline(report: &Value) -> &Value {
    &report["vms"][0]["latency"][0]
}

#[test]
fn a_measuring_thread_counts_at_any_priority() {
    let [base, new] = ["base", "new"].map(|run| case(&format!("two-priorities/{run}.txt.gz")));
    assert_gate("report", &[&new], "--max-latency 50us", 1, "the maximum is 909.0 µs");
    assert_gate("diff", &[&base, &new], "", 1, "Regression");
    assert_gate("report", &[&base], "--max-latency 50us", 0, "None of 400 wake-ups");
}

#[test]
fn every_one_of_600_threads_counts() {
    let new = case("many-threads/new.txt.gz");
    assert_gate("report", &[&new], "--max-latency 50us", 1, "of 1,200 wake-ups of cyclictest");
    assert_gate("report", &[&new], "--max-latency 1ms", 0, "the maximum is 901 µs");
}

#[test]
fn a_percentile_budget_takes_each_missed_period_as_late() {
    let [base, new] = ["base", "new"].map(|run| case(&format!("missed-periods/{run}.txt.gz")));
    let figures = headline(&report(&new, &[])).clone();
    assert_eq!([&figures["count"], &figures["overruns"]].map(ns), [1_000, 2_000]);
    assert_gate("report", &[&new], "--max-p99 50us", 1, "2,000 of 3,000 periods were missed");
    assert_gate("compare", &[&new], "--max-p50 50us", 1, "2,000 of 3,000 periods were missed");
    assert_gate("diff", &[&base, &new], "", 1, "over five times the baseline's");
    assert_gate("report", &[&new], "--max-p99 2s", 0, "within the budget");
}

#[test]
fn one_huge_spike_is_a_regression() {
    let [base, new] = ["b", "two-huge"].map(|run| case(&format!("huge-spikes/{run}.log.gz")));
    assert_gate("diff", &[&base, &new], "", 1, "over five times the baseline's");
    assert_gate("diff", &[&base, &base], "", 0, "Pass");
}

#[test]
fn a_guests_file_is_needed_unless_only_the_hosts_series_is_asked_for() {
    let dir = tempfile::tempdir().unwrap();
    fs::copy(repo("traces/quiet/trace.dat"), dir.path().join("trace.dat")).unwrap();
    assert_incomplete(dir.path(), "25ms", "Salamander4");
    assert_gate("report", &[dir.path()], "--max-latency 25ms --series entry", 0, "(Salamander4, entry)");
    fs::copy(repo("traces/kworker/trace-Salamander4.dat"), dir.path().join("trace-Salamander4.dat")).unwrap();
    assert_gate("report", &[dir.path()], "--max-latency 25ms", 3, "Salamander4");
}

#[test]
fn a_text_that_names_a_file_with_no_events_passes_nothing() {
    let mut text = String::new();
    let whole = fs::File::open(case("two-priorities/base.txt.gz")).unwrap();
    flate2::read::GzDecoder::new(whole).read_to_string(&mut text).unwrap();
    let labelled: String = text.lines().map(|line| format!("trace-a.dat: {line}\n")).collect();
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("two.txt"), format!("trace-b.dat: cpus=1\n{labelled}")).unwrap();
    assert_incomplete(&dir.path().join("two.txt"), "50us", "holds a trace with no events");
}

#[test]
fn traces_that_are_both_cut_pass_nothing() {
    let dir = tempfile::tempdir().unwrap();
    for name in ["trace.dat", "trace-Salamander4.dat"] {
        let file = TraceFile::open(&repo("traces/kworker").join(name)).unwrap();
        let options = CopyOptions { window: Some(0..=53_400_000_000), ..CopyOptions::default() };
        write::copy(Stream::new(&file), &options, fs::File::create(dir.path().join(name)).unwrap()).unwrap();
    }
    fs::copy(repo("traces/kworker/kvmlat.json"), dir.path().join("kvmlat.json")).unwrap();
    assert_incomplete(dir.path(), "100ms", "The traces hold 1.54 s of a run of 5.34 s");
}

#[test]
#[ignore = "needs the recordings beside the checkout"]
fn the_host_alone_shows_that_a_guest_has_hung() {
    let hung = large_case("guest-hangs/spin.txt.gz");
    assert_gate("report", &[&hung], "--series entry --max-latency 25ms", 3, "had no timer tick for");
    assert_gate("report", &[&hung], "--series stall --max-latency 25ms", 3, "The guest hung");
    assert_gate(
        "report",
        &[&shared("xenomai/guest-cut-short")],
        "--series entry --max-latency 1s",
        3,
        "The guest hung",
    );
}

#[test]
#[ignore = "needs the recordings beside the checkout"]
fn a_saved_report_passes_no_gate_on_a_cpu_that_it_left_out() {
    let (two, dir) = (large_case("second-vm/two.txt.gz"), tempfile::tempdir().unwrap());
    let saved = dir.path().join("cpu1.json");
    assert_gate(
        "report",
        &[&two],
        &format!("--cpu 1 --threshold 25ms --format baseline -o {}", saved.display()),
        0,
        "",
    );
    assert_gate("compare", &[&saved], "--cpu 4 --max-latency 25ms", 3, "it measured only --cpu 1");
    assert_gate("compare", &[&saved], "--cpu 1 --max-latency 25ms", 0, "pass");
    assert_gate("diff", &[&saved, &two], "", 0, "NEW also has the VM rt2");
    assert_gate("explain", &[&two], "--threshold 25ms", 2, "--guest rt2");
}

#[test]
fn a_saved_new_run_keeps_its_stalls_and_says_that_it_is_a_part() {
    let dir = tempfile::tempdir().unwrap();
    let save = |name: &str, flags: &str| {
        let path = dir.path().join(name);
        let format = if flags.contains("--format") { "" } else { "--format baseline" };
        let flags = format!("{flags} {format} -o {}", path.display());
        assert_gate("report", &[&case("ept-storm/trace.txt.gz")], &flags, 0, "");
        path
    };
    let usual = save("usual.json", "");
    let entry = save("entry.json", "--series entry");
    for base in [&usual, &case("ept-storm/trace.txt.gz")] {
        assert_gate("diff", &[base, &entry], "--max-latency 50us", 1, "5.40 ms");
    }
    assert_gate(
        "compare",
        &[&save("whole.json", "--format json")],
        "--cpu 63 --max-latency 1s",
        3,
        "no vCPU ran on CPU 63",
    );
    let (_, said) = run("diff", &[&usual, &save("part.json", "--since 1ms")], "");
    assert!(said.contains("covers only a part of its recording"), "{said}");
}

#[test]
fn the_threshold_stays_and_the_tail_is_explained_apart() {
    let report = report(&repo("traces/kworker"), &[]);
    let (vm, apart) = (&report["vms"][0], &report["vms"][0]["usual_and_tail"]);
    assert_eq!([&vm["threshold_ns"], &headline(&report)["over_threshold"]].map(ns), [50_000, 450]);
    assert!(vm["verdict"].as_str().unwrap().contains("Even the median"));
    assert_eq!([&apart["tail"][0]["detail"], &vm["advice"][0]["detail"]], ["lab_long_work"; 2]);
    assert_ne!(apart["usual"][0]["kind"], "host_task");
}

#[track_caller]
fn assert_whole(path: &Path, limit: &str) {
    let dir = tempfile::tempdir().unwrap();
    let baseline = dir.path().join("baseline.json");
    let flags = format!("--max-latency {limit} --max-p999 {limit} --format baseline -o {}", baseline.display());
    assert_gate("report", &[path], &flags, 0, "within the budget");
    assert_gate("diff", &[&baseline, path], &format!("--max-latency {limit}"), 0, "Pass");
}

#[test]
fn a_whole_run_passes_its_budget_and_its_own_baseline() {
    assert_whole(&repo("traces/quiet"), "25ms");
}

#[test]
#[ignore = "needs the recordings beside the checkout"]
fn whole_runs_of_every_lab_pass() {
    for (path, limit) in [("lab/quiet", "10ms"), ("intel/quiet", "35us"), ("xenomai/during-quiet", "30us")] {
        assert_whole(&shared(path), limit);
    }
}

#[test]
#[ignore = "needs the recordings beside the checkout"]
fn a_guest_that_hangs_or_whose_file_is_short_passes_nothing() {
    let hung = large_case("guest-hangs/spin.txt.gz");
    assert_incomplete(&hung, "25ms", "and the host's goes on for 2.95 s");
    assert_gate("diff", &[&repo("traces/quiet"), &hung], "", 3, "Inconclusive: NEW: The trace of Salamander4 ends");
    assert_incomplete(&large_case("guest-trace-short"), "25ms", "and the host's goes on for 3.99 s");
    assert_incomplete(&shared("xenomai/guest-cut-short"), "50us", "and the host's goes on for 3.13 s");
}

#[test]
#[ignore = "needs the recordings beside the checkout"]
fn a_tester_that_stops_early_passes_nothing() {
    let [base, new] = ["base", "new"].map(|run| large_case(&format!("tester-stops/{run}.txt.gz")));
    assert_incomplete(&new, "50us", "stopped early");
    assert_gate("diff", &[&base, &new], "", 3, "stopped early");
    assert_gate("report", &[&new], "--max-latency 50us --until 450ms", 0, "within the budget");
}

#[test]
#[ignore = "needs the recordings beside the checkout"]
fn timers_that_were_never_seen_to_expire_are_severe() {
    let report = report(&shared("lab/nohz-guest"), &["--threshold", "400ms"]);
    assert_eq!([&headline(&report)["count"], &headline(&report)["unmeasurable"]].map(ns), [11, 389]);
    assert_eq!((codes(&report)[0], &report["quality"][0]["severity"]), ("coverage", &json!("severe")));
    assert_incomplete(
        &shared("lab/nohz-guest"),
        "400ms --series thread",
        "389 timers were armed and never seen to expire",
    );
    assert_gate("report", &[&shared("lab/nohz-guest")], "--max-latency 400ms", 1, "the worst stall is 655.4 ms");

    // They also count where `diff` follows a baseline that had no tester.
    let mut by_irq = crate::support::report(&shared("lab/nohz-guest"), &["--series", "irq"]);
    by_irq["vms"][0]["series_chosen"] = false.into();
    let baseline = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&baseline, by_irq.to_string()).unwrap();
    assert_gate("diff", &[baseline.path(), &shared("lab/nohz-guest")], "", 3, "NEW: 389 timers were armed");
}

#[test]
#[ignore = "needs the recordings beside the checkout"]
fn a_gate_judges_every_traced_vm_and_diff_the_baselines() {
    let (two, dir) = (large_case("second-vm/two.txt.gz"), tempfile::tempdir().unwrap());
    let over = "the maximum is 67.1 ms, over the budget of 25 ms";
    assert_gate("report", &[&two], "--max-latency 25ms", 1, &format!("{over} (rt2, thread cyclictest)"));
    assert_gate("compare", &[&two], "--max-latency 25ms", 1, "(rt2)");
    for (guest, status, words) in [("rt2", 1, over), ("rt1", 0, "Pass")] {
        let baseline = dir.path().join(guest);
        assert_gate("report", &[&two], &format!("--guest {guest} --format baseline -o {}", baseline.display()), 0, "");
        assert_gate("diff", &[&baseline, &two], "--max-latency 25ms", status, words);
    }
    assert_gate("diff", &[&repo("traces/quiet"), &two], "", 3, "it has no VM called Salamander4, only rt1, rt2");
}

#[test]
#[ignore = "needs the recordings beside the checkout"]
fn a_slow_task_keeps_the_users_threshold() {
    let report = report(&shared("public/salamander"), &["--task", "LRT-Timer"]);
    assert_eq!([&headline(&report)["count"], &headline(&report)["over_threshold"]].map(ns), [187, 122]);
}

#[test]
#[ignore = "needs the recordings beside the checkout"]
fn runs_with_and_without_xenomais_gravity_are_not_compared_as_equals() {
    let [during, before] = ["during", "before"].map(|when| shared(&format!("xenomai/{when}-gravity")));
    assert_gate("diff", &[&during, &before], "", 3, "the latencies of NEW include Xenomai's gravity");
    assert_gate("diff", &[&before, &before], "", 0, "Pass");
}
