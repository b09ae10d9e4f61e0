//! The test harnesses. Each lists its tests, makes a command for some, and reports their starts and
//! ends; see [`crate::supervise::harness::Harness`].

mod catch2;
mod command;
mod cpp;
mod ctest;
mod executable;
mod googletest;
mod libtest;
mod nextest;
mod pipes;
mod pytest;
mod rustdoc;

#[cfg(fuzzing)]
pub mod fuzzing {
    pub use super::catch2::fuzzing as catch2;
    pub use super::cpp::xml::{Text, elements};
    pub use super::googletest::fuzzing as googletest;
    pub use super::libtest::fuzzing as libtest;
    pub use super::pytest::fuzzing as pytest;
}

use std::process::ExitCode;
use std::{env, io};

use anyhow::Result;

use crate::cargo::WATCH_ARGUMENT;
use crate::ctest::LAUNCH_ARGUMENT;
use crate::plan::Runner;
use crate::supervise::RELAY_ARGUMENT;
use crate::watcher::Watcher;

/// `Some` if the runner started this process for a job of its own, once that job is done.
pub fn serve_if_asked() -> Option<Result<ExitCode>> {
    let mut words = env::args_os().skip(1).peekable();
    if words.next_if_eq(RELAY_ARGUMENT).is_some() {
        let copied = io::copy(&mut io::stdin(), &mut io::stdout());
        return Some(Ok(u8::from(copied.is_err()).into()));
    }
    if words.next_if_eq(LAUNCH_ARGUMENT).is_some() {
        return Some(ctest::run(words, by_harness));
    }
    if words.next_if_eq(WATCH_ARGUMENT).is_some() {
        let triple = words.next().unwrap_or_default();
        return Some(
            Watcher::new(&triple.to_string_lossy(), words.collect()).and_then(|it| serve(&it)),
        );
    }
    let (triple, program) = rustdoc::merged_program()?;
    let line = [program].into_iter().chain(words).collect();
    Some(Watcher::new(&triple, line).and_then(|watcher| rustdoc::run_merged_one(&watcher)))
}

fn serve(watcher: &Watcher) -> Result<ExitCode> {
    match watcher.plan.runner {
        Runner::Run => by_harness(watcher).unwrap_or_else(|| command::run(watcher)),
        Runner::Nextest => nextest::run(watcher),
        Runner::Test if rustdoc::is_doc_test(watcher.program()) => rustdoc::run(watcher),
        Runner::Test => libtest::run(watcher),
    }
}

/// `None` if the command is of no known harness, or is to count as one test.
fn by_harness(watcher: &Watcher) -> Option<Result<ExitCode>> {
    if let Some(status) = pytest::run(watcher) {
        return Some(status);
    }
    Some(match cpp::Framework::divided(watcher)? {
        cpp::Framework::GoogleTest => googletest::run(watcher),
        cpp::Framework::Catch2 { version } => catch2::run(watcher, version),
    })
}
