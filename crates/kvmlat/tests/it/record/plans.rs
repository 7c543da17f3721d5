//! What `--dry-run` finds and plans.

use std::fs;

use super::host::{Host, TRACEFS, assert_says, run};

#[test]
fn the_only_vm_needs_no_flags_and_a_dry_run_changes_nothing() {
    let host = Host::new();
    let said = run(&mut host.record("--dry-run"), 0);
    assert_says(&said, &["has vCPU 0 on CPU 1", "readers on CPU 0,2", "exact, from KVM's TSC offsets"]);
    assert_says(
        &said,
        &["--tsync-interval -1 -A Salamander4@3:823 -C x86-tsc", "-e cobalt_core:cobalt_tick_shot", "-e evl:"],
    );
    assert_says(
        &said,
        &["-B kvmlat -C x86-tsc -b 40960 -e kvm:kvm_entry -e kvm:kvm_exit -e sched:sched_switch -f 'CPU==1'"],
    );
    assert!(!host.out().exists() && !host.path("run/kvmlat-record.json").exists());
    host.assert_tidy(&[]);
}

#[test]
fn each_event_set_keeps_its_events_on_its_cpus() {
    let host = Host::new();
    let events = |flags: &str| {
        let said = run(&mut host.record(&format!("--dry-run --host-only {flags}")), 0);
        said.split_once("-b 40960 ")
            .unwrap()
            .1
            .split_once(" sh -c")
            .unwrap()
            .0
            .replace("-e ", "")
            .replace(" -f 'CPU==1'", "@1")
    };
    assert_eq!(
        events("--events minimal -e cpu_freq*"),
        "-M 2 kvm:kvm_entry kvm:kvm_exit sched:sched_switch timer:hrtimer_start power:cpu_frequency"
    );
    assert_eq!(
        events(""),
        "kvm:kvm_entry kvm:kvm_exit sched:sched_switch@1 timer:hrtimer_start \
         sched:sched_waking -f 'CPU==1||target_cpu==1' kvm:kvm_pio workqueue:workqueue_queue_work"
    );
    assert_eq!(
        events("--events full"),
        "kvm:kvm_entry kvm:kvm_exit sched:sched_switch timer:hrtimer_start sched:sched_waking kvm:kvm_pio \
         workqueue:workqueue_queue_work kvm:kvm_eoi power:cpu_frequency"
    );
}

#[test]
fn kvms_events_are_filtered_only_if_a_vcpu_may_run_on_another_cpu() {
    let host = Host::new();
    host.add_vm(9000, "other", "none", &[(9001, "2")]);
    assert_says(&run(&mut host.record("--dry-run --cpu 1"), 0), &["-e kvm:kvm_entry -f 'CPU==1'"]);
}

#[test]
fn events_that_lengthen_every_tick_are_recorded_only_where_the_bill_needs_them() {
    let host = Host::new();
    let optional = ["power/cpu_idle", "kvm/kvm_vcpu_wakeup", "kvm/kvm_wait_lapic_expire"];
    for event in optional.into_iter().chain(["kvm/kvm_fpu"]) {
        host.write(&format!("{TRACEFS}/events/{event}/enable"), "0");
        host.write(&format!("{TRACEFS}/events/{event}/../enable"), "0");
    }
    let recorded = |flags: &str| {
        let said = run(&mut host.record(&format!("--dry-run {flags}")), 0);
        optional.map(|event| said.contains(&event.replace('/', ":")))
    };
    assert_eq!(recorded(""), [false, false, false]);
    assert_eq!(recorded("--host-only"), [false, true, true]);
    assert_eq!(recorded("--series device"), [false, true, true]);

    host.write("sys/devices/system/cpu/cpuidle/current_driver", "intel_idle");
    assert_eq!(recorded(""), [true, false, false]);

    host.add_vm(9000, "poll", "vhost-vsock-pci,guest-cid=7", &[(9001, "2")]);
    let status = "Name:\tCPU 0/KVM\nState:\tR (running)\nCpus_allowed_list:\t2\nvoluntary_ctxt_switches:\t7";
    host.write("proc/9000/task/9001/status", status);
    assert_eq!(recorded("--guest poll"), [true, true, true]);
}

#[test]
fn among_several_vms_one_is_chosen_by_name_pid_address_or_cpu() {
    let host = Host::new();
    host.add_vm(9000, "guest=a b/c.d,debug-threads=on", "vhost-vsock-pci,guest-cid=7", &[(9001, "0"), (9002, "2")]);
    assert_says(&run(&mut host.record("--dry-run"), 2), &["choose a VM", "Salamander4 (pid", "a b/c.d (pid 9000)"]);
    assert_says(&run(&mut host.record("--guest x"), 2), &["no running VM is named `x`", "Running: Salamander4"]);
    assert_says(&run(&mut host.record("--pid 5"), 2), &["no process 5"]);
    assert_says(&run(&mut host.record("--dry-run --guest Salamander4 --agent 9:1000"), 0), &["Salamander4@9:1000"]);
    for flags in ["--pid 9000", "--agent 7"] {
        assert_says(&run(&mut host.record(&format!("--dry-run {flags}")), 0), &["-A a_b_c_d@7:823", "-i -e"]);
    }
    assert_says(&run(&mut host.record("--dry-run --cpu 2"), 0), &["-A a_b_c_d@7:823", "-i -e", "'CPU==2'"]);
}

#[test]
fn a_vcpu_that_may_move_is_followed() {
    let host = Host::new();
    host.add_vm(9000, "loose", "vhost-vsock-pci,guest-cid=7", &[(9001, "1-2")]);
    let said = run(&mut host.record("--dry-run --guest loose --cpu 2"), 0);
    assert_says(&said, &["not pinned, so CPUs 1-2 are recorded", "taskset -pc 2 9001", "'(CPU>=1&&CPU<=2)'"]);

    host.add_vm(9100, "managed", "vhost-vsock-pci,guest-cid=8,id=charmonitor", &[(9101, "1-2")]);
    let said = run(&mut host.record("--dry-run --guest managed --cpu 2"), 0);
    assert_says(&said, &["virsh vcpupin --domain managed --vcpu 0 --cpulist 2 --live"]);
}

#[test]
fn an_unpinned_housekeeping_vcpu_is_not_followed_beside_one_on_an_isolated_cpu() {
    let host = Host::new();
    host.add_vm(9000, "two", "vhost-vsock-pci,guest-cid=7", &[(9001, "0-2"), (9002, "2")]);
    assert_says(&run(&mut host.record("--dry-run --guest two --cpu 2"), 0), &["CPUs 0-2 are recorded"]);
    host.write("sys/devices/system/cpu/isolated", "2");
    assert_says(&run(&mut host.record("--dry-run --guest two --cpu 2"), 0), &["has vCPU 1 on CPU 2", "'CPU==2'"]);
}

#[test]
fn every_guest_cpu_is_traced_since_a_timer_can_expire_on_any() {
    let host = Host::new();
    host.add_vm(9000, "two", "vhost-vsock-pci,guest-cid=7", &[(9001, "0"), (9002, "2")]);
    let said = run(&mut host.record("--dry-run --guest two --cpu 2"), 0);
    let (_, for_guest) = said.split_once("-A two@7:823").unwrap();
    let (for_guest, _) = for_guest.split_once("Command for the host").unwrap();
    assert_says(for_guest, &["timer:hrtimer_expire_", "sched:sched_waking"]);
    assert!(!for_guest.contains(" -M ") && !for_guest.contains("CPU=="), "{for_guest}");
}

#[test]
fn the_readers_keep_off_the_measured_core() {
    let host = Host::new();
    host.write("sys/devices/system/cpu/cpu1/topology/thread_siblings_list", "1-2");
    assert_says(&run(&mut host.record("--dry-run"), 0), &["readers on CPU 0 ok"]);
}

#[test]
fn without_the_tsc_offsets_the_clock_is_measured() {
    let host = Host::new();
    fs::remove_dir_all(host.path("sys/kernel/debug")).unwrap();
    let said = run(&mut host.record("--dry-run"), 0);
    assert_says(&said, &["mount -t debugfs", "-C mono_raw -A Salamander4@3:823 -C mono_raw", "-B kvmlat -C mono_raw"]);
}

#[test]
fn tracing_that_is_in_use_is_noted_and_no_obstacle() {
    let host = Host::new();
    host.write(&format!("{TRACEFS}/tracing_on"), "1");
    host.write(&format!("{TRACEFS}/current_tracer"), "function");
    assert_says(
        &run(&mut host.record("--dry-run"), 0),
        &["warn tracing tracing is already on in the top-level buffer"],
    );
}

#[test]
fn each_failed_check_says_how_to_fix_it() {
    let fails = |flags: &str, spoil: &dyn Fn(&Host), phrases: &[&str]| {
        let host = Host::new();
        spoil(&host);
        assert_says(&run(&mut host.record(flags), 2), phrases);
        assert!(!host.out().exists());
    };
    let remove = |path: &'static str| move |host: &Host| fs::remove_dir_all(host.path(TRACEFS).join(path)).unwrap();
    fails("", &remove(""), &["mount -t tracefs"]);
    fails("", &remove("events/kvm"), &["does not offer kvm:kvm_entry", "kvm_intel"]);
    fails("", &|host| host.write(&format!("{TRACEFS}/instances/kvmlat/x"), ""), &["someone else", "rmdir"]);
    fails("--cpu 2", &|_| (), &["does not run on CPU 2: it has vCPU 0 on CPU 1", "taskset -pc 2"]);
    fails("--cpu 9", &|_| (), &["CPU 9 is not online", "0-2"]);
    fails("-e nonsense", &|_| (), &["no event `nonsense`", "trace-cmd list -e"]);
    fails("--buffer 4G", &|_| (), &["smaller --buffer"]);
    fails("--break-at 50us --keep 1024G", &|_| (), &["is needed", "-o"]);
    fails("--guest bare", &|host| host.add_vm(9000, "bare", "none", &[(9001, "2")]), &["guest-cid=3", "--host-only"]);
    fails("-- no-such-program", &|_| (), &["no such program"]);
    assert_says(&run(Host::new().record("").env("VERSION", "2.9.1"), 2), &["version 2.9.1; install 3.0"]);
    assert_says(&run(Host::new().record("--dry-run").env("NAME_OF_TRACE_CMD", "trace-cmd-3.1"), 0), &["3.1.6"]);
}

#[test]
fn an_imitated_root_is_never_given_to_the_real_trace_cmd() {
    let run = crate::support::kvmlat().args(["record", "--dry-run", "--root", "/nonexistent"]).assert().code(2);
    assert_says(&String::from_utf8_lossy(&run.get_output().stderr), &["--trace-cmd"]);
}

#[test]
fn stacks_are_triggered_only_for_senders_and_for_tasks_other_than_the_vcpu() {
    let host = Host::new();
    host.write(&format!("{TRACEFS}/events/timer/hrtimer_expire_entry/enable"), "0");
    assert!(!run(&mut host.record("--dry-run"), 0).contains("stacktrace"));
    let said = run(&mut host.record("--dry-run --stacks"), 0);
    assert_says(
        &said,
        &[
            "-e timer:hrtimer_expire_entry -R 'stacktrace if (CPU==1)&&common_pid!=",
            "&&common_pid!=0'",
            "-e workqueue:workqueue_queue_work -R 'stacktrace if cpu==1'",
            "does not log who sends an IPI",
        ],
    );
    assert_says(
        &run(&mut host.record("--dry-run --stacks --events minimal"), 0),
        &["send work, use --events standard"],
    );
}
