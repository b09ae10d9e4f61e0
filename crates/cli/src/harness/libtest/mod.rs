//! Rust's own test harness, and libtest-mimic, under `cargo test`.

mod list;
pub mod log;
mod options;
mod reader;
mod sections;
mod sources;
mod transcript;
mod whole;

#[cfg(fuzzing)]
pub mod fuzzing {
    pub use super::{log::Log, transcript::*};
}

use std::cell::Cell;
use std::collections::HashSet;
use std::io;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::rc::Rc;

use anyhow::{Context, Result};
use hostalloc_protocol::TestId;

pub use list::names_in;

use super::executable;
use super::pipes::Pipes;
use crate::plan::TESTS_FAILED;
use crate::sampling::Attribution;
use crate::sinks::console::{Console, Style};
use crate::supervise::harness::{Harness, Launch, Listed, Manner, Selection};
use crate::supervise::supervise;
use crate::terminal::warn;
use crate::watcher::Watcher;
use list::Listing;
use log::Log;
use options::Options;
use reader::Printed;
use sources::Sources;
use transcript::Transcript;

/// The kernel keeps this much of a thread's name.
const THREAD_NAME_BYTES: usize = 15;
/// All arguments and variables together may take 2 MiB. Each argument costs this much besides.
const ARGUMENT_BYTES: (usize, usize) = (1 << 20, 9);

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Libtest,
    /// It captures no output, keeps no log, and takes one filter.
    Mimic,
}

impl Dialect {
    pub fn of(program: &Path) -> Option<Self> {
        let signs = [
            ("RUST_TEST_SHUFFLE_SEED", Self::Libtest),
            ("libtest-mimic always runs in no-capture mode", Self::Mimic),
        ];
        executable::recognise(program, &signs)
    }

    /// What follows a test's name in the heading of its output.
    fn heading(self) -> &'static str {
        match self {
            Self::Libtest => " stdout ----",
            Self::Mimic => " ----",
        }
    }
}

pub fn run(watcher: &Watcher) -> Result<ExitCode> {
    let (binary, dialect) = (watcher.binary(), Dialect::of(watcher.program()));
    if dialect.is_some()
        && ["--list", "--help", "-h"]
            .iter()
            .any(|word| watcher.has_argument(word))
    {
        return watcher.step_aside(&mut watcher.command());
    }
    let Some(dialect) = dialect.filter(|_| !watcher.plan.watches_whole(&binary)) else {
        return whole::run(watcher, dialect);
    };
    let whole = |why: String| {
        warn(format_args!("{} is watched whole, as {why}", binary.binary));
        whole::run(watcher, Some(dialect))
    };
    if !watcher.is_native() {
        return whole(format!("it is built for {}", watcher.triple));
    }
    let options = match Options::parse(watcher.arguments(), dialect) {
        Ok(options) => options,
        Err(option) => return whole(format!("only its harness knows `{option}`")),
    };
    let Some(listing) = Listing::of(watcher, &options) else {
        return whole("its tests cannot be listed".into());
    };
    if listing.selected.is_empty() && dialect == Dialect::Libtest {
        return watcher.step_aside(&mut watcher.command());
    }

    let style = Style {
        is_terse: options.is_terse,
        has_colour: options.has_colour,
        shows_output: options.shows_output && dialect == Dialect::Libtest,
        is_one_by_one: options.threads == 1,
        heading: dialect.heading(),
        around_reason: match dialect {
            Dialect::Libtest => [", ", ""],
            Dialect::Mimic => [" (", ")"],
        },
    };
    let console = Console::open(style, listing.selected.len(), watcher.run.0.clone());
    let mut console = console.context("cannot print")?;
    let mut libtest = Libtest {
        watcher,
        dialect,
        options,
        listing,
        has_log: Rc::new(Cell::new(dialect == Dialect::Libtest)),
        sources: Sources::of(watcher.program()),
    };
    let conclusion = supervise(watcher, &mut libtest, &mut console)?;
    console
        .close(libtest.listing.filtered_out.len())
        .context("cannot print")?;
    Ok(if conclusion.has_failed {
        TESTS_FAILED
    } else {
        0
    }
    .into())
}

struct Libtest<'a> {
    watcher: &'a Watcher,
    dialect: Dialect,
    options: Options,
    listing: Listing,
    /// False once a batch has failed over its log.
    has_log: Rc<Cell<bool>>,
    sources: Sources,
}

impl Libtest<'_> {
    /// Adds the arguments that select exactly `tests`: their names, or those of all others.
    fn select(&self, command: &mut Command, tests: &[&str]) {
        command.arg("--exact");
        command.args(self.options.runs_ignored.then_some("--include-ignored"));
        let cost = |test: &&str| test.len() + ARGUMENT_BYTES.1;
        let are_few = match self.dialect {
            Dialect::Libtest => tests.iter().map(cost).sum::<usize>() <= ARGUMENT_BYTES.0,
            Dialect::Mimic => tests.len() == 1,
        };
        if are_few {
            command
                .args(
                    tests
                        .iter()
                        .any(|test| test.starts_with('-'))
                        .then_some("--"),
                )
                .args(tests);
            return;
        }
        let chosen: HashSet<_> = tests.iter().copied().collect();
        let all = self
            .listing
            .selected
            .iter()
            .chain(&self.listing.filtered_out);
        let others = all.filter(|test| !chosen.contains(test.as_str()));
        command.args(others.map(|test| format!("--skip={test}")));
    }
}

impl Harness for Libtest<'_> {
    fn binary(&self) -> TestId {
        self.watcher.binary()
    }

    fn manner(&self) -> Manner {
        Manner {
            threads: self.options.threads,
            lists_cheaply: true,
            can_repeat: true,
            handles_signals: false,
        }
    }

    fn list(&mut self) -> io::Result<Vec<Listed>> {
        let listed = |name: &String| Listed {
            is_ignored: self.listing.ignored.contains(name),
            ..Listed::named(name)
        };
        Ok(self.listing.selected.iter().map(listed).collect())
    }

    fn launch(&mut self, selection: &Selection<'_>) -> io::Result<Launch> {
        let (options, mut command) = (&self.options, self.watcher.command());
        let (tests, threads, alone) = match selection {
            Selection::Everything => (
                self.listing.selected.iter().map(|it| &**it).collect(),
                options.threads,
                None,
            ),
            Selection::Part { tests, threads } => (tests.clone(), *threads, None),
            Selection::Alone(test) => (vec![*test], 1, Some(test.to_string())),
        };
        let is_libtest = self.dialect == Dialect::Libtest;
        // Captured here, a test's output survives a crash, and does not count as its memory.
        let captured_for = alone.clone().filter(|_| !options.is_live && is_libtest);
        let pipes = match captured_for {
            Some(_) => Pipes::merged(&mut command)?,
            None => Pipes::like_ours(&mut command)?,
        };
        let log = self
            .has_log
            .get()
            .then(|| Log::attach(&mut command, &self.watcher.run.0).ok());
        let is_live = options.is_live || alone.is_some();
        command.args(is_live.then_some("--nocapture"));
        command.args((options.shows_output && is_libtest).then_some("--show-output"));
        let is_everything = matches!(selection, Selection::Everything);
        if options.names_threads || !is_everything {
            command.arg(format!("--test-threads={threads}"));
        }
        match is_everything {
            true => drop(command.args(&options.selection)),
            false => self.select(&mut command, &tests),
        }

        let log = log.flatten();
        let tests = tests
            .into_iter()
            .map(|test| (test.into(), self.listing.ignored.contains(test)));
        let shape = transcript::Shape {
            threads,
            has_log: log.is_some(),
            is_live,
            heading: self.dialect.heading(),
        };
        let reader = Printed::new(
            pipes,
            log,
            Transcript::new(tests, shape),
            captured_for,
            self.has_log.clone(),
        );
        Ok(Launch {
            command,
            reader: Box::new(reader),
            attribution: match alone {
                Some(_) => Attribution::Whole,
                None => Attribution::Threads {
                    one_at_a_time: threads == 1,
                },
            },
            libtest_test: alone.filter(|_| is_libtest),
        })
    }

    fn is_labelled(&self, test: &str, label: &[u8]) -> bool {
        self.dialect == Dialect::Libtest && is_thread_of(test, label)
    }

    fn runs_ahead(&self) -> bool {
        self.dialect == Dialect::Mimic && self.options.threads > 1
    }

    fn changed_source(&self) -> Option<String> {
        self.sources.changed()
    }
}

fn is_thread_of(test: &str, thread: &[u8]) -> bool {
    test.as_bytes()[..test.len().min(THREAD_NAME_BYTES)] == *thread
}
