//! `hostalloc test`, `nextest` and `run`: protection for tests that know nothing of it.
//!
//! The *front* is the process that the user starts. It writes a plan, starts Cargo and sums up the
//! records. Cargo starts a *watcher* in place of each test binary, and that runs the tests.

// Elsewhere the tests run unwatched, and little of this is needed.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

mod front;
pub mod options;
mod peaks;
pub mod plan;
mod store;
mod summary;
#[cfg_attr(not(target_os = "linux"), path = "watch/unsupported.rs")]
mod watch;

pub use front::{nextest, run, test};
pub use options::{CargoArgs, RunArgs, ours_first};
pub use watch::serve_if_asked;

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::cargo::Workspace;
use crate::config::Config;
use crate::report::Tolerances;
use store::Store;

/// A test that holds less is not worth a share, a place in the history or a mention.
const SMALL_BYTES: usize = 16 << 20;
/// As libtest and `cargo test` exit.
const TESTS_FAILED: u8 = 101;

/// The records of the last run that was started from here.
pub fn last_run() -> Result<PathBuf> {
    let store = Store::of(Workspace::around_here().as_ref());
    (store.last_records()).context("no run has left records here; name a folder of records")
}

/// The tolerances in `.config/hostalloc.toml`: the default, and each test's own.
pub fn tolerances() -> Result<Tolerances> {
    Ok(Config::load(Workspace::around_here().as_ref())?.into_tolerances())
}
