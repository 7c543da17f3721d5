//! A chart as data: what goes where, and nothing about pixels.

use super::axis::Axis;
use super::style::{Ink, Shape};

/// A place in a plot. Both parts run from 0 to 1, from the bottom left.
pub type Point = (f64, f64);

/// A shape in a colour.
pub type Symbol = (Ink, Shape);

/// One chart. Its strings may come from a trace; whoever draws it escapes them.
#[derive(Debug, Clone)]
pub struct Figure {
    /// What it shows.
    pub title: String,
    /// The horizontal axis.
    pub x: Axis,
    /// The vertical axis.
    pub y: Axis,
    /// What is drawn, from back to front.
    pub layers: Vec<Layer>,
    /// What the marks stand for.
    pub legend: Vec<(Ink, Shape, String)>,
}

impl Figure {
    /// The levels that need a label on their line, since they all look alike in the legend. Each has its height, its
    /// label, and whether that stands at the right end.
    pub fn level_labels(&self) -> Vec<(f64, &str, bool)> {
        let levels = self.layers.iter().filter_map(|layer| match layer {
            Layer::Level(height, label) => Some((*height, label.as_str())),
            _ => None,
        });
        let labels: Vec<_> =
            levels.enumerate().map(|(place, (height, label))| (height, label, place % 2 == 1)).collect();
        if labels.len() > 1 { labels } else { Vec::new() }
    }

    /// The whole legend: each symbol's key, then one without a symbol for each [`Layer::Level`].
    pub fn keys(&self) -> impl Iterator<Item = (Option<Symbol>, &str)> {
        let levels = self.layers.iter().filter_map(|layer| match layer {
            Layer::Level(_, label) => Some((None, label.as_str())),
            _ => None,
        });
        self.legend.iter().map(|(ink, shape, label)| (Some((*ink, *shape)), label.as_str())).chain(levels)
    }
}

/// Things of one sort and one colour.
#[derive(Debug, Clone)]
pub enum Layer {
    /// Rectangles, each from its bottom left to its top right.
    Bars(Ink, Vec<(Point, Point)>),
    /// Upright strokes with round ends, each from a point up to a height. A short one is a dot.
    Strokes(Ink, Vec<(Point, f64)>),
    /// A line through points.
    Line(Ink, Vec<Point>),
    /// A symbol at each point.
    Marks(Ink, Shape, Vec<Point>),
    /// A dashed line across the plot at this height. Its label joins the legend, clear of any peak.
    Level(f64, String),
    /// A dashed, labelled, upright line at this distance from the left.
    Post(f64, String),
    /// Text to the right of a point.
    Note(Point, String),
}
