//! The results as Markdown: what was measured, then each target against it.

use crate::commands::{Commands, LOG_LINES};
use crate::inputs::Input;
use crate::measure::Cost;

/// Everything that was measured on one input.
pub struct Row {
    pub input: Input,
    pub events: u64,
    pub decompression_seconds: f64,
    pub report: Cost,
    pub one_thread: Cost,
    pub explain: Cost,
    pub html: Cost,
    /// The bare libtracecmd loop and `trace-cmd report`.
    pub peers: Option<[Cost; 2]>,
}

impl Row {
    fn nanoseconds_per_event(&self) -> f64 {
        self.report.seconds * 1e9 / self.events as f64
    }
}

fn cell(cost: Cost) -> String {
    format!("{:.2} s, {:.0} MB", cost.seconds, cost.megabytes)
}

pub fn print_measurements(rows: &[Row]) {
    println!(
        "| Input | Events | `kvmlat report` | Per event | With `--threads 1` | `kvmlat explain` | HTML | Decompression alone \
         | libtracecmd loop | `trace-cmd report` |\n|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|"
    );
    for row in rows {
        let [bare_loop, trace_cmd] = row.peers.map_or(["not run".into(), "not run".into()], |peers| peers.map(cell));
        println!(
            "| {} | {:.1} M | {} | {:.0} ns | {} | {} | {} | {:.3} s | {bare_loop} | {trace_cmd} |",
            row.input.name(),
            row.events as f64 / 1e6,
            cell(row.report),
            row.nanoseconds_per_event(),
            cell(row.one_thread),
            cell(row.explain),
            cell(row.html),
            row.decompression_seconds,
        );
    }
}

enum Bound {
    AtMost(f64),
    AtLeast(f64),
}

pub fn print_targets(rows: &[Row], commands: Option<&Commands>) {
    let row = |input| rows.iter().find(|row| row.input == input);
    let ratio = |a, b, of: fn(&Row) -> f64| Some(of(row(a)?) / of(row(b)?));
    let over_decompression = |input| row(input).map(|row| row.report.seconds / row.decompression_seconds);
    let under_trace_cmd = |input| row(input).and_then(|row| Some(row.peers?[1].seconds / row.report.seconds));
    let growth = |[short, long]: [Cost; 2]| long.seconds / short.seconds;
    let targets = [
        ("repeated: time over decompression alone", Bound::AtMost(1.5), over_decompression(Input::Repeated)),
        ("intel-repeated: time over decompression alone", Bound::AtMost(3.0), over_decompression(Input::IntelRepeated)),
        ("ten-minutes: time over decompression alone", Bound::AtMost(3.0), over_decompression(Input::TenMinutes)),
        ("repeated: `trace-cmd report` over time", Bound::AtLeast(20.0), under_trace_cmd(Input::Repeated)),
        ("intel-repeated: `trace-cmd report` over time", Bound::AtLeast(35.0), under_trace_cmd(Input::IntelRepeated)),
        ("ten-minutes: `trace-cmd report` over time", Bound::AtLeast(35.0), under_trace_cmd(Input::TenMinutes)),
        (
            "repeated-tenfold: time over repeated",
            Bound::AtMost(11.0),
            ratio(Input::RepeatedTenfold, Input::Repeated, |row| row.report.seconds),
        ),
        (
            "many-cpus: time per event over one-vcpu",
            Bound::AtMost(2.0),
            ratio(Input::ManyCpus, Input::OneVcpu, Row::nanoseconds_per_event),
        ),
        ("pair: seconds", Bound::AtMost(0.2), row(Input::Pair).map(|row| row.report.seconds)),
        (
            "any input: MB for `report`",
            Bound::AtMost(100.0),
            rows.iter().map(|row| row.report.megabytes).reduce(f64::max),
        ),
        (
            "any input: MB for `explain`",
            Bound::AtMost(100.0),
            rows.iter().map(|row| row.explain.megabytes).reduce(f64::max),
        ),
        ("any input: MB for HTML", Bound::AtMost(100.0), rows.iter().map(|row| row.html.megabytes).reduce(f64::max)),
        (
            "perf.data: `perf kvm stat report` over time",
            Bound::AtLeast(1.0),
            commands.map(|all| all.perf_kvm_stat.seconds / all.perf_data.seconds),
        ),
        ("perf.data: MB", Bound::AtMost(100.0), commands.map(|all| all.perf_data.megabytes)),
        (
            "`--top 100000`: time for ten times the spikes",
            Bound::AtMost(11.0),
            commands.map(|all| growth(all.many_spikes)),
        ),
        ("`compare`: time for ten times the log", Bound::AtMost(11.0), commands.map(|all| growth(all.log))),
        (
            "`compare`: million lines a second",
            Bound::AtLeast(5.0),
            commands.map(|all| LOG_LINES as f64 / 1e6 / all.log[1].seconds),
        ),
        ("`compare`: MB", Bound::AtMost(100.0), commands.map(|all| all.log[1].megabytes)),
    ];
    println!("| Figure | Target | Measured | Met |\n|---|--:|--:|---|");
    for (figure, bound, measured) in targets {
        let Some(measured) = measured else { continue };
        let (target, is_met) = match bound {
            Bound::AtMost(limit) => (format!("at most {limit}"), measured <= limit),
            Bound::AtLeast(limit) => (format!("at least {limit}"), measured >= limit),
        };
        println!("| {figure} | {target} | {measured:.2} | {} |", if is_met { "yes" } else { "**no**" });
    }
}
