//! The first remedy for traces whose right answer is known, and the gain that it predicts.

use serde_json::Value;

use crate::support::{ns, repo, report, shared};

fn advice(path: &std::path::Path, flags: &[&str]) -> Vec<Value> {
    report(path, flags)["vms"][0]["advice"].as_array().unwrap().clone()
}

fn change(advice: &Value) -> &str {
    advice["change"].as_str().unwrap()
}

#[test]
fn each_known_pattern_gets_its_own_remedy() {
    let cases = [
        ("split-lock/trace.txt.gz", "split-lock", "sysctl kernel.split_lock_mitigate=0"),
        ("nx-huge-pages/trace.txt.gz", "nx-huge-pages", "nx_huge_pages_recovery_ratio"),
        ("rcu-patience/trace.txt.gz", "rcu", "Boot with `rcutree.nohz_full_patience_delay=1000`"),
        ("clocksource-ipi/wd.txt.gz", "clocksource-watchdog", "`tsc=nowatchdog`"),
        ("qemu-worker/worker.txt.gz", "vmm-thread", "Pin the emulator to CPU 0: `taskset -pc 0 730`"),
    ];
    for (file, id, remedy) in cases {
        let first = advice(&repo("fixtures/cases").join(file), &[]).remove(0);
        assert_eq!(first["id"], id);
        assert!(change(&first).contains(remedy) && !change(&first).contains("nohz_full="), "{first}");
    }
}

#[test]
fn the_gain_does_not_follow_the_threshold() {
    let predicted = ["20us", "50us", "200us"].map(|threshold| {
        ns(&advice(&repo("traces/intel-kworker"), &["--threshold", threshold])[0]["worst_without_ns"])
    });
    assert_eq!(predicted, [predicted[0]; 3]);
    let quiet_ns = ns(&report(&repo("traces/intel-quiet"), &[])["vms"][0]["latency"][0]["max_ns"]);
    assert!((predicted[0] - quiet_ns).abs() < 10_000, "{predicted:?} against {quiet_ns}");
}

#[test]
#[ignore = "needs the recordings beside the checkout"]
fn a_vcpu_that_moves_is_first_pinned_isolated_and_given_a_priority() {
    let report = report(&shared("public/salamander"), &[]);
    let vm = &report["vms"][0];
    let text = change(&vm["advice"][0]);
    let places = ["taskset -pc 11 483882", "isolcpus=managed_irq,domain,11", "chrt -f -p 1 483882"]
        .map(|command| text.find(command).unwrap());
    assert_eq!(text.matches("isolcpus=").count(), 1, "{text}");
    assert!(places.is_sorted() && !text.contains("idle=poll") && !vm["advice"].to_string().contains("<cpu>"), "{text}");
    assert_eq!(vm["advice"][0]["worst_without_ns"], Value::Null);
    let by_cpu = vm["latency_by_host_cpu"].as_array().unwrap();
    assert_eq!((by_cpu.len(), by_cpu.iter().map(|cpu| ns(&cpu["count"])).sum()), (14, 1_055));
}

#[test]
#[ignore = "needs the recordings beside the checkout"]
fn a_burst_of_exits_gets_one_piece_of_advice_with_the_whole_gain() {
    for name in ["intel/ept-misconfig-hpet", "intel/apic-write"] {
        let [only] = &advice(&shared(name), &[])[..] else { panic!("{name}") };
        assert!(change(only).contains("Stop the guest's task init") && !change(only).contains("nohz_full"), "{only}");
        assert!((25_000..40_000).contains(&ns(&only["worst_without_ns"])), "{only}");
    }
    let first = advice(&shared("intel/apic-no-apicv"), &[]).remove(0);
    assert!(first["evidence"].as_str().unwrap().contains("no APICv") && change(&first).contains("enable_apicv=1"));
}
