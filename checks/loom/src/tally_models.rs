use crate::ledger::lanes::Lanes;
use crate::ledger::tally::{LANE_SLACK, Tally};
use crate::os::sync::{AtomicI64, Ordering::Relaxed};
use crate::{race, try_twice};

const CEILING: i64 = 100 * LANE_SLACK;
/// Small enough to stay unpublished.
const SMALL: i64 = LANE_SLACK - 1;

#[derive(Default)]
struct Budget {
    lanes: Lanes,
    tally: Tally,
    admitted: AtomicI64,
    counted: AtomicI64,
}

impl Budget {
    /// A budget whose only bytes are in a lane, where the published total does not show them.
    fn with_unpublished<const BYTES: i64>() -> Self {
        let budget = Self::default();
        budget.count::<BYTES>();
        budget
    }

    fn count<const BYTES: i64>(&self) {
        if let Some(hold) = try_twice(|| self.lanes.try_hold_shared(0)) {
            self.tally.count(&hold, BYTES);
            self.counted.fetch_add(BYTES, Relaxed);
        }
    }

    fn reserve<const BYTES: i64>(&self) {
        if self
            .tally
            .charge_if_within(&self.lanes, BYTES, CEILING, BYTES)
            .is_ok()
        {
            self.admitted.fetch_add(1, Relaxed);
        }
    }

    /// The number of reservations admitted, and the bytes in use less those counted on a lane.
    fn outcome(&self) -> (i64, i64) {
        let reserved = self.tally.sum(&self.lanes) - self.counted.load(Relaxed);
        (self.admitted.load(Relaxed), reserved)
    }
}

#[test]
fn of_three_large_reservations_only_the_two_that_fit_are_admitted() {
    const LARGE: i64 = CEILING * 2 / 5;
    let threads = &[Budget::reserve::<LARGE> as fn(&Budget); 3];
    race(Budget::default, threads, |budget| {
        assert_eq!(budget.outcome(), (2, 2 * LARGE))
    });
}

#[test]
fn racing_reservations_reach_the_ceiling_exactly() {
    const HALF: i64 = (CEILING - 2) / 2;
    let threads = &[Budget::reserve::<HALF> as fn(&Budget); 2];
    race(Budget::with_unpublished::<2>, threads, |budget| {
        assert_eq!(budget.outcome(), (2, 2 * HALF))
    });
}

#[test]
fn one_unpublished_byte_too_many_refuses_one_of_them() {
    const HALF: i64 = CEILING / 2;
    let threads = &[Budget::reserve::<HALF> as fn(&Budget); 2];
    race(Budget::with_unpublished::<1>, threads, |budget| {
        assert_eq!(budget.outcome(), (1, HALF))
    });
}

#[test]
fn a_refused_reservation_never_crowds_out_one_that_fits() {
    let threads: &[fn(&Budget)] = &[
        Budget::reserve::<{ CEILING + 1 }>,
        Budget::reserve::<CEILING>,
    ];
    race(Budget::default, threads, |budget| {
        assert_eq!(budget.outcome(), (1, CEILING))
    });
}

#[test]
fn an_exact_reservation_loses_no_bytes_that_a_lane_is_counting() {
    const REST: i64 = CEILING - SMALL;
    fn free_and_allocate(budget: &Budget) {
        budget.count::<{ -SMALL }>();
        budget.count::<1>();
    }
    let threads: &[fn(&Budget)] = &[Budget::reserve::<REST>, free_and_allocate];
    race(Budget::with_unpublished::<SMALL>, threads, |budget| {
        assert_eq!(budget.outcome(), (1, REST))
    });
}

#[test]
fn a_lane_that_publishes_during_an_exact_reservation_is_counted_once() {
    const REST: i64 = CEILING - 2 * SMALL;
    let threads: &[fn(&Budget)] = &[Budget::reserve::<REST>, Budget::count::<SMALL>];
    race(Budget::with_unpublished::<SMALL>, threads, |budget| {
        assert_eq!(budget.outcome(), (1, REST))
    });
}
