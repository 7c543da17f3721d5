//! `kvmlat record`: traces a host and its guest, then prints the report.

mod console;
mod dry_run;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use kvmlat_analysis::Options;
use kvmlat_model::report::Series;
use kvmlat_record::{Flight, Prepared, Request, size};

use self::console::Console;

use crate::budget::{self, BudgetArgs};
use crate::files::Files;
use crate::status::Status;
use crate::tracing::{TracingArgs, check_passed, positive, time};
use crate::{input, output, present, terminal};

const DEFAULT_DURATION: Duration = Duration::from_secs(10);

const EXAMPLES: &str = "\
Run it on the host, as root, with `trace-cmd agent` running in the guest.

Examples:
  kvmlat record --cpu 4 --guest Salamander4            ten seconds, into the current directory
  kvmlat record --cpu 4 --dry-run                      check everything, and change nothing
  kvmlat record -o run1 -- ssh guest latency -T 60     for as long as a command runs
  kvmlat record --cpu 4 --break-at 50us -o rare        wait for the first tick over 50 µs
  kvmlat record --duration 60s --max-latency 50us      exits 1 if broken, 3 if it cannot tell
  kvmlat record --guest vxworks --host-only            a guest without an agent";

/// The flags of `kvmlat record`.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The directory to write to
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    output: PathBuf,
    /// Replace a recording that is there
    #[arg(long)]
    force: bool,
    /// Print the checks and the trace-cmd commands, and record nothing
    #[arg(long)]
    dry_run: bool,

    /// Stop after this time [default: 10s, or no limit with --break-at or COMMAND]
    #[arg(long, value_name = "TIME", value_parser = positive, help_heading = "When to stop")]
    duration: Option<i64>,
    /// Stop at the first delay that is longer than this, and keep only the time just before it
    #[arg(long, value_name = "TIME", value_parser = positive, help_heading = "When to stop")]
    break_at: Option<i64>,
    /// How much time to keep before that delay
    #[arg(long, value_name = "TIME", value_parser = positive, default_value = "2s", requires = "break_at", help_heading = "When to stop")]
    history: i64,
    /// The disk space that each measured CPU may fill while waiting for it
    #[arg(long, value_name = "SIZE", value_parser = size::parse, default_value = "64M", requires = "break_at", help_heading = "When to stop")]
    keep: u64,
    /// A command to run on the host. The recording stops when it ends
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,

    #[command(flatten)]
    tracing: TracingArgs,

    /// A delay longer than this is a spike, and gets an explanation [default: --break-at, else 50us]
    #[arg(long, value_name = "TIME", value_parser = positive, help_heading = "Report")]
    threshold: Option<i64>,
    /// The guest thread whose latency counts, also for --break-at [default: a known latency tester]
    #[arg(long, value_name = "NAME", help_heading = "Report")]
    task: Option<String>,
    /// The kind of delay to judge, also for --break-at [default: chosen by what the guest does]
    #[arg(long, value_name = "NAME", help_heading = "Report")]
    series: Option<Series>,
    /// The number of spikes to list
    #[arg(long, value_name = "N", default_value_t = Options::default().top, help_heading = "Report")]
    top: usize,
    /// Write the files and apply any budget, but print no report
    #[arg(long, help_heading = "Report")]
    no_report: bool,

    #[command(flatten)]
    budget: BudgetArgs,
}

/// Runs the command.
pub fn run(args: Args) -> Result<Status> {
    args.tracing.check_series(args.series, args.task.as_deref())?;
    let is_dry_run = args.dry_run;
    let no_report = args.no_report;
    let budget = args.budget.load()?;
    let threshold_ns = args.threshold.or(args.break_at);
    let options = Options {
        threshold_ns,
        task: args.task.clone(),
        series: args.series.map(|series| series.as_str().into()),
        top: args.top,
        ..Options::default()
    };
    let files = Files { force: args.force };
    let request = request(args);
    let console = Console::new(&request);
    let prepared = Prepared::new(request, Box::new(console), Box::new(files))?;
    if is_dry_run {
        output::print(&dry_run::describe(&prepared))?;
    }
    check_passed(&prepared)?;
    if is_dry_run {
        return Ok(Status::Done);
    }
    let recorded = kvmlat_record::record(&prepared)?;
    let report = || -> Result<Status> {
        if no_report && !budget.limits_latency() {
            budget::warn_if_no_limit(&budget);
            return Ok(Status::Done);
        }
        let report = input::analyse(&recorded.traces, &options)?.into_report();
        if !no_report {
            output::print(&present::text::report_for_stdout(&report, 0))?;
        }
        Ok(budget::judge(report, &budget))
    };
    match (report(), recorded.shortfall) {
        (status, None) => status,
        (status, Some(shortfall)) => {
            if let Err(error) = status {
                terminal::warn(&format!("{error:#}"));
            }
            Err(shortfall)
        }
    }
}

fn request(args: Args) -> Request {
    let is_open_ended = args.break_at.is_some() || !args.command.is_empty();
    Request {
        duration: args.duration.map(time).or((!is_open_ended).then_some(DEFAULT_DURATION)),
        workload: args.command,
        measures_devices: args.series == Some(Series::Device),
        flight: args.break_at.map(|limit_ns| Flight {
            limit_ns,
            task: args.task,
            series: args.series,
            history_ns: args.history,
            keep: args.keep,
        }),
        ..args.tracing.request(args.output)
    }
}
