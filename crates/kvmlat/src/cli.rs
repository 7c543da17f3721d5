//! The list of commands. Each one's flags and work are in its own module under `commands`.

use clap::{Parser, Subcommand};

use crate::commands;
use crate::status::Status;

const EXAMPLES: &str = "\
Examples:
  kvmlat demo                                  # try it, with no KVM
  sudo kvmlat record --cpu 4 --guest rt -o run # record host and guest, and report
  kvmlat report run                            # or any trace.dat
  kvmlat diff baseline.json run                # did latency get worse?

Exit status: 0 done, 1 a gate or audit failed, 2 an error, 3 a gate could not decide.";

/// Explains why a real-time guest on KVM was late, and what to change.
#[derive(Debug, Parser)]
#[command(name = "kvmlat", version, max_term_width = 100, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Record a KVM host and its guest, and explain the delays
    Record(commands::record::Args),
    /// Watch running VMs for hours or days: a live view, metrics, and a recording of each kind of spike
    Watch(commands::watch::Args),
    /// Show the delays of a recording, their causes, and what to change
    Report(commands::report::Args),
    /// Show one spike (a delay over the threshold) step by step
    Explain(commands::explain::Args),
    /// Write a KernelShark session, a Perfetto trace, an excerpt, tables or charts
    Export(commands::export::Args),
    /// Run SQL over every tick, spike and exit
    Query(commands::query::Args),
    /// Show what changed between two runs, and fail if latency got worse
    ///
    /// A change fails only if it is both beyond noise and larger than the tolerance, or if it breaks a
    /// budget. A run that is too short or incomplete, or measures something else, is inconclusive and never passes.
    Diff(commands::diff::Args),
    /// Put runs side by side, one row each
    ///
    /// It reads traces, recordings, JSON from `kvmlat report` and `kvmlat probe`, columns of samples,
    /// and the output of Xenomai's latency, latmus, cyclictest, rtla, oslat and hwlatdetect.
    /// A figure that a file cannot give stays empty.
    Compare(commands::compare::Args),
    /// Check the host's tuning for a real-time guest
    Audit(commands::audit::Args),
    /// Try the safe remedies one by one, and keep those that measure better
    ///
    /// It shows its plan and asks first. At the end it restores every setting, unless --keep is given.
    Tune(commands::tune::Args),
    /// Measure this system's timer latency, jitter and switch times from inside
    Probe(commands::probe::Args),
    /// Write a simulated example recording, and report on it
    ///
    /// It needs no KVM, no trace-cmd and no root, and never replaces a file.
    Demo(commands::demo::Args),
    /// Write shell completions or man pages
    Generate(commands::generate::Args),
}

impl Cli {
    /// Runs the chosen command.
    pub fn run(self) -> anyhow::Result<Status> {
        match self.command {
            Command::Record(args) => commands::record::run(args),
            Command::Watch(args) => commands::watch::run(args),
            Command::Report(args) => commands::report::run(args),
            Command::Explain(args) => commands::explain::run(args),
            Command::Export(args) => commands::export::run(args),
            Command::Query(args) => commands::query::run(args),
            Command::Diff(args) => commands::diff::run(args),
            Command::Compare(args) => commands::compare::run(args),
            Command::Audit(args) => commands::audit::run(args),
            Command::Tune(args) => commands::tune::run(args),
            Command::Probe(args) => commands::probe::run(args),
            Command::Demo(args) => commands::demo::run(args),
            Command::Generate(args) => commands::generate::run(args),
        }
    }
}
