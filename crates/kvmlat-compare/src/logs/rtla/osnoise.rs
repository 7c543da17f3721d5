//! `rtla osnoise top`, `rtla osnoise hist` and `rtla hwnoise`, which time the gaps in a busy loop.
//!
//! ```text
//! CPU Period       Runtime        Noise  % CPU Aval   Max Noise   Max Single     HW    NMI  ...
//!   2 #299       299000000         5120    99.99828          61           44      3      0  ...
//! ```
//! `Max Single` is the longest gap. `Max Noise` is the sum of the gaps in one period, which nothing waits through.

use super::hist;
use super::top::{self, Reading};
use crate::logs::text::{self, SECOND, Text, micros};
use crate::logs::threads::Thread;
use crate::logs::{Error, Measure, Options, Run};

const HIST_COLUMN: &str = "CPU-";
const DEFAULT_PERIOD_NS: i64 = SECOND;

pub(in crate::logs) fn read(text: &Text, _: &Options) -> Result<Option<Run>, Error> {
    let is_top = text.lines().any(|(_, line)| line.starts_with("CPU Period") && line.contains("Max Single"));
    let is_hist = text.lines().any(|(_, line)| hist::is_heading(line, HIST_COLUMN));
    if !is_top && !is_hist {
        return Ok(None);
    }
    let mut run = if text.as_str().contains("Hardware-related Noise") {
        Run::new("hwnoise", Measure::Hardware)
    } else {
        Run::new("osnoise", Measure::Gap)
    };
    run.step_ns = if text.as_str().contains("Time unit is nanoseconds") { 1 } else { 1_000 };
    run.watches_continuously = true;
    let command = super::command(text, run.tool);
    if is_top {
        let period_ns = command.as_ref().and_then(|command| command.micros_or(&["p", "period"], DEFAULT_PERIOD_NS));
        let cpus = read_top(text, period_ns.filter(|&ns| ns > 0), &mut run)?;
        run.threads = cpus.len();
        run.max_ns = cpus.iter().map(|cpu| cpu.max_ns).max();
        super::check_cpus(text, &cpus, &mut run);
        run.notes.push("the maximum is the longest single gap; the table gives no other figure".into());
    } else {
        hist::read(text, HIST_COLUMN, true, &mut run)?;
        run.notes.push("only gaps over osnoise's threshold are recorded, so the figures describe only those".into());
    }
    super::check_session(text, command.as_ref(), &mut run);
    Ok(Some(run))
}

/// The newest row of each CPU. Its count is of periods.
fn read_top(text: &Text, period_ns: Option<i64>, run: &mut Run) -> Result<Vec<Thread>, Error> {
    top::read(text, run, |row| {
        let Some((runtime_ns, max_ns)) = runtime_and_longest_gap(row.cells) else { return Reading::Damaged };
        // A period is at least as long as the time that the loop ran in it.
        let least_period_ns = runtime_ns / row.count.max(1) as i64;
        let period_ns = period_ns.or(Some(least_period_ns.max(DEFAULT_PERIOD_NS)));
        Reading::Figures(Thread { number: row.cpu, count: row.count, max_ns, period_ns, ..Thread::default() })
    })
}

/// Reads the cells after the period. The count that follows the longest gap shows that it is whole.
fn runtime_and_longest_gap(cells: &str) -> Option<(i64, i64)> {
    let cells: Vec<_> = cells.split_whitespace().collect();
    let [runtime, _noise, _available, _max_noise, max_single, hardware, ..] = cells[..] else { return None };
    text::count(hardware)?;
    Some((micros(runtime)?, micros(max_single)?))
}
