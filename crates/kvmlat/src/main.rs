//! The `kvmlat` command. This file alone turns results and errors into exit codes.

mod budget;
mod cli;
mod commands;
mod files;
mod input;
mod output;
mod pairs;
mod present;
mod protected;
mod runs;
mod status;
mod terminal;
mod tracing;
mod unused_flags;
mod watched;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};

const ERROR: u8 = 2;

fn main() -> ExitCode {
    terminal::lay_out(true);
    let arguments = cli::Cli::command().get_matches();
    protected::add_arguments(&arguments);
    let cli = cli::Cli::from_arg_matches(&arguments).unwrap_or_else(|error| error.exit());
    match cli.run() {
        Ok(status) => ExitCode::from(status as u8),
        Err(error) => {
            terminal::show_error(&error);
            ExitCode::from(ERROR)
        }
    }
}
