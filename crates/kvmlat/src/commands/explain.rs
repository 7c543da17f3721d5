//! `kvmlat explain`: the story of one spike, or of whatever surrounds an instant.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use kvmlat_analysis::{Around, Instant, When};
use kvmlat_model::story::Story;
use serde_json::{Value, json};

use crate::input::{self, List, TraceArgs};
use crate::output::OutputArgs;
use crate::status::Status;
use crate::{present, watched};

const EXAMPLES: &str = "\
Examples:
  kvmlat explain trace.dat                     # the worst spike
  kvmlat explain trace.dat --spike 3 --events  # the third worst, with the raw events
  kvmlat explain run1 --at guest:812.443120    # a time from a log in the guest
  kvmlat explain run1 --at marker              # where `cyclictest -b 80 --tracemark` stopped";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A recording's directory or archive, or trace files: trace.dat, perf.data or text, with - for stdin
    #[arg(value_name = "TRACE", default_value = "trace.dat")]
    traces: Vec<PathBuf>,
    /// Which spike, as the report numbers them: 1 is the worst
    #[arg(long, value_name = "N", default_value_t = 1)]
    spike: usize,
    /// Explain the delay at or just before an instant: a time as for --since; guest:SECONDS or host:SECONDS for
    /// CLOCK_MONOTONIC; unix:SECONDS for the time of day; marker or marker:TEXT for a trace marker
    #[arg(long, value_name = "WHEN", conflicts_with_all = ["spike", "host_view"])]
    at: Option<When>,
    /// Take the spike from the report's "Worst entry ticks", which it lists if the clocks disagree
    #[arg(long)]
    host_view: bool,
    /// Add the raw events of host and guest around the spike
    #[arg(long)]
    events: bool,
    /// What to write [default: text]
    #[arg(long, value_enum)]
    format: Option<Format>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    trace: TraceArgs,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
}

pub fn run(args: Args) -> Result<Status> {
    let format = args.output.format(args.format);
    ensure!(!args.events || format == Format::Text, "--events prints text; add --format text, or leave it out");
    args.output.check()?;
    if let Some(when) = &args.at {
        return explain_instant(&args, when, format);
    }
    let list = if args.host_view { List::HostView } else { List::Headline };
    let (analysis, spike) = input::analyse_spike(&args.traces, &args.trace.options(), list, args.spike)?;
    let story = analysis.story(0, &spike);
    let story = Story { spike, ..story.context("the trace changed while it was being read; run the command again")? };
    let listed = analysis.report().vms.first().and_then(|vm| list.of(vm));
    let series = listed.map(|(figures, _)| figures.series).unwrap_or_default();
    // A spike of a watch is numbered and advised on as in the whole run.
    let of_run = watched::run_in(&args.traces).map(|dir| watched::report(dir, &args.trace.options())).transpose()?;
    let text = || present::text::story(of_run.as_ref().unwrap_or(analysis.report()), list, args.spike, &story);
    args.output.write(&match format {
        Format::Text if args.events => text() + "\n" + &present::text::raw_events(&analysis, series, &story),
        Format::Text => text(),
        Format::Json => present::json::pretty(&story),
    })?;
    Ok(Status::Done)
}

fn explain_instant(args: &Args, when: &When, format: Format) -> Result<Status> {
    let options = args.trace.options();
    let analysis = input::analyse(&args.traces, &options)?;
    let at = analysis.locate(when)?;
    let around = analysis.around(&at, options.series());
    let around = around.context("the trace changed while it was being read; run the command again")?;
    let text = || present::text::around(analysis.report(), &at, &around);
    args.output.write(&match format {
        Format::Text if args.events => text() + "\n" + &present::text::events_around(&analysis, at.ts_ns, &around),
        Format::Text => text(),
        Format::Json => present::json::pretty(&to_json(&at, &around)),
    })?;
    Ok(Status::Done)
}

/// A story's keys, and those of the instant. Without a delay, `spike` and `series` are null.
fn to_json(at: &Instant, around: &Around) -> Value {
    let mut value = match around {
        Around::Delay(found) => json!(found.story),
        Around::Quiet { from_ns, to_ns, lanes } => {
            json!({"spike": null, "from_ns": from_ns, "to_ns": to_ns, "steps": [], "lanes": lanes})
        }
    };
    value["at_ns"] = json!(at.ts_ns);
    value["marker"] = json!(at.marker);
    value["series"] = match around {
        Around::Delay(found) => json!(found.series),
        Around::Quiet { .. } => Value::Null,
    };
    value
}
