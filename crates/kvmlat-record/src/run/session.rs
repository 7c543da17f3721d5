//! The course of a recording.
//!
//! ```text
//! guest's trace-cmd   start ######################################## stop
//! host's trace-cmd             start ############################### stop
//! what is kept                          |--------- span ---------|
//! ```
//!
//! Starting and stopping a trace patches kernel code and interrupts every CPU. The span lies between the two.
//! Once it has begun, whatever goes wrong ends it in good order, and what has been recorded is kept.

use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Error, Result};
use kvmlat_units as units;

use super::disk::Disk;
use super::ending::{Failure, Stop};
use super::guest::Guest;
use super::raw::{Raw, RawGuest};
use super::side::{Context, Purpose, Side};
use super::workload::Workload;
use crate::caller::Progress;
use crate::flight::Watch;
use crate::host::affinity::Affinity;

use crate::host::clocks::Moment;
use crate::live::traces::Traces;
use crate::plan::prepared::Prepared;
use crate::plan::sizes::{OTHER_CPU_DIVISOR, Sizes};
use crate::request::Request;
use crate::size;
use crate::trace_cmd::claim::Claim;
use crate::trace_cmd::command::HOST_HEADERS;
use crate::trace_cmd::recorder::Recorder;
use crate::trace_cmd::spool::{Spool, Spools};

/// The pause on either side of the span.
pub const SETTLE: Duration = Duration::from_millis(200);
/// How often a running recording is looked after.
pub const STEP: Duration = Duration::from_millis(100);

/// A recording in progress.
pub struct Session<'a> {
    context: Context<'a>,
    /// One for each VM, or none if the host is recorded alone.
    guests: Vec<Guest>,
    host: Side,
    disk: Disk<'a>,
    /// For each guest, the bytes that its agent had sent when the span began, until it sends more.
    sent_before: Vec<Option<u64>>,
}

impl<'a> Session<'a> {
    /// Starts tracing on both sides.
    pub fn start(context: Context<'a>, claim: &mut Claim<'_>, sizes: &'a Sizes) -> Result<Self> {
        let mut guests = Vec::new();
        for plan in &context.prepared.plans {
            guests.extend(Guest::start(context, claim, plan, sizes.guest_buffer)?);
        }
        let host = Side::host(context, claim, sizes.host_buffer, Purpose::Recording)?;
        let disk = Disk::new(context.work, &context.prepared.request, sizes);
        Ok(Self { context, guests, host, disk, sent_before: Vec::new() })
    }

    /// Records until something stops it. The recorders that it gives back may still be tidying up, and dropping
    /// them waits for that.
    pub fn run(mut self, affinity: &Affinity) -> Result<(Raw, Vec<Recorder>)> {
        let Context { prepared, work, .. } = self.context;
        let Prepared { request, machine, observer, .. } = prepared;
        let plan = prepared.plan();
        let traces = request.flight.as_ref().map(|flight| Traces::open(work, plan, flight.series)).transpose()?;
        std::thread::sleep(SETTLE);
        let begin = Moment::now(machine);
        let started = SystemTime::now();
        let start = Instant::now();
        let mut watch = request.flight.as_ref().zip(traces.as_ref()).map(|(flight, traces)| {
            Watch::new(prepared, flight, traces, self.watched().buffer, begin, self.watched().ready_at.elapsed())
        });
        if watch.is_none() {
            self.sent_before = self.guests.iter().map(|guest| Some(guest.side.spools.written_bytes())).collect();
        }
        let mut workload = match request.workload.split_first() {
            Some((program, args)) => Some(affinity.released(|| Workload::start(program, args))?),
            None => None,
        };

        observer.tell(&announcement(request, &prepared.vm_names().join(" and ")));
        let mut stop = loop {
            match self.step(start.elapsed(), workload.as_mut(), watch.as_mut()) {
                Ok(None) => {}
                Ok(Some(stop)) => break stop,
                Err(error) => break Stop::Forced(format!("an error: {error:#}")),
            }
            let bytes = self.sides().map(|side| side.spools.written_bytes()).sum();
            let worst_ns = watch.as_ref().and_then(Watch::worst_ns);
            observer.progress(Progress { elapsed: start.elapsed(), bytes, worst_ns });
            std::thread::sleep(request.duration.map_or(STEP, |limit| limit.saturating_sub(start.elapsed()).min(STEP)));
        };
        let end = Moment::now(machine);
        let length = start.elapsed();
        observer.progress_ends();
        std::thread::sleep(SETTLE);
        for side in self.sides_mut() {
            side.recorder.stop();
        }
        drop(workload);

        let mut failures = Vec::from_iter(stop.failure(request, length));
        let host_error = self.finish_host()?;
        for guest in &mut self.guests {
            guest.finish(request.patience);
        }
        let mut totals = None;
        let mut tester_exit = None;
        if let Some(watch) = watch {
            let spools = self.spools_for(&watch);
            let watched = watch.finish(&spools, end, length);
            let (confirmed, failure) = stop.confirmed(watched.trip);
            stop = confirmed;
            failures.extend(failure.into_iter().chain(watched.failure.map(Failure::doubt)));
            totals = Some(watched.totals);
            tester_exit = watched.tester_exit;
        }

        let measured = plan.target.cpus.iter().filter_map(|cpu| self.host.spools.cpus.get(cpu));
        let raw = Raw {
            host_kept_from: measured.filter_map(Spool::freed_until).max(),
            host: self.host_trace(host_error, &mut failures)?,
            guests: self.guest_traces(),
            commands: self.sides().map(|side| side.words.clone()).collect(),
            span: begin.zip(end),
            started,
            length,
            stop,
            totals,
            tester_exit,

            failures,
        };
        Ok((
            raw,
            self.guests.into_iter().map(|guest| guest.side).chain([self.host]).map(|side| side.recorder).collect(),
        ))
    }

    fn sides(&self) -> impl Iterator<Item = &Side> {
        self.guests.iter().map(|guest| &guest.side).chain([&self.host])
    }

    fn sides_mut(&mut self) -> impl Iterator<Item = &mut Side> {
        self.guests.iter_mut().map(|guest| &mut guest.side).chain([&mut self.host])
    }

    /// The side whose ticks a flight recorder judges.
    fn watched(&self) -> &Side {
        self.guests.first().map_or(&self.host, |guest| &guest.side)
    }

    fn spools_for(&self, watch: &Watch<'_>) -> Vec<&Spools> {
        watch.traces().spools(&self.host.spools, self.guests.first().map(|guest| &guest.side.spools))
    }

    /// Looks after everything once, and says whether to stop.
    fn step(
        &mut self,
        elapsed: Duration,
        workload: Option<&mut Workload>,
        watch: Option<&mut Watch<'_>>,
    ) -> Result<Option<Stop>> {
        let Context { prepared: Prepared { request, plans, machine, .. }, signals, .. } = self.context;
        for side in self.sides_mut() {
            side.spools.refresh()?;
        }
        if self.host.recorder.check_alive().is_err() {
            return Ok(Some(Stop::Forced("the loss of the host's trace-cmd".into())));
        }
        self.check_agents(elapsed);

        // Ctrl-C reaches the command too, so its status is read first and the signal is believed.
        let status = workload.and_then(Workload::status);
        let signal = signals.first();
        if plans.iter().any(|plan| !machine.has_process(plan.target.vm.pid)) {
            return Ok(Some(Stop::Forced("the end of the VM".into())));
        }
        if let Some(status) = status
            && signal.is_none()
        {
            return Ok(Some(Stop::Command(status)));
        }
        if request.duration.is_some_and(|duration| elapsed >= duration) {
            return Ok(Some(Stop::Duration));
        }
        if let Some(signal) = signal {
            return Ok(Some(Stop::Signal(signal)));
        }
        let spooled = self.sides().map(|side| side.spools.kept_bytes()).sum();
        if self.disk.is_nearly_full(spooled, elapsed, self.context.prepared.observer.as_ref()) {
            return Ok(Some(Stop::Forced("a disk that is nearly full".into())));
        }

        let (Some(watch), Some(flight)) = (watch, &request.flight) else { return Ok(None) };
        if self.guests.iter().any(|guest| guest.error.is_some()) {
            return Ok(Some(Stop::Forced("the loss of the agent".into())));
        }
        if !watch.is_due() {
            return Ok(None);
        }
        if let Some(trip) = watch.look(&self.spools_for(watch))? {
            return Ok(Some(Stop::Tripped(trip)));
        }
        let share = |cpu| if plans[0].host_cpus.contains(&cpu) { flight.keep } else { flight.keep / OTHER_CPU_DIVISOR };
        self.host.spools.trim(share)?;
        for guest in &mut self.guests {
            guest.side.spools.trim(|_| flight.keep)?;
        }
        Ok(None)
    }

    fn check_agents(&mut self, elapsed: Duration) {
        let Prepared { plans, observer, .. } = self.context.prepared;
        let after = units::duration(elapsed.as_nanos() as i64);
        for (guest, sent_before) in self.guests.iter().zip(&mut self.sent_before) {
            if guest.error.is_none() && sent_before.is_some_and(|before| guest.side.spools.written_bytes() > before) {
                *sent_before = None;
                observer.tell(&format!(
                    "the agent has begun to send after {after}, which can delay the guest. \
                     To avoid that, record for a shorter time, or pass a --guest-buffer above {}",
                    size::show(guest.side.buffer)
                ));
            }
        }
        for (guest, plan) in self.guests.iter_mut().zip(plans) {
            if guest.notices_loss(elapsed) {
                let whose = if plans.len() > 1 { &plan.target.vm.name } else { "the guest" };
                observer.tell(&format!("lost {whose}'s agent; the host's data is kept"));
            }
        }
    }

    /// Gives why the host's trace-cmd wrote no file. Fails only if the user has abandoned the recording.
    fn finish_host(&mut self) -> Result<Option<Error>> {
        match self.host.finish(self.context.prepared.request.patience) {
            Ok(()) => Ok(None),
            Err(error) if self.context.signals.insisted() => Err(error),
            Err(error) => {
                self.host.recorder.flush_readers();
                Ok(Some(error))
            }
        }
    }

    fn host_trace(&self, error: Option<Error>, failures: &mut Vec<Failure>) -> Result<PathBuf> {
        let clock = self.context.prepared.plan().clock;
        let Some(error) = error else { return self.host.trace(clock) };
        let Some(rescued) = self.host.rescue(&self.context.work.join(HOST_HEADERS), clock)? else { return Err(error) };
        failures.push(Failure::error(format!("the host's trace may end early: {error:#}")));
        Ok(rescued)
    }

    /// One for each VM.
    fn guest_traces(&mut self) -> Vec<RawGuest> {
        let plans = &self.context.prepared.plans;
        let mut traces: Vec<_> =
            self.guests.iter_mut().zip(plans).map(|(guest, plan)| guest.take_trace(self.context, plan)).collect();
        traces.resize_with(plans.len(), RawGuest::default);
        traces
    }
}

/// Says that the recording of the VM `name` has begun, and what will end it.
fn announcement(request: &Request, name: &str) -> String {
    let ends = [
        request.duration.map(|duration| format!("after {}", units::duration(duration.as_nanos() as i64))),
        request.flight.as_ref().map(|flight| {
            let delay = flight.series.map_or("tick or stall", |series| series.facts().noun);
            format!("at a {delay} over {}", units::duration(flight.limit_ns))
        }),
        request.workload.first().map(|_| "when the command ends".into()),
    ];
    let ends: Vec<_> = ends.into_iter().flatten().collect();
    format!("recording {name}; it stops {}, or on Ctrl-C", ends.join(", "))
}
