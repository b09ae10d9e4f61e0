//! One line of a records file, as tests write it and `hostalloc report` reads it.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::line::Line;

/// Longer text is cut, which keeps every record far below the reader's limit on a line.
const MAX_TEXT_CHARS: usize = 4096;

/// Raised only when an older reader would misread a record. New fields keep the version.
pub const VERSION: u32 = 1;

/// Bytes by the milliseconds since the test began.
pub type Series = Vec<(u64, u64)>;

/// Which end of a run a record marks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Event {
    /// Written before the test runs, so that it survives the test's death.
    #[default]
    Start,
    /// Carries the outcome and the figures.
    End,
}

/// How a test ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// It ran and kept its contract.
    Passed,
    /// It panicked, crashed or broke its contract.
    Failed,
    /// Its memory could not be had.
    Skipped,
    /// Only the test runner knows.
    #[default]
    #[serde(other)]
    Unknown,
}

/// A start or end record.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record<'a> {
    /// See [`VERSION`].
    pub version: u32,
    /// Start or end.
    pub event: Event,
    /// The Cargo package, or empty.
    #[serde(borrow)]
    pub package: Cow<'a, str>,
    /// The executable's name, without Cargo's hash.
    #[serde(borrow)]
    pub binary: Cow<'a, str>,
    /// The test, or empty for the process as a whole.
    #[serde(borrow)]
    pub test: Cow<'a, str>,
    /// Always present in an end record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    /// Why it failed or was skipped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Cow<'a, str>>,
    /// The most heap and reserved bytes at one time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_heap_bytes: Option<u64>,
    /// The most pinned bytes at one time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_pinned_bytes: Option<u64>,
    /// How many blocks it allocated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocations: Option<u64>,
    /// What it left allocated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leaked_bytes: Option<u64>,
    /// Its time in the shared budget's queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waited_ms: Option<u64>,
    /// The peak resident size, where the test had a process to itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resident_bytes: Option<u64>,
    /// What ran it: `plain`, `nextest`, `hostalloc test`, `hostalloc nextest` or `hostalloc run`.
    /// Release 0.1.0 gave none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runner: Option<Cow<'a, str>>,
    /// Cargo's profile, as its folder is named: `debug`, `release`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<Cow<'a, str>>,
    /// The same for all tests of one run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<Cow<'a, str>>,
    /// When it began, in Unix time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_ms: Option<u64>,
    /// How long it ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_ms: Option<u64>,
    /// The most that its process tree held, where the runner watched it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_bytes: Option<u64>,
    /// The most that it had at once, with the threads and processes that it started, as the runner
    /// sampled it. That takes in the heap, so it is never added to `peak_heap_bytes`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sampled_bytes: Option<u64>,
    /// What it left behind in its process, as the runner sampled it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept_bytes: Option<u64>,
    /// What held that, the largest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kept_stacks: Vec<Line>,
    /// Why it has no peak of its own, and how to get one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unmeasured: Option<Cow<'a, str>>,
    /// Whether other tests ran in its process, before it or beside it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shared_process: bool,
    /// Tells apart two binaries of one name in a package: `bin`, `test`, `bench` or `example`. The
    /// library, and a binary whose name is its own, have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<Cow<'a, str>>,
    /// Which try it was, from 2 on. Within one `run`, a later try takes the place of the earlier.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u32>,
    /// Whether a signal from outside ended it, so that its figures are lower bounds.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub killed: bool,
    /// Whether it ended over a refusal that it might not have met with the memory to itself.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub might_fit_alone: bool,
    /// Its counted bytes plus the request whose refusal ended it, or the `needs` that it was denied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wanted_bytes: Option<u64>,
    /// Its limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit_bytes: Option<u64>,
    /// What it declared that it needs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub needs_bytes: Option<u64>,
    /// The most that all tests of the run might hold together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget_bytes: Option<u64>,
    /// Whether the runner stopped it, so that its figures are less than it would have taken.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stopped: bool,
    /// Whether it was run again alone, after a collision.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rerun: bool,
    /// Whether the counted figures may leave out threads that worked for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub threads_missing: bool,
    /// What held the heap at its peak, the largest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stacks: Vec<Line>,
    /// The request whose refusal ended it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused: Option<Line>,
    /// Its heap bytes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub heap_over_time: Series,
    /// What its process tree held.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held_over_time: Series,
}

/// As much of `text` as a record takes.
pub fn shortened(text: &str) -> Cow<'_, str> {
    match text.char_indices().nth(MAX_TEXT_CHARS) {
        Some((cut, _)) => format!("{}...", &text[..cut]).into(),
        None => text.into(),
    }
}
