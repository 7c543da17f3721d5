//! libtraceevent, on good and damaged formats.

use tracedat::write::{Context, EventFormat, Settings, Value, Writer};
use tracedat::{Item, Reader, Stream, TraceFile};

/// Prints one event for each print format. Its `function` is a known symbol and its `count` is 0.
fn print(print_formats: &[&str], big_endian: bool) -> Vec<Option<String>> {
    let mut writer = Writer::new(Settings { big_endian, ..Settings::default() }).unwrap();
    writer.symbol(0x1000, "vmstat_update");
    writer.symbol(0x2000, "other");
    for (id, text) in (1..).zip(print_formats) {
        let format = EventFormat::new(id, "test", &format!("event{id}"))
            .signed("long", "function", 8)
            .signed("int", "count", 4)
            .print_fmt(text);
        writer.declare(&format);
        writer
            .event(0, id.into(), &format, Context { pid: 1, flags: 0 }, &[Value::Int(0x1000), Value::Int(0)])
            .unwrap();
    }
    let stored = tempfile::NamedTempFile::new().unwrap();
    writer.finish(stored.as_file()).unwrap();

    let file = TraceFile::open(stored.path()).unwrap();
    let printer = libtrace::Printer::new(&file).unwrap();
    let mut reader = Reader::new(vec![Stream::new(&file)], 1);
    let mut texts = Vec::new();
    while let Some(Item::Record(record)) = reader.next() {
        texts.push(printer.print(&record));
    }
    texts
}

const GOOD: &str = r#""%ps %s", REC->function, __print_symbolic(REC->count, { 0, "none" })"#;

#[test]
#[ignore = "needs libtraceevent"]
fn symbols_and_tables_are_resolved_in_either_byte_order() {
    for big_endian in [false, true] {
        assert_eq!(print(&[GOOD], big_endian), [Some("vmstat_update none".into())]);
    }
}

#[test]
#[ignore = "needs libtraceevent"]
fn a_format_that_crashes_or_defeats_the_library_spoils_no_other() {
    let texts = print(&[r#""%d", 1 / REC->count"#, r#""%d", div_s64(REC->count, 2)"#, GOOD], false);
    assert_eq!(texts[1..], [None, Some("vmstat_update none".into())]);
}
