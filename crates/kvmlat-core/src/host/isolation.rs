//! Questions about a set of CPUs that both the audit and the advice ask. `None` is "not known".

use super::{Fact, Snapshot, paths};

impl Snapshot {
    /// The online CPUs that are left for the host's own work once `cpus` are set aside.
    pub(crate) fn housekeeping(&self, cpus: &[u32]) -> Option<Vec<u32>> {
        let others: Vec<_> = self.cpu_list(paths::ONLINE)?.into_iter().filter(|cpu| !cpus.contains(cpu)).collect();
        let lists = [paths::ISOLATED, paths::CPUSET_ISOLATED, paths::NOHZ_FULL];
        let mut reserved: Vec<_> = lists.iter().filter_map(|path| self.cpu_list(path)).flatten().collect();
        reserved.extend(self.siblings(cpus).unwrap_or_default());
        let free: Vec<_> = others.iter().copied().filter(|cpu| !reserved.contains(cpu)).collect();
        [free, others].into_iter().find(|list| !list.is_empty())
    }

    /// The other hardware threads of the cores of `cpus`.
    pub(crate) fn siblings(&self, cpus: &[u32]) -> Option<Vec<u32>> {
        let lists = cpus.iter().map(|&cpu| self.cpu_list(&paths::cpu(cpu, paths::SIBLINGS)));
        Some(lists.collect::<Option<Vec<_>>>()?.concat().into_iter().filter(|cpu| !cpus.contains(cpu)).collect())
    }

    /// The CPUs that the scheduler does not balance, by `isolcpus=` or by a cpuset partition.
    pub(crate) fn isolated(&self) -> Option<Vec<u32>> {
        Some([self.cpu_list(paths::ISOLATED)?, self.cpu_list(paths::CPUSET_ISOLATED).unwrap_or_default()].concat())
    }

    /// The CPUs whose tick may stop. A kernel without CONFIG_NO_HZ_FULL has no such file.
    pub(crate) fn tickless(&self) -> Option<Vec<u32>> {
        match self.fact(paths::NOHZ_FULL) {
            Fact::Text(_) => self.cpu_list(paths::NOHZ_FULL),
            Fact::Absent => Some(Vec::new()),
            Fact::Unknown => (self.config("NO_HZ_FULL") == Some(false)).then(Vec::new),
        }
    }

    /// The CPUs that a boot option lists. Empty if it is not given, or is malformed and so ignored.
    pub(crate) fn boot_cpus(&self, key: &str) -> Option<Vec<u32>> {
        let last =
            self.cpu_list(paths::ONLINE).unwrap_or_else(|| self.watched_cpus.clone()).last().copied().unwrap_or(0);
        Some(self.cmdline()?.cpus(key, last).and_then(Result::ok).unwrap_or_default())
    }

    /// Whether the RCU callbacks of `cpu` run elsewhere. Each such CPU has a thread `rcuop/N`.
    pub(crate) fn offloads_rcu(&self, cpu: u32) -> Option<bool> {
        let has_thread = self.runs(&format!("rcuop/{cpu}"));
        if has_thread == Some(true) || self.tickless().is_some_and(|cpus| cpus.contains(&cpu)) {
            return Some(true);
        }
        let complete = self.live && has_thread.is_some() && self.watched_cpus.contains(&cpu);
        if complete || self.config("RCU_NOCB_CPU") == Some(false) {
            return Some(false);
        }
        Some(self.boot_cpus("rcu_nocbs")?.contains(&cpu))
    }

    /// Whether managed interrupts were told to avoid all of `cpus`.
    pub(crate) fn avoids_managed_irqs(&self, cpus: &[u32]) -> Option<bool> {
        let listed = self.boot_cpus("isolcpus")?;
        Some(self.cmdline()?.has_word("isolcpus", "managed_irq") && cpus.iter().all(|cpu| listed.contains(cpu)))
    }

    /// Whether a daemon of this name runs.
    pub(crate) fn runs(&self, name: &str) -> Option<bool> {
        let found = self.tasks.as_ref()?.iter().any(|task| task.name == name);
        (found || !self.tasks_partial).then_some(found)
    }
}
