//! `kvmlat diff` and the budgets of `kvmlat report`, on real recordings and saved reports.

use std::fs;
use std::path::{Path, PathBuf};

use assert_cmd::Command;
use kvmlat_sim::{Cause, Idle, MS, Scenario, US, Workload};
use serde_json::Value;

use crate::support::{kvmlat, repo, shared};

fn diff(base: &Path, new: &Path, flags: &[&str]) -> Command {
    let mut command = kvmlat();
    command.arg("diff").args([base, new]).args(flags);
    command
}

fn stdout(mut command: Command, code: i32) -> String {
    String::from_utf8(command.assert().code(code).get_output().stdout.clone()).unwrap()
}

fn stderr(command: &mut Command, code: i32) -> String {
    String::from_utf8(command.assert().code(code).get_output().stderr.clone()).unwrap()
}

fn saved(name: &str) -> PathBuf {
    repo("fixtures/reports").join(name)
}

/// Writes 300 ticks into `dir`, with `task` taking the CPU now and then.
fn simulate(dir: &Path, task: Option<&str>) -> PathBuf {
    let path = dir.join(if task.is_some() { "busy" } else { "quiet" });
    fs::create_dir(&path).unwrap();
    let hog = task.map(|task| Cause::HostTask(task.into()).lasting(300 * US..=400 * US).every(5 * MS));
    hog.into_iter().fold(Scenario::intel().lasting(30 * MS), Scenario::with).write(1, &path).unwrap();
    path
}

#[test]
fn reports_and_baselines_of_schema_1_still_open() {
    let (quiet, kworker) = (saved("quiet-baseline.json"), saved("kworker-report.json"));
    assert!(stdout(diff(&quiet, &kworker, &[]), 1).starts_with(
        "Regression from host task kworker/1:1H (lab_long_work): a new cause made 4 spikes of up to 59.2 ms, \
         over twice the baseline's maximum of 8.00 ms.\n\n"
    ));
    diff(&kworker, &quiet, &[]).assert().success();
}

#[test]
fn a_run_passes_against_its_own_saved_json_whatever_that_was_saved_with() {
    let dir = tempfile::tempdir().unwrap();
    let run = simulate(dir.path(), Some("hog"));
    for format in ["json", "baseline"] {
        let file = dir.path().join(format);
        kvmlat()
            .arg("report")
            .arg(&run)
            .args(["--threshold", "7us", "--format", format, "-o"])
            .arg(&file)
            .assert()
            .success();
        for (base, new) in [(&file, &run), (&run, &file)] {
            let result: Value =
                serde_json::from_str(&stdout(diff(base, new, &["--no-new-cause", "--format", "json"]), 0)).unwrap();
            assert_eq!((&result["verdict"], &result["threshold_ns"]), (&"pass".into(), &7_000.into()));
            assert!(result["changes"].as_array().unwrap().iter().all(|change| change["trend"] == "same"));
        }
    }
    assert!(fs::metadata(dir.path().join("baseline")).unwrap().len() < 5_000);
}

#[test]
fn a_hostile_task_name_stays_text_in_every_format() {
    let dir = tempfile::tempdir().unwrap();
    let (quiet, busy) = (simulate(dir.path(), None), simulate(dir.path(), Some("<a>\"&|\x1b[2J]]>")));
    let of = |format| stdout(diff(&quiet, &busy, &["--format", format]), 1);
    assert!(of("text").starts_with("Regression from host task <a>\"&|\\u{1b}[2J]]>: "));
    assert!(of("markdown").starts_with("**Regression from host task &lt;a&gt;\"&amp;\\|"));
    let junit = of("junit");
    assert!(junit.contains("<testcase classname=\"kvmlat.diff\" name=\"outliers\"><failure type=\"regression\""));
    assert!(junit.contains("host task &lt;a&gt;&quot;&amp;|\\u{1b}[2J]]&gt;"));
    assert!(!junit.contains("<a>") && !junit.contains('\x1b'));
}

#[test]
fn a_short_run_exits_3_and_is_an_error_in_junit() {
    let short = repo("fixtures/logs/samples.csv");
    let junit = stdout(diff(&short, &short, &["--format", "junit"]), 3);
    assert!(junit.contains("<testsuites tests=\"1\" failures=\"0\" errors=\"1\">"));
}

#[test]
fn a_failure_in_another_format_is_also_told_on_stderr() {
    let (quiet, kworker) = (saved("quiet-baseline.json"), saved("kworker-report.json"));
    assert!(stderr(&mut diff(&quiet, &kworker, &["--format", "junit"]), 1).starts_with("kvmlat: Regression from "));
    assert_eq!(stderr(&mut diff(&quiet, &quiet, &["--format", "junit"]), 0), "");
}

#[test]
fn the_output_starts_with_the_whole_verdict_and_never_replaces_a_run() {
    let dir = tempfile::tempdir().unwrap();
    let base = dir.path().join("base.json");
    fs::copy(saved("quiet-baseline.json"), &base).unwrap();
    let printed = |format| stdout(diff(&base, &saved("kworker-report.json"), &["--format", format]), 1);
    assert_eq!(
        printed("text").lines().next(),
        serde_json::from_str::<Value>(&printed("json")).unwrap()["summary"].as_str()
    );
    diff(&base, &saved("kworker-report.json"), &["--force", "-o"]).arg(&base).assert().code(2);
    kvmlat().arg("compare").arg(&base).args(["--force", "-o"]).arg(&base).assert().code(2);
    assert_eq!(fs::read(base).unwrap(), fs::read(saved("quiet-baseline.json")).unwrap());
}

#[test]
fn a_saved_report_cannot_pass_for_another_task() {
    let run = saved("quiet-baseline.json");
    diff(&run, &run, &["--task", "cyclictest"]).assert().success();
    assert!(stdout(diff(&run, &run, &["--task", "control"]), 3).contains("saved for thread cyclictest"));
}

#[test]
fn a_baseline_given_as_new_draws_a_warning_and_does_not_raise_the_threshold() {
    let dir = tempfile::tempdir().unwrap();
    let mut command = diff(&simulate(dir.path(), None), &saved("quiet-baseline.json"), &["--format", "json"]);
    assert!(stderr(&mut command, 1).contains("put the baseline first"));
    assert_eq!(serde_json::from_str::<Value>(&stdout(command, 1)).unwrap()["threshold_ns"], 50_000);
}

#[test]
fn a_flag_overrides_the_budget_file() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("budget.toml");
    let (run, flags) = (saved("quiet-baseline.json"), ["--budget", file.to_str().unwrap()]);
    fs::write(&file, "\u{feff}# ours\r\nmax_latency = \"5ms\"\r\n").unwrap();
    assert!(stdout(diff(&run, &run, &flags), 1).contains("the maximum is 8.00 ms, over the budget of 5 ms"));
    diff(&run, &run, &flags).args(["--max-latency", "9ms"]).assert().success();
    fs::write(&file, "").unwrap();
    diff(&run, &run, &flags).assert().code(2);
}

#[test]
fn report_gates_a_single_run() {
    let dir = tempfile::tempdir().unwrap();
    let run = simulate(dir.path(), Some("hog"));
    let status = |flags: &[&str]| kvmlat().arg("report").arg(&run).args(flags).output().unwrap().status.code();
    assert_eq!(status(&["--max-latency", "1ms"]), Some(0));
    assert_eq!(status(&["--max-latency", "100us"]), Some(1));
    assert_eq!(status(&["--max-latency", "1ms", "--max-p99", "100us"]), Some(1));

    let short = stderr(kvmlat().arg("report").arg(&run).args(["--max-latency", "1ms", "--until", "5ms"]), 3);
    assert!(short.starts_with("kvmlat: inconclusive: it has ") && short.lines().count() == 1, "{short}");
    let budget = dir.path().join("budget.toml");
    fs::write(&budget, "no_new_cause = true").unwrap();
    assert!(stderr(kvmlat().arg("report").arg(&run).arg("--budget").arg(budget), 0).contains("nothing is gated"));
}

#[test]
#[ignore = "needs the recordings beside the checkout"]
fn the_labs_planted_causes_fail_by_name_and_their_removal_passes() {
    let quiet = shared("lab/quiet");
    for (case, cause) in [("kworker", "lab_long_work"), ("guest-task", "ghog"), ("slow-pio", "port 0xe9")] {
        let planted = shared("lab").join(case);
        assert!(stdout(diff(&quiet, &planted, &[]), 1).lines().next().unwrap().contains(cause), "{case}");
        diff(&planted, &quiet, &[]).assert().success();
    }
    diff(&quiet, &shared("lab/lost-events"), &[]).assert().code(3);
}

/// Writes `scenario` into a new directory of `dir`.
fn written(dir: &Path, name: &str, scenario: Scenario) -> PathBuf {
    let path = dir.join(name);
    fs::create_dir(&path).unwrap();
    scenario.write(1, &path).unwrap();
    path
}

fn baseline(recording: &Path, flags: &[&str]) -> PathBuf {
    let path = recording.with_extension("json");
    kvmlat()
        .arg("report")
        .arg(recording)
        .args(["--format", "baseline", "-o"])
        .arg(&path)
        .args(flags)
        .assert()
        .success();
    path
}

fn hog(ns: i64) -> kvmlat_sim::Disturbance {
    Cause::HostTask("hog".into()).lasting(ns..=ns)
}

#[test]
fn a_trace_is_analysed_by_the_series_of_its_baseline() {
    let dir = tempfile::tempdir().unwrap();
    let plc = Scenario::intel().lasting(150 * MS).guest(|guest| {
        guest.workload = Workload::PlcCycle { work_ns: 100 * US };
        guest.period_ns = MS;
    });
    let quiet = written(dir.path(), "quiet", plc.clone());
    let busy = written(dir.path(), "busy", plc.with(hog(900 * US).about_every(10 * MS)));
    let cycles = baseline(&quiet, &["--series", "cycle", "--task", "plc"]);
    assert!(stdout(diff(&cycles, &quiet, &[]), 0).contains("cycle plc"));
    assert!(stdout(diff(&cycles, &busy, &[]), 1).starts_with("Regression from host task hog"));
}

#[test]
fn an_older_baseline_of_interrupts_does_not_hide_the_stalls_of_a_poll_loop() {
    let dir = tempfile::tempdir().unwrap();
    let poll = Scenario::intel().lasting(450 * MS).guest(|guest| {
        guest.workload = Workload::PollLoop;
        guest.tick_ns = Some(4 * MS);
    });
    let quiet = written(dir.path(), "quiet", poll.clone());
    let stalled = written(dir.path(), "stalled", poll.with(hog(300 * US).once_at(50 * MS)));
    let old = baseline(&quiet, &["--series", "irq"]);
    let mut saved: Value = serde_json::from_slice(&fs::read(&old).unwrap()).unwrap();
    saved["vms"][0]["series_chosen"] = false.into();
    saved["vms"][0]["latency"].as_array_mut().unwrap().truncate(1);
    fs::write(&old, saved.to_string()).unwrap();

    assert!(stdout(diff(&old, &quiet, &[]), 0).contains("its own report would judge stall poll"));
    assert!(stdout(diff(&old, &stalled, &[]), 3).starts_with("Inconclusive: NEW stalled for 30"));
    assert!(stdout(diff(&old, &stalled, &["--max-latency", "100us"]), 1).contains("the worst stall is 30"));
}

#[test]
fn stalls_that_grew_between_the_ticks_are_a_regression() {
    let dir = tempfile::tempdir().unwrap();
    let tester = Scenario::intel().lasting(150 * MS).guest(|guest| {
        guest.idle = Idle::Poll;
        guest.period_ns = MS;
        guest.tick_ns = None;
    });
    let once = tester.clone().with(hog(80 * US).once_at(50 * MS + 300 * US));
    let repeated = |times: i64| {
        (60..60 + times).fold(once.clone(), |scenario, ms| scenario.with(hog(80 * US).once_at(ms * MS + 300 * US)))
    };
    let several = written(dir.path(), "several", repeated(15));
    let often = repeated(80);
    let quiet = written(dir.path(), "quiet", tester);
    let once = written(dir.path(), "once", once);
    let often = written(dir.path(), "often", often);

    for base in [baseline(&quiet, &[]), quiet.clone()] {
        let said = stdout(diff(&base, &once, &[]), 1);
        assert!(said.starts_with("Regression from host task hog: the longest stall rose from"), "{said}");
    }
    let said = stdout(diff(&baseline(&once, &[]), &often, &[]), 1);
    assert!(said.split_whitespace().collect::<Vec<_>>().join(" ").contains("rose from 1 stall in"), "{said}");
    assert!(stdout(diff(&once, &several, &[]), 3).starts_with("Inconclusive: stalls over 50 µs rose"));
    diff(&once, &once, &[]).assert().success();
    diff(&quiet, &once, &["--series", "thread"]).assert().success();
}
