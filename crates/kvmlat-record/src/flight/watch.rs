//! Looks at the spools once a second, and decides whether the recording must stop.

use std::time::{Duration, Instant};

use anyhow::Result;
use kvmlat_model::report::Series;
use kvmlat_model::totals::Totals;
use kvmlat_units as units;
use tracedat::LiveLane;

use super::judge::Judge;
use super::pulse::Pulse;
use crate::host::clocks::{self, Moment};
use crate::live::driver::Driver;
use crate::live::traces::{Timebase, Traces, UNFOLLOWED_SENDERS};
use crate::plan::prepared::Prepared;
use crate::request::Flight;
use crate::trace_cmd::spool::Spools;

const PAUSE: Duration = Duration::from_secs(1);
/// After this long with no tick to judge, the user should know.
const SILENCE: Duration = Duration::from_secs(60);

/// What ended a flight recording.
#[derive(Debug, Clone)]
pub struct Trip {
    /// Its CPU in the watched trace.
    pub cpu: u32,
    /// When it began, on that trace's raw clock.
    pub raw: u64,
    /// What it was.
    pub kind: TripKind,
}

/// The two ways in which a stall shows.
#[derive(Debug, Clone)]
pub enum TripKind {
    /// A delay of this series took this many nanoseconds.
    Late(Series, i64),
    /// The ticks of this thread or vCPU ceased, and the late one never came.
    Ceased(String),
}

/// What the watch has seen of a whole run.
pub struct Watched {
    /// The first late tick, or else ticks that ceased.
    pub trip: Option<Trip>,
    /// If the tester exited before the run ended: its CPU, and that time on the watched trace's raw clock.
    pub tester_exit: Option<(u32, u64)>,
    /// Every tick.
    pub totals: Vec<Totals>,
    /// Why some ticks may be missing from those.
    pub failure: Option<String>,
}

/// Watches a running recording. Its methods take the spools of each of the [`Traces`].
pub struct Watch<'a> {
    prepared: &'a Prepared,
    flight: &'a Flight,
    traces: &'a Traces,
    /// The start of the span on the host.
    begin: Option<Moment>,
    /// How long the watched side had been traced by then.
    traced_before: Duration,
    /// Absent until the watched side's first page has arrived.
    following: Option<Following<'a>>,
    judge: Judge,
    next_look: Instant,
    complain_at: Option<Instant>,
}

/// What the watch has once pages are arriving.
struct Following<'a> {
    driver: Driver<'a>,
    timebase: Timebase,
    /// The start of the span.
    since_ns: i64,
}

impl<'a> Watch<'a> {
    /// The watched side has ring buffers of `buffer` bytes.
    pub fn new(
        prepared: &'a Prepared,
        flight: &'a Flight,
        traces: &'a Traces,
        buffer: u64,
        begin: Option<Moment>,
        traced_before: Duration,
    ) -> Self {
        Self {
            prepared,
            flight,
            traces,
            begin,
            traced_before,
            following: None,
            judge: Judge::new(flight, buffer),
            next_look: Instant::now() + PAUSE,
            complain_at: Some(Instant::now() + SILENCE),
        }
    }

    /// The traces that it follows.
    pub fn traces(&self) -> &Traces {
        self.traces
    }

    /// The highest latency so far.
    pub fn worst_ns(&self) -> Option<i64> {
        self.judge.worst_ns()
    }

    /// Whether it is time to look again.
    pub fn is_due(&self) -> bool {
        Instant::now() >= self.next_look
    }

    /// Looks at what has arrived.
    pub fn look(&mut self, spools: &[&Spools]) -> Result<Option<Trip>> {
        if self.following.is_none() {
            self.following = self.follow(spools, Moment::now(&self.prepared.machine))?;
        }
        self.analyse(spools, None)?;
        self.complain_of_silence();
        self.next_look = Instant::now() + PAUSE;
        Ok(self.late().or_else(|| self.ceased(spools)))
    }

    /// Looks at the rest of a span that ended at `end`, after `length`. All pages that ever will have arrived.
    pub fn finish(mut self, spools: &[&Spools], end: Option<Moment>, length: Duration) -> Watched {
        let (ceased, error) = match self.look_last(spools, end, length) {
            Ok(ceased) => (ceased, None),
            Err(error) => (None, Some(format!("its last ticks went unchecked: {error:#}"))),
        };
        let unchecked_ns = self.judge.count.unchecked_ns();
        let unchecked = (unchecked_ns > 0).then(|| {
            format!(
                "{} of the run went unchecked, since events were lost, came too fast to analyse, or came too late. \
                 Try --events minimal, larger buffers or a larger --keep",
                units::duration(unchecked_ns)
            )
        });
        let unfollowed = self.judge.lacks_device_senders.then(|| UNFOLLOWED_SENDERS.into());
        Watched {
            trip: self.late().or(ceased),
            tester_exit: self.judge.pulses.all_exited().and_then(|(cpu, ns)| Some((cpu, self.to_raw(cpu, ns)?))),
            failure: error.or(unchecked).or(unfollowed),
            totals: self.judge.count.into_totals(),
        }
    }

    /// Gives the stall that the run ends in, if there is one.
    fn look_last(&mut self, spools: &[&Spools], end: Option<Moment>, length: Duration) -> Result<Option<Trip>> {
        if self.following.is_none() {
            self.following = self.follow(spools, end)?;
        }
        let Some(Following { driver, timebase, since_ns }) = &self.following else { return Ok(None) };
        let end_ns = self.traces.instant(timebase, end).unwrap_or(since_ns + length.as_nanos() as i64);
        // Whatever had been read while the span lasted belongs to it.
        let until_ns = end_ns.max(driver.latest_ns().unwrap_or(i64::MIN));
        self.analyse(spools, Some(until_ns))?;
        // A stall that the run ends in is in the kept history, unless it began too long before.
        let shortest_ns = self.flight.limit_ns.max(self.flight.history_ns / 2);
        Ok(self.judge.pulses.ceased_before(until_ns, shortest_ns).and_then(|pulse| self.trip_at(pulse)))
    }

    /// Starts the driver, if the watched side has sent a page by `now`. Those pages have not been freed yet.
    fn follow(&self, spools: &[&Spools], now: Option<Moment>) -> Result<Option<Following<'a>>> {
        let tsc_khz = match (self.begin, now) {
            (Some(begin), Some(now)) if self.prepared.plan().clock == clocks::TSC => now.khz_since(begin),
            _ => None,
        };
        let Some((timebase, since_ns)) = self.traces.start(spools, tsc_khz, self.begin, self.traced_before)? else {
            return Ok(None);
        };
        let driver = Driver::new(self.traces, timebase.clone(), self.flight, spools);
        Ok(Some(Following { driver, timebase, since_ns }))
    }

    /// Has all that has arrived analysed and judged. `until_ns` is the end of the span, once the recording is over.
    fn analyse(&mut self, spools: &[&Spools], until_ns: Option<i64>) -> Result<()> {
        let Some(Following { driver, since_ns, .. }) = &mut self.following else { return Ok(()) };
        let span = *since_ns..until_ns.unwrap_or(i64::MAX);
        let was_all_checked = self.judge.count.unchecked_ns() == 0;
        let had_all_senders = !self.judge.lacks_device_senders;
        driver.look(spools, until_ns.is_some());
        while let Some(observations) = driver.next_round(spools, self.judge.pulses.earliest_ns())? {
            self.judge.take(observations, &span);
        }
        if had_all_senders && self.judge.lacks_device_senders {
            self.prepared.observer.tell(UNFOLLOWED_SENDERS);
        }
        if was_all_checked && self.judge.count.unchecked_ns() > 0 {
            let warning = "events were lost, came too fast or came too late, so part of this run goes unchecked";
            self.prepared.observer.tell(warning);
        }
        Ok(())
    }

    fn complain_of_silence(&mut self) {
        let has_unread_events = self.following.as_ref().is_some_and(|following| following.driver.has_not_begun());
        if self.worst_ns().is_some() || has_unread_events || self.complain_at.is_none_or(|at| Instant::now() < at) {
            return;
        }
        self.complain_at = None;
        self.prepared.observer.tell(
            "no tick has been seen yet, so nothing can stop this recording. Is the guest's timer running, and are --task and --series right?",
        );
    }

    fn late(&self) -> Option<Trip> {
        let tick = self.judge.first_late()?;
        Some(Trip {
            cpu: tick.cpu,
            raw: self.to_raw(tick.cpu, tick.due_ns)?,
            kind: TripKind::Late(tick.series, tick.latency_ns),
        })
    }

    /// A guest that hangs logs nothing, so only the absence of its ticks shows it.
    fn ceased(&mut self, spools: &[&Spools]) -> Option<Trip> {
        let Following { driver, timebase, .. } = self.following.as_ref()?;
        let stream = self.traces.watched();
        let freed_until_ns = |cpu| {
            let raw = spools[stream].cpus.get(&cpu)?.freed_until()?;
            Some(timebase.to_ns(LiveLane { stream, cpu }, raw))
        };
        if let Some(pulse) = self.judge.pulses.outrun(freed_until_ns) {
            return self.trip_at(&pulse);
        }
        let pulse = self.judge.pulses.overdue(|cpu| driver.held_up_at_ns(cpu))?;
        // Timer interrupts also cease when a guest has nothing to do.
        if pulse.series.facts().has_threads || self.is_guest_hung() { self.trip_at(&pulse) } else { None }
    }

    fn is_guest_hung(&self) -> bool {
        let Some(agent) = self.prepared.plan().agent else { return false };
        self.prepared.machine.is_live() && agent.is_hung()
    }

    fn trip_at(&self, pulse: &Pulse) -> Option<Trip> {
        let raw = self.to_raw(pulse.cpu, pulse.last_ns)?;
        Some(Trip { cpu: pulse.cpu, raw, kind: TripKind::Ceased(pulse.name.clone()) })
    }

    /// The raw time of the watched trace's `cpu`.
    fn to_raw(&self, cpu: u32, ns: i64) -> Option<u64> {
        Some(self.following.as_ref()?.timebase.to_raw(LiveLane { stream: self.traces.watched(), cpu }, ns))
    }
}
