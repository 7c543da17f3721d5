//! The table of `kvmlat compare`, as a document, CSV or JSON.

use std::ffi::OsStr;
use std::path::Path;

use anyhow::Result;
use kvmlat_compare::gate::{Check, Outcome};
use kvmlat_compare::logs::{Figure, Measure, Run};
use serde::Serialize;

use super::document::Block;
use super::exits_compared::{self, ExitRate};
use super::json;
use super::table::{self, Table};
use crate::budget;
use crate::present::export::csv::defuse;

/// One run of the table, with its name and its checks.
#[derive(Debug, Serialize)]
pub struct JudgedRun {
    /// What the user calls it.
    pub name: String,
    path: String,
    /// The run's figures.
    #[serde(flatten)]
    pub run: Run,
    /// The run's maximum divided by the first run's.
    ratio: Option<f64>,
    /// How it did against the budget, if there is one.
    pub verdict: Option<Outcome>,
    checks: Vec<Check>,
    /// For a trace of a host.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    exits: Vec<ExitRate>,
}

impl JudgedRun {
    /// A row under `first`, or the first row itself.
    pub fn new(name: &OsStr, path: &Path, run: Run, checks: Vec<Check>, first: Option<&JudgedRun>) -> Self {
        let reference = first.map_or(run.max_ns, |first| first.run.max_ns).filter(|&ns| ns > 0);
        Self {
            name: name.to_string_lossy().into(),
            path: path.to_string_lossy().into(),
            ratio: run.max_ns.zip(reference).map(|(max, first)| max as f64 / first as f64),
            verdict: (!checks.is_empty()).then(|| Outcome::of(&checks)),
            exits: run.report.as_deref().map(exits_compared::rates).unwrap_or_default(),
            run,
            checks,
        }
    }

    /// The run's durations in the table's order, each with the mark of an inexact one.
    fn durations(&self) -> [(Option<i64>, &'static str); 6] {
        let run = &self.run;
        let bound = self.mark(Figure::Percentiles);
        [
            (run.min_ns, ""),
            (run.mean_ns, self.mark(Figure::Mean)),
            (run.p99_ns, bound),
            (run.p999_ns, bound),
            (run.max_ns, self.mark(Figure::Max)),
            (run.stdev_ns, self.mark(Figure::Stdev)),
        ]
    }

    fn mark(&self, figure: Figure) -> &'static str {
        match figure {
            _ if !self.run.estimates.contains(&figure) => "",
            Figure::Percentiles | Figure::Max => "≤",
            Figure::Overruns => "≥",
            _ => "~",
        }
    }
}

/// The table for people. Every duration is in microseconds, to the last digit that the file has.
fn grid(rows: &[JudgedRun]) -> (Vec<&'static str>, Vec<Vec<String>>) {
    let mut headings =
        vec!["run", ">count", ">min", ">mean", ">p99", ">p99.9", ">max", ">stdev", ">overruns", ">ratio"];
    if rows.iter().any(|row| row.verdict.is_some()) {
        headings.push(">budget");
    }
    let whole = |column: usize| rows.iter().filter_map(|row| row.durations()[column].0).all(|ns| ns % 1_000 == 0);
    let cells = |row: &JudgedRun| {
        let mut cells = vec![row.name.clone()];
        cells.push(
            row.run
                .count
                .map_or(String::new(), |count| format!("{}{}", row.mark(Figure::Count), kvmlat_units::count(count))),
        );
        for (column, (ns, mark)) in row.durations().into_iter().enumerate() {
            let decimals = if whole(column) { 0 } else { 3 };
            cells.push(ns.map_or(String::new(), |ns| format!("{mark}{:.decimals$}", ns as f64 / 1e3)));
        }
        let overruns = |count| format!("{}{}", row.mark(Figure::Overruns), kvmlat_units::count(count));
        cells.push(row.run.overruns.map_or(String::new(), overruns));
        cells.push(row.ratio.map_or(String::new(), ratio));
        cells.extend(
            row.verdict.map(|verdict| if verdict == Outcome::Inconclusive { "?" } else { verdict.as_str() }.into()),
        );
        cells
    };
    (headings, rows.iter().map(cells).collect())
}

/// A ratio with at least two digits that matter.
pub fn ratio(ratio: f64) -> String {
    let decimals = match ratio {
        0.0 | 99.95.. => 0,
        9.995.. => 1,
        0.0995.. => 2,
        0.00995.. => 3,
        _ => 4,
    };
    format!("{ratio:.decimals$}×")
}

fn legend(cells: &[Vec<String>]) -> String {
    let mut legend = String::from("Times are in µs. The ratio is each run's maximum divided by that of the first run.");
    for (mark, meaning) in [
        ('≤', " ≤ marks the upper edge of a histogram's bin, so the true value may be lower."),
        ('~', " ~ is an estimate."),
        ('?', " ? is inconclusive."),
    ] {
        if cells.iter().flat_map(|row| &row[1..]).any(|cell| cell.starts_with(mark)) {
            legend += meaning;
        }
    }
    legend
}

/// What a reader of the table should know, one sentence each.
pub fn notes(rows: &[JudgedRun]) -> Vec<String> {
    let stated = || rows.iter().map(|row| row.run.measures).filter(|&measures| measures != Measure::Unstated);
    let usual = stated().next();
    let mut notes = Vec::new();
    for row in rows {
        let run = &row.run;
        let unlike = usual.filter(|&usual| run.measures != usual && run.measures != Measure::Unstated);
        let unlike = unlike.map(|usual| format!("it measures {}, not {}", run.measures.describe(), usual.describe()));
        // A single broken limit on the maximum is plain from the table.
        let unclear = budget::telling(&row.checks).filter(|check| match check.outcome {
            Outcome::Pass => false,
            Outcome::Fail => check.name != "max_latency",
            Outcome::Inconclusive => true,
        });
        let flaws = if row.checks.is_empty() { &run.flaws[..] } else { &[] };
        let own = unlike.iter().chain(flaws).chain(unclear.map(|check| &check.message)).chain(&run.notes);
        notes.extend(own.map(|note| format!("{}: {}.", row.name, note.trim_end_matches('.'))));
    }
    notes
}

/// For a person.
pub fn document(rows: &[JudgedRun]) -> Vec<Block> {
    let mut blocks = latencies(rows);
    let exits = exits_compared::table(rows.iter().map(|row| (row.name.as_str(), row.exits.as_slice())));
    blocks.extend(exits.map(Block::WideTable));
    blocks
}

/// The part of [`document`] that has one row for each run.
pub fn latencies(rows: &[JudgedRun]) -> Vec<Block> {
    let (headings, cells) = grid(rows);
    let legend = legend(&cells);
    let table = Table { notes: vec![legend], ..Table::new(&headings, cells.into_iter().map(table::row)) };
    let mut blocks = vec![Block::WideTable(table)];
    let notes = notes(rows);
    if !notes.is_empty() {
        blocks.push(Block::Bullets(notes));
    }
    blocks
}

/// For a program.
pub fn json(rows: &[JudgedRun]) -> String {
    #[derive(Serialize)]
    struct Comparison<'a> {
        schema: u32,
        runs: &'a [JudgedRun],
    }
    json::pretty(&Comparison { schema: 1, runs: rows })
}

/// For a spreadsheet, with the keys of the JSON as its headings.
pub fn csv(rows: &[JudgedRun]) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record([
        "name", "count", "min_ns", "mean_ns", "p99_ns", "p999_ns", "max_ns", "stdev_ns", "overruns", "ratio", "verdict",
    ])?;
    fn cell(value: Option<impl ToString>) -> String {
        value.map_or(String::new(), |value| value.to_string())
    }
    for row in rows {
        let mut cells = vec![defuse(&row.name), cell(row.run.count)];
        cells.extend(row.durations().map(|(ns, _)| cell(ns)));
        cells.extend([
            cell(row.run.overruns),
            cell(row.ratio.map(|ratio| format!("{ratio:.4}"))),
            cell(row.verdict.map(Outcome::as_str)),
        ]);
        writer.write_record(cells)?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}
