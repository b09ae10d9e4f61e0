//! From facts to a verdict. A bug never passes as a skip, and nothing here reads a test's output.

use std::process::ExitStatus;

use serde::{Deserialize, Serialize};

use super::Told;
use crate::allocator::channel::{self, Bound, Counted, Null};
use crate::settings::{self, OnSkip};
use hostalloc_protocol::record::Outcome;

/// No machine has this much, so a larger request is a wrong length and no shortage.
const MOST_PLAUSIBLE_BYTES: u64 = 32 << 40;

/// How a test ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    /// It ran, and kept its contract.
    #[default]
    Passed,
    /// The memory for it cannot be had, for this reason.
    Skipped(String),
    /// It failed as any test does, and has printed why. This is for the record.
    Failed(String),
    /// It broke its contract or crashed, for this reason, which no one has printed yet.
    Broke(String),
}

impl Verdict {
    /// With `HOSTALLOC_ON_SKIP` applied.
    #[must_use]
    pub fn heeding_on_skip(self) -> Self {
        match self {
            Self::Skipped(reason) if settings::get().on_skip == OnSkip::Fail => Self::Broke(
                format!("skipped, and HOSTALLOC_ON_SKIP is `fail`: {reason}"),
            ),
            other => other,
        }
    }

    /// As a record has it.
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Passed => Outcome::Passed,
            Self::Skipped(_) => Outcome::Skipped,
            Self::Failed(_) | Self::Broke(_) => Outcome::Failed,
        }
    }

    /// Why it did not pass.
    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Passed => None,
            Self::Skipped(reason) | Self::Failed(reason) | Self::Broke(reason) => Some(reason),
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
    /// Whether it ended for lack of free memory that it might have had on an idle machine.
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

/// How a child's process ended.
#[derive(Clone, Debug)]
pub enum Ending {
    /// By itself, or by a signal that the parent did not send.
    Exited(ExitStatus),
    /// The parent stopped it, for this reason.
    Stopped(String),
}

/// What a child's test harness reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harness {
    /// That the test passed.
    Passed,
    /// That it failed.
    Failed,
    /// Nothing, though it should have.
    Silent,
    /// It has none that is understood, so the exit status speaks for it.
    Absent,
}

/// The verdict on a child that has ended.
pub fn judge(told: &Told, ending: &Ending, harness: Harness) -> Report {
    let attribute = told.attribute.clone().unwrap_or_default();
    let has_finished = attribute.report.is_some();
    let known = attribute.report.unwrap_or_else(|| Report {
        counted: told.counted,
        ..Report::default()
    });
    let status = match ending {
        Ending::Exited(status) => *status,
        Ending::Stopped(reason) => {
            return Report {
                verdict: Verdict::Broke(reason.clone()),
                is_about_memory: true,
                ..known
            };
        }
    };
    if !has_finished && let Some((null, message)) = cause_of_death(told, status) {
        let needs_bytes = attribute.needs_bytes.max(told.needs_bytes);
        return refused(null, message, Fate::Aborted { needs_bytes });
    }
    let broke = |what: &str| Verdict::Broke(format!("its process {what} ({status})"));
    let verdict = match (harness, status.success()) {
        _ if known.verdict.outcome() == Outcome::Failed => return known,
        (Harness::Failed, _) => Verdict::Failed("its harness reported a failure".into()),
        (Harness::Silent, _) if !has_finished => broke("ended before the test did"),
        (_, true) => return known,
        (Harness::Absent, false) if status.code().is_some() => Verdict::Failed(status.to_string()),
        (Harness::Absent, false) => broke("crashed"),
        (_, false) => broke("failed while exiting"),
    };
    Report { verdict, ..known }
}

fn cause_of_death(told: &Told, status: ExitStatus) -> Option<&(Null, String)> {
    if channel::SEES_GIVING_UP {
        told.fatal_null.as_ref().filter(|_| !status.success())
    } else {
        told.latest_null.as_ref().filter(|_| is_abort(status))
    }
}

#[cfg(unix)]
fn is_abort(status: ExitStatus) -> bool {
    std::os::unix::process::ExitStatusExt::signal(&status) == Some(libc::SIGABRT)
}

#[cfg(not(unix))]
fn is_abort(status: ExitStatus) -> bool {
    const FAST_FAIL: u32 = 0xC000_0409;
    status.code() == Some(FAST_FAIL.cast_signed())
}

/// How a refusal ended a test.
#[derive(Clone, Copy)]
pub(super) enum Fate {
    /// The test returned it as its error.
    Returned,
    /// std aborted over it.
    Aborted { needs_bytes: Option<usize> },
}

/// Skips the test if the machine is too small for it, and fails it if it ran away.
pub(super) fn refused(null: &Null, message: &str, fate: Fate) -> Report {
    let (request, counted) = (null.request_bytes, null.counted);
    let wanted = counted.bytes.saturating_add(request);
    let is_too_large = null.most_possible_bytes.is_some_and(|most| request > most);
    let is_wrong_length = request as u64 > MOST_PLAUSIBLE_BYTES;
    let is_skip = null.bound != Bound::Other
        && match fate {
            Fate::Aborted { needs_bytes } if needs_bytes >= Some(wanted) => true,
            _ if is_wrong_length => false,
            Fate::Returned => true,
            // A collection that doubles without end also asks, at last, for more than could fit.
            Fate::Aborted { .. } => is_too_large && request / 2 > counted.peak,
        };
    let verdict = match (is_skip, is_wrong_length) {
        (true, _) => Verdict::Skipped(message.into()),
        (false, false) => Verdict::Broke(message.into()),
        (false, true) => Verdict::Broke(format!(
            "{message}; no machine has that much, so the length is wrong"
        )),
    };
    Report {
        verdict,
        counted: Some(counted),
        wanted_bytes: Some(wanted),
        lacked_headroom: null.bound == Bound::Headroom && !is_too_large && !is_wrong_length,
        is_about_memory: true,
        ..Report::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOST: usize = 1000;

    fn report(bound: Bound, held: usize, request_bytes: usize, fate: Fate) -> Report {
        let null = Null {
            bound,
            request_bytes,
            most_possible_bytes: Some(MOST),
            counted: Counted {
                bytes: held,
                peak: held,
                ..Counted::default()
            },
        };
        refused(&null, "refused", fate)
    }

    #[test]
    fn only_a_machine_that_is_too_small_makes_a_skip() {
        let aborted = |needs_bytes| Fate::Aborted { needs_bytes };
        let most_plausible = MOST_PLAUSIBLE_BYTES as usize;
        let cases = [
            (Bound::Headroom, 0, MOST + 1, aborted(None), true),
            (Bound::Headroom, 0, MOST, aborted(None), false),
            (Bound::Other, 0, MOST + 1, aborted(Some(usize::MAX)), false),
            (Bound::ProcessLimit, 600, 1200, aborted(None), false),
            (Bound::Headroom, 100, 200, aborted(Some(300)), true),
            (Bound::Headroom, 100, 201, aborted(Some(300)), false),
            (Bound::Headroom, 100, 1, Fate::Returned, true),
            (Bound::Headroom, 0, most_plausible, Fate::Returned, true),
            (
                Bound::Headroom,
                0,
                most_plausible + 1,
                Fate::Returned,
                false,
            ),
            (Bound::Headroom, 0, most_plausible + 1, aborted(None), false),
            (
                Bound::Headroom,
                0,
                most_plausible + 1,
                aborted(Some(usize::MAX)),
                true,
            ),
        ];
        for (row, (bound, held, request, fate, is_skip)) in cases.into_iter().enumerate() {
            let outcome = report(bound, held, request, fate).verdict.outcome();
            assert_eq!(outcome == Outcome::Skipped, is_skip, "row {row}");
        }
    }

    #[test]
    fn a_collision_is_a_lack_of_headroom_that_an_idle_machine_might_not_have() {
        let collided = |bound, request| report(bound, 0, request, Fate::Returned).lacked_headroom;
        assert!(collided(Bound::Headroom, MOST));
        assert!(!collided(Bound::Headroom, MOST + 1) && !collided(Bound::ProcessLimit, MOST));
    }
}
