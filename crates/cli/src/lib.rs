//! The `hostalloc` command. It does not install the allocator, so it leaves no records of its own.
//!
//! The *front* is the process that the user starts. It writes a plan, starts Cargo and sums up the
//! records. Cargo starts a *watcher* in place of each test binary, and that runs the tests.

// Elsewhere the tests run unwatched, and little of the runner is needed.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]
// The fuzz targets see items that are otherwise private.
#![cfg_attr(fuzzing, allow(missing_docs, clippy::new_without_default))]

// The layers, from the bottom. Each imports only those listed before it.
mod terminal;

#[cfg(target_os = "linux")]
mod system;

#[cfg(target_os = "linux")]
mod meter;

#[cfg(target_os = "linux")]
mod sampling;

mod policy;

mod report;

mod cargo;

mod options;

mod config;

mod plan;

mod store;

mod ctest;

#[cfg(target_os = "linux")]
mod watcher;

#[cfg(target_os = "linux")]
mod events;

#[cfg(target_os = "linux")]
mod sinks;

#[cfg(target_os = "linux")]
mod supervise;

#[cfg(target_os = "linux")]
mod harness;

mod front;

mod copy_test;
mod doctor;

/// What the targets in `checks/fuzz` call.
#[cfg(all(fuzzing, target_os = "linux"))]
pub mod fuzzing {
    pub use crate::config::Config;
    pub use crate::events::{Event, Sink};
    pub use crate::harness::fuzzing::*;
    pub use crate::report::fuzzing as report;
    pub use crate::sampling::fuzzing as ring;
    pub use crate::supervise::harness::{News, Reader, Said};
}

use std::env;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use hostalloc::__private::budget::labels::Printable;

use terminal::{print, warn};

/// The command could not do its job. Status 1 is kept for checks that ran and failed.
const BAD_INPUT: u8 = 2;

/// Runs tests so that a greedy one costs one test, and says why
#[derive(Parser)]
#[command(name = "hostalloc", version)]
enum Command {
    /// Run `cargo test`, and stop the tests that take too much
    #[command(alias = "t")]
    Test(options::CargoArgs),
    /// Run `cargo nextest run`, and stop the tests that take too much
    Nextest(options::CargoArgs),
    /// Run any test command, and stop the tests that take too much
    Run(options::RunArgs),
    /// Rank tests by peak memory, from the last run or a folder of records
    Report(report::Args),
    /// Show the settings, the memory bounds, the shared budget and the back ends
    Doctor,
    /// Copy between host and devices, and check every byte
    CopyTest(copy_test::Args),
}

/// Does what the process's arguments ask.
pub fn main() -> ExitCode {
    obey().unwrap_or_else(|error| {
        warn(Printable(&format!("{error:#}")));
        ExitCode::from(BAD_INPUT)
    })
}

fn obey() -> Result<ExitCode> {
    #[cfg(target_os = "linux")]
    if let Some(served) = harness::serve_if_asked() {
        return served;
    }
    match Command::parse_from(options::ours_first(env::args_os())) {
        Command::Test(args) => front::test(args),
        Command::Nextest(args) => front::nextest(args),
        Command::Run(args) => front::run(args),
        Command::Report(args) => report::run(args, front::last_run, front::tolerances),
        Command::Doctor => doctor::run(),
        Command::CopyTest(args) => Ok(copy_test::run(args)),
    }
}
