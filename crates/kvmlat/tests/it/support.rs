//! Finding inputs and running the command.

use std::path::{Path, PathBuf};

use assert_cmd::Command;
use serde_json::Value;

/// A path in the repository.
pub fn repo(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// A path in the recordings that lie beside the checkout. Tests that use it are ignored by default.
pub fn shared(path: &str) -> PathBuf {
    let path = repo("../shared/data").join(path);
    assert!(path.exists(), "{} is missing", path.display());
    path
}

/// The command under test, as an ordinary caller would run it.
pub fn kvmlat() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kvmlat"));
    for name in ["SUDO_UID", "SUDO_GID", "CLICOLOR_FORCE"] {
        command.env_remove(name);
    }
    command
}

/// The JSON report on `path`.
pub fn report(path: &Path, flags: &[&str]) -> Value {
    let run = kvmlat().arg("report").arg(path).args(["--format", "json"]).args(flags).assert().success();
    serde_json::from_slice(&run.get_output().stdout).unwrap()
}

/// An integer in a JSON report.
pub fn ns(value: &Value) -> i64 {
    value.as_i64().unwrap_or_else(|| panic!("{value} is no integer"))
}

/// The codes of a JSON report's findings on its recording, the gravest first.
pub fn codes(report: &Value) -> Vec<&str> {
    report["quality"].as_array().unwrap().iter().map(|finding| finding["code"].as_str().unwrap()).collect()
}
