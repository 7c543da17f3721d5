//! `kvmlat diff`: did latency get worse, and through what?

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use anyhow::Result;
use kvmlat_compare::diff::{self, Verdict};
use kvmlat_compare::gate::Outcome;
use kvmlat_compare::logs::Run;
use kvmlat_model::report::QualityCode;

use crate::budget::BudgetArgs;
use crate::input::TraceArgs;
use crate::output::OutputArgs;
use crate::runs::{self, LogArgs, RunInput};
use crate::status::Status;
use crate::{pairs, present, terminal};

const EXAMPLES: &str = "\
Examples:
  kvmlat diff before/ after/
  kvmlat report before/ --format baseline -o baseline.json
  kvmlat diff baseline.json after/ --max-latency 50us --format junit -o latency.xml
  kvmlat diff old-cyclictest.txt new-cyclictest.txt

Both runs use the threshold of BASE, unless you pass --threshold.
Exit status: 0 pass, 1 regression, 2 error, 3 inconclusive.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The baseline: a trace, a recording's directory, a saved JSON report or a latency log
    base: PathBuf,
    /// The run to judge, of any of the same kinds
    new: PathBuf,
    /// What to write [default: text]
    #[arg(long, value_enum)]
    format: Option<Format>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    budget: BudgetArgs,
    /// Fail on any spike from a cause that BASE lacks
    #[arg(long, help_heading = "Gate")]
    no_new_cause: bool,
    /// An increase up to this is not a regression [default: 25%]
    #[arg(long, value_name = "PERCENT", value_parser = percentage, help_heading = "Gate")]
    tolerance: Option<u32>,
    #[command(flatten)]
    trace: TraceArgs,
    #[command(flatten)]
    log: LogArgs,
}

#[derive(Debug, Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    #[value(alias = "md")]
    Markdown,
    Junit,
    /// One self-contained page, with both distributions in one chart
    Html,
}

fn percentage(text: &str) -> Result<u32, String> {
    text.trim_end_matches('%').parse().map_err(|_| "write a whole percentage, such as 25%".into())
}

/// Compares the two runs and writes the result.
pub fn run(args: Args) -> Result<Status> {
    args.output.check()?;
    runs::check_stdin([args.base.as_path(), &args.new])?;
    let mut budget = args.budget.load()?;
    budget.no_new_cause |= args.no_new_cause;
    budget.tolerance = args.tolerance.or(budget.tolerance);

    let mut options = args.trace.options();
    let base = RunInput::open(&args.base, &args.log, &options)?;
    let new = RunInput::open(&args.new, &args.log, &options)?;
    // A saved report cannot be analysed again, so a trace beside it follows its choices. But a threshold
    // that the first release raised with NEW's median would hide the very regression that raised it.
    let saved = new.read().filter(|run| run.vm().is_some() && base.read().is_none());
    options.threshold_ns = options.threshold_ns.or(saved.filter(|run| !raised_its_threshold(run)).map(diff::threshold));
    if saved.and_then(Run::vm).is_some_and(|vm| vm.verdict.is_empty()) {
        terminal::warn("NEW is a saved baseline and BASE is a recording; if that is a mistake, put the baseline first");
    }
    let base = pairs::base(&base, saved, &options)?;
    options.threshold_ns = options.threshold_ns.or(Some(diff::threshold(&base)));

    let mut judged = Vec::new();
    let whole_new = new.run(&options)?;
    let paired = pairs::of(base, &whole_new);
    let pairing_notes = pairs::notes(&paired, &whole_new);
    for (base, run) in paired {
        let new = pairs::new(&new, run, &base, &options)?;
        judged.push((diff::diff(&base, &new, options.threshold_ns, &budget), base, new));
    }
    // The result is that of the VM that came out worst, and it tells of the others.
    judged.sort_by_key(|(diff, ..)| Reverse(Outcome::of(&diff.checks)));
    let (mut diff, base, new) = judged.remove(0);
    for (other, _, new) in &judged {
        let name = new.vm().map_or("NEW", |vm| &vm.name);
        diff.notes.push(format!("{name} was judged too. {}", other.summary.trim_end_matches('.')));
    }
    diff.notes.extend(pairing_notes);
    let compared = present::diff::ComparedRuns::new([&args.base, &args.new], [&base, &new]);
    let format = args.output.format(args.format);
    args.output.write(&match format {
        Format::Text => present::text::lay_out(&present::diff::document(&diff, &compared)),
        Format::Json => present::diff::json(&diff, &compared),
        Format::Markdown => present::markdown::lay_out(&present::diff::document(&diff, &compared)),
        Format::Html => present::diff::page(&diff, &compared),
        Format::Junit => present::diff::junit(&diff, &compared),
    })?;
    // A job that fails must say why in its log, wherever the result went.
    let in_log = matches!(format, Format::Text) && args.output.path() == Path::new("-");
    if diff.verdict != Verdict::Pass && !in_log {
        terminal::warn(&diff.summary);
    }
    Ok(Outcome::of(&diff.checks).into())
}

fn raised_its_threshold(run: &Run) -> bool {
    run.report.iter().flat_map(|report| &report.quality).any(|finding| finding.code == QualityCode::Threshold)
}
