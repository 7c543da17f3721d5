//! Shared by the tests.

use kvmlat_sim::{Run, Scenario};
use tempfile::TempDir;

/// The files live as long as the directory.
pub fn simulate(scenario: &Scenario, seed: u64) -> (Run, TempDir) {
    let dir = tempfile::tempdir().unwrap();
    (scenario.write(seed, dir.path()).unwrap(), dir)
}
