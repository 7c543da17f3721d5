//! The tables of a diff.

use kvmlat_compare::diff::{Change, Diff, Section, Trend, Unit, Value};
use kvmlat_units::duration;

use crate::present::compare::ratio;
use crate::present::document::Block;
use crate::present::table::{Table, row};

/// Rows shown of a section that can be long. JSON has them all.
const MOST_ROWS: usize = 10;

/// The gate's checks, then each section that has rows.
pub fn of(diff: &Diff) -> Vec<Block> {
    let checks =
        diff.checks.iter().map(|check| row([check.outcome.as_str().into(), check.name.into(), check.message.clone()]));
    let gate = Table::new(&["result", "check", "evidence"], checks);
    let mut blocks = vec![Block::Subsection("Gate".into(), vec![Block::Table(gate)])];
    let spikes = Spikes::of(diff);
    for (section, title, subject, longest) in [
        (Section::Latency, "Latency", "figure", false),
        (Section::Cause, "Causes, by the number of spikes", "cause", true),
        (Section::Setting, "Settings that changed", "setting", false),
        (Section::Noise, "Noise on the vCPUs' host CPUs that changed", "source", true),
        (Section::ExitRate, "Exit rates that changed", "reason", false),
        (Section::ExitCost, "Mean exit costs that changed", "reason", false),
    ] {
        let changes: Vec<_> = diff.changes.iter().filter(|change| change.section == section).collect();
        let whole = matches!(section, Section::Latency | Section::Setting);
        let shown = changes.iter().enumerate().filter(|(n, change)| whole || *n < MOST_ROWS || change.regression);
        let rows: Vec<_> = shown.map(|(_, change)| row(cells(change, longest, &spikes))).collect();
        let headings = match section {
            Section::Setting => vec![subject, "base", "new"],
            _ if longest => vec![subject, ">base", ">new", ">longest", ">change"],
            _ => vec![subject, ">base", ">new", ">change"],
        };
        let left_out = changes.len() - rows.len();
        let mut table = Table::new(&headings, rows);
        if left_out > 0 {
            table.notes.push(format!("{left_out} more in --format json."));
        }
        if !table.rows.is_empty() {
            blocks.push(Block::Subsection(title.into(), vec![Block::Table(table)]));
        }
    }
    blocks
}

/// How the causes' rates are shown: as counts, and as percentages with the same decimals.
struct Spikes {
    ticks: [Option<f64>; 2],
    decimals: usize,
}

impl Spikes {
    fn of(diff: &Diff) -> Self {
        let numbers = |change: &Change| [&change.base, &change.new].map(|value| value.as_ref()?.number());
        let count = diff.changes.iter().find(|change| change.unit == Unit::Count);
        let rates = diff.changes.iter().filter(|change| change.section == Section::Cause).flat_map(numbers).flatten();
        let least = rates.filter(|&rate| rate > 0.0).fold(1.0, f64::min);
        Self { ticks: count.map_or([None; 2], numbers), decimals: (-1.0 - least.log10()).ceil().max(1.0) as usize }
    }

    fn cell(&self, side: usize, value: &Option<Value>) -> Option<String> {
        let rate = value.as_ref()?.number().filter(|&rate| rate > 0.0)?;
        let spikes = kvmlat_units::count((rate * self.ticks[side]?).round() as u64);
        Some(format!("{spikes} ({:.*}%)", self.decimals, 100.0 * rate))
    }
}

fn cells(change: &Change, longest: bool, spikes: &Spikes) -> Vec<String> {
    let mut cells = vec![change.name.clone()];
    for (side, own) in [&change.base, &change.new].into_iter().enumerate() {
        let counted = if change.section == Section::Cause { spikes.cell(side, own) } else { None };
        cells.push(counted.unwrap_or_else(|| value(own, change.unit)));
    }
    if longest {
        cells.push(change.max_ns.map_or(String::new(), duration));
    }
    if change.unit != Unit::Text {
        let trend = match (change.trend, change.ratio) {
            (Trend::Unknown, _) => String::new(),
            (Trend::New, _) => "new".into(),
            (Trend::Gone, _) => "gone".into(),
            (_, Some(factor)) => ratio(factor),
            (Trend::Grown, None) => "grown".into(),
            (Trend::Shrunk, None) => "shrunk".into(),
            (_, None) => String::new(),
        };
        cells.push(if change.regression { format!("FAILS {trend}") } else { trend });
    }
    cells
}

fn value(value: &Option<Value>, unit: Unit) -> String {
    match (value, unit) {
        (None, Unit::Text) => "(absent)".into(),
        (None, _) => String::new(),
        (Some(Value::Text(text)), _) => text.clone(),
        (Some(Value::Whole(ns)), Unit::Ns) => duration(*ns),
        (Some(Value::Whole(count)), _) => kvmlat_units::count(count.unsigned_abs()),
        (Some(Value::Rate(0.0)), _) => "0".into(),
        (Some(Value::Rate(rate)), Unit::NsPerSecond) => format!("{}/s", duration(rate.round() as i64)),
        (Some(Value::Rate(rate @ ..100.0)), Unit::PerSecond) => format!("{rate:.1}/s"),
        (Some(Value::Rate(rate)), Unit::PerSecond) => format!("{}/s", kvmlat_units::count(rate.round() as u64)),
        (Some(Value::Rate(rate)), _) => kvmlat_units::rate(*rate),
    }
}
