//! The fields that each event's text gives: made-up lines, then real recordings printed by trace-cmd.

use std::collections::BTreeMap;

use tracedat::{Item, Reader, Stream, TraceFile};

use crate::support::{self, shared, spelt};

fn open_events(events: &[&str]) -> TraceFile {
    let lines = events.iter().enumerate().map(|(index, event)| format!("sh-1 [000] 5.{:03}000: {event}\n", index + 1));
    support::open(lines.collect::<String>())
}

/// Pairs of lines: an event as it is printed, and what must be read from it.
const CASES: &str = include_str!("../../../../fixtures/text/event-forms.txt");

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
