//! From raw timestamps to the host's time. The expected values of trace-cmd's clock are what trace-cmd prints.

use tracedat::write::{FileOption, Settings, TimeSample};
use tracedat::{Stream, TraceFile, Unit};

use crate::support;

fn file_with(clock: &str, options: Vec<FileOption>) -> TraceFile {
    let settings = Settings { clock: clock.into(), ..Settings::default() };
    support::open(support::ticks(settings, [(0, 1000)], |writer| {
        options.into_iter().for_each(|option| writer.option(option))
    }))
}

fn shift(interpolated: bool, samples: &[TimeSample]) -> FileOption {
    FileOption::TimeShift { peer_id: 1, interpolated, cpus: vec![samples.to_vec()] }
}

#[test]
fn offsets_step_or_are_interpolated() {
    let samples = [TimeSample::new(2000, 200), TimeSample::new(1000, 100), TimeSample::new(3000, 50)];
    let raw = [500, 1000, 1505, 2000, 2500, 2999, 3000, 4000];
    for (interpolated, expected) in [
        (false, [600, 1100, 1605, 2200, 2700, 3199, 3200, 4200]),
        (true, [551, 1100, 1656, 2200, 2626, 3050, 3051, 3901]),
    ] {
        let file = file_with("local", vec![shift(interpolated, &samples)]);
        for clock in [file.clock(), file.trace_cmd_clock()] {
            assert_eq!(raw.map(|raw| clock.convert(0, raw)), expected);
            assert_eq!(clock.convert(1, 500), 500, "a CPU without a table is not shifted");
            assert_eq!(clock.without_time_shift().convert(0, 500), 500);
        }
    }
}

#[test]
fn a_guests_cycles_become_the_hosts_nanoseconds() {
    let options = vec![
        shift(false, &[TimeSample::new(1, 63_430_235_715_905)]),
        FileOption::Tsc2Nsec { mult: 735_842_807, shift: 31 },
    ];
    let file = file_with("x86-tsc", options);
    for clock in [file.clock(), file.trace_cmd_clock(), file.clock().with_tsc_khz(1)] {
        assert_eq!((clock.unit(), clock.tsc_khz()), (Unit::Nanoseconds, Some(2_918_400)));
        assert_eq!(clock.convert(0, 1_212_173_092_638), 22_149_948_193_188);
    }
}

#[test]
fn date_and_offset_are_added_last() {
    let text = |id, text: &str| FileOption::Raw { id, data: format!("{text}\0").into() };
    let options =
        vec![FileOption::Tsc2Nsec { mult: 1 << 30, shift: 31 }, text(1, "0x10"), text(7, "-13"), text(7, "010")];
    assert_eq!(file_with("x86-tsc", options).clock().convert(0, 1000), 16_495);
}

#[test]
fn a_scaled_tsc_is_divided_where_trace_cmd_multiplies() {
    let scaled = |scaling, fraction, count| {
        let samples: Vec<_> = (0..count).map(|time| TimeSample { time, offset: 7, scaling, fraction }).collect();
        file_with("x86-tsc", vec![shift(false, &samples)])
    };
    assert_eq!(scaled(3, 1, 1).trace_cmd_clock().convert(0, 1000), 1007);
    assert_eq!(scaled(3, 1, 2).trace_cmd_clock().convert(0, 1000), 1507);
    let migrated = scaled(3 << 47, 48, 2);
    assert_eq!(migrated.trace_cmd_clock().convert(0, 1_000_000_000_000), 38_919);
    assert_eq!(migrated.clock().convert(0, 1_500_000_000_000 - 7), 1_000_000_000_000);
}

#[test]
fn a_slow_tsc_is_not_taken_for_a_negative_one() {
    let file = file_with("x86-tsc", vec![FileOption::Tsc2Nsec { mult: 1 << 31, shift: 30 }]);
    assert_eq!(file.clock().convert(0, 1000), 2000);
    assert_eq!(file.trace_cmd_clock().convert(0, 1000), (1 << 34) - 2000);
}

#[test]
fn cycles_stay_cycles_until_a_frequency_is_given() {
    let clock = file_with("x86-tsc", vec![]).clock();
    assert_eq!((clock.unit(), clock.tsc_khz(), clock.convert(0, 3000)), (Unit::Cycles, None, 3000));
    let clock = clock.with_tsc_khz(3_000_000);
    assert_eq!((clock.unit(), clock.convert(0, 3_000_000_000_000_000)), (Unit::Nanoseconds, 1_000_000_000_000_000));
    assert_eq!(file_with("local", vec![]).clock().with_tsc_khz(3_000_000).convert(0, 3000), 3000);
    assert_eq!(file_with("counter", vec![]).clock().unit(), Unit::Other);
}

#[test]
fn the_time_shift_of_trace_cmd_2_9_serves_every_cpu() {
    let words = [1000u64, 2000, 100, 200].map(u64::to_le_bytes).concat();
    let data = [&9u64.to_le_bytes()[..], &2u32.to_le_bytes(), &words].concat();
    assert_eq!(file_with("local", vec![FileOption::Raw { id: 12, data }]).clock().convert(3, 1500), 1650);
}

#[test]
fn a_malformed_time_shift_is_damage_and_shifts_nothing() {
    let file = file_with("local", vec![FileOption::Raw { id: 12, data: vec![1; 30] }]);
    assert_eq!(file.meta().time_shift, None);
    assert_eq!(support::read(&file).1.damage[0].what, "the TIME_SHIFT option is malformed, and was ignored");
}

#[test]
fn only_trace_cmd_leaves_a_named_instance_unshifted() {
    let file = support::open(support::ticks(Settings::default(), [(0, 1000)], |writer| {
        let instance = writer.instance("other", "local", 8192).unwrap();
        writer.record_in(instance, 0, 1050, &[1, 0, 0, 0, 7, 0, 0, 0]).unwrap();
        writer.option(shift(false, &[TimeSample::new(1, 100)]));
    }));
    let times =
        |clock| support::times_by_cpu(&support::read_streams(vec![Stream { clock, ..Stream::new(&file) }], 1).0);
    assert_eq!(times(file.clock())[&0], [1100, 1150]);
    assert_eq!(times(file.trace_cmd_clock())[&0], [1050, 1100]);
    assert!(!file.meta().has_mixed_clocks());
}
