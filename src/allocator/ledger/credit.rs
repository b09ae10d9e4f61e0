//! Credit: the bytes that a thread may take without asking.
//!
//! An account lends only a share of what is left under its limit, so its borrowers together cannot
//! pass it. Credit is recalled before anything is refused, which keeps every limit exact.
//!
//! For example, a scope with 100 KiB left lends one thread 50 KiB, and a second 12.5 KiB. Neither
//! takes the lock until it has used that up. If a third asks for 60 KiB, the 37.5 KiB that are not
//! lent are too few, so both lanes are closed and settled, and the request is held against what
//! is really in use.

use super::account::{Figures, signed, unsigned};
use super::accounts::Accounts;
use crate::allocator::map::AccountId;
use crate::allocator::thread::{Lane, LaneCounts};
use crate::os::debug_assert_nounwind;

/// A recall interrupts every running thread. An account that needed one serves this many requests
/// under the lock, which together cost about as much, before it lends again.
pub const COOLDOWN: u32 = if cfg!(loom) { 0 } else { 1024 };

impl Accounts {
    /// A closed lane for the calling thread alone, if one is left.
    pub fn claim_lane(&mut self) -> Option<&'static Lane> {
        let lane = self.lanes.claim()?;
        // Its last thread may have left without settling.
        if let Some(counts) = lane.close() {
            self.settle(counts);
        }
        Some(lane)
    }

    /// The credit that `id` can give one more lane, up to `most`. `ceiling` bounds the process.
    pub fn offer(&mut self, id: AccountId, most: i64, ceiling: Option<usize>) -> Option<i64> {
        let mut can_lend = true;
        let mut credit = most;
        let share = |room: i64, borrowers: u32| room.div_euclid(2 * (i64::from(borrowers) + 1));
        self.update(id, |account| {
            can_lend &= account.cooldown == 0
                && account.rules.refuse_nth.is_none()
                && !(account.rules.exact && account.borrowers > 0);
            account.cooldown = account.cooldown.saturating_sub(1);
            if let Some(limit) = account.limit_to_watch() {
                credit = credit.min(share(account.room(limit), account.borrowers));
            }
        });
        if let Some(ceiling) = ceiling {
            let root = &self[AccountId::ROOT];
            credit = credit.min(share(root.room(ceiling), root.borrowers));
        }
        (can_lend && credit >= 0).then_some(credit)
    }

    /// Opens the calling thread's lane with credit that was [offered](Self::offer).
    pub fn lend(&mut self, lane: &Lane, id: AccountId, credit: i64, key: u64) {
        self.update(id, |account| {
            account.lent += credit;
            account.borrowers += 1;
            debug_assert_nounwind!(
                account
                    .limit_to_watch()
                    .is_none_or(|limit| account.room(limit) >= 0)
            );
            account.latest_borrower = Some(lane.id());
        });
        lane.open(id, credit, key);
    }

    /// Adds to the accounts what a lane has counted, now that it is closed.
    pub fn settle(&mut self, counts: LaneCounts) {
        self.update(counts.account, |account| {
            debug_assert_nounwind!(account.borrowers > 0 && account.lent >= counts.credit);
            account.history.allocations += counts.allocations;
            account.lent -= counts.credit;
            account.borrowers -= 1;
        });
        self.add(counts.account, counts.drift, counts.blocks, Some(&counts));
        self.close_if_unused(counts.account);
    }

    fn add(&mut self, id: AccountId, bytes: i64, blocks: i64, counts: Option<&LaneCounts>) {
        let lanes = self.lanes;
        let mut next = Some(id);
        while let Some(id) = next {
            let account = &mut self[id];
            account.bytes += bytes;
            account.blocks += blocks;
            let mut top = account.bytes + counts.map_or(0, |counts| account.below_high(counts));
            // What other threads have freed and not settled is no part of the process's peak.
            if id == AccountId::ROOT && account.borrowers > 0 && account.would_peak(top) {
                top += lanes.drift();
            }
            account.update_peaks(top);
            account.latest_borrower = None;
            next = (id != AccountId::ROOT).then_some(account.parent);
        }
    }

    /// Closes and settles every lane that borrows from `id` or from a descendant.
    pub fn recall(&mut self, id: AccountId) {
        if self[id].borrowers > 0 {
            self.recall_lanes(&|accounts, lane| accounts.is_within(lane.account(), id));
            // Settling may have closed the account, whose id then reads as the root.
            debug_assert_nounwind!(id != AccountId::ROOT || self[id].borrowers == 0);
        }
        debug_assert_nounwind!(self[id].borrowers > 0 || self[id].lent == 0);
    }

    /// Closes and settles the open lanes that are `wanted`.
    pub fn recall_lanes(&mut self, wanted: &dyn Fn(&Self, &Lane) -> bool) {
        self.recalls += 1;
        let lanes = self.lanes;
        lanes.begin_recall(|lane| wanted(self, lane));
        lanes.end_recall(|counts| self.settle(counts));
    }

    /// Whether `bytes` more keep `id` within `limit`. If not, gives its exact bytes in use.
    pub fn fit(&mut self, id: AccountId, bytes: usize, limit: usize) -> Result<(), usize> {
        let fits = |accounts: &Self| signed(bytes) <= accounts[id].room(limit);
        if !fits(self) {
            self.recall_with_cooldown(id);
        }
        let in_use = unsigned(self[id].bytes + self[id].pending);
        fits(self).then_some(()).ok_or(in_use)
    }

    /// Notes the soft limits in the lineage of `id` that `bytes` more would break.
    pub fn note_soft_breaches(&mut self, id: AccountId, bytes: usize) {
        let mut next = Some(id);
        while let Some(id) = next {
            if let Some(limit) = self[id].limit_to_watch()
                && self[id].rules.limit_is_soft
                && self.fit(id, bytes, limit).is_err()
            {
                self[id].history.breach = Some(bytes);
            }
            next = self.parent(id);
        }
    }

    /// Adds to the bytes and blocks of `id`, without a lane.
    pub fn count(&mut self, id: AccountId, bytes: i64, blocks: i64) {
        self.recall_for_exact_peak(id);
        self.add(id, bytes, blocks, None);
    }

    /// Comes before a change to `id`. An exact peak needs each change in its true order, so the
    /// credit of another thread in such an account is recalled.
    pub fn recall_for_exact_peak(&mut self, id: AccountId) {
        let lineage = self.lineage(id);
        let shared = lineage.filter(|(_, account)| account.rules.exact && account.borrowers > 0);
        if let Some((outermost, _)) = shared.last() {
            self.recall_with_cooldown(outermost);
        }
    }

    fn recall_with_cooldown(&mut self, id: AccountId) {
        if self[id].borrowers > 0 {
            self[id].cooldown = COOLDOWN;
            self.recall(id);
        }
    }

    /// Figures that were each true at some moment during the call, whatever other threads do.
    pub fn exact_figures(&mut self, id: AccountId) -> Figures {
        if self[id].borrowers > 1 {
            self.recall(id);
        }
        self.figures(id)
    }

    /// With what its borrowers have counted so far, which they need not stop for.
    ///
    /// The lanes are read one after another. If a block is allocated on one and freed on another
    /// meanwhile, the sum may have either step without the other. So nothing that must be exact
    /// may rest on this.
    pub fn figures(&mut self, id: AccountId) -> Figures {
        let account = &self[id];
        let (mut bytes, mut blocks) = (account.bytes, account.blocks);
        let (mut allocations, mut below_high) = (account.history.allocations, 0);
        let borrowed = self.lanes.iter().filter_map(Lane::counts);
        let borrowed = borrowed.filter(|counts| self.is_within(counts.account, id));
        for counts in borrowed.take(account.borrowers as usize) {
            bytes += counts.drift;
            blocks += counts.blocks;
            allocations += counts.allocations;
            below_high += account.below_high(&counts);
        }

        let account = &mut self[id];
        account.update_peaks(bytes + below_high);
        Figures {
            bytes: unsigned(bytes),
            blocks: unsigned(blocks),
            pinned: unsigned(account.pinned),
            allocations,
            ..account.history
        }
    }
}
