//! A hash table for the records that no word can hold: large, sampled and traced blocks, and those
//! at odd addresses.

use std::sync::atomic::Ordering::Relaxed;

use hashbrown::HashTable;

use super::Record;
use super::slots::WITHOUT_STUB;
use crate::os::debug_assert_nounwind;
use crate::os::pages::Pages;

/// Room kept for records that must not be turned away: one for each thread inside `realloc`.
const SPARE_ROWS: usize = 800;

pub struct OverflowTable(HashTable<Row, Pages>);

struct Row {
    /// With its address inverted. A plain one would make a leaked block look reachable to Valgrind
    /// and LeakSanitizer.
    disguised: Record,
    has_stub: bool,
}

fn inverted(record: Record) -> Record {
    Record {
        address: !record.address,
        ..record
    }
}

/// A fixed hash: hashbrown's own may allocate for its seed.
fn hash(value: usize) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let product = value as u128 * u128::from(GOLDEN_RATIO);
    (product >> u64::BITS) as u64 ^ product as u64
}

impl Row {
    fn hash(&self) -> u64 {
        hash(self.disguised.address)
    }

    fn into_record(self) -> Record {
        if !self.has_stub {
            WITHOUT_STUB.fetch_sub(1, Relaxed);
        }
        inverted(self.disguised)
    }
}

impl OverflowTable {
    pub const fn new() -> Self {
        Self(HashTable::new_in(Pages))
    }

    /// Makes room for the spare rows and one more, and says whether it could.
    pub fn reserve(&mut self) -> bool {
        self.0.try_reserve(SPARE_ROWS + 1, Row::hash).is_ok()
    }

    pub fn has_room(&self) -> bool {
        self.0.len() < self.0.capacity()
    }

    /// The table [has room](Self::has_room).
    pub fn insert(&mut self, record: Record, has_stub: bool) {
        // Growing here could fail, and hashbrown would then panic.
        debug_assert_nounwind!(self.has_room());
        if !has_stub {
            WITHOUT_STUB.fetch_add(1, Relaxed);
        }
        let row = Row {
            disguised: inverted(record),
            has_stub,
        };
        self.0.insert_unique(row.hash(), row, Row::hash);
    }

    pub fn take(&mut self, address: usize, has_stub: bool) -> Option<Record> {
        let is_it = |row: &Row| row.disguised.address == !address && row.has_stub == has_stub;
        let found = self.0.find_entry(hash(!address), is_it).ok()?;
        Some(found.remove().0.into_record())
    }

    /// Takes out the records without a stub whose addresses are `wanted`.
    pub fn take_without_stub(
        &mut self,
        wanted: impl Fn(usize) -> bool,
    ) -> impl Iterator<Item = Record> {
        let is_wanted = move |row: &mut Row| !row.has_stub && wanted(!row.disguised.address);
        self.0.extract_if(is_wanted).map(Row::into_record)
    }

    pub fn records(&self) -> impl Iterator<Item = Record> {
        self.0.iter().map(|row| inverted(row.disguised))
    }

    /// Moves to a smaller table if most of this one is empty. `shrink_to` would abort on failure.
    pub fn trim(&mut self) {
        let needed = self.0.len() + SPARE_ROWS + 1;
        let mut smaller = HashTable::new_in(Pages);
        if needed < self.0.capacity() / 4 && smaller.try_reserve(needed, Row::hash).is_ok() {
            for row in self.0.drain() {
                smaller.insert_unique(row.hash(), row, Row::hash);
            }
            self.0 = smaller;
        }
    }

    pub fn bytes(&self) -> usize {
        self.0.allocation_size()
    }
}
