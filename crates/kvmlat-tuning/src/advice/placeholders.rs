//! The placeholders in the catalogue's texts, such as `{cpus}` and `{pid}`.

use kvmlat_host::{RunningVm, cpu_words, format_cpu_list, format_cpu_mask};
use kvmlat_model::cause::{Kind, Term};

use super::aims;
use super::case::Case;
use crate::settings::VmmOption;
use crate::settings::launcher::Launcher;

/// The placeholders whose stand-ins need no value.
const IN_SENTENCES: &[&str] = &["record", "first", "elsewhere", "here", "name", "detail", "sender", "guest_task"];

impl Case<'_> {
    /// `text` with its placeholders replaced. `None` if a command lacks a value; in a sentence, words stand in.
    /// Only numbers and a quoted domain name ever go into a command: a name from a trace could be anything.
    pub fn fill(&self, text: &str) -> Option<String> {
        let mut pieces = text.split('{');
        let start = pieces.next().unwrap_or_default().to_owned();
        pieces.try_fold(start, |filled, piece| {
            let (key, rest) = piece.split_once('}').unwrap_or(("", piece));
            let in_words = || IN_SENTENCES.contains(&key).then(|| stand_in(key));
            Some(filled + &self.value(key).or_else(in_words)? + rest)
        })
    }

    fn value(&self, key: &str) -> Option<String> {
        let cpus = Some(self.cpus()).filter(|cpus| !cpus.is_empty());
        let others = || self.other_cpus();
        let host = self.host;
        let widened = |key| Some(format_cpu_list(&host.widened(key, cpus.as_ref()?)));
        match key {
            "record" => Some(format!("kvmlat record --cpu {}", format_cpu_list(cpus.as_ref()?))),
            "cpus" => Some(format_cpu_list(cpus.as_ref()?)),
            "isolcpus" => Some(format!("{}{}", host.isolcpus_flags(), widened(key)?)),
            "nohz_full" | "rcu_nocbs" => widened(key),
            "banned" => Some(format_cpu_list(&[host.irqbalance_bans(), cpus?].concat())),
            "here" => Some(cpu_words(&cpus?)),
            "cpu" => Some(cpus?.first()?.to_string()),
            "others" => Some(format_cpu_list(&others()?)),
            "elsewhere" => Some(cpu_words(&others()?)),
            "mask" => Some(format_cpu_mask(&others()?)),
            "name" => Some(self.cause.name.to_string()),
            "detail" => self.cause.detail.clone().map(String::from),
            "sender" => self.cause.sender.clone(),
            "pid" if self.is_several() => None,
            "pid" => Some(self.pids().first()?.to_string()),
            "tid" => Some(self.parts().find_map(|(spike, _)| spike.host_tid)?.to_string()),
            "irq" => Some(self.irq()?.to_string()),
            "poll_ns" => Some(self.poll_ns()?.to_string()),
            "whereabouts" => Some(self.whereabouts()),
            "pin" => self.pin_vcpus(),
            "raise" => self.raise_vcpus(),
            "unless_raised" => Some(match self.vcpu_priority() {
                Some(_) => String::new(),
                None => format!(" Skip this if `chrt -p {}` shows one.", self.vcpus().first()?.host_tid?),
            }),
            "pin_emulator" => self.pin_emulator(),
            "lower_workers" => self.lower_workers(),
            "in_place_of_move" => aims::in_place_of_move(self),
            "guest_task" => self.guest_task(),
            "lock" => {
                let cpu_pm = host.vm().is_some_and(RunningVm::may_have_cpu_pm);
                Some(self.launcher().start_with(VmmOption::LockMemory { cpu_pm }))
            }
            _ => Some(self.launcher().start_with(vmm_option(key)?)),
        }
    }

    /// The guest's task that held the interrupt off in a spike of this cause.
    fn guest_task(&self) -> Option<String> {
        let mut parts = self.parts().flat_map(|(spike, _)| &spike.parts);
        let holder = parts.find(|part| part.kind == Kind::Guest && part.detail == Some(Term::HeldOff.into()))?;
        Some(format!("the guest's task {}", holder.name.kernel_name()?))
    }
}

fn vmm_option(key: &str) -> Option<VmmOption> {
    Some(match key {
        "lock" => VmmOption::LockMemory { cpu_pm: false },
        "cpu_pm" => VmmOption::LockMemory { cpu_pm: true },
        "huge_pages" => VmmOption::HugePages,
        "no_merging" => VmmOption::NoMerging,
        "tsc_deadline" => VmmOption::TscDeadline,
        "no_pmu" => VmmOption::NoPmu,
        _ => return None,
    })
}

/// What stands for a placeholder in the docs, and in a sentence if its value is not known.
pub fn stand_in(key: &str) -> String {
    if let Some(option) = vmm_option(key) {
        return Launcher::Unknown.start_with(option);
    }
    let words = match key {
        "cpus" | "cpu" | "nohz_full" | "rcu_nocbs" | "banned" => "<cpu>",
        "isolcpus" => "managed_irq,domain,<cpu>",
        "record" => "kvmlat record",
        "first" | "unless_raised" => "",
        "whereabouts" => "has no CPU of its own",
        "pin" => "`taskset -pc <cpu> <vcpu-tid>`, or `virsh vcpupin`",
        "raise" => "`chrt -f -p 1 <vcpu-tid>`",
        "pin_emulator" => "`taskset -pc <other-cpus> <pid>`, or `virsh emulatorpin`",
        "lower_workers" => "chrt -o -p 0 <pid>",
        "in_place_of_move" => "If it is a busy real-time task, give it another isolated CPU, or stop it.",
        "guest_task" => "the guest's code",
        "others" => "<other-cpus>",
        "elsewhere" => "the other CPUs",
        "here" => "the vCPU's CPU",
        "mask" => "<hex-mask-of-other-cpus>",
        "name" => "the task",
        "detail" => "this function",
        "sender" => "the sender",
        "pid" => "<pid>",
        "tid" => "<vcpu-tid>",
        "irq" => "<irq>",
        "poll_ns" => "<longest-idle-ns>",
        _ => "?",
    };
    words.into()
}
