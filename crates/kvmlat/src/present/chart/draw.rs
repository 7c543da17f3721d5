//! Lays figures out on a page, and makes the SVG or PNG file.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use plotters::prelude::{BitMapBackend, DrawingBackend, SVGBackend};

use super::canvas::{Align, At, Canvas, SCALE, text_width};
use super::{Figure, Format, Ink, Layer, Point, Shape, Symbol};
use crate::output;
use crate::terminal::plain;

// Lengths are in points.
const WIDTH: f64 = 800.0;
const MARGIN: f64 = 16.0;
const TITLE_HEIGHT: f64 = 44.0;
const PLOT_HEIGHT: f64 = 320.0;
const AXIS_HEIGHT: f64 = 54.0;
const ROW_HEIGHT: f64 = 28.0;
const KEY_HEIGHT: f64 = 20.0;
const LONGEST_LABEL: f64 = 420.0;
const TEXT_SIZE: f64 = 13.0;
const MARK_RADIUS: f64 = 4.0;

const BLACK: u32 = 0x1a1a1a;
const GRID: u32 = 0xe4e7eb;
const PAPER: u32 = 0xffffff;

/// The bytes of a file that holds `figures`, one above the other.
fn file(figures: &[Figure], format: Format) -> Result<Vec<u8>> {
    let mut height = 0.0;
    // Stacked plots with scales start at the same place.
    let left = figures.iter().filter(|figure| !figure.y.rows).map(left_edge).fold(0.0, f64::max);
    let frames: Vec<_> =
        figures.iter().map(|figure| Frame::below(&mut height, left.max(left_edge(figure)), figure)).collect();
    let height = height.max(1.0);
    let size = ((WIDTH * SCALE) as u32, (height * SCALE) as u32);
    match format {
        Format::Svg => {
            let mut svg = String::new();
            page(Canvas::new(SVGBackend::with_string(&mut svg, size), format)?, &frames)?;
            let in_pixels = format!(r#"width="{}" height="{}""#, size.0, size.1);
            let in_points = format!(r#"width="{WIDTH}" height="{height}" stroke-linejoin="round""#);
            Ok(svg.replacen(&in_pixels, &in_points, 1).into_bytes())
        }
        Format::Png => {
            let mut pixels = vec![0; size.0 as usize * size.1 as usize * 3];
            page(Canvas::new(BitMapBackend::with_buffer(&mut pixels, size), format)?, &frames)?;
            encode_png(&pixels, size)
        }
    }
}

fn encode_png(pixels: &[u8], (width, height): (u32, u32)) -> Result<Vec<u8>> {
    /// 300 to the inch.
    const PIXELS_PER_METRE: u32 = 11_811;
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, width, height);
    encoder.set_color(png::ColorType::Rgb);
    encoder.set_filter(png::Filter::NoFilter);
    let density = png::PixelDimensions { xppu: PIXELS_PER_METRE, yppu: PIXELS_PER_METRE, unit: png::Unit::Meter };
    encoder.set_pixel_dims(Some(density));
    let mut writer = encoder.write_header()?;
    writer.write_image_data(pixels)?;
    writer.finish()?;
    Ok(bytes)
}

fn page<B: DrawingBackend>(canvas: Canvas<B>, frames: &[Frame<'_>]) -> Result<()> {
    for frame in frames {
        frame.grid(&canvas)?;
        frame.layers(&canvas)?;
        frame.labels(&canvas)?;
    }
    canvas.finish()
}

fn left_edge(figure: &Figure) -> f64 {
    let labels = figure.y.ticks.iter().map(|tick| room(&fit(&tick.1, LONGEST_LABEL)));
    let title_width = if figure.y.title.is_empty() { 0.0 } else { 22.0 };
    MARGIN + title_width + labels.fold(0.0, f64::max).ceil() + 8.0
}

/// A figure's place on the page.
struct Frame<'a> {
    figure: &'a Figure,
    left: f64,
    right: f64,
    top: f64,
    bottom: f64,
    /// The legend. A key without a symbol stands for the dashed line.
    keys: Vec<(At, Option<Symbol>, String)>,
}

impl<'a> Frame<'a> {
    /// Places `figure` below `height`, and moves that down to its end.
    fn below(height: &mut f64, left: f64, figure: &'a Figure) -> Self {
        let right = WIDTH - MARGIN - 12.0;
        let top = *height + TITLE_HEIGHT;
        let bottom = top + if figure.y.rows { ROW_HEIGHT * figure.y.ticks.len().max(2) as f64 } else { PLOT_HEIGHT };

        *height = bottom + AXIS_HEIGHT;
        let mut x = right;
        let mut keys = Vec::new();
        for (symbol, label) in figure.keys() {
            let label = fit(label, right - left - 20.0);
            let width = 16.0 + room(&label);
            if x + width > right {
                x = left;
                *height += KEY_HEIGHT;
            }
            keys.push(((x + MARK_RADIUS, *height - KEY_HEIGHT / 2.0), symbol, label));
            x += width + 18.0;
        }
        *height += 8.0;
        Self { figure, left, right, top, bottom, keys }
    }

    fn at(&self, (x, y): Point) -> At {
        (self.left + x * (self.right - self.left), self.bottom - y * (self.bottom - self.top))
    }

    fn grid<B: DrawingBackend>(&self, canvas: &Canvas<B>) -> Result<()> {
        let Figure { x, y, .. } = self.figure;
        for &(place, _) in &x.ticks {
            canvas.line(&[self.at((place, 0.0)), self.at((place, 1.0))], 0.7, GRID)?;
        }
        if !y.rows {
            for &(place, _) in &y.ticks {
                canvas.line(&[self.at((0.0, place)), self.at((1.0, place))], 0.7, GRID)?;
            }
        }
        Ok(())
    }

    fn layers<B: DrawingBackend>(&self, canvas: &Canvas<B>) -> Result<()> {
        let mut posts = 0.0;
        for layer in &self.figure.layers {
            match layer {
                Layer::Bars(ink, bars) => bars.iter().try_for_each(|&(low, high)| {
                    let (low, high) = (self.at(low), self.at(high));
                    canvas.rectangle((low.0, high.1), (high.0.max(low.0 + 1.0), low.1), ink.rgb())
                })?,
                Layer::Strokes(ink, strokes) => strokes.iter().try_for_each(|&(low, height)| {
                    let (low, high) = (self.at(low), self.at((low.0, height)));
                    canvas.rectangle((high.0 - 1.0, high.1 - 1.0), (low.0 + 1.0, low.1 + 1.0), ink.rgb())
                })?,
                Layer::Line(ink, points) => {
                    canvas.line(&points.iter().map(|&point| self.at(point)).collect::<Vec<_>>(), 1.3, ink.rgb())?;
                }
                Layer::Marks(ink, shape, points) => {
                    points.iter().try_for_each(|&point| mark(canvas, self.at(point), *ink, *shape))?;
                }
                Layer::Level(height, _) => dashes(canvas, self.at((0.0, *height)), self.at((1.0, *height)))?,
                Layer::Post(place, label) => {
                    let (x, y) = (self.at((*place, 0.0)).0, self.top + posts * KEY_HEIGHT);
                    dashes(canvas, (x, y), (x, self.bottom))?;
                    let fits = x + 8.0 + room(label) < self.right;
                    let (x, align) = if fits { (x + 6.0, Align::Start) } else { (x - 6.0, Align::End) };
                    canvas.text(&fit(label, LONGEST_LABEL), (x, y + 9.0), TEXT_SIZE, align, BLACK)?;
                    posts += if self.figure.y.rows { 0.0 } else { 1.0 };
                }
                Layer::Note(point, note) => {
                    let (x, y) = self.at(*point);
                    canvas.text(&fit(note, WIDTH - x - 8.0), (x + 6.0, y), TEXT_SIZE, Align::Start, BLACK)?;
                }
            }
        }
        for (height, label, is_right) in self.figure.level_labels() {
            let (x, align) = if is_right { (self.right - 4.0, Align::End) } else { (self.left + 4.0, Align::Start) };
            canvas.text(label, (x, self.at((0.0, height)).1 - 9.0), TEXT_SIZE, align, BLACK)?;
        }
        Ok(())
    }

    fn labels<B: DrawingBackend>(&self, canvas: &Canvas<B>) -> Result<()> {
        let Self { figure, left, right, top, bottom, .. } = *self;
        let text = |text: &str, at, align| canvas.text(text, at, TEXT_SIZE, align, BLACK);
        let title_size = TEXT_SIZE + 3.0;
        let title = fit(&figure.title, (WIDTH - 2.0 * MARGIN) * TEXT_SIZE / title_size);
        canvas.text(&title, (WIDTH / 2.0, top - TITLE_HEIGHT / 2.0), title_size, Align::Middle, BLACK)?;
        canvas.line(&[(left, top), (left, bottom), (right, bottom)], 1.0, BLACK)?;

        for (place, label) in &figure.x.ticks {
            let x = self.at((*place, 0.0)).0;
            canvas.line(&[(x, bottom), (x, bottom + 5.0)], 1.0, BLACK)?;
            text(label, (x, bottom + 16.0), Align::Middle)?;
        }
        for (place, label) in &figure.y.ticks {
            let y = self.at((0.0, *place)).1;
            if !figure.y.rows {
                canvas.line(&[(left - 5.0, y), (left, y)], 1.0, BLACK)?;
            }
            text(&fit(label, LONGEST_LABEL), (left - 8.0, y), Align::End)?;
        }
        for (x, _) in figure.x.minor.iter().map(|&place| self.at((place, 0.0))) {
            canvas.line(&[(x, bottom), (x, bottom + 2.7)], 0.7, BLACK)?;
        }
        for (_, y) in figure.y.minor.iter().map(|&place| self.at((0.0, place))) {
            canvas.line(&[(left - 2.7, y), (left, y)], 0.7, BLACK)?;
        }
        text(&figure.x.title, ((left + right) / 2.0, bottom + 37.0), Align::Middle)?;
        text(&figure.y.title, (MARGIN + 6.0, (top + bottom) / 2.0), Align::Upwards)?;

        for (at, symbol, label) in &self.keys {
            match *symbol {
                Some((ink, shape)) => mark(canvas, *at, ink, shape)?,
                None => dashes(canvas, (at.0 - 7.0, at.1), (at.0 + 9.0, at.1))?,
            }
            text(label, (at.0 + 10.0, at.1), Align::Start)?;
        }
        Ok(())
    }
}

/// A symbol with a white rim, which keeps overlapping ones apart.
fn mark<B: DrawingBackend>(canvas: &Canvas<B>, at: At, ink: Ink, shape: Shape) -> Result<()> {
    [(MARK_RADIUS + 0.7, PAPER), (MARK_RADIUS, ink.rgb())].into_iter().try_for_each(|(radius, rgb)| {
        canvas.polygon(shape.outline().into_iter().map(|(x, y)| (at.0 + x * radius, at.1 + y * radius)), rgb)
    })
}

fn dashes<B: DrawingBackend>(canvas: &Canvas<B>, from: At, to: At) -> Result<()> {
    let count = ((to.0 - from.0).hypot(to.1 - from.1) / 8.0).ceil();
    let along = |n: f64| (from.0 + (to.0 - from.0) * n / count, from.1 + (to.1 - from.1) * n / count);
    (0..count as u32).map(f64::from).try_for_each(|n| canvas.line(&[along(n), along(n + 0.6)], 1.0, BLACK))
}

/// The width to leave for `text`. An SVG viewer without the font may use one as wide as DejaVu Sans.
fn room(text: &str) -> f64 {
    text_width(text, TEXT_SIZE) * 1.14
}

/// `text` without what XML forbids, and with its middle cut out if it is wider than `width`.
fn fit(text: &str, width: f64) -> String {
    let text = plain(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    if room(&text) <= width {
        return text;
    }
    let chars: Vec<_> = text.chars().collect();
    let cut = |keep: usize| chars[..keep].iter().chain(&['…']).chain(&chars[chars.len() - keep..]).collect::<String>();
    let longest = (chars.len() / 2).min(width as usize);
    (0..longest).rev().map(cut).find(|text| room(text) <= width).unwrap_or_default()
}

/// Writes `figures` to one file, one above the other.
pub fn save(figures: &[Figure], format: Format, path: &Path, force: bool) -> Result<()> {
    let bytes = file(figures, format)?;
    output::write_file(path, force, |file| Ok(file.write_all(&bytes)?))
}

#[cfg(test)]
mod tests {
    use kvmlat_model::report::Bin;

    use super::super::{Distribution, histograms};
    use super::*;

    fn figure(name: &str) -> Figure {
        histograms(&[Distribution { name, bins: &[Bin(2_000, 3_000, 90)], max_ns: 2_900 }], Some(50_000))
    }

    #[test]
    fn names_stay_text_in_svg() {
        let svg = String::from_utf8(file(&[figure("<script>\x1b[2J\u{ffff}")], Format::Svg).unwrap()).unwrap();
        assert!(svg.starts_with(r#"<svg width="800""#));
        assert!(svg.contains("&lt;script&gt;\\u{1b}[2J\u{fffd}, max 2.90 µs"));
        assert!(svg.contains("Latency (µs)") && svg.contains("threshold 50 µs"));
    }

    #[test]
    fn a_png_has_the_ink_of_its_run() {
        let bytes = file(&[figure("base")], Format::Png).unwrap();
        let mut reader = png::Decoder::new(std::io::Cursor::new(bytes)).read_info().unwrap();
        let mut pixels = vec![0; reader.output_buffer_size().unwrap()];
        assert_eq!(reader.next_frame(&mut pixels).unwrap().width, 2_400);
        assert!(pixels.chunks(3).any(|pixel| pixel == &Ink::Run(0).rgb().to_be_bytes()[1..]));
    }

    #[test]
    fn long_labels_keep_both_ends() {
        assert_eq!(fit(&format!("start{}end", "-".repeat(500)), 80.0), "start…--end");
    }
}
