//! What the page of a `kvmlat watch` run adds: how the run went, and where its recordings are.

use std::cmp::Reverse;
use std::time::{Duration, UNIX_EPOCH};

use kvmlat_model::report::Coverage;
use kvmlat_units::{duration, instant, percent};

use super::subject::{Medium, Subject, WatchedRun};
use crate::present::document::{Block, section};
use crate::present::table::{Row, Table, row};
use crate::present::watch::lines::{clock, moment};
use crate::present::{series, words};
use crate::terminal;

/// A watch keeps fewer spikes of one VM than this. The limit holds for a directory that something else has filled.
const MOST_KEPT: usize = 400;
const MINUTE_NS: i64 = 60_000_000_000;
/// The start of the year 10,000, from which on a date cannot be printed.
const END_OF_DATES_MS: u64 = 253_402_300_800_000;

/// When the run began, how it ended, and how much of it was measured.
pub fn run(subject: &Subject) -> Vec<Block> {
    let Some(run) = watched_run(subject) else { return Vec::new() };
    let ending = match &run.stopped_by {
        Some(reason) => format!("It was stopped by {reason}."),
        None => "It is still running, or it was killed.".into(),
    };
    let length = if run.elapsed_ns < MINUTE_NS { duration(run.elapsed_ns) } else { clock(run.elapsed_ns) };
    let start = match run.started_unix_ms.and_then(date) {
        Some(date) => format!("It started at {date}, and ran for {length}."),
        None => format!("It ran for {length}."),
    };
    section("The watch", vec![Block::Bullets(vec![start, ending, coverage(subject.vm.coverage.as_ref())])])
}

/// The VM's spikes that have a recording, the worst first, and the command that opens one.
pub fn kept_recordings(subject: &Subject) -> Vec<Block> {
    let Some(run) = watched_run(subject) else { return Vec::new() };
    let mut kept: Vec<_> = run.kept.iter().filter(|(_, kept)| kept.notice.vm == subject.vm.name).collect();
    kept.sort_by_key(|(_, kept)| Reverse(kept.notice.spike.latency_ns));
    let Some((worst, _)) = kept.first() else { return Vec::new() };
    let worst = terminal::shell_word(&worst.to_string_lossy());
    let hint = format!(
        "Each of these spikes has a small recording of its own, which `kvmlat export`, trace-cmd and KernelShark can read. To see the worst step by step, run `kvmlat explain {worst}`."
    );
    let rows = kept.iter().take(MOST_KEPT).map(|(dir, kept)| {
        let notice = &kept.notice;
        Row {
            remark: Some(dir.to_string_lossy().into()),
            ..row([
                series::largest_loss(&notice.spike).map(words::owner).unwrap_or_default(),
                notice.series.as_str().into(),
                duration(notice.spike.latency_ns),
                instant(notice.spike.due_ns),
                notice.unix_ms.and_then(date).unwrap_or_else(|| moment(notice.elapsed_ns)),
            ])
        }
    });
    let table = Table::new(&["Cause and directory", "Series", ">Delay", ">At (s)", ">When"], rows);
    section("Kept recordings", vec![Block::Paragraph(hint), Block::Table(table)])
}

fn watched_run<'a>(subject: &Subject<'a>) -> Option<&'a WatchedRun> {
    match subject.medium {
        Medium::Page(replay) => replay.watch,
        Medium::Terminal | Medium::Markdown => None,
    }
}

fn coverage(coverage: Option<&Coverage>) -> String {
    let Some(coverage) = coverage.filter(|coverage| coverage.run_ns > 0) else {
        return "Nothing was measured.".into();
    };
    let share = percent(coverage.vouched_ns, coverage.run_ns);
    let measured = format!("Coverage: {share} of the time since the measurement began.");
    match coverage.run_ns.saturating_sub(coverage.vouched_ns) {
        ..=0 => measured,
        missing_ns => format!("{measured} A delay in the other {} could be missing.", duration(missing_ns)),
    }
}

fn date(unix_ms: u64) -> Option<String> {
    if unix_ms >= END_OF_DATES_MS {
        return None;
    }
    Some(humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(unix_ms)).to_string())
}
