//! Opens a path as a trace, or as an archive of traces.

use std::fs::File;
use std::path::Path;

use crate::archive::Archive;
use crate::error::{Error, ErrorKind, Fault};
use crate::file::TraceFile;
use crate::header::{self, Layout};
use crate::input::{Content, Input, PERF_DATA_MAGIC, is_stdin};
use crate::{perf, traces};

impl TraceFile {
    /// Opens a trace.dat, a perf.data or a text trace, each perhaps compressed. The path `-` is standard input.
    /// Of a text report of several files this gives the first; see [`open_all`](Self::open_all).
    pub fn open(path: &Path) -> Result<TraceFile, Error> {
        Ok(TraceFile::open_all(path)?.swap_remove(0))
    }

    /// Like [`open`](Self::open), but a text report of several files gives one trace for each. Never empty.
    pub fn open_all(path: &Path) -> Result<Vec<TraceFile>, Error> {
        open(path, |input| traces::of_input(path, input)).map_err(|fault| fault.in_file(path))
    }

    /// The trace id of a trace.dat, which may be compressed. `None` for anything else.
    pub fn peek_id(path: &Path) -> Option<u64> {
        if let Some(file) = plain_trace_dat(path) {
            return header::trace_id(&Layout::read(&file).ok()?);
        }
        // Opening a FIFO would block.
        if !path.is_file() || Input::open(path).ok()?.content() != Content::TraceDat {
            return None;
        }
        // The id may be at the very end, so a compressed trace.dat has to be unpacked in full.
        TraceFile::open(path).ok()?.meta.trace_id
    }

    /// Whether `path` is a trace.dat that other programs can open as it is: a regular file, and not compressed.
    pub fn is_plain_dat(path: &Path) -> bool {
        plain_trace_dat(path).is_some()
    }
}

/// What a path holds.
#[derive(Debug)]
pub enum Opened {
    /// One trace, or those of a text report of several files. Never empty.
    Traces(Vec<TraceFile>),
    /// A tar archive.
    Archive(Archive),
}

impl Opened {
    /// Opens a trace as [`TraceFile::open_all`] does, or a tar archive. Of an archive it keeps the traces, and the
    /// small files that have one of the names in `companions`.
    pub fn of(path: &Path, companions: &[&str]) -> Result<Self, Error> {
        let opened = open(path, |input| match input.content() {
            Content::Tar => Archive::read(path, input, companions).map(Self::Archive),
            _ => traces::of_input(path, input).map(Self::Traces),
        });
        opened.map_err(|fault| fault.in_file(path))
    }
}

impl From<Vec<TraceFile>> for Opened {
    fn from(traces: Vec<TraceFile>) -> Self {
        Self::Traces(traces)
    }
}

fn plain_trace_dat(path: &Path) -> Option<File> {
    starting_with(path, header::MAGIC)
}

/// The file at `path`, if it starts with `magic` and can be read in place.
fn starting_with<const LENGTH: usize>(path: &Path, magic: &[u8; LENGTH]) -> Option<File> {
    // Opening a FIFO would block.
    if is_stdin(path) || !path.is_file() {
        return None;
    }
    let file = File::open(path).ok()?;
    let mut start = [0; LENGTH];
    crate::bytes::read_up_to(&file, 0, &mut start).ok()?;
    (start == *magic).then_some(file)
}

/// Opens what can be read in place, and leaves anything else to `of_stream`.
fn open<T: From<Vec<TraceFile>>>(path: &Path, of_stream: impl FnOnce(Input) -> Result<T, Fault>) -> Result<T, Fault> {
    if let Some(file) = plain_trace_dat(path) {
        return Ok(vec![TraceFile::from_dat(path, file)?].into());
    }
    if let Some(file) = starting_with(path, PERF_DATA_MAGIC) {
        return Ok(vec![perf::convert(path, &file)?].into());
    }
    if !is_stdin(path) && path.is_dir() {
        return Err(Fault::new(ErrorKind::NotATrace, "it is a directory", "Name the trace.dat inside it"));
    }
    of_stream(Input::open(path)?)
}
