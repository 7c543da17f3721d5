//! The flags that a log or a saved report cannot follow, because it has figures and no events.
//!
//! A run that has measured more than was asked for gets a note. One that has measured something else passes no gate.

use kvmlat_analysis::{Options, is_task};
use kvmlat_compare::logs::Run;
use kvmlat_host::format_cpu_list;
use kvmlat_model::report::{Latency, Vm};

/// Says in `run` which of `options` it could not follow.
pub fn note(run: &mut Run, options: &Options) {
    let saved_cpus = run.vm().map(|vm| vm.cpus_chosen.clone()).unwrap_or_default();
    if options.asks_for_a_part() || (!options.cpus.is_empty() && saved_cpus.is_empty()) {
        run.add_note("--since, --until and --cpu apply only to traces, so all of its figures count".into());
    }
    if run.vm().is_some_and(|vm| vm.part_chosen) {
        run.add_note("it was saved with --since or --until, and covers only a part of its recording".into());
    }
    let Some(report) = &run.report else { return };
    let judged: Vec<_> = report.judged().filter_map(|place| report.vms.get(place)).collect();
    let lacking_cpus = lacking_cpus(&judged, &saved_cpus, &options.cpus);
    let is_wider = lacking_cpus.is_none() && saved_cpus.iter().any(|cpu| !options.cpus.contains(cpu));
    let flaws = [
        lacking_cpus,
        options.task.as_deref().and_then(|task| other_task(&judged, task)),
        options.series.as_deref().and_then(|series| other_series(&judged, series)),
    ];
    if is_wider {
        run.add_note(format!("it measured only --cpu {}", format_cpu_list(&saved_cpus)));
    }
    flaws.into_iter().flatten().for_each(|flaw| run.add_flaw(flaw));
}

fn lacking_cpus(judged: &[&Vm], saved: &[u32], wanted: &[u32]) -> Option<String> {
    let wanted_list = format_cpu_list(wanted);
    if !saved.is_empty() && wanted.iter().any(|cpu| !saved.contains(cpu)) {
        let saved = format_cpu_list(saved);
        return Some(format!("it measured only --cpu {saved}; save or watch it again with --cpu {wanted_list}"));
    }
    // A baseline does not say where its vCPUs ran, and nor does a run without a host's trace.
    let used: Vec<_> = judged.iter().flat_map(|vm| &vm.vcpus).flat_map(|vcpu| &vcpu.host_cpus).collect();
    let is_elsewhere = !used.is_empty() && !wanted.is_empty() && !used.iter().any(|cpu| wanted.contains(cpu));
    is_elsewhere.then(|| format!("no vCPU ran on CPU {wanted_list} in it; correct --cpu, or measure the VM there"))
}

/// The first VM must lead with `task`. Another VM may lack that task, but may not put anything before it.
fn other_task(judged: &[&Vm], task: &str) -> Option<String> {
    let is_wanted = |row: &Latency| row.task.as_deref().is_some_and(|own| is_task(own, task));
    let (_, other) = judged.iter().enumerate().find(|&(place, vm)| {
        let may_have_it =
            place == 0 || vm.latency.iter().any(is_wanted) || vm.headline().is_some_and(|row| row.task.is_some());
        may_have_it && !vm.headline().is_some_and(is_wanted)
    })?;
    let series = other.headline().map_or("no series".into(), Latency::label);
    Some(format!("the report was saved for {series}; save it again with --task {task}"))
}

/// The first VM must lead with `series`. So must the others, unless it was chosen and they lack it.
fn other_series(judged: &[&Vm], series: &str) -> Option<String> {
    let checked = judged.iter().enumerate().filter(|&(place, vm)| place == 0 || !vm.series_chosen);
    let saved = checked.filter_map(|(_, vm)| Some(vm.headline()?.series.as_str())).find(|&saved| saved != series)?;
    Some(format!("the report was saved for the {saved} series; save it again with --series {series}"))
}

#[cfg(test)]
mod tests {
    use kvmlat_model::report::Series;

    use super::*;

    fn vm(rows: &[(Series, Option<&str>)]) -> Vm {
        let row = |&(series, task): &(Series, Option<&str>)| Latency {
            series,
            task: task.map(Into::into),
            ..Latency::default()
        };
        Vm { latency: rows.iter().map(row).collect(), ..Vm::default() }
    }

    #[test]
    fn every_judged_vm_must_have_been_saved_for_the_task_and_the_series() {
        let first = vm(&[(Series::Thread, Some("ctl"))]);
        let without_tasks = vm(&[(Series::Irq, None)]);
        let task_not_leading = vm(&[(Series::Irq, None), (Series::Thread, Some("ctl"))]);
        assert_eq!(other_task(&[&first, &without_tasks], "ctl"), None);
        assert!(other_task(&[&first, &task_not_leading], "ctl").unwrap().contains("saved for irq"));
        assert!(other_series(&[&first, &without_tasks], "thread").unwrap().contains("saved for the irq series"));
    }
}
