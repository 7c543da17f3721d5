//! `kvmlat demo` and `kvmlat generate`, which must work with nothing but the binary.

use std::fs;

use crate::support::kvmlat;

#[test]
fn the_demo_says_that_it_is_simulated_and_every_command_that_it_suggests_works() {
    let dir = tempfile::tempdir().unwrap();
    let run = kvmlat().current_dir(&dir).args(["demo", "-o", "it's here"]).assert().success();
    let text = String::from_utf8_lossy(&run.get_output().stdout);
    assert!(text.starts_with("This recording is simulated"));
    assert!(text.contains("vmstat_update"));
    // The simulated guest leaves at an address after its last function, which no symbol may name.
    assert!(!text.contains("_etext"), "{text}");

    let suggested =
        text.split_once("Try next").unwrap().1.lines().filter_map(|line| line.trim().strip_prefix("kvmlat "));
    let statuses = suggested.map(|arguments| {
        let mut shell = std::process::Command::new("sh");
        shell.current_dir(&dir).arg("-c").arg(format!("\"$0\" {arguments}")).arg(env!("CARGO_BIN_EXE_kvmlat"));
        shell.output().unwrap().status.code().unwrap()
    });
    assert_eq!(statuses.collect::<Vec<_>>(), [0, 0, 0, 1, 0]);
}

#[test]
fn the_demo_leaves_what_exists_alone() {
    let dir = tempfile::tempdir().unwrap();
    let mine = dir.path().join("kvmlat-demo/trace.dat");
    fs::create_dir(mine.parent().unwrap()).unwrap();
    fs::write(&mine, "mine").unwrap();
    kvmlat().current_dir(&dir).args(["demo", "-o", "kvmlat-demo"]).assert().code(2);
    kvmlat().current_dir(&dir).arg("demo").assert().success();
    assert_eq!(fs::read_to_string(&mine).unwrap(), "mine");
    assert!(dir.path().join("kvmlat-demo-2/trace.dat").exists());
}

#[test]
fn every_command_has_a_man_page_with_examples() {
    let dir = tempfile::tempdir().unwrap();
    kvmlat().args(["generate", "man", "-o"]).arg(dir.path()).assert().success();
    for command in ["report", "diff", "compare", "demo"] {
        let page = fs::read_to_string(dir.path().join(format!("kvmlat-{command}.1"))).unwrap();
        assert!(page.split_once(".SH EXAMPLES\n.nf\n").unwrap().1.contains(&format!("kvmlat {command}")));
    }
    kvmlat().args(["generate", "man", "-o"]).arg(dir.path()).assert().code(2);
}

#[test]
fn bash_completes_a_flag() {
    let script = r#"source <("$0" generate bash); COMP_WORDS=(kvmlat diff --max-l) COMP_CWORD=2
        _kvmlat kvmlat --max-l diff; echo "${COMPREPLY[@]}""#;
    let output =
        std::process::Command::new("bash").args(["-c", script, env!("CARGO_BIN_EXE_kvmlat")]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "--max-latency\n");
}
