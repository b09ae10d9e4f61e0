//! The pool's books: which slots of which slabs are free. Nothing here calls a driver.

use std::collections::BTreeMap;
use std::ptr::NonNull;

use super::region::Region;
use crate::device::Backend;
use crate::device::pages::{HUGE_PAGE, PAGE};
use crate::os::pages::{PageVec, Pages};

/// A cache line, and the alignment that ACL's asynchronous copies need.
const SMALLEST_SLOT: usize = 64;
/// Slot sizes between one power of two and the next, above a page.
const SIZES_PER_DOUBLING: usize = 4;

/// The slot that a request of `bytes` takes. Rounding keeps any alignment up to a page.
#[inline]
pub(super) fn slot_bytes(bytes: usize) -> usize {
    if bytes > HUGE_PAGE / 2 {
        return bytes.next_multiple_of(HUGE_PAGE);
    }
    let power = bytes.next_power_of_two();
    if bytes <= PAGE {
        return power.max(SMALLEST_SLOT);
    }
    bytes.next_multiple_of((power / 2 / SIZES_PER_DOUBLING).max(PAGE))
}

/// Small slots share a huge page. A large one is a slab to itself.
pub(super) fn slab_bytes(slot_bytes: usize) -> usize {
    slot_bytes.max(HUGE_PAGE)
}

/// The sole right to a part of a slab, until it is given back.
pub(super) struct Slot {
    pub(super) start: NonNull<u8>,
    slab: SlabId,
}

type SlabId = usize;
/// Slots of one class are interchangeable: a back end, and a slot's bytes.
type Class = (Backend, usize);

struct Slab {
    region: Region,
    slot_bytes: usize,
    slot_count: usize,
    /// Where the free slots start in the region. At up to 128 KiB, it is kept off the counted heap.
    free: PageVec<u32>,
    /// When a slot last came back, by [`Slabs::clock`].
    last_used: u64,
}

impl Slab {
    fn class(&self) -> Class {
        (self.region.backend(), self.slot_bytes)
    }

    fn is_unused(&self) -> bool {
        self.free.len() == self.slot_count
    }
}

pub(super) struct Slabs {
    by_id: Vec<Option<Slab>>,
    /// The slabs that have a free slot. The last of a class serves first. Each list has the
    /// capacity for all of its class, so that taking and giving back never allocate.
    with_room: BTreeMap<Class, Vec<SlabId>>,
    /// All that the slabs hold, less the slots in use.
    idle_bytes: usize,
    clock: u64,
}

impl Slabs {
    pub(super) const fn new() -> Self {
        Self {
            by_id: Vec::new(),
            with_room: BTreeMap::new(),
            idle_bytes: 0,
            clock: 0,
        }
    }

    #[inline]
    pub(super) fn idle_bytes(&self) -> usize {
        self.idle_bytes
    }

    #[inline]
    pub(super) fn take(&mut self, backend: Backend, slot_bytes: usize) -> Option<Slot> {
        let with_room = self.with_room.get_mut(&(backend, slot_bytes))?;
        let id = *with_room.last()?;
        let slab = self.by_id[id].as_mut()?;
        let offset = slab.free.pop()?;
        if slab.free.is_empty() {
            with_room.pop();
        }
        self.idle_bytes -= slot_bytes;
        let start = NonNull::new(slab.region.span().start.wrapping_add(offset as usize))?;
        Some(Slot { start, slab: id })
    }

    pub(super) fn is_locked(&self, slot: &Slot) -> bool {
        self.by_id[slot.slab]
            .as_ref()
            .is_some_and(|slab| slab.region.is_locked())
    }

    /// Makes a slab of `region`, and takes its first slot.
    pub(super) fn add(&mut self, region: Region, slot_bytes: usize) -> Slot {
        let slot_count = region.span().len / slot_bytes;
        let backend = region.backend();
        self.idle_bytes += region.span().len;
        let vacant = self.by_id.iter().position(Option::is_none);
        let id = vacant.unwrap_or_else(|| {
            self.by_id.push(None);
            self.by_id.len() - 1
        });
        let mut free = PageVec::with_capacity_in(slot_count, Pages);
        free.extend(
            (0..slot_count)
                .rev()
                .map(|index| (index * slot_bytes) as u32),
        );
        self.by_id[id] = Some(Slab {
            region,
            slot_bytes,
            slot_count,
            free,
            last_used: self.clock,
        });
        let with_room = self.with_room.entry((backend, slot_bytes)).or_default();
        with_room.reserve(self.by_id.len());
        with_room.push(id);
        self.take(backend, slot_bytes).expect("a new slab has room")
    }

    /// Frees a slot, and returns whether its slab is now unused.
    #[inline]
    pub(super) fn give_back(&mut self, slot: Slot) -> bool {
        let slab = self.by_id[slot.slab]
            .as_mut()
            .expect("a slab outlives its slots");
        if slab.free.is_empty() {
            self.with_room
                .entry(slab.class())
                .or_default()
                .push(slot.slab);
        }
        let offset = slot.start.addr().get() - slab.region.span().start.addr();
        slab.free.push(offset as u32);
        self.idle_bytes += slab.slot_bytes;
        self.clock += 1;
        slab.last_used = self.clock;
        slab.is_unused()
    }

    /// Removes unused slabs until `idle_cap` is met or none is left: first those that could not
    /// stay even on their own, then those idle longest.
    pub(super) fn shrink_to(&mut self, idle_cap: usize) -> Vec<Region> {
        let with_room = self.with_room.values().flatten();
        let mut unused: Vec<_> = with_room
            .filter_map(|&id| Some((id, self.by_id[id].as_ref()?)))
            .filter(|(_, slab)| slab.is_unused())
            .map(|(id, slab)| (slab.region.span().len <= idle_cap, slab.last_used, id))
            .collect();
        unused.sort_unstable();
        let evict = |(_, _, id)| (self.idle_bytes > idle_cap).then(|| self.remove(id));
        unused.into_iter().map_while(evict).collect()
    }

    fn remove(&mut self, id: SlabId) -> Region {
        let slab = self.by_id[id].take().expect("the slab is in the pool");
        let with_room = self.with_room.entry(slab.class()).or_default();
        with_room.retain(|&other| other != id);
        self.idle_bytes -= slab.region.span().len;
        slab.region
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_wastes_little_and_keeps_alignment() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100_000 {
            let alignment = 1 << random.u32(0..=PAGE.ilog2());
            let magnitude = 1 << random.u32(1..20);
            let bytes = random.usize(1..magnitude) * alignment;
            let slot = slot_bytes(bytes);
            let most_waste = match bytes {
                ..=PAGE => bytes.max(SMALLEST_SLOT),
                _ if bytes <= HUGE_PAGE / 2 => (bytes / SIZES_PER_DOUBLING).max(PAGE),
                _ => HUGE_PAGE,
            };
            assert!(
                (bytes..bytes + most_waste).contains(&slot),
                "{bytes} took {slot}"
            );
            assert!(
                slot.is_multiple_of(alignment.max(SMALLEST_SLOT)),
                "{bytes} took {slot}"
            );
        }
    }
}
