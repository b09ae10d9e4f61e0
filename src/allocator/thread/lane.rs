//! A *lane* is the part of a thread's state that other threads can reach: its credit, and what it
//! has counted on that credit.
//!
//! The thread raises `held` and then looks whether the lane is open. To recall the credit, the
//! ledger marks the lane as recalled and then looks at `held`. A fence between the two steps on each
//! side makes one of them see the other, as in Dekker's algorithm. The ledger pays for both fences,
//! so the fast path runs no atomic read-modify-write at all.

use std::alloc::Layout;

use crate::allocator::map::{AccountId, Record};
use crate::os::debug_assert_nounwind;
use crate::os::sync::Ordering::{Acquire, Relaxed, Release};
use crate::os::sync::{
    AtomicBool, AtomicI64, AtomicU32, AtomicU64, AtomicUsize, heavy_fence, light_fence, wait_until,
};

/// No lane counts more than this in small and medium blocks, either way, before it settles.
pub const MOST_CREDIT: i64 = 64 << 10;
const LANES: usize = if cfg!(loom) { 2 } else { 512 };

/// Opens a lane with no window. As a window's key it stands for addresses that no process has, and
/// so do the two below. That lets the fast path test the lane and the window in one comparison.
pub const NO_WINDOW: u64 = 1 << 55;
const CLOSED: u64 = NO_WINDOW + 1;
const RECALLED: u64 = NO_WINDOW + 2;

#[inline(always)]
fn is_open(key: u64) -> bool {
    // A window starts at a round address.
    key as u8 == 0
}

/// Its thread writes a lane while it holds it open. Otherwise only the ledger does, under its lock.
#[repr(align(128))] // Processors fetch cache lines in pairs.
pub struct Lane {
    held: AtomicBool,
    claimed: AtomicBool,
    account: AtomicU32,
    /// While the lane is open, the key of its thread's window on the map.
    key: AtomicU64,
    credit: AtomicI64,
    /// The most that `drift` may be: the credit, plus the size of the `large` block.
    most_drift: AtomicI64,
    drift: AtomicI64,
    /// The most that `drift` has been since the last `large` block was freed. It never exceeds
    /// `most_drift`, so a drift that stays under it needs no other test.
    high: AtomicI64,
    /// The most that `drift` had been until then.
    earlier_high: AtomicI64,
    /// Allocations less frees. Other threads read it while it changes, so it is one number: two
    /// counters, read at different moments, would give a difference that was never true.
    blocks: AtomicI64,
    allocations: AtomicI64,
    /// The block that is inside `realloc`.
    resizing: OutsideMap,
    /// The large block that was allocated on this lane.
    large: OutsideMap,
}

/// A block whose record is in a lane, and not in the map.
struct OutsideMap {
    /// Inverted, so that a leak checker does not take it for a pointer. Zero if there is no block.
    address: AtomicUsize,
    size: AtomicUsize,
    align: AtomicUsize,
}

impl OutsideMap {
    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.address.load(Relaxed) == 0
    }

    #[inline(always)]
    fn holds(&self, record: &Record) -> bool {
        self.address.load(Relaxed) == !record.address
            && self.size.load(Relaxed) == record.size
            && self.align.load(Relaxed) == record.align
    }

    fn get(&self, account: AccountId) -> Option<Record> {
        let inverted = self.address.load(Relaxed);
        if inverted == 0 {
            return None;
        }
        let layout = Layout::from_size_align(self.size.load(Relaxed), self.align.load(Relaxed));
        Some(Record::new(!inverted, layout.ok()?, account))
    }

    #[inline(always)]
    fn set(&self, record: &Record) {
        self.size.store(record.size, Relaxed);
        self.align.store(record.align, Relaxed);
        self.address.store(!record.address, Relaxed);
    }

    #[inline(always)]
    fn clear(&self) {
        self.address.store(0, Relaxed);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LaneId(usize);

/// Credit that a lane has, and what it has done with it.
#[derive(Clone, Copy)]
pub struct LaneCounts {
    pub lane: LaneId,
    pub account: AccountId,
    pub credit: i64,
    /// Bytes allocated less bytes freed.
    pub drift: i64,
    /// The most that `drift` has been.
    pub high: i64,
    /// Blocks allocated less blocks freed.
    pub blocks: i64,
    /// Resizes included.
    pub allocations: u64,
}

/// A macro, because loom's atomics cannot be made in a `const fn`.
macro_rules! closed_lane {
    () => {{
        Lane {
            held: AtomicBool::new(false),
            claimed: AtomicBool::new(false),
            account: AtomicU32::new(0),
            key: AtomicU64::new(CLOSED),
            credit: AtomicI64::new(0),
            most_drift: AtomicI64::new(0),
            drift: AtomicI64::new(0),
            high: AtomicI64::new(0),
            earlier_high: AtomicI64::new(0),
            blocks: AtomicI64::new(0),
            allocations: AtomicI64::new(0),
            resizing: closed_lane!(no block),
            large: closed_lane!(no block),
        }
    }};
    (no block) => {
        OutsideMap {
            address: AtomicUsize::new(0),
            size: AtomicUsize::new(0),
            align: AtomicUsize::new(0),
        }
    };
}

#[cfg(loom)]
impl Default for Lane {
    fn default() -> Self {
        closed_lane!()
    }
}

impl Lane {
    #[cfg(not(loom))]
    pub const fn new() -> Self {
        closed_lane!()
    }

    /// Holds this thread's lane, if it is open.
    #[inline(always)]
    pub fn hold(&self) -> Option<Hold<'_>> {
        let (hold, ()) = self.hold_if(|key| is_open(key).then_some(()))?;
        Some(hold)
    }

    /// Holds this thread's lane if `accept` takes its key. It must take only a window's.
    #[inline(always)]
    pub fn hold_if<T>(&self, accept: impl FnOnce(u64) -> Option<T>) -> Option<(Hold<'_>, T)> {
        self.held.store(true, Relaxed);
        let hold = Hold(self);
        light_fence();
        accept(self.key.load(Relaxed)).map(|value| (hold, value))
    }

    pub fn id(&self) -> LaneId {
        LaneId(std::ptr::from_ref(self).addr())
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        is_open(self.key.load(Relaxed))
    }

    /// Whether [`Hold::add_large`] would succeed, unless a recall comes first.
    #[inline(always)]
    pub fn has_room_for_large(&self) -> bool {
        self.is_open() && self.large.is_empty()
    }

    #[inline(always)]
    pub fn account(&self) -> AccountId {
        AccountId(self.account.load(Relaxed))
    }

    /// The figures so far. They are final only once the lane is closed.
    #[inline]
    pub fn counts(&self) -> Option<LaneCounts> {
        (self.key.load(Relaxed) != CLOSED).then(|| LaneCounts {
            lane: self.id(),
            account: self.account(),
            credit: self.credit.load(Relaxed),
            drift: self.drift.load(Relaxed),
            high: self.highest(),
            blocks: self.blocks.load(Relaxed),
            allocations: self.allocations.load(Relaxed) as u64,
        })
    }

    #[inline(always)]
    fn highest(&self) -> i64 {
        (self.high.load(Relaxed)).max(self.earlier_high.load(Relaxed))
    }

    /// Opens this thread's closed lane.
    pub fn open(&self, account: AccountId, credit: i64, key: u64) {
        debug_assert_nounwind!(self.key.load(Relaxed) == CLOSED && is_open(key));
        debug_assert_nounwind!((0..=MOST_CREDIT).contains(&credit));
        debug_assert_nounwind!(self.large.is_empty());
        self.account.store(account.0, Relaxed);
        self.credit.store(credit, Relaxed);
        self.most_drift.store(credit, Relaxed);
        self.key.store(key, Relaxed);
    }

    /// Closes a lane that is this thread's, or has been recalled.
    #[inline]
    pub fn close(&self) -> Option<LaneCounts> {
        let counts = self.counts()?;
        debug_assert_nounwind!((-MOST_CREDIT..=counts.high).contains(&counts.drift));
        debug_assert_nounwind!(counts.drift <= self.most_drift.load(Relaxed));
        self.key.store(CLOSED, Relaxed);
        self.drift.store(0, Relaxed);
        self.high.store(0, Relaxed);
        self.earlier_high.store(0, Relaxed);
        self.blocks.store(0, Relaxed);
        self.allocations.store(0, Relaxed);
        Some(counts)
    }

    /// The record of the block that its thread is resizing.
    pub fn resizing(&self) -> Option<Record> {
        self.resizing.get(self.account())
    }

    #[inline(always)]
    pub fn end_resize(&self) {
        self.resizing.clear();
    }

    /// Takes the record of a closed lane's large block, which the caller must put in the map.
    pub fn take_large(&self) -> Option<Record> {
        debug_assert_nounwind!(!self.is_open());
        let record = self.large.get(self.account());
        self.large.clear();
        record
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
            if drift > self.0.most_drift.load(Relaxed) {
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

    /// The lane keeps the `resized` block's record until [`Lane::end_resize`].
    #[inline(always)]
    pub fn count_resize(&self, Drift(drift): Drift, resized: Record) {
        self.0.drift.store(drift, Relaxed);
        add(&self.0.allocations, 1);
        self.0.resizing.set(&resized);
    }

    /// Counts a large block and keeps its record, unless the lane has one already. The caller has
    /// large credit for it, so the credit for other blocks stays as it was.
    #[inline(always)]
    pub fn add_large(&self, record: &Record) -> Option<()> {
        self.0.large.is_empty().then_some(())?;
        self.0.large.set(record);
        add(&self.0.most_drift, record.size as i64);
        let drift = self.0.drift.load(Relaxed) + record.size as i64;
        (self.0.high).store(drift.max(self.0.high.load(Relaxed)), Relaxed);
        self.count_allocation(Drift(drift));
        Some(())
    }

    /// Undoes [`add_large`](Self::add_large), if the lane has exactly this record.
    #[inline(always)]
    pub fn remove_large(&self, record: &Record) -> Option<()> {
        self.0.large.holds(record).then_some(())?;
        let drift = self.shrunk_by(record.size)?;
        self.0.earlier_high.store(self.0.highest(), Relaxed);
        self.0.high.store(drift.0, Relaxed);
        self.count_free(drift);
        add(&self.0.most_drift, -(record.size as i64));
        self.0.large.clear();
        Some(())
    }

    #[inline(always)]
    pub fn allocations(&self) -> u64 {
        self.0.allocations.load(Relaxed) as u64
    }

    /// Keeps the lane open under another key, unless it is being recalled.
    #[inline(always)]
    pub fn rekey(&self, key: u64) {
        let if_open = |old| is_open(old).then_some(key);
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

    /// Begins a recall: marks the open lanes that are `wanted`, so that no new hold succeeds.
    pub fn begin_recall(&self, wanted: impl Fn(&Lane) -> bool) {
        self.iter()
            .filter(|lane| lane.is_open() && wanted(lane))
            .for_each(|lane| _ = lane.key.swap(RECALLED, Relaxed));
        heavy_fence();
    }

    /// Ends a recall: closes each marked lane, once its thread has let go of it.
    pub fn end_recall(&self, mut settle: impl FnMut(LaneCounts)) {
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
