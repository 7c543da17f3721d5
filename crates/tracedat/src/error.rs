//! What can be wrong with a file: an [`Error`] stops the reading, [`Damage`] is read around.

use std::io;
use std::path::{Path, PathBuf};

use crate::input::is_stdin;

/// Why a file cannot be read. It displays as the file, the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}. {remedy}", if is_stdin(path) { Path::new("stdin") } else { path }.display())]
pub struct Error {
    path: PathBuf,
    kind: ErrorKind,
    cause: String,
    remedy: &'static str,
}

/// The broad class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The operating system refused to open or read the file.
    Io,
    /// The file is not a trace: empty, a directory, or something else altogether.
    NotATrace,
    /// A trace of a kind that this crate does not read.
    Unsupported,
    /// The headers are cut off or contradict themselves.
    Corrupt,
    /// The file goes past one of the [`limits`](crate::limits).
    Limit,
}

impl Error {
    /// The file that could not be read.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What is wrong with it, as a clause in lower case.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// The broad class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

/// An [`Error`] that does not know its file yet.
#[derive(Debug)]
pub(crate) struct Fault {
    pub kind: ErrorKind,
    pub cause: String,
    pub remedy: &'static str,
}

impl Fault {
    pub fn new(kind: ErrorKind, cause: impl Into<String>, remedy: &'static str) -> Fault {
        Fault { kind, cause: cause.into(), remedy }
    }

    pub fn corrupt(cause: impl Into<String>) -> Fault {
        Fault::new(ErrorKind::Corrupt, cause, "The file is damaged: copy it again from its source, or record again")
    }

    /// Refuses a `claimed` amount of `what` that is over `limit`.
    pub fn check_limit(what: &str, claimed: u64, limit: usize) -> Result<usize, Fault> {
        usize::try_from(claimed).ok().filter(|&claimed| claimed <= limit).ok_or_else(|| {
            Fault::new(
                ErrorKind::Limit,
                format!("it claims {claimed} {what}, and the limit is {limit}"),
                "No real trace has so many, so the file is probably damaged: copy it again, or record again",
            )
        })
    }

    pub fn temporary_file(error: io::Error) -> Fault {
        let cause = format!("it has to be converted in a temporary file, which failed: {error}");
        Fault::new(ErrorKind::Io, cause, "Set TMPDIR to a directory with room")
    }

    pub fn in_file(self, path: &Path) -> Error {
        Error { path: path.to_owned(), kind: self.kind, cause: self.cause, remedy: self.remedy }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Fault {
        let (cause, remedy) = match error.kind() {
            io::ErrorKind::NotFound => ("no such file".into(), "Check the path, or record a trace first"),
            io::ErrorKind::PermissionDenied => {
                ("permission denied".into(), "A trace recorded under sudo belongs to root: change its owner with chown")
            }
            io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => {
                return Fault::corrupt(format!("it cannot be unpacked: {error}"));
            }
            _ => (error.to_string(), "Check the path and the disk it is on"),
        };
        Fault { kind: ErrorKind::Io, cause, remedy }
    }
}

/// A part of a file that could not be read. What lies around it was.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    /// Where it starts, in bytes from the start of the file.
    pub offset: u64,
    /// The CPU whose events are missing, if it is only one.
    pub cpu: Option<u32>,
    /// The time of the last good event on that CPU.
    pub after: Option<i64>,
    /// What is wrong, as a clause in lower case.
    pub what: String,
}

impl Damage {
    pub(crate) fn in_headers(offset: u64, what: impl Into<String>) -> Damage {
        Damage { offset, cpu: None, after: None, what: what.into() }
    }
}
