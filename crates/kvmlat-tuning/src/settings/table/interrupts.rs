//! The device interrupts that can reach the guest's CPUs.

use kvmlat_host::{Irq, Task, format_cpu_list, paths};
use kvmlat_units::counted;

use super::kernel::steer_managed_irqs;
use crate::settings::action::Action;
use crate::settings::finding::{Outcome, fail, fault, moot, ok, some_of, warn};
use crate::settings::moves;
use crate::settings::setting::{Setting, setting};
use crate::settings::subject::{Subject, Unread};

pub const SETTINGS: &[Setting] = &[
    // Before `irqs`, so that the script stops it before it moves them.
    IRQBALANCE,
    IRQS,
    setting(
        "managed-irqs",
        managed_irqs,
        "A storage queue's interrupt cannot be moved by hand. It fires for I/O that was started on its CPUs.",
        "A reboot, or fewer queues.",
    ),
];

pub const IRQBALANCE: Setting = setting(
    "irqbalance",
    irqbalance,
    "irqbalance moves interrupts every ten seconds, and undoes affinities that were set by hand.",
    "Interrupts stay where they are, however the load shifts.",
)
.shown_by(|subject| subject.host.runs("irqbalance")?.then(|| "irqbalance runs".into()));

fn irqbalance(subject: &Subject) -> Outcome {
    if !subject.runs("irqbalance")? {
        return Ok(moot("irqbalance does not run."));
    }
    let banned = subject.host.irqbalance_bans();
    if !subject.cpus.is_empty() && subject.outside(&banned).is_empty() {
        return Ok(moot(format!("irqbalance runs, and avoids {}.", subject.cpus_in_words())));
    }
    let list = format_cpu_list(&[banned, subject.cpus.clone()].concat());
    let masked = subject.host.irqbalance_setting("IRQBALANCE_BANNED_CPUS").is_some();
    let instead = if masked { ", in place of IRQBALANCE_BANNED_CPUS" } else { "" };
    Ok(fail(format!("irqbalance runs, and may send interrupts to {}.", subject.cpus_in_words()))
        .fix(format!("`systemctl disable --now irqbalance`, or set IRQBALANCE_BANNED_CPULIST={list} for it{instead}."))
        .actions([Action::StopService("irqbalance")]))
}

fn named(irqs: &[&Irq]) -> String {
    some_of(irqs.iter().map(|irq| format!("{} ({})", irq.irq, irq.name)))
}

pub const IRQS: Setting = setting(
    "irqs",
    irqs,
    "Each device interrupt takes the CPU from the guest, for 2 to 100 µs.",
    "The other CPUs take the interrupts.",
);

fn irqs(subject: &Subject) -> Outcome {
    subject.require_cpus()?;
    // A passed-through device's interrupt may be just where it belongs.
    let movable =
        subject.irqs()?.iter().filter(|irq| !irq.managed && !irq.is_per_cpu() && !irq.name.starts_with("vfio"));
    let movable: Vec<_> = movable.collect();
    let allowed: Vec<_> = movable.iter().copied().filter(|irq| subject.touches(&irq.allowed_cpus)).collect();
    let (here, might): (Vec<_>, Vec<_>) = allowed.into_iter().partition(|irq| subject.touches(irq.targets()));
    if here.is_empty() && might.is_empty() {
        if let Some(irq) = movable.iter().find(|irq| irq.allowed_cpus.is_empty()) {
            return Err(Unread::Because(format!("The affinity of IRQ {} could not be read.", irq.irq)));
        }
        let pending: Vec<_> = movable.iter().copied().filter(|irq| subject.touches(irq.targets())).collect();
        let note = if pending.is_empty() {
            String::new()
        } else {
            format!(" To move when it next fires: {}.", named(&pending))
        };
        return Ok(ok(format!("No movable interrupt is allowed on {}.{note}", subject.cpus_in_words())));
    }
    let lists = [("Sent to", &here), ("Sent elsewhere now, but allowed on", &might)];
    let sentences = lists.iter().filter(|(_, irqs)| !irqs.is_empty());
    let sentences: Vec<_> =
        sentences.map(|(how, irqs)| format!("{how} {}: IRQ {}.", subject.cpus_in_words(), named(irqs))).collect();
    let first = here.iter().chain(&might).next().map_or(0, |irq| irq.irq);
    let others = format_cpu_list(&subject.host_cpus()?);
    Ok(fault(!here.is_empty(), sentences.join(" "))
        .fix(format!("`echo {others} > {}`, and do the same for the others.", paths::irq_affinity(first)))
        .actions([Action::MoveIrqs { required: here.iter().chain(&might).map(|irq| irq.irq).collect() }])
        .withheld_if(subject.no_room()))
}

fn managed_irqs(subject: &Subject) -> Outcome {
    let managed: Vec<_> = subject.irqs()?.iter().filter(|irq| irq.managed && !irq.is_per_cpu()).collect();
    let here: Vec<_> = managed.iter().copied().filter(|irq| subject.touches(irq.targets())).collect();
    if here.is_empty() {
        return match managed.iter().find(|irq| irq.targets().is_empty()) {
            Some(irq) => Err(Unread::Because(format!("The affinity of IRQ {} could not be read.", irq.irq))),
            None => Ok(ok(format!("No managed interrupt is sent to {}.", subject.cpus_in_words()))),
        };
    }
    let counts = here.iter().flat_map(|irq| subject.cpus.iter().filter_map(|cpu| irq.counts.get(cpu)));
    let fired = counts.fold(0_u64, |sum, &count| sum.saturating_add(count));
    let is_handler = |task: &&Task| here.iter().any(|irq| task.name.starts_with(&format!("irq/{}-", irq.irq)));
    let threads = some_of(subject.host.tasks.iter().flatten().filter(is_handler).map(moves::scheduled));
    let threads = if threads.is_empty() { threads } else { format!(" Handled by {threads}.") };
    let message = format!(
        "Sent to {}: IRQ {}, {} so far.{threads}",
        subject.cpus_in_words(),
        named(&here),
        counted(fired, "time")
    );
    let shared = here.iter().any(|irq| irq.allowed_cpus.iter().any(|cpu| !subject.cpus.contains(cpu)));
    Ok(match (shared, fired) {
        (false, 0) => ok(message + " Such a queue stays silent unless I/O is started there."),
        (true, _) if subject.host.avoids_managed_irqs(&subject.cpus) != Some(true) => {
            steer_managed_irqs(subject, fault(fired > 0, message).fix("It serves other CPUs too."))
        }
        _ => warn(message)
            .fix(format!("Start no I/O from {}: keep the VMM's other threads away.", subject.cpus_in_words())),
    })
}
