//! `--to csv`, and what a build without polars says.

use std::collections::BTreeMap;
use std::path::Path;

use super::{Bench, hostile, int, list, read, sum, troubled};
use crate::support::repo;

const TABLES: [&str; 4] = ["ticks", "spikes", "parts", "exits"];

fn rows(dir: &Path, table: &str) -> Vec<BTreeMap<String, String>> {
    let text = read(&dir.join(table).with_extension("csv"));
    csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect()
}

#[test]
fn the_tables_agree_with_the_report() {
    let bench = Bench::of(&troubled());
    let (vm, dir) = (bench.vm(&[]), bench.export("csv", "new/tables", &["--top", "2"]));
    let [ticks, spikes, parts, exits] = TABLES.map(|table| rows(&dir, table));

    assert_eq!(ticks.iter().filter(|tick| tick["headline"] == "true").count() as i64, int(&vm["latency"][0]["count"]));
    assert_eq!(exits.len() as i64, sum(&vm["exits"], "count"));
    for reason in list(&vm["exits"]) {
        let lengths = exits.iter().filter(|exit| reason["reason"] == exit["reason"]).map(|exit| &exit["duration_ns"]);
        assert_eq!(lengths.filter_map(|ns| ns.parse::<i64>().ok()).sum::<i64>(), int(&reason["total_ns"]));
    }
    assert_eq!(spikes.len() as i64, int(&vm["latency"][0]["over_threshold"]));
    for spike in &spikes {
        let bill = parts.iter().filter(|part| part["spike_id"] == spike["spike_id"]);
        assert_eq!(bill.map(|part| part["ns"].parse::<i64>().unwrap()).sum::<i64>().to_string(), spike["latency_ns"]);
    }
    let numbered: Vec<_> = spikes.iter().filter(|spike| !spike["number"].is_empty()).collect();
    assert_eq!(numbered.iter().map(|spike| &spike["number"]).collect::<Vec<_>>(), ["2", "1"]);
    assert_eq!((&*numbered[1]["name"], &numbered[1]["due_ns"]), ("hog", &vm["spikes"][0]["due_ns"].to_string()));
}

#[test]
fn names_stay_text_in_a_spreadsheet() {
    let spikes = rows(&Bench::of(&hostile()).export("csv", "tables", &[]), "spikes");
    let mut names: Vec<_> = spikes.iter().map(|spike| &spike["name"]).collect();
    names.dedup();
    assert_eq!(names, ["<script>", "'=1+1", r"\u{1b}[2J\u{7}red", "' OR 1=1;' --"]);
}

#[test]
fn the_manual_describes_every_column_in_order() {
    let (manual, bench) = (read(&repo("docs/exports.md")), Bench::of(&troubled()));
    let dir = bench.export("csv", "tables", &[]);
    for table in TABLES {
        let section = manual.split("\n#").find(|section| section.starts_with(&format!("## `{table}`"))).unwrap();
        let columns = section.lines().find_map(|line| line.strip_prefix("Columns: ")).unwrap().replace(['`', ' '], "");
        assert_eq!(read(&dir.join(table).with_extension("csv")).lines().next().unwrap(), columns);
    }
}

#[test]
#[cfg(not(feature = "polars"))]
fn a_build_without_polars_says_how_to_get_it() {
    let bench = Bench::of(&troubled());
    let query = crate::support::kvmlat().arg("query").arg(&bench.trace).arg("SELECT 1").assert();
    for run in [query, bench.try_export("parquet", "tables", &[])] {
        assert!(super::refusal(run).contains("--features polars"));
    }
    assert!(!bench.path("tables").exists());
}
