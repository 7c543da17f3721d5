//! The plan of `kvmlat tune` and its result, for the terminal.

use std::path::{Path, PathBuf};

use kvmlat_compare::gate::Budget;
use kvmlat_compare::logs::Run;
use kvmlat_host::RunningVm;
use kvmlat_tune::lasting::Pending;
use kvmlat_tune::{Edit, Ending, Search, Step, Trial, Verdict};
use kvmlat_tuning::settings::Launcher;
use kvmlat_units::{counted, duration};

use super::layout::lay_out;
use crate::present::compare::{self, JudgedRun};
use crate::terminal::{GOOD, Page, WARN, shell_word};

/// All that a finished search has to tell.
pub struct Summary<'a> {
    pub search: &'a Search,
    pub ending: &'a Ending,
    pub budget: &'a Budget,
    pub rows: &'a [JudgedRun],
    /// Whether the steps that helped are still in force.
    pub is_kept: bool,
    pub pending: &'a Pending,
    pub vm: Option<&'a RunningVm>,
    pub directory: &'a Path,
    pub files: &'a [PathBuf],
}

/// A step's commands, on one line.
pub fn commands(step: &Step) -> String {
    format!("`{}`", step.edits.iter().map(Edit::command).collect::<Vec<_>>().join("; "))
}

/// What came of a step.
pub fn verdict(trial: &Trial) -> String {
    match &trial.verdict {
        Verdict::Kept(reason) => format!("Kept. {reason}"),
        Verdict::OnTrial(reason) => format!("It stays for now, because other steps need it. {reason}"),
        Verdict::Rejected(reason) => format!("Rejected, and undone. {reason}"),
    }
}

/// The steps that would be tried.
pub fn plan(steps: &[Step]) -> String {
    let mut page = Page::default();
    page.heading("Plan");
    for step in steps {
        let cause = &step.cause;
        let detail = cause.detail.as_ref().map(|detail| format!(" ({detail})")).unwrap_or_default();
        let worst = duration(cause.worst_ns.first().copied().unwrap_or(0));
        page.paragraph("  ", step.id);
        page.paragraph(
            "    Against  ",
            &format!("{}{detail}: {} of up to {worst}", cause.name, counted(cause.spikes, "spike")),
        );
        page.paragraph("    Change   ", &commands(step));
        if !step.cost.is_empty() {
            page.paragraph("    Cost     ", &step.cost);
        }
    }
    page.paragraph(
        "",
        "Each step is measured, and undone unless the gain is larger than chance. A step is skipped if its cause has \
         gone.",
    );
    page.finish() + "\n"
}

fn why_ended(ending: &Ending, budget: &Budget) -> String {
    let unmet =
        if budget.limits_latency() { "The budget is not met" } else { "Some delays are still over the threshold" };
    match ending {
        Ending::Met if budget.limits_latency() => "The budget is met.".into(),
        Ending::Met => "No tick is over the threshold.".into(),
        Ending::NothingLeft => format!("{unmet}, and no safe step is left that works without a restart."),
        Ending::TooManySteps => format!("{unmet}, after as many steps as one search may take."),
        Ending::Declined => format!("{unmet}, and you declined the plan."),
        Ending::Unusable(reason) => format!("No step can be judged against this run: {reason}."),
    }
}

/// Why there is no step to try.
pub fn no_plan(ending: &Ending, budget: &Budget) -> String {
    let mut page = Page::default();
    page.paragraph("", &why_ended(ending, budget));
    page.finish()
}

/// The table of `compare`.
pub fn table(rows: &[JudgedRun]) -> String {
    lay_out(&compare::latencies(rows))
}

/// The answer, the table, each step, and what is left to the user.
pub fn summary(summary: &Summary) -> String {
    let Summary { search, pending, .. } = *summary;
    let (best_name, best) = search.best();
    let worst = |run: &Run| duration(run.max_ns.unwrap_or(0));
    let kept = search.kept().count() as u64;
    let (change, state) = match (kept, summary.is_kept) {
        (0, _) => (format!("The worst latency is {}.", worst(best)), "Every setting is as it was."),
        (_, is_kept) => (
            format!(
                "{} took the worst latency from {} to {}.",
                counted(kept, "step"),
                worst(&search.baseline),
                worst(best)
            ),
            if is_kept {
                "The changes stay until a reboot, or `kvmlat tune --undo`."
            } else {
                "Every setting is restored."
            },
        ),
    };
    let mut head = Page::default();
    let style = if *summary.ending == Ending::Met { GOOD } else { WARN };
    head.styled(style, "", &format!("{change} {} {state}", why_ended(summary.ending, summary.budget)));

    let mut page = Page::default();
    if !search.trials.is_empty() {
        page.heading("Steps");
    }
    for trial in &search.trials {
        page.paragraph("  ", &format!("{}: {}", trial.name, commands(&trial.step)));
        page.paragraph("    ", &verdict(trial));
    }
    if !pending.boot_options.is_empty() {
        page.heading("Not measured, as it needs a reboot");
        page.line(&format!("  {}", pending.boot_options.join(" ")));
        page.paragraph("  ", "Replace options of the same name. `kvmlat audit` gives the cost of each.");
    }
    if !pending.vmm_options.is_empty() {
        page.heading("Not measured, as it needs a restart of the VM");
    }
    for &option in &pending.vmm_options {
        page.paragraph("  - ", &Launcher::of(summary.vm).start_with(option));
    }
    page.heading("Written, and not installed");
    for file in summary.files {
        page.line(&format!("  {}", file.display()));
    }
    if *summary.ending != Ending::Met {
        let recording = shell_word(&summary.directory.join(best_name).to_string_lossy());
        page.gap();
        page.paragraph("", &format!("`kvmlat report {recording}` has the advice for what is left."));
        if best.vm().is_some_and(|vm| vm.stalls.is_some()) {
            page.paragraph("", "Some of that is stalls. To try the remedies for those, add `--series stall`.");
        }
    }
    [head.finish(), table(summary.rows), page.finish()].join("\n")
}

/// What `--undo` has done.
pub fn restored(old_values: &[Edit]) -> String {
    let mut page = Page::default();
    page.line(if old_values.is_empty() { "There is nothing to restore." } else { "Restored:" });
    for old in old_values {
        page.line(&format!("  {}", old.command()));
    }
    page.finish()
}
