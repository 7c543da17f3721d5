//! Sorts the rows of a table into samples, summaries, a footer, and rows whose sample is missing.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use kvmlat_units::counted;

use super::headings::{is_overruns, is_summary_label, is_within_samples};
use super::numbers::{Cell, is_missing, is_spoilt};
use super::shortfall::Shortfall;
use super::table::Table;
use super::{Error, Figure, Options, Run, text};

/// The text of a cell, with the number of its line.
type Placed<'a> = (usize, Cow<'a, str>);

/// Takes a sample with the number of its line and its text.
type Taker<'a> = dyn FnMut(usize, &str, Cell<'_>) -> Result<(), Error> + 'a;

/// Gives each number of a column to `take`. Anything else among them is an error, or keeps the run from passing a gate.
///
/// It returns the column's cells in the summary rows that cannot be larger than the samples.
pub(super) fn read<'a>(
    table: &Table<'a>,
    column: usize,
    options: &Options,
    run: &mut Run,
    take: &mut Taker<'_>,
) -> Result<Vec<Placed<'a>>, Error> {
    let group = table.heading.iter().position(|title| matches!(title.to_lowercase().as_str(), "test" | "series"));
    let overruns_column = table.heading.iter().position(|title| is_overruns(title)).filter(|&own| own != column);
    let mut groups = BTreeSet::new();
    let mut samples = 0;
    let mut decimals = Decimals::default();
    let mut overruns = Overruns::default();
    let mut valueless_lines = Vec::new();
    // Words after the last sample are a footer or the next prompt. Before a sample they are an error.
    let mut words: Vec<Placed> = Vec::new();
    // The rows since the last sample in which this column is empty.
    let mut blank_rows = 0;
    let mut summary_rows = 0;
    let mut summaries = Vec::new();
    let sample_labels = LazyCell::new(|| labels_of_samples(table));
    let mut width = table.heading.len();
    let mut last_length = 0;
    for (line, mut row) in table.rows() {
        let label = label_of(&row);
        let starts_with_digit = starts_with_digit(label);
        if has_summary_label(&row) && !sample_labels.contains(label) {
            summary_rows += 1;
            if is_within_samples(label) {
                summaries.extend(row.get(column).map(|cell| (line, cell.clone())));
            }
            continue;
        }
        let name = group.and_then(|group| row.get(group)).cloned();
        let is_chosen = name.as_deref().zip(options.series.as_deref()).is_none_or(|(name, asked)| name == asked);
        let is_record = starts_with_digit || name.is_some() || row.iter().any(|cell| Cell::parse(cell).is_some());
        let length = row.len();
        let overrun_count = overruns_column.and_then(|column| text::count(row.get(column)?));
        let cell = if column < length { row.swap_remove(column) } else { Cow::Borrowed("") };
        let Some(number) = Cell::parse(&cell) else {
            let valueless_before = valueless_lines.len();
            let is_blank = cell.is_empty();
            if is_spoilt(&cell) && !is_missing(&cell) {
                return Err(not_a_number(line, &cell));
            } else if column >= length && !is_record {
                // A title between two parts of the table has no cell in this column.
            } else if is_missing(&cell) && is_chosen {
                valueless_lines.push(line);
            } else if !is_missing(&cell) {
                if is_record || stands_for_a_sample(&cell, words.last()) {
                    valueless_lines.push(line);
                }
                words.push((line, cell));
            }
            if valueless_lines.len() > valueless_before {
                blank_rows = if is_blank { blank_rows + 1 } else { 0 };
            }
            continue;
        };
        blank_rows = 0;
        if let Some((line, cell)) = words.first() {
            return Err(not_a_number(*line, cell));
        }
        if width == 0 {
            width = length;
        }
        if length > width {
            let cause =
                format!("it has {length} cells where {width} are expected; quote cells that hold the delimiter");
            return Err(Error::Line(line, cause));
        }
        if is_chosen {
            let lost_cells = length < last_length && length == column + 1;
            let lost_decimals = decimals.are_fewer_in(&cell);
            if table.may_be_cut(line) && (lost_cells || lost_decimals) {
                run.lacks(Shortfall::CutLine(line));
            }
            take(line, &cell, number)?;
            samples += 1;
            if let Some(count) = overrun_count {
                overruns.add(count);
            }
        }
        last_length = length;
        groups.extend(name);
    }
    if (groups.len() > 1 && options.series.is_none()) || (samples == 0 && !groups.is_empty()) {
        let names = groups.into_iter().take(20).collect::<Vec<_>>().join(", ");
        return Err(Error::File(format!("its rows belong to named series; pass --series with one of: {names}")));
    }
    // Runs that stand side by side need not be equally long.
    if options.one_of_several.is_some() && blank_rows > 0 {
        valueless_lines.truncate(valueless_lines.len() - blank_rows);
        run.notes.push(format!("its column ends {} before the table does", counted(blank_rows as u64, "row")));
    }
    if let Some(&first_line) = valueless_lines.first() {
        let rows = valueless_lines.len() as u64;
        run.lacks(Shortfall::NotNumbers { rows, all_rows: rows + samples, first_line });
    } else if let Some((line, _)) = words.first() {
        run.notes.push(format!("skipped the text from line {line} on"));
    }
    if summary_rows > 0 {
        run.notes.push(format!("skipped {}", counted(summary_rows, "summary row")));
    }
    overruns.give_to(run);
    Ok(summaries)
}

fn label_of<'r>(row: &'r [Cow<'_, str>]) -> &'r str {
    row.iter().find(|cell| !cell.is_empty()).map_or("", AsRef::as_ref)
}

fn starts_with_digit(label: &str) -> bool {
    label.starts_with(|c: char| c.is_ascii_digit())
}

/// Whether a row begins with a word such as `max` or `average`.
pub(super) fn has_summary_label(row: &[Cow<'_, str>]) -> bool {
    let label = label_of(row);
    !starts_with_digit(label) && is_summary_label(label)
}

/// The labels that only look like those of summaries, such as the scenario `max_load`. They recur in a table whose rows
/// mostly have a label.
fn labels_of_samples(table: &Table<'_>) -> BTreeSet<String> {
    let mut counts: BTreeMap<String, u64> = BTreeMap::new();
    let (mut labelled, mut unlabelled) = (0, 0);
    for (_, row) in table.rows() {
        if Cell::parse(label_of(&row)).is_some() || starts_with_digit(label_of(&row)) {
            unlabelled += 1;
            continue;
        }
        labelled += 1;
        if has_summary_label(&row) {
            *counts.entry(label_of(&row).into()).or_default() += 1;
        }
    }
    counts.retain(|_, count| *count > 1 && labelled > 2 * unlabelled);
    counts.into_keys().collect()
}

/// Whether words under the samples are a logger's, such as `timeout`: one word alone, or the same words again.
fn stands_for_a_sample(cell: &str, before: Option<&Placed>) -> bool {
    cell.chars().all(char::is_alphabetic) || before.is_some_and(|(_, before)| before == cell)
}

/// How many decimals the latest cells have.
#[derive(Default)]
struct Decimals {
    latest: usize,
    /// The cells in a row that have had so many.
    alike: usize,
}

impl Decimals {
    /// Fewer cells than this may have the same number of decimals by chance.
    const ENOUGH: usize = 20;

    /// Takes the next cell. Gives whether those before it all have the same number of decimals, and it has fewer.
    fn are_fewer_in(&mut self, cell: &str) -> bool {
        let own = cell.rfind(['.', ',']).map_or(0, |mark| cell.len() - mark - 1);
        let are_fewer = own < self.latest && self.alike >= Self::ENOUGH;
        self.alike = if own == self.latest { self.alike + 1 } else { 1 };
        self.latest = own;
        are_fewer
    }
}

/// A column of overruns. It is a running total if it never falls, and else counts those of each row.
#[derive(Default)]
struct Overruns {
    last: Option<u64>,
    sum: u64,
    has_fallen: bool,
}

impl Overruns {
    fn add(&mut self, count: u64) {
        self.has_fallen |= self.last.is_some_and(|last| count < last);
        self.last = Some(count);
        self.sum = text::total([self.sum, count]);
    }

    fn give_to(self, run: &mut Run) {
        run.overruns = if self.has_fallen { Some(self.sum) } else { self.last };
        // It could as well be a flag that is set in each of the last rows.
        if run.overruns == Some(1) && self.sum > 1 {
            run.estimates.push(Figure::Overruns);
        }
    }
}

fn not_a_number(line: usize, cell: &str) -> Error {
    let shown: String = cell.chars().take(40).collect();
    Error::Line(line, format!("`{shown}` is not a latency; correct or remove it"))
}
