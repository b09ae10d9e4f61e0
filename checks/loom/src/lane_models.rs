//! The handshake between a lane's thread and a recall.

use crate::map::AccountId;
use crate::thread::{Lane, Lanes};
use crate::{Guarded, race};

const KEY: u64 = 1 << 32;

/// One open lane, and a number that stands for the map.
struct Shared {
    lanes: Lanes,
    map: Guarded,
}

impl Shared {
    fn new() -> Self {
        let lanes = Lanes::default();
        lanes.claim().unwrap().open(AccountId::ROOT, 100, KEY);
        let map = Guarded::default();
        Self { lanes, map }
    }

    fn lane(&self) -> &Lane {
        self.lanes.iter().next().unwrap()
    }

    fn write_on_the_lane(&self) {
        if let Some(_hold) = self.lane().hold_if(|key| (key == KEY).then_some(())) {
            self.map.increment();
        }
    }

    fn move_the_window_and_write(&self) {
        if let Some(hold) = self.lane().hold() {
            hold.rekey(2 * KEY);
        }
        if let Some(_hold) = self.lane().hold_if(|key| (key == 2 * KEY).then_some(())) {
            self.map.increment();
        }
    }

    fn recall_and_write(&self) {
        self.lanes.begin_recall(|_| true);
        self.lanes.end_recall(drop);
        self.map.increment();
    }

    fn is_closed(&self) {
        assert!(self.lane().counts().is_none() && self.map.get() > 0);
    }
}

/// loom itself fails these models if the two writes overlap.
#[test]
fn a_recall_waits_for_the_holder_and_keeps_it_out() {
    let threads = &[Shared::recall_and_write, Shared::write_on_the_lane];
    race(Shared::new, threads, Shared::is_closed);
}

#[test]
fn moving_the_window_does_not_reopen_a_recalled_lane() {
    let threads = &[Shared::recall_and_write, Shared::move_the_window_and_write];
    race(Shared::new, threads, Shared::is_closed);
}
