//! `kvmlat report`: the answer for one recording.

use std::path::PathBuf;

use anyhow::Result;
use kvmlat_core::diff;

use crate::budget::{self, BudgetArgs};
use crate::input::{self, TraceArgs};
use crate::output::OutputArgs;
use crate::{Status, render};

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
    /// A recording's directory, or trace files: trace.dat or text, with - for stdin
    #[arg(value_name = "TRACE", default_value = "trace.dat")]
    traces: Vec<PathBuf>,
    /// What to write
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    trace: TraceArgs,
    #[command(flatten)]
    budget: BudgetArgs,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    /// The JSON that `kvmlat diff` needs, small enough to commit
    Baseline,
    /// For an issue or a merge request
    Markdown,
    /// One self-contained page with charts and timelines
    Html,
}

pub fn run(args: Args) -> Result<Status> {
    args.output.check()?;
    let budget = args.budget.load()?;
    let options = match args.format {
        Format::Html => args.trace.options_listing(render::html::DEFAULT_SPIKES),
        _ => args.trace.options(),
    };
    let analysis = input::analyse(&args.traces, &options)?;
    args.output.write(&match args.format {
        Format::Text => render::text::report(analysis.report()),
        Format::Json => render::json::pretty(analysis.report()),
        Format::Baseline => render::json::dense(&diff::baseline(analysis.report())),
        Format::Markdown => render::markdown::report(analysis.report()),
        Format::Html => render::html::report(&analysis),
    })?;
    Ok(budget::judge(analysis.into_report(), &budget))
}
