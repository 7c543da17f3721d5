//! Times the commands that are not a report of a trace.dat with its default flags.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use kvmlat_sim::SECOND;

use crate::inputs::{SEED, named};
use crate::measure::{self, Cost};
use crate::perf;

pub const LOG_LINES: u64 = 10_000_000;
const PERF_EVENTS: usize = 2_000_000;

/// What the commands have cost. Each pair is of an input and of one ten times as long.
pub struct Commands {
    pub perf_data: Cost,
    pub perf_kvm_stat: Cost,
    pub many_spikes: [Cost; 2],
    pub log: [Cost; 2],
}

/// Makes the inputs that `store` lacks, and times `kvmlat` on them.
pub fn time(kvmlat: &Path, store: &Path) -> Result<Commands> {
    let run = |arguments: &[&str], input: &Path| best_of_three(Command::new(kvmlat).args(arguments).arg(input));
    let perf_data = made(store.join("exits.data"), |path| perf::make(path, PERF_EVENTS))?;
    let many_spikes = |seconds: i64| {
        let scenario = named("all-spikes")?.lasting(seconds * SECOND);
        let recording = made(store.join(format!("spikes-{seconds}s")), |path| {
            fs::create_dir_all(path)?;
            Ok(scenario.stream(SEED, path, &mut |_| {}).map(drop)?)
        })?;
        run(&["report", "--top", "100000"], &recording)
    };
    let log = |lines| run(&["compare"], &made(store.join(format!("{lines}.log")), |path| write_log(path, lines))?);
    Ok(Commands {
        perf_data: run(&["report"], &perf_data)?,
        perf_kvm_stat: best_of_three(
            Command::new("perf").args(["kvm", "-i"]).arg(&perf_data).args(["stat", "report"]),
        )?,
        many_spikes: [many_spikes(1)?, many_spikes(10)?],
        log: [log(LOG_LINES / 10)?, log(LOG_LINES)?],
    })
}

fn best_of_three(command: &mut Command) -> Result<Cost> {
    Ok(measure::run(command)?.combine(measure::run(command)?).combine(measure::run(command)?))
}

/// Has `make` write `path`, unless that is there. It appears only once it is complete.
fn made(path: PathBuf, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    if !path.exists() {
        let partial = path.with_extension("partial");
        make(&partial)?;
        fs::rename(partial, &path)?;
    }
    Ok(path)
}

/// Writes what `cyclictest -v` prints of one thread.
fn write_log(path: &Path, lines: u64) -> Result<()> {
    let mut out = BufWriter::new(File::create(path)?);
    for cycle in 0..lines {
        writeln!(out, "{:8}:{cycle:8}:{:8}", 0, 4 + cycle * 7_919 % 23)?;
    }
    Ok(out.flush()?)
}
