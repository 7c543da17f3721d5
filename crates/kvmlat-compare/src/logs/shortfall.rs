//! The reasons why a log cannot vouch for its worst sample, and their wording.

use std::fmt;

use kvmlat_units::{counted, duration};

/// A reason why the worst sample of a run may be missing from its log.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Shortfall {
    /// The test ran for less time than it was asked to.
    EndedEarly { ran_ns: i64, asked_ns: i64 },
    /// The tool says that it stopped before the end, in the way that the clause describes.
    Stopped(&'static str),
    /// The samples of a thread or CPU cover only a part of the run.
    Hung { who: String, covered_ns: i64, run_ns: i64 },
    /// A thread or CPU has fewer samples than another, in a log that does not show how long a period is.
    FewerSamples { who: String, count: u64, others: u64 },
    /// The log does not show its period, and no usual one would give so few samples.
    TooFewSamples { count: u64, run_ns: i64 },
    /// This many threads have no sample at all.
    Starved(u64),
    /// This many threads are known to have run, and are not in the log.
    ThreadsMissing(u64),
    /// The console shows trouble on this line.
    Distress { line: usize, words: &'static str },
    /// cyclictest compares as unsigned, so one early wake-up hides every late one.
    MaximumBelowMinimum,
    /// The tool could not keep up with the kernel's events.
    EventsMissed,
    /// A histogram has a sample of at least this size, beyond the maximum in the summary.
    BeyondMaximum(i64),
    /// The closing lines, which hold the maximum or show that the test ended, are not there.
    NoSummary,
    /// This line has lost its end.
    CutLine(usize),
    /// This many numbered samples are not in the log.
    CyclesMissing(u64),
    /// The row on this line is labelled as a summary, and its value is beyond every sample.
    SummaryBeyondSamples(usize),
    /// Rows of a table have something else where the latency should be.
    NotNumbers { rows: u64, all_rows: u64, first_line: usize },
}

impl Shortfall {
    /// Whether only one form of the output is damaged, so that another form in the same log can make up for it.
    pub fn is_of_one_form(&self) -> bool {
        matches!(self, Self::NoSummary | Self::CutLine(_) | Self::CyclesMissing(_))
    }
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const FIND_WHY: &str = "find what stopped it, and measure again";
        const SAVE_ALL: &str = "save the whole output";
        let text = match self {
            Self::EndedEarly { ran_ns, asked_ns } => {
                format!("the test ended early, after {} of {}; {FIND_WHY}", duration(*ran_ns), duration(*asked_ns))
            }
            Self::Stopped(how) => format!("{how}, so the worst sample may be missing; measure again to the end"),
            Self::Hung { who, covered_ns, run_ns } => {
                let (covered, run) = (duration(*covered_ns), duration(*run_ns));
                format!("{who} has samples for only {covered} of {run}, so it hung or the log lacks rows; {FIND_WHY}")
            }
            Self::FewerSamples { who, count, others } => {
                let (count, others) = (counted(*count, "sample"), kvmlat_units::count(*others));
                format!("{who} stops after {count} while another has {others}, so it hung; {FIND_WHY}")
            }
            Self::TooFewSamples { count, run_ns } => format!(
                "no CPU has more than {} in {}, so the test hung; if its period was that long, keep its command line in the log",
                counted(*count, "sample"),
                duration(*run_ns)
            ),
            Self::Starved(threads) => {
                let threads = counted(*threads, "measuring thread");
                format!("{threads} took no sample; find what kept the CPU busy, and measure again")
            }
            Self::ThreadsMissing(threads) => {
                format!("the log lacks {}; {SAVE_ALL}", counted(*threads, "measuring thread"))
            }
            Self::Distress { line, words } => {
                format!("line {line} says `{words}`, so the machine stalled or the test died; {FIND_WHY}")
            }
            Self::MaximumBelowMinimum => {
                "a thread's maximum is below its minimum; check the clock, and measure again".into()
            }
            Self::EventsMissed => "rtla missed events; run it with a longer period or on fewer CPUs".into(),
            Self::BeyondMaximum(ns) => {
                format!("the histogram has a sample of {} or more, which the maximum leaves out", duration(*ns))
            }
            Self::NoSummary => {
                format!("the log ends before its summary, so the test hung or the log is cut short; {SAVE_ALL}")
            }
            Self::CutLine(line) => format!("line {line} is cut short; {SAVE_ALL}"),
            Self::CyclesMissing(cycles) => {
                format!("the log lacks {} of cyclictest; save all of -v, without -o", counted(*cycles, "cycle"))
            }
            Self::SummaryBeyondSamples(line) => format!(
                "line {line} looks like a summary, but is larger than every sample; add the missing rows, or change its label if it is a sample"
            ),
            Self::NotNumbers { rows, all_rows, first_line } => format!(
                "the latency is not a number in {} of {}, first on line {first_line}; find out why, and measure again",
                kvmlat_units::count(*rows),
                counted(*all_rows, "row")
            ),
        };
        f.write_str(&text)
    }
}
