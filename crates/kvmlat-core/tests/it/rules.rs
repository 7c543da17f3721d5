//! The rules that real recordings force, each as a few written-out events and the exact answer.

use kvmlat_core::report::{Kind, QualityCode, Report, Series};
use kvmlat_core::{Analysis, Options, Recording};

/// Analyses lines of `MICROSECONDS CPU PID EVENT: TEXT`. Those that start with `G` are the guest's.
fn analyse(events: &str) -> Report {
    let dir = tempfile::tempdir().unwrap();
    let mut files = [(dir.path().join("host.txt"), String::new()), (dir.path().join("guest.txt"), String::new())];
    for line in events.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let mut words = line.trim_start_matches("G ").splitn(4, ' ');
        let [us, cpu, pid] = [(); 3].map(|()| words.next().unwrap().parse::<u64>().unwrap());
        let text = format!(
            "<...>-{pid} [{cpu:03}] {}.{:06}: {}\n",
            100 + us / 1_000_000,
            us % 1_000_000,
            words.next().unwrap()
        );
        files[usize::from(line.starts_with('G'))].1 += &text;
    }
    let used = files.iter().filter(|(_, text)| !text.is_empty());
    let paths: Vec<_> = used.map(|(path, text)| std::fs::write(path, text).map(|()| path.clone()).unwrap()).collect();
    Analysis::run(
        Recording::open(&paths).unwrap(),
        &Options { threshold_ns: Some(50_000), ..Options::default() },
        &mut |_, _| {},
    )
    .unwrap()
    .into_report()
}

fn switch(prev: (&str, i32, i32), state: &str, next: (&str, i32, i32)) -> String {
    format!(
        "sched_switch: prev_comm={} prev_pid={} prev_prio={} prev_state={state} ==> next_comm={} next_pid={} next_prio={}",
        prev.0, prev.1, prev.2, next.0, next.1, next.2
    )
}

fn exit(reason: &str) -> String {
    format!("kvm_exit: reason {reason} rip 0x1 info 0 0")
}

/// An hrtimer's start. Timer clocks read 0 where the trace's microseconds do.
fn start(function: &str, us: i64) -> String {
    format!("hrtimer_start: hrtimer=0xa0 function={function} expires={0} softexpires={0} mode=0x0", us * 1_000)
}

fn expire(function: &str, us: i64) -> String {
    format!("hrtimer_expire_entry: hrtimer=0xa0 function={function} now={}", us * 1_000)
}

/// The worst spike's parts, as kind, name and microseconds.
fn bill(report: &Report) -> Vec<(Kind, &str, i64)> {
    report.vms[0].spikes[0].parts.iter().map(|part| (part.kind, part.name.as_str(), part.ns / 1_000)).collect()
}

const IDLE: (&str, i32, i32) = ("swapper/1", 0, 120);
const VCPU: (&str, i32, i32) = ("CPU 0/KVM", 50, 49);
const HOG: (&str, i32, i32) = ("hog", 60, 0);
const TESTER: (&str, i32, i32) = ("cyclictest", 7, 9);
const ENTRY: &str = "kvm_entry: vcpu 0";
const FIRED: &str = "hrtimer_expire_exit: hrtimer=0xa0";

/// A vCPU that halts at 10 µs with a timer for 1,000 µs.
fn halted() -> String {
    format!(
        "0 1 50 {ENTRY}\n 10 1 50 {}\n 11 1 50 {}\n 12 1 50 {}\n",
        exit("HLT"),
        start("apic_timer_fn", 1_000),
        switch(VCPU, "S", IDLE)
    )
}

#[test]
fn only_the_halt_after_the_deadline_is_latency() {
    let report = analyse(&format!(
        "{}
         1080 1 0 {}
         1081 1 0 {FIRED}
         1090 1 0 {}
         1100 1 50 {ENTRY}",
        halted(),
        expire("apic_timer_fn", 1_080),
        switch(IDLE, "R", VCPU),
    ));
    assert_eq!(bill(&report), [(Kind::HaltWakeup, "HLT", 100)]);
    let splits = &report.vms[0].spikes[0].parts[0].splits;
    let splits: Vec<_> = splits.iter().map(|split| (split.detail.as_deref().unwrap(), split.ns)).collect();
    assert_eq!(splits, [("late host timer", 80_000), ("wake-up", 20_000)]);
    assert_eq!((report.vms[0].exits[0].idle, report.vms[0].exits[0].max_ns), (true, Some(1_090_000)));
}

#[test]
fn an_idle_state_is_blamed_only_for_as_long_as_one_can_take() {
    for (late_us, detail) in [(300, "idle-state exit"), (30_000, "late host timer")] {
        let woke = 1_000 + late_us;
        let report = analyse(&format!(
            "{}
             13 1 0 cpu_idle: state=3 cpu_id=1
             {woke} 1 0 cpu_idle: state=4294967295 cpu_id=1
             {woke} 1 0 {}
             {woke} 1 0 {FIRED}
             {woke} 1 0 {}
             {woke} 1 50 {ENTRY}",
            halted(),
            expire("apic_timer_fn", woke),
            switch(IDLE, "R", VCPU),
        ));
        assert_eq!(report.vms[0].causes[0].detail.as_deref(), Some(detail));
    }
}

#[test]
fn a_task_change_without_a_switch_is_a_hole_and_not_a_latency() {
    let report = analyse(&format!(
        "{}
         815000 1 60 {}
         815001 1 60 {FIRED}
         815002 1 60 {}
         815010 1 50 {ENTRY}",
        halted(),
        expire("apic_timer_fn", 815_000),
        switch(HOG, "S", VCPU),
    ));
    let vm = &report.vms[0];
    assert!(vm.latency.is_empty() && vm.exit_maxima_unreliable);
    assert_eq!((vm.exits[0].count, vm.exits[0].max_ns), (1, None));
    assert!(report.quality.iter().any(|finding| finding.code == QualityCode::BrokenPairing));
}

#[test]
fn a_preemption_before_amds_late_exit_is_the_tasks_time() {
    let report = analyse(&format!(
        "0 1 50 {}
         1 1 50 {}
         2 1 50 {ENTRY}
         900 1 50 {}
         1000 1 60 {}
         1001 1 60 {FIRED}
         1300 1 60 {}
         1302 1 50 {}
         1305 1 50 {ENTRY}",
        exit("msr"),
        start("apic_timer_fn", 1_000),
        switch(VCPU, "R+", HOG),
        expire("apic_timer_fn", 1_000),
        switch(HOG, "S", VCPU),
        exit("interrupt"),
    ));
    assert_eq!(bill(&report), [(Kind::HostTask, "hog", 300), (Kind::Exit, "interrupt", 5)]);
    assert_eq!(report.vms[0].spikes[0].parts[0].exit.as_deref(), Some("interrupt"));
    assert_eq!(report.vms[0].longest_exits[0].duration_ns, 405_000);
}

#[test]
fn amds_fast_path_logs_no_exit_and_is_no_hole() {
    let report = analyse(&format!(
        "0 1 50 {}
         2 1 50 {ENTRY}
         100 1 50 kvm_msr: msr_write 6e0 = 0x5000
         101 1 50 {ENTRY}",
        exit("msr"),
    ));
    assert_eq!((report.vms[0].exits[0].count, report.vms[0].exit_maxima_unreliable), (2, false));
}

#[test]
fn two_threads_that_are_both_vcpu_0_are_two_vms() {
    let hlt = exit("HLT");
    let report = analyse(&format!(
        "0 1 50 {ENTRY}\n 1 1 50 {hlt}\n 2 1 52 {ENTRY}\n 3 1 52 {hlt}\n 9 2 50 {ENTRY}\n 23 1 52 {ENTRY}"
    ));
    let vms: Vec<_> =
        report.vms.iter().map(|vm| (vm.name.as_str(), vm.exits[0].max_ns, vm.vcpus[0].migrations)).collect();
    assert_eq!(vms, [("vm-50", Some(8_000), 1), ("vm-52", Some(20_000), 0)]);
}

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
    assert_eq!(bill(&report), [(Kind::GuestTask, "hog", 4_000), (Kind::Guest, "cyclictest", 8)]);
    let series: Vec<_> = report.vms[0].latency.iter().map(|series| (series.series, series.max_ns)).collect();
    assert_eq!(series, [(Series::Thread, 4_008_000), (Series::Irq, 3_000)]);
}

#[test]
fn a_halt_that_kvm_timed_as_short_reveals_a_hole() {
    let report = analyse(&format!(
        "0 1 50 {ENTRY}
         10 1 50 {}
         70000 1 50 kvm_vcpu_wakeup: wait time 800000 ns, polling valid
         70005 1 50 {ENTRY}",
        exit("HLT"),
    ));
    assert_eq!((report.vms[0].exits[0].max_ns, report.vms[0].exit_maxima_unreliable), (None, true));
}
