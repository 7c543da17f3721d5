//! Lines, the hook and the metrics.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use kvmlat_sim::{Cause, MS, Scenario, US};
use serde_json::Value;

use super::directory::kvmlat;
use crate::record::host::{assert_says, run, wait_for};
use crate::support::repo;

/// A process that ends with the test.
struct Running(Child);

impl Running {
    /// Starts `command`, with all that it says in the file `log`.
    fn start(command: &mut Command, log: &Path) -> Self {
        let log = File::create(log).unwrap();
        Self(command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The address on loopback that follows `lead` in a log, once that is there.
fn address_in(log: &Path, lead: &str) -> String {
    let port = || {
        let text = fs::read_to_string(log).unwrap();
        let lead = format!("{lead}127.0.0.1:");
        text.split(&lead).skip(1).find_map(|rest| {
            rest[..rest.find(|c: char| !c.is_ascii_digit())?].parse::<u16>().ok().filter(|&port| port > 0)
        })
    };
    wait_for(|| port().is_some());
    format!("127.0.0.1:{}", port().unwrap())
}

fn get(address: &str, path: &str) -> String {
    let mut server = TcpStream::connect(address).unwrap();
    write!(server, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    let mut answer = String::new();
    server.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn a_name_from_the_trace_stays_text_in_lines_hook_metrics_and_paths() {
    const NAME: &str = "$(>x)\"\n\x1b/../";
    let dir = tempfile::tempdir().unwrap();
    let hog = Cause::HostTask(NAME.into()).lasting(300 * US..=300 * US).once_at(10 * MS);
    Scenario::intel().lasting(30 * MS).with(hog).write(1, dir.path()).unwrap();
    let mut watch = kvmlat("watch --replay . -o run --metrics m.prom --on-spike");
    let said = run(watch.arg("cat >>hooked; exit 7").current_dir(dir.path()), 0);
    assert_says(
        &said,
        &[r#"was host task $(>x)"\n\u{1b}/../; kept in run/spikes/000001-rt-"#, "--on-spike failed: exit status: 7"],
    );
    let hooked: Value = serde_json::from_slice(&fs::read(dir.path().join("hooked")).unwrap()).unwrap();
    assert_eq!((hooked["vm"].as_str(), hooked["parts"][0]["name"].as_str()), (Some("rt"), Some(NAME)));
    assert!(
        dir.path().join(hooked["kept"].as_str().unwrap()).join("trace.dat").exists() && !dir.path().join("x").exists()
    );
    let metrics = fs::read_to_string(dir.path().join("m.prom")).unwrap();
    assert_says(
        &metrics,
        &[
            r#"kvmlat_delay_seconds_total{vm="rt",kind="host_task",cause="$(>x)___/../"} 0.000"#,
            "kvmlat_spikes_total{vm=\"rt\"} 1.0",
        ],
    );
}

#[test]
fn a_file_of_someone_elses_is_not_replaced_by_metrics() {
    let file = tempfile::Builder::new().suffix(".prom").tempfile().unwrap();
    fs::write(&file, "theirs 1\n").unwrap();
    assert_says(
        &run(kvmlat("watch --replay traces/intel-quiet --metrics").arg(file.path()), 2),
        &["is not from kvmlat"],
    );
    assert_eq!(fs::read_to_string(&file).unwrap(), "theirs 1\n");
}

#[test]
fn the_dashboard_and_the_rules_ask_for_metrics_that_exist() {
    let dir = tempfile::tempdir().unwrap();
    run(kvmlat("watch --replay traces/intel-kworker --metrics").arg(dir.path().join("m.prom")), 0);
    let metrics = fs::read_to_string(dir.path().join("m.prom")).unwrap();
    let dashboard = fs::read_to_string(repo("packaging/watch/dashboard.json")).unwrap();
    assert!(serde_json::from_str::<Value>(&dashboard).unwrap()["panels"].is_array());
    let queries = dashboard + &fs::read_to_string(repo("packaging/watch/alerts.yml")).unwrap();
    let names: Vec<_> = queries
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|word| word.starts_with("kvmlat_"))
        .collect();
    assert!(names.len() > 10);
    for name in names {
        assert!(metrics.contains(&format!("\n{name}{{")), "{name}");
    }
}

#[test]
#[ignore = "needs Prometheus"]
fn prometheus_scrapes_a_watch_and_its_alert_fires() {
    let dir = tempfile::tempdir().unwrap();
    let path = |name: &str| dir.path().join(name);
    let hog = Cause::HostTask("hog".into()).lasting(20 * MS..=20 * MS).every(500 * MS);
    Scenario::intel()
        .lasting(120_000 * MS)
        .guest(|guest| guest.period_ns = 10 * MS)
        .host(|host| host.cpus = 0)
        .with(hog)
        .write(1, dir.path())
        .unwrap();
    let _watch = Running::start(kvmlat("watch --speed 1 --metrics 0 --replay").arg(dir.path()), &path("watch.log"));
    let watch = address_in(&path("watch.log"), "http://");
    let rules = repo("packaging/watch/alerts.yml");
    let job = format!("{{job_name: kvmlat, static_configs: [{{targets: ['{watch}']}}]}}");
    let config = format!(
        "{{global: {{scrape_interval: 1s, evaluation_interval: 1s}}, rule_files: ['{}'], scrape_configs: [{job}]}}",
        rules.display()
    );
    fs::write(path("prometheus.yml"), config).unwrap();
    let mut command = Command::new("prometheus");
    command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"]);
    let _prometheus = Running::start(command.current_dir(dir.path()), &path("prometheus.log"));
    let prometheus = address_in(&path("prometheus.log"), "address=");
    wait_for(|| {
        get(&prometheus, "/api/v1/query?query=ALERTS%7Balertstate=%22firing%22,vm=%22rt%22%7D").contains("KvmlatSpike")
    });

    assert!(get(&watch, "/").starts_with("HTTP/1.1 404"));
    fs::write(path("scraped"), get(&watch, "/metrics").split_once("\r\n\r\n").unwrap().1).unwrap();
    run(Command::new("promtool").args(["check", "metrics"]).stdin(File::open(path("scraped")).unwrap()), 0);
    run(Command::new("promtool").args(["check", "rules"]).arg(rules), 0);
}

#[test]
#[ignore = "needs Prometheus"]
fn the_rules_fire_on_an_early_spike_and_on_figures_that_stand_still() {
    run(Command::new("promtool").args(["test", "rules"]).arg(repo("crates/kvmlat/tests/it/watch/alerts.yml")), 0);
}
