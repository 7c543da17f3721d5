//! What the tests of reading share.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::NamedTempFile;
use tracedat::write::{Context, EventFormat, Settings, Value, Writer};
use tracedat::{Error, Gap, Item, Reader, Record, Stream, Totals, TraceFile};

/// A path under the recordings beside the checkout.
pub fn shared(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data").join(path)
}

/// Every trace.dat in a directory of the shared recordings, and in its subdirectories.
pub fn shared_dat_files(directory: &str) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in shared(directory).read_dir().expect("the recordings are beside the checkout") {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(shared_dat_files(path.to_str().unwrap()));
        } else if path.extension().is_some_and(|extension| extension == "dat") {
            files.push(path);
        }
    }
    files.sort();
    files
}

/// The output of `trace-cmd report -t`.
pub fn trace_cmd_report(options: &[&str], files: &[&Path]) -> String {
    let mut command = Command::new("trace-cmd");
    command.args(["report", "-t"]).args(options).args(files.iter().flat_map(|file| ["-i".as_ref(), file.as_os_str()]));
    let output = command.output().expect("trace-cmd is installed");
    assert!(output.status.success(), "{files:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub fn saved(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

pub fn open_all(bytes: impl AsRef<[u8]>) -> Result<Vec<TraceFile>, Error> {
    TraceFile::open_all(saved(bytes.as_ref()).path())
}

pub fn open(bytes: impl AsRef<[u8]>) -> TraceFile {
    let mut files = open_all(bytes).unwrap();
    assert_eq!(files.len(), 1);
    files.remove(0)
}

/// A file with a `test:tick` event at each CPU and time. Its field `serial` is its index.
pub fn ticks(
    settings: Settings,
    events: impl IntoIterator<Item = (u32, u64)>,
    more: impl FnOnce(&mut Writer),
) -> Vec<u8> {
    let mut writer = Writer::new(settings).unwrap();
    writer.declare(&tick_format());
    for (serial, (cpu, ts)) in (0..).zip(events) {
        writer.event(cpu, ts, &tick_format(), Context { pid: 7, flags: 0 }, &[Value::Int(serial)]).unwrap();
    }
    more(&mut writer);
    let mut bytes = Vec::new();
    writer.finish(&mut bytes).unwrap();
    bytes
}

pub fn tick_format() -> EventFormat {
    EventFormat::new(1, "test", "tick").unsigned("u64", "serial", 8)
}

/// An [`Item`] that outlives its reader.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Seen {
    Event { stream: usize, cpu: u32, ts: i64 },
    Gap(Gap),
}

pub fn read_streams(streams: Vec<Stream>, threads: usize) -> (Vec<Seen>, Totals) {
    let mut reader = Reader::new(streams, threads);
    let mut seen = Vec::new();
    while let Some(item) = reader.next() {
        seen.push(match item {
            Item::Record(Record { stream, cpu, ts, .. }) => Seen::Event { stream, cpu, ts },
            Item::Gap(gap) => Seen::Gap(gap),
        });
    }
    (seen, reader.totals(0))
}

pub fn read(file: &TraceFile) -> (Vec<Seen>, Totals) {
    read_streams(vec![Stream::new(file)], 2)
}

/// The times of each CPU's events.
pub fn times_by_cpu(seen: &[Seen]) -> BTreeMap<u32, Vec<i64>> {
    let mut times = BTreeMap::<u32, Vec<i64>>::new();
    for item in seen {
        if let Seen::Event { cpu, ts, .. } = *item {
            times.entry(cpu).or_default().push(ts);
        }
    }
    times
}

pub fn gaps(seen: &[Seen]) -> Vec<Gap> {
    seen.iter().filter_map(|item| if let Seen::Gap(gap) = item { Some(*gap) } else { None }).collect()
}

/// Each event as `system:name field=value ...`, with numbers in hexadecimal and addresses resolved.
pub fn spelt(file: &TraceFile) -> Vec<String> {
    let mut reader = Reader::new(vec![Stream::new(file)], 1);
    let mut events = Vec::new();
    while let Some(item) = reader.next() {
        let Item::Record(record) = item else { continue };
        let format = file.formats().by_id(record.id).unwrap();
        let mut event = format!("{}:{}", format.system, format.name);
        for (name, field) in format.fields().iter().filter(|(name, _)| !name.starts_with("common_")) {
            let value = match field.int(record.payload) {
                Some(value) if let Some(name) = file.printk(value as u64) => name.to_owned(),
                Some(value) if let Some(name) = file.symbols().resolve(value as u64) => name.to_owned(),
                Some(value @ -9999..=9999) if value < 0 || field.is_signed() => value.to_string(),
                Some(value) => format!("{value:#x}"),
                None if field.is_text() => String::from_utf8_lossy(field.text(record.payload).unwrap()).into(),
                None => format!("{:x?}", field.bytes(record.payload).unwrap()),
            };
            event += &format!(" {name}={value}");
        }
        events.push(event);
    }
    events
}
