//! Recordings of real kernels on an emulated Intel processor, against the guest's own samples and what was planted.

use std::path::{Path, PathBuf};

use kvmlat_analysis::{Analysis, Options, Recording};
use kvmlat_model::cause::Kind;
use kvmlat_model::report::{Part, Report, Spike};
use kvmlat_model::rows::{Sink, TickRow};
use kvmlat_sim::US;

use super::recordings::{cyclictest_samples, data as shared};

/// A sample over this must have its tick.
const LATE_NS: i64 = 60 * US;

/// A deadline of the workload's thread, and its latency if that could be measured.
type Tick = (i64, Option<i64>);

#[derive(Default)]
struct Found {
    report: Report,
    ticks: Vec<Tick>,
    spikes: Vec<Spike>,
    pid: Option<i32>,
}

impl Sink for Found {
    fn tick(&mut self, tick: &TickRow<'_>) {
        if tick.headline {
            self.ticks.push((tick.due_ns, Some(tick.latency_ns)));
        }
    }

    fn unmeasurable(&mut self, tick: &TickRow<'_>) {
        if tick.task.map(|(_, pid)| pid) == self.pid {
            self.ticks.push((tick.due_ns, None));
        }
    }

    fn spike(&mut self, _: usize, spike: &Spike) {
        self.spikes.push(spike.clone());
    }
}

impl Found {
    fn in_recording(dir: &Path, task: Option<&str>) -> Self {
        Self::with(dir, &Options { task: task.map(String::from), ..Options::default() })
    }

    fn with(dir: &Path, options: &Options) -> Self {
        let analysis = Analysis::run(Recording::open(&[dir.into()]).unwrap(), options, &mut |_, _| ()).unwrap();
        let mut found = Self { pid: analysis.report().vms[0].latency[0].pid, ..Self::default() };
        analysis.replay(&mut found);
        found.ticks.sort_unstable();
        Self { report: analysis.into_report(), ..found }
    }
}

fn ours(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(name)
}

/// The cells of one column of a CSV file.
fn column<T: std::str::FromStr<Err: std::fmt::Debug>>(path: &Path, heading: &str) -> Vec<T> {
    let mut reader = csv::Reader::from_path(path).unwrap();
    let index = reader.headers().unwrap().iter().position(|name| name == heading).unwrap();
    reader.records().map(|row| row.unwrap()[index].parse().unwrap()).collect()
}

/// Whether `part` names what a plant of this side and kind runs.
fn names(part: &Part, side: &str, kind: &str) -> bool {
    let detail = part.detail.clone().unwrap_or_default().to_string();
    match (side, kind) {
        ("host", "kworker") => part.kind == Kind::HostTask && detail == "lab_long_work",
        ("host", "task") => part.kind == Kind::HostTask && part.name == "hog".into(),
        ("host", "irq") => part.name.to_string().contains("lab_nic"),
        ("host", "hrtimer") => part.kind == Kind::HostIrq && detail == "lab_long_hrtimer",
        ("host", "ipi") => part.kind == Kind::HostIrq && detail == "lab_long_call",
        ("guest", "apic") => part.kind == Kind::Exit && detail.starts_with("APIC 0x370"),
        ("guest", "hpet") => matches!(part.kind, Kind::Exit | Kind::Userspace) && detail.ends_with("HPET"),
        ("guest", "silent-hrtimer") => part.kind == Kind::GuestIrq && part.name.to_string() == "local_timer",
        _ => panic!("no rule for a plant of the kind {side} {kind}"),
    }
}

/// Each spike that a plant covers for more than half names that plant, and every long spike names some
/// kind of plant. Gives how many were covered.
fn assert_plants_are_named(dir: &Path, found: &Found) -> usize {
    let path = dir.join("planted.csv");
    let kinds = column::<String>(&path, "side").into_iter().zip(column::<String>(&path, "kind"));
    let plants: Vec<_> =
        kinds.zip(column::<i64>(&path, "begin_ns").into_iter().zip(column::<i64>(&path, "end_ns"))).collect();

    let mut covered = 0;
    for spike in &found.spikes {
        let (part, end) = (&spike.parts[0], spike.due_ns + spike.latency_ns);
        let covers = |(begin, until): (i64, i64)| until.min(end) - begin.max(spike.due_ns) > spike.latency_ns / 2;
        if let Some(((side, kind), _)) = plants.iter().find(|(_, span)| covers(*span)) {
            assert!(names(part, side, kind), "{}: a {side} {kind} was planted in {spike:?}", dir.display());
            covered += 1;
        } else if spike.latency_ns > 2 * LATE_NS && !plants.is_empty() {
            // A stall can move a later deadline, and a list of plants can lack one.
            let is_planted = plants.iter().any(|((side, kind), _)| names(part, side, kind));
            assert!(is_planted, "{}: nothing explains {spike:?}", dir.display());
        }
    }
    covered
}

/// Holds each tick against its sample, and prints a row of the manual's table.
fn assert_ticks_match(dir: &Path, found: &Found, pairs: &[(i64, Option<Tick>)], (over_ns, tolerance_ns): (i64, i64)) {
    let (mut late, mut unmeasurable, mut worst_error) = (0, 0, 0);
    for &(sample, tick) in pairs {
        let latency = tick.and_then(|(_, latency)| latency);
        if sample <= over_ns && latency.is_none_or(|latency| latency <= over_ns) {
            continue;
        }
        late += usize::from(sample > LATE_NS);
        assert!(tick.is_some(), "{}: a sample of {sample} ns has no tick", dir.display());
        unmeasurable += usize::from(latency.is_none());
        let error = latency.map_or(0, |latency| (sample - latency).abs());
        assert!(error <= tolerance_ns, "{}: {tick:?} for a sample of {sample} ns", dir.display());
        worst_error = worst_error.max(error);
    }
    let (name, covered) = (dir.file_name().unwrap().display(), assert_plants_are_named(dir, found));
    println!("| {name} | {} | {late} | {unmeasurable} | {:.1} | {covered} |", pairs.len(), worst_error as f64 / 1e3);
}

/// cyclictest's samples have no instants, so they are paired with the ticks in order.
fn assert_cyclictest_matches(dir: &Path, limits: (i64, i64)) -> Found {
    let (found, samples) = (Found::in_recording(dir, None), column::<i64>(&dir.join("samples.csv"), "latency_ns"));
    assert_eq!(found.ticks.len(), samples.len(), "{}", dir.display());
    let pairs: Vec<_> = samples.into_iter().zip(found.ticks.iter().copied().map(Some)).collect();
    assert_ticks_match(dir, &found, &pairs, limits);
    found
}

#[test]
fn with_the_return_to_user_space_every_sample_has_its_tick_within_3_us() {
    for name in ["fixtures/intel-dense", "fixtures/intel-guest-timer", "traces/intel-kworker", "traces/intel-quiet"] {
        let found = assert_cyclictest_matches(&ours(name), (i64::MIN, 3 * US));
        assert_eq!(found.report.vms[0].latency[0].unmeasurable, 0);
    }
}

#[test]
#[ignore = "needs ../shared"]
fn on_intel_each_late_sample_has_its_tick_and_its_plant() {
    let cases = [
        "quiet",
        "kworker",
        "host-irq",
        "apic-write",
        "ept-misconfig-hpet",
        "apic-no-apicv",
        "poll-oneshot-mixed",
        "dense",
        "near-miss",
    ];
    for case in cases {
        assert_cyclictest_matches(&shared("intel").join(case), (LATE_NS, 5 * US));
    }
}

#[test]
#[ignore = "needs ../shared"]
fn on_a_noisy_machine_each_late_sample_is_a_spike_or_unmeasurable() {
    const THRESHOLD_NS: i64 = 25_000 * US;
    let dir = shared("lab/noisy");
    let found = Found::with(&dir, &Options { threshold_ns: Some(THRESHOLD_NS), ..Options::default() });
    let samples = cyclictest_samples(&dir.join("cyclictest.txt"));
    assert_eq!(found.ticks.len(), samples.len());
    let late = samples.into_iter().zip(&found.ticks).filter(|(sample, _)| *sample > THRESHOLD_NS);
    let latencies: Vec<_> = late.map(|(_, (_, latency))| *latency).collect();
    assert_eq!(latencies.len(), 147);
    // A sample just over the threshold can be a tick just under it, since the tester reads its clock a little later.
    assert!(latencies.iter().flatten().all(|&ns| ns > THRESHOLD_NS - 500 * US), "{latencies:?}");
}

#[test]
#[ignore = "needs ../shared"]
fn a_cyclic_task_is_woken_when_it_says_it_was() {
    let dir = shared("intel/plc-cycle");
    let (found, samples) = (Found::in_recording(&dir, Some("plc")), column::<i64>(&dir.join("cycles.csv"), "woke_ns"));
    assert_eq!(found.ticks.len(), samples.len());
    let pairs: Vec<_> = samples.into_iter().zip(found.ticks.iter().copied().map(Some)).collect();
    assert_ticks_match(&dir, &found, &pairs, (LATE_NS, 5 * US));
    assert_eq!(
        found.report.vms[0].latency[0].overruns,
        column::<u64>(&dir.join("cycles.csv"), "overruns").iter().sum::<u64>()
    );
}

#[test]
#[ignore = "needs ../shared"]
fn under_xenomai_each_late_sample_has_its_tick_and_its_plant() {
    for (case, task) in [
        ("during-quiet", None),
        ("during-host-task", None),
        ("during-overruns", None),
        ("during-gravity", None),
        ("before-gravity", None),
        ("defaults-100us", None),
        ("during-nanosleep", Some("control-loop")),
    ] {
        let dir = shared("xenomai").join(case);
        let (found, path) = (Found::in_recording(&dir, task), dir.join("samples.csv"));
        let (guest, headline) = (&found.report.inputs[1], &found.report.vms[0].latency[0]);
        let recorded = guest.start_ns.unwrap()..guest.end_ns.unwrap();
        let samples = column::<i64>(&path, "due_ns").into_iter().zip(column::<i64>(&path, "latency_ns"));
        let samples: Vec<_> =
            samples.zip(column::<u64>(&path, "overruns")).filter(|((due, _), _)| recorded.contains(due)).collect();
        let tick_at = |due: i64| {
            let next = found.ticks.partition_point(|(own, _)| *own < due - 30 * US);
            found.ticks.get(next).copied().filter(|(own, _)| *own < due + 30 * US)
        };
        let pairs: Vec<_> = samples.iter().map(|&((due, latency), _)| (latency, tick_at(due))).collect();
        assert_ticks_match(&dir, &found, &pairs, (LATE_NS, 20 * US));

        let matched = pairs.iter().filter(|(_, tick)| tick.is_some()).count();
        // The workload may sleep once before it begins to take samples.
        let sampled = found.ticks.iter().filter(|(due, _)| *due > samples[0].0.0 - 30 * US);
        assert_eq!(sampled.count(), matched, "{case}: some ticks have no sample");
        assert!(samples.len() - matched <= 1, "{case}: {matched} of {} samples have a tick", samples.len());
        // The periods that the recorder's own stalls swallowed are left out with them.
        let overruns =
            samples.iter().map(|(_, overruns)| overruns).filter(|_| found.report.vms[0].recorder_delays.is_none());
        assert_eq!(headline.overruns, overruns.sum::<u64>(), "{case}");
        assert_eq!(headline.includes_gravity, Some(case.starts_with("before")), "{case}");
    }
}
