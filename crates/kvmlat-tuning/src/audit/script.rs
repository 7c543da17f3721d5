//! The fix script: fix.sh, with the audited host's values above it and the findings' actions inside.
//!
//! A snapshot may come from anywhere, so its text reaches the script only quoted, or in a comment.

use std::fmt::Write;

use kvmlat_host::{Policy, format_cpu_list};

use super::check::Check;
use crate::settings::{Action, Scope, Status};

const TEMPLATE: &str = include_str!("fix.sh");
const VALUES: &str =
    "kernel='' online='' guest_cpus='' host_cpus='' vmm_pid='' vmm_name='' domain='' kept_irqs='' kept_pids=''\n";
const STEPS: &str = "    # STEPS\n";

fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_ascii_graphic() || c == ' ' || c == 'µ' { c } else { '?' }).collect()
}

fn quoted(text: &str) -> String {
    // Only a NUL cannot be quoted, and none is left.
    shlex::try_quote(&printable(text)).unwrap_or_default().into_owned()
}

fn comment(script: &mut String, text: &str) {
    let mut line = String::from("    #");
    for word in printable(text).split(' ') {
        if line.len() + word.len() >= 110 {
            let _ = writeln!(script, "{}", std::mem::replace(&mut line, "    #  ".into()));
        }
        line = line + " " + word;
    }
    let _ = writeln!(script, "{line}");
}

fn joined(ids: &[impl ToString]) -> String {
    ids.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
}

/// The call in fix.sh that carries out `action` and notes how to undo it, if there is one.
fn call(action: &Action) -> Option<String> {
    Some(match action {
        Action::Write { path, value } => format!("put {} {}", quoted(path), quoted(value)),
        Action::MoveIrqs { required } => format!("move_irqs {}", joined(required)),
        Action::MoveTasks => "move_tasks".into(),
        Action::MoveVmmThreads { from, kept_tids } => {
            format!("move_vmm_threads {} {}", format_cpu_list(from), joined(kept_tids))
        }
        Action::LibvirtPin { thread, tid, cpus } => {
            let selector = thread.virsh_selector().map(|(option, number)| format!(" --{option}={number}"));
            let command = thread.virsh_command();
            format!("libvirt_pin {tid} {} virsh {command}{}", format_cpu_list(cpus), selector.unwrap_or_default())
        }
        Action::SetAffinity { pid, tid, cpus } => format!("pin {pid} {tid} {}", format_cpu_list(cpus)),
        Action::SetPriority { pid, tid, policy: Policy::Fifo, priority } => format!("fifo {pid} {tid} {priority}"),
        Action::StopService(name) => format!("stop_service {name}"),
        Action::SetPriority { .. } | Action::Boot(_) | Action::Vmm(_) => return None,
    })
}

/// The script for the host that has this `kernel` and these `online` CPUs.
pub fn write(kernel: &str, online: &str, scope: &Scope, checks: &[Check]) -> String {
    // A name that quoting would alter could never match the process.
    let vmm_name = scope.vmm_name.clone().filter(|name| *name == printable(name));
    let values = [
        ("kernel", kernel.to_owned()),
        ("online", online.to_owned()),
        ("guest_cpus", format_cpu_list(&scope.guest_cpus)),
        ("host_cpus", format_cpu_list(&scope.host_cpus)),
        ("vmm_pid", scope.vmm_pid.map(|pid| pid.to_string()).unwrap_or_default()),
        ("vmm_name", vmm_name.unwrap_or_default()),
        ("domain", scope.domain.clone().unwrap_or_default()),
        ("kept_pids", joined(&scope.kept_pids)),
        ("kept_irqs", format_cpu_list(&scope.kept_irqs)),
    ];
    let values: String = values.iter().map(|(name, value)| format!("{name}={}\n", quoted(value))).collect();

    let at_fault = checks.iter().filter(|check| matches!(check.status, Status::Warn | Status::Fail));
    let (scripted, manual): (Vec<_>, Vec<_>) = at_fault.partition(|check| check.scripted);
    let mut steps = String::new();
    let mut done = Vec::new();
    for check in scripted {
        comment(&mut steps, &format!("{}: {}", check.id, check.message));
        comment(&mut steps, &format!("Cost: {}", check.cost.unwrap_or_default()));
        if let Some(reason) = &check.not_scripted {
            comment(&mut steps, &format!("Left out: {reason}"));
        }
        for call in check.actions.iter().filter_map(call) {
            let repeated = if done.contains(&call) { "# Done above: " } else { "" };
            let _ = writeln!(steps, "    {repeated}{call}");
            done.push(call);
        }
        steps.push('\n');
    }
    let (withheld, manual): (Vec<_>, Vec<_>) = manual.into_iter().partition(|check| check.not_scripted.is_some());
    for check in withheld {
        comment(&mut steps, &format!("{}: {}", check.id, check.message));
        comment(&mut steps, &format!("Not run: {}", check.not_scripted.as_deref().unwrap_or_default()));
        comment(&mut steps, &format!("By hand: {}", check.fix.as_deref().unwrap_or_default()));
        steps.push('\n');
    }
    if !manual.is_empty() {
        comment(&mut steps, "Left to you, as they need a reboot, a restart of the VM or your judgement:");
    }
    for check in manual {
        comment(&mut steps, &format!("{}: {}", check.id, check.fix.as_deref().unwrap_or(&check.message)));
    }
    // The template is cut before anything is put in, so that no value can pose as a mark.
    let (head, rest) = TEMPLATE.split_once(VALUES).unwrap_or_default();
    let (middle, tail) = rest.split_once(STEPS).unwrap_or_default();
    [head, &values, middle, &steps, tail].concat()
}
