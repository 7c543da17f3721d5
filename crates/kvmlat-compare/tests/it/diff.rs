//! The gate's rules, on reports that are built tick by tick.

use kvmlat_compare::diff::{Diff, Section, Trend, Value, Verdict, baseline, diff};
use kvmlat_compare::gate::{self, Budget, Outcome};
use kvmlat_compare::logs::{Options, Run, parse};
use kvmlat_model::cause::Kind;
use kvmlat_model::report::{
    Bin, Block, Cause, Exit, Latency, Noise, Quality, QualityCode, Report, Series, Severity, Vm,
};

const US: i64 = 1_000;

/// A host task that makes the ticks for which the function holds this late.
type Plant<'a> = (&'a str, Option<&'a str>, i64, &'a dyn Fn(u64) -> bool);

/// The report on `ticks` ticks of 1 ms, about 10 µs late except where a cause is planted.
fn report(ticks: u64, plants: &[Plant]) -> Report {
    let plant = |tick| plants.iter().find(|plant| plant.3(tick));
    let samples: Vec<_> = (0..ticks).map(|tick| plant(tick).map_or(9 + tick as i64 % 3, |plant| plant.2)).collect();
    let column: String = samples.iter().map(|us| format!("{us}\n")).collect();
    let run = log(&format!("latency_us\n{column}"));
    let late = |samples: &[i64]| samples.iter().filter(|&&us| us > 50).count() as u64;
    let causes = plants.iter().filter(|plant| plant.2 > 50).map(|&(name, detail, us, at)| {
        let spikes = (0..ticks).filter(|&tick| at(tick)).count();
        Cause {
            kind: Kind::HostTask,
            name: name.into(),
            detail: detail.map(Into::into),
            spikes: spikes as u64,
            total_ns: spikes as i64 * us * US,
            max_ns: us * US,
            worst_ns: vec![us * US; spikes.min(3)],
            block_spikes: (0..ticks)
                .collect::<Vec<_>>()
                .chunks(ticks.div_ceil(32) as usize)
                .map(|block| block.iter().filter(|&&tick| at(tick)).count() as u64)
                .collect(),
            ..Cause::default()
        }
    });
    let series = Latency {
        count: ticks,
        p50_ns: run.p50_ns.unwrap(),
        p99_ns: run.p99_ns.unwrap(),
        p999_ns: run.p999_ns.unwrap(),
        max_ns: run.max_ns.unwrap(),
        over_threshold: late(&samples),
        histogram: run.histogram.iter().map(|bin| Bin(bin.0, bin.0 + 1, bin.2)).collect(),
        ..Latency::default()
    };
    let block = |block: &[i64]| Block(block.len() as u64, late(block), 0, block.iter().max().unwrap() * US);
    let vm = Vm {
        threshold_ns: 50 * US,
        duration_ns: ticks as i64 * 1_000 * US,
        merged: true,
        latency: vec![series],
        blocks: samples.chunks(samples.len().div_ceil(32)).map(block).collect(),
        causes: causes.collect(),
        ..Vm::default()
    };
    Report { schema: 1, vms: vec![vm], ..Report::default() }
}

fn log(text: &str) -> Run {
    parse(text, &Options::default()).unwrap()
}

fn budget(toml: &str) -> Budget {
    Budget::from_toml(toml).unwrap()
}

/// The diff, which must come out the same against the cut-down baseline.
fn judge(base: &Report, new: &Report, toml: &str) -> Diff {
    let new = Run::from_report(new.clone());
    let full = diff(&Run::from_report(base.clone()), &new, None, &budget(toml));
    let cut = diff(&log(&baseline(base).to_string()), &new, None, &budget(toml));
    assert_eq!((&cut.summary, &cut.changes), (&full.summary, &full.changes));
    full
}

fn usual(ticks: u64) -> Report {
    report(ticks, &[("kworker/4:1", Some("vmstat_update"), 80, &|tick| tick % 100 == 7)])
}

#[test]
fn runs_of_different_length_and_worker_numbers_are_the_same() {
    let new = report(15_000, &[("kworker/u8:3", Some("vmstat_update"), 80, &|tick| tick % 100 == 7)]);
    let diff = judge(&usual(5_000), &new, "no_new_cause = true");
    assert_eq!(diff.summary, "Pass: no regression; the maximum is 80 µs in both runs.");
    let causes: Vec<_> = diff.changes.iter().filter(|change| change.section == Section::Cause).collect();
    assert_eq!((causes.len(), causes[0].trend, &causes[0].new), (1, Trend::Same, &Some(Value::Rate(0.01))));
}

#[test]
fn a_doubled_spike_rate_names_the_cause_that_added_it_and_not_the_largest() {
    let old: Plant = ("big", None, 900, &|tick| tick % 100 == 7);
    let (base, new) = (report(5_000, &[old]), report(5_000, &[old, ("small", None, 60, &|tick| tick % 100 == 57)]));
    let summary = "Regression from host task small: spike rate rose from 1.0% to 2.0% (over 50 µs).";
    assert_eq!(judge(&base, &new, "").summary, summary);
    assert_eq!(judge(&new, &base, "").verdict, Verdict::Pass);
    assert_eq!(judge(&base, &new, "tolerance = 9000").verdict, Verdict::Pass);
}

#[test]
fn a_change_that_is_certain_and_small_passes() {
    let at = |every: u64| report(20_000, &[("a", None, 80, &move |tick| tick % every == 0)]);
    assert_eq!(judge(&at(6), &at(5), "").verdict, Verdict::Pass);
    assert_eq!(judge(&at(6), &at(5), "tolerance = 5").verdict, Verdict::Regression);
}

#[test]
fn one_burst_of_a_known_cause_is_noise() {
    let new = report(5_000, &[("kworker/4:1", Some("vmstat_update"), 80, &|tick| tick % 100 == 7 || tick / 100 == 20)]);
    let diff = judge(&usual(5_000), &new, "");
    assert_eq!(diff.verdict, Verdict::Pass);
    assert!(diff.checks.iter().any(|check| check.message.ends_with("which is within noise")));
}

#[test]
fn three_spikes_of_a_new_cause_over_twice_the_maximum_need_no_further_test() {
    let with = |us, spikes| report(5_000, &[("kworker/4:1", Some("cache_reap"), us, &move |tick| tick < spikes)]);
    assert_eq!(
        judge(&usual(5_000), &with(161, 3), "").summary,
        "Regression from host task kworker/4:1 (cache_reap): a new cause made 3 spikes of up to 161 µs, \
         over twice the baseline's maximum of 80 µs."
    );
    assert_eq!(judge(&usual(5_000), &with(160, 3), "").verdict, Verdict::Pass);
    assert!(judge(&usual(5_000), &with(400, 2), "").summary.contains("but the maximum rose from 80 µs to 400 µs"));
    assert_eq!(judge(&usual(5_000), &with(401, 1), "").verdict, Verdict::Regression);
    assert!(
        judge(&usual(5_000), &with(51, 1), "")
            .summary
            .ends_with(" A new cause, host task kworker/4:1 (cache_reap), made 1 spike; --no-new-cause fails on that.")
    );
    assert_eq!(judge(&usual(5_000), &with(51, 1), "no_new_cause = true").verdict, Verdict::Regression);
}

#[test]
fn a_percentile_that_doubles_below_the_threshold_fails_and_blames_nobody() {
    let new = report(5_000, &[("quiet", None, 30, &|tick| tick % 50 == 0)]);
    let diff = judge(&report(5_000, &[]), &new, "");
    assert_eq!((diff.summary.as_str(), diff.cause), ("Regression: p99 rose from 11 µs to 30 µs.", None));
}

#[test]
fn short_lossy_and_unlike_runs_never_pass() {
    let mut lossy = usual(5_000);
    lossy.quality.push(Quality {
        code: QualityCode::LostEvents,
        severity: Severity::Severe,
        message: "Lost.".into(),
        vm: None,
    });
    let mut unlike = usual(5_000);
    unlike.vms[0].latency[0].series = Series::Entry;
    let mut empty = usual(5_000);
    empty.vms.clear();
    for poor in [usual(99), lossy, unlike, empty] {
        for (base, new) in [(&poor, &usual(5_000)), (&usual(5_000), &poor)] {
            assert_eq!(judge(base, new, "max_latency = '1s'").verdict, Verdict::Inconclusive);
        }
    }
    assert_eq!(judge(&usual(100), &usual(100), "").verdict, Verdict::Pass);
}

#[test]
fn a_late_tick_breaks_the_budget_even_in_a_poor_run() {
    assert_eq!(
        judge(&usual(5_000), &usual(20), "max-latency = '79.999us'").summary,
        "Regression from host task kworker/4:1 (vmstat_update): \
         the maximum is 80,000 ns, over the budget of 79,999 ns."
    );
    assert_eq!(judge(&usual(5_000), &usual(5_000), "max_latency = '80us'").verdict, Verdict::Pass);
}

#[test]
fn a_report_saved_with_another_threshold_is_recounted_at_the_baselines() {
    let mut new = report(5_000, &[("a", None, 60, &|tick| tick % 20 == 0)]);
    new.vms[0].threshold_ns = 70 * US;
    new.vms[0].causes.clear();
    new.vms[0].blocks.iter_mut().for_each(|block| block.1 = 0);
    let summary = "Regression: spike rate rose from 1.0% to 5.0% (over 50 µs).";
    assert_eq!(judge(&usual(5_000), &new, "").summary, summary);
}

#[test]
fn exits_noise_and_settings_are_shown_per_second_and_fail_nothing() {
    let side = |ticks: u64, exits: u64, mean_ns, governor: &str| {
        let mut report = usual(ticks);
        let vm = &mut report.vms[0];
        vm.exits.push(Exit { reason: "MSR_WRITE".into(), count: exits, mean_ns: Some(mean_ns), ..Exit::default() });
        vm.exits.push(Exit {
            reason: "HLT".into(),
            count: ticks,
            idle: true,
            mean_ns: Some(mean_ns),
            ..Exit::default()
        });
        let total_ns = exits as i64;
        vm.noise.push(Noise {
            kind: Kind::HostIrq,
            name: format!("nvme0q{ticks}").into(),
            count: 50,
            total_ns,
            ..Noise::default()
        });
        report.host_settings = [("governor".into(), governor.into()), ("smt".into(), "off".into())].into();
        report
    };
    let diff = judge(&side(1_000, 500, 900, "performance"), &side(2_000, 3_000, 1_800, "powersave"), "");
    let rows = diff.changes.iter().filter(|change| ![Section::Latency, Section::Cause].contains(&change.section));
    assert_eq!(
        rows.map(|change| (change.section, change.name.as_str(), change.ratio)).collect::<Vec<_>>(),
        [
            (Section::ExitRate, "MSR_WRITE", Some(3.0)),
            (Section::ExitCost, "MSR_WRITE", Some(2.0)),
            (Section::Noise, "host interrupt nvme0q2000", Some(3.0)),
            (Section::Setting, "governor", None),
        ]
    );
    assert_eq!(diff.verdict, Verdict::Pass);
}

#[test]
fn summaries_pass_only_on_what_they_can_show() {
    let summary = |mean, max| log(&format!("T: 0 ( 1) P:90 I:1000 C: 600000 Min: 3 Act: 5 Avg: {mean} Max: {max}\n"));
    let verdict = |new, toml| diff(&summary(5, 40), &new, None, &budget(toml)).verdict;
    assert_eq!(verdict(summary(6, 44), ""), Verdict::Pass);
    assert_eq!(verdict(summary(12, 44), ""), Verdict::Regression);
    assert_eq!(verdict(summary(5, 200), ""), Verdict::Inconclusive);
    assert_eq!(verdict(summary(5, 200), "max_latency = '1ms'"), Verdict::Pass);
    assert_eq!(verdict(summary(5, 200), "max_p99 = '1ms'"), Verdict::Inconclusive);
    assert_eq!(verdict(summary(5, 201), "max_latency = '1ms'"), Verdict::Regression);
    assert_eq!(verdict(summary(5, 40), "max_p99 = '20us'"), Verdict::Inconclusive);
}

/// cyclictest's histogram of a million samples of 5 µs, these `(µs, count)`, and overflows up to `max`.
fn histogram(rows: &[(i64, u64)], overflows: u64, max: i64) -> Run {
    let rows: String = rows.iter().map(|(us, count)| format!("{us:06} {count:06}\n")).collect();
    log(&format!(
        "# Histogram\n000005 1000000\n{rows}# Min Latencies: 00005\n# Avg Latencies: 00005\n\
         # Max Latencies: {max:05}\n# Histogram Overflows: {overflows:05}\n"
    ))
}

#[test]
fn a_histogram_with_ticks_far_beyond_the_baselines_never_passes_unless_they_are_one_or_two() {
    let base = histogram(&[(20, 1)], 0, 20);
    let verdict = |new, toml| diff(&base, &new, None, &budget(toml)).verdict;
    let late = |count| histogram(&[(100, count)], 0, 100);
    assert_eq!(
        [2, 3, 23, 24].map(|count| verdict(late(count), "")),
        [Verdict::Pass, Verdict::Inconclusive, Verdict::Inconclusive, Verdict::Regression]
    );
    assert_eq!(verdict(late(3), "max_latency = '6ms'"), Verdict::Pass);
    assert_eq!(verdict(histogram(&[(20, 1)], 30, 100), ""), Verdict::Inconclusive);
}

#[test]
fn overflows_that_may_be_spikes_leave_the_verdict_open_only_if_they_could_change_it() {
    let verdict = |count| diff(&histogram(&[], 2, 400), &histogram(&[], count, 400), None, &budget("")).verdict;
    assert_eq!([3, 3_000].map(verdict), [Verdict::Pass, Verdict::Inconclusive]);
}

#[test]
fn spikes_too_rare_for_any_percentile_fail_when_they_grow() {
    let at = |us| report(60_000, &[("a", None, us, &|tick| tick % 1_500 == 0)]);
    assert_eq!(
        judge(&at(100), &at(190), "").summary,
        "Regression from host task a: tail rose from 100 µs to 188 µs (the worst tick in 3,000)."
    );
    assert_eq!(judge(&at(100), &at(120), "").verdict, Verdict::Pass);
}

#[test]
fn a_tenth_of_the_run_spent_late_is_no_noise() {
    let new = report(5_000, &[("a", None, 90, &|tick| tick / 500 == 4)]);
    let base = report(5_000, &[("a", None, 80, &|tick| tick == 7)]);
    assert_eq!(judge(&base, &new, "").verdict, Verdict::Inconclusive);
}

#[test]
fn outliers_fail_a_run_that_is_ten_times_as_long_as_its_baseline() {
    let column = |ticks: u64, worst: u64| {
        let sample = |tick| if tick % 200 == 199 { worst } else { 10 + 70 * u64::from(tick % 10 == 0) };
        log(&(0..ticks).fold("latency_us\n".to_owned(), |text, tick| text + &format!("{}\n", sample(tick))))
    };
    assert_eq!(
        diff(&column(1_000, 80), &column(10_000, 900), None, &budget("")).summary,
        "Regression: at least 50 samples, of up to 900 µs, are over twice the baseline's maximum of 80 µs."
    );
}

#[test]
fn the_verdict_names_what_changed_the_maximum() {
    let (often, once): (Plant, Plant) = (("a", None, 60, &|tick| tick % 20 == 0), ("b", None, 900, &|tick| tick == 1));
    let (quiet, both) = (report(5_000, &[]), report(5_000, &[often, once]));
    assert!(judge(&quiet, &both, "").summary.ends_with(" The maximum rose from 11 µs to 900 µs, through host task b."));
    assert_eq!(
        judge(&both, &quiet, "").summary,
        "Pass: no regression; the maximum fell from 900 µs to 11 µs, and host task b no longer makes spikes."
    );
}

#[test]
fn a_limit_inside_a_percentiles_bin_is_inconclusive() {
    let run = log(include_str!("../../../../fixtures/logs/latency.log"));
    let outcome = |toml| Outcome::of(&gate::check(&run, &budget(toml)));
    assert_eq!(
        ["max_p99 = '2.9us'", "max_p99 = '3.5us'", "max_p99 = '4us'"].map(outcome),
        [Outcome::Fail, Outcome::Inconclusive, Outcome::Pass]
    );
}

#[test]
fn a_hardware_test_that_found_nothing_is_below_its_threshold_and_no_lower() {
    let run = log(
        "hwlatdetect:  test duration 60 seconds\nLatency threshold: 10us\nMax Latency: Below threshold\nSamples recorded: 0\n",
    );
    let outcome = |toml| Outcome::of(&gate::check(&run, &budget(toml)));
    assert_eq!(["max_latency = '10us'", "max_latency = '5us'"].map(outcome), [Outcome::Pass, Outcome::Inconclusive]);
}

#[test]
fn a_budget_file_with_a_typo_is_an_error_that_names_the_line() {
    assert!(Budget::from_toml("\nmax_latncy = '50us'").unwrap_err().starts_with("line 2: unknown field `max_latncy`"));
    assert_eq!(budget("tolerance = '40%'"), budget("tolerance = 40"));
    assert!(Budget::from_toml("max_p99 = 50").unwrap_err().contains("a number and a unit"));
}
