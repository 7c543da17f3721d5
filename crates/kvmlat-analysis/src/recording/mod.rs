//! Finding the files of one recording, and telling the host's from the guests'.
//!
//! File names prove nothing, so files are paired by trace id: the host's GUEST option names each
//! guest's id.

mod archive;
mod directory;
mod first;
mod guests;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use kvmlat_model::finding::Unusable;
use tracedat::{ErrorKind, Opened, Stream, TraceFile};

use archive::Archived;
pub(crate) use directory::host_beside;
pub use directory::{WATCH_FILE, member_paths};
use directory::{directory_of, open_main_trace, places, usual_trace};
pub(crate) use first::first_event;
pub use guests::MissingGuest;

use kvmlat_host::manifest::Manifest;

use crate::error::Error;

/// A host's trace, its guests' traces, or both.
pub struct Recording {
    host: Option<Arc<TraceFile>>,
    guests: Vec<Arc<TraceFile>>,
    manifest: Option<Manifest>,
    missing_guests: Vec<MissingGuest>,
    /// Files of the recording that hold no event.
    pub(crate) empty: Vec<PathBuf>,
    /// Whether the user has named a directory or an archive, and so expects all that was recorded.
    pub(crate) is_meant_whole: bool,
}

impl Recording {
    /// Opens trace files, or a recording's directory or tar archive. A host's file brings in the guest files and the
    /// manifest that lie beside it, or beside its target if it is a link. Any of them may be compressed.
    pub fn open(paths: &[PathBuf]) -> Result<Self, Error> {
        let mut files = Vec::new();
        let mut archived = Archived::default();
        let mut is_meant_whole = false;
        for path in paths {
            if path.is_dir() {
                files.push(open_main_trace(path)?);
                is_meant_whole = true;
                continue;
            }
            match open_file(path)? {
                Opened::Traces(traces) => files.extend(traces),
                Opened::Archive(archive) => {
                    files.extend(archived.take(path, archive)?);
                    is_meant_whole = true;
                }
            }
        }
        let mut recording = Self {
            host: None,
            guests: Vec::new(),
            manifest: None,
            missing_guests: Vec::new(),
            empty: Vec::new(),
            is_meant_whole,
        };
        if let Some(host) = files.iter().find(|file| !file.meta().guests.is_empty()) {
            let (found, missing) = find_guests(host, &files, &archived)?;
            recording.missing_guests = missing;
            files.extend(found);
        }
        let guest_ids: Vec<_> = files.iter().flat_map(|file| &file.meta().guests).map(|guest| guest.trace_id).collect();
        let mut damage = None;
        for file in files {
            let (first, damaged) = first_event(Stream::new(&file));
            if first.is_none() {
                damage = damage.or(damaged);
                recording.empty.push(file.path().into());
            } else if !is_host(&file, &guest_ids) {
                recording.add_guest(file)?;
            } else if let Some(host) = &recording.host {
                let cause = format!(
                    "it is a host's trace, and so is {}; report on one at a time, or use `kvmlat diff`",
                    host.path().display()
                );
                return Err(Error::recording(file.path(), cause));
            } else {
                recording.host = Some(Arc::new(file));
            }
        }
        if recording.files().next().is_none() {
            let cause = match damage {
                Some(damage) => format!("no event can be read: {damage}; record again"),
                None => "the trace holds no events, so its recording failed silently; `kvmlat record` checks for the usual reasons".into(),
            };
            return Err(Error::recording(recording.empty.first().cloned().unwrap_or_default(), cause));
        }
        recording.manifest = recording.host().map(|host| manifest_of(host, &archived.manifests)).transpose()?.flatten();
        recording.note_unrecorded_guest();
        Ok(recording)
    }

    /// When the agent fails, `kvmlat record` keeps the host's file, and only the manifest names the guest.
    fn note_unrecorded_guest(&mut self) {
        let Some(manifest) = &self.manifest else { return };
        if manifest.command.iter().any(|argument| argument == "--host-only") {
            return;
        }
        let has_no_guest = self.guests.is_empty() && self.missing_guests.is_empty();
        let is_one_of_several = !manifest.further_guests.is_empty();
        for guest in manifest.guests() {
            if has_no_guest || (is_one_of_several && guest.file.is_none()) {
                let why = if guest.file.is_some() { Unusable::Absent } else { Unusable::NotRecorded };
                self.missing_guests.push(MissingGuest { name: guest.name.clone(), why });
            }
        }
    }

    fn add_guest(&mut self, file: TraceFile) -> Result<(), Error> {
        let id = file.meta().trace_id;
        if let Some(twin) = self.guests.iter().find(|guest| id.is_some() && guest.meta().trace_id == id) {
            let cause = format!("it is the same trace as {}; name each trace once", twin.path().display());
            return Err(Error::recording(file.path(), cause));
        }
        self.guests.push(Arc::new(file));
        Ok(())
    }

    /// The host's trace.
    pub fn host(&self) -> Option<&TraceFile> {
        self.host.as_deref()
    }

    /// The guests' traces. A trace without KVM events counts as a guest's.
    pub fn guests(&self) -> &[Arc<TraceFile>] {
        &self.guests
    }

    /// What `kvmlat record` wrote beside these very traces.
    pub fn manifest(&self) -> Option<&Manifest> {
        self.manifest.as_ref()
    }

    /// The guests that the host's file or the manifest names, and that have no usable trace.
    /// A guest that was left out with `--host-only` is not missing.
    pub fn missing_guests(&self) -> &[MissingGuest] {
        &self.missing_guests
    }

    /// Every trace that was opened, also those that turned out to be of no use.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        let unusable = self.missing_guests.iter().filter_map(|guest| guest.why.path());
        self.files().map(TraceFile::path).chain(self.empty.iter().map(PathBuf::as_path)).chain(unusable)
    }

    /// The host's file, then the guests'.
    pub(crate) fn files(&self) -> impl Iterator<Item = &TraceFile> {
        self.shared_files().map(Arc::as_ref)
    }

    /// The same, in the form that an engine can keep.
    pub(crate) fn shared_files(&self) -> impl Iterator<Item = &Arc<TraceFile>> {
        self.host.iter().chain(&self.guests)
    }
}

fn is_host(file: &TraceFile, guest_ids: &[u64]) -> bool {
    let meta = file.meta();
    if meta.trace_id.is_some_and(|id| guest_ids.contains(&id)) {
        return false;
    }
    // A guest that recorded all events has KVM's formats too, so only the events themselves tell.
    let kvm: Vec<_> = ["kvm_entry", "kvm_exit"]
        .iter()
        .filter_map(|event| file.formats().find("kvm", event))
        .map(|format| format.id)
        .collect();
    !meta.guests.is_empty()
        || (!kvm.is_empty() && first_event(Stream { wanted: Some(kvm), ..Stream::new(file) }).0.is_some())
}

/// The manifest that was written along with `host`.
fn manifest_of(host: &TraceFile, archived: &[Manifest]) -> Result<Option<Manifest>, Error> {
    let Some(id) = host.meta().trace_id else { return Ok(None) };
    if let Some(manifest) = archived.iter().find(|manifest| manifest.host_trace_id == Some(id)) {
        return Ok(Some(manifest.clone()));
    }
    // The member of an archive has no directory to look in.
    if !directory_of(host.path()).is_dir() {
        return Ok(None);
    }
    for place in places(host.path()) {
        let manifest = Manifest::load(directory_of(&place))?;
        if manifest.as_ref().is_some_and(|manifest| manifest.host_trace_id == Some(id)) {
            return Ok(manifest);
        }
    }
    Ok(None)
}

/// For each guest that `host` lists and that is not among the `named` files, its trace or why it has none.
fn find_guests(
    host: &TraceFile,
    named: &[TraceFile],
    archived: &Archived,
) -> Result<(Vec<TraceFile>, Vec<MissingGuest>), Error> {
    let manifest = manifest_of(host, &archived.manifests)?;
    let listed = &host.meta().guests;

    let is_listed = |file: &TraceFile| listed.iter().any(|guest| Some(guest.trace_id) == file.meta().trace_id);
    // The user gave these in place of the guests' own files.
    let mut substitutes = named.iter().filter(|file| file.meta().guests.is_empty() && !is_listed(file));

    let mut found: Vec<TraceFile> = Vec::new();
    let mut missing = Vec::new();
    for guest in listed {
        let own = named.iter().chain(&found).find(|file| file.meta().trace_id == Some(guest.trace_id));
        let outcome = if let Some(file) = own {
            guests::check_has_events(file)
        } else if let Some(file) = substitutes.next() {
            match guests::may_be_any_guest(file, host) {
                true => guests::check_has_events(file),
                false => Err(Unusable::AnotherRun(file.path().into())),
            }
        } else if let Some(why) = archived.fault_of(host, guest) {
            Err(why)
        } else {
            let recorded = manifest.iter().flat_map(Manifest::guests).find(|own| own.name == guest.name);
            let recorded_name = recorded.and_then(|own| own.file.as_deref());
            guests::find(host, guest, recorded_name).map(|file| found.push(file))
        };
        missing.extend(outcome.err().map(|why| MissingGuest { name: guest.name.clone(), why }));
    }
    Ok((found, missing))
}

/// The traces in a file. The other files of a recording's directory get a hint of their own.
fn open_file(path: &Path) -> Result<Opened, Error> {
    Opened::of(path, &archive::COMPANIONS).map_err(|error| {
        if error.kind() == ErrorKind::NotATrace && path.is_file() && usual_trace(directory_of(path)).is_some() {
            let cause = "it is not a trace; for the recording beside it, name the directory, and for a latency log or a JSON report, use `kvmlat compare`";
            Error::recording(path, cause)
        } else {
            error.into()
        }
    })
}
