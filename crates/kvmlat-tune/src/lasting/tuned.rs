//! A profile for tuned. The ids of threads and interrupts change at each boot, so it finds them by name.

use kvmlat_host::{Policy, Snapshot, format_cpu_mask, paths};

use crate::edit::{Edit, Thread};

pub struct Profile {
    pub name: String,
    pub conf: String,
    /// What moves the interrupts. tuned's own way would move every thread off those CPUs too.
    pub script: Option<String>,
}

impl Profile {
    /// `None` if no value of `kept` belongs in a profile.
    pub fn of(kept: &[Edit], sysctls: &str, snapshot: &Snapshot) -> Option<Self> {
        let active: Vec<_> = snapshot
            .text(paths::TUNED_PROFILE)
            .unwrap_or_default()
            .split_whitespace()
            .filter(|name| is_plain(name))
            .collect();
        let name = name_after(&active);
        let mut sysfs = String::new();
        let mut irqs = String::new();
        let mut services = String::new();
        let mut threads: Vec<&Thread> = Vec::new();
        for edit in kept {
            match edit {
                Edit::File { path, value } if path.starts_with("/sys/") => sysfs += &format!("{path} = {value}\n"),
                Edit::File { path, value } => irqs.extend(irq_line(path, value, snapshot)),
                Edit::Service { name, .. } => services += &format!("service.{name} = stop\n"),
                Edit::Affinity { thread, .. } | Edit::Priority { thread, .. } => threads.push(thread),
                Edit::LibvirtPin { .. } => {}
            }
        }
        let mut rules: Vec<_> = threads.iter().filter_map(|thread| rule(thread, kept, snapshot)).collect();
        rules.sort();
        rules.dedup();
        let groups: String =
            rules.iter().zip(1..).map(|(rule, number)| format!("group.{name}-rule{number} = {rule}\n")).collect();
        let script = (!irqs.is_empty()).then(|| format!("#!/bin/sh\n[ \"$1\" = start ] || exit 0\n{irqs}"));
        let runs_script = if script.is_some() { "script = ${i:PROFILE_DIR}/script.sh\n" } else { "" };

        let sections = [
            ("sysctl", sysctls),
            ("sysfs", &sysfs),
            ("scheduler", &groups),
            ("service", &services),
            ("script", runs_script),
        ];
        let filled = sections.iter().filter(|(_, lines)| !lines.is_empty());
        let body: String = filled.map(|(name, lines)| format!("\n[{name}]\n{lines}")).collect();
        let head = format!(
            "# Copy this directory to /etc/tuned/, or from tuned 2.23 to /etc/tuned/profiles/.\n\
             # Then run `tuned-adm profile {name}`.\n\
             [main]\nsummary = The changes that kvmlat tune measured to help\n"
        );
        // A profile replaces the active one, so it must build on that.
        let included = if active.is_empty() { String::new() } else { format!("include = {}\n", active.join(",")) };
        (!body.is_empty()).then(|| Self { name, conf: [head, included, body].concat(), script })
    }
}

/// `kvmlat`, or `kvmlat-2` and so on if one of ours is `active`. The new profile includes that one, so it needs another name.
fn name_after(active: &[&str]) -> String {
    let number = |name: &&str| match name.strip_prefix("kvmlat")? {
        "" => Some(1),
        rest => rest.strip_prefix('-')?.parse::<u32>().ok(),
    };
    active.iter().filter_map(number).max().map_or("kvmlat".into(), |latest| format!("kvmlat-{}", u64::from(latest) + 1))
}

/// Whether a name means nothing but itself, to tuned's files and to a shell.
fn is_plain(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.@:".contains(c))
}

/// The kernel gives each handler of an interrupt a directory with its name.
fn irq_line(path: &str, cpus: &str, snapshot: &Snapshot) -> Option<String> {
    let irq = snapshot.irqs.as_ref()?.iter().find(|irq| paths::irq_affinity(irq.irq) == path)?;
    let handler = irq.name.split(", ").next()?;
    let handler = shlex::try_quote(handler).ok()?;
    Some(format!("for handler in /proc/irq/*/{handler}; do echo {cpus} >\"${{handler%/*}}/smp_affinity_list\"; done\n"))
}

/// The rule of tuned's scheduler plug-in for all that was kept of `thread`. A VM's threads belong in its domain.
fn rule(thread: &Thread, kept: &[Edit], snapshot: &Snapshot) -> Option<String> {
    let pattern = pattern(thread, snapshot)?;
    let mut schedule = "*:0".to_owned();
    let mut mask = "*".to_owned();
    for edit in kept.iter().filter(|edit| edit.thread() == Some(thread)) {
        match edit {
            Edit::Priority { policy: Policy::Other, .. } => schedule = "o:0".into(),
            Edit::Priority { policy: Policy::Fifo, priority, .. } => schedule = format!("f:{priority}"),
            Edit::Affinity { cpus, .. } => mask = format_cpu_mask(cpus),
            _ => {}
        }
    }
    Some(format!("0:{schedule}:{mask}:{pattern}"))
}

/// tuned matches a process's command line, or a kernel thread's name in brackets, and then changes all its threads.
fn pattern(thread: &Thread, snapshot: &Snapshot) -> Option<String> {
    /// The kernel cuts a task's name to this length.
    const LONGEST_NAME: usize = 15;
    /// A script has its own name, and its command line begins with the interpreter.
    const INTERPRETER: &str = r"(\S*/)?(sh|bash|dash|perl|python[0-9.]*)( -\S+)* ";

    let is_of_vm = snapshot.vms.iter().any(|vm| vm.pid == thread.pid);
    if is_of_vm || thread.pid != thread.tid || !thread.name.split('/').all(is_plain) {
        return None;
    }
    if let Some((cpu, _)) = thread.name.strip_prefix("kworker/").and_then(|rest| rest.split_once(':')) {
        return Some(format!(r"^\[kworker/{cpu}:"));
    }
    let name = regex_lite::escape(&thread.name);
    let is_cut = thread.name.len() >= LONGEST_NAME;
    let is_kernel = snapshot.tasks.iter().flatten().any(|task| task.tid == thread.tid && task.kernel);
    Some(match (is_kernel, is_cut) {
        (true, true) => format!(r"^\[{name}"),
        (true, false) => format!(r"^\[{name}\]"),
        (false, true) => format!(r"^({INTERPRETER})?(\S*/)?{name}"),
        (false, false) => format!(r"^({INTERPRETER})?(\S*/)?{name}(?!\S)"),
    })
}
