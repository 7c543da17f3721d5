//! Reads and changes single values on the host. No other file of this crate touches it.

use std::fs;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use kvmlat_host::{Policy, format_cpu_list, parse_cpu_list};

use crate::edit::{Edit, Thread};

/// Fields of a thread's `stat`, numbered as in proc(5).
const STARTED: usize = 22;
const PRIORITY: usize = 40;
const POLICY: usize = 41;

/// An interrupt moves when it next fires. One that makes spikes does so soon.
const MOVING_TIME: Duration = Duration::from_secs(1);

/// This machine, or an imitation of it.
#[derive(Debug, Clone)]
pub struct Host {
    imitation: Option<PathBuf>,
}

impl Host {
    /// With a `root`, files are those under it, and programs are those in its `bin`. This machine then never changes.
    pub fn new(root: Option<&Path>) -> Self {
        Self { imitation: root.map(Into::into) }
    }

    /// Where the host's `path` is.
    pub fn path(&self, path: &str) -> PathBuf {
        self.imitation.as_ref().map_or_else(|| path.into(), |root| root.join(path.trim_start_matches('/')))
    }

    /// The thread that has this id now.
    pub fn thread(&self, pid: i32, tid: i32) -> Option<Thread> {
        let stat = self.thread_file(pid, tid, "stat")?;
        let (name, _) = stat.split_once('(')?.1.rsplit_once(')')?;
        let name = if name.starts_with("kworker/") { name.split(['-', '+']).next()? } else { name };
        Some(Thread { pid, tid, started: self.stat(pid, tid, STARTED)?, name: name.into() })
    }

    /// Whether what `edit` is about has ended or been removed, so that nothing is left to change.
    pub(crate) fn is_gone(&self, edit: &Edit) -> bool {
        match (edit, edit.thread()) {
            (Edit::File { path, .. }, _) => !self.path(path).exists(),
            (_, Some(thread)) => self.stat(thread.pid, thread.tid, STARTED) != Some(thread.started),
            _ => false,
        }
    }

    /// `edit` with the value that the host has now. It fails if that value could not be put back.
    pub(crate) fn present(&self, edit: &Edit) -> Result<Edit> {
        let mut present = edit.clone();
        match &mut present {
            Edit::File { path, value } => {
                let text = fs::read_to_string(self.path(path)).with_context(|| format!("cannot read {path}"))?;
                let marked = text.split_once('[').and_then(|(_, rest)| rest.split_once(']'));
                *value = marked.map_or(text.trim(), |(word, _)| word).into();
            }
            Edit::Affinity { thread, cpus } | Edit::LibvirtPin { thread, cpus, .. } => {
                *cpus = self.cpus(thread).with_context(|| format!("cannot read the CPUs of task {}", thread.tid))?;
            }
            Edit::Priority { thread: Thread { pid, tid, .. }, policy, priority } => {
                *policy = match self.stat(*pid, *tid, POLICY) {
                    Some(0) => Policy::Other,
                    Some(1) => Policy::Fifo,
                    Some(2) => Policy::RoundRobin,
                    _ => bail!("task {tid} has a scheduling policy that could not be restored"),
                };
                *priority = self.stat(*pid, *tid, PRIORITY).context("the task has ended")?.try_into()?;
            }
            Edit::Service { name, runs } => {
                *runs = self.run(&["systemctl".into(), "is-active".into(), name.clone()])?.status.success();
                ensure!(*runs, "{name} is not a running service of systemd, so it could not be started again");
            }
        }
        Ok(present)
    }

    /// For the CPUs of an interrupt: `edit` with only the CPUs on which that fires now.
    pub(crate) fn present_place(&self, edit: &Edit) -> Option<Edit> {
        let Edit::File { path, .. } = edit else { return None };
        let effective = format!("{}effective_affinity_list", path.strip_suffix("smp_affinity_list")?);
        let cpus = parse_cpu_list(fs::read_to_string(self.path(&effective)).ok()?.trim()).ok()?;
        (!cpus.is_empty()).then(|| Edit::File { path: path.clone(), value: format_cpu_list(&cpus) })
    }

    /// Gives the interrupt of `place` a moment to get there.
    pub(crate) fn await_place(&self, place: &Edit) {
        let deadline = Instant::now() + MOVING_TIME;
        let is_elsewhere = || self.present_place(place).is_some_and(|present| present != *place);
        while self.imitation.is_none() && is_elsewhere() && Instant::now() < deadline {
            std::thread::sleep(MOVING_TIME / 50);
        }
    }

    pub(crate) fn apply(&self, edit: &Edit) -> Result<()> {
        self.make(edit).with_context(|| format!("`{}` failed", edit.command()))
    }

    fn make(&self, edit: &Edit) -> Result<()> {
        if let Edit::File { path, value } = edit {
            let mut file = fs::File::options().write(true).truncate(true).open(self.path(path))?;
            return Ok(file.write_all(format!("{value}\n").as_bytes())?);
        }
        let output = self.run(&edit.words())?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(())
    }

    fn run(&self, words: &[String]) -> Result<Output> {
        let name = &words[0];
        let program = if self.imitation.is_some() { self.path("/bin").join(name) } else { name.into() };
        // In a group of its own, a second Ctrl-C cannot end a command that restores something.
        let output = Command::new(program).args(&words[1..]).stdin(Stdio::null()).process_group(0).output();
        output.with_context(|| format!("cannot run {name}"))
    }

    fn stat(&self, pid: i32, tid: i32, field: usize) -> Option<u64> {
        let stat = self.thread_file(pid, tid, "stat")?;
        let (_, after_name) = stat.rsplit_once(')')?;
        after_name.split_whitespace().nth(field - 3)?.parse().ok()
    }

    fn cpus(&self, thread: &Thread) -> Option<Vec<u32>> {
        let status = self.thread_file(thread.pid, thread.tid, "status")?;
        parse_cpu_list(status.lines().rev().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?).ok()
    }

    fn thread_file(&self, pid: i32, tid: i32, name: &str) -> Option<String> {
        let bytes = fs::read(self.path(&format!("/proc/{pid}/task/{tid}/{name}"))).ok()?;
        Some(String::from_utf8_lossy(&bytes).into())
    }
}
