//! A log of `cyclictest -v` that is too long to hold gives the figures and the flaws that a short one does.

use std::fmt::Write;

use kvmlat_compare::logs::{Error, Log, Options, Run};

const CYCLES: u64 = 170_000;
const HEADING: &str = "$ cyclictest -t2 -i1000 -d0 -v\n";

/// Two threads that take turns, with 1 to 100 µs equally often. One sample of 100 µs at half time is 2,500 µs instead.
fn samples(stamp: &str, line_end: &str) -> String {
    let mut log = format!("{stamp}{HEADING}");
    for cycle in 0..CYCLES {
        for thread in 0..2 {
            let latency = if (thread, cycle) == (1, 85_099) { 2_500 } else { cycle % 100 + 1 };
            write!(log, "{stamp}{thread:8}:{cycle:8}:{latency:8}{line_end}").unwrap();
        }
    }
    log
}

/// Reads `log` with room for next to none of it.
fn streamed(log: &str) -> Result<Run, Error> {
    let log = Log::read(log.as_bytes(), 1_000).unwrap().unwrap();
    assert_eq!(log.whole_text(), None);
    log.parse(&Options::default())
}

#[test]
fn its_figures_are_exact_however_it_was_saved() {
    for (stamp, line_end) in [("", "\n"), ("2025-03-01T10:00:00.000Z ", "\r\n")] {
        let run = streamed(&samples(stamp, line_end)).unwrap();
        assert_eq!((run.count, run.overruns, &run.flaws[..]), (Some(2 * CYCLES), Some(2), &[][..]), "{stamp}");
        let figures = [run.min_ns, run.p50_ns, run.mean_ns, run.p99_ns, run.p999_ns, run.max_ns];
        assert_eq!(figures, [1_000, 50_000, 50_507, 99_000, 100_000, 2_500_000].map(Some));
        assert_eq!(run.maxima.iter().position(|&ns| ns == Some(2_500_000)), Some(300));
        assert_eq!(run.window_ns, Some(170_000_000_000 / 600));
    }
}

#[test]
fn trouble_at_its_end_is_found_in_the_right_line() {
    let log = samples("", "\n");
    let endings = [
        ("       0:  170000:   ", "line 340002"),
        ("[  812.001234] watchdog: BUG: soft lockup - CPU#1 stuck for 23s!\n", "line 340002"),
        ("       0:  170005:       7\n", "5 cycles"),
    ];
    for (ending, flaw) in endings {
        let flaws = streamed(&(log.clone() + ending)).unwrap().flaws.concat();
        assert!(flaws.replace("340,002", "340002").contains(flaw), "{flaws}");
    }
    let error = streamed(&(log + "       0:       0:       7\n")).unwrap_err();
    assert!(error.to_string().starts_with("line 340002: a second run"), "{error}");
}

#[test]
fn any_other_log_must_fit_the_limit() {
    assert!(Log::read("4\n".repeat(501).as_bytes(), 1_000).unwrap().is_none());
    assert_eq!(Log::read(&b"4\n"[..], 1_000).unwrap().unwrap().whole_text(), Some("4\n"));
}

#[test]
fn a_long_column_gives_exact_figures_and_its_maxima_over_time() {
    let quiet = format!("4.5{}\n", " ".repeat(100)).repeat(50_000);
    let run = kvmlat_compare::logs::parse(&format!("latency_us\n{quiet}900.25\n{quiet}"), &Options::default()).unwrap();
    assert_eq!((run.count, run.p999_ns, run.max_ns), (Some(100_001), Some(4_500), Some(900_250)));
    let worst = run.maxima.iter().position(|&ns| ns == run.max_ns).unwrap();
    assert!(worst.abs_diff(run.maxima.len() / 2) <= 1, "{worst}");
}
