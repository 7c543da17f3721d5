//! Advice for causes as the analysis names them.

use kvmlat_host::{Policy, RunningVm, Task, VcpuThread, paths};
use kvmlat_model::cause::{Access, Label, Term};
use kvmlat_model::report::{Exit, Noise, OtherSpikes, Part, Split, Vcpu};

use super::catalogue::{by_id, entries};
use super::sign::{Pattern, Sign};
use super::*;

pub(super) fn cause(kind: Kind, name: &str, detail: &str) -> Cause {
    let detail = (!detail.is_empty()).then(|| detail.into());
    Cause {
        kind,
        name: name.into(),
        detail,
        spikes: 3,
        total_ns: 900_000,
        max_ns: 300_000,
        worst_ns: vec![310_000],
        ..Cause::default()
    }
}

/// One vCPU, thread 700, at SCHED_FIFO 50 on CPU 4.
pub(super) fn vm(causes: Vec<Cause>) -> Vm {
    let part = |cause: &Cause| Part {
        kind: cause.kind,
        name: cause.name.clone(),
        detail: cause.detail.clone(),
        pid: Some(99),
        ..Part::default()
    };
    let spikes = vec![Spike { host_tid: Some(700), parts: causes.iter().map(part).collect(), ..Spike::default() }];
    let vcpus = vec![Vcpu { host_tid: Some(700), priority: Some(49), host_cpus: vec![4], ..Vcpu::default() }];
    Vm { merged: true, causes, spikes, vcpus, ..Vm::default() }
}

fn host(files: &[(&str, &str)]) -> Snapshot {
    let base = [(paths::ONLINE, "0-7"), (paths::ISOLATED, "")];
    let files = base.iter().chain(files).map(|&(path, text)| (path.into(), text.into())).collect();
    Snapshot { live: true, files, ..Snapshot::default() }
}

fn one(cause: Cause, kernel: Option<&str>, host: Option<&Snapshot>) -> Advice {
    advise(&vm(vec![cause]), kernel, host).remove(0)
}

fn ids(advice: &Advice) -> Vec<&str> {
    advice.candidates.iter().map(|candidate| candidate.id.as_str()).collect()
}

#[test]
fn causes_find_their_entries() {
    use Kind::*;
    let cases = [
        (HostTask, "kworker/4:1", "vmstat_update", "vmstat"),
        (HostTask, "kworker/4:1H", "blk_mq_run_work_fn", "block-work"),
        (HostTask, "kworker/4:1H", "some_drivers_work", "per-cpu-work"),
        (HostTask, "kworker/19:1", "", "unnamed-work"),
        (HostTask, "kworker/19:1", "0xffffffff81234567", "unnamed-work"),
        (HostTask, "kworker/u16:2", "", "unbound-work"),
        (HostTask, "kworker/u16:2", "wb_workfn", "unbound-work"),
        (HostTask, "irq/142-nvme0q5", "", "managed-irq"),
        (HostTask, "irq/33-eth0", "", "device-irq"),
        (HostTask, "CPU 1/KVM", "", "shared-cpu"),
        (HostTask, "vhost-812", "", "vmm-thread"),
        (HostTask, "backup", "", "other-task"),
        (HostIrq, "nvme0q5", "irq 142", "managed-irq"),
        (HostIrq, "enp3s0", "irq 33", "device-irq"),
        (HostIrq, "local_timer", "tick_nohz_handler", "host-tick"),
        (HostIrq, "local_timer", "apic_timer_fn", "timer-exit"),
        (HostIrq, "local_timer", "", "host-timer"),
        (HostIrq, "call_function", "flush_tlb_func.constprop.0", "tlb-shootdown"),
        (HostIrq, "call_function_single", "", "function-call"),
        (HostIrq, "thermal_apic", "", "frequency"),
        (HostSoftirq, "TIMER", "mce_timer_fn", "mce-poll"),
        (HostNmi, "NMI", "perf_event_nmi_handler", "perf-nmi"),
        (HaltWakeup, "HLT", "", "halt"),
        (HaltWakeup, "hlt", "idle-state exit", "idle-state"),
        (Exit, "APIC_WRITE", "APIC 0x380, timer initial count", "apic-write"),
        (Exit, "MSR_WRITE", "MSR 0x80b, EOI", "no-apicv"),
        (Exit, "EPT_MISCONFIG", "", "mmio"),
        (Exit, "npf", "address 0xfed00000, HPET", "mmio"),
        (Exit, "npf", "page fault", "page-fault"),
        (Exit, "npf", "", "nested-fault"),
        (Exit, "EXTERNAL_INTERRUPT", "vector 0xec, local timer", "host-timer"),
        (Exit, "EXTERNAL_INTERRUPT", "vector 0x22", "unnamed-interrupt"),
        (Userspace, "io", "port 0xe9", "port-io"),
        (Throttled, "RT throttling", "", "rt-throttling"),
        (Guest, "idle", "interrupt held off", "guest-irqs-off"),
        (Guest, "cyclictest", "timer not armed yet", "armed-late"),
        (HostTask, "osnoise/4", "", "per-cpu-thread"),
        (HostTask, "rcuop/4", "", "other-task"),
        (Exit, "MSR_WRITE", "MSR 0x830, ICR (sends an IPI)", "apic-write"),
        (Exit, "MSR_READ", "MSR 0x38f, performance counter", "guest-pmu"),
        (Unknown, "host and guest not merged", "", "one-side"),
        (Unknown, "events lost", "", "lost-events"),
    ];
    for (kind, name, detail, id) in cases {
        assert_eq!(one(cause(kind, name, detail), None, None).id.as_deref(), Some(id), "{name} {detail}");
    }
}

#[test]
fn the_names_that_the_analysis_gives_have_entries_of_their_own() {
    let id = |kind, name, detail| one(cause(kind, name, detail), None, None).id.unwrap();
    let unknown = [
        "no host trace",
        "host and guest not merged",
        "inside the guest",
        "events lost",
        "hole in the trace",
        "outside the host's trace",
        "too long before its delivery",
        "kvm_entry not recorded",
        "moving to another CPU",
        "late host timer",
        "late host timer on another CPU",
    ];
    for name in unknown {
        assert_ne!(id(Kind::Unknown, name, ""), "unexplained", "{name}");
    }
    let limits = ["RT throttling", "fair server", "CFS quota", "SCHED_DEADLINE budget"];
    let limits = limits.map(|name| id(Kind::Throttled, name, ""));
    assert_eq!(limits, ["rt-throttling", "fair-server", "cpu-quota", "deadline-budget"]);
    let stages = ["idle-state exit", "late host timer", "late host timer on another CPU", "polling", "wake-up"];
    let stages = stages.map(|detail| id(Kind::HaltWakeup, "idle", detail));
    assert_eq!(stages, ["idle-state", "late-timer", "remote-timer", "halt-polling", "wake-up"]);
    let inside = ["interrupt held off", "timer not armed yet", "on its way to the thread"]
        .map(|detail| id(Kind::Guest, "idle", detail));
    assert_eq!(inside, ["guest-irqs-off", "armed-late", "guest-path"]);
}

/// A label for each way to fit `pattern`.
fn examples(pattern: Pattern) -> Vec<Option<Label>> {
    let accesses: Vec<_> = match pattern {
        Pattern::Any => return vec![Some("~".into())],
        Pattern::Missing => return vec![None],
        Pattern::UnnamedFunction => return vec![None, Some("0xffff".into())],
        Pattern::Kernel(globs) => {
            return globs
                .split('|')
                .map(|glob| Some(Label::Kernel(glob.replace('*', "~").replace('#', "7"))))
                .collect();
        }
        Pattern::Terms(terms) => return terms.iter().map(|&term| Some(term.into())).collect(),
        Pattern::Vectors(vectors) => vectors.iter().map(|&vector| Access::Vector(vector)).collect(),
        Pattern::ApicRegisters(registers) => registers
            .iter()
            .flat_map(|&register| [Access::Apic(register), Access::Msr(0x800 + register / 16)])
            .collect(),
        Pattern::AnyApicAccess => {
            vec![Access::Apic(0x80), Access::Msr(0x6e0), Access::Msr(0x838), Access::Address(0xfee0_0000)]
        }
        Pattern::PerformanceCounter => vec![Access::Msr(0x38f)],
        Pattern::PageFault => vec![Access::Fault, Access::Vector(14)],
        Pattern::AnyAddress => vec![Access::Address(0x1000), Access::Arm64Address(0x900_0000)],
        Pattern::AnyPort => vec![Access::Port(0x1234)],
        Pattern::Devices(_) => panic!("no sign has named a device so far; give this test its port"),
    };
    accesses.into_iter().map(|access| Some(Label::Access(access))).collect()
}

#[test]
fn a_task_that_is_named_like_one_of_our_terms_is_not_taken_for_it() {
    let lookalike = Label::Kernel(Term::HoldsLock.as_str().into());
    let id = |detail| one(Cause { detail: Some(detail), ..cause(Kind::HostTask, "job", "") }, None, None).id.unwrap();
    assert_eq!([id(Term::HoldsLock.into()), id(lookalike)], ["lock-holder", "other-task"]);
}

#[test]
fn the_device_chooses_the_remedy() {
    let change = |access| {
        let detail = Some(Label::Access(access));
        one(Cause { detail, ..cause(Kind::Exit, "IO_INSTRUCTION", "") }, None, None).change
    };
    assert!(change(Access::Port(0x3f8)).starts_with("(a) Keep the guest from writing to its serial"));
    assert!(change(Access::Port(0x608)).starts_with("(a) Have the guest keep time with tsc"));
    assert!(change(Access::Port(0x1f0)).starts_with("Keep this device's driver off"));
}

#[test]
fn every_entry_can_be_reached_and_every_candidate_can_be_checked() {
    for entry in entries() {
        assert!(std::ptr::eq(by_id(entry.id).unwrap(), entry), "{} is there twice", entry.id);
        assert!(!entry.signs.is_empty() || entries().any(|other| other.candidates.contains(&entry.id)), "{}", entry.id);
        for id in entry.candidates {
            assert!(by_id(id).is_some_and(|other| !other.check.is_empty()), "{} lists {id}", entry.id);
        }
        for &Sign(kind, names, details) in entry.signs {
            for name in examples(names).into_iter().flatten() {
                for detail in examples(details) {
                    let advice = one(Cause { name: name.clone(), detail, ..cause(kind, "", "") }, None, None);
                    assert_eq!(advice.id.as_deref(), Some(entry.id), "{name} {:?}", advice.detail);
                    let checks = advice.candidates.iter().map(|candidate| &candidate.check);
                    for text in checks.chain([&advice.change]) {
                        let has_placeholder = |key| text.contains(&format!("<{key}"));
                        assert!(!["cpu>", "pid", "irq", "other", "vcpu-", "hex"].iter().any(has_placeholder), "{text}");
                    }
                    assert!((20..1000).contains(&advice.change.len()), "{}", advice.change);
                }
            }
        }
    }
}

#[test]
fn the_remedy_fits_the_kernel() {
    let change = |kernel| one(cause(Kind::HostTask, "kworker/4:1", "vmstat_update"), kernel, None).change;
    assert!(change(Some("6.12.9-rt")).starts_with("(a) Boot the host with `isolcpus=managed_irq,domain,4`"));
    assert!(change(Some("6.1.0-18-amd64")).starts_with("(a) Run it less often: `sysctl vm.stat_interval=120`."));
    assert!(change(None).contains("(From Linux 6.5.)"));
}

#[test]
fn the_snapshot_outranks_the_version() {
    let sync = || cause(Kind::HostTask, "kworker/4:0", "kvmclock_sync_fn");
    let backported = host(&[(paths::KVMCLOCK_SYNC, "Y")]);
    assert!(one(sync(), Some("6.19.1"), Some(&backported)).change.contains("kvmclock_periodic_sync=0"));
    assert!(!one(sync(), Some("6.19.1"), None).change.contains("kvmclock_periodic_sync"));
    let mut removed = host(&[]);
    removed.absent.insert(paths::KVMCLOCK_SYNC.into());
    assert!(!one(sync(), Some("6.12.0"), Some(&removed)).change.contains("kvmclock_periodic_sync"));
}

#[test]
fn what_is_in_force_is_cited_and_not_advised() {
    let tick = || cause(Kind::HostIrq, "local_timer", "tick_sched_timer");
    let open = one(tick(), None, Some(&host(&[(paths::NOHZ_FULL, "(null)")])));
    assert_eq!(open.change, "Boot the host with `nohz_full=4`.");
    assert_eq!(open.current.as_deref(), Some("nohz_full CPUs: none"));

    let spent = one(tick(), None, Some(&host(&[(paths::NOHZ_FULL, "4-5")])));
    assert!(spent.change.starts_with("The usual remedy is already applied. Something keeps the tick"));
    assert_eq!((spent.current.as_deref(), spent.cost), (Some("nohz_full CPUs: 4-5"), None));
}

#[test]
fn a_priority_is_advised_only_to_a_vcpu_without_one() {
    let mut vm = vm(vec![cause(Kind::HostTask, "backup", "")]);
    let change = advise(&vm, None, Some(&host(&[]))).remove(0).change;
    assert!(change.contains("`taskset -pc 0-3,5-7 99`") && !change.contains("chrt -f"), "{change}");
    vm.vcpus[0].priority = Some(120);
    assert!(advise(&vm, None, None)[0].change.contains("`chrt -f -p 1 700`"));
    vm.vcpus[0].host_cpus = vec![2, 3];
    let change = advise(&vm, None, None).remove(0).change;
    assert!(change.starts_with("(a) The vCPU moved among CPUs 2-3. Pin it: `taskset -pc 3 700`"), "{change}");
}

#[test]
fn a_vcpu_that_only_happens_to_stay_on_one_cpu_is_pinned_first() {
    let change = |seen: u32, allowed_cpus: &[u32], isolated: &str| {
        let mut vm = vm(vec![cause(Kind::HostTask, "backup", "")]);
        vm.vcpus[0].host_cpus = vec![seen];
        let vcpus = vec![VcpuThread { tid: 700, allowed_cpus: allowed_cpus.into(), ..VcpuThread::default() }];
        let vms = vec![RunningVm { pid: 699, vcpus, ..RunningVm::default() }];
        advise(&vm, None, Some(&Snapshot { vms, ..host(&[(paths::ISOLATED, isolated)]) })).remove(0).change
    };
    assert!(change(0, &[0], "1-7").contains("where the host does its own work. Pin it: `taskset -pc 1 700`"));
    assert!(change(2, &[0, 1, 2], "6").contains("is not pinned. Pin it: `taskset -pc 6 700`"));
    assert!(change(2, &[0, 1, 2], "").contains("Pin it: `taskset -pc 2 700`"));
    assert!(change(7, &[6, 7], "6-7").contains("Pin it: `taskset -pc 7 700`"));
    assert!(!change(2, &[2], "6").contains("Pin it") && !change(0, &[0], "").contains("Pin it"));
}

#[test]
fn a_command_is_for_the_launcher_in_use() {
    let change = |libvirt, proxmox_id, cause: Cause| {
        let mut vm = vm(vec![cause]);
        vm.vcpus[0].host_cpus = vec![2, 3];
        let running = RunningVm { name: "plc 1".into(), pid: 699, libvirt, proxmox_id, ..RunningVm::default() };
        let host = Snapshot { vms: vec![running], ..host(&[(paths::ISOLATED, "6")]) };
        advise(&vm, None, Some(&host)).remove(0).change
    };
    let halt = || cause(Kind::HaltWakeup, "HLT", "");
    assert!(change(true, None, halt()).contains("Pin it: `virsh vcpupin 'plc 1' 0 6 --live`."));
    assert!(change(false, Some(101), halt()).contains("Pin it: `taskset -pc 6 700`."));
    let fault = || cause(Kind::Exit, "EPT_VIOLATION", "");
    assert!(change(true, None, fault()).contains("add `<locked/>` to its `<memoryBacking>`"));
    assert!(change(false, Some(101), fault()).contains("`qm set 101 --numa 1 --hugepages 2`"));
    assert!(change(false, None, fault()).contains("start QEMU with `-mem-path /dev/hugepages`."));
}

#[test]
fn a_kernel_that_is_real_time_is_not_told_to_become_so() {
    let guest = |release: &str| {
        let vm = Vm { guest_kernel: Some(release.into()), ..vm(vec![cause(Kind::GuestTask, "job", "")]) };
        advise(&vm, None, None)[0].change.contains("PREEMPT_RT")
    };
    assert_eq!(["6.1.0-18-amd64", "6.1.0-18-rt-amd64", "5.15.0-1032-realtime"].map(guest), [true, false, false]);
    let host = |release| one(cause(Kind::HostTask, "kworker/4:1", "work"), Some(release), None).change;
    assert!(host("6.8.0-generic").contains("PREEMPT_RT") && !host("6.6.21-rt26").contains("PREEMPT_RT"));
}

#[test]
fn a_new_cpu_list_keeps_the_cpus_and_flags_that_the_host_has_set_aside() {
    let host = host(&[(paths::CMDLINE, "isolcpus=nohz,domain,2-3 rcu_nocbs=6"), (paths::NOHZ_FULL, "")]);
    let change = |kind, name| one(cause(kind, name, ""), None, Some(&host)).change;
    assert!(change(Kind::HostIrq, "nvme0q5").contains("`isolcpus=nohz,managed_irq,domain,2-4`"));
    assert!(change(Kind::HostSoftirq, "RCU").contains("`rcu_nocbs=4,6`"));
}

#[test]
fn a_worker_is_lowered_only_if_the_snapshot_shows_it_above_the_vcpu() {
    let advice = |policy, priority| {
        let worker = Task { tid: 99, name: "kworker/4:1-events".into(), policy, priority, ..Task::default() };
        let host = Snapshot { tasks: Some(vec![worker]), ..host(&[]) };
        one(cause(Kind::HostTask, "kworker/4:1", "some_work"), None, Some(&host))
    };
    let above = advice(Policy::Fifo, 99);
    assert!(above.change.contains("`chrt -o -p 0 99`"), "{}", above.change);
    assert_eq!(above.current.as_deref(), Some("kworker/4:1 is SCHED_FIFO 99"));
    assert!(
        [advice(Policy::Fifo, 10), advice(Policy::Other, 0)]
            .iter()
            .all(|below| below.change.contains("could not be preempted"))
    );
}

#[test]
fn a_task_that_is_several_gets_no_id() {
    let mut vm = vm(vec![cause(Kind::HostTask, "job", "")]);
    vm.spikes.push(vm.spikes[0].clone());
    vm.spikes[1].parts[0].pid = Some(101);
    let advice = advise(&vm, None, None).remove(0);
    assert!(advice.evidence.contains("At least 2 tasks"));
    assert!(advice.change.starts_with("(a) Start job under `taskset -c 0`"), "{}", advice.change);
    assert!(advice.cost.unwrap().contains("other CPUs. (b) Isolation needs a reboot"));

    let unmovable = Task {
        pid: 99,
        tid: 99,
        name: "job".into(),
        policy: Policy::Deadline,
        allowed_cpus: vec![4],
        ..Task::default()
    };
    let change = advise(&vm, None, Some(&Snapshot { tasks: Some(vec![unmovable]), ..host(&[]) })).remove(0).change;
    assert!(change.contains("start it in a cpuset") && !change.contains("under `taskset"), "{change}");
}

#[test]
fn events_that_the_trace_has_are_not_asked_for() {
    let split = |detail: Option<&str>, ns| Split { detail: detail.map(Into::into), ns };
    let splits = vec![split(None, 675_000), split(Some("tick_nohz_handler"), 225_000)];
    let advice = one(Cause { splits, ..cause(Kind::HostIrq, "local_timer", "") }, None, None);
    assert_eq!(ids(&advice), ["host-tick"]);
    assert_eq!(advice.candidates[0].check, "tick_nohz_handler is 25.0% of this cause.");
    assert!(!advice.change.contains("kvmlat record"), "{}", advice.change);
}

#[test]
fn a_period_orders_candidates_and_the_snapshot_rules_some_out() {
    let timer = || Cause { period_ns: Some(4_000_000_000), ..cause(Kind::HostIrq, "local_timer", "") };
    let advice = one(timer(), None, None);
    assert_eq!(ids(&advice), ["lockup-detector", "host-tick", "clocksource-watchdog"]);
    assert!(advice.candidates[0].check.starts_with("The period fits."));
    let tuned = host(&[(paths::WATCHDOG_CPUS, "0-3"), (paths::CMDLINE, "tsc=reliable")]);
    assert_eq!(ids(&one(timer(), None, Some(&tuned))), ["host-tick", "mce-poll"]);
    assert!(ids(&one(cause(Kind::HostIrq, "local_timer", "hrtimer_wakeup"), None, None)).is_empty());
}

#[test]
fn unexplained_time_lists_the_hardware_and_lost_time_does_not() {
    assert_eq!(ids(&one(cause(Kind::Unknown, "no event", ""), None, None)), ["smi", "frequency", "shared-core"]);
    assert!(ids(&one(cause(Kind::Unknown, "events lost", ""), None, None)).is_empty());
}

#[test]
fn halts_are_answered_for_the_architecture_and_the_guests_idle_time() {
    let mut vm = vm(vec![cause(Kind::HaltWakeup, "HLT", "")]);
    vm.exits = vec![Exit { reason: "HLT".into(), idle: true, p99_ns: Some(990_000), ..Exit::default() }];
    let change = advise(&vm, None, None).remove(0).change;
    assert!(change.contains("`idle=poll`") && change.contains("echo 1000000 >"), "{change}");
    let arm = one(cause(Kind::HaltWakeup, "WFx", ""), None, None).change;
    assert!(arm.contains("`nohlt`") && !arm.contains("idle=poll"), "{arm}");
}

#[test]
fn evidence_gives_figures_sender_and_period() {
    let mut vm =
        vm(vec![Cause { sender: Some("backup".into()), ..cause(Kind::HostTask, "kworker/4:1", "vmstat_update") }]);
    let Cause { kind, name, detail, .. } = vm.causes[0].clone();
    vm.noise =
        vec![Noise { kind, name, detail, cpu: 4, count: 10, period_ns: Some(1_000_000_000), ..Noise::default() }];
    assert_eq!(
        advise(&vm, None, None)[0].evidence,
        "kworker/4:1 is the largest part of 3 spikes, and 100% of all spike time. It adds up to 300 µs to a spike. It \
         ran 10 times on CPU 4, every 1 s. Queued by backup. The vCPU runs at real-time priority 50."
    );
}

#[test]
fn trivial_shares_are_skipped_unless_they_own_the_worst_spike() {
    let share = |name, total_ns, worst_ns: &[i64]| Cause {
        total_ns,
        spikes: worst_ns.len() as u64,
        worst_ns: worst_ns.into(),
        ..cause(Kind::HostTask, name, "")
    };
    let vm = vm(vec![
        share("often", 9_000, &[60]),
        share("filler", 900, &[]),
        share("once", 99, &[99]),
        share("x", 55, &[55]),
    ]);
    assert_eq!(
        advise(&vm, None, None).iter().map(|advice| advice.name.to_string()).collect::<Vec<_>>(),
        ["often", "once"]
    );
    assert!(advise(&Vm::default(), None, None).is_empty());
}

#[test]
fn the_hosts_account_replaces_what_the_guest_cannot_explain() {
    let mut vm = vm(vec![cause(Kind::Unknown, "no host trace", "")]);
    vm.host_view = Some(OtherSpikes { causes: vec![cause(Kind::Throttled, "RT throttling", "")], spikes: vec![] });
    assert_eq!(advise(&vm, None, None).iter().map(|advice| advice.kind).collect::<Vec<_>>(), [Kind::Throttled]);
}

#[test]
fn our_own_noise_is_called_ours() {
    let advice = one(Cause { recorder: true, ..cause(Kind::HostIrq, "irq_work", "") }, None, None);
    assert_eq!(advice.title, "The recording itself, not your system");
}

#[test]
fn a_task_is_not_moved_or_lowered_where_that_would_harm_the_host() {
    let change = |name: &str, policy| {
        let task = Task {
            pid: 99,
            tid: 99,
            name: name.into(),
            policy,
            priority: 99,
            allowed_cpus: vec![4],
            ..Task::default()
        };
        one(cause(Kind::HostTask, name, ""), None, Some(&Snapshot { tasks: Some(vec![task]), ..host(&[]) })).change
    };
    let ordinary = change("audio", Policy::Fifo);
    assert!(ordinary.contains("`taskset -pc 0-3,5-7 99`") && ordinary.contains("chrt -o"), "{ordinary}");
    let deadline = change("audio", Policy::Deadline);
    assert!(deadline.contains("start it in a cpuset") && !deadline.contains("`taskset -pc"), "{deadline}");
    assert!(!change("stalld", Policy::Fifo).contains("chrt -o"));
}
