//! The traces in a tar archive.
//!
//! Nothing is unpacked under its own name. Each trace goes into an unnamed temporary file, so a hostile name reaches no
//! directory, and nothing is left behind however the command ends.

use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use crate::error::{Error, ErrorKind, Fault};
use crate::file::TraceFile;
use crate::input::{Content, Input};
use crate::{packed, text, traces};

/// Each trace holds a file open.
const MOST_MEMBERS: usize = 256;
const LARGEST_COMPANION: u64 = 64 << 20;
/// An archive ends with two blocks of zeros, of which the `tar` crate reads the first.
const BLOCK_BYTES: u64 = 512;

/// What an archive holds. Each member's path is that of the archive, followed by its own.
#[derive(Debug, Default)]
pub struct Archive {
    /// The files of trace-cmd and perf. Only if there are none, the text traces.
    pub traces: Vec<TraceFile>,
    /// Why each other member that is, or is named like, a binary trace cannot be read.
    pub unreadable: Vec<Error>,
    /// The path and the text of each file that has a name which the caller asked for.
    pub companions: Vec<(PathBuf, String)>,
}

impl Archive {
    pub(crate) fn read(path: &Path, input: Input, companions: &[&str]) -> Result<Self, Fault> {
        let mut archive = Self::default();
        let mut tar = tar::Archive::new(input);
        for entry in tar.entries().map_err(damaged)? {
            let entry = entry.map_err(damaged)?;
            let kind = entry.header().entry_type();
            if !kind.is_file() && !kind.is_gnu_sparse() {
                continue;
            }
            let mut member = path.to_owned();
            member.extend(
                entry.path().map_err(damaged)?.components().filter(|part| matches!(part, Component::Normal(_))),
            );
            archive.add(&member, entry, companions).map_err(|fault| {
                let name = member.strip_prefix(path).unwrap_or(&member).display();
                Fault { cause: format!("its member {name}: {}", fault.cause), ..fault }
            })?;
            if archive.traces.len() + archive.unreadable.len() + archive.companions.len() > MOST_MEMBERS {
                let cause = format!("the archive holds more than {MOST_MEMBERS} traces and manifests");
                return Err(Fault::new(ErrorKind::Limit, cause, "Unpack it, and name one recording or run"));
            }
        }
        // A member that is lost could be the manifest, which alone tells of a recording that failed.
        if io::copy(&mut tar.into_inner(), &mut io::sink()).map_err(damaged)? < BLOCK_BYTES {
            return Err(Fault::corrupt("the archive is cut off"));
        }
        if archive.traces.iter().any(|trace| trace.meta().text.is_none()) {
            archive.traces.retain(|trace| trace.meta().text.is_none());
        }
        Ok(archive)
    }

    fn add(&mut self, member: &Path, bytes: impl Read, companions: &[&str]) -> Result<(), Fault> {
        let input = Input::unpack(bytes)?;
        let name = packed::original_name(member).to_string_lossy().into_owned();
        if companions.contains(&name.as_str()) {
            let text = input.into_text(LARGEST_COMPANION)?.ok_or_else(|| Fault::corrupt("it is too large"))?;
            self.companions.push((member.into(), text));
            return Ok(());
        }
        let is_trace = match input.content() {
            Content::TraceDat | Content::PerfData => true,
            Content::Text => self.traces.iter().all(|trace| trace.meta().text.is_some()) && is_printed_trace(&input),
            _ => name == "perf.data" || (name.starts_with("trace") && name.ends_with(".dat")),
        };
        if !is_trace {
            return Ok(());
        }
        // Of two members with one name, tar itself keeps the later.
        self.traces.retain(|earlier| earlier.path() != member);
        self.unreadable.retain(|earlier| earlier.path() != member);
        match traces::of_input(member, input) {
            Ok(traces) => self.traces.extend(traces),
            Err(fault) if fault.kind == ErrorKind::Io => return Err(fault),
            Err(fault) => self.unreadable.push(fault.in_file(member)),
        }
        Ok(())
    }
}

/// A saved report can quote events, and is no trace.
fn is_printed_trace(input: &Input) -> bool {
    !input.head().trim_ascii_start().starts_with(b"{") && text::is_text_trace(input.head())
}

fn damaged(error: io::Error) -> Fault {
    Fault::corrupt(format!("the archive is cut off or damaged ({error})"))
}
