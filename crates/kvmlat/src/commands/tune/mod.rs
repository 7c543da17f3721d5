//! `kvmlat tune`: tries the safe remedies one by one, and keeps those that measure better.

mod args;
mod bench;
mod results;

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, ensure};
use kvmlat_compare::gate::Budget;
use kvmlat_tune::lasting::{self, Pending};
use kvmlat_tune::{Bench, Ending, Host, Journal, Search};

pub use self::args::Args;
use self::bench::Recorder;
use crate::present::text::tune::{self as words, Summary};
use crate::status::Status;
use crate::{output, terminal};

/// Runs the command.
pub fn run(args: Args) -> Result<Status> {
    let host = Host::new(args.root.as_deref());
    if args.undo {
        output::print(&words::restored(&Journal::undo(&host)?))?;
        return Ok(Status::Done);
    }
    let budget = args.budget.load()?;
    let limits = [budget.max_latency_ns, budget.max_p50_ns, budget.max_p99_ns, budget.max_p999_ns];
    let threshold_ns = args.threshold.or(limits.into_iter().flatten().min());
    if args.dry_run {
        return only_plan(&args, &host, &budget, threshold_ns);
    }
    ensure!(
        args.yes || io::stdin().is_terminal(),
        "there is no terminal to ask on; add --yes, or --dry-run to see the plan"
    );
    let directory = &args.output;
    let is_free = !directory.exists() || directory.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    ensure!(is_free, "{} exists and is not empty; name a new directory with -o", directory.display());

    let mut journal = Journal::begin(&host)?;
    let kept_before = journal.changes();
    let mut bench = Recorder::new(&args, directory, threshold_ns)?;
    let mut search = Search::start(&mut bench)?;
    let ending = search.run(&mut bench, &host, &mut journal, &budget);
    let ending = ending.and_then(|ending| bench.check_signal().map(|()| ending));
    let tuned = bench.snapshot();
    // Nothing that can fail stands between the search and this.
    let is_kept = args.keep && ending.is_ok();
    let settled = if is_kept { journal.keep() } else { journal.restore() };
    if let (Err(error), Err(_)) = (&ending, &settled) {
        terminal::warn(&format!("{error:#}"));
    }
    settled?;

    let rows = results::rows(&search, directory, &budget);
    if ending.is_err() && !search.trials.is_empty() {
        output::print(&words::table(&rows))?;
    }
    let ending = ending.context("every setting is as it was, but tuning did not finish")?;
    if matches!(ending, Ending::Unusable(_)) {
        output::print(&words::no_plan(&ending, &budget))?;
        return Ok(Status::Inconclusive);
    }
    let pending = search.best().1.vm().map(|vm| Pending::of(vm, &tuned)).unwrap_or_default();
    let kept: Vec<_> = kept_before.into_iter().chain(search.kept().flat_map(|step| step.edits.clone())).collect();
    let files = results::write(&rows, &lasting::files(&kept, &pending, &tuned), directory, &budget)?;
    let summary = Summary {
        search: &search,
        ending: &ending,
        budget: &budget,
        rows: &rows,
        is_kept,
        pending: &pending,
        vm: tuned.vm(),
        directory,
        files: &files,
    };
    output::print(&words::summary(&summary))?;
    Ok(if budget.limits_latency() && ending != Ending::Met { Status::Failed } else { Status::Done })
}

fn only_plan(args: &Args, host: &Host, budget: &Budget, threshold_ns: Option<i64>) -> Result<Status> {
    let directory = tempfile::tempdir().context("cannot create a temporary directory; set TMPDIR")?;
    let mut bench = Recorder::new(args, directory.path(), threshold_ns)?;
    let search = Search::start(&mut bench)?;
    let steps = search.next_steps(&mut bench, host, budget);
    output::print(&match &steps {
        Ok(steps) => words::plan(steps),
        Err(ending) => words::no_plan(ending, budget),
    })?;
    Ok(if matches!(steps, Err(Ending::Unusable(_))) { Status::Inconclusive } else { Status::Done })
}
