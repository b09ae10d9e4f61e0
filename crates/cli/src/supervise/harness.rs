//! What the supervisor needs of a test harness.

use std::io::{self, PipeReader};
use std::os::fd::BorrowedFd;
use std::process::{Command, ExitStatus};

use hostalloc_protocol::judge::Report;
use hostalloc_protocol::{Cause, TestId};

use crate::events::{Event, Stream};
use crate::policy::schedule::End;
use crate::sampling::{Attribution, Samples};
use crate::system::Pid;

/// One test program. It lists its tests, and makes a command for some of them.
pub trait Harness {
    /// The program as a whole.
    fn binary(&self) -> TestId;

    fn manner(&self) -> Manner;

    /// The tests that the user's command selects, in the order in which it runs them.
    fn list(&mut self) -> io::Result<Vec<Listed>>;

    fn launch(&mut self, selection: &Selection<'_>) -> io::Result<Launch>;

    /// Whether the sampler's `label` of an owner can be that of `test`.
    fn is_labelled(&self, _test: &str, _label: &[u8]) -> bool {
        false
    }

    /// May change the verdict on a test that had a process to itself, which ended by itself.
    fn amend(&self, _report: &mut Report, _status: ExitStatus) {}

    /// A source that has changed since the first batch, if a new process could then do harm.
    fn changed_source(&self) -> Option<String> {
        None
    }

    /// Whether a test may begin before the end of the one whose thread it takes has been reported.
    fn runs_ahead(&self) -> bool {
        false
    }

    /// No further batch starts once this many tests have failed, as with `--fail-fast`.
    fn most_failures(&self) -> Option<usize> {
        None
    }

    /// Whether the user has asked for another repetition, which would have this many `tests`.
    fn repeats(&mut self, _tests: usize) -> bool {
        false
    }

    /// Every test has its verdict. A later batch only measures, and must leave the results alone.
    fn settle(&mut self) {}
}

#[derive(Clone, Copy)]
pub struct Manner {
    /// How many tests it runs at once.
    pub threads: usize,
    /// Otherwise it is listed only once its tests have to be divided, since a start may be slow.
    pub lists_cheaply: bool,
    /// Whether a test may be run a second time.
    pub can_repeat: bool,
    /// Whether a signal such as SIGTERM is the program's to handle. Otherwise it is killed.
    pub handles_signals: bool,
}

pub struct Listed {
    pub name: String,
    /// Tests with the same group share their set-up.
    pub group: String,
    /// It is listed and reported, but does not run.
    pub is_ignored: bool,
    /// It can be selected only by itself, or as part of the user's own command.
    pub is_isolated: bool,
}

impl Listed {
    pub fn named(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            group: String::new(),
            is_ignored: false,
            is_isolated: false,
        }
    }
}

/// The tests of one batch.
pub enum Selection<'a> {
    /// The user's own command.
    Everything,
    /// These, at most `threads` at a time.
    Part { tests: Vec<&'a str>, threads: usize },
    /// This one, with the process to itself.
    Alone(&'a str),
}

pub struct Launch {
    pub command: Command,
    pub reader: Box<dyn Reader>,
    /// With [`Attribution::Whole`], the batch must have one test, which begins with its process.
    pub attribution: Attribution,
    /// The one libtest test that it runs. Its attribute then leaves the verdict to the runner.
    pub libtest_test: Option<String>,
}

/// Follows one batch. It never blocks.
pub trait Reader {
    /// Those that become readable when there is news.
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    /// It is called before the process starts.
    fn prepare(&mut self, _samples: &Samples) {}

    fn read(&mut self, _news: &mut Vec<News>) {}

    /// Reads the rest, once the process has ended.
    fn finish(&mut self, status: ExitStatus, news: &mut Vec<News>) -> Closing;

    fn can_interrupt(&self) -> bool {
        false
    }

    /// Asks that `test` end for `cause`, and the batch after it. The test either `fails`, or will run
    /// again. Its processes are frozen. False if only a kill can end it.
    fn interrupt(&mut self, _test: &str, _cause: &Cause, _fails: bool) -> bool {
        false
    }

    /// Where a frozen test stands, in a language whose lines the sampler cannot see. This delivers
    /// an interruption, and may wait for a moment. Only the batch's `processes` may be signalled.
    fn place(&mut self, _test: &str, _processes: &[Pid]) -> Option<String> {
        None
    }

    /// For a program that counts as one test: which of its own cases are running. Its
    /// processes are frozen.
    fn running_cases(&mut self, _processes: &[Pid]) -> Vec<String> {
        Vec::new()
    }

    /// The name of the command as one test, if no harness has spoken from it. It is asked when the
    /// process has been frozen or has ended.
    fn unheard_command(&mut self) -> Option<String> {
        None
    }

    /// Whether the frozen process may have gone on to tests that it could not report.
    fn has_lost_track(&self) -> bool {
        false
    }
}

pub enum News {
    /// The batch's tests begin one of several repetitions.
    Repetition,
    Started(String),
    /// This process will run tests one after another, beside others like it.
    Worker(Pid),
    /// The test has begun in that worker.
    StartedIn(Pid, String),
    Ended {
        test: String,
        said: Said,
        /// How the harness shows it, if not by its name.
        label: Option<String>,
    },
    /// The word on the oldest test that ended as [`Said::Unclear`], and has had none since.
    Cleared(Said),
    /// For the sinks alone.
    Show(Event),
}

/// A harness's word on a test.
#[derive(Clone, Debug, PartialEq)]
pub enum Said {
    Passed,
    Failed,
    /// It began, and skipped itself for this reason.
    Skipped(String),
    /// It never ran, so it gets no record. The reason may be empty.
    Ignored(String),
    /// It did not pass. [`News::Cleared`] says how, at the latest when the reader finishes.
    Unclear,
}

pub struct Closing {
    /// Never [`End::Stopped`], which only the supervisor knows.
    pub end: End,
    /// If not, the exit status speaks for the batch's one test.
    pub reports_ends: bool,
    /// Tests that failed or were running, and whose captured output went with the process.
    pub unheard: Vec<String>,
    /// The group whose set-up had begun, and none of whose tests had.
    pub setting_up: Option<String>,
    /// Pipes that a process which lives on still writes to, and where that should go, if anywhere.
    pub pipes: Vec<(PipeReader, Option<Stream>)>,
}

impl From<End> for Closing {
    fn from(end: End) -> Self {
        Self {
            end,
            reports_ends: true,
            unheard: Vec::new(),
            setting_up: None,
            pipes: Vec::new(),
        }
    }
}
