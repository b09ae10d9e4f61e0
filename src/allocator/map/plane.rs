//! An array with a slot for every granule of the address space, of which only the parts in use
//! exist.
//!
//! Two loads find a slot: a *branch* for each 4 GiB of addresses, and in it a link to a *leaf* of
//! slots. Neither is ever unmapped, so a slot can be read at any time.
//!
//! Some allocators put two 8-byte blocks in one granule of 16. The addresses that lie halfway have
//! branches of their own, a second *side*, which costs nothing over allocators that do not.

#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU16};

use super::format::{ADDRESS_STEP, Format, MALLOC_ALIGN, Narrow, Slot, SlotEntry};
use super::record::untagged;
use crate::os::pages;

pub const LEAF_BYTES: usize = 4 << 10;
const BRANCH_SPAN: u64 = 1 << 32;
const ADDRESS_END: u64 = match usize::BITS {
    64 => 1 << 48,
    _ => BRANCH_SPAN,
};
const BRANCHES: usize = (ADDRESS_END / BRANCH_SPAN) as usize;
/// The bits that an address with a slot can have set, so that one test checks range and step.
const ADDRESS_BITS: u64 = ADDRESS_END - ADDRESS_STEP as u64;

/// Null, or the first of `SLOTS_PER_LEAF` slots that are never unmapped.
type Link<S> = AtomicPtr<S>;

pub struct Plane<F: Format> {
    /// Null, or the first of `LEAVES_PER_BRANCH` links that are never unmapped.
    branches: [[AtomicPtr<Link<F::Slot>>; 2]; BRANCHES],
}

impl<F: Format> Plane<F> {
    pub const SLOTS_PER_LEAF: usize = LEAF_BYTES / size_of::<F::Slot>();
    const LEAF_SPAN: usize = Self::SLOTS_PER_LEAF * F::GRANULE;
    const LEAVES_PER_BRANCH: usize = (BRANCH_SPAN / Self::LEAF_SPAN as u64) as usize;
    /// A word that holds its offset tells the sides apart by itself.
    const SIDES: usize = if F::OFFSET.largest() == 0 { 2 } else { 1 };

    pub const fn new() -> Self {
        Self {
            branches: [const { [const { AtomicPtr::new(ptr::null_mut()) }; 2] }; BRANCHES],
        }
    }

    /// Whether nothing starts in the granule of `address`.
    #[inline(always)]
    pub fn is_vacant(&self, address: usize) -> bool {
        self.slot(address).is_none_or(|slot| slot.get() == 0)
    }

    #[inline(always)]
    pub fn find(&self, address: usize) -> Option<SlotEntry> {
        let word = self.slot(address)?.get();
        F::unpack(Self::start_of(address, F::GRANULE), word)
            .filter(|entry| entry.record.address == address)
    }

    pub fn take(&self, address: usize) -> Option<SlotEntry> {
        let entry = self.find(address)?;
        self.slot(address)?.set(0);
        Some(entry)
    }

    /// Visits the entries that start in `span`.
    pub fn for_each_in(&self, span: &Range<usize>, mut visit: impl FnMut(SlotEntry)) {
        for side in 0..Self::SIDES {
            let mut address = span.start - span.start % F::GRANULE + side * ADDRESS_STEP;
            while address < span.end && (address as u64) < ADDRESS_END {
                let skipped = address / F::GRANULE % Self::SLOTS_PER_LEAF;
                let slots = self.leaf(address).map_or(&[][..], |leaf| &leaf[skipped..]);
                let wanted = (span.end - address).div_ceil(F::GRANULE).min(slots.len());
                Self::entries(address, &slots[..wanted])
                    .filter(|entry| span.contains(&entry.record.address))
                    .for_each(&mut visit);

                let stride = self
                    .links(address)
                    .map_or(BRANCH_SPAN, |_| Self::LEAF_SPAN as u64);
                let next =
                    (address as u64 + stride) / stride * stride + (side * ADDRESS_STEP) as u64;
                address = usize::try_from(next).unwrap_or(usize::MAX);
            }
        }
    }

    /// What `slots` hold. `start` is the first address that picks the first of them.
    pub fn entries(start: usize, slots: &[F::Slot]) -> impl Iterator<Item = SlotEntry> {
        let words = slots.iter().map(Slot::get).enumerate();
        words.filter_map(move |(index, word)| F::unpack(start + index * F::GRANULE, word))
    }

    /// The first address that picks the same leaf.
    pub fn leaf_start(address: usize) -> usize {
        Self::start_of(address, Self::LEAF_SPAN)
    }

    #[inline(always)]
    pub fn leaf(&self, address: usize) -> Option<&'static [F::Slot]> {
        Self::leaf_at(Self::link_in(self.links(address)?, address))
    }

    /// Makes `leaf` the one for `address`, unless that has no slot or the system has no memory.
    /// One thread at a time may link.
    pub fn link(&self, address: usize, leaf: Option<&'static [F::Slot]>) -> Option<()> {
        // Null then finds no slot, which saves the fast path a test.
        let branch = self
            .branch(address)
            .filter(|_| address >= Self::LEAF_SPAN)?;
        if branch.load(Relaxed).is_null() {
            let links = pages::leak_zeroed::<Link<F::Slot>>(Self::LEAVES_PER_BRANCH)?;
            branch.store(links.as_ptr().cast_mut(), Release);
        }
        let first = match leaf {
            Some(leaf) => leaf.get(..Self::SLOTS_PER_LEAF)?.as_ptr(),
            None => ptr::null(),
        };
        Self::link_in(self.links(address)?, address).store(first.cast_mut(), Release);
        Some(())
    }

    #[inline(always)]
    fn side(address: usize) -> usize {
        address / ADDRESS_STEP % Self::SIDES
    }

    #[inline(always)]
    fn start_of(address: usize, span: usize) -> usize {
        address - address % span + Self::side(address) * ADDRESS_STEP
    }

    #[inline(always)]
    fn branch(&self, address: usize) -> Option<&AtomicPtr<Link<F::Slot>>> {
        let has_slot = address as u64 & !ADDRESS_BITS == 0;
        has_slot
            .then(|| &self.branches[(address as u64 / BRANCH_SPAN) as usize][Self::side(address)])
    }

    #[inline(always)]
    fn links(&self, address: usize) -> Option<&'static [Link<F::Slot>]> {
        let first = self.branch(address)?.load(Acquire);
        // SAFETY: see `branches`, which only `link` writes.
        (!first.is_null()).then(|| unsafe { slice::from_raw_parts(first, Self::LEAVES_PER_BRANCH) })
    }

    #[inline(always)]
    fn link_in(links: &[Link<F::Slot>], address: usize) -> &Link<F::Slot> {
        &links[address / Self::LEAF_SPAN % Self::LEAVES_PER_BRANCH]
    }

    #[inline(always)]
    fn leaf_at(link: &Link<F::Slot>) -> Option<&'static [F::Slot]> {
        let first = link.load(Acquire);
        // SAFETY: see `Link`, which only `link` writes.
        (!first.is_null()).then(|| unsafe { slice::from_raw_parts(first, Self::SLOTS_PER_LEAF) })
    }

    #[inline(always)]
    pub fn slot(&self, address: usize) -> Option<&'static F::Slot> {
        Some(&self.leaf(address)?[address / F::GRANULE % Self::SLOTS_PER_LEAF])
    }
}

/// The branch of the narrow plane that a thread works in.
///
/// It takes a load out of the chain from an address to its slot. That chain is most of what a
/// record costs, since the allocator beneath cannot run ahead of a store whose address is unknown.
///
/// It holds a `&'static`, as a pointer, since Rust 1.89 allows no such reference in a constant.
#[derive(Clone, Copy)]
pub struct Window(NonNull<[Link<AtomicU16>; Plane::<Narrow>::LEAVES_PER_BRANCH]>);

impl Window {
    const SLOTS: u64 = BRANCH_SPAN / MALLOC_ALIGN as u64;

    /// Has no slots.
    pub const fn empty() -> Self {
        static NO_LEAVES: [Link<AtomicU16>; Plane::<Narrow>::LEAVES_PER_BRANCH] =
            [const { AtomicPtr::new(ptr::null_mut()) }; _];
        Self(NonNull::from_ref(&NO_LEAVES))
    }

    /// The window that serves `address`, and its *key*: its first address, negated.
    #[inline(always)]
    pub(super) fn around(plane: &Plane<Narrow>, address: usize) -> Option<(Self, u64)> {
        let links: &'static _ = plane.links(address)?.first_chunk()?;
        let window = Self(NonNull::from_ref(links));
        let key = (address as u64 / BRANCH_SPAN * BRANCH_SPAN).wrapping_neg();
        Self::index(key, address).map(|_| (window, key))
    }

    /// Which slot `address` has in the window with this `key`, if it has one there.
    ///
    /// The rotation turns the low bits of an unaligned address into high ones, so one comparison
    /// tests both range and alignment.
    #[inline(always)]
    pub fn index(key: u64, address: usize) -> Option<usize> {
        // Elsewhere tags are too rare to spend an instruction on, and miss the window.
        let address = match cfg!(target_arch = "aarch64") {
            true => untagged(address),
            false => address,
        };
        let index = (key.wrapping_add(address as u64)).rotate_right(MALLOC_ALIGN.ilog2());
        (index < Self::SLOTS).then_some(index as usize)
    }

    #[inline(always)]
    pub fn slot(self, index: usize) -> Option<&'static AtomicU16> {
        let slots_per_leaf = Plane::<Narrow>::SLOTS_PER_LEAF;
        // SAFETY: it is only ever made from a `&'static`.
        let links = unsafe { self.0.as_ref() };
        let leaf = Plane::<Narrow>::leaf_at(links.get(index / slots_per_leaf)?)?;
        Some(&leaf[index % slots_per_leaf])
    }
}
