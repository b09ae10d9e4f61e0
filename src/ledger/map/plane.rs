//! Records packed into one word each, in the slot that their address picks.
//!
//! A slot's position gives most of the address, so no word looks like a pointer to a leak checker.

use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64};

use super::sparse::{Slot, Sparse};
use crate::ledger::access::{Access, Frozen};
use crate::ledger::{OwnerId, Record, SiteId};

/// Planes hold only addresses that are multiples of this.
pub const ADDRESS_STEP: usize = 8;
/// What `malloc` aligns to.
pub const SMALL_GRANULE: usize = 16;
pub const LARGE_GRANULE: usize = 1024;
/// Blocks under this size are small. No two others can start in one large granule.
pub const SMALL_BELOW: usize = LARGE_GRANULE - 1;

/// Some bits of a word.
#[derive(Clone, Copy)]
pub struct Field {
    shift: u32,
    bits: u32,
}

impl Field {
    const fn first(bits: u32) -> Self {
        Self { shift: 0, bits }
    }

    const fn next(self, bits: u32) -> Self {
        Self {
            shift: self.shift + self.bits,
            bits,
        }
    }

    #[inline(always)]
    fn largest(self) -> u64 {
        (1 << self.bits) - 1
    }

    #[inline(always)]
    fn pack(self, value: u64) -> Option<u64> {
        (value <= self.largest()).then_some(value << self.shift)
    }

    #[inline(always)]
    fn unpack(self, word: u64) -> u64 {
        (word >> self.shift) & self.largest()
    }

    #[inline(always)]
    fn clear(self, word: u64) -> u64 {
        word & !(self.largest() << self.shift)
    }
}

/// How a plane divides its word.
pub trait Format {
    type Slot: Slot;
    /// The alignment's logarithm.
    const ALIGN: Field;
    const OWNER: Field;
    /// From the start of the granule, in [`ADDRESS_STEP`]s.
    const OFFSET: Field;
    /// One more than the size, so that no record packs to zero.
    const SIZE: Field;
}

/// A small block that no scope owns.
pub struct Plain;

impl Format for Plain {
    type Slot = AtomicU16;
    const ALIGN: Field = Field::first(6);
    const OWNER: Field = Self::ALIGN.next(0);
    const OFFSET: Field = Self::OWNER.next(0);
    const SIZE: Field = Self::OFFSET.next(LARGE_GRANULE.ilog2());
}

/// A small block in a scope.
pub struct Owned;

impl Format for Owned {
    type Slot = AtomicU32;
    const ALIGN: Field = Field::first(4);
    const OWNER: Field = Self::ALIGN.next(18);
    const OFFSET: Field = Self::OWNER.next(0);
    const SIZE: Field = Self::OFFSET.next(LARGE_GRANULE.ilog2());
}

/// A large block.
pub struct Large;

impl Format for Large {
    type Slot = AtomicU64;
    const ALIGN: Field = Field::first(5);
    const OWNER: Field = Self::ALIGN.next(16);
    const OFFSET: Field = Self::OWNER.next((LARGE_GRANULE / ADDRESS_STEP).ilog2());
    const SIZE: Field = Self::OFFSET.next(36);
}

/// The records of one format.
///
/// Some allocators put two 8-byte blocks in one small granule. A small plane has a second *side*
/// for the addresses that lie halfway, and costs nothing more over the allocators that do not.
pub struct Plane<F: Format, const GRANULE: usize, const SIDES: usize>(
    [Sparse<F::Slot, GRANULE>; SIDES],
);

impl<F: Format, const GRANULE: usize, const SIDES: usize> Plane<F, GRANULE, SIDES> {
    pub const fn new() -> Self {
        assert!(F::SIZE.next(0).shift as usize == 8 * size_of::<F::Slot>());
        assert!((SIDES << F::OFFSET.bits) * ADDRESS_STEP == GRANULE);
        Self([const { Sparse::new() }; SIDES])
    }

    /// Stores `record`, unless it does not pack, its slot is taken, or the plane cannot grow.
    #[inline(always)]
    pub fn insert(&self, access: &Access, record: &Record) -> bool {
        Self::store(record, || {
            self.side(record.address)
                .get_or_grow(access, record.address)
        })
    }

    /// As `insert`, but never grows, and so calls nothing.
    #[inline(always)]
    pub fn insert_in_place(&self, access: &Access, record: &Record) -> bool {
        Self::store(record, || self.slot(access, record.address))
    }

    /// Whether the slot that `address` picks holds no record.
    #[inline(always)]
    pub fn is_vacant(&self, access: &Access, address: usize) -> bool {
        self.slot(access, address)
            .is_none_or(|slot| slot.get() == 0)
    }

    /// Removes the record at `address`.
    #[inline(always)]
    pub fn take(&self, access: &Access, address: usize) -> Option<Record> {
        let slot = self.slot(access, address)?;
        let record = Self::unpack(
            address / GRANULE * GRANULE,
            Self::side_index(address),
            slot.get(),
        );
        record
            .filter(|record| record.address == address)
            .inspect(|_| slot.set(0))
    }

    /// Removes the record that differs from the ownerless `record` only in its owner, and gives that.
    #[inline(always)]
    pub fn take_any_owner(&self, access: &Access, record: &Record) -> Option<OwnerId> {
        let slot = self.slot(access, record.address)?;
        let word = slot.get();
        if F::OWNER.clear(word) != Self::pack(record)? {
            return None;
        }
        slot.set(0);
        Some(OwnerId(F::OWNER.unpack(word) as u32))
    }

    pub fn for_each(&self, access: &Access, mut visit: impl FnMut(Record)) {
        for (index, side) in self.0.iter().enumerate() {
            side.for_each(access, |start, word| {
                Self::unpack(start, index, word)
                    .into_iter()
                    .for_each(&mut visit)
            });
        }
    }

    pub fn trim(&self, frozen: &Frozen) {
        self.0.iter().for_each(|side| side.trim(frozen));
    }

    #[inline(always)]
    fn side_index(address: usize) -> usize {
        address / ADDRESS_STEP % SIDES
    }

    #[inline(always)]
    fn side(&self, address: usize) -> &Sparse<F::Slot, GRANULE> {
        &self.0[Self::side_index(address)]
    }

    #[inline(always)]
    fn slot<'a>(&'a self, access: &'a Access, address: usize) -> Option<&'a F::Slot> {
        self.side(address).get(access, address)
    }

    #[inline(always)]
    fn store<'a>(record: &Record, slot: impl FnOnce() -> Option<&'a F::Slot>) -> bool {
        let Some(word) = Self::pack(record) else {
            return false;
        };
        slot()
            .filter(|slot| slot.get() == 0)
            .map(|slot| slot.set(word))
            .is_some()
    }

    #[inline(always)]
    fn pack(record: &Record) -> Option<u64> {
        if !record.address.is_multiple_of(ADDRESS_STEP) || record.site != SiteId::NONE {
            return None;
        }
        let offset = record.address % GRANULE / (ADDRESS_STEP * SIDES);
        let fields = F::ALIGN.pack(record.align.trailing_zeros().into())?
            | F::OWNER.pack(record.owner.0.into())?
            | F::OFFSET.pack(offset as u64)?
            | F::SIZE.pack((record.size as u64).checked_add(1)?)?;
        Some(fields)
    }

    #[inline(always)]
    fn unpack(granule_start: usize, side: usize, word: u64) -> Option<Record> {
        let size = F::SIZE.unpack(word).checked_sub(1)?;
        Some(Record {
            address: granule_start
                + (F::OFFSET.unpack(word) as usize * SIDES + side) * ADDRESS_STEP,
            size: size as usize,
            align: 1 << F::ALIGN.unpack(word),
            owner: OwnerId(F::OWNER.unpack(word) as u32),
            site: SiteId::NONE,
        })
    }
}
