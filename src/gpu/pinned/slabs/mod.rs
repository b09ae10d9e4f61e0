//! Tracks which ranges of which slabs are free. Nothing here calls a driver.
//!
//! Each step that may allocate does so as `internal`. A recent slot comes and goes without one.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::sizes::{Sharing, Sizing};
use crate::allocator::admission::internal;
use crate::gpu::device::Backend;

/// Cutting and joining a slot take several times as long as all else in a pooled request. So this
/// many wait whole, in case their sizes are asked for again.
const MOST_RECENT: usize = 8;

type SlabId = usize;
/// Free ranges of one class differ only in length.
type SlabClass = (Backend, Sharing);

/// The sole right to a part of a slab, until it is given back.
pub(super) struct SlabSlot {
    slab: SlabId,
    pub(super) offset: usize,
    len: usize,
    /// The part of `len` that was asked for.
    bytes: usize,
}

/// A free part of a slab. The order of the fields puts a request's best fit first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct FreeRange {
    class: SlabClass,
    len: usize,
    slab: SlabId,
    offset: usize,
}

/// An unused slab's place in the order of eviction.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum EvictionOrder {
    /// It was invalidated, or would be over the cap on its own.
    AtOnce,
    /// It has been unused since then, by [`Slabs::clock`].
    Since(u64),
}

struct Slab<R> {
    region: R,
    class: SlabClass,
    len: usize,
    /// The length of each free range, by its offset. No two touch.
    free: BTreeMap<usize, usize>,
    slots_in_use: usize,
    /// `None` while it is in use.
    order: Option<EvictionOrder>,
    /// It is no longer pinned, so it serves no request.
    is_invalidated: bool,
}

/// `R` is the memory of a slab.
pub(super) struct Slabs<R> {
    by_id: Vec<Option<Slab<R>>>,
    vacant_ids: Vec<SlabId>,
    /// Given back but not yet freed, oldest first.
    recent: VecDeque<SlabSlot>,
    /// The most that freeing those could add to `unused_bytes`.
    recent_slab_bytes: usize,
    free_ranges: BTreeSet<FreeRange>,
    unused: BTreeSet<(EvictionOrder, SlabId)>,
    /// The cap applies to these alone. The free parts of slabs in use cannot be given back, and
    /// counting them would let a few scattered buffers end all pooling.
    unused_bytes: usize,
    cap: usize,
    idle_bytes: usize,
    clock: u64,
    /// Slabs that have been unused since this time, or longer, are to leave whatever the cap.
    trimmed_at: u64,
}

impl<R> Slabs<R> {
    pub(super) fn new(cap: usize) -> Self {
        Self {
            by_id: Vec::new(),
            vacant_ids: Vec::new(),
            recent: internal(|| VecDeque::with_capacity(MOST_RECENT + 1)),
            recent_slab_bytes: 0,
            free_ranges: BTreeSet::new(),
            unused: BTreeSet::new(),
            unused_bytes: 0,
            cap,
            idle_bytes: 0,
            clock: 0,
            trimmed_at: 0,
        }
    }

    /// All that the slabs hold, less what their buffers asked for.
    #[inline]
    pub(super) fn idle_bytes(&self) -> usize {
        self.idle_bytes
    }

    #[inline]
    pub(super) fn region(&self, slot: &SlabSlot) -> &R {
        &self.slab(slot.slab).region
    }

    /// A slot from the slabs that there are.
    #[inline]
    pub(super) fn take(&mut self, backend: Backend, sizing: Sizing) -> Option<SlabSlot> {
        let class = (backend, sizing.sharing);
        let slot = self
            .take_recent(class, sizing)
            .or_else(|| self.take_best_fit(class, sizing))
            .or_else(|| {
                self.free_recent_while(|_| true);
                self.take_best_fit(class, sizing)
            })?;
        self.idle_bytes -= sizing.bytes;
        Some(slot)
    }

    #[inline]
    fn take_recent(&mut self, class: SlabClass, sizing: Sizing) -> Option<SlabSlot> {
        let suits = |slot: &SlabSlot| {
            (sizing.least..=sizing.most).contains(&slot.len)
                && sizing.slot_bytes(slot.len) == slot.len
                && self.slab(slot.slab).class == class
        };
        let index = self.recent.iter().rposition(suits)?;
        let slot = self.recent.remove(index)?;
        self.recent_slab_bytes -= self.slab(slot.slab).len;
        let bytes = sizing.bytes;
        Some(SlabSlot { bytes, ..slot })
    }

    fn take_best_fit(&mut self, class: SlabClass, sizing: Sizing) -> Option<SlabSlot> {
        let shortest = FreeRange {
            class,
            len: sizing.least,
            slab: 0,
            offset: 0,
        };
        let best = self.free_ranges.range(shortest..).next()?;
        if best.class != class || best.len > sizing.most {
            return None;
        }
        Some(self.cut(best.slab, best.offset, sizing))
    }

    /// Makes a slab of `region`, which has the size that `sizing` gives, and takes its first slot.
    pub(super) fn add(&mut self, region: R, backend: Backend, sizing: Sizing) -> SlabSlot {
        let id = self.vacant_ids.pop().unwrap_or_else(|| {
            internal(|| self.by_id.push(None));
            self.by_id.len() - 1
        });
        let len = sizing.slab_bytes();
        self.by_id[id] = Some(Slab {
            region,
            class: (backend, sizing.sharing),
            len,
            free: BTreeMap::new(),
            slots_in_use: 0,
            order: None,
            is_invalidated: false,
        });
        self.idle_bytes += len - sizing.bytes;
        self.add_range(id, 0, len);
        self.mark_unused(id);
        self.cut(id, 0, sizing)
    }

    /// Takes a slot from the front of the range at `offset`.
    fn cut(&mut self, id: SlabId, offset: usize, sizing: Sizing) -> SlabSlot {
        let room = self.remove_range(id, offset).expect("a range starts there");
        if let Some(order) = self.slab_mut(id).order.take() {
            self.unused.remove(&(order, id));
            self.unused_bytes -= room;
        }
        let len = sizing.slot_bytes(room);
        if len < room {
            self.add_range(id, offset + len, room - len);
        }
        self.slab_mut(id).slots_in_use += 1;
        SlabSlot {
            slab: id,
            offset,
            len,
            bytes: sizing.bytes,
        }
    }

    #[inline]
    pub(super) fn give_back(&mut self, slot: SlabSlot) {
        self.idle_bytes += slot.bytes;
        let slab = self.slab(slot.slab);
        if slab.is_invalidated {
            return self.free(slot);
        }
        self.recent_slab_bytes += slab.len;
        self.recent.push_back(slot);
        self.free_recent_while(|slabs| {
            let may_exceed_cap = slabs.unused_bytes + slabs.recent_slab_bytes > slabs.cap;
            may_exceed_cap || slabs.recent.len() > MOST_RECENT
        });
        debug_assert!(self.unused_bytes <= self.idle_bytes);
    }

    #[inline]
    fn free_recent_while(&mut self, should_free: impl Fn(&Self) -> bool) {
        while should_free(self)
            && let Some(slot) = self.recent.pop_front()
        {
            self.recent_slab_bytes -= self.slab(slot.slab).len;
            self.free(slot);
        }
    }

    /// Joins a slot to its free neighbours.
    fn free(&mut self, slot: SlabSlot) {
        let id = slot.slab;
        let (mut start, mut end) = (slot.offset, slot.offset + slot.len);
        end += self.remove_range(id, end).unwrap_or(0);
        if let Some((&before, &len)) = self.slab(id).free.range(..start).next_back()
            && before + len == start
        {
            self.remove_range(id, before);
            start = before;
        }
        self.add_range(id, start, end - start);

        self.slab_mut(id).slots_in_use -= 1;
        if self.slab(id).slots_in_use == 0 {
            self.mark_unused(id);
        }
    }

    fn mark_unused(&mut self, id: SlabId) {
        self.clock += 1;
        let &Slab {
            len,
            is_invalidated,
            ..
        } = self.slab(id);
        let order = match is_invalidated || len > self.cap {
            true => EvictionOrder::AtOnce,
            false => EvictionOrder::Since(self.clock),
        };
        self.slab_mut(id).order = Some(order);
        self.unused_bytes += len;
        internal(|| self.unused.insert((order, id)));
    }

    /// Takes the slab of `slot` out of service. It leaves once its last slot is back.
    pub(super) fn invalidate(&mut self, slot: &SlabSlot) {
        self.slab_mut(slot.slab).is_invalidated = true;
        self.clear_ranges(slot.slab);
        self.free_recent_while(|_| true);
    }

    /// Makes every slab that is unused now due to leave.
    pub(super) fn trim(&mut self) {
        self.free_recent_while(|_| true);
        self.trimmed_at = self.clock;
    }

    /// The slab that should leave next, if any should.
    #[inline]
    pub(super) fn due(&self) -> Option<&R> {
        let &(order, id) = self.unused.first()?;
        let is_due = self.unused_bytes > self.cap || order <= EvictionOrder::Since(self.trimmed_at);
        is_due.then(|| &self.slab(id).region)
    }

    /// Removes the slab that is [`due`](Self::due).
    pub(super) fn evict(&mut self) -> Option<R> {
        self.due()?;
        let (_, id) = self.unused.pop_first()?;
        self.clear_ranges(id);
        let slab = self.by_id[id].take()?;
        internal(|| self.vacant_ids.push(id));
        self.unused_bytes -= slab.len;
        self.idle_bytes -= slab.len;
        Some(slab.region)
    }

    fn add_range(&mut self, id: SlabId, offset: usize, len: usize) {
        if !self.slab(id).is_invalidated {
            internal(|| {
                self.slab_mut(id).free.insert(offset, len);
                self.free_ranges.insert(self.free_range(id, offset, len));
            });
        }
    }

    /// Returns its length, if one starts there.
    fn remove_range(&mut self, id: SlabId, offset: usize) -> Option<usize> {
        let len = self.slab_mut(id).free.remove(&offset)?;
        self.free_ranges.remove(&self.free_range(id, offset, len));
        Some(len)
    }

    fn clear_ranges(&mut self, id: SlabId) {
        while let Some((&offset, _)) = self.slab(id).free.first_key_value() {
            self.remove_range(id, offset);
        }
    }

    fn free_range(&self, slab: SlabId, offset: usize, len: usize) -> FreeRange {
        FreeRange {
            class: self.slab(slab).class,
            len,
            slab,
            offset,
        }
    }

    #[inline]
    fn slab(&self, id: SlabId) -> &Slab<R> {
        self.by_id[id].as_ref().expect("a slab outlives its slots")
    }

    #[inline]
    fn slab_mut(&mut self, id: SlabId) -> &mut Slab<R> {
        self.by_id[id].as_mut().expect("a slab outlives its slots")
    }
}

#[cfg(test)]
mod tests;
