//! The flags that turn `report`, `compare` and `diff` into gates.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use kvmlat_compare::gate::{self, Budget, Check, Outcome};
use kvmlat_compare::logs::Run;
use kvmlat_model::report::Report;
use kvmlat_units::parse_duration;
use tracedat::input::Input;

use crate::status::Status;
use crate::terminal;

/// Far more than any budget takes.
const MAX_BYTES: u64 = 1 << 20;

/// Limits on latency, from flags or a file.
#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Gate")]
pub struct BudgetArgs {
    /// Fail if any delay is longer than this, such as 50us. A stall of the vCPU between two ticks counts too
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    max_latency: Option<i64>,
    /// Fail if the median is above this
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    max_p50: Option<i64>,
    /// Fail if the 99th percentile is above this
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    max_p99: Option<i64>,
    /// Fail if the 99.9th percentile is above this
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    max_p999: Option<i64>,
    /// Take limits from a TOML file, with lines such as max_latency = "50us"; flags override it
    #[arg(long, value_name = "FILE")]
    budget: Option<PathBuf>,
}

impl BudgetArgs {
    /// The file's limits, with those of the flags in their place.
    pub fn load(&self) -> Result<Budget> {
        let mut budget = Budget::default();
        if let Some(path) = &self.budget {
            let context = || format!("cannot read the budget {}", path.display());
            let text = Input::open(path).and_then(|input| input.into_text(MAX_BYTES)).with_context(context)?;
            let text = text.context("it is larger than any budget; give a TOML file").with_context(context)?;
            budget = Budget::from_toml(&text).map_err(|error| anyhow!(error)).with_context(context)?;
            if budget == Budget::default() {
                return Err(anyhow!("it sets nothing; add a line such as max_latency = \"50us\"").context(context()));
            }
        }
        budget.max_latency_ns = self.max_latency.or(budget.max_latency_ns);
        budget.max_p50_ns = self.max_p50.or(budget.max_p50_ns);
        budget.max_p99_ns = self.max_p99.or(budget.max_p99_ns);
        budget.max_p999_ns = self.max_p999.or(budget.max_p999_ns);
        Ok(budget)
    }
}

/// Says so if a budget was given that no single run can break, since that gate always passes.
pub fn warn_if_no_limit(budget: &Budget) {
    if *budget != Budget::default() && !budget.limits_latency() {
        terminal::warn("nothing is gated: the budget has only keys for `kvmlat diff`; add a limit such as max_latency");
    }
}

/// The checks worth a line each: of a run that is too poor to pass, why that is and what it broke all the same.
pub fn telling(checks: &[Check]) -> impl Iterator<Item = &Check> {
    let unusable = checks.iter().any(|check| check.name == "usable");
    checks.iter().filter(move |check| !unusable || check.name == "usable" || check.outcome == Outcome::Fail)
}

/// Holds a report to a budget. The result goes to stderr, so that the report is the same with it.
pub fn judge(report: Report, budget: &Budget) -> Status {
    warn_if_no_limit(budget);
    let mut outcome = Outcome::Pass;
    for run in Run::from_report(report).judged() {
        let checks = gate::check(&run, budget);
        let subject = run.vm().map(|vm| match &run.series {
            Some(series) => format!(" ({}, {series})", vm.name),
            None => format!(" ({})", vm.name),
        });
        for check in telling(&checks) {
            terminal::warn(&format!(
                "{}: {}{}",
                check.outcome.as_str(),
                check.message,
                subject.as_deref().unwrap_or("")
            ));
        }
        if !checks.is_empty() {
            for note in &run.notes {
                terminal::warn(note);
            }
        }
        outcome = outcome.max(Outcome::of(&checks));
    }
    outcome.into()
}
