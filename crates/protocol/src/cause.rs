//! Why a test failed or was skipped. A cause stays data until something shows it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Bytes;

/// A number of bytes that may not be passed, and who said so.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limit {
    /// The most that is allowed.
    pub bytes: usize,
    /// The option, variable or line of a file that set it.
    pub source: String,
}

/// The bound that the runner stopped a process for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Breach {
    /// One test's limit.
    Limit(Limit),
    /// What all tests may hold together.
    Budget(Limit),
    /// The machine or its container was about to run out.
    Free {
        /// What was left.
        bytes: usize,
        /// Reads after "1.9 GiB free ".
        place: String,
    },
    /// The same, through memory that no process shows.
    Unseen {
        /// How much of that went while the test ran.
        gone: usize,
        /// The [`Breach::Free`] that it led to.
        shortage: Box<Breach>,
    },
}

/// When a process ended, if that was not as it should have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Moment {
    /// Before it began the test.
    Starting,
    /// Its harness had not reported the test's end.
    Running,
    /// It has no harness that says where it was.
    Unknown,
    /// After the test.
    Exiting,
}

/// Why a test did not pass. `Display` completes "FAILED name: ".
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// The test or its harness has already printed why. This is for the record.
    Reported(String),
    /// It broke the contract in its attribute.
    Contract(String),
    /// Its share of the budget can never be had, or did not come in time.
    Denied(String),
    /// The allocator refused a request.
    Refused {
        /// The refusal's own words.
        message: String,
        /// No machine could have met it.
        is_wrong_length: bool,
        /// The `needs` that would have made it a skip.
        undeclared_bytes: Option<usize>,
    },
    /// It held too much.
    Held {
        /// What it held.
        bytes: usize,
        /// The bound that it broke.
        breach: Breach,
        /// Whether it broke that only together with other tests.
        with_others: bool,
    },
    /// It broke a bound, but the kernel refused the signal that was to stop it.
    NotStopped {
        /// What it was to be stopped for.
        cause: Box<Cause>,
        /// The system's reason.
        error: String,
    },
    /// The kernel killed one of its processes for lack of memory.
    Killed {
        /// The process's name.
        name: String,
        /// Its id.
        pid: u32,
        /// What it held when it was last seen.
        bytes: usize,
        /// Reads after "ran out ".
        place: String,
    },
    /// Its process crashed or exited.
    Ended {
        /// How far it had come.
        moment: Moment,
        /// The exit status, as the system words it.
        status: String,
    },
    /// Its process could not be started.
    CannotStart {
        /// What was to be started.
        program: String,
        /// The system's reason.
        error: String,
    },
    /// This ended a process that several tests shared, and none of them repeats it alone.
    Unrepeated {
        /// What happened to the process.
        cause: Box<Cause>,
        /// The tests that were running.
        running: Vec<String>,
    },
    /// A source file changed after the binary was built, so no further process was started.
    StaleBinary {
        /// The file.
        source: String,
    },
    /// A new process was asked to run it, and ended without doing so.
    Vanished,
    /// Its process was stopped for this before it began.
    NotBegun(Box<Cause>),
    /// It would have been skipped for this.
    SkipForbidden(Box<Cause>),
    /// A skip for this ended a binary that counts as one test.
    SkipEndedBinary(Box<Cause>),
    /// It would have been run again after this.
    NotRunAgain(Box<Cause>),
}

impl Cause {
    /// Whether no one has printed it yet.
    pub fn is_news(&self) -> bool {
        !matches!(self, Self::Reported(_))
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reported(text) | Self::Contract(text) | Self::Denied(text) => f.write_str(text),
            Self::Refused {
                message,
                is_wrong_length: true,
                ..
            } => write!(
                f,
                "{message}; no machine has that much, so the length is wrong"
            ),
            Self::Refused {
                message,
                undeclared_bytes: Some(bytes),
                ..
            } => write!(
                f,
                "{message}\n  If the test is meant to take that much, declare needs = \"{}MiB\" or \
                 return the Refusal, and it is skipped where it does not fit.",
                bytes.div_ceil(1 << 20)
            ),
            Self::Refused { message, .. } => f.write_str(message),
            Self::Held {
                bytes,
                breach,
                with_others,
            } => {
                write!(f, "held {}, ", Bytes(*bytes))?;
                if *with_others && !matches!(breach, Breach::Unseen { .. }) {
                    f.write_str("and with the tests beside it ")?;
                }
                write_breach(f, breach, *bytes)
            }
            Self::NotStopped { cause, error } => {
                write!(f, "{cause}; it could not be stopped: {error}")
            }
            Self::Killed {
                name,
                pid,
                bytes,
                place,
            } => write!(
                f,
                "memory ran out {place}, and the kernel killed {name} (pid {pid}), which held at least {}",
                Bytes(*bytes)
            ),
            Self::Ended { moment, status } => {
                let what = match moment {
                    Moment::Starting => "ended before the test began",
                    Moment::Running => "ended before the test did",
                    Moment::Unknown => "crashed",
                    Moment::Exiting => "failed while exiting",
                };
                write!(f, "its process {what} ({status})")
            }
            Self::CannotStart { program, error } => write!(f, "cannot start {program}: {error}"),
            Self::Unrepeated { cause, running } => {
                match &**cause {
                    Self::Ended { status, .. } => write!(f, "its process ended early ({status})")?,
                    other => write!(f, "{other}")?,
                }
                match &running[..] {
                    [] => f.write_str(", while no test was running"),
                    [one] => write!(f, ", while {one} was running, which does not do that alone"),
                    several => write!(
                        f,
                        ", while these were running, none of which does that alone: {}",
                        several.join(", ")
                    ),
                }
            }
            Self::StaleBinary { source } => write!(
                f,
                "not run, because {source} has changed since the tests began, and a new process \
                 of the old binary could damage it; run the tests again"
            ),
            Self::Vanished => f.write_str(
                "not run, because a new process of its program had no test of that name",
            ),
            Self::SkipForbidden(cause) => {
                write!(f, "skipped, and HOSTALLOC_ON_SKIP is `fail`: {cause}")
            }
            Self::SkipEndedBinary(cause) => {
                write!(
                    f,
                    "{cause}; that ended the binary, with any tests still to run"
                )
            }
            Self::NotBegun(cause) => write!(f, "{cause}; that was before this test began"),
            Self::NotRunAgain(cause) => write!(f, "{cause}; not run again (--no-rerun)"),
        }
    }
}

fn write_breach(f: &mut fmt::Formatter<'_>, breach: &Breach, held: usize) -> fmt::Result {
    let (noun, limit) = match breach {
        Breach::Limit(limit) => ("its limit", limit),
        Breach::Budget(budget) => ("the budget", budget),
        Breach::Free { bytes, place } => {
            return write!(f, "leaving only {} free {place}", Bytes(*bytes));
        }
        Breach::Unseen { gone, shortage } => {
            write!(
                f,
                "and as it ran {} more went that no process shows, as socket buffers do, ",
                Bytes(*gone)
            )?;
            return write_breach(f, shortage, held);
        }
    };
    let size = Bytes(limit.bytes).to_string();
    if size == Bytes(held).to_string() {
        f.write_str("just ")?;
    }
    write!(f, "over {noun} of {size} ({})", limit.source)
}
