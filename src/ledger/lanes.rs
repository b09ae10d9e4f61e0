//! The ledger's lock: cheap for each thread to hold, dear to freeze for all.
//!
//! A holder raises its lane's flag and then looks at `frozen`. A freezer raises `frozen` and then
//! looks at every flag. A fence between the two steps on each side makes one of them see the other.
//! The freezer pays for both fences, so a thread with a private lane runs no atomic
//! read-modify-write at all. Threads that cannot have one take turns on a few shared lanes.

use std::ops::Deref;

use crate::os::sync::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::os::sync::{
    AtomicBool, AtomicI64, AtomicU64, AtomicUsize, heavy_fence, light_fence, wait_until,
};

#[cfg(not(loom))]
const LANES: usize = 512;
#[cfg(not(loom))]
pub const SHARED_LANES: usize = 8;
#[cfg(loom)]
const LANES: usize = 3;
#[cfg(loom)]
pub const SHARED_LANES: usize = 1;

/// One thread's lock and counters. Only a holder or the freezer writes the counters.
#[repr(align(128))] // Processors fetch cache lines in pairs.
#[derive(Default)]
pub struct Lane {
    held: AtomicBool,
    claimed: AtomicBool,
    /// Bytes allocated less bytes freed, not yet moved to the total.
    pub unpublished: AtomicI64,
    pub allocations: AtomicU64,
    pub frees: AtomicU64,
    /// The count of frees at which to look for empty map pages.
    pub next_review: AtomicU64,
}

impl Lane {
    /// Gives a private lane back. Its counters carry over to the next thread.
    pub fn unclaim(&self) {
        self.claimed.store(false, Release);
    }
}

/// The shared lanes, then the private ones.
#[cfg_attr(loom, derive(Default))]
pub struct Lanes {
    lanes: [Lane; LANES],
    private_opened: AtomicUsize,
    frozen: AtomicBool,
}

impl Lanes {
    #[cfg(not(loom))]
    pub const fn new() -> Self {
        const fn idle() -> Lane {
            Lane {
                held: AtomicBool::new(false),
                claimed: AtomicBool::new(false),
                unpublished: AtomicI64::new(0),
                allocations: AtomicU64::new(0),
                frees: AtomicU64::new(0),
                next_review: AtomicU64::new(0),
            }
        }
        Self {
            lanes: [const { idle() }; LANES],
            private_opened: AtomicUsize::new(0),
            frozen: AtomicBool::new(false),
        }
    }

    /// Every lane that has ever been in use.
    #[inline]
    pub fn opened(&self) -> &[Lane] {
        &self.lanes[..SHARED_LANES + self.private_opened.load(SeqCst)]
    }

    /// A lane for the calling thread alone, if one is left.
    pub fn claim(&self) -> Option<&Lane> {
        let private = &self.lanes[SHARED_LANES..];
        let index = private
            .iter()
            .position(|lane| !lane.claimed.load(Relaxed) && !lane.claimed.swap(true, Acquire))?;
        self.private_opened.fetch_max(index + 1, SeqCst);
        Some(&private[index])
    }

    /// Holds a lane that this thread claimed, unless the lanes are frozen.
    #[inline]
    pub fn try_hold_private<'a>(&self, lane: &'a Lane) -> Option<Hold<'a>> {
        lane.held.store(true, Relaxed);
        self.unless_frozen(Hold(lane))
    }

    /// Holds a shared lane, unless another thread does or the lanes are frozen.
    pub fn try_hold_shared(&self, index: usize) -> Option<Hold<'_>> {
        let lane = &self.lanes[index % SHARED_LANES];
        if lane.held.load(Relaxed) || lane.held.swap(true, SeqCst) {
            return None;
        }
        self.unless_frozen(Hold(lane))
    }

    #[inline]
    fn unless_frozen<'a>(&self, hold: Hold<'a>) -> Option<Hold<'a>> {
        light_fence();
        (!self.frozen.load(SeqCst)).then_some(hold)
    }

    pub fn is_frozen(&self) -> bool {
        self.frozen.load(Relaxed)
    }

    /// Waits until no lane is held, and keeps it so. The caller must not hold one.
    pub fn freeze(&self) -> Frozen<'_> {
        wait_until(|| !self.frozen.load(Relaxed) && !self.frozen.swap(true, SeqCst));
        heavy_fence();
        for lane in self.opened() {
            wait_until(|| !lane.held.load(Acquire));
        }
        Frozen(self)
    }

    /// Ends a freeze whose guard was forgotten.
    pub fn thaw(&self) {
        self.frozen.store(false, Release);
    }

    /// In the child of a `fork`, frees the lanes of the threads that were left behind.
    pub fn forget_other_threads(&self, own: Option<&Lane>) {
        for lane in self.opened() {
            lane.held.store(false, Relaxed);
            lane.claimed
                .store(own.is_some_and(|own| std::ptr::eq(own, lane)), Relaxed);
        }
    }
}

/// Proof that the caller holds a lane or has frozen them all.
pub struct Access(());

/// A held lane.
pub struct Hold<'a>(&'a Lane);

impl<'a> Hold<'a> {
    #[inline]
    pub fn lane(&self) -> &'a Lane {
        self.0
    }
}

impl Deref for Hold<'_> {
    type Target = Access;

    #[inline]
    fn deref(&self) -> &Access {
        &Access(())
    }
}

impl Drop for Hold<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.held.store(false, Release);
    }
}

/// Sole access to the ledger.
pub struct Frozen<'a>(&'a Lanes);

impl Deref for Frozen<'_> {
    type Target = Access;

    fn deref(&self) -> &Access {
        &Access(())
    }
}

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        self.0.thaw();
    }
}
