//! Real files, against their known event counts and against trace-cmd.

use tracedat::{Compression, Item, Reader, Stream, TraceFile, Unit};

use crate::support::{self, shared, shared_dat_files};

#[test]
#[ignore = "needs the recordings beside the checkout"]
fn public_files_have_their_known_event_counts() {
    for (name, events) in [
        ("salamander/trace", 11_721),
        ("salamander/trace-Salamander4", 90_029),
        ("dat/intel-host-raw-tsc", 7_792),
        ("dat/intel-host-no-vcpu-map", 18_009),
        ("dat/xenomai-guest-only", 57_374),
        ("dat/host-no-events", 0),
        ("dat/guest-v6-no-events", 0),
        ("dat/arm64-v6", 757),
        ("dat/arm32-v6", 547),
        ("dat/i686-v6", 293),
        ("dat/x86-v7-zstd", 41_400),
    ] {
        let (seen, totals) = support::read(&TraceFile::open(&shared(&format!("public/{name}.dat"))).unwrap());
        assert_eq!((totals.events, totals.damage), (events, vec![]), "{name}");
        assert_eq!(seen.len() - support::gaps(&seen).len(), events as usize, "{name}");
    }
}

#[test]
#[ignore = "needs the recordings beside the checkout"]
fn a_real_pair_refers_to_each_other_and_reads_alike_in_zlib_and_zstd() {
    let open = |name: &str| TraceFile::open(&shared("public").join(name)).unwrap();
    let (host, guest) = (open("salamander/trace.dat"), open("salamander/trace-Salamander4.dat"));
    let [listed] = &host.meta().guests[..] else { panic!("one guest was recorded") };
    assert_eq!((listed.name.as_str(), &listed.vcpus[..]), ("", &[(0, 483_882)][..]));
    assert_eq!(TraceFile::peek_id(guest.path()), Some(listed.trace_id));
    assert_eq!(guest.meta().time_shift.as_ref().map(|shift| shift.peer_id), host.meta().trace_id);
    assert_eq!(host.clock().tsc_khz(), Some(2_918_400));
    assert_eq!(open("dat/intel-host-raw-tsc.dat").clock().unit(), Unit::Cycles);
    assert_eq!(support::read(&guest), support::read(&open("salamander-zstd/trace-Salamander4.dat")));

    let tables = host.formats().find("kvm", "kvm_exit").unwrap().symbolic_tables();
    assert!(tables[0].contains(&(56, "APIC_WRITE".into())) && tables[1].contains(&(0x4e, "PF excp".into())));
}

/// The pid, CPU, timestamp and name on a line of the report. It is split here, and not by the crate's text reader.
fn columns(line: &str) -> Option<(i32, u32, i64, &str)> {
    let (task, rest) = line.split_once(" [")?;
    let (cpu, rest) = rest.split_once(']')?;
    let (time, rest) = rest.split_once(": ")?;
    let time = time.trim().replace('.', "").parse().ok()?;
    Some((task.trim_end().rsplit_once('-')?.1.parse().ok()?, cpu.parse().ok()?, time, rest.split_once(':')?.0))
}

#[test]
#[ignore = "needs trace-cmd, and the recordings beside the checkout"]
fn every_event_is_as_trace_cmd_reports_it() {
    let mut compared = 0;
    for path in shared_dat_files("") {
        let file = TraceFile::open(&path).unwrap();
        if file.meta().compression == Compression::Zlib {
            continue;
        }
        let report = support::trace_cmd_report(&["-N"], &[&path]);
        let mut lines = report.lines().filter_map(columns);
        let mut gaps = 0;
        let mut reader = Reader::new(vec![Stream::new(&file)], 2);
        while let Some(item) = reader.next() {
            let Item::Record(record) = item else {
                gaps += 1;
                continue;
            };
            let name = file.formats().by_id(record.id).unwrap().name.as_str();
            assert_eq!(Some((record.pid, record.cpu, record.ts, name)), lines.next(), "{path:?}");
            assert_eq!(file.trace_cmd_clock().convert(record.cpu, record.raw_ts), record.ts);
            compared += 1;
        }
        assert_eq!(lines.next(), None, "{path:?}");
        assert_eq!(gaps, report.matches("EVENTS DROPPED]").count(), "{path:?}");
        assert_eq!((reader.totals(0).damage, reader.bytes_read()), (vec![], file.data_bytes()), "{path:?}");
    }
    assert!(compared > 1_000_000, "only {compared} events were compared");
}

#[test]
#[ignore = "needs the recordings beside the checkout"]
fn a_cut_off_recording_gives_the_start_of_each_cpu() {
    for path in shared_dat_files("public")
        .into_iter()
        .chain(shared_dat_files("lab/host-task-v6"))
        .chain(shared_dat_files("lab/no-time-sync"))
    {
        let whole = TraceFile::open(&path).unwrap();
        if whole.data_bytes() == 0 {
            continue;
        }
        let (bytes, expected) = (std::fs::read(&path).unwrap(), support::times_by_cpu(&support::read(&whole).0));
        // 120 bytes reach into the last options section, and no further.
        for (cut, all_are_there) in [(120, whole.meta().version == 7), (whole.data_bytes() as usize / 2, false)] {
            let (seen, totals) = support::read(&support::open(&bytes[..bytes.len() - cut]));
            let found = support::times_by_cpu(&seen);
            assert!(
                !totals.damage.is_empty() && (totals.events > 0 || whole.data_bytes() < 8192),
                "{path:?} less {cut}"
            );
            assert!(found.iter().all(|(cpu, times)| expected[cpu].starts_with(times)), "{path:?} less {cut}");
            assert_eq!(found == expected, all_are_there, "{path:?} less {cut}");
            let gaps = support::gaps(&seen);
            for (cpu, _) in expected.iter().filter(|(cpu, times)| found.get(cpu) != Some(times)) {
                assert!(
                    gaps.iter().any(|gap| gap.cpu == *cpu && gap.until.is_none()),
                    "{path:?}: CPU {cpu} has no gap"
                );
            }
        }
    }
}
