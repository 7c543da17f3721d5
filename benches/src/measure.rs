//! Runs a command, and measures its wall time and peak memory.

use std::io;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

#[derive(Clone, Copy, Debug)]
pub struct Cost {
    pub seconds: f64,
    /// The largest resident set, in millions of bytes.
    pub megabytes: f64,
}

impl Cost {
    /// The shorter time, since other work on the machine only ever adds to it, and the larger memory.
    pub fn combine(self, other: Cost) -> Cost {
        Cost { seconds: self.seconds.min(other.seconds), megabytes: self.megabytes.max(other.megabytes) }
    }
}

/// The kernel counts the parent's memory at the time of the exec as the child's, so the caller has to stay small.
#[allow(unsafe_code)]
pub fn run(command: &mut Command) -> Result<Cost> {
    let start = Instant::now();
    let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(|child| child.id());
    let pid = child.with_context(|| format!("cannot start {command:?}"))? as libc::pid_t;
    let mut status = 0;
    // SAFETY: `rusage` is plain integers, for which zero is valid, and both pointers are to live locals.
    let (waited, usage) = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::wait4(pid, &mut status, 0, &mut usage), usage)
    };
    let seconds = start.elapsed().as_secs_f64();
    ensure!(waited == pid, "cannot wait for {command:?}: {}", io::Error::last_os_error());
    ensure!(status == 0, "{command:?} failed; run it by hand to see why");
    Ok(Cost { seconds, megabytes: usage.ru_maxrss as f64 * 1024.0 / 1e6 })
}
