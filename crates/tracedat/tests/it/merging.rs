//! The order of items, filtering, and independence from the number of threads.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tracedat::write::{Compression, Context, EventFormat, Settings};
use tracedat::{Gap, GapCause, Stream};

use crate::support::{self, Seen};

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn events_come_by_time_then_stream_then_cpu(
        steps in prop::collection::vec(prop::collection::vec((0..9u32, prop_oneof![0..3u64, 0..1u64 << 28]), 0..300), 1..4),
        big_endian: bool,
        long_size in prop::sample::select(&[4usize, 8][..]),
        (version, compression) in prop::sample::select(
            &[(6u32, Compression::None), (7, Compression::None), (7, Compression::Zlib), (7, Compression::Zstd)][..]),
    ) {
        let (mut files, mut expected) = (Vec::new(), Vec::new());
        for (stream, steps) in steps.iter().enumerate() {
            let events: Vec<_> = steps.iter().scan(1, |ts, &(cpu, step)| { *ts += step; Some((cpu, *ts)) }).collect();
            expected.extend(events.iter().map(|&(cpu, ts)| (ts as i64, stream, cpu)));
            let settings = Settings { version, compression, big_endian, long_size, ..Settings::default() };
            files.push(support::open(support::ticks(settings, events, |_| {})));
        }
        expected.sort();
        let expected: Vec<_> = expected.into_iter().map(|(ts, stream, cpu)| Seen::Event { stream, cpu, ts }).collect();
        prop_assert_eq!(support::read_streams(files.iter().map(Stream::new).collect(), 2).0, expected);
    }
}

#[test]
fn any_number_of_threads_gives_the_same_items() {
    // More than the read-ahead holds, on many CPUs of which one is far busier than the rest.
    let events = (1..150_000).map(|ts| (if ts % 2 == 0 { 0 } else { ts as u32 * 7 % 320 }, ts));
    let file = support::open(support::ticks(Settings::default(), events, |_| {}));
    let alone = support::read_streams(vec![Stream::new(&file)], 1);
    assert_eq!((alone.0.len(), alone.1.first, alone.1.last), (149_999, Some(1), Some(149_999)));
    for threads in [0, 2, 3, 64] {
        assert!(support::read_streams(vec![Stream::new(&file)], threads) == alone, "with {threads} threads");
    }
    // A reader that is dropped early stops its threads.
    assert!(tracedat::Reader::new(vec![Stream::new(&file)], 3).next().is_some());
}

#[test]
fn a_gap_comes_where_it_starts_and_is_bounded_by_unwanted_events_too() {
    let noise = EventFormat::new(2, "test", "noise");
    let file = support::open(support::ticks(Settings::default(), [(0, 10), (1, 15), (1, 30), (1, 70)], |writer| {
        writer.declare(&noise);
        writer.event(0, 20, &noise, Context::default(), &[]).unwrap();
        writer.lost(0, Some(5)).unwrap();
        writer.event(0, 60, &noise, Context::default(), &[]).unwrap();
        writer.lost(0, None).unwrap();
    }));
    let (seen, totals) = support::read_streams(vec![Stream { wanted: Some(vec![1]), ..Stream::new(&file) }], 1);
    let event = |cpu, ts| Seen::Event { stream: 0, cpu, ts };
    let gap = |from, until, count| {
        Seen::Gap(Gap { stream: 0, instance: 0, cpu: 0, from, until, cause: GapCause::Lost(count) })
    };
    let expected = [
        event(0, 10),
        event(1, 15),
        gap(Some(20), Some(60), Some(5)),
        event(1, 30),
        gap(Some(60), None, None),
        event(1, 70),
    ];
    assert_eq!(seen, expected);
    assert_eq!(totals.events, 6);
}

#[test]
fn instances_on_different_clocks_are_flagged() {
    let file = support::open(support::ticks(Settings::default(), [(0, 10)], |writer| {
        let instance = writer.instance("other", "x86-tsc", 4096).unwrap();
        writer.record_in(instance, 0, 20, &[1, 0, 0, 0, 7, 0, 0, 0]).unwrap();
    }));
    assert!(file.meta().has_mixed_clocks());
}
