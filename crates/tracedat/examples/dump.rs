//! Prints what is in a trace: `cargo run -p tracedat --example dump -- [--events] FILE...`

use std::error::Error;
use std::io::{self, BufWriter, Write};

use tracedat::{Item, Reader, Record, Stream, TraceFile};

fn main() -> Result<(), Box<dyn Error>> {
    let (flags, paths): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|argument| argument == "--events");
    let mut out = BufWriter::new(io::stdout().lock());
    for path in paths {
        for file in TraceFile::open_all(path.as_ref()).map_err(|error| error.to_string())? {
            let mut reader = Reader::new(vec![Stream::new(&file)], 2);
            while let Some(item) = reader.next() {
                match item {
                    _ if flags.is_empty() => {}
                    Item::Record(record) => print_record(&mut out, &file, &record)?,
                    Item::Gap(gap) => writeln!(out, "{gap:?}")?,
                }
            }
            let meta = file.meta();
            writeln!(out, "{path}: version {}, {}, clock {:?}", meta.version, meta.compression, meta.clock_name)?;
            writeln!(out, "  {:?}\n  {:?}", meta.instances, reader.totals(0))?;
            meta.text.iter().try_for_each(|text| writeln!(out, "  {text:?}"))?;
        }
    }
    Ok(out.flush()?)
}

fn print_record(out: &mut impl Write, file: &TraceFile, record: &Record) -> io::Result<()> {
    write!(out, "{} [{}] pid {} flags {:#x}", record.ts, record.cpu, record.pid, record.flags)?;
    let Some(format) = file.formats().by_id(record.id) else { return writeln!(out, " unknown event {}", record.id) };
    write!(out, " {}:{}", format.system.escape_debug(), format.name.escape_debug())?;
    for (name, field) in format.fields().iter().filter(|(name, _)| !name.starts_with("common_")) {
        let bytes = if field.is_text() { field.text(record.payload) } else { field.bytes(record.payload) };
        match field.int(record.payload) {
            Some(value) => write!(out, " {}={value}", name.escape_debug())?,
            None => write!(out, " {}=\"{}\"", name.escape_debug(), bytes.unwrap_or_default().escape_ascii())?,
        }
    }
    writeln!(out)
}
