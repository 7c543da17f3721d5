//! The tables behind the answer: exits, where each vCPU's time went, and who else used its CPUs.

use kvmlat_host::format_cpu_list;
use kvmlat_model::cause::{Kind, Label};
use kvmlat_model::report::{Bin, Exit, ExitDetail, TaskTime, Vm};
use kvmlat_units::{count, counted, duration, instant, percent};

use super::ranges::{count_in, ranges};
use super::subject::{Rows, Subject};
use crate::present::document::{Block, section_of_tables};
use crate::present::table::{MOST_ROWS, Row, Table, UNKNOWN, known, row, share};
use crate::present::words::{priority, terse};
use crate::terminal::shell_word;

/// Reasons listed for a VM that is not the subject of the report.
const BRIEF_EXITS: usize = 5;
const DETAILS: usize = 4;
const NOISE: usize = 15;
const TASKS: usize = 5;
const LENGTH_COLUMNS: u32 = 7;
/// An exit that is shorter than this is as cheap as one can be.
const FINEST_LENGTH_NS: i64 = 512;

/// The exits by reason and by length.
pub fn exits(&Subject { vm, rows, .. }: &Subject) -> Vec<Block> {
    section_of_tables("Exits", [exits_table(vm, rows.most(MOST_ROWS), Some(rows)), exit_lengths(vm, rows)])
}

/// A few lines on a VM that is not the subject of the report.
pub fn other_vm(vm: &Vm) -> Block {
    let mut blocks = vec![Block::Paragraph(vm.verdict.clone())];
    let threads: Vec<_> = vm.vcpus.iter().filter_map(|vcpu| vcpu.host_tid).map(|tid| tid.to_string()).collect();
    let mut cpus: Vec<_> = vm.vcpus.iter().flat_map(|vcpu| vcpu.host_cpus.clone()).collect();
    cpus.sort_unstable();
    cpus.dedup();
    if !threads.is_empty() {
        let (threads, cpus) = (threads.join(", "), format_cpu_list(&cpus));
        blocks.push(Block::Paragraph(format!("Its vCPU threads: {threads}, on host CPU {cpus}.")));
    }
    if !vm.exits.is_empty() {
        blocks.push(Block::Table(exits_table(vm, BRIEF_EXITS, None)));
    }
    blocks.push(Block::Paragraph(format!("`--guest {}` gives its full report.", shell_word(&vm.name))));
    Block::Section(format!("Another VM: {}", vm.name), blocks)
}

/// The commonest details of an exit and its slowest, each with its number and its usual name apart.
fn details(exit: &Exit, rows: Rows) -> impl Iterator<Item = (String, &str, &ExitDetail)> {
    let slowest = exit.details.iter().position(|detail| detail.max_ns == exit.max_ns);
    let shown =
        exit.details.iter().enumerate().filter(move |&(index, _)| index < rows.most(DETAILS) || Some(index) == slowest);
    shown.map(|(_, detail)| match detail.detail {
        Label::Access(access) => (format!("- {}", access.number()), access.usual_name().unwrap_or(""), detail),
        ref other => (format!("- {other}"), "", detail),
    })
}

/// The exits of the `most` commonest reasons, with the idle ones apart.
fn exits_table(vm: &Vm, most: usize, detail_rows: Option<Rows>) -> Table {
    let commonest = vm.exits.iter().map(|exit| exit.count).max().unwrap_or(0);
    let rate = |exits: u64| match exits as f64 * 1e9 / vm.duration_ns as f64 {
        _ if vm.duration_ns <= 0 => UNKNOWN.into(),
        rate @ ..9.95 => format!("{rate:.1}"),
        rate => count(rate.round() as u64),
    };
    let rows_of = |exit: &Exit| {
        let line = |name: String, meaning: &str, exits: u64, times: [Option<i64>; 4]| Row {
            remark: (!meaning.is_empty()).then(|| meaning.into()),
            bar: Some(((!exit.idle).then_some(Kind::Exit), share(exits as i64, commonest as i64))),
            ..row([name, count(exits), rate(exits)].into_iter().chain(times.map(known)))
        };
        let (meaning, times) = (exit.meaning.as_deref(), [exit.total_ns, exit.mean_ns, exit.p99_ns, exit.max_ns]);
        let mut rows = vec![line(exit.reason.clone(), meaning.unwrap_or_default(), exit.count, times)];
        if let Some(detail_rows) = detail_rows {
            for (number, name, one) in details(exit, detail_rows) {
                rows.push(line(number, name, one.count, [one.total_ns, one.mean_ns, one.p99_ns, one.max_ns]));
            }
        }
        rows
    };
    let headings = ["<Reason", ">Count", ">Per s", ">Total", ">Mean", ">p99", ">Max"];
    let (idle, busy): (Vec<_>, Vec<_>) = vm.exits.iter().take(most).partition(|exit| exit.idle);
    let mut table = Table::new(&headings, busy.into_iter().flat_map(rows_of));
    if !idle.is_empty() {
        let blanks = vec![String::new(); headings.len() - 1];
        table.rows.push(row(["idle, not a delay:".into()].into_iter().chain(blanks)));
        table.rows.extend(idle.into_iter().flat_map(rows_of));
    }
    table.notes.extend(vm.exits.iter().take(most).filter_map(polling));
    table.remarks = "Meaning";
    table.omitted = vm.exits.len().saturating_sub(most);
    if vm.exit_maxima_unreliable && vm.exits.iter().any(|exit| exit.timed > 0) {
        table.notes.push(
            "The maxima are unreliable: events are missing from the trace, so an exit can look longer than it was."
                .into(),
        );
    }
    table
}

/// How the halts with one reason divide into polling and sleeping.
fn polling(exit: &Exit) -> Option<String> {
    let (polling, total_ns) = exit.polling.zip(exit.total_ns)?;
    let (polled, halts) = (count(polling.halts), counted(exit.timed, "halt"));
    let (busy, asleep) = (duration(polling.total_ns), duration(total_ns - polling.total_ns));
    Some(format!(
        "{polled} of {halts} ended while KVM polled. Polling kept the host's CPU busy for {busy}; the vCPU slept for {asleep}."
    ))
}

/// A histogram of each exit that is not idle, and of its details.
fn exit_lengths(vm: &Vm, rows: Rows) -> Table {
    let mut histograms: Vec<(String, &[Bin])> = Vec::new();
    for exit in vm.exits.iter().take(rows.most(MOST_ROWS)).filter(|exit| !exit.idle && exit.timed > 0) {
        histograms.push((exit.reason.clone(), &exit.histogram));
        // A detail that all of them share would repeat the row.
        let own = details(exit, rows).filter(|(.., one)| one.count < exit.count && !one.histogram.is_empty());
        histograms.extend(own.map(|(number, _, one)| (number, &one.histogram[..])));
    }
    let ranges = ranges(histograms.iter().flat_map(|(_, bins)| *bins), FINEST_LENGTH_NS, LENGTH_COLUMNS);
    let rows = histograms.into_iter().map(|(name, bins)| {
        let counts = ranges.iter().map(|range| Some(count_in(bins, range)).filter(|&exits| exits > 0));
        row([name].into_iter().chain(counts.map(|exits| exits.map(count).unwrap_or_default())))
    });
    let mut table = Table::new(&["By length, from"], rows);
    table.headings.extend(ranges.iter().map(|range| format!(">{}", duration(range.start))));
    table.notes.push(
        "Each column counts the exits that lasted from the time in its heading to the time in the next heading.".into(),
    );
    table
}

/// The longest exits are the best that a trace without ticks can give, and would mislead beside ticks.
pub fn longest_exits(&Subject { vm, .. }: &Subject) -> Vec<Block> {
    if !vm.latency.is_empty() {
        return Vec::new();
    }
    let rows = vm.longest_exits.iter().map(|exit| {
        let reason = terse(&exit.reason, exit.detail.as_ref(), None);
        row([reason, duration(exit.duration_ns), instant(exit.start_ns), exit.vcpu.to_string()])
    });
    let title = "Longest exits that were not idle (these are not tick latencies)";
    section_of_tables(title, [Table::new(&["Reason", ">Length", ">At", ">vCPU"], rows).first(MOST_ROWS)])
}

/// Where each vCPU's time went.
pub fn vcpus(subject: &Subject) -> Vec<Block> {
    section_of_tables("Where each vCPU's time went", [vcpus_table(subject.vm)])
}

fn vcpus_table(vm: &Vm) -> Table {
    let rows = vm.vcpus.iter().map(|vcpu| {
        let time = vcpu.time;
        let times = [time.guest_ns, time.idle_ns, time.exit_ns, time.userspace_ns, time.waiting_ns, time.unknown_ns];
        let whole = times.iter().fold(0_i64, |sum, &ns| sum.saturating_add(ns));
        let shares = times.map(|ns| if whole == 0 { UNKNOWN.into() } else { percent(ns, whole) });
        let place = [count(vcpu.migrations), format_cpu_list(&vcpu.host_cpus)];
        let thread = vcpu.host_tid.map(|tid| format!("tid {tid}"));
        Row {
            remark: thread.into_iter().chain(priority(vcpu)).reduce(|thread, priority| format!("{thread}, {priority}")),
            ..row([format!("vCPU {}", vcpu.vcpu)].into_iter().chain(shares).chain(place))
        }
    });
    let headings = ["<", ">Guest", ">Idle", ">Exits", ">VMM", ">Waiting", ">Unknown", ">Migrations", "Host CPUs"];
    Table { remarks: "Thread", ..Table::new(&headings, rows).first(MOST_ROWS) }
}

/// Who else used the VM's host CPUs.
pub fn noise(subject @ &Subject { vm, .. }: &Subject) -> Vec<Block> {
    let rows = vm.noise.iter().map(|noise| {
        let mut who = terse(&noise.name, noise.detail.as_ref(), noise.sender.as_deref());
        who.extend(noise.recorder.then_some(" (the recorder)"));
        row([
            who,
            noise.kind.as_str().trim_start_matches("host_").into(),
            noise.cpu.to_string(),
            count(noise.count),
            duration(noise.max_ns),
            known(noise.period_ns),
            if noise.in_spikes { "yes" } else { "no" }.into(),
        ])
    });
    let headings = ["Who", "<Kind", ">CPU", ">Count", ">Longest", ">Every", "<In spikes"];
    section_of_tables(
        "Who else ran or interrupted on its CPUs",
        [Table::new(&headings, rows).first(subject.most(NOISE))],
    )
}

/// The host's tasks that a vCPU has kept waiting.
pub fn waiting_tasks(&Subject { vm, .. }: &Subject) -> Vec<Block> {
    let rows = vm.waiting_tasks.iter().map(|task| {
        let ran = if task.still_waiting { "not seen" } else { "yes" };
        let place = [task.pid.to_string(), task.cpu.to_string(), task.vcpu.to_string()];
        let waits = [count(task.count), duration(task.max_ns), instant(task.start_ns), ran.into()];
        row([task.name.clone()].into_iter().chain(place).chain(waits))
    });
    let headings = ["Task", ">Pid", ">CPU", ">vCPU", ">Waits", ">Longest", ">From", "<Ran"];
    section_of_tables("Host tasks that waited behind a vCPU", [Table::new(&headings, rows).first(NOISE)])
}

/// The guest's busiest tasks. The first chapter also has the host's.
pub fn tasks(subject: &Subject) -> Vec<Block> {
    let host_tasks = if subject.index == 0 { &subject.report.host_tasks[..] } else { &[] };
    busiest(host_tasks, &subject.vm.guest_tasks, subject.rows)
}

/// The first tasks of a host and of a guest, in one table.
pub fn busiest(host: &[TaskTime], guest: &[TaskTime], shown: Rows) -> Vec<Block> {
    let rows = [("host", host), ("guest", guest)].into_iter().flat_map(|(side, tasks)| {
        tasks.iter().take(shown.most(TASKS)).map(move |task| {
            row([task.name.clone(), side.into(), task.pid.to_string(), duration(task.total_ns), count(task.switches)])
        })
    });
    section_of_tables("Busiest tasks", [Table::new(&["Task", "<Side", ">Pid", ">CPU time", ">Switches"], rows)])
}

#[cfg(test)]
mod tests {
    use kvmlat_model::report::Vcpu;

    use super::*;

    fn cells(table: &Table) -> Vec<String> {
        table.rows.iter().map(|row| row.cells.join("|")).collect()
    }

    #[test]
    fn a_rare_detail_is_shown_if_it_has_the_longest_exit() {
        let detail = |number: i64, count, ns| ExitDetail {
            detail: format!("MSR {number}").into(),
            count,
            max_ns: Some(ns),
            histogram: vec![Bin(ns, 2 * ns, count)],
            ..ExitDetail::default()
        };
        let details = (0..5).map(|number| detail(number, 9, 1_024)).chain([detail(5, 1, 4_096)]).collect();
        let histogram = vec![Bin(1_024, 2_048, 45), Bin(4_096, 8_192, 1)];
        let (reason, max_ns) = ("MSR_WRITE".into(), Some(4_096));
        let exit = Exit { reason, count: 46, timed: 46, max_ns, histogram, details, ..Exit::default() };
        let table = exit_lengths(&Vm { exits: vec![exit], ..Vm::default() }, Rows::Leading);
        assert_eq!(table.headings[1..], [">1.02 µs", ">2.05 µs", ">4.10 µs"]);
        let common = (0..4).map(|number| format!("- MSR {number}|9||"));
        let expected = ["MSR_WRITE|45||1".into()].into_iter().chain(common).chain(["- MSR 5|||1".into()]);
        assert_eq!(cells(&table), expected.collect::<Vec<_>>());
    }

    #[test]
    fn time_that_could_not_be_measured_has_no_shares() {
        let vm = Vm { vcpus: vec![Vcpu { host_cpus: vec![2], ..Vcpu::default() }], ..Vm::default() };
        assert_eq!(cells(&vcpus_table(&vm)), ["vCPU 0|-|-|-|-|-|-|0|2"]);
    }
}
