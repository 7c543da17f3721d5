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
fn a_thread_goes_back_to_its_cpu_before_it_gets_its_other_cpus_back() {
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
    assert_eq!(fs::read_to_string(root.path().join("bin/taskset.log")).unwrap(), "-pc 0 9\n-pc 1 9\n-pc 0-2 9\n");
}
