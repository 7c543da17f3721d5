//! How late the ticks were: every series as a table, and the headline as a histogram and over time.

use kvmlat_model::report::{Bin, Latency, Series, Vm};
use kvmlat_units::{count, counted, duration, percent};

use super::ranges::{count_in, ranges};
use super::subject::{Medium, Subject};
use crate::present::document::{Block, SpikeChart, section, section_of_tables};
use crate::present::table::{MOST_ROWS, Table, row};
use crate::present::{chart, series};
use crate::terminal;

const SERIES_ON_A_SCREEN: usize = 6;
const HISTOGRAM_ROWS: u32 = 10;
/// Text traces often have no finer timestamps than this.
const FINEST_LATENCY_NS: i64 = 1_024;
/// KVM's `LAPIC_TIMER_ADVANCE_NS_MAX`.
const MOST_TIMER_ADVANCE_NS: i64 = 5_000;

/// The table of series, with a histogram where the medium can draw one.
pub fn series(subject @ &Subject { vm, medium, .. }: &Subject) -> Vec<Block> {
    let table = series_table(vm);
    match medium {
        Medium::Terminal => {
            let histogram = vm.headline().map(|headline| histogram_table(headline.series, &headline.histogram));
            section_of_tables("Latency", [table.first(subject.most(SERIES_ON_A_SCREEN))].into_iter().chain(histogram))
        }
        Medium::Markdown => section_of_tables("Latency", [table]),
        Medium::Page(_) => match chart::histogram(vm) {
            Some(figure) => section("Distribution", vec![Block::Chart(figure), Block::Table(table)]),
            None => Vec::new(),
        },
    }
}

/// The chart of the headline's ticks over time.
pub fn over_time(&Subject { index, vm, medium, .. }: &Subject) -> Vec<Block> {
    let Medium::Page(replay) = medium else { return Vec::new() };
    let Some((figure, marks)) = replay.course.figure_and_marks() else { return Vec::new() };
    let series = series::of(vm);
    let guest = if index == 0 { String::new() } else { format!(" --guest {}", terminal::shell_word(&vm.name)) };
    let chart = SpikeChart { figure, marks, command: format!("kvmlat explain{guest} --at") };
    let mut caption = format!("The chart shows the time from {}.", series.facts().extent);
    if replay.watch.is_some() {
        caption += " For a watch, it has only the worst spikes.";
    }
    section(series.facts().over_time, vec![Block::Paragraph(caption), Block::SpikeChart(chart)])
}

/// Every latency series, in one unit so that its columns can be compared at a glance.
fn series_table(vm: &Vm) -> Table {
    let is_slow = vm.headline().is_some_and(|headline| headline.p50_ns >= 500_000);
    let (unit, scale, decimals) = if is_slow { ("In ms", 1e6, 2) } else { ("In µs", 1e3, 1) };
    let rows = vm.latency.iter().map(|series| {
        let Latency { min_ns, mean_ns, p50_ns, p99_ns, p999_ns, max_ns, stdev_ns, .. } = *series;
        let times = [min_ns, mean_ns, p50_ns, p99_ns, p999_ns, max_ns, stdev_ns];
        let times = times.map(|ns| format!("{:.decimals$}", ns as f64 / scale));
        let shares_its_name = vm.latency.iter().filter(|other| other.label() == series.label()).count() > 1;
        let mut name =
            series.task.clone().filter(|_| series.series == Series::Thread).unwrap_or_else(|| series.label());
        if shares_its_name && let Some(pid) = series.pid {
            name += &format!("-{pid}");
        }
        row([name, count(series.count)].into_iter().chain(times).chain([count(series.over_threshold)]))
    });
    let over = format!(">Over {}", duration(vm.threshold_ns));
    let noun = series::of(vm).facts().short_noun;
    let headings = [
        unit,
        if noun == "tick" { ">Ticks" } else { ">Count" },
        ">Min",
        ">Mean",
        ">p50",
        ">p99",
        ">p99.9",
        ">Max",
        ">Stdev",
        &over,
    ];
    let mut table = Table::new(&headings, rows).first(MOST_ROWS);

    if vm.latency.len() > 1 {
        table.notes.push("The summary above describes the first row.".into());
    }
    if vm.latency.iter().filter(|listed| listed.series.facts().short_noun == "tick").count() > 1 {
        table
            .notes
            .push("A tick is one timer deadline. It ends when the thread runs, at the guest's timer interrupt (`irq`), or when KVM enters the guest (`entry`).".into());
    }
    if entry_reads_high(vm) {
        table.notes.push(
            "`entry` is a few µs too high here: it counts from KVM's own timer, which fires before the deadline."
                .into(),
        );
    }
    for series in [Series::Stall, Series::Cycle, Series::Device] {
        if table.rows.iter().zip(&vm.latency).any(|(_, listed)| listed.series == series) {
            table.notes.push(format!("`{}` is the time from {}.", series.as_str(), series.facts().extent));
        }
    }
    if let Some(exposure) = &vm.exposure {
        table.notes.push(format!(
            "Exposure: a deadline at the worst moment would have taken about {}.",
            duration(exposure.ns)
        ));
    }
    if let Some(lost) = vm.headline().map(|headline| headline.unmeasurable).filter(|&lost| lost > 0) {
        table.notes.push(format!("{} could not be measured.", counted(lost, &format!("more {noun}"))));
    }
    if let Some(cost) = vm.tracing_cost {
        let (events, ns) = (counted(cost.events_per_tick, "traced event"), duration(cost.ns_per_tick));
        let at_least = if cost.is_lower_bound { "at least " } else { "" };
        table.notes.push(format!(
            "Recording makes a usual {noun} about {ns} later, because it logs {at_least}{events} in that time."
        ));
    }
    if let Some(coverage) = vm.coverage.as_ref().filter(|coverage| coverage.run_ns > 0) {
        let (share, run) = (percent(coverage.vouched_ns, coverage.run_ns), duration(coverage.run_ns));
        table
            .notes
            .push(format!("Coverage: the first row was measured for {share} of the {run} since its first {noun}."));
    }
    table
}

/// KVM enters the guest before the guest takes the interrupt, so a usual `entry` tick cannot really be the later one.
fn entry_reads_high(vm: &Vm) -> bool {
    let median = |series| vm.latency.iter().find(|row| row.series == series).map(|row| row.p50_ns);
    let Some((entry_ns, irq_ns)) = median(Series::Entry).zip(median(Series::Irq)) else { return false };
    (1..=MOST_TIMER_ADVANCE_NS).contains(&entry_ns.saturating_sub(irq_ns))
}

/// Bars grow with the logarithm of the count, since the rare ticks are the ones that matter.
fn histogram_table(series: Series, bins: &[Bin]) -> Table {
    let ranges = ranges(bins.iter(), FINEST_LATENCY_NS, HISTOGRAM_ROWS);
    let most = ranges.iter().map(|range| count_in(bins, range)).max().unwrap_or(1) as f64;
    let longest = (terminal::width() * 2 / 5) as f64;
    let rows = ranges.iter().map(|range| {
        let ticks = count_in(bins, range);
        let bar = "█".repeat((longest * (ticks as f64).ln_1p() / most.ln_1p()).ceil() as usize);
        row([duration(range.start), duration(range.end), count(ticks), bar])
    });
    Table::new(&[">from", ">to", &format!(">{}s", series.facts().short_noun), "(log scale)"], rows)
}
