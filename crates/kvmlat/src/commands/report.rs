//! `kvmlat report`: the answer for one recording.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use kvmlat_analysis::Analysis;
use kvmlat_compare::diff;
use kvmlat_model::report::Report;
use kvmlat_units::duration;

use crate::budget::{self, BudgetArgs};
use crate::input::{self, TraceArgs};
use crate::output::OutputArgs;
use crate::status::Status;
use crate::{present, terminal, watched};

const EXAMPLES: &str = "\
Examples:
  kvmlat report trace.dat                      # finds the guest's file beside it
  kvmlat report recording/ --threshold 20us --task my-control-loop
  kvmlat report trace.dat --format json -o report.json
  kvmlat report trace.dat --max-latency 50us   # exits 1 if broken, 3 if it cannot tell
  kvmlat report trace.dat --format html -o report.html
  trace-cmd report -t | kvmlat report -        # text works too";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The directory of a recording or of a watch, or trace files: trace.dat, perf.data or text, with - for stdin
    #[arg(value_name = "TRACE", default_value = "trace.dat")]
    traces: Vec<PathBuf>,
    /// What to write [default: text]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Show every section of the text, also on a terminal, and every row of its tables of exits and tasks
    #[arg(long)]
    full: bool,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    trace: TraceArgs,
    #[command(flatten)]
    budget: BudgetArgs,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    /// The JSON that `kvmlat diff` needs, small enough to commit
    Baseline,
    /// For an issue or a merge request
    #[value(alias = "md")]
    Markdown,
    /// One self-contained page with charts and timelines
    Html,
}

/// What is reported on.
enum Subject<'a> {
    Traced(Box<Analysis>),
    /// The run that a watch has kept in this directory.
    Watched(&'a Path, Box<Report>),
}

impl Subject<'_> {
    fn report(&self) -> &Report {
        match self {
            Self::Traced(analysis) => analysis.report(),
            Self::Watched(_, report) => report,
        }
    }

    fn page(&self) -> Result<String> {
        match self {
            Self::Traced(analysis) => Ok(present::html::report(analysis)),
            Self::Watched(dir, report) => {
                let run = watched::details(dir)?;
                Ok(present::html::watched(report, &run, |vm, spike| watched::story(&run, vm, spike)))
            }
        }
    }
}

pub fn run(args: Args) -> Result<Status> {
    let format = args.output.format(args.format);
    ensure!(!args.full || format == Format::Text, "--full is for text; add --format text, or leave it out");
    args.output.check()?;
    let budget = args.budget.load()?;
    let options = match format {
        Format::Html => args.trace.options_listing(present::html::DEFAULT_SPIKES),
        _ => args.trace.options(),
    };
    let subject = match watched::run_in(&args.traces) {
        Some(dir) => Subject::Watched(dir, Box::new(watched::report(dir, &options)?)),
        None => Subject::Traced(Box::new(input::analyse(&args.traces, &options)?)),
    };
    let report = subject.report();
    args.output.write(&match format {
        Format::Text if args.full && args.output.is_terminal() => {
            present::text::full_report(report) + &present::text::recap(report)
        }
        Format::Text if args.full => present::text::full_report(report),
        Format::Text if args.output.is_terminal() => present::text::first_screen(report, 0),
        Format::Text => present::text::report(report),
        Format::Json => present::json::pretty(report),
        Format::Baseline => present::json::dense(&diff::baseline(report)),
        Format::Markdown => present::markdown::lay_out(&present::report::for_markdown(report)),
        Format::Html => subject.page()?,
    })?;
    if format == Format::Html && args.output.is_terminal() {
        terminal::warn("that page is for a browser; name a file for it, such as with `-o report.html`");
    }

    // A tick can break the limit and be no spike, and then the report does not explain it.
    let unexplained = budget.max_latency_ns.filter(|&limit| {
        let worst = report.vms.first().and_then(|vm| vm.headline());
        worst.is_some_and(|series| series.max_ns > limit && series.over_threshold == 0)
    });
    let status = budget::judge(report.clone(), &budget);
    if let Some(limit) = unexplained {
        let limit = duration(limit).replace(' ', "").replace('µ', "u");
        terminal::warn(&format!("pass `--threshold {limit}` too, to see the causes of those delays"));
    }
    Ok(status)
}
