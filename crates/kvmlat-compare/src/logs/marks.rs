//! Settles the decimal mark of a column, before its samples are read.

use super::numbers::Cell;
use super::table::{Delimiter, Table};
use super::{Decimal, Error, Options, Unit, rows};

/// What the numbers of a column show, if each of them can be read with either mark.
#[derive(Default)]
struct Marks {
    first: Option<FirstMarked>,
    marked: u64,
    plain: u64,
    /// Whether some numbers have a comma, and others only a point.
    are_mixed: bool,
}

struct FirstMarked {
    line: usize,
    text: String,
    has_comma: bool,
    unit: Option<Unit>,
}

/// The mark of `column`, whose heading or user has given `unit`. A guess is added to `notes`.
pub(super) fn of_column(
    table: &Table,
    column: usize,
    unit: Option<Unit>,
    options: &Options,
    notes: &mut Vec<String>,
) -> Result<Decimal, Error> {
    if let Some(decimal) = options.decimal {
        return Ok(decimal);
    }
    let mut marks = Marks::default();
    let mut implied = None;
    for (line, row) in table.rows().filter(|(_, row)| !rows::has_summary_label(row)) {
        let Some((text, cell)) = row.get(column).and_then(|text| Some((text, Cell::parse(text)?))) else { continue };
        implied = marks.add(line, text, cell);
        if implied.is_some() {
            break;
        }
    }
    let decimal = implied.map_or_else(|| marks.likelier(table.delimiter, unit, notes), Ok)?;
    if table.heading.is_empty() && decimal == Decimal::Comma && table.delimiter == Delimiter::None {
        notes.push("read as one column with decimal commas; pass --column if it is two".into());
    }
    Ok(decimal)
}

impl Marks {
    /// Takes a number, and gives the mark if that number can be read only one way.
    fn add(&mut self, line: usize, text: &str, cell: Cell<'_>) -> Option<Decimal> {
        let has_comma = cell.has(',');
        if !has_comma && !cell.has('.') {
            self.plain += 1;
            return None;
        }
        self.marked += 1;
        let first =
            self.first.get_or_insert_with(|| FirstMarked { line, text: text.into(), has_comma, unit: cell.unit });
        self.are_mixed |= first.has_comma != has_comma;
        cell.implies()
    }

    /// The mark of a column in which every mark is followed by exactly three digits.
    fn likelier(self, delimiter: Delimiter, unit: Option<Unit>, notes: &mut Vec<String>) -> Result<Decimal, Error> {
        let Some(FirstMarked { line, text, has_comma, unit: own_unit }) = self.first else { return Ok(Decimal::Point) };
        let is_european = delimiter == Delimiter::Char(';');
        // Tools print microseconds with three decimals, and nanoseconds with none.
        let is_whole = own_unit.or(unit) == Some(Unit::Nanoseconds);
        // A writer that drops zeros would have left some of several values with fewer decimals.
        let fractions = !is_whole && (self.plain == 0 || self.marked < 3);
        match (has_comma, is_european) {
            _ if self.are_mixed => {}
            (true, false) if is_whole => return Ok(Decimal::Point),
            (false, true) if is_whole => return Ok(Decimal::Comma),
            (false, false) if fractions => return Ok(Decimal::Point),
            (true, true) if fractions => return Ok(Decimal::Comma),
            (false, true) if fractions && self.plain == 0 => return Ok(Decimal::Point),
            (true, false) if fractions && self.plain == 0 && delimiter != Delimiter::Char(',') => {
                notes.push(format!("read `{text}` with a decimal comma; pass --decimal point if it groups thousands"));
                return Ok(Decimal::Comma);
            }
            _ => {}
        }
        let cause = format!(
            "the mark in `{text}` could be decimal or group thousands; pass --decimal point or --decimal comma"
        );
        Err(Error::Line(line, cause))
    }
}
