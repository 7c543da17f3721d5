//! The message of each finding: what happened, what that affects, and what to do.

use std::fmt;

use kvmlat_units::{count, counted, duration, instant, percent};

use super::sorts::{Column, Extent, Finding, GuestLack, HostBeside, HostLack, Misalignment, RecordCommand, Unusable};
use crate::report::{Gap, GapReason, Role};

const APART: &str = "so host and guest are not merged. The report shows each of the two traces by itself";

pub(super) fn describe(finding: &Finding) -> String {
    match finding {
        Finding::Damaged { trace, offset, what, cpu, after_ns, more_places } => {
            let cpu = cpu.map(|cpu| format!(" of CPU {cpu}")).unwrap_or_default();
            let after = after_ns.map(|ns| format!(", after the event{cpu} at {}", instant(ns))).unwrap_or_default();
            let more = if *more_places > 0 { format!(" and in {}", counted(*more_places, "more place")) } else { String::new() };
            format!(
                "{trace} is damaged from byte {}{after}{more}: {what}. The report covers what could be read. Copy the file again, or record again with enough disk space.",
                count(*offset)
            )
        }
        Finding::CutMidLine { trace } => {
            format!("{trace} ends in the middle of a line, so it was cut short. The report covers what is there.")
        }
        Finding::TracesCut { held_ns, run_ns } => format!(
            "The traces hold {} of a run of {}, so they were cut. Use the files that `kvmlat record` wrote, or add `--since 0s` to judge only the part that they hold.",
            duration(*held_ns),
            duration(*run_ns)
        ),
        Finding::UnreadLines { trace, lines, first_line } => format!(
            "{trace}: skipped {} that could not be read as an event, the first at line {first_line}. If those lines are events, use the trace.dat file instead of this text.",
            counted(*lines, "line")
        ),
        Finding::NoColumn { trace, column } => {
            let (column, effect) = match column {
                Column::Task => ("task", "the time of another task may be counted as part of an exit"),
                Column::Cpu => ("CPU", "all its events are treated as events of one CPU"),
            };
            format!("{trace} has no {column} column, so {effect}. Use the trace.dat file, or the complete output of `trace-cmd report -t`.")
        }
        Finding::LostEvents { trace, role, events, gaps, extent } => format!(
            "{trace} lost {} in {}{}. {}. Record again with `kvmlat record`, which makes the buffers large enough, or with `--events minimal`.",
            lost(*events),
            counted(*gaps, "gap"),
            covering(*extent),
            effect_of_gaps(*role),
        ),
        Finding::UnplacedLosses { trace, events } => format!(
            "{trace} lost {}, and does not show when. Record again with larger buffers (perf: -m 64M), or with fewer events.",
            counted(*events, "event")
        ),
        Finding::Overwritten { trace, events, whole_from_ns } => format!(
            "{trace} lost {} at its start, because the oldest were overwritten. The rest is complete. To judge only that part, pass `--since {}`.",
            lost(*events),
            // Instants are printed in microseconds, and this one must not round down.
            instant(whole_from_ns.saturating_add(999))
        ),
        Finding::Holes { trace, role, holes, extent } => format!(
            "Events are missing from {trace}, although the kernel reported no loss. It has {}{}. {}.{} Record again with `kvmlat record`, and do not filter or edit the trace.",
            counted(*holes, "hole"),
            covering(*extent),
            effect_of_gaps(*role),
            if *role == Role::Host { " Some holes cannot be detected, so the longest times of exits may be too high." } else { "" },
        ),
        Finding::TooMany => "The recording has more distinct names, measuring threads or vCPU threads than any real system, so some of them are counted together. It may be damaged.".into(),

        Finding::MixedClocks { trace } => format!(
            "The instances of {trace} use different clocks, so their events may be out of order. Record them all with one clock."
        ),
        Finding::FittedFrequency { trace, khz } => format!(
            "{trace} counts time in TSC cycles. Its timer events give a frequency of {} kHz. To use another frequency, pass --tsc-khz.",
            count(*khz)
        ),
        Finding::SplitCycles { trace } => format!(
            "{trace} is from `trace-cmd split`, which drops the unit of its timestamps, so only counts are given. Use the original file, and choose a part with --since and --until."
        ),
        Finding::RawCycles { trace } => format!(
            "{trace} is in raw TSC cycles and does not say their frequency, so only counts are given. Pass --tsc-khz with the host's TSC frequency."
        ),
        Finding::EstimatedFrequency { trace, khz } => format!(
            "{trace} is in raw TSC cycles, read as {} kHz. That is an estimate from the lengths of its halts, so every time may be off by about 0.1%. Pass --tsc-khz for exact times.",
            count(*khz)
        ),
        Finding::NoTime { trace } => format!(
            "The timestamps of {trace} are not a measure of time, so only counts are given. Record again with `kvmlat record`."
        ),
        Finding::SinceBeforeStart { since_ns } => format!(
            "--since is the timestamp {}, before the recording starts, so it has no effect. For a time after the start, add a unit, such as 2s.",
            instant(*since_ns)
        ),
        Finding::Unaligned { trace, why } => {
            let why = match why {
                Misalignment::NoShift => "has no time shift to the host's clock",
                Misalignment::OtherHost => "was recorded along with another host trace",
                Misalignment::OtherUnit => "does not keep time in the host's unit",
                Misalignment::ApartInTime => "does not overlap the host's trace in time",
            };
            format!("{trace} {why}, {APART}. The guest's timestamps are from its own clock. `kvmlat record` aligns the two clocks for you.")
        }
        Finding::ClockError { trace, error_ns, inside, events, is_merged } => {
            let effect = " The latencies are still right, but the time of each cause can be wrong by that much. `kvmlat record` aligns x86 clocks exactly.";
            format!(
                "The clock of {trace} is about {} off the host's: only {} of its events appear at a time when the vCPU was running the guest.{}",
                duration(*error_ns),
                percent(*inside as i64, *events as i64),
                if *is_merged { effect } else { "" }
            )
        }
        Finding::ClockErrorTooLarge { vm, error_ns } => format!(
            "The clock error of {vm} is over half the threshold, {APART}. Use a --threshold above {}, or record again with `kvmlat record`.",
            duration(error_ns.saturating_mul(2))
        ),

        Finding::Gap { vm, gap, unmeasurable } => describe_gap(gap, vm, *unmeasurable),
        Finding::UnchosenThreads { vm, pids } => format!(
            "Thread {} of {vm} measured on a vCPU that `kvmlat record --cpu` did not choose, and is not judged. Record without --cpu to judge every vCPU.",
            listed(pids)
        ),

        Finding::GuestMissing { name, why, is_needed } => format!(
            "The trace of {} is missing: {}{}",
            if name.is_empty() { "the guest" } else { name },
            describe_unusable(why),
            if *is_needed { " To judge only the host's trace, pass `--series entry` or `--series stall`." } else { "" }
        ),
        Finding::EmptyTrace { path } => {
            format!("{} holds a trace with no events, so a part of the recording failed. Record again.", path.display())
        }
        Finding::NoGuestTrace { has_ticks, record } => {
            let effect = if *has_ticks {
                "Latencies end at kvm_entry, so they are lower bounds: the guest may have waited longer, and delays inside it are not visible."
            } else {
                "Without it, timer ticks can be measured only if the host's trace has the hrtimer events, or all of KVM's events."
            };
            format!("There is no guest trace. {effect} {record} records both sides.")
        }
        Finding::NoHostTrace { host, record } => {
            let remedy = match host {
                HostBeside::Found(host) => format!("Its host's trace is {}: give that file instead", host.display()),
                HostBeside::Elsewhere => "It was recorded along with a host: give that file too, or name only the guest's file".into(),
                HostBeside::NeverRecorded => format!("{record} on the host records both sides"),
            };
            format!("There are no KVM events, so the host is not visible, and the cause of most delays is unknown. {remedy}.")
        }
        Finding::NoExits { trace, record } => {
            format!("{trace} has no kvm_exit events, so no vCPU is visible. {record} records them.")
        }
        Finding::NoEntries { trace, record } => {
            format!("{trace} has no kvm_entry events, so exits can be counted, but their length is unknown. {record} records them.")
        }
        Finding::HostLacks { trace, lacks, record } => {
            let (events, culprits): (Vec<_>, Vec<_>) = lacks.iter().map(|&lack| events_and_culprit(lack)).unzip();
            format!(
                "{trace} has no {} events, so the time that is shown for an exit may really belong to {}. {record} records them.",
                either(&events),
                either(&culprits)
            )
        }
        Finding::GuestLacks { trace, lack, record } => {
            let lack = match lack {
                GuestLack::Shots => "has Xenomai's timers but not the events that set the hardware timer (shots), so the deadlines are unknown. Xenomai on the I-pipe does not log those events. On Dovetail,",
                GuestLack::ExpiredStarts => "has no hrtimer_start_expired events, so a thread that goes to sleep after its deadline is not measured, and the worst may be missing.",
                GuestLack::Timers => "shows no timer tick. Measuring a tick needs hrtimer_start and hrtimer_expire_entry, or Xenomai's timer shots.",
                GuestLack::Scheduler => "has no scheduler events, so latencies end at the interrupt and not at the thread.",
                GuestLack::Wakings => "has no sched_waking events, so a thread that waits for a POSIX timer or a timerfd is not measured.",
            };
            format!("{trace} {lack} {record} records them.")
        }
        Finding::Arm64TicksUnseen { record } => format!(
            "An arm64 host sees the guest's deadline only while the vCPU is halted, so other ticks are not measured. {record} records both sides."
        ),
        Finding::UndatedTicks { ticks, record } => format!(
            "The trace shows {} without its deadline, so the worst may be missing. {record} records both sides.",
            counted(*ticks, "more tick")
        ),
        Finding::NoVcpuThreads { vm, record } => {
            format!("No host thread could be matched to {vm}, so no cause on the host can be found for its delays. {record} saves which thread runs each vCPU.")
        }
        Finding::InferredVcpus { vm, tids } => format!(
            "The recording does not say which host threads are the vCPUs of {vm}. Its threads ({}) were inferred from their ids and events.",
            listed(tids)
        ),

        Finding::RecordingFailed { failure } => format!("The recording went wrong: {}.", failure.trim_end_matches('.')),
        Finding::LateHeadline { vm, ns, spike_ns } => {
            let spike = spike_ns.map(|ns| format!(" That time had a spike of {}.", duration(ns))).unwrap_or_default();
            format!(
                "The figures of {vm} leave out the first {} of the run, because it had another workload then, or none.{spike} Start the workload before the watch, or fix what is measured with --series.",
                duration(*ns)
            )
        }
        Finding::WatchUnfinished { elapsed_ns } => format!("The watch has not ended: it is still running, or it was killed. These are its figures after {}, and the last few seconds are missing.", duration(*elapsed_ns)),
        Finding::PartlyKept { kept_ns, run_ns, has_totals } => {
            let rest = if *has_totals {
                ". The counts and latencies of the watched series cover the whole run. Causes, spikes and exits cover only the part that was kept."
            } else {
                ", and these ticks were not counted in the rest of it. Pass the --task, --series and --cpu that `kvmlat record` had, or record again."
            };
            format!("The traces hold {} of a run of {}{rest}", duration(*kept_ns), duration(*run_ns))
        }
        Finding::SilentTester { task, silent_ns, run_ns } => format!(
            "{} had no ticks for {} of the run's {}, so the worst may be missing. Keep it running for the whole recording.",
            task.as_deref().unwrap_or("The measured thread"),
            duration(*silent_ns),
            duration(*run_ns),
        ),
        Finding::AgentDelays { vm, total_ns } => format!(
            "The recorder's agent delayed {vm} for {} in all while it sent the trace, and that time is not measured. \
             Record for a shorter time, pass a larger --guest-buffer, or give the agent and its vsock interrupt a vCPU of their own.",
            duration(*total_ns),
        ),
    }
}

fn describe_gap(gap: &Gap, vm: &str, unmeasurable: u64) -> String {
    let (start, length) = (instant(gap.start_ns), duration(gap.end_ns.saturating_sub(gap.start_ns)));
    let who = match (&gap.task, gap.pid, gap.vcpu) {
        (Some(task), Some(pid), _) => format!("{task} (thread {pid} of {vm})"),
        (_, _, Some(vcpu)) => format!("vCPU {vcpu} of {vm}"),
        _ => vm.into(),
    };
    match gap.reason {
        GapReason::GuestEndsEarly => format!(
            "The trace of {vm} ends at {start}, and the host's goes on for {length}. The guest hung, its agent died, or its file was cut. Check the guest, and record again."
        ),
        GapReason::GuestStartsLate => format!(
            "The trace of {vm} begins {length} after the host's. Record again, or leave that time out with `--since {}`.",
            instant(gap.end_ns)
        ),
        GapReason::HostTraceShort => format!(
            "The host's trace lacks {length} from {start} that the trace of {vm} has, so it was cut. Record again."
        ),
        GapReason::Unexpired => format!(
            "{} armed and never seen to expire. The longest wait was that of {who}: {length} past its deadline at {start}. The guest hung, or its timers expire on a vCPU that was not traced, as with nohz_full. `kvmlat record` traces all of them.",
            if gap.count == 1 { "1 timer was".into() } else { format!("{} were", counted(gap.count, "timer")) }
        ),
        GapReason::Overdue => format!(
            "The recording ends during a spike of {who}: the tick that was due at {start} had waited {length} by then. The figures do not include it. Record for longer."
        ),
        GapReason::Hung => format!(
            "{who} had no tick for {length} from {start}, although it is periodic and had not exited. It hung, or it ran on a vCPU that was not traced."
        ),
        GapReason::Unmeasured if gap.task.is_some() => format!(
            "{who} stopped early: its vCPU was not measured for {} in all, the longest time from {start}. Keep all its threads running for the whole recording (cyclictest: -D, and not -l), or judge a part with --until.",
            duration(gap.total_ns)
        ),
        GapReason::Unmeasured => format!(
            "{who} had no timer tick for {length} from {start}. The guest hung or was idle. Keep its workload running for the whole recording, or judge a part with --since and --until."
        ),
        GapReason::LateWhileUnmeasured => format!(
            "While nothing measured {vm}, {} came late, the worst by {length} at {start}. Keep the tester running for the whole recording.",
            counted(gap.count, "timer interrupt")
        ),
        GapReason::MissedPeriods => format!(
            "{who} missed periods {}, although its tick before them was not late enough to explain that. The longest pause was {length} from {start}. It was stalled after it woke, or its own work took that long.",
            counted(gap.count, "time")
        ),
        GapReason::StallInCycle => format!(
            "In {}, the tester was stalled just after it woke, and the trace does not show whether it had read its clock. So the tick of {who} at {start} may have been up to {length} late. The tester's own output shows the true latency.",
            counted(gap.count, "tick")
        ),
        GapReason::Unwatched => format!(
            "{vm} was not watched for {} in all, the longest time for {length} from {start}. The VM or its agent was gone, or a CPU's events came too late. If a vCPU is mostly idle, leave it out with --cpu.",
            duration(gap.total_ns)
        ),
        GapReason::Halted => format!(
            "{vm} was halted for up to {length}, from {start}, and the trace does not show when it should have woken. So it may have woken late. Record the timer events too, or choose `--series stall` to judge the stalls alone."
        ),
        GapReason::MissingEvents => format!(
            "The trace does not show the deadline of {} of {vm}, so the worst may be missing. Start the recording before the workload, and record the guest's timer events on all its CPUs.",
            counted(unmeasurable, "tick")
        ),
    }
}

fn describe_unusable(why: &Unusable) -> String {
    const COPY_AGAIN: &str = "Copy the file again, or record again.";
    match why {
        Unusable::Absent => {
            "it is not beside the host's file. Copy it into that directory, or add its path to the command.".into()
        }
        Unusable::NotRecorded => "its agent sent none. Check the agent, and record again.".into(),
        Unusable::Empty(path) => format!("{} holds no events. {COPY_AGAIN}", path.display()),
        Unusable::Unreadable(path, cause) => format!("{} cannot be read ({cause}). {COPY_AGAIN}", path.display()),
        Unusable::AnotherRun(path) => {
            format!("{} is from another recording. Use the file that came with the host's.", path.display())
        }
    }
}

/// The events that are lacking, and the culprit that only they would show.
fn events_and_culprit(lack: HostLack) -> (&'static str, &'static str) {
    match lack {
        HostLack::Scheduler => ("scheduler", "another task"),
        HostLack::AllInterrupts => ("interrupt", "a host interrupt"),
        HostLack::DeviceInterrupts => ("irq_handler/softirq", "a device's interrupt"),
        HostLack::Ipis => ("irq_vectors/ipi", "an IPI"),
        HostLack::Timers => ("timer", "a late host timer"),
        HostLack::UserspaceExits => ("kvm_userspace_exit", "the VMM"),
    }
}

fn effect_of_gaps(role: Role) -> &'static str {
    match role {
        Role::Host => {
            "Exits and `entry` ticks that overlap the missing events are left out, and the cause of a delay there is unknown"
        }
        Role::Guest => "Ticks that overlap the missing events are left out, so the worst may be missing",
    }
}

fn lost(events: u64) -> String {
    if events == 0 { "events".into() } else { format!("at least {}", counted(events, "event")) }
}

fn covering(extent: Option<Extent>) -> String {
    let words =
        |extent: Extent| format!(", {} in all, the first at {}", duration(extent.total_ns), instant(extent.first_ns));
    extent.map(words).unwrap_or_default()
}

fn listed(ids: &[i32]) -> String {
    ids.iter().map(i32::to_string).collect::<Vec<_>>().join(", ")
}

fn either(words: &[&str]) -> String {
    match words.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} or {last}", others.join(", ")),
        _ => words.concat(),
    }
}

impl fmt::Display for RecordCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The name comes from a file, and the user may paste the command into a shell.
        let is_word = |name: &&str| {
            name.starts_with(char::is_alphanumeric)
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let cpu = self.cpu.map_or("N".into(), |cpu| cpu.to_string());
        write!(f, "`kvmlat record --cpu {cpu} --guest {}`", self.guest.as_deref().filter(is_word).unwrap_or("NAME"))
    }
}
