//! Finds the samples of `cyclictest -v` among the lines of a log: thread, cycle and latency, each padded to eight places.

use std::collections::BTreeMap;

use crate::logs::latencies::Latencies;
use crate::logs::text::{self, Text};

const COLUMN_WIDTH: usize = 8;

/// The samples of one thread.
pub(super) struct Samples {
    pub latencies: Latencies<i32>,
    pub first_cycle: u64,
    pub last_cycle: u64,
    pub first_line: usize,
    pub last_line: usize,
}

/// One line of samples.
#[derive(Debug, Clone, Copy)]
pub(in crate::logs) struct Sample {
    thread: u64,
    cycle: u64,
    latency: i32,
    /// The length of all that follows the second colon.
    width: usize,
}

impl Sample {
    /// Reads a line that is just as cyclictest prints it, which nearly all of a long log's are.
    #[inline]
    pub fn of_intact_line(line: &str) -> Option<Self> {
        let (thread, rest) = padded_number(line.as_bytes())?;
        let (cycle, value) = padded_number(rest.strip_prefix(b":")?)?;
        let value = value.strip_prefix(b":").filter(|value| value.len() >= COLUMN_WIDTH)?;
        let (latency, rest) = padded_number(value)?;
        // `--smi` adds a count.
        let is_whole = rest.is_empty() || (rest[0] == b' ' && padded_number(rest)?.1.is_empty());
        is_whole.then_some(Self { thread, cycle, latency: latency.try_into().ok()?, width: value.len() })
    }
}

/// The number after any spaces, and what follows it.
#[inline]
fn padded_number(bytes: &[u8]) -> Option<(u64, &[u8])> {
    const MOST_DIGITS: usize = 15;
    let bytes = &bytes[bytes.iter().position(|&byte| byte != b' ')?..];
    let (digits, rest) = bytes.split_at(bytes.iter().take_while(|byte| byte.is_ascii_digit()).count());
    if !(1..=MOST_DIGITS).contains(&digits.len()) {
        return None;
    }
    Some((digits.iter().fold(0, |number, digit| number * 10 + u64::from(digit - b'0')), rest))
}

/// The samples of a log so far.
#[derive(Default)]
pub(in crate::logs) struct Scan {
    pub(super) threads: BTreeMap<u64, Samples>,
    /// A last line that is damaged. Damage further up shows as cycles that are missing.
    pub(super) damaged_end: Option<usize>,
    /// The line in which a second run starts.
    pub(super) second_run: Option<usize>,
    keeps_all: bool,
    /// That of the latest sample.
    width: usize,
}

impl Scan {
    /// The samples of a whole text, each of which is kept.
    pub fn of(text: &Text) -> Self {
        let mut scan = Self { keeps_all: true, ..Self::default() };
        for (number, line) in text.lines() {
            scan.line(number, line, text.may_be_cut(number));
        }
        scan
    }

    /// Whether it has a sample.
    pub fn has_samples(&self) -> bool {
        !self.threads.is_empty()
    }

    /// Takes any [`text::bare`] line. Gives whether that is a sample and nothing else.
    pub fn line(&mut self, number: usize, line: &str, may_be_cut: bool) -> bool {
        let mut fields = line.splitn(3, ':');
        let Some(thread) = fields.next().and_then(text::count) else { return false };
        let (cycle, value) = (fields.next(), fields.next().unwrap_or(""));
        // The padding tells a sample from a time of day.
        let is_padded = |field: &str| field.starts_with(' ') || field.len() >= COLUMN_WIDTH;
        // `--smi` adds a count after the latency.
        let latency = value.split_whitespace().next().and_then(|latency| latency.parse::<i32>().ok());
        let is_cut = may_be_cut && value.len() < self.width;
        let sample = if is_padded(value) && !is_cut { cycle.and_then(text::count).zip(latency) } else { None };
        let Some((cycle, latency)) = sample else {
            if self.has_samples() && (may_be_cut || cycle.is_some_and(is_padded)) {
                self.damaged_end = Some(number);
            }
            return false;
        };
        self.add(number, Sample { thread, cycle, latency, width: value.len() });
        !value.contains(char::is_alphabetic)
    }

    /// Takes a sample, unless its line is shorter than the one before and so needs a closer look.
    #[inline]
    pub fn add_if_as_wide(&mut self, number: usize, sample: Sample) -> bool {
        let is_as_wide = sample.width >= self.width;
        if is_as_wide {
            self.add(number, sample);
        }
        is_as_wide
    }

    #[inline]
    fn add(&mut self, number: usize, Sample { thread, cycle, latency, width }: Sample) {
        self.width = width;
        let samples = self.threads.entry(thread).or_insert_with(|| Samples {
            latencies: Latencies::new(self.keeps_all),
            first_cycle: cycle,
            last_cycle: 0,
            first_line: number,
            last_line: number,
        });
        // For a latency of 0, `print_stat` repeats the cycle of the sample before.
        if cycle == 0 && samples.last_cycle > 0 {
            self.second_run.get_or_insert(number);
        }
        samples.latencies.add(latency);
        samples.last_cycle = cycle;
        samples.last_line = number;
        if self.threads.len() == 1 {
            self.damaged_end = None;
        }
    }
}
