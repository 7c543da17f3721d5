//! libtracefs, on a directory that imitates tracefs.

use std::fs;

#[test]
#[ignore = "needs libtracefs"]
fn events_are_listed_from_the_given_directory_alone() {
    let dir = tempfile::tempdir().unwrap();
    for event in ["sched/sched_switch", "kvm/kvm_exit", "kvm/kvm_entry"] {
        let event = dir.path().join("events").join(event);
        fs::create_dir_all(&event).unwrap();
        fs::write(event.join("../enable"), "0").unwrap();
    }
    let library = libtrace::Tracefs::load().unwrap();
    assert_eq!(library.events(dir.path()), ["kvm:kvm_entry", "kvm:kvm_exit", "sched:sched_switch"]);
    assert!(library.events(&dir.path().join("missing")).is_empty());
}
