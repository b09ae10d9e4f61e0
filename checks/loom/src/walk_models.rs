//! A walk of the live blocks, beside a `realloc` on the fast path. The steps are those of
//! `heap::fast` and `Books::records`, over a map of two slots.

use std::alloc::Layout;

use loom::sync::Mutex;

use crate::map::{AccountId, Record};
use crate::race;
use crate::sync::{AtomicBool, Ordering::Relaxed};
use crate::thread::{Lane, Lanes};

struct Heap {
    lanes: Lanes,
    lock: Mutex<()>,
    /// Whether the block's old address has a record, and whether its new one has.
    slots: [AtomicBool; 2],
}

impl Heap {
    fn new() -> Self {
        const KEY: u64 = 7;
        let lanes = Lanes::default();
        lanes.claim().unwrap().open(AccountId::ROOT, 100, KEY);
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
        let _books = hold.is_none().then(|| self.lock.lock().unwrap());
        self.slots[1].store(true, Relaxed);
        self.lane().end_resize();
    }

    fn walk(&self) {
        let _books = self.lock.lock().unwrap();
        self.lanes.shut(|_| true);
        self.lanes.collect(drop);
        let in_map = self.slots.iter().filter(|slot| slot.load(Relaxed));
        let in_lanes = self.lanes.iter().filter_map(Lane::resizing);
        assert_eq!(in_map.count() + in_lanes.count(), 1, "times listed");
    }
}

#[test]
fn a_walk_lists_a_block_once_wherever_its_resize_has_got_to() {
    race(Heap::new, &[Heap::walk, Heap::resize], Heap::walk);
}
