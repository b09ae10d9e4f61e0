//! The pool's books: which stretches of which slabs are free. Nothing here calls a driver.
//!
//! Each step that may allocate does so as `internal`. A recent slot comes and goes without one.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::sizes::{Plan, Sharing};
use crate::allocator::admission::internal;
use crate::gpu::device::Backend;

/// Cutting and joining a slot take several times as long as all else in a pooled request. So this
/// many wait whole, in case their sizes are asked for again.
const MOST_RECENT: usize = 8;

type SlabId = usize;
/// Stretches on one shelf differ only in length.
type Shelf = (Backend, Sharing);

/// The sole right to a part of a slab, until it is given back.
pub(super) struct Slot {
    slab: SlabId,
    pub(super) offset: usize,
    len: usize,
    /// The part of `len` that was asked for.
    bytes: usize,
}

/// A free part of a slab. The order of the fields puts a request's best fit first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Stretch {
    shelf: Shelf,
    len: usize,
    slab: SlabId,
    offset: usize,
}

/// An unused slab's place in the queue to leave the pool.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    /// It is void, or would be over the cap on its own.
    AtOnce,
    /// It has been unused since then, by [`Slabs::clock`].
    Since(u64),
}

struct Slab<R> {
    region: R,
    shelf: Shelf,
    len: usize,
    /// The length of each free stretch, by its offset. No two touch.
    free: BTreeMap<usize, usize>,
    slots_in_use: usize,
    /// `None` while it is in use.
    turn: Option<Turn>,
    /// It is no longer pinned, so it serves no request.
    is_void: bool,
}

/// `R` is the memory of a slab.
pub(super) struct Slabs<R> {
    by_id: Vec<Option<Slab<R>>>,
    vacant_ids: Vec<SlabId>,
    /// Given back but not yet freed, oldest first.
    recent: VecDeque<Slot>,
    /// The most that freeing those could add to `unused_bytes`.
    recent_slab_bytes: usize,
    stretches: BTreeSet<Stretch>,
    unused: BTreeSet<(Turn, SlabId)>,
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
            stretches: BTreeSet::new(),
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
    pub(super) fn region(&self, slot: &Slot) -> &R {
        &self.slab(slot.slab).region
    }

    /// A slot from the slabs that there are.
    #[inline]
    pub(super) fn take(&mut self, backend: Backend, plan: Plan) -> Option<Slot> {
        let shelf = (backend, plan.sharing);
        let slot = self
            .take_recent(shelf, plan)
            .or_else(|| self.take_best_fit(shelf, plan))
            .or_else(|| {
                self.free_recent_while(|_| true);
                self.take_best_fit(shelf, plan)
            })?;
        self.idle_bytes -= plan.bytes;
        Some(slot)
    }

    #[inline]
    fn take_recent(&mut self, shelf: Shelf, plan: Plan) -> Option<Slot> {
        let suits = |slot: &Slot| {
            (plan.least..=plan.most).contains(&slot.len)
                && plan.slot_bytes(slot.len) == slot.len
                && self.slab(slot.slab).shelf == shelf
        };
        let index = self.recent.iter().rposition(suits)?;
        let slot = self.recent.remove(index)?;
        self.recent_slab_bytes -= self.slab(slot.slab).len;
        let bytes = plan.bytes;
        Some(Slot { bytes, ..slot })
    }

    fn take_best_fit(&mut self, shelf: Shelf, plan: Plan) -> Option<Slot> {
        let shortest = Stretch {
            shelf,
            len: plan.least,
            slab: 0,
            offset: 0,
        };
        let best = self.stretches.range(shortest..).next()?;
        if best.shelf != shelf || best.len > plan.most {
            return None;
        }
        Some(self.cut(best.slab, best.offset, plan))
    }

    /// Makes a slab of `region`, which has the plan's size, and takes its first slot.
    pub(super) fn add(&mut self, region: R, backend: Backend, plan: Plan) -> Slot {
        let id = self.vacant_ids.pop().unwrap_or_else(|| {
            internal(|| self.by_id.push(None));
            self.by_id.len() - 1
        });
        let len = plan.slab_bytes();
        self.by_id[id] = Some(Slab {
            region,
            shelf: (backend, plan.sharing),
            len,
            free: BTreeMap::new(),
            slots_in_use: 0,
            turn: None,
            is_void: false,
        });
        self.idle_bytes += len - plan.bytes;
        self.add_stretch(id, 0, len);
        self.mark_unused(id);
        self.cut(id, 0, plan)
    }

    /// Takes a slot from the front of the stretch at `offset`.
    fn cut(&mut self, id: SlabId, offset: usize, plan: Plan) -> Slot {
        let room = self
            .remove_stretch(id, offset)
            .expect("a stretch starts there");
        if let Some(turn) = self.slab_mut(id).turn.take() {
            self.unused.remove(&(turn, id));
            self.unused_bytes -= room;
        }
        let len = plan.slot_bytes(room);
        if len < room {
            self.add_stretch(id, offset + len, room - len);
        }
        self.slab_mut(id).slots_in_use += 1;
        Slot {
            slab: id,
            offset,
            len,
            bytes: plan.bytes,
        }
    }

    #[inline]
    pub(super) fn give_back(&mut self, slot: Slot) {
        self.idle_bytes += slot.bytes;
        let slab = self.slab(slot.slab);
        if slab.is_void {
            return self.free(slot);
        }
        self.recent_slab_bytes += slab.len;
        self.recent.push_back(slot);
        self.free_recent_while(|slabs| {
            let may_exceed_cap = slabs.unused_bytes + slabs.recent_slab_bytes > slabs.cap;
            may_exceed_cap || slabs.recent.len() > MOST_RECENT
        });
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
    fn free(&mut self, slot: Slot) {
        let id = slot.slab;
        let (mut start, mut end) = (slot.offset, slot.offset + slot.len);
        end += self.remove_stretch(id, end).unwrap_or(0);
        if let Some((&before, &len)) = self.slab(id).free.range(..start).next_back()
            && before + len == start
        {
            self.remove_stretch(id, before);
            start = before;
        }
        self.add_stretch(id, start, end - start);

        self.slab_mut(id).slots_in_use -= 1;
        if self.slab(id).slots_in_use == 0 {
            self.mark_unused(id);
        }
    }

    fn mark_unused(&mut self, id: SlabId) {
        self.clock += 1;
        let &Slab { len, is_void, .. } = self.slab(id);
        let turn = match is_void || len > self.cap {
            true => Turn::AtOnce,
            false => Turn::Since(self.clock),
        };
        self.slab_mut(id).turn = Some(turn);
        self.unused_bytes += len;
        internal(|| self.unused.insert((turn, id)));
    }

    /// Takes the slab of `slot` out of service. It leaves once its last slot is back.
    pub(super) fn void(&mut self, slot: &Slot) {
        self.slab_mut(slot.slab).is_void = true;
        self.clear_stretches(slot.slab);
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
        let &(turn, id) = self.unused.first()?;
        let is_due = self.unused_bytes > self.cap || turn <= Turn::Since(self.trimmed_at);
        is_due.then(|| &self.slab(id).region)
    }

    /// Removes the slab that is [`due`](Self::due).
    pub(super) fn evict(&mut self) -> Option<R> {
        self.due()?;
        let (_, id) = self.unused.pop_first()?;
        self.clear_stretches(id);
        let slab = self.by_id[id].take()?;
        internal(|| self.vacant_ids.push(id));
        self.unused_bytes -= slab.len;
        self.idle_bytes -= slab.len;
        Some(slab.region)
    }

    fn add_stretch(&mut self, id: SlabId, offset: usize, len: usize) {
        if !self.slab(id).is_void {
            internal(|| {
                self.slab_mut(id).free.insert(offset, len);
                self.stretches.insert(self.stretch(id, offset, len));
            });
        }
    }

    /// Returns its length, if one starts there.
    fn remove_stretch(&mut self, id: SlabId, offset: usize) -> Option<usize> {
        let len = self.slab_mut(id).free.remove(&offset)?;
        self.stretches.remove(&self.stretch(id, offset, len));
        Some(len)
    }

    fn clear_stretches(&mut self, id: SlabId) {
        while let Some((&offset, _)) = self.slab(id).free.first_key_value() {
            self.remove_stretch(id, offset);
        }
    }

    fn stretch(&self, slab: SlabId, offset: usize, len: usize) -> Stretch {
        Stretch {
            shelf: self.slab(slab).shelf,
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
