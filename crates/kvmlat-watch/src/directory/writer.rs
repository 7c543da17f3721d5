//! Writes a run so that it is whole at every moment, also when the disk fills.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::format::{Choices, KeptSpike, RUN_FILE, RunFile, SPIKE_FILE, SPIKES_DIR, VERSION};
use crate::status::SpikeNotice;

/// The least disk space that a run can be kept in.
pub const LEAST_KEEP: u64 = 2 << 20;
/// What is expected of the run's file, unless it has been larger.
const USUAL_RUN_BYTES: u64 = 256 << 10;
const BLOCK: u64 = 4_096;
/// The next version of the run's file. It stays between two writes and holds its space, for when the disk is full.
const NEXT_RUN_FILE: &str = ".next";
/// A spike that is being written or removed.
const PARTIAL_SPIKE: &str = ".partial";

/// Fails unless `dir` is new or empty.
pub fn check_free(dir: &Path) -> Result<()> {
    let is_free =
        dir.symlink_metadata().is_err() || fs::read_dir(dir).is_ok_and(|mut entries| entries.next().is_none());
    ensure!(is_free, "{} exists, and a run needs a directory of its own; name a new one with -o", dir.display());
    Ok(())
}

/// The disk space that a spike with these files takes.
pub fn space_for(files: &[(String, Vec<u8>)]) -> u64 {
    BLOCK + files.iter().map(|(_, bytes)| (bytes.len() as u64).next_multiple_of(BLOCK)).sum::<u64>()
}

pub struct Writer {
    dir: PathBuf,
    keep: u64,
    choices: Choices,
    /// The most that the run's file is expected to take.
    run_bytes: u64,
}

impl Writer {
    /// Takes over the empty directory `dir`, to fill at most `keep` bytes.
    pub fn new(dir: &Path, keep: u64, choices: Choices) -> io::Result<Self> {
        let writer = Self { dir: dir.into(), keep, choices, run_bytes: USUAL_RUN_BYTES };
        writer.create_dir(&dir.join(SPIKES_DIR))?;
        Ok(writer)
    }

    /// The bytes that the spikes may take, beside two versions of the run's file and what those may grow by.
    pub fn room(&self) -> u64 {
        self.keep.saturating_sub(3 * self.run_bytes)
    }

    pub fn save(&mut self, run: &RunFile) -> io::Result<()> {
        let json = serde_json::to_vec(run)?;
        self.run_bytes = self.run_bytes.max(json.len() as u64);
        let next = self.dir.join(NEXT_RUN_FILE);
        self.write(&next, &json)?;
        fs::rename(&next, self.dir.join(RUN_FILE))?;
        File::open(&self.dir)?.sync_all()?;
        if run.stopped_by.is_none() {
            // The version before has just freed about as much. Without this, the next write merely needs free space.
            let reserved = (json.len() + json.len() / 4) as u64;
            if let Ok(file) = File::create_new(&next) {
                let _ = rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, reserved);
            }
        }
        Ok(())
    }

    /// Removes what it has written, if that is no spike yet.
    pub fn discard(&self) {
        for name in [RUN_FILE, NEXT_RUN_FILE] {
            let _ = fs::remove_file(self.dir.join(name));
        }
        let _ = fs::remove_dir(self.dir.join(SPIKES_DIR));
    }

    /// The name and the bytes of the file that says which spike a recording was saved for.
    pub fn spike_file(&self, notice: &SpikeNotice) -> io::Result<(String, Vec<u8>)> {
        let kept = KeptSpike { version: VERSION, choices: self.choices.clone(), notice: notice.clone() };
        Ok((SPIKE_FILE.into(), serde_json::to_vec_pretty(&kept)?))
    }

    pub fn add_spike(&self, name: &str, files: &[(String, Vec<u8>)]) -> io::Result<PathBuf> {
        let partial = self.dir.join(PARTIAL_SPIKE);
        let path = self.dir.join(SPIKES_DIR).join(name);
        let write = || {
            self.create_dir(&partial)?;
            for (name, bytes) in files {
                self.write(&partial.join(name), bytes)?;
            }
            File::open(&partial)?.sync_all()?;
            fs::rename(&partial, &path)
        };
        write().inspect_err(|_| drop(fs::remove_dir_all(&partial)))?;
        Ok(path)
    }

    /// The user may have moved the spike away already. If they have put a file into its directory, all of that stays.
    pub fn remove_spike(&self, name: &str, own_files: &[String]) {
        let (path, partial) = (self.dir.join(SPIKES_DIR).join(name), self.dir.join(PARTIAL_SPIKE));
        let is_ours = |entry: fs::DirEntry| own_files.iter().any(|own| entry.file_name() == own.as_str());
        let mut entries = fs::read_dir(&path).into_iter().flatten().flatten();
        if entries.all(is_ours) && fs::rename(path, &partial).is_ok() {
            let _ = fs::remove_dir_all(partial);
        }
    }

    /// Writes over what the file holds, so that it needs no new space for that much.
    fn write(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        use rustix::fs::{Mode, OFlags, open};
        // The directory may be another user's, who must not lead root to write elsewhere.
        let mut file = File::from(open(
            path,
            OFlags::WRONLY | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC,
            Mode::from(0o666),
        )?);
        file.write_all(bytes)?;
        file.set_len(bytes.len() as u64)?;
        self.hand_over(path);
        file.sync_all()
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)?;
        self.hand_over(path);
        Ok(())
    }

    /// Gives `path` to the directory's owner, who under sudo is the caller. A file system without owners is no failure.
    fn hand_over(&self, path: &Path) {
        if let Ok(dir) = self.dir.metadata() {
            let _ = lchown(path, Some(dir.uid()), Some(dir.gid()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spike_that_holds_a_file_of_the_user_is_not_removed() {
        let dir = tempfile::tempdir().unwrap();
        let writer = Writer::new(dir.path(), LEAST_KEEP, Choices::of(&Default::default())).unwrap();
        let names = ["trace.dat", "trace-rt.dat", SPIKE_FILE].map(String::from);
        let files = names.clone().map(|name| (name, vec![0]));
        let [plain, noted] = ["plain", "noted"].map(|name| writer.add_spike(name, &files).unwrap());
        fs::write(noted.join("trace-filtered.dat"), "look at this").unwrap();
        writer.remove_spike("plain", &names);
        writer.remove_spike("noted", &names);
        assert_eq!((plain.exists(), fs::read_dir(noted).unwrap().count()), (false, 4));
    }
}
