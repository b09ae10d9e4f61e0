//! What a watcher was started for: one test program, and the plan of its run.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, bail};
use hostalloc_protocol::{TestId, without_hash};

use crate::plan::{Plan, RUN_VARIABLE, Runner};
use crate::store::run::{Note, Run};

pub struct Watcher {
    pub run: Run,
    pub plan: Plan,
    /// What Cargo built the program for. Empty under `hostalloc run`.
    pub triple: String,
    /// Whether the runner has failed a test, which its harness did not.
    pub has_failed_a_test: AtomicBool,
    /// The program and its arguments.
    line: Vec<OsString>,
    /// Tells the front that this process is alive.
    _presence: File,
}

impl Watcher {
    pub fn new(triple: &str, line: Vec<OsString>) -> Result<Self> {
        let run = Run(env::var_os(RUN_VARIABLE).unwrap_or_default().into());
        if line.is_empty() || !run.has_front() {
            bail!("the run that this test belongs to has ended");
        }
        Ok(Self {
            plan: run.plan().context("cannot read the run's plan")?,
            _presence: run.enter().context("cannot join the run")?,
            run,
            triple: triple.into(),
            has_failed_a_test: AtomicBool::new(false),
            line,
        })
    }

    pub fn program(&self) -> &Path {
        Path::new(&self.line[0])
    }

    pub fn arguments(&self) -> &[OsString] {
        &self.line[1..]
    }

    pub fn has_argument(&self, word: &str) -> bool {
        self.arguments().iter().any(|argument| argument == word)
    }

    /// A program for another system, under Wine for example, shares no paths or descriptors.
    pub fn is_native(&self) -> bool {
        self.triple.is_empty() || self.triple.contains("linux")
    }

    /// The program with no arguments, under the user's own runner, and with no trace of ours.
    pub fn command(&self) -> Command {
        let mut command = self.plan.runners.command(&self.triple, &self.line[0]);
        command.env_remove(RUN_VARIABLE);
        command
    }

    /// Becomes `command`, with the program's arguments. It is for what runs no test.
    pub fn step_aside(&self, command: &mut Command) -> Result<ExitCode> {
        let error = command.args(self.arguments()).exec();
        Err(error).with_context(|| format!("cannot start {:?}", command.get_program()))
    }

    /// The program as a whole.
    pub fn binary(&self) -> TestId {
        let name = self
            .program()
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        let package = env::var("CARGO_PKG_NAME")
            .ok()
            .filter(|_| self.plan.runner != Runner::Run);
        TestId {
            package: package.unwrap_or_default(),
            binary: without_hash(name.strip_suffix(".exe").unwrap_or(&name)).into(),
            test: String::new(),
        }
    }

    /// Tells the front which `[[tests]]` entries have found a test, and which came first for one.
    pub fn note_matches(&self, tests: impl Iterator<Item = TestId>) {
        let entries = &self.plan.config.entries;
        let mut matches = BTreeSet::new();
        for id in tests.take_while(|_| !entries.is_empty()) {
            let matching = entries
                .iter()
                .filter(|entry| entry.matches(&id))
                .enumerate();
            matches
                .extend(matching.map(|(rank, it)| (it.line, rank == 0 || it.per_binary.is_some())));
        }
        for (line, is_first) in matches {
            self.run.note(&Note::Matched { line, is_first });
        }
    }
}
