//! Notices when the kernel kills a process for lack of memory.
//!
//! It tells an ordinary user only how many it has killed, so the victim is known by the moment.

use std::time::{Duration, Instant};

use hostalloc::__private::memory::linux::oom_kills;

/// How often the count is read unasked, so that an old kill is not taken for a new one.
const REFRESH: Duration = Duration::from_millis(250);
/// How long a large process may take to end once it has been killed.
const TIME_TO_END: Duration = Duration::from_secs(2);

pub struct Kills {
    count: u64,
    read: Instant,
    /// When the count was last seen to rise.
    rose: Option<Instant>,
}

impl Kills {
    pub fn new() -> Self {
        Self {
            count: oom_kills(),
            read: Instant::now(),
            rose: None,
        }
    }

    pub fn read_if_due(&mut self) {
        if self.read.elapsed() >= REFRESH {
            self.read();
        }
    }

    /// Whether the kernel has killed a process `since` then, or else just now.
    pub fn has_risen(&mut self, since: Option<Instant>) -> bool {
        self.read();
        self.rose
            .is_some_and(|at| since.map_or(at.elapsed() < TIME_TO_END, |since| at >= since))
    }

    fn read(&mut self) {
        let count = oom_kills();
        if count > self.count {
            self.rose = Some(Instant::now());
        }
        (self.count, self.read) = (count, Instant::now());
    }
}
