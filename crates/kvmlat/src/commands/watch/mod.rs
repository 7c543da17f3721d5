//! `kvmlat watch`: follows running VMs or a recording, for as long as it is asked to.

mod console;
mod outlets;
mod printer;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use kvmlat_analysis::Options;
use kvmlat_model::report::{Report, Series, Severity};
use kvmlat_record::{Flight, Prepared, Request, Signals, size};
use kvmlat_watch::metrics::{Metrics, Target};
use kvmlat_watch::{Hook, Settings, directory};

use self::console::{Console, Format};
use self::outlets::Outlets;
use crate::budget::{self, BudgetArgs};
use crate::files::Files;
use crate::status::Status;
use crate::tracing::{TracingArgs, check_passed, positive, time};
use crate::{input, output, terminal};

/// The bytes of one CPU's events that may wait for those of the others.
const BACKLOG: u64 = 64 * size::MIB;

const EXAMPLES: &str = "\
Run it on the host, as root, with `trace-cmd agent` running in each guest.

Examples:
  kvmlat watch --guest rt --cpu 4                      a live view, until you press q
  kvmlat watch --guest a --guest b --duration 48h -o soak --max-latency 50us
  kvmlat watch --host-only --metrics 9823              every VM, for Prometheus
  kvmlat watch --on-spike 'logger -t spike'            each spike as JSON on standard input
  kvmlat watch --replay traces/intel-kworker           try it with no KVM
  kvmlat report soak                                   the whole run, also while it lasts";

/// The flags of `kvmlat watch`.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The new directory to keep the run in [default: watch-SECONDS, or none with --replay]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Stop after this time, such as 12h [default: on Ctrl-C or SIGTERM]
    #[arg(long, value_name = "TIME", value_parser = positive)]
    duration: Option<i64>,
    /// The disk space that the run may take
    #[arg(long, value_name = "SIZE", value_parser = size::parse, default_value = "256M")]
    keep: u64,
    /// Take the events from this recording, and not from running VMs
    #[arg(long, value_name = "RECORDING", conflicts_with_all = ["duration", "pid", "agent", "host_only", "events", "stacks", "event", "guest_event", "buffer", "guest_buffer", "trace_cmd"])]
    replay: Option<PathBuf>,
    /// Replay at this multiple of the recording's pace [default: 1 in the live view, else no limit]
    #[arg(long, value_name = "FACTOR", value_parser = speed, requires = "replay")]
    speed: Option<f64>,

    /// A delay longer than this is a spike, and gets an explanation [default: 50us]
    #[arg(long, value_name = "TIME", value_parser = positive, help_heading = "What counts")]
    threshold: Option<i64>,
    /// The guest thread whose latency counts [default: a known latency tester]
    #[arg(long, value_name = "NAME", help_heading = "What counts")]
    task: Option<String>,
    /// The kind of delay to judge [default: chosen by what the guest does]
    #[arg(long, value_name = "NAME", help_heading = "What counts")]
    series: Option<Series>,

    /// What to show [default: view on a terminal, else text]
    #[arg(long, value_enum, help_heading = "Output")]
    format: Option<Format>,
    /// The time between two status lines
    #[arg(long, value_name = "TIME", value_parser = positive, default_value = "60s", help_heading = "Output")]
    status_every: i64,
    /// Serve Prometheus metrics on a port of loopback or on ADDRESS:PORT, or keep them in FILE.prom
    #[arg(long, value_name = "ADDR|FILE", help_heading = "Output")]
    metrics: Option<Target>,
    /// A shell command to run for each spike, which it reads as JSON from its standard input
    #[arg(long, value_name = "COMMAND", help_heading = "Output")]
    on_spike: Option<String>,

    #[command(flatten)]
    tracing: TracingArgs,
    #[command(flatten)]
    budget: BudgetArgs,
}

fn speed(text: &str) -> Result<f64, String> {
    let factor = text.parse().ok().filter(|factor| (0.001..=1e6).contains(factor));
    factor.ok_or_else(|| "write a factor from 0.001 to 1000000, such as 0.5 or 10".into())
}

/// Runs the command.
pub fn run(args: Args) -> Result<Status> {
    let budget = args.budget.load()?;
    let is_terminal = std::io::stdout().is_terminal() && std::io::stdin().is_terminal();
    let format = args.format.unwrap_or(if is_terminal { Format::View } else { Format::Text });
    ensure!(is_terminal || format != Format::View, "--format view needs a terminal; choose text or json");
    ensure!(args.keep >= directory::LEAST_KEEP, "--keep must be at least {}", size::show(directory::LEAST_KEEP));
    args.tracing.check_series(args.series, args.task.as_deref())?;
    let unnamed = || format!("watch-{}", SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()).into();
    let dir = args.output.clone().or_else(|| args.replay.is_none().then(unnamed));
    dir.as_deref().map(directory::check_free).transpose()?;
    let options = Options {
        threshold_ns: args.threshold,
        task: args.task.clone(),
        series: args.series.map(|series| series.as_str().into()),
        cpus: args.tracing.cpus(),
        ..Options::default()
    };
    let settings = Settings { options, dir, keep: args.keep };

    let is_new = settings.dir.as_ref().is_some_and(|dir| !dir.exists());
    let console = Console::new(format, time(args.status_every));
    let result = watch(args, &settings, &console);
    console.close();
    if let Some(dir) = &settings.dir
        && result.is_err()
        && is_new
    {
        // This spares a directory that holds anything.
        let _ = std::fs::remove_dir(dir);
    }
    let (report, error) = result?;
    conclude(&report, &settings, format)?;
    let status = budget::judge(report, &budget);
    match error {
        Some(error) => bail!("the watch went wrong: {error}"),
        None => Ok(status),
    }
}

/// Gives the report, and what went wrong if the run ended by a failure.
fn watch(args: Args, settings: &Settings, console: &Console) -> Result<(Report, Option<String>)> {
    let Args { replay, tracing, metrics, on_spike, .. } = args;
    // Threads keep the CPUs of the one that starts them, so this comes after it has left the measured ones.
    let open = || -> Result<_> {
        let metrics = metrics.map(Metrics::open).transpose()?;
        settings.dir.as_deref().map(output::create_dir).transpose()?;
        let signals = Signals::catch()?;
        console.open()?;
        let hook = on_spike.map(|command| Hook::new(command, console.has_view()));
        Ok((Outlets::new(console, metrics, hook), signals))
    };
    if let Some(recording) = replay {
        let guest = match tracing.guests() {
            [] => None,
            [only] => Some(only.clone()),
            _ => bail!("a replay shows every VM of its recording; leave out --guest, or name the one to judge"),
        };
        let analysis = input::analyse(&[recording], &Options { guest, ..settings.options.clone() })?;
        let (mut outlets, signals) = open()?;
        let speed = args.speed.or(console.has_view().then_some(1.0));
        let report = kvmlat_watch::replay(&analysis, settings, speed, &signals, &mut outlets);
        outlets.finish();
        console.linger(&signals);
        return Ok((report?, None));
    }
    let place =
        kvmlat_record::work_place(tracing.root(), settings.dir.as_deref().context("a live watch has a directory")?);
    let flight = Flight {
        limit_ns: settings.options.threshold(),
        task: args.task,
        series: args.series,
        history_ns: 0,
        keep: BACKLOG,
    };
    let request = Request {
        duration: args.duration.map(time),
        measures_devices: args.series == Some(Series::Device),
        flight: Some(flight),
        is_followed: true,
        ..tracing.request(place)
    };
    let prepared = Prepared::new(request, Box::new(console.clone()), Box::new(Files { force: false }))?;
    check_passed(&prepared)?;
    prepared.confine();
    let (mut outlets, signals) = open()?;
    console.stop_waiting_for_readers();
    let result = kvmlat_watch::follow(&prepared, settings, &signals, &mut outlets);
    signals.release();
    outlets.finish();
    result
}

/// Says what the run has shown, and where it is.
fn conclude(report: &Report, settings: &Settings, format: Format) -> Result<()> {
    if format != Format::Json {
        let mut page = terminal::Page::default();
        for vm in &report.vms {
            page.styled(terminal::BOLD, "", &format!("{}: {}", vm.name, vm.verdict));
        }
        for finding in report.quality.iter().filter(|finding| finding.severity == Severity::Severe) {
            page.styled(terminal::WARN, "Severe: ", &finding.message);
        }
        output::print(&page.finish())?;
    }
    if let Some(dir) = &settings.dir {
        terminal::warn(&format!(
            "for the whole run, see `kvmlat report {}`",
            terminal::shell_word(&dir.to_string_lossy())
        ));
    }
    Ok(())
}
