//! Charts. A builder turns plain series into a [`Figure`], which says what goes where and nothing
//! about pixels. [`save`] draws figures with plotters, and the HTML report draws the same ones.

mod axis;
mod canvas;
mod course;
mod draw;
mod figure;
mod findings;
mod format;
mod lanes;
mod limit;
mod losses;
mod over_time;
mod runs;
mod style;

pub use axis::Axis;
pub use course::{Course, Courses, Resolution};
pub use draw::save;
pub use figure::{Figure, Layer, Point, Symbol};
pub use findings::{causes, exits, histogram};
pub use format::Format;
pub use lanes::{PageTimeline, Timeline, spike, track_name};
pub use over_time::Mark;
pub use runs::{Distribution, Maxima, histograms, maxima};
pub use style::{Ink, Shape};
