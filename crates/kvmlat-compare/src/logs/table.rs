//! Finds the table in a CSV file: its delimiter, its heading, and the rows that hold data.

use std::borrow::Cow;

use super::numbers::{Cell, is_missing, is_spoilt};
use super::text::Text;
use super::{Decimal, Options, Unit};

/// Lines that are looked at to find the delimiter and the heading.
const SAMPLE: usize = 200;

/// What separates the cells of a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Delimiter {
    Char(char),
    Spaces,
    /// There is one column.
    None,
}

pub(super) struct Table<'a> {
    text: &'a Text<'a>,
    pub delimiter: Delimiter,
    /// The cells of the heading, or none.
    pub heading: Vec<String>,
    /// The number of the first line of data.
    start: usize,
}

impl<'a> Table<'a> {
    pub fn find(text: &'a Text<'a>, options: &Options) -> Option<Self> {
        let lines: Vec<_> = content(text).take(SAMPLE).collect();
        let body: Vec<_> = lines.iter().filter(|(_, line)| !is_comment(line)).copied().collect();
        // Titles come first, so the later lines show the layout. A lone `NaN` shows none.
        let body: Vec<_> = body.into_iter().filter(|(_, line)| !is_placeholder(line)).collect();
        let late = &body[body.len() / 2..];
        let mostly =
            |test: &dyn Fn(&str) -> bool| 2 * late.iter().filter(|(_, line)| test(line)).count() >= late.len().max(1);
        let splits = |delimiter| {
            mostly(&|line| {
                let cells = split(line, delimiter);
                (cells.len() > 1 || matches!(delimiter, Delimiter::Char(mark) if line.ends_with(mark)))
                    && is_data(&cells)
            })
        };
        let found = ['\t', ';', '|', ','].map(Delimiter::Char).into_iter().find(|&delimiter| splits(delimiter));
        let single = mostly(&|line| is_data(&split(line, Delimiter::None)));
        let with = |delimiter| Self::with(text, &lines, delimiter);
        match found {
            Some(comma @ Delimiter::Char(',')) if single => {
                let (two, one) = (with(comma)?, with(Delimiter::None));
                let first = |line: &str| line.split(',').next().and_then(|cell| cell.trim().parse::<i64>().ok());
                let counts_up = body.iter().filter_map(|(_, line)| first(line)).is_sorted();
                let one_column = match two.heading.len() {
                    0 if options.decimal == Some(Decimal::Comma) => true,
                    0 => {
                        one.as_ref().is_some_and(|one| !one.heading.is_empty())
                            || !(counts_up || options.column.is_some())
                    }
                    columns => columns == 1,
                };
                if one_column { one } else { Some(two) }
            }
            Some(delimiter) => with(delimiter),
            None if single => with(Delimiter::None).map(|one| {
                // `7 123` under a heading of two words is two cells, unless a word is the unit.
                with(Delimiter::Spaces)
                    .filter(|two| mostly(&|line| line.trim().contains(' ')) && two.is_spaced())
                    .unwrap_or(one)
            }),
            None => splits(Delimiter::Spaces).then(|| with(Delimiter::Spaces))?,
        }
    }

    fn with(text: &'a Text<'a>, lines: &[(usize, &str)], delimiter: Delimiter) -> Option<Self> {
        let rows: Vec<_> = lines.iter().map(|&(number, line)| (number, line, split(line, delimiter))).collect();
        let data = |row: &(usize, &str, Vec<Cow<str>>)| !is_comment(row.1) && is_data(&row.2);
        // A line such as `Period;100` above the heading has a number too, so data starts at the first
        // of the rows that have their numbers where most rows do.
        let shape = |cells: &[Cow<str>]| cells.iter().map(|cell| Cell::parse(cell).is_some()).collect::<Vec<_>>();
        let shapes: Vec<_> = rows.iter().filter(|row| data(row)).map(|row| shape(&row.2)).collect();
        let count = |shape: &Vec<bool>| shapes.iter().filter(|&other| other == shape).count();
        let usual =
            shapes.iter().max_by_key(|&shape| (count(shape), shape.iter().filter(|&&number| number).count()))?;
        let mut first = rows.iter().position(|row| data(row) && shape(&row.2) == *usual)?;
        let is_heading = |row: &(usize, &str, Vec<Cow<str>>)| {
            let cells = split(row.1.trim_start_matches(['#', ' ']), delimiter);
            let fits = cells.len() >= usual.len() && (delimiter != Delimiter::Spaces || cells.len() == usual.len());
            let is_sample = row.2.len() == 1 && !is_comment(row.1) && (is_missing(&row.2[0]) || is_spoilt(&row.2[0]));
            (fits && !is_data(&cells) && !is_sample && !row.1.contains("$ "))
                .then(|| cells.into_iter().map(Cow::into_owned).collect::<Vec<_>>())
        };
        let above = rows[..first].iter().enumerate().rev();
        let mut headings = above.filter_map(|(at, row)| Some((at, is_comment(row.1), is_heading(row)?)));
        let nearest = headings.clone().find(|heading| !heading.1).or_else(|| headings.next());
        let mut heading = Vec::new();
        match nearest {
            Some((at, _, cells)) => {
                first = at + 1;
                heading = cells;
                // A row of units belongs to the row of names above it.
                if heading.iter().any(|cell| is_unit(cell))
                    && heading.iter().all(|cell| is_unit(cell) || cell.chars().count() < 4)
                    && let Some(names) = at.checked_sub(1).and_then(|above| is_heading(&rows[above]))
                {
                    heading = names
                        .iter()
                        .zip(&heading)
                        .map(|(name, unit)| format!("{name} {unit}").trim().to_owned())
                        .collect();
                }
            }
            None => first = rows.iter().position(|row| data(row) || is_placeholder(row.1))?,
        }
        Some(Self { text, delimiter, heading, start: rows.get(first)?.0 })
    }

    fn is_spaced(&self) -> bool {
        self.rows().next().is_some_and(|(_, cells)| cells.len() > 1)
            && !self.heading.iter().any(|cell| is_unit(cell))
            && self.rows().take(SAMPLE).all(|(_, cells)| cells.iter().all(|cell| !is_unit(cell)))
    }

    /// The rows under the heading, with their line numbers.
    pub fn rows(&self) -> impl Iterator<Item = (usize, Vec<Cow<'a, str>>)> + use<'a, '_> {
        content(self.text)
            .filter(|&(number, line)| number >= self.start && !is_comment(line))
            .map(|(number, line)| (number, split(line, self.delimiter)))
            .filter(|(_, cells)| !cells.is_empty() && !cells.iter().eq(&self.heading))
    }

    /// Whether its file is so short that every sample can be kept.
    pub fn is_short(&self) -> bool {
        self.text.as_str().len() as u64 <= super::stream::SHORT_BYTES
    }

    /// Whether the row on this line may have lost its end.
    pub fn may_be_cut(&self, line: usize) -> bool {
        self.text.may_be_cut(line)
    }
}

/// The lines without fences, rules, rows of empty cells and Excel's `sep=`.
fn content<'a>(text: &'a Text<'a>) -> impl Iterator<Item = (usize, &'a str)> {
    text.raw_lines()
        .map(|(number, line)| (number, line.trim_end_matches("^C").trim_start_matches(['\u{feff}', ' '])))
        .filter(|(_, line)| {
            (line.contains(char::is_alphanumeric) || line.trim() == "-")
                && !["```", "~~~", "sep=", "\"sep="].iter().any(|mark| line.starts_with(mark))
        })
}

fn is_comment(line: &str) -> bool {
    line.starts_with("//") || (line.starts_with('#') && !is_spreadsheet_error(line))
}

/// Whether a line starts with a cell such as `#N/A`, `#DIV/0!` or `#NAME?`.
fn is_spreadsheet_error(line: &str) -> bool {
    let word = line.split([',', ';', '\t', '|', ' ']).next().unwrap_or("");
    let is_shouted = word.len() > 2 && !word.contains(char::is_lowercase) && word.ends_with(['!', '?']);
    word == "#N/A" || is_shouted
}

/// Whether a whole line stands for a sample that has no value.
fn is_placeholder(line: &str) -> bool {
    is_missing(line.trim().trim_matches('"'))
}

/// Whether a cell is a unit alone, in brackets or not.
fn is_unit(cell: &str) -> bool {
    cell.trim_matches(['(', ')', '[', ']']).parse::<Unit>().is_ok()
}

fn is_data(cells: &[Cow<str>]) -> bool {
    cells.iter().any(|cell| Cell::parse(cell).is_some())
}

/// The trimmed cells of a line, without the empty ones at its end.
fn split(line: &str, delimiter: Delimiter) -> Vec<Cow<'_, str>> {
    let mut cells: Vec<Cow<str>> = match delimiter {
        Delimiter::None => vec![line.trim().trim_matches([',', ';', '|']).trim().trim_matches('"').into()],
        Delimiter::Spaces => line.split_whitespace().map(|cell| cell.trim_matches('"').into()).collect(),
        Delimiter::Char(mark) if line.contains('"') => {
            let mut reader = csv::ReaderBuilder::new();
            reader.delimiter(mark as u8).has_headers(false).buffer_capacity(line.len() + 1);
            let record = reader.from_reader(line.as_bytes()).into_records().next().and_then(Result::ok);
            record.iter().flatten().map(|cell| cell.trim().trim_matches('"').to_owned().into()).collect()
        }
        Delimiter::Char('|') => line.trim().trim_start_matches('|').split('|').map(|cell| cell.trim().into()).collect(),
        Delimiter::Char(mark) => line.split(mark).map(|cell| cell.trim().into()).collect(),
    };
    while cells.pop_if(|cell| cell.is_empty()).is_some() {}
    cells
}
