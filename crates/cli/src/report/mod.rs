//! `hostalloc report`: reads records, merges them by test, ranks the tests and judges their growth.

mod files;
mod folded;
mod gate;
mod html;
mod interner;
mod json;
mod lines;
mod markdown;
mod page;
mod peak;
mod ranking;
mod read;
mod runs;
mod sections;
mod table;
mod timeline;
mod words;

#[cfg(fuzzing)]
pub mod fuzzing {
    pub use super::{gate::fuzzing::*, json::write as write_json, ranking::Ranking};
    pub use super::{read::parse as parse_record, runs::RowOutcome};
}

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use hostalloc_protocol::TestId;

pub use gate::{Gate, GateArgs, Remeasurement, Request, Tolerance};
pub use ranking::Ranking;
use timeline::Timelines;

const DEFAULT_TOP: usize = 50;
/// A page can be scrolled and searched.
const DEFAULT_TOP_IN_HTML: usize = 10_000;

/// What `.config/hostalloc.toml` says of tolerances. `--tolerance` ranks between the two.
pub struct Tolerances {
    /// The one at the top of the file.
    pub default: Option<Tolerance>,
    /// A test's own.
    pub of_test: Box<ToleranceOfTest>,
}

type ToleranceOfTest = dyn Fn(&TestId) -> Option<Tolerance>;

#[derive(clap::Args)]
pub struct Args {
    /// Folders or files of records, such as one for each shard [default: the last run]
    #[arg(value_name = "DIR")]
    folders: Vec<PathBuf>,

    /// How to write the report
    #[arg(long, value_enum, ignore_case = true, default_value_t = Format::Table)]
    format: Format,

    /// How many tests the ranking shows. JSON and folded have all [default: 50; 10000 in HTML]
    #[arg(long, value_name = "N")]
    top: Option<usize>,

    #[command(flatten)]
    gate: GateArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// For a terminal
    Table,
    /// For a CI job's summary
    #[value(alias = "md")]
    Markdown,
    /// For programs, and for --baseline
    Json,
    /// One self-contained page, with each test's lines and its memory over time
    Html,
    /// The stacks at each peak, for inferno and speedscope
    Folded,
}

/// `last_run` is called only if no folder is named, and `tolerances` only if there is a baseline.
pub fn run(
    mut args: Args,
    last_run: impl FnOnce() -> Result<PathBuf>,
    tolerances: impl FnOnce() -> Result<Tolerances>,
) -> Result<ExitCode> {
    if args.folders.is_empty() {
        args.folders.push(last_run()?);
    }
    let gate = args.gate.load(None)?;
    let mut timelines = Timelines::default();
    let ranking = Ranking::read_showing(&args.folders, |record| {
        if args.format == Format::Html {
            timelines.add(record);
        }
    })?;
    let findings = gate.map(|gate| anyhow::Ok(gate.compare(&ranking, &tolerances()?)));
    let findings = findings.transpose()?;

    let page = |top| sections::page(&ranking, findings.as_ref(), args.top.unwrap_or(top));
    crate::print(|out| match args.format {
        Format::Table => table::write(out, &page(DEFAULT_TOP)),
        Format::Markdown => markdown::write(out, &page(DEFAULT_TOP)),
        Format::Html => html::write(out, &page(DEFAULT_TOP_IN_HTML), &timelines.latest()),
        Format::Json => json::write(out, &ranking, findings.as_ref()),
        Format::Folded => folded::write(out, &ranking),
    })?;

    args.gate.save(&ranking, |_, _| false)?;
    Ok(
        match findings.map_or(Ok(true), |findings| findings.conclude())? {
            true => ExitCode::SUCCESS,
            false => ExitCode::FAILURE,
        },
    )
}
