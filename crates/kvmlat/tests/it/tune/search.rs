//! The loop and its journal, with stored recordings as its measurements.

use std::fs;

use anyhow::{Context, Result};
use kvmlat_compare::gate::Budget;
use kvmlat_compare::logs::Run;
use kvmlat_host::Snapshot;
use kvmlat_host::manifest::Manifest;
use kvmlat_tune::{Bench, Edit, Ending, Host, Journal, Search, Step, Trial};
use tempfile::TempDir;

use super::threads::{LOWERED, RESTORED, add_kworkers, calls, write_chrt, write_kworker, write_thread};
use crate::support::{repo, report};

struct Replay {
    runs: std::vec::IntoIter<&'static str>,
    agrees: bool,
    snapshot: Snapshot,
}

impl Bench for Replay {
    fn measure(&mut self, _: &str) -> Result<Run> {
        let path = repo("traces").join(self.runs.next().context("the recording failed")?);
        Ok(Run::from_report(serde_json::from_value(report(&path, &[]))?))
    }

    fn snapshot(&mut self) -> Snapshot {
        self.snapshot.clone()
    }

    fn approve(&mut self, _: &[Step]) -> Result<bool> {
        Ok(self.agrees)
    }

    fn begins(&mut self, _: &Step) -> Result<()> {
        Ok(())
    }

    fn ended(&mut self, _: &Trial) {}
}

fn imitation() -> (TempDir, Host) {
    let root = tempfile::tempdir().unwrap();
    add_kworkers(root.path());
    let host = Host::new(Some(root.path()));
    (root, host)
}

fn recorded_host() -> Snapshot {
    Manifest::load(&repo("traces/intel-kworker")).unwrap().unwrap().host.unwrap()
}

/// Searches from the run with the kworker, and then ends as if it were killed.
fn search(host: &Host, later_runs: &[&'static str], agrees: bool) -> (Result<Ending>, Vec<bool>) {
    search_on(recorded_host(), host, later_runs, agrees)
}

fn search_on(snapshot: Snapshot, host: &Host, runs: &[&'static str], agrees: bool) -> (Result<Ending>, Vec<bool>) {
    let mut bench = Replay { runs: [&["intel-kworker"], runs].concat().into_iter(), agrees, snapshot };
    let mut search = Search::start(&mut bench).unwrap();
    let ending = search.run(&mut bench, host, &mut Journal::begin(host).unwrap(), &Budget::default());
    (ending, search.trials.iter().map(Trial::is_kept).collect())
}

#[test]
fn a_step_that_helps_stays_until_it_is_undone() {
    let (root, host) = imitation();
    let (ending, kept) = search(&host, &["intel-quiet"], true);
    assert_eq!((ending.unwrap(), kept, calls(root.path())), (Ending::Met, vec![true], LOWERED.into()));
    assert!(Journal::begin(&host).unwrap_err().to_string().contains("--undo"));
    assert_eq!(Journal::undo(&host).unwrap().len(), 2);
    assert_eq!(calls(root.path()), [LOWERED, RESTORED].concat());
    assert_eq!(Journal::undo(&host).unwrap(), []);
}

#[test]
fn a_step_that_does_not_help_is_taken_back_at_once_and_a_declined_one_is_never_made() {
    let (root, host) = imitation();
    assert_eq!((search(&host, &[], false).0.unwrap(), calls(root.path())), (Ending::Declined, String::new()));
    let (ending, kept) = search(&host, &["intel-kworker"], true);
    assert_eq!((ending.unwrap(), kept), (Ending::NothingLeft, vec![false]));
    assert_eq!(calls(root.path()), [LOWERED, RESTORED].concat());
}

#[test]
fn pinning_that_gains_nothing_by_itself_stays_only_if_a_later_step_helps() {
    let mut unpinned = recorded_host();
    let vm = &mut unpinned.vms[0];
    vm.vcpus[0].allowed_cpus = vec![1, 2];
    let (pid, tid) = (vm.pid, vm.vcpus[0].tid);
    let outcome = |last_run| {
        let (root, host) = imitation();
        write_thread(root.path(), [pid, tid], 5, "CPU 0/KVM", "1-2");
        fs::copy(root.path().join("bin/chrt"), root.path().join("bin/taskset")).unwrap();
        let (ending, kept) = search_on(unpinned.clone(), &host, &["intel-kworker", last_run], true);
        (ending.unwrap(), kept, fs::read_to_string(root.path().join("bin/taskset.log")).unwrap())
    };
    assert_eq!(outcome("intel-quiet"), (Ending::Met, vec![true, true], format!("-pc 1 {tid}\n")));
    let undone = format!("-pc 1 {tid}\n-pc 1-2 {tid}\n");
    assert_eq!(outcome("intel-kworker"), (Ending::NothingLeft, vec![false, false], undone));
}

#[test]
fn a_step_that_fails_half_way_is_taken_back() {
    let (root, host) = imitation();
    write_chrt(root.path(), "[ $4 != 183 ]");
    assert_eq!(search(&host, &[], true).1, [false]);
    assert_eq!(calls(root.path()), "-o -p 0 46\n-f -p 99 46\n");
}

#[test]
fn an_undo_spares_a_new_thread_with_an_old_id_and_keeps_what_it_could_not_restore() {
    let (root, host) = imitation();
    assert!(search(&host, &[], true).0.is_err());
    write_kworker(root.path(), 183, 6);
    write_chrt(root.path(), "false");
    assert!(Journal::undo(&host).unwrap_err().to_string().contains("`chrt -f -p 99 46` failed"));
    write_chrt(root.path(), "true");
    Journal::undo(&host).unwrap();
    assert_eq!(calls(root.path()), [LOWERED, "-f -p 99 46\n"].concat());
}

#[test]
fn a_later_run_restores_only_its_own_changes_and_never_runs_beside_another() {
    let (root, host) = imitation();
    let file = root.path().join("enabled");
    fs::write(&file, "always [madvise] never\n").unwrap();
    let edit = |value: &str| Edit::File { path: "/enabled".into(), value: value.into() };
    let mut first = Journal::begin(&host).unwrap();
    first.change(&edit("never")).unwrap();
    assert!(Journal::undo(&host).unwrap_err().to_string().contains("is running"));
    first.keep().unwrap();
    drop(first);

    let mut second = Journal::begin(&host).unwrap();
    second.change(&edit("always")).unwrap();
    second.restore().unwrap();
    drop(second);
    assert_eq!(fs::read_to_string(&file).unwrap(), "never\n");
    Journal::undo(&host).unwrap();
    assert_eq!(fs::read_to_string(&file).unwrap(), "madvise\n");
}
