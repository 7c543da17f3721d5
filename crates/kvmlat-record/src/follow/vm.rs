//! One followed VM: its current stretch, the loss of its agent or its process, and its return.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use tracedat::LiveLane;

use super::listener::Listener;
use super::merge::{Merge, Turn};
use crate::host::clocks::{self, Moment};
use crate::live::traces::Traces;
use crate::plan::decisions::Plan;
use crate::plan::prepared::Prepared;
use crate::request::Flight;
use crate::run::guest::Guest;
use crate::run::session::SETTLE;
use crate::run::side::{Context, Side};
use crate::trace_cmd::claim::Claim;
use crate::trace_cmd::spool::Spools;

/// The pause between two attempts to trace a VM again.
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// After a loss, the host's pages get this long to catch up with the guest's last ones.
const CATCH_UP: Duration = Duration::from_secs(10);
/// A guest that has sent nothing for this long is asked whether it is still there.
const SILENCE: Duration = Duration::from_secs(30);
/// How often the guest's TSC offsets are read again. A reboot sets them anew.
const TSC_CHECK: Duration = Duration::from_secs(1);

/// What all VMs of a run share.
#[derive(Clone, Copy)]
pub struct Shared<'a> {
    pub context: Context<'a>,
    pub flight: &'a Flight,
    pub guest_buffer: u64,
    /// The frequency of the host's TSC, if that is the trace clock.
    pub tsc_khz: Option<u64>,
    /// When the run began.
    pub start: Instant,
}

/// A stretch that has begun.
struct Tracing {
    traces: Traces,
    begin: Option<Moment>,
    /// How long the run had lasted at `begin`.
    elapsed: Duration,
    /// How long the guest had been traced by then, or without one the host.
    traced_before: Duration,
    /// Absent until the first page has arrived.
    merge: Option<Merge>,
    /// The bytes that the guest has sent, and when it was last heard of.
    heard: (u64, Instant),
    tscs_read_at: Instant,
    lost_at: Option<Instant>,
}

pub struct Vm {
    index: usize,
    plan: Plan,
    guest: Option<Guest>,
    /// Absent while the VM cannot be traced.
    tracing: Option<Tracing>,
    retry_at: Instant,
    /// Why the latest attempt failed. The user hears each reason once.
    obstacle: String,
}

impl Vm {
    /// A VM whose `guest` has just been started.
    pub fn new(index: usize, plan: &Plan, guest: Option<Guest>) -> Self {
        Self { index, plan: plan.clone(), guest, tracing: None, retry_at: Instant::now(), obstacle: String::new() }
    }

    /// Begins a stretch at `begin`, which is `elapsed` into the run.
    pub fn begin(&mut self, context: Context<'_>, host: &Side, begin: Option<Moment>, elapsed: Duration) -> Result<()> {
        let traced_before = self.guest.as_ref().map_or(host, |guest| &guest.side).ready_at.elapsed();
        let traces = Traces::open(
            context.work,
            &self.plan,
            context.prepared.request.flight.as_ref().and_then(|flight| flight.series),
        )?;
        let now = Instant::now();
        self.tracing = Some(Tracing {
            traces,
            begin,
            elapsed,
            traced_before,
            merge: None,
            heard: (0, now),
            tscs_read_at: now,
            lost_at: None,
        });
        Ok(())
    }

    /// Looks after the VM once.
    pub fn step(
        &mut self,
        shared: Shared<'_>,
        claim: &mut Claim<'_>,
        host: &Side,
        listener: &mut dyn Listener,
    ) -> Result<Turn> {
        if self.tracing.is_none() {
            self.retry(shared, claim, host);
            return Ok(Turn::CaughtUp);
        }
        self.check(shared);
        if self.pump(shared, &host.spools, listener)? == Turn::Behind {
            return Ok(Turn::Behind);
        }
        let Some(Tracing { lost_at: Some(lost_at), traces, merge, .. }) = &self.tracing else {
            return Ok(Turn::CaughtUp);
        };
        let awaited = merge.as_ref().and_then(|merge| merge.feeder.awaited());
        if awaited.is_none_or(|lane| lane.stream == traces.watched()) || lost_at.elapsed() > CATCH_UP {
            self.abandon(shared.context.prepared, listener);
        }
        Ok(Turn::CaughtUp)
    }

    /// The bytes of the host's `cpu` that must not be freed yet.
    pub fn backlog(&self, cpu: u32) -> u64 {
        match &self.tracing {
            Some(Tracing { traces, merge, .. }) if traces.follows_host_cpu(cpu) => {
                merge.as_ref().map_or(u64::MAX, |merge| merge.feeder.backlog(LiveLane { stream: 0, cpu }))
            }
            _ => 0,
        }
    }

    /// Tells the guest's trace-cmd to stop.
    pub fn stop(&mut self) {
        if let Some(guest) = &mut self.guest {
            guest.side.recorder.stop();
        }
    }

    /// Hands over the rest of a run that ended at `end`, after `length`. The host's pages have all arrived.
    pub fn finish(
        &mut self,
        shared: Shared<'_>,
        host: &Spools,
        (end, length): (Option<Moment>, Duration),
        listener: &mut dyn Listener,
    ) -> Result<()> {
        let prepared = shared.context.prepared;
        if let Some(guest) = &mut self.guest {
            guest.side.spools.refresh()?;
            guest.finish(prepared.request.patience);
        }
        self.open_merge(shared, host, listener)?;
        let Some(Tracing { traces, merge: Some(merge), elapsed, lost_at, .. }) = &mut self.tracing else {
            return Ok(());
        };
        let spools = traces.spools(host, self.guest.as_ref().map(|guest| &guest.side.spools));
        // A second signal gives up what is left.
        let drain = |merge: &mut Merge, listener: &mut dyn Listener| -> Result<bool> {
            while merge.pump(&spools, listener)? == Turn::Behind {
                listener.progress(length);
                if shared.context.signals.insisted() {
                    return Ok(false);
                }
            }
            Ok(true)
        };
        // Whatever had arrived while the run lasted belongs to it.
        drain(merge, listener)?;
        let by_length = merge.since_ns + length.saturating_sub(*elapsed).as_nanos() as i64;
        let until_ns = traces.instant(&merge.timebase, end).unwrap_or(by_length).max(merge.feeder.watermark());
        listener.limit(self.index, until_ns);
        let is_lost = lost_at.is_some() || self.guest.as_ref().is_some_and(|guest| guest.error.is_some());
        merge.feeder.look(&spools, !is_lost);
        let is_lost = !drain(merge, listener)? || is_lost;
        if is_lost {
            listener.limit(self.index, merge.feeder.watermark().min(until_ns));
        }
        listener.end(self.index, !is_lost);
        Ok(())
    }

    /// Notes the loss of the VM, its agent or its clock.
    fn check(&mut self, shared: Shared<'_>) {
        let Prepared { machine, observer, .. } = shared.context.prepared;
        let Some(tracing) = self.tracing.as_mut().filter(|tracing| tracing.lost_at.is_none()) else { return };
        let vm = &self.plan.target.vm;
        let mut loss = None;
        if let Some((guest, agent)) = self.guest.as_mut().zip(self.plan.agent) {
            let sent = guest.side.spools.written_bytes();
            let is_silent = sent == tracing.heard.0 && tracing.heard.1.elapsed() > SILENCE;
            if sent > tracing.heard.0 || is_silent {
                tracing.heard = (sent, Instant::now());
            }
            if guest.notices_loss(shared.start.elapsed()) {
                loss = Some("its agent went away");
            } else if is_silent && machine.is_live() && agent.is_hung() {
                loss = Some("it does not answer");
            } else if self.plan.clock == clocks::TSC && tracing.tscs_read_at.elapsed() > TSC_CHECK {
                tracing.tscs_read_at = Instant::now();
                let tscs = clocks::read_tscs(machine, vm);
                if !tscs.is_empty() && tscs != self.plan.tscs {
                    loss = Some("its TSC was set, as at a reboot");
                }
            }
        }
        if !machine.has_process(vm.pid) {
            loss = Some("it has ended");
        }
        if let Some(loss) = loss {
            tracing.lost_at = Some(Instant::now());
            observer.tell(&format!("lost {}: {loss}. It is not watched until it is back", vm.name));
        }
    }

    fn open_merge(&mut self, shared: Shared<'_>, host: &Spools, listener: &mut dyn Listener) -> Result<()> {
        let Some(Tracing { traces, merge: merge @ None, begin, elapsed, traced_before, .. }) = &mut self.tracing else {
            return Ok(());
        };
        let spools = traces.spools(host, self.guest.as_ref().map(|guest| &guest.side.spools));
        if let Some(start) = traces.start(&spools, shared.tsc_khz, *begin, *traced_before)? {
            let (opened, stretch) = Merge::new(self.index, traces, start, *elapsed, shared.flight, &spools);
            *merge = Some(opened);
            listener.begin(self.index, stretch);
        }
        Ok(())
    }

    fn pump(&mut self, shared: Shared<'_>, host: &Spools, listener: &mut dyn Listener) -> Result<Turn> {
        if let Some(guest) = &mut self.guest {
            guest.side.spools.refresh()?;
        }
        self.open_merge(shared, host, listener)?;
        let Some(Tracing { traces, merge: Some(merge), .. }) = &mut self.tracing else { return Ok(Turn::CaughtUp) };
        let spools = traces.spools(host, self.guest.as_ref().map(|guest| &guest.side.spools));
        merge.feeder.look(&spools, false);
        let turn = merge.pump(&spools, listener)?;
        if let Some(guest) = &mut self.guest {
            let stream = traces.watched();
            guest.side.spools.trim(|cpu| kept_for(merge.feeder.backlog(LiveLane { stream, cpu }), shared.flight))?;
        }
        Ok(turn)
    }

    /// Ends a stretch where its events do.
    fn abandon(&mut self, prepared: &Prepared, listener: &mut dyn Listener) {
        if let Some(Tracing { merge: Some(merge), .. }) = self.tracing.take() {
            listener.limit(self.index, merge.feeder.watermark());
            listener.end(self.index, false);
        }
        if let Some(mut guest) = self.guest.take() {
            guest.error.get_or_insert_with(|| anyhow!("the guest is lost"));
            guest.finish(prepared.request.patience);
        }
        self.obstacle.clear();
    }

    fn retry(&mut self, shared: Shared<'_>, claim: &mut Claim<'_>, host: &Side) {
        if Instant::now() < self.retry_at {
            return;
        }
        let news = match self.resume(shared, claim, host) {
            Ok(()) => format!("watching {} again", self.plan.target.vm.name),
            Err(error) => {
                self.guest = None;
                format!("waiting for {}: {error:#}", self.plan.target.vm.name)
            }
        };
        if news != self.obstacle {
            shared.context.prepared.observer.tell(&news);
        }
        self.obstacle = news;
        self.retry_at = Instant::now() + RETRY_PAUSE;
    }

    fn resume(&mut self, shared: Shared<'_>, claim: &mut Claim<'_>, host: &Side) -> Result<()> {
        let Prepared { machine, request, .. } = shared.context.prepared;
        self.plan = self.plan.renewed(machine, request)?;
        if let Some(agent) = self.plan.agent
            && machine.is_live()
        {
            ensure!(
                agent.probe().is_ok_and(|is_free| is_free),
                "no agent is free there; start `trace-cmd agent` in it"
            );
        }
        self.guest = Guest::start(shared.context, claim, &self.plan, shared.guest_buffer)?;
        std::thread::sleep(SETTLE);
        self.begin(shared.context, host, Moment::now(machine), shared.start.elapsed())
    }
}

/// The bytes to keep of a spool with this backlog. A page that is only partly there must stay too.
pub fn kept_for(backlog: u64, flight: &Flight) -> u64 {
    backlog.saturating_add(crate::trace_cmd::spool::GRAIN).min(flight.keep)
}
