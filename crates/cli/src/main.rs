//! The `hostalloc` command.
//!
//! It does not install the allocator, so it leaves no records of its own.

mod cargo;
mod config;
mod copy_test;
mod doctor;
#[cfg(target_os = "linux")]
mod meter;
mod report;
mod runner;
#[cfg(target_os = "linux")]
mod sampling;
#[cfg(target_os = "linux")]
mod system;

use std::env;
use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use hostalloc::__private::budget::labels::Printable;

/// The command could not do its job. Status 1 is kept for checks that ran and failed.
const BAD_INPUT: u8 = 2;

/// Runs tests so that a greedy one costs one test, and says why
#[derive(Parser)]
#[command(name = "hostalloc", version)]
enum Command {
    /// Run `cargo test`, with each test in a watched process of its own
    #[command(alias = "t")]
    Test(runner::CargoArgs),
    /// Run `cargo nextest run`, with each test watched
    Nextest(runner::CargoArgs),
    /// Watch any command as one test
    Run(runner::RunArgs),
    /// Rank tests by peak memory, from the last run or a folder of records
    Report(report::Args),
    /// Show the settings, the memory bounds, the shared budget and the back ends
    Doctor,
    /// Copy between host and devices, and check every byte
    CopyTest(copy_test::Args),
}

fn main() -> ExitCode {
    let result = runner::serve_if_asked().unwrap_or_else(obey);
    result.unwrap_or_else(|error| {
        warn(Printable(&format!("{error:#}")));
        ExitCode::from(BAD_INPUT)
    })
}

fn obey() -> Result<ExitCode> {
    match Command::parse_from(runner::ours_first(env::args_os())) {
        Command::Test(args) => runner::test(args),
        Command::Nextest(args) => runner::nextest(args),
        Command::Run(args) => runner::run(args),
        Command::Report(args) => report::run(args, runner::last_run, runner::tolerances),
        Command::Doctor => doctor::run(),
        Command::CopyTest(args) => Ok(copy_test::run(args)),
    }
}

/// Writes to standard output. A reader that has seen enough, such as `head`, is no error.
fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

/// Writes a line to standard error. If that is full or closed, the exit status must still be ours.
fn warn(message: impl Display) {
    let _ = io::stderr().write_all(format!("hostalloc: {message}\n").as_bytes());
}
