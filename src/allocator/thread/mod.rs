//! Everything that the allocator keeps for a thread.
//!
//! A thread's lane is *closed* until the slow path lends it credit, and *open* from then until the
//! thread next locks the ledger or the credit is recalled. The fast path runs only while it is
//! open, so whatever changes how a request is treated need only close it.

#![allow(unsafe_code)]

mod lane;

use std::cell::Cell;
use std::ptr;

pub use lane::{Hold, Lane, LaneCounts, LaneId, Lanes, MOST_CREDIT, NO_WINDOW};

use crate::allocator::map::{AccountId, NarrowTag, Window};
use crate::allocator::stacks::Gap;
use crate::os::RepeatCap;
use crate::os::time::coarse_millis;

pub static LANES: Lanes = Lanes::new();
/// Never open.
static NO_LANE: Lane = Lane::new();

/// It has no destructor, since the allocator is still called after those have run.
pub struct ThreadState {
    /// A `&'static Lane`, which Rust 1.89 does not allow in a constant.
    lane: Cell<*const Lane>,
    /// Its small blocks need only a narrow word, and no fill.
    pub uses_window: Cell<bool>,
    pub narrow_tag: Cell<NarrowTag>,
    /// Larger blocks take the slow path.
    pub largest_fast: Cell<usize>,
    /// The same, or zero if blocks must be filled or searched for stale records.
    pub largest_plain: Cell<usize>,
    pub large_credit: Cell<LargeCredit>,
    pub window: Cell<Window>,
    /// What its lane is opened with, if it uses the window.
    pub window_key: Cell<u64>,
    /// The lane's credit was held against the process's bounds, so checked requests may use it.
    pub has_checked_credit: Cell<bool>,
    pub used_last_credit: Cell<bool>,
    /// The settings, once it has had credit.
    pub fill: Cell<Option<u8>>,
    pub fill_freed: Cell<Option<u8>>,
    /// What is left of `gap`. Below zero once that has expired.
    until_sample: Cell<i64>,
    pub gap: Cell<Gap>,

    pub context: Cell<Context>,
    /// Its account while it has entered none. Without one, that is the process's choice.
    pub attached: Cell<Option<AccountId>>,
    /// Its next request is checked at any size, and a refusal goes to the caller.
    pub is_fallible: Cell<bool>,
    /// Cleared by a slow request, which shows that the allocator is installed.
    pub is_probing: Cell<bool>,
    /// The last search of its stack: how deep that was, and whether std was printing a backtrace.
    pub last_stack_search: Cell<(usize, bool)>,

    pub is_locking: Cell<bool>,
    pub is_forking: Cell<bool>,
    /// It will not have a lane again.
    has_retired: Cell<bool>,

    // Apart, so that refusals which were handled cannot silence the null that ends the process.
    pub refusal_lines: RepeatCap,
    pub null_lines: RepeatCap,
    pub misuse_lines: RepeatCap,
}

/// Lets an open lane have one large block at a time. See `ledger::Ledger::large_borrower`.
#[derive(Clone, Copy)]
pub struct LargeCredit {
    pub least_bytes: usize,
    pub most_bytes: usize,
    /// When the reading of free memory that it rests on is too old, by `coarse_millis`.
    pub expiry: u64,
}

impl LargeCredit {
    pub const NONE: Self = Self {
        least_bytes: 0,
        most_bytes: 0,
        expiry: 0,
    };

    #[inline(always)]
    pub fn covers(self, block_bytes: usize) -> bool {
        (self.least_bytes..=self.most_bytes).contains(&block_bytes) && coarse_millis() < self.expiry
    }
}

/// What a thread is in the middle of.
#[derive(Clone, Copy)]
pub struct Context {
    pub entered: Option<AccountId>,
    /// An address in the frame that entered it.
    pub stack_base: usize,
    /// Its requests are hostalloc's own, and so are never refused.
    pub is_internal: bool,
}

thread_local! {
    static THREAD: ThreadState = const {
        ThreadState {
            lane: Cell::new(&raw const NO_LANE),
            uses_window: Cell::new(false),
            narrow_tag: Cell::new(NarrowTag::of(AccountId::ROOT)),
            largest_fast: Cell::new(0),
            largest_plain: Cell::new(0),
            window: Cell::new(Window::empty()),
            window_key: Cell::new(NO_WINDOW),
            large_credit: Cell::new(LargeCredit::NONE),
            has_checked_credit: Cell::new(false),
            used_last_credit: Cell::new(false),
            fill: Cell::new(None),
            fill_freed: Cell::new(None),
            until_sample: Cell::new(0),
            gap: Cell::new(Gap::NEVER),
            context: Cell::new(Context { entered: None, stack_base: usize::MAX, is_internal: false }),
            attached: Cell::new(None),
            is_fallible: Cell::new(false),
            is_probing: Cell::new(false),
            last_stack_search: Cell::new((0, false)),
            is_locking: Cell::new(false),
            is_forking: Cell::new(false),
            has_retired: Cell::new(false),
            refusal_lines: RepeatCap::new(),
            null_lines: RepeatCap::new(),
            misuse_lines: RepeatCap::new(),
        }
    };
}

impl ThreadState {
    /// The calling thread's. `LocalKey::with` around a whole request would not be inlined.
    #[inline(always)]
    pub fn get() -> &'static Self {
        // SAFETY: the value lasts as long as its thread. It is not `Sync`, so the reference stays
        // on that thread, and this crate keeps it for no longer than one call.
        unsafe { &*THREAD.with(ptr::from_ref) }
    }

    /// A closed lane, if it has none of its own.
    #[inline(always)]
    pub fn lane(&self) -> &'static Lane {
        // SAFETY: it is only ever set from a `&'static Lane`.
        unsafe { &*self.lane.get() }
    }

    /// Its own lane. If it has none yet, `claim` is its one chance.
    pub fn own_lane(&self, claim: impl FnOnce() -> Option<&'static Lane>) -> Option<&'static Lane> {
        if !self.has_lane() && !self.has_retired.get() {
            self.lane.set(claim().unwrap_or(&NO_LANE));
            self.has_retired.set(!self.has_lane());
        }
        self.has_lane().then(|| self.lane())
    }

    /// Gives its lane up as it ends. Other destructors may still allocate and free.
    pub fn retire(&self) {
        self.has_retired.set(true);
        let lane = self.lane();
        self.lane.set(&NO_LANE);
        lane.unclaim();
    }

    fn has_lane(&self) -> bool {
        !ptr::eq(self.lane(), &NO_LANE)
    }

    /// Counts `bytes` towards the next sample, and gives `None` if that is due.
    #[inline(always)]
    pub fn skip_sampling(&self, bytes: usize) -> Option<()> {
        let left = self.until_sample.get().wrapping_sub(bytes as i64);
        self.until_sample.set(left);
        (left >= 0).then_some(())
    }

    pub fn start_gap(&self, gap: Gap) {
        self.gap.set(gap);
        self.until_sample.set(gap.bytes() as i64);
    }
}
