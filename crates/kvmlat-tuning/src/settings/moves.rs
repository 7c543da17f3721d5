//! Whether a thread can safely be moved to other CPUs, and with which command.

use kvmlat_host::{Policy, RunningVm, Task, format_cpu_list};

use super::action::{Action, LibvirtThread};
use super::subject::Subject;

/// One way to move one thread.
pub struct Move {
    /// The command, or what to do in its place.
    pub instruction: String,
    /// The same as an action, or why no action is safe.
    pub action: Result<Action, String>,
}

/// How to move a thread of `vm`, or a kernel thread that serves it, to `cpus`.
pub fn of_vm_thread(vm: &RunningVm, task: &Task, cpus: &[u32]) -> Move {
    let list = format_cpu_list(cpus);
    if vm.libvirt && task.pid == vm.pid {
        return through_libvirt(vm, task, cpus);
    }
    if task.is_barred_from(cpus) {
        return Move {
            instruction: format!("Add {list} to cpuset.cpus of its cgroup, then `taskset -pc {list} {}`.", task.tid),
            action: Err(format!("A cpuset holds {}, and taskset cannot leave it.", named(task))),
        };
    }
    let action = Action::SetAffinity { pid: task.pid, tid: task.tid, cpus: cpus.into() };
    Move { instruction: format!("`taskset -pc {list} {}`.", task.tid), action: Ok(action) }
}

/// libvirt keeps each vCPU, each I/O thread and the rest of QEMU in a cpuset, which `taskset` cannot leave.
fn through_libvirt(vm: &RunningVm, task: &Task, cpus: &[u32]) -> Move {
    if vm.in_container {
        return Move {
            instruction: "Set the CPUs where the VM is defined. In KubeVirt that takes `dedicatedCpuPlacement: true` \
                          and `isolateEmulatorThread: true`."
                .into(),
            action: Err(
                "The VM runs in a container, whose cpuset neither taskset nor the host's virsh can change.".into()
            ),
        };
    }
    let vcpu = vm.vcpus.iter().find(|vcpu| vcpu.tid == task.tid);
    let thread = match (vcpu, task.libvirt_io_thread()) {
        (Some(vcpu), _) => LibvirtThread::Vcpu(vcpu.index),
        (_, Some(id)) => LibvirtThread::Io(id),
        _ => LibvirtThread::Emulator,
    };
    let tid = if thread == LibvirtThread::Emulator { vm.pid } else { task.tid };
    let command = thread.virsh_command();
    let domain = domain(vm).and_then(|name| shlex::try_quote(name).ok());
    let number = thread.virsh_selector().map(|(_, number)| format!(" {number}")).unwrap_or_default();
    let shown = domain.as_deref().unwrap_or("<domain>");
    Move {
        instruction: format!("`virsh {command} {shown}{number} {} --live`.", format_cpu_list(cpus)),
        action: match domain {
            Some(_) => Ok(Action::LibvirtPin { thread, tid, cpus: cpus.into() }),
            None => Err("virsh could take this VM's name for another domain.".into()),
        },
    }
}

/// The VM's name, if virsh is sure to find the VM by it. virsh reads a number as a domain's id.
pub fn domain(vm: &RunningVm) -> Option<&str> {
    let is_printable = vm.name.chars().all(|c| c.is_ascii_graphic() || c == ' ');
    let is_usable = is_printable && vm.name.trim().parse::<i64>().is_err() && !vm.name.starts_with('-');
    (vm.libvirt && is_usable).then_some(&vm.name)
}

/// How to move a task that is not of the VM under test to the host's `cpus`.
pub fn of_visitor(subject: &Subject, task: &Task, cpus: &[u32]) -> Move {
    let list = format_cpu_list(cpus);
    let stays =
        |instruction: String, reason: &str| Move { instruction, action: Err(format!("{} {reason}.", named(task))) };
    let vm = subject.host.vms.iter().find(|vm| vm.pid == task.pid);
    let is_confined = !task.may_run_on(cpus);
    if let Some(vm) = vm {
        let may_be_vcpu = vm.vcpus.is_empty() || vm.vcpus.iter().any(|vcpu| vcpu.tid == task.tid);
        if may_be_vcpu && (task.allowed_cpus.len() == 1 || task.policy.is_real_time()) {
            let instruction = format!("Give the VM {} other isolated CPUs, or audit it with --guest.", vm.name);
            return stays(instruction, "may be a vCPU that another real-time guest depends on");
        }
        if vm.libvirt && is_confined {
            return stays(through_libvirt(vm, task, cpus).instruction, "is in a cpuset of another libvirt domain");
        }
    }
    if task.policy == Policy::Deadline {
        let instruction = format!("Stop task {}, and start it in a cpuset of CPUs {list}.", task.tid);
        return stays(instruction, "is SCHED_DEADLINE, so the kernel does not let taskset move it");
    }
    if task.is_busy_real_time() {
        let instruction = format!("Give task {} another isolated CPU, or stop it.", task.tid);
        return stays(instruction, "is a busy real-time task, which would starve the host's own work");
    }
    if task.is_barred_from(cpus) {
        let instruction = format!("Write {list} to cpuset.cpus of the cgroup of task {}.", task.tid);
        return stays(instruction, "is in a cpuset that taskset cannot leave");
    }
    Move { instruction: format!("`taskset -pc {list} {}`.", task.tid), action: Ok(Action::MoveTasks) }
}

/// A task in a sentence.
pub fn named(task: &Task) -> String {
    format!("{} ({})", task.name, task.tid)
}

/// A task in a sentence, with its policy.
pub fn scheduled(task: &Task) -> String {
    format!("{} ({}, {})", task.name, task.tid, task.policy.describe(task.priority))
}
