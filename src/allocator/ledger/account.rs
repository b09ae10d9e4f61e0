//! The figures and rules of one scope, or of the whole process.

#[cfg(not(loom))]
use crate::allocator::channel::Counted;
use crate::allocator::map::AccountId;
use crate::allocator::stacks::Profile;
use crate::allocator::thread::{LaneCounts, LaneId};
use crate::os::Text;

pub type Name = Text<200>;

/// What an account does beyond counting.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rules {
    pub limit: Option<usize>,
    /// Note a request that goes over the limit, and admit it.
    pub limit_is_soft: bool,
    /// Refuse the nth request (from 1) of at least this many bytes.
    pub refuse_nth: Option<(u64, usize)>,
    pub traces_sites: bool,
    /// What it holds is no leak of its ancestors.
    pub excused: bool,
    /// Its peak is exact on several threads too, so only one at a time has credit from it.
    pub exact: bool,
}

/// Its counts include those of its descendants, but not what lanes have yet to settle. A block can
/// be freed on one lane before another has settled its allocation, so they have signs.
pub struct Account {
    pub name: Name,
    /// The root is its own.
    pub parent: AccountId,
    pub rules: Rules,
    /// It or an ancestor has a limit, or injects failures.
    pub has_rules: bool,
    pub profile: Option<Profile>,
    /// Handles, grants and children.
    pub references: usize,

    pub bytes: i64,
    pub blocks: i64,
    /// Admitted, and not yet obtained.
    pub pending: i64,
    /// The part of `bytes` in reservations and pinned buffers.
    pub off_heap: i64,
    pub pinned: i64,

    /// The credit of its borrowers' lanes.
    pub lent: i64,
    pub borrowers: u32,
    /// The latest of them, unless `bytes` has changed since. Only that lane's highest drift is
    /// known to have come on top of the present `bytes`, so only it can raise the peak.
    pub latest_borrower: Option<LaneId>,
    /// It lends nothing for this many more requests.
    pub cooldown: u32,

    pub eligible_requests: u64,
    /// Its peaks and running totals. The present bytes and blocks are filled in as it is read.
    pub history: Figures,
}

/// A snapshot of an account.
#[derive(Clone, Copy, Debug, Default)]
pub struct Figures {
    pub bytes: usize,
    pub blocks: usize,
    pub pinned: usize,
    pub peak: usize,
    /// The peak of everything but pinned buffers.
    pub peak_heap: usize,
    pub peak_pinned: usize,
    /// Reservations and pinned buffers, less the excused ones.
    pub off_heap: usize,
    /// Requests granted, resizes included.
    pub allocations: u64,
    pub misuses: u64,
    /// The first request that the limit had no room for.
    pub breach: Option<usize>,
    pub has_refused_nth: bool,
}

#[cfg(not(loom))]
impl Figures {
    /// The part that a parent process is told.
    pub fn counted(&self) -> Counted {
        Counted {
            bytes: self.bytes,
            peak: self.peak,
            peak_heap: self.peak_heap,
            peak_pinned: self.peak_pinned,
            allocations: self.allocations,
        }
    }
}

/// The most that can be counted. It leaves room to add any three figures without wrapping.
pub const MOST_BYTES: usize = match usize::BITS {
    64 => usize::MAX / 8,
    _ => usize::MAX,
};

pub fn signed(bytes: usize) -> i64 {
    bytes.min(MOST_BYTES) as i64
}

pub fn unsigned(count: i64) -> usize {
    usize::try_from(count.max(0)).unwrap_or(usize::MAX)
}

impl Account {
    pub const fn new(name: Name, parent: AccountId, rules: Rules) -> Self {
        Self {
            name,
            parent,
            rules,
            has_rules: rules.limit.is_some() || rules.refuse_nth.is_some(),
            profile: None,
            references: 1,
            bytes: 0,
            blocks: 0,
            pending: 0,
            off_heap: 0,
            pinned: 0,
            lent: 0,
            borrowers: 0,
            latest_borrower: None,
            cooldown: 0,
            eligible_requests: 0,
            history: Figures {
                bytes: 0,
                blocks: 0,
                pinned: 0,
                peak: 0,
                peak_heap: 0,
                peak_pinned: 0,
                off_heap: 0,
                allocations: 0,
                misuses: 0,
                breach: None,
                has_refused_nth: false,
            },
        }
    }

    pub const fn root() -> Self {
        let rules = Rules {
            limit: None,
            limit_is_soft: false,
            refuse_nth: None,
            traces_sites: false,
            excused: false,
            exact: false,
        };
        Self::new(Name::new(), AccountId::ROOT, rules)
    }

    pub fn is_unused(&self) -> bool {
        self.references == 0 && self.borrowers == 0 && self.blocks == 0
    }

    /// What is left under `limit` if every borrower uses all its credit.
    pub fn room(&self, limit: usize) -> i64 {
        signed(limit) - self.bytes - self.pending - self.lent
    }

    pub fn hard_limit(&self) -> Option<usize> {
        self.rules.limit.filter(|_| !self.rules.limit_is_soft)
    }

    /// A soft limit matters only until it is first broken.
    pub fn limit_to_watch(&self) -> Option<usize> {
        let is_spent = self.rules.limit_is_soft && self.history.breach.is_some();
        self.rules.limit.filter(|_| !is_spent)
    }

    /// How much more it held when the lane's drift was at its highest, as far as that is known.
    pub fn below_high(&self, counts: &LaneCounts) -> i64 {
        match self.latest_borrower == Some(counts.lane) {
            true => (counts.high - counts.drift).max(0),
            false => 0,
        }
    }

    /// Whether holding `bytes` would make a new peak, of all its memory or of the heap.
    pub fn would_peak(&self, bytes: i64) -> bool {
        unsigned(bytes) > self.history.peak
            || unsigned(bytes - self.pinned) > self.history.peak_heap
    }

    /// Notes that it has held `bytes`.
    pub fn update_peaks(&mut self, bytes: i64) {
        let history = &mut self.history;
        history.peak = history.peak.max(unsigned(bytes));
        history.peak_heap = history.peak_heap.max(unsigned(bytes - self.pinned));
        history.peak_pinned = history.peak_pinned.max(unsigned(self.pinned));
    }

    /// Counts a request towards failure injection, and gives its number if it is to be refused.
    pub fn picks_for_failure(&mut self, block_bytes: usize) -> Option<u64> {
        let (nth, from_bytes) = self.rules.refuse_nth?;
        self.eligible_requests += u64::from(block_bytes >= from_bytes);
        let is_picked = self.eligible_requests == nth && !self.history.has_refused_nth;
        self.history.has_refused_nth |= is_picked;
        is_picked.then_some(nth)
    }

    /// Its profile, with the heap bytes that the profile explains.
    pub fn sampled_heap(&mut self) -> Option<(&mut Profile, usize)> {
        Some((self.profile.as_mut()?, unsigned(self.bytes - self.off_heap)))
    }
}
