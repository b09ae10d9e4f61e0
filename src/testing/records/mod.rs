//! Start and end records of tests and processes, in the folder that `HOSTALLOC_REPORT` names.

mod file;
pub(crate) mod folder;
mod process;
mod setup;

use std::time::{Duration, Instant, SystemTime};

use hostalloc_protocol::TestId;
use hostalloc_protocol::record::{Event, Outcome, Record, Series, shortened};

pub use process::start_process;
pub use setup::profile_of;

use crate::allocator::admission::internal;
use crate::allocator::sites::Peak;
use crate::allocator::stacks::Picture;
use crate::os::memory;
use crate::settings;

/// A smaller peak is recorded without its stacks, unless a refusal ended the test.
const LEAST_EXPLAINED_BYTES: usize = 256 << 10;

/// The name of a test in the running executable.
pub fn in_this_binary(package: &str, test: &str) -> TestId {
    internal(|| TestId {
        package: package.into(),
        binary: process::binary_name().into(),
        test: test.into(),
    })
}

/// What is known when a test ends.
#[derive(Clone, Debug, Default)]
pub struct End {
    /// How it ended.
    pub outcome: Outcome,
    /// Why it failed or was skipped.
    pub reason: Option<String>,
    /// The most heap and reserved bytes at one time, pinned buffers not included.
    pub peak_heap_bytes: usize,
    /// The most pinned bytes at one time.
    pub peak_pinned_bytes: usize,
    /// How many blocks it allocated.
    pub allocations: u64,
    /// What it left allocated.
    pub leaked_bytes: usize,
    /// Its time in the shared budget's queue.
    pub waited: Duration,
    /// The peak resident size of its child process, if it had one. Under nextest, `None` is
    /// replaced by this process's.
    pub resident_bytes: Option<usize>,
    /// Its counted bytes plus the request whose refusal ended it.
    pub wanted_bytes: Option<usize>,
    /// Its limit.
    pub limit_bytes: Option<usize>,
    /// What it declared that it needs.
    pub needs_bytes: Option<usize>,
    /// Whether the figures may leave out threads that worked for it.
    pub threads_missing: bool,
    /// Whether it ended over a refusal that other tests may have caused.
    pub might_fit_alone: bool,
}

/// A test that has started. Dropped without [`Open::end`], it reads as unfinished.
#[derive(Debug)]
#[must_use = "a start with no end reads as unfinished"]
pub struct Open {
    /// `None` when nothing is recorded.
    key: Option<TestId>,
    has_own_process: bool,
    started: Instant,
}

/// Whether the runner takes this process's records, and so shows their verdicts too.
pub fn go_to_the_runner() -> bool {
    file::inbox().is_some()
}

/// Writes the start record of a test.
pub fn start(key: TestId) -> Open {
    if settings::get().report.path().is_none() && !go_to_the_runner() {
        return Open {
            key: None,
            has_own_process: false,
            started: Instant::now(),
        };
    }
    internal(|| process::hand_over(&key.test).unwrap_or_else(|| Open::start(key, false)))
}

impl Open {
    fn start(key: TestId, has_own_process: bool) -> Self {
        file::append(&key.record(Event::Start));
        Self {
            key: Some(key),
            has_own_process,
            started: Instant::now(),
        }
    }

    /// Whether it is recorded, and no other test runs in this process.
    pub fn has_own_process(&self) -> bool {
        self.has_own_process
    }

    /// Writes the end record.
    pub fn end(self, end: End) {
        self.end_with_picture(end, None);
    }

    /// Writes the end record, with the stacks and the timeline of `picture`.
    pub fn end_with_picture(self, end: End, picture: Option<&Picture>) {
        let Some(key) = &self.key else { return };
        internal(|| {
            let wide = |bytes: Option<usize>| bytes.map(|bytes| bytes as u64);
            let ms = |time: Duration| Some(time.as_millis() as u64);
            let duration = self.started.elapsed().saturating_sub(end.waited);
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            let own_resident = || {
                self.has_own_process
                    .then(memory::peak_resident_bytes)
                    .flatten()
            };
            let resident_bytes = end.resident_bytes.or_else(own_resident);
            let was_refused = end.wanted_bytes.is_some();
            // Naming comes last: it takes more time and memory than a small test does. The
            // runner has samples of its own, and names them outside this process.
            let is_notable = |picture: &Picture| {
                picture.peak_bytes() >= LEAST_EXPLAINED_BYTES && !go_to_the_runner()
            };
            let picture = picture.filter(|picture| was_refused || is_notable(picture));
            let peak = picture.map(Peak::of).unwrap_or_default();
            let setup = setup::get();
            file::append(&Record {
                outcome: Some(end.outcome),
                reason: end.reason.as_deref().map(shortened),
                peak_heap_bytes: Some(end.peak_heap_bytes as u64),
                peak_pinned_bytes: Some(end.peak_pinned_bytes as u64),
                allocations: Some(end.allocations),
                leaked_bytes: Some(end.leaked_bytes as u64),
                waited_ms: ms(end.waited),
                resident_bytes: wide(resident_bytes),
                runner: Some(setup.runner.into()),
                profile: setup.profile.as_deref().map(Into::into),
                run: setup.run.as_deref().map(Into::into),
                started_ms: ms(now.saturating_sub(duration)),
                duration_ms: ms(duration),
                wanted_bytes: wide(end.wanted_bytes),
                limit_bytes: wide(end.limit_bytes),
                needs_bytes: wide(end.needs_bytes),
                threads_missing: end.threads_missing,
                might_fit_alone: end.might_fit_alone,
                stacks: peak.lines,
                refused: peak.refused.filter(|_| was_refused),
                heap_over_time: picture.map(series_of).unwrap_or_default(),
                ..key.record(Event::End)
            });
        });
    }
}

/// The heap bytes over time, as a record has them.
pub fn series_of(picture: &Picture) -> Series {
    let (step_ms, points) = picture.timeline();
    let times = (0..).map(|step: u64| step.saturating_mul(step_ms));
    times.zip(points.map(|bytes| bytes as u64)).collect()
}
