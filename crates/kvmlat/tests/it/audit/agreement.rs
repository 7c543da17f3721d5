//! The advice and the audit say the same of each setting, on every made-up host.

use std::collections::BTreeSet;

use kvmlat_host::Snapshot;
use kvmlat_model::cause::{Kind, Label, Term};
use kvmlat_model::report::{Cause, Vcpu, Vm};
use kvmlat_tuning::advice::{advise, proposals};
use kvmlat_tuning::audit::{Audit, Status};
use kvmlat_tuning::settings::Action;

use super::fake_host::{FakeHost, QEMU};
use super::rules::SPOILT;

const CASES: [&str; 10] = ["ch", "ksm", "kubevirt", "libvirt", "nx", "oc", "rt", "stock", "stock61", "two"];
/// The audit passes these for a guest that should be exempt. A trace that shows their work outweighs that.
const EXEMPTIONS: [(&str, &str); 3] =
    [("vmstat", "does not run that work"), ("ksm", "cannot merge this guest's"), ("thp", "does not touch a guest")];
/// The advice words these for both vendors, or gives another way to the same end.
const PARAPHRASED: [&str; 5] = ["apicv", "pause-loop-exits", "irqbalance", "cpu-quota", "memory-huge-pages"];

fn kernel(name: &str) -> Label {
    Label::Kernel(name.into())
}

/// Each rule of the audit, and a cause whose remedy is to give that setting its good value.
fn shared_settings() -> Vec<(&'static str, Cause)> {
    let named = |kind, name| Cause { kind, name, ..Cause::default() };
    let doing = |kind, detail| Cause { detail: Some(detail), ..named(kind, kernel("x")) };
    vec![
        ("c-states", doing(Kind::HaltWakeup, Term::IdleStateExit.into())),
        ("isolation", named(Kind::HostTask, kernel("migration/4"))),
        ("isolation-managed-irq", named(Kind::HostIrq, kernel("nvme0q2"))),
        ("nohz-full", doing(Kind::HostIrq, kernel("tick_nohz_handler"))),
        ("rcu-offload", named(Kind::HostSoftirq, kernel("RCU"))),
        ("watchdogs", doing(Kind::HostIrq, kernel("watchdog_timer_fn"))),
        ("irqbalance", named(Kind::HostIrq, kernel("eth0"))),
        ("rt-throttling", named(Kind::Throttled, Term::RtThrottling.into())),
        ("fair-server", named(Kind::Throttled, Term::FairServer.into())),
        ("timer-migration", named(Kind::Unknown, Term::LateRemoteTimer.into())),
        ("workqueues", named(Kind::HostTask, kernel("kworker/u16:2"))),
        ("vmstat", doing(Kind::HostTask, kernel("vmstat_update"))),
        ("mce-polling", doing(Kind::HostSoftirq, kernel("mce_timer_fn"))),
        ("ksm", named(Kind::HostTask, kernel("ksmd"))),
        ("thp", named(Kind::HostTask, kernel("khugepaged"))),
        ("numa-balancing", named(Kind::HostTask, kernel("numad"))),
        ("halt-polling", named(Kind::HaltWakeup, kernel("HLT"))),
        ("pause-loop-exits", named(Kind::Exit, kernel("PAUSE_INSTRUCTION"))),
        ("apicv", named(Kind::Exit, kernel("INTERRUPT_WINDOW"))),
        ("kvmclock-sync", doing(Kind::HostTask, kernel("kvmclock_sync_fn"))),
        ("cpu-quota", named(Kind::Throttled, Term::CfsQuota.into())),
        ("memory-huge-pages", named(Kind::Exit, kernel("EPT_VIOLATION"))),
    ]
}

/// The made-up hosts' VM, late for `cause`.
fn traced(cause: &Cause) -> Vm {
    let vcpus = vec![Vcpu { host_tid: Some(701), host_cpus: vec![4], ..Vcpu::default() }];
    Vm { causes: vec![cause.clone()], vcpus, ..Vm::default() }
}

fn advice(id: &str, host: &FakeHost) -> String {
    let (_, cause) = shared_settings().into_iter().find(|(other, _)| *other == id).unwrap();
    advise(&traced(&cause), None, Some(&host.snapshot())).remove(0).change
}

/// The tuned host, with each change that spoils one of those settings.
fn spoilt_hosts() -> Vec<Snapshot> {
    let is_shared = |id: &str| shared_settings().iter().any(|(other, _)| *other == id);
    let shared = SPOILT.iter().filter(|(id, ..)| is_shared(id));
    shared.map(|(.., spoil)| spoil(&FakeHost::tuned()).snapshot()).collect()
}

fn is_in(instruction: &str, action: &Action) -> bool {
    let has_command = action.command().is_some_and(|command| instruction.contains(&command));
    has_command
        || matches!(action, Action::Write { path, value } if instruction.contains(path) && instruction.contains(value))
}

#[test]
fn the_advice_proposes_just_what_the_audit_asks_for() {
    let mut hosts = spoilt_hosts();
    hosts.extend(CASES.map(|name| FakeHost::case(name).snapshot()));
    hosts.extend([FakeHost::tuned().snapshot(), FakeHost::empty().snapshot()]);
    let mut proposed_somewhere = BTreeSet::new();
    for mut host in hosts {
        host.focus.vmm_pid = Some(700);
        let checks = Audit::of_host(&host, &[4], None).unwrap().checks;
        for (id, cause) in shared_settings() {
            let check = checks.iter().find(|check| check.id == id).unwrap();
            if EXEMPTIONS.iter().any(|&(other, words)| other == id && check.message.contains(words)) {
                continue;
            }
            let proposal = proposals(&traced(&cause), &cause, &host).into_iter().find(|one| one.id == id);
            let Some(proposal) = proposal else {
                assert!(check.actions.is_empty(), "the advice leaves out {check:?}");
                continue;
            };
            assert_eq!(proposal.actions, check.actions, "{check:?}");
            assert!(check.scripted || !proposal.is_automatic, "{check:?}");
            let is_worded = proposal.actions.iter().all(|action| is_in(&proposal.instruction, action));
            assert!(is_worded || PARAPHRASED.contains(&id), "{proposal:?}");
            proposed_somewhere.insert(id);
        }
    }
    assert_eq!(proposed_somewhere, shared_settings().iter().map(|&(id, _)| id).collect());
}

#[test]
fn both_ask_for_the_same_interval_of_memory_statistics() {
    let host = FakeHost::tuned();
    host.set("/proc/sys/kernel/osrelease", "6.1.0").set("/proc/sys/vm/stat_interval", "10");
    assert_eq!(host.check("vmstat").fix.unwrap(), "`sysctl vm.stat_interval=120`.");
    assert!(advice("vmstat", &host).contains("`sysctl vm.stat_interval=120`"));
    host.set("/proc/sys/vm/stat_interval", "120");
    assert_eq!(host.check("vmstat").status, Status::Ok);
    assert!(!advice("vmstat", &host).contains("stat_interval"));
}

#[test]
fn work_that_the_trace_shows_is_answered_although_the_guest_should_be_exempt() {
    let host = FakeHost::tuned();
    host.set("/sys/kernel/mm/transparent_hugepage/enabled", "[always] never").set("/sys/kernel/mm/ksm/run", "1");
    for (id, remedy) in [("vmstat", "stat_interval=120"), ("thp", "Write `never`"), ("ksm", "echo 0 >")] {
        assert_eq!(host.check(id).status, Status::Ok);
        assert!(advice(id, &host).contains(remedy), "{id}");
    }
}

#[test]
fn following_the_advice_on_a_posted_timer_leaves_the_audit_content() {
    const POSTING: &str = "/sys/module/kvm/parameters/pi_inject_timer";
    const MIGRATION: &str = "/proc/sys/kernel/timer_migration";
    let host = FakeHost::tuned();
    host.args(700, &format!("{QEMU} -overcommit mem-lock=on,cpu-pm=on")).set(POSTING, "1").set(MIGRATION, "1");
    assert_eq!(host.check("timer-migration").status, Status::Ok);
    let change = advice("timer-migration", &host);
    let (posting_first, _) = change.split_once("kernel.timer_migration=0").unwrap();
    assert!(posting_first.contains(&format!("`echo 0 > {POSTING}`, and then")) && !change.contains("(b)"), "{change}");
    assert_eq!(host.set(POSTING, "0").set(MIGRATION, "0").check("timer-migration").status, Status::Ok);
}

#[test]
fn a_remedy_that_would_change_nothing_is_not_advised() {
    let host = FakeHost::tuned();
    host.set("~/machinecheck/machinecheck0/check_interval", "300").set("~/machinecheck/machinecheck0/ignore_ce", "1");
    assert!(advice("mce-polling", &host).starts_with("The usual remedy is already applied."));
    host.set("/proc/cpuinfo", "vmx flags\t: ept vapic").set("/sys/module/kvm_intel/parameters/enable_apicv", "N");
    assert!(advice("apicv", &host).starts_with("The CPU or its firmware offers neither APICv nor AVIC."));
}
