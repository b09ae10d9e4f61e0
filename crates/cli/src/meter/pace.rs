//! How often to look: seldom when far from a bound, and never so often that looking is the load.

use std::time::{Duration, Instant};

pub const SHORTEST: Duration = Duration::from_millis(1);
pub const LONGEST: Duration = Duration::from_millis(50);
/// About what several threads can touch, in huge pages.
const FASTEST_BYTES_PER_MS: usize = 16 << 20;
/// Far from a bound, a costly look is repeated only after this many times its cost.
const THRIFT: u32 = 300;
const FRESH_FOR: u32 = 100;

/// The least time in which a test could take `bytes`.
pub fn time_to_take(bytes: usize) -> Duration {
    Duration::from_millis((bytes / FASTEST_BYTES_PER_MS) as u64).max(SHORTEST)
}

/// A look whose cost grows with the test.
#[derive(Default)]
pub struct Costly {
    last: Option<(Instant, Duration)>,
}

impl Costly {
    /// `slack` is how long it is safe not to look.
    pub fn is_due(&self, slack: Duration) -> bool {
        self.last
            .is_none_or(|(ended, cost)| ended.elapsed() >= slack.clamp(cost * 2, cost * THRIFT))
    }

    /// Whether so little time has passed that to look again would mostly be looking.
    pub fn is_fresh(&self) -> bool {
        (self.last).is_some_and(|(ended, cost)| ended.elapsed() < cost * FRESH_FOR)
    }

    pub fn last_cost(&self) -> Duration {
        self.last.map_or(Duration::ZERO, |(_, cost)| cost)
    }

    pub fn run<T>(&mut self, look: impl FnOnce() -> T) -> T {
        // Processor time, since being kept waiting on a busy machine is no reason to look less.
        let spent = || {
            let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
            Duration::try_from(time).unwrap_or_default()
        };
        let before = spent();
        let seen = look();
        self.last = Some((Instant::now(), spent().saturating_sub(before)));
        seen
    }
}
