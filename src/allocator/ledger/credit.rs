//! Credit: the bytes that a thread may take without asking.
//!
//! An account lends only a share of what is left under its limit, so its borrowers together cannot
//! pass it. Credit is recalled before anything is refused, which keeps every limit exact.

use super::account::{Figures, signed, unsigned};
use super::accounts::Accounts;
use crate::allocator::map::AccountId;
use crate::allocator::thread::{Lane, Loan};

/// A recall interrupts every running thread. An account that needed one serves this many requests
/// under the lock, which together cost about as much, before it lends again.
pub const COOLDOWN: u32 = if cfg!(loom) { 0 } else { 1024 };

impl Accounts {
    /// A closed lane for the calling thread alone, if one is left.
    pub fn claim_lane(&mut self) -> Option<&'static Lane> {
        let lane = self.lanes.claim()?;
        // Its last thread may have left without settling.
        if let Some(loan) = lane.close() {
            self.settle(loan);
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
            account.undisturbed = Some(lane.id());
        });
        lane.open(id, credit, key);
    }

    /// Books what a lane did, now that it is closed.
    pub fn settle(&mut self, loan: Loan) {
        self.update(loan.account, |account| {
            account.history.allocations += loan.allocations;
            account.lent -= loan.credit;
            account.borrowers -= 1;
        });
        self.add(loan.account, loan.drift, loan.blocks, Some(&loan));
        self.close_if_unused(loan.account);
    }

    fn add(&mut self, id: AccountId, bytes: i64, blocks: i64, loan: Option<&Loan>) {
        let lanes = self.lanes;
        let mut next = Some(id);
        while let Some(id) = next {
            let account = &mut self[id];
            account.bytes += bytes;
            account.blocks += blocks;
            let mut top = account.bytes + loan.map_or(0, |loan| account.fall(loan));
            // What other threads have freed and not settled is no part of the process's peak.
            if id == AccountId::ROOT && account.borrowers > 0 && account.would_peak(top) {
                top += lanes.drift();
            }
            account.reach(top);
            account.undisturbed = None;
            next = (id != AccountId::ROOT).then_some(account.parent);
        }
    }

    /// Closes and settles every lane that borrows from `id` or from a descendant.
    pub fn recall(&mut self, id: AccountId) {
        if self[id].borrowers > 0 {
            self.recall_lanes(&|accounts, lane| accounts.is_within(lane.account(), id));
        }
    }

    /// Closes and settles the open lanes that are `wanted`.
    pub fn recall_lanes(&mut self, wanted: &dyn Fn(&Self, &Lane) -> bool) {
        self.recalls += 1;
        let lanes = self.lanes;
        lanes.begin_recall(|lane| wanted(self, lane));
        lanes.end_recall(|loan| self.settle(loan));
    }

    /// Whether `bytes` more keep `id` within `limit`. If not, gives its exact bytes in use.
    pub fn fit(&mut self, id: AccountId, bytes: usize, limit: usize) -> Result<(), usize> {
        let fits = |accounts: &Self| signed(bytes) <= accounts[id].room(limit);
        if !fits(self) {
            self.recall_and_cool(id);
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
        self.make_way(id);
        self.add(id, bytes, blocks, None);
    }

    /// Comes before a change to `id`. An exact peak needs each change in its true order, so the
    /// credit of another thread in such an account is recalled.
    pub fn make_way(&mut self, id: AccountId) {
        let lineage = self.lineage(id);
        let shared = lineage.filter(|(_, account)| account.rules.exact && account.borrowers > 0);
        if let Some((outermost, _)) = shared.last() {
            self.recall_and_cool(outermost);
        }
    }

    fn recall_and_cool(&mut self, id: AccountId) {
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
        let (mut allocations, mut fall) = (account.history.allocations, 0);
        let loans = self.lanes.iter().filter_map(Lane::loan);
        let loans = loans.filter(|loan| self.is_within(loan.account, id));
        for loan in loans.take(account.borrowers as usize) {
            bytes += loan.drift;
            blocks += loan.blocks;
            allocations += loan.allocations;
            fall += account.fall(&loan);
        }

        let account = &mut self[id];
        account.reach(bytes + fall);
        Figures {
            bytes: unsigned(bytes),
            blocks: unsigned(blocks),
            pinned: unsigned(account.pinned),
            allocations,
            ..account.history
        }
    }
}
