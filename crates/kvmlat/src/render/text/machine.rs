//! The evidence: exits, where each vCPU's time went, and who else used its CPUs.

use kvmlat_core::host::format_cpu_list;
use kvmlat_core::report::{Exit, TaskTime, Vcpu, Vm};
use kvmlat_core::units::{count, counted, duration, instant, percent};

use super::{owner, time};
use crate::terminal::Page;

const DETAILS: usize = 4;
const NOISE: usize = 15;
const TASKS: usize = 5;
const BRIEF_EXITS: usize = 5;

pub(super) fn write(page: &mut Page, vm: &Vm) {
    if !vm.exits.is_empty() {
        page.heading("Exits");
        exits(page, vm, usize::MAX, DETAILS);
    }
    if vm.latency.is_empty() && !vm.longest_exits.is_empty() {
        page.heading("Longest exits that were not idle (these are not tick latencies)");
        let rows = vm.longest_exits.iter().map(|exit| {
            vec![
                duration(exit.duration_ns),
                instant(exit.start_ns),
                exit.vcpu.to_string(),
                owner(&exit.reason, exit.detail.as_deref(), None),
            ]
        });
        page.table(&[">length", ">at", ">vCPU", "reason"], rows);
    }
    vcpus(page, vm);
    noise(page, vm);
}

/// A few lines on a VM that is not the subject of the report.
pub(super) fn brief(page: &mut Page, vm: &Vm) {
    let threads: Vec<_> = vm.vcpus.iter().filter_map(|vcpu| vcpu.host_tid).map(|tid| tid.to_string()).collect();
    let mut cpus: Vec<_> = vm.vcpus.iter().flat_map(|vcpu| vcpu.host_cpus.clone()).collect();
    cpus.sort_unstable();
    cpus.dedup();
    if !threads.is_empty() {
        page.paragraph(
            "  ",
            &format!("Its vCPU threads: {}, on host CPU {}.", threads.join(", "), format_cpu_list(&cpus)),
        );
    }
    if !vm.exits.is_empty() {
        exits(page, vm, BRIEF_EXITS, 0);
    }
}

fn exits(page: &mut Page, vm: &Vm, most: usize, details: usize) {
    let rate = |exits: u64| match vm.duration_ns {
        ..=0 => "-".into(),
        ns => {
            let rate = exits as f64 * 1e9 / ns as f64;
            if rate < 9.95 { format!("{rate:.1}") } else { count(rate.round() as u64) }
        }
    };
    let row = |name: String, exits: u64, times: [Option<i64>; 4], meaning: &str| -> Vec<String> {
        [name, count(exits), rate(exits)].into_iter().chain(times.map(time)).chain([meaning.into()]).collect()
    };
    let rows_of = |exit: &Exit| {
        let meaning = exit.meaning.as_deref().unwrap_or_default();
        let mut rows = vec![row(
            exit.reason.clone(),
            exit.count,
            [exit.total_ns, exit.mean_ns, exit.p99_ns, exit.max_ns],
            meaning,
        )];
        rows.extend(exit.details.iter().take(details).map(|detail| {
            let (number, name) = detail.detail.split_once(", ").unwrap_or((&detail.detail, ""));
            row(
                format!("- {number}"),
                detail.count,
                [detail.total_ns, detail.mean_ns, detail.p99_ns, detail.max_ns],
                name,
            )
        }));
        rows
    };
    let (idle, busy): (Vec<_>, Vec<_>) = vm.exits.iter().take(most).partition(|exit| exit.idle);
    let mut rows: Vec<_> = busy.into_iter().flat_map(rows_of).collect();
    if !idle.is_empty() {
        rows.push(vec!["idle, no cost:".into()]);
        rows.extend(idle.into_iter().flat_map(rows_of));
    }
    page.table(&["<reason", ">count", ">per s", ">total", ">mean", ">p99", ">max", "meaning"], rows);
    if vm.exits.len() > most {
        page.paragraph("  ", &format!("and {}", counted((vm.exits.len() - most) as u64, "rarer reason")));
    }
    if vm.exit_maxima_unreliable && vm.exits.iter().any(|exit| exit.timed > 0) {
        page.paragraph("  ", "The maxima are unreliable: the trace has holes, and an exit can span one unnoticed.");
    }
}

/// A kernel priority as `chrt` and `nice` would put it.
pub(super) fn priority(vcpu: &Vcpu) -> Option<String> {
    vcpu.priority.map(|prio| match prio {
        ..0 => "deadline".into(),
        0..100 => format!("real-time {}", 99 - prio),
        120 => "normal".into(),
        _ => format!("nice {}", prio - 120),
    })
}

fn vcpus(page: &mut Page, vm: &Vm) {
    if vm.vcpus.is_empty() {
        return;
    }
    page.heading("Where each vCPU's time went");
    let rows = vm.vcpus.iter().map(|vcpu| {
        let time = vcpu.time;
        let shares = [time.guest_ns, time.idle_ns, time.exit_ns, time.userspace_ns, time.waiting_ns, time.unknown_ns];
        let whole = shares.iter().fold(0, |whole: i64, &ns| whole.saturating_add(ns));
        let thread = vcpu.host_tid.map_or("-".into(), |tid| tid.to_string());
        let place = priority(vcpu)
            .into_iter()
            .fold(format_cpu_list(&vcpu.host_cpus), |cpus, priority| format!("{cpus} ({priority})"));
        let shares = shares.map(|ns| if whole == 0 { "-".into() } else { percent(ns, whole) });
        [vcpu.vcpu.to_string(), thread].into_iter().chain(shares).chain([count(vcpu.migrations), place]).collect()
    });
    page.table(
        &[">vCPU", ">thread", ">guest", ">idle", ">exits", ">VMM", ">waiting", ">unknown", ">migrations", "host CPUs"],
        rows,
    );
}

fn noise(page: &mut Page, vm: &Vm) {
    if vm.noise.is_empty() {
        return;
    }
    page.heading("Who else ran or interrupted on its CPUs");
    let rows = vm.noise.iter().take(NOISE).map(|noise| {
        let mut what = owner(&noise.name, noise.detail.as_deref(), noise.sender.as_deref());
        what.extend(noise.recorder.then_some(" (the recorder)"));
        let kind = noise.kind.as_str().trim_start_matches("host_").into();
        let hit = if noise.in_spikes { "yes" } else { "" }.into();
        vec![noise.cpu.to_string(), count(noise.count), duration(noise.max_ns), time(noise.period_ns), hit, kind, what]
    });
    page.table(&[">CPU", ">count", ">longest", ">every", "<in spikes", "<kind", "who"], rows);
    if vm.noise.len() > NOISE {
        page.paragraph(
            "  ",
            &format!("and {}, in the JSON report", counted((vm.noise.len() - NOISE) as u64, "shorter one")),
        );
    }
}

pub(super) fn tasks(page: &mut Page, host: &[TaskTime], guest: &[TaskTime]) {
    let sides: Vec<_> = [("host", host), ("guest", guest)].into_iter().filter(|(_, tasks)| !tasks.is_empty()).collect();
    if sides.is_empty() {
        return;
    }
    page.heading("Busiest tasks");
    let rows = sides.into_iter().flat_map(|(side, tasks)| {
        tasks.iter().take(TASKS).map(move |task| {
            vec![side.into(), duration(task.total_ns), count(task.switches), task.pid.to_string(), task.name.clone()]
        })
    });
    page.table(&["side", ">CPU time", ">switches", ">pid", "task"], rows);
}
