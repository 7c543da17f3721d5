//! The loop: one step at a time, until the budget is met or nothing is left.
//!
//! Pinning a vCPU often gains nothing by itself, or even shows the faults of its new CPU. So it stays on trial, and is
//! judged again together with the steps that followed it.

use anyhow::Result;
use kvmlat_compare::gate::{self, Budget, Outcome};
use kvmlat_compare::logs::Run;
use kvmlat_host::Snapshot;

use crate::gain::{self, Verdict};
use crate::host::Host;
use crate::journal::Journal;
use crate::plan::{Step, plan};

/// Causes can come and go for ever, and each step takes a measurement.
const MAX_STEPS: usize = 24;

/// What the search needs of its caller. An error from any of these ends it.
pub trait Bench {
    /// Records and analyses one run, under this name.
    fn measure(&mut self, name: &str) -> Result<Run>;
    /// The host as it is now.
    fn snapshot(&mut self) -> Snapshot;
    /// Whether the user agrees to these steps.
    fn approve(&mut self, plan: &[Step]) -> Result<bool>;
    /// A step is about to be made.
    fn begins(&mut self, step: &Step) -> Result<()>;
    /// A step has been judged.
    fn ended(&mut self, trial: &Trial);
}

/// One step that was tried.
#[derive(Debug)]
pub struct Trial {
    /// The name of its run.
    pub name: String,
    /// The step.
    pub step: Step,
    /// The run with the step in force. `None` if the step could not be made.
    pub run: Option<Run>,
    /// What came of it.
    pub verdict: Verdict,
    /// Where its changes begin in the journal.
    journal_place: usize,
}

impl Trial {
    /// Whether its step stayed in force.
    pub fn is_kept(&self) -> bool {
        !matches!(self.verdict, Verdict::Rejected(_))
    }
}

/// Why the search has ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Ending {
    /// The budget is met. Without one, no tick or stall is over the threshold.
    Met,
    /// No safe step is left that has not been tried.
    NothingLeft,
    /// It has tried as many steps as it may.
    TooManySteps,
    /// The user did not agree to the plan.
    Declined,
    /// No step can be judged against the first run, for this reason.
    Unusable(String),
}

/// The runs so far.
#[derive(Debug)]
pub struct Search {
    /// The run before any step.
    pub baseline: Run,
    /// The steps in the order in which they were tried.
    pub trials: Vec<Trial>,
}

impl Search {
    /// The name of the first run.
    pub const BASELINE: &str = "0-baseline";

    /// Measures the host as it is.
    pub fn start(bench: &mut dyn Bench) -> Result<Self> {
        Ok(Self { baseline: bench.measure(Self::BASELINE)?, trials: Vec::new() })
    }

    /// The steps that were kept.
    pub fn kept(&self) -> impl Iterator<Item = &Step> {
        self.trials.iter().filter(|trial| trial.is_kept()).map(|trial| &trial.step)
    }

    /// The run with all of those in force, and its name.
    pub fn best(&self) -> (&str, &Run) {
        self.best_before(self.trials.len())
    }

    fn best_before(&self, trial_index: usize) -> (&str, &Run) {
        let latest = self.trials[..trial_index].iter().rfind(|trial| trial.is_kept());
        let run = latest.and_then(|trial| Some((trial.name.as_str(), trial.run.as_ref()?)));
        run.unwrap_or((Self::BASELINE, &self.baseline))
    }

    /// Tries steps. Those that were kept are still in force when it returns, also with an error.
    pub fn run(
        &mut self,
        bench: &mut dyn Bench,
        host: &Host,
        journal: &mut Journal,
        budget: &Budget,
    ) -> Result<Ending> {
        let mut approved: Vec<Step> = Vec::new();
        loop {
            let steps = match self.next_steps(bench, host, budget) {
                Ok(steps) => steps,
                Err(_) if self.judge_step_on_trial(bench, journal)? => continue,
                Err(ending) => return Ok(ending),
            };
            let step = steps[0].clone();
            if approved.iter().all(|known| known.edits != step.edits) {
                if !bench.approve(&steps)? {
                    while self.judge_step_on_trial(bench, journal)? {}
                    return Ok(Ending::Declined);
                }
                approved.extend(steps);
            }
            let trial = self.try_step(step, bench, journal)?;
            bench.ended(&trial);
            self.trials.push(trial);
        }
    }

    /// The steps that are left, of which there is at least one, or why there are none.
    pub fn next_steps(&self, bench: &mut dyn Bench, host: &Host, budget: &Budget) -> Result<Vec<Step>, Ending> {
        let (_, best) = self.best();
        if let Some(reason) = gain::doubt(best) {
            return Err(Ending::Unusable(reason));
        }
        let vm = best.vm().ok_or_else(|| Ending::Unusable("it shows no VM".into()))?;
        let is_met = match budget.limits_latency() {
            true => Outcome::of(&gate::check(best, budget)) == Outcome::Pass,
            false => vm.stalls.is_none() && vm.headline().is_some_and(|headline| headline.over_threshold == 0),
        };
        if is_met {
            return Err(Ending::Met);
        }
        if self.trials.len() >= MAX_STEPS {
            return Err(Ending::TooManySteps);
        }
        let mut steps = plan(vm, &bench.snapshot(), host);
        // A larger cause can hide a step's gain, so a rejected step gets another turn after a success, but last.
        let is_same = |trial: &Trial, step: &Step| trial.step.edits == step.edits;
        let since_success = || self.trials.iter().rev().take_while(|trial| !trial.is_kept());
        steps.retain(|step| self.kept().all(|kept| kept.edits != step.edits));
        steps.retain(|step| !since_success().any(|trial| is_same(trial, step)));
        steps.sort_by_key(|step| self.trials.iter().any(|trial| is_same(trial, step)));
        if steps.is_empty() { Err(Ending::NothingLeft) } else { Ok(steps) }
    }

    fn try_step(&self, step: Step, bench: &mut dyn Bench, journal: &mut Journal) -> Result<Trial> {
        let name = format!("{}-{}", self.trials.len() + 1, step.id);
        bench.begins(&step)?;
        let place = journal.place();
        let (run, verdict) = match step.edits.iter().try_for_each(|edit| journal.change(edit)) {
            Ok(()) => {
                let run = bench.measure(&name)?;
                let verdict = match gain::judge(self.best().1, &run, &step.cause) {
                    Verdict::Rejected(reason) if step.prepares_others && gain::doubt(&run).is_none() => {
                        Verdict::OnTrial(reason)
                    }
                    verdict => verdict,
                };
                (Some(run), verdict)
            }
            Err(error) => (None, Verdict::Rejected(format!("It could not be made: {error:#}."))),
        };
        if matches!(verdict, Verdict::Rejected(_)) {
            journal.take_back(place)?;
        }
        Ok(Trial { name, step, run, verdict, journal_place: place })
    }

    /// Keeps the latest step on trial if it has gained together with the later ones, and else takes them all back.
    /// It gives `false` if no step is on trial.
    fn judge_step_on_trial(&mut self, bench: &mut dyn Bench, journal: &mut Journal) -> Result<bool> {
        let is_on_trial = |trial: &Trial| matches!(trial.verdict, Verdict::OnTrial(_));
        let Some(index) = self.trials.iter().rposition(is_on_trial) else { return Ok(false) };
        let (_, before) = self.best_before(index);
        let (_, after) = self.best();
        let has_helped = |trial: &Trial| matches!(gain::judge(before, after, &trial.step.cause), Verdict::Kept(_));
        if self.trials[index + 1..].iter().filter(|trial| trial.is_kept()).any(has_helped) {
            self.trials[index].verdict = Verdict::Kept("It helped together with the steps after it.".into());
            bench.ended(&self.trials[index]);
            return Ok(true);
        }
        journal.take_back(self.trials[index].journal_place)?;
        let reason = format!("The steps from {} on did not help, even together.", self.trials[index].name);
        for trial in self.trials[index..].iter_mut().filter(|trial| trial.is_kept()) {
            trial.verdict = Verdict::Rejected(reason.clone());
            bench.ended(trial);
        }
        Ok(true)
    }
}
