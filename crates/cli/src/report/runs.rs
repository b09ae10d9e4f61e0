//! All runs of one test, merged. The result is the same in whatever order they are read.

use std::cmp::Reverse;
use std::rc::Rc;

use hostalloc::__private::parse_size;
use hostalloc_protocol::line::{self, Frame};
use hostalloc_protocol::record::Outcome;
use hostalloc_protocol::record::{Record, Series};
use serde::{Deserialize, Serialize};

use super::interner::Interner;
use super::lines::{self, InternedStack, LineTotal};
use super::words::shown;

const MIB: u64 = 1 << 20;
const MIB_PER_GIB: u64 = 1 << 10;
/// What a suggested `needs` adds to the measured peak, before rounding up.
const NEEDS_MARGIN_PERCENT: u64 = 10;
/// Suggestions are rounded up to one of this many steps from one power of two to the next.
const NEEDS_STEPS: u64 = 8;

/// From best to worst. A test that ran several times shows its worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RowOutcome {
    #[default]
    Unknown,
    Passed,
    Skipped,
    Failed,
    Unfinished,
}

impl RowOutcome {
    pub const ALL: [Self; 5] = [
        Self::Passed,
        Self::Failed,
        Self::Skipped,
        Self::Unfinished,
        Self::Unknown,
    ];

    pub fn word(self) -> &'static str {
        match self {
            Self::Unknown => "unknown",
            Self::Passed => "passed",
            Self::Skipped => "skipped",
            Self::Failed => "failed",
            Self::Unfinished => "unfinished",
        }
    }
}

/// How a test was run and measured. The first release's records say none of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Setup {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runner: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    /// The counted figures may leave out threads that worked for the test.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub threads_missing: bool,
}

impl Setup {
    /// Whether the figures are the first release's.
    pub fn is_unknown(&self) -> bool {
        *self == Self::default()
    }
}

/// What explains the peak of one run.
#[derive(Debug)]
pub struct Explanation {
    /// The largest first.
    pub stacks: Vec<InternedStack>,
    /// The request whose refusal ended it.
    pub refused: Option<InternedStack>,
    pub heap_over_time: Series,
    pub held_over_time: Series,
    pub duration_ms: Option<u64>,
    pub limit_bytes: Option<u64>,
}

/// Each figure is the highest seen.
#[derive(Debug, Default)]
pub struct Runs {
    starts: u32,
    ends: u32,
    worst_end: RowOutcome,
    pub reason: Option<Box<str>>,
    /// Heap and pinned bytes together. `None` without the allocator.
    pub counted_bytes: Option<u64>,
    pub peak_heap_bytes: u64,
    pub peak_pinned_bytes: u64,
    pub allocations: u64,
    pub leaked_bytes: u64,
    pub waited_ms: u64,
    pub resident_bytes: Option<u64>,
    /// What the runner saw its process tree hold.
    pub held_bytes: Option<u64>,
    /// What it would have had in use, had its last request not been refused.
    pub wanted_bytes: Option<u64>,
    /// The same as far as the first release's records tell. It changes none of their figures.
    hinted_bytes: Option<u64>,
    /// What it declared.
    pub needs_bytes: Option<u64>,
    pub stopped: bool,
    /// The size and start time of the run that `setup` and `explanation` are from.
    hungriest: Option<(u64, u64)>,
    pub setup: Rc<Setup>,
    pub explanation: Option<Box<Explanation>>,
}

impl Runs {
    pub fn count(&self) -> u32 {
        self.starts.max(self.ends)
    }

    pub fn outcome(&self) -> RowOutcome {
        match self.starts > self.ends {
            true => RowOutcome::Unfinished,
            false => self.worst_end,
        }
    }

    /// The first line of the reason, printable.
    pub fn short_reason(&self) -> String {
        let reason = self.reason.as_deref().unwrap_or_default();
        shown(reason.trim().lines().next().unwrap_or_default())
    }

    /// It was refused or stopped, so its figures are lower bounds.
    pub fn is_cut_short(&self) -> bool {
        self.stopped || self.wanted_bytes.is_some()
    }

    pub fn peak_is_held(&self) -> bool {
        self.counted_bytes.is_none() && self.held_bytes.is_some()
    }

    /// Counted bytes, a refused request included, or else held ones. `None` if no run had figures.
    pub fn peak_bytes(&self) -> Option<u64> {
        match self.counted_bytes {
            Some(_) => self.counted_bytes.max(self.wanted_bytes),
            None => self.held_bytes,
        }
    }

    /// What it is ranked by, so that a test whose memory lies outside the heap does not come last.
    pub fn hunger_bytes(&self) -> Option<u64> {
        self.peak_bytes().max(self.held_bytes)
    }

    /// The most that it asked the allocator for, also in runs that were skipped for it.
    pub fn demand_bytes(&self) -> Option<u64> {
        (self.counted_bytes.max(self.wanted_bytes)).max(self.hinted_bytes)
    }

    pub fn stacks(&self) -> &[InternedStack] {
        (self.explanation.as_ref()).map_or(&[], |explanation| &explanation.stacks)
    }

    pub fn refused(&self) -> Option<&InternedStack> {
        self.explanation.as_ref()?.refused.as_ref()
    }

    /// The lines behind its peak, a refused request included, the largest first.
    pub fn lines(&self) -> Vec<LineTotal> {
        lines::of(self.stacks().iter().chain(self.refused()))
    }

    /// A value for `needs`, as the attribute spells it. The kernel's figures count as well, since
    /// they include what C libraries allocate. No amount is enough for a runaway.
    pub fn suggested_needs(&self) -> Option<String> {
        let used = self.hunger_bytes().filter(|_| !self.is_cut_short())?;
        let used = used.max(self.held_bytes.or(self.resident_bytes).unwrap_or(0));
        let with_margin = used.saturating_add(used / 100 * NEEDS_MARGIN_PERCENT);
        let mib = with_margin.div_ceil(MIB).max(1);
        let step = (2_u64.pow(mib.ilog2()) / NEEDS_STEPS).max(1);
        Some(match mib.next_multiple_of(step) {
            mib @ MIB_PER_GIB.. => format!("{}GiB", mib as f64 / MIB_PER_GIB as f64),
            mib => format!("{mib}MiB"),
        })
    }

    pub(super) fn add_start(&mut self) {
        self.starts = self.starts.saturating_add(1);
    }

    pub(super) fn add_end(
        &mut self,
        record: Record<'_>,
        setup: Rc<Setup>,
        frames: &mut Interner<Frame>,
    ) {
        self.ends = self.ends.saturating_add(1);
        let outcome = match record.outcome.unwrap_or_default() {
            Outcome::Passed => RowOutcome::Passed,
            Outcome::Failed => RowOutcome::Failed,
            Outcome::Skipped => RowOutcome::Skipped,
            Outcome::Unknown => RowOutcome::Unknown,
        };
        if (outcome, record.reason.as_deref()) > (self.worst_end, self.reason.as_deref()) {
            self.worst_end = outcome;
            self.reason = record.reason.as_deref().map(Into::into);
        }
        let (heap, pinned) = (record.peak_heap_bytes, record.peak_pinned_bytes);
        let counted =
            (heap.or(pinned)).map(|_| heap.unwrap_or(0).saturating_add(pinned.unwrap_or(0)));
        let raise =
            |highest: &mut u64, seen: Option<u64>| *highest = seen.unwrap_or(0).max(*highest);
        raise(&mut self.waited_ms, record.waited_ms);
        self.stopped |= record.stopped;
        self.needs_bytes = self.needs_bytes.max(record.needs_bytes);
        // A `needs` that was denied is a claim, and says nothing of what the test would take.
        let is_claim = outcome == RowOutcome::Skipped || counted.unwrap_or(0) == 0;
        let wanted =
            (record.wanted_bytes).filter(|&bytes| !(is_claim && record.needs_bytes == Some(bytes)));
        self.wanted_bytes = self.wanted_bytes.max(wanted);
        if setup.is_unknown() && matches!(outcome, RowOutcome::Skipped | RowOutcome::Failed) {
            let request = record.reason.as_deref().and_then(refused_request);
            self.hinted_bytes = self.hinted_bytes.max(request.max(request.and(counted)));
        }

        // A test that crashed has only zeros to report, unless it was refused its first block.
        let crashed = outcome == RowOutcome::Failed && counted == Some(0) && wanted.is_none();
        let counted = counted.filter(|_| !crashed);
        if outcome != RowOutcome::Skipped && counted.or(record.held_bytes).is_some() {
            self.counted_bytes = self.counted_bytes.max(counted);
            self.held_bytes = self.held_bytes.max(record.held_bytes);
            self.resident_bytes =
                (self.resident_bytes).max(record.resident_bytes.filter(|&bytes| bytes > 0));
            raise(&mut self.peak_heap_bytes, heap);
            raise(&mut self.peak_pinned_bytes, pinned);
            raise(&mut self.allocations, record.allocations);
            raise(&mut self.leaked_bytes, record.leaked_bytes);
        }

        let size = counted.max(wanted).max(record.held_bytes);
        let run = Some((size.unwrap_or(0), record.started_ms.unwrap_or(0)));
        if (run, &setup) > (self.hungriest, &self.setup) {
            (self.hungriest, self.setup) = (run, setup);
            self.explanation = explanation(record, frames);
        }
    }
}

fn explanation(record: Record<'_>, frames: &mut Interner<Frame>) -> Option<Box<Explanation>> {
    let mut share = |stack: line::Line| InternedStack {
        bytes: stack.bytes,
        frames: stack
            .frames
            .into_iter()
            .map(|frame| frames.intern(frame))
            .collect(),
    };
    let mut explanation = Explanation {
        stacks: record.stacks.into_iter().map(&mut share).collect(),
        refused: record.refused.map(share),
        heap_over_time: record.heap_over_time,
        held_over_time: record.held_over_time,
        duration_ms: record.duration_ms,
        limit_bytes: record.limit_bytes,
    };
    explanation.stacks.sort_by_key(|stack| Reverse(stack.bytes));
    explanation.heap_over_time.sort_by_key(|&(ms, _)| ms);
    explanation.held_over_time.sort_by_key(|&(ms, _)| ms);
    let has_series =
        !(explanation.heap_over_time.is_empty() && explanation.held_over_time.is_empty());
    (has_series || !explanation.stacks.is_empty() || explanation.refused.is_some())
        .then(|| Box::new(explanation))
}

/// The first release stored the size of a refused request only in the reason.
fn refused_request(reason: &str) -> Option<u64> {
    let (size, _) = reason.strip_prefix("refused ")?.split_once(':')?;
    Some(parse_size(size.as_bytes())? as u64)
}
