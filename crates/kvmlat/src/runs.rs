//! Opens whatever `diff` and `compare` are given as a run: a trace, a recording's directory or archive, a
//! saved report or a latency log. The content decides which it is, never the name.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use kvmlat_analysis::Options;
use kvmlat_compare::logs::{self, Decimal, Log, Run, Unit};
use tracedat::input::{Content, Input, is_stdin, open_raw};
use tracedat::is_text_trace;

use crate::{input, protected, unused_flags, watched};

/// This much of a file is enough to tell what it holds, even if it is compressed.
const RAW_HEAD_BYTES: u64 = 1 << 20;

/// A log is held in memory, but for the samples of `cyclictest -v`. So there is a limit to it.
const LARGEST_LOG: u64 = 4 << 30;
/// A table with more columns of samples is more likely to have a run in each row.
const MOST_COLUMNS: usize = 64;

/// The flags that say what a log does not.
#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Logs and CSV")]
pub struct LogArgs {
    /// Unit to read samples in, where a file states none: ns, us, ms or s
    #[arg(long)]
    unit: Option<Unit>,
    /// CSV column of the samples, by heading or by number from 1
    #[arg(long)]
    column: Option<String>,

    /// Decimal mark of a CSV file that leaves it in doubt: point or comma
    #[arg(long, value_name = "MARK")]
    decimal: Option<Decimal>,
}

impl LogArgs {
    /// These flags, with those of `options` that also apply to a log.
    fn with(&self, options: &Options) -> logs::Options {
        let mut told = logs::Options::default();
        told.unit = self.unit;
        told.decimal = self.decimal;
        told.column = self.column.clone();
        told.series = options.series.clone();
        told.guest = options.guest.clone();
        told
    }
}

/// What to make of a table in which several columns could hold the samples.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Tables {
    /// The user must choose.
    OneColumn,
    /// Each is a run.
    EachColumn,
}

/// A run that has been recognised. A trace is analysed later, once its threshold is known.
pub enum RunInput<'a> {
    /// A log or a saved report.
    Read(Box<Run>),
    /// A trace or a recording's directory.
    Trace(&'a Path),
    /// A trace that came through a pipe. Its file has no name, so no ending of the command leaves it behind.
    Spooled(File),
    /// A table with several columns of samples, each with its heading or its number.
    Columns(Vec<(String, Run)>),
}

impl<'a> RunInput<'a> {
    /// Recognises `path`, which may be `-` for stdin, and reads it unless it is a trace.
    pub fn open(path: &'a Path, args: &LogArgs, options: &Options) -> Result<Self> {
        Self::recognise(path, args, options, Tables::OneColumn)
            .with_context(|| format!("cannot read {}", path.display()))
    }

    /// The runs that `path` holds: each VM that a gate judges, or each column of a table. Several come with names.
    pub fn all_runs(path: &'a Path, args: &LogArgs, options: &Options) -> Result<Vec<(Option<String>, Run)>> {
        let input = Self::recognise(path, args, options, Tables::EachColumn);
        match input.with_context(|| format!("cannot read {}", path.display()))? {
            Self::Columns(columns) => Ok(columns.into_iter().map(|(name, run)| (Some(name), run)).collect()),
            input => {
                let runs = input.run(options)?.judged();
                let are_several = runs.len() > 1;
                let name = |run: &Run| if are_several { run.vm().map(|vm| vm.name.clone()) } else { None };
                Ok(runs.into_iter().map(|run| (name(&run), run)).collect())
            }
        }
    }

    fn recognise(path: &'a Path, args: &LogArgs, options: &Options, tables: Tables) -> Result<Self> {
        if let Some(dir) = watched::run_in(&[path]) {
            let mut run = Run::from_report(watched::saved_report(dir, options)?.0);
            unused_flags::note(&mut run, options);
            return Ok(Self::Read(Box::new(run)));
        }
        if !is_stdin(path) && path.is_dir() {
            return Ok(Self::Trace(path));
        }
        if !is_stdin(path) && !path.try_exists()? {
            bail!("there is no such file; check the path");
        }
        // A trace is passed on with the very bytes that came, so that it is read just as `report` reads it.
        let mut rest = open_raw(path)?;
        let mut raw_head = Vec::new();
        rest.by_ref().take(RAW_HEAD_BYTES).read_to_end(&mut raw_head)?;
        let raw = raw_head.as_slice().chain(rest);

        let start = Input::unpack(raw_head.as_slice())?;
        match start.content() {
            Content::Text if !is_trace(start.head()) => {}
            Content::Empty => bail!("it is empty; check that the test ran, and that its output was saved"),
            Content::Zip => bail!("it is a workbook or a zip file; save the samples as CSV"),
            Content::Archive | Content::Binary => bail!(logs::Error::Unrecognised),
            Content::Text
            | Content::TraceDat
            | Content::TraceDatStub
            | Content::LfsPointer
            | Content::PerfData
            | Content::Tar => {
                return Self::trace(path, raw);
            }
        }
        let log = Log::read(Input::unpack(raw)?.into_utf8(), LARGEST_LOG).map_err(|error| {
            anyhow!("it is cut off or damaged ({error}); copy it again, or unpack it and give the text that is left")
        })?;
        let Some(log) = log else {
            bail!("it is over 4 GiB; save a histogram of so long a run, such as with `cyclictest -h`");
        };
        let mut told = args.with(options);
        told.takes_every_column = tables == Tables::EachColumn;
        match log.parse(&told) {
            Ok(mut run) => {
                // The traces that a saved report was made from belong with it.
                for trace in run.report.iter().flat_map(|report| &report.inputs) {
                    protected::add(trace.path.as_ref());
                }
                unused_flags::note(&mut run, options);
                Ok(Self::Read(Box::new(run)))
            }
            // The first event of a trace can follow any amount of other text.
            Err(_)
                if let Some(text) = log.whole_text()
                    && is_trace(text.as_bytes()) =>
            {
                Self::trace(path, text.as_bytes())
            }
            Err(logs::Error::Columns { likely, .. }) if told.takes_every_column && likely.len() > 1 => {
                Self::columns(&log, likely, told, options)
            }
            Err(error) => Err(error.into()),
        }
    }

    /// A run for each of `columns`, which come as their number from 1 and their heading.
    fn columns(log: &Log, columns: Vec<(usize, String)>, mut told: logs::Options, options: &Options) -> Result<Self> {
        if columns.len() > MOST_COLUMNS {
            bail!(
                "it has {} columns of samples, and the limit is {MOST_COLUMNS}; name one with --column",
                columns.len()
            );
        }
        let mut runs = Vec::new();
        for (number, heading) in columns {
            let name = if heading.is_empty() { format!("column {number}") } else { heading };
            told.one_of_several = Some(number);
            let mut run = log.parse(&told).with_context(|| format!("in `{name}`"))?;
            unused_flags::note(&mut run, options);
            runs.push((name, run));
        }
        Ok(Self::Columns(runs))
    }

    /// The trace at `path`. If that cannot be opened a second time, `bytes` are kept in a temporary file.
    fn trace(path: &'a Path, mut bytes: impl Read) -> Result<Self> {
        if !is_stdin(path) && path.is_file() {
            return Ok(Self::Trace(path));
        }
        let mut spool = tempfile::tempfile()?;
        io::copy(&mut bytes, &mut spool)?;
        Ok(Self::Spooled(spool))
    }

    /// The run, if it needs no analysis.
    pub fn read(&self) -> Option<&Run> {
        if let Self::Read(run) = self { Some(run) } else { None }
    }

    /// The run, analysed with `options` if it is a trace.
    pub fn run(&self, options: &Options) -> Result<Run> {
        let path = match self {
            Self::Read(run) => return Ok(Run::clone(run)),
            Self::Columns(_) => bail!("it holds several runs; choose one with --column"),
            Self::Trace(path) => PathBuf::from(path),
            Self::Spooled(file) => format!("/proc/self/fd/{}", file.as_raw_fd()).into(),
        };
        Ok(Run::from_report(input::analyse(&[path], options)?.into_report()))
    }
}

/// Whether a text is a trace. A saved report can quote events, and is none.
fn is_trace(text: &[u8]) -> bool {
    !text.trim_ascii_start().starts_with(b"{") && is_text_trace(text)
}

/// Fails if several runs are to come from stdin, which holds one.
pub fn check_stdin<'a>(paths: impl IntoIterator<Item = &'a Path>) -> Result<()> {
    if paths.into_iter().filter(|&path| is_stdin(path)).count() > 1 {
        bail!("only one run can come from stdin; save the others to files");
    }
    Ok(())
}
