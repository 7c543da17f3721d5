//! The elements of a libvirt domain that place a VM's threads as they are now.

use kvmlat_host::{Policy, RunningVm, format_cpu_list};
use kvmlat_tuning::settings::VmmOption;

use crate::edit::Edit;

const REAL_TIME_WARNING: &str =
    "<!-- A real-time vCPU must stay below the kernel's threads. After a reboot, check that with kvmlat audit. -->\n";

/// A domain with nothing but those elements and `options`. `None` if there are none.
pub fn xml(vm: &RunningVm, kept: &[Edit], options: &[VmmOption]) -> Option<String> {
    let mut elements: Vec<_> = cputune(vm, kept).into_iter().map(|element| ("cputune", element)).collect();
    elements.extend(options.iter().map(|option| (option.libvirt_parent(), option.for_libvirt().into())));
    let mut body = String::new();
    for parent in ["cputune", "memoryBacking", "cpu", "features"] {
        let children = elements.iter().filter(|(own, _)| *own == parent);
        let lines: String = children.map(|(_, element)| format!("    {element}\n")).collect();
        if !lines.is_empty() {
            body += &format!("  <{parent}>\n{lines}  </{parent}>\n");
        }
    }
    let name: String =
        vm.name.chars().map(|c| if c.is_alphanumeric() || "-_. ".contains(c) { c } else { '_' }).collect();
    let head = format!(
        "<!-- Copy these elements into your domain with virsh edit. Do not define this file: it has no devices. -->\n\
         <domain type='kvm'>\n  <name>{name}</name>\n  <os>\n    <type>hvm</type>\n  </os>\n"
    );
    let warning = if body.contains("<vcpusched") { REAL_TIME_WARNING } else { "" };
    (!body.is_empty()).then(|| format!("{warning}{head}{body}</domain>\n"))
}

fn cputune(vm: &RunningVm, kept: &[Edit]) -> Vec<String> {
    let was_moved = |tid: i32| {
        let is_move = |edit: &&Edit| matches!(edit, Edit::Affinity { .. } | Edit::LibvirtPin { .. });
        kept.iter().filter(is_move).filter_map(Edit::thread).any(|thread| thread.tid == tid)
    };
    let pinned = || vm.vcpus.iter().filter(|vcpu| vcpu.allowed_cpus.len() == 1);
    let placed = vm.vcpus.iter().filter(|vcpu| vcpu.allowed_cpus.len() == 1 || was_moved(vcpu.tid));
    let mut elements: Vec<_> = placed
        .map(|vcpu| format!("<vcpupin vcpu='{}' cpuset='{}'/>", vcpu.index, format_cpu_list(&vcpu.allowed_cpus)))
        .collect();
    let main_thread = vm.helpers.iter().find(|task| task.tid == vm.pid && !task.allowed_cpus.is_empty());
    if let Some(task) = main_thread
        && !elements.is_empty()
        && !task.may_run_on(&vm.pinned_cpus())
    {
        elements.push(format!("<emulatorpin cpuset='{}'/>", format_cpu_list(&task.allowed_cpus)));
    }
    for task in vm.helpers.iter().filter(|task| was_moved(task.tid)) {
        let cpus = format_cpu_list(&task.allowed_cpus);
        elements.extend(task.libvirt_io_thread().map(|id| format!("<iothreadpin iothread='{id}' cpuset='{cpus}'/>")));
    }
    for vcpu in pinned() {
        let scheduler = match vcpu.policy {
            Policy::Fifo => "fifo",
            Policy::RoundRobin => "rr",
            _ => continue,
        };
        elements
            .push(format!("<vcpusched vcpus='{}' scheduler='{scheduler}' priority='{}'/>", vcpu.index, vcpu.priority));
    }
    elements
}
