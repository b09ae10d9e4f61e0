//! Opens the fast path: the last step of every slow one.

use super::{backtraces, exhaustion, headroom, policy};
use crate::allocator::ledger::{Locked, context, signed};
use crate::allocator::map::{LARGEST_MEDIUM, Narrow, NarrowTag, SMALL_BELOW};
use crate::allocator::thread::{NO_WINDOW, Thread};
use crate::settings;

/// Lends this thread as much as its scopes, the process's bounds and the next sample allow.
/// `block_bytes` is the size of the block, if any, that it has just allocated or freed.
pub fn lend(books: &mut Locked, block_bytes: Option<usize>) {
    books.review();
    let thread = Thread::get();
    // A loop over large blocks or pinned buffers would borrow and settle for nothing.
    if block_bytes.is_none_or(|bytes| bytes > LARGEST_MEDIUM) && !thread.used_last_credit.take() {
        return;
    }
    let must_ask =
        thread.is_fallible.get() || backtraces::is_under_way() || std::thread::panicking();
    let Some(policy) = policy::started().filter(|_| !must_ask) else {
        return;
    };
    let Some(lane) = books.own_lane(thread) else {
        return;
    };
    let account = context::current();
    // Each of its blocks needs a stack.
    if books.accounts[account].rules.traces_sites {
        return;
    }
    let gap = books.next_gap(account);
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
    let Some(credit) = books.accounts.offer(account, most, ceiling) else {
        return;
    };

    let uses_window = Narrow::serves(account)
        && largest >= SMALL_BELOW
        && !policy.fills
        && !policy::expects_stale();
    let key = if uses_window {
        thread.window_key.get()
    } else {
        NO_WINDOW
    };
    thread.uses_window.set(uses_window);
    thread.narrow_tag.set(NarrowTag::of(account));
    thread.largest_fast.set(largest);
    thread.has_checked_credit.set(is_checked);
    thread.fill.set(settings::get().fill);
    thread.fill_freed.set(settings::get().fill_freed);
    thread.start_gap(gap);
    books.accounts.lend(lane, account, credit, key);
}
