//! A *lane* is the part of a thread's state that other threads can reach: its credit, and what it
//! has counted on that credit.
//!
//! The thread raises `held` and then looks whether the lane is open. To recall the credit, the
//! ledger shuts the lane and then looks at `held`. A fence between the two steps on each side makes
//! one of them see the other. The ledger pays for both fences, so the fast path runs no atomic
//! read-modify-write at all.

use std::alloc::Layout;

use crate::allocator::map::{AccountId, Record};
use crate::os::sync::Ordering::{Acquire, Relaxed, Release};
use crate::os::sync::{
    AtomicBool, AtomicI64, AtomicU32, AtomicU64, AtomicUsize, heavy_fence, light_fence, wait_until,
};

/// No lane counts more than this, either way, before it settles.
pub const MOST_CREDIT: i64 = 64 << 10;
const LANES: usize = if cfg!(loom) { 2 } else { 512 };

/// What a lane's `key` holds when it is not open.
const CLOSED: u64 = 0;
const RECALLED: u64 = 1;
/// Opens a lane with no window.
pub const NO_WINDOW: u64 = 2;

/// Its thread writes a lane while it holds it open. Otherwise only the ledger does, under its lock.
#[repr(align(128))] // Processors fetch cache lines in pairs.
#[cfg_attr(loom, derive(Default))]
pub struct Lane {
    held: AtomicBool,
    claimed: AtomicBool,
    account: AtomicU32,
    /// That of the thread's window on the map, so that one load checks the lane and the window.
    key: AtomicU64,
    credit: AtomicI64,
    drift: AtomicI64,
    high: AtomicI64,
    /// Allocations less frees. Other threads read it while it changes, so it is one number: two
    /// counters, read at different moments, would give a difference that was never true.
    blocks: AtomicI64,
    allocations: AtomicI64,
    /// The block that is inside `realloc`, whose record is out of the map. Zero if there is none.
    resizing_address: AtomicUsize,
    resizing_size: AtomicUsize,
    resizing_align: AtomicUsize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LaneId(usize);

/// Credit that a lane has, and what it has done with it.
#[derive(Clone, Copy)]
pub struct Loan {
    pub lane: LaneId,
    pub account: AccountId,
    pub credit: i64,
    /// Bytes allocated less bytes freed. It stays at or under `credit`.
    pub drift: i64,
    /// The most that `drift` has been.
    pub high: i64,
    /// Blocks allocated less blocks freed.
    pub blocks: i64,
    /// Resizes included.
    pub allocations: u64,
}

impl Lane {
    #[cfg(not(loom))]
    pub const fn new() -> Self {
        Self {
            held: AtomicBool::new(false),
            claimed: AtomicBool::new(false),
            account: AtomicU32::new(0),
            key: AtomicU64::new(CLOSED),
            credit: AtomicI64::new(0),
            drift: AtomicI64::new(0),
            high: AtomicI64::new(0),
            blocks: AtomicI64::new(0),
            allocations: AtomicI64::new(0),
            resizing_address: AtomicUsize::new(0),
            resizing_size: AtomicUsize::new(0),
            resizing_align: AtomicUsize::new(0),
        }
    }

    /// Holds this thread's lane, if it is open.
    #[inline(always)]
    pub fn hold(&self) -> Option<Hold<'_>> {
        self.hold_if(|key| key > RECALLED)
    }

    /// Holds this thread's lane, if it was opened with `key`.
    #[inline(always)]
    pub fn hold_with(&self, key: u64) -> Option<Hold<'_>> {
        self.hold_if(|own| own == key)
    }

    #[inline(always)]
    fn hold_if(&self, serves: impl FnOnce(u64) -> bool) -> Option<Hold<'_>> {
        self.held.store(true, Relaxed);
        let hold = Hold(self);
        light_fence();
        serves(self.key.load(Relaxed)).then_some(hold)
    }

    pub fn id(&self) -> LaneId {
        LaneId(std::ptr::from_ref(self).addr())
    }

    pub fn is_open(&self) -> bool {
        self.key.load(Relaxed) > RECALLED
    }

    #[inline(always)]
    fn account(&self) -> AccountId {
        AccountId(self.account.load(Relaxed))
    }

    /// The figures so far. They are final only once the lane is closed.
    pub fn loan(&self) -> Option<Loan> {
        (self.key.load(Relaxed) != CLOSED).then(|| Loan {
            lane: self.id(),
            account: self.account(),
            credit: self.credit.load(Relaxed),
            drift: self.drift.load(Relaxed),
            high: self.high.load(Relaxed),
            blocks: self.blocks.load(Relaxed),
            allocations: self.allocations.load(Relaxed) as u64,
        })
    }

    /// Opens this thread's closed lane.
    pub fn open(&self, account: AccountId, credit: i64, key: u64) {
        self.account.store(account.0, Relaxed);
        self.credit.store(credit, Relaxed);
        self.key.store(key, Relaxed);
    }

    /// Closes a lane that is this thread's, or has been recalled.
    pub fn close(&self) -> Option<Loan> {
        let loan = self.loan()?;
        self.key.store(CLOSED, Relaxed);
        self.drift.store(0, Relaxed);
        self.high.store(0, Relaxed);
        self.allocations.store(0, Relaxed);
        self.blocks.store(0, Relaxed);
        Some(loan)
    }

    /// The record of the block that its thread is resizing.
    pub fn resizing(&self) -> Option<Record> {
        let inverted = self.resizing_address.load(Relaxed);
        let (size, align) = (&self.resizing_size, &self.resizing_align);
        let layout = Layout::from_size_align(size.load(Relaxed), align.load(Relaxed)).ok()?;
        (inverted != 0).then(|| Record::new(!inverted, layout, self.account()))
    }

    #[inline(always)]
    pub fn end_resize(&self) {
        self.resizing_address.store(0, Relaxed);
    }

    /// Leaves the lane to the next thread.
    pub fn unclaim(&self) {
        self.claimed.store(false, Release);
    }
}

/// An open lane, which is not recalled until this is dropped.
pub struct Hold<'a>(&'a Lane);

/// A drift that the lane may take on.
pub struct Drift(i64);

impl Hold<'_> {
    #[inline(always)]
    pub fn account(&self) -> AccountId {
        self.0.account()
    }

    /// The drift with `bytes` more, if the credit covers them. They are as good as granted then, so
    /// they count towards the peak.
    #[inline(always)]
    pub fn grown_by(&self, bytes: usize) -> Option<Drift> {
        let drift = self.0.drift.load(Relaxed) + bytes as i64;
        if drift > self.0.high.load(Relaxed) {
            if drift > self.0.credit.load(Relaxed) {
                return None;
            }
            self.0.high.store(drift, Relaxed);
        }
        Some(Drift(drift))
    }

    /// The drift with `bytes` less, unless the lane must settle first.
    #[inline(always)]
    pub fn shrunk_by(&self, bytes: usize) -> Option<Drift> {
        let drift = self.0.drift.load(Relaxed) - bytes as i64;
        (drift >= -MOST_CREDIT).then_some(Drift(drift))
    }

    #[inline(always)]
    pub fn count_allocation(&self, Drift(drift): Drift) {
        self.0.drift.store(drift, Relaxed);
        add(&self.0.blocks, 1);
        add(&self.0.allocations, 1);
    }

    #[inline(always)]
    pub fn count_free(&self, Drift(drift): Drift) {
        self.0.drift.store(drift, Relaxed);
        add(&self.0.blocks, -1);
    }

    /// The lane stands in for the `resized` block's record until [`Lane::end_resize`].
    #[inline(always)]
    pub fn count_resize(&self, Drift(drift): Drift, resized: Record) {
        self.0.drift.store(drift, Relaxed);
        add(&self.0.allocations, 1);
        self.0.resizing_address.store(!resized.address, Relaxed);
        self.0.resizing_size.store(resized.size, Relaxed);
        self.0.resizing_align.store(resized.align, Relaxed);
    }

    #[inline(always)]
    pub fn allocations(&self) -> u64 {
        self.0.allocations.load(Relaxed) as u64
    }

    /// Keeps the lane open under another key, unless it is being recalled.
    #[inline(always)]
    pub fn rekey(&self, key: u64) {
        let if_open = |old| (old > RECALLED).then_some(key);
        let _ = self.0.key.fetch_update(Relaxed, Relaxed, if_open);
    }
}

impl Drop for Hold<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.held.store(false, Release);
    }
}

/// Only one thread writes a counter at a time, so this needs no read-modify-write.
#[inline(always)]
fn add(counter: &AtomicI64, amount: i64) {
    counter.store(counter.load(Relaxed) + amount, Relaxed);
}

#[cfg_attr(loom, derive(Default))]
pub struct Lanes {
    lanes: [Lane; LANES],
    ever_claimed: AtomicUsize,
}

impl Lanes {
    #[cfg(not(loom))]
    pub const fn new() -> Self {
        Self {
            lanes: [const { Lane::new() }; LANES],
            ever_claimed: AtomicUsize::new(0),
        }
    }

    /// Every lane that has ever been in use.
    pub fn iter(&self) -> impl Iterator<Item = &Lane> {
        self.lanes.iter().take(self.ever_claimed.load(Relaxed))
    }

    /// What they have counted and not settled.
    pub fn drift(&self) -> i64 {
        self.iter().map(|lane| lane.drift.load(Relaxed)).sum()
    }

    /// A lane for the calling thread alone, if one is left. It may still be open.
    pub fn claim(&self) -> Option<&Lane> {
        let is_vacant = |lane: &Lane| !lane.claimed.load(Acquire);
        let index = self.lanes.iter().position(is_vacant)?;
        self.lanes[index].claimed.store(true, Relaxed);
        self.ever_claimed.fetch_max(index + 1, Relaxed);
        Some(&self.lanes[index])
    }

    /// Begins a recall: shuts the open lanes whose accounts are `wanted`.
    pub fn shut(&self, wanted: impl Fn(AccountId) -> bool) {
        self.iter()
            .filter(|lane| lane.is_open() && wanted(lane.account()))
            .for_each(|lane| _ = lane.key.swap(RECALLED, Relaxed));
        heavy_fence();
    }

    /// Ends a recall: closes each lane that was shut, once its thread has let go of it.
    pub fn collect(&self, mut settle: impl FnMut(Loan)) {
        for lane in self
            .iter()
            .filter(|lane| lane.key.load(Relaxed) == RECALLED)
        {
            wait_until(|| !lane.held.load(Acquire));
            lane.close().into_iter().for_each(&mut settle);
        }
    }

    /// In the child of a `fork`, frees the lanes of the threads that were left behind.
    pub fn forget_all_but(&self, own: &Lane) {
        for lane in self.iter().filter(|&lane| !std::ptr::eq(lane, own)) {
            lane.held.store(false, Relaxed);
            lane.end_resize();
            lane.unclaim();
        }
    }
}
