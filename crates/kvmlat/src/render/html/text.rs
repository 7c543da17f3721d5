//! Text and tables on the page. Text is cut to a length, so that the page's size has a bound.

use kvmlat_core::report::Advice;
use maud::{Markup, html};

use crate::chart::Ink;
use crate::render::sheets::{self, Sheet};
use crate::terminal::plain;

const LONGEST_NAME: usize = 200;
const LONGEST_PROSE: usize = 1_500;

fn clipped(text: &str, most: usize) -> String {
    let mut safe = plain(&text[..text.floor_char_boundary(most + 4)]);
    if safe.len() > most {
        safe.truncate(safe.floor_char_boundary(most));
        safe.push('…');
    }
    safe
}

/// A name or a table cell, with control characters spelt out.
pub fn name(text: &str) -> String {
    clipped(text, LONGEST_NAME)
}

/// Sentences. What they have in backticks is set as code.
pub fn prose(text: &str) -> Markup {
    let text = clipped(text, LONGEST_PROSE);
    let backticks = text.matches('`').count();
    if backticks % 2 == 1 {
        return html! { (text) };
    }
    html! { @for (index, piece) in text.split('`').enumerate() { @if index % 2 == 1 { code { (piece) } } @else { (piece) } } }
}

/// A share from 0 to 1 as a CSS or SVG percentage.
pub fn percentage(share: f64) -> String {
    format!("{}%", (share * 1e4).round() / 1e2)
}

/// A table with its notes. In a narrow window it scrolls sideways.
pub fn sheet(sheet: &Sheet) -> Markup {
    let numeric = |column: usize| sheet.headings[column].starts_with('>');
    html! {
        .sheet {
            table {
                thead { tr { @for (column, heading) in sheet.headings.iter().enumerate() {
                    th class=[numeric(column).then_some("n")] { (heading.trim_start_matches('>')) }
                } } }
                tbody { @for row in &sheet.rows { tr { @for (column, cell) in row.cells.iter().enumerate() {
                    td class=[numeric(column).then_some("n")] {
                        (name(cell))
                        @if column == 0 {
                            @if let Some(remark) = &row.remark { small { (name(remark)) } }
                            @if let Some((kind, share)) = row.bar {
                                i.bar.(kind.map_or(Ink::Calm, Ink::Kind).class()) style={ "width:" (percentage(share)) } {}
                            }
                        }
                    }
                } } } }
            }
        }
        @for note in &sheet.notes { p.aside { (note) } }
    }
}

/// A table behind a click, unless it is empty.
pub fn folded(title: &str, table: &Sheet) -> Markup {
    html! { @if !table.rows.is_empty() { details { summary { (title) } (sheet(table)) } } }
}

/// One piece of advice.
pub fn advice(advice: &Advice) -> Markup {
    html! {
        .advice.(Ink::Kind(advice.kind).class()) {
            h3 { (name(&advice.title)) }
            dl { @for (label, text) in sheets::statements(advice) { dt { (label) } dd { (prose(&text)) } } }
        }
    }
}
