//! The sentences that say what the trace shows of one cause.

use kvmlat_model::cause::Kind;
use kvmlat_units::{count, counted, duration, percent};

use super::case::Case;
use super::patterns;
use super::sign::Pattern;

impl Case<'_> {
    /// What the trace shows, in figures.
    pub fn evidence(&self) -> String {
        let cause = self.cause;
        let spike = if self.host_view { "late entry tick" } else { "spike" };
        let share = percent(cause.total_ns, self.all_ns);
        let subject = match cause.kind {
            Kind::HostTask | Kind::HostIrq | Kind::GuestTask | Kind::GuestIrq => cause.name.to_string(),
            Kind::HostSoftirq => format!("The {} softirq", cause.name),
            _ => "It".into(),
        };
        let leads = match cause.spikes {
            0 => format!("never the largest part of a {spike}, but {share} of all spike time"),
            spikes => format!("the largest part of {}, and {share} of all spike time", counted(spikes, spike)),
        };
        let mut sentences = vec![format!("{subject} is {leads}. It adds up to {} to a spike.", duration(cause.max_ns))];

        if let Some(split) = cause.splits.first().filter(|split| split.ns < cause.total_ns / 10 * 9) {
            let share = percent(split.ns, cause.total_ns);
            sentences.push(match &split.detail {
                Some(detail) => format!("Of that, {share}: {detail}."),
                None => format!("For {share} of it the trace has no detail."),
            });
        }
        if self.is_several() {
            sentences.push(format!("At least {} tasks have that name; look at what starts them.", self.pids().len()));
        }
        let every = self.period_ns().map(|period| format!("every {}", duration(period)));
        match (self.noise(), every) {
            (Some(noise), every) => {
                let every = every.map(|every| format!(", {every}")).unwrap_or_default();
                sentences.push(format!("It ran {} on CPU {}{every}.", counted(noise.count, "time"), noise.cpu));
            }
            (None, Some(every)) => sentences.push(format!("It recurs {every}.")),
            (None, None) => {}
        }
        if let Some(sender) = &cause.sender {
            sentences.push(format!("{} by {sender}.", if cause.kind == Kind::HostTask { "Queued" } else { "Sent" }));
        }
        sentences.extend(self.context());
        sentences.join(" ")
    }

    /// What else bears on this kind of cause, or limits what the trace can say of it.
    fn context(&self) -> Option<String> {
        match self.cause.kind {
            Kind::Exit | Kind::Userspace => {
                let exit = self.vm.exits.iter().find(|exit| self.cause.name.kernel_name() == Some(&exit.reason))?;
                let detail = exit.details.iter().find(|detail| Some(&detail.detail) == self.cause.detail.as_ref());
                let (exits, mean) = detail.map_or((exit.count, exit.mean_ns), |detail| (detail.count, detail.mean_ns));
                let unseen = match self.cause.kind == Kind::Exit && self.vm.noise.is_empty() {
                    true => {
                        " The trace shows no host task or interrupt; if these were not recorded, they may be part \
                        of this time."
                    }
                    false => "",
                };
                let burst = self.burst().map(|exits| format!(" They come in bursts, of about {exits} in one spike."));
                let is_apic = Pattern::AnyApicAccess.fits(self.cause.detail.as_ref());
                let emulated = match is_apic && patterns::lacks_apic_virtualisation(self) {
                    true => " The guest has no APICv or AVIC, so KVM emulates each access.",
                    false => "",
                };
                let burst = burst.unwrap_or_default();
                Some(format!(
                    "The trace has {} such exits, of {} on average.{burst}{emulated}{unseen}",
                    count(exits),
                    duration(mean?)
                ))
            }
            Kind::HostTask | Kind::Throttled => Some(match self.vcpu_priority()? {
                0 => "The vCPU has no real-time priority.".into(),
                priority => format!("The vCPU runs at real-time priority {priority}."),
            }),
            Kind::Guest | Kind::GuestTask | Kind::GuestIrq if !self.vm.merged => {
                Some("Without the host's side, time that the host took is counted here too.".into())
            }
            _ => None,
        }
    }
}
