//! A walk of the live blocks, beside a `realloc` or a large block on the fast path. The steps are those of
//! `heap::fast` and `Ledger::records`, over a map of two slots.

use std::alloc::Layout;

use loom::sync::Mutex;

use crate::map::{AccountId, Record};
use crate::race;
use crate::sync::{AtomicBool, Ordering::Relaxed};
use crate::thread::{Lane, Lanes, NO_WINDOW};

struct Heap {
    lanes: Lanes,
    lock: Mutex<()>,
    /// Whether the block's old address has a record, and whether its new one has.
    slots: [AtomicBool; 2],
}

impl Heap {
    fn new() -> Self {
        let lanes = Lanes::default();
        lanes.claim().unwrap().open(AccountId::ROOT, 100, NO_WINDOW);
        Self {
            lanes,
            lock: Mutex::new(()),
            slots: [true, false].map(AtomicBool::new),
        }
    }

    fn lane(&self) -> &Lane {
        self.lanes.iter().next().unwrap()
    }

    fn resize(&self) {
        let Some(hold) = self.lane().hold() else {
            return;
        };
        let resized = Record::new(16, Layout::new::<[u8; 15]>(), AccountId::ROOT);
        hold.count_resize(hold.grown_by(5).unwrap(), resized);
        self.slots[0].store(false, Relaxed);
        drop(hold);

        // The allocator beneath moves the block here, while the lane is not held.
        let hold = self.lane().hold();
        let _ledger = hold.is_none().then(|| self.lock.lock().unwrap());
        self.slots[1].store(true, Relaxed);
        self.lane().end_resize();
    }

    fn allocate_and_free_large(&self) {
        let large = Record::new(16, Layout::new::<[u8; 1 << 20]>(), AccountId::ROOT);
        if let Some(hold) = self.lane().hold() {
            hold.add_large(&large).unwrap();
        }
        if let Some(hold) = self.lane().hold() {
            hold.remove_large(&large).unwrap();
        }
    }

    fn end_large_credit(&self) {
        let mut counts = None;
        self.lanes.begin_recall(|_| true);
        self.lanes.end_recall(|settled| counts = Some(settled));
        let (counts, record) = (counts.unwrap(), self.lane().take_large());
        let listed = record.map_or((0, 0), |record| (record.size as i64, 1));
        assert_eq!((counts.drift, counts.blocks), listed);
        assert_eq!(
            (counts.credit, counts.high),
            (100, counts.allocations as i64 * (1 << 20))
        );
    }

    fn walk(&self) {
        let _ledger = self.lock.lock().unwrap();
        self.lanes.begin_recall(|_| true);
        self.lanes.end_recall(drop);
        let in_map = self.slots.iter().filter(|slot| slot.load(Relaxed));
        let in_lanes = self.lanes.iter().filter_map(Lane::resizing);
        assert_eq!(in_map.count() + in_lanes.count(), 1, "times listed");
    }
}

#[test]
fn a_walk_lists_a_block_once_wherever_its_resize_has_got_to() {
    race(Heap::new, &[Heap::walk, Heap::resize], Heap::walk);
}

#[test]
fn a_recall_finds_a_large_block_exactly_if_it_is_counted() {
    let threads = &[Heap::end_large_credit, Heap::allocate_and_free_large];
    race(Heap::new, threads, |heap| {
        assert!(heap.lane().take_large().is_none())
    });
}
