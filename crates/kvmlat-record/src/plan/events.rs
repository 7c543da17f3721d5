//! Which events to ask trace-cmd for on this host, and the filter of each.

use kvmlat_model::events::EventSet::{self, Minimal, Standard};
use kvmlat_model::events::Scope::{self, AimedAt, Everywhere, Measured, MeasuredVcpus};
use kvmlat_model::events::{DELIVERY, GUEST, HALT_ENDS, HOST, KernelEvent, SLEEP_STATES, selects};

use super::target::Target;
use crate::host::machine::Machine;

/// An event to enable on the host, and its filter.
pub type HostEvent = (String, Option<String>);

/// What decides the host's events.
pub struct HostChoice<'a> {
    /// How much to record.
    pub set: EventSet,
    /// The user's own patterns.
    pub extra: &'a [String],
    /// The host.
    pub machine: &'a Machine,
    /// What is recorded.
    pub target: &'a Target,
    /// Whether the guest is not traced, has a vCPU that never sleeps, or is measured by its devices.
    pub follows_delivery: bool,
}

impl HostChoice<'_> {
    /// The only CPUs that log anything, if there is such a limit. A mask costs an event nothing, unlike a filter.
    pub fn traced_cpus(&self) -> Option<Vec<u32>> {
        (self.set == Minimal && !self.measures_every_cpu()).then(|| self.target.cpus.clone())
    }

    /// The events, out of those that are `available`.
    pub fn events(&self, available: &[String]) -> Vec<HostEvent> {
        let idle_driver = self.machine.read("/sys/devices/system/cpu/cpuidle/current_driver");
        let tables = [
            (HOST, true),
            (DELIVERY, self.follows_delivery),
            (SLEEP_STATES, idle_driver.is_some_and(|driver| driver != "none")),
            (HALT_ENDS, !available.contains(&KernelEvent::KvmFpu.to_string())),
        ];
        let rows = tables.into_iter().filter(|(_, is_needed)| *is_needed).flat_map(|(table, _)| table);
        let rows = rows.filter(|(from, ..)| *from <= self.set);
        let built_in = rows.flat_map(|&(_, scope, selectors)| selectors.iter().map(move |one| (one.pattern(), scope)));
        let mut chosen: Vec<HostEvent> = Vec::new();
        for (pattern, scope) in built_in.chain(self.extra.iter().map(|pattern| (pattern.clone(), Measured))) {
            for event in available.iter().filter(|event| selects(&pattern, event)) {
                if chosen.iter().all(|(name, _)| name != event) {
                    chosen.push((event.clone(), self.filter(scope)));
                }
            }
        }
        chosen
    }

    fn filter(&self, scope: Scope) -> Option<String> {
        match scope {
            _ if self.set != Standard || self.measures_every_cpu() => None,
            Everywhere => None,
            MeasuredVcpus if !self.has_vcpus_elsewhere() => None,
            Measured | MeasuredVcpus => Some(any_of(&["CPU"], &self.target.cpus)),
            AimedAt(fields) => Some(any_of(&[&["CPU"], fields].concat(), &self.target.cpus)),
        }
    }

    fn measures_every_cpu(&self) -> bool {
        self.target.cpus == self.machine.online_cpus()
    }

    /// Whether any vCPU of any VM may run on a CPU that is not measured.
    fn has_vcpus_elsewhere(&self) -> bool {
        let Target { all_vms, vm, cpus, .. } = self.target;
        let stays = |allowed: &[u32]| !allowed.is_empty() && allowed.iter().all(|cpu| cpus.contains(cpu));
        all_vms.iter().chain([vm]).flat_map(|vm| &vm.vcpus).any(|vcpu| !stays(&vcpu.allowed_cpus))
    }
}

/// The patterns for the guest, whose agent ignores those that its kernel lacks.
pub fn guest(set: EventSet, extra: &[String]) -> Vec<String> {
    let built_in = GUEST.iter().filter(|(from, _)| *from <= set).flat_map(|(_, selectors)| *selectors);
    built_in.map(|selector| selector.pattern()).chain(extra.iter().cloned()).collect()
}

/// The trace option for the guest, which trace-cmd sets back afterwards. With `record-cmd` the kernel saves task names
/// at every wake-up and switch. `sched_switch` has the names too.
pub fn guest_option(set: EventSet) -> Option<&'static str> {
    (set == Minimal).then_some("norecord-cmd")
}

/// Checks a pattern from the command line.
pub fn parse_pattern(text: &str) -> Result<String, String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "_-:*".contains(c);
    if !text.is_empty() && !text.starts_with('-') && text.chars().all(allowed) && text.matches('*').count() <= 4 {
        Ok(text.into())
    } else {
        Err("write an event as SYSTEM:NAME, such as power:cpu_frequency; * stands for any text".into())
    }
}

/// A tracefs filter that passes if any of `fields` is one of `cpus`. The field `CPU` is where the event happened.
pub(super) fn any_of(fields: &[&str], cpus: &[u32]) -> String {
    let test = |field: &str, run: &[u32]| match run {
        [first, .., last] => format!("({field}>={first}&&{field}<={last})"),
        _ => format!("{field}=={}", run[0]),
    };
    let tests = fields.iter().flat_map(|field| cpus.chunk_by(|a, b| a + 1 == *b).map(move |run| test(field, run)));
    tests.collect::<Vec<_>>().join("||")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn even_the_minimal_set_sees_a_timer_that_was_armed_too_late() {
        assert!(guest(Minimal, &[]).iter().any(|pattern| selects(pattern, "timer:hrtimer_start_expired")));
    }

    #[test]
    fn a_guest_logs_few_events_between_a_deadline_and_its_thread() {
        let path = "irq_vectors:local_timer_entry timer:hrtimer_expire_entry sched:sched_waking sched:sched_wakeup \
            timer:hrtimer_expire_exit irq_vectors:local_timer_exit sched:sched_switch syscalls:sys_exit_clock_nanosleep";
        let logged = |set| {
            let patterns = guest(set, &[]);
            path.split(' ').filter(|event| patterns.iter().any(|pattern| selects(pattern, event))).count()
        };
        assert_eq!([Minimal, Standard, EventSet::Full].map(logged), [3, 5, 8]);
    }

    #[test]
    fn filters_fold_runs_of_cpus() {
        assert_eq!(any_of(&["CPU", "cpu"], &[1, 4, 5, 6]), "CPU==1||(CPU>=4&&CPU<=6)||cpu==1||(cpu>=4&&cpu<=6)");
    }
}
