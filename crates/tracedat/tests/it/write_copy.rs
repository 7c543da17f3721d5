//! Copies hold what their originals held.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use tracedat::write::{
    Compression, Context, CopyOptions, EventFormat, FileOption, Repeat, Settings, TimeSample, Value, Writer, copy,
};
use tracedat::{GapCause, Item, Reader, Stream, TraceFile};

/// A guest at 2 GHz and 1,000 cycles behind its host. CPU 0 loses events before its third; CPU 1 is in an instance.
fn original(dir: &Path) -> TraceFile {
    let call = EventFormat::new(9, "test", "call").unsigned("void *", "function", 8);
    let settings = Settings { compression: Compression::Zlib, clock: "x86-tsc".into(), cpus: 2, ..Settings::default() };
    let mut writer = Writer::new(settings).unwrap();
    for n in 1..=4 {
        if n == 3 {
            writer.lost(0, Some(7)).unwrap();
        }
        writer.event(0, n * 1000, &call, Context::default(), &[Value::Uint(n << 32 | 0x10)]).unwrap();
        writer.symbol(n << 32, &format!("function{n}"));
    }
    let instance = writer.instance("second", "x86-tsc", 8192).unwrap();
    writer.record_in(instance, 1, 2400, &[9, 0, 0, 0, 0, 0, 0, 0]).unwrap();
    writer.declare(&call);
    writer.task(5, "five");
    writer.option(FileOption::TraceId(2));
    writer.option(FileOption::Tsc2Nsec { mult: 1 << 30, shift: 31 });
    writer.option(FileOption::TimeShift {
        peer_id: 1,
        interpolated: false,
        cpus: vec![vec![TimeSample::new(1, 1000)]; 2],
    });
    writer.finish(File::create(dir.join("original.dat")).unwrap()).unwrap();
    TraceFile::open(&dir.join("original.dat")).unwrap()
}

fn copied(file: &TraceFile, options: &CopyOptions, dir: &Path) -> TraceFile {
    copy(Stream::new(file), options, File::create(dir.join("copy.dat")).unwrap()).unwrap();
    TraceFile::open(&dir.join("copy.dat")).unwrap()
}

/// `instance/cpu@time` for an event, and `lost N` for a gap.
fn outline(file: &TraceFile) -> String {
    let (mut reader, mut items) = (Reader::new(vec![Stream::new(file)], 1), Vec::new());
    while let Some(item) = reader.next() {
        items.push(match item {
            Item::Record(record) => format!("{}/{}@{}", record.instance, record.cpu, record.ts),
            Item::Gap(gap) => match gap.cause {
                GapCause::Lost(Some(count)) => format!("lost {count}"),
                other => format!("{other:?}"),
            },
        });
    }
    items.join(" ")
}

#[test]
fn a_copy_keeps_instances_losses_and_pairing() {
    for convert_timestamps in [false, true] {
        let dir = tempfile::tempdir().unwrap();
        let options = CopyOptions { convert_timestamps, ..CopyOptions::default() };
        let copy = copied(&original(dir.path()), &options, dir.path());
        assert_eq!(outline(&copy), "0/0@1000 0/0@1500 lost 7 1/1@1700 0/0@2000 0/0@2500");
        let meta = copy.meta();
        assert_eq!((meta.compression, meta.trace_id), (Compression::Zstd, Some(2)));
        assert_eq!(meta.time_shift.as_ref().unwrap().peer_id, 1);
        assert_eq!(meta.clock_name, if convert_timestamps { "local" } else { "x86-tsc" });
        assert_eq!((copy.task_names()[&5].as_str(), copy.symbols().iter().count()), ("five", 4));
    }
}

#[test]
fn a_window_keeps_only_the_losses_and_symbols_that_it_needs() {
    for (window, expected, symbols) in [
        (900..=1400, "0/0@1000", "function1 function2"),
        (1600..=2000, "lost 7 0/1@1700 0/0@2000", "function3 function4"),
        (2100..=9000, "0/0@2500", "function4"),
    ] {
        let dir = tempfile::tempdir().unwrap();
        let options =
            CopyOptions { window: Some(window), trim_symbols: true, merge_instances: true, ..CopyOptions::default() };
        let copy = copied(&original(dir.path()), &options, dir.path());
        assert_eq!(outline(&copy), expected);
        assert_eq!(copy.symbols().iter().map(|(_, name)| name).collect::<Vec<_>>().join(" "), symbols);
    }
}

#[test]
fn repeats_are_a_period_apart_in_nanoseconds() {
    let dir = tempfile::tempdir().unwrap();
    let repeat = Some(Repeat { times: 3, period: 10_000 });
    let options = CopyOptions { window: Some(0..=1200), repeat, ..CopyOptions::default() };
    assert_eq!(outline(&copied(&original(dir.path()), &options, dir.path())), "0/0@1000 0/0@11000 0/0@21000");
}

#[test]
#[ignore = "needs trace-cmd and ../shared"]
fn trace_cmd_prints_a_copy_of_a_real_recording_as_it_prints_the_original() {
    let report =
        |path: &Path| Command::new("trace-cmd").args(["report", "-t", "-i"]).arg(path).output().unwrap().stdout;
    let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data");
    for (name, convert_timestamps) in [
        ("lab/lost-events/trace.dat", false),
        ("lab/host-task-v6/trace-Salamander4.dat", true),
        ("lab/throttled/trace-Salamander4.dat", false),
        ("public/salamander-zstd/trace-Salamander4.dat", true),
        ("public/dat/arm32-v6.dat", false),
    ] {
        let (dir, original) = (tempfile::tempdir().unwrap(), TraceFile::open(&data.join(name)).unwrap());
        let options = CopyOptions { convert_timestamps, trim_symbols: convert_timestamps, ..CopyOptions::default() };
        let reports = [&original, &copied(&original, &options, dir.path())].map(|file| report(file.path()));
        let [expected, found] = reports.each_ref().map(|bytes| String::from_utf8_lossy(bytes));
        let [expected, found] = [&expected, &found].map(|text| text.lines().filter(|line| !line.ends_with("is empty")));
        assert!(expected.clone().count() > 500, "{name}");
        assert_eq!(found.clone().zip(expected.clone()).find(|(found, expected)| found != expected), None, "{name}");
        assert_eq!(found.count(), expected.count(), "{name}");
    }
}
