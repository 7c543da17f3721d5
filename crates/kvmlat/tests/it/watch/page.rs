//! The HTML page of a run.

use std::fs;
use std::path::Path;

use super::replay::watched;
use crate::record::host::assert_says;
use crate::support::{kvmlat, repo};

fn page(run: &Path) -> String {
    let done = kvmlat().arg("report").arg(run).args(["--format", "html"]).assert().success();
    String::from_utf8(done.get_output().stdout.clone()).unwrap().replace('\u{a0}', " ")
}

#[test]
fn the_page_has_the_whole_run_and_leads_to_each_kept_spike() {
    let (run, _) = watched(&repo("traces/intel-kworker"), &["--threshold", "200us"]);
    let whole = page(run.path());
    assert_says(&whole, &["4 of 800 wake-ups", "Coverage: 100% of the time", "stopped by the end of the recording"]);
    let mut kept: Vec<_> =
        fs::read_dir(run.path().join("spikes")).unwrap().map(|entry| entry.unwrap().path()).collect();
    kept.sort();
    assert_eq!(kept.len(), 4);
    for dir in &kept {
        assert_says(&whole, &[dir.to_str().unwrap()]);
    }
    let count = |page: &str, text: &str| page.matches(text).count();
    assert_eq!(count(&whole, "<use class=\"mark "), 4);
    // Each recording also shows the stall that made its tick late.
    assert_eq!(count(&whole, "Step by step"), 8);

    // A spike whose recording had to make room is still listed, with its bill.
    fs::remove_dir_all(&kept[0]).unwrap();
    let without_one = page(run.path());
    assert_says(&without_one, &["id=\"spike-0-4\"", "Spike 3: 258.0 µs late"]);
    assert_eq!(count(&without_one, "Step by step"), 6);
    assert_eq!(count(&without_one, "Its events were not kept"), 2);
}

#[test]
fn the_page_tells_of_time_that_was_not_measured_and_of_a_run_that_has_not_ended() {
    let (run, _) = watched(&repo("traces/intel-quiet"), &[]);
    let file = run.path().join("watch.json");
    let mut json: serde_json::Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    json["stopped_by"] = serde_json::Value::Null;
    json["started_unix_ms"] = 1_750_000_000_000_u64.into();
    json["report"]["vms"][0]["coverage"]["run_ns"] = 400_000_000.into();
    json["report"]["vms"][0]["coverage"]["vouched_ns"] = 300_000_000.into();
    fs::write(&file, json.to_string()).unwrap();
    let page = page(run.path());
    assert_says(&page, &["2025-06-15T15:06:40Z", "still running", "Coverage: 75.0% of the time", "the other 100"]);
    assert!(!page.contains("Kept recordings"));
}
