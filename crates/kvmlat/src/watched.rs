//! Opens what `kvmlat watch` has written: a run for its figures, and a kept spike for its events.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use kvmlat_analysis::{Analysis, Options, Recording};
use kvmlat_host::format_cpu_list;
use kvmlat_model::report::{Report, Series, Spike, Vm};
use kvmlat_model::story::Story;
use kvmlat_units::{counted, duration};
use kvmlat_watch::directory::{self, Choices, KeptSpike, RUN_FILE};

use crate::present::report::WatchedRun;
use crate::protected;

/// Every spike of a kept recording is listed, so that the one that it was kept for is among them.
const ALL_SPIKES: usize = 100_000;

/// The run that `paths` name, if they do: its directory, or its `watch.json`.
pub fn run_in(paths: &[impl AsRef<Path>]) -> Option<&Path> {
    let [path] = paths else { return None };
    let path = path.as_ref();
    let dir = if path.ends_with(RUN_FILE) { path.parent()? } else { path };
    directory::is_run(dir).then_some(dir)
}

/// The report on the run in `dir` as it was saved, with the VM that `options` name first.
pub fn saved_report(dir: &Path, options: &Options) -> Result<(Report, Choices)> {
    protected::add(&dir.join(RUN_FILE));
    let directory::RunFile { mut report, choices, .. } = directory::load(dir)?;
    if let Some(name) = &options.guest {
        let names: Vec<_> = report.vms.iter().map(|vm| vm.name.as_str()).collect();
        let place = names
            .iter()
            .position(|other| other == name)
            .with_context(|| format!("--guest {name}: the run has no such VM; it has: {}", names.join(", ")))?;
        report.vms[..=place].rotate_right(1);
        for (place, vm) in report.vms.iter_mut().enumerate() {
            vm.judged = Some(place == 0);
        }
    }
    Ok((report, choices))
}

/// The same, for a command that must follow all of `options`.
pub fn report(dir: &Path, options: &Options) -> Result<Report> {
    let (mut report, choices) = saved_report(dir, options)?;
    check_choices(options, &choices, &report)
        .with_context(|| format!("{} holds the figures of a watch, and not its events", dir.display()))?;
    for vm in &mut report.vms {
        vm.spikes.truncate(options.top);
        vm.longest_exits.truncate(options.top);
        if let Some(stalls) = &mut vm.stalls {
            stalls.spikes.truncate(options.top);
        }
        if let Some(view) = &mut vm.host_view {
            view.spikes.truncate(options.top);
        }
    }
    Ok(report)
}

fn check_choices(options: &Options, choices: &Choices, report: &Report) -> Result<()> {
    ensure!(!options.asks_for_a_part(), "--since and --until cannot select a part of it; leave them out");
    let threshold = duration(choices.threshold_ns);
    ensure!(
        options.threshold_ns.is_none_or(|ns| ns == choices.threshold_ns),
        "its threshold is {threshold}; leave out --threshold. A budget can have any limit"
    );
    let headlines = || report.judged().filter_map(|place| report.vms.get(place)?.headline());
    if let Some(series) = &options.series
        && options.series != choices.series
    {
        ensure!(
            headlines().all(|row| row.series.as_str() == series),
            "it measured another series; watch again with --series {series}"
        );
    }
    if let Some(task) = &options.task
        && options.task != choices.task
    {
        ensure!(
            headlines().all(|row| row.task.as_ref() == Some(task)),
            "it measured another task; watch again with --task {task}"
        );
    }
    ensure!(
        options.cpus.is_empty() || options.cpus == choices.cpus,
        "it measured other CPUs; watch again with --cpu {}",
        format_cpu_list(&options.cpus)
    );
    Ok(())
}

/// The spike with this number and the analysis of its recording, if `paths` name a run or one of its kept spikes.
///
/// In a kept spike's directory, number 1 is the spike that it was kept for.
pub fn analyse_spike(paths: &[PathBuf], options: &Options, number: usize) -> Result<Option<(Analysis, Spike)>> {
    if let Some(dir) = run_in(paths) {
        let report = report(dir, &Options { top: number, ..options.clone() })?;
        let vm = report.vms.first().context("the run has no VM")?;
        let Some(spike) = vm.spikes.get(number - 1) else {
            bail!("--spike {number}: the run lists {} of {}", counted(vm.spikes.len() as u64, "spike"), vm.name);
        };
        let kept = directory::kept_spikes(dir).into_iter().find(|(_, kept)| is_of(kept, &vm.name, spike));
        let (dir, kept) = kept.with_context(|| format!("--spike {number}: its events were not kept for lack of room, or their directory was removed or damaged; `kvmlat report --top {number}` has its bill"))?;
        return analyse_kept(&dir, &kept).map(Some);
    }
    let has_own_choices =
        options.threshold_ns.is_some() || options.series.is_some() || options.task.is_some() || options.guest.is_some();
    match paths {
        [dir] if number == 1 && !has_own_choices => {
            directory::kept_spike(dir)?.map(|kept| analyse_kept(dir, &kept)).transpose()
        }
        _ => Ok(None),
    }
}

/// What a page shows of the run in `dir`, besides its report.
pub fn details(dir: &Path) -> Result<WatchedRun> {
    let directory::RunFile { started_unix_ms, elapsed_ns, stopped_by, .. } = directory::load(dir)?;
    Ok(WatchedRun { started_unix_ms, elapsed_ns, stopped_by, kept: directory::kept_spikes(dir) })
}

/// The story of one spike of a VM. If the run has no recording of it, the story has its bill and no steps.
pub fn story(run: &WatchedRun, vm: &Vm, spike: &Spike) -> Story {
    let from_recording = || {
        let own = run.kept.iter().find(|(_, kept)| is_of(kept, &vm.name, spike)).cloned();
        let (dir, kept) = own.or_else(|| recording_around_stall(run, vm, spike))?;
        let (analysis, found) = analyse_kept(&dir, &kept).ok()?;
        Some(Story { spike: spike.clone(), ..analysis.story(0, &found)? })
    };
    from_recording().unwrap_or_else(|| Story {
        spike: spike.clone(),
        from_ns: spike.due_ns,
        to_ns: spike.due_ns.saturating_add(spike.latency_ns),
        steps: Vec::new(),
        lanes: Vec::new(),
    })
}

/// A stall that made a tick late has no recording of its own, and is in that of the tick.
fn recording_around_stall(run: &WatchedRun, vm: &Vm, stall: &Spike) -> Option<(PathBuf, KeptSpike)> {
    if !vm.stalls.as_ref()?.spikes.contains(stall) {
        return None;
    }
    let is_around = |kept: &KeptSpike| {
        kept.notice.vm == vm.name && kept.notice.spike.vcpu == stall.vcpu && overlap(&kept.notice.spike, stall)
    };
    let (dir, mut kept) = run.kept.iter().find(|(_, kept)| is_around(kept)).cloned()?;
    kept.choices.task = None;
    kept.notice.series = Series::Stall;
    kept.notice.spike = stall.clone();
    Some((dir, kept))
}

fn end_ns(spike: &Spike) -> i64 {
    spike.due_ns.saturating_add(spike.latency_ns)
}

fn overlap(one: &Spike, other: &Spike) -> bool {
    one.due_ns < end_ns(other) && other.due_ns < end_ns(one)
}

fn is_of(kept: &KeptSpike, vm: &str, spike: &Spike) -> bool {
    let own = &kept.notice.spike;
    kept.notice.vm == vm && (own.due_ns, own.vcpu, own.guest_pid) == (spike.due_ns, spike.vcpu, spike.guest_pid)
}

fn analyse_kept(dir: &Path, KeptSpike { choices, notice, .. }: &KeptSpike) -> Result<(Analysis, Spike)> {
    let wanted = &notice.spike;
    let recording = Recording::open(&[dir.into()])?;
    recording.paths().for_each(protected::add);
    let options = Options {
        // So few ticks give a deadline less exactly, and the spike must stay one.
        threshold_ns: Some(choices.threshold_ns.min(wanted.latency_ns - wanted.latency_ns / 10)),
        task: choices.task.clone(),
        series: Some(notice.series.as_str().into()),
        guest: wanted.host_tid.map(|tid| tid.to_string()),
        top: ALL_SPIKES,
        ..Options::default()
    };
    let too_short =
        || format!("{} does not show the spike from its start; its bill is in spike.json there", dir.display());
    let analysis = Analysis::run(recording, &options, &mut |_, _| {}).with_context(too_short)?;
    let is_same = |spike: &&Spike| spike.guest_pid == wanted.guest_pid && overlap(spike, wanted);
    let spikes = analysis.report().vms.first().into_iter().flat_map(|vm| &vm.spikes);
    let found = spikes
        .filter(is_same)
        .min_by_key(|spike| end_ns(spike).abs_diff(end_ns(wanted)))
        .cloned()
        .with_context(too_short)?;
    // The watch's own bill knows more, such as the guest's function behind an exit.
    let is_identical = (found.due_ns, found.latency_ns) == (wanted.due_ns, wanted.latency_ns);
    Ok((analysis, if is_identical { wanted.clone() } else { Spike { at_edge: wanted.at_edge, ..found } }))
}
