//! `report` and `explain` as commands: their flags, their errors and their text. Traces are simulated.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use kvmlat_sim::{Cause, Guest, MS, Scenario, TraceClock, US};
use tempfile::TempDir;

use crate::support::{codes, kvmlat, ns, report};

fn with_kworker() -> Scenario {
    Scenario::intel()
        .lasting(50 * MS)
        .with(Cause::kworker("vmstat_update", "monitor").lasting(200 * US..=300 * US).every(10 * MS))
}

fn simulate(scenario: &Scenario) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    scenario.write(7, dir.path()).unwrap();
    dir
}

fn stdout(command: &str, path: &Path, flags: &[&str]) -> String {
    String::from_utf8(kvmlat().arg(command).arg(path).args(flags).assert().success().get_output().stdout.clone())
        .unwrap()
}

fn refusal(command: &str, path: &Path, flags: &[&str]) -> String {
    String::from_utf8(
        kvmlat().arg(command).arg(path).args(flags).assert().code(2).stdout("").get_output().stderr.clone(),
    )
    .unwrap()
}

#[test]
fn the_text_opens_with_the_answer_and_fits_100_columns_without_colour() {
    let text = stdout("report", simulate(&with_kworker()).path(), &[]);
    let verdict = text.split("\n\n").next().unwrap().replace('\n', " ");
    assert!(verdict.starts_with("rt: 5 of ") && verdict.contains("(vmstat_update)"), "{verdict}");
    let headings: Vec<_> = text
        .split("\n\n")
        .skip(1)
        .filter_map(|block| block.lines().next())
        .filter(|line| !line.starts_with(' '))
        .collect();
    assert_eq!(
        headings,
        [
            "Causes, largest first",
            "What to change",
            "Latency",
            "Worst spikes",
            "Exits",
            "Where each vCPU's time went",
            "Who else ran or interrupted on its CPUs",
            "Busiest tasks",
            "How far the trace can be trusted"
        ]
    );
    assert!(text.lines().all(|line| line.chars().count() <= 100) && !text.contains('\x1b'), "{text}");
}

#[test]
#[ignore = "needs util-linux's script"]
fn a_terminal_gets_one_narrow_screen_and_the_rest_on_request() {
    let dir = simulate(&with_kworker());
    let on_terminal = |arguments: &str| {
        let mut script = Command::new("script");
        script
            .args(["-qec", &format!("stty cols 80 rows 30; \"$KVMLAT\" {arguments} 2>/dev/null"), "/dev/null"])
            .current_dir(&dir);
        let run = script.env("KVMLAT", env!("CARGO_BIN_EXE_kvmlat")).env("NO_COLOR", "1").output().unwrap();
        String::from_utf8(run.stdout).unwrap()
    };
    let screen = on_terminal("report");
    let headings = screen.split("\r\n\r\n").skip(1).filter_map(|block| block.split_whitespace().next());
    assert_eq!(headings.collect::<Vec<_>>(), ["Causes,", "What", "`kvmlat"]);
    assert!(screen.starts_with("rt: 5 of ") && screen.lines().count() < 30, "{screen}");

    let (report, story) = (on_terminal("report --full"), on_terminal("explain"));
    assert!(report.contains("Busiest tasks"));
    assert_eq!(report.matches("rt: 5 of ").count(), 2);
    let is_command = |line: &str| line.trim_start().starts_with('`');
    let wide = |line: &&str| line.chars().count() > 80 && !is_command(line);
    assert_eq!(report.lines().chain(story.lines()).filter(wide).collect::<Vec<_>>(), [""; 0]);

    on_terminal("explain -o story.txt");
    assert_eq!(fs::read_to_string(dir.path().join("story.txt")).unwrap(), stdout("explain", dir.path(), &[]));
}

#[test]
fn a_warning_follows_the_verdict_at_once() {
    let dir = simulate(&with_kworker().host(|host| host.only_entry_and_exit = true));
    let text = stdout("report", dir.path(), &[]);
    let opening = text.split("\n\n").next().unwrap();
    assert!(opening.contains("\nWarning: ") && opening.contains("has no scheduler"), "{text}");
}

#[test]
fn the_verdict_says_when_the_worst_spike_is_at_an_edge() {
    let says_so = |at_ms: i64| {
        let hog = Cause::HostTask("hog".into()).lasting(2 * MS..=2 * MS).once_at(at_ms * MS);
        let report = report(simulate(&Scenario::intel().lasting(150 * MS).with(hog)).path(), &[]);
        report["vms"][0]["verdict"].as_str().unwrap().contains("near the start or end of the recording")
    };
    assert_eq!([10, 75, 140].map(says_so), [true, false, true]);
}

#[test]
fn the_full_report_lists_every_task_that_the_json_has() {
    let hog = |n: i64| Cause::HostTask(format!("hog{n}")).lasting(100 * US..=100 * US).once_at(n * 2 * MS);
    let dir = simulate(&(1..9).map(hog).fold(Scenario::intel().lasting(20 * MS), Scenario::with));
    let host_tasks = |flags: &[&str]| {
        let text = stdout("report", dir.path(), flags);
        let table = text.split("\n\n").find(|block| block.starts_with("Busiest tasks")).unwrap();
        table.lines().filter(|line| line.contains("  host  ")).count()
    };
    let all = report(dir.path(), &[])["host_tasks"].as_array().unwrap().len();
    assert!(all > 8);
    assert_eq!([host_tasks(&[]), host_tasks(&["--full"])], [5, all]);
    assert!(refusal("report", dir.path(), &["--full", "--format", "json"]).contains("--full is for text"));
}

#[test]
fn colour_can_be_forced_and_no_color_wins() {
    let dir = simulate(&with_kworker());
    let coloured = |no_color: &str| {
        let run = kvmlat().arg("report").arg(dir.path()).env("CLICOLOR_FORCE", "1").env("NO_COLOR", no_color).assert();
        run.success().get_output().stdout.contains(&0x1b)
    };
    assert_eq!((coloured(""), coloured("1")), (true, false));
}

#[test]
fn a_closed_pipe_is_no_error() {
    let dir = simulate(&with_kworker());
    let perfetto = |output| vec!["export", "--to", "perfetto", "-o", output];
    for command in [vec!["report"], perfetto("-"), perfetto("/dev/stdout")] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let run = Command::new(env!("CARGO_BIN_EXE_kvmlat"))
            .args(&command)
            .current_dir(&dir)
            .stdout(writer)
            .stderr(Stdio::piped())
            .output()
            .unwrap();
        assert_eq!((run.status.code(), run.stderr.as_slice()), (Some(0), &b""[..]), "{command:?}");
    }
}

#[test]
fn the_output_is_the_same_for_any_number_of_threads() {
    let dir = simulate(&with_kworker().lasting(400 * MS));
    let json = |threads| stdout("report", dir.path(), &["--format", "json", "--threads", threads]);
    assert_eq!(json("1"), json("4"));
}

#[test]
fn a_guest_is_found_by_its_id_and_not_by_its_name() {
    let (dir, other) = (simulate(&with_kworker()), tempfile::tempdir().unwrap());
    with_kworker().write(8, other.path()).unwrap();
    fs::rename(dir.path().join("trace-rt.dat"), dir.path().join("renamed.dat")).unwrap();
    fs::copy(other.path().join("trace-rt.dat"), dir.path().join("trace-rt.dat")).unwrap();
    let paired = report(&dir.path().join("trace.dat"), &[]);
    assert!(paired["inputs"][1]["path"].as_str().unwrap().ends_with("renamed.dat"));
    assert_eq!(paired["vms"][0]["merged"], true);

    let mismatched = report(&dir.path().join("trace.dat"), &[dir.path().join("trace-rt.dat").to_str().unwrap()]);
    assert_eq!(mismatched["vms"][0]["merged"], false);
    assert!(codes(&mismatched).contains(&"clock_unaligned"));
}

#[test]
fn a_guest_alone_has_its_ticks_and_blames_nobody() {
    let dir = simulate(&with_kworker());
    let (whole, alone) = (report(dir.path(), &[]), report(&dir.path().join("trace-rt.dat"), &[]));
    assert_eq!(alone["vms"][0]["latency"][0], whole["vms"][0]["latency"][0]);
    assert_eq!(alone["vms"][0]["causes"][0]["kind"], "unknown");
    assert_eq!(codes(&alone), ["missing_events"]);
}

#[test]
fn raw_cycles_are_fitted_from_timer_events() {
    let worst = |clock| {
        let report = report(simulate(&Scenario { clock, ..with_kworker() }).path(), &[]);
        (ns(&report["vms"][0]["latency"][0]["max_ns"]), codes(&report).contains(&"clock_unit"))
    };
    let (converted, raw) = (worst(with_kworker().clock), worst(TraceClock::RawCycles));
    assert!((converted.0 - raw.0).abs() < 100 && raw.1 && !converted.1, "{converted:?} {raw:?}");
}

#[test]
fn flags_choose_what_is_counted() {
    let mut scenario = with_kworker();
    scenario.guests.push(Guest::new("second", [2]));
    let dir = simulate(&scenario);
    let first = |flags: &[&str]| report(dir.path(), flags)["vms"][0].clone();
    let spikes = |flags: &[&str]| ns(&first(flags)["latency"][0]["over_threshold"]);
    assert_eq!((spikes(&[]), spikes(&["--threshold", "1ms"])), (5, 0));
    assert_eq!(spikes(&["--until", "25ms"]) + spikes(&["--since", "25ms"]), 5);
    assert!((2..=3).contains(&spikes(&["--since", "25ms"])));
    assert_eq!(first(&["--top", "2"])["spikes"].as_array().unwrap().len(), 2);
    assert_eq!(first(&["--guest", "second"])["name"], "second");
    assert_eq!(first(&["--cpu", "2"])["name"], "second");
    assert_eq!(first(&["--task", "cyclictest"])["latency"][0]["task"], "cyclictest");

    assert!(refusal("report", dir.path(), &["--guest", "third"]).contains("it has: rt, second"));
    assert!(refusal("report", dir.path(), &["--task", "nobody"]).contains("timers woke: cyclictest"));
    assert!(refusal("report", dir.path(), &["--cpu", "99"]).contains("no vCPU ran there"));
    assert!(refusal("report", dir.path(), &["--since", "10s"]).contains("leave nothing"));
    assert!(refusal("report", dir.path(), &["--threshold", "50"]).contains("a number and a unit"));
}

#[test]
fn what_is_no_trace_is_refused_with_its_name_and_the_cause() {
    let dir = tempfile::tempdir().unwrap();
    assert!(refusal("report", dir.path(), &[]).contains("holds no .dat file"));
    let lfs = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n";
    for (name, content, cause) in [
        ("missing.dat", None, "o such file"),
        ("void.dat", Some(""), "empty"),
        ("pointer.dat", Some(lfs), "LFS"),
        ("notes.dat", Some("shopping list\n"), "trace"),
    ] {
        content.iter().for_each(|content| fs::write(dir.path().join(name), content).unwrap());
        let message = refusal("report", &dir.path().join(name), &[]);
        assert!(message.contains(name) && message.contains(cause), "{message}");
    }
}

#[test]
fn a_cut_off_file_gives_a_report_that_says_so_and_passes_no_gate() {
    let dir = simulate(&with_kworker().lasting(400 * MS));
    let guest = fs::OpenOptions::new().write(true).open(dir.path().join("trace-rt.dat")).unwrap();
    guest.set_len(guest.metadata().unwrap().len() / 2).unwrap();
    let report = report(dir.path(), &[]);
    assert_eq!((codes(&report)[0], &report["vms"][0]["causes"][0]["detail"]), ("truncated", &"vmstat_update".into()));
    assert!(report["quality"][0]["message"].as_str().unwrap().contains("damaged from byte"));
    kvmlat().arg("report").arg(dir.path()).args(["--max-latency", "1s"]).assert().code(3);
}

#[test]
fn an_output_file_is_not_replaced_unasked() {
    let dir = simulate(&with_kworker());
    let out = dir.path().join("report.txt");
    fs::write(&out, "mine").unwrap();
    assert!(refusal("report", dir.path(), &["-o", out.to_str().unwrap()]).contains("--force"));
    assert_eq!(fs::read_to_string(&out).unwrap(), "mine");
    stdout("report", dir.path(), &["-o", out.to_str().unwrap(), "--force"]);
    assert_eq!(fs::read_to_string(&out).unwrap(), stdout("report", dir.path(), &[]));
}

#[test]
fn no_flag_lets_an_output_replace_a_trace() {
    let dir = simulate(&with_kworker());
    let guest = dir.path().join("trace-rt.dat");
    let original = fs::read(&guest).unwrap();
    for command in ["report", "explain"] {
        let message = refusal(command, dir.path(), &["-o", guest.to_str().unwrap(), "--force"]);
        assert!(message.contains("is an input of this command"), "{message}");
    }
    assert_eq!(fs::read(&guest).unwrap(), original);
}

#[test]
fn a_dash_is_stdout_and_a_files_ending_draws_a_hint_and_does_not_choose_the_format() {
    let dir = simulate(&with_kworker());
    let printed = |format| stdout("report", dir.path(), &["--format", format]);
    assert_eq!(stdout("report", dir.path(), &["-o", "-"]), printed("text"));
    for (name, hint) in [("a.HTML", Some("html")), ("a.md", Some("markdown")), ("a.log", None), ("a.text", None)] {
        let path = dir.path().join(name);
        let run = kvmlat().arg("report").arg(dir.path()).arg("-o").arg(&path).assert().success();
        let warning = String::from_utf8_lossy(&run.get_output().stderr);
        assert_eq!(warning.split_once("--format ").map(|(_, format)| format.trim_end_matches(['?', '\n'])), hint);
        assert!(fs::read_to_string(path).unwrap() == printed("text"), "{name}");
    }
}

#[test]
fn a_limit_below_the_threshold_says_how_to_see_the_causes() {
    let dir = simulate(&with_kworker());
    let run = kvmlat().arg("report").arg(dir.path()).args(["--threshold", "1ms", "--max-latency", "100us"]).assert();
    assert!(String::from_utf8_lossy(&run.code(1).get_output().stderr).contains("`--threshold 100us` too"));
}

#[test]
fn explain_follows_a_spike_that_only_the_host_can_bill() {
    let dir = simulate(&with_kworker().guest(|guest| guest.time_sync = false));
    assert!(stdout("explain", dir.path(), &[]).contains("`--host-view`"));
    let text = stdout("explain", dir.path(), &["--host-view", "--spike", "2"]);
    assert!(text.starts_with("rt, spike 2 of 5: KVM delivered the tick ") && text.contains("vmstat_update"), "{text}");

    let story = stdout("explain", dir.path(), &["--host-view", "--spike", "2", "--format", "json"]);
    let story: serde_json::Value = serde_json::from_str(&story).unwrap();
    assert_eq!(story["spike"], report(dir.path(), &[])["vms"][0]["host_view"]["spikes"][1]);
    assert!(refusal("explain", simulate(&with_kworker()).path(), &["--host-view"]).contains("leave out --host-view"));
}

#[test]
fn explain_tells_the_stages_the_bill_and_the_advice() {
    let dir = simulate(&with_kworker());
    let text = stdout("explain", dir.path(), &["--spike", "2", "--events"]);
    let spike = &report(dir.path(), &[])["vms"][0]["spikes"][1];
    assert!(text.starts_with("rt, spike 2 of 5: cyclictest woke "), "{text}");
    let due = kvmlat_units::instant(ns(&spike["due_ns"]));
    let expected = [
        &due,
        "its priority is normal",
        "host scheduling",
        "guest handler",
        "guest thread",
        "sent by monitor",
        "What to change",
        "---- due",
        "workqueue_execute_end: ",
        "---- delivered",
    ];
    let mut rest = text.as_str();
    for words in expected {
        rest = &rest[rest.find(words).unwrap_or_else(|| panic!("no `{words}` in its place in:\n{text}"))..];
    }
    assert!(refusal("explain", dir.path(), &["--spike", "6"]).contains("only 5 spikes"));
    assert!(refusal("explain", dir.path(), &["--threshold", "1s"]).contains("no spike over 1 s"));
}

#[test]
fn escape_codes_in_a_task_name_stay_text() {
    let dir = simulate(
        &Scenario::intel()
            .lasting(30 * MS)
            .with(Cause::HostTask("a\x1b[2Jb\n".into()).lasting(200 * US..=300 * US).every(10 * MS)),
    );
    for text in [stdout("report", dir.path(), &[]), stdout("explain", dir.path(), &["--events"])] {
        assert!(text.contains(r"a\u{1b}[2Jb\n") && !text.contains('\x1b'), "{text}");
    }
}

#[test]
fn text_on_stdin_is_read_and_called_so() {
    let line = "qemu-9 [002] 5.000001: kvm_exit: reason HLT rip 0x1 info 0 0\n";
    let run = kvmlat().args(["report", "-"]).write_stdin(line).assert().success();
    assert!(String::from_utf8_lossy(&run.get_output().stdout).contains("stdin has no kvm_entry events"));
}
