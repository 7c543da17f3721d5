//! The course of a run that is followed, from the claim on the host's tracing to its release.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};

use super::listener::Listener;
use super::merge::Turn;
use super::vm::{Shared, Vm, kept_for};
use crate::host::clocks::{self, Moment};
use crate::host::machine::{self, Machine};
use crate::host::signals::Signals;
use crate::plan::prepared::Prepared;
use crate::plan::sizes::Sizes;
use crate::run::ending::Stop;
use crate::run::guest::Guest;
use crate::run::session::{SETTLE, STEP};
use crate::run::side::{Context, Purpose, Side};
use crate::run::trial;
use crate::trace_cmd::claim::Claim;
use crate::trace_cmd::spool;

/// How long the TSC is timed for its frequency. Every stretch then uses that one.
const TIMING: Duration = Duration::from_secs(1);

/// The space that the pages of a few CPUs may take while they wait.
const WORK_BYTES: u64 = 256 << 20;

/// How a run that was followed has ended.
pub struct Followed {
    /// How long it lasted.
    pub length: Duration,
    /// What ended it, in words.
    pub stopped_by: String,
    /// Why it is less than was asked for, as a clause.
    pub failure: Option<String>,
    /// Whether that is kvmlat's failure, and not the user's choice.
    pub is_error: bool,
}

/// Where the pages should wait: in `/run`, which is memory, so that days of events wear no disk and a full disk stops
/// nothing. If that has no room, in `fallback`.
pub fn work_place(root: Option<&Path>, fallback: &Path) -> PathBuf {
    let run = Machine::new(root).path("/run");
    let has_room = machine::free_space(&run).is_some_and(|free| free >= WORK_BYTES);
    if has_room && spool::can_free_space(&run) { run } else { fallback.into() }
}

/// Hands the events of each VM to `listener` until the request's duration is over or a signal comes, and leaves the
/// host as it was found. The request's directory holds the pages that wait, and its `flight` says how many may.
pub fn follow(prepared: &Prepared, signals: &Signals, listener: &mut dyn Listener) -> Result<Followed> {
    let Prepared { request, machine, plans, observer, .. } = prepared;
    let flight = request.flight.as_ref().context("the request sets no limit on the pages that may wait")?;
    prepared.heed_checks()?;
    let mut claim = Claim::take(machine, observer.as_ref())?;
    let work = claim.work_dir(&request.dir)?;
    let context = Context { prepared, work: &work, signals };
    // trace-cmd's readers come to us if it dies, so that we can wait for them.
    let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
    let sizes = Sizes::new(machine, request, plans, trial::run(context, &mut claim)?);
    let mut vms = Vec::new();
    for (index, plan) in plans.iter().enumerate() {
        vms.push(Vm::new(index, plan, Guest::start(context, &mut claim, plan, sizes.guest_buffer)?));
    }
    let mut host = Side::host(context, &mut claim, sizes.host_buffer, Purpose::Recording)?;

    std::thread::sleep(SETTLE);
    let begin = Moment::now(machine);
    let start = Instant::now();
    for vm in &mut vms {
        vm.begin(context, &host, begin, Duration::ZERO)?;
    }
    observer.tell(&announcement(prepared));
    std::thread::sleep(request.duration.map_or(TIMING, |duration| duration.min(TIMING)));
    let tsc_khz = match (begin, Moment::now(machine)) {
        (Some(begin), Some(now)) if prepared.plan().clock == clocks::TSC => now.khz_since(begin),
        _ => None,
    };
    let shared = Shared { context, flight, guest_buffer: sizes.guest_buffer, tsc_khz, start };
    let mut stop = loop {
        match step(shared, &mut claim, &mut host, &mut vms, listener) {
            Ok(None) => {}
            Ok(Some(stop)) => break stop,
            Err(error) => break Stop::Forced(format!("an error: {error:#}")),
        }
    };
    let end = Moment::now(machine);
    let length = start.elapsed();

    std::thread::sleep(SETTLE);
    for vm in &mut vms {
        vm.stop();
    }
    if let Err(error) = host.finish(request.patience) {
        host.recorder.flush_readers();
        if !matches!(stop, Stop::Forced(_)) {
            stop = Stop::Forced(format!("an error: {error:#}"));
        }
    }
    for vm in &mut vms {
        if let Err(error) = vm.finish(shared, &host.spools, (end, length), listener) {
            stop = Stop::Forced(format!("an error: {error:#}"));
        }
    }
    let failure = stop.failure(request, length);
    let is_error = failure.as_ref().is_some_and(|failure| failure.is_error);
    Ok(Followed { length, stopped_by: stop.describe(), failure: failure.map(|failure| failure.text), is_error })
}

/// Looks after everything once, and says whether to stop. It then rests, unless events wait.
fn step(
    shared: Shared<'_>,
    claim: &mut Claim<'_>,
    host: &mut Side,
    vms: &mut [Vm],
    listener: &mut dyn Listener,
) -> Result<Option<Stop>> {
    let Context { prepared, signals, .. } = shared.context;
    host.spools.refresh()?;
    if host.recorder.check_alive().is_err() {
        return Ok(Some(Stop::Forced("the loss of the host's trace-cmd".into())));
    }
    let mut is_behind = false;
    for vm in vms.iter_mut() {
        is_behind |= vm.step(shared, claim, host, listener)? == Turn::Behind;
    }
    host.spools.trim(|cpu| kept_for(vms.iter().map(|vm| vm.backlog(cpu)).max().unwrap_or(0), shared.flight))?;
    let elapsed = shared.start.elapsed();
    listener.progress(elapsed);
    if prepared.request.duration.is_some_and(|duration| elapsed >= duration) {
        return Ok(Some(Stop::Duration));
    }
    if !is_behind {
        std::thread::sleep(STEP);
    }
    Ok(signals.first().map(Stop::Signal))
}

fn announcement(prepared: &Prepared) -> String {
    let after = prepared
        .request
        .duration
        .map(|duration| format!("after {}, or ", kvmlat_units::duration(duration.as_nanos() as i64)));
    format!("watching {}; it stops {}on Ctrl-C", prepared.vm_names().join(" and "), after.unwrap_or_default())
}
