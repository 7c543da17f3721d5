//! Reads what latency testers print, and kvmlat's own JSON, into one shape: a [`Run`].
//!
//! The format is recognised by content. A figure that the file cannot give stays `None`, and a
//! file that could mean two things is an error that says how to choose.
//!
//! ```
//! use kvmlat_compare::logs::{Options, parse};
//!
//! let run = parse("T: 0 ( 812) P:90 I:1000 C:  60000 Min: 3 Act: 5 Avg: 6 Max: 41\n", &Options::default())?;
//! assert_eq!((run.count, run.max_ns, run.p99_ns), (Some(60_000), Some(41_000), None));
//! # Ok::<(), kvmlat_compare::logs::Error>(())
//! ```

mod choice;
mod columns;
mod command;
mod coverage;
mod cyclictest;
mod error;
mod gnuplot;
mod headings;
mod histogram;
mod hwlatdetect;
mod json;
mod latencies;
mod marks;
mod numbers;
mod options;
mod oslat;
mod rows;
mod rt_tests;
mod rtla;
mod run;
mod shortfall;
mod stamps;
mod stream;
mod table;
mod text;
mod threads;
mod xenomai;

use cyclictest::Scan;
pub use error::Error;
pub use numbers::{Decimal, Unit};
pub use options::Options;
pub(crate) use run::rank;
pub use run::{Figure, Measure, Run};
pub use stream::Log;
use text::Text;

/// A reader answers `None` when the text is not its tool's.
type Reader<'a> = &'a dyn Fn(&Text, &Options) -> Result<Option<Run>, Error>;

/// Reads the contents of a latency log, a CSV file of samples, or a JSON report. It never panics.
pub fn parse(content: &str, options: &Options) -> Result<Run, Error> {
    parse_text(&Text::clean(content), None, options)
}

impl Log {
    /// As [`parse`].
    pub fn parse(&self, options: &Options) -> Result<Run, Error> {
        let (text, scan) = self.parts();
        parse_text(&text, scan, options)
    }
}

/// `scan` has the samples of cyclictest, if they have been taken out of `text`.
fn parse_text(text: &Text, scan: Option<&Scan>, options: &Options) -> Result<Run, Error> {
    // In a table of samples, a time at the start of each line is a column.
    let unstamped = text.without_stamps();
    let mut run = match read_tools(unstamped.as_ref().unwrap_or(text), scan, options)? {
        Some(run) => run,
        None => columns::read(text, options)?,
    };
    if run.report.is_none() {
        run.check_console(text);
    }
    Ok(run.with_flaws_worded())
}

fn read_tools(text: &Text, scan: Option<&Scan>, options: &Options) -> Result<Option<Run>, Error> {
    let read_cyclictest = |text: &Text, options: &Options| match scan {
        Some(scan) => cyclictest::read_scanned(text, scan, options),
        None => cyclictest::read(text, options),
    };
    // A new tool is one module and one entry here.
    let tools: [Reader; 8] = [
        &json::read,
        &xenomai::read,
        &gnuplot::read,
        &read_cyclictest,
        &rtla::timerlat::read,
        &rtla::osnoise::read,
        &oslat::read,
        &hwlatdetect::read,
    ];
    let mut found: Option<Run> = None;
    for read in tools {
        let Some(run) = read(text, options)? else { continue };
        found = Some(match found {
            Some(first) => join(first, run)?,
            None => run,
        });
    }
    Ok(found)
}

/// A tool can print two forms of one run, such as `latency -g -`. The one with a histogram gives the figures.
fn join(first: Run, second: Run) -> Result<Run, Error> {
    let printed_max = |run: &Run| run.printed_max_ns.or(run.max_ns);
    if printed_max(&first) != printed_max(&second) {
        let (first, second) = (first.tool, second.tool);
        return Err(Error::File(format!(
            "it holds two runs, of {first} and of {second}; save each in a file of its own"
        )));
    }
    let (mut run, other) =
        if first.histogram.is_empty() && !second.histogram.is_empty() { (second, first) } else { (first, second) };
    if run.maxima.is_empty() {
        run.maxima = other.maxima;
        run.window_ns = other.window_ns;
    }
    for shortfall in other.shortfalls.into_iter().filter(|shortfall| !shortfall.is_of_one_form()) {
        run.lacks(shortfall);
    }
    Ok(run)
}
