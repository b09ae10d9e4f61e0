//! The watcher: starts tests, measures them, and stops the ones that take too much.
//!
//! One thread, the [`supervisor`], only polls and waits. Whatever can block or take long, such as
//! printing and naming stacks, happens on a second, the [`reporter`].

mod blame;
mod console;
mod doc_tests;
mod job;
mod libtest;
mod output;
mod peers;
mod pressure;
mod reporter;
mod running;
mod single;
mod suite;
mod supervisor;
mod turns;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode, ExitStatus};
use std::time::Duration;
use std::{env, io};

use anyhow::{Context as _, Result, bail};
use hostalloc_protocol::{self as records, TestId as Key};

pub use crate::system::end_like;

use super::plan::{Mode, Plan, RUN_VARIABLE};
use super::store::{self, Run};
use crate::cargo::WATCH_ARGUMENT;
use crate::meter::procfs;
use crate::system::{self, Role, Signals};

/// Why nothing can be watched here, if so.
pub fn obstacle() -> Option<&'static str> {
    let is_own = |link: std::path::PathBuf| link == Path::new(&std::process::id().to_string());
    let can_see = Path::new("/proc/self").read_link().is_ok_and(is_own)
        && procfs::memory(std::process::id()).is_some();
    (!can_see).then_some("/proc does not show what processes hold")
}

/// Runs the front's one child to its end, and passes signals on to it.
pub fn attend(command: &mut Command, mode: Mode) -> io::Result<ExitStatus> {
    let mut signals = Signals::catch()?;
    let role = match mode {
        Mode::Run => Role::Watcher,
        Mode::Test | Mode::Nextest => Role::Cargo,
    };
    let child = system::spawn(command, role)?;
    loop {
        signals.wait(&[], Duration::MAX);
        while let Some(signal) = signals.take() {
            if !signal.is_from_terminal {
                system::send(child, signal.number);
            }
        }
        while let Some(exit) = system::reap() {
            if exit.pid == child {
                return Ok(exit.status);
            }
        }
    }
}

/// `Some` if this process was started as a watcher, once that job is done.
pub fn serve_if_asked() -> Option<Result<ExitCode>> {
    let mut words = env::args_os().skip(1).peekable();
    if words.next_if_eq(WATCH_ARGUMENT).is_some() {
        let triple = words.next().unwrap_or_default();
        return Some(Watcher::new(&triple.to_string_lossy(), words.collect()).and_then(serve));
    }
    let (triple, program) = doc_tests::merged_program()?;
    let line = [program].into_iter().chain(words).collect();
    Some(Watcher::new(&triple, line).and_then(|watcher| doc_tests::run_merged_one(&watcher)))
}

fn serve(watcher: Watcher) -> Result<ExitCode> {
    let _presence = watcher.run.enter()?;
    match watcher.plan.mode {
        Mode::Run => single::run_command(&watcher),
        Mode::Nextest => single::run_for_nextest(&watcher),
        Mode::Test if doc_tests::is_doc_test(watcher.program()) => doc_tests::run(&watcher),
        Mode::Test => suite::run(&watcher),
    }
}

/// What a watcher was started for.
struct Watcher {
    run: Run,
    plan: Plan,
    triple: String,
    /// The program and its arguments.
    line: Vec<OsString>,
}

impl Watcher {
    fn new(triple: &str, line: Vec<OsString>) -> Result<Self> {
        let run = Run(env::var_os(RUN_VARIABLE).unwrap_or_default().into());
        if line.is_empty() || !run.has_front() {
            bail!("the run that this test belongs to has ended");
        }
        Ok(Self {
            plan: run.plan().context("cannot read the run's plan")?,
            run,
            triple: triple.into(),
            line,
        })
    }

    fn program(&self) -> &Path {
        Path::new(&self.line[0])
    }

    fn arguments(&self) -> &[OsString] {
        &self.line[1..]
    }

    /// A program for another system, under Wine for example, shares no paths or descriptors.
    fn is_native(&self) -> bool {
        self.triple.contains("linux")
    }

    /// The program under the user's own runner, with no trace of ours: a test may call Cargo.
    fn command(&self) -> Command {
        let mut command = self.plan.runners.command(&self.triple, &self.line[0]);
        command.env_remove(RUN_VARIABLE);
        doc_tests::leave_no_trace(&mut command);
        command
    }

    /// For what runs no test, such as a listing.
    fn step_aside(&self, command: &mut Command) -> Result<ExitCode> {
        let error = command.args(self.arguments()).exec();
        Err(error).with_context(|| format!("cannot start {:?}", command.get_program()))
    }

    fn key(&self, test: &str) -> Key {
        let name = self
            .program()
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        let package = env::var("CARGO_PKG_NAME")
            .ok()
            .filter(|_| self.plan.mode != Mode::Run);
        Key {
            package: package.unwrap_or_default(),
            binary: records::without_hash(name.strip_suffix(".exe").unwrap_or(&name)).into(),
            test: test.into(),
        }
    }

    /// Tells the front which `[[tests]]` entries have found a test, and which came first for one.
    fn note_matches<'a>(&self, tests: impl Iterator<Item = &'a str>) {
        let Key {
            package, binary, ..
        } = self.key("");
        let mut facts = BTreeSet::new();
        for test in tests {
            let entries = self.plan.config.entries.iter();
            let matching = entries.filter(|entry| entry.matches([&package, &binary, test]));
            for (rank, entry) in matching.enumerate() {
                facts.insert(match rank == 0 || entry.per_binary {
                    true => store::matched(entry.line),
                    false => store::shadowed(entry.line),
                });
            }
        }
        facts.iter().for_each(|fact| self.run.note(fact));
    }
}
