//! Files spelt out byte by byte, so that the reader is not only tested against this crate's own writer.

use tracedat::{Endian, Gap, GapCause, Item, Reader, Stream};

use crate::support::{self, Seen};

const FORMAT: &str = "name: sample\nID: 258\nformat:\n\
    \tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n\
    \tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;\n\n\
    \tfield:short level;\toffset:8;\tsize:2;\tsigned:1;\n\
    \tfield:__rel_loc char[] name;\toffset:12;\tsize:4;\tsigned:0;\n\n\
    print fmt: \"level=%d\", REC->level\n";
const HEADER_PAGE: &str = "\tfield: local_t commit;\toffset:8;\tsize:4;\tsigned:1;\n";

fn sized(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_be_bytes(), text.as_bytes()].concat()
}

/// A big-endian version 6 file from a 32-bit kernel, whose one CPU has these sub-buffers of 256 bytes.
#[rustfmt::skip]
fn big_endian_file(pages: &[&[u8]]) -> Vec<u8> {
    let mut file = [
        &b"\x17\x08\x44tracing6\0"[..],
        &[1],                                   // big-endian
        &[8],                                   // user space's long, which is not the kernel's
        &[0, 0, 1, 0],                          // page size
        b"header_page\0", &sized(HEADER_PAGE),
        b"header_event\0", &sized(""),
        &[0, 0, 0, 0],                          // ftrace formats
        &[0, 0, 0, 1], b"demo\0",               // one system
        &[0, 0, 0, 1], &sized(FORMAT),          // with one format
        &[0, 0, 0, 29], b"c0001000 T do_idle\t[idle_mod]",
        &[0, 0, 0, 21], b"0xc0002000 : \"Timer\"\n",
        &sized("300 CPU 0/KVM\n"),
        &[0, 0, 0, 1],                          // CPUs
        b"options  \0",
        &[0, 99], &[0, 0, 0, 1], &[0],          // an option from the future
        &[0, 11], &[0, 0, 0, 8], &[1, 2, 3, 4, 5, 6, 7, 8], // TRACEID
        &[0, 0],
        b"flyrecord\0",
        &[0, 0, 0, 0, 0, 0, 4, 0],              // offset
        &(256 * pages.len() as u64).to_be_bytes(),
    ].concat();
    for (index, page) in pages.iter().enumerate() {
        file.resize(1024 + 256 * index, 0);
        file.extend(*page);
    }
    file.resize(1024 + 256 * pages.len(), 0);
    file
}

#[rustfmt::skip]
const PAYLOAD: &[u8] = &[
    1, 2,           // type 258
    0x09, 0,        // flags, preempt count
    0, 0, 1, 44,    // pid 300
    0xff, 0xfe,     // level -2
    0, 0,
    0, 3, 0, 0,     // name: 3 bytes, right after this field
    b'h', b'i', 0, 0,
];

#[test]
#[rustfmt::skip]
fn every_kind_of_record_is_read_big_endian_with_a_4_byte_long() {
    let page = [
        &[0, 0, 0, 0, 0, 0, 0x03, 0xe8][..],        // timestamp 1000
        &[0, 0, 0, 132],                            // commit
        &[5 << 3, 0, 0, 1], PAYLOAD,                // 5 words, 1 later
        &[30 << 3, 0, 0, 2], &[0, 0, 0, 1],         // time extend: 2^27 + 2
        &[0, 0, 0, 4], &[0, 0, 0, 24], PAYLOAD,     // a long record, 4 later
        &[29 << 3, 0, 0, 8], &[0, 0, 0, 8], &[0; 4], // a discarded event, 8 later
        &[5 << 3, 0, 0, 0], PAYLOAD,
        &[31 << 3, 0, 0, 5], &[0, 0, 0, 2],         // absolute time: 2^28 + 5
        &[5 << 3, 0, 0, 0], PAYLOAD,
        &[29 << 3, 0, 0, 0],                        // padding to the end
    ].concat();
    let file = support::open(big_endian_file(&[&page]));
    assert_eq!((file.meta().endian, file.meta().kernel_long_size), (Endian::Big, 4));
    assert_eq!(file.meta().trace_id, Some(0x0102_0304_0506_0708));
    assert_eq!(file.task_names()[&300], "CPU 0/KVM");
    assert_eq!(file.symbols().locate(0xc000_1010), Some(("do_idle", 16)));
    assert_eq!(file.printk(0xc000_2000), Some("Timer"));

    let (seen, totals) = support::read(&file);
    assert_eq!(support::times_by_cpu(&seen)[&0], [1001, (1 << 27) + 1007, (1 << 27) + 1015, (1 << 28) + 5]);
    assert_eq!(totals.damage, []);
    assert_eq!(support::spelt(&file), ["demo:sample level=-2 name=hi"; 4]);
    let mut reader = Reader::new(vec![Stream::new(&file)], 1);
    let Some(Item::Record(record)) = reader.next() else { panic!("a record comes first") };
    assert_eq!((record.id, record.pid, record.flags), (258, 300, 0x09));
}

fn page_at(time: u64, flags: u8, after_the_data: &[u8]) -> Vec<u8> {
    [&time.to_be_bytes()[..], &[flags, 0, 0, 24], &[5 << 3, 0, 0, 0], PAYLOAD, after_the_data].concat()
}

fn gap(from: Option<i64>, until: Option<i64>, cause: GapCause) -> Seen {
    Seen::Gap(Gap { stream: 0, instance: 0, cpu: 0, from, until, cause })
}

fn event(ts: i64) -> Seen {
    Seen::Event { stream: 0, cpu: 0, ts }
}

#[test]
fn lost_events_are_flagged_with_or_without_their_count() {
    let file = big_endian_file(&[&page_at(10, 0x80, &[0, 0, 0, 9]), &page_at(20, 0xc0, &[0, 0, 1, 2])]);
    let expected = [
        gap(None, Some(10), GapCause::Lost(None)),
        event(10),
        gap(Some(10), Some(20), GapCause::Lost(Some(258))),
        event(20),
    ];
    assert_eq!(support::read(&support::open(file)).0, expected);
}

#[test]
fn a_bad_sub_buffer_costs_only_itself() {
    let good = page_at(20_000_000, 0, &[]);
    let with = |at: usize, byte: u8| [&good[..at], &[byte], &good[at + 1..]].concat();
    for (bad, what) in [
        (with(10, 1), "a sub-buffer's length is wrong"),
        (with(12, 6 << 3), "a sub-buffer holds a malformed record"),
        (with(12, 1 << 3), "a sub-buffer holds a malformed record"),
        (with(1, 1), "a sub-buffer's time is out of order"),
        (with(4, 0), "a sub-buffer's time is out of order"),
        (Vec::new(), "a sub-buffer is blank"),
    ] {
        let file = big_endian_file(&[&page_at(10_000_000, 0, &[]), &bad, &page_at(30_000_000, 0, &[])]);
        let (seen, totals) = support::read(&support::open(file));
        assert_eq!(
            seen,
            [event(10_000_000), gap(Some(10_000_000), Some(30_000_000), GapCause::Damage), event(30_000_000)]
        );
        assert_eq!(
            totals.damage,
            [tracedat::Damage { offset: 1280, cpu: Some(0), after: Some(10_000_000), what: what.into() }]
        );
    }
}
