//! The common case: a small block, recorded and counted in one step.
//!
//! These functions call nothing and wait for nothing. When anything more is needed they change
//! nothing and say so, and the caller takes the general path.

use std::alloc::Layout;
use std::sync::atomic::Ordering::Relaxed;

use super::{LARGE, OWNED, PLAIN, increment, table};
use crate::ledger::access::{self, Access};
use crate::ledger::shortcut::OwnLane;
use crate::ledger::tally::LANE_SLACK;
use crate::ledger::{OwnerId, Record, SiteId, totals};

/// Records a block that has no owner, and counts it in the process's total.
#[inline(always)]
pub fn insert_plain(lane: OwnLane, address: usize, layout: Layout) -> bool {
    let record = record(address, layout, OwnerId::NONE);
    count_if(
        lane,
        layout.size(),
        #[inline(always)]
        |access| PLAIN.insert_in_place(access, &record),
    )
}

/// Likewise for a block of `owner`, which the caller charges.
#[inline(always)]
pub fn insert_owned(lane: OwnLane, address: usize, layout: Layout, owner: OwnerId) -> bool {
    let record = record(address, layout, owner);
    count_if(
        lane,
        layout.size(),
        #[inline(always)]
        |access| OWNED.insert_in_place(access, &record),
    )
}

/// The reverse of [`insert_plain`], for a block with exactly this layout.
#[inline(always)]
pub fn remove_plain(lane: OwnLane, address: usize, layout: Layout) -> bool {
    let record = record(address, layout, OwnerId::NONE);
    uncount_if(lane, layout.size(), |access| {
        PLAIN.take_any_owner(access, &record)
    })
    .is_some()
}

/// The reverse of [`insert_owned`], for a block with exactly this layout. Gives its owner.
#[inline(always)]
pub fn remove_owned(lane: OwnLane, address: usize, layout: Layout) -> Option<OwnerId> {
    let record = record(address, layout, OwnerId::NONE);
    uncount_if(lane, layout.size(), |access| {
        OWNED.take_any_owner(access, &record)
    })
}

/// [`insert_plain`] for C, which may have freed an earlier block at `address` behind the ledger's back.
#[inline(always)]
pub fn insert_if_unknown(address: usize, layout: Layout) -> bool {
    let Some(lane) = access::own_lane() else {
        return false;
    };
    count_if(lane, layout.size(), |access| {
        table::is_empty()
            && OWNED.is_vacant(access, address)
            && LARGE.is_vacant(access, address)
            && PLAIN.insert_in_place(access, &record(address, layout, OwnerId::NONE))
    })
}

/// [`remove_plain`] for C, which frees by address alone. Gives the block's size.
#[inline(always)]
pub fn uncount(address: usize) -> Option<usize> {
    let hold = access::try_hold()?;
    let lane = hold.lane();
    if lane.frees.load(Relaxed) >= lane.next_review.load(Relaxed) {
        return None;
    }
    let size = PLAIN.take(&hold, address)?.size;
    increment(&lane.frees);
    totals::subtract_holding(&hold, size);
    Some(size)
}

#[inline(always)]
fn count_if(lane: OwnLane, size: usize, store: impl FnOnce(&Access) -> bool) -> bool {
    let Some(hold) = lane.try_hold() else {
        return false;
    };
    let lane = hold.lane();
    let unpublished = lane.unpublished.load(Relaxed) + size as i64;
    let done = unpublished < LANE_SLACK && store(&hold);
    if done {
        lane.unpublished.store(unpublished, Relaxed);
        increment(&lane.allocations);
    }
    done
}

#[inline(always)]
fn uncount_if(
    lane: OwnLane,
    size: usize,
    take: impl FnOnce(&Access) -> Option<OwnerId>,
) -> Option<OwnerId> {
    let hold = lane.try_hold()?;
    let lane = hold.lane();
    let unpublished = lane.unpublished.load(Relaxed) - size as i64;
    if unpublished <= -LANE_SLACK || lane.frees.load(Relaxed) >= lane.next_review.load(Relaxed) {
        return None;
    }
    let owner = take(&hold)?;
    lane.unpublished.store(unpublished, Relaxed);
    increment(&lane.frees);
    Some(owner)
}

#[inline(always)]
fn record(address: usize, layout: Layout, owner: OwnerId) -> Record {
    Record {
        address,
        size: layout.size(),
        align: layout.align(),
        owner,
        site: SiteId::NONE,
    }
}
