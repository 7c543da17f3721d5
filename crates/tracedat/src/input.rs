//! Tells what a path holds by its content, never by its name.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::TraceFile;
use crate::error::{ErrorKind, Fault};
use crate::header::MAGIC;

pub(crate) fn open(path: &Path) -> Result<Vec<TraceFile>, Fault> {
    let file = File::open(path)?;
    if file.metadata()?.is_dir() {
        return Err(not_a_trace("it is a directory", "Name the trace.dat inside it"));
    }
    let mut start = Vec::new();
    (&file).take(512).read_to_end(&mut start)?;
    if start.starts_with(MAGIC) {
        return Ok(vec![TraceFile::from_dat(path, file)?]);
    }
    Err(foreign(&start).unwrap_or_else(|| not_a_trace("it is not a trace.dat", "Give a file that trace-cmd recorded")))
}

fn not_a_trace(cause: &str, remedy: &'static str) -> Fault {
    Fault::new(ErrorKind::NotATrace, cause, remedy)
}

/// Recognises what people give by mistake, from its first bytes.
fn foreign(start: &[u8]) -> Option<Fault> {
    let (cause, remedy) = match start {
        [] => ("the file is empty", "The recording or the copy failed: check the free disk space and do it again"),
        _ if start.starts_with(b"version https://git-lfs") => {
            ("it is a Git LFS pointer, not the trace itself", "Fetch the trace with `git lfs pull`")
        }
        _ if start.starts_with(b"PERFILE2") => ("it is a perf.data file", "Give the output of `perf script --ns`"),
        _ => return None,
    };
    Some(not_a_trace(cause, remedy))
}
