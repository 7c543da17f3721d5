//! Which columns of a table hold samples, by their headings and their first rows.
//!
//! A column that is wrongly left out can hide the worst sample, while one that is wrongly taken only adds a row. So a
//! column with a unit is left out only if its numbers, and not just its heading, show that it holds no latencies.

use super::headings::{MAXIMUM, SUMMARY, has_word, is_overruns, unit_of, words};
use super::numbers::Cell;
use super::table::{Delimiter, Table};
use super::{Decimal, Error, Options, Unit};

const LATENCY: [&str; 9] = ["latency", "latencies", "lat", "lateness", "late", "latenz", "jitter", "delay", "gap"];
/// Words in the headings of columns that say when a sample was taken, where, and with which setting of the test.
const CLOCK: [&str; 9] = ["time", "timestamp", "ts", "t", "due", "start", "end", "elapsed", "uptime"];
const INDEX: [&str; 11] = ["index", "i", "n", "no", "number", "id", "seq", "cycle", "cpu", "thread", "pid"];
const SETTING: [&str; 6] = ["period", "interval", "deadline", "threshold", "budget", "limit"];
/// The settings that a test also measures, so that their numbers vary.
const SPACING: [&str; 2] = ["period", "interval"];
/// Words that make a `time` a delay.
const RESPONSE: [&str; 4] = ["response", "reaction", "trip", "roundtrip"];
const TALLY: [&str; 7] = ["count", "counts", "samples", "frequency", "occurrences", "hits", "anzahl"];
/// Even a coarse clock rises by one, or more often than this.
const MOST_LEAPS: usize = 2;
/// The rows that are looked at.
const FIRST_ROWS: usize = 100;
/// Fewer latencies than this can all rise by chance.
const TELLING_ROWS: usize = 10;
/// The most columns that a message names.
const MOST_LISTED: usize = 20;

struct Column<'a> {
    index: usize,
    title: &'a str,
    /// Those of its first rows.
    numbers: Vec<f64>,
    has_unit: bool,
    /// These three hold for the whole file, where the first rows leave a doubt.
    never_falls: bool,
    /// Whether it is flat but for a leap or two, as a quiet test is that stops at its first spike.
    only_leaps: bool,
    is_constant: bool,
}

pub(super) struct Columns<'a> {
    table: &'a Table<'a>,
    all: Vec<Column<'a>>,
}

impl Column<'_> {
    fn name(&self) -> String {
        if self.title.is_empty() { (self.index + 1).to_string() } else { self.title.into() }
    }

    fn is_headed_as_latency(&self) -> bool {
        has_word(self.title, &LATENCY)
    }

    fn is_counter(&self) -> bool {
        self.numbers.len() > 1 && self.numbers.windows(2).all(|pair| pair[1] == pair[0] + 1.0)
    }

    fn only_rises(&self) -> bool {
        self.numbers.len() > 2 && self.numbers.is_sorted_by(|a, b| a < b)
    }

    /// Whether it runs as a clock does, even one that is coarse, or that the rows of several threads mix up.
    fn runs_like_a_clock(&self) -> bool {
        let quarter = self.numbers.len() / 4;
        let (first, last) = (&self.numbers[..quarter], &self.numbers[self.numbers.len() - quarter..]);
        let trends_up =
            self.numbers.len() >= TELLING_ROWS && first.iter().all(|early| last.iter().all(|late| early < late));
        trends_up || (self.never_falls && !self.only_leaps)
    }

    fn is_only_a_unit(&self) -> bool {
        self.title.parse::<Unit>().is_ok()
    }

    /// Whether it says when, where or how a sample was taken.
    fn places_samples(&self) -> bool {
        let has = |list: &[&str]| has_word(self.title, list);
        if is_overruns(self.title) {
            return true;
        }
        if !self.has_unit {
            return has(&CLOCK) || has(&INDEX) || has(&SETTING) || (!self.title.is_empty() && self.is_counter());
        }
        // `period_us` may vary, and `period_error_us` holds samples.
        let is_setting = (has(&SETTING) && self.is_constant) || (has(&SPACING) && words(self.title).count() <= 2);
        is_setting || ((has(&CLOCK) || has(&["deadline"]) || self.is_only_a_unit()) && self.runs_like_a_clock())
    }

    /// Where neither a heading nor a unit says what it is, only its rising tells a clock from latencies.
    fn is_bare_clock(&self) -> bool {
        let is_bare = !self.has_unit && !self.is_headed_as_latency();
        is_bare && self.only_rises() && (self.title.is_empty() || self.numbers.len() >= TELLING_ROWS)
    }

    /// Whether its heading promises samples.
    fn is_for_samples(&self) -> bool {
        self.is_headed_as_latency() || (self.has_unit && !self.places_samples())
    }

    /// Whether it is one more run beside a column that is headed as latencies. Loggers put many other times there.
    fn is_further_run(&self) -> bool {
        let has = |list: &[&str]| has_word(self.title, list);
        let has_other_heading = (has(&CLOCK) && !has(&RESPONSE)) || has(&SETTING) || has(&SUMMARY) || has(&MAXIMUM);
        let is_clock = self.numbers.len() >= TELLING_ROWS && self.runs_like_a_clock();
        self.has_unit && !has_other_heading && !self.is_only_a_unit() && !is_clock
    }

    /// Whether its numbers could be latencies, whatever its heading says.
    fn is_doubtful(&self) -> bool {
        let is_plain_clock = self.runs_like_a_clock() && (self.places_samples() || self.is_bare_clock());
        !self.numbers.is_empty() && !self.is_constant && !is_plain_clock && !is_overruns(self.title)
    }
}

fn number(cell: &Cell<'_>) -> Option<f64> {
    cell.value(Decimal::Point).or(cell.value(Decimal::Comma))
}

/// The first steps by which numbers rise, enough to tell leaps from a clock. `None` if they ever fall.
fn first_rises(mut numbers: impl Iterator<Item = f64>) -> Option<Vec<f64>> {
    let mut rises = Vec::new();
    let Some(mut last) = numbers.next() else { return Some(rises) };
    for number in numbers {
        if number.partial_cmp(&last)?.is_lt() {
            return None;
        }
        if number > last && rises.len() <= MOST_LEAPS {
            rises.push(number - last);
        }
        last = number;
    }
    Some(rises)
}

impl<'a> Columns<'a> {
    pub fn of(table: &'a Table<'a>) -> Self {
        let rows: Vec<_> = table.rows().take(FIRST_ROWS).map(|(_, cells)| cells).collect();
        let width = rows.iter().map(Vec::len).max().unwrap_or(0).max(table.heading.len());
        let column = |index: usize| {
            let title = table.heading.get(index).map_or("", String::as_str);
            let cells: Vec<_> = rows.iter().filter_map(|row| Cell::parse(row.get(index)?)).collect();
            let has_unit = unit_of(title).is_some() || cells.iter().any(|cell| cell.unit.is_some());
            let numbers: Vec<_> = cells.iter().filter_map(number).collect();
            // A quiet run can look like a setting at first, so a flat column is read on until it falls.
            let is_flat =
                has_unit && width > 1 && numbers.len() >= TELLING_ROWS && numbers[0] == numbers[numbers.len() / 4];
            let all = || table.rows().filter_map(|(_, row)| number(&Cell::parse(row.get(index)?)?));
            let rises = if is_flat { first_rises(all()) } else { first_rises(numbers.iter().copied()) };
            let never_falls = rises.is_some();
            let is_constant = rises.as_ref().is_some_and(Vec::is_empty);
            let only_leaps =
                is_flat && rises.is_some_and(|rises| rises.len() <= MOST_LEAPS && rises.iter().any(|&rise| rise > 1.0));
            Column { index, title, numbers, has_unit, never_falls, only_leaps, is_constant }
        };
        Self { table, all: (0..width).map(column).collect() }
    }

    /// The index of the column to read. If it leaves out columns that may hold latencies too, `notes` says so.
    pub fn choose(&self, options: &Options, notes: &mut Vec<String>) -> Result<usize, Error> {
        let has_choice = |asked: &&str| self.all.len() > 1 || self.all.iter().any(|only| only.title == *asked);
        if let Some(asked) = options.column.as_deref().filter(has_choice) {
            return self.named(asked);
        }
        self.check()?;
        let likely = self.likely(options.takes_every_column);
        let is_unread =
            |column: &&Column<'_>| column.is_doubtful() && likely.iter().all(|read| read.index != column.index);
        let unread = listing(self.all.iter().filter(is_unread));
        if !unread.is_empty() {
            notes.push(format!("did not read these columns: {unread}; if one holds latencies, name it with --column"));
        }
        if let Some(number) = options.one_of_several {
            return Ok(number.saturating_sub(1));
        }
        let has_bare_commas = self.table.heading.is_empty() && self.table.delimiter == Delimiter::Char(',');
        match likely[..] {
            [only] if !only.is_headed_as_latency() && only.places_samples() && only.only_rises() => {
                Err(Error::File(format!(
                    "`{}` only rises, like a clock or a counter; if it does hold latencies, name it with --column",
                    only.title
                )))
            }
            [only] => Ok(only.index),
            _ if has_bare_commas && self.all.len() == 2 => Err(Error::File(
                "its commas could separate columns or be decimal marks; pass --column 2, or --decimal comma".into(),
            )),
            _ => {
                let runs = likely.iter().filter(|column| !column.is_bare_clock());
                let likely = runs.map(|column| (column.index + 1, column.title.to_owned())).collect();
                Err(Error::Columns { listing: listing(self.numeric()), likely })
            }
        }
    }

    fn numeric(&self) -> impl Iterator<Item = &Column<'a>> {
        self.all.iter().filter(|column| !column.numbers.is_empty())
    }

    /// The column with this heading, or this number from 1.
    fn named(&self, asked: &str) -> Result<usize, Error> {
        let by_title = self.all.iter().position(|column| column.title.eq_ignore_ascii_case(asked));
        let by_number = || asked.parse::<usize>().ok()?.checked_sub(1).filter(|&index| index < self.all.len());
        by_title.or_else(by_number).ok_or_else(|| {
            Error::File(format!("it has no column {asked}; pass --column with one of: {}", listing(self.numeric())))
        })
    }

    /// Refuses prose, a histogram, and a table in which a run has measured nothing.
    fn check(&self) -> Result<(), Error> {
        let has_words = self.numeric().count() < self.all.len();
        if self.table.heading.is_empty() && self.table.delimiter == Delimiter::Spaces && has_words {
            return Err(Error::Unrecognised);
        }
        let is_tally =
            |column: &&Column<'_>| has_word(column.title, &TALLY) && !column.has_unit && !column.is_counter();
        if let Some(tally) = self.numeric().find(is_tally).filter(|_| self.all.len() > 1) {
            return Err(Error::File(format!(
                "the column `{}` makes this a histogram or a summary; give the tool's own output, or name a column of samples with --column",
                tally.title
            )));
        }
        let has_latency_heading = self.all.iter().any(Column::is_headed_as_latency);
        let is_a_run = |column: &Column<'_>| {
            if has_latency_heading { column.is_headed_as_latency() } else { column.is_for_samples() }
        };
        if let Some(empty) = self.all.iter().find(|column| column.numbers.is_empty() && is_a_run(column)) {
            return Err(Error::File(format!(
                "the column `{}` has no numbers; fill it, or name another with --column",
                empty.title
            )));
        }
        Ok(())
    }

    /// The columns that pass the first of these tests which any passes.
    fn likely(&self, takes_every_column: bool) -> Vec<&Column<'a>> {
        let is_only = self.numeric().count() == 1;
        let has_latency_heading = self.numeric().any(Column::is_headed_as_latency);
        let is_further_run = |column: &Column<'_>| takes_every_column && has_latency_heading && column.is_further_run();
        let tests: [&dyn Fn(&Column<'_>) -> bool; 4] = [
            &|_| is_only,
            &|column| column.is_headed_as_latency() || is_further_run(column),
            &|column| column.is_for_samples(),
            &|column| !column.places_samples(),
        ];
        let mut passing =
            tests.into_iter().map(|test| self.numeric().filter(|column| test(column)).collect::<Vec<_>>());
        passing.find(|found| !found.is_empty()).unwrap_or_default()
    }
}

fn listing<'a>(columns: impl Iterator<Item = &'a Column<'a>>) -> String {
    columns.take(MOST_LISTED).map(Column::name).collect::<Vec<_>>().join(", ")
}
