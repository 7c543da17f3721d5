//! What a search leaves in its directory: the plot, and the files that make the result last.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use kvmlat_compare::gate::{self, Budget};
use kvmlat_tune::Search;

use crate::present::compare::JudgedRun;
use crate::present::{chart, overlay};
use crate::{output, terminal};

/// One row for each run.
pub fn rows(search: &Search, directory: &Path, budget: &Budget) -> Vec<JudgedRun> {
    let tried = search.trials.iter().filter_map(|trial| {
        let mark = if trial.is_kept() { "" } else { " (rejected)" };
        Some((trial.name.as_str(), mark, trial.run.as_ref()?))
    });
    let mut rows = Vec::new();
    for (name, mark, run) in [(Search::BASELINE, "", &search.baseline)].into_iter().chain(tried) {
        let title = format!("{name}{mark}");
        let row =
            JudgedRun::new(title.as_ref(), &directory.join(name), run.clone(), gate::check(run, budget), rows.first());
        rows.push(row);
    }
    rows
}

/// Writes the plot of `rows` and each of `files`, and gives their paths.
pub fn write(
    rows: &[JudgedRun],
    files: &[(String, String)],
    directory: &Path,
    budget: &Budget,
) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for (name, text) in files {
        let path = directory.join(name);
        output::create_dir(path.parent().unwrap_or(directory))?;
        output::write_file(&path, false, |file| Ok(file.write_all(text.as_bytes())?))?;
        if text.starts_with("#!") {
            fs::set_permissions(&path, fs::Permissions::from_mode(0o755))?;
        }
        paths.push(path);
    }
    let plot = directory.join("steps.svg");
    let figures = overlay::figures(rows, None, budget.max_latency_ns, &mut |message| terminal::warn(&message))?;
    chart::save(&figures, chart::Format::of(&plot)?, &plot, false)?;
    paths.push(plot);
    Ok(paths)
}
