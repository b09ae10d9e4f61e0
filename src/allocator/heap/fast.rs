//! The fast path: a block that is recorded and counted on the thread's credit.
//!
//! These functions call nothing and wait for nothing. When anything more is needed they count
//! nothing and say so. Each step has a *narrow* form, short enough to inline, for a small block in
//! the thread's window, and a general one that finds any slot. A large block needs large credit.
//!
//! A `realloc` takes two steps, since the lane must not be held while the allocator beneath runs.
//! Between them the block is already counted at its new size, and the lane has its record.

use std::alloc::Layout;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use crate::allocator::admission::policy;
use crate::allocator::map::slots::{self, RecordSlot};
use crate::allocator::map::{AccountId, Format, Narrow, Record, SMALL_BELOW, Slot, Window};
use crate::allocator::thread::{Hold, ThreadState};

/// The window follows one in this many blocks that miss it. Moving it is an atomic update.
const MISSES_PER_MOVE: u64 = 64;

/// Whose blocks these are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Front {
    Rust,
    /// C may free a block behind the ledger's back, so a new one may cover a stale record.
    C,
}

/// Holds the lane, if it is open and `address` has a slot in its window. Null has none.
#[inline(always)]
fn hold_narrow(
    thread: &ThreadState,
    address: usize,
) -> Option<(Hold<'static>, &'static AtomicU16)> {
    let (hold, index) = thread.lane().hold_if(|key| Window::index(key, address))?;
    Some((hold, thread.window.get().slot(index)?))
}

/// The layout [fits](Narrow::fits).
#[inline(always)]
pub fn add_narrow(
    thread: &ThreadState,
    address: usize,
    layout: Layout,
    front: Front,
) -> Option<()> {
    let (hold, slot) = hold_narrow(thread, address)?;
    if front == Front::C && (slot.get() != 0 || slots::may_be_outside_narrow(address)) {
        return None;
    }
    let drift = hold.grown_by(layout.size())?;
    thread.skip_sampling(layout.size())?;
    hold.count_allocation(drift);
    slot.store(thread.narrow_tag.get().word(layout), Relaxed);
    Some(())
}

/// Whether a new block of C's may cover a stale record, and so must not be [added](add).
#[inline(always)]
pub fn may_cover_stale(address: usize, layout: Layout) -> bool {
    match layout.size() < SMALL_BELOW && !policy::expects_stale() {
        true => slots::find(address).is_some(),
        false => slots::any_starts_in(&Record::new(address, layout, AccountId::ROOT).span()),
    }
}

#[inline(always)]
pub fn add(thread: &ThreadState, address: usize, layout: Layout) -> Option<()> {
    add_own(thread, hold_for(thread, layout.size())?, address, layout)
}

/// [`add`] for a block that needs nothing but its record: no fill, and no search for stale ones.
#[inline(always)]
pub fn add_plain(thread: &ThreadState, address: usize, layout: Layout) -> Option<()> {
    (layout.size() <= thread.largest_plain.get()).then_some(())?;
    add_own(thread, thread.lane().hold()?, address, layout)
}

#[inline(always)]
fn add_own(thread: &ThreadState, hold: Hold, address: usize, layout: Layout) -> Option<()> {
    let record = Record::new(address, layout, hold.account());
    let place = RecordSlot::of(record)?;
    if !place.is_vacant() {
        return None;
    }
    let drift = hold.grown_by(record.size)?;
    thread.skip_sampling(record.size)?;
    if thread.uses_window.get()
        && Narrow::fits(layout)
        && hold.allocations().is_multiple_of(MISSES_PER_MOVE)
    {
        move_window(thread, &hold, address);
    }
    hold.count_allocation(drift);
    place.fill();
    Some(())
}

/// Comes before a large block is obtained, which must not happen unless it would be admitted.
#[inline(always)]
pub fn has_large_credit(thread: &ThreadState, block_bytes: usize) -> bool {
    thread.lane().has_room_for_large() && thread.large_credit.get().covers(block_bytes)
}

/// The thread [had large credit](has_large_credit) for the block, and has not locked since.
#[inline(always)]
pub fn add_large(thread: &ThreadState, address: usize, layout: Layout) -> Option<()> {
    let hold = thread.lane().hold()?;
    if address == 0 || slots::has_medium_at(address) {
        return None;
    }
    hold.add_large(&Record::new(address, layout, hold.account()))
}

#[inline(always)]
pub fn remove_large(thread: &ThreadState, address: usize, layout: Layout) -> Option<()> {
    let hold = thread.lane().hold()?;
    hold.remove_large(&Record::new(address, layout, hold.account()))
}

#[inline(always)]
fn hold_for(thread: &ThreadState, block_bytes: usize) -> Option<Hold<'static>> {
    if block_bytes > thread.largest_fast.get() {
        return None;
    }
    thread.lane().hold()
}

#[inline(always)]
fn move_window(thread: &ThreadState, hold: &Hold, address: usize) {
    if let Some((window, key)) = slots::window_around(address) {
        thread.window.set(window);
        thread.window_key.set(key);
        hold.rekey(key);
    }
}

/// Removes the record of a small block that has exactly this layout.
#[inline(always)]
pub fn remove_narrow(thread: &ThreadState, address: usize, layout: Layout) -> Option<()> {
    let word = thread.narrow_tag.get().word(layout);
    let (hold, slot) = hold_narrow(thread, address)?;
    if slot.load(Relaxed) != word {
        return None;
    }
    hold.count_free(hold.shrunk_by(layout.size())?);
    slot.set(0);
    Some(())
}

#[inline(always)]
pub fn remove(thread: &ThreadState, address: usize, layout: Layout) -> Option<()> {
    let hold = thread.lane().hold()?;
    remove_own(&hold, Record::new(address, layout, hold.account()))
}

/// [`remove`] for a block that needs no fill.
#[inline(always)]
pub fn remove_plain(thread: &ThreadState, address: usize, layout: Layout) -> Option<()> {
    (layout.size() <= thread.largest_plain.get()).then_some(())?;
    remove(thread, address, layout)
}

#[inline(always)]
fn remove_own(hold: &Hold, record: Record) -> Option<()> {
    let place = RecordSlot::of(record)?;
    if !place.is_filled() {
        return None;
    }
    hold.count_free(hold.shrunk_by(record.size)?);
    place.clear();
    Some(())
}

/// [`remove_narrow`] for C, which frees by address alone.
#[inline(always)]
pub fn take_narrow(thread: &ThreadState, address: usize) -> Option<()> {
    let (hold, slot) = hold_narrow(thread, address)?;
    let record = Narrow::unpack(address, slot.get())?.record;
    if record.account != hold.account() {
        return None;
    }
    hold.count_free(hold.shrunk_by(record.size)?);
    slot.set(0);
    Some(())
}

pub fn take(thread: &ThreadState, address: usize) -> Option<Record> {
    let hold = thread.lane().hold()?;
    let mut record = slots::find(address)?.record;
    // The slot does not match this if it holds a stub, or another account's block.
    record.account = hold.account();
    remove_own(&hold, record).map(|()| record)
}

/// Counts a block at its new size, and takes its record out. Gives that record, for [`end_resize`].
#[inline(always)]
pub fn begin_resize(
    thread: &ThreadState,
    address: usize,
    layout: Layout,
    new_size: usize,
) -> Option<Record> {
    let hold = hold_for(thread, new_size)?;
    let old = Record::new(address, layout, hold.account());
    let place = RecordSlot::of(old)?;
    if !place.is_filled() {
        return None;
    }
    let drift = match new_size.checked_sub(old.size) {
        Some(growth) => {
            let drift = hold.grown_by(growth)?;
            thread.skip_sampling(growth)?;
            drift
        }
        None => hold.shrunk_by(old.size - new_size)?,
    };
    hold.count_resize(
        drift,
        Record {
            size: new_size,
            ..old
        },
    );
    place.clear();
    Some(old)
}

/// Stores the record of the resized block.
#[inline(always)]
pub fn end_resize(thread: &ThreadState, record: Record) -> Option<()> {
    let _hold = thread.lane().hold()?;
    let place = RecordSlot::of(record)?;
    if policy::expects_stale() || !place.is_vacant() {
        return None;
    }
    place.fill();
    thread.lane().end_resize();
    Some(())
}
