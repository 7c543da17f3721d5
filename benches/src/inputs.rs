//! The recordings that are timed. Each is a directory, made once and then reused.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::ValueEnum;
use kvmlat_sim::{SECOND, Scenario};
use tracedat::write::{self, CopyOptions, Repeat};
use tracedat::{Reader, Stream, Totals, TraceFile};

/// Relative to the root of the repository. The first is from hardware, and is not part of the repository.
const REAL_PAIRS: [&str; 2] = ["../shared/data/public/salamander-zstd", "traces/kworker"];
const INTEL_PAIR: &str = "traces/intel-kworker";
pub const SEED: u64 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Input {
    /// A real host and guest
    Pair,
    /// The same, repeated to 10 million events
    Repeated,
    /// The same, ten times as long
    RepeatedTenfold,
    /// A recording from the Intel lab, repeated to 10 million events
    IntelRepeated,
    /// Ten simulated minutes at a 100 us period
    TenMinutes,
    /// One simulated vCPU, with as many ticks as many-cpus
    OneVcpu,
    /// 64 simulated vCPUs on a host with 256 CPUs
    ManyCpus,
    /// A simulated minute in which every tick is a spike
    AllSpikes,
}

impl Input {
    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    /// Writes the recording into `directory`, which appears only once it is complete.
    pub fn make(self, directory: &Path) -> Result<()> {
        let partial = directory.with_extension("partial");
        if partial.exists() {
            fs::remove_dir_all(&partial)?;
        }
        fs::create_dir_all(&partial)?;
        let simulate = |scenario: Scenario| Ok(scenario.stream(SEED, &partial, &mut |_| {}).map(drop)?);
        match self {
            Input::Pair => copy_pair(&partial),
            Input::Repeated => repeat_pair(real_pair()?, &partial, 1),
            Input::IntelRepeated => repeat_pair(Path::new(INTEL_PAIR), &partial, 1),
            Input::RepeatedTenfold => repeat_pair(real_pair()?, &partial, 10),
            Input::OneVcpu => simulate(named("untuned")?.lasting(32 * SECOND)),
            Input::TenMinutes | Input::ManyCpus | Input::AllSpikes => simulate(named(&self.name())?),
        }?;
        Ok(fs::rename(partial, directory)?)
    }
}

pub fn named(name: &str) -> Result<Scenario> {
    Scenario::named(name).with_context(|| format!("the simulator has no scenario {name}"))
}

pub fn real_pair() -> Result<&'static Path> {
    REAL_PAIRS.iter().map(Path::new).find(|path| path.exists()).context("run this from the root of the repository")
}

/// The trace.dat files in a directory, the host's first.
pub fn files(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut files = directory.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|path| path.extension().is_some_and(|extension| extension == "dat"));
    files.sort_by_key(|path| (!path.ends_with("trace.dat"), path.clone()));
    Ok(files)
}

pub fn totals(file: &TraceFile) -> Totals {
    let mut reader = Reader::new(vec![Stream { wanted: Some(Vec::new()), ..Stream::new(file) }], 2);
    while reader.next().is_some() {}
    reader.totals(0)
}

fn twin(path: &Path, directory: &Path) -> PathBuf {
    directory.join(path.file_name().unwrap_or_default())
}

fn copy_pair(directory: &Path) -> Result<()> {
    files(real_pair()?)?.iter().try_for_each(|path| Ok(fs::copy(path, twin(path, directory)).map(drop)?))
}

fn repeat_pair(pair: &Path, directory: &Path, tens_of_millions: u32) -> Result<()> {
    let files = files(pair)?.iter().map(|path| TraceFile::open(path)).collect::<Result<Vec<_>, _>>()?;
    let totals: Vec<_> = files.iter().map(totals).collect();
    let first = totals.iter().filter_map(|totals| totals.first).min();
    let span = totals.iter().filter_map(|totals| totals.last).max().zip(first).map(|(last, first)| last - first);
    let period = span.context("the pair has no events")? as u64 + 1_000_000;
    let events: u64 = totals.iter().map(|totals| totals.events).sum();
    let times = 10_000_000u64.div_ceil(events).next_multiple_of(10) as u32 * tens_of_millions;
    let options = CopyOptions { repeat: Some(Repeat { times, period }), ..CopyOptions::default() };
    for file in &files {
        write::copy(Stream::new(file), &options, File::create(twin(file.path(), directory))?)?;
    }
    Ok(())
}
