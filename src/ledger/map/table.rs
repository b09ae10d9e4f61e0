//! A hash table for the records that no plane takes: traced blocks, odd addresses, huge sizes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hashbrown::HashTable;

use crate::ledger::Record;
use crate::ledger::access::Access;
use crate::os::lock::Lock;
use crate::os::pages::Pages;

/// Room kept for records that must not be turned away: one for each thread inside `realloc`.
const SPARE_ENTRIES: usize = 800;

static TABLE: Lock<HashTable<Disguised, Pages>> = Lock::new(HashTable::new_in(Pages));
static HAS_SPARE: AtomicBool = AtomicBool::new(false);
/// Lets a search for a record that is not there pass the lock by, as each C allocation makes one.
static IS_EMPTY: AtomicBool = AtomicBool::new(true);

/// A record with its address inverted. A plain one would make a leaked block look reachable to
/// Valgrind and LeakSanitizer.
struct Disguised(Record);

impl Disguised {
    fn new(record: Record) -> Self {
        Self(Record {
            address: !record.address,
            ..record
        })
    }

    fn reveal(&self) -> Record {
        Record {
            address: !self.0.address,
            ..self.0
        }
    }

    fn hash(&self) -> u64 {
        hash(self.reveal().address)
    }
}

/// A fixed hash: hashbrown's own may allocate for its seed.
pub fn hash(value: usize) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let product = value as u128 * u128::from(GOLDEN_RATIO);
    (product >> u64::BITS) as u64 ^ product as u64
}

/// Whether [`insert_in_spare`] is sure to succeed.
#[inline]
pub fn has_spare() -> bool {
    HAS_SPARE.load(Relaxed)
}

/// Makes room for the spare entries and one more, and says whether it could.
#[cold]
pub fn reserve_spare(_: &Access) -> bool {
    TABLE.with(top_up)
}

fn top_up(table: &mut HashTable<Disguised, Pages>) -> bool {
    let reserved = table
        .try_reserve(SPARE_ENTRIES + 1, Disguised::hash)
        .is_ok();
    HAS_SPARE.store(reserved, Relaxed);
    reserved
}

/// Stores `record` unless the table cannot grow.
#[cold]
pub fn insert(_: &Access, record: Record) -> bool {
    TABLE.with(|table| top_up(table) && insert_without_growing(table, record))
}

/// Stores `record` in the room that was kept.
#[cold]
pub fn insert_in_spare(_: &Access, record: Record) -> bool {
    TABLE.with(|table| insert_without_growing(table, record))
}

fn insert_without_growing(table: &mut HashTable<Disguised, Pages>, record: Record) -> bool {
    let has_room = table.len() < table.capacity();
    if has_room {
        IS_EMPTY.store(false, Relaxed);
        table.insert_unique(
            hash(record.address),
            Disguised::new(record),
            Disguised::hash,
        );
    }
    has_room
}

#[inline]
pub fn is_empty() -> bool {
    IS_EMPTY.load(Relaxed)
}

#[inline]
pub fn take(_: &Access, address: usize) -> Option<Record> {
    if is_empty() {
        return None;
    }
    search_and_take(address)
}

#[cold]
fn search_and_take(address: usize) -> Option<Record> {
    TABLE.with(|table| {
        let entry = table
            .find_entry(hash(address), |entry| entry.reveal().address == address)
            .ok()?;
        let record = entry.remove().0.reveal();
        IS_EMPTY.store(table.is_empty(), Relaxed);
        Some(record)
    })
}

pub fn for_each(_: &Access, visit: impl FnMut(Record)) {
    TABLE.with(|table| table.iter().map(Disguised::reveal).for_each(visit));
}

/// Moves to a smaller table if most of this one is empty. `shrink_to` would abort on failure.
pub fn trim(_: &Access) {
    TABLE.with(|table| {
        let needed = table.len() + SPARE_ENTRIES + 1;
        let mut smaller = HashTable::new_in(Pages);
        if needed < table.capacity() / 4 && smaller.try_reserve(needed, Disguised::hash).is_ok() {
            for entry in table.drain() {
                smaller.insert_unique(entry.hash(), entry, Disguised::hash);
            }
            *table = smaller;
        }
    });
}

pub fn bytes(_: &Access) -> usize {
    TABLE.with(|table| table.allocation_size())
}
