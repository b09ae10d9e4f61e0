//! Why a test did not get its share, in words.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use hostalloc_protocol::judge::{Report, Verdict};

use super::claim::Roster;
use crate::os::Bytes;
use crate::{Refusal, RefusalKind};

/// A share that can never be had, or that did not come in time. `Display` gives the reason.
#[derive(Debug)]
pub struct Denied {
    bytes: usize,
    waited: Duration,
    cause: Box<Cause>,
}

#[derive(Debug)]
pub(super) enum Cause {
    OverProcessLimit(usize),
    OverSharedLimit(usize),
    OverMachine(Refusal),
    Refused(Refusal),
    TimedOut(Obstacle, Roster),
    FileStuck(PathBuf),
}

/// What keeps a test waiting.
#[derive(Clone, Copy, Debug)]
pub(super) enum Obstacle {
    SharedLimit(usize),
    ProcessLimit(usize),
    FreeMemory,
}

impl Denied {
    pub(super) fn new(bytes: usize, waited: Duration, cause: Cause) -> Self {
        let cause = Box::new(cause);
        Self {
            bytes,
            waited,
            cause,
        }
    }

    /// True if no amount of waiting would help, false if the wait ran out.
    pub fn is_skip(&self) -> bool {
        !matches!(*self.cause, Cause::TimedOut(..) | Cause::FileStuck(_))
    }

    /// True if it would fit the machine, but too little of that is free just now.
    pub fn lacked_headroom(&self) -> bool {
        matches!(&*self.cause, Cause::Refused(refusal) if refusal.kind() == RefusalKind::Headroom)
    }

    /// On the test that asked.
    pub fn report(&self) -> Report {
        let cause = hostalloc_protocol::Cause::Denied(self.to_string());
        Report {
            verdict: match self.is_skip() {
                true => Verdict::Skipped(cause),
                false => Verdict::Failed(cause),
            },
            wanted_bytes: self.is_skip().then_some(self.bytes),
            might_fit_alone: matches!(*self.cause, Cause::Refused(_)),
            lacked_headroom: self.lacked_headroom(),
            ..Report::default()
        }
    }

    /// How long the test stood in the queue.
    pub fn waited(&self) -> Duration {
        self.waited
    }
}

impl fmt::Display for Denied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (needs, waited) = (Bytes(self.bytes), self.waited);
        match &*self.cause {
            Cause::OverProcessLimit(limit) => {
                let limit = Bytes(*limit);
                write!(
                    f,
                    "needs {needs}, over the limit of {limit} ({})",
                    limit_variable()
                )
            }
            Cause::OverSharedLimit(limit) => {
                let (limit, source) = (Bytes(*limit), super::limit_source());
                write!(
                    f,
                    "needs {needs}, over the shared limit of {limit} ({source})"
                )
            }
            Cause::OverMachine(refusal) | Cause::Refused(refusal) => {
                write!(f, "needs {needs}: {refusal}")
            }
            Cause::TimedOut(obstacle, others) => write!(
                f,
                "gave up after {waited:.1?} (HOSTALLOC_WAIT) of waiting for {needs} {obstacle}: \
                 {others:.20}"
            ),
            Cause::FileStuck(folder) => write!(
                f,
                "gave up after {waited:.1?} (HOSTALLOC_WAIT) of waiting for {needs}: another \
                 process, perhaps a stopped one, is stuck in the lock file in {folder:?}"
            ),
        }
    }
}

impl std::error::Error for Denied {}

/// `HOSTALLOC_LIMIT`, or the alias that stood in for it.
fn limit_variable() -> &'static str {
    crate::settings::get()
        .source("HOSTALLOC_LIMIT")
        .unwrap_or_default()
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::SharedLimit(limit) => {
                write!(
                    f,
                    "of the shared {} ({})",
                    Bytes(limit),
                    super::limit_source()
                )
            }
            Self::ProcessLimit(limit) => {
                write!(
                    f,
                    "of this process's {} ({})",
                    Bytes(limit),
                    limit_variable()
                )
            }
            Self::FreeMemory => f.write_str("of free memory"),
        }
    }
}
