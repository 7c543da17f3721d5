//! `kvmlat generate`: shell completions and man pages, made from the definitions behind `--help`.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

use crate::cli::Cli;
use crate::output::{self, OutputArgs};
use crate::status::Status;

const EXAMPLES: &str = "\
Examples:
  kvmlat generate bash > ~/.local/share/bash-completion/completions/kvmlat
  kvmlat generate zsh > ~/.zfunc/_kvmlat
  kvmlat generate fish > ~/.config/fish/completions/kvmlat.fish
  kvmlat generate man -o ~/.local/share/man/man1";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// What to write
    #[arg(value_enum)]
    what: Generated,
    /// The file for completions, instead of stdout, or the directory for man pages
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    /// Replace files that exist
    #[arg(long)]
    force: bool,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Generated {
    Bash,
    Zsh,
    Fish,
    Man,
}

/// Writes the completions or the pages.
pub fn run(args: Args) -> Result<Status> {
    let shell = match (args.what, &args.output) {
        (Generated::Bash, _) => Shell::Bash,
        (Generated::Zsh, _) => Shell::Zsh,
        (Generated::Fish, _) => Shell::Fish,
        (Generated::Man, Some(directory)) => return man_pages(directory, args.force).map(|()| Status::Done),
        (Generated::Man, None) => bail!("there is a man page for each command; name a directory for them with -o"),
    };
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "kvmlat", &mut script);
    OutputArgs { output: args.output, force: args.force }.write(&String::from_utf8(script)?)?;
    Ok(Status::Done)
}

fn man_pages(directory: &Path, force: bool) -> Result<()> {
    let mut root = Cli::command().disable_help_subcommand(true);
    root.build();
    let commands = [&root].into_iter().chain(root.get_subcommands().filter(|command| !command.is_hide_set()));
    let pages = commands.map(|command| page(command, directory)).collect::<Result<Vec<_>>>()?;
    output::create_dir(directory)?;
    pages.iter().try_for_each(|(path, _)| output::check_free(path, force))?;
    pages.into_iter().try_for_each(|(path, text)| OutputArgs { output: Some(path), force }.write(&text))
}

/// clap_mangen would fill the lines of the examples into a paragraph, so they are added unfilled.
fn page(command: &clap::Command, directory: &Path) -> Result<(PathBuf, String)> {
    use clap_mangen::roff::{Roff, roman};

    let bare = command.clone().after_help(None).after_long_help(None);
    let man = Man::new(bare).source(concat!("kvmlat ", env!("CARGO_PKG_VERSION"))).manual("User Commands");
    let mut text = Vec::new();
    man.render(&mut text)?;
    let mut examples = Roff::new();
    if let Some(after) = command.get_after_long_help().or(command.get_after_help()) {
        let after = after.to_string();
        examples.control("SH", ["EXAMPLES"]).control("nf", []);
        for line in after.lines().filter(|&line| line != "Examples:") {
            examples.text([roman(line.strip_prefix("  ").unwrap_or(line))]);
        }
        examples.control("fi", []);
    }
    Ok((directory.join(man.get_filename()), String::from_utf8(text)? + &examples.to_roff()))
}
