//! The list of commands. Each one's flags and work are in its own module under `commands`.

use clap::{Parser, Subcommand};

use crate::{Status, commands};

/// Explains why a KVM guest's timer was late, and what to change.
#[derive(Debug, Parser)]
#[command(name = "kvmlat", version, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Explain the late timer ticks of a recording
    Report(commands::report::Args),
    /// Tell the story of one spike
    Explain(commands::explain::Args),
}

impl Cli {
    /// Runs the chosen command.
    pub fn run(self) -> anyhow::Result<Status> {
        match self.command {
            Command::Report(args) => commands::report::run(args),
            Command::Explain(args) => commands::explain::run(args),
        }
    }
}
