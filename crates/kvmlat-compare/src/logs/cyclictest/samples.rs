//! The run that the samples of `cyclictest -v` make.

use std::collections::BTreeMap;

use super::plan::Plan;
use super::scan::{Samples, Scan};
use crate::logs::shortfall::Shortfall;
use crate::logs::text;
use crate::logs::threads::Thread;
use crate::logs::{Error, Run};

impl Samples {
    /// How many cycles the thread ran, whether they are in the log or not.
    fn cycles(&self) -> u64 {
        (self.last_cycle + 1).max(self.latencies.count)
    }

    fn summary(&self, number: u64, plan: &Plan, step_ns: i64) -> Thread {
        let values = || self.latencies.values(step_ns);
        let sum: i128 = values().map(|(ns, count)| i128::from(ns) * i128::from(count)).sum();
        Thread {
            number,
            count: self.cycles(),
            min_ns: values().map(|(ns, _)| ns).min().unwrap_or(0),
            mean_ns: (sum / i128::from(self.latencies.count)) as i64,
            max_ns: values().map(|(ns, _)| ns).max().unwrap_or(0),
            period_ns: plan.period_ns(number),
        }
    }
}

pub(super) fn read(scan: &Scan, plan: &Plan, mut run: Run) -> Result<Option<Run>, Error> {
    if let Some(number) = scan.second_run {
        return Err(Error::second_run(number));
    }
    if let Some(number) = scan.damaged_end {
        run.lacks(Shortfall::CutLine(number));
    }
    let threads = &scan.threads;
    let Some((&first_number, first)) = threads.first_key_value() else { return Ok(None) };
    let logged_cycles = first.last_cycle.saturating_sub(first.first_cycle) + 1;
    let duration_ns = plan.period_ns(first_number).and_then(|ns| ns.checked_mul(logged_cycles as i64));
    run.threads = threads.len();

    let step_ns = run.step_ns;
    let all = merge(threads, step_ns);
    match &all {
        Some(samples) => run.set_maxima(samples, duration_ns),
        None => {
            run.set_maxima_by_place(threads.values().flat_map(|thread| thread.latencies.maxima(step_ns)), duration_ns)
        }
    }
    let expected = text::total(threads.values().map(Samples::cycles));
    let missing = expected.saturating_sub(text::total(threads.values().map(|thread| thread.latencies.count)));
    if missing > 0 {
        run.lacks(Shortfall::CyclesMissing(missing));
    }
    let summaries: Vec<_> = threads.iter().map(|(&number, thread)| thread.summary(number, plan, step_ns)).collect();
    // What `-o` or grep leaves is the larger samples, which say nothing of the distribution.
    let before_the_log = text::total(threads.values().map(|thread| thread.first_cycle));
    if missing.saturating_sub(before_the_log) > expected / 100 {
        run.max_ns = summaries.iter().map(|thread| thread.max_ns).max();
        return Ok(Some(run));
    }

    plan.check(&summaries, &mut run);
    if summaries.iter().any(|thread| thread.period_ns.is_none()) {
        check_all_print_to_the_end(threads, &mut run);
    }
    run.overruns = overruns(threads, plan, step_ns);
    run.period_ns = summaries.iter().filter_map(|thread| thread.period_ns).max();
    run.set_distribution(threads.values().flat_map(|thread| thread.latencies.values(step_ns)).collect());
    run.samples = all.unwrap_or_default();
    Ok(Some(run))
}

/// All samples in order of time, if they were kept. Threads print in batches, but each spans the whole run, so a
/// sample's place among those of its thread gives its time.
fn merge(threads: &BTreeMap<u64, Samples>, step_ns: i64) -> Option<Vec<i64>> {
    let mut merged: Vec<(f32, i32)> = Vec::new();
    for samples in threads.values() {
        let all = samples.latencies.all.as_ref()?;
        merged.extend(all.iter().enumerate().map(|(index, &value)| (index as f32 / all.len() as f32, value)));
    }
    merged.sort_by(|a, b| a.0.total_cmp(&b.0));
    Some(merged.into_iter().map(|(_, value)| i64::from(value) * step_ns).collect())
}

/// After a late wake-up, `timerthread` skips every deadline that has passed.
fn overruns(threads: &BTreeMap<u64, Samples>, plan: &Plan, step_ns: i64) -> Option<u64> {
    let of_thread = |(&number, samples): (&u64, &Samples)| {
        let period_ns = plan.period_ns(number)?;
        let skipped = |(ns, count): (i64, u64)| ((ns / period_ns).max(0) as u64).saturating_mul(count);
        Some(text::total(samples.latencies.values(step_ns).map(skipped)))
    };
    threads.iter().map(of_thread).collect::<Option<Vec<_>>>().map(text::total)
}

/// Without the intervals, only a thread's place in the log shows that it hung: it prints nothing in the last tenth.
fn check_all_print_to_the_end(threads: &BTreeMap<u64, Samples>, run: &mut Run) {
    let Some(last) = threads.values().max_by_key(|samples| samples.last_line) else { return };
    let last_tenth = last.last_line - (last.last_line - last.first_line) / 10;
    // A log that was sorted by thread has them one after the other.
    let stopped = threads.iter().find(|(_, samples)| (last.first_line..last_tenth).contains(&samples.last_line));
    if let Some((number, samples)) = stopped {
        let who = format!("thread {number}");
        run.lacks(Shortfall::FewerSamples { who, count: samples.cycles(), others: last.cycles() });
    }
}
