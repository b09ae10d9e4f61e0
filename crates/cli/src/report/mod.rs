//! `hostalloc report`: reads records, merges them by test, and ranks the tests.

mod baseline;
mod html;
mod json;
mod markdown;
mod page;
mod ranking;
mod read;
mod table;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use baseline::{Baseline, Comparison, Tolerance};
use page::Page;
use ranking::Ranking;

#[derive(clap::Args)]
pub struct Args {
    /// Folders that HOSTALLOC_REPORT named, such as one for each shard. Subfolders are read too
    #[arg(required = true, value_name = "DIR")]
    folders: Vec<PathBuf>,

    /// How to write the report
    #[arg(long, value_enum, ignore_case = true, default_value_t = Format::Table)]
    format: Format,

    /// How many tests the ranking shows. JSON always has all
    #[arg(long, value_name = "N", default_value_t = 50)]
    top: usize,

    /// An earlier JSON report. Exit with 1 if a test's peak has grown past the tolerance
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,

    /// Growth to let pass: a percentage, a size, or both, of which the larger counts
    #[arg(
        long,
        value_name = "GROWTH",
        default_value = "10%,1MiB",
        requires = "baseline"
    )]
    tolerance: Tolerance,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// For a terminal
    Table,
    /// For a CI job's summary
    #[value(alias = "md")]
    Markdown,
    /// For programs, and for --baseline
    Json,
    /// One self-contained page with a chart
    Html,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let baseline = args.baseline.as_deref().map(Baseline::read).transpose()?;
    let ranking = read::folders(&args.folders)?;
    let comparison = baseline.map(|baseline| baseline.compare(&ranking, args.tolerance));

    crate::print(|out| write(out, &args, &ranking, comparison.as_ref()))?;

    let Some(comparison) = comparison else {
        return Ok(ExitCode::SUCCESS);
    };
    // A check that could not have failed must not pass.
    ensure!(
        comparison.compared > 0,
        "nothing was compared: no test has a peak both here and in the baseline"
    );
    // The report itself usually goes to a file, and the job's log should say why it failed.
    eprintln!("hostalloc: {comparison}");
    Ok(match comparison.grown.is_empty() {
        true => ExitCode::SUCCESS,
        false => ExitCode::FAILURE,
    })
}

fn write(
    out: &mut dyn Write,
    args: &Args,
    ranking: &Ranking,
    comparison: Option<&Comparison>,
) -> io::Result<()> {
    let page = || Page::new(ranking, comparison, args.top);
    match args.format {
        Format::Table => table::write(out, &page()),
        Format::Markdown => markdown::write(out, &page()),
        Format::Html => html::write(out, &page()),
        Format::Json => json::write(out, ranking, comparison),
    }
}
