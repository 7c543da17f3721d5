//! Draws a [`Figure`] in the page. Places are percentages and labels are HTML, so a chart fits any
//! window without its text shrinking, and takes its colours from the theme.

use std::fmt::Write;

use maud::{Markup, html};

use super::text::{name, percentage};
use crate::present::chart::{Axis, Figure, Ink, Layer, Point, Shape};

const MARK_RADIUS: f64 = 4.2;
/// The side of the square that lines and bars are drawn in, before it is stretched and zoomed.
const GRID: f64 = 40_000.0;

/// Style rules that give each ink the colour that it has on paper. page.css has the dark ones.
pub fn light_inks() -> String {
    Ink::THEMED.map(|ink| format!(".{}{{--light:#{:06x}}}", ink.class(), ink.rgb())).concat()
}

/// The symbols that every chart and legend refers to.
pub fn symbols() -> Markup {
    let corner = |(x, y): (f64, f64)| format!("{:.1},{:.1} ", x * MARK_RADIUS, y * MARK_RADIUS);
    html! {
        svg.symbols aria-hidden="true" { defs { @for shape in Shape::ALL.into_iter().chain([Shape::Dash]) {
            polygon id={ "s" (shape as u8) } points=(shape.outline().into_iter().map(corner).collect::<String>()) {}
        } } }
    }
}

/// The chart with its axes and legend. With `marks`, which are SVG to put in front, it can be zoomed in time.
pub fn figure(figure: &Figure, marks: Option<Markup>) -> Markup {
    let posts = figure.layers.iter().filter_map(|layer| match layer {
        Layer::Post(place, label) => Some((*place, label)),
        _ => None,
    });
    let widest = figure.y.ticks.iter().map(|tick| tick.1.chars().count()).max().unwrap_or(0);
    html! {
        figure.chart.zoomable[marks.is_some()] aria-label=(name(&figure.title)) style={ "--labels:" (widest) "ch" } {
            .top { span { (figure.y.title) } @if marks.is_some() { (controls()) } }
            .plot {
                @for (place, label) in &figure.y.ticks { span.y style={ "bottom:" (percentage(*place)) } { (label) } }
                .view tabindex=[marks.is_some().then_some("0")] { svg.world {
                    @for (place, _) in &figure.y.ticks { (line("grid", (0.0, *place), (1.0, *place))) }
                    @if marks.is_none() {
                        @for (place, _) in &figure.x.ticks { (line("grid", (*place, 0.0), (*place, 1.0))) }
                    }
                    @for one in &figure.layers { (layer(one)) }
                    @if let Some(marks) = &marks { (marks) }
                } }
                @for (height, label, is_right) in figure.level_labels() {
                    span.level.right[is_right] style={ "bottom:" (percentage(height)) } { (label) }
                }
                @for (row, (place, label)) in posts.enumerate() {
                    span.post.before[place > 0.6] style={ "left:" (percentage(place)) ";--row:" (row) } { (label) }
                }
            }
            (scale(&figure.x))
            figcaption { @for (symbol, label) in figure.keys() { span {
                @match symbol {
                    Some((ink, shape)) => svg.(ink.class()) viewBox="-7 -7 14 14" { use href={ "#s" (shape as u8) } {} },
                    None => svg { (line("rule", (0.0, 0.5), (1.0, 0.5))) },
                }
                (name(label))
            } } }
        }
    }
}

/// The buttons that zoom and move a chart or a timeline.
pub fn controls() -> Markup {
    let buttons = [
        ("+", "+", "Zoom in (+)"),
        ("-", "\u{2212}", "Zoom out (-)"),
        ("ArrowLeft", "←", "Earlier (left arrow)"),
        ("ArrowRight", "→", "Later (right arrow)"),
        ("0", "All", "Show all (0)"),
    ];
    html! { span.controls { @for (key, sign, meaning) in buttons {
        button data-key=(key) title=(meaning) aria-label=(meaning) { (sign) }
    } } }
}

/// The labels and the title of a horizontal axis.
pub fn scale(axis: &Axis) -> Markup {
    let [from, to] = axis.ends();
    html! {
        .scale data-from=(from) data-to=(to) {
            @for (place, label) in &axis.ticks { span style={ "left:" (percentage(*place)) } { (label) } }
            div { (axis.title) }
        }
    }
}

fn line(class: &str, from: Point, to: Point) -> Markup {
    let [x1, y1, x2, y2] = [from.0, 1.0 - from.1, to.0, 1.0 - to.1].map(percentage);
    html! { line class=(class) x1=(x1) y1=(y1) x2=(x2) y2=(y2) {} }
}

fn layer(layer: &Layer) -> Markup {
    let at = |(x, y): Point| ((x * GRID).round(), ((1.0 - y) * GRID).round());
    let mut path = String::new();
    let (ink, class) = match layer {
        Layer::Bars(ink, bars) => {
            for ((left, bottom), (right, top)) in bars.iter().map(|&(low, high)| (at(low), at(high))) {
                let _ = write!(path, "M{left} {bottom}V{top}H{right}V{bottom}z");
            }
            (ink, "bars")
        }
        Layer::Strokes(ink, strokes) => {
            for &(low, height) in strokes {
                // Some browsers draw no cap on a stroke without length.
                let ((x, y), top) = (at(low), at((0.0, height)).1);
                let _ = write!(path, "M{x} {y}v-{}", (y - top).max(1.0));
            }
            (ink, "strokes")
        }
        Layer::Line(ink, points) => {
            path.push('M');
            path.extend(points.iter().map(|&point| at(point)).map(|(x, y)| format!("{x} {y} ")));
            (ink, "strokes")
        }
        Layer::Marks(ink, shape, points) => {
            return html! { g.marks.(ink.class()) { @for (x, y) in points {
                use href={ "#s" (*shape as u8) } x=(percentage(*x)) y=(percentage(1.0 - y)) {}
            } } };
        }
        Layer::Level(height, _) => return line("rule", (0.0, *height), (1.0, *height)),
        Layer::Post(place, _) => return line("rule", (*place, 0.0), (*place, 1.0)),
        Layer::Note((x, y), note) => return html! { text x=(percentage(*x)) y=(percentage(1.0 - y)) { (name(note)) } },
    };
    html! { svg viewBox={ "0 0 " (GRID) " " (GRID) } preserveAspectRatio="none" { path.(class).(ink.class()) d=(path) {} } }
}
