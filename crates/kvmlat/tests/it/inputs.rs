//! Every command opens its inputs in the same way.

use std::fs;
use std::io::Write;

use kvmlat_sim::{Cause, MS, Scenario, TraceClock, US};
use serde_json::Value;

use crate::support::{codes, kvmlat, ns, repo, report};

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

fn xz(bytes: &[u8]) -> Vec<u8> {
    let mut writer = lzma_rust2::XzWriter::new(Vec::new(), lzma_rust2::XzOptions::with_preset(0)).unwrap();
    writer.write_all(bytes).unwrap();
    writer.finish().unwrap()
}

/// An archive of these recordings of the repository.
fn tar(recordings: &[&str]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for recording in recordings {
        archive.append_dir_all(recording, repo(recording)).unwrap();
    }
    archive.into_inner().unwrap()
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// The JSON that a command prints, whatever its gate says.
fn json(arguments: &[&str], stdin: &[u8]) -> Value {
    let output = kvmlat().args(arguments).args(["--format", "json"]).write_stdin(stdin).output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)))
}

/// A text trace of timerlat's ticks on CPU 1, of which the worst is 90 µs late.
fn text_trace() -> String {
    let tick = |number: u32| {
        let late_ns = if number == 7 { 90_000 } else { 4_000 };
        let time = format!("100.{:06}", number * 1_000 + late_ns / 1_000);
        format!("timerlat/1-812 [001] ..... {time}: #{number} context thread timer_latency {late_ns} ns\n")
    };
    (1..=50).map(tick).collect()
}

#[test]
fn diff_and_compare_read_every_trace_that_report_reads() {
    let text = text_trace();
    let packed = gzip(text.as_bytes());
    let dat = fs::read(repo("traces/quiet/trace.dat")).unwrap();
    let forms = [
        ("text", text.clone().into_bytes()),
        ("UTF-16", utf16(&text)),
        ("zstd", zstd(text.as_bytes())),
        ("xz", xz(text.as_bytes())),
        ("xz, cut off", xz(text.as_bytes()).split_last_chunk::<4>().unwrap().0.to_vec()),
        ("gzip twice", gzip(&packed)),
        ("gzip, cut off", packed[..packed.len() - 4].to_vec()),
        ("NULs at the end", [text.as_bytes(), &[0; 4_096]].concat()),
        ("a long preface", ("The mail that came with the trace.\n".repeat(2_500) + &text).into_bytes()),
        ("trace.dat in zstd", zstd(&dat)),
    ];
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("run");
    let path = file.to_str().unwrap();
    for (form, bytes) in forms {
        fs::write(&file, &bytes).unwrap();
        let report = json(&["report", path], b"");
        let latency = &report["vms"][0]["latency"][0];
        assert!(latency["max_ns"].is_i64(), "{form}");
        let diff = json(&["diff", path, "-"], &bytes);
        let compare = json(&["compare", "-"], &bytes);
        for run in [&diff["base"], &diff["new"], &compare["runs"][0]] {
            assert_eq!([&run["count"], &run["max_ns"]], [&latency["count"], &latency["max_ns"]], "{form}");
        }
    }
}

#[test]
fn budgets_and_command_lines_may_be_compressed_or_in_utf16() {
    let log = repo("fixtures/logs/latency.log");
    for save in [utf16, |text: &str| gzip(text.as_bytes())] {
        let compare = json(&["compare", log.to_str().unwrap(), "--budget", "-"], &save("max_latency = \"1ns\"\n"));
        assert_eq!(compare["runs"][0]["verdict"], "fail");
        let audit = json(&["audit", "--cmdline", "-"], &save("ro quiet isolcpus=2-3\n"));
        assert_eq!(audit["cpus"], serde_json::json!([2, 3]));
    }
}

#[test]
fn an_archive_gives_what_its_directory_does_in_every_command() {
    let directory = tempfile::tempdir().unwrap();
    let archive = gzip(&tar(&["traces/intel-kworker"]));
    let file = directory.path().join("run.tgz");
    fs::write(&file, &archive).unwrap();
    let (expected, actual) = (report(&repo("traces/intel-kworker"), &[]), report(&file, &[]));
    assert_eq!([&actual["vms"], &actual["host_settings"]], [&expected["vms"], &expected["host_settings"]]);

    let path = file.to_str().unwrap();
    let worst_ns = &expected["vms"][0]["latency"][0]["max_ns"];
    assert_eq!(&json(&["diff", path, "-"], &archive)["new"]["max_ns"], worst_ns);
    assert_eq!(&json(&["report", "-"], &archive)["vms"][0]["latency"][0]["max_ns"], worst_ns);
    kvmlat().args(["explain", path]).assert().success();
    kvmlat().args(["export", path, "--to", "dat", "-o"]).arg(directory.path().join("copy")).assert().success();
    let audit = |path: &str| json(&["audit", path], b"")["checks"].take();
    assert_eq!(audit(path), audit(repo("traces/intel-kworker").to_str().unwrap()));
}

#[test]
fn an_archive_that_is_cut_off_or_holds_two_recordings_or_none_is_refused() {
    let whole = tar(&["traces/quiet"]);
    for (bytes, cause) in [
        (whole[..whole.len() / 2].to_vec(), "cut off"),
        (whole[..whole.len() - 1_024].to_vec(), "cut off"),
        (tar(&["traces/quiet", "traces/kworker"]), "several recordings, such as traces/quiet/trace.dat and"),
        (tar(&["fixtures/reports"]), "holds no trace"),
        (tar(&["fixtures/watch/version-1"]), "a run of `kvmlat watch`"),
    ] {
        let refusal = kvmlat().args(["report", "-"]).write_stdin(bytes).assert().code(2);
        let message = String::from_utf8_lossy(&refusal.get_output().stderr).into_owned();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_damaged_recording_passes_no_gate_as_a_directory_or_as_an_archive() {
    let (host, guest) = ("trace.dat", "trace-Salamander4.dat");
    let cases: [(&str, Option<&[u8]>, i32, &str); 5] = [
        ("README.md", Some(b""), 0, "800 wake-ups"),
        (host, Some(b""), 2, "trace.dat: it is empty"),
        (host, Some(&[0; 4_096]), 2, "trace.dat: it is"),
        (host, None, 3, "recorded along with a host"),
        (guest, Some(b"\x17\x08Dtracing7\0"), 3, guest),
    ];
    for (name, content, status, words) in cases {
        let place = tempfile::tempdir().unwrap();
        let run = place.path().join("run");
        // Another recording lies inside, as in that of `kvmlat demo`.
        for directory in [&run, &run.join("tuned")] {
            fs::create_dir(directory).unwrap();
            for file in [host, guest, "kvmlat.json"] {
                fs::copy(repo("traces/intel-quiet").join(file), directory.join(file)).unwrap();
            }
        }
        match content {
            Some(bytes) => fs::write(run.join(name), bytes).unwrap(),
            None => fs::remove_file(run.join(name)).unwrap(),
        }
        let archive = place.path().join("run.tar");
        let mut builder = tar::Builder::new(fs::File::create(&archive).unwrap());
        builder.append_dir_all("run", &run).unwrap();
        builder.finish().unwrap();
        for path in [&run, &archive] {
            let outcome = kvmlat().arg("report").arg(path).args(["--max-latency", "1ms"]).assert().code(status);
            let output = outcome.get_output();
            let said = String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned();
            let said = said.split_whitespace().collect::<Vec<_>>().join(" ");
            assert!(said.contains(words), "{name} in {}: {said}", path.display());
        }
    }
}

#[test]
fn diff_misses_the_hosts_file_also_where_it_follows_the_series_of_its_baseline() {
    let place = tempfile::tempdir().unwrap();
    let (run, baseline) = (place.path().join("run"), place.path().join("baseline.json"));
    fs::create_dir(&run).unwrap();
    for file in
        fs::read_dir(repo("traces/intel-quiet")).unwrap().flatten().filter(|file| file.file_name() != "trace.dat")
    {
        fs::copy(file.path(), run.join(file.file_name())).unwrap();
    }
    // As if no tester had run when the baseline was made.
    let mut saved = json(&["report", repo("traces/intel-quiet").to_str().unwrap(), "--series", "irq"], &[]);
    saved["vms"][0]["series_chosen"] = false.into();
    fs::write(&baseline, saved.to_string()).unwrap();
    let gate =
        |run: &std::path::Path| kvmlat().arg("diff").args([&baseline, run]).args(["--max-latency", "1ms"]).assert();
    gate(&repo("traces/intel-quiet")).code(0);
    gate(&run).code(3);
}

#[test]
fn a_loss_that_perf_counts_only_at_the_end_spoils_every_part_of_the_trace() {
    const LOST_SAMPLES: u32 = 13;
    let mut bytes = Vec::new();
    let packed = fs::File::open(repo("fixtures/perf/pipe.data.xz")).unwrap();
    std::io::copy(&mut lzma_rust2::XzReader::new(packed, false), &mut bytes).unwrap();
    // The record's kind, its flags, its size and the count.
    bytes.extend([&LOST_SAMPLES.to_le_bytes()[..], &[0, 0], &16_u16.to_le_bytes(), &5_000_u64.to_le_bytes()].concat());
    let report = json(&["report", "-", "--since", "1ms"], &bytes);
    let findings = report["quality"].as_array().unwrap();
    let loss = findings
        .iter()
        .find(|finding| finding["message"].as_str().unwrap().contains("lost 5,000 events, and does not show when"));
    assert_eq!(loss.unwrap()["severity"], "severe");
}

#[test]
fn a_trace_from_a_pipe_never_has_a_name_in_tmpdir() {
    let directory = tempfile::tempdir().unwrap();
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_kvmlat"));
    command.args(["compare", "-"]).env("TMPDIR", directory.path()).stdin(std::process::Stdio::piped());
    let mut child = command.spawn().unwrap();
    // This is more than the head and the pipe hold, so the copy has begun when the write returns.
    child.stdin.as_mut().unwrap().write_all(text_trace().repeat(600).as_bytes()).unwrap();
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0);
}

#[test]
fn raw_cycles_are_converted_by_the_lengths_of_halts_and_called_an_estimate() {
    let directory = tempfile::tempdir().unwrap();
    let hog = Cause::HostTask("hog".into()).lasting(9 * MS..=9 * MS).once_at(50 * MS);
    let scenario =
        Scenario { clock: TraceClock::RawCycles, ..Scenario::intel() }.lasting(100 * MS).with(hog).guest(|guest| {
            guest.traced = false;
            guest.period_ns = 5_000 * US;
            guest.tick_ns = None;
        });
    scenario.write(1, directory.path()).unwrap();
    // Timer events would give the frequency exactly.
    let original = tracedat::TraceFile::open(&directory.path().join("trace.dat")).unwrap();
    let settings = tracedat::write::Settings { clock: "x86-tsc".into(), ..Default::default() };
    let mut writer = tracedat::write::Writer::new(settings).unwrap();
    writer.option(tracedat::write::FileOption::TraceId(1));
    let kvm: Vec<_> = original.formats().iter().filter(|format| format.system == "kvm").collect();
    for format in &kvm {
        writer.declare_text(&format.system, format.text.as_bytes());
    }
    let wanted = Some(kvm.iter().map(|format| format.id).collect());
    let mut reader = tracedat::Reader::new(vec![tracedat::Stream { wanted, ..tracedat::Stream::new(&original) }], 1);
    while let Some(tracedat::Item::Record(record)) = reader.next() {
        writer.record(record.cpu, record.raw_ts, record.payload).unwrap();
    }
    let path = directory.path().join("kvm-only");
    writer.finish(&mut fs::File::create(&path).unwrap()).unwrap();

    let (estimated, exact) =
        (report(&path, &["--since", "1ms"]), report(&path, &["--since", "1ms", "--tsc-khz", "2918400"]));
    assert!(estimated["quality"].to_string().contains("That is an estimate"), "{}", estimated["quality"]);
    assert!(!codes(&exact).contains(&"clock_unit"));
    let [estimated, exact] = [estimated, exact].map(|report| ns(&report["vms"][0]["duration_ns"]));
    assert!(estimated.abs_diff(exact) < exact.unsigned_abs() / 500, "{estimated} for {exact}");
}

#[test]
fn the_exits_of_a_perf_data_are_those_of_perfs_own_report() {
    assert_exits_are_perfs("sched");
    assert_exits_are_perfs("stat");
}

fn assert_exits_are_perfs(name: &str) {
    let ours = report(&repo(&format!("fixtures/perf/{name}.data.xz")), &[]);
    let perfs = fs::read_to_string(repo(&format!("fixtures/perf/{name}-report.txt"))).unwrap();
    let exits = ours["vms"][0]["exits"].as_array().unwrap();
    assert_eq!(exits.len(), 4);
    for exit in exits {
        let mut rows = perfs.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let row = rows.find(|row| row.first().copied() == exit["reason"].as_str()).unwrap();
        let micros = |key: &str| format!("{:.2}us", ns(&exit[key]) as f64 / 1e3);
        let is_idle = exit["idle"] == true;
        // The trace ends in a halt, and perf does not count an exit without an entry.
        assert_eq!((ns(&exit["count"]) - i64::from(is_idle)).to_string(), row[1]);
        assert_eq!(micros("max_ns"), row[5]);
        if !is_idle {
            assert!(
                (ns(&exit["mean_ns"]) as f64 / 1e3 - row[6].trim_end_matches("us").parse::<f64>().unwrap()).abs()
                    < 0.01
            );
        }
    }
}

#[test]
fn perf_data_may_be_piped_or_compressed_and_its_losses_are_severe() {
    for (name, events, has_losses) in
        [("pipe.data.xz", 492, false), ("zstd.data", 542, false), ("lost.data.xz", 1_249, true)]
    {
        let report = json(&["report", "-"], &fs::read(repo("fixtures/perf").join(name)).unwrap());
        assert_eq!(report["inputs"][0]["events"], events, "{name}");
        assert_eq!(codes(&report).contains(&"lost_events"), has_losses, "{name}");
    }
}
