//! Ticks from a guest's events.

use kvmlat_model::report::Series;

use super::*;

const ENTER: &str = "local_timer_entry: vector=236";
const LEAVE: &str = "local_timer_exit: vector=236";
const WAKE: &str = "sched_waking: comm=cyclictest pid=7 prio=9 target_cpu=000";

#[test]
fn a_timer_armed_after_its_deadline_is_still_due_when_it_was_due() {
    let report = analyse(&format!(
        "0 1 50 {ENTRY}
         G 10 0 0 {}
         G 20 0 7 {}
         G 5000 0 60 {}
         G 5002 0 7 {}
         G 5005 0 7 local_timer_entry: vector=236
         G 5006 0 7 {}
         G 5008 0 7 {FIRED}
         G 5009 0 7 local_timer_exit: vector=236
         6000 1 50 {}",
        switch(IDLE, "R", TESTER),
        switch(TESTER, "R+", HOG),
        switch(HOG, "S", TESTER),
        start("hrtimer_wakeup", 1_000),
        expire("hrtimer_wakeup", 5_006),
        exit("HLT"),
    ));
    assert_eq!(bill(&report), [(Kind::GuestTask, "hog", 4_000), (Kind::Guest, "cyclictest", 9)]);
    let series: Vec<_> = report.vms[0].latency.iter().map(|series| (series.series, series.max_ns)).collect();
    assert_eq!(series, [(Series::Thread, 4_009_000), (Series::Irq, 3_000)]);
}

/// The tester sleeps until `due` µs, and its timer wakes it 3 µs later, while `current` runs.
fn sleep(due: i64, current: (&str, i32, i32)) -> String {
    let (start, expire) = (start("hrtimer_wakeup", due), expire("hrtimer_wakeup", due + 3));
    let interrupt =
        [ENTER, &expire, WAKE, FIRED, LEAVE].map(|event| format!("G {} 0 {} {event}\n", due + 3, current.1));
    format!("G {0} 0 7 {start}\n G {0} 0 7 {1}\n {2}", due - 100, switch(TESTER, "S", current), interrupt.concat())
}

#[test]
fn a_threads_ticks_need_no_end_of_the_timers_callback() {
    let events = sleep(1_000, HOG) + &format!("G 1400 0 60 {}", switch(HOG, "S", TESTER));
    let without: Vec<_> = events.lines().filter(|line| !line.contains(FIRED)).collect();
    assert_eq!([ticks(&analyse(&events)), ticks(&analyse(&without.join("\n")))], [(1, 400); 2]);
}

#[test]
fn a_thread_that_still_waits_at_the_end_is_reported() {
    let on_time = sleep(1_000, IDLE) + &format!("G 1005 0 0 {}\n", switch(IDLE, "R", TESTER));
    let until = |us| analyse(&format!("{on_time}{} G {us} 0 60 {ENTER}", sleep(2_000, HOG)));
    let starved = until(9_000);
    assert_eq!(
        (ticks(&starved), finding(&starved, "due at 100.002000 had waited 7")),
        ((1, 5), Some(Severity::Severe))
    );
    assert!(starved.vms[0].verdict.starts_with("The recording is incomplete, so a worse tick may be missing."));
    assert_eq!(finding(&until(2_040), "had waited"), None);
}

#[test]
fn an_interrupt_is_due_with_its_earliest_timer_on_any_clock() {
    const TAI_US: i64 = 1_700_000_000_000_000;
    let report = analyse(&format!(
        "G 1 0 0 {}
         G 2 0 0 {}
         G 1500 0 0 {ENTER}
         G 1500 0 0 {}
         G 1500 0 0 {}
         G 1501 0 0 {LEAVE}",
        start("tick_nohz_handler", 1_540).replace("0xa0", "0xb0").replace("softexpires=1540", "softexpires=1490"),
        start("advance_sched", TAI_US + 1_000),
        expire("tick_nohz_handler", 1_500).replace("0xa0", "0xb0"),
        expire("advance_sched", TAI_US + 1_500),
    ));
    assert_eq!(ticks(&report), (1, 500));
}

#[test]
fn an_evl_shot_counts_from_before_the_exit_that_sets_it() {
    // The write takes `exit_us`, and the interrupt comes at `entry_us`.
    for (exit_us, entry_us) in [(8, 1_003), (1_500, 1_503), (300, 1_320), (8, 4_296_003)] {
        let report = analyse(&format!(
            "G 0 0 0 evl_timer_expire: timer=pulse
             G {exit_us} 0 0 evl_timer_shot: pulse at 5.000001 (delay: 1000 us, 32 cycles)
             G {entry_us} 0 0 {ENTER}"
        ));
        assert_eq!(ticks(&report), (1, entry_us - 1_000));
    }
}

#[test]
fn a_shot_beyond_32_bits_of_nanoseconds_is_not_seconds_late() {
    let shot = "G 0 0 0 cobalt_tick_shot: next tick at 105.000000 (delay: 705032 us)";
    assert_eq!(ticks(&analyse(&format!("{shot}\n G 5000003 0 0 {ENTER}"))), (1, 3));
    assert_eq!(ticks(&analyse(&format!("{shot}\n G 5705032 0 0 {ENTER}"))), (1, 5_000_000));
}

#[test]
fn linuxs_deferred_tick_is_no_latency_of_a_co_kernel_without_shots() {
    let report = analyse(&format!(
        "G 1 0 0 {}
         G 1002 0 0 cobalt_timer_expire: timer=0xff
         G 1300 0 0 {ENTER}
         G 1300 0 0 {}
         G 1301 0 0 {LEAVE}",
        start("tick_sched_timer", 1_010),
        expire("tick_sched_timer", 1_300),
    ));
    assert_eq!((ticks(&report), finding(&report, "hardware timer (shots)")), ((0, 0), Some(Severity::Warning)));
}

#[test]
fn a_few_interrupts_without_a_tester_are_no_all_clear() {
    assert_eq!(
        analyse(&sleep(1_000, IDLE)).vms[0].verdict,
        "None of 1 timer interrupt was over 50 µs late; the worst was 3 µs. So few ticks are not enough to judge the system: run a latency \
         tester, such as cyclictest, while you record."
    );
}

#[test]
fn a_punctual_thread_is_no_all_clear_beside_a_late_interrupt() {
    let report = analyse(&format!(
        "{}G 1005 0 0 {}
         G 1006 0 7 {}
         G 1700 0 7 {ENTER}
         G 1700 0 7 {}",
        sleep(1_000, IDLE),
        switch(IDLE, "R", TESTER),
        start("tick_nohz_handler", 1_100),
        expire("tick_nohz_handler", 1_700),
    ));
    assert_eq!(ticks(&report), (1, 5));
    assert!(report.vms[0].verdict.contains(" But 1 timer interrupt came later than that, by up to 600 µs,"));
}
