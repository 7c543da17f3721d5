//! The flags of every command that reads traces, and the analysis behind a progress bar.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use kvmlat_analysis::{Analysis, Moment, Options, Recording};
use kvmlat_host::parse_cpu_list;
use kvmlat_model::report::{Latency, Series, Spike, Vm};
use kvmlat_units::{counted, duration, parse_duration};

use crate::watched;

/// An analysis that is over sooner shows no progress bar.
const QUIET_TIME: Duration = Duration::from_millis(400);
/// Every kept spike is held in memory. Exports stream all of them.
const MAX_TOP: u32 = 100_000;

/// A list of CPUs as one value of one flag.
#[derive(Debug, Clone)]
struct CpuList(Vec<u32>);

/// What to count in a trace.
#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Reading traces")]
pub struct TraceArgs {
    /// A delay longer than this is a spike, and gets an explanation [default: 50us]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    threshold: Option<i64>,
    /// Measure this guest task [default: a latency tester such as cyclictest, if one ran]
    #[arg(long, value_name = "NAME")]
    task: Option<String>,
    /// The kind of delay to judge: thread, cycle, irq, entry, stall or device. For a log: a test of the probe, or timerlat's irq, thread or user
    #[arg(long, value_name = "NAME")]
    series: Option<String>,

    /// Count only what vCPUs did on these host CPUs, such as 4 or 2,4-7
    #[arg(long, value_name = "LIST", value_parser = |list: &str| parse_cpu_list(list).map(CpuList))]
    cpu: Option<CpuList>,
    /// Put this VM first and judge it alone, by its name or a vCPU's thread id
    #[arg(long, value_name = "NAME")]
    guest: Option<String>,
    /// How many of the worst spikes to list [default: 10, or 100 in HTML]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=i64::from(MAX_TOP)))]
    top: Option<u32>,
    /// Ignore everything before this time: a timestamp (22149.95) or a time after the start (1.5s)
    #[arg(long, value_name = "WHEN")]
    since: Option<Moment>,
    /// Ignore everything from this time on, written like --since
    #[arg(long, value_name = "WHEN")]
    until: Option<Moment>,
    /// The TSC's frequency, for a trace in raw cycles [default: fitted from timer events]
    #[arg(long, value_name = "KHZ", value_parser = clap::value_parser!(u64).range(1_000..100_000_000))]
    tsc_khz: Option<u64>,
    /// Threads to read with; the result is the same for any number [default: up to 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=64))]
    threads: Option<u16>,
}

impl TraceArgs {
    /// The flags as the analysis takes them.
    pub fn options(&self) -> Options {
        self.options_listing(Options::default().top)
    }

    /// As [`TraceArgs::options`], for an output that has room for `top` spikes.
    pub fn options_listing(&self, top: usize) -> Options {
        Options {
            threshold_ns: self.threshold,
            task: self.task.clone(),
            series: self.series.clone(),
            is_series_matched: false,
            cpus: self.cpu.clone().map(|list| list.0).unwrap_or_default(),
            guest: self.guest.clone(),
            top: self.top.map_or(top, |top| top as usize),
            since: self.since,
            until: self.until,
            tsc_khz: self.tsc_khz,
            threads: self.threads.map_or_else(|| Options::default().threads, usize::from),
        }
    }
}

/// Analyses the recording at `paths`. On a terminal, a long one shows its progress on stderr.
pub fn analyse(paths: &[PathBuf], options: &Options) -> Result<Analysis> {
    if let Some(dir) = watched::run_in(paths) {
        bail!(
            "{} holds the figures of a watch, and events only around its spikes; choose a spike with --spike, or name one of the directories in spikes/",
            dir.display()
        );
    }

    let recording = Recording::open(paths)?;
    recording.paths().for_each(crate::protected::add);
    let (started, on_terminal) = (Instant::now(), std::io::stderr().is_terminal());
    let mut bar = None;
    let mut progress = |read, total| {
        if on_terminal && started.elapsed() > QUIET_TIME {
            bar.get_or_insert_with(|| progress_bar(total)).set_position(read);
        }
    };
    Ok(Analysis::run(recording, options, &mut progress)?)
}

fn progress_bar(total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("reading {bar:40} {percent:>3}%  {eta} left");
    ProgressBar::new(total)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_finish(ProgressFinish::AndClear)
}

/// One of the report's numbered lists of a VM's spikes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum List {
    /// The spikes of the headline series.
    Headline,
    /// The late `entry` ticks of a guest whose trace could not be merged with the host's.
    HostView,
}

impl List {
    /// The series that the list is of, and its spikes.
    pub fn of(self, vm: &Vm) -> Option<(&Latency, &[Spike])> {
        match self {
            Self::Headline => Some((vm.headline()?, &vm.spikes)),
            Self::HostView => {
                let entry = vm.latency.iter().find(|series| series.series == Series::Entry)?;
                Some((entry, &vm.host_view.as_ref()?.spikes))
            }
        }
    }
}

/// Analyses a recording, and finds the spike with this number in a list of the first VM: 1 is the worst.
pub fn analyse_spike(paths: &[PathBuf], options: &Options, list: List, number: usize) -> Result<(Analysis, Spike)> {
    match number {
        0 => bail!("--spike 0: spikes are numbered from 1, the worst"),
        _ if number > MAX_TOP as usize => bail!("--spike {number}: only the {MAX_TOP} worst spikes have a number"),
        _ => {}
    }
    if list == List::Headline
        && let Some(found) = watched::analyse_spike(paths, options, number)?
    {
        return Ok(found);
    }
    let analysis = analyse(paths, &Options { top: options.top.max(number), ..options.clone() })?;
    let Some(vm) = analysis.report().vms.first().filter(|vm| vm.headline().is_some()) else {
        bail!("the recording has no timer ticks, and so no spikes; `kvmlat report` says what is missing");
    };
    let (name, threshold) = (&vm.name, duration(vm.threshold_ns));
    let Some((series, spikes)) = list.of(vm) else {
        bail!("the report on {name} lists no entry ticks by the host's trace alone; leave out --host-view");
    };
    match spikes.get(number - 1).cloned() {
        Some(spike) => Ok((analysis, spike)),
        None if series.over_threshold == 0 => {
            let noun = series.series.facts().short_noun;
            let size = crate::present::series::size(series.series, series.max_ns);
            if let Some(other) = analysis.report().vms.iter().skip(1).find(|other| !other.spikes.is_empty()) {
                bail!("{name} has no spike over {threshold}, but {0} has; choose that VM with --guest {0}", other.name);
            }
            bail!("{name} has no spike over {threshold}; its worst {noun} is {size}, so pass a --threshold below that")
        }
        None => {
            let spikes = counted(series.over_threshold, "spike");
            bail!(
                "--spike {number}: {name} has only {spikes} over {threshold}; choose one of those, or lower --threshold"
            )
        }
    }
}
