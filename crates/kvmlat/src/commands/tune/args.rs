//! The flags of `kvmlat tune`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use kvmlat_host::{find_vms, format_cpu_list, parse_cpu_list};
use kvmlat_units::parse_duration;

use crate::budget::BudgetArgs;

const EXAMPLES: &str = "\
Run it on the host, as root, with the workload and `trace-cmd agent` running in the guest.

Examples:
  kvmlat tune --guest rt --dry-run                 measure once, and show the plan
  kvmlat tune --guest rt --max-latency 50us        try the steps, and restore everything
  kvmlat tune --yes --keep --duration 60s          ask nothing, and leave the good steps in force
  kvmlat tune --undo                               restore what --keep or a killed run has left

Exit status: 0 done, 1 the budget is not met, 2 an error or a signal, 3 the runs cannot be judged.";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The VM, by QEMU's -name or libvirt's domain name [default: the only one]
    #[arg(long, value_name = "NAME")]
    guest: Option<String>,
    /// The host CPUs meant for the guest, such as 4 [default: those of every vCPU]
    #[arg(long, value_name = "LIST", value_parser = parse_cpu_list)]
    pub cpu: Option<std::vec::Vec<u32>>,
    /// A new directory for the recordings, the plot and the files that make the result last
    #[arg(short, long, value_name = "DIR", default_value = "kvmlat-tune")]
    pub output: PathBuf,
    /// Measure once and show the plan; change nothing
    #[arg(long, conflicts_with_all = ["yes", "keep"])]
    pub dry_run: bool,
    /// Do not ask before the steps
    #[arg(short, long)]
    pub yes: bool,
    /// Leave the steps that helped in force, until a reboot or --undo
    #[arg(long)]
    pub keep: bool,
    /// Restore all that earlier runs have left changed, and do nothing else
    #[arg(long, conflicts_with_all = ["dry_run", "keep", "guest", "cpu", "command"])]
    pub undo: bool,

    /// The length of each run [default: 10s, or as long as COMMAND takes]
    #[arg(long, value_name = "TIME", value_parser = parse_duration, help_heading = "Measuring")]
    duration: Option<i64>,
    /// A delay longer than this is a spike, and gets an explanation [default: the budget's lowest limit, else 50us]
    #[arg(long, value_name = "TIME", value_parser = parse_duration, help_heading = "Measuring")]
    pub threshold: Option<i64>,
    /// The guest thread whose latency counts [default: a known latency tester]
    #[arg(long, value_name = "NAME", help_heading = "Measuring")]
    pub task: Option<String>,
    /// The series to improve, such as stall [default: the report's headline]
    #[arg(long, value_name = "NAME", help_heading = "Measuring")]
    pub series: Option<String>,
    /// Record only the host, for a guest that has no agent
    #[arg(long, conflicts_with = "task", help_heading = "Measuring")]
    host_only: bool,
    /// A further flag for `kvmlat record`, as in --record=--buffer=8M; may be repeated
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true, help_heading = "Measuring")]
    record: Vec<OsString>,
    /// A command to run on the host during each run, which ends with it
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,

    #[command(flatten)]
    pub budget: BudgetArgs,

    /// For testing: take /proc, /sys and /run from under DIR, and programs from DIR/bin
    #[arg(long, value_name = "DIR", help_heading = "Tools")]
    pub root: Option<PathBuf>,
}

impl Args {
    /// Where the host's files are.
    pub fn root(&self) -> &Path {
        self.root.as_deref().unwrap_or(Path::new("/"))
    }

    /// Whether a vCPU may run on `cpus`. Until one is pinned there, the recorder must follow the guest where it is.
    fn is_guest_on(&self, cpus: &[u32]) -> bool {
        let mut vms = find_vms(self.root());
        vms.retain(|vm| self.guest.as_ref().is_none_or(|name| *name == vm.name));
        vms.iter().flat_map(|vm| &vm.vcpus).any(|vcpu| vcpu.allowed_cpus.iter().any(|cpu| cpus.contains(cpu)))
    }

    /// What `kvmlat record` needs for one run, beside its directory.
    pub fn record_arguments(&self) -> Vec<OsString> {
        let values = [
            ("--guest", self.guest.clone()),
            ("--cpu", self.cpu.as_deref().filter(|cpus| self.is_guest_on(cpus)).map(format_cpu_list)),
            ("--duration", self.duration.map(|ns| format!("{ns}ns"))),
        ];
        let given = values.into_iter().filter_map(|(flag, value)| Some(format!("{flag}={}", value?).into()));
        let mut arguments: Vec<OsString> = given.collect();
        if self.host_only {
            arguments.push("--host-only".into());
        }
        if let Some(root) = &self.root {
            arguments.extend(["--root".into(), root.into(), "--trace-cmd".into(), root.join("bin/trace-cmd").into()]);
        }
        arguments.extend(self.record.iter().cloned());
        arguments.push("--".into());
        arguments.extend(self.command.iter().cloned());
        arguments
    }
}
