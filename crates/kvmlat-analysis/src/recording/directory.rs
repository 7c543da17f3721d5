//! Where the files of a recording lie, and what they are called.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use kvmlat_host::manifest::{self, Manifest};
use tracedat::{TraceFile, packed};

use crate::error::Error;

/// The name that trace-cmd and `kvmlat record` give to the host's file.
pub(super) const USUAL_NAME: &str = "trace.dat";
/// The file that makes a directory a run of `kvmlat watch`. The traces in such a directory are only excerpts.
pub const WATCH_FILE: &str = "watch.json";

pub(super) fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The places where the rest of a recording may lie: beside `path`, and beside its target if it is a link.
pub(super) fn places(path: &Path) -> Vec<PathBuf> {
    let mut places = vec![path.to_owned()];
    if path.is_symlink() {
        places.extend(path.canonicalize());
    }
    places
}

/// The directory's `trace.dat`, compressed or not.
pub(super) fn usual_trace(directory: &Path) -> Option<PathBuf> {
    packed::names(&directory.join(USUAL_NAME)).find(|path| path.exists())
}

/// The path that trace-cmd gives to a guest's file: `trace-NAME.dat` beside `trace.dat`.
pub(super) fn usual_guest_path(host: &Path, guest_name: &str) -> PathBuf {
    let host_name = packed::original_name(host);
    let mut name = OsString::from(Path::new(&host_name).file_stem().unwrap_or_default());
    name.push(format!("-{}.dat", guest_name.replace('/', "_")));
    host.with_file_name(name)
}

/// The regular files of a directory that may be traces, in order of name.
pub(super) fn traces_in(directory: &Path) -> std::io::Result<Vec<PathBuf>> {
    let names = fs::read_dir(directory)?.flatten().map(|entry| entry.file_name());
    let mut paths: Vec<_> =
        names.filter(|name| name.to_string_lossy().contains(".dat")).map(|name| directory.join(name)).collect();
    paths.retain(|path| path.is_file());
    paths.sort();
    Ok(paths)
}

/// The files that make up the recording which `path` is, or is a file of, as far as names and the
/// manifest tell. No trace is opened, and some of the paths may not exist.
pub fn member_paths(path: &Path) -> Vec<PathBuf> {
    if path.is_dir() {
        return members_in(path);
    }
    let with_path = |place: PathBuf| {
        let members = members_in(directory_of(&place));
        members.iter().any(|member| member.file_name() == place.file_name()).then_some(members)
    };
    places(path).into_iter().filter_map(with_path).flatten().collect()
}

fn members_in(directory: &Path) -> Vec<PathBuf> {
    let mut names = vec![USUAL_NAME.to_owned(), manifest::FILE_NAME.to_owned()];
    if let Ok(Some(manifest)) = Manifest::load(directory) {
        names.extend(manifest.guests().filter_map(|guest| guest.file.clone()));
        names.push(manifest.host_file);
    }
    names.iter().flat_map(|name| packed::names(&directory.join(name))).collect()
}

/// The host's trace that a guest's clock is shifted to, if it lies in the same directory.
pub(crate) fn host_beside(guest: &TraceFile) -> Option<PathBuf> {
    let id = guest.meta().time_shift.as_ref()?.peer_id;
    let neighbours = places(guest.path()).into_iter().flat_map(|place| traces_in(directory_of(&place)));
    neighbours.flatten().find(|path| TraceFile::peek_id(path) == Some(id))
}

/// The first few recordings in the subdirectories of `directory`.
fn recordings_in(directory: &Path) -> Vec<String> {
    let paths = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut found: Vec<_> = paths.filter(|path| usual_trace(path).is_some()).collect();
    found.sort();
    found.iter().take(3).map(|path| path.display().to_string()).collect()
}

/// The main trace of a directory: `trace.dat`, else its only trace, else its only one with guests.
pub(super) fn open_main_trace(directory: &Path) -> Result<TraceFile, Error> {
    if let Some(usual) = usual_trace(directory) {
        return Ok(TraceFile::open(&usual)?);
    }
    let paths =
        traces_in(directory).map_err(|error| Error::recording(directory, format!("cannot list it: {error}")))?;
    if let [only] = paths.as_slice() {
        return Ok(TraceFile::open(only)?);
    }
    let mut hosts =
        paths.iter().filter_map(|path| TraceFile::open(path).ok()).filter(|file| !file.meta().guests.is_empty());
    match (hosts.next(), hosts.next()) {
        (Some(host), None) => Ok(host),
        _ if paths.is_empty() && !recordings_in(&directory.join("spikes")).is_empty() => Err(Error::recording(
            directory,
            format!(
                "this run of `kvmlat watch` has lost its {WATCH_FILE}; copy it again, or name a directory in spikes/"
            ),
        )),
        _ if paths.is_empty() => {
            let remedy = match recordings_in(directory).join(" or ") {
                inside if inside.is_empty() => "name a trace, or record one with `kvmlat record`".into(),
                inside => format!("name a recording inside it, such as {inside}"),
            };
            Err(Error::recording(directory, format!("the directory holds no .dat file; {remedy}")))
        }
        _ => Err(Error::recording(
            directory,
            "the directory holds several traces and no trace.dat; name the one to read",
        )),
    }
}
