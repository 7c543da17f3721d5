//! The commands that place a VM's threads, in the form for whatever has started it.

use kvmlat_host::format_cpu_list;
use kvmlat_model::report::Vcpu;

use super::aims;
use super::case::Case;
use crate::settings::Action;
use crate::settings::launcher::Launcher;
use crate::settings::table::starvation::kernel_threads_first;

impl Case<'_> {
    pub fn launcher(&self) -> Launcher {
        Launcher::of(self.host.vm())
    }

    /// Pins each vCPU that has no CPU of its own.
    pub fn pin_vcpus(&self) -> Option<String> {
        let launcher = self.launcher();
        let command = |(vcpu, cpu): (&Vcpu, u32)| {
            let element = format!("`<vcpupin vcpu='{}' cpuset='{cpu}'/>`", vcpu.vcpu);
            Some(match &launcher {
                Launcher::Libvirt(Some(domain)) => format!("`virsh vcpupin {domain} {} {cpu} --live`", vcpu.vcpu),
                Launcher::Libvirt(None) => format!("{element} in `<cputune>`"),
                Launcher::Unknown => format!("`taskset -pc {cpu} {}` (libvirt: {element})", vcpu.host_tid?),
                _ => format!("`taskset -pc {cpu} {}`", vcpu.host_tid?),
            })
        };
        listed(self.unpinned().into_iter().filter_map(command))
    }

    /// Gives each delayed vCPU the lowest real-time priority, after the kernel's threads have got a higher one.
    pub fn raise_vcpus(&self) -> Option<String> {
        let has_xml = matches!(self.launcher(), Launcher::Libvirt(_) | Launcher::Unknown);
        let command = |vcpu: &Vcpu| {
            let element = format!(" (libvirt: `<vcpusched vcpus='{}' scheduler='fifo' priority='1'/>`)", vcpu.vcpu);
            Some(format!("`chrt -f -p 1 {}`{}", vcpu.host_tid?, if has_xml { &element } else { "" }))
        };
        let is_real_time = |vcpu: &&Vcpu| vcpu.priority.is_some_and(|priority| priority < 100);
        let for_vcpus = listed(self.vcpus().into_iter().filter(|vcpu| !is_real_time(vcpu)).filter_map(command))?;
        let for_kernel: Vec<_> = kernel_threads_first(&self.situation()).iter().filter_map(Action::command).collect();
        if for_kernel.is_empty() {
            return Some(for_vcpus);
        }
        Some(format!(
            "first `{}`, which keeps the kernel's threads above it, and then {for_vcpus}",
            for_kernel.join("; ")
        ))
    }

    /// Pins the VMM's thread that is the cause, and the main thread, whose CPUs each new thread inherits.
    pub fn pin_emulator(&self) -> Option<String> {
        let cpus = format_cpu_list(&self.other_cpus()?);
        let element = format!("`<emulatorpin cpuset='{cpus}'/>`");
        let mut tids = if self.is_several() { Vec::new() } else { self.pids() };
        tids.extend(self.host.vm().map(|vm| vm.pid).filter(|pid| !tids.contains(pid)));
        let by_hand = listed(tids.iter().map(|tid| format!("`taskset -pc {cpus} {tid}`")));
        let io_thread = self.cause.name.kernel_name().and_then(|name| name.strip_prefix("IO iothread")?.parse().ok());
        Some(match (self.launcher(), io_thread) {
            (Launcher::Libvirt(Some(domain)), Some::<u32>(id)) => {
                format!("`virsh iothreadpin {domain} {id} {cpus} --live`")
            }
            (Launcher::Libvirt(Some(domain)), None) => format!("`virsh emulatorpin {domain} {cpus} --live`"),
            (Launcher::Libvirt(None), _) => format!("{element} in `<cputune>`"),
            (Launcher::Unknown, _) => match by_hand {
                Some(commands) => format!("{commands}, and the same for QEMU's main thread (libvirt: {element})"),
                None => format!("start QEMU under `taskset -c {cpus}`, and then pin its vCPUs (libvirt: {element})"),
            },
            _ => by_hand?,
        })
    }

    /// Makes every real-time kworker of the vCPU's CPU an ordinary task.
    pub fn lower_workers(&self) -> Option<String> {
        let commands: Vec<_> = aims::workers_made_ordinary(self)?.iter().filter_map(Action::command).collect();
        (!commands.is_empty()).then(|| commands.join("; "))
    }
}

fn listed(commands: impl Iterator<Item = String>) -> Option<String> {
    commands.reduce(|list, command| format!("{list}, {command}"))
}
