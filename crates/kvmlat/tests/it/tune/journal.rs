//! What the journal puts back.

use std::fs;

use kvmlat_host::Policy;
use kvmlat_tune::{Edit, Host, Journal};

use super::threads::{add_kworkers, calls, write_chrt};

#[test]
fn a_value_between_two_changes_is_never_put_back_over_the_original() {
    let root = tempfile::tempdir().unwrap();
    add_kworkers(root.path());
    let host = Host::new(Some(root.path()));
    let priority = |priority| Edit::Priority { thread: host.thread(46, 46).unwrap(), policy: Policy::Fifo, priority };
    let mut journal = Journal::begin(&host).unwrap();
    journal.change(&priority(50)).unwrap();
    let stat = root.path().join("proc/46/task/46/stat");
    fs::write(&stat, fs::read_to_string(&stat).unwrap().replace(" 99 ", " 50 ")).unwrap();
    assert_eq!(journal.changes(), [priority(50)]);
    journal.change(&priority(10)).unwrap();
    drop(journal);

    write_chrt(root.path(), "[ \"$3\" != 50 ]");
    assert_eq!(Journal::undo(&host).unwrap(), [priority(99)]);
    assert_eq!(Journal::undo(&host).unwrap(), []);
    assert_eq!(calls(root.path()), "-f -p 50 46\n-f -p 10 46\n-f -p 99 46\n");
}

#[test]
fn a_restored_thread_is_never_pinned_because_its_children_would_stay_so() {
    let root = tempfile::tempdir().unwrap();
    add_kworkers(root.path());
    super::threads::write_thread(root.path(), [9, 9], 5, "hog", "0-2");
    fs::rename(root.path().join("bin/chrt"), root.path().join("bin/taskset")).unwrap();
    let host = Host::new(Some(root.path()));
    let mut journal = Journal::begin(&host).unwrap();
    journal.change(&Edit::Affinity { thread: host.thread(9, 9).unwrap(), cpus: vec![0] }).unwrap();
    let stat = root.path().join("proc/9/task/9/stat");
    fs::write(&stat, fs::read_to_string(&stat).unwrap().replace(" 1 99 1", " 0 99 1")).unwrap();
    journal.restore().unwrap();
    assert_eq!(fs::read_to_string(root.path().join("bin/taskset.log")).unwrap(), "-pc 0 9\n-pc 0-2 9\n");
}

#[test]
fn the_journal_keeps_the_cpu_on_which_an_interrupt_fired() {
    let root = tempfile::tempdir().unwrap();
    add_kworkers(root.path());
    let irq = root.path().join("proc/irq/30");
    fs::create_dir_all(&irq).unwrap();
    fs::write(irq.join("smp_affinity_list"), "0-2\n").unwrap();
    fs::write(irq.join("effective_affinity_list"), "1\n").unwrap();
    let host = Host::new(Some(root.path()));
    let cpus = |list: &str| Edit::File { path: "/proc/irq/30/smp_affinity_list".into(), value: list.into() };
    let mut journal = Journal::begin(&host).unwrap();
    journal.change(&cpus("0")).unwrap();
    let saved: serde_json::Value =
        serde_json::from_slice(&fs::read(root.path().join("run/kvmlat-tune.json")).unwrap()).unwrap();
    assert_eq!(saved["old_places"], serde_json::json!([cpus("1")]));
    fs::write(irq.join("effective_affinity_list"), "0\n").unwrap();
    journal.restore().unwrap();
    assert_eq!(fs::read_to_string(irq.join("smp_affinity_list")).unwrap(), "0-2\n");
}
