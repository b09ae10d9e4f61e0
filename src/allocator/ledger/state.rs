//! Keeps the map, the accounts and their profiles in step as blocks come and go.

use std::ops::Range;

use super::account::{signed, unsigned};
use super::accounts::Accounts;
use super::credit::COOLDOWN;
use crate::allocator::map::{AccountId, LARGEST_MEDIUM, Map, Record};
use crate::allocator::stacks::{Gap, Profile, Traces};
use crate::allocator::thread::{LANES, Lane, LaneCounts};
use crate::os::debug_assert_nounwind;
use crate::os::pages::{self, PageVec, Pages};

/// Everything that the ledger's lock guards.
pub struct Ledger {
    pub map: Map,
    pub accounts: Accounts,
    pub traces: Traces,
    /// The blocks that the slow path is resizing, whose records are out of the map.
    resizing: PageVec<Record>,
    /// Goes up whenever a large block comes or goes.
    pub large_changes: u64,
    /// The one lane that may have *large credit*.
    ///
    /// A thread that has just freed a large block may allocate another without the lock, and keep
    /// its record in the lane. The accounts do not show that credit, and the map does not show that
    /// block. Neither has to, because whoever takes the lock first ends that credit. So a loop over a
    /// large buffer is fast while other threads need no lock, and nothing else has to know of it.
    large_borrower: Option<&'static Lane>,
    /// After a recall of large credit, this many chances to lend it are passed over.
    large_cooldown: u32,
}

impl Ledger {
    pub(super) const fn new() -> Self {
        Self {
            map: Map::new(),
            accounts: Accounts::new(&LANES),
            traces: Traces::new(),
            resizing: PageVec::new_in(Pages),
            large_changes: 0,
            large_borrower: None,
            large_cooldown: 0,
        }
    }

    /// Whether large credit may be lent now. Each call counts towards the end of a cooldown.
    pub fn offers_large_credit(&mut self) -> bool {
        self.large_cooldown = self.large_cooldown.saturating_sub(1);
        self.large_cooldown == 0
    }

    /// Notes that the caller's open lane has large credit. The lock must be released next.
    pub fn lend_large(&mut self, lane: &'static Lane) {
        debug_assert_nounwind!(lane.is_open() && self.large_borrower.is_none());
        self.large_borrower = Some(lane);
    }

    /// Settles the lanes that the ledger must be up to date with: the large borrower's, and then
    /// the caller's `own`. Gives what the latter had counted.
    #[inline]
    pub(super) fn catch_up(&mut self, own: &Lane) -> Option<LaneCounts> {
        let large_borrower = self.large_borrower.take();
        if let Some(other) = large_borrower.filter(|lane| lane.id() != own.id()) {
            self.large_cooldown = COOLDOWN;
            self.accounts
                .recall_lanes(&|_, lane| lane.id() == other.id());
        }
        let counts = own.close().inspect(|&counts| self.accounts.settle(counts));
        if let Some(record) = large_borrower.and_then(Lane::take_large) {
            self.map.reserve();
            self.map.insert(record);
            self.large_changes += 1;
        }
        counts
    }

    /// Adds to the bytes and blocks of `id`.
    pub fn count(&mut self, id: AccountId, bytes: i64, blocks: i64) {
        self.accounts.count(id, bytes, blocks);
        self.large_changes += u64::from(bytes.abs() > signed(LARGEST_MEDIUM));
    }

    /// Uncounts a record that was taken from the map.
    pub fn uncount(&mut self, record: Record) {
        uncount(&mut self.accounts, &mut self.traces, record);
        self.large_changes += u64::from(record.size > LARGEST_MEDIUM);
    }

    /// Removes and uncounts the records that start in `span`, and says whether there were any.
    pub fn uncount_all_in(&mut self, span: &Range<usize>) -> bool {
        let mut found = false;
        self.map.take_all_in(span, |record| {
            uncount(&mut self.accounts, &mut self.traces, record);
            found = true;
        });
        self.large_changes += u64::from(found);
        found
    }

    /// Marks bytes of `id` as held outside the heap, `pinned` of them pinned. Negative bytes undo it.
    pub fn mark_off_heap(&mut self, id: AccountId, bytes: i64, pinned: i64) {
        self.accounts.recall_for_exact_peak(id);
        let mut is_excused = false;
        self.accounts.update(id, |account| {
            account.off_heap += bytes;
            account.pinned += pinned;
            debug_assert_nounwind!(0 <= account.pinned && account.pinned <= account.off_heap);
            is_excused |= account.rules.excused;
            if !is_excused {
                account.history.off_heap = unsigned(signed(account.history.off_heap) + bytes);
            }
        });
    }

    /// Keeps a record that was taken from the map where a walk will find it, unless the system has no memory.
    pub fn begin_resize(&mut self, record: Record) -> bool {
        let has_room = self.map.reserve() && self.resizing.try_reserve(1).is_ok();
        if has_room {
            self.resizing.push(record);
        }
        has_room
    }

    pub fn end_resize(&mut self, record: Record) {
        let index = self.resizing.iter().position(|&other| other == record);
        debug_assert_nounwind!(index.is_some());
        if let Some(index) = index {
            self.resizing.swap_remove(index);
        }
    }

    /// The live blocks that are `wanted`, at one instant.
    pub fn records(&mut self, wanted: impl Fn(&Accounts, &Record) -> bool) -> PageVec<Record> {
        self.accounts.recall(AccountId::ROOT);
        debug_assert_nounwind!(!LANES.iter().any(Lane::is_open));
        let resizing = LANES.iter().filter_map(Lane::resizing);
        let resizing = resizing.chain(self.resizing.iter().copied());
        let mut records = PageVec::new_in(Pages);
        (self.map.records().chain(resizing))
            .filter(|record| wanted(&self.accounts, record))
            .for_each(|record| pages::push_or_abort(&mut records, record));
        records
    }

    pub fn large_records(&self) -> impl Iterator<Item = Record> {
        self.map
            .large_records()
            .chain(self.resizing.iter().copied())
    }

    /// The nearest profile in the lineage of `id`, with the heap bytes that it explains.
    pub fn profile(&mut self, id: AccountId) -> Option<(&mut Profile, usize)> {
        profile(&mut self.accounts, id)
    }

    /// Shows the profile of `id` how much is live.
    pub fn observe(&mut self, id: AccountId) {
        if let Some((profile, live)) = self.profile(id) {
            profile.observe(live);
        }
    }

    pub fn next_gap(&mut self, id: AccountId) -> Gap {
        self.profile(id)
            .map_or(Gap::NEVER, |(profile, _)| profile.next_gap())
    }

    /// Trims the map if that is due.
    pub fn trim_if_due(&mut self) {
        let live_blocks = |ledger: &Self| unsigned(ledger.accounts[AccountId::ROOT].blocks);
        if self.map.is_trim_due(live_blocks(self)) {
            self.accounts.recall(AccountId::ROOT);
            debug_assert_nounwind!(!LANES.iter().any(Lane::is_open));
            self.map.trim(live_blocks(self));
        }
    }
}

fn uncount(accounts: &mut Accounts, traces: &mut Traces, record: Record) {
    accounts.count(record.account, -signed(record.size), -1);
    if let Some(site) = record.site {
        traces.release(site);
    }
    if let Some((profile, live)) = profile(accounts, record.account) {
        if let Some(sample) = record.sample {
            profile.remove(sample, record.size);
        }
        profile.observe(live);
    }
    accounts.close_if_unused(record.account);
}

fn profile(accounts: &mut Accounts, id: AccountId) -> Option<(&mut Profile, usize)> {
    let (nearest, _) = (accounts.lineage(id)).find(|(_, account)| account.profile.is_some())?;
    accounts[nearest].sampled_heap()
}
