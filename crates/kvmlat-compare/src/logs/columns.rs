//! The run that one column of a CSV file makes.
//!
//! The column, its unit and its decimal mark come from the file where it leaves no doubt, and otherwise from the user.

use super::choice::Columns;
use super::headings::{MAXIMUM, SUMMARY, has_word, unit_of};
use super::latencies::Latencies;
use super::numbers::Cell;
use super::shortfall::Shortfall;
use super::table::Table;
use super::text::{self, Text};
use super::{Decimal, Error, Measure, Options, Run, Unit, marks, rows};

pub(super) fn read(text: &Text, options: &Options) -> Result<Run, Error> {
    let table = Table::find(text, options).ok_or(Error::Unrecognised)?;
    let mut run = Run::new("csv", Measure::Unstated);
    let column = Columns::of(&table).choose(options, &mut run.notes)?;
    let title = table.heading.get(column).map_or("", String::as_str);
    run.series = Some(title.to_owned()).filter(|title| !title.is_empty());
    let unit = unit_of(title).or(options.unit);
    let decimal = marks::of_column(&table, column, unit, options, &mut run.notes)?;

    let holds_maxima = has_word(title, &MAXIMUM);
    let mut latencies = Latencies::new(table.is_short() || holds_maxima);
    let summaries = rows::read(&table, column, options, &mut run, &mut |line, text, cell| {
        latencies.add(nanoseconds(line, text, cell, unit, decimal)?);
        Ok(())
    })?;
    let values: Vec<_> = latencies.values(1).collect();
    let max_ns = values.iter().map(|&(ns, _)| ns).max().ok_or(Error::Unrecognised)?;
    let summary_ns = |line, text: &str| nanoseconds(line, text, Cell::parse(text)?, unit, decimal).ok();
    if let Some((line, _)) =
        summaries.iter().find(|(line, text)| summary_ns(*line, text).is_some_and(|ns| is_beyond(ns, max_ns)))
    {
        run.lacks(Shortfall::SummaryBeyondSamples(*line));
    }

    if holds_maxima {
        run.notes.push(format!("`{title}` holds maxima and not samples, so it gives no other figure"));
        run.max_ns = Some(max_ns);
        // Rows are windows already, and joining them would favour the shorter of two runs.
        run.maxima = latencies.all.into_iter().flatten().map(Some).collect();
        return Ok(run);
    }
    if has_word(title, &SUMMARY) {
        return Err(Error::File(format!(
            "`{title}` holds summaries; name a column of samples or of maxima with --column"
        )));
    }
    run.step_ns = [1_000_000, 1_000].into_iter().find(|step| values.iter().all(|(ns, _)| ns % step == 0)).unwrap_or(1);
    run.set_distribution(values);
    match latencies.all.take() {
        Some(samples) => {
            run.set_maxima(&samples, None);
            run.samples = samples;
        }
        None => run.set_maxima_by_place(latencies.maxima(1), None),
    }
    Ok(run)
}

/// Whether a summary is larger than rounding the maximum can make it.
fn is_beyond(summary_ns: i64, max_ns: i64) -> bool {
    summary_ns > max_ns + (max_ns.abs() / 100).max(500)
}

/// The latency in `cell`, which reads `text` on this `line`. `unit` is that of its column.
fn nanoseconds(line: usize, text: &str, cell: Cell<'_>, unit: Option<Unit>, decimal: Decimal) -> Result<i64, Error> {
    let Some(unit) = cell.unit.or(unit) else {
        return Err(Error::File("it does not state the samples' unit; pass --unit ns, us, ms or s".into()));
    };
    let Some(value) = cell.value(decimal) else {
        let cause =
            format!("`{text}` has another decimal mark than the other numbers; use the same mark in all of them");
        return Err(Error::Line(line, cause));
    };
    text::nanoseconds(value, unit.ns())
        .ok_or_else(|| Error::Line(line, format!("`{text}` is too large for a latency; check the column and its unit")))
}
