//! Where a domain's threads run, and at what priority.

use kvmlat_host::{cpu_words, format_cpu_list};

use super::rule::{RESTART, Rule};
use super::xml::{Domain, Vcpu};
use crate::settings::finding::{Finding, fail, fault, ok, some_of, warn};
use crate::settings::table::{guest, starvation};

pub const RULES: &[Rule] = &[
    Rule { id: "accelerator", read: accelerator, why: "Without KVM, QEMU emulates each instruction.", cost: RESTART },
    Rule { id: "vcpu-pinning", read: pinning, why: guest::VCPU_PINNING.why, cost: guest::VCPU_PINNING.cost },
    Rule {
        id: "emulator-threads",
        read: emulator,
        why: guest::EMULATOR_THREADS.why,
        cost: guest::EMULATOR_THREADS.cost,
    },
    Rule {
        id: "vcpu-priority",
        read: priority,
        why: starvation::VCPU_PRIORITY.why,
        cost: starvation::VCPU_PRIORITY.cost,
    },
    Rule { id: "cpu-quota", read: quota, why: guest::CPU_QUOTA.why, cost: guest::CPU_QUOTA.cost },
];

fn accelerator(domain: &Domain) -> Finding {
    match domain.root.attribute("type") {
        Some("kvm") => ok("It uses KVM."),
        other => fail(format!("Its type is {}.", other.unwrap_or("missing"))).fix("Write `<domain type='kvm'>`."),
    }
}

fn whereabouts(cpus: &[u32]) -> String {
    if cpus.is_empty() { "any CPU".into() } else { cpu_words(cpus) }
}

fn pinning(domain: &Domain) -> Finding {
    let now = some_of(domain.vcpus.iter().map(|vcpu| format!("vCPU {} on {}", vcpu.index, whereabouts(&vcpu.cpus))));
    let has_own_cpu = |vcpu: &&Vcpu| {
        let shares = |other: &Vcpu, cpu| other.index != vcpu.index && other.may_use(cpu);
        matches!(&vcpu.cpus[..], [cpu] if !domain.vcpus.iter().any(|other| shares(other, cpu)))
    };
    let loose: Vec<_> = domain.real_time_vcpus().filter(|vcpu| !has_own_cpu(vcpu)).map(|vcpu| vcpu.index).collect();
    if !loose.is_empty() {
        return fail(format!("These vCPUs have no CPU to themselves: {}. Now: {now}.", format_cpu_list(&loose)))
            .fix("In `<cputune>`, give each a `<vcpupin>` whose cpuset is one isolated CPU, and pin the other vCPUs elsewhere.");
    }
    if domain.real_time_cpus().contains(&0) {
        return warn(format!("A real-time vCPU is on CPU 0, which the host always uses: {now}."))
            .fix("Pin it to an isolated CPU.");
    }
    ok(format!("Pinned: {now}."))
}

fn emulator(domain: &Domain) -> Finding {
    let cpus = domain.real_time_cpus();
    let overlaps = |own: &[u32]| own.iter().any(|cpu| cpus.contains(cpu));
    let intruders: Vec<_> = domain.other_threads.iter().filter(|(_, own)| own.is_empty() || overlaps(own)).collect();
    if intruders.is_empty() {
        return ok("The VMM's other threads are pinned to other CPUs.");
    }
    let now = some_of(intruders.iter().map(|(name, own)| format!("{name} on {}", whereabouts(own))));
    let example = if cpus.contains(&0) { "`<emulatorpin>`" } else { "`<emulatorpin cpuset='0'/>`" };
    fault(intruders.iter().any(|(_, own)| overlaps(own)), format!("These may run on a real-time vCPU's CPU: {now}."))
        .fix(format!(
            "In `<cputune>`, give them the host's own CPUs, with {example} and an `<iothreadpin>` for each I/O thread."
        ))
}

fn priority(domain: &Domain) -> Finding {
    let with = |wanted: fn(Option<u32>) -> bool| {
        let vcpus = domain.real_time_vcpus().filter(|vcpu| wanted(vcpu.priority));
        format_cpu_list(&vcpus.map(|vcpu| vcpu.index).collect::<Vec<_>>())
    };
    let element = |vcpus: &str| format!("`<vcpusched vcpus='{vcpus}' scheduler='fifo' priority='1'/>`");
    let highest = with(|priority| priority == Some(99));
    if !highest.is_empty() {
        return warn(format!(
            "These vCPUs have priority 99, so no thread of the kernel can run before them: {highest}."
        ))
        .fix(format!("Write {}.", element(&highest)));
    }
    match with(|priority| priority.is_none()) {
        ordinary if ordinary.is_empty() => ok("The real-time vCPUs have a real-time priority."),
        ordinary => warn(format!("These vCPUs are ordinary tasks: {ordinary}.")).fix(format!(
            "First run `kvmlat audit` on the host, and meet the conditions that it gives for vcpu-priority. Then add \
             {} \
             to `<cputune>`.",
            element(&ordinary)
        )),
    }
}

fn quota(domain: &Domain) -> Finding {
    let is_set = |name: &&str| {
        let value = domain.find(&format!("cputune/{name}")).and_then(|quota| quota.text()?.trim().parse::<i64>().ok());
        value.is_some_and(|microseconds| microseconds > 0)
    };
    let quotas = ["quota", "global_quota", "emulator_quota", "iothread_quota"].into_iter().filter(is_set);
    match some_of(quotas.map(|name| format!("`<{name}>`"))) {
        list if list.is_empty() => ok("No quota limits its time."),
        list => fault(
            domain.real_time_vcpus().any(|vcpu| vcpu.priority.is_none()),
            format!("Its time is limited by {list}."),
        )
        .fix("Remove that from `<cputune>`."),
    }
}
