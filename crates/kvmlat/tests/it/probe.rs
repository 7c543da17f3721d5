//! `kvmlat probe` as a command. The tests themselves are tested in the probe's own crate.

use crate::support::kvmlat;

#[test]
fn it_prints_a_table_and_replaces_no_file_unasked() {
    let dir = tempfile::tempdir().unwrap();
    let probe = || {
        let mut command = kvmlat();
        command.current_dir(&dir).args("probe timer-abs clock --priority 0 --duration 50ms --samples s.csv".split(' '));
        command
    };
    let text = String::from_utf8(probe().assert().success().get_output().stdout.clone()).unwrap();
    let first_words: Vec<_> = text.lines().filter_map(|line| line.split_whitespace().next()).collect();
    assert_eq!(first_words, ["Linux", "test", "timer-abs", "clock"]);
    assert!(std::fs::read_to_string(dir.path().join("s.csv")).unwrap().contains("\nclock,"));
    probe().assert().code(2);
}
