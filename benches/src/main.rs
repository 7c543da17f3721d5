//! Times kvmlat beside its peers, in the same run on the same files. `benches/run` builds everything and starts this.

mod commands;
mod decompress;
mod inputs;
mod measure;
mod perf;
mod tables;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use inputs::Input;
use tables::Row;
use tracedat::TraceFile;

/// Times kvmlat beside decompression alone, a bare libtracecmd loop and trace-cmd report
#[derive(Parser)]
#[command(name = "benches/run")]
struct Args {
    /// The inputs to time [default: all, and then the other commands]
    inputs: Vec<Input>,
    /// Where the inputs are kept; delete it to make them anew [default: target/bench]
    #[arg(long, value_name = "DIR")]
    keep_in: Option<PathBuf>,
    /// Run libtracecmd and trace-cmd on every input, which takes many minutes, and not only on pair, repeated and intel-repeated
    #[arg(long)]
    all_peers: bool,
    /// Only make the inputs
    #[arg(long)]
    make: bool,
}

/// The number of events is kept beside an input's files.
const EVENTS_FILE: &str = "events";

fn main() -> Result<()> {
    let args = Args::parse();
    let this = env::current_exe()?;
    let tools = this.parent().context("this program is in no directory")?;
    let store = args.keep_in.unwrap_or_else(|| tools.with_file_name("bench"));
    let times_everything = args.inputs.is_empty();
    let inputs = if times_everything { Input::value_variants().to_vec() } else { args.inputs };
    let mut missing = inputs.iter().filter(|input| !store.join(input.name()).join(EVENTS_FILE).exists());
    if args.make {
        return missing.try_for_each(|&input| make(input, &store.join(input.name())));
    }

    // In processes of their own, so that they run side by side and this one stays small.
    let makers =
        missing.map(|input| Command::new(&this).args([&input.name(), "--make", "--keep-in"]).arg(&store).spawn());
    for mut maker in makers.collect::<Result<Vec<_>, _>>()? {
        ensure!(maker.wait()?.success(), "an input could not be made");
    }

    let mut rows = Vec::new();
    for input in inputs {
        eprintln!("timing {}", input.name());
        let with_peers = args.all_peers || matches!(input, Input::Pair | Input::Repeated | Input::IntelRepeated);
        rows.push(time(input, &store.join(input.name()), tools, with_peers)?);
    }
    let commands = times_everything.then(|| commands::time(&tools.join("kvmlat"), &store)).transpose()?;
    println!("{} The real pair is `{}`.\n", machine(), inputs::real_pair()?.file_name().unwrap_or_default().display());
    tables::print_measurements(&rows);
    println!();
    tables::print_targets(&rows, commands.as_ref());
    Ok(())
}

fn make(input: Input, directory: &Path) -> Result<()> {
    eprintln!("making {}", directory.display());
    if !directory.exists() {
        input.make(directory)?;
    }
    let count = |path: &PathBuf| Ok(inputs::totals(&TraceFile::open(path)?).events);
    let events: u64 = inputs::files(directory)?.iter().map(count).sum::<Result<_>>()?;
    Ok(fs::write(directory.join(EVENTS_FILE), events.to_string())?)
}

fn time(input: Input, directory: &Path, tools: &Path, with_peers: bool) -> Result<Row> {
    let events: u64 = fs::read_to_string(directory.join(EVENTS_FILE))?.parse()?;
    let files = inputs::files(directory)?;
    let offsets = files.iter().map(|path| decompress::cpu_offsets(path)).collect::<Result<Vec<_>>>()?;
    let kvmlat = |arguments: &[&str]| measure::run(Command::new(tools.join("kvmlat")).args(arguments).arg(&files[0]));
    let round = || -> Result<_> {
        let start = Instant::now();
        files.iter().zip(&offsets).try_for_each(|(path, offsets)| decompress::run(path, offsets).map(drop))?;
        Ok((start.elapsed().as_secs_f64(), kvmlat(&["report"])?))
    };

    // The two alternate, so that a slow spell of the machine falls on both.
    let (mut decompression_seconds, mut report) = round()?;
    for _ in 1..if events > 50_000_000 { 2 } else { 5 } {
        let (seconds, cost) = round()?;
        (decompression_seconds, report) = (decompression_seconds.min(seconds), report.combine(cost));
    }
    let peers = || -> Result<_> {
        let inputs = files.iter().flat_map(|path| ["-i".as_ref(), path.as_os_str()]);
        let bare_loop = measure::run(Command::new(tools.join("bare-loop")).args(&files))?;
        Ok([bare_loop, measure::run(Command::new("trace-cmd").arg("report").args(inputs))?])
    };
    Ok(Row {
        input,
        events,
        decompression_seconds,
        report,
        one_thread: kvmlat(&["report", "--threads", "1"])?,
        explain: kvmlat(&["explain"])?,
        html: kvmlat(&["report", "--format", "html"])?,
        peers: with_peers.then(peers).transpose()?,
    })
}

fn machine() -> String {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let cpus = thread::available_parallelism().map_or(1, usize::from);
    format!("Measured on {cpus} CPUs of {}.", model.map_or("an unnamed processor", |(_, model)| model))
}
