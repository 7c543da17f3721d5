//! The files are reproducible, and trace-cmd sees in them what the truth says.

use std::fs;
use std::process::Command;

use kvmlat_sim::{Kernel, MS, Scenario, Series, TraceClock, Workload};

use crate::support::simulate;

fn untuned() -> Scenario {
    Scenario::named("untuned").unwrap().lasting(30 * MS)
}

#[test]
fn a_seed_always_gives_the_same_bytes() {
    let bytes = |seed| {
        let (run, _dir) = simulate(&untuned(), seed);
        run.files.iter().map(|file| fs::read(file).unwrap()).collect::<Vec<_>>()
    };
    let first = bytes(1);
    assert!(first == bytes(1) && first != bytes(2));
}

#[test]
fn an_existing_file_is_kept() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("trace.dat"), "mine").unwrap();
    let error = untuned().write(1, dir.path()).unwrap_err().to_string();
    assert!(error.contains("trace.dat") && error.contains("exists"), "{error}");
    assert_eq!(fs::read_to_string(dir.path().join("trace.dat")).unwrap(), "mine");
}

#[test]
#[ignore = "needs trace-cmd"]
fn trace_cmd_shows_each_switch_when_the_truth_says() {
    for (scenario, switch_in) in [
        (untuned(), "==> cyclictest"),
        (Scenario { clock: TraceClock::Local, ..Scenario::amd().lasting(30 * MS) }, "==> cyclictest"),
        (untuned().host(|it| it.kernel = Kernel::V5_10).guest(|it| it.workload = Workload::Timerlat), "==> timerlat/0"),
        (untuned().guest(|it| it.workload = Workload::Cobalt), "next_name=sampling"),
        (untuned().guest(|it| it.workload = Workload::Evl), "=> { timer-responder"),
    ] {
        let (run, _dir) = simulate(&scenario, 4);
        let mut command = Command::new("trace-cmd");
        let output =
            command.args(["report", "-t", "-i"]).arg(&run.files[0]).arg("-i").arg(&run.files[1]).output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        assert_eq!(text.lines().filter(|line| line.contains(" [00")).count() as u64, run.events.iter().sum::<u64>());
        // As in real recordings, libtraceevent cannot print the co-kernels' shots.
        assert_eq!(text.lines().find(|line| line.contains("FAILED TO PARSE") && !line.contains("_shot:")), None);

        let timestamp = |line: &str| -> i64 {
            let seconds = line.split_once("] ").unwrap().1.split_once(':').unwrap().0;
            seconds.trim().replace('.', "").parse().unwrap()
        };
        // The first switch starts the thread, and ends no tick.
        let shown: Vec<_> = text.lines().filter(|line| line.contains(switch_in)).map(timestamp).skip(1).collect();
        let truth: Vec<_> = run.series(0, Series::Thread).map(|tick| tick.due_ns + tick.latency_ns).collect();
        assert_eq!(shown, truth, "{switch_in}");
    }
}
