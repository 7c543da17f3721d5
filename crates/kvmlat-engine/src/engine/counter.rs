//! Counts what a detector has found: into its series, its track, and the queue for bills.

use kvmlat_model::report::Series;
use kvmlat_model::rows::{LeftOut, Sink, TickRow};

use super::biller::{Biller, Booking};
use super::origin::Origin;
use super::output::tick_row;
use super::{recorder, tester_cycle};
use crate::bill;
use crate::calibrate::{Calibration, VmCalibration, candidacy};
use crate::decode::Name;
use crate::detect::{Delay, Detection, Gravity, Spinning};
use crate::ids::Pid;
use crate::options::Options;
use crate::stats::Spans;
use crate::totals::{Fate, SeriesTally, Track, VmTotals};
use crate::traced::Machines;

/// KVM fires a guest's timer up to this early, so a tick's first events can come before its deadline.
const TIMER_ADVANCE_NS: i64 = 5_000;

/// All that it takes to count one detection.
pub(super) struct Counter<'e> {
    pub origin: Origin,
    pub options: &'e Options,
    pub machines: &'e Machines,
    pub calibration: &'e Calibration,
    pub totals: &'e mut VmTotals,
    pub biller: &'e mut Biller,
    pub sink: &'e mut dyn Sink,
}

/// The totals that one delay goes into.
struct Account<'t> {
    tally: &'t mut SeriesTally,
    track: &'t mut Track,
    is_headline: bool,
}

impl Account<'_> {
    /// Counts a tick whose start or end the trace does not show.
    fn lose(self) {
        self.tally.unmeasurable += 1;
        self.track.lost += u64::from(self.track.span.is_some() || self.track.first_undated.is_some());
        self.track.interrupt();
    }
}

impl<'e> Counter<'e> {
    pub fn count(&mut self, detection: Detection) {
        let Origin { at, window, now, .. } = self.origin;
        let stalls_lead = self.vm().headline.series == Series::Stall;
        match detection {
            Detection::Delay(stall) if stall.series == Series::Stall => self.count_stall(stall, stalls_lead),
            Detection::Overdue(stall) if stall.series == Series::Stall && !stalls_lead => {}
            Detection::Halt { start, end } if window.contains(start) && self.is_selected(Series::Stall) => {
                self.count_halt(start, end);
            }
            Detection::Spinner { state, since } if since < window.until => {
                *self.totals.spinner_left.slot(at.cpu) = Some(if state == Spinning::Absent { since } else { i64::MAX });
            }
            Detection::Delay(delay) if delay.due < window.from => self.note_earlier(&delay),
            Detection::Delay(delay) if delay.due < window.until => self.count_delay(delay),
            Detection::Delay(delay) => self.note_later(&delay),
            Detection::Overdue(delay) if let Some(wait) = self.wait_in_window(&delay) => {
                self.account_of(&delay).track.overdue.add(wait);
            }
            Detection::Unexpired(delay) if let Some(wait) = self.wait_in_window(&delay) => {
                let account = self.account_of(&delay);
                account.tally.unmeasurable += 1;
                account.track.unexpired.add(wait);
                account.track.interrupt();
                self.sink.unmeasurable(&self.row(&delay, false));
            }
            Detection::Unmeasurable { series, pid } if window.contains(now) && self.is_selected(series) => {
                let tasks = self.machines.guests.get(at.vm).map(|guest| guest.kernel.tasks());
                let thread = pid.zip(tasks).map(|(pid, tasks)| (pid, tasks.name(pid)));
                self.account(series, thread, None).lose();
            }
            Detection::Undated { could_be_late_ns } if window.contains(now) => {
                let undated = self.totals.undated.slot(at.cpu);
                undated.count += 1;
                undated.could_be_late_ns = undated.could_be_late_ns.max(could_be_late_ns);
            }
            Detection::Exited(pid) if now < window.until => {
                self.end_thread(pid, Fate::Exited);
                let mut threads = Series::ALL.into_iter().flat_map(|series| &self.totals.of(series).threads.candidates);
                let was_periodic = threads.any(|thread| thread.pid == pid && thread.owed_period().is_some());
                self.sink.thread_exit(at.vm.0, pid.0, now, was_periodic);
            }
            Detection::StillWaiting { pid, since } if since < window.until => self.end_thread(pid, Fate::StillWaiting),
            _ => {}
        }
    }

    pub(super) fn vm(&self) -> &'e VmCalibration {
        &self.calibration.vms[self.origin.at.vm]
    }

    fn row(&self, delay: &Delay, is_headline: bool) -> TickRow<'e> {
        tick_row(self.origin.at, delay, is_headline, &self.machines.names)
    }

    fn end_thread(&mut self, pid: Pid, fate: Fate) {
        for series in Series::ALL {
            self.totals.of_mut(series).threads.ended(pid, fate);
        }
    }

    /// The part of an unfinished delay that the user has asked about, if there is any.
    fn wait_in_window(&self, delay: &Delay) -> Option<Spans> {
        let window = self.origin.window;
        let wait = Spans::of(delay.due.max(window.from), delay.end);
        (wait.count > 0 && delay.due < window.until && self.is_selected(delay.series)).then_some(wait)
    }

    /// A tick from before `--since` is in no figure. It shows that its thread owes ticks from then on.
    fn note_earlier(&mut self, tick: &Delay) {
        if self.is_selected(tick.series) && tick.thread.is_none_or(|thread| thread.is_dated) {
            let Origin { at, intact_since, window, .. } = self.origin;
            let Account { track, is_headline, .. } = self.account_of(tick);
            track.add_earlier(tick, at.cpu, intact_since, window.from);
            self.note_deadline(tick, is_headline);
        }
    }

    /// A tick from after `--until` is in no figure either. It shows that a deadline could have fallen in the last stalls.
    fn note_later(&mut self, tick: &Delay) {
        let is_known = tick.thread.is_none_or(|thread| self.totals.of(tick.series).threads.is_living(thread.pid));
        if is_known && self.is_selected(tick.series) {
            let is_headline = self.account_of(tick).is_headline;
            self.note_deadline(tick, is_headline);
        }
    }

    /// A stall that began before the window is as much in the way as one that began in it.
    #[inline]
    fn count_stall(&mut self, stall: Delay, is_headline: bool) {
        if self.origin.window.overlap(stall.due, stall.end) == 0 || !self.is_selected(Series::Stall) {
            return;
        }
        if is_headline { self.count_delay(stall) } else { self.count_stall_beside(stall) }
    }

    fn count_delay(&mut self, delay: Delay) {
        if !self.is_selected(delay.series) {
            if delay.thread.is_some() {
                self.account_of(&delay).track.pass_by(delay.end);
            }
            return;
        }
        let (origin, machines, calibration) = (self.origin, self.machines, self.calibration);
        let delay = self.without_gravity(delay);
        let delay = tester_cycle::extended_past_stall(delay, || origin.scene(delay, machines, calibration));
        if self.leave_out_recorders(&delay) {
            return;
        }
        if delay.thread.and_then(|thread| thread.work).is_some_and(|work| work.is_last) {
            return self.leave_out_last_cycle(&delay);
        }
        let threshold_ns = self.options.threshold();
        let stall_ns = tester_cycle::stall_in_cycle(&delay, || origin.scene(delay, machines, calibration));
        let account = self.account_of(&delay);
        let is_first = account.track.span.is_none();
        if delay.thread.is_none_or(|thread| thread.is_dated) {
            account.track.add(&delay, origin.at.cpu, origin.intact_since);
        } else {
            // Only a timer from before the trace may lack its deadline. What the trace shows of that tick can
            // still prove it late.
            if !is_first || account.track.first_undated.is_some() {
                return account.lose();
            }
            account.track.first_undated = Some((delay.due, delay.end));
            if delay.latency() + stall_ns <= threshold_ns {
                return;
            }
        }
        let is_headline = account.is_headline;
        if let Some(why) = weigh_stall(&delay, stall_ns, threshold_ns, account.track) {
            account.tally.unmeasurable += 1;
            return self.sink.left_out(&self.row(&delay, is_headline), why);
        }
        account.tally.add(&delay, threshold_ns);
        self.sink.tick(&self.row(&delay, is_headline));

        self.note_deadline(&delay, is_headline);

        let is_spike = delay.latency() > threshold_ns;
        let mut apart = None;
        if is_headline {
            if delay.series.facts().is_lateness {
                self.count_tick_events(&delay);
            }
            if let Ok(on_host) = origin.host_side(&delay, machines, calibration) {
                self.totals.by_host_cpu.add(on_host.vcpu.state().cpu, delay.latency(), is_spike);
            }
            self.totals.unwatched.measured(origin.at.cpu, is_first);
            if let Some(tail_ns) = self.vm().tail_ns {
                let number = self.totals.usual_or_tail(delay.latency(), tail_ns).tick(delay.latency(), is_spike);
                apart = Some((number, tail_ns));
            }
        } else if is_spike {
            let guest_now = machines.guests.get(origin.at.vm).map(|guest| guest.kernel.now());
            self.totals.unwatched.late(origin.at.cpu, &delay, guest_now);
        }
        // Where the headline cannot be merged with the host, the host's own account stands beside it.
        let is_hosts_account = delay.series == Series::Entry && !self.vm().is_merged;
        if is_headline || is_hosts_account {
            let in_series = self.totals.of_mut(delay.series).ledger.tick(delay.latency(), is_spike);
            if is_spike {
                self.biller.add(delay, origin, Booking::Ledgers { is_headline, in_series, apart });
                return;
            }
            if self.totals.of_mut(delay.series).ledger.remainders.wants(delay.latency()) {
                self.biller.add(delay, origin, Booking::Gain);
            }
        }
        if self.sink.wants_story(&self.row(&delay, is_headline)) {
            self.biller.add(delay, origin, Booking::Story);
        }
    }

    /// Whether the user's choice of CPUs, or else the recorder's, lets in this series here.
    #[inline]
    fn is_selected(&self, series: Series) -> bool {
        let cpu = self.origin.at.cpu;
        if series == Series::Stall && !self.vm().headline.has_stalls_of(cpu) {
            return false;
        }
        match (&self.machines.host, self.origin.vcpu) {
            (None, _) => self.options.selects(cpu),
            // A guest's timers are recorded on all its CPUs, and a tester's thread counts on any of them.
            (Some(_), _) if self.options.cpus.is_empty() => {
                series.facts().has_threads || !self.vm().unmeasured.contains(&cpu)
            }
            (Some(traced), Some(vcpu)) => {
                let vcpu = &traced.host.vcpus()[vcpu];
                vcpu.span().is_some() && self.options.selects(vcpu.state().cpu)
            }
            (Some(_), None) => self.vm().threads.is_empty(),
        }
    }

    #[inline]
    fn account_of(&mut self, delay: &Delay) -> Account<'_> {
        self.account(
            delay.series,
            delay.thread.map(|thread| (thread.pid, thread.name)),
            delay.thread.map(|thread| thread.prio),
        )
    }

    /// The account of a thread, which has run at `prio`, or else that of the vCPU.
    #[inline]
    fn account(&mut self, series: Series, thread: Option<(Pid, Name)>, prio: Option<i16>) -> Account<'_> {
        let headline = &self.vm().headline;
        let totals = self.totals.of_mut(series);
        let Some((pid, name)) = thread else {
            let track = totals.vcpus.tracks.slot(self.origin.at.cpu);
            return Account { tally: &mut totals.vcpus.tally, track, is_headline: headline.series == series };
        };
        let thread = totals.threads.thread(pid, name, || candidacy(name, &self.machines.names, self.options));
        if let Some(prio) = prio {
            thread.ran_at(prio);
        }
        let is_headline = headline.includes(series, thread);
        Account { tally: &mut thread.tally, track: &mut thread.track, is_headline }
    }

    /// Xenomai has one gravity for all threads in user space. So a thread whose timer started in
    /// the recording shows it for a tester whose timer did not.
    fn without_gravity(&mut self, mut tick: Delay) -> Delay {
        let names = &self.machines.names;
        if let Some(thread) = &mut tick.thread
            && thread.gravity != Gravity::None
            && !names.is_kernel_tester(thread.name)
        {
            match (thread.gravity, self.vm().gravity_ns) {
                (Gravity::Excluded { ahead_ns: Some(ns) }, _) => self.totals.gravities.add(ns),
                (Gravity::Included, Some(ns)) if names.tester(thread.name).is_some() => {
                    thread.gravity = Gravity::Excluded { ahead_ns: None };
                    thread.armed += ns;
                    tick.due = (tick.due + ns).min(tick.end);
                }
                _ => {}
            }
        }
        tick
    }

    /// If only the recorder has made `delay` late, the part of it that is not the recorder's.
    #[inline]
    pub(super) fn rest_beside_recorder(&mut self, delay: &Delay) -> Option<i64> {
        let (at, threshold_ns) = (self.origin.at, self.options.threshold());
        let guest = self.machines.guests.get(at.vm)?;
        if !recorder::is_late_in_transfer(delay, &guest.agent, threshold_ns) || !self.vm().is_merged {
            return None;
        }
        self.totals.first_late_in_transfer.get_or_insert(self.origin.now);
        let scene = self.origin.scene(*delay, self.machines, self.calibration);
        recorder::rest_beside_recorder(&scene, &guest.agent, at.cpu, threshold_ns, &self.machines.names)
    }

    /// Gives whether `delay` is the recorder's, and has been accounted for as that.
    #[inline]
    fn leave_out_recorders(&mut self, delay: &Delay) -> bool {
        let Some(rest_ns) = self.rest_beside_recorder(delay) else { return false };
        let Account { tally, track, is_headline } = self.account_of(delay);
        tally.unmeasurable += 1;
        track.pass_by(delay.end);
        // A budget below the threshold may be broken by the rest alone.
        track.could_reach_ns = track.could_reach_ns.max(rest_ns);
        if is_headline {
            self.totals.recorder_delays.add(delay.latency());
        }
        self.sink.left_out(&self.row(delay, is_headline), LeftOut::Recorder { rest_ns });
        true
    }

    /// No event shows where the work of a thread's last cycle ends, and that of its exit begins. The cycle can have
    /// taken as long as a usual one and all that it has lost.
    fn leave_out_last_cycle(&mut self, cycle: &Delay) {
        let mut pieces = Vec::new();
        bill::cut(&self.origin.scene(*cycle, self.machines, self.calibration), &mut pieces);
        let lost = pieces.iter().filter(|piece| piece.owner.name != Name::OWN_WORK);
        let lost_ns: i64 = lost.map(|piece| piece.end - piece.start).sum();
        let Account { tally, track, is_headline } = self.account_of(cycle);
        let could_reach_ns = cycle.latency().min(lost_ns + tally.values.percentile(0.5));
        tally.unmeasurable += 1;
        track.pass_by(cycle.end);
        track.could_reach_ns = track.could_reach_ns.max(could_reach_ns);
        self.sink.left_out(&self.row(cycle, is_headline), LeftOut::StallInCycle { could_reach_ns });
    }

    /// Counts the traced events of a headline tick, on each side whose clock is the tick's.
    fn count_tick_events(&mut self, tick: &Delay) {
        let at = self.origin.at;
        let on_host = match (&self.machines.host, self.origin.host_side(tick, self.machines, self.calibration)) {
            (Some(traced), Ok(on_host)) => {
                traced.trace.recent().count(on_host.vcpu.state().cpu, tick.due - TIMER_ADVANCE_NS, tick.end)
            }
            _ => Some(0),
        };
        let in_guest = match self.machines.guests.get(at.vm) {
            Some(guest) if !tick.series.is_hosts() => guest.trace.recent().count(at.cpu, tick.due, tick.end),
            _ => Some(0),
        };
        if let Some((on_host, in_guest)) = on_host.zip(in_guest) {
            self.totals.tick_events.add(on_host + in_guest);
        }
    }
}

/// Notes a stall in a tester's cycle, after which it may have read its clock. Gives a reason if the tick cannot count.
fn weigh_stall(tick: &Delay, stall_ns: i64, threshold_ns: i64, track: &mut Track) -> Option<LeftOut> {
    if stall_ns == 0 {
        return None;
    }
    let could_reach_ns = tick.latency() + stall_ns;
    // A spike is one either way.
    let is_spike = tick.latency() > threshold_ns;
    let is_in_doubt = !is_spike && could_reach_ns > threshold_ns;
    if is_in_doubt || (is_spike && stall_ns > tick.latency() / 4) {
        track.stalled.add(Spans::of(tick.due, tick.end + stall_ns));
    }
    track.could_reach_ns = track.could_reach_ns.max(could_reach_ns);
    let has_returned = tick.thread.and_then(|thread| thread.cycle).is_some_and(|cycle| cycle.has_returned);
    (is_in_doubt && !has_returned).then_some(LeftOut::StallInCycle { could_reach_ns })
}
