//! Reads a log from a stream. A night of `cyclictest -v` is gigabytes, so its samples are counted as they come, and only
//! its other lines are kept.

use std::io::{self, BufRead, Read};

use super::cyclictest::{Sample, Scan};
use super::stamps;
use super::text::{self, Text};

/// A log up to this size is held whole.
pub(super) const SHORT_BYTES: u64 = 8 << 20;
/// A longer one is read in parts of about this size.
const PART_BYTES: u64 = 256 << 10;

/// A log that has been read to its end, and has not been parsed.
pub struct Log {
    /// All of it, or all but the samples.
    text: String,
    taken_out: Option<TakenOut>,
}

#[derive(Default)]
struct TakenOut {
    scan: Scan,
    /// The number in the file of each line that is left.
    numbers: Vec<usize>,
    lines_read: usize,
}

impl Log {
    /// Reads `utf8`. `None` if more than `most_bytes` of it would have to be held.
    pub fn read(utf8: impl Read, most_bytes: u64) -> io::Result<Option<Self>> {
        let mut source = io::BufReader::new(utf8);
        let mut part = String::new();
        let is_at_end = read_lines(&mut source, SHORT_BYTES, most_bytes, &mut part)?;
        if is_at_end || !is_mostly_samples(&part) {
            read_lines(&mut source, most_bytes.saturating_sub(part.len() as u64), 1, &mut part)?;
            return Ok((part.len() as u64 <= most_bytes).then_some(Self { text: part, taken_out: None }));
        }
        let mut taken_out = TakenOut::default();
        let mut text = String::new();
        loop {
            // A line's last number may be cut if a message of the kernel follows, so no part ends before one.
            while source.fill_buf()?.starts_with(b"[") && (part.len() as u64) < SHORT_BYTES + PART_BYTES {
                read_lines(&mut source, 0, most_bytes, &mut part)?;
            }
            taken_out.add(&text::plain(&part), &mut text);
            if text.len() as u64 > most_bytes {
                return Ok(None);
            }
            part.clear();
            read_lines(&mut source, PART_BYTES, most_bytes, &mut part)?;
            if part.is_empty() {
                return Ok(Some(Self { text, taken_out: Some(taken_out) }));
            }
        }
    }

    /// Its text, unless samples have been taken out of that.
    pub fn whole_text(&self) -> Option<&str> {
        self.taken_out.is_none().then_some(&self.text)
    }

    /// The lines to parse, and the samples that are not among them.
    pub(super) fn parts(&self) -> (Text<'_>, Option<&Scan>) {
        match &self.taken_out {
            Some(TakenOut { scan, numbers, .. }) => (Text::excerpt(&self.text, numbers), Some(scan)),
            None => (Text::clean(&self.text), None),
        }
    }
}

/// Appends `bytes` of `source` to `text`, and then up to `longest_line` more to end the line. Gives whether that is all.
fn read_lines(source: &mut impl BufRead, bytes: u64, longest_line: u64, text: &mut String) -> io::Result<bool> {
    let mut read = std::mem::take(text).into_bytes();
    source.by_ref().take(bytes).read_to_end(&mut read)?;
    source.by_ref().take(longest_line).read_until(b'\n', &mut read)?;
    *text = String::from_utf8(read).unwrap_or_else(|cut| String::from_utf8_lossy(cut.as_bytes()).into_owned());
    Ok(source.fill_buf()?.is_empty())
}

/// Whether most of the last lines of `start` are samples.
fn is_mostly_samples(start: &str) -> bool {
    let end = text::plain(&start[start.floor_char_boundary(start.len().saturating_sub(PART_BYTES as usize))..]);
    let unstamped = stamps::strip(&end);
    let lines = || unstamped.as_deref().unwrap_or(&end).lines();
    let mut scan = Scan::default();
    2 * lines().filter(|line| scan.line(0, text::bare(line), false)).count() > lines().count()
}

impl TakenOut {
    /// Counts the samples in `part`, and appends its other lines to `rest`.
    fn add(&mut self, part: &str, rest: &mut String) {
        let unstamped = stamps::strip(part);
        // Kernel messages are told by their stamps, so a line that is kept keeps its own.
        let mut stamped = unstamped.as_ref().map(|_| part.split_inclusive('\n'));
        let mut lines = unstamped.as_deref().unwrap_or(part).split_inclusive('\n');
        while let Some(whole) = lines.next() {
            self.lines_read += 1;
            let number = self.lines_read;
            let original = stamped.as_mut().and_then(Iterator::next).unwrap_or(whole);
            let line = whole.strip_suffix('\n');
            if line.and_then(Sample::of_intact_line).is_some_and(|sample| self.scan.add_if_as_wide(number, sample)) {
                continue;
            }
            let may_be_cut = line.is_none() || lines.clone().next().is_some_and(text::is_kernel_message);
            if !self.scan.line(number, text::bare(whole), may_be_cut) {
                rest.push_str(original);
                self.numbers.push(number);
            }
        }
    }
}
