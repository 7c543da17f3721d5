//! cyclictest's text: samples (`-v`), histogram (`-h`, `-H`) and summary, alone or together.
//!
//! ```text
//!        0:      17:       9                                      thread, cycle, latency
//! 000009 000412  000388                                           latency, then a count per thread
//! T: 0 ( 812) P:90 I:1000 C: 60000 Min: 3 Act: 5 Avg: 6 Max: 41   redrawn until the end without -q
//! ```
//! None of them says whether `-N` made the values nanoseconds, so they are read as microseconds
//! and the unit is settled afterwards.

mod histogram;
mod plan;
mod samples;
mod scan;
mod summary;

pub(super) use plan::{PROGRAM, Plan};
pub(super) use scan::{Sample, Scan};

use super::command::Command;
use super::shortfall::Shortfall;
use super::text::{self, Text, scaled, word_after};
use super::{Error, Figure, Measure, Options, Run, Unit};

/// No thread wakes this fast in nanoseconds, so a smaller minimum is in microseconds.
const FASTEST_NS: i64 = 100;

pub(super) fn read(text: &Text, options: &Options) -> Result<Option<Run>, Error> {
    read_scanned(text, &Scan::of(text), options)
}

/// The same for a log whose samples have been taken out of its text.
pub(super) fn read_scanned(text: &Text, scan: &Scan, options: &Options) -> Result<Option<Run>, Error> {
    let command = Command::find(text, &PROGRAM);
    let plan = Plan::of_log(text, command.as_ref(), histogram::is_present(text));
    let Some(run) = read_in(text, scan, &plan, 1_000)? else { return Ok(None) };
    let Some((min, mean)) = run.min_ns.zip(run.mean_ns).filter(|&(min, _)| min >= FASTEST_NS * 1_000) else {
        return Ok(Some(run));
    };
    let stated = command.map(|command| command.has(&["N", "nsecs"]));
    let interval =
        || plan.period_ns(0).or_else(|| text.lines().find_map(|(_, line)| text::micros(word_after(line, " I:")?)));
    match (stated, options.unit) {
        (Some(true), _) | (None, Some(Unit::Nanoseconds)) => read_in(text, scan, &plan, 1),
        (Some(false), _) | (None, Some(Unit::Microseconds)) => Ok(Some(run)),
        (None, _) if interval().is_some_and(|interval| mean > interval && min > interval / 2) => {
            Err(Error::File(format!(
                "cyclictest prints no unit, and a mean of {} µs would exceed its interval; \
                 pass --unit ns if it ran with -N, or else --unit us",
                mean / 1_000
            )))
        }
        (None, _) => {
            let mut run = run;
            run.notes.push("read as microseconds; pass --unit ns if cyclictest ran with -N".into());
            Ok(Some(run))
        }
    }
}

/// Reads every form that is there. They stop at slightly different samples, so of those that cover
/// nearly all, it keeps one with a distribution, and gives it the largest maximum.
fn read_in(text: &Text, scan: &Scan, plan: &Plan, scale: i64) -> Result<Option<Run>, Error> {
    let blank = Run { step_ns: scale, ..Run::new("cyclictest", Measure::Thread) };
    let forms = [
        summary::read(text, plan, blank.clone())?,
        histogram::read(text, plan, blank.clone())?,
        samples::read(scan, plan, blank)?,
    ];
    let forms: Vec<Run> = forms.into_iter().flatten().collect();
    // The loop in `main` ends without printing the sample that tripped `-b`.
    let tripped = text.lines().find_map(|(_, line)| scaled(word_after(line, "# Break value:")?, scale));
    let reached = forms.iter().filter_map(Run::reached_ns).chain(tripped).max();
    let most = forms.iter().filter_map(|run| run.count).max().unwrap_or(0);
    let is_undamaged = |run: &Run| !run.shortfalls.iter().any(Shortfall::is_of_one_form);
    // A hung thread or an early end in any whole form is true of the run.
    let of_the_run: Vec<_> =
        forms.iter().filter(|run| is_undamaged(run)).flat_map(|run| run.shortfalls.clone()).collect();
    let period_ns = forms.iter().find_map(|run| run.period_ns);
    let overruns_shown = forms.iter().find_map(|run| run.overruns);

    let worth =
        |run: &Run| (is_undamaged(run), run.count >= Some(most - most / 100), !run.histogram.is_empty(), run.count);
    let Some(mut run) = forms.into_iter().max_by_key(worth) else { return Ok(None) };
    run.max_ns = run.max_ns.and(reached);
    run.period_ns = period_ns;
    if run.overruns.is_none() && overruns_shown.is_some() {
        run.overruns = overruns_shown;
        run.estimates.extend((overruns_shown > Some(0)).then_some(Figure::Overruns));
    }
    if run.shortfalls.is_empty() {
        run.shortfalls = of_the_run;
    }
    if tripped.is_some() {
        run.lacks(Shortfall::Stopped("cyclictest stopped at the limit of -b"));
    }
    Ok(Some(run))
}
