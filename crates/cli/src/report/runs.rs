//! All runs of one test, merged. The result is the same in whatever order they are read.

use std::cmp::Reverse;
use std::rc::Rc;

use hostalloc::__private::parse_size;
use hostalloc_protocol::line::{self, Frame};
use hostalloc_protocol::record::{Event, Outcome, Record, Series};
use serde::{Deserialize, Serialize};

use super::interner::Interner;
use super::lines::{self, InternedStack, LineTotal};
use super::peak::{self, Source};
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

/// The values that many tests have in common.
#[derive(Default)]
pub struct Interners {
    setups: Interner<Setup>,
    frames: Interner<Frame>,
    reasons: Interner<String>,
}

/// What explains the figures of one run.
#[derive(Debug)]
pub struct Explanation {
    /// The largest first.
    pub stacks: Vec<InternedStack>,
    /// What held the memory that it left behind.
    pub kept_stacks: Vec<InternedStack>,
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
    /// What the sampler saw it have at once, the heap included.
    pub sampled_bytes: Option<u64>,
    /// What the sampler saw it leave behind.
    pub kept_bytes: u64,
    /// Why the runner has no peak for it.
    pub unmeasured: Option<Rc<String>>,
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
    killed: bool,
    /// Whether other tests ran in its process, in any attempt.
    pub shared_process: bool,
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

    /// It was refused, stopped or killed, so its figures are lower bounds.
    pub fn is_cut_short(&self) -> bool {
        self.stopped || self.killed || self.wanted_bytes.is_some()
    }

    /// `None` if no run had figures. Counted bytes include a refused request.
    fn peak(&self) -> Option<(u64, Source)> {
        let counted = (self.counted_bytes).and(self.counted_bytes.max(self.wanted_bytes));
        peak::choose(counted, self.sampled_bytes, self.held_bytes)
    }

    pub fn peak_bytes(&self) -> Option<u64> {
        self.peak().map(|(bytes, _)| bytes)
    }

    pub fn peak_is(&self, wanted: Source) -> bool {
        self.peak().is_some_and(|(_, source)| source == wanted)
    }

    /// What it is ranked by, so that a test whose memory lies outside the heap does not come last.
    pub fn hunger_bytes(&self) -> Option<u64> {
        self.peak_bytes().max(self.held_bytes)
    }

    /// The most that it really had, without a refused request.
    pub fn taken_bytes(&self) -> u64 {
        let sampled = self.sampled_bytes.filter(|_| self.peak_is(Source::Sampled));
        (self.counted_bytes.max(sampled).max(self.held_bytes)).unwrap_or(0)
    }

    /// The most that it asked the allocator for, also in runs that were skipped for it.
    pub fn demand_bytes(&self) -> Option<u64> {
        (self.counted_bytes.max(self.wanted_bytes)).max(self.hinted_bytes)
    }

    pub fn stacks(&self) -> &[InternedStack] {
        (self.explanation.as_ref()).map_or(&[], |explanation| &explanation.stacks)
    }

    pub fn kept_stacks(&self) -> &[InternedStack] {
        (self.explanation.as_ref()).map_or(&[], |explanation| &explanation.kept_stacks)
    }

    pub fn refused(&self) -> Option<&InternedStack> {
        self.explanation.as_ref()?.refused.as_ref()
    }

    /// The lines behind its peak, a refused request included, the largest first.
    pub fn lines(&self) -> Vec<LineTotal> {
        lines::of(self.stacks().iter().chain(self.refused()))
    }

    /// The lines whose memory it left behind, the largest first.
    pub fn kept_lines(&self) -> Vec<LineTotal> {
        lines::of(self.kept_stacks())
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

    /// What one record says.
    pub(super) fn of(record: Record<'_>, interners: &mut Interners) -> Self {
        let setup = interners.setups.intern(Setup {
            runner: record.runner.as_deref().map(Into::into),
            profile: record.profile.as_deref().map(Into::into),
            threads_missing: record.threads_missing,
        });
        if record.event == Event::Start {
            return Self {
                starts: 1,
                setup,
                ..Self::default()
            };
        }
        let outcome = match record.outcome.unwrap_or_default() {
            Outcome::Passed => RowOutcome::Passed,
            Outcome::Failed => RowOutcome::Failed,
            Outcome::Skipped => RowOutcome::Skipped,
            Outcome::Unknown => RowOutcome::Unknown,
        };
        let (heap, pinned) = (record.peak_heap_bytes, record.peak_pinned_bytes);
        let counted =
            (heap.or(pinned)).map(|_| heap.unwrap_or(0).saturating_add(pinned.unwrap_or(0)));
        // A `needs` that was denied is a claim, and says nothing of what the test would take.
        let is_claim = outcome == RowOutcome::Skipped || counted.unwrap_or(0) == 0;
        let wanted =
            (record.wanted_bytes).filter(|&bytes| !(is_claim && record.needs_bytes == Some(bytes)));
        let may_hint =
            setup.is_unknown() && matches!(outcome, RowOutcome::Skipped | RowOutcome::Failed);
        let request = (record.reason.as_deref().filter(|_| may_hint)).and_then(refused_request);
        let unmeasured = record.unmeasured.as_deref();
        let mut runs = Self {
            worst_end: outcome,
            reason: record.reason.as_deref().map(Into::into),
            unmeasured: unmeasured.map(|reason| interners.reasons.intern(reason.into())),
            waited_ms: record.waited_ms.unwrap_or(0),
            wanted_bytes: wanted,
            hinted_bytes: request.max(request.and(counted)),
            needs_bytes: record.needs_bytes,
            stopped: record.stopped,
            killed: record.killed,
            shared_process: record.shared_process,
            ends: 1,
            setup,
            ..Self::default()
        };

        // A test that crashed has only zeros to report, unless it was refused its first block.
        let crashed = outcome == RowOutcome::Failed && counted == Some(0) && wanted.is_none();
        let counted = counted.filter(|_| !crashed);
        let largest = counted.max(record.sampled_bytes).max(record.held_bytes);
        if outcome != RowOutcome::Skipped && largest.is_some() {
            runs.counted_bytes = counted;
            runs.sampled_bytes = record.sampled_bytes;
            runs.held_bytes = record.held_bytes;
            runs.resident_bytes = record.resident_bytes.filter(|&bytes| bytes > 0);
            runs.peak_heap_bytes = heap.unwrap_or(0);
            runs.peak_pinned_bytes = pinned.unwrap_or(0);
            runs.allocations = record.allocations.unwrap_or(0);
            runs.leaked_bytes = record.leaked_bytes.unwrap_or(0);
        }
        let kept_by_lines = record.kept_stacks.iter().map(|stack| stack.bytes);
        runs.kept_bytes =
            (record.kept_bytes).unwrap_or_else(|| kept_by_lines.fold(0, u64::saturating_add));
        let size = largest.max(wanted).unwrap_or(0);
        runs.hungriest = Some((size, record.started_ms.unwrap_or(0)));
        runs.explanation = explanation(record, &mut interners.frames);
        runs
    }

    /// Takes in other runs of the same test.
    pub(super) fn merge(&mut self, other: Self) {
        self.starts = self.starts.saturating_add(other.starts);
        self.ends = self.ends.saturating_add(other.ends);
        if (other.worst_end, &other.reason) > (self.worst_end, &self.reason) {
            (self.worst_end, self.reason) = (other.worst_end, other.reason);
        }
        if (other.hungriest, &other.setup) > (self.hungriest, &self.setup) {
            (self.hungriest, self.setup) = (other.hungriest, other.setup);
            self.explanation = other.explanation;
        }
        macro_rules! keep_highest {
            ($($field:ident)*) => {$(
                if other.$field.gt(&self.$field) {
                    self.$field = other.$field;
                }
            )*};
        }
        keep_highest!(
            counted_bytes sampled_bytes kept_bytes unmeasured peak_heap_bytes peak_pinned_bytes
            allocations leaked_bytes waited_ms resident_bytes held_bytes wanted_bytes hinted_bytes
            needs_bytes stopped killed shared_process
        );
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
        kept_stacks: record.kept_stacks.into_iter().map(&mut share).collect(),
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
    let has_stacks = !(explanation.stacks.is_empty() && explanation.kept_stacks.is_empty());
    (has_series || has_stacks || explanation.refused.is_some()).then(|| Box::new(explanation))
}

/// The first release stored the size of a refused request only in the reason.
fn refused_request(reason: &str) -> Option<u64> {
    let (size, _) = reason.strip_prefix("refused ")?.split_once(':')?;
    Some(parse_size(size.as_bytes())? as u64)
}
