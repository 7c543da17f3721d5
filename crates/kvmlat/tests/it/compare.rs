//! `kvmlat compare`: the table, its formats, the plot and the exit status.

use std::fs;
use std::io::Write;

use assert_cmd::Command;
use serde_json::{Value, json};

use crate::support::{kvmlat, repo, shared};

fn compare(arguments: &[&str]) -> Command {
    let mut command = kvmlat();
    command.current_dir(repo("fixtures/logs")).arg("compare").args(arguments);
    command
}

fn stdout(command: &mut Command, code: i32) -> String {
    String::from_utf8(command.assert().code(code).get_output().stdout.clone()).unwrap()
}

fn runs(command: &mut Command, code: i32) -> Value {
    serde_json::from_str::<Value>(&stdout(command.args(["--format", "json"]), code)).unwrap()["runs"].take()
}

#[test]
fn runs_keep_their_order_and_names_and_are_judged_against_the_budget() {
    let arguments = ["idle=poll=cyclictest-redrawn.txt", "latency.log", "--max-latency", "50us", "--format", "csv"];
    assert_eq!(
        stdout(&mut compare(&arguments), 1),
        "name,count,min_ns,mean_ns,p99_ns,p999_ns,max_ns,stdev_ns,overruns,ratio,verdict\n\
         idle=poll,5000,2000,7000,,,128000,,0,1.0000,fail\n\
         latency,3000,1187,2300,4000,7000,41530,895,0,0.3245,pass\n"
    );
}

#[test]
fn a_run_that_is_too_short_neither_passes_nor_fails() {
    let runs = runs(&mut compare(&["latency.log", "samples.csv", "--max-latency", "1s"]), 3);
    assert_eq!([&runs[0]["verdict"], &runs[1]["verdict"]], ["pass", "inconclusive"]);
}

#[test]
fn a_trace_its_report_and_a_compressed_log_on_stdin_are_told_apart_by_content() {
    let dir = tempfile::tempdir().unwrap();
    let scenario = kvmlat_sim::Scenario::intel().lasting(30 * kvmlat_sim::MS);
    let ticks = scenario.write(1, dir.path()).unwrap().ticks;
    let max = ticks.iter().filter(|tick| tick.series == kvmlat_sim::Series::Thread).map(|tick| tick.latency_ns).max();
    let saved = dir.path().join("report.dat");
    fs::write(&saved, crate::support::report(dir.path(), &[]).to_string()).unwrap();
    let mut log = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    log.write_all(&fs::read(repo("fixtures/logs/latency.log")).unwrap()).unwrap();

    let runs = runs(compare(&["-"]).arg(dir.path().join("trace.dat")).arg(saved).write_stdin(log.finish().unwrap()), 0);
    assert_eq!(runs[0]["max_ns"], 41_530);
    assert!(runs[1]["max_ns"].as_i64().unwrap().abs_diff(max.unwrap()) < 1_000);
    assert_eq!((&runs[1]["p99_ns"], &runs[1]["count"]), (&runs[2]["p99_ns"], &runs[2]["count"]));
}

#[test]
fn a_name_stays_text_in_every_format() {
    let of = |format| stdout(&mut compare(&["@a|<b>\x1b[2J=latency.log", "--format", format]), 0);
    assert!(of("text").contains("@a|<b>\\u{1b}[2J"));
    assert!(of("markdown").contains("a\\|&lt;b&gt;"));
    assert!(of("csv").contains("\n'@a|<b>\\u{1b}[2J,"));
}

#[test]
fn the_plot_marks_the_true_maximum_of_a_clamped_histogram_and_replaces_no_file() {
    let dir = tempfile::tempdir().unwrap();
    let plot = dir.path().join("steps.svg");
    let draw =
        || compare(&["a=latency-clamped.hist", "b=lab-quiet.txt", "--chart", "both", "--plot"]).arg(&plot).assert();
    draw().success();
    let svg = fs::read_to_string(&plot).unwrap();
    assert!(svg.contains("a, max 2.50 ms") && svg.contains("Largest latency over time"));
    draw().code(2);
}

#[test]
fn a_file_that_is_no_run_is_an_error_that_names_it() {
    for file in ["README.md", "missing.log"] {
        let run = compare(&["latency.log", file]).assert().code(2).stdout("");
        assert!(
            String::from_utf8_lossy(&run.get_output().stderr).starts_with(&format!("kvmlat: cannot read {file}: "))
        );
    }
}

#[test]
#[ignore = "needs the recordings beside the checkout"]
fn six_tuning_steps_on_real_hardware_give_their_published_table() {
    let steps = ["1-bare-metal", "2-untuned", "3-bios", "4-kernel", "5-host", "6-qemu"];
    let runs = runs(compare(&[]).args(steps.map(|step| shared(&format!("public/latency/xenomai-{step}.log")))), 0);
    let row = |run: &Value| json!([run["min_ns"], run["mean_ns"], run["max_ns"], run["overruns"]]);
    assert_eq!(
        runs.as_array().unwrap().iter().map(row).collect::<Value>(),
        json!([
            [613, 1_380, 10_709, 0],
            [2_536, 8_940, 707_622, 43],
            [969, 3_948, 457_545, 94],
            [2_545, 4_811, 21_694, 0],
            [2_591, 4_834, 17_041, 0],
            [2_614, 4_779, 17_134, 0],
        ])
    );
}

#[test]
fn each_column_of_samples_is_a_run_unless_one_is_chosen() {
    let row =
        |n: u32| format!("{n},{},{}\n", 10 + n % 7, if n < 150 { (3 + n % 2).to_string() } else { String::new() });
    let table = "cycle,untuned_us,tuned_us\n".to_owned() + &(0..200).map(row).collect::<String>();
    let all = runs(compare(&["night=-", "--max-latency", "5us"]).write_stdin(table.clone()), 1);
    let brief = |run: &Value| json!([run["name"], run["count"], run["max_ns"], run["verdict"]]);
    assert_eq!(
        Vec::from_iter(all.as_array().unwrap().iter().map(brief)),
        [json!(["night (untuned_us)", 200, 16_000, "fail"]), json!(["night (tuned_us)", 150, 4_000, "pass"])]
    );
    assert_eq!(
        runs(compare(&["-", "--column", "untuned_us"]).write_stdin(table.clone()), 0).as_array().unwrap().len(),
        1
    );

    // An empty cell above a sample is a sample that is missing.
    let holed = table.replace("\n7,10,4\n", "\n7,10,\n");
    assert_eq!(runs(compare(&["-", "--max-latency", "50us"]).write_stdin(holed), 3)[1]["verdict"], "inconclusive");
    kvmlat().arg("diff").arg(repo("fixtures/logs/latency.log")).arg("-").write_stdin(table).assert().code(2);
}

#[test]
fn no_column_of_samples_is_dropped_for_its_commas_for_rising_or_for_being_empty() {
    let maxima = |table: &str| {
        let all = runs(compare(&["-"]).write_stdin(table), 0);
        Vec::from_iter(all.as_array().unwrap().iter().map(|run| run["max_ns"].as_i64().unwrap()))
    };
    assert_eq!(maxima("time;quiet_us;loaded_us\n1;4,5;9,25\n2;5,5;120,5\n3;4,0;11,0\n"), [5_500, 120_500]);
    assert_eq!(maxima("a_us,b_us,c_us\n5,7,10\n4,9,20\n6,8,900\n"), [6_000, 9_000, 900_000]);
    let refusal = compare(&["-"]).write_stdin("quiet_us,loaded_us\n5,\n4,\n6,\n").assert().code(2);
    assert!(String::from_utf8_lossy(&refusal.get_output().stderr).contains("`loaded_us` has no numbers"));
}

#[test]
fn exit_counts_and_rates_stand_side_by_side() {
    let arguments = ["a=../../traces/quiet", "b=../../traces/kworker", "latency.log"];
    let all = runs(&mut compare(&arguments), 0);
    let vm = &crate::support::report(&repo("traces/kworker"), &[])["vms"][0];
    let (exit, listed) = (&vm["exits"][0], &all[1]["exits"][0]);
    assert_eq!([&listed["reason"], &listed["count"]], [&exit["reason"], &exit["count"]]);
    let per_second = exit["count"].as_f64().unwrap() * 1e9 / vm["duration_ns"].as_f64().unwrap();
    assert!((listed["per_second"].as_f64().unwrap() - per_second).abs() < 1e-6);
    assert_eq!(all[2].get("exits"), None);

    let text = stdout(&mut compare(&arguments), 0).replace(',', "");
    let row = text.lines().find(|line| line.starts_with(exit["reason"].as_str().unwrap())).unwrap();
    assert_eq!(
        row.split_whitespace().skip(3).collect::<Vec<_>>(),
        [exit["count"].to_string(), format!("{per_second:.0}")]
    );
}

#[test]
fn no_column_of_samples_is_dropped_for_a_word_in_its_heading_or_for_being_sorted() {
    let runs_of = |heading: &str, row: &dyn Fn(u32) -> String| {
        let table = format!("{heading}\n{}", (0..40).map(|n| row(n) + "\n").collect::<String>());
        runs(compare(&["-", "--max-latency", "50us"]).write_stdin(table), 1).as_array().unwrap().clone()
    };
    let late_in_the_first = |n: u32| format!("{},{}", if n == 20 { 900 } else { 10 + n % 7 }, 5 + n % 3);
    for heading in [
        "no_tuning_us,tuned_us",
        "cpu_stress_us,idle_us",
        "thread_us,irq_us",
        "wakeup_us,jitter_us",
        "cpu 0 (us),cpu 1 (us)",
        "cpu_0_us,cpu_1_us",
        "load 4 (us),idle (us)",
        "deadline_us,fifo_us",
        "response_time_us,jitter_us",
        "cstate_limit_us,default_us",
    ] {
        let maxima: Vec<_> = runs_of(heading, &late_in_the_first).iter().map(|run| run["max_ns"].clone()).collect();
        assert_eq!(maxima, [900_000, 7_000], "{heading}");
    }
    assert_eq!(runs_of("a_us,sorted_us", &|n| format!("{},{}", 5 + n % 3, n * n))[1]["max_ns"], 1_521_000);

    // Two threads take turns, so the clock also falls.
    let beside_a_clock = |n: u32| format!("{},1000,{}", n / 2 * 1_000 + 10 - n % 2, late_in_the_first(n));
    let [only] = &runs_of("time_us,period_us,latency_us,thread", &beside_a_clock)[..] else { panic!("several runs") };
    assert_eq!(
        only["notes"],
        json!(["did not read these columns: thread; if one holds latencies, name it with --column"])
    );
}

#[test]
fn a_column_that_is_flat_at_first_is_a_run_and_a_loggers_clocks_and_settings_are_none() {
    let maxima = |heading: &str, row: &dyn Fn(u32) -> String| {
        let table = format!("{heading}\n{}", (0..300).map(|n| row(n) + "\n").collect::<String>());
        let all = runs(compare(&["-"]).write_stdin(table), 0);
        Vec::from_iter(all.as_array().unwrap().iter().map(|run| run["max_ns"].as_i64().unwrap() / 1_000))
    };
    let flat = |n: u32| format!("{},{}", 5 + n % 3, if n == 200 { 900 } else { 2 });
    for heading in ["cpu 1 (us),cpu 2 (us)", "idle_us,response_time_us", "idle_us,with_limit_us", "latency_us,irq_us"] {
        assert_eq!(maxima(heading, &flat), [7, 900], "{heading}");
    }
    let stopped = |n: u32| format!("{},{}", 5 + n % 3, if n == 299 { 900 } else { 2 });
    assert_eq!(maxima("idle_us,response_time_us", &stopped), [7, 900]);
    assert_eq!(maxima("deadline_us,woken_us", &|n| format!("{},{}", n * 1_000, 5 + n % 3)), [7]);
    let logged =
        |n: u32| format!("{},{},{},1000,{},{}", n / 250, n % 250 * 4_000_000, n * 1_000, 995 + n % 9, 5 + n % 3);
    assert_eq!(maxima("sec,nsec,wakeup_us,wanted_us,cycle_time_us,latency_us", &logged), [7]);
}
