//! Each tool's output gives its own figures, however it was saved, and no figure that it lacks.

use std::fs;
use std::path::Path;

use kvmlat_compare::diff::{baseline, diff};
use kvmlat_compare::gate::Budget;
use kvmlat_compare::logs::{Decimal, Figure, Measure, Options, Run, Unit, parse};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;
use tracedat::input::Input;
use tracedat::is_text_trace;

const FIXTURES: [&str; 14] = [
    "latency.log",
    "latency-clamped.hist",
    "latmus.hist",
    "cyclictest-histofall.txt",
    "cyclictest-redrawn.txt",
    "lab-kworker.txt",
    "lab-kworker.json",
    "timerlat-hist.txt",
    "timerlat-top.txt",
    "oslat.txt",
    "hwlatdetect.txt",
    "samples.csv",
    "osnoise-top.txt",
    "osnoise-hist.txt",
];

fn file(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)).unwrap()
}

pub fn fixture(name: &str) -> String {
    file(&format!("fixtures/logs/{name}"))
}

pub fn read(text: &str) -> Run {
    parse(text, &Options::default()).unwrap_or_else(|error| panic!("{error}:\n{text}"))
}

fn read_with(text: &str, tell: impl FnOnce(&mut Options)) -> Result<Run, String> {
    let mut options = Options::default();
    tell(&mut options);
    parse(text, &options).map_err(|error| error.to_string())
}

fn refusal(text: &str) -> String {
    read_with(text, |_| {}).map(|run| figures(&run)).unwrap_err()
}

/// Count, then min, mean, p99, p99.9 and max in nanoseconds, then overruns.
fn figures(run: &Run) -> String {
    let counts = [run.count, run.overruns].map(|count| count.map(|count| count as i64));
    let all = [counts[0], run.min_ns, run.mean_ns, run.p99_ns, run.p999_ns, run.max_ns, counts[1]];
    all.map(|figure| figure.map_or("-".into(), |figure| figure.to_string())).join(" ")
}

pub fn without(text: &str, start: &str) -> String {
    text.split_inclusive('\n').filter(|line| !line.starts_with(start)).collect()
}

#[test]
fn every_layout_gives_its_figures() {
    let expected = [
        "3000 1187 2300 4000 7000 41530 0",
        "3000 1187 3100 4000 - 2500000 2",
        "2000 1150 2480 3000 5000 1320400 1",
        "2000 3000 3500 5000 9000 87000 -",
        "5000 2000 7000 - - 128000 0",
        "300 383000 1838283 56071000 59260000 59260000 20",
        "300 383000 1838280 - - 59260000 5",
        "2000 2000 2500 6000 12000 640000 -",
        "10000 2050 3100 - - 18250 -",
        "200000 1000 1006 1000 2000 75000 -",
        "3 12000 30000 - - 64000 -",
        "10 -750 129300 1250125 1250125 1250125 -",
        "- - - - - 44000 -",
        "30 1000 2667 - - 31000 -",
    ];
    assert_eq!(FIXTURES.map(|name| figures(&read(&fixture(name)))), expected);
}

#[test]
fn the_way_a_log_was_saved_changes_nothing() {
    for name in FIXTURES {
        let text = fixture(name);
        let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [
            text.replace('\n', "\r\n").into_bytes(),
            format!("\u{feff}{text}").into_bytes(),
            format!("# Step 2\n\n```console\nroot@target:~# cat out\n{text}^C\nroot@target:~# \n```\n").into_bytes(),
            text.trim_end().into(),
            text.replace(' ', "\u{a0}").into_bytes(),
            utf16,
        ] {
            let decoded = Input::unpack(&saved[..]).unwrap().into_text(u64::MAX).unwrap().unwrap();
            let run = parse(&decoded, &Options::default()).unwrap_or_else(|error| panic!("{name}: {error}"));
            assert_eq!((figures(&run), run.flaws), (figures(&read(&text)), vec![]), "{name}");
            assert!(!is_text_trace(&saved), "{name}");
        }
    }
}

#[test]
fn a_time_before_each_line_changes_nothing() {
    for stamp in [
        "2026-12-29T21:00:01.1234567Z ",
        "2026-12-29T21:00:01.123456Z 01O ",
        "latency\tRun the test\t2026-12-29T21:00:01.1234567Z ",
        "[2026-12-29 21:00:01.123] ",
        "21:00:01  ",
        "Dec  9 21:00:01 target sh[812]: ",
        "[   12.345678] ",
        "1798578001.123456 ",
        "guest-1  | ",
    ] {
        for name in FIXTURES.iter().filter(|&&name| name != "samples.csv") {
            let text = fixture(name);
            let stamped: String = text.lines().map(|line| format!("{stamp}{line}\n")).collect();
            assert_eq!(read(&stamped), read(&text), "{stamp}{name}");
            assert!(!is_text_trace(stamped.as_bytes()), "{stamp}{name}");
        }
    }
    assert_eq!(read("time latency_us\n21:00:01 4\n21:00:02 9\n21:00:03 5\n").max_ns, Some(9_000));
}

#[test]
fn newer_latmus_names_its_test_in_the_header() {
    let old = fixture("latmus.hist");
    let labels = ["OVERRUNS", "min latency", "avg latency", "max latency", "sample count"];
    let new = labels.iter().fold(old.clone(), |text, label| text.replace(label, &format!("timer {label}")));
    assert_eq!(read(&new), read(&old));
    assert!(refusal(&format!("{new}# tx min latency: 2.000\n")).contains("several of latmus's series"));
    let network = "RTH|--rx sched|---rx user|--tx sched|---tx user|-msw\nRTD| 1.0| 2.0| 3.0| 4| 0| 0| 1.0\n";
    assert!(refusal(network).contains("network test"));
}

#[test]
fn hwnoise_is_read_like_osnoise_and_measures_the_hardware() {
    let run = read(&fixture("osnoise-top.txt").replace("Operating System Noise", "Hardware-related Noise"));
    assert_eq!((run.tool, run.measures, run.max_ns), ("hwnoise", Measure::Hardware, Some(44_000)));
}

#[test]
fn a_log_that_is_cut_anywhere_never_shows_a_maximum_that_lost_digits() {
    for name in
        ["latency.log", "latency-clamped.hist", "cyclictest-histofall.txt", "cyclictest-redrawn.txt", "oslat.txt"]
    {
        let text = fixture(name);
        for end in 0..text.len() {
            let Ok(run) = parse(&String::from_utf8_lossy(&text.as_bytes()[..end]), &Options::default()) else {
                continue;
            };
            let Some(max) = run.max_ns.filter(|_| run.flaws.is_empty()) else { continue };
            let whole = [6_412, 41_530, 2_500_000, 87_000, 12_000, 14_000, 31_000, 128_000, 75_000];
            // The first line of a summary has no other to be measured against.
            assert!(whole.contains(&max) || run.count == Some(500), "{name} cut at {end} gives {max}");
        }
    }
}

#[test]
fn maxima_of_each_second_give_no_percentile() {
    let run = read(&without(&fixture("latency.log"), "HS"));
    assert_eq!(figures(&run), "3000 1187 2300 - - 41530 0");
    assert_eq!((run.estimates, run.stdev_ns), (vec![Figure::Count], None));
    assert_eq!(run.maxima, [Some(6_412), Some(41_530), Some(7_006)]);
}

#[test]
fn an_interrupted_log_gives_the_figures_of_its_rows() {
    let log = fixture("latency.log");
    let run = read(&format!("{}^C", &log[..log.find("---|--param").unwrap()]).replace('.', ","));
    assert_eq!(figures(&run), "3000 1187 2300 - - 41530 0");
}

#[test]
fn a_negative_minimum_keeps_its_sign_and_spoils_only_the_bins_that_it_folds_into() {
    let run = read(&fixture("latency.log").replace(" 1.187", "-1.187"));
    assert_eq!((figures(&run).as_str(), run.stdev_ns), ("3000 -1187 2300 4000 7000 41530 0", None));
}

#[test]
fn bins_of_another_width_are_used_only_when_the_command_line_gives_it() {
    let log = without(&fixture("latency.log"), "RTD").replace(
        "1.187|      2.300|     41.530|       0|     0|    00",
        "0.118|      0.230|      4.153|       0|     0|    00",
    );
    assert_eq!(read(&log).p99_ns, None);
    assert_eq!(read(&format!("# latency -h -B 100\n{log}")).p99_ns, Some(400));
}

#[test]
fn two_runs_in_one_file_are_refused() {
    for name in FIXTURES
        .iter()
        .filter(|name| !["samples.csv", "timerlat-top.txt", "osnoise-top.txt", "cyclictest-redrawn.txt"].contains(name))
    {
        assert!(refusal(&fixture(name).repeat(2)).contains("file of its own"), "{name}");
    }
    let summary = fixture("cyclictest-redrawn.txt");
    assert!(refusal(&(summary.clone() + &summary.replace("701", "801"))).contains("second run"));
    assert!(refusal(&(summary + &fixture("oslat.txt"))).contains("two runs"));
}

#[test]
fn cyclictest_in_nanoseconds_is_never_taken_for_microseconds() {
    let line = "T: 0 (  701) P:90 I:1000 C:   3000 Min:   2105 Act: 3011 Avg: 3240 Max:   19877\n";
    assert!(refusal(line).contains("--unit ns"));
    assert_eq!(read(&format!("$ sudo cyclictest -qN -p90\n{line}")).max_ns, Some(19_877));
    let in_ns = |text: &str| read_with(text, |options| options.unit = Some(Unit::Nanoseconds)).unwrap().max_ns;
    assert_eq!(in_ns(line), Some(19_877));
    assert_eq!(in_ns(&fixture("cyclictest-redrawn.txt")), Some(128_000));
}

#[test]
fn cyclictest_samples_that_were_filtered_give_only_their_maximum() {
    let run = read("       0:      17:      95\n       0:    4120:     310\n");
    assert_eq!((figures(&run).as_str(), run.flaws.len()), ("- - - - - 310000 -", 1));
}

#[test]
fn the_sample_that_tripped_cyclictests_break_is_the_maximum() {
    let tripped = "# Thread Ids: 00701 00702\n# Break thread: 701\n# Break value: 904\n";
    assert_eq!(read(&(fixture("cyclictest-redrawn.txt") + tripped)).max_ns, Some(904_000));
}

#[test]
fn cyclictest_samples_may_be_zero_have_smi_counts_and_end_before_the_summary() {
    let zeros = "       0:       0:       0\n       0:       0:       0\n       0:       2:       9\n";
    assert_eq!(figures(&read(zeros)), "3 0 3000 9000 9000 9000 -");
    assert_eq!(figures(&read(&zeros.replace('\n', "       1\n"))), "3 0 3000 9000 9000 9000 -");

    let samples: String = (0..995).map(|cycle| format!("{:8}:{cycle:8}:{:8}\n", 0, 4)).collect();
    let run = read(&(samples + "T: 0 (  701) P:90 I:1000 C:   1000 Min:      4 Act:    4 Avg:    4 Max:      31\n"));
    assert_eq!(figures(&run), "995 4000 4000 4000 4000 31000 0");
}

#[test]
fn cyclictests_interval_is_what_it_prints_less_the_distance() {
    let window = |heading: &str| read(&format!("{heading}       0:       0:       4\n")).window_ns;
    assert_eq!(window("Thread 0 Interval: 1500\n"), Some(1_000_000));
    assert_eq!(window("Thread 0 Interval: 1000\nThread 1 Interval: 1000\n"), Some(1_000_000));
}

#[test]
fn a_cyclictest_histogram_without_totals_has_a_count_only_if_its_ends_are_there() {
    let whole = without(&fixture("cyclictest-histofall.txt"), "# Total");
    assert_eq!(figures(&read(&whole)), "2000 3000 3500 5000 9000 87000 -");
    for lost in ["000003", "0"] {
        assert_eq!(figures(&read(&without(&whole, lost))), "- 3000 - - - 87000 -");
    }
}

#[test]
fn a_second_cyclictest_with_the_same_pids_never_hides_the_first() {
    let line = |max| format!("log OUT: T: 0 (    7) P:90 I:1000 C:   1000 Min: 3 Act: 5 Avg: 6 Max: {max}\n");
    assert!(refusal(&(line(900) + &line(40))).starts_with("line 2: a second run"));
    // A serial console dropped a digit of one redraw.
    assert_eq!(read(&(line(900) + &line(90) + &line(900))).max_ns, Some(900_000));
}

#[test]
fn a_log_that_shows_its_worst_sample_to_be_missing_has_a_flaw() {
    let first = "T: 0 (  701) P:90 I:1000 C:   1000 Min:      3 Act:    5 Avg:    6 Max:      40\n";
    let rows = without(&without(&fixture("latency.log"), "HS"), "RTS");
    let (top, hardware) = (fixture("timerlat-top.txt"), fixture("hwlatdetect.txt"));
    for (text, flaw) in [
        (format!("{first}T: 1 (  702) P:90 I:1500 C: 0 Min:1000000 Act: 0 Avg: 0 Max: 0\n"), "took no sample"),
        (top.replace("3100      2050      3200      9400", "-         -         -         -"), "took no sample"),
        (first.replace("40", "-1"), "below its minimum"),
        (rows + "latency threshold is exceeded (50000 >= 812.004), aborting.\n", "gave up"),
        (without(&without(&hardware, "Max"), "Samples"), "ends before its summary"),
    ] {
        assert!(read(&text).flaws.concat().contains(flaw), "{text}");
    }
}

#[test]
fn a_log_with_its_gnuplot_histogram_gives_both() {
    let row = "RTD|      1.150|      2.480|   1320.400|       1|     0|      1.150|   1320.400\n";
    let run = read(&format!("{row}{}", fixture("latmus.hist")));
    assert_eq!((figures(&run).as_str(), run.maxima), ("2000 1150 2480 3000 5000 1320400 1", vec![Some(1_320_400)]));
}

#[test]
fn timerlat_counts_of_nine_digits_touch_their_label() {
    let text = "Index   Thr-002\n3     172800000 \nover:         0 \ncount:172800000 \n\
                min:          3 \navg:          3 \nmax:          3 \n";
    assert_eq!(figures(&read(text)), "172800000 3000 3000 3000 3000 3000 -");
}

#[test]
fn timerlat_gives_the_series_that_is_asked_for() {
    for (name, irq, user) in [("timerlat-hist.txt", 11_000, 643_000), ("timerlat-top.txt", 5_200, 20_100)] {
        let of = |series: &str| read_with(&fixture(name), |options| options.series = Some(series.into())).unwrap();
        assert_eq!((of("irq").max_ns, of("irq").measures, of("user").max_ns), (Some(irq), Measure::Irq, Some(user)));
    }
}

#[test]
fn a_column_reads_alike_in_every_dialect() {
    for text in [
        "latency_us\n4.5\n1250.25\n",
        "Latenz [µs]\r\n4,5\r\n1.250,25\r\n",
        "sep=;\nRun 7;\nPeriod;100\n\nNr;Latency (us);\n1;4,5;\n;;\n2;1250,25;\nMax;1250,25;\n",
        "cpu,latencyNs,comment\n2,4500,\n2,\"1,250,250\",\"late, once\"\n",
        "time (s)\tjitter (ms)\n0.1\t0.0045\n0.2\t1.25025\n",
        "# index latency/s\n0 4.5e-06\n1 1.25025E-3\n",
        "| n | delay |\n|---|---|\n| 1 | 4.5 µs |\n| 2 | 1.25025 ms |\n",
        "4.5 us\n1 250.25 us\n",
        "time,latency\n(s),(us)\n0.1,4.5\n0.2,1250.25\n",
        "latency_ns\nNaN\n\"4,500\"\n\"1,250,250\"\n",
    ] {
        assert_eq!(figures(&read(text)), "2 4500 627375 1250250 1250250 1250250 -", "{text}");
    }
    let bare = read_with("4,5\n1250,25\n3,0\n", |options| options.unit = Some(Unit::Microseconds));
    assert_eq!(bare.unwrap().max_ns, Some(1_250_250));
}

#[test]
fn a_column_that_could_mean_two_things_is_refused_with_the_remedy() {
    for (text, remedy) in [
        ("latency\n4\n5\n", "--unit"),
        ("latency (10 ns)\n4\n5\n", "--unit"),
        ("latency (10 us) [cpu0]\n4\n5\n", "--unit"),
        ("latency (\u{fffd}s)\n4\n5\n", "--unit"),
        ("a_us,b_us\n4,9\n6,5\n", "--column with one of: a_us, b_us"),
        ("0,12\n1,15\n2,11\n", "--column 2, or --decimal comma"),
        ("latency_us,count\n4,900\n5,12\n", "histogram"),
        ("latency_us\n950\n1,250\n", "line 3: the mark in `1,250`"),
        ("latency_us\n4\nerror\n5\n", "line 3: `error` is not a latency"),
        ("latency_us\n4\n5\n>1000\n", "line 4: `>1000` is not a latency"),
        ("n,latency_us\n1,4\n2,5\n3,4,5\n4,6\n", "line 4: it has 3 cells"),
        ("test,latency_ns\nclock,20\nswitch,900\n", "--series with one of: clock, switch"),
        ("time_s\n0.1\n0.2\n0.3\n", "only rises"),
        ("sample,latency_us\n1,\n2,\n", "`latency_us` has no numbers"),
        ("latency_ns\n950\n11.866\n", "the mark in `11.866`"),
        ("latency_us\ninf\n4\n", "line 2: `inf` is not a latency"),
        ("Dear all,\nplease see below.\n", "found no latencies"),
    ] {
        assert!(refusal(text).contains(remedy), "{text}: {}", refusal(text));
    }
    let told = read_with("latency_us\n950\n1,250\n", |options| options.decimal = Some(Decimal::Point));
    assert_eq!(told.unwrap().max_ns, Some(1_250_000));
}

#[test]
fn a_column_of_maxima_gives_only_the_maximum() {
    assert_eq!(figures(&read("second,max_us\n1,12\n2,40\n")), "- - - - - 40000 -");
}

#[test]
fn the_probe_gives_its_timer_test_unless_another_is_asked_for() {
    let json = r#"{"tests": [
        {"name": "clock", "count": 9, "min_ns": 20, "mean_ns": 25, "max_ns": 90, "stdev_ns": 3},
        {"name": "timer-abs", "count": 500, "min_ns": 1, "mean_ns": 2, "p99_ns": 3, "p999_ns": 4, "max_ns": 5, "overruns": 0}]}"#;
    assert_eq!(figures(&read(json)), "500 1 2 3 4 5 0");
    let clock = read_with(json, |options| options.series = Some("clock".into())).unwrap();
    assert_eq!((clock.max_ns, clock.measures), (Some(90), Measure::Gap));
}

/// Whether `read` has every value of `saved`. Later releases may add keys, and some empty lists are left out.
fn keeps(read: &Value, saved: &Value) -> bool {
    match (read, saved) {
        (Value::Object(read), Value::Object(saved)) => {
            saved.iter().all(|(key, saved)| keeps(read.get(key).unwrap_or(&Value::Array(vec![])), saved))
        }
        (Value::Array(read), Value::Array(saved)) => {
            read.len() == saved.len() && read.iter().zip(saved).all(|(read, saved)| keeps(read, saved))
        }
        _ => read == saved,
    }
}

#[test]
fn released_baselines_and_reports_open_whole() {
    for name in ["quiet-baseline", "kworker-baseline", "kworker-report"] {
        let text = file(&format!("fixtures/reports/{name}.json"));
        let (report, saved) = (read(&text).report.unwrap(), serde_json::from_str(&text).unwrap());
        assert!(keeps(&serde_json::to_value(&report).unwrap(), &saved), "{name}");
        assert!(name.ends_with("report") || keeps(&baseline(&report), &saved), "{name}");
    }
}

#[test]
fn a_report_that_is_newer_or_incomplete_is_refused() {
    assert!(refusal(r#"{"schema": 2, "vms": []}"#).contains("upgrade kvmlat"));
    assert!(refusal(r#"{"schema": 1, "vms": [{"latency": [{"count": 500}]}]}"#).contains("incomplete"));
    assert!(refusal("{\n\"schema\": 1,\n\"vms\": [").contains("line 3: the JSON ends early"));
}

#[test]
#[ignore = "needs the recordings beside the checkout"]
fn the_public_logs_give_their_published_figures() {
    for (name, expected) in [
        ("xenomai-1-bare-metal.log", "5999988 613 1380 3000 4000 10709 0"),
        ("xenomai-2-untuned.log", "5999922 2536 8940 - - 707622 43"),
        ("xenomai-3-bios.log", "5999885 969 3948 6000 14000 457545 94"),
        ("xenomai-4-kernel.log", "5999972 2545 4811 6000 9000 21694 0"),
        ("xenomai-5-host.log", "5999972 2591 4834 6000 7000 17041 0"),
        ("xenomai-6-qemu.log", "5999973 2614 4779 6000 6000 17134 0"),
        ("xenomai-bare-metal.hist", "5999988 613 1380 3000 4000 10709 0"),
        ("xenomai-overflow.hist", "5998703 431 2272 5000 13000 4070018 1280"),
        ("cyclictest-histogram.txt", "44220549 4000 5000 7000 7000 28000 -"),
        ("cyclictest-summary.txt", "11998011 6000 10500 - - 47000 0"),
        ("timerlat-hist.txt", "3000010 1000 4600 9000 13000 58000 -"),
        ("timerlat-top.txt", "351804 2000 9167 - - 26000 -"),
        ("oslat.txt", "2984890839 1000 1000 1000 1000 17000 -"),
        ("hwlatdetect.txt", "13 12000 17231 - - 22000 -"),
        ("latmus.txt", "8000 1182 1316 - - 3899 0"),
    ] {
        assert_eq!(figures(&read(&file(&format!("../shared/data/public/latency/{name}")))), expected, "{name}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn damage_never_causes_a_panic(
        name in prop::sample::select(&FIXTURES[..]),
        edits in prop::collection::vec((any::<prop::sample::Index>(), "[0-9]{0,17}|[-|:,;.#\n ]", 0..12_usize), 1..6),
    ) {
        let mut bytes = fixture(name).into_bytes();
        for (at, text, length) in edits {
            let at = at.index(bytes.len());
            bytes.splice(at..(at + length).min(bytes.len()), text.bytes());
        }
        if let Ok(run) = parse(&String::from_utf8_lossy(&bytes), &Options::default()) {
            let whole = read(&fixture(name));
            diff(&run, &whole, None, &Budget::default());
            diff(&whole, &run, None, &Budget::default());
        }
    }
}
