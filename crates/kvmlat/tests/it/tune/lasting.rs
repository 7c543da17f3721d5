//! The files that make a result last, and whether tuned and libvirt accept them.

use std::fs;
use std::path::Path;
use std::process::Command;

use kvmlat_host::manifest::Manifest;
use kvmlat_host::{Irq, Policy, Task, paths};
use kvmlat_tune::lasting::{Pending, files};
use kvmlat_tune::{Edit, Thread};
use kvmlat_tuning::settings::VmmOption::{HugePages, LockMemory, NoMerging, NoPmu, Preallocate, TscDeadline};
use tempfile::TempDir;

use crate::support::repo;

/// A directory with the files for one change of each kind.
fn written() -> TempDir {
    let mut host = Manifest::load(&repo("traces/intel-kworker")).unwrap().unwrap().host.unwrap();
    host.files.insert(paths::TUNED_PROFILE.into(), "latency-performance".into());
    host.irqs = Some(vec![Irq { irq: 30, name: "eth0 $(x)".into(), ..Irq::default() }]);
    let rcuc = host.tasks.iter().flatten().find(|task| task.name == "rcuc/1").unwrap().tid;
    host.vms[0].name = "a<b>".into();
    host.vms[0].helpers.push(Task {
        tid: 800,
        name: "IO iothread2".into(),
        allowed_cpus: vec![0, 2],
        ..Task::default()
    });
    let thread = |tid, name: &str| Thread { pid: tid, tid, started: 0, name: name.into() };
    let file = |path: &str, value: &str| Edit::File { path: path.into(), value: value.into() };
    let kept = [
        file(paths::TIMER_MIGRATION, "0"),
        file(paths::KSM, "0"),
        file(&paths::irq_affinity(30), "0"),
        Edit::Priority { thread: thread(46, "kworker/1:0H"), policy: Policy::Other, priority: 0 },
        Edit::Priority { thread: thread(rcuc, "rcuc/1"), policy: Policy::Fifo, priority: 2 },
        Edit::Affinity { thread: thread(900, "backup.sh"), cpus: vec![0, 2] },
        Edit::LibvirtPin { thread: thread(800, "IO iothread2"), virsh: Vec::new(), cpus: vec![0, 2] },
        Edit::Affinity { thread: thread(901, "${f:exec:x}"), cpus: vec![0] },
    ];
    let vmm_options = vec![LockMemory { cpu_pm: false }, Preallocate, HugePages, NoMerging, TscDeadline, NoPmu];
    let pending = Pending { boot_options: vec!["nohz_full=1".into()], vmm_options };
    let directory = tempfile::tempdir().unwrap();
    fs::create_dir_all(directory.path().join("tuned/kvmlat")).unwrap();
    for (name, text) in files(&kept, &pending, &host) {
        fs::write(directory.path().join(name), text).unwrap();
    }
    directory
}

#[test]
fn threads_and_interrupts_are_found_by_name_and_no_name_becomes_code() {
    let directory = written();
    let read = |name| fs::read_to_string(directory.path().join(name)).unwrap();
    let profile = read("tuned/kvmlat/tuned.conf");
    assert!(profile.contains("include = latency-performance") && !profile.contains("exec"), "{profile}");
    for rule in [r"= 0:o:0:*:^\[kworker/1:", r"= 0:f:2:*:^\[rcuc/1\]", "= 0:*:0:5:^"] {
        assert!(profile.contains(rule), "{profile}");
    }
    assert!(read("tuned/kvmlat/script.sh").contains("/proc/irq/*/'eth0 $(x)'; do echo 0 >"));
    assert!(read("sysctl.conf").ends_with("\nkernel.timer_migration = 0\n"));
    assert!(read("domain.xml").contains("<vcpusched vcpus='0' scheduler='fifo' priority='50'/>"));
    assert!(read("domain.xml").contains("<iothreadpin iothread='2' cpuset='0,2'/>"));
    assert_eq!(read("boot-options.txt"), "nohz_full=1\n");
}

#[test]
fn a_later_profile_builds_on_an_earlier_one_and_never_takes_its_place() {
    for (active, next) in [("kvmlat", "kvmlat-2"), ("realtime kvmlat-2", "kvmlat-3"), ("kvmlat-mine", "kvmlat")] {
        let mut host = kvmlat_host::Snapshot::default();
        host.files.insert(paths::TUNED_PROFILE.into(), active.into());
        let kept = [Edit::File { path: paths::KSM.into(), value: "0".into() }];
        let (path, profile) = files(&kept, &Pending::default(), &host).remove(0);
        assert_eq!(path, format!("tuned/{next}/tuned.conf"));
        assert!(profile.contains(&format!("include = {}\n", active.replace(' ', ","))), "{profile}");
    }
}

fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Installing tuned would tune this machine, so its package is only unpacked.
fn unpack(package: &str, into: &Path) {
    let script = "apt-get -qq download \"$1\" && dpkg -x \"$1\"_*.deb .";
    succeed(Command::new("sh").args(["-c", script, "sh", package]).current_dir(into));
}

/// Reads the profile as the daemon does, matches its rules against command lines as the scheduler plug-in does, and
/// applies nothing.
const LOAD_PROFILE: &str = "
import re, sys
from tuned import profiles
from tuned.profiles.variables import Variables
from tuned.utils.global_config import GlobalConfig
config = GlobalConfig('etc/tuned/tuned-main.conf')
locator = profiles.Locator(['usr/lib/tuned', 'tuned'])
profile = profiles.Loader(locator, profiles.Factory(), profiles.Merger(), config, Variables()).load('kvmlat')
for unit in profile.units.values():
    for key, value in unit.options.items():
        print(unit.type, key, value)
        if key.startswith('group.'):
            *settings, pattern = value.split(':', 4)
            for line in sys.argv[1:]:
                if re.search(pattern, line):
                    print('matched', line, 'with', *settings)
";

#[test]
#[ignore = "needs xmllint, Python and Debian's package archive"]
fn tuned_loads_the_profile_and_libvirts_schema_accepts_the_domain() {
    let directory = written();
    let here = directory.path();
    unpack("libvirt0", here);
    let schema = "usr/share/libvirt/schemas/domain.rng";
    succeed(Command::new("xmllint").args(["--noout", "--relaxng", schema, "domain.xml"]).current_dir(here));

    unpack("tuned", here);
    let mut python = Command::new("python3");
    python.args(["-c", LOAD_PROFILE]).env("PYTHONPATH", "usr/lib/python3/dist-packages").current_dir(here);
    python.args(["[kworker/1:2H-events]", "[rcuc/1]", "/usr/bin/backup.sh --all", "/bin/sh -e ./backup.sh"]);
    python.args(["[kworker/10:0]", "[rcuc/12]", "vi backup.sh", "backup.sh.old"]);
    let loaded = succeed(&mut python);
    let mut matched: Vec<_> = loaded.lines().filter_map(|line| line.strip_prefix("matched ")).collect();
    matched.sort_unstable();
    let wanted = [
        "/bin/sh -e ./backup.sh with 0 * 0 5",
        "/usr/bin/backup.sh --all with 0 * 0 5",
        "[kworker/1:2H-events] with 0 o 0 *",
        "[rcuc/1] with 0 f 2 *",
    ];
    assert_eq!(matched, wanted);
    let expected = [
        "sysctl kernel.timer_migration 0",
        "sysfs /sys/kernel/mm/ksm/run 0",
        "tuned/kvmlat/script.sh",
        "cpu governor performance",
    ];
    for line in expected {
        assert!(loaded.contains(line), "{line} is not in {loaded}");
    }
}
