//! The files that this command reads. No output may replace or change one, whatever the flags.
//!
//! Files are compared by device and inode, so links and other spellings of a path make no difference.
//! A command has nothing to remember: every path on its command line is protected unless its flag is
//! in [`OUTPUT_ARGS`], and [`crate::output`] asks [`check`] before it writes anything.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Result, ensure};
use clap::ArgMatches;

/// The arguments that name something to write.
const OUTPUT_ARGS: [&str; 3] = ["output", "plot", "samples"];
/// The argument that names a copy of a host's files.
const ROOT_ARG: &str = "root";
/// The directories of such a copy from which settings are read.
const SYSTEM_DIRECTORIES: [&str; 7] = ["proc", "sys", "dev", "etc", "boot", "lib", "usr/lib"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    /// A terminal or a socket has none, since it is normal to read and write the same one.
    fn of(meta: &Metadata) -> Option<Self> {
        let is_two_way = meta.file_type().is_char_device() || meta.file_type().is_socket();
        (!is_two_way).then(|| Self { device: meta.dev(), inode: meta.ino() })
    }

    fn at(path: &Path) -> Option<Self> {
        Self::of(&fs::metadata(path).ok()?)
    }

    fn of_descriptor(descriptor: impl AsFd) -> Option<Self> {
        Self::of(&File::from(descriptor.as_fd().try_clone_to_owned().ok()?).metadata().ok()?)
    }
}

struct Protected {
    files: Vec<FileId>,
    /// Directories in which every existing file is protected, at any depth.
    trees: Vec<FileId>,
}

static PROTECTED: Mutex<Protected> = Mutex::new(Protected { files: Vec::new(), trees: Vec::new() });

fn protected() -> MutexGuard<'static, Protected> {
    PROTECTED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Protects every path on the command line that is not an output.
pub fn add_arguments(matches: &ArgMatches) {
    for id in matches.ids().map(clap::Id::as_str).filter(|id| !OUTPUT_ARGS.contains(id)) {
        let Ok(Some(paths)) = matches.try_get_many::<PathBuf>(id) else { continue };
        for path in paths {
            add(path);
            if id == ROOT_ARG {
                protected().trees.extend(SYSTEM_DIRECTORIES.iter().filter_map(|name| FileId::at(&path.join(name))));
            }
        }
    }
    if let Some((_, command)) = matches.subcommand() {
        add_arguments(command);
    }
}

/// Protects an input, and the rest of the recording that it belongs to. `-` is stdin.
pub fn add(path: &Path) {
    if path == Path::new("-") {
        protected().files.extend(FileId::of_descriptor(io::stdin()));
        return;
    }
    let members = kvmlat_analysis::recording::member_paths(path);
    protected().files.extend(members.iter().map(PathBuf::as_path).chain([path]).filter_map(FileId::at));
}

/// Fails if writing to `path` would replace or change an input.
pub fn check(path: &Path) -> Result<()> {
    let protected = protected();
    let is_input = FileId::at(path).is_some_and(|file| protected.files.contains(&file));
    let is_in_tree = path.is_file()
        && path.canonicalize().is_ok_and(|real| {
            real.ancestors().filter_map(FileId::at).any(|directory| protected.trees.contains(&directory))
        });
    ensure!(
        path.is_dir() || !(is_input || is_in_tree),
        "{} is an input of this command, or a file of the same recording; choose another place for the output",
        path.display()
    );
    Ok(())
}

/// Fails if the shell has pointed stdout at an input.
pub fn check_stdout() -> Result<()> {
    let is_input = FileId::of_descriptor(io::stdout()).is_some_and(|file| protected().files.contains(&file));
    ensure!(!is_input, "stdout goes to an input of this command; redirect it to another file");
    Ok(())
}
