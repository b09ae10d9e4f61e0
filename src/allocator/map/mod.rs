//! The map of live blocks: three planes of packed records, and a table for the rest.
//!
//! A *plane* is like a page table: an address picks a *slot*, which holds its block's size, alignment
//! and account in one word. A record that does not fit in a word goes in a hash table, and leaves a
//! *stub* in its slot, so that the fast path sees that the address is taken.
//!
//! The fast path reads and writes [`slots`] that are there already. [`Map`] does everything else,
//! under the ledger's lock.
//!
//! A record must be taken out *before* its block is freed or resized, because another thread may be
//! given the address at once.

mod format;
mod leaves;
mod plane;
mod record;
pub mod slots;
mod table;
mod trim;

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use crate::os::debug_assert_nounwind;
pub use format::{Format, LARGEST_MEDIUM, Narrow, NarrowTag, SMALL_BELOW, Slot};
use format::{Medium, SlotEntry, Wide};
use leaves::Leaves;
pub use plane::Window;
pub use record::{AccountId, Record};
use slots::{MEDIUM, NARROW, WIDE, WITHOUT_STUB, Word};
use table::OverflowTable;
use trim::TrimSchedule;

/// A process has one.
pub struct Map {
    narrow: Leaves<Narrow>,
    wide: Leaves<Wide>,
    medium: Leaves<Medium>,
    table: OverflowTable,
    schedule: TrimSchedule,
}

impl Map {
    pub const fn new() -> Self {
        Self {
            narrow: Leaves::of(&NARROW),
            wide: Leaves::of(&WIDE),
            medium: Leaves::of(&MEDIUM),
            table: OverflowTable::new(),
            schedule: TrimSchedule::after_trim(0, 0),
        }
    }

    /// Makes sure of room for one more record, and for those of the blocks that are being resized:
    /// a `realloc` cannot be undone. Says whether the system had the memory.
    pub fn reserve(&mut self) -> bool {
        self.table.reserve()
    }

    /// Stores a record, in the room that was [reserved](Self::reserve) if need be.
    pub fn insert(&mut self, record: Record) {
        debug_assert_nounwind!(record.align.is_power_of_two());
        debug_assert_nounwind!(record.address == record::untagged(record.address));
        let is_packable =
            record.size <= LARGEST_MEDIUM && record.site.is_none() && record.sample.is_none();
        if is_packable && self.put(SlotEntry::whole(record)) {
            return;
        }
        // More threads may have been inside `realloc` than there are spare rows.
        if !self.table.has_room() && !self.table.reserve() {
            crate::os::die("the system has no memory left for the map of live blocks");
        }
        let has_stub = self.put(SlotEntry::stub(&record));
        self.table.insert(record, has_stub);
    }

    fn put(&mut self, entry: SlotEntry) -> bool {
        let address = entry.record.address;
        match Word::of(&entry) {
            Some(Word::Narrow(word)) => self.narrow.put(address, word),
            Some(Word::Wide(word)) => self.wide.put(address, word),
            Some(Word::Medium(word)) => self.medium.put(address, word),
            None => false,
        }
    }

    /// Removes a record at `address`, whatever its size.
    pub fn take(&mut self, address: usize) -> Option<Record> {
        let address = record::untagged(address);
        let small = NARROW.take(address).or_else(|| WIDE.take(address));
        match small.or_else(|| MEDIUM.take(address)) {
            Some(entry) if entry.is_stub => self.table.take(address, true),
            Some(entry) => Some(entry.record),
            None if WITHOUT_STUB.load(Relaxed) > 0 => self.table.take(address, false),
            None => None,
        }
    }

    /// Removes every record that starts in `span`.
    pub fn take_all_in(&mut self, span: &Range<usize>, mut taken: impl FnMut(Record)) {
        slots::for_each_in(span, |entry| {
            self.take(entry.record.address)
                .into_iter()
                .for_each(&mut taken)
        });
        if WITHOUT_STUB.load(Relaxed) > 0 {
            let is_inside = |address| span.contains(&address);
            self.table.take_without_stub(is_inside).for_each(taken);
        }
    }

    /// Every record, if no lane is open.
    pub fn records(&self) -> impl Iterator<Item = Record> {
        let small = self.narrow.entries().chain(self.wide.entries());
        let whole = small
            .chain(self.medium.entries())
            .filter(|entry| !entry.is_stub);
        whole.map(|entry| entry.record).chain(self.table.records())
    }

    pub fn large_records(&self) -> impl Iterator<Item = Record> {
        self.table
            .records()
            .filter(|record| record.size > LARGEST_MEDIUM)
    }

    /// The memory that holds the records.
    pub fn bytes(&self) -> usize {
        self.narrow.bytes() + self.wide.bytes() + self.medium.bytes() + self.table.bytes()
    }

    pub fn is_trim_due(&mut self, live_blocks: usize) -> bool {
        self.schedule.is_due(self.bytes(), live_blocks)
    }

    /// Gives unused memory back. No lane may be open.
    #[cold]
    pub fn trim(&mut self, live_blocks: usize) {
        slots::while_moving(|| {
            self.narrow.trim();
            self.wide.trim();
            self.medium.trim();
        });
        self.table.trim();
        self.schedule = TrimSchedule::after_trim(self.bytes(), live_blocks);
    }
}
