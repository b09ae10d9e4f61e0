//! The common case for C, which frees by address alone and may free behind the ledger's back.

use std::alloc::Layout;
use std::sync::atomic::Ordering::Relaxed;

use super::{LARGE, OWNED, PLAIN, increment, insert_plain_if, table};
use crate::ledger::access::{self, Access};
use crate::ledger::totals;

/// [`quick_insert`](super::quick_insert), which also gives up if `address` may have a record.
#[inline(always)]
pub fn quick_insert_if_unknown(address: usize, layout: Layout) -> bool {
    let is_unknown = |access: &Access| {
        table::is_empty() && OWNED.is_vacant(access, address) && LARGE.is_vacant(access, address)
    };
    insert_plain_if(is_unknown, address, layout)
}

/// Removes and uncounts a small block that no scope owns, and gives its size. It waits for
/// nothing: `None` means that nothing changed, not that there is no record.
#[inline(always)]
pub fn quick_uncount(address: usize) -> Option<usize> {
    let hold = access::try_hold()?;
    let lane = hold.lane();
    if lane.frees.load(Relaxed) + 1 >= lane.next_review.load(Relaxed) {
        return None;
    }
    let size = PLAIN.take(&hold, address)?.size;
    increment(&lane.frees);
    totals::subtract_holding(&hold, size);
    Some(size)
}
