//! Which runs `diff` compares: each VM of the baseline with the same VM of the new run, by the same series and task.

use anyhow::Result;
use kvmlat_analysis::{Error, Options};
use kvmlat_compare::logs::Run;
use kvmlat_model::report::Latency;

use crate::runs::RunInput;

/// The run of BASE. If NEW is `saved` and BASE is a trace, it has NEW's headline where it can.
pub fn base(source: &RunInput, saved: Option<&Run>, options: &Options) -> Result<Run> {
    let options = Options { is_series_matched: options.series.is_none(), ..options.clone() };
    with_headline_of(source, source.run(&options)?, saved, &options)
}

/// `run`, which is a VM of NEW, as it is judged against `base`.
pub fn new(source: &RunInput, run: Run, base: &Run, options: &Options) -> Result<Run> {
    let has_chosen_series = |run: &Run| run.vm().is_some_and(|vm| vm.series_chosen);
    // Only the baseline or the command can turn off the check of the stalls.
    let is_series_matched = options.series.is_none() && !has_chosen_series(base);
    if is_series_matched && has_chosen_series(&run) {
        return Ok(run.clone().in_place_of(&run));
    }
    with_headline_of(source, run, Some(base), &Options { is_series_matched, ..options.clone() })
}

/// The run of `source`, by the headline of `other` if it is a trace that has that series and task at all.
fn with_headline_of(source: &RunInput, run: Run, other: Option<&Run>, options: &Options) -> Result<Run> {
    let Some((wanted, own)) = other.and_then(|other| other.vm()?.headline()).zip(run.vm()) else { return Ok(run) };
    let is_overruled = options.series().is_some_and(|series| series != wanted.series);
    if source.read().is_some() || is_overruled || leads_with(&run, wanted) {
        return Ok(run);
    }
    // Without a task the testers lead, which can be several threads. Naming one would leave out the others.
    let mut tasks = Vec::new();
    if wanted.task.is_none() || own.headline().is_none_or(|own| own.series != wanted.series) {
        tasks.push(options.task.clone());
    }
    if options.task.is_none() && wanted.task.is_some() {
        tasks.push(wanted.task.clone());
    }
    for task in tasks {
        let again = match source.run(&Options { task, series: Some(wanted.series.as_str().into()), ..options.clone() })
        {
            Ok(again) => named(&again, &own.name).unwrap_or(again),
            Err(error) if matches!(error.downcast_ref(), Some(Error::Selection(_))) => continue,
            Err(error) => return Err(error),
        };
        if leads_with(&again, wanted) {
            return Ok(if options.is_series_matched { again.in_place_of(&run) } else { again });
        }
    }
    Ok(run)
}

/// Whether the headline of `run` is of the series of `wanted`, and holds its task.
fn leads_with(run: &Run, wanted: &Latency) -> bool {
    let Some((vm, headline)) = run.vm().and_then(|vm| Some((vm, vm.headline()?))) else { return false };
    // A headline of several threads is named after one of them.
    let mut measured = vm.coverage.iter().flat_map(|coverage| &coverage.measured);
    let has_task =
        headline.task == wanted.task || measured.any(|thread| thread.task.is_some() && thread.task == wanted.task);
    headline.series == wanted.series && has_task
}

/// The baseline's VMs, each with its counterpart in `new`.
pub fn of(base: Run, new: &Run) -> Vec<(Run, Run)> {
    let mut bases = base.judged();
    // A VM that had no ticks in the baseline has nothing to be compared with.
    let others = bases.split_off(1).into_iter().filter(|run| run.count.is_some());
    bases.extend(others);
    let news = new.clone().judged();
    let is_alone = bases.len() == 1 && news.len() == 1;
    let are_as_many = bases.len() == news.iter().filter(|run| run.count.is_some()).count();
    let counterpart = |place: usize, base: &Run| {
        let Some(vm) = base.vm() else { return news.clone() };
        let by_place = news
            .get(place)
            .filter(|new| is_alone || (are_as_many && given_name(base).is_none() && given_name(new).is_none()));
        let found = named(new, &vm.name).or_else(|| by_place.cloned());
        vec![found.unwrap_or_else(|| without(new, &vm.name))]
    };
    let pairs = bases
        .iter()
        .enumerate()
        .flat_map(|(place, base)| counterpart(place, base).into_iter().map(|new| (base.clone(), new)));
    pairs.collect()
}

/// What a reader should know of how `pairs` were made from the VMs of `new`.
pub fn notes(pairs: &[(Run, Run)], new: &Run) -> Vec<String> {
    let name = |run: &Run| run.vm().map(|vm| vm.name.clone());
    let mut notes = Vec::new();
    for (base, new) in pairs.iter().filter(|(_, new)| new.flaws.is_empty()) {
        if let Some((base, new)) = given_name(base).zip(given_name(new))
            && base != new
        {
            notes.push(format!("BASE is of the VM {base}, and NEW is of {new}"));
        }
    }
    let measured = new.clone().judged().into_iter().filter(|run| run.count.is_some()).filter_map(|run| name(&run));
    for vm in measured.filter(|vm| pairs.iter().all(|(_, new)| name(new).as_ref() != Some(vm))) {
        notes.push(format!("NEW also has the VM {vm}, which BASE lacks, so it was not judged"));
    }
    notes
}

/// A VM without a name is called after a thread id, which differs from boot to boot.
fn given_name(run: &Run) -> Option<&str> {
    run.vm().map(|vm| vm.name.as_str()).filter(|name| !name.starts_with("vm-"))
}

fn named(run: &Run, name: &str) -> Option<Run> {
    run.of_vm(run.report.as_ref()?.vms.iter().position(|vm| vm.name == name)?)
}

/// A run that lacks the VM called `name`, and so can pass nothing.
fn without(run: &Run, name: &str) -> Run {
    let names: Vec<_> = run.report.iter().flat_map(|report| &report.vms).map(|vm| vm.name.as_str()).collect();
    let mut run = run.clone();
    run.flaws.push(match names.join(", ") {
        names if names.is_empty() => {
            format!("it is one run and BASE has several VMs; choose {name} or another with --guest")
        }
        names => format!("it has no VM called {name}, only {names}; save a baseline of each with --guest"),
    });
    run
}
