//! What the fuzz targets share.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use tempfile::TempDir;
use tracedat::{Format, Item, Reader, Stream, TraceFile};

/// The readers take paths, so inputs are saved here.
pub fn scratch() -> &'static Path {
    static SCRATCH: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());
    SCRATCH.path()
}

/// Saves `bytes` in the scratch directory.
pub fn saved(name: &str, bytes: &[u8]) -> PathBuf {
    let path = scratch().join(name);
    fs::write(&path, bytes).unwrap();
    path
}

/// Reads a payload in every way that a format offers.
pub fn read_fields(format: &Format, payload: &[u8]) {
    for (_, field) in format.fields() {
        std::hint::black_box((field.int(payload), field.text(payload)));
    }
}

/// Reads all of a file, checks what the reader promises about its items, and returns whether it was undamaged.
pub fn read_everything(file: &TraceFile) -> bool {
    let mut reader = Reader::new(vec![Stream::new(file)], 1);
    let trace_cmd_clock = file.trace_cmd_clock();
    let mut events = 0;
    while let Some(item) = reader.next() {
        let Item::Record(record) = item else { continue };
        events += 1;
        assert!(record.cpu < file.meta().cpus && usize::from(record.instance) < file.meta().instances.len());
        std::hint::black_box((
            trace_cmd_clock.convert(record.cpu, record.raw_ts),
            file.symbols().resolve(record.raw_ts),
        ));
        if let Some(format) = file.formats().by_id(record.id) {
            read_fields(format, record.payload);
        }
    }
    std::hint::black_box((file.printk(0), file.clock().with_tsc_khz(events).convert(0, u64::MAX)));
    assert_eq!(reader.totals(0).events, events);
    reader.totals(0).damage.is_empty()
}
