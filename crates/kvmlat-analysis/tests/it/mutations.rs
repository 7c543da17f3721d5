//! Seeded mutations and truncations of traces, through the whole analysis: no panic, no hang, no runaway memory.
//!
//! Each test runs itself again in a process whose memory and CPU time the kernel caps. `KVMLAT_MUTATIONS` sets the
//! number of cases, or a range of them such as `417..418`. This is a long run:
//!
//! ```sh
//! KVMLAT_MUTATIONS=10000 cargo test --release -p kvmlat-analysis --test it \
//!   --config profile.release.package.tracedat.overflow-checks=true \
//!   --config profile.release.package.kvmlat-analysis.overflow-checks=true -- --ignored mutated_recordings
//! ```

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, panic, thread};

use kvmlat_analysis::{Analysis, Options, Recording};
use kvmlat_model::rows::Sink;
use kvmlat_sim::{MS, Scenario};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tracedat::write::{self, CopyOptions};
use tracedat::{Reader, Stream, TraceFile};

const CAPPED: &str = "KVMLAT_MUTATIONS_CAPPED";
const MEMORY_KIB: u32 = 1 << 20;
const QUICK_CASES: u64 = 100;

/// The files of one recording, each with the range of its bytes that holds events.
type Base = Vec<(Vec<u8>, Range<usize>)>;

fn cases() -> Range<u64> {
    let Ok(text) = env::var("KVMLAT_MUTATIONS") else { return 0..QUICK_CASES };
    let (start, end) = text.split_once("..").unwrap_or(("0", &text));
    start.parse().unwrap()..end.parse().unwrap()
}

/// Returns true in the capped process. In the other, it waits for that to pass.
fn is_capped() -> bool {
    if env::var_os(CAPPED).is_some() {
        return true;
    }
    let cpu_seconds = 120 + cases().count() / 5;
    let status = Command::new("sh")
        .args(["-c", &format!("ulimit -d {MEMORY_KIB} && ulimit -t {cpu_seconds} && exec \"$0\" \"$@\"")])
        .arg(env::current_exe().unwrap())
        .args(["--exact", "--include-ignored", "--nocapture", thread::current().name().unwrap()])
        .env(CAPPED, "1")
        .status()
        .unwrap();
    assert!(status.success(), "{status}");
    false
}

fn whole(paths: &[PathBuf]) -> Base {
    let load = |path: &PathBuf| {
        let (bytes, file) = (fs::read(path).unwrap(), TraceFile::open(path).unwrap());
        let events = if file.meta().text.is_some() { bytes.len() } else { file.data_bytes() as usize };
        let events = bytes.len() - events..bytes.len();
        (bytes, events)
    };
    paths.iter().map(load).collect()
}

/// A stretch of a recording, uncompressed and with few symbols, so that a mutation reaches the analysis and is not
/// caught by the decompressor.
fn laid_bare(paths: &[PathBuf], length_ns: i64) -> Base {
    let files: Vec<_> = paths.iter().map(|path| TraceFile::open(path).unwrap()).collect();
    let mut reader = Reader::new(vec![Stream { wanted: Some(Vec::new()), ..Stream::new(files.last().unwrap()) }], 1);
    while reader.next().is_some() {}
    let middle = reader.totals(0).first.unwrap().midpoint(reader.totals(0).last.unwrap());
    let window = Some(middle..=middle + length_ns);
    let options = CopyOptions { window, trim_symbols: true, uncompressed: true, ..CopyOptions::default() };
    let directory = tempfile::tempdir().unwrap();
    let copy = |(index, file)| {
        let path = directory.path().join(format!("{index}.dat"));
        write::copy(Stream::new(file), &options, fs::File::create(&path).unwrap()).unwrap();
        path
    };
    whole(&files.iter().enumerate().map(copy).collect::<Vec<_>>())
}

fn mutate(bytes: &mut Vec<u8>, events: &Range<usize>, random: &mut ChaCha8Rng) {
    const EDGES: [u64; 8] = [0, 1, 0x7fff_ffff, 0xffff_ffff, 1 << 32, i64::MAX as u64, 1 << 63, u64::MAX];
    // Most of a file can be symbols, so aim at the header, the options on either side of the events, and the events.
    let len = bytes.len();
    let region = match random.random_range(0..10) {
        0 => 0..len,
        1 => 0..len.min(2000),
        2 => events.start.saturating_sub(6000)..events.start,
        3 => len.saturating_sub(300)..len,
        _ => events.clone(),
    };
    let region = if region.is_empty() { 0..len } else { region };
    let kind = random.random_range(0..8);
    if kind == 0 {
        return bytes.truncate(random.random_range(region));
    }
    for _ in 0..1 << random.random_range(0..if region == *events { 9 } else { 3 }) {
        let at = random.random_range(region.clone());
        let patch: Vec<u8> = match kind {
            1 | 2 => vec![bytes[at] ^ 1 << random.random_range(0..8)],
            3 => vec![random.random()],
            4 => vec![random.random_range(b'0'..=b'9')],
            5 => EDGES[random.random_range(0..EDGES.len())].to_le_bytes()[..4 << random.random_range(0..2)].to_vec(),
            6 => vec![0; 1 << random.random_range(0..13)],
            _ => bytes[random.random_range(region.clone())..]
                .iter()
                .copied()
                .take(1 << random.random_range(2..13))
                .collect(),
        };
        let at = if kind == 5 { at & !3 } else { at };
        bytes[at..].iter_mut().zip(patch).for_each(|(byte, new)| *byte = new);
    }
}

struct Discard;

impl Sink for Discard {
    fn wants_spans(&self) -> bool {
        true
    }
}

/// Whether the files gave a report, and not an error.
fn analyse(paths: &[PathBuf], options: &Options, in_depth: bool) -> bool {
    let Ok(analysis) = Recording::open(paths).and_then(|recording| Analysis::run(recording, options, &mut |_, _| {}))
    else {
        return false;
    };
    for (index, vm) in analysis.report().vms.iter().enumerate() {
        for spike in &vm.spikes {
            assert_eq!(spike.parts.iter().map(|part| part.ns).sum::<i64>(), spike.latency_ns);
        }
        if in_depth && index == 0 {
            analysis.tell_stories(index, &vm.spikes, &mut drop);
            analysis.replay(&mut Discard);
        }
    }
    true
}

fn survive(bases: &[Base]) {
    let directory = tempfile::tempdir().unwrap();
    let (mut reports, mut slowest, mut failures) = (0, Duration::ZERO, Vec::new());
    for case in cases() {
        let mut random = ChaCha8Rng::seed_from_u64(case);
        let base = &bases[case as usize % bases.len()];
        let victim = random.random_range(0..base.len());
        let save = |(index, (bytes, events)): (usize, &(Vec<u8>, Range<usize>))| {
            let (path, mut bytes) = (directory.path().join(index.to_string()), bytes.clone());
            if index == victim {
                mutate(&mut bytes, events, &mut random);
            }
            fs::write(&path, bytes).unwrap();
            path
        };
        let paths: Vec<_> = base.iter().enumerate().map(save).collect();
        let options =
            Options { threshold_ns: random.random_bool(0.5).then_some(1000), threads: 1, ..Options::default() };
        let (start, in_depth) = (Instant::now(), random.random_ratio(1, 4));
        match panic::catch_unwind(|| analyse(&paths, &options, in_depth)) {
            Ok(reported) => reports += usize::from(reported),
            Err(_) => failures.push(case),
        }
        slowest = slowest.max(start.elapsed());
    }
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("unknown").trim();
    println!("{} cases, {reports} reports; the slowest took {slowest:.2?}; peak memory {peak}", cases().count());
    assert!(failures.is_empty(), "these cases panicked: {failures:?}");
    assert!(reports >= cases().count() / 2, "most cases were refused, and so never reached the analysis");
}

#[test]
fn mutated_examples_are_survived() {
    if is_capped() {
        let bases = ["untuned", "amd", "xenomai", "host-only"].into_iter().flat_map(|name| {
            let directory = tempfile::tempdir().unwrap();
            let files = Scenario::named(name).unwrap().lasting(10 * MS).write(1, directory.path()).unwrap().files;
            [whole(&files), laid_bare(&files, 5 * MS)]
        });
        let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../traces/kworker");
        let example = ["trace.dat", "trace-Salamander4.dat"].map(|file| example.join(file));
        survive(&bases.chain([laid_bare(&example, 100 * MS)]).collect::<Vec<_>>());
    }
}

#[test]
#[ignore = "needs the recordings beside the checkout"]
fn mutated_recordings_are_survived() {
    if !is_capped() {
        return;
    }
    let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data");
    let pair = |name: &str| ["trace.dat", "trace-Salamander4.dat"].map(|file| data.join(name).join(file));
    let single = |name: &str| [data.join("public").join(name)];
    let mut bases = vec![
        laid_bare(&pair("public/salamander"), 50 * MS),
        laid_bare(&pair("lab/guest-task"), 150 * MS),
        laid_bare(&pair("lab/kworker"), 150 * MS),
        laid_bare(&pair("lab/quiet-arm64"), 150 * MS),
        whole(&single("dat/intel-host-raw-tsc.dat")),
        whole(&single("dat/arm32-v6.dat")),
        whole(&single("text/exits-truncated.txt")),
        whole(&single("text/excerpt-amd.txt")),
    ];
    // Whole recordings take seconds each without optimisation.
    if cases().end > QUICK_CASES {
        let pairs =
            ["public/salamander", "public/salamander-zstd", "lab/host-task-v6", "lab/lost-events", "lab/no-time-sync"];
        bases.extend(pairs.map(|name| whole(&pair(name))));
        bases.push(whole(&single("text/intel-host-report.txt")));
    }
    survive(&bases);
}
