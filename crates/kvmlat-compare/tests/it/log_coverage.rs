//! A log passes a gate only if it covers its whole run, whichever tool wrote it.

use kvmlat_compare::gate::{self, Budget, Outcome};
use kvmlat_compare::logs::{Figure, Options, Run, parse};

use crate::logs::{fixture, read, without};

/// How a run comes out against a budget that all of its samples keep.
fn outcome(run: &Run) -> Outcome {
    let mut budget = Budget::default();
    budget.max_latency_ns = Some(60_000_000_000);
    Outcome::of(&gate::check(run, &budget))
}

#[track_caller]
fn assert_passes(text: &str) {
    let run = read(text);
    assert_eq!((outcome(&run), &run.flaws), (Outcome::Pass, &vec![]), "{text}");
}

#[track_caller]
fn assert_flawed(text: &str, why: &str) {
    let run = read(text);
    assert_eq!(outcome(&run), Outcome::Inconclusive, "{text}");
    assert!(run.flaws.concat().contains(why), "{:?} lacks `{why}`:\n{text}", run.flaws);
}

/// cyclictest's summary line for a thread whose latencies are from 3 µs to `max`.
fn summary(thread: u32, interval: u32, count: u32, max: u32) -> String {
    format!("T:{thread:2} (  70{thread}) P:90 I:{interval} C:{count:7} Min:      3 Act:    5 Avg:    6 Max:{max:8}\n")
}

/// `cyclictest -v` with two threads at 1000 and 1500 µs, for 3 s. The second stops at `second_until_us`.
fn two_threads(second_until_us: u32) -> String {
    let first = (0..3_000).map(|cycle| (cycle * 1_000, 0, cycle));
    let second = (0..second_until_us / 1_500).map(|cycle| (cycle * 1_500, 1, cycle));
    let mut samples: Vec<_> = first.chain(second).collect();
    samples.sort_unstable();
    samples.iter().map(|(_, thread, cycle)| format!("{thread:8}:{cycle:8}:{:8}\n", 14)).collect()
}

/// Xenomai's `latency` with `rows` seconds, and a summary that ends in `times`.
fn latency(rows: usize, times: &str) -> String {
    let row = "RTD|      1.204|      2.310|      6.412|       0|     0|      1.204|      6.412\n";
    let summary = format!("RTS|      1.204|      2.310|      6.412|       0|     0|    {times}\n");
    format!("== Sampling period: 100 us\n{}{summary}", row.repeat(rows))
}

fn samples(rows: u32, cell: &str) -> String {
    (0..rows).map(|row| format!("{row},{cell}\n")).collect()
}

#[test]
fn whole_logs_pass() {
    for name in [
        "cyclictest-histofall.txt",
        "cyclictest-redrawn.txt",
        "lab-kworker.txt",
        "lab-kworker.json",
        "latency.log",
        "latency-clamped.hist",
        "latmus.hist",
        "timerlat-hist.txt",
        "timerlat-top.txt",
        "osnoise-top.txt",
        "osnoise-hist.txt",
        "oslat.txt",
        "hwlatdetect.txt",
    ] {
        assert_passes(&fixture(name));
    }
    assert_passes(&latency(599, "00:10:01/00:10:00"));
    assert_passes(&latency(0, "00:10:00/00:10:00"));
    assert_passes(&format!("t,latency_us\n{}Written by the logger\n", samples(200, "5")));
}

#[test]
fn a_run_that_ended_early_passes_no_gate() {
    assert_flawed(&latency(5, "00:00:05/00:10:00"), "ended early, after 5 s of 600 s");
    assert_flawed(&fixture("oslat.txt").replace("\t1 seconds", "\t60 seconds"), "ended early, after 1 s of 60 s");
    for (name, command, whole, longer) in [
        ("cyclictest-redrawn.txt", "cyclictest -t2 -D", "3", "10m"),
        ("cyclictest-histofall.txt", "cyclictest -H 12 --loops=", "1000", "100000"),
        ("lab-kworker.txt", "cyclictest -vi 10000 -l", "300", "400"),
        ("latency-clamped.hist", "latency -g out -T", "3", "600"),
        ("latmus.hist", "latmus -gout -T", "2", "10m"),
        ("timerlat-top.txt", "rtla timerlat top -d", "5s", "1h"),
        ("timerlat-hist.txt", "rtla timerlat hist -d", "1", "1M"),
        ("osnoise-top.txt", "rtla osnoise top -d", "1m", "1d"),
        ("osnoise-hist.txt", "rtla osnoise hist -d", "60", "90"),
    ] {
        assert_passes(&format!("$ {command}{whole}\n{}", fixture(name)));
        assert_flawed(&format!("$ {command}{longer}\n{}", fixture(name)), "ended early");
    }
    assert_flawed(&fixture("lab-kworker.json").replace("-l 300", "-D 10m"), "ended early");
}

#[test]
fn a_tool_that_says_it_stopped_passes_no_gate() {
    assert_flawed(&fixture("lab-kworker.json").replace("\"return_code\": 0", "\"return_code\": 1"), "with an error");
    assert_flawed(&fixture("hwlatdetect.txt").replace("test finished", "^Cinterrupted\ntest finished"), "interrupted");
    assert_flawed(&(fixture("cyclictest-redrawn.txt") + "# Break value: 904\n"), "limit of -b");
    assert_flawed(&(fixture("osnoise-top.txt") + "osnoise hit stop tracing\n"), "stopped at its limit");
    assert_flawed(&fixture("timerlat-top.txt").replace(" e0 ", " e7 "), "missed events");
    assert_flawed(&(fixture("lab-quiet.txt") + "Killed\n"), "line 305 says `Killed`");
    let probe = r#"{"interrupted": false, "broke_at": null, "tests": [{"name": "timer-abs", "count": 9000,
        "max_ns": 5, "overruns": 1000, "period_ns": 1000000, "duration_ns": 10000000000}]}"#;
    assert_passes(probe);
    assert_flawed(&probe.replace("false", "true"), "a signal ended the probe");
    assert_flawed(&probe.replace("null", "{}"), "--break-at");
    assert_flawed(&probe.replace("9000", "500"), "only 1.50 s of 10 s");
}

#[test]
fn a_thread_that_hung_passes_no_gate() {
    let first = summary(0, 1_000, 600_000, 41);
    assert_flawed(&(first.clone() + &summary(1, 1_000, 212, 12)), "thread 1 has samples for only 212 ms of 600 s");
    assert_flawed(&(first.clone() + &summary(1, 1_500, 399_000, 12)), "thread 1 has samples");
    assert_flawed(&(summary(0, 1_000, 5_000, 12) + &summary(1, 1_500, 4_000, 12)), "thread 0 has samples");
    assert_flawed(&(first.clone() + &summary(2, 1_000, 600_000, 12)), "lacks 1 measuring thread");
    assert_flawed(&first.repeat(100), "thread 0 has samples");

    let heading = "Thread 0 Interval: 1500\nThread 1 Interval: 2000\n";
    assert_flawed(&format!("{heading}{}", two_threads(1_500_000)), "thread 1 has samples for only 1.50 s of 3 s");
    assert_flawed(&two_threads(1_500_000), "thread 1 stops after 1,000 samples");
    let histogram = "# Histogram\n000003 009000\t000212\n# Total: 9000 212\n# Min Latencies: 3 3\n\
                     # Avg Latencies: 3 3\n# Max Latencies: 3 3\n# Histogram Overflows: 0 0\n";
    assert_flawed(histogram, "thread 1 stops after 212 samples");
    assert_flawed(&fixture("lab-kworker.json").replace("12:13:25", "12:23:22"), "of 600 s");
    let second = r#""thread": {"1": {"cycles": 20, "min": 383, "max": 900, "avg": 500},"#;
    assert_flawed(&fixture("lab-kworker.json").replace("\"thread\": {", second), "thread 1 has samples");

    assert_flawed(&latency(5, "00:10:00/00:10:00"), "only 5 s of 600 s");
    assert_flawed(&fixture("latency.log").replace("00:00:03/00:00:03", "00:01:00/00:01:00"), "only 3 s of 60 s");
    assert_flawed(&fixture("latency-clamped.hist").replace("00:00:03", "00:10:00"), "of 600 s");
    assert_flawed(&fixture("latmus.hist").replace("00:00:02", "00:10:00"), "of 600 s");
    assert_flawed(&fixture("timerlat-top.txt").replace("3 #5000", "3 #2120"), "CPU 3 stops after 2,120 samples");
    let ten_minutes = fixture("timerlat-top.txt").replace("00:00:05", "00:10:00");
    assert_flawed(&ten_minutes, "no CPU has more than 5,000 samples in 600 s");
    assert_flawed(&format!("# rtla timerlat top -q\n{ten_minutes}"), "only 5 s of 600 s");
    assert_passes(&format!("# rtla timerlat top -p 120000\n{ten_minutes}"));
    let counts = fixture("timerlat-hist.txt").replace("1000      1000      1000 \n", " 200       200       200 \n");
    assert_flawed(&counts, "CPU 3 stops after 200 samples");
    assert_flawed(&fixture("osnoise-top.txt").replace("3 #59         59", "3 #20         20"), "CPU 3 stops after 20");
    assert_flawed(&fixture("oslat.txt").replace("1.000 1.000 (sec)", "1.000 0.300 (sec)"), "CPU 3 has samples");
}

#[test]
fn threads_may_differ_by_their_intervals_their_start_and_the_periods_that_they_skipped() {
    let first = summary(0, 1_000, 600_000, 41);
    assert_passes(&(first.clone() + &summary(1, 1_500, 399_950, 12)));
    assert_passes(&(first.clone() + &summary(1, 1_000, 598_000, 2_000_000)));
    assert_passes(&(first.clone() + &summary(1, 1_500, 600_000, 12)));
    assert_passes(&first.repeat(3));
    assert_passes(&two_threads(3_000_000));
    assert_passes(&format!("Thread 0 Interval: 1500\nThread 1 Interval: 2000\n{}", two_threads(3_000_000)));
}

#[test]
fn a_last_row_that_is_cut_passes_no_gate() {
    const MESSAGE: &str = "[  812.001] eth0: link up\n";
    let verbose = fixture("lab-quiet.txt");
    let rows = without(&latency(5, ""), "RTS");
    assert_flawed(&rows, "ends before its summary");
    assert_flawed(
        &format!("{rows}RTD|      1.187|      2.2{MESSAGE}90|   4100.530|      40|     0|\n"),
        "line 7 is cut",
    );
    assert_flawed(&latency(5, "00:00:05/00:0"), "line 7 is cut");
    for end in ["       0:     3", "       0:     300:", "       0:     300:    41", "       0:     300:     nan\n"] {
        assert_flawed(&format!("{verbose}{end}"), "line 305 is cut");
    }
    assert_flawed(&format!("{verbose}       0:     300:    41{MESSAGE}00\n"), "line 305 is cut");
    assert_flawed(&format!("{verbose}       0:     300:    41\n{MESSAGE}00\n"), "line 305 is cut");
    assert_flawed(&verbose.lines().skip(104).map(|line| format!("{line}\n")).collect::<String>(), "lacks 100 cycles");
    let two = summary(0, 1_000, 9_000, 41) + &summary(1, 1_000, 9_000, 4_100);
    assert_flawed(&two.replace("4100", &format!("41\n{MESSAGE}00")), "line 2 is cut");
    assert_flawed(&two.replace("701", &format!("7{MESSAGE}01")), "is cut short");
    assert_flawed(&fixture("timerlat-top.txt").replace("  3 #", &format!("  3{MESSAGE} #")), "line 6 is cut");
    assert_flawed(&two[..two.len() - 70], "line 2 is cut");
    assert_flawed(&format!("t,latency_us\n{}200,4", samples(200, "5.25")), "line 202 is cut");
    assert_flawed(&format!("t,latency_us,cpu\n{}200,4", samples(200, "5,1")), "line 202 is cut");
    assert_flawed("ts: 17.25, inner:14, outer:0, cpu:2\nts: 18.25, inner:3, outer:6", "line 2 is cut");
}

#[test]
fn a_summary_that_is_cut_anywhere_passes_only_with_its_true_maximum() {
    for name in
        ["latency.log", "latency-clamped.hist", "latmus.hist", "timerlat-hist.txt", "oslat.txt", "hwlatdetect.txt"]
    {
        let text = fixture(name);
        for end in 0..text.len() {
            let Ok(run) = parse(&String::from_utf8_lossy(&text.as_bytes()[..end]), &Options::default()) else {
                continue;
            };
            assert!(outcome(&run) != Outcome::Pass || run.max_ns == read(&text).max_ns, "{name} cut at {end}");
        }
    }
    let line = summary(0, 1_000, 9_000, 4_100);
    for end in 0..line.len() - 1 {
        assert!(parse(&line[..end], &Options::default()).is_err(), "cut at {end}");
    }
}

#[test]
fn cells_that_are_no_numbers_pass_no_gate() {
    let table = format!("t,latency_us\n{}", samples(200, "5"));
    let column = format!("latency_us\n{}", "5\n".repeat(200));
    for cell in ["NaN", "-nan", "", "-", "#N/A", "null", "timeout", "no reply"] {
        assert_flawed(&format!("{table}{}", samples(3_000, cell)), "not a number in 3,000 of 3,200 rows");
    }
    assert_flawed(&table.replace("\n17,5\n", "\n17,\n"), "not a number in 1 of 200 rows, first on line 19");
    for cell in ["NaN", "-", "#N/A", "timeout"] {
        assert_flawed(&format!("{column}{cell}\n"), "not a number in 1 of 201 rows");
    }
    assert_flawed(&format!("latency_us\n{}", format!("5\n{}", "NaN\n".repeat(15)).repeat(200)), "3,000 of 3,200");
    let rows = latency(100, "00:01:40/00:01:40");
    assert_passes(&rows.replacen("2.310", "nan", 2));
    assert_flawed(&rows.replacen("2.310", "nan", 94), "not a number in 94 of 100 rows");
    for cell in ["#VALUE!", "#NAME?", "inf"] {
        let error = parse(&format!("{column}{cell}\n5\n"), &Options::default()).unwrap_err();
        assert!(error.to_string().starts_with("line 202"), "{error}");
    }
}

#[test]
fn a_sample_after_the_last_whole_second_raises_the_maximum() {
    let late = |bin: &str| fixture("latency.log").replace("avg|  41 - 42", bin);
    let run = read(&late("avg|  57 - 58"));
    assert_eq!((run.max_ns, outcome(&run)), (Some(58_000), Outcome::Pass));
    assert!(run.estimates.contains(&Figure::Max));
    // These may be the bin that takes everything larger.
    assert_flawed(&late("avg| 299 -300"), "a sample of 299 µs or more");
    assert_flawed(&format!("# latency -h -H 58\n{}", late("avg|  57 - 58")), "a sample of 57 µs or more");
}

#[test]
fn missed_periods_are_counted() {
    let overruns = |text: &str| {
        let run = read(text);
        (run.overruns, run.estimates.contains(&Figure::Overruns))
    };
    let verbose = "       0:       0:       9\n       0:       1: 1000400\n       0:       2:    2500\n";
    assert_eq!(overruns(&format!("Thread 0 Interval: 1500\n{verbose}")), (Some(1_002), false));
    assert_eq!(overruns(verbose), (None, false));
    assert_eq!(overruns(&summary(0, 1_000, 9_000, 999)), (Some(0), false));
    assert_eq!(overruns(&summary(0, 1_000, 9_000, 1_000_400)), (Some(1_000), true));
    assert_eq!(overruns(&format!("$ cyclictest -H12 -i9\n{}", fixture("cyclictest-histofall.txt"))), (Some(15), true));
    assert_eq!(overruns(&format!("$ rtla timerlat hist -p 100\n{}", fixture("timerlat-hist.txt"))), (Some(6), true));
    assert_eq!(overruns("latency_us,overruns\n4,0\n3100,3\n5,0\n2200,2\n"), (Some(5), false));
    assert_eq!(overruns("latency_us,overruns\n4,0\n3100,3\n5,3\n2200,5\n"), (Some(5), false));
}

#[test]
fn a_percentile_budget_counts_the_periods_that_a_log_missed() {
    let line = |cycle| format!("{:8}:{cycle:8}:{:8}\n", 0, if cycle == 500 { 1_000_000 } else { 5 });
    let run = read(&format!("Thread 0 Interval: 1500\n{}", (0..1_000).map(line).collect::<String>()));
    let against_p99 = |limit_ns| {
        let mut budget = Budget::default();
        budget.max_p99_ns = Some(limit_ns);
        Outcome::of(&gate::check(&run, &budget))
    };
    assert_eq!([50_000, 2_000_000_000].map(against_p99), [Outcome::Fail, Outcome::Pass]);
}

#[test]
fn a_sample_is_not_lost_for_a_label_that_looks_like_a_summary() {
    let table = |last_rows: &str| format!("scenario,latency_us\n{}{last_rows}", "idle,9\nidle,15\n".repeat(100));
    assert_passes(&table("Max,15\nTotal,2400\n"));
    assert_flawed(&table("peak,900\n"), "line 202 looks like a summary");
    let run = read(&table("max_load,900\nmax_load,40\n"));
    assert_eq!((run.count, run.max_ns), (Some(202), Some(900_000)));
}
