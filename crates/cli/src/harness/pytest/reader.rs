//! Follows one pytest process, and its xdist workers, by what the plug-in writes to a pipe.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::PathBuf;
use std::process::{self, ExitStatus};
use std::rc::Rc;

use hostalloc_protocol::Cause;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::stack;
use crate::policy::schedule::End;
use crate::sampling::Attribution;
use crate::supervise::harness::{Closing, News, Reader, Said};
use crate::system::Pid;

/// Each message is a line that begins with this.
const MARK: u8 = 0x1e;
/// A test's name follows the first, as a JSON string.
pub const ATTRIBUTION: Attribution = Attribution::Marks {
    start: "\x1e{\"started\":[",
    end: "\x1e{\"ended\":[",
};
/// So that a flood of messages cannot keep the watcher from watching.
const MOST_BYTES_AT_ONCE: u64 = 4 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Message {
    Loaded([(); 0]),
    /// How many workers it has, its `--maxfail`, and its random seeds.
    Session(usize, Option<usize>, Map<String, Value>),
    Worker([Pid; 1]),
    Listed([Vec<String>; 1]),
    /// The test, its process, and whether that is a worker.
    Started(String, Pid, bool),
    /// The test, its outcome, and why it was skipped.
    Ended(String, String, String),
    /// A worker has died, and xdist has failed its test in these words.
    Crashed(Pid, String),
    /// The exit status, whether it stopped early, and why.
    Finished(u8, bool, String),
}

/// What one process has told of itself.
#[derive(Default)]
pub struct Session {
    pub folder: PathBuf,
    pub has_plugin: bool,
    pub workers: usize,
    pub most_failures: Option<usize>,
    pub seeds: Map<String, Value>,
    pub listed: Option<Vec<String>>,
    /// Its exit status, and why it stopped early, if it came to an orderly end.
    pub finished: Option<(u8, String)>,
    pub failures: usize,
    pub was_interrupted: bool,
    /// Why tests failed that have no report of pytest's.
    pub unreported: HashMap<String, String>,
}

pub struct Messages {
    session: Rc<RefCell<Session>>,
    /// The plug-in opens the writing end through `/proc`.
    pipe: (PipeReader, PipeWriter),
    partial: Vec<u8>,
    running: HashMap<Pid, String>,
    /// Whether it was given its tests by name.
    is_part: bool,
    has_given_up: bool,
    /// The name under which the whole command is recorded, if the plug-in never loads.
    whole: String,
}

impl Messages {
    pub fn new(session: Rc<RefCell<Session>>, is_part: bool, whole: String) -> io::Result<Self> {
        let pipe = io::pipe()?;
        rustix::io::ioctl_fionbio(&pipe.0, true)?;
        Ok(Self {
            session,
            pipe,
            partial: Vec::new(),
            running: HashMap::new(),
            is_part,
            has_given_up: false,
            whole,
        })
    }

    pub fn address(&self) -> String {
        format!("/proc/{}/fd/{}", process::id(), self.pipe.1.as_raw_fd())
    }

    fn hear(&mut self, message: Message, news: &mut Vec<News>) {
        let mut session = self.session.borrow_mut();
        match message {
            Message::Loaded(_) => session.has_plugin = true,
            Message::Session(workers, most_failures, seeds) => {
                (session.workers, session.most_failures) = (workers, most_failures);
                session.seeds = seeds;
            }
            Message::Worker([pid]) => news.push(News::Worker(pid)),
            Message::Listed([tests]) => drop(session.listed.get_or_insert(tests)),
            Message::Started(test, pid, is_worker) => {
                self.running.insert(pid, test.clone());
                news.push(match is_worker {
                    true => News::StartedIn(pid, test),
                    false => News::Started(test),
                });
            }
            Message::Ended(test, outcome, reason) => {
                if let Some(pid) = self.process_of(&test) {
                    self.running.remove(&pid);
                }
                let said = match &*outcome {
                    "passed" => Said::Passed,
                    "skipped" => Said::Skipped(reason),
                    _ => Said::Failed,
                };
                session.failures += usize::from(said == Said::Failed);
                news.push(ended(test, said));
            }
            Message::Crashed(pid, text) => {
                if let Some(test) = self.running.remove(&pid) {
                    session.unreported.insert(test.clone(), text);
                    news.push(ended(test, Said::Failed));
                }
            }
            Message::Finished(status, has_given_up, reason) => {
                (session.finished, self.has_given_up) = (Some((status, reason)), has_given_up);
            }
        }
    }

    fn process_of(&self, test: &str) -> Option<Pid> {
        let mut running = self.running.iter();
        running.find(|(_, name)| *name == test).map(|it| *it.0)
    }

    /// The plug-in never sees half of it.
    fn post(&self, name: &str, value: Value) -> io::Result<()> {
        let folder = &self.session.borrow().folder;
        fs::write(folder.join("draft"), value.to_string())?;
        fs::rename(folder.join("draft"), folder.join(name))
    }
}

fn ended(test: String, said: Said) -> News {
    News::Ended {
        test,
        said,
        label: None,
    }
}

impl Reader for Messages {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.pipe.0.as_fd()]
    }

    fn read(&mut self, news: &mut Vec<News>) {
        let known = self.partial.len();
        // It ends with `WouldBlock`, and keeps what it has read.
        let _ = (&self.pipe.0)
            .take(MOST_BYTES_AT_ONCE)
            .read_to_end(&mut self.partial);
        let Some(last) = memchr::memrchr(b'\n', &self.partial[known..]) else {
            return;
        };
        let whole = Vec::from_iter(self.partial.drain(..=known + last));
        let lines = whole.split(|&byte| byte == b'\n');
        for line in lines.filter_map(|line| line.strip_prefix(&[MARK])) {
            if let Ok(message) = serde_json::from_slice(line) {
                self.hear(message, news);
            }
        }
    }

    fn finish(&mut self, status: ExitStatus, news: &mut Vec<News>) -> Closing {
        self.read(news);
        let session = self.session.borrow_mut();
        let end = match (&session.finished, status.code()) {
            _ if !session.has_plugin => End::Complete,
            (Some(_), _) if self.has_given_up && !session.was_interrupted => End::GaveUp,
            (Some(_), _) => End::Complete,
            // It has said what is wrong, as with an unknown option.
            (None, Some(_)) if session.listed.is_none() && !self.is_part => End::GaveUp,
            (None, _) => End::Crashed,
        };
        Closing {
            reports_ends: session.has_plugin,
            ..end.into()
        }
    }

    fn unheard_command(&mut self) -> Option<String> {
        (!self.session.borrow().has_plugin).then(|| self.whole.clone())
    }

    fn running_cases(&mut self, processes: &[Pid]) -> Vec<String> {
        match self.session.borrow().has_plugin {
            true => Vec::new(),
            false => super::running_tests(processes),
        }
    }

    fn can_interrupt(&self) -> bool {
        !self.running.is_empty()
    }

    fn interrupt(&mut self, test: &str, cause: &Cause, fails: bool) -> bool {
        let order =
            json!({ "test": test, "reason": format!("hostalloc: {cause}"), "fails": fails });
        let is_posted = self.process_of(test).is_some_and(|pid| {
            let posted = self.post(&format!("interrupt-{pid}"), order);
            posted
                .and_then(|()| self.post("ending", true.into()))
                .is_ok()
        });
        self.session.borrow_mut().was_interrupted |= is_posted;
        is_posted
    }

    fn place(&mut self, test: &str, processes: &[Pid]) -> Option<String> {
        // In a PID namespace of its own, the plug-in reports a number that is another process's here.
        let pid = self.process_of(test).filter(|it| processes.contains(it))?;
        let file = self.session.borrow().folder.join(format!("stack-{pid}"));
        stack::ask(pid, &file, test)
    }
}
