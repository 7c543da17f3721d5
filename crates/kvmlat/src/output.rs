//! Where results go: stdout, or a file that appears whole or not at all.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

/// The `-o` and `--force` flags of a command that prints by default.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct OutputArgs {
    /// Write to FILE instead of stdout
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Replace the output if it exists
    #[arg(long)]
    pub force: bool,
}

impl OutputArgs {
    /// Fails now, before any long work, if the output could not be written later.
    pub fn check(&self) -> Result<()> {
        self.output.as_deref().map_or(Ok(()), |path| check_free(path, self.force))
    }

    /// Writes finished text. Styles survive only on a terminal that wants colour.
    pub fn write(&self, text: &str) -> Result<()> {
        match &self.output {
            Some(path) => {
                write_file(path, self.force, |file| Ok(write!(file, "{}", anstream::adapter::strip_str(text))?))
            }
            None => print(text),
        }
    }
}

/// Prints finished text. A closed pipe is no error, so that a gate's status outlives `| head`.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = anstream::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to stdout"),
    }
}

/// Whether `error` only says that the reader of our output has gone.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<ClosedPipe>().is_some()
}

/// Stdout was closed while a command streamed to it.
#[derive(Debug)]
struct ClosedPipe;

impl std::fmt::Display for ClosedPipe {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("stdout was closed")
    }
}

/// Streams unstyled output that is too long to hold in memory to stdout.
#[cfg_attr(not(feature = "polars"), allow(dead_code, reason = "`query` needs the feature"))]
pub fn stream(write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut stdout = BufWriter::new(io::stdout().lock());
    write(&mut stdout).and_then(|()| Ok(stdout.flush()?)).map_err(|error| {
        let closed = error
            .chain()
            .filter_map(|cause| cause.downcast_ref::<io::Error>())
            .any(|cause| cause.kind() == io::ErrorKind::BrokenPipe);
        if closed { error.context(ClosedPipe) } else { error }
    })
}

/// Fails if writing `path` would replace something unasked, or if its directory is missing.
pub fn check_free(path: &Path, force: bool) -> Result<()> {
    if path.is_dir() {
        bail!("{} is a directory; name a file in it", path.display());
    }
    if !force && !is_stream(path) && path.symlink_metadata().is_ok() {
        bail!("{} exists; choose another name, or pass --force to replace it", path.display());
    }
    if !directory_of(path).is_dir() {
        bail!("cannot write {}: its directory does not exist; create it first", path.display());
    }
    Ok(())
}

/// Creates `path` with what `write` produces. Until that has succeeded the data has no name, so a
/// full disk or a signal leaves neither a partial file nor a damaged older one.
pub fn write_file(path: &Path, force: bool, write: impl FnOnce(&mut BufWriter<fs::File>) -> Result<()>) -> Result<()> {
    check_free(path, force)?;
    let fill = |file: fs::File| -> Result<()> {
        let mut writer = BufWriter::new(file);
        write(&mut writer)?;
        Ok(writer.flush()?)
    };
    let result = if is_stream(path) {
        fs::File::options().append(true).open(path).map_err(Into::into).and_then(fill)
    } else {
        replace(path, force, fill)
    };
    result.with_context(|| format!("cannot write {}", path.display()))
}

fn replace(path: &Path, force: bool, fill: impl FnOnce(fs::File) -> Result<()>) -> Result<()> {
    use rustix::fs::{AtFlags, CWD, Mode, OFlags};
    use std::os::fd::AsRawFd;

    let directory = directory_of(path);
    let mut names = tempfile::Builder::new();
    names.prefix(".kvmlat-").permissions(fs::Permissions::from_mode(0o666));
    let unnamed = rustix::fs::open(directory, OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC, Mode::from(0o666));
    let staged = match unnamed {
        Ok(fd) if Path::new("/proc/self/fd").is_dir() => {
            let file = fs::File::from(fd);
            fill(file.try_clone()?)?;
            file.sync_all()?;
            let source = format!("/proc/self/fd/{}", file.as_raw_fd());
            let link = |name: &Path| Ok(rustix::fs::linkat(CWD, &source, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
            names.make_in(directory, link)?.into_temp_path()
        }
        // Some file systems, such as 9p and NFS, have no unnamed files.
        _ => {
            let file = names.tempfile_in(directory)?;
            fill(file.reopen()?)?;
            file.as_file().sync_all()?;
            file.into_temp_path()
        }
    };
    give_to_caller(&staged);
    if force { staged.persist(path) } else { staged.persist_noclobber(path) }.map_err(|error| error.error.into())
}

/// Creates `path` and its missing parents, for the user who called sudo.
pub fn create_dir(path: &Path) -> Result<()> {
    let missing: Vec<_> = path.ancestors().take_while(|dir| !dir.as_os_str().is_empty() && !dir.exists()).collect();
    fs::create_dir_all(path).with_context(|| format!("cannot create the directory {}", path.display()))?;
    missing.into_iter().for_each(give_to_caller);
    Ok(())
}

/// The user and group that called sudo, when we run as root under it.
pub fn sudo_caller() -> Option<(u32, u32)> {
    let id = |name| std::env::var(name).ok()?.parse().ok();
    rustix::process::geteuid().is_root().then(|| id("SUDO_UID").zip(id("SUDO_GID")))?
}

/// Under sudo, hands `path` to the caller. A file system without owners is no reason to fail.
pub fn give_to_caller(path: &Path) {
    if let Some((uid, gid)) = sudo_caller() {
        let _ = lchown(path, Some(uid), Some(gid));
    }
}

/// Devices and pipes, such as `/dev/stdout`, are written in place and never replaced.
fn is_stream(path: &Path) -> bool {
    path == Path::new("/dev/stdout") || fs::metadata(path).is_ok_and(|meta| !meta.is_file() && !meta.is_dir())
}

fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_existing_file_is_replaced_only_when_forced_and_only_by_a_whole_one() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("report");
        write_file(&path, false, |file| Ok(file.write_all(b"good")?)).unwrap();

        let refused = write_file(&path, false, |_| Ok(())).unwrap_err();
        assert!(refused.to_string().contains("--force"));
        let failed = write_file(&path, true, |file| {
            file.write_all(b"half")?;
            bail!("disk full")
        });
        assert!(failed.is_err());
        assert_eq!(fs::read(&path).unwrap(), b"good");
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);

        write_file(&path, true, |file| Ok(file.write_all(b"new")?)).unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"new");
    }
}
