//! Writes a ready-made scenario into a directory: `simulate NAME DIR [SEED [SECONDS]]`.
//!
//! Beside the traces it leaves `truth.jsonl`, with one line for each spike of each series.

use std::error::Error;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::ExitCode;

use kvmlat_sim::{SECOND, Scenario};

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let result = match (args.first().and_then(|name| Scenario::named(name)), args.len()) {
        (Some(scenario), 2..=4) => simulate(scenario, Path::new(&args[1]), &args[2..]),
        _ => Err(usage().into()),
    };
    result.map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::from(2)
        },
        |()| ExitCode::SUCCESS,
    )
}

fn usage() -> String {
    let names: String = Scenario::names().map(|(name, about)| format!("\n  {name:<12} {about}")).collect();
    format!("usage: simulate NAME DIR [SEED [SECONDS]]\n\nNAME is one of:{names}")
}

fn simulate(mut scenario: Scenario, dir: &Path, numbers: &[String]) -> Result<(), Box<dyn Error>> {
    let seed = numbers.first().map_or(Ok(1), |seed| seed.parse()).map_err(|_| "SEED must be a whole number")?;
    if let Some(seconds) = numbers.get(1) {
        let seconds: f64 = seconds.parse().map_err(|_| "SECONDS must be a number")?;
        scenario.duration_ns = (seconds * SECOND as f64) as i64;
    }
    let path = dir.join("truth.jsonl");
    let truth = fs::create_dir_all(dir).and_then(|()| File::create_new(&path));
    let mut truth = BufWriter::new(truth.map_err(|error| format!("cannot write {}: {error}", path.display()))?);

    let mut written = Ok(());
    let run = scenario.stream(seed, dir, &mut |tick| {
        if written.is_ok() && !tick.parts.is_empty() {
            written = serde_json::to_writer(&mut truth, &tick).map_err(Into::into).and_then(|()| writeln!(truth));
        }
    })?;
    written.and_then(|()| truth.flush()).map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    for (file, events) in run.files.iter().zip(run.events) {
        println!("{} {events} events", file.display());
    }
    Ok(())
}
