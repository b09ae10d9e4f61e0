//! The three planes, and what a thread may do with them without the ledger's lock.
//!
//! These functions never grow the map. A thread that writes must hold its lane, which keeps a trim
//! from moving the slot.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64, AtomicUsize, fence};

use super::Record;
use super::format::{Format, Medium, Narrow, SMALL_BELOW, Slot, SlotEntry, Wide};
use super::plane::{Plane, Window};
use super::record::untagged;

pub(super) static NARROW: Plane<Narrow> = Plane::new();
pub(super) static WIDE: Plane<Wide> = Plane::new();
pub(super) static MEDIUM: Plane<Medium> = Plane::new();

/// The records in the table that no plane has a stub for.
pub(super) static WITHOUT_STUB: AtomicUsize = AtomicUsize::new(0);
/// Goes up as a trim begins and as it ends.
static TRIM_EDGES: AtomicUsize = AtomicUsize::new(0);

/// An entry, packed for the plane where it belongs.
pub(super) enum Word {
    Narrow(u64),
    Wide(u64),
    Medium(u64),
}

impl Word {
    #[inline(always)]
    pub(super) fn of(entry: &SlotEntry) -> Option<Self> {
        if entry.record.size >= SMALL_BELOW {
            return Medium::pack(entry).map(Self::Medium);
        }
        match Narrow::pack(entry) {
            Some(word) => Some(Self::Narrow(word)),
            None => Wide::pack(entry).map(Self::Wide),
        }
    }
}

#[inline(always)]
pub fn window_around(address: usize) -> Option<(Window, u64)> {
    Window::around(&NARROW, untagged(address))
}

/// The slot for a record that has no site and no sample, and its word.
pub struct RecordSlot(AnySlot, u64);

enum AnySlot {
    Narrow(&'static AtomicU16),
    Wide(&'static AtomicU32),
    Medium(&'static AtomicU64),
}

impl RecordSlot {
    /// `None` if the record does not pack, or the map would have to grow.
    #[inline(always)]
    pub fn of(record: Record) -> Option<Self> {
        let address = record.address;
        Some(match Word::of(&SlotEntry::whole(record))? {
            Word::Narrow(word) => Self(AnySlot::Narrow(NARROW.slot(address)?), word),
            Word::Wide(word) => Self(AnySlot::Wide(WIDE.slot(address)?), word),
            Word::Medium(word) => Self(AnySlot::Medium(MEDIUM.slot(address)?), word),
        })
    }

    #[inline(always)]
    pub fn is_vacant(&self) -> bool {
        self.get() == 0
    }

    /// Whether it holds exactly this record.
    #[inline(always)]
    pub fn is_filled(&self) -> bool {
        self.get() == self.1
    }

    #[inline(always)]
    pub fn fill(self) {
        self.set(self.1);
    }

    #[inline(always)]
    pub fn clear(self) {
        self.set(0);
    }

    #[inline(always)]
    fn get(&self) -> u64 {
        match self.0 {
            AnySlot::Narrow(slot) => slot.get(),
            AnySlot::Wide(slot) => slot.get(),
            AnySlot::Medium(slot) => slot.get(),
        }
    }

    #[inline(always)]
    fn set(&self, word: u64) {
        match self.0 {
            AnySlot::Narrow(slot) => slot.set(word),
            AnySlot::Wide(slot) => slot.set(word),
            AnySlot::Medium(slot) => slot.set(word),
        }
    }
}

#[inline(always)]
pub fn find(address: usize) -> Option<SlotEntry> {
    let address = untagged(address);
    NARROW
        .find(address)
        .or_else(|| WIDE.find(address))
        .or_else(|| MEDIUM.find(address))
}

/// Whether a medium or large block starts in the same KiB as `address`.
#[inline(always)]
pub fn has_medium_at(address: usize) -> bool {
    !MEDIUM.is_vacant(untagged(address))
}

#[inline(always)]
pub fn may_be_outside_narrow(address: usize) -> bool {
    let address = untagged(address);
    !(WIDE.is_vacant(address) && MEDIUM.is_vacant(address))
}

pub fn any_starts_in(span: &Range<usize>) -> bool {
    let mut found = false;
    for_each_in(span, |_| found = true);
    found
}

pub(super) fn for_each_in(span: &Range<usize>, mut visit: impl FnMut(SlotEntry)) {
    NARROW.for_each_in(span, &mut visit);
    WIDE.for_each_in(span, &mut visit);
    MEDIUM.for_each_in(span, visit);
}

/// Whether there is sure to be no record at `address`. This needs not even a lane.
#[inline]
pub fn is_unknown(address: usize) -> bool {
    let edges = TRIM_EDGES.load(Acquire);
    let is_missing = find(address).is_none() && WITHOUT_STUB.load(Relaxed) == 0;
    fence(Acquire);
    is_missing && edges.is_multiple_of(2) && edges == TRIM_EDGES.load(Relaxed)
}

/// Runs `trim`, during which [`is_unknown`] could miss a record that is being moved.
pub(super) fn while_moving(trim: impl FnOnce()) {
    TRIM_EDGES.fetch_add(1, Relaxed);
    fence(Release);
    trim();
    TRIM_EDGES.fetch_add(1, Release);
}
