//! pytest, with or without xdist, through a plug-in that the runner brings along.
//!
//! If nothing goes wrong, the user's command is the only process. A test that breaks its limit is
//! interrupted, its process ends in good order and without a summary, and the rest go on in another.
//! A last process then replays all reports, so that pytest itself sums up and writes its files.

mod current;
mod injection;
mod line;
mod reader;
mod results;
mod stack;

#[cfg(fuzzing)]
pub mod fuzzing {
    pub use super::{line::recognise, reader::Messages, results::Results};
}

use std::cell::{Ref, RefCell};
use std::fs;
use std::io::{self, ErrorKind};
use std::process::{Command, ExitCode, ExitStatus, Stdio};
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hostalloc_protocol::judge::{Report, Verdict};
use hostalloc_protocol::{Cause, Moment, TestId};
use serde_json::{Value, json};

pub use current::running_tests;

use super::command;
use crate::supervise::harness::{Harness, Launch, Listed, Manner, Reader, Selection};
use crate::supervise::{Conclusion, Exited, supervise};
use crate::system::{self, Role};
use crate::terminal::warn;
use crate::watcher::Watcher;
use injection::Injection;
use line::Start;
use reader::{Messages, Session};
use results::Results;

/// pytest's exit statuses.
const TESTS_FAILED: u8 = 1;
const INTERRUPTED: u8 = 2;
const NO_TESTS: u8 = 5;

/// `None` if the command is not pytest's, or is to count as one test.
pub fn run(watcher: &Watcher) -> Option<Result<ExitCode>> {
    let start = line::recognise(watcher.program(), watcher.arguments())?;
    let binary = TestId {
        // Several tests of one ctest run may each be a pytest.
        binary: watcher.plan.name.clone().unwrap_or("pytest".into()),
        ..watcher.binary()
    };
    let entry = |name| watcher.plan.config.entry(&watcher.binary().with_test(name));
    let has_own_terms =
        (watcher.plan.name.as_deref().and_then(entry)).is_some_and(|it| it.test.is_some());
    if watcher.plan.watches_whole(&binary) || has_own_terms {
        return None;
    }
    let injection = match start {
        Start::Isolated => Err(io::Error::other("Python is told to ignore PYTHONPATH")),
        _ => Injection::new(watcher, start),
    };
    let complain = |why: &io::Error| warn(format_args!("pytest is watched as one test: {why}"));
    let pytest = Pytest {
        watcher,
        binary,
        injection: injection.inspect_err(complain).ok()?,
        sessions: Vec::new(),
        listing: None,
        is_whole: true,
        is_settled: false,
        processes: 0,
    };
    Some(pytest.run())
}

struct Pytest<'a> {
    watcher: &'a Watcher,
    binary: TestId,
    injection: Injection,
    /// Those whose results count.
    sessions: Vec<Rc<RefCell<Session>>>,
    /// One that only listed the tests, before any ran.
    listing: Option<Rc<RefCell<Session>>>,
    /// Whether no batch has had only some of the tests.
    is_whole: bool,
    is_settled: bool,
    processes: usize,
}

impl Pytest<'_> {
    fn run(mut self) -> Result<ExitCode> {
        let (mut results, since) = (Results::new(), Instant::now());
        let conclusion = supervise(self.watcher, &mut self, &mut results)?;
        let first = self.sessions.first().map(|it| it.borrow());
        let has_summed_up = self.is_whole
            && first
                .as_ref()
                .is_some_and(|it| it.finished.is_some() && !it.was_interrupted);
        let has_plugin = first.as_ref().is_none_or(|it| it.has_plugin);
        drop(first);
        let has_list = self.first().is_some_and(|it| it.listed.is_some());
        let status = match conclusion.exited {
            Exited::NeverStarted(Some(ErrorKind::NotFound)) => return Ok(command::NOT_FOUND.into()),
            Exited::NeverStarted(Some(_)) => return Ok(command::CANNOT_START.into()),
            Exited::ByItself(status) if has_summed_up || !has_list => status,
            Exited::ByItself(status) if conclusion.was_asked_to_end && status.code().is_none() => {
                status
            }
            Exited::NeverStarted(None) if !has_list && !conclusion.has_failed => {
                return Ok(command::SKIPPED.into());
            }
            _ if !has_list => ExitStatus::default(),
            _ => (self.replay(&mut results, &conclusion, since.elapsed()))
                .context("cannot start pytest for its summary")?,
        };
        let has_run_tests = matches!(conclusion.exited, Exited::ByItself(_))
            && (status.success() || status.code() == Some(TESTS_FAILED.into()));
        if !has_plugin && has_run_tests {
            warn("pytest was watched as one test, since it did not load hostalloc's plug-in");
        }
        if status.success() {
            return Ok(u8::from(results.has_own_failure()).into());
        }
        drop(self);
        system::end_like(status)
    }

    /// The one that saw the user's own options and all tests.
    fn first(&self) -> Option<Ref<'_, Session>> {
        (self.listing.as_ref().or(self.sessions.first())).map(|it| it.borrow())
    }

    /// The user's command, with `changes` to the plug-in's plan and `options` that replace pytest's.
    fn prepare(
        &mut self,
        tests: Option<&[&str]>,
        changes: Value,
        options: Value,
    ) -> io::Result<(Command, Messages, Rc<RefCell<Session>>)> {
        self.processes += 1;
        let folder = self.injection.folder().join(self.processes.to_string());
        let session = Rc::new(RefCell::new(Session {
            folder: folder.clone(),
            ..Session::default()
        }));
        let listed = self.injection.folder().join("listed");
        if let Some(first) = self.first().filter(|_| tests.is_some() && !listed.exists()) {
            fs::write(listed, serde_json::to_vec(&first.listed)?)?;
        }
        let whole = command::name(self.watcher);
        let messages = Messages::new(session.clone(), tests.is_some(), whole)?;
        let mut all_options = self.first().map(|it| it.seeds.clone()).unwrap_or_default();
        if !self.sessions.is_empty() {
            all_options.insert("cacheclear".into(), false.into());
            all_options.insert("cov_append".into(), true.into());
        }
        all_options.extend(options.as_object().cloned().unwrap_or_default());
        let mut plan = json!({
            "pipe": messages.address(),
            "signal": stack::signal(),
            "tests": tests,
            "options": all_options,
            "is_first": self.sessions.is_empty(),
            "appends_coverage": self.sessions.iter().any(|it| it.borrow().finished.is_some()),
            "only_lists": false,
            "replay": null,
        });
        for (key, value) in changes.as_object().into_iter().flatten() {
            plan[key] = value.clone();
        }
        let mut command = self.watcher.command();
        command.args(self.watcher.arguments());
        self.injection.attach(&mut command, &folder, plan)?;
        Ok((command, messages, session))
    }

    fn replay(
        &mut self,
        results: &mut Results,
        conclusion: &Conclusion,
        time: Duration,
    ) -> io::Result<ExitStatus> {
        let sessions = Vec::from_iter(self.sessions.iter().map(|it| it.borrow()));
        for (test, text) in sessions.iter().flat_map(|it| &it.unreported) {
            if let Some(result) = results.by_test.get_mut(test).filter(|it| !it.overrules) {
                (result.text, result.overrules) = (text.clone(), true);
            }
        }
        let last = sessions.last().filter(|it| !it.was_interrupted);
        let exit = match last.and_then(|it| it.finished.as_ref()) {
            _ if conclusion.was_asked_to_end => Some(("it was asked to end", INTERRUPTED)),
            Some((0 | TESTS_FAILED | NO_TESTS, reason)) if reason.is_empty() => None,
            finished => finished.map(|(status, reason)| (&**reason, *status)),
        };
        let replay = json!({
            "results": Vec::from_iter(results.by_test.values()),
            "journals": Vec::from_iter(sessions.iter().map(|it| it.folder.join("journal"))),
            "seconds": time.as_secs_f64(),
            "exit": exit,
        });
        drop(sessions);
        let changes = json!({ "replay": replay, "is_first": false });
        let (mut command, mut messages, _) = self.prepare(None, changes, workers(0))?;
        run_unwatched(&mut command, &mut messages)
    }
}

/// The options that give xdist this many workers.
fn workers(count: usize) -> Value {
    json!({ "numprocesses": count, "tx": [] })
}

/// For a process that runs no test.
fn run_unwatched(command: &mut Command, messages: &mut Messages) -> io::Result<ExitStatus> {
    let pid = system::spawn(command, Role::Test)?;
    loop {
        let exit = system::reap();
        messages.read(&mut Vec::new());
        match exit {
            Some(exit) if exit.pid == pid => return Ok(exit.status),
            _ => thread::sleep(Duration::from_millis(1)),
        }
    }
}

impl Harness for Pytest<'_> {
    fn binary(&self) -> TestId {
        self.binary.clone()
    }

    fn manner(&self) -> Manner {
        Manner {
            threads: self.first().map_or(0, |it| it.workers).max(1),
            lists_cheaply: false,
            can_repeat: self.watcher.plan.name.is_some()
                || self.first().is_none_or(|it| it.has_plugin),
            handles_signals: true,
        }
    }

    /// Empty if pytest cannot collect them. It says why when the user's own command runs.
    fn list(&mut self) -> io::Result<Vec<Listed>> {
        if self.first().is_none() {
            let options = json!({ "collectonly": true, "xmlpath": null });
            let (mut command, mut messages, session) =
                self.prepare(None, json!({ "only_lists": true }), options)?;
            command
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null());
            match run_unwatched(&mut command, &mut messages) {
                Ok(status) if status.success() => self.listing = Some(session),
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        let tests = self.first().and_then(|it| it.listed.clone());
        Ok(tests.into_iter().flatten().map(Listed::named).collect())
    }

    fn launch(&mut self, selection: &Selection<'_>) -> io::Result<Launch> {
        let (tests, mut options) = match selection {
            Selection::Everything => (None, json!({})),
            Selection::Alone(test) => (Some(vec![*test]), workers(0)),
            Selection::Part { tests, threads } => {
                let count = tests.len().min(*threads);
                let options = match count < self.manner().threads {
                    true => workers(if count > 1 { count } else { 0 }),
                    false => json!({}),
                };
                (Some(tests.clone()), options)
            }
        };
        if tests.is_some() {
            options["xmlpath"] = Value::Null;
            let most = self.most_failures();
            let failures: usize = self.sessions.iter().map(|it| it.borrow().failures).sum();
            options["maxfail"] = most
                .map_or(0, |most| most.saturating_sub(failures).max(1))
                .into();
        }
        let (command, messages, session) = self.prepare(tests.as_deref(), json!({}), options)?;
        if !self.is_settled {
            self.is_whole &= tests.is_none() && self.sessions.is_empty();
            self.sessions.push(session);
        }
        Ok(Launch {
            command,
            reader: Box::new(messages),
            attribution: reader::ATTRIBUTION,
            libtest_test: None,
        })
    }

    fn is_labelled(&self, test: &str, label: &[u8]) -> bool {
        let name = Value::from(test).to_string();
        name.bytes().zip(label).all(|(ours, &its)| ours == its)
    }

    /// pytest's status speaks of the whole session, as when its coverage is too low.
    fn amend(&self, report: &mut Report, status: ExitStatus) {
        if let Verdict::Failed(Cause::Ended { moment, .. }) = report.verdict
            && moment == Moment::Exiting
            && status.code().is_some()
        {
            report.verdict = Verdict::Passed;
        }
    }

    fn most_failures(&self) -> Option<usize> {
        self.first()?.most_failures.filter(|_| !self.is_settled)
    }

    fn settle(&mut self) {
        self.is_settled = true;
    }
}
