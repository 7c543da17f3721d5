//! `kvmlat query`: SQL over the tables of a recording.

use std::path::PathBuf;

use anyhow::Result;

use crate::input::TraceArgs;
use crate::output::OutputArgs;
use crate::present::export::tables::SCHEMAS;
use crate::status::Status;

const EXAMPLES: &str = r#"Examples:
  kvmlat query trace.dat "SELECT reason, COUNT(*) AS n FROM exits GROUP BY reason ORDER BY n DESC"
  kvmlat query trace.dat "SELECT * FROM exits WHERE NOT idle AND duration_ns > 20000"
  kvmlat query trace.dat "SELECT due_ns, latency_ns FROM ticks WHERE headline" --format csv"#;

#[derive(Debug, clap::Args)]
#[command(after_help = after_help())]
pub struct Args {
    /// A recording's directory or archive, or trace files: trace.dat, perf.data or text, with - for stdin
    #[arg(required = true, value_name = "TRACE")]
    paths: Vec<PathBuf>,
    /// One statement, in polars' dialect of SQL
    sql: String,
    /// What to write [default: text]
    #[arg(long)]
    format: Option<Format>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    trace: TraceArgs,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// Aligned columns
    #[default]
    Text,
    /// With a heading row, and safe in a spreadsheet
    Csv,
    /// An array with one object per row
    Json,
}

fn table_list() -> String {
    let line = |schema: &kvmlat_query::Schema| {
        let columns: Vec<_> = schema.columns.iter().map(|column| column.0).collect();
        let lead = format!("  {:8}", schema.name);
        let layout =
            textwrap::Options::new(crate::terminal::WIDTH).initial_indent(&lead).subsequent_indent("          ");
        textwrap::fill(&columns.join(", "), layout)
    };
    format!("Tables:\n{}", SCHEMAS.iter().map(line).collect::<Vec<_>>().join("\n"))
}

fn after_help() -> String {
    format!("{}\n\n{EXAMPLES}", table_list())
}

/// Says how to get a build that has SQL.
#[cfg(not(feature = "polars"))]
pub fn run(_: Args) -> Result<Status> {
    Err(crate::present::export::tables::needs_polars("SQL"))
}

/// Runs the command.
#[cfg(feature = "polars")]
pub fn run(args: Args) -> Result<Status> {
    use crate::present::export::{self, answer, tables};
    use crate::{input, output};

    let mistake = |error| {
        let message = format!("cannot run the query: {error}\n\n{}", table_list());
        crate::terminal::Lines(message.lines().map(str::to_owned).collect())
    };
    args.output.check()?;
    let mut query = quietly(|| kvmlat_query::Query::new(&args.sql, &SCHEMAS)).map_err(mistake)?;
    let analysis = input::analyse(&args.paths, &args.trace.options())?;
    export::warn_of_quality(analysis.report());
    let read = SCHEMAS.map(|schema| query.reads(schema.name).then_some(schema.name));
    tables::each_row(&analysis, |table, row| Ok(read[table as usize].map_or(Ok(()), |name| query.push(name, row))?))?;
    let answer = quietly(|| query.run()).map_err(mistake)?;

    output::write_file(args.output.path(), args.output.force, |file| match args.output.format(args.format) {
        Format::Text => Ok(answer::text(&answer, file)?),
        Format::Csv => Ok(answer::csv(&answer, file)?),
        Format::Json => Ok(answer::json(&answer, file)?),
    })?;
    Ok(Status::Done)
}

/// Runs `work` without printing panics. kvmlat-query turns those of polars into errors.
#[cfg(feature = "polars")]
fn quietly<T>(work: impl FnOnce() -> T) -> T {
    let hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(|_| {}));
    let result = work();
    std::panic::set_hook(hook);
    result
}
