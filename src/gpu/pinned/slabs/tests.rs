//! The slabs over imaginary memory, so that every size of page can be tried on any machine.

use std::ops::Range;

use super::*;
use crate::gpu::device::IO_ALIGNMENT;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const PAGES: [usize; 3] = [4 * KIB, 16 * KIB, 64 * KIB];

struct Pool {
    slabs: Slabs<Range<usize>>,
    page: usize,
    /// All that was ever pinned, which is also the next address.
    pinned: usize,
    evicted: usize,
}

impl Pool {
    fn new(page: usize, cap: usize) -> Self {
        Self {
            slabs: Slabs::new(cap),
            page,
            pinned: 0,
            evicted: 0,
        }
    }

    fn take(&mut self, bytes: usize) -> SlabSlot {
        let sizing = Sizing::new(bytes, self.page);
        self.slabs.take(Backend::Host, sizing).unwrap_or_else(|| {
            let region = self.pinned..self.pinned + sizing.slab_bytes();
            assert!(region.len().is_multiple_of(self.page));
            self.pinned = region.end;
            self.slabs.add(region, Backend::Host, sizing)
        })
    }

    fn give_back(&mut self, slot: SlabSlot) {
        self.slabs.give_back(slot);
        self.evict();
    }

    fn evict(&mut self) {
        while let Some(region) = self.slabs.evict() {
            self.evicted += region.len();
        }
    }

    fn held(&self) -> usize {
        self.pinned - self.evicted
    }
}

/// From 64 KiB to 4 GiB, each size a little over a round one.
fn awkward_sizes() -> impl Iterator<Item = usize> {
    let steps = |power: usize| (64..128).map(move |step| power / 64 * step + 1);
    (16..32).flat_map(move |bits| steps(1 << bits))
}

fn assert_little_waste(page: usize, sizes: impl IntoIterator<Item = usize>) {
    let mut pool = Pool::new(page, usize::MAX);
    let slots: Vec<_> = sizes.into_iter().map(|bytes| pool.take(bytes)).collect();
    let asked: usize = slots.iter().map(|slot| slot.bytes).sum();
    let (held, first) = (pool.held(), slots[0].bytes);
    assert!(
        held * 100 <= asked * 115,
        "{asked} took {held} in pages of {page}, starting with {first}"
    );
    assert_eq!(asked + pool.slabs.idle_bytes(), held);
}

#[test]
fn with_small_pages_even_one_buffer_wastes_little() {
    awkward_sizes().for_each(|bytes| assert_little_waste(4 * KIB, [bytes]));
}

#[test]
fn many_buffers_waste_little_with_any_page() {
    let mut random = fastrand::Rng::with_seed(1);
    for page in PAGES {
        for bytes in awkward_sizes() {
            let count = (128 * MIB).div_ceil(bytes);
            assert_little_waste(page, vec![bytes; count]);
        }
        for most in [128 * KIB, 512 * KIB, 2 * MIB, 64 * MIB] {
            let mut sizes = vec![0; 2000];
            sizes.fill_with(|| random.usize(64 * KIB + 1..most));
            assert_little_waste(page, sizes.clone());
            sizes.sort_unstable();
            assert_little_waste(page, sizes);
        }
    }
}

#[test]
fn a_slab_serves_its_own_size_again_and_no_much_smaller_one() {
    for page in PAGES {
        for bytes in awkward_sizes().filter(|&bytes| bytes > 2 * MIB) {
            let mut pool = Pool::new(page, usize::MAX);
            let slot = pool.take(bytes);
            let len = slot.len;
            pool.give_back(slot);
            assert!(pool.take(len * 100 / 116).len < len);
            let pinned = pool.pinned;
            assert_eq!((pool.take(bytes).len, pool.pinned), (len, pinned));
        }
    }
}

#[test]
fn slots_are_aligned_and_apart_and_all_comes_back() {
    let mut random = fastrand::Rng::with_seed(2);
    for page in PAGES {
        let mut pool = Pool::new(page, 16 * MIB);
        let mut live = BTreeMap::<usize, SlabSlot>::new();
        for _ in 0..10_000 {
            let alignment = 1 << random.u32(0..=IO_ALIGNMENT.ilog2());
            let magnitude = 2 << random.u32(0..12);
            let bytes = random.usize(1..magnitude) * alignment;
            let slot = pool.take(bytes);
            let region = pool.slabs.region(&slot);
            let start = region.start + slot.offset;
            let promised = if bytes < IO_ALIGNMENT {
                64
            } else {
                IO_ALIGNMENT
            };
            assert!(start.is_multiple_of(alignment.max(promised)));
            assert!(start + bytes <= region.end);
            let below = live.range(..start + bytes).next_back();
            assert!(below.is_none_or(|(other, slot)| other + slot.bytes <= start));
            if random.u32(..200) == 0 {
                pool.slabs.invalidate(&slot);
            }
            live.insert(start, slot);
            if live.len() > 100 {
                let start = *random.choice(live.keys()).unwrap();
                pool.give_back(live.remove(&start).unwrap());
            }
            let asked: usize = live.values().map(|slot| slot.bytes).sum();
            assert_eq!(asked + pool.slabs.idle_bytes(), pool.held());
        }
        live.into_values().for_each(|slot| pool.give_back(slot));
        assert!((1..=16 * MIB).contains(&pool.held()));
        pool.slabs.trim();
        pool.evict();
        assert_eq!((pool.held(), pool.slabs.free_ranges.len()), (0, 0));
    }
}

#[test]
fn the_gaps_between_a_few_buffers_serve_other_sizes() {
    for page in PAGES {
        let mut pool = Pool::new(page, 0);
        let burst: Vec<_> = (0..4096).map(|_| pool.take(8 * KIB)).collect();
        for (index, slot) in burst.into_iter().enumerate() {
            if index % 256 != 0 {
                pool.give_back(slot);
            }
        }
        let pinned = pool.pinned;
        let _larger: Vec<_> = (0..400).map(|_| pool.take(60 * KIB)).collect();
        assert_eq!(pool.pinned, pinned);
    }
}

#[test]
fn recent_slots_count_against_the_cap_and_join_up_for_a_larger_request() {
    let mut pool = Pool::new(4 * KIB, 5 * MIB);
    for slot in [2 * MIB; 4].map(|bytes| pool.take(bytes)) {
        pool.give_back(slot);
    }
    assert_eq!(pool.held(), 4 * MIB);

    let mut pool = Pool::new(4 * KIB, usize::MAX);
    let mut full_slab: Vec<_> = (0..64).map(|_| pool.take(32 * KIB)).collect();
    full_slab.drain(..2).for_each(|slot| pool.give_back(slot));
    assert_eq!((pool.take(64 * KIB).offset, pool.held()), (0, 2 * MIB));
}

#[test]
fn a_void_slab_serves_nothing_and_leaves_with_its_last_slot() {
    let mut pool = Pool::new(4 * KIB, usize::MAX);
    let [first, last] = [64, 64].map(|bytes| pool.take(bytes));
    pool.slabs.invalidate(&first);
    pool.give_back(first);
    assert_ne!(pool.take(64).slab, last.slab);
    assert_eq!(pool.evicted, 0);
    pool.give_back(last);
    assert_eq!(pool.evicted, 2 * MIB);
}
