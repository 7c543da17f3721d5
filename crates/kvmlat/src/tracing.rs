//! The flags of the commands that trace running VMs: which VMs, how much, and with what.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use kvmlat_host::parse_cpu_list;
use kvmlat_model::events::EventSet;
use kvmlat_model::report::Series;
use kvmlat_record::{Address, Outcome, Prepared, Request, parse_pattern, size};

use crate::terminal;

/// What to trace.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = None)]
pub struct TracingArgs {
    /// The VM, by QEMU's -name or libvirt's domain name; may be repeated [default: the only one, or all with --host-only]
    #[arg(long, value_name = "NAME")]
    guest: Vec<String>,
    /// The VM, by the process id of its VMM
    #[arg(long, conflicts_with = "guest")]
    pid: Option<i32>,
    /// The host CPUs of the vCPUs to measure, such as 4 or 2,4-7 [default: those of every vCPU]
    #[arg(long, value_name = "LIST", value_parser = parse_cpu_list)]
    cpu: Option<std::vec::Vec<u32>>,
    /// The agent's vsock address [default: the VM's CID, port 823]
    #[arg(long, value_name = "CID[:PORT]")]
    agent: Option<Address>,
    /// Record only the host, for a guest that has no agent
    #[arg(long, conflicts_with_all = ["agent", "guest_event", "guest_buffer", "task"])]
    host_only: bool,

    /// How much to record
    #[arg(long, value_enum, value_name = "SET", default_value_t, help_heading = "What to record")]
    events: Events,
    /// Add the kernel stack of each task that holds a measured CPU, queues work for it or sends it an IPI
    #[arg(long, help_heading = "What to record")]
    stacks: bool,
    /// A further event on the host, such as power:cpu_frequency or 'tlb:*'; may be repeated
    #[arg(short, long, value_name = "NAME", value_parser = parse_pattern, help_heading = "What to record")]
    event: Vec<String>,
    /// A further event in the guest; may be repeated
    #[arg(long, value_name = "NAME", value_parser = parse_pattern, help_heading = "What to record")]
    guest_event: Vec<String>,
    /// The ring buffer of each host CPU, such as 32M [default: sized for the duration]
    #[arg(long, value_name = "SIZE", value_parser = size::parse, help_heading = "What to record")]
    buffer: Option<u64>,
    /// The ring buffer of each guest CPU [default: sized for the duration]
    #[arg(long, value_name = "SIZE", value_parser = size::parse, help_heading = "What to record")]
    guest_buffer: Option<u64>,

    /// How long trace-cmd may take to start or to stop
    #[arg(long, value_name = "TIME", value_parser = positive, default_value = "60s", help_heading = "Tools")]
    timeout: i64,
    /// The trace-cmd to run [default: the one on PATH]
    #[arg(long, value_name = "PROGRAM", help_heading = "Tools")]
    trace_cmd: Option<PathBuf>,
    /// For testing: take /proc, /sys and /run from under DIR, and contact no agent
    #[arg(long, value_name = "DIR", requires = "trace_cmd", help_heading = "Tools")]
    root: Option<PathBuf>,
}

/// The values of `--events`.
#[derive(Debug, Clone, Copy, Default, clap::ValueEnum)]
enum Events {
    /// The events that are needed to find a cause, on the measured CPUs only
    Minimal,
    /// Also wake-ups, devices, addresses, and the senders on other CPUs
    #[default]
    Standard,
    /// Every step of a tick on every CPU, with all of KVM's events
    Full,
}

impl From<Events> for EventSet {
    fn from(events: Events) -> Self {
        match events {
            Events::Minimal => Self::Minimal,
            Events::Standard => Self::Standard,
            Events::Full => Self::Full,
        }
    }
}

/// Parses a time that is more than zero.
pub fn positive(text: &str) -> Result<i64, String> {
    kvmlat_units::parse_duration(text)
        .and_then(|ns| if ns > 0 { Ok(ns) } else { Err("it must be more than zero".into()) })
}

impl TracingArgs {
    /// The request to trace into `dir`, with no end.
    pub fn request(self, dir: PathBuf) -> Request {
        Request {
            guests: self.guest,
            pid: self.pid,
            cpus: self.cpu.unwrap_or_default(),
            agent: self.agent,
            host_only: self.host_only,
            event_set: self.events.into(),
            measures_devices: false,
            stacks: self.stacks,
            host_events: self.event,
            guest_events: self.guest_event,
            buffer: self.buffer,
            guest_buffer: self.guest_buffer,
            duration: None,
            workload: Vec::new(),
            flight: None,
            is_followed: false,
            dir,
            patience: time(self.timeout),
            trace_cmd: self.trace_cmd.unwrap_or_else(|| "trace-cmd".into()),
            root: self.root,
        }
    }

    /// Fails on a series that the trace cannot have, before a night is spent on it.
    pub fn check_series(&self, series: Option<Series>, task: Option<&str>) -> Result<()> {
        match series {
            Some(series) if self.host_only && !series.is_hosts() => {
                bail!("--series {} is measured in the guest; leave out --host-only", series.as_str())
            }
            Some(series @ (Series::Irq | Series::Entry)) if task.is_some() => {
                bail!("--series {} has no tasks; leave out --task", series.as_str())
            }
            _ => Ok(()),
        }
    }

    /// The names of the VMs that were asked for.
    pub fn guests(&self) -> &[String] {
        &self.guest
    }

    /// The host CPUs that were asked for.
    pub fn cpus(&self) -> Vec<u32> {
        self.cpu.clone().unwrap_or_default()
    }

    /// The imitation of `/`, if there is one.
    pub fn root(&self) -> Option<&Path> {
        self.root.as_deref()
    }
}

/// A time that [`positive`] has parsed.
pub fn time(ns: i64) -> Duration {
    Duration::from_nanos(ns.unsigned_abs())
}

/// Fails with every check that did.
pub fn check_passed(prepared: &Prepared) -> Result<()> {
    match &prepared.texts(Outcome::Fail)[..] {
        [] => Ok(()),
        [only] => bail!("cannot record: {only}"),
        several => {
            let reasons = several.iter().map(|reason| format!("- {reason}"));
            bail!(terminal::Lines(["cannot record:".into()].into_iter().chain(reasons).collect()))
        }
    }
}
