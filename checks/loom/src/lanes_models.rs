use crate::ledger::lanes::{Access, Lane, Lanes};
use crate::os::sync::Ordering::Relaxed;
use crate::{Guarded, race, try_twice};

#[derive(Default)]
struct Ledger {
    lanes: Lanes,
    number: Guarded,
}

impl Ledger {
    fn write(&self, _: &Access) {
        self.number.increment();
    }

    fn write_on_a_private_lane(&self) {
        let lane = self.lanes.claim().unwrap();
        if let Some(hold) = try_twice(|| self.lanes.try_hold_private(lane)) {
            self.write(&hold);
        }
    }

    fn write_on_a_shared_lane(&self) {
        if let Some(hold) = try_twice(|| self.lanes.try_hold_shared(0)) {
            self.write(&hold);
        }
    }

    fn write_while_frozen(&self) {
        self.write(&self.lanes.freeze());
    }

    /// A thread's whole life: it claims a lane, counts on it without a read-modify-write, and ends.
    fn count_and_leave(&self) {
        let lane = self.lanes.claim().unwrap();
        let hold = self.lanes.try_hold_private(lane).unwrap();
        lane.frees.store(lane.frees.load(Relaxed) + 1, Relaxed);
        drop(hold);
        lane.unclaim();
    }
}

/// loom itself fails the model if the two writes overlap.
fn both_write(threads: &'static [fn(&Ledger); 2]) {
    race(Ledger::default, threads, |ledger| {
        assert_ne!(ledger.number.get(), 0)
    });
}

#[test]
fn a_freeze_excludes_a_private_lane_even_one_claimed_meanwhile() {
    both_write(&[Ledger::write_while_frozen, Ledger::write_on_a_private_lane]);
}

#[test]
fn a_freeze_excludes_a_shared_lane() {
    both_write(&[Ledger::write_while_frozen, Ledger::write_on_a_shared_lane]);
}

#[test]
fn freezes_exclude_each_other() {
    both_write(&[Ledger::write_while_frozen, Ledger::write_while_frozen]);
}

#[test]
fn a_shared_lane_has_one_holder() {
    both_write(&[
        Ledger::write_on_a_shared_lane,
        Ledger::write_on_a_shared_lane,
    ]);
}

#[test]
fn a_lane_has_one_owner_and_its_counters_pass_to_the_next() {
    race(
        Ledger::default,
        &[Ledger::count_and_leave, Ledger::count_and_leave],
        |ledger| {
            let frees = |lane: &Lane| lane.frees.load(Relaxed);
            assert_eq!(ledger.lanes.opened().iter().map(frees).sum::<u64>(), 2);
        },
    );
}
