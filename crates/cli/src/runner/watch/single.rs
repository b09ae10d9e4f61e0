//! One process that counts as one test: a command, a whole binary, or a test that nextest or
//! rustdoc started. Its streams and its exit status are passed on.

use std::io::{self, ErrorKind, Write};
use std::process::{ExitCode, Stdio};

use anyhow::{Context, Result};
use hostalloc::__private::budget::labels::Printable;
use hostalloc::__private::budget::{Request, Ticket};
use hostalloc::__private::child::Verdict;
use hostalloc::__private::records::Outcome;
use hostalloc_protocol::TestId as Key;

use super::Watcher;
use super::job::{Finished, Job};
use super::libtest::{self, Linked};
use super::reporter::{Audience, Event};
use super::supervisor::supervise;
use crate::runner::TESTS_FAILED;
use crate::system;
use crate::warn;

/// What Automake, Meson and ctest's `SKIP_RETURN_CODE` take for a skip.
const SKIPPED: u8 = 77;
/// As a shell has them.
const CANNOT_START: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Who reads the exit status.
#[derive(Clone, Copy, PartialEq)]
pub enum Caller {
    User,
    Cargo,
    Nextest,
    Rustdoc { expects_panic: bool },
}

pub fn run_command(watcher: &Watcher) -> Result<ExitCode> {
    let key = watcher.key("");
    let arguments = watcher
        .arguments()
        .iter()
        .map(|word| word.to_string_lossy());
    let line: Vec<_> = [key.binary.as_str().into()]
        .into_iter()
        .chain(arguments)
        .collect();
    let test = watcher.plan.name.clone().unwrap_or(line.join(" "));
    run(watcher, job(watcher, Key { test, ..key }), Caller::User)
}

pub fn run_whole_binary(watcher: &Watcher) -> Result<ExitCode> {
    run(watcher, job(watcher, watcher.key("")), Caller::Cargo)
}

pub fn run_for_nextest(watcher: &Watcher) -> Result<ExitCode> {
    let has = |flag: &str| watcher.arguments().iter().any(|word| word == flag);
    let file = watcher.program().file_name().unwrap_or_default();
    // Searching the binary once, while it is listed, saves each of its tests the time.
    let has_libtest = format!("libtest-{}", file.to_string_lossy());
    if has("--list") {
        if !has("--ignored") && watcher.is_native() && Linked::into(watcher.program()).libtest {
            watcher.run.note(&has_libtest);
        }
        return list_for_nextest(watcher, has("--ignored"));
    }
    let mut after_exact = watcher
        .arguments()
        .iter()
        .skip_while(|word| *word != "--exact");
    let test = after_exact
        .nth(1)
        .map(|name| name.to_string_lossy())
        .unwrap_or_default();
    let job = Job {
        has_harness: !test.is_empty() && watcher.run.is_noted(&has_libtest),
        ..job(watcher, watcher.key(&test))
    };
    run(watcher, job, Caller::Nextest)
}

/// nextest skips only what is listed as ignored, so tests whose `needs` can never fit are added.
fn list_for_nextest(watcher: &Watcher, lists_ignored: bool) -> Result<ExitCode> {
    if !lists_ignored || watcher.plan.config.entries.is_empty() {
        return watcher.step_aside(&mut watcher.command());
    }
    let list = |with_ignored_flag: bool| {
        let words =
            (watcher.arguments().iter()).filter(|word| with_ignored_flag || *word != "--ignored");
        let output = watcher
            .command()
            .args(words)
            .stderr(Stdio::inherit())
            .output();
        let output = output.with_context(|| format!("cannot start {:?}", watcher.program()))?;
        if !output.status.success() {
            system::end_like(output.status);
        }
        anyhow::Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    };
    let (ignored, all) = (list(true)?, list(false)?);
    watcher.note_matches(libtest::names_in(&all));
    let is_impossible = |job: &Job| {
        let ticket = |bytes| Ticket::new(Request::new(job.name(), bytes));
        job.terms.needs.is_some_and(|bytes| ticket(bytes).is_err())
            && !libtest::names_in(&ignored).any(|name| name == job.key.test)
    };
    let jobs = libtest::names_in(&all).map(|test| {
        let key = watcher.key(test);
        Job::plain(key.clone(), watcher.plan.terms(&key), &[])
    });
    let mut skips = Skips(ignored.clone());
    // None of them starts, and each gets its record.
    if Verdict::Skipped(String::new()).heeding_on_skip().outcome() == Outcome::Skipped {
        supervise(watcher, jobs.filter(is_impossible), 1, &mut skips)?;
    }
    io::stdout().write_all(skips.0.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

struct Skips(String);

impl Audience for Skips {
    fn hear(&mut self, _: Event) -> io::Result<()> {
        Ok(())
    }

    fn conclude(&mut self, test: Finished, _: Option<String>) -> io::Result<()> {
        self.0 += &format!("{}: test\n", test.job.key.test);
        Ok(())
    }
}

pub fn job(watcher: &Watcher, key: Key) -> Job {
    watcher.note_matches([&*key.test].into_iter());
    let terms = watcher.plan.terms(&key);
    Job::plain(key, terms, watcher.arguments())
}

pub fn run(watcher: &Watcher, job: Job, caller: Caller) -> Result<ExitCode> {
    let mut relay = Relay { caller, test: None };
    supervise(watcher, [job].into_iter(), 1, &mut relay)?;
    let test = relay.test.context("the test has no verdict")?;
    let failed = if caller == Caller::User {
        1
    } else {
        TESTS_FAILED
    };
    let own_status = (test.process.as_ref())
        .filter(|process| !process.was_stopped)
        .map(|process| process.status);
    Ok(ExitCode::from(
        match (test.report.verdict, caller, own_status) {
            (Verdict::Skipped(_), Caller::User, _) => SKIPPED,
            (
                Verdict::Skipped(_),
                Caller::Rustdoc {
                    expects_panic: true,
                },
                _,
            ) => failed,
            (Verdict::Skipped(_) | Verdict::Passed, ..) => 0,
            (.., Some(status)) if !status.success() => system::end_like(status),
            _ => match test.start_error {
                Some(ErrorKind::NotFound) => NOT_FOUND,
                Some(_) => CANNOT_START,
                None => failed,
            },
        },
    ))
}

struct Relay {
    caller: Caller,
    test: Option<Finished>,
}

impl Audience for Relay {
    fn hear(&mut self, event: Event) -> io::Result<()> {
        match event {
            Event::Output(_, text) => io::stderr().write_all(&text),
            _ => Ok(()),
        }
    }

    fn amend(&self, test: &mut Finished) -> Option<Outcome> {
        let process = test
            .process
            .as_ref()
            .filter(|process| !process.was_stopped)?;
        match (self.caller, &test.report.verdict) {
            (Caller::Cargo, Verdict::Skipped(reason)) => {
                let reason =
                    format!("{reason}; that ended the binary, with any tests still to run");
                test.report.verdict = Verdict::Broke(reason);
                None
            }
            (Caller::User, Verdict::Failed(_)) if process.status.code() == Some(SKIPPED.into()) => {
                test.report.verdict = Verdict::Skipped(format!("it exited with {SKIPPED}"));
                None
            }
            // Only rustdoc knows whether it was meant to fail.
            (Caller::Rustdoc { .. }, _)
                if !process.status.success() && !test.report.is_about_memory =>
            {
                Some(Outcome::Unknown)
            }
            _ => None,
        }
    }

    fn conclude(&mut self, test: Finished, complaint: Option<String>) -> io::Result<()> {
        if let Verdict::Skipped(reason) = &test.report.verdict {
            warn(format_args!(
                "SKIPPED {}: {reason}",
                Printable(test.job.name())
            ));
        }
        // A signal is passed on as it is, and the caller has its own words for that.
        let was_signalled =
            (test.process.as_ref()).is_some_and(|process| process.status.code().is_none());
        let is_news = test.report.is_about_memory || !was_signalled;
        self.test = Some(test);
        io::stderr().write_all(complaint.filter(|_| is_news).unwrap_or_default().as_bytes())
    }
}
