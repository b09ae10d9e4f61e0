//! An array with one slot for every `GRANULE` bytes of the address space, of which only the pages
//! in use exist.
//!
//! Two loads find a slot: a *branch* for each 4 GiB of addresses, and in it a *leaf* for each page
//! of slots. Nothing is ever unmapped; a trim unlinks empty leaves and discards their pages.
//!
//! Some allocators put two 8-byte blocks in one granule of 16. An array with two *sides* has separate
//! branches for the addresses that lie halfway, which cost nothing over allocators that do not.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU16, AtomicU32, AtomicU64, AtomicUsize};
use std::{ptr, slice};

use crate::ledger::access::{Access, Frozen};
use crate::os::lock::Lock;
use crate::os::pages::{self, PageVec, Pages};

pub const LEAF_BYTES: usize = pages::SMALLEST_PAGE;
const LEAVES_PER_MAPPING: usize = 256;
const BRANCH_SPAN: u64 = 1 << 32;
/// An address has a slot only if it is below this, and a multiple of [`ADDRESS_STEP`].
const ADDRESS_END: u64 = if usize::BITS > 32 {
    1 << 48
} else {
    BRANCH_SPAN
};
pub const ADDRESS_STEP: usize = 8;
/// The bits that such an address can have set, so that one test checks both conditions.
const ADDRESS_BITS: u64 = ADDRESS_END - ADDRESS_STEP as u64;
/// The bits that are the same for all the addresses of one branch that `malloc` would give.
const WINDOW_BITS: u64 = !(BRANCH_SPAN - 2 * ADDRESS_STEP as u64);
const BRANCHES: usize = (ADDRESS_END / BRANCH_SPAN) as usize;

static LEAVES_IN_USE: AtomicUsize = AtomicUsize::new(0);

/// Over all arrays.
#[inline(always)]
pub fn leaves_in_use() -> usize {
    LEAVES_IN_USE.load(Relaxed)
}

/// An atomic integer; zero is an empty slot.
///
/// Plain loads and stores are enough. A slot belongs to one address, and the allocator beneath
/// orders one block's free before the next block at that address.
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

pub struct Sparse<S: Slot, const GRANULE: usize, const SIDES: usize> {
    /// Null, or the first of `LEAVES_PER_BRANCH` links. A link is null, or the first of
    /// `SLOTS_PER_LEAF` slots.
    branches: [[AtomicPtr<AtomicPtr<S>>; SIDES]; BRANCHES],
    /// `None` until first used, which keeps the whole array out of the binary's data.
    leaves: Lock<Option<Leaves<S>>>,
}

struct Leaves<S: 'static> {
    /// The address of each linked leaf's first slot, inverted so as not to look like a pointer.
    linked: PageVec<usize>,
    /// All zeros, and not resident. Has room for every leaf, so that a trim cannot fail.
    spare: PageVec<&'static [S]>,
}

/// The branch of one array that a thread used last.
///
/// It takes a load out of the chain from an address to its slot. That chain is most of what a
/// record costs, since the allocator beneath cannot run ahead of a store whose address is unknown.
pub struct Window<S: Slot, const GRANULE: usize> {
    /// The `WINDOW_BITS` of the addresses that it serves.
    addresses: Cell<u64>,
    links: Cell<*const AtomicPtr<S>>,
}

impl<S: Slot, const GRANULE: usize> Window<S, GRANULE> {
    /// Serves no address.
    pub const fn new() -> Self {
        Self {
            addresses: Cell::new(!WINDOW_BITS),
            links: Cell::new(ptr::null()),
        }
    }
}

impl<S: Slot, const GRANULE: usize, const SIDES: usize> Sparse<S, GRANULE, SIDES> {
    const SLOTS_PER_LEAF: usize = LEAF_BYTES / size_of::<S>();
    const LEAF_SPAN: usize = Self::SLOTS_PER_LEAF * GRANULE;
    const LEAVES_PER_BRANCH: usize = (BRANCH_SPAN / Self::LEAF_SPAN as u64) as usize;

    pub const fn new() -> Self {
        Self {
            branches: [const { [const { AtomicPtr::new(ptr::null_mut()) }; SIDES] }; BRANCHES],
            leaves: Lock::new(None),
        }
    }

    /// The slot for `address`, if its leaf exists.
    #[inline(always)]
    pub fn get<'a>(&'a self, _: &'a Access, address: usize) -> Option<&'a S> {
        Some(Self::slot_in(self.leaf(address)?, address))
    }

    /// As `get`, through a window that is used with this array alone.
    #[inline(always)]
    pub fn get_through<'a>(
        &'a self,
        _: &'a Access,
        window: &Window<S, GRANULE>,
        address: usize,
    ) -> Option<&'a S> {
        let addresses = address as u64 & WINDOW_BITS;
        let mut links = window.links.get();
        if addresses != window.addresses.get() {
            links = self.links(address)?.as_ptr();
            if address.is_multiple_of(2 * ADDRESS_STEP) {
                window.addresses.set(addresses);
                window.links.set(links);
            }
        }
        // SAFETY: a window that serves an address holds what `links` gave, for an array of this
        // shape.
        let links = unsafe { slice::from_raw_parts(links, Self::LEAVES_PER_BRANCH) };
        Some(Self::slot_in(
            Self::leaf_at(Self::link_in(links, address))?,
            address,
        ))
    }

    /// The slot for `address`, unless the system has no memory for it or it is out of range.
    #[inline(always)]
    pub fn get_or_grow<'a>(&'a self, access: &'a Access, address: usize) -> Option<&'a S> {
        if let Some(slot) = self.get(access, address) {
            return Some(slot);
        }
        self.grow(address)?;
        self.get(access, address)
    }

    /// The first address that picks the same slot.
    #[inline(always)]
    pub fn slot_start(address: usize) -> usize {
        Self::start_of(address, GRANULE)
    }

    #[inline(always)]
    fn start_of(address: usize, span: usize) -> usize {
        address - address % span + address % (SIDES * ADDRESS_STEP)
    }

    /// Visits each word that is not zero, with the first address that picks its slot.
    pub fn for_each(&self, _: &Access, mut visit: impl FnMut(usize, u64)) {
        self.leaves.with(|leaves| {
            for start in leaves
                .iter()
                .flat_map(|leaves| &leaves.linked)
                .map(|inverted| !inverted)
            {
                let words = self.leaf(start).unwrap_or_default().iter().map(S::get);
                words
                    .enumerate()
                    .filter(|&(_, word)| word != 0)
                    .for_each(|(index, word)| visit(start + index * GRANULE, word));
            }
        });
    }

    /// Gives the pages of empty leaves back to the system.
    pub fn trim(&self, _: &Frozen) {
        self.leaves.with(|leaves| {
            let Some(Leaves { linked, spare }) = leaves else {
                return;
            };
            let already_spare = spare.len();
            linked.retain(|inverted| {
                let start = !*inverted;
                let Some((link, leaf)) = self.link(start).zip(self.leaf(start)) else {
                    return false;
                };
                let in_use = leaf.iter().any(|slot| slot.get() != 0);
                if !in_use {
                    link.store(ptr::null_mut(), Relaxed);
                    spare.push(leaf);
                }
                in_use
            });

            let emptied = &mut spare[already_spare..];
            LEAVES_IN_USE.fetch_sub(emptied.len(), Relaxed);
            emptied.sort_unstable_by_key(|leaf| leaf.as_ptr());
            for run in emptied.chunk_by(|leaf, next| leaf.as_ptr_range().end == next.as_ptr()) {
                // SAFETY: these leaves adjoin, came from `Pages` and are all zeros. They are
                // unlinked, and no thread holds a slot of theirs during a freeze.
                unsafe {
                    pages::discard(run[0].as_ptr().cast_mut().cast(), run.len() * LEAF_BYTES)
                };
            }
        });
    }

    #[inline(always)]
    fn branch(&self, address: usize) -> Option<&AtomicPtr<AtomicPtr<S>>> {
        let has_slot = address as u64 & !ADDRESS_BITS == 0;
        has_slot.then(|| {
            &self.branches[(address as u64 / BRANCH_SPAN) as usize][address / ADDRESS_STEP % SIDES]
        })
    }

    #[inline(always)]
    fn links(&self, address: usize) -> Option<&'static [AtomicPtr<S>]> {
        let first = self.branch(address)?.load(Acquire);
        // SAFETY: see `branches`; what `grow` stores there is never unmapped.
        (!first.is_null()).then(|| unsafe { slice::from_raw_parts(first, Self::LEAVES_PER_BRANCH) })
    }

    #[inline(always)]
    fn link(&self, address: usize) -> Option<&AtomicPtr<S>> {
        Some(Self::link_in(self.links(address)?, address))
    }

    #[inline(always)]
    fn leaf(&self, address: usize) -> Option<&'static [S]> {
        Self::leaf_at(self.link(address)?)
    }

    #[inline(always)]
    fn link_in(links: &[AtomicPtr<S>], address: usize) -> &AtomicPtr<S> {
        &links[address / Self::LEAF_SPAN % Self::LEAVES_PER_BRANCH]
    }

    /// `link` is one of a branch's.
    #[inline(always)]
    fn leaf_at(link: &AtomicPtr<S>) -> Option<&'static [S]> {
        let first = link.load(Acquire);
        // SAFETY: see `branches`; what `grow` stores in a link is never unmapped.
        (!first.is_null()).then(|| unsafe { slice::from_raw_parts(first, Self::SLOTS_PER_LEAF) })
    }

    #[inline(always)]
    fn slot_in(leaf: &[S], address: usize) -> &S {
        &leaf[address / GRANULE % Self::SLOTS_PER_LEAF]
    }

    #[cold]
    fn grow(&self, address: usize) -> Option<()> {
        self.leaves.with(|leaves| {
            let branch = self.branch(address)?;
            if branch.load(Relaxed).is_null() {
                branch.store(
                    pages::leak_zeroed::<AtomicPtr<S>>(Self::LEAVES_PER_BRANCH)?
                        .as_ptr()
                        .cast_mut(),
                    Release,
                );
            }
            let link = self.link(address)?;
            if !link.load(Relaxed).is_null() {
                return Some(());
            }

            let Leaves { linked, spare } = leaves.get_or_insert_with(|| Leaves {
                linked: PageVec::new_in(Pages),
                spare: PageVec::new_in(Pages),
            });
            if spare.is_empty() {
                linked.try_reserve(LEAVES_PER_MAPPING).ok()?;
                spare.try_reserve(linked.len() + LEAVES_PER_MAPPING).ok()?;
                spare.extend(
                    pages::leak_zeroed(LEAVES_PER_MAPPING * Self::SLOTS_PER_LEAF)?
                        .rchunks(Self::SLOTS_PER_LEAF),
                );
            }
            let leaf = spare.pop()?;
            // A page that is read before it is written faults twice.
            leaf[0].set(0);
            linked.push(!Self::start_of(address, Self::LEAF_SPAN));
            link.store(leaf.as_ptr().cast_mut(), Release);
            LEAVES_IN_USE.fetch_add(1, Relaxed);
            Some(())
        })
    }
}
