//! The truth shows what was planted, and nothing else.

use kvmlat_sim::{Cause, Error, Guest, Idle, Kind, MS, Scenario, Series, TimerMode, US};

use crate::support::simulate;

#[test]
fn an_undisturbed_guest_gets_every_tick_on_time() {
    for scenario in [Scenario::intel(), Scenario::amd()] {
        let (run, _dir) = simulate(&scenario.lasting(20 * MS), 1);
        let dues: Vec<_> = run.series(0, Series::Thread).map(|tick| tick.due_ns).collect();
        assert!(dues.len() >= 198, "{}", dues.len());
        assert!(dues.windows(2).all(|pair| pair[1] - pair[0] == 100 * US));
        assert_eq!(run.ticks.iter().find(|tick| tick.latency_ns > 25 * US), None);
    }
}

#[test]
fn each_cause_owns_the_spike_that_it_makes() {
    let text = String::from;
    for (cause, kind, name) in [
        (Cause::kworker("vmstat_update", "top"), Kind::HostTask, "kworker/3:1"),
        (Cause::HostTask(text("a name that is too long")), Kind::HostTask, "a name that is "),
        (Cause::OtherVm, Kind::HostTask, "CPU 0/KVM"),
        (Cause::Migration, Kind::HostTask, "migration/3"),
        (Cause::device_irq(142, "nvme0q5"), Kind::HostIrq, "nvme0q5"),
        (Cause::ipi("flush_tlb_func", "java"), Kind::HostIrq, "call_function_single"),
        (Cause::HostTimer(text("watchdog_timer_fn")), Kind::HostIrq, "local_timer"),
        (Cause::TimerSoftirq(text("mce_timer_fn")), Kind::HostSoftirq, "TIMER"),
        (Cause::NetSoftirq, Kind::HostSoftirq, "NET_RX"),
        (Cause::Nmi(text("perf_event_nmi_handler")), Kind::HostNmi, "NMI"),
        (Cause::Smi, Kind::Hardware, "SMI"),
        (Cause::Hwlat, Kind::Hardware, "hwlat"),
        (Cause::RtThrottling, Kind::Throttled, "RT throttling"),
        (Cause::FairServer, Kind::Throttled, "fair server"),
        (Cause::CfsQuota, Kind::Throttled, "CFS quota"),
        (Cause::DeepIdle, Kind::HaltWakeup, "HLT"),
        (Cause::LateHostTimer, Kind::HaltWakeup, "HLT"),
        (Cause::SlowTimerWrite, Kind::Exit, "MSR_WRITE"),
        (Cause::IcrStorm, Kind::Exit, "APIC_WRITE"),
        (Cause::NestedExits, Kind::Exit, "VMRESUME"),
        (Cause::Mmio(0xfec0_0000), Kind::Exit, "EPT_MISCONFIG"),
        (Cause::PageFault, Kind::Exit, "EPT_VIOLATION"),
        (Cause::VmmMmio(0xfed0_0000), Kind::Userspace, "EPT_MISCONFIG"),
        (Cause::VmmPort(0x3f8), Kind::Userspace, "IO_INSTRUCTION"),
        (Cause::GuestTask(text("hog")), Kind::GuestTask, "hog"),
        (Cause::GuestIrq(text("virtio0")), Kind::GuestIrq, "virtio0"),
        (Cause::InterruptsOff(text("insmod")), Kind::Guest, "insmod"),
    ] {
        let idle = if kind == Kind::HaltWakeup { Idle::Halt } else { Idle::Poll };
        let disturbance = cause.clone().lasting(400 * US..=400 * US).once_at(MS);
        let (run, _dir) = simulate(&Scenario::intel().lasting(3 * MS).guest(|it| it.idle = idle).with(disturbance), 3);

        let spikes: Vec<_> = run.spikes(0, Series::Thread).collect();
        let [spike] = spikes[..] else { panic!("{cause:?} made {spikes:?}") };
        assert_eq!((spike.parts[0].kind, spike.parts[0].name.as_str()), (kind, name), "{cause:?}");
        assert!((300 * US..430 * US).contains(&spike.latency_ns), "{spike:?}");
        assert_eq!(spike.parts.iter().map(|part| part.ns).sum::<i64>(), spike.latency_ns);
    }
}

#[test]
fn an_interrupt_inside_a_task_owns_its_own_time() {
    let scenario = Scenario::amd()
        .lasting(3 * MS)
        .with(Cause::HostTask("hog".into()).lasting(600 * US..=600 * US).once_at(MS))
        .with(Cause::device_irq(9, "acpi").lasting(70 * US..=70 * US).once_at(MS + 300 * US))
        .with(Cause::Nmi("ghes_notify_nmi".into()).lasting(20 * US..=20 * US).once_at(MS + 330 * US));
    let (run, _dir) = simulate(&scenario, 5);
    let spike = run.spikes(0, Series::Thread).next().unwrap();
    let parts: Vec<_> = spike.parts.iter().map(|part| (part.name.as_str(), part.ns)).collect();
    assert_eq!((parts[0].0, &parts[1..3]), ("hog", &[("acpi", 70 * US), ("NMI", 20 * US)][..]));
}

#[test]
fn every_ready_made_scenario_runs() {
    for (name, _) in Scenario::names() {
        let (run, _dir) = simulate(&Scenario::named(name).unwrap().lasting(2 * MS), 1);
        assert!(run.series(0, Series::Entry).count() >= 8, "{name}");
    }
    let (run, _dir) = simulate(&Scenario::named("all-spikes").unwrap().lasting(20 * MS), 1);
    assert_eq!(run.spikes(0, Series::Thread).count(), run.series(0, Series::Thread).count());
}

#[test]
fn an_impossible_machine_is_refused() {
    let mut crowded = Scenario::intel();
    crowded.guests.push(Guest::new("second", [3]));
    for (scenario, complaint) in [
        (crowded, "two vCPUs have one host CPU"),
        (Scenario::intel().guest(|it| it.timer = TimerMode::Periodic), "KVM's shortest periodic timer is 200 µs"),
        (Scenario::intel().with(Cause::Smi.lasting(US..=US).every(0)), "a disturbance's times must be positive"),
    ] {
        let dir = tempfile::tempdir().unwrap();
        assert!(matches!(scenario.write(1, dir.path()), Err(Error::Scenario(why)) if why == complaint));
    }
}
