//! What the analysis makes up for, where `kvmlat record` leaves an event out to save its cost.

use kvmlat_model::report::Series;

use super::*;

const WAKE: &str = "sched_waking: comm=cyclictest pid=7 prio=9 target_cpu=000";
const RETURN: &str = "sys_exit_clock_nanosleep: 0x0";

fn other_timer(function: &str, us: i64) -> String {
    expire(function, us).replace("0xa0", "0xb0")
}

/// The worst spike's parts, as kind, detail and microseconds.
fn details(report: &Report) -> Vec<(Kind, &str, i64)> {
    let parts = report.vms[0].spikes[0].parts.iter();
    parts.map(|part| (part.kind, words(part.detail.as_ref().unwrap_or(&part.name)), part.ns / 1_000)).collect()
}

#[test]
fn a_host_timers_callback_shows_its_interrupt() {
    let report = analyse(&format!(
        "{}
         990 1 0 ^{}
         1200 1 0 ^{FIRED}
         1200 1 0 ^{}
         1201 1 0 ^{FIRED}
         1203 1 0 {}
         1205 1 50 {ENTRY}",
        halted(),
        other_timer("slow_driver", 990),
        expire("apic_timer_fn", 1_200),
        switch(IDLE, "R", VCPU),
    ));
    assert_eq!(bill(&report)[0], (Kind::HostIrq, "local_timer", 200));
    assert_eq!(details(&report), [(Kind::HostIrq, "slow_driver", 200), (Kind::HaltWakeup, "wake-up", 5)]);
}

/// The vCPU stays in its guest, where the tester sleeps until 1,000 µs and `hog` runs.
fn in_guest(events: &str) -> Report {
    analyse(&format!(
        "0 1 50 {ENTRY}
         G 10 0 0 {}
         G 20 0 7 {}
         G 21 0 7 {}
         {events}
         G 1400 0 60 {}
         G 1402 0 7 {RETURN}
         6000 1 50 {}",
        switch(IDLE, "R", TESTER),
        start("hrtimer_wakeup", 1_000),
        switch(TESTER, "S", HOG),
        switch(HOG, "S", TESTER),
        exit("HLT"),
    ))
}

#[test]
fn a_guest_callback_lasts_until_its_last_event_and_no_longer() {
    let woken = format!("G 1000 0 60 ^{}\n G 1001 0 60 ^{WAKE}", expire("hrtimer_wakeup", 1_000));
    let tick = format!("{woken}\n G 1001 0 60 ^{}", other_timer("tick_nohz_handler", 1_001));
    let restart = start("tick_nohz_handler", 5_000).replace("0xa0", "0xb0");

    let with_an_end = in_guest(&format!("{tick}\n G 1301 0 60 ^{restart}"));
    assert_eq!(details(&with_an_end)[..2], [(Kind::GuestIrq, "tick_nohz_handler", 300), (Kind::GuestTask, "hog", 99)]);
    assert_eq!(details(&in_guest(&tick))[0], (Kind::GuestTask, "hog", 399));
    assert_eq!(ticks(&with_an_end), (1, 402));
}

#[test]
fn callbacks_with_one_reading_of_the_clock_are_one_interrupt() {
    let report = in_guest(&format!(
        "G 30 0 60 {}
         G 1003 0 60 ^{}
         G 1009 0 60 ^{}",
        start("tick_nohz_handler", 1_001).replace("0xa0", "0xb0"),
        expire("hrtimer_wakeup", 1_003),
        other_timer("tick_nohz_handler", 1_003),
    ));
    let irq = report.vms[0].latency.iter().find(|latency| latency.series == Series::Irq).unwrap();
    assert_eq!((irq.count, ticks(&report).0), (1, 1));
}

#[test]
fn without_wake_ups_a_sleeper_is_followed_and_a_timerfd_is_said_not_to_be() {
    let report = in_guest(&format!(
        "G 1000 0 60 ^{}\n G 1100 0 60 ^{}",
        expire("hrtimer_wakeup", 1_000),
        other_timer("timerfd_tmrproc", 1_100)
    ));
    assert_eq!(ticks(&report), (1, 402));
    assert_eq!(finding(&report, "a POSIX timer or a timerfd is not measured"), Some(Severity::Note));
}

#[test]
fn dovetails_handler_stands_for_the_timer_interrupt() {
    let report = analyse(
        "G 10 0 0 cobalt_tick_shot: next tick at 0.001000 (delay: 990 us)
         G 1070 0 0 irq_handler_entry: irq=4354 name=Out-of-band LAPIC timer interrupt
         G 1071 0 0 cobalt_timer_expire: timer=0xa0
         G 1072 0 0 irq_handler_exit: irq=4354 ret=handled",
    );
    assert_eq!(ticks(&report), (1, 70));
}

#[test]
fn a_halt_that_goes_on_after_a_kick_or_a_visit_to_the_vmm_is_still_a_halt() {
    let visit = "102 1 50 kvm_fpu: unload
         103 1 50 kvm_userspace_exit: reason KVM_EXIT_INTR (10)
         110 1 50 kvm_fpu: load";
    for meanwhile in ["", visit] {
        let report = analyse(&format!(
            "{}
             100 1 0 sched_waking: comm=CPU 0/KVM pid=50 prio=49 target_cpu=001
             101 1 0 {}
             {meanwhile}
             120 1 50 {}
             {}",
            halted(),
            switch(IDLE, "R", VCPU),
            switch(VCPU, "S", IDLE),
            woken(1_300),
        ));
        assert_eq!(details(&report), [(Kind::HaltWakeup, "late host timer", 300)], "{meanwhile}");
    }
}

#[test]
fn a_stall_before_the_write_of_a_tsc_deadline_is_billed_with_or_without_that_writes_event() {
    for write in ["221 1 50 kvm_msr: msr_write 6e0 = 0x1000", ""] {
        let report = analyse(&format!(
            "0 1 50 {ENTRY}
             G 10 0 0 {}
             G 18 0 7 {}
             20 1 50 {}
             20 1 50 {}
             219 1 60 {}
             219 1 50 {ENTRY}
             220 1 50 {}
             {write}
             222 1 50 {ENTRY}
             G 224 0 7 {}
             1200 1 50 {}
             1201 1 50 {ENTRY}
             G 1202 0 0 ^{}
             G 1204 0 0 {}
             G 1205 0 7 {RETURN}
             6000 1 50 {}",
            switch(IDLE, "R", TESTER),
            start("hrtimer_wakeup", 1_000),
            exit("EXTERNAL_INTERRUPT"),
            switch(VCPU, "R", HOG),
            switch(HOG, "S", VCPU),
            exit("MSR_WRITE"),
            switch(TESTER, "S", IDLE),
            exit("PREEMPTION_TIMER"),
            expire("hrtimer_wakeup", 1_202),
            switch(IDLE, "R", TESTER),
            exit("HLT"),
        ));
        let (kind, name, us) = bill(&report)[0];
        assert_eq!((kind, name, us / 10), (Kind::HostTask, "hog", 19), "{write}");
    }
}

#[test]
fn a_few_timer_interrupts_that_log_nothing_are_no_hole_and_many_are() {
    let answered_interrupt = |us: i64| {
        let events = [
            exit("EXTERNAL_INTERRUPT"),
            start("apic_timer_fn", us),
            expire("apic_timer_fn", us),
            FIRED.into(),
            ENTRY.into(),
            exit("MSR_WRITE"),
            "kvm_msr: msr_write 6e0 = 0x1000".into(),
            ENTRY.into(),
        ];
        events.map(|event| format!("{us} 1 50 {event}\n")).concat()
    };
    for (interrupts, severity) in [(2, None), (6, Some(Severity::Warning))] {
        let silence: String = (1..=interrupts).map(|count| answered_interrupt(count * 100)).collect();
        let report = in_guest(&format!("{silence} G 1000 0 60 ^{}", expire("hrtimer_wakeup", 1_000)));
        assert_eq!(finding(&report, "the kernel reported no loss"), severity, "{:?}", report.quality);
    }
}
