//! `--break-at` on stalls, cycles and device interrupts.

use kvmlat_sim::{Cause, MS, Scenario, Series, US, Workload};
use tracedat::TraceFile;

use super::files::{span, times};
use super::host::{Host, assert_says, run};
use crate::support::{ns, report};

/// A fifth of a second of `workload`, from which a host task takes the CPU once for 400 µs, at `at_ns`.
fn with_hog(workload: Workload, period_ns: i64, at_ns: i64) -> Scenario {
    let hog = Cause::HostTask("hog".into()).lasting(400 * US..=400 * US).once_at(at_ns);
    Scenario::intel().lasting(200 * MS).with(hog).guest(|guest| {
        guest.workload = workload;
        guest.period_ns = period_ns;
    })
}

/// cyclictest every millisecond, with a task of the guest held up between two of its deadlines.
fn lucky_tester() -> Scenario {
    with_hog(Workload::Cyclictest, MS, 50 * MS + 300 * US).guest(|guest| {
        guest.idle = kvmlat_sim::Idle::Poll;
        guest.tick_ns = None;
    })
}

/// Records all that the host has, with a command that ends at once.
fn record(host: &Host, flags: &str, status: i32) -> String {
    record_then(host, flags, "", status)
}

/// The same, with more of a shell's commands to follow.
fn record_then(host: &Host, flags: &str, commands: &str, status: i32) -> String {
    let events = times(&host.path("../host.dat"), TraceFile::clock);
    let end = span(host, events[0].0, events[events.len() - 1].0);
    run(host.record(&format!("{flags} -- sh -c")).arg(end + commands), status)
}

#[test]
fn a_stall_that_no_tick_met_stops_it_unless_the_series_is_chosen() {
    let (host, truth) = Host::simulating(lucky_tester());
    assert_eq!(truth.spikes(0, Series::Thread).count(), 0);
    assert_says(&record(&host, "--break-at 100us --max-latency 100us", 1), &["by a stall that was 40", "hog"]);

    // The run must last longer than its history.
    let soak = "--force --break-at 100us --series thread --history 20ms --max-latency 100us";
    let said = record_then(&host, soak, "; sleep 0.15", 0);
    assert_says(&said, &["by the command's end"]);
    // The stalls of the run were not counted, so only that series can be judged.
    assert_says(&host.gate("100us", 3), &["these ticks were not counted"]);
}

#[test]
fn a_stall_under_the_limit_that_has_left_the_trace_still_breaks_a_budget() {
    let (host, _) = Host::simulating(lucky_tester());
    let said = record(&host, "--break-at 10ms --threshold 100us --history 20ms --max-latency 100us", 1);
    assert_says(&said, &["Outside that part, the guest stalled for 40", "the worst stall is 40"]);
    host.gate("500us", 0);
}

#[test]
fn a_poll_loop_is_soaked_with_or_without_its_guests_trace() {
    for flags in ["", "--task poll", "--host-only", "--series stall"] {
        let scenario = with_hog(Workload::PollLoop, MS, 50 * MS)
            .with(Cause::ipi("flush_tlb_func", "java").lasting(5 * US..=9 * US).every(MS))
            .guest(|guest| guest.tick_ns = (flags != "--host-only").then_some(4 * MS));
        let (host, _) = Host::simulating(scenario);
        assert_says(&record(&host, &format!("--break-at 100us {flags}"), 0), &["by a stall that was 4", "hog"]);

        let soak = format!("--force --break-at 1ms --history 30ms --max-latency 1ms {flags}");
        // A gate on stalls needs a run of 100 ms.
        assert_says(&record_then(&host, &soak, "; sleep 0.15", 0), &["by the command's end"]);
        let chosen: Vec<_> = flags.split_whitespace().filter(|flag| *flag != "--host-only").collect();
        let whole = &report(&host.out(), &chosen)["vms"][0]["latency"][0];
        assert_eq!(whole["series"], "stall", "{flags}");
        assert!((400 * US..420 * US).contains(&ns(&whole["max_ns"])) && ns(&whole["count"]) > 190, "{flags}: {whole}");
    }
}

#[test]
fn a_cycle_and_a_device_are_watched_with_their_task() {
    let cycle = (Workload::PlcCycle { work_ns: 300 * US }, Series::Cycle, "--series cycle --task plc", "by a cycle");
    let device = (Workload::DeviceWakeup, Series::DeviceThread, "--series device --task rx", "by a device interrupt");
    for ((workload, series, flags, stop), limit) in [(cycle, "450us"), (device, "50us")] {
        let (host, truth) = Host::simulating(with_hog(workload, 350 * US, 50 * MS));
        assert_says(&record(&host, &format!("--break-at {limit} {flags}"), 0), &[stop, "hog"]);

        record(&host, &format!("--force --break-at 5ms --history 60ms --max-latency 5ms {flags}"), 0);
        let whole = &report(&host.out(), &Vec::from_iter(flags.split(' ')))["vms"][0]["latency"][0];
        let worst_ns = truth.series(0, series).map(|delay| delay.latency_ns).max().unwrap();
        assert!(ns(&whole["max_ns"]).abs_diff(worst_ns) < 5_000, "{whole} for {worst_ns}");
        assert!(ns(&whole["count"]).abs_diff(truth.series(0, series).count() as i64) <= 2, "{whole}");
    }
}

#[test]
fn a_device_that_was_not_asked_for_passes_no_gate() {
    let (host, _) = Host::simulating(with_hog(Workload::DeviceWakeup, 350 * US, 50 * MS));
    let said = record(&host, "--break-at 5ms --history 60ms --max-latency 5ms --task rx", 3);
    assert_says(&said, &["Start again with --series device"]);
}

#[test]
fn a_series_that_the_recording_cannot_have_is_refused_at_once() {
    let host = Host::new();
    assert_says(&run(&mut host.record("--host-only --series cycle"), 2), &["leave out --host-only"]);
    assert_says(&run(&mut host.record("--series irq --task plc"), 2), &["leave out --task"]);
}
