//! trace-cmd itself reads what the writer wrote.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use tracedat::write::{
    Compression, Context, EventFormat, FileOption, Settings, TimeSample, Value, Writer, set_options,
};

fn probe() -> EventFormat {
    EventFormat::new(300, "test", "probe")
        .signed("short", "small", 2)
        .unsigned("void *", "function", 8)
        .chars("comm", 16)
        .string("text")
        .print_fmt(r#""%hd %ps %s %s", REC->small, REC->function, REC->comm, __get_str(text)"#)
}

fn emit(writer: &mut Writer, cpu: u32, ts: u64, text: &str) {
    let values =
        [Value::Int(-2), Value::Uint(0x8100_0010), Value::Text(b"a-very-long-task-name"), Value::Text(text.as_bytes())];
    writer.event(cpu, ts, &probe(), Context { pid: 7, flags: 0 }, &values).unwrap();
}

fn finish(mut writer: Writer, dir: &Path) -> PathBuf {
    writer.declare(&probe());
    writer.symbol(0x8100_0000, "first");
    writer.symbol(0x8100_0100, "second");
    writer.task(7, "my task");
    let path = dir.join("trace.dat");
    writer.finish(File::create(&path).unwrap()).unwrap();
    path
}

/// The output's lines, with single spaces.
fn trace_cmd(args: &[&str], path: &Path) -> Vec<String> {
    let output = Command::new("trace-cmd").args(args).arg("-i").arg(path).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout).unwrap();
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

fn events(path: &Path) -> Vec<String> {
    let mut lines = trace_cmd(&["report", "-t"], path);
    lines.retain(|line| line.contains("probe:") || line.contains("DROPPED"));
    lines
}

fn line(cpu: u32, ts: u64, text: &str) -> String {
    let (seconds, nanoseconds) = (ts / 1_000_000_000, ts % 1_000_000_000);
    format!("my task-7 [{cpu:03}] {seconds}.{nanoseconds:09}: probe: -2 first a-very-long-tas {text}")
}

#[test]
#[ignore = "needs trace-cmd"]
fn every_shape_of_file_reads_back() {
    let plain = Settings { compression: Compression::None, ..Settings::default() };
    for settings in [
        Settings::default(),
        Settings { page_size: 16384, ..Settings::default() },
        Settings { big_endian: true, ..Settings::default() },
        Settings { version: 6, cpus: 4, ..plain.clone() },
        Settings { version: 6, big_endian: true, long_size: 4, ..plain.clone() },
        plain,
    ] {
        let mut writer = Writer::new(settings.clone()).unwrap();
        let (mut ts, mut expected) = (5_000_000_000, Vec::new());
        for n in 0..3000 {
            // Long pauses need a time extend, and long texts the long form of record.
            ts += if n % 97 == 0 { 3_000_000_000 } else { 1 + n };
            let (cpu, text) = (n as u32 % 2 * 2, "x".repeat(1 + n as usize % 150));
            if n == 1000 || n == 2000 {
                writer.lost(cpu, (n == 1000).then_some(12)).unwrap();
                expected.push(format!("CPU:0 [{}EVENTS DROPPED]", if n == 1000 { "12 " } else { "" }));
            }
            emit(&mut writer, cpu, ts, &text);
            expected.push(line(cpu, ts, &text));
        }
        let dir = tempfile::tempdir().unwrap();
        let found = events(&finish(writer, dir.path()));
        assert_eq!(found.iter().zip(&expected).find(|(found, expected)| found != expected), None, "{settings:?}");
        assert_eq!(found.len(), expected.len(), "{settings:?}");
    }
}

#[test]
#[ignore = "needs trace-cmd"]
fn time_may_go_backwards_on_one_cpu() {
    let mut writer = Writer::new(Settings::default()).unwrap();
    let times = [9_000_000_000, 4_000_000_000, 4_000_000_001];
    times.iter().for_each(|&ts| emit(&mut writer, 0, ts, "x"));
    let dir = tempfile::tempdir().unwrap();
    assert_eq!(events(&finish(writer, dir.path())), times.map(|ts| line(0, ts, "x")));
}

#[test]
#[ignore = "needs trace-cmd"]
fn options_set_later_replace_the_old_ones() {
    let shift = |offset| FileOption::TimeShift {
        peer_id: 1,
        interpolated: false,
        cpus: vec![vec![TimeSample::new(1, offset)]],
    };
    let guest = |trace_id, vcpus| FileOption::Guest { name: String::new(), trace_id, vcpus };
    let mut writer = Writer::new(Settings { clock: "x86-tsc".into(), ..Settings::default() }).unwrap();
    emit(&mut writer, 0, 4_000_000_000, "x");
    for option in [shift(100), guest(0xA, vec![]), guest(0xB, vec![])] {
        writer.option(option);
    }
    let dir = tempfile::tempdir().unwrap();
    let path = finish(writer, dir.path());

    set_options(&path, &[shift(2_000_000_000), guest(0xA, vec![(0, 4242)])]).unwrap();
    set_options(&path, &[FileOption::Tsc2Nsec { mult: 1 << 30, shift: 31 }]).unwrap();

    assert_eq!(events(&path), [line(0, 3_000_000_000, "x")]);
    let mut options = trace_cmd(&["dump", "--options"], &path);
    options.retain(|line| ["[trace id]", "host pid", "Option TimeShift"].iter().any(|mark| line.contains(mark)));
    assert_eq!(
        options,
        ["0xB [trace id]", "[Option TimeShift, 52 bytes]", "0xA [trace id]", "0 4242 [guest cpu, host pid]"]
    );
}

#[test]
fn a_file_that_cannot_take_options_is_left_alone() {
    let dir = tempfile::tempdir().unwrap();
    let version_6 = Settings { version: 6, compression: Compression::None, ..Settings::default() };
    let old = std::fs::read(finish(Writer::new(version_6).unwrap(), dir.path())).unwrap();
    let new = std::fs::read(finish(Writer::new(Settings::default()).unwrap(), dir.path())).unwrap();
    let path = dir.path().join("input.dat");
    for (bytes, cause) in [(&old[..], "not a version 7 file"), (&new[..200], "cut off"), (b"hello", "not a trace.dat")]
    {
        std::fs::write(&path, bytes).unwrap();
        let error = set_options(&path, &[FileOption::TraceId(1)]).unwrap_err().to_string();
        assert!(error.contains("input.dat") && error.contains(cause), "{error}");
        assert_eq!(std::fs::read(&path).unwrap(), bytes);
    }
}
