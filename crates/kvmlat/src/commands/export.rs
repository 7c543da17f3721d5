//! `kvmlat export`: a recording, or one spike of it, for another program.

use std::path::PathBuf;

use anyhow::{Result, bail};
use kvmlat_analysis::Analysis;
use kvmlat_watch::directory::kept_spike;

use crate::input::{self, List, TraceArgs};
use crate::present::chart::Format;
use crate::present::export::charts::{self, Chart};
use crate::present::export::{self, Chosen, Target, dat, kernelshark, perfetto, tables};
use crate::status::Status;
use crate::{output, terminal, watched};

const EXAMPLES: &str = "\
Examples:
  kvmlat export trace.dat --to kernelshark -o spike.json --open
  kvmlat export trace.dat --to dat --spike 2 -o bug/    # a small pair for a bug report
  kvmlat export trace.dat --to perfetto -o timeline.json
  kvmlat export trace.dat --to svg --chart histogram -o hist.svg
  kvmlat export trace.dat --to parquet -o tables/       # for pandas, DuckDB or Spark

For HTML, Markdown and JSON, use `kvmlat report --format`.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A recording's directory or archive, or trace files: trace.dat, perf.data or text, with - for stdin
    #[arg(value_name = "TRACE", default_value = "trace.dat")]
    paths: Vec<PathBuf>,
    /// What to write
    #[arg(long, alias = "format", value_name = "FORMAT")]
    to: To,
    /// The file to write, with - for stdout; a directory for dat, csv and parquet
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// Replace files that exist
    #[arg(long)]
    force: bool,
    /// The spike to show, counted from the worst [default for kernelshark and dat: 1]
    #[arg(long, value_name = "N")]
    spike: Option<usize>,
    /// The charts to draw, one above the other [default: latency, or spike with --spike]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    chart: Vec<Chart>,
    /// Start KernelShark on the session
    #[arg(long)]
    open: bool,
    #[command(flatten)]
    trace: TraceArgs,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum To {
    /// A session that opens on a spike
    Kernelshark,
    /// Timelines in Chrome's JSON trace format
    Perfetto,
    /// The moments around a spike, as a host and a guest trace.dat
    Dat,
    /// The tables ticks, spikes, parts and exits
    Csv,
    /// The same tables, typed and compressed
    Parquet,
    /// Charts as a vector drawing
    Svg,
    /// Charts as a bitmap
    Png,
}

/// Runs the command.
pub fn run(args: Args) -> Result<Status> {
    args.check()?;
    let (analysis, chosen) = args.analyse()?;
    let (chosen, target) = (chosen.as_ref(), Target { path: &args.output, force: args.force });
    let one_file = vec![args.output.clone()];
    if args.writes_one_file() {
        target.check(&one_file)?;
    }
    let written = match (args.to, chosen) {
        (To::Kernelshark, _) => kernelshark::write(&analysis, chosen, target)?,
        (To::Perfetto, _) => perfetto::write(&analysis, chosen, target).map(|()| one_file)?,
        (To::Dat, Some(chosen)) => dat::write(&analysis, chosen, target)?,
        (To::Dat, None) => bail!("there is no spike to cut out; lower --threshold, or see what `kvmlat report` says"),
        (To::Csv, _) => tables::write_csv(&analysis, target)?,
        #[cfg(feature = "polars")]
        (To::Parquet, _) => tables::write_parquet(&analysis, target)?,
        #[cfg(not(feature = "polars"))]
        (To::Parquet, _) => return Err(tables::needs_polars("Parquet")),
        (To::Svg, _) => charts::write(&analysis, &args.chart, chosen, Format::Svg, target).map(|()| one_file)?,
        (To::Png, _) => charts::write(&analysis, &args.chart, chosen, Format::Png, target).map(|()| one_file)?,
    };
    export::warn_of_quality(analysis.report());
    for path in written.iter().filter(|path| !output::is_stdout(path)) {
        terminal::warn(&format!("wrote {}", path.display()));
    }
    if args.open {
        kernelshark::open(&args.output)?;
    }
    Ok(Status::Done)
}

impl Args {
    fn writes_one_file(&self) -> bool {
        !matches!(self.to, To::Dat | To::Csv | To::Parquet)
    }

    /// Refuses what cannot work before any trace is read.
    fn check(&self) -> Result<()> {
        let draws = matches!(self.to, To::Svg | To::Png);
        if self.open && self.to != To::Kernelshark {
            bail!("--open starts KernelShark, so it needs --to kernelshark");
        }
        if self.to == To::Kernelshark && self.output.extension().is_none_or(|ending| ending != "json") {
            bail!("KernelShark opens only sessions whose name ends in .json; give -o such a name");
        }
        if !self.writes_one_file() && output::is_stdout(&self.output) {
            bail!("this format has several files, so it cannot go to stdout; name a directory with -o");
        }
        if !self.chart.is_empty() && !draws {
            bail!("--chart needs --to svg or --to png");
        }
        if draws && Format::of(&self.output).is_ok_and(|named| (named == Format::Svg) != (self.to == To::Svg)) {
            terminal::warn(&format!(
                "{} gets the format that --to names, although its name suggests another",
                self.output.display()
            ));
        }
        if self.spike.is_some() && matches!(self.to, To::Csv | To::Parquet) {
            bail!("the tables hold all spikes, so --spike does not apply; --since and --until narrow them");
        }
        if self.spike.is_some() && !self.chart.is_empty() && !self.chart.contains(&Chart::Spike) {
            bail!("--spike applies only to the chart of one spike; add `spike` to --chart, or leave --spike out");
        }
        #[cfg(not(feature = "polars"))]
        if self.to == To::Parquet {
            return Err(tables::needs_polars("Parquet"));
        }
        if self.writes_one_file() { output::check_free(&self.output, self.force) } else { Ok(()) }
    }

    /// The analysis, with the spike that was asked for, or the worst where the format needs one.
    fn analyse(&self) -> Result<(Analysis, Option<Chosen>)> {
        let mut options = self.trace.options();
        let needs_one = matches!(self.to, To::Kernelshark | To::Dat) || self.chart.contains(&Chart::Spike);
        let is_watched = watched::run_in(&self.paths).is_some()
            || self.paths.iter().any(|dir| matches!(kept_spike(dir), Ok(Some(_))));
        if let Some(number) = self.spike.or((needs_one && is_watched).then_some(1)) {
            let (analysis, spike) = input::analyse_spike(&self.paths, &options, List::Headline, number)?;
            return Ok((analysis, Some(Chosen { number, spike })));
        }
        options.top = options.top.max(1);
        let analysis = input::analyse(&self.paths, &options)?;
        if !needs_one {
            return Ok((analysis, None));
        }
        let worst = analysis.report().vms.first().and_then(|vm| vm.spikes.first());
        let chosen = worst.map(|spike| Chosen { number: 1, spike: spike.clone() });
        Ok((analysis, chosen))
    }
}
