//! nextest, which lists each binary and then starts a process for each test.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::BorrowedFd;
use std::process::{Command, ExitCode, ExitStatus, Stdio};
use std::rc::Rc;

use anyhow::{Context, Result};
use hostalloc::__private::budget::{Request, Ticket};
use hostalloc::__private::settings::{self, OnSkip};

use super::command::{OneTest, Unheard, whole};
use super::libtest::log::Log;
use super::libtest::{Dialect, names_in};
use super::pipes::Pipes;
use crate::events::{Event, Measurement, Sink};
use crate::policy::schedule::End;
use crate::sampling::Samples;
use crate::sinks::records::Recorder;
use crate::sinks::relay::Relay;
use crate::supervise::harness::{Closing, Launch, News, Reader};
use crate::system;
use crate::watcher::Watcher;

pub fn run(watcher: &Watcher) -> Result<ExitCode> {
    // Searching the binary once, while it is listed, saves each of its tests the time.
    let file = watcher
        .program()
        .file_name()
        .unwrap_or_default()
        .to_string_lossy();
    let has_libtest = watcher.run.0.join(format!("libtest-{file}"));
    if watcher.has_argument("--list") {
        if watcher.has_argument("--ignored") {
            return list_ignored(watcher);
        }
        if watcher.is_native() && Dialect::of(watcher.program()) == Some(Dialect::Libtest) {
            let _ = File::create(has_libtest);
        }
        return watcher.step_aside(&mut watcher.command());
    }
    let mut after_exact = watcher
        .arguments()
        .iter()
        .skip_while(|word| *word != "--exact");
    let Some(test) = after_exact.nth(1).map(|name| name.to_string_lossy()) else {
        // A set-up script's `cargo run`, for example.
        return watcher.step_aside(&mut watcher.command());
    };
    let has_log = Rc::new(Cell::new(has_libtest.exists()));
    let is_libtest = has_log.get();
    let connect = |mut command: Command| {
        let log = has_log
            .get()
            .then(|| Log::attach(&mut command, &watcher.run.0).ok());
        let launch = match log.flatten() {
            None => whole(command, Unheard),
            Some(log) => {
                let reader = Logged {
                    pipes: Pipes::errors(&mut command)?,
                    log,
                    test: test.to_string(),
                    has_log: has_log.clone(),
                };
                whole(command, reader)
            }
        };
        Ok(Launch {
            libtest_test: is_libtest.then(|| test.to_string()),
            ..launch
        })
    };
    OneTest {
        connect: Box::new(connect),
        handles_signals: true,
        // nextest takes such a line for the failure's message in its JUnit file.
        prefix: "Error: ",
        ..OneTest::new(watcher, watcher.binary().with_test(&test))
    }
    .run()
}

/// Follows libtest's log, which shows whether the test ended before its process did.
struct Logged {
    pipes: Pipes,
    log: Log,
    test: String,
    has_log: Rc<Cell<bool>>,
}

impl Reader for Logged {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.pipes.descriptors()
    }

    fn prepare(&mut self, samples: &Samples) {
        self.log.protect(samples);
    }

    fn read(&mut self, news: &mut Vec<News>) {
        for (stream, text) in self.pipes.read() {
            news.push(News::Show(Event::Output(stream, self.log.filter(text))));
        }
    }

    fn finish(&mut self, status: ExitStatus, news: &mut Vec<News>) -> Closing {
        self.read(news);
        // A copy that the test started with the same arguments has its say before the test does.
        let said = self.log.read(|name| name == self.test).pop();
        let is_lost = said.is_none() && self.log.has_ended(status);
        self.has_log.set(!is_lost);
        news.extend(said.map(|(test, said)| News::Ended {
            test,
            said,
            label: None,
        }));
        Closing {
            pipes: self.pipes.remaining(true),
            ..if is_lost { End::LostLog } else { End::Complete }.into()
        }
    }
}

/// nextest skips only what is listed as ignored, so tests whose `needs` can never fit are added.
fn list_ignored(watcher: &Watcher) -> Result<ExitCode> {
    if watcher.plan.config.entries.is_empty() {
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
    let (mut ignored, all, binary) = (list(true)?, list(false)?, watcher.binary());
    watcher.note_matches(names_in(&all).map(|test| binary.with_test(test)));
    let mut relay = Relay::default();
    let mut recorder = Recorder::new(watcher, &mut relay);
    for test in names_in(&all).filter(|_| settings::get().on_skip != OnSkip::Fail) {
        let id = binary.with_test(test);
        let needs = watcher.plan.terms(&id).needs;
        if let Some(Err(denied)) = needs.map(|bytes| Ticket::new(Request::new(test, bytes)))
            && !names_in(&ignored).any(|name| name == test)
        {
            ignored += &format!("{test}: test\n");
            recorder.hear(Event::Started(id.clone()))?;
            recorder.hear(Event::Measured(Box::new(Measurement {
                id,
                needs,
                report: denied.report(),
                ..Measurement::default()
            })))?;
        }
    }
    recorder.flush()?;
    io::stdout().write_all(ignored.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}
