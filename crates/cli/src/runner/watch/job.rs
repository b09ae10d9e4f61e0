//! A test before it starts, and after it has ended.

use std::ffi::OsString;
use std::process::ExitStatus;
use std::time::{Duration, SystemTime};

use hostalloc::__private::Picture;
use hostalloc::__private::child::{Report, Told};
use hostalloc_protocol::TestId as Key;
use hostalloc_protocol::record::Series;

use super::libtest::Logged;
use crate::runner::plan::Terms;

/// Where a test's output goes.
#[derive(Clone, Copy, PartialEq)]
pub enum Streams {
    /// Both into one buffer, less what libtest prints around them.
    Captured,
    /// Each to ours as it comes, less what libtest prints around them.
    Live,
    /// Each to ours. Such a test is never run again.
    PassedOn,
}

pub struct Job {
    pub key: Key,
    pub terms: Terms,
    pub arguments: Vec<OsString>,
    pub streams: Streams,
    /// It is one libtest test, which has passed only if libtest says so.
    pub has_harness: bool,
    /// It is started only to hear libtest say that, and why.
    pub is_ignored: bool,
    pub rerun: Option<Rerun>,
}

/// What is known of a test that collided with others.
pub struct Rerun {
    pub held: usize,
    pub involves_peers: bool,
    /// What the summary says of the first attempt.
    pub reason: String,
}

impl Job {
    /// A process whose streams and exit status speak for it.
    pub fn plain(key: Key, terms: Terms, arguments: &[OsString]) -> Self {
        Self {
            key,
            terms,
            arguments: arguments.into(),
            streams: Streams::PassedOn,
            has_harness: false,
            is_ignored: false,
            rerun: None,
        }
    }

    pub fn name(&self) -> &str {
        match &*self.key.test {
            "" => &self.key.binary,
            test => test,
        }
    }
}

pub struct Finished {
    pub job: Job,
    pub report: Report,
    pub waited: Duration,
    /// `None` if it never started.
    pub process: Option<Process>,
    pub start_error: Option<std::io::ErrorKind>,
}

impl Finished {
    pub fn unstarted(job: Job, report: Report, waited: Duration) -> Self {
        Self {
            job,
            report,
            waited,
            process: None,
            start_error: None,
        }
    }
}

pub struct Process {
    pub status: ExitStatus,
    pub was_stopped: bool,
    pub started: SystemTime,
    pub duration: Duration,
    pub held: usize,
    /// The kernel's peak for its largest process, files included.
    pub resident: Option<usize>,
    pub held_over_time: Series,
    pub told: Told,
    pub picture: Option<Picture>,
    pub logged: Option<Logged>,
    /// As libtest names it, such as `parses - should panic`.
    pub label: Option<String>,
    pub output: Vec<u8>,
}
