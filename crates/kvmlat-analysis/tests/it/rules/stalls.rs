//! Where a stall begins and ends, when it counts beside ticks, and what a halted vCPU is exposed to.

use kvmlat_model::report::{GapReason, Series};

use super::*;

/// An exit of the vCPU on CPU 1, from `start` to `end`.
fn out(reason: &str, start: i64, end: i64) -> String {
    format!("{start} 1 50 {}\n {end} 1 50 {ENTRY}\n", exit(reason))
}

/// `count` exits of 4 µs each, with `apart` µs in the guest between them.
fn burst(reason: &str, start: i64, count: i64, apart: i64) -> String {
    (0..count).map(|n| start + n * (4 + apart)).map(|at| out(reason, at, at + 4)).collect()
}

/// The vCPU halts at `from`, `meanwhile` happens, and its timer wakes it 2 µs after `due`.
fn nap(from: i64, meanwhile: &str, due: i64) -> String {
    let (halt, timer, sleep) = (exit("HLT"), start("apic_timer_fn", due), switch(VCPU, "S", IDLE));
    format!("{from} 1 50 {halt}\n {from} 1 50 {timer}\n {from} 1 50 {sleep}\n{meanwhile}{}", woken(due + 2))
}

fn runs(task: (&str, i32, i32), from: i64, until: i64) -> String {
    format!("{from} 1 0 {}\n {until} 1 {} {}\n", switch(IDLE, "R", task), task.1, switch(task, "S", IDLE))
}

fn stalls_beside(report: &Report) -> Option<(u64, i64)> {
    report.vms[0].beside_headline(Series::Stall).map(|stalls| (stalls.over_threshold, stalls.max_ns / 1_000))
}

#[test]
fn exits_less_than_three_microseconds_apart_are_one_stall() {
    let stalls =
        |apart| ticks(&analyse_by(&format!("0 1 50 {ENTRY}\n{}", burst("CPUID", 100, 20, apart)), "stall", ""));
    assert_eq!(stalls(2), (1, 118));
    assert_eq!(stalls(3), (20, 4));
}

#[test]
fn a_spin_loop_is_no_stall_unless_it_loses_its_cpu() {
    let spinning = format!("0 1 50 {ENTRY}\n{}{}", out("CPUID", 10, 15), burst("PAUSE_INSTRUCTION", 100, 50, 1));
    assert_eq!(ticks(&analyse_by(&spinning, "stall", "")), (1, 5));
    assert_eq!(ticks(&analyse_by(&(spinning + &out("PAUSE_INSTRUCTION", 1_000, 1_400)), "stall", "")), (2, 400));
}

#[test]
fn a_halt_is_a_stall_only_from_its_wake_up() {
    let events = format!(
        "{} 1000 1 0 {}\n 1000 1 0 {FIRED}\n{} 1300 1 0 {}\n 1301 1 50 {ENTRY}",
        halted(),
        expire("apic_timer_fn", 1_000),
        runs(HOG, 1_000, 1_300),
        switch(IDLE, "R", VCPU)
    );
    let report = analyse_by(&events, "stall", "");
    assert_eq!((ticks(&report), bill(&report)[0]), ((1, 301), (Kind::HostTask, "hog", 300)));
}

#[test]
fn a_stall_that_the_trace_ends_in_counts_up_to_there() {
    let (left, preempted, other) = (exit("EXTERNAL_INTERRUPT"), switch(VCPU, "R", HOG), switch(IDLE, "R", TESTER));
    let events = format!("0 1 50 {ENTRY}\n 10 1 50 {left}\n 11 1 50 {preempted}\n 9010 0 0 {other}");
    assert_eq!(ticks(&analyse_by(&events, "stall", "")), (1, 9_000));
}

#[test]
fn beside_ticks_a_stall_counts_from_the_first_deadline_to_the_last() {
    let (before, between, after) = (out("CPUID", 10, 910), out("CPUID", 2_100, 2_400), out("CPUID", 3_100, 3_800));
    let events = format!("0 1 50 {ENTRY}\n{before}{}{between}{}{after}", nap(1_000, "", 2_000), nap(2_500, "", 3_000));
    let report = analyse(&events);
    assert_eq!((ticks(&report), stalls_beside(&report)), ((2, 2), Some((1, 300))));
    assert!(report.vms[0].verdict.contains("stalled once for 300 µs"), "{}", report.vms[0].verdict);
}

#[test]
fn a_halted_vcpu_is_exposed_only_to_what_would_not_have_yielded() {
    let exposure_us = |task| {
        let events = format!("0 1 50 {ENTRY}\n{}{}", nap(10, "", 1_000), nap(1_100, &runs(task, 1_200, 1_500), 2_000));
        let report = analyse(&events);
        assert_eq!(ticks(&report), (2, 2));
        report.vms[0].telling_exposure().map(|exposure| exposure.ns / 1_000)
    };
    assert_eq!(exposure_us(HOG), Some(302));
    assert_eq!(exposure_us(("equal", 61, VCPU.2)), Some(302));
    assert_eq!(exposure_us(("weaker", 62, 120)), None);
}

#[test]
fn stalls_that_lead_for_want_of_ticks_do_not_vouch_for_halts() {
    let events = format!("0 1 50 {ENTRY}\n{}{}", out("CPUID", 10, 15), out("HLT", 100, 900));
    let coverage = |series| analyse_by(&events, series, "").vms[0].coverage.clone().unwrap();
    assert_eq!((coverage("").could_hide_ns, coverage("").gaps[0].reason), (800_000, GapReason::Halted));
    assert_eq!(coverage("stall").could_hide_ns, 0);
    let matched = Options { series: Some("stall".into()), is_series_matched: true, ..Options::default() };
    assert_eq!(analyse_with(&events, &matched).vms[0].coverage.as_ref().unwrap().could_hide_ns, 800_000);
}

#[test]
fn a_task_that_never_gets_past_the_vcpu_is_listed() {
    let events = format!(
        "0 1 0 {}\n 1 1 50 {ENTRY}\n 100 0 9 sched_waking: comm=helper pid=70 prio=120 target_cpu=001\n{}",
        switch(IDLE, "R", VCPU),
        out("CPUID", 30_095, 30_100)
    );
    let report = analyse(&events);
    let task = &report.vms[0].waiting_tasks[0];
    assert_eq!((task.name.as_str(), task.pid, task.max_ns, task.still_waiting), ("helper", 70, 30_000_000, true));
    assert!(report.vms[0].verdict.contains("helper (pid 70) waited"), "{}", report.vms[0].verdict);
}

#[test]
fn halts_are_split_into_polling_and_sleeping() {
    let (halt, sleep, back) = (exit("HLT"), switch(VCPU, "S", IDLE), switch(IDLE, "R", VCPU));
    let slept = format!("100 1 50 {halt}\n 300 1 50 {sleep}\n 1000 1 0 {back}\n 1000 1 50 {ENTRY}");
    let report = analyse(&format!("0 1 50 {ENTRY}\n{}{slept}", out("HLT", 10, 40)));
    let polling = report.vms[0].exits[0].polling.unwrap();
    assert_eq!((polling.halts, polling.total_ns), (1, 230_000));
}

#[test]
fn a_stall_names_the_instruction_at_which_the_guest_left() {
    let events = format!("0 1 50 {ENTRY}\n{}", burst("CPUID", 100, 20, 1).replace("rip 0x1", "rip 0x401234"));
    let report = analyse_by(&events, "stall", "");
    assert_eq!(report.vms[0].spikes[0].parts[0].guest_code.as_ref().unwrap().words(), "0x401234");
}

#[test]
fn a_chosen_poll_loop_may_sleep_to_the_end_and_may_not_exit() {
    const MAIN_THREAD: (&str, i32, i32) = ("hog", 61, 0);
    let has_gap = |leaves: &str, is_series_matched| {
        let events = format!(
            "0 1 50 {ENTRY}
             G 10 0 0 {}
             {}
             G 300000 0 60 {}
             G 300010 0 61 {}
             G 999000 0 0 {}
             999900 1 50 {}",
            switch(IDLE, "R", HOG),
            out("CPUID", 100, 110),
            switch(HOG, leaves, MAIN_THREAD),
            switch(MAIN_THREAD, "S", IDLE),
            switch(IDLE, "R", TESTER),
            exit("HLT"),
        );
        let (series, task) = (Some("stall".into()), Some("hog".into()));
        let report = analyse_with(&events, &Options { series, task, is_series_matched, ..Options::default() });
        let gaps = &report.vms[0].coverage.as_ref().unwrap().gaps;
        gaps.iter().any(|gap| gap.reason == kvmlat_model::report::GapReason::Unmeasured && gap.severe)
    };
    assert_eq!([has_gap("S", false), has_gap("X", false)], [false, true]);
    assert!(has_gap("S", true), "a loop that leads only to match a baseline may not sleep");
}
