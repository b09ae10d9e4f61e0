//! A program that counts as one test. Its streams and its exit status are passed on.

use std::io::{self, ErrorKind};
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::Result;
use hostalloc_protocol::judge::{Report, Verdict};
use hostalloc_protocol::{Cause, TestId};

use crate::plan::TESTS_FAILED;
use crate::policy::schedule::End;
use crate::sampling::Attribution;
use crate::sinks::relay::Relay;
use crate::supervise::harness::{
    Closing, Harness, Launch, Listed, Manner, News, Reader, Selection,
};
use crate::supervise::{Exited, supervise};
use crate::system::{self, Pid};
use crate::watcher::Watcher;

/// What Automake, Meson and ctest's `SKIP_RETURN_CODE` take for a skip.
pub const SKIPPED: u8 = 77;
/// As a shell has them.
pub const CANNOT_START: u8 = 126;
pub const NOT_FOUND: u8 = 127;

/// Prepares the command, and says how to follow it.
type Connect<'a> = Box<dyn FnMut(Command) -> io::Result<Launch> + 'a>;

/// The harness, and what its caller makes of an exit status.
pub struct OneTest<'a> {
    pub watcher: &'a Watcher,
    pub id: TestId,
    pub connect: Connect<'a>,
    pub can_repeat: bool,
    pub handles_signals: bool,
    pub amend: fn(&mut Report, ExitStatus),
    pub skipped_status: u8,
    pub failed_status: u8,
    /// What comes before a complaint.
    pub prefix: &'static str,
}

impl<'a> OneTest<'a> {
    /// As Cargo's tools expect it.
    pub fn new(watcher: &'a Watcher, id: TestId) -> Self {
        Self {
            watcher,
            id,
            connect: Box::new(|command| Ok(whole(command, Unheard))),
            can_repeat: true,
            handles_signals: false,
            amend: |_, _| {},
            skipped_status: 0,
            failed_status: TESTS_FAILED,
            prefix: "",
        }
    }

    pub fn run(mut self) -> Result<ExitCode> {
        let mut relay = Relay {
            prefix: self.prefix,
            binary: self.id.binary.clone(),
        };
        let conclusion = supervise(self.watcher, &mut self, &mut relay)?;
        Ok(ExitCode::from(
            match (conclusion.verdict, conclusion.exited) {
                (Verdict::Skipped(_), _) => self.skipped_status,
                (Verdict::Passed, Exited::ByItself(_)) if !conclusion.has_failed => 0,
                (_, Exited::ByItself(status)) if !status.success() => system::end_like(status),
                (_, Exited::NeverStarted(Some(ErrorKind::NotFound))) => NOT_FOUND,
                (_, Exited::NeverStarted(Some(_))) => CANNOT_START,
                _ => self.failed_status,
            },
        ))
    }
}

impl Harness for OneTest<'_> {
    fn binary(&self) -> TestId {
        self.id.with_test("")
    }

    fn manner(&self) -> Manner {
        Manner {
            threads: 1,
            lists_cheaply: true,
            can_repeat: self.can_repeat,
            handles_signals: self.handles_signals,
        }
    }

    fn list(&mut self) -> io::Result<Vec<Listed>> {
        Ok(vec![Listed::named(&self.id.test)])
    }

    fn launch(&mut self, _: &Selection<'_>) -> io::Result<Launch> {
        let mut command = self.watcher.command();
        command.args(self.watcher.arguments());
        (self.connect)(command)
    }

    fn amend(&self, report: &mut Report, status: ExitStatus) {
        (self.amend)(report, status)
    }
}

/// A launch in which all memory is one test's.
pub fn whole(command: Command, reader: impl Reader + 'static) -> Launch {
    Launch {
        command,
        reader: Box::new(reader),
        attribution: Attribution::Whole,
        libtest_test: None,
    }
}

/// Follows a program that reports nothing.
pub struct Unheard;

impl Reader for Unheard {
    fn finish(&mut self, _: ExitStatus, _: &mut Vec<News>) -> Closing {
        Closing {
            reports_ends: false,
            ..End::Complete.into()
        }
    }

    fn running_cases(&mut self, processes: &[Pid]) -> Vec<String> {
        let pytests = super::pytest::running_tests(processes);
        [pytests, super::cpp::running_cases(processes)].concat()
    }
}

/// What the command is called as one test.
pub fn name(watcher: &Watcher) -> String {
    let binary = watcher.binary();
    let arguments = watcher
        .arguments()
        .iter()
        .map(|word| word.to_string_lossy());
    let line: Vec<_> = [binary.binary.as_str().into()]
        .into_iter()
        .chain(arguments)
        .collect();
    watcher.plan.name.clone().unwrap_or(line.join(" "))
}

pub fn heed_skip_status(report: &mut Report, status: ExitStatus) {
    if status.code() == Some(SKIPPED.into())
        && report.verdict.cause().is_some_and(|it| !it.is_news())
    {
        report.verdict = Verdict::Skipped(Cause::Denied(format!("it exited with {SKIPPED}")));
    }
}

/// `hostalloc run`, on a command that is no known harness.
pub fn run(watcher: &Watcher) -> Result<ExitCode> {
    let id = watcher.binary().with_test(&name(watcher));
    OneTest {
        // Only a name says that it is a test, which does no harm by running twice.
        can_repeat: watcher.plan.name.is_some(),
        handles_signals: true,
        amend: heed_skip_status,
        skipped_status: SKIPPED,
        failed_status: 1,
        ..OneTest::new(watcher, id)
    }
    .run()
}
