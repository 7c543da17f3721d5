//! The fields that each event's text gives: made-up lines, then real recordings printed by trace-cmd.

use std::collections::BTreeMap;

use tracedat::{Item, Reader, Stream, TraceFile};

use crate::support::{self, shared, spelt};

fn open_events(events: &[&str]) -> TraceFile {
    let lines = events.iter().enumerate().map(|(index, event)| format!("sh-1 [000] 5.{:03}000: {event}\n", index + 1));
    support::open(lines.collect::<String>())
}

/// Pairs of lines: an event as it is printed, and what must be read from it.
const CASES: &str = "\
kvm_exit: reason PENDING_INTERRUPT rip 0x10 do_idle+0xf info 380 800000ec
kvm:kvm_exit exit_reason=0x7 guest_rip=0x10 isa=0x1 info1=0x380 info2=0x800000ec
kvm_exit: reason EXIT_EXCP_PF rip 0x10 info 0 0
kvm:kvm_exit exit_reason=0x4e guest_rip=0x10 isa=0x2 info1=0x0 info2=0x0
kvm_exit: reason UNKNOWN (2147483681) rip 0x10 info 0 0
kvm:kvm_exit exit_reason=0x80000021 guest_rip=0x10 isa=0x1 info1=0x0 info2=0x0
kvm_exit: reason UNKNOWN (166) rip 0x10 info 0 0
kvm:kvm_exit exit_reason=0xa6 guest_rip=0x10 isa=0x2 info1=0x0 info2=0x0
kvm_exit: vcpu 3 reason INVALID_STATE FAILED_VMENTRY rip 0x10 info 1f 0
kvm:kvm_exit exit_reason=0x80000021 guest_rip=0x10 isa=0x1 info1=0x1f info2=0x0 vcpu_id=0x3
kvm_exit: vcpu 3 reason PF excp rip 0x10 info1 0x01 info2 0x02 intr_info 0x03 error_code 0x04 requests 0x05
kvm:kvm_exit exit_reason=0x4e guest_rip=0x10 isa=0x2 info1=0x1 info2=0x2 intr_info=0x3 error_code=0x4 vcpu_id=0x3
kvm_exit: reason ext_irq rip 0x10
kvm:kvm_exit exit_reason=0x1 guest_rip=0x10 isa=0x1
kvm_exit: exit_reason=1 guest_rip=0x10 isa=1 info1=896 info2=2147483884
kvm:kvm_exit exit_reason=0x1 guest_rip=0x10 isa=0x1 info1=0x380 info2=0x800000ec
kvm_exit: <CANT FIND FIELD exit_reason>TRAP: HSR_EC: 0x0001 (WFx), PC: 0x0010
kvm:kvm_exit ret=0x2 esr_ec=0x1 vcpu_pc=0x10
kvm_entry: vcpu 1, rip 0xab[immediate exit]
kvm:kvm_entry vcpu_id=0x1 rip=0xab
kvm_msr: msr_write 6e0 = 0x39 (#GP)
kvm:kvm_msr write=0x1 ecx=0x6e0 data=0x39 exception=0x1
kvm_msr: write=1 ecx=830 data=0x39 exception=0
kvm:kvm_msr write=0x1 ecx=0x830 data=0x39 exception=0x0
kvm_msr: write=1 ecx=1760 data=57 exception=0
kvm:kvm_msr write=0x1 ecx=0x6e0 data=0x39 exception=0x0
kvm_userspace_exit: reason restart (4)
kvm:kvm_userspace_exit reason=0x0 errno=-4
kvm_apic_accept_irq: apicid 1a vec 2 (NMI|level)
kvm:kvm_apic_accept_irq apicid=0x1a dm=0x400 tm=0x1 vec=0x2
kvm_wait_lapic_expire: vcpu 0: delta -120 (early)
kvm:kvm_wait_lapic_expire vcpu_id=0x0 delta=-120
sched_switch: a:1 [2]:3 [-1] D ==> kworker/1:1H:9 [100]
sched:sched_switch prev_comm=a:1 [2] prev_pid=3 prev_prio=-1 prev_state=2 next_comm=kworker/1:1H next_pid=9 next_prio=100
sched_switch: prev_comm=a b prev_pid=3 prev_prio=9 prev_state=R+ ==> next_comm=c=d next_pid=9 next_prio=1
sched:sched_switch prev_comm=a b prev_pid=3 prev_prio=9 prev_state=256 next_comm=c=d next_pid=9 next_prio=1
sched_wakeup: rt:8 [9] success=1 CPU:010
sched:sched_wakeup comm=rt pid=8 prio=9 target_cpu=10
sched_wakeup: comm=rt pid=8 prio=9 success=1 target_cpu=010
sched:sched_wakeup comm=rt pid=8 prio=9 target_cpu=10
hrtimer_start: hrtimer=00000000a1b2c3d4 function=apic_timer_fn [kvm] expires=20 softexpires=10 mode=ABS|PINNED|HARD
timer:hrtimer_start hrtimer=0xa1b2c3d4 function=apic_timer_fn expires=20 softexpires=10 mode=0xa
nmi_handler: perf_event_nmi_handler() delta_ns: 900 handled: 1
nmi:nmi_handler handler=perf_event_nmi_handler delta_ns=900 handled=1
ipi_send_cpumask: cpumask=00000001,0000000a callsite=on_each_cpu+0x1/0x9 callback=0x0
ipi:ipi_send_cpumask cpumask=[a, 0, 0, 0, 1, 0, 0, 0] callsite=on_each_cpu callback=0x0
ipi_send_cpumask: cpumask=1,8-9 callsite=on_each_cpu+0x1 callback=add
ipi:ipi_send_cpumask cpumask=[2, 3, 0, 0, 0, 0, 0, 0] callsite=on_each_cpu callback=add
csd_function_entry: func=do_flush_tlb_all, csd=00000000000000ff
csd:csd_function_entry func=do_flush_tlb_all csd=0xff
#12    context thread timer_latency      1500 ns
ftrace:timerlat seqnum=0xc context=1 timer_latency=0x5dc
timerlat: seq:12\tcontext:0\ttimer_latency:1500
ftrace:timerlat seqnum=0xc context=0 timer_latency=0x5dc
#3     inner/outer(us):   16/32    ts:1.000000002 count:1 nmi-total:5 nmi-count:1
ftrace:hwlat duration=0x10 outer_duration=0x20 seqnum=0x3
hwlat: cnt:3\tts:0000000001.0000000002\tinner:16\touter:32\tcount:1\tnmi-ts:0\tnmi-count:0
ftrace:hwlat duration=0x10 outer_duration=0x20 seqnum=0x3
irq_noise: local_timer:236 start 0.000000900 duration 16 ns
osnoise:irq_noise start=900 duration=0x10 desc=local_timer vector=236
cobalt_timer_start: timer=0xff(a (b)) value=16 interval=0 mode=abs
cobalt_core:cobalt_timer_start timer=0xff name=a (b) value=0x10 interval=0x0 mode=0x1
evl_timer_shot: [proxy-timer/2] at 5.000001 (delay: 9 us, 32 cycles)
evl:evl_timer_shot secs=0x5 nsecs=0x3e8 delta=9000 cycles=0x20 name=[proxy-timer/2]
evl_switch_context: { ROOT/1[0] prio=-1, state=0x8 } => { timer-responder:7[9] prio=98 }
evl:evl_switch_context prev_name=ROOT/1 next_name=timer-responder:7 prev_pid=0 prev_prio=-1 prev_state=0x8 next_pid=9 next_prio=98
evl_latspot: ** latency peak: 3.004 us **
evl:evl_latspot latmax_ns=3004
block:block_rq_issue: 8,0 W 4096
block:block_rq_issue text=8,0 W 4096
do_idle <-cpu_startup_entry
ftrace:function text=do_idle <-cpu_startup_entry
";

#[test]
fn each_form_gives_the_kernels_fields_and_no_others() {
    let lines: Vec<_> = CASES.lines().collect();
    for case in lines.chunks(2) {
        assert_eq!(spelt(&open_events(&case[..1])), case[1..]);
    }
}

#[test]
fn an_exit_from_a_later_kernel_keeps_its_name() {
    let file = open_events(&["kvm_exit: reason HLT rip 0x1", "kvm_exit: reason NOT_YET_KNOWN rip 0x1"]);
    assert_eq!(spelt(&file)[1], "kvm:kvm_exit exit_reason=0xf000 guest_rip=0x1 isa=0x1");
    let tables = file.formats().find("kvm", "kvm_exit").unwrap().symbolic_tables();
    assert!(tables[0].contains(&(0xf000, "NOT_YET_KNOWN".into())) && tables[1].contains(&(0x400, "npf".into())));
}

#[test]
fn the_unit_of_a_raw_cobalt_shot_is_worked_out() {
    for (deltas, in_nanoseconds) in [([500_000, 200_000], true), ([500, 200], false)] {
        let shot = |nsecs, delta| format!("cobalt_tick_shot: secs=9 nsecs={nsecs} delta={delta}");
        let file = open_events(&[&shot(500_000, deltas[0]), &shot(1_200_000, deltas[1])]);
        let format = file.formats().find("cobalt_core", "cobalt_tick_shot").unwrap();
        assert_eq!(format.print_fmt.contains("div_s64"), in_nanoseconds);
    }
}

/// Checks each event that was read from text against the one that it was printed from, and counts the fields.
fn compare(text: &TraceFile, binary: &TraceFile, form: &str) -> usize {
    let origin = text.meta().text.as_ref().unwrap();
    assert_eq!((origin.first_unread_line, origin.cut_short), (None, false), "{:?} {form}", binary.path());
    let (mut texts, mut binaries) =
        (Reader::new(vec![Stream::new(text)], 1), Reader::new(vec![Stream::new(binary)], 1));
    let mut fields = 0;
    while let Some(expected) = binaries.next() {
        let (found, expected) = match (texts.next().unwrap(), expected) {
            (Item::Record(found), Item::Record(expected)) => (found, expected),
            (found, expected) => {
                assert_eq!(found, expected);
                continue;
            }
        };
        let (format, original) =
            (text.formats().by_id(found.id).unwrap(), binary.formats().by_id(expected.id).unwrap());
        assert_eq!(
            (found.ts, found.cpu, found.pid, &format.name),
            (expected.ts, expected.cpu, expected.pid, &original.name)
        );
        if format.system == "text" {
            continue;
        }
        assert_eq!(format.system, original.system);
        for (name, field) in &format.fields()[4..] {
            let context = || format!("{:?} {form}: {}.{name} at {}", binary.path(), format.name, found.ts);
            let stored = original.field(name).unwrap_or_else(|| panic!("{} is not the kernel's", context()));
            match (field.uint(found.payload), stored.uint(expected.payload)) {
                (Some(read), Some(real)) if let Some(function) = text.symbols().resolve(read) => {
                    let start = real
                        - binary
                            .symbols()
                            .locate(real)
                            .unwrap_or_else(|| panic!("{} {function} {real:x}", context()))
                            .1;
                    let mut aliases = binary.symbols().iter().filter(|&(address, _)| address == start);
                    let same =
                        binary.symbols().resolve(real) == Some(function) || aliases.any(|(_, alias)| alias == function);
                    assert!(same, "{}", context());
                }
                (Some(read), Some(real)) if text.printk(read).is_some() => {
                    assert_eq!(text.printk(read), binary.printk(real))
                }
                // The plugin hides preemption, and swaps the two states of a task that has exited.
                (Some(read), Some(real)) if name == "prev_state" && form.is_empty() && format.system == "sched" => {
                    assert_eq!((read & 0xcf, read & 0x30 == 0), (real & 0xcf, real & 0x30 == 0), "{}", context());
                }
                // Any result but IRQ_NONE is printed as `handled`.
                (Some(1), Some(1..)) if format.name == "irq_handler_exit" && name == "ret" => {}
                // Only the error is printed, if there is one.
                (Some(0), Some(_)) if format.name == "kvm_userspace_exit" && name == "reason" => {}
                (Some(read), Some(real)) => {
                    assert_eq!(read << (64 - 8 * stored.size()) >> (64 - 8 * stored.size()), real, "{}", context())
                }
                _ => assert_eq!(field.text(found.payload), stored.text(expected.payload), "{}", context()),
            }
            fields += 1;
        }
    }
    assert_eq!(texts.next(), None);
    fields
}

fn round_trip(directory: &str, forms: &[&str]) {
    let paths = ["trace.dat", "trace-Salamander4.dat"].map(|name| shared(directory).join(name));
    let binaries = paths.each_ref().map(|path| TraceFile::open(path).unwrap());
    for form in forms {
        let options: Vec<_> = form.split_whitespace().collect();
        let texts = support::open_all(support::trace_cmd_report(&options, &[&paths[0], &paths[1]])).unwrap();
        assert_eq!(texts.len(), 2);
        for (text, binary) in texts.iter().zip(&binaries) {
            assert!(text.meta().text.as_ref().unwrap().merged);
            assert!(compare(text, binary, form) > 10_000);
        }
    }
}

#[test]
#[ignore = "needs trace-cmd, and the recordings beside the checkout"]
fn intel_and_xenomai_survive_being_printed() {
    round_trip("public/salamander-zstd", &["", "-N", "-R"]);
}

#[test]
#[ignore = "needs trace-cmd, and the recordings beside the checkout"]
fn amd_and_lost_events_survive_being_printed() {
    round_trip("lab/lost-events", &["", "-N", "-R"]);
    round_trip("lab/guest-task", &["-N"]);
}

#[test]
#[ignore = "needs trace-cmd, and the recordings beside the checkout"]
fn arm64_survives_being_printed() {
    round_trip("lab/quiet-arm64", &["", "-N", "-R"]);
}

#[test]
#[ignore = "needs the recordings beside the checkout"]
fn public_texts_are_read_to_the_last_line() {
    let mut exits = BTreeMap::new();
    for entry in shared("public/text").read_dir().unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let file = TraceFile::open(&path).unwrap();
        let (events, origin) = (spelt(&file), file.meta().text.as_ref().unwrap());
        let lines = std::fs::read_to_string(&path).unwrap().lines().filter(|line| line.contains(": ")).count();
        assert_eq!((events.len() + usize::from(origin.cut_short), origin.unread_lines), (lines, 0), "{name}");
        assert_eq!(origin.cut_short, name == "exits-truncated");
        let count =
            |reason: &str| events.iter().filter(|event| event.starts_with(&format!("kvm:kvm_exit {reason}"))).count();
        exits.insert(name, ["", "exit_reason=0x38 ", "exit_reason=0xc ", "exit_reason=0x20 "].map(count));
    }
    assert_eq!(exits["exits-default"][..3], [14_132, 8_445, 3_778]);
    assert_eq!(exits["exits-vapic"], [1_333, 0, 337, 820]);
    assert_eq!(exits["intel-host-report"][0], 810);
    assert!(exits.values().all(|counts| counts[0] > 0));
}
