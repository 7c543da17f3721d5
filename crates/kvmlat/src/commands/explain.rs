//! `kvmlat explain`: the story of one spike.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::input::{self, TraceArgs};
use crate::output::OutputArgs;
use crate::{Status, render};

const EXAMPLES: &str = "\
Examples:
  kvmlat explain trace.dat                     # the worst spike
  kvmlat explain trace.dat --spike 3 --events  # the third worst, with the raw events";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A recording's directory, or trace files: trace.dat or text, with - for stdin
    #[arg(value_name = "TRACE", default_value = "trace.dat")]
    traces: Vec<PathBuf>,
    /// Which spike, as the report numbers them: 1 is the worst
    #[arg(long, value_name = "N", default_value_t = 1)]
    spike: usize,
    /// Add the raw events of host and guest around the spike
    #[arg(long)]
    events: bool,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    trace: TraceArgs,
}

pub fn run(args: Args) -> Result<Status> {
    args.output.check()?;
    let (analysis, spike) = input::analyse_spike(&args.traces, &args.trace.options(), args.spike)?;
    let story = analysis
        .stories(0, &[spike])
        .pop()
        .context("the trace changed while it was being read; run the command again")?;
    let mut text = render::text::story(analysis.report(), args.spike, &story);
    if args.events {
        text += &render::text::raw_events(&analysis, &story);
    }
    args.output.write(&text)?;
    Ok(Status::Done)
}
