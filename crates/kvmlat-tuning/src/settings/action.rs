//! One change to a host or a VM, as data. Text and the fix script are made from it, and nothing here carries it out.

use kvmlat_host::{Policy, format_cpu_list, paths};

/// One change. The three that move many things find them when they run, within the limits of a `Scope`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    /// Writes to a file under `/proc` or `/sys`.
    Write {
        /// The file's path on the host.
        path: String,
        /// What to write.
        value: String,
    },
    /// Sets the CPUs of one thread.
    SetAffinity {
        /// The thread's process.
        pid: i32,
        /// The thread.
        tid: i32,
        /// The CPUs that it may then run on.
        cpus: Vec<u32>,
    },
    /// Has libvirt set the CPUs of a domain's threads. Only libvirt can take them out of its cpusets.
    LibvirtPin {
        /// The threads, as libvirt knows them.
        thread: LibvirtThread,
        /// One of those threads, which shows whether the change was made.
        tid: i32,
        /// The CPUs that they may then run on.
        cpus: Vec<u32>,
    },
    /// Sets the scheduling policy and the priority of one thread.
    SetPriority {
        /// The thread's process.
        pid: i32,
        /// The thread.
        tid: i32,
        /// The new policy.
        policy: Policy,
        /// The new real-time priority, or 0.
        priority: u32,
    },
    /// Takes every movable interrupt off the guest's CPUs.
    MoveIrqs {
        /// The interrupts that must move. The kernel may refuse to move any other.
        required: Vec<u32>,
    },
    /// Takes every movable task off the guest's CPUs.
    MoveTasks,
    /// Takes the VMM's threads off some CPUs.
    MoveVmmThreads {
        /// The CPUs that they must leave.
        from: Vec<u32>,
        /// The threads that stay, such as the vCPUs.
        kept_tids: Vec<i32>,
    },
    /// Stops a systemd service.
    StopService(&'static str),
    /// Boots the host with these options. A number that only the user knows is a word in angle brackets.
    Boot(String),
    /// Starts the VM with this option.
    Vmm(VmmOption),
}

impl Action {
    pub(crate) fn write(path: impl Into<String>, value: &str) -> Self {
        Self::Write { path: path.into(), value: value.into() }
    }

    pub(crate) fn fifo(pid: i32, tid: i32, priority: u32) -> Self {
        Self::SetPriority { pid, tid, policy: Policy::Fifo, priority }
    }

    /// Whether it takes effect at once, and needs no restart of the host or the VM.
    pub fn acts_at_once(&self) -> bool {
        !matches!(self, Self::Boot(_) | Self::Vmm(_))
    }

    /// What a user would type: a shell command, or the options for the kernel or QEMU. `None` if there is no one such
    /// line, or if it would need the name of a libvirt domain.
    pub fn command(&self) -> Option<String> {
        Some(match self {
            Self::Write { path, value } if path.starts_with("/proc/sys/") => {
                format!("sysctl {}={value}", paths::setting_name(path))
            }
            Self::Write { path, value } => format!("echo {value} > {path}"),
            Self::SetAffinity { tid, cpus, .. } => format!("taskset -pc {} {tid}", format_cpu_list(cpus)),
            Self::SetPriority { tid, policy, priority, .. } => {
                let flag = match policy {
                    Policy::Other => "-o",
                    Policy::Fifo => "-f",
                    Policy::RoundRobin => "-r",
                    Policy::Deadline | Policy::Unknown => return None,
                };
                format!("chrt {flag} -p {priority} {tid}")
            }
            Self::StopService(name) => format!("systemctl stop {name}"),
            Self::Boot(options) => options.clone(),
            Self::Vmm(option) => option.for_qemu().into(),
            Self::LibvirtPin { .. } | Self::MoveIrqs { .. } | Self::MoveTasks | Self::MoveVmmThreads { .. } => {
                return None;
            }
        })
    }
}

/// The threads of a domain that libvirt pins together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LibvirtThread {
    /// The vCPU with this index.
    Vcpu(u32),
    /// The I/O thread with this id.
    Io(u32),
    /// All other threads of QEMU.
    Emulator,
}

impl LibvirtThread {
    /// The command of virsh that pins it.
    pub fn virsh_command(self) -> &'static str {
        match self {
            Self::Vcpu(_) => "vcpupin",
            Self::Io(_) => "iothreadpin",
            Self::Emulator => "emulatorpin",
        }
    }

    /// The option of that command that selects it, with its value.
    pub fn virsh_selector(self) -> Option<(&'static str, u32)> {
        match self {
            Self::Vcpu(index) => Some(("vcpu", index)),
            Self::Io(id) => Some(("iothread", id)),
            Self::Emulator => None,
        }
    }
}

/// Something that a VM is started with, whatever starts it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum VmmOption {
    /// Locks the guest's memory.
    LockMemory {
        /// Whether the guest also idles without an exit. QEMU must get both in one option.
        cpu_pm: bool,
    },
    /// Allocates all of the guest's memory at the start.
    Preallocate,
    /// Takes the guest's memory from hugetlbfs.
    HugePages,
    /// Keeps KSM from the guest's memory.
    NoMerging,
    /// Offers the guest the x2APIC and its TSC-deadline timer.
    TscDeadline,
    /// Hides the performance counters.
    NoPmu,
}

impl VmmOption {
    /// The arguments for QEMU.
    pub fn for_qemu(self) -> &'static str {
        match self {
            Self::LockMemory { cpu_pm: false } => "-overcommit mem-lock=on",
            Self::LockMemory { cpu_pm: true } => "-overcommit mem-lock=on,cpu-pm=on",
            Self::Preallocate => "-mem-prealloc",
            Self::HugePages => "-mem-path /dev/hugepages",
            Self::NoMerging => "-machine mem-merge=off",
            Self::TscDeadline => "-cpu host,+x2apic,+tsc-deadline",
            Self::NoPmu => "-cpu host,pmu=off",
        }
    }

    /// The element of libvirt's that `libvirt_parent` takes. libvirt has none for `cpu-pm`.
    pub fn for_libvirt(self) -> &'static str {
        match self {
            Self::LockMemory { .. } => "<locked/>",
            Self::Preallocate => "<allocation mode='immediate'/>",
            Self::HugePages => "<hugepages/>",
            Self::NoMerging => "<nosharepages/>",
            Self::TscDeadline => "<feature policy='require' name='tsc-deadline'/>",
            Self::NoPmu => "<pmu state='off'/>",
        }
    }

    /// The name of the element that holds it in a libvirt domain.
    pub fn libvirt_parent(self) -> &'static str {
        match self {
            Self::TscDeadline => "cpu",
            Self::NoPmu => "features",
            _ => "memoryBacking",
        }
    }
}
