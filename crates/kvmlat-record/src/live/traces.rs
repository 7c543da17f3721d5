//! The traces that are followed while they run: their headers, their CPUs, and their common clock.
//!
//! The *watched* trace is the one whose ticks count: the guest's if there is an agent, else the host's. Beside a
//! guest, the host's is followed too if the two clocks are exact, since only it shows which delays are the agent's.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use kvmlat_model::report::Series;
use kvmlat_model::rows::TickRow;
use tracedat::{Clock, LiveLane, TimeSample, TimeShift, TraceFile, Unit};

use crate::host::clocks::{self, Moment, VcpuTsc};
use crate::plan::decisions::Plan;
use crate::plan::target::Target;
use crate::trace_cmd::command::HOST_HEADERS;
use crate::trace_cmd::spool::Spools;

/// What is wrong with a run whose headline turns out to be `device`, although the user has not chosen that series.
pub const UNFOLLOWED_SENDERS: &str = "a device wakes that task, and the CPUs that raise its interrupt were not \
                                      watched. Start again with --series device";

/// The headers of the traces, which are at least one. The host's is the first stream, and the watched one the last.
pub struct Traces {
    pub host: Option<Arc<TraceFile>>,
    pub guest: Option<Arc<TraceFile>>,
    pub target: Target,
    /// The series that the user has chosen.
    series: Option<Series>,
    /// Each vCPU's TSC, if both traces are followed.
    tscs: Vec<VcpuTsc>,
}

impl Traces {
    /// Opens the headers in the working directory `work`.
    pub fn open(work: &Path, plan: &Plan, series: Option<Series>) -> Result<Self> {
        let has_guest = plan.agent.is_some();
        // A measured clock offset is known only when the recording is over.
        let has_host = !has_guest || plan.clock == clocks::TSC;
        if let Some(series) = series
            && series.is_hosts()
            && !has_host
        {
            bail!(
                "--series {} needs the host's events, which without a TSC do not line up yet; add --host-only",
                series.as_str()
            );
        }
        let host = has_host.then(|| TraceFile::open(&work.join(HOST_HEADERS))).transpose()?;
        let mut guest = has_guest.then(|| TraceFile::open(&work.join(plan.guest_headers()))).transpose()?;
        let mut tscs = Vec::new();
        if let (Some(host), Some(guest)) = (&host, &mut guest) {
            tscs.clone_from(&plan.tscs);
            guest.meta_mut().tsc2nsec = host.meta().tsc2nsec;
            guest.meta_mut().time_shift = Some(time_shift(&tscs, host.meta().trace_id.unwrap_or(1)));
        }
        Ok(Self { host: host.map(Arc::new), guest: guest.map(Arc::new), target: plan.target.clone(), series, tscs })
    }

    /// The headers, in the order of their streams.
    pub fn files(&self) -> impl Iterator<Item = &TraceFile> {
        self.host.iter().chain(&self.guest).map(Arc::as_ref)
    }

    /// The index of the watched stream.
    pub fn watched(&self) -> usize {
        self.files().count() - 1
    }

    /// The spools of each stream, out of those of the two trace-cmds.
    pub fn spools<'s>(&self, host: &'s Spools, guest: Option<&'s Spools>) -> Vec<&'s Spools> {
        self.host.as_ref().map(|_| host).into_iter().chain(guest).collect()
    }

    /// The CPUs to follow: the measured ones of the host, and all of the guest. A thread's timer can expire on any.
    pub fn lanes(&self, spools: &[&Spools]) -> Vec<LiveLane> {
        let mut lanes = Vec::new();
        if self.host.is_some() {
            let cpus =
                self.target.cpus.iter().chain(spools[0].cpus.keys().filter(|cpu| !self.target.cpus.contains(cpu)));
            lanes.extend(cpus.filter(|&&cpu| self.follows_host_cpu(cpu)).map(|&cpu| LiveLane { stream: 0, cpu }));
        }
        if self.guest.is_some() {
            let stream = self.watched();
            let measured = self.target.vcpus.iter().map(|vcpu| vcpu.index);
            lanes.extend(spools[stream].cpus.keys().copied().chain(measured).map(|cpu| LiveLane { stream, cpu }));
        }
        lanes
    }

    /// Whether the events of this host CPU are read. A device's interrupt is raised on whichever CPU its thread or its
    /// handler runs, so that series needs them all.
    pub fn follows_host_cpu(&self, cpu: u32) -> bool {
        self.host.is_some() && (self.target.cpus.contains(&cpu) || self.series == Some(Series::Device))
    }

    /// Whether this is a host CPU that is followed only for the interrupts that it raises.
    pub fn is_of_senders(&self, lane: LiveLane) -> bool {
        self.host.is_some() && lane.stream == 0 && !self.target.cpus.contains(&lane.cpu)
    }

    /// Whether the ticks on this CPU of the watched trace count.
    pub fn measures(&self, cpu: u32) -> bool {
        let vcpus = &self.target.vcpus;
        self.guest.is_none() || vcpus.is_empty() || vcpus.iter().any(|vcpu| vcpu.index == cpu)
    }

    /// Whether a delay of this sort is counted or can stop the recording.
    pub fn is_of_interest(&self, tick: &TickRow<'_>) -> bool {
        match (self.series, tick.series) {
            (Some(chosen), series) => series == chosen,
            // Beside a guest's own ticks, the host's view of them is not counted.
            (None, Series::Entry) => self.guest.is_none(),
            (None, Series::Stall) => true,
            (None, series) => series.facts().has_deadlines || tick.task.is_some(),
        }
    }

    /// Whether the delays that count are measured in this stream.
    pub fn measures_in(&self, stream: usize) -> bool {
        stream == self.watched() || self.series.is_some_and(Series::is_hosts)
    }

    /// The CPU of the watched trace under which a tick of the engine's counts, or `None` if it is not measured.
    pub fn cpu_of(&self, tick: &TickRow<'_>) -> Option<u32> {
        if self.guest.is_some() {
            return (tick.vm == 0 && self.measures(tick.vcpu)).then_some(tick.vcpu);
        }
        let Target { vcpus, cpus, .. } = &self.target;
        if vcpus.is_empty() {
            return cpus.first().copied();
        }
        let vcpu = vcpus.iter().find(|vcpu| tick.vm == 0 && vcpu.index == tick.vcpu)?;
        // A vCPU that moves is always filed under the same CPU.
        vcpu.allowed_cpus.first().or(cpus.first()).copied()
    }

    /// The common clock and the start of the span on it, once the watched side has sent a page.
    ///
    /// The span began at `begin`, when that side had been traced for `traced_before`. Its pages must not have been freed.
    pub fn start(
        &self,
        spools: &[&Spools],
        tsc_khz: Option<u64>,
        begin: Option<Moment>,
        traced_before: Duration,
    ) -> Result<Option<(Timebase, i64)>> {
        let watched = self.watched();
        let first_page = |lane: LiveLane| Some((lane, spools[watched].cpus.get(&lane.cpu)?.time_at(0)?));
        let lanes = self.lanes(spools).into_iter().filter(|lane| lane.stream == watched);
        let first_pages: Vec<_> = lanes.filter_map(first_page).collect();
        if first_pages.is_empty() {
            return Ok(None);
        }
        let timebase = self.timebase(tsc_khz)?;
        let since_ns = self.instant(&timebase, begin).unwrap_or_else(|| {
            let first_ns = first_pages.iter().map(|&(lane, raw)| timebase.to_ns(lane, raw)).min();
            first_ns.unwrap_or(0) + traced_before.as_nanos() as i64
        });
        Ok(Some((timebase, since_ns)))
    }

    /// A reading of the host's clock on the common clock, if the host is followed.
    pub fn instant(&self, timebase: &Timebase, moment: Option<Moment>) -> Option<i64> {
        self.host.as_ref()?;
        Some(timebase.to_ns(LiveLane { stream: 0, cpu: 0 }, moment?.raw))
    }

    /// The common clock, where the host's TSC has this frequency.
    fn timebase(&self, tsc_khz: Option<u64>) -> Result<Timebase> {
        let clocks: Vec<_> = self.files().map(|file| file.clock().with_tsc_khz(tsc_khz.unwrap_or(0))).collect();
        if clocks.iter().any(|clock| clock.unit() != Unit::Nanoseconds) {
            bail!("the trace clock's frequency cannot be measured");
        }
        Ok(Timebase { clocks, tscs: self.tscs.clone() })
    }
}

/// What turns each vCPU's cycles into the host's, for as long as the recording may last.
fn time_shift(tscs: &[VcpuTsc], peer_id: u64) -> TimeShift {
    let sample = |tsc: &VcpuTsc| TimeSample {
        time: 0,
        offset: tsc.offset.wrapping_neg(),
        scaling: tsc.ratio,
        fraction: tsc.fraction.into(),
    };
    let cpus = tscs.iter().map(|tsc| vec![sample(tsc)]).collect();
    TimeShift { peer_id, interpolated: false, cpus, shared: false }
}

/// Converts between the raw times of each stream and nanoseconds on the first one's clock.
#[derive(Clone)]
pub struct Timebase {
    clocks: Vec<Clock>,
    tscs: Vec<VcpuTsc>,
}

impl Timebase {
    /// The frequency of the host's TSC, if the traces count cycles.
    pub fn tsc_khz(&self) -> Option<u64> {
        self.clocks[0].tsc_khz()
    }

    pub fn clocks(&self) -> &[Clock] {
        &self.clocks
    }

    pub fn to_ns(&self, lane: LiveLane, raw: u64) -> i64 {
        self.clocks[lane.stream].convert(lane.cpu, raw)
    }

    pub fn to_raw(&self, lane: LiveLane, ns: i64) -> u64 {
        // The first stream's clock only multiplies, so one far point gives its inverse.
        const FAR: u64 = 1 << 56;
        let far_ns = self.clocks[0].convert(0, FAR).max(1);
        let raw = (i128::from(ns.max(0)) * i128::from(FAR) / i128::from(far_ns)) as u64;
        match self.tscs.get(lane.cpu as usize) {
            Some(tsc) if lane.stream > 0 => tsc.guest_cycles(raw).max(0) as u64,
            _ => raw,
        }
    }
}
