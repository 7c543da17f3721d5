//! The tests that time this process's own threads.
//!
//! A thread that spins rests for a fifth of the time. Otherwise the kernel's real-time throttling
//! would be the largest thing measured, and a machine with one CPU would stop responding.

use std::fs::File;
use std::io::{self, Write};
use std::num::NonZeroU64;
use std::sync::Barrier;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32};
use std::thread;

use anyhow::{Context, Result, anyhow};
use rustix::mm::{MlockAllFlags, mlockall, munlockall};
use rustix::thread::futex;

use crate::args::{Args, Test};
use crate::outcome::{Outcome, TestResult};
use crate::samples::Samples;
use crate::sched::{self, Policy, now, sleep_for, sleep_until};

const BURST_NS: i64 = 40_000_000;
const REST_NS: i64 = 10_000_000;
const STACK_BYTES: usize = 256 << 10;
/// The most samples that are kept of a test with a period (64 MB), and of one without.
const KEEP_PERIODIC: i64 = 4_000_000;
const KEEP_UNPACED: i64 = 200_000;

/// What all tests of a run have in common.
pub struct Plan<'a> {
    pub args: &'a Args,
    pub cpu: u32,
    pub interrupted: &'a AtomicBool,
    pub marker: Option<&'a File>,
}

impl Plan<'_> {
    pub fn samples(&self, name: &'static str, periodic: bool) -> Result<Samples> {
        let keep = if periodic { (self.args.duration / self.args.period + 1).min(KEEP_PERIODIC) } else { KEEP_UNPACED };
        Samples::new(name, if self.args.samples.is_some() { keep as usize } else { 0 })
    }

    /// Adds a sample. Returns whether it is over the limit of `--break-at`, and then marks the trace.
    pub fn add(&self, samples: &mut Samples, start: i64, ns: i64) -> bool {
        samples.add(start, ns);
        let over = ns > self.args.limit_ns();
        if over {
            samples.over_limit = Some((start, ns));
            if let Some(mut marker) = self.marker {
                // Each write is a mark of its own. While tracing is off it fails, and nothing is lost.
                let _ = marker.write_all(format!("kvmlat-probe: {} took {ns} ns\n", samples.name()).as_bytes());
            }
        }
        over
    }
}

/// What the threads of one test share.
struct Bench<'a> {
    plan: &'a Plan<'a>,
    done: AtomicBool,
    /// When the helper last ran. In `preemption`, 0 while it rests.
    helper_at: AtomicI64,
    /// In `preemption`, when the measuring thread went to sleep, until the helper has seen that.
    left_at: AtomicI64,
    /// In `switch`, 1 while it is the helper's turn.
    turn: AtomicU32,
}

type Body = fn(&Bench, &mut Samples, i64) -> Counts;

#[derive(Default)]
struct Counts {
    overruns: Option<u64>,
    order_violations: Option<u64>,
}

pub fn run(test: Test, plan: &Plan, outcome: &mut Outcome, tell: &mut dyn FnMut(&str)) -> Result<()> {
    let priority = plan.args.priority;
    let own = if priority == 0 { Policy::Other } else { Policy::Fifo(priority) };
    let lower = if priority < 2 { Policy::Idle } else { Policy::Fifo(priority - 1) };
    // Each thread with the policy that it asks for, and the one that it takes if that is refused.
    let (body, helper): (Body, Option<(Body, _, _)>) = match test {
        Test::TimerAbs => (timer_abs, None),
        Test::TimerRel => (timer_rel, None),
        Test::Preemption => (preempt, Some((be_preempted, lower, Policy::Idle))),
        Test::Switch => (serve, Some((answer, own, Policy::Other))),
        _ => (clock, None),
    };
    let periodic = matches!(test, Test::TimerAbs | Test::TimerRel | Test::Preemption);
    let mut threads = vec![("kvmlat-probe", plan.samples(test.name(), periodic)?, (body, own, Policy::Other))];
    if let Some(helper) = helper {
        let samples =
            if test == Test::Preemption { plan.samples("preemption-back", true) } else { Samples::new("", 0) };
        threads.push(("probe-helper", samples?, helper));
    }

    let bench = Bench { plan, done: false.into(), helper_at: 0.into(), left_at: 0.into(), turn: 0.into() };
    let (gate, refused) = (Barrier::new(threads.len() + 1), AtomicBool::new(false));
    let results = thread::scope(|scope| {
        let (bench, gate, refused) = (&bench, &gate, &refused);
        let spawn = |(name, mut samples, (body, policy, fallback)): (&str, Samples, (Body, Policy, Policy))| {
            let work = move || {
                let pinned = prepare(plan.cpu);
                let granted = sched::set_policy(policy).is_ok();
                refused.fetch_or(!granted, SeqCst);
                gate.wait();
                // Either both threads have their policy or neither has, so that the lower one stays lower.
                if refused.load(SeqCst) {
                    let _ = sched::set_policy(fallback);
                }
                gate.wait();
                let start = now();
                let counts = body(bench, &mut samples, start.saturating_add(plan.args.duration));
                pinned.map(|()| (samples, counts, now() - start))
            };
            // The barrier would wait for ever for a thread that is missing.
            thread::Builder::new()
                .name(name.into())
                .stack_size(STACK_BYTES)
                .spawn_scoped(scope, work)
                .unwrap_or_else(no_thread)
        };
        let handles: Vec<_> = threads.into_iter().map(spawn).collect();
        gate.wait();
        // Locking future mappings too would make allocations fail under a small limit.
        let locked = mlockall(MlockAllFlags::CURRENT);
        outcome.note_privileges(priority, !refused.load(SeqCst), locked.is_ok(), tell);
        gate.wait();
        handles.into_iter().map(|handle| handle.join()).collect::<Vec<_>>()
    });
    let _ = munlockall();

    for result in results.into_iter().take(if test == Test::Preemption { 2 } else { 1 }) {
        let result = result.map_err(|_| anyhow!("a measuring thread failed"))?;
        let (samples, counts, duration_ns) = result.with_context(|| format!("cannot run on CPU {}", plan.cpu))?;
        let (Counts { overruns, order_violations }, period_ns) = (counts, periodic.then_some(plan.args.period));
        outcome.add(TestResult { overruns, order_violations, period_ns, ..samples.finish(duration_ns) });
    }
    Ok(())
}

fn no_thread<T>(error: io::Error) -> T {
    let _ = writeln!(io::stderr(), "kvmlat: cannot start a thread: {error}; raise the limit on processes or memory");
    std::process::exit(2)
}

fn prepare(cpu: u32) -> io::Result<()> {
    // An ordinary task's timers may otherwise fire 50 µs late by design.
    let _ = rustix::thread::set_current_timer_slack(NonZeroU64::new(1));
    std::hint::black_box(&mut [1_u8; STACK_BYTES / 8]);
    sched::pin(cpu)
}

impl Bench<'_> {
    fn goes_on(&self) -> bool {
        !self.done.load(SeqCst) && !self.plan.interrupted.load(Relaxed)
    }

    fn add(&self, samples: &mut Samples, start: i64, ns: i64) {
        if self.plan.add(samples, start, ns) {
            self.done.store(true, SeqCst);
        }
    }

    /// Calls `woke` with each deadline and the time of waking. Deadlines that have passed by then
    /// are skipped, so that one stall is one sample. Returns how many those were.
    fn every_period(&self, end: i64, mut woke: impl FnMut(i64, i64)) -> u64 {
        let period = self.plan.args.period;
        // Counting from the start keeps the number of deadlines at duration / period.
        let (mut due, mut overruns) = (end.saturating_sub(self.plan.args.duration) + period, 0);
        while due <= end && self.goes_on() {
            if sleep_until(due) {
                let time = now();
                woke(due, time);
                let missed = (time - due) / period;
                overruns += missed.unsigned_abs();
                due += (missed + 1) * period;
            }
        }
        overruns
    }

    fn pass_turn(&self, to: u32) {
        self.turn.store(to, SeqCst);
        let _ = futex::wake(&self.turn, futex::Flags::PRIVATE, 1);
    }

    fn await_turn(&self, own: u32) {
        while self.turn.load(SeqCst) != own {
            let _ = futex::wait(&self.turn, futex::Flags::PRIVATE, 1 - own, None);
        }
    }
}

fn timer_abs(bench: &Bench, samples: &mut Samples, end: i64) -> Counts {
    let overruns = bench.every_period(end, |due, time| bench.add(samples, due, time - due));
    Counts { overruns: Some(overruns), ..Counts::default() }
}

fn timer_rel(bench: &Bench, samples: &mut Samples, end: i64) -> Counts {
    let (period, mut overruns) = (bench.plan.args.period, 0);
    while bench.goes_on() {
        let due = now() + period;
        if due > end {
            break;
        }
        if sleep_for(period) {
            let late = now() - due;
            bench.add(samples, due, late);
            overruns += (late / period).unsigned_abs();
        }
    }
    Counts { overruns: Some(overruns), ..Counts::default() }
}

fn clock(bench: &Bench, samples: &mut Samples, end: i64) -> Counts {
    while bench.goes_on() && now() < end {
        let mut last = now();
        let burst_end = end.min(last + BURST_NS);
        while last < burst_end && !bench.done.load(Relaxed) {
            let time = now();
            bench.add(samples, last, time - last);
            last = time;
        }
        sleep_for(REST_NS);
    }
    Counts::default()
}

/// The high thread of `preemption`.
///
/// ```text
/// low   spins ..... helper_at |                             | spins .....
/// high                        |-- sample --| checks | left_at |-- the helper's sample --|
/// ```
fn preempt(bench: &Bench, samples: &mut Samples, end: i64) -> Counts {
    const CHECK_NS: i64 = 2_000;
    let (mut left, mut violations) = (0, 0);
    let overruns = bench.every_period(end, |_, time| {
        let low_ran = bench.helper_at.load(SeqCst);
        while now() < time + CHECK_NS {}
        if low_ran > time || bench.helper_at.load(SeqCst) != low_ran {
            violations += 1;
        } else if low_ran > left {
            // Otherwise the low thread rests, or has not run since the last time: nothing was preempted.
            bench.add(samples, low_ran, time - low_ran);
            left = now();
            bench.left_at.store(left, SeqCst);
        }
    });
    bench.done.store(true, SeqCst);
    Counts { overruns: Some(overruns), order_violations: Some(violations) }
}

/// The low thread of `preemption`.
fn be_preempted(bench: &Bench, samples: &mut Samples, _end: i64) -> Counts {
    while bench.goes_on() {
        let burst_end = now() + BURST_NS;
        loop {
            // In this order, the time is always later than what was loaded.
            let left = bench.left_at.swap(0, SeqCst);
            let time = now();
            if bench.done.load(SeqCst) || time > burst_end && left == 0 {
                break;
            }
            bench.helper_at.store(time, SeqCst);
            if left != 0 {
                bench.add(samples, left, time - left);
            }
        }
        bench.helper_at.store(0, SeqCst);
        sleep_for(REST_NS);
        bench.left_at.store(0, SeqCst);
    }
    Counts::default()
}

/// The measuring thread of `switch`. It times the way from the helper's wake-up call to itself.
fn serve(bench: &Bench, samples: &mut Samples, end: i64) -> Counts {
    let mut rest_at = now() + BURST_NS;
    while bench.goes_on() {
        bench.pass_turn(1);
        bench.await_turn(0);
        let (time, sent) = (now(), bench.helper_at.load(SeqCst));
        bench.add(samples, sent, time - sent);
        if time >= end {
            break;
        }
        if time >= rest_at {
            sleep_for(REST_NS);
            rest_at = now() + BURST_NS;
        }
    }
    bench.done.store(true, SeqCst);
    bench.pass_turn(1);
    Counts::default()
}

/// The helper of `switch`.
fn answer(bench: &Bench, _: &mut Samples, _end: i64) -> Counts {
    loop {
        bench.await_turn(1);
        if bench.done.load(SeqCst) {
            return Counts::default();
        }
        bench.helper_at.store(now(), SeqCst);
        bench.pass_turn(0);
    }
}
