//! Merges records into one row for each test. Memory grows with the tests, not with the records.

use std::cmp::Reverse;
use std::fmt;
use std::rc::Rc;

use foldhash::fast::RandomState;
use hostalloc::__private::records::Outcome;
use hostalloc::__private::records::format::{Event, Record};
use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};

const MIB: u64 = 1 << 20;
const MIB_PER_GIB: u64 = 1 << 10;
/// What a suggested `needs` adds to the measured peak, before rounding up.
const NEEDS_MARGIN_PERCENT: u64 = 10;
/// Suggestions are rounded up to one of this many steps from one power of two to the next.
const NEEDS_STEPS: u64 = 8;

/// An executable, which all of its tests share.
#[derive(Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Binary {
    pub package: String,
    pub name: String,
}

#[derive(Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    /// Empty for a process as a whole.
    pub test: Box<str>,
    pub binary: Rc<Binary>,
}

/// The package and binary, in nextest's manner.
impl fmt::Display for Binary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { package, name } = self;
        if package.is_empty() || package.replace('-', "_") == name.replace('-', "_") {
            return f.write_str(name);
        }
        write!(f, "{package}::{name}")
    }
}

/// From best to worst. A test that ran several times shows its worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    #[default]
    Unknown,
    Passed,
    Skipped,
    Failed,
    Unfinished,
}

impl Verdict {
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

/// All runs of one test. Each figure is the highest seen.
#[derive(Debug, Default)]
pub struct Runs {
    starts: u32,
    ends: u32,
    worst_end: Verdict,
    /// Whether any run got as far as having figures.
    measured: bool,
    peak_bytes: u64,
    pub reason: Option<Box<str>>,
    pub peak_heap_bytes: u64,
    pub peak_pinned_bytes: u64,
    pub allocations: u64,
    pub leaked_bytes: u64,
    pub waited_ms: u64,
    /// Zero where the test had no process of its own.
    pub resident_bytes: u64,
}

impl Runs {
    pub fn count(&self) -> u32 {
        self.starts.max(self.ends)
    }

    pub fn verdict(&self) -> Verdict {
        match self.starts > self.ends {
            true => Verdict::Unfinished,
            false => self.worst_end,
        }
    }

    /// Heap and pinned bytes together, if the test ever ran to an end.
    pub fn peak_bytes(&self) -> Option<u64> {
        self.measured.then_some(self.peak_bytes)
    }

    /// A value for `needs`, as the attribute spells it. The resident size counts as well, since it
    /// includes what C libraries allocate.
    pub fn suggested_needs(&self) -> Option<String> {
        let used = self.peak_bytes()?.max(self.resident_bytes);
        let with_margin = used.saturating_add(used / 100 * NEEDS_MARGIN_PERCENT);
        let mib = with_margin.div_ceil(MIB).max(1);
        let step = (2_u64.pow(mib.ilog2()) / NEEDS_STEPS).max(1);
        Some(match mib.next_multiple_of(step) {
            mib @ MIB_PER_GIB.. => format!("{}GiB", mib as f64 / MIB_PER_GIB as f64),
            mib => format!("{mib}MiB"),
        })
    }

    fn add(&mut self, record: &Record<'_>) {
        if record.event == Event::Start {
            self.starts = self.starts.saturating_add(1);
            return;
        }
        self.ends = self.ends.saturating_add(1);
        let verdict = match record.outcome.unwrap_or_default() {
            Outcome::Passed => Verdict::Passed,
            Outcome::Failed => Verdict::Failed,
            Outcome::Skipped => Verdict::Skipped,
            Outcome::Unknown => Verdict::Unknown,
        };
        // Comparing reasons too makes the result the same in whatever order files are read.
        if (verdict, record.reason.as_deref()) > (self.worst_end, self.reason.as_deref()) {
            self.worst_end = verdict;
            self.reason = record.reason.as_deref().map(Into::into);
        }
        let raise =
            |highest: &mut u64, seen: Option<u64>| *highest = seen.unwrap_or(0).max(*highest);
        raise(&mut self.waited_ms, record.waited_ms);
        let (heap, pinned) = (record.peak_heap_bytes, record.peak_pinned_bytes);
        let together = heap.unwrap_or(0).saturating_add(pinned.unwrap_or(0));
        // A test that crashed, or never got its turn, has only zeros to report.
        if verdict == Verdict::Skipped || (verdict == Verdict::Failed && together == 0) {
            return;
        }
        self.measured |= heap.or(pinned).is_some();
        raise(&mut self.peak_bytes, Some(together));
        raise(&mut self.peak_heap_bytes, heap);
        raise(&mut self.peak_pinned_bytes, pinned);
        raise(&mut self.allocations, record.allocations);
        raise(&mut self.leaked_bytes, record.leaked_bytes);
        raise(&mut self.resident_bytes, record.resident_bytes);
    }
}

pub type Row = (Key, Runs);

#[derive(Default)]
pub struct Merger {
    binaries: IndexSet<Rc<Binary>, RandomState>,
    rows: IndexMap<Key, Runs, RandomState>,
}

impl Merger {
    pub fn add(&mut self, record: Record<'_>) {
        let binary = Binary {
            package: record.package.to_string(),
            name: record.binary.to_string(),
        };
        let binary = self.binaries.get(&binary).cloned().unwrap_or_else(|| {
            let binary = Rc::new(binary);
            self.binaries.insert(Rc::clone(&binary));
            binary
        });
        let test = record.test.as_ref().into();
        self.rows
            .entry(Key { test, binary })
            .or_default()
            .add(&record);
    }

    pub fn rank(self, unreadable: usize) -> Ranking {
        let mut tests: Vec<Row> = self.rows.into_iter().collect();
        tests.sort_unstable_by(|(a_key, a), (b_key, b)| {
            (Reverse(a.peak_bytes()), a_key).cmp(&(Reverse(b.peak_bytes()), b_key))
        });
        let processes = tests
            .extract_if(.., |(key, _)| key.test.is_empty())
            .collect();
        Ranking {
            tests,
            processes,
            unreadable,
        }
    }
}

/// Rows with the hungriest first, and those without figures last.
pub struct Ranking {
    pub tests: Vec<Row>,
    pub processes: Vec<Row>,
    /// Lines and files that could not be read.
    pub unreadable: usize,
}

impl Ranking {
    pub fn is_empty(&self) -> bool {
        self.tests.is_empty() && self.processes.is_empty()
    }

    pub fn tests_with(&self, verdict: Verdict) -> impl Iterator<Item = &Row> + Clone {
        let tests = self.tests.iter();
        tests.filter(move |(_, runs)| runs.verdict() == verdict)
    }
}
