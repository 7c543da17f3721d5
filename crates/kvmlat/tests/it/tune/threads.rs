//! The raised kworkers of `traces/intel-kworker`, in an imitation of `/`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

pub const LOWERED: &str = "-o -p 0 46\n-o -p 0 183\n";
pub const RESTORED: &str = "-f -p 99 183\n-f -p 99 46\n";

pub fn add_kworkers(root: &Path) {
    for tid in [46, 183] {
        write_kworker(root, tid, 5);
    }
    fs::create_dir_all(root.join("run")).unwrap();
    fs::create_dir_all(root.join("bin")).unwrap();
    write_chrt(root, "true");
}

/// A kworker of CPU 1 at SCHED_FIFO 99.
pub fn write_kworker(root: &Path, tid: i32, started: u64) {
    write_thread(root, [tid, tid], started, "kworker/1:1H", "1");
}

/// A thread at SCHED_FIFO 99.
pub fn write_thread(root: &Path, [pid, tid]: [i32; 2], started: u64, name: &str, cpus: &str) {
    let directory = root.join(format!("proc/{pid}/task/{tid}"));
    fs::create_dir_all(&directory).unwrap();
    let fields = format!("S 2 0 0 0 0 {}{} {started}{} 1 99 1", 0x0420_0000, " 0".repeat(12), " 0".repeat(16));
    fs::write(directory.join("stat"), format!("{tid} ({name}) {fields}")).unwrap();
    fs::write(directory.join("status"), format!("Cpus_allowed_list:\t{cpus}\n")).unwrap();
}

/// A stand-in for chrt that notes its arguments, unless the shell's `condition` fails.
pub fn write_chrt(root: &Path, condition: &str) {
    let path = root.join("bin/chrt");
    fs::write(&path, format!("#!/bin/sh\n{condition} && echo \"$*\" >>\"$0.log\"\n")).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

/// The arguments of each call of chrt so far.
pub fn calls(root: &Path) -> String {
    fs::read_to_string(root.join("bin/chrt.log")).unwrap_or_default()
}
