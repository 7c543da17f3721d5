//! hwlatdetect's output, or its `--report` file.
//!
//! It lists the longest stall of each sampling window, and only if that is over its threshold. So
//! there are no percentiles, and a run that found nothing has no maximum but is known to be below
//! the threshold.

use std::collections::BTreeSet;

use kvmlat_units::duration;

use super::shortfall::Shortfall;
use super::text::{self, SECOND, Text, micros, scaled, word_after};
use super::{Error, Measure, Options, Run};

/// A longer run has wider windows in its plot.
const MOST_WINDOWS: i64 = 100_000;

pub(super) fn read(text: &Text, _: &Options) -> Result<Option<Run>, Error> {
    if !["hwlatdetect:", ", outer:"].iter().any(|mark| text.as_str().contains(mark)) {
        return Ok(None);
    }
    if let Some((number, _)) = text.lines().filter(|(_, line)| line.contains("test duration")).nth(1) {
        return Err(Error::second_run(number));
    }
    let value = |label| text.lines().find_map(|(_, line)| word_after(line, label));
    let latency = |label| micros(value(label)?.strip_suffix("us")?);
    // With --watch, each stall is printed as it happens and again at the end.
    let stalls: BTreeSet<_> = text.lines().filter_map(|(_, line)| stall(line)).collect();
    let recorded = value("Samples recorded:").and_then(text::count);

    let mut run = Run::new("hwlatdetect", Measure::Hardware);
    run.step_ns = 1_000;
    if recorded.is_none_or(|recorded| recorded == stalls.len() as u64) {
        let listed = run.clone().with_samples(stalls.iter().map(|stall| stall.1).collect(), None);
        run.min_ns = listed.min_ns;
        run.mean_ns = listed.mean_ns;
        run.stdev_ns = listed.stdev_ns;
        set_maxima(&mut run, &stalls, value("test duration").and_then(text::count));
    }
    run.count = recorded.or(Some(stalls.len() as u64));
    run.max_ns = stalls.iter().map(|stall| stall.1).chain(latency("Max Latency:")).max();

    let threshold = latency("Latency threshold:");
    if value("Max Latency:") == Some("Below") {
        run.below_ns = threshold;
    } else if run.max_ns.is_none() {
        return Err(Error::File("hwlatdetect's output ends before its results; save all of it".into()));
    }
    if run.below_ns.is_none() && latency("Max Latency:").is_none() {
        if value("test duration").is_some() {
            run.lacks(Shortfall::NoSummary);
        } else if let Some(number) = damaged_stall(text) {
            run.lacks(Shortfall::CutLine(number));
        }
    }
    if text.lines().any(|(_, line)| line == "interrupted") {
        run.lacks(Shortfall::Stopped("hwlatdetect was interrupted"));
    }
    let over = threshold.map_or("its threshold".into(), duration);
    run.notes.push(format!("only stalls over {over} are recorded, so the figures describe only those"));
    Ok(Some(run))
}

/// The time in milliseconds and the length of `ts: 1700000000.123456789, inner:17, outer:1, cpu:0`.
fn stall(line: &str) -> Option<(i64, i64)> {
    let field = |label| line.split_once(label)?.1.split(',').next();
    Some((scaled(field("ts:")?, 1_000)?, micros(field("inner:")?)?.max(micros(field("outer:")?)?)))
}

/// The first line of a stall that cannot be read, or that stops in its last length.
fn damaged_stall(text: &Text) -> Option<usize> {
    let has_cpus = text.as_str().contains(", cpu:");
    let is_cut = |number, line: &str| text.may_be_cut(number) && has_cpus && !line.contains(", cpu:");
    let mut stalls = text.lines().filter(|(_, line)| line.starts_with("ts:"));
    stalls.find(|&(number, line)| stall(line).is_none() || is_cut(number, line)).map(|(number, _)| number)
}

/// The output does not say when the test began, so time starts at the first stall.
fn set_maxima(run: &mut Run, stalls: &BTreeSet<(i64, i64)>, seconds: Option<u64>) {
    let start = stalls.first().map_or(0, |stall| stall.0);
    let seen = stalls.last().map_or(0, |stall| (stall.0 - start) / 1_000 + 1);
    let span = seen.max(seconds.unwrap_or(0) as i64);
    let window = span / MOST_WINDOWS + 1;
    run.window_ns = window.checked_mul(SECOND);
    run.maxima = vec![None; ((span + window - 1) / window) as usize];
    for &(at_ms, ns) in stalls {
        let slot = &mut run.maxima[((at_ms - start) / 1_000 / window) as usize];
        *slot = (*slot).max(Some(ns));
    }
}
