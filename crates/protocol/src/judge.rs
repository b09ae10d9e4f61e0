//! From facts to a verdict. A bug never passes as a skip, and nothing here reads a test's output.

use std::process::ExitStatus;

use serde::{Deserialize, Serialize};

use crate::record::Outcome;
use crate::refusal::{Bound, Counted, Fate, Null};
use crate::{Cause, Moment};

/// Whether std's abort over a null can be told from any other abort.
const SEES_GIVING_UP: bool = cfg!(target_os = "linux");

/// How a test ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    /// It ran, and kept its contract.
    #[default]
    Passed,
    /// It asked to be skipped if its memory cannot be had, and it cannot.
    Skipped(Cause),
    /// It failed, crashed, or broke a bound or its contract.
    Failed(Cause),
    /// Only the program that started it knows whether it was meant to end as it did.
    Unknown,
}

impl Verdict {
    /// With `HOSTALLOC_ON_SKIP=fail` applied, if `are_forbidden`.
    #[must_use]
    pub fn heeding_skips(self, are_forbidden: bool) -> Self {
        match self {
            Self::Skipped(cause) if are_forbidden && cause.is_news() => {
                Self::Failed(Cause::SkipForbidden(cause.into()))
            }
            other => other,
        }
    }

    /// As a record has it.
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Passed => Outcome::Passed,
            Self::Skipped(_) => Outcome::Skipped,
            Self::Failed(_) => Outcome::Failed,
            Self::Unknown => Outcome::Unknown,
        }
    }

    /// Why it did not pass.
    pub fn cause(&self) -> Option<&Cause> {
        match self {
            Self::Passed | Self::Unknown => None,
            Self::Skipped(cause) | Self::Failed(cause) => Some(cause),
        }
    }
}

/// A verdict, and what was measured on the way to it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// How it ended, before `HOSTALLOC_ON_SKIP` is applied.
    pub verdict: Verdict,
    /// `None` without the allocator, or if the test died without a word.
    pub counted: Option<Counted>,
    /// What it left allocated.
    pub leaked_bytes: usize,
    /// The peak resident size of its process, if it had one to itself.
    pub resident_bytes: Option<usize>,
    /// Its counted bytes plus the request whose refusal ended it.
    pub wanted_bytes: Option<usize>,
    /// Its time in the shared budget's queue.
    pub waited_ms: u64,
    /// Whether it ended for lack of memory that it might have had with no other test about.
    pub might_fit_alone: bool,
    /// Whether that was the machine's memory, which tests in other processes take too.
    pub lacked_headroom: bool,
    /// Whether it ended over how much it held, so that the lines at its peak explain the verdict.
    pub is_about_memory: bool,
}

impl From<Verdict> for Report {
    fn from(verdict: Verdict) -> Self {
        Self {
            verdict,
            ..Self::default()
        }
    }
}

impl Report {
    /// On a test that `null` ended, whose refusal said `message`.
    pub fn refused(null: &Null, message: &str, fate: Fate) -> Self {
        let is_skip = null.is_skip(fate);
        let cause = Cause::Refused {
            message: message.into(),
            is_wrong_length: !is_skip && null.is_wrong_length(),
            undeclared_bytes: (!is_skip && null.bound != Bound::Other).then(|| null.wanted_bytes()),
        };
        Self {
            verdict: match is_skip {
                true => Verdict::Skipped(cause),
                false => Verdict::Failed(cause),
            },
            counted: Some(null.counted),
            wanted_bytes: Some(null.wanted_bytes()),
            might_fit_alone: null.might_fit_alone(),
            lacked_headroom: null.might_fit_alone() && null.bound == Bound::Headroom,
            is_about_memory: true,
            ..Self::default()
        }
    }
}

/// What a child has said. One without hostalloc in it says nothing, which is the default.
#[derive(Clone, Debug, Default)]
pub struct Told {
    /// Whether its heap is counted.
    pub has_allocator: bool,
    /// `Some` once a test with the attribute has begun.
    pub attribute: Option<Progress>,
    /// The figures of the whole process, if it lived to give them.
    pub counted: Option<Counted>,
    /// The last null that it got, and the refusal's message. It may have handled that.
    pub latest_null: Option<(Null, String)>,
    /// The null that std aborted over.
    pub fatal_null: Option<(Null, String)>,
    /// For the caller to set, if the test's `needs` were declared outside it.
    pub needs_bytes: Option<usize>,
}

/// How far a test with the attribute has come.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    /// Its `needs`, which it takes from the shared budget by itself.
    pub needs_bytes: Option<usize>,
    /// Its `limit`.
    pub limit_bytes: Option<usize>,
    /// `Some` once it has ended.
    pub report: Option<Report>,
}

/// How a child's process ended.
#[derive(Clone, Debug)]
pub enum Ending {
    /// By itself, or by a signal that the parent did not send.
    Exited(ExitStatus),
    /// The parent stopped it.
    Stopped(Cause),
}

/// What a child's test harness reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Heard {
    /// That the test passed.
    Passed,
    /// That it failed.
    Failed,
    /// Nothing, though it should have.
    Nothing,
    /// It has no harness that is understood, so the exit status speaks for it.
    NoHarness,
}

/// The verdict on a child that ran one test, and has ended.
pub fn judge(told: &Told, ending: &Ending, heard: Heard) -> Report {
    let attribute = told.attribute.clone().unwrap_or_default();
    let has_finished = attribute.report.is_some();
    let known = attribute.report.unwrap_or_else(|| Report {
        counted: told.counted,
        ..Report::default()
    });
    let status = match ending {
        Ending::Exited(status) => *status,
        Ending::Stopped(cause) => {
            return Report {
                verdict: Verdict::Failed(cause.clone()),
                is_about_memory: true,
                ..known
            };
        }
    };
    if !has_finished && let Some((null, message)) = told.cause_of_death(status) {
        let needs_bytes = attribute.needs_bytes.max(told.needs_bytes);
        return Report::refused(null, message, Fate::Aborted { needs_bytes });
    }
    let ended = |moment| Cause::Ended {
        moment,
        status: status.to_string(),
    };
    let cause = match (heard, status.success()) {
        _ if known.verdict.outcome() == Outcome::Failed => return known,
        (Heard::Failed, _) => Cause::Reported("its harness reported a failure".into()),
        (Heard::Nothing, _) if !has_finished => ended(Moment::Running),
        (_, true) => return known,
        (Heard::NoHarness, false) if status.code().is_some() => Cause::Reported(status.to_string()),
        (Heard::NoHarness, false) => ended(Moment::Unknown),
        (_, false) => ended(Moment::Exiting),
    };
    Report {
        verdict: Verdict::Failed(cause),
        ..known
    }
}

impl Told {
    /// The null that the process aborted over, if that is how it came to end with `status`.
    pub fn cause_of_death(&self, status: ExitStatus) -> Option<&(Null, String)> {
        if SEES_GIVING_UP {
            self.fatal_null.as_ref().filter(|_| !status.success())
        } else {
            self.latest_null.as_ref().filter(|_| is_abort(status))
        }
    }
}

#[cfg(unix)]
fn is_abort(status: ExitStatus) -> bool {
    const SIGABRT: i32 = 6;
    std::os::unix::process::ExitStatusExt::signal(&status) == Some(SIGABRT)
}

#[cfg(not(unix))]
fn is_abort(status: ExitStatus) -> bool {
    const FAST_FAIL: u32 = 0xC000_0409;
    status.code() == Some(FAST_FAIL.cast_signed())
}
