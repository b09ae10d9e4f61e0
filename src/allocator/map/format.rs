//! How a record packs into one word.
//!
//! A slot's position gives most of the address, so no word looks like a pointer to a leak checker.

use std::alloc::Layout;
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64, Ordering::Relaxed};

use super::{AccountId, Record};

/// Only an address that is a multiple of this has a slot.
pub const ADDRESS_STEP: usize = 8;
/// What `malloc` aligns to.
pub const MALLOC_ALIGN: usize = 16;
/// Blocks under this size are *small*. No two others can start in one granule of this size.
pub const SMALL_BELOW: usize = 1 << 10;
/// Other blocks up to this size are *medium*, and the rest *large*.
pub const LARGEST_MEDIUM: usize = 64 << 10;

/// An atomic integer; zero is an empty slot.
///
/// Plain loads and stores are enough. A slot belongs to one block at a time, and the allocator
/// beneath orders that block's free before the next block there.
pub trait Slot: bytemuck::Zeroable + Sync + 'static {
    fn get(&self) -> u64;
    fn set(&self, word: u64);
}

macro_rules! slot {
    ($($atomic:ty),*) => {$(
        impl Slot for $atomic {
            #[inline(always)]
            fn get(&self) -> u64 {
                self.load(Relaxed).into()
            }

            #[inline(always)]
            fn set(&self, word: u64) {
                self.store(word as _, Relaxed);
            }
        }
    )*};
}
slot!(AtomicU16, AtomicU32, AtomicU64);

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
    pub const fn largest(self) -> u64 {
        (1 << self.bits) - 1
    }

    /// `value` must fit.
    #[inline(always)]
    const fn place(self, value: u64) -> u64 {
        value << self.shift
    }

    #[inline(always)]
    fn pack(self, value: u64) -> Option<u64> {
        (value <= self.largest()).then(|| self.place(value))
    }

    #[inline(always)]
    fn unpack(self, word: u64) -> u64 {
        (word >> self.shift) & self.largest()
    }
}

/// What a slot holds.
#[derive(Clone, Copy)]
pub struct SlotEntry {
    pub record: Record,
    /// Only its address counts: the record is in the table.
    pub is_stub: bool,
}

impl SlotEntry {
    #[inline(always)]
    pub fn whole(record: Record) -> Self {
        Self {
            record,
            is_stub: false,
        }
    }

    pub fn stub(record: &Record) -> Self {
        let mut stub = Record::new(record.address, Layout::new::<()>(), AccountId::ROOT);
        stub.size = record.size.min(SMALL_BELOW);
        Self {
            record: stub,
            is_stub: true,
        }
    }
}

/// How a plane divides its words.
pub trait Format: 'static {
    type Slot: Slot;
    /// There is a slot for each this many bytes of the address space.
    const GRANULE: usize;
    const ACCOUNT: Field;
    /// See [`align_code`].
    const ALIGN: Field;
    const IS_STUB: Field;
    /// From the start of the granule, in [`ADDRESS_STEP`]s.
    const OFFSET: Field;
    const SIZE: Field;

    #[inline(always)]
    fn pack(&SlotEntry { record, is_stub }: &SlotEntry) -> Option<u64> {
        let offset = (record.address / ADDRESS_STEP) as u64 & Self::OFFSET.largest();
        Some(
            Self::ACCOUNT.pack(record.account.0.into())?
                | Self::ALIGN.pack(align_code(record.align))?
                | Self::IS_STUB.pack(is_stub.into())?
                | Self::OFFSET.place(offset)
                | Self::SIZE.pack(record.size as u64)?,
        )
    }

    /// `slot_start` is the first address that picks the word's slot.
    #[inline(always)]
    fn unpack(slot_start: usize, word: u64) -> Option<SlotEntry> {
        (word != 0).then(|| SlotEntry {
            record: Record {
                address: slot_start + Self::OFFSET.unpack(word) as usize * ADDRESS_STEP,
                size: Self::SIZE.unpack(word) as usize,
                align: (1u64 << Self::ALIGN.unpack(word)) as usize / 2,
                account: AccountId(Self::ACCOUNT.unpack(word) as u32),
                site: None,
                sample: None,
            },
            is_stub: Self::IS_STUB.unpack(word) != 0,
        })
    }
}

/// One more than the alignment's logarithm, so that no entry packs to zero.
#[inline(always)]
const fn align_code(align: usize) -> u64 {
    align.trailing_zeros() as u64 + 1
}

/// A small block of one of the first few accounts, which are all that most processes have.
pub struct Narrow;

impl Format for Narrow {
    type Slot = AtomicU16;
    const GRANULE: usize = MALLOC_ALIGN;
    // With three bits below it, the size is put in place by the instruction that adds it.
    const ALIGN: Field = Field::first(3);
    const SIZE: Field = Self::ALIGN.next(SMALL_BELOW.ilog2());
    const ACCOUNT: Field = Self::SIZE.next(3);
    const IS_STUB: Field = Self::ACCOUNT.next(0);
    const OFFSET: Field = Self::IS_STUB.next(0);
}

impl Narrow {
    /// Whether an account can have a [`NarrowTag`]. The last that packs cannot: with it, the word
    /// of an over-aligned layout could wrap round to zero, and so match an empty slot.
    pub fn serves(account: AccountId) -> bool {
        u64::from(account.0) < Self::ACCOUNT.largest()
    }

    /// Whether a block is small, and needs no more than `malloc`'s alignment.
    #[inline(always)]
    pub fn fits(layout: Layout) -> bool {
        layout.size() < SMALL_BELOW && layout.align() <= MALLOC_ALIGN
    }
}

/// The part of a narrow word that is the same for all of an account's blocks.
#[derive(Clone, Copy)]
pub struct NarrowTag(u16);

impl NarrowTag {
    /// It is of use only if [`Narrow::serves`] the account.
    pub const fn of(account: AccountId) -> Self {
        Self((Narrow::ACCOUNT.place(account.0 as u64) + Narrow::ALIGN.place(align_code(1))) as u16)
    }

    /// [`Format::pack`] for a small block, without its checks. Unless the layout
    /// [fits](Narrow::fits), the word is only good for finding that a slot does not hold it.
    #[inline(always)]
    pub fn word(self, layout: Layout) -> u16 {
        let align = Narrow::ALIGN.place(layout.align().trailing_zeros().into());
        ((Narrow::SIZE.place(layout.size() as u64) + align) as u16).wrapping_add(self.0)
    }
}

/// Any other small block.
pub struct Wide;

impl Format for Wide {
    type Slot = AtomicU32;
    const GRANULE: usize = MALLOC_ALIGN;
    const ACCOUNT: Field = Field::first(17);
    const ALIGN: Field = Self::ACCOUNT.next(4);
    const IS_STUB: Field = Self::ALIGN.next(1);
    const OFFSET: Field = Self::IS_STUB.next(0);
    const SIZE: Field = Self::OFFSET.next(SMALL_BELOW.ilog2());
}

/// A medium block, or the stub of a large one.
pub struct Medium;

impl Format for Medium {
    type Slot = AtomicU64;
    const GRANULE: usize = SMALL_BELOW;
    const ACCOUNT: Field = Field::first(u32::BITS);
    const ALIGN: Field = Self::ACCOUNT.next(5);
    const IS_STUB: Field = Self::ALIGN.next(1);
    const OFFSET: Field = Self::IS_STUB.next((Self::GRANULE / ADDRESS_STEP).ilog2());
    const SIZE: Field = Self::OFFSET.next(LARGEST_MEDIUM.ilog2() + 1);
}
