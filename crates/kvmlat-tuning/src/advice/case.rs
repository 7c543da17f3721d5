//! One cause with all that is known around it.

use std::collections::BTreeSet;

use kvmlat_host::{Snapshot, Task, format_cpu_list};
use kvmlat_model::cause::{Kind, Label};
use kvmlat_model::report::{Cause, Noise, Part, Spike, Vcpu, Vm};

use super::culprits::burst;
use super::home::{homes, needs_pinning};
use super::leading::leading;
use crate::safety::Situation;
use crate::settings::subject::Subject;

pub struct Case<'a> {
    pub vm: &'a Vm,
    pub cause: &'a Cause,
    /// The worst spikes of the series that the cause belongs to.
    pub spikes: &'a [Spike],
    /// The time of all causes of that series.
    pub all_ns: i64,
    /// Whether that series is the host's own account, beside the headline.
    pub host_view: bool,
    /// Whether the remedies go into a report, whose reader may follow the advice for other causes too.
    pub is_for_report: bool,
    /// The snapshot or an empty one, with the trace's kernel release if it has none.
    pub host: &'a Snapshot,
}

impl Case<'_> {
    /// The vCPUs that the cause delayed, or all if that is not known.
    pub fn vcpus(&self) -> Vec<&Vcpu> {
        let hit: Vec<_> = self.parts().map(|(spike, _)| spike.vcpu).collect();
        self.vm.vcpus.iter().filter(|vcpu| hit.is_empty() || hit.contains(&vcpu.vcpu)).collect()
    }

    /// The host, the CPUs and the VM that settings are read for, with what the trace adds to them.
    pub fn subject(&self) -> Subject<'_> {
        let cpus = BTreeSet::from_iter(self.cpus()).into_iter().collect();
        Subject {
            is_seen_in_trace: true,
            polling_needed_ns: self.poll_ns(),
            ..Subject::new(self.host, cpus, self.host.vm())
        }
    }

    /// What decides whether a risky remedy is safe.
    pub fn situation(&self) -> Situation<'_> {
        let vcpus = self.vcpus();
        let priorities: Option<Vec<_>> = vcpus.iter().map(|vcpu| self.priority_of(vcpu)).collect();
        // Advice for late wake-ups is to stop halting, and the reader may follow that too.
        let series = self.vm.host_view.iter().map(|view| &view.causes).chain([&self.vm.causes]);
        let mut answered = series.flat_map(|causes| leading(causes));
        let is_told_to_poll = self.is_for_report
            && self.cause.kind != Kind::HaltWakeup
            && answered.any(|cause| cause.kind == Kind::HaltWakeup);
        let sleeps = !vcpus.is_empty() && vcpus.iter().all(|vcpu| halts_often(vcpu)) && !is_told_to_poll;
        Situation {
            host: self.host,
            cpus: self.cpus(),
            tids: vcpus.iter().filter_map(|vcpu| vcpu.host_tid).collect(),
            priority: priorities.and_then(|priorities| priorities.into_iter().max()),
            lowered_tid: None,
            // A throttled vCPU has just shown that it can stay busy.
            sleeps: (sleeps && self.cause.kind != Kind::Throttled).then_some(true),
        }
    }

    /// The delayed vCPUs with their host CPUs. For one that moves, that is the CPU to pin it to.
    pub fn homes(&self) -> Vec<(&Vcpu, u32)> {
        // Only the delayed vCPUs count: a guest's housekeeping vCPU may well wander while its real-time one is pinned.
        homes(&self.vcpus(), self.vm, self.host)
    }

    /// The CPUs of [`Case::homes`]. Empty if the vCPUs were not seen.
    pub fn cpus(&self) -> Vec<u32> {
        self.homes().into_iter().map(|(_, cpu)| cpu).collect()
    }

    /// The CPUs for the host's own work. Without a snapshot only the first is known to exist.
    pub fn other_cpus(&self) -> Option<Vec<u32>> {
        let cpus = self.cpus();
        if cpus.is_empty() {
            return None;
        }
        let first = || (!cpus.contains(&0)).then(|| vec![0]);
        self.host.housekeeping(&cpus).or_else(first)
    }

    /// Those of [`Case::homes`] whose vCPU has still to be pinned there.
    pub fn unpinned(&self) -> Vec<(&Vcpu, u32)> {
        self.homes().into_iter().filter(|&(vcpu, cpu)| needs_pinning(vcpu, cpu, self.host)).collect()
    }

    /// Why the vCPUs need pinning, as the rest of a sentence about one of them.
    pub fn whereabouts(&self) -> String {
        let seen: Vec<_> = self.unpinned().into_iter().map(|(vcpu, _)| vcpu.host_cpus.as_slice()).collect();
        match seen[..] {
            _ if seen.iter().any(|cpus| cpus.len() > 1) => {
                format!("moved among CPUs {}", format_cpu_list(&seen.concat()))
            }
            [[0], ..] => "runs on CPU 0, where the host does its own work".into(),
            _ => "is not pinned".into(),
        }
    }

    /// About how many exits make up the cause's largest share of a spike, if they are a burst.
    pub fn burst(&self) -> Option<i64> {
        burst(self.vm, self.cause)
    }

    /// The SCHED_FIFO priority of the vCPU that the cause delayed, or 0 for an ordinary task.
    pub fn vcpu_priority(&self) -> Option<u32> {
        let index = self.parts().next().map(|(spike, _)| spike.vcpu);
        let vcpu = self.vm.vcpus.iter().find(|vcpu| index.is_none_or(|index| index == vcpu.vcpu))?;
        self.priority_of(vcpu)
    }

    fn priority_of(&self, vcpu: &Vcpu) -> Option<u32> {
        let traced = vcpu.priority.map(|kernel| 99_i32.saturating_sub(kernel).clamp(0, 99).unsigned_abs());
        let found = || self.host.vm()?.vcpus.iter().find(|thread| Some(thread.tid) == vcpu.host_tid);
        traced.or_else(|| found().map(|thread| thread.priority))
    }

    /// The ids under which the task ran in the worst spikes, the worst's first.
    pub fn pids(&self) -> Vec<i32> {
        let mut seen = BTreeSet::new();
        self.parts().filter_map(|(_, part)| part.pid).filter(|&pid| seen.insert(pid)).collect()
    }

    /// Whether the task is several, which may be short-lived, so that no one id should go into a command.
    pub fn is_several(&self) -> bool {
        self.pids().len() > 1 && !self.cause.name.kernel_name().is_some_and(|name| name.starts_with("kworker/"))
    }

    /// The host task that is the cause, as the snapshot saw it. `/proc` gives names longer than a trace does.
    pub fn rival(&self) -> Option<&Task> {
        let (_, part) = self.parts().find(|(_, part)| part.kind == Kind::HostTask && part.pid.is_some())?;
        let pid = part.pid?;
        let name = part.name.kernel_name()?;
        self.host.tasks.as_ref()?.iter().find(|task| task.tid == pid && task.name.starts_with(name))
    }

    /// Each of the worst spikes that the cause has a part in, with that part.
    pub fn parts(&self) -> impl Iterator<Item = (&Spike, &Part)> {
        let own = |part: &&Part| part.identity() == self.cause.identity();
        self.spikes.iter().filter_map(move |spike| Some((spike, spike.parts.iter().find(own)?)))
    }

    /// The same task or interrupt as it was seen on the vCPUs' CPUs, spike or no spike.
    pub fn noise(&self) -> Option<&Noise> {
        let cause = self.cause;
        self.vm
            .noise
            .iter()
            .find(|noise| (noise.kind, &noise.name, &noise.detail) == (cause.kind, &cause.name, &cause.detail))
    }

    pub fn period_ns(&self) -> Option<i64> {
        self.noise().and_then(|noise| noise.period_ns).or(self.cause.period_ns)
    }

    /// The kernel function that the trace names for this cause.
    pub fn function(&self) -> Option<&str> {
        self.cause.detail.as_ref()?.kernel_name().filter(|detail| is_function(detail))
    }

    /// The functions that the trace names for a smaller share of the cause, with their time.
    pub fn lesser_functions(&self) -> impl Iterator<Item = (&str, i64)> {
        let named = self
            .cause
            .splits
            .iter()
            .skip(1)
            .filter_map(|split| Some((split.detail.as_ref()?.kernel_name()?, split.ns)));
        named.filter(|(detail, _)| is_function(detail))
    }

    /// Whether the trace names any function, which shows that their events were recorded.
    pub fn names_functions(&self) -> bool {
        self.function().is_some() || self.lesser_functions().next().is_some()
    }

    /// The interrupt's number, also from the name of its thread, such as `irq/142-nvme0q5`.
    pub fn irq(&self) -> Option<u32> {
        match (self.cause.name.kernel_name().and_then(|name| name.strip_prefix("irq/")), &self.cause.detail) {
            (Some(thread), _) => thread.split('-').next()?.parse().ok(),
            (None, Some(Label::Irq(number))) => u32::try_from(*number).ok(),
            _ => None,
        }
    }

    /// A polling window that outlasts nearly all of this guest's halts.
    pub fn poll_ns(&self) -> Option<i64> {
        let longest = self.vm.exits.iter().filter(|exit| exit.idle).filter_map(|exit| exit.p99_ns).max()?;
        let step = 10_i64.pow(longest.max(1).ilog10());
        (longest / step + 1).checked_mul(step)
    }
}

/// Whether the guest halted it for a tenth of its time. KVM stops polling in a halt as soon as another task can run.
fn halts_often(vcpu: &Vcpu) -> bool {
    let time = &vcpu.time;
    let busy_ns = time.guest_ns.saturating_add(time.exit_ns).saturating_add(time.unknown_ns);
    time.idle_ns > busy_ns / 9
}

/// Whether a name of the kernel's is a function's. An address is one that could not be resolved.
fn is_function(name: &str) -> bool {
    !name.contains(' ') && !name.starts_with("0x")
}
