//! Draws the live view. It fits 80 columns and 24 lines, and uses more where there is more.

use kvmlat_model::report::Vm;
use kvmlat_record::size;
use kvmlat_units::{count, counted, duration, percent};
use kvmlat_watch::{SpikeNotice, VmStatus};
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length, Min};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Cell, Paragraph, Row, Sparkline, SparklineBar, Table, TableState, Wrap};

use super::lines::{clock, moment, state};
use super::screen::Screen;
use crate::present::words;
use crate::terminal::{plain, shell_word};

/// Draws one frame.
pub fn draw(frame: &mut Frame<'_>, screen: &Screen) {
    let [top, body, bottom] = Layout::vertical([Length(1), Fill(1), Length(1)]).areas(frame.area());
    title(frame, top, screen);
    frame.render_widget(
        Line::from(screen.messages.back().map(|message| plain(message)).unwrap_or_default()).yellow(),
        bottom,
    );
    if let Some(notice) = &screen.opened {
        return bill(frame, body, notice);
    }
    let rows = latency_rows(screen);
    let heights = [Length((rows.len() as u16 + 2).min(body.height / 2)), Length(6), Length(6), Min(3)];
    let [of_vcpus, of_course, of_causes, of_spikes] = Layout::vertical(heights).areas(body);
    let widths = [Fill(1), Length(4), Length(6), Length(13), Length(8), Length(8), Length(8), Length(8)];
    let heading = heading(["VM", ">vCPU", "series", ">count", ">median", ">p99.9", ">max", ">overruns"]);
    frame.render_widget(Table::new(rows, widths).header(heading), of_vcpus);
    if let Some((vm, status)) = screen.status.report.vms.iter().zip(&screen.status.vms).nth(screen.vm) {
        course(frame, of_course, screen, (vm, status));
        let [left, right] = Layout::horizontal([Fill(3), Fill(2)])
            .spacing(2)
            .areas(Rect { height: of_causes.height.saturating_sub(1), ..of_causes });
        frame.render_widget(causes(vm), left);
        frame.render_widget(exits(vm), right);
    }
    spikes(frame, of_spikes, screen);
}

fn left(text: &str) -> Cell<'static> {
    plain(text).into()
}

fn right(text: String) -> Cell<'static> {
    Line::from(text).right_aligned().into()
}

/// A title that starts with `>` is aligned to the right.
fn heading<const N: usize>(titles: [&str; N]) -> Row<'static> {
    Row::new(titles.map(|title| title.strip_prefix('>').map_or_else(|| left(title), |title| right(title.into()))))
        .bold()
        .underlined()
}

fn title(frame: &mut Frame<'_>, area: Rect, screen: &Screen) {
    let status = &screen.status;
    let note = match status.kept_spikes {
        _ if status.has_ended => "ended".into(),
        _ if screen.is_stopping => "stopping".into(),
        0 => String::new(),
        kept => format!("{kept} kept, {}", size::show(status.kept_bytes)),
    };
    let keys = match (&screen.opened, status.vms.len()) {
        (Some(_), _) => "↑↓ spike  Esc back  q quit",
        (None, 0 | 1) => "↑↓ spike  Enter bill  q quit",
        (None, _) => "Tab VM  ↑↓  Enter bill  q quit",
    };
    frame.render_widget(Line::from(format!(" kvmlat watch  {}  {note}", clock(status.elapsed_ns))).reversed(), area);
    frame.render_widget(Line::from(format!("{keys} ")).right_aligned(), area);
}

fn latency_rows(screen: &Screen) -> Vec<Row<'static>> {
    let mut rows = Vec::new();
    for (vm, status) in screen.status.report.vms.iter().zip(&screen.status.vms) {
        let series = vm.headline().map(|headline| headline.series);
        let is_lost = !status.is_watched && !screen.status.has_ended;
        let name = if is_lost { left(&format!("(lost) {}", vm.name)).red() } else { left(&vm.name) };
        let before = rows.len();
        for vcpu in status.vcpus.iter().filter(|vcpu| Some(vcpu.series) == series) {
            let latency = |ns: i64| {
                right(duration(ns)).style(if ns > vm.threshold_ns { Style::new().red().bold() } else { Style::new() })
            };
            rows.push(Row::new([
                name.clone(),
                right(vcpu.vcpu.to_string()),
                left(vcpu.series.as_str()),
                right(count(vcpu.count)),
                latency(vcpu.p50_ns),
                latency(vcpu.p999_ns),
                latency(vcpu.max_ns),
                right(count(vcpu.overruns)),
            ]));
        }
        if rows.len() == before {
            rows.push(Row::new([left(&vm.name), Cell::default(), Cell::default(), right("no data yet".into())]));
        }
    }
    rows
}

/// The worst latency in each column of time. Heights are logarithmic, so that one spike does not flatten the rest.
fn course(frame: &mut Frame<'_>, area: Rect, screen: &Screen, (vm, status): (&Vm, &VmStatus)) {
    let [top, chart, _] = Layout::vertical([Length(1), Fill(1), Length(1)]).areas(area);
    let [scale, plot] = Layout::horizontal([Length(8), Fill(1)]).spacing(1).areas(chart);
    let timeline = &status.timeline;
    let length = timeline.worst_ns.len().max((screen.status.elapsed_ns / timeline.column_ns()) as usize);
    let width = usize::from(plot.width);
    let worst_of = |column: usize| {
        let first = column * length / width;
        let own = timeline.worst_ns.iter().take(((column + 1) * length / width).max(first + 1)).skip(first);
        own.flatten().copied().max()
    };
    let columns: Vec<_> = (0..width).map(worst_of).collect();
    frame.render_widget(Line::from(format!("{}: worst latency over time", plain(&vm.name))).bold(), top);
    frame.render_widget(Line::from(state(&screen.status, vm, status)).right_aligned(), top);
    let Some((least, most)) = columns.iter().flatten().min().zip(columns.iter().flatten().max()) else { return };
    let floor = (least / 2).max(1);
    let ceiling = vm.threshold_ns.max(*most);
    let height = |ns: i64| ((ns.max(floor) as f64 / floor as f64).ln() * 1_000.0) as u64;
    let bar = |ns: &Option<i64>| {
        let style = if ns.is_some_and(|ns| ns > vm.threshold_ns) { Style::new().red() } else { Style::new().green() };
        SparklineBar::from(ns.map(height)).style(style)
    };
    frame.render_widget(Sparkline::default().data(columns.iter().map(bar)).max(height(ceiling)), plot);
    let [upper, _, lower] = Layout::vertical([Length(1), Fill(1), Length(1)]).areas(scale);
    frame.render_widget(Line::from(duration(ceiling)).right_aligned(), upper);
    frame.render_widget(Line::from(duration(floor)).right_aligned(), lower);
}

fn causes(vm: &Vm) -> Table<'static> {
    let total_ns = vm.causes.iter().fold(0, |total: i64, cause| total.saturating_add(cause.total_ns));
    let rows = vm.causes.iter().map(|cause| {
        Row::new([
            left(&words::terse(&cause.name, cause.detail.as_ref(), None)),
            right(count(cause.spikes)),
            right(percent(cause.total_ns, total_ns)),
        ])
    });
    Table::new(rows, [Fill(1), Length(7), Length(6)]).header(heading(["Causes", ">spikes", ">delay"]))
}

fn exits(vm: &Vm) -> Table<'static> {
    let rows = vm.exits.iter().map(|exit| Row::new([left(&exit.reason), right(count(exit.count))]));
    Table::new(rows, [Fill(1), Length(13)]).header(heading(["Exits", ">count"]))
}

fn spikes(frame: &mut Frame<'_>, area: Rect, screen: &Screen) {
    let row = |SpikeNotice { vm, elapsed_ns, spike, .. }: &SpikeNotice| {
        let owner = spike.parts.first().map(words::owner).unwrap_or_default();
        Row::new([left(&moment(*elapsed_ns)), left(vm), right(duration(spike.latency_ns)), left(&owner)])
    };
    let table = Table::new(screen.spikes.iter().map(row), [Length(13), Length(12), Length(8), Fill(1)]);
    let table = table
        .header(heading(["Latest spikes", "VM", ">late by", "largest part"]))
        .row_highlight_style(Style::new().reversed());
    frame.render_stateful_widget(table, area, &mut TableState::new().with_selected(screen.selected));
}

fn bill(frame: &mut Frame<'_>, area: Rect, notice: &SpikeNotice) {
    let SpikeNotice { vm, series, elapsed_ns, kept, spike, .. } = notice;
    let [top, of_parts, bottom] = Layout::vertical([Length(2), Fill(1), Length(3)]).areas(area);
    let subject = format!(
        "{vm} vCPU {} at {}: {} {}, in {}",
        spike.vcpu,
        moment(*elapsed_ns),
        series.as_str(),
        duration(spike.latency_ns),
        counted(spike.parts.len() as u64, "part")
    );
    frame.render_widget(Line::from(plain(&subject)).red().bold(), top);
    let rows = spike.parts.iter().map(|part| {
        let owner = words::terse(&part.name, part.detail.as_ref(), part.sender.as_deref());
        Row::new([
            right(duration(part.ns)),
            right(percent(part.ns, spike.latency_ns)),
            left(part.kind.as_str()),
            left(&owner),
        ])
    });
    let table = Table::new(rows, [Length(8), Length(6), Length(12), Fill(1)]).column_spacing(2);
    frame.render_widget(table.header(heading([">bill", ">share", "kind", "part"])), of_parts);
    if let Some(dir) = kept {
        let command = format!("kvmlat explain {}", shell_word(&dir.to_string_lossy()));
        frame.render_widget(Paragraph::new(plain(&command)).wrap(Wrap { trim: true }), bottom);
    }
}
