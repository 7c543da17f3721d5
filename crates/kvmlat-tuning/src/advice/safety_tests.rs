//! A remedy that can harm the host comes with what keeps it safe.

use kvmlat_host::{Policy, RunningVm, Snapshot, Task, VcpuThread, paths};
use kvmlat_model::cause::Kind;
use kvmlat_model::report::{Exit, Vm};

use super::catalogue::entries;
use super::tests::{cause, vm};
use super::{advise, proposals};
use crate::settings::Action;

/// CPU 4 is set aside for thread 700, the fair server is on, and nothing is throttled.
fn safe_host() -> Snapshot {
    let files = [
        (paths::RELEASE, "6.12.9-rt"),
        (paths::REALTIME, "1"),
        (paths::CMDLINE, "isolcpus=4 nohz_full=4"),
        (paths::ONLINE, "0-7"),
        (paths::ISOLATED, "4"),
        (paths::NOHZ_FULL, "4"),
        (paths::RT_RUNTIME, "-1"),
        (paths::HALT_POLL, "200000"),
        (&paths::fair_server(4), "50000000"),
    ];
    let vcpu = VcpuThread { tid: 700, allowed_cpus: vec![4], policy: Policy::Fifo, priority: 50, ..Default::default() };
    Snapshot {
        files: files.iter().map(|&(path, text)| (path.into(), text.into())).collect(),
        watched_cpus: vec![4],
        tasks: Some(vec![rcuc(51)]),
        vms: vec![RunningVm { pid: 699, vcpus: vec![vcpu], ..RunningVm::default() }],
        ..Snapshot::default()
    }
}

fn rcuc(priority: u32) -> Task {
    let name = "rcuc/4".into();
    Task { tid: 30, name, allowed_cpus: vec![4], policy: Policy::Fifo, priority, kernel: true, ..Task::default() }
}

fn with(path: &str, text: &str) -> Snapshot {
    let mut host = safe_host();
    host.files.insert(path.into(), text.into());
    host
}

/// A guest that halts for most of the time, and is late for these causes.
fn halting(causes: &[(Kind, &str)]) -> Vm {
    let mut vm = vm(causes.iter().map(|&(kind, name)| cause(kind, name, "")).collect());
    vm.exits = vec![Exit { reason: "HLT".into(), idle: true, p99_ns: Some(990_000), ..Exit::default() }];
    vm.vcpus[0].time.idle_ns = 900;
    vm.vcpus[0].time.guest_ns = 100;
    vm
}

fn change(vm: &Vm, host: Option<&Snapshot>) -> String {
    advise(vm, None, host).remove(0).change
}

/// What stands between the last "First" before `command`, and the "Then" that leads to it.
fn first_step<'a>(change: &'a str, command: &str) -> &'a str {
    let (before, _) = change.rsplit_once(command).unwrap_or_else(|| panic!("no {command} in: {change}"));
    let step = before.rsplit_once("First ").and_then(|(_, rest)| rest.split_once(" Then "));
    step.map_or("", |(step, _)| step)
}

#[test]
fn every_remedy_with_a_risky_command_declares_its_risk() {
    let risky =
        ["chrt ", "idle=poll", "nohlt", "haltpoll", "halt_poll_ns", "=-1`", "fair_server", "ksm/run", "check_interval"];
    for entry in entries() {
        for remedy in entry.remedies.iter().filter(|remedy| !remedy.change.contains("timer_advance")) {
            let is_risky = risky.iter().any(|command| remedy.text(None).contains(command));
            assert!(!is_risky || remedy.risk.is_some() || entry.id == "guest-task", "{}", remedy.change);
        }
        assert!(!risky.iter().any(|command| entry.otherwise.contains(command)), "{}", entry.otherwise);
    }
}

#[test]
fn polling_is_advised_outright_only_where_the_host_is_shown_to_bear_it() {
    let vm = halting(&[(Kind::HaltWakeup, "HLT")]);
    let outright = change(&vm, Some(&safe_host()));
    assert!(outright.starts_with("(a) Keep the vCPU from halting") && !outright.contains("First"), "{outright}");

    let unknown = change(&vm, None);
    for needed in ["isolcpus=", "rcu_nocbs=4", "rcuc", "stalld", "RT throttling is off"] {
        assert!(first_step(&unknown, "idle=poll").contains(needed), "{needed}: {unknown}");
    }
    let also = "make sure of the same as in (a), and that every other VM has CPUs of its own.";
    assert_eq!(first_step(&unknown, "halt_poll_ns"), also);

    let starved = change(&vm, Some(&Snapshot { tasks: Some(vec![rcuc(1)]), ..safe_host() }));
    let expected = "make sure that the vCPU has a lower priority than rcuc/4 (`chrt -f -p 51 30`).";
    assert_eq!(first_step(&starved, "idle=poll"), expected);
    assert_eq!(first_step(&starved, "halt_poll_ns"), "make sure of the same as in (a).");
    let unguarded = change(&vm, Some(&with(&paths::fair_server(4), "0")));
    assert!(first_step(&unguarded, "idle=poll").contains("stalld"), "{unguarded}");
}

#[test]
fn a_priority_needs_isolation_and_more_if_the_guest_polls_or_is_told_to() {
    let ordinary = |causes: &[(Kind, &str)], idle_ns| {
        let mut vm = halting(causes);
        vm.vcpus[0].priority = Some(120);
        vm.vcpus[0].time.idle_ns = idle_ns;
        vm
    };
    let task = (Kind::HostTask, "backup");
    let step = |vm: &Vm, host: &Snapshot| first_step(&change(vm, Some(host)), "chrt -f -p 1 700").to_owned();
    let unguarded = with(&paths::fair_server(4), "0");
    assert_eq!(step(&ordinary(&[task], 900), &unguarded), "");
    assert!(step(&ordinary(&[task], 900), &with(paths::ISOLATED, "")).contains("isolcpus="));
    assert!(step(&ordinary(&[task], 0), &unguarded).contains("stalld"));
    assert!(step(&ordinary(&[task, (Kind::HaltWakeup, "HLT")], 900), &unguarded).contains("stalld"));
}

#[test]
fn a_task_is_lowered_together_with_raising_an_ordinary_vcpu_below_the_kernels_threads() {
    let commands = |others: &[Task]| {
        let mut vm = halting(&[(Kind::HostTask, "logger")]);
        vm.vcpus[0].priority = Some(120);
        let logger = Task { pid: 99, tid: 99, name: "logger".into(), kernel: false, ..rcuc(90) };
        let host = Snapshot { tasks: Some([&[rcuc(1), logger], others].concat()), ..safe_host() };
        let lowering = proposals(&vm, &vm.causes[0], &host).into_iter().find(|proposal| proposal.id == "lower-task");
        lowering.unwrap().actions.iter().filter_map(Action::command).collect::<Vec<_>>()
    };
    assert_eq!(commands(&[]), ["chrt -o -p 0 99", "chrt -f -p 2 30", "chrt -f -p 1 700"]);
    let stray = Task { pid: 5, tid: 5, name: "stray".into(), allowed_cpus: vec![4], ..Task::default() };
    assert_eq!(commands(&[stray]), ["chrt -o -p 0 99"]);
}

#[test]
fn the_last_guard_goes_only_when_stalld_takes_its_place() {
    let server = halting(&[(Kind::Throttled, "fair server")]);
    assert_eq!(
        first_step(&change(&server, Some(&safe_host())), "echo 0"),
        "make sure that stalld lets starved kernel workers run."
    );
    let mut host = safe_host();
    host.tasks = Some(vec![rcuc(51), Task { name: "stalld".into(), ..Task::default() }]);
    assert_eq!(first_step(&change(&server, Some(&host)), "echo 0"), "");

    let mut host = with(paths::RT_RUNTIME, "950000");
    host.files.insert(paths::RELEASE.into(), "6.1.0".into());
    host.files.remove(&paths::fair_server(4));
    let throttled = change(&halting(&[(Kind::Throttled, "RT throttling")]), Some(&host));
    assert!(first_step(&throttled, "runtime_us=-1").contains("stalld"), "{throttled}");
}

#[test]
fn overcommit_is_advised_as_one_option() {
    let halts = change(&halting(&[(Kind::HaltWakeup, "HLT")]), None);
    assert!(halts.contains("`-overcommit mem-lock=on,cpu-pm=on`") && !halts.contains("-overcommit cpu-pm"), "{halts}");
    let mut host = safe_host();
    host.vms[0].cpu_pm = true;
    let faults = change(&halting(&[(Kind::Exit, "EPT_VIOLATION")]), Some(&host));
    assert!(faults.contains("`-overcommit mem-lock=on,cpu-pm=on` as its only"), "{faults}");
}

#[test]
fn an_old_kernel_is_not_told_of_managed_irq() {
    for (kind, name) in [(Kind::HostIrq, "nvme0q5"), (Kind::HostTask, "migration/4"), (Kind::HaltWakeup, "HLT")] {
        let vm = halting(&[(kind, name)]);
        assert!(!advise(&vm, Some("5.4.0-42-rt"), None)[0].change.contains("managed_irq"), "{name}");
        assert!(change(&vm, None).contains("(Before Linux 5.6, leave out managed_irq.)"), "{name}");
    }
}
