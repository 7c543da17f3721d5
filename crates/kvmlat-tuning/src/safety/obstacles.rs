//! Missing preconditions in words: as the first step of a remedy, and as the reason why the script leaves it out.

use kvmlat_units::count;

use super::change::{Change, Precondition};
use super::situation::Situation;
use kvmlat_host::{Feature, Task, cpu_words, format_cpu_list};

/// What a change lacks, in words.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Obstacles {
    /// A sentence that says what to do before the change.
    pub first_step: String,
    /// Why the change is not made.
    pub reason: String,
    /// Whether the first step gives an `isolcpus=` option.
    pub names_isolcpus: bool,
    lacking: Vec<Precondition>,
}

impl Obstacles {
    /// `instruction`, which begins with a verb or a command, behind the first step.
    pub fn before(&self, instruction: &str) -> String {
        let mut letters = instruction.chars();
        let first = letters.next().map(|letter| letter.to_ascii_lowercase());
        format!("{} Then {}", self.first_step, first.into_iter().chain(letters).collect::<String>())
    }
}

impl Situation<'_> {
    /// What `change` lacks. `None` if all that keeps it safe is shown to hold.
    pub fn obstacles(&self, change: Change) -> Option<Obstacles> {
        let lacking = self.lacking(change);
        if lacking.is_empty() {
            return None;
        }
        let names: Vec<_> = lacking.iter().map(|&precondition| name(precondition)).collect();
        Some(Obstacles {
            first_step: format!("First make sure that {}.", self.conditions(&lacking)),
            reason: format!("{} Missing, or not known: {}.", change.harm(), names.join("; ")),
            names_isolcpus: lacking.contains(&Precondition::Isolated),
            lacking,
        })
    }

    /// `obstacles`, with a first step that does not repeat what was said of `earlier` at `place`.
    pub fn shortened(&self, obstacles: Obstacles, earlier: &Obstacles, place: &str) -> Obstacles {
        let (said, new): (Vec<_>, Vec<_>) = obstacles.lacking.iter().partition(|one| earlier.lacking.contains(one));
        let first_step = match (said.is_empty(), new.is_empty()) {
            (true, _) => return obstacles,
            (_, true) => format!("First make sure of the same as in {place}."),
            (_, false) => format!("First make sure of the same as in {place}, and that {}.", self.conditions(&new)),
        };
        Obstacles { first_step, names_isolcpus: new.contains(&Precondition::Isolated), ..obstacles }
    }

    /// `obstacles`, for a remedy that follows those which pin the vCPU and isolate its CPU.
    pub fn after_groundwork(&self, obstacles: Obstacles) -> Obstacles {
        let mut new = obstacles.lacking.clone();
        new.retain(|precondition| !matches!(precondition, Precondition::OwnCpu | Precondition::Isolated));
        let first_step = match new.is_empty() {
            true => "First do the steps above.".into(),
            false => format!("First do the steps above, and make sure that {}.", self.conditions(&new)),
        };
        Obstacles { first_step, names_isolcpus: false, ..obstacles }
    }

    fn conditions(&self, lacking: &[Precondition]) -> String {
        let options: Vec<_> = lacking.iter().filter_map(|&precondition| self.boot_option(precondition)).collect();
        let mut clauses: Vec<_> =
            lacking.iter().map(|&precondition| self.clause(precondition, &options, lacking.len() == 1)).collect();
        clauses.dedup();
        let before_last = if clauses.len() > 2 { "; and that " } else { ", and that " };
        listed(&clauses, "; that ", before_last)
    }

    fn boot_option(&self, precondition: Precondition) -> Option<String> {
        if self.cpus.is_empty() || self.cpus.contains(&0) {
            return None;
        }
        let list = |key| format_cpu_list(&self.host.widened(key, &self.cpus));
        match precondition {
            Precondition::Isolated => Some(format!("isolcpus={}{}", self.host.isolcpus_flags(), list("isolcpus"))),
            Precondition::Tickless => Some(format!("nohz_full={}", list("nohz_full"))),
            Precondition::RcuOffloaded => Some(format!("rcu_nocbs={}", list("rcu_nocbs"))),
            _ => None,
        }
    }

    fn clause(&self, precondition: Precondition, boot_options: &[String], is_only: bool) -> String {
        let has_no_fair_server = self.host.has(Feature::FairServer) == Some(false);
        match precondition {
            Precondition::OwnCpu if self.cpus.contains(&0) => "the vCPU has a host CPU to itself, and not CPU 0".into(),
            Precondition::OwnCpu => "the vCPU has a host CPU to itself".into(),
            Precondition::Isolated | Precondition::Tickless | Precondition::RcuOffloaded if boot_options.is_empty() => {
                "the host's boot options isolcpus, nohz_full and rcu_nocbs list that CPU".into()
            }
            Precondition::Isolated | Precondition::Tickless | Precondition::RcuOffloaded => {
                format!("the host boots with `{}`", boot_options.join(" "))
            }
            Precondition::KernelThreadsFirst => self.kernel_threads_clause(),
            Precondition::FairServerOrStalld if !has_no_fair_server => {
                "the fair server or stalld lets starved kernel workers run".into()
            }
            Precondition::FairServerOrStalld | Precondition::Stalld => "stalld lets starved kernel workers run".into(),
            Precondition::AnyGuard => "RT throttling, the fair server or stalld lets a starved task run".into(),
            Precondition::NothingElseSpins => "no other real-time task on the host spins".into(),
            Precondition::NotThrottled if is_only => {
                "RT throttling is off (`sysctl kernel.sched_rt_runtime_us=-1`)".into()
            }
            Precondition::NotThrottled => {
                "RT throttling is off (`sysctl kernel.sched_rt_runtime_us=-1`), which you should do last".into()
            }
            Precondition::OtherVmsPinned => "every other VM has CPUs of its own".into(),
            Precondition::MemoryWithoutKsm => {
                match (self.host.kb_saved_by_ksm(), self.host.memory_kb("MemAvailable")) {
                    (Some(saved), Some(free)) => format!(
                        "the host can do without the {} MiB that KSM saves; it has {} MiB available",
                        count(saved / 1024),
                        count(free / 1024)
                    ),
                    _ => "the host has enough free memory for the pages in /sys/kernel/mm/ksm/pages_sharing".into(),
                }
            }
            Precondition::ErrorsReported => {
                "the firmware or the management controller reports corrected hardware errors".into()
            }
        }
    }

    fn kernel_threads_clause(&self) -> String {
        let Some(threads) = self.outranked_threads() else {
            let place = if self.cpus.is_empty() { "its CPU".into() } else { cpu_words(&self.cpus) };
            return format!(
                "on PREEMPT_RT the threads rcuc, ktimers and irq_work of {place} have a higher priority \
                than the vCPU"
            );
        };
        let names: Vec<_> = threads.iter().map(|task| task.name.as_str()).collect();
        let example = match self.priority {
            Some(priority @ ..99) if !threads.is_empty() => {
                let command = |task: &&Task| format!("chrt -f -p {} {}", priority.max(1) + 1, task.tid);
                format!(" (`{}`)", threads.iter().map(command).collect::<Vec<_>>().join("; "))
            }
            _ => String::new(),
        };
        format!("the vCPU has a lower priority than {}{example}", listed(&names, ", ", " and "))
    }
}

fn name(precondition: Precondition) -> &'static str {
    match precondition {
        Precondition::OwnCpu => "a CPU that the vCPU has to itself",
        Precondition::Isolated => "isolation",
        Precondition::Tickless => "nohz_full",
        Precondition::RcuOffloaded => "offloaded RCU callbacks",
        Precondition::KernelThreadsFirst => "kernel threads with a higher priority than the vCPU",
        Precondition::FairServerOrStalld | Precondition::Stalld | Precondition::AnyGuard => {
            "another way for starved workers to run"
        }
        Precondition::NothingElseSpins => "other real-time tasks that all sleep",
        Precondition::NotThrottled => "RT throttling that is off",
        Precondition::OtherVmsPinned => "pinning of the other VMs",
        Precondition::MemoryWithoutKsm => "enough free memory",
        Precondition::ErrorsReported => "another way for them to be reported",
    }
}

fn listed(items: &[impl AsRef<str>], separator: &str, before_last: &str) -> String {
    let items: Vec<_> = items.iter().map(AsRef::as_ref).collect();
    match items.split_last() {
        Some((last, first)) if !first.is_empty() => format!("{}{before_last}{last}", first.join(separator)),
        _ => items.concat(),
    }
}
