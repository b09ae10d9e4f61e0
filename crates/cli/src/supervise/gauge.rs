//! What a batch has held so far, and when to look at it next.

use std::time::Instant;

use hostalloc_protocol::record::Series;

use super::growth::Growth;
use super::unseen::Unseen;
use crate::meter::pace::{self, Costly};
use crate::meter::tree::Tree;
use crate::system::Pid;

/// A young batch is looked at this many times while its age doubles, so short peaks are seen.
const LOOKS_PER_DOUBLING: u32 = 8;
const MOST_POINTS: usize = 64;

pub struct Gauge {
    pub tree: Tree,
    pub since: Instant,
    pub next_look: Instant,
    /// What it held before its first test began.
    pub baseline: usize,
    /// What it held when a test was last seen running.
    pub held_by_tests: usize,
    /// The part of what is held that counts against no limit, as of the last close look, and the
    /// trials that had begun and were running then.
    pub excused: (usize, [usize; 2]),
    pub close_look: Costly,
    pub growth: Growth,
    pub unseen: Unseen,
    /// The most seen in each of a bounded number of periods, which lengthen as needed.
    pub timeline: Series,
    doublings: u32,
}

impl Gauge {
    pub fn new(root: Pid) -> Self {
        Self {
            tree: Tree::new(root),
            since: Instant::now(),
            next_look: Instant::now() + pace::SHORTEST,
            baseline: 0,
            held_by_tests: 0,
            excused: Default::default(),
            close_look: Costly::default(),
            growth: Growth::default(),
            unseen: Unseen::default(),
            timeline: Series::new(),
            doublings: 0,
        }
    }

    /// `room_at` says how much more the batch may take, given what it holds.
    pub fn measure(&mut self, room_at: impl Fn(usize) -> usize) {
        self.tree.measure(room_at(self.tree.held));
        let (held, now) = (self.tree.held, Instant::now());
        self.growth.note(held);
        let pause = pace::time_to_take(room_at(held)).min((now - self.since) / LOOKS_PER_DOUBLING);
        self.next_look = now + pause.clamp(pace::SHORTEST, pace::LONGEST);
    }

    /// Adds the last measure to the timeline.
    pub fn plot(&mut self) {
        (self.timeline).push((
            self.since.elapsed().as_millis() as u64,
            self.tree.held as u64,
        ));
        self.doublings += u32::from(self.timeline.len() > MOST_POINTS);
        let period_ms = 2_u64.pow(self.doublings);
        self.timeline.dedup_by(|later, earlier| {
            let is_same_period = later.0 / period_ms == earlier.0 / period_ms;
            if is_same_period && later.1 > earlier.1 {
                *earlier = *later;
            }
            is_same_period
        });
    }
}
