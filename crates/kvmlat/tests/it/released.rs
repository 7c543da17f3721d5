//! What release 0.1 documented keeps working, on the files that it wrote.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use crate::support::{kvmlat, repo};

/// The commands of its manual that need no KVM host, each with its exit status. Later ones read what earlier ones wrote.
/// The recordings `kworker` and `quiet` and the saved reports are as that release wrote them.
const COMMANDS: &[(&str, i32)] = &[
    ("kvmlat report traces/kworker --threshold 25ms", 0),
    ("kvmlat report traces/kworker/trace.dat --threshold 25ms --format markdown", 0),
    ("kvmlat report traces/kworker --threshold 25ms --format html -o report.html", 0),
    ("kvmlat report traces/kworker --threshold 25ms --max-latency 25ms", 1),
    ("kvmlat report traces/quiet --threshold 25ms --max-latency 25ms", 0),
    ("kvmlat report traces/quiet --threshold 25ms --format baseline -o baseline.json", 0),
    ("kvmlat report traces/kworker --format json | grep 0x6e0", 0),
    ("gzip <traces/kworker/trace.dat | kvmlat report -", 0),
    ("kvmlat explain traces/kworker --threshold 25ms --spike 2", 0),
    ("kvmlat export traces/kworker --threshold 25ms --to kernelshark --spike 1 -o spike.json", 0),
    ("kvmlat export traces/kworker --threshold 25ms --to dat --spike 1 -o bug/", 0),
    ("kvmlat export bug/trace.dat --to perfetto -o timeline.json", 0),
    ("kvmlat export bug/trace.dat --to svg --chart histogram -o histogram.svg", 0),
    ("kvmlat diff baseline.json traces/kworker", 1),
    ("kvmlat diff baseline.json traces/quiet --max-latency 25ms --format junit -o latency.xml", 0),
    ("kvmlat diff fixtures/reports/quiet-baseline.json fixtures/reports/kworker-report.json", 1),
    ("kvmlat diff fixtures/reports/quiet-baseline.json traces/kworker --format markdown", 1),
    ("kvmlat diff fixtures/reports/kworker-baseline.json fixtures/reports/kworker-report.json", 0),
    ("kvmlat compare before=traces/kworker after=traces/quiet", 0),
    ("kvmlat compare a=fixtures/logs/lab-quiet.txt b=fixtures/logs/lab-kworker.txt --unit us --max-latency 25ms", 1),
    ("kvmlat audit traces/kworker | grep 'CPU 1'", 0),
    ("kvmlat audit --cmdline fixtures/hosts/grub", 1),
    ("kvmlat generate bash", 0),
    ("kvmlat generate man -o man1", 0),
];

/// The flags of its manual, by command.
const FLAGS: &[(&str, &str)] = &[
    ("record", "agent break-at buffer cpu dry-run duration event events force guest guest-buffer guest-event"),
    ("record", "history host-only keep output pid task threshold timeout"),
    ("report", "budget cpu force format guest max-latency max-p50 max-p99 max-p999 output series since task"),
    ("report", "threads threshold top tsc-khz until"),
    ("explain", "events format host-view spike"),
    ("export", "chart force open spike to"),
    ("query", "format"),
    ("diff", "budget column format max-latency no-new-cause tolerance"),
    ("compare", "budget chart column decimal format plot series unit"),
    ("audit", "cmdline cpu fix-script format guest root"),
    ("probe", "break-at cpu duration format period priority samples"),
];

#[test]
fn the_commands_of_its_manual_end_as_they_did() {
    let binaries = Path::new(env!("CARGO_BIN_EXE_kvmlat")).parent().unwrap();
    let path = format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap());
    let root = tempfile::tempdir().unwrap();
    for name in ["traces", "fixtures"] {
        symlink(repo(name), root.path().join(name)).unwrap();
    }
    for &(command, status) in COMMANDS {
        let output = Command::new("sh").args(["-c", command]).current_dir(&root).env("PATH", &path).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{command}\n{}", String::from_utf8_lossy(&output.stderr));
    }
}

#[test]
fn the_flags_of_its_manual_exist() {
    for &(command, flags) in FLAGS {
        let done = kvmlat().args([command, "--help"]).assert().success();
        let help = String::from_utf8_lossy(&done.get_output().stdout);
        for flag in flags.split(' ') {
            assert!(help.split_whitespace().any(|word| word == format!("--{flag}")), "kvmlat {command} --{flag}");
        }
    }
}
