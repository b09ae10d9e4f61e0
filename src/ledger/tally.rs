//! The bytes in use: one shared total, plus what each lane has not published yet.
//!
//! No lane holds back [`LANE_SLACK`] bytes or more, either way. Far from a ceiling the total alone
//! therefore decides a request. Near one, the lanes are frozen and summed, so the answer is exact.

use super::lanes::{Hold, Lanes};
use crate::os::sync::AtomicI64;
use crate::os::sync::Ordering::Relaxed;

pub const LANE_SLACK: i64 = 64 * 1024;

/// The published total.
#[repr(align(128))] // Written often, so it shares a cache line with nothing.
#[cfg_attr(loom, derive(Default))]
pub struct Tally(AtomicI64);

impl Tally {
    #[cfg(not(loom))]
    pub const fn new() -> Self {
        Self(AtomicI64::new(0))
    }

    #[inline]
    pub fn published(&self) -> i64 {
        self.0.load(Relaxed)
    }

    /// Exact when no other thread is allocating or freeing.
    pub fn sum(&self, lanes: &Lanes) -> i64 {
        let unpublished: i64 = lanes
            .opened()
            .iter()
            .map(|lane| lane.unpublished.load(Relaxed))
            .sum();
        self.published() + unpublished
    }

    /// Counts `bytes`, which may be negative, and says whether that changed the published total.
    #[inline]
    pub fn count(&self, hold: &Hold, bytes: i64) -> bool {
        let unpublished = &hold.lane().unpublished;
        let owed = unpublished.load(Relaxed) + bytes;
        let publishes = owed.abs() >= LANE_SLACK;
        unpublished.store(if publishes { 0 } else { owed }, Relaxed);
        if publishes {
            self.0.fetch_add(owed, Relaxed);
        }
        publishes
    }

    /// If `bytes` more would stay within `ceiling`, adds `charge`, in one atomic step. Otherwise
    /// gives the bytes in use. The caller must not hold a lane.
    #[inline]
    pub fn charge_if_within(
        &self,
        lanes: &Lanes,
        bytes: i64,
        ceiling: i64,
        charge: i64,
    ) -> Result<(), i64> {
        let slack = LANE_SLACK * lanes.opened().len() as i64;
        let most_before = ceiling - bytes;
        match self.add_if_at_most(most_before - slack, charge) {
            Ok(()) => Ok(()),
            Err(published) if (published - slack).max(0) > most_before => Err(self.sum(lanes)),
            Err(_) => self.charge_exactly(lanes, most_before, charge),
        }
    }

    #[cold]
    fn charge_exactly(&self, lanes: &Lanes, most_before: i64, charge: i64) -> Result<(), i64> {
        let _frozen = lanes.freeze();
        let unpublished = lanes
            .opened()
            .iter()
            .map(|lane| lane.unpublished.swap(0, Relaxed))
            .sum();
        self.0.fetch_add(unpublished, Relaxed);
        self.add_if_at_most(most_before, charge)
    }

    #[inline]
    fn add_if_at_most(&self, most_before: i64, charge: i64) -> Result<(), i64> {
        self.0
            .fetch_update(Relaxed, Relaxed, |total| {
                (total <= most_before).then(|| total + charge)
            })
            .map(drop)
    }
}
