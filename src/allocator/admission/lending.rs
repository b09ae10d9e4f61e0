//! Opens the fast path: the last step of every slow one.

use super::{backtraces, exhaustion, headroom, policy};
use crate::allocator::ledger::{Account, AccountId, Locked, MOST_BYTES, context, signed};
use crate::allocator::map::{LARGEST_MEDIUM, Narrow, NarrowTag, SMALL_BELOW};
use crate::allocator::thread::{Lane, LargeCredit, NO_WINDOW, ThreadState};
use crate::settings;

/// Lends this thread as much as its scopes, the process's bounds and the next sample allow.
/// `block_bytes` is the size of the block, if any, that it has just allocated or freed.
pub fn lend(ledger: &mut Locked, block_bytes: Option<usize>) {
    ledger.trim_if_due();
    let thread = ThreadState::get();
    // A loop over large blocks or pinned buffers would borrow and settle for nothing.
    if block_bytes.is_some_and(|bytes| bytes <= LARGEST_MEDIUM) || thread.used_last_credit.take() {
        open_lane(ledger, thread);
    }
}

/// [`lend`] after the Rust front has freed a block. If that was large, the thread may also have its
/// bytes again, as large credit. The lock must be released next.
pub fn lend_after_free(ledger: &mut Locked, block_bytes: usize) {
    if block_bytes <= LARGEST_MEDIUM || !ledger.offers_large_credit() {
        return lend(ledger, Some(block_bytes));
    }
    ledger.trim_if_due();
    let thread = ThreadState::get();
    if let Some(lane) = open_lane(ledger, thread)
        && let Some(credit) = large_credit(ledger, lane.account(), block_bytes)
    {
        thread.large_credit.set(credit);
        ledger.lend_large(lane);
    }
}

/// Credit for a block of up to `bytes`, if the slow path would do no more than admit and count it.
fn large_credit(ledger: &mut Locked, account: AccountId, bytes: usize) -> Option<LargeCredit> {
    let policy = policy::started()?;
    if policy.fills || policy::expects_stale() || ledger.profile(account).is_some() {
        return None;
    }
    let (headroom, expiry) = match policy.measure.is_some() && bytes > policy.threshold {
        true => (headroom::last_ceiling(), headroom::recent_until()),
        false => (MOST_BYTES, u64::MAX),
    };
    let ceiling = policy
        .limit
        .map_or(headroom, |limit| limit.bytes.min(headroom));
    let has_room = |(id, account): (_, &Account)| {
        let limit = match id {
            AccountId::ROOT => Some(ceiling),
            _ => account.limit_to_watch(),
        };
        limit.is_none_or(|limit| signed(bytes) <= account.room(limit))
    };
    let fits = ledger.accounts.lineage(account).all(has_room);
    fits.then_some(LargeCredit {
        // In a scope, a block of another size may be a backtrace's, and so not the scope's.
        least_bytes: if account == AccountId::ROOT { 0 } else { bytes },
        most_bytes: bytes,
        expiry,
    })
}

/// Gives the thread's lane, unless it can have no credit now.
fn open_lane(ledger: &mut Locked, thread: &ThreadState) -> Option<&'static Lane> {
    let must_ask =
        thread.is_fallible.get() || backtraces::is_under_way() || std::thread::panicking();
    let policy = policy::started().filter(|_| !must_ask)?;
    let lane = ledger.own_lane(thread)?;
    let account = context::current();
    // Each of its blocks needs a stack.
    if ledger.accounts[account].rules.traces_sites {
        return None;
    }
    let gap = ledger.next_gap(account);
    let most = exhaustion::most_credit().min(signed(gap.growth()));

    // Where every request is checked, the credit stands in for the checks.
    let is_checked = policy.threshold == 0;
    let (ceiling, largest) = if is_checked {
        let limit = policy.limit.map(|limit| limit.bytes);
        let headroom = policy.measure.map(|_| headroom::last_ceiling());
        (limit.into_iter().chain(headroom).min(), LARGEST_MEDIUM)
    } else {
        (None, policy.threshold.min(LARGEST_MEDIUM))
    };
    let credit = ledger.accounts.offer(account, most, ceiling)?;

    let largest_plain = match policy.fills || policy::expects_stale() {
        true => 0,
        false => largest,
    };
    let uses_window = Narrow::serves(account) && largest_plain >= SMALL_BELOW;
    let key = if uses_window {
        thread.window_key.get()
    } else {
        NO_WINDOW
    };
    thread.uses_window.set(uses_window);
    thread.narrow_tag.set(NarrowTag::of(account));
    thread.largest_fast.set(largest);
    thread.largest_plain.set(largest_plain);
    thread.large_credit.set(LargeCredit::NONE);
    thread.has_checked_credit.set(is_checked);
    thread.fill.set(settings::get().fill);
    thread.fill_freed.set(settings::get().fill_freed);
    thread.start_gap(gap);
    ledger.accounts.lend(lane, account, credit, key);
    Some(lane)
}
