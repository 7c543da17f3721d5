//! Feeds a watch for many simulated hours, and prints its memory, its disk and its share of a core.
//!
//! ```sh
//! cargo run --release -p kvmlat-watch --example soak -- HERTZ DURATION
//! ```
//!
//! Ten simulated seconds are read over and over, since a day of events would fill a disk. A host task makes more than
//! one spike a second. Once, in the middle, it has another name. Another task takes a new name every 80 ms.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};
use kvmlat_analysis::{Analysis, Options, Recording};
use kvmlat_model::report::Report;
use kvmlat_sim::{Cause, MS, SECOND, Scenario, US};
use kvmlat_watch::{Audience, Ending, Origin, Settings, Source, SpikeNotice, Status, Watch, directory};
use memchr::memmem::Finder;
use tracedat::{Item, Reader, Record, Stream, TraceFile};

const ROUND_NS: i64 = 10 * SECOND;
const HOG_PERIOD_NS: i64 = 700 * MS;
const KEEP: u64 = 4 << 20;
const COMMON: &[u8] = b"hog\0\0";
const RARE: &[u8] = b"rare\0";
const RENAMED: &[u8] = b"make\0\0\0\0\0\0\0\0\0\0\0\0";
const TESTER: &[u8] = b"cyclictest";
const NO_TESTER: &[u8] = b"other-loop";

/// What to feed the watch.
#[derive(Clone, Copy)]
struct Plan {
    hertz: i64,
    rounds: i64,
    /// How often a host task takes a new name.
    name_period_ns: i64,
    /// Before this round the tester does not measure.
    first_tester_round: i64,
    /// Whether it has its own name until then, and no timers. If not, it has a name that no tester has.
    tester_waits: bool,
}

/// Counts the spikes.
#[derive(Default)]
struct Counter(u64);

impl Audience for Counter {
    fn spike(&mut self, _notice: &SpikeNotice) {
        self.0 += 1;
    }

    fn status(&mut self, _status: Status) {}

    fn tell(&mut self, message: &str) {
        eprintln!("{message}");
    }
}

/// What a soak has shown.
struct Outcome {
    report: Report,
    told_spikes: u64,
    events: u64,
    /// The most that the directory took at the end of any round.
    disk_bytes: u64,
    /// The name of each kept spike's largest part.
    kept: Vec<String>,
}

/// Turns the events of the recording into those of a later round.
struct Rewriter {
    /// By stream and event id, where the event holds readings of the kernel's clock.
    readings: Vec<Vec<Vec<usize>>>,
    switch_id: u16,
    name_period_ns: i64,
    rare_from_ns: i64,
    tester_from_ns: i64,
    tester_waits: bool,
    renamed: Finder<'static>,
    payload: Vec<u8>,
}

impl Rewriter {
    fn readings_of(file: &TraceFile) -> Vec<Vec<usize>> {
        let mut readings = vec![Vec::new(); 1 << 12];
        for format in file.formats().iter().filter(|format| format.system == "timer") {
            let fields = ["expires", "softexpires", "now"].into_iter().filter_map(|name| format.field(name));
            readings[usize::from(format.id)] = fields.map(|field| field.offset()).collect();
        }
        readings
    }

    /// `None` for an event that the round lacks.
    fn rewrite<'r>(&'r mut self, record: Record<'r>, shift_ns: i64) -> Option<Record<'r>> {
        let ts = record.ts + shift_ns;
        let readings = &self.readings[record.stream][usize::from(record.id)];
        let is_switch = record.stream == 0 && record.id == self.switch_id;
        let is_before_tester = record.stream > 0 && ts < self.tester_from_ns;
        if is_before_tester && self.tester_waits && !readings.is_empty() {
            return None;
        }
        let hides_tester = is_before_tester && !self.tester_waits;
        if readings.is_empty() && !is_switch && !hides_tester {
            return Some(Record { ts, ..record });
        }
        self.payload.clear();
        self.payload.extend_from_slice(record.payload);
        for bytes in readings.iter().map(|&at| at..at + 8) {
            let ns = i64::from_le_bytes(self.payload[bytes.clone()].try_into().expect("eight bytes"));
            self.payload[bytes].copy_from_slice(&(ns + shift_ns).to_le_bytes());
        }
        if is_switch && let Some(at) = self.renamed.find(&self.payload) {
            let name = letters(ts / self.name_period_ns);
            self.payload[at..at + name.len()].copy_from_slice(&name);
        }
        if is_switch && (0..HOG_PERIOD_NS).contains(&(ts - self.rare_from_ns)) {
            self.replace(COMMON, RARE);
        }
        if hides_tester {
            self.replace(TESTER, NO_TESTER);
        }
        Some(Record { ts, payload: &self.payload, ..record })
    }

    fn replace(&mut self, old: &[u8], new: &[u8]) {
        if let Some(at) = memchr::memmem::find(&self.payload, old) {
            self.payload[at..at + new.len()].copy_from_slice(new);
        }
    }
}

/// A name that only `number` has.
fn letters(number: i64) -> [u8; 12] {
    std::array::from_fn(|place| b'a' + (number >> (4 * place) & 15) as u8)
}

fn disk_bytes(path: &Path) -> u64 {
    let inside = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| disk_bytes(&entry.path()));
    inside.sum::<u64>() + path.metadata().map_or(0, |meta| std::os::unix::fs::MetadataExt::blocks(&meta) * 512)
}

/// Calls `after_round` with the number of rounds that are done.
fn soak(plan: Plan, after_round: &mut dyn FnMut(i64)) -> Result<Outcome> {
    let Plan { hertz, rounds, name_period_ns, first_tester_round, tester_waits } = plan;
    let place = tempfile::tempdir()?;
    let period_ns = SECOND / hertz;
    let hog = Cause::HostTask("hog".into()).lasting(period_ns + 100 * US..=period_ns + 300 * US).every(HOG_PERIOD_NS);
    let scenario = Scenario::intel()
        .lasting(ROUND_NS)
        .guest(|guest| guest.period_ns = period_ns)
        .host(|host| host.cpus = 3)
        .with(hog);
    scenario.stream(1, place.path(), &mut |_| {})?;
    let analysis = Analysis::run(Recording::open(&[place.path().into()])?, &Options::default(), &mut |_, _| {})?;
    let files = analysis.streams();
    let (setup, _) = analysis.engine_start();
    let zero_ns = analysis.report().inputs[0].start_ns.context("the simulator wrote no event")?;
    let vm = &analysis.report().vms[0];
    let mut rewriter = Rewriter {
        readings: files.iter().map(|(file, _)| Rewriter::readings_of(file)).collect(),
        switch_id: files[0].0.formats().find("sched", "sched_switch").context("the host has no switches")?.id,
        name_period_ns,
        rare_from_ns: vm.spikes[0].due_ns - HOG_PERIOD_NS / 2 + rounds / 2 * ROUND_NS,
        tester_from_ns: zero_ns + first_tester_round * ROUND_NS,
        tester_waits,
        renamed: Finder::new(RENAMED),
        payload: Vec::new(),
    };

    let dir = place.path().join("run");
    fs::create_dir(&dir)?;
    let mut counter = Counter::default();
    let names = [vm.name.clone()];
    let settings = Settings { options: Options::default(), dir: Some(dir.clone()), keep: KEEP };
    let mut watch = Watch::new(&settings, Origin::Live { vms: &names, host: None }, &mut counter)?;
    watch.open(
        0,
        Source {
            streams: files.clone(),
            setup: setup.clone(),
            calibration: None,
            only_vm: Some(vm.name.clone()),
            since_ns: zero_ns,
            zero_ns,
        },
    );
    let mut events = 0;
    let mut most_bytes = 0;
    for round in 0..rounds {
        let streams = files.iter().map(|(file, clock)| Stream { file, clock: clock.clone(), wanted: None });
        let mut reader = Reader::new(streams.collect(), 1);
        while let Some(Item::Record(record)) = reader.next() {
            if record.ts < zero_ns + ROUND_NS
                && let Some(record) = rewriter.rewrite(record, round * ROUND_NS)
            {
                watch.push(0, &Item::Record(record));
                events += 1;
            }
        }
        watch.progress((round + 1) * ROUND_NS);
        most_bytes = most_bytes.max(disk_bytes(&dir));
        after_round(round + 1);
    }
    watch.limit(0, zero_ns + rounds * ROUND_NS);
    watch.close(0, &[], true);
    let report =
        watch.finish(&Ending { elapsed_ns: rounds * ROUND_NS, stopped_by: "the last round".into(), failure: None })?;
    let kept =
        directory::kept_spikes(&dir).into_iter().map(|(_, kept)| kept.notice.spike.parts[0].name.to_string()).collect();
    Ok(Outcome { report, told_spikes: counter.0, events, disk_bytes: most_bytes.max(disk_bytes(&dir)), kept })
}

fn megabytes(key: &str) -> f64 {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kib = status.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok());
    kib.unwrap_or(f64::NAN) * 1024.0 / 1e6
}

fn cpu_seconds() -> f64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [hertz, length] = &arguments[..] else { bail!("usage: soak HERTZ DURATION, such as: soak 1000 24h") };
    let rounds = (kvmlat_units::parse_duration(length).map_err(anyhow::Error::msg)? / ROUND_NS).max(2);
    // The clock starts after the first round, to leave the simulator out.
    let mut cpu_at_start = 0.0;
    let mut resident = Vec::new();
    let plan =
        Plan { hertz: hertz.parse()?, rounds, name_period_ns: 80 * MS, first_tester_round: 0, tester_waits: false };
    let outcome = soak(plan, &mut |done| {
        if done == 1 {
            cpu_at_start = cpu_seconds();
        }
        if done % (rounds / 12).max(1) == 0 {
            resident.push(format!("{:.0}", megabytes("VmRSS:")));
        }
    })?;
    let share = (cpu_seconds() - cpu_at_start) / ((rounds - 1) * ROUND_NS / SECOND) as f64;
    let vm = &outcome.report.vms[0];
    println!("kvmlat watch, {length} at {hertz} Hz, {} events:", kvmlat_units::count(outcome.events));
    println!("  processor  {:.1}% of one core, with the decompression of the input", 100.0 * share);
    println!("  memory     {:.0} MB at most; on the way {}", megabytes("VmHWM:"), resident.join(" "));
    println!("  disk       {} of {KEEP} bytes", outcome.disk_bytes);
    println!(
        "  spikes     {} told, {} kept, {} of them the rare one",
        outcome.told_spikes,
        outcome.kept.len(),
        outcome.kept.iter().filter(|name| *name == "rare").count()
    );
    println!("  verdict    {}", vm.verdict);
    for finding in &outcome.report.quality {
        println!("  finding    {}", finding.message);
    }
    Ok(())
}

#[test]
fn a_run_of_several_engines_counts_each_tick_once_and_keeps_the_rare_spike() {
    let plan = Plan { hertz: 100, rounds: 12, name_period_ns: ROUND_NS, first_tester_round: 0, tester_waits: false };
    let whole = soak(plan, &mut |_| {}).unwrap().report;
    // A name for each switch fills an engine's table within this run.
    let Outcome { report, told_spikes, disk_bytes, kept, .. } =
        soak(Plan { name_period_ns: 1, ..plan }, &mut |_| {}).unwrap();
    let figures = |report: &Report| {
        let vm = &report.vms[0];
        let row = &vm.latency[0];
        let causes: Vec<_> = vm
            .causes
            .iter()
            .map(|cause| (cause.name.to_string(), cause.spikes, cause.total_ns, cause.worst_without_ns))
            .collect();
        let exits: Vec<_> = vm.exits.iter().map(|exit| (exit.count, exit.total_ns)).collect();
        (
            (row.count, row.over_threshold, row.overruns, row.max_ns, row.p50_ns, row.p999_ns),
            causes,
            exits,
            vm.spikes.clone(),
        )
    };
    assert_eq!(figures(&report), figures(&whole));
    assert_ne!(report.vms[0].blocks, whole.vms[0].blocks, "one engine did it all");
    assert!(report.quality.iter().all(|finding| finding.code != kvmlat_model::report::QualityCode::Limit));
    assert_eq!(told_spikes, report.vms[0].latency[0].over_threshold);
    assert!(disk_bytes <= KEEP, "{disk_bytes}");
    assert_eq!(kept.iter().filter(|name| *name == "rare").count(), 1);
}

#[test]
fn a_tester_that_starts_late_in_a_steady_run_counts_from_its_first_tick() {
    let figures = |rounds, first_tester_round, tester_waits| {
        let plan = Plan { hertz: 1_000, rounds, name_period_ns: ROUND_NS, first_tester_round, tester_waits };
        let report = soak(plan, &mut |_| {}).unwrap().report;
        let row = &report.vms[0].latency[0];
        let billed: u64 = report.vms[0].causes.iter().map(|cause| cause.spikes).sum();
        (row.task.clone(), row.count, row.over_threshold, billed, row.max_ns)
    };
    let whole = figures(1, 0, false);
    assert_eq!(figures(6, 5, false), whole, "a new thread");
    assert_eq!(figures(6, 5, true), whole, "a thread that has waited");
}
