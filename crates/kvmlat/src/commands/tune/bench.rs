//! What the search asks of the command: runs from `kvmlat record`, the user's answer, and an end after a signal.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kvmlat_analysis::Options;
use kvmlat_compare::logs::Run;
use kvmlat_host::manifest::Manifest;
use kvmlat_host::{Focus, Snapshot};
use kvmlat_tune::{Bench, Step, Trial};
use rustix::process::{Pid, Signal, kill_process};

use super::args::Args;
use crate::present::text::tune as words;
use crate::{input, output, terminal};

const POLL: Duration = Duration::from_millis(100);

pub struct Recorder<'a> {
    args: &'a Args,
    directory: PathBuf,
    options: Options,
    /// The VM and the CPUs of the latest recording.
    focus: Focus,
    is_signalled: Arc<AtomicBool>,
}

impl<'a> Recorder<'a> {
    /// From here on, a signal makes the next step fail, and no longer ends the process.
    pub fn new(args: &'a Args, directory: &Path, threshold_ns: Option<i64>) -> Result<Self> {
        let is_signalled = Arc::new(AtomicBool::new(false));
        for signal in kvmlat_probe::ending_signals() {
            signal_hook::flag::register(signal, is_signalled.clone())?;
        }
        // The advice takes a task's id from the spikes that are listed, and a small cause has none among the worst.
        let options = Options {
            threshold_ns,
            task: args.task.clone(),
            series: args.series.clone(),
            top: 1_000,
            ..Options::default()
        };
        Ok(Self { args, directory: directory.into(), options, focus: Focus::default(), is_signalled })
    }

    pub fn check_signal(&self) -> Result<()> {
        ensure!(!self.is_signalled.load(SeqCst), "stopped by a signal");
        Ok(())
    }

    /// The recorder is a process of its own, so that it cleans up even if this one is killed.
    fn record(&self, directory: &Path) -> Result<()> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["record", "--no-report", "-o"]).arg(directory).args(self.args.record_arguments());
        let mut child =
            command.stdin(Stdio::null()).stdout(io::stderr()).spawn().context("cannot start the recorder")?;
        let mut was_told = false;
        let status = loop {
            if let Some(status) = child.try_wait()? {
                break status;
            }
            if !was_told && self.check_signal().is_err() {
                was_told = kill_process(Pid::from_child(&child), Signal::TERM).is_ok();
            }
            thread::sleep(POLL);
        };
        self.check_signal()?;
        ensure!(status.success(), "the recording failed, for the reason above");
        Ok(())
    }
}

impl Bench for Recorder<'_> {
    fn measure(&mut self, name: &str) -> Result<Run> {
        let directory = self.directory.join(name);
        self.record(&directory)?;
        if let Some(host) = Manifest::load(&directory)?.and_then(|manifest| manifest.host) {
            self.focus = Focus { cpus: self.args.cpu.clone().unwrap_or(host.focus.cpus), ..host.focus };
        }
        Ok(Run::from_report(input::analyse(&[directory], &self.options)?.into_report()))
    }

    fn snapshot(&mut self) -> Snapshot {
        Snapshot::capture(self.args.root(), &self.focus)
    }

    fn approve(&mut self, plan: &[Step]) -> Result<bool> {
        output::print(&words::plan(plan))?;
        if self.args.yes {
            return Ok(true);
        }
        terminal::warn("try these steps? Type y or n");
        // A signal does not end a read, so another thread waits for the answer.
        let reader = thread::spawn(|| io::stdin().lines().next());
        while !reader.is_finished() {
            self.check_signal()?;
            thread::sleep(POLL);
        }
        let answer = reader.join().ok().flatten().transpose()?.unwrap_or_default();
        Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
    }

    fn begins(&mut self, step: &Step) -> Result<()> {
        self.check_signal()?;
        terminal::warn(&format!("trying {}", words::commands(step)));
        Ok(())
    }

    fn ended(&mut self, trial: &Trial) {
        terminal::warn(&format!("{}: {}", trial.name, words::verdict(trial)));
    }
}
