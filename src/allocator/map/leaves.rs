//! The memory of a plane's leaves.
//!
//! The leaves in use lie side by side, and a trim closes the gaps. What is left over is therefore
//! whole pages, however large a page is.

#![allow(unsafe_code)]

use super::format::{Format, Slot, SlotEntry};
use super::plane::{LEAF_BYTES, Plane};
use crate::os::debug_assert_nounwind;
use crate::os::pages::{self, PageVec, Pages};

const LEAVES_PER_MAPPING: usize = 256;

pub struct Leaves<F: Format> {
    plane: &'static Plane<F>,
    /// All zeros beyond the leaves in use.
    mappings: PageVec<&'static [F::Slot]>,
    /// The first address of each leaf in use, inverted so as not to look like a pointer.
    starts: PageVec<usize>,
}

impl<F: Format> Leaves<F> {
    const SLOTS: usize = Plane::<F>::SLOTS_PER_LEAF;

    pub const fn of(plane: &'static Plane<F>) -> Self {
        Self {
            plane,
            mappings: PageVec::new_in(Pages),
            starts: PageVec::new_in(Pages),
        }
    }

    pub fn bytes(&self) -> usize {
        self.starts.len() * LEAF_BYTES
    }

    /// Stores `word`, unless its slot is another's or the plane cannot grow.
    pub fn put(&mut self, address: usize, word: u64) -> bool {
        let slot = self.plane.slot(address).or_else(|| {
            self.grow(address)?;
            self.plane.slot(address)
        });
        let vacant = slot.filter(|slot| slot.get() == 0);
        vacant.map(|slot| slot.set(word)).is_some()
    }

    pub fn entries(&self) -> impl Iterator<Item = SlotEntry> {
        let starts = self.starts.iter().enumerate();
        starts.flat_map(|(index, start)| Plane::<F>::entries(!start, self.leaf(index)))
    }

    /// Gives the pages of empty leaves back to the system. No other thread may write meanwhile.
    pub fn trim(&mut self) {
        let before = self.starts.len();
        for index in (0..before).rev() {
            let gap = self.leaf(index);
            if gap.iter().any(|slot| slot.get() != 0) {
                continue;
            }
            self.plane.link(!self.starts.swap_remove(index), None);
            if let Some(moved) = self.starts.get(index) {
                for (to, from) in gap.iter().zip(self.leaf(self.starts.len())) {
                    to.set(from.get());
                    from.set(0);
                }
                self.plane.link(!moved, Some(gap));
            }
        }

        let mut kept = self.starts.len();
        for mapping in &self.mappings[..before.div_ceil(LEAVES_PER_MAPPING)] {
            let unused = &mapping[kept.min(LEAVES_PER_MAPPING) * Self::SLOTS..];
            kept = kept.saturating_sub(LEAVES_PER_MAPPING);
            // SAFETY: the slots came from `Pages` and are all zeros. They are unlinked, so none is
            // written until this thread links it.
            unsafe { pages::discard(unused.as_ptr().cast_mut().cast(), size_of_val(unused)) };
        }
    }

    fn leaf(&self, index: usize) -> &'static [F::Slot] {
        let mapping = self.mappings[index / LEAVES_PER_MAPPING];
        &mapping[index % LEAVES_PER_MAPPING * Self::SLOTS..][..Self::SLOTS]
    }

    #[cold]
    fn grow(&mut self, address: usize) -> Option<()> {
        self.starts.try_reserve(LEAVES_PER_MAPPING).ok()?;
        if self.starts.len() == self.mappings.len() * LEAVES_PER_MAPPING {
            self.mappings.try_reserve(1).ok()?;
            self.mappings
                .push(pages::leak_zeroed(LEAVES_PER_MAPPING * Self::SLOTS)?);
        }
        let leaf = self.leaf(self.starts.len());
        // A page that is read before it is written faults twice.
        leaf[0].set(0);
        debug_assert_nounwind!(self.plane.leaf(address).is_none());
        self.plane.link(address, Some(leaf))?;
        self.starts.push(!Plane::<F>::leaf_start(address));
        Some(())
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;
    use crate::allocator::map::format::Narrow;

    #[test]
    fn a_trim_frees_whole_pages_of_64_kib_however_the_leaves_lay() {
        const PAGE: usize = 64 << 10;
        const WORD: u64 = 0x104;
        static PLANE: Plane<Narrow> = Plane::new();
        let mut leaves = Leaves::of(&PLANE);
        let addresses = (1..=1024).map(|leaf| leaf << 20);
        assert!(addresses.clone().all(|address| leaves.put(address, WORD)));
        // One stays in each large page.
        let (kept, gone): (Vec<_>, Vec<_>) =
            addresses.partition(|address| address % (16 << 20) == 0);
        assert!(gone.iter().all(|&address| PLANE.take(address).is_some()));
        leaves.trim();

        let large_pages = leaves
            .mappings
            .iter()
            .flat_map(|slots| slots.chunks(PAGE / 2));
        let is_resident = |slots: &&[<Narrow as Format>::Slot]| {
            pages::untouched_bytes(slots.as_ptr().addr(), PAGE) < PAGE
        };
        assert_eq!(
            large_pages.filter(is_resident).count(),
            kept.len() * LEAF_BYTES / PAGE
        );
        assert!(kept.iter().all(|&address| PLANE.find(address).is_some()));
        assert!(gone.iter().all(|&address| PLANE.leaf(address).is_none()));
        assert_eq!(leaves.entries().count(), kept.len());
    }
}
