//! The old value of everything that has been changed.
//!
//! A value is in the file before it changes, and leaves it only once it is back. The file is under `/run`, so it ends
//! at a reboot, as the changes do.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::edit::Edit;
use crate::host::Host;

const JOURNAL: &str = "/run/kvmlat-tune.json";
const LOCK: &str = "/run/kvmlat-tune.lock";

#[derive(Debug, Default, Serialize, Deserialize)]
struct Contents {
    /// The oldest first.
    old_values: Vec<Edit>,
    /// Where interrupts fired before they were first moved. Their old CPUs alone would not bring them back, because
    /// the kernel leaves them on a CPU that is still allowed. A thread is never led back like this: whatever it
    /// started meanwhile would inherit that one CPU.
    old_places: Vec<Edit>,
    /// How many of them belong to changes that were kept on purpose.
    kept: usize,
}

/// The right to change the host, which one process has at a time.
#[derive(Debug)]
pub struct Journal {
    host: Host,
    path: PathBuf,
    contents: Contents,
    _lock: File,
}

impl Journal {
    /// Opens the journal for new changes. It fails if an earlier run was killed before it could restore its own.
    pub fn begin(host: &Host) -> Result<Self> {
        let journal = Self::open(host)?;
        ensure!(
            journal.place() == journal.contents.kept,
            "an earlier run left changes on this host; restore them with `kvmlat tune --undo`"
        );
        Ok(journal)
    }

    /// Restores all that earlier runs have changed, and gives the old values.
    pub fn undo(host: &Host) -> Result<Vec<Edit>> {
        let mut journal = Self::open(host)?;
        let old_values = journal.originals().rev().cloned().collect();
        journal.contents.kept = 0;
        journal.restore()?;
        Ok(old_values)
    }

    fn open(host: &Host) -> Result<Self> {
        let lock = File::create(host.path(LOCK)).with_context(|| format!("cannot write {LOCK}; run this as root"))?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => bail!("another `kvmlat tune` is running; wait for it, or stop it"),
            Err(TryLockError::Error(error)) => return Err(error).with_context(|| format!("cannot lock {LOCK}")),
        }
        let path = host.path(JOURNAL);
        let contents = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Contents::default()),
            read => read.map_err(anyhow::Error::from).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        let contents = contents
            .with_context(|| format!("cannot read {JOURNAL}; restore its values by hand or reboot, and delete it"))?;
        Ok(Self { host: host.clone(), path, contents, _lock: lock })
    }

    /// For each thing that has changed and is still there, the value before its first change.
    fn originals(&self) -> impl DoubleEndedIterator<Item = &Edit> {
        let all = &self.contents.old_values;
        let is_first = |&(at, old): &(usize, &Edit)| !all[..at].iter().any(|earlier| earlier.has_target_of(old));
        all.iter().enumerate().filter(is_first).map(|(_, old)| old).filter(|old| !self.host.is_gone(old))
    }

    /// The values that are in force because this run or an earlier one has changed them.
    pub fn changes(&self) -> Vec<Edit> {
        let in_force = |old: &Edit| match old {
            Edit::Service { name, runs } => Some(Edit::Service { name: name.clone(), runs: !runs }),
            _ => self.host.present(old).ok().filter(|present| present != old),
        };
        self.originals().filter_map(in_force).collect()
    }

    /// Where the next change will stand, for [`Journal::take_back`].
    pub(crate) fn place(&self) -> usize {
        self.contents.old_values.len()
    }

    /// Notes the old value, and then makes the change.
    pub fn change(&mut self, edit: &Edit) -> Result<()> {
        if self.host.is_gone(edit) {
            return Ok(());
        }
        let old = self.host.present(edit)?;
        if !self.contents.old_values.iter().any(|earlier| earlier.has_target_of(&old)) {
            self.contents.old_places.retain(|place| !place.has_target_of(&old));
            self.contents.old_places.extend(self.host.present_place(&old).filter(|place| *place != old));
        }
        self.contents.old_values.push(old.clone());
        self.save()?;
        let result = self.host.apply(edit);
        // What refuses the new value may refuse the old one too, although it still has it.
        if result.is_err() && self.host.present(edit).is_ok_and(|present| present == old) {
            self.contents.old_values.pop();
            self.save()?;
        }
        result
    }

    /// Restores what has changed since `place`, the latest first. What cannot be restored stays in the journal.
    pub(crate) fn take_back(&mut self, place: usize) -> Result<()> {
        let mut failures: Vec<(Edit, String)> = Vec::new();
        for at in (place..self.place()).rev() {
            let old = self.contents.old_values[at].clone();
            if let Err(error) = self.put_back(at) {
                failures.push((old, format!("{error:#}")));
                continue;
            }
            // A later value of the same thing must never be put back over this one.
            let mut later = self.contents.old_values.split_off(at);
            later.retain(|other| !other.has_target_of(&old));
            self.contents.old_values.append(&mut later);
            failures.retain(|(other, _)| !other.has_target_of(&old));
        }
        let failures: Vec<_> = failures.into_iter().map(|(_, failure)| failure).collect();
        self.save()?;
        ensure!(failures.is_empty(), "not all was restored: {}; `kvmlat tune --undo` tries again", failures.join("; "));
        Ok(())
    }

    fn put_back(&self, at: usize) -> Result<()> {
        let Contents { old_values, old_places, .. } = &self.contents;
        let old = &old_values[at];
        if self.host.is_gone(old) {
            return Ok(());
        }
        let is_original = !old_values[..at].iter().any(|earlier| earlier.has_target_of(old));
        // The old value counts, even if its old place cannot be had.
        if is_original
            && let Some(place) = old_places.iter().find(|place| place.has_target_of(old))
            && self.host.present_place(place).as_ref() != Some(place)
            && self.host.apply(place).is_ok()
        {
            self.host.await_place(place);
        }
        self.host.apply(old)
    }

    /// Restores all that this run has changed.
    pub fn restore(&mut self) -> Result<()> {
        self.take_back(self.contents.kept)
    }

    /// Leaves the changes in force. A later undo still restores them.
    pub fn keep(&mut self) -> Result<()> {
        self.contents.kept = self.place();
        self.save()
    }

    fn save(&self) -> Result<()> {
        let saved = if self.contents.old_values.is_empty() {
            if self.path.exists() { fs::remove_file(&self.path) } else { Ok(()) }
        } else {
            let staged = self.path.with_extension("new");
            fs::write(&staged, serde_json::to_vec_pretty(&self.contents)?).and_then(|()| fs::rename(staged, &self.path))
        };
        saved.with_context(|| format!("cannot write {JOURNAL}"))
    }
}
