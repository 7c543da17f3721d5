//! The recording in a tar archive. It is chosen among the members as it would be among the files of a directory.

use std::path::{Path, PathBuf};

use kvmlat_host::manifest::{self, Manifest};
use kvmlat_model::finding::Unusable;
use tracedat::{Archive, Guest, TraceFile, packed};

use super::directory::{USUAL_NAME, WATCH_FILE, directory_of, usual_guest_path};
use crate::error::Error;

/// The members that are read beside the traces.
pub(super) const COMPANIONS: [&str; 2] = [manifest::FILE_NAME, WATCH_FILE];

/// What lies beside the traces that were taken from archives.
#[derive(Default)]
pub(super) struct Archived {
    pub manifests: Vec<Manifest>,
    unreadable: Vec<tracedat::Error>,
}

/// A member that is a trace, or should be one.
struct Member<'a> {
    path: &'a Path,
    has_guests: bool,
}

impl Archived {
    /// The main trace of the archive at `path`, followed by its guests' traces.
    pub fn take(&mut self, path: &Path, archive: Archive) -> Result<Vec<TraceFile>, Error> {
        let Archive { mut traces, mut unreadable, companions } = archive;
        if companions.iter().any(|(member, _)| packed::original_name(member) == WATCH_FILE) {
            let cause = "the archive holds a run of `kvmlat watch`; unpack it, and name the run's directory";
            return Err(Error::recording(path, cause));
        }
        let main_path = main_trace(path, &traces, &unreadable)?;
        if let Some(place) = unreadable.iter().position(|error| error.path() == main_path) {
            return Err(unreadable.swap_remove(place).into());
        }
        let mains = traces.iter().filter(|trace| trace.path() == main_path);
        let guest_ids: Vec<_> = mains.flat_map(|main| &main.meta().guests).map(|guest| guest.trace_id).collect();
        let is_beside = |member: &Path| member.parent() == main_path.parent();
        traces.retain(|trace| {
            let is_its_guest = trace.meta().trace_id.is_some_and(|id| guest_ids.contains(&id));
            trace.path() == main_path || (is_its_guest && is_beside(trace.path()))
        });
        traces.sort_by_key(|trace| trace.path() != main_path);
        if let Some((member, json)) = companions.iter().rfind(|(member, _)| is_beside(member)) {
            self.manifests.push(Manifest::parse(member, json)?);
        }
        self.unreadable.append(&mut unreadable);
        Ok(traces)
    }

    /// What is wrong with the member that should hold the trace of this `guest` of `host`, if there is one.
    pub fn fault_of(&self, host: &TraceFile, guest: &Guest) -> Option<Unusable> {
        let names: Vec<_> = packed::names(&usual_guest_path(host.path(), &guest.name)).collect();
        let error = self.unreadable.iter().find(|error| names.iter().any(|name| name == error.path()))?;
        Some(Unusable::Unreadable(error.path().into(), error.cause().into()))
    }
}

/// `trace.dat`, else the only trace with guests, else the only trace. Those in a directory below another trace do not count.
fn main_trace(path: &Path, traces: &[TraceFile], unreadable: &[tracedat::Error]) -> Result<PathBuf, Error> {
    let readable =
        traces.iter().map(|trace| Member { path: trace.path(), has_guests: !trace.meta().guests.is_empty() });
    let mut members: Vec<_> =
        readable.chain(unreadable.iter().map(|error| Member { path: error.path(), has_guests: false })).collect();
    let directories: Vec<_> = members.iter().map(|member| directory_of(member.path)).collect();
    members.retain(|member| !directory_of(member.path).ancestors().skip(1).any(|above| directories.contains(&above)));

    let tests: [fn(&Member<'_>) -> bool; 3] =
        [|member| packed::original_name(member.path) == USUAL_NAME, |member| member.has_guests, |_| true];
    let has_one_directory = members.iter().all(|member| member.path.parent() == members[0].path.parent());
    let passing = |test: fn(&Member<'_>) -> bool| members.iter().filter(|member| test(member)).collect::<Vec<_>>();
    let mut candidates = tests.into_iter().map(passing).find(|found| !found.is_empty()).unwrap_or_default();
    // A text report of several files is one member.
    candidates.dedup_by_key(|member| member.path);
    let name = |member: &Member<'_>| member.path.strip_prefix(path).unwrap_or(member.path).display().to_string();
    let examples = match candidates[..] {
        [] => {
            let cause =
                "the archive holds no trace; archive a recording's directory, or unpack this one and name a file of it";
            return Err(Error::recording(path, cause));
        }
        [only] if has_one_directory => return Ok(only.path.into()),
        [one] => {
            let elsewhere = members.iter().find(|member| member.path.parent() != one.path.parent());
            std::iter::once(one).chain(elsewhere).map(name).collect::<Vec<_>>()
        }
        _ => candidates.into_iter().take(3).map(name).collect(),
    };
    let examples = examples.join(" and ");
    Err(Error::recording(
        path,
        format!("the archive holds several recordings, such as {examples}; unpack it, and name one"),
    ))
}
