//! Text traces: `trace-cmd report`, tracefs' `trace` and `perf script`, whole or as people paste them.
//!
//! The text is converted in one pass into an unnamed trace.dat with the kernel's own event and field names, so that
//! nothing downstream needs a second decoder.

mod addresses;
mod catalogue;
mod columns;
mod event;
mod exits;
mod formats;
mod lines;
mod notes;
mod pattern;
mod shot;
mod trace;
mod trimmed;
mod value;

use std::io::Read;
use std::path::Path;

use crate::error::{ErrorKind, Fault};
use crate::stack::FRAME_MARK;
use crate::{TraceFile, input, limits};
use columns::{Columns, Origin};
use event::Event;
use lines::Lines;
use notes::Note;
use trace::{Fewer, Trace};

/// Mail can wrap one event over this many further lines.
const MOST_CONTINUATIONS: usize = 4;
/// A stack's further frames are left out once its text is this long.
const LONGEST_STACK: usize = 4096;

/// Whether `bytes`, which may be only the start of a text, have a line that is read as an event.
pub fn is_text_trace(bytes: &[u8]) -> bool {
    let mut lines = Lines::new(input::decode(bytes));
    let mut line = String::new();
    while lines.read(&mut line).unwrap_or(false) {
        // Behind syslog's `sh[812]:`, a row of `cyclictest -v` looks like an event whose name is a number.
        let event = Columns::parse(&line).and_then(|columns| Event::parse(columns.event));
        let is_timed_event = event.is_some_and(|event| event.name.starts_with(char::is_alphabetic));
        if is_timed_event || Event::find_known(&line).is_some() {
            return true;
        }
    }
    false
}

pub(crate) fn convert(path: &Path, bytes: impl Read) -> Result<Vec<TraceFile>, Fault> {
    let mut lines = Lines::new(input::decode(bytes));
    let mut converter = Converter::default();
    let (mut line, mut held) = (String::new(), Held::default());
    // Every later event would be refused for going back in time, so a first one that is out of order has to wait.
    let mut late_first = Held::default();
    while lines.read(&mut line)? {
        if let Some(columns) = Columns::parse(&line).or_else(|| converter.untimed(&line)) {
            if converter.columns == 0 && late_first.ends.is_empty() && held.is_later_than(&columns) {
                late_first = std::mem::take(&mut held);
            }
            converter.release(&mut held, false)?;
            converter.put_in_order(&mut late_first, &columns)?;
            if !converter.add_if_whole(&columns)? {
                held = Held { text: line.clone(), ends: vec![line.len()], number: lines.number };
            }
        } else if let Some(frame) = held.next_frame(&line) {
            held.add_frame(frame);
        } else if let Some((origin, note)) = notes::parse(&line) {
            converter.release(&mut held, false)?;
            converter.note(origin, note)?;
        } else if notes::resembles_an_event(&line) {
            converter.release(&mut held, false)?;
            converter.unread(lines.number, !lines.terminated);
        } else if (1..=MOST_CONTINUATIONS).contains(&held.ends.len()) {
            held.text.push(' ');
            held.text.push_str(columns::unquote(&line).trim_end());
            held.ends.push(held.text.len());
        }
    }
    let ends_the_text = held.number == lines.number && !lines.terminated;
    converter.release(&mut held, ends_the_text)?;
    converter.put_at_the_end(&mut late_first)?;
    converter.cut_short |= lines.cut_off;
    converter.finish(path)
}

/// An event that seems incomplete, with the lines after it, in case it was wrapped.
#[derive(Default)]
struct Held {
    text: String,
    /// The end of each line in `text`.
    ends: Vec<usize>,
    number: u64,
}

impl Held {
    fn columns(&self) -> Option<Columns<'_>> {
        Columns::parse(&self.text[..*self.ends.first()?])
    }

    /// The frame on `line`, if the held event is a stack that has had nothing but frames after it.
    fn next_frame<'a>(&self, line: &'a str) -> Option<&'a str> {
        let frame = columns::unquote(line).trim();
        let is_stack = || self.columns().and_then(|own| Event::parse(own.event)).is_some_and(|own| own.is_stack());
        (self.ends.len() == 1 && frame.starts_with(FRAME_MARK) && is_stack()).then_some(frame)
    }

    /// A frame becomes part of its stack's own line.
    fn add_frame(&mut self, frame: &str) {
        if self.text.len() < LONGEST_STACK {
            self.text.push(' ');
            self.text.push_str(frame);
            self.ends[0] = self.text.len();
        }
    }

    /// Whether `next` is an event of the same CPU, with the same columns, that happened well before this one.
    fn is_later_than(&self, next: &Columns) -> bool {
        let Some(own) = self.columns() else { return false };
        let is_alike = own.origin == next.origin && own.cpu == next.cpu && own.count() == next.count();
        let times = own.time.instant().zip(next.time.instant());
        is_alike && times.is_some_and(|(own, next)| own.saturating_sub(next) > crate::limits::LARGEST_STEP_BACK)
    }
}

/// What sets a trace apart from the others in its text.
struct TraceKey {
    /// The file that grep found it in.
    grepped: Option<String>,
    /// trace-cmd's name for it.
    label: Option<String>,
    /// Whether it has lines that are labelled with an instance.
    has_instances: bool,
}

#[derive(Default)]
struct Converter {
    traces: Vec<(TraceKey, Trace)>,
    /// The trace of the last line. trace-cmd leaves the label off the line after a loss.
    current: usize,
    /// The [`Columns::count`] that every event must have.
    columns: u8,
    unread_lines: u64,
    first_unread_line: Option<u64>,
    cut_short: bool,
}

/// How many of its fields an event's text gives, or `None` if it is not even an event.
fn fields_given(columns: &Columns) -> Option<usize> {
    let values = Event::parse(columns.event)?.values(&mut 16);
    Some(values.map_or(0, |values| values.tokens.iter().flatten().count()))
}

impl Converter {
    /// Lines without a timestamp count only in a text that has none at all.
    fn untimed<'a>(&self, line: &'a str) -> Option<Columns<'a>> {
        let start = (self.columns == 0).then(|| Event::find_known(line))??;
        Some(Columns::untimed(&line[..start], line[start..].trim_end()))
    }

    /// Adds an event if there is no need to wait for the next line, since it has all the fields that its like had.
    fn add_if_whole(&mut self, columns: &Columns) -> Result<bool, Fault> {
        if self.columns == 0 || columns.count() != self.columns {
            return Ok(false);
        }
        let Some(event) = Event::parse(columns.event).filter(|event| !event.is_stack()) else {
            return Ok(false);
        };
        let trace = self.trace_with_cpu(columns.origin, columns.cpu.unwrap_or(0))?;
        Ok(trace.has_format(event.name) && trace.add(columns, &event, Fewer::Refuse).map_err(Fault::temporary_file)?)
    }

    /// Adds a held event, joined to as few of the lines after it as give it the most fields.
    fn release(&mut self, held: &mut Held, is_last: bool) -> Result<(), Fault> {
        if held.ends.is_empty() {
            return Ok(());
        }
        let Held { text, ends, number } = std::mem::take(held);
        let joins =
            ends.iter().rev().filter_map(|&end| Columns::parse(&text[..end]).or_else(|| self.untimed(&text[..end])));
        joins.max_by_key(fields_given).map_or(Ok(()), |columns| self.add(&columns, number, is_last))
    }

    /// Adds a first event that was out of order once the text has reached its time, unless `next` repeats it.
    fn put_in_order(&mut self, late: &mut Held, next: &Columns) -> Result<(), Fault> {
        match late.columns() {
            Some(own) if own == *next => *late = Held::default(),
            Some(own) if own.time.instant() <= next.time.instant() => self.release(late, false)?,
            _ => {}
        }
        Ok(())
    }

    /// Settles a first event that is later than all others. Nothing shows what lies between, so an exit
    /// is counted, and any other event is left out: it would end an exit at a time that may be wrong.
    fn put_at_the_end(&mut self, late: &mut Held) -> Result<(), Fault> {
        match late.columns().map(|own| Event::parse(own.event).is_some_and(|event| event.name == "kvm_exit")) {
            Some(true) => self.release(late, false)?,
            Some(false) => self.unread(late.number, false),
            None => {}
        }
        Ok(())
    }

    /// `is_last` says that the text ends on this line, without a line end.
    fn add(&mut self, columns: &Columns, number: u64, is_last: bool) -> Result<(), Fault> {
        // A line that has lost its first columns would be put on the wrong CPU, and its time may have lost digits.
        let event = if columns.count() >= self.columns { Event::parse(columns.event) } else { None };
        let Some(event) = event else {
            self.unread(number, is_last);
            return Ok(());
        };
        let events = || self.traces.iter().map(|(_, trace)| trace.events).sum::<u64>();
        if columns.count() > self.columns && (self.columns == 0 || events() <= 1) {
            // What came before was prose that quoted an event, or a first line that had lost its start.
            self.columns = columns.count();
            self.current = self.traces.iter().take(self.current).filter(|(_, trace)| trace.events == 0).count();
            self.traces.retain(|(_, trace)| trace.events == 0);
        }
        let cpu = columns.cpu.unwrap_or(0);
        let trace = self.trace_with_cpu(columns.origin, cpu)?;
        let added = match event.body.strip_prefix("lost ") {
            Some(count) if event.name == "PERF_RECORD_LOST" => trace.lose(cpu, count.parse().ok()).map(|()| true),
            _ => trace.add(columns, &event, if is_last { Fewer::Refuse } else { Fewer::Accept }),
        };
        if !added.map_err(Fault::temporary_file)? {
            if !is_last {
                trace.miss(columns, &event).map_err(Fault::temporary_file)?;
            }
            self.unread(number, is_last);
        }
        Ok(())
    }

    fn unread(&mut self, number: u64, is_last: bool) {
        if is_last {
            self.cut_short = true;
        } else {
            self.unread_lines += 1;
            self.first_unread_line = Some(self.first_unread_line.map_or(number, |first| first.min(number)));
        }
    }

    fn note(&mut self, origin: Origin, note: Note) -> Result<(), Fault> {
        match note {
            Note::Cpus(count) => {
                let count = Fault::check_limit("CPUs", count.into(), limits::CPUS)? as u32;
                self.trace(origin, true)?.cpus = count;
            }
            Note::Lost { cpu, count } => {
                self.trace_with_cpu(origin, cpu)?.lose(cpu, count).map_err(Fault::temporary_file)?
            }
            Note::Overwritten(count) => self.trace(origin, false)?.overruns = count,
            Note::Boundary => drop(self.trace(origin, false)?),
        }
        Ok(())
    }

    /// The trace that a line belongs to. A label that is not known to be a file's is an instance's, and such lines
    /// go to the trace that has no label.
    fn trace(&mut self, origin: Origin, declares_a_file: bool) -> Result<&mut Trace, Fault> {
        let is_declared = |label: &str| self.traces.iter().any(|(own, _)| own.label.as_deref() == Some(label));
        let label = origin.label.filter(|label| declares_a_file || label.contains(".dat") || is_declared(label));
        let is_instance = label != origin.label;
        let matches = |own: &TraceKey| {
            let agrees =
                |given: Option<&str>, own: &Option<String>| given == own.as_deref() || given.is_none() && !is_instance;
            agrees(origin.grepped, &own.grepped) && agrees(label, &own.label)
        };
        if !self.traces.get(self.current).is_some_and(|(key, _)| matches(key)) {
            self.current = self.traces.iter().position(|(key, _)| matches(key)).unwrap_or(self.traces.len());
        }
        if self.current == self.traces.len() {
            Fault::check_limit("traces in one text", self.traces.len() as u64 + 1, limits::TEXT_TRACES)?;
            let trace = Trace::new(label.or(origin.grepped).map(str::to_owned)).map_err(Fault::temporary_file)?;
            let (grepped, label) = (origin.grepped.map(str::to_owned), label.map(str::to_owned));
            self.traces.push((TraceKey { grepped, label, has_instances: false }, trace));
        }
        let (source, trace) = &mut self.traces[self.current];
        source.has_instances |= is_instance;
        Ok(trace)
    }

    /// The trace that a line belongs to, after checking that `cpu` keeps the whole text within the limit on CPUs.
    fn trace_with_cpu(&mut self, origin: Origin, cpu: u32) -> Result<&mut Trace, Fault> {
        if !self.trace(origin, false)?.latest.contains_key(&cpu) {
            let others = self.traces.iter().filter_map(|(_, trace)| trace.latest.keys().max());
            let current = self.traces[self.current].1.latest.keys().max().map_or(0, |&last| u64::from(last) + 1);
            let others = others.map(|&last| u64::from(last) + 1).sum::<u64>() - current;
            Fault::check_limit("CPUs", others + u64::from(cpu) + 1, limits::CPUS)?;
        }
        Ok(&mut self.traces[self.current].1)
    }

    /// trace-cmd labels an instance's lines with its name in place of its file's (read_data_info() in trace-read.c).
    /// In a report of several files they can only be given to a file that is the only one without lines of its own.
    fn find_file_of_instances(&mut self) -> Result<(), Fault> {
        let Some(index) = self.traces.iter().position(|(own, _)| own.has_instances) else { return Ok(()) };
        let grepped = &self.traces[index].0.grepped;
        let mut files = self.traces.iter().filter(|(own, _)| own.label.is_some() && own.grepped == *grepped).peekable();
        if files.peek().is_none() {
            return Ok(());
        }
        let [(file, _)] = Vec::from_iter(files.filter(|(_, trace)| trace.events == 0))[..] else {
            let cause = "it is a report of several files, and does not say which of them its instances belong to";
            let remedy = "Give the trace.dat files, or report each file into a text of its own";
            return Err(Fault::new(ErrorKind::Unsupported, cause, remedy));
        };
        let label = file.label.clone();
        let (source, trace) = &mut self.traces[index];
        source.label = label.clone();
        trace.origin.label = label;
        Ok(())
    }

    fn finish(mut self, path: &Path) -> Result<Vec<TraceFile>, Fault> {
        self.find_file_of_instances()?;
        // A file that the report names and has no event of is a part of the recording that failed.
        let with_events = self.traces.iter().filter(|(_, trace)| trace.events > 0);
        let labels: Vec<_> = with_events.map(|(own, _)| own.label.clone()).collect();
        let is_silent_file = |own: &TraceKey| {
            own.label.as_ref().is_some_and(|label| label.contains(".dat")) && !labels.contains(&own.label)
        };
        self.traces.retain(|(own, trace)| trace.events > 0 || is_silent_file(own));
        if labels.is_empty() {
            let cause = match self.first_unread_line {
                Some(line) => format!("it is text, and none of its events can be read, starting with line {line}"),
                None => "it is text, and no line of it is a trace event".into(),
            };
            let remedy = "Give a trace.dat, or the output of `trace-cmd report`, `perf script` or tracefs' `trace`. For a latency log or a JSON report, use `kvmlat compare`";
            return Err(Fault::new(ErrorKind::NotATrace, cause, remedy));
        }
        let first_file = &self.traces[0].0.grepped;
        let merged = self.traces.len() > 1
            && self.traces.iter().all(|(own, _)| own.grepped == *first_file && own.label.is_some());
        // An unread line belongs to no trace in particular, so the first one answers for them all.
        let first = &mut self.traces[0].1.origin;
        first.unread_lines = self.unread_lines;
        first.first_unread_line = self.first_unread_line;
        let finish = |(_, mut trace): (_, Trace)| {
            trace.origin.merged = merged;
            trace.origin.cut_short = self.cut_short;
            trace.finish(path)
        };
        self.traces.into_iter().map(finish).collect()
    }
}
