//! Samples in a column of a CSV file: which column, which rows, which unit and which decimal mark.
//!
//! Each of those comes from the file where it leaves no doubt, and otherwise from the user.

use super::headings::{MAXIMUM, SUMMARY, has_word, is_overruns, unit_of};
use super::numbers::Cell;
use super::rows;
use super::table::{Delimiter, Table};
use super::text::{self, Text};
use super::{Decimal, Error, Measure, Options, Run, Unit};

const LATENCY: [&str; 9] = ["latency", "latencies", "lat", "lateness", "late", "latenz", "jitter", "delay", "gap"];
/// Headings of columns that place a sample, and are not one.
const POSITION: [&str; 19] = [
    "time",
    "timestamp",
    "ts",
    "t",
    "due",
    "start",
    "end",
    "elapsed",
    "period",
    "index",
    "i",
    "n",
    "no",
    "id",
    "seq",
    "cycle",
    "cpu",
    "thread",
    "pid",
];
const TALLY: [&str; 7] = ["count", "counts", "samples", "frequency", "occurrences", "hits", "anzahl"];
/// Fewer latencies than this can all rise by chance.
const TELLING_ROWS: usize = 10;

pub(super) fn read(text: &Text, options: &Options) -> Result<Run, Error> {
    let table = Table::find(text, options).ok_or(Error::Unrecognised)?;
    let column = match options.one_of_several {
        Some(number) => number.saturating_sub(1),
        None => choose(&table, options)?,
    };
    let title = table.heading.get(column).map_or("", String::as_str);
    let mut run = Run::new("csv", Measure::Unstated);
    run.series = Some(title.to_owned()).filter(|title| !title.is_empty());

    let cells = rows::read(&table, column, options, &mut run)?;
    let numbers = || cells.iter().filter_map(|(line, text)| Some((*line, text.as_ref(), Cell::parse(text)?)));
    let unit = unit_of(title).or(options.unit);
    let decimal = match options.decimal.or_else(|| numbers().find_map(|(.., cell)| cell.implies())) {
        Some(decimal) => decimal,
        None => undecided_mark(numbers(), table.delimiter, unit, &mut run)?,
    };
    if table.heading.is_empty()
        && decimal == Decimal::Comma
        && options.decimal.is_none()
        && table.delimiter == Delimiter::None
    {
        run.notes.push("read as one column with decimal commas; pass --column if it is two".into());
    }

    let mut samples = Vec::with_capacity(cells.len());
    for (line, text, cell) in numbers() {
        let Some(unit) = cell.unit.or(unit) else {
            return Err(Error::File("it does not state the samples' unit; pass --unit ns, us, ms or s".into()));
        };
        let Some(value) = cell.value(decimal) else {
            return Err(Error::Line(
                line,
                format!("`{text}` has another decimal mark than the other numbers; use the same mark in all of them"),
            ));
        };
        let ns = text::nanoseconds(value, unit.ns());
        samples.push(ns.ok_or_else(|| {
            Error::Line(line, format!("`{text}` is too large for a latency; check the column and its unit"))
        })?);
    }
    if samples.is_empty() {
        return Err(Error::Unrecognised);
    }
    if has_word(title, &MAXIMUM) {
        run.notes.push(format!("`{title}` holds maxima and not samples, so it gives no other figure"));
        run.max_ns = samples.iter().copied().max();
        // Rows are windows already, and joining them would favour the shorter of two runs.
        run.maxima = samples.into_iter().map(Some).collect();
        return Ok(run);
    }
    if has_word(title, &SUMMARY) {
        return Err(Error::File(format!(
            "`{title}` holds summaries; name a column of samples or of maxima with --column"
        )));
    }
    run.step_ns = [1_000_000, 1_000].into_iter().find(|step| samples.iter().all(|ns| ns % step == 0)).unwrap_or(1);
    Ok(run.with_samples(samples, None))
}

fn choose(table: &Table, options: &Options) -> Result<usize, Error> {
    let rows: Vec<_> = table.rows().take(100).map(|(_, cells)| cells).collect();
    let width = rows.iter().map(Vec::len).max().unwrap_or(0).max(table.heading.len());
    let values = |column: usize| rows.iter().filter_map(move |row| Cell::parse(row.get(column)?));
    let numeric: Vec<_> = (0..width).filter(|&column| values(column).next().is_some()).collect();
    let title = |column: usize| table.heading.get(column).map_or("", String::as_str);
    let listing = || {
        let name =
            |&column: &usize| if title(column).is_empty() { (column + 1).to_string() } else { title(column).into() };
        numeric.iter().take(20).map(name).collect::<Vec<_>>().join(", ")
    };
    if let Some(asked) = options.column.as_deref().filter(|&asked| width > 1 || title(0) == asked) {
        let named = (0..width).find(|&column| title(column).eq_ignore_ascii_case(asked));
        let column = named.or_else(|| asked.parse::<usize>().ok()?.checked_sub(1).filter(|&column| column < width));
        return column
            .ok_or_else(|| Error::File(format!("it has no column {asked}; pass --column with one of: {}", listing())));
    }
    if table.heading.is_empty() && table.delimiter == Delimiter::Spaces && numeric.len() < width {
        return Err(Error::Unrecognised);
    }
    let is_counter = |column: usize| {
        let numbers: Vec<_> = values(column).filter_map(|cell| cell.value(Decimal::Point)).collect();
        numbers.len() > 1 && numbers.windows(2).all(|pair| pair[1] == pair[0] + 1.0)
    };
    if let Some(&tally) = numeric.iter().find(|&&column| {
        width > 1 && has_word(title(column), &TALLY) && unit_of(title(column)).is_none() && !is_counter(column)
    }) {
        return Err(Error::File(format!(
            "the column `{}` makes this a histogram or a summary; give the tool's own output, or name a column of samples with --column",
            title(tally)
        )));
    }
    let rises = |column: usize| {
        let numbers = values(column).filter_map(|cell| cell.value(Decimal::Point).or(cell.value(Decimal::Comma)));
        values(column).nth(2).is_some() && numbers.is_sorted_by(|a, b| a < b)
    };
    let named = |column: usize| has_word(title(column), &LATENCY);
    let placed = |column: usize| {
        has_word(title(column), &POSITION)
            || is_overruns(title(column))
            || (!table.heading.is_empty() && is_counter(column))
    };
    // A run that has measured nothing must not vanish from among the others.
    let has_named = (0..width).any(named);
    let is_for_latencies =
        |column| if has_named { named(column) } else { !placed(column) && unit_of(title(column)).is_some() };
    if let Some(empty) = (0..width).find(|column| is_for_latencies(*column) && !numeric.contains(column)) {
        return Err(Error::File(format!(
            "the column `{}` has no numbers; fill it, or name another with --column",
            title(empty)
        )));
    }
    let tests: [&dyn Fn(usize) -> bool; 4] = [
        &|_| numeric.len() == 1,
        &named,
        &|column| {
            !placed(column) && (unit_of(title(column)).is_some() || values(column).any(|cell| cell.unit.is_some()))
        },
        &|column| !placed(column),
    ];
    let candidates =
        tests.iter().map(|test| numeric.iter().copied().filter(|&column| test(column)).collect::<Vec<_>>());
    match candidates.into_iter().find(|found| !found.is_empty()).as_deref() {
        Some(&[column]) if !named(column) && placed(column) && rises(column) => Err(Error::File(format!(
            "`{}` only rises, like a clock or a counter; if it does hold latencies, name it with --column",
            title(column)
        ))),
        Some(&[column]) => Ok(column),
        _ if table.heading.is_empty() && table.delimiter == Delimiter::Char(',') && width == 2 => Err(Error::File(
            "its commas could separate columns or be decimal marks; pass --column 2, or --decimal comma".into(),
        )),
        found => {
            // Where no heading says so, only its rising tells a clock or a counter from latencies.
            let is_clock =
                |column| rises(column) && (title(column).is_empty() || values(column).count() >= TELLING_ROWS);
            let likely = found.unwrap_or_default().iter().filter(|&&column| named(column) || !is_clock(column));
            let likely = likely.map(|&column| (column + 1, title(column).to_owned())).collect();
            Err(Error::Columns { listing: listing(), likely })
        }
    }
}

/// The decimal mark of a column in which every mark is followed by exactly three digits.
fn undecided_mark<'a>(
    numbers: impl Iterator<Item = (usize, &'a str, Cell<'a>)>,
    delimiter: Delimiter,
    unit: Option<Unit>,
    run: &mut Run,
) -> Result<Decimal, Error> {
    let (marked, plain): (Vec<_>, Vec<_>) = numbers.partition(|(.., cell)| cell.has(',') || cell.has('.'));
    let Some(&(line, text, first)) = marked.first() else { return Ok(Decimal::Point) };
    let comma = first.has(',');
    let european = delimiter == Delimiter::Char(';');
    // Tools print microseconds with three decimals, and nanoseconds with none.
    let is_whole = first.unit.or(unit) == Some(Unit::Nanoseconds);
    // A writer that drops zeros would have left some of several values with fewer decimals.
    let fractions = !is_whole && (plain.is_empty() || marked.len() < 3);
    match (comma, european) {
        _ if marked.iter().any(|(.., cell)| cell.has(',') != comma) => {}
        (true, false) if is_whole => return Ok(Decimal::Point),
        (false, true) if is_whole => return Ok(Decimal::Comma),
        (false, false) if fractions => return Ok(Decimal::Point),
        (true, true) if fractions => return Ok(Decimal::Comma),
        (false, true) if fractions && plain.is_empty() => return Ok(Decimal::Point),
        (true, false) if fractions && plain.is_empty() && delimiter != Delimiter::Char(',') => {
            run.notes.push(format!("read `{text}` with a decimal comma; pass --decimal point if it groups thousands"));
            return Ok(Decimal::Comma);
        }
        _ => {}
    }
    Err(Error::Line(
        line,
        format!("the mark in `{text}` could be decimal or group thousands; pass --decimal point or --decimal comma"),
    ))
}
