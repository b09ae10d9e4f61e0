//! How credit and scopes pass between threads. The steps are those of the heap's two paths, less
//! the map, and loom's mutex stands in for the lock, which has a model of its own.

use std::alloc::Layout;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use loom::sync::{Mutex, MutexGuard};

use crate::ledger::account::{Figures, Name, Rules};
use crate::ledger::accounts::Accounts;
use crate::map::{AccountId, Record};
use crate::race;
use crate::thread::{Lane, Lanes, MOST_CREDIT, NO_WINDOW};

const SCOPE: AccountId = AccountId(1);
const LIMIT: usize = 100;
/// What the first lane is lent at the start: half of the room.
const CREDIT: usize = LIMIT / 2;

struct Ledger {
    accounts: Mutex<Accounts>,
    lanes: [&'static Lane; 2],
    refusals: AtomicUsize,
}

impl Ledger {
    /// A scope with a limit, which has lent to the first of two lanes.
    fn new<const EXACT: bool>() -> Self {
        let all = &*Box::leak(Box::<Lanes>::default());
        let lanes = [(); 2].map(|()| all.claim().unwrap());
        let rules = Rules {
            limit: Some(LIMIT),
            exact: EXACT,
            ..Rules::default()
        };
        let mut accounts = Accounts::new(all);
        assert_eq!(
            accounts.open(Name::new(), AccountId::ROOT, rules),
            Some(SCOPE)
        );
        lend(&mut accounts, lanes[0]);
        Self {
            accounts: Mutex::new(accounts),
            lanes,
            refusals: AtomicUsize::new(0),
        }
    }

    /// The same, with one block of ten bytes counted on the first lane.
    fn holding_ten<const EXACT: bool>() -> Self {
        let ledger = Self::new::<EXACT>();
        ledger.allocate::<0, 10>();
        ledger
    }

    fn lock(&self, lane: &Lane) -> MutexGuard<'_, Accounts> {
        let mut accounts = self.accounts.lock().unwrap();
        if let Some(counts) = lane.close() {
            accounts.settle(counts);
        }
        accounts
    }

    fn allocate<const LANE: usize, const BYTES: usize>(&self) {
        let lane = self.lanes[LANE];
        if let Some(hold) = lane.hold()
            && let Some(drift) = hold.grown_by(BYTES)
        {
            return hold.count_allocation(drift);
        }
        let mut accounts = self.lock(lane);
        if accounts.fit(SCOPE, BYTES, LIMIT).is_ok() {
            accounts.count(SCOPE, BYTES as i64, 1);
        } else {
            self.refusals.fetch_add(1, Relaxed);
        }
        lend(&mut accounts, lane);
    }

    /// From outside the scope, unless the lane has its credit.
    fn free<const LANE: usize, const BYTES: usize>(&self) {
        let lane = self.lanes[LANE];
        if let Some(hold) = lane.hold()
            && let Some(drift) = hold.shrunk_by(BYTES)
        {
            return hold.count_free(drift);
        }
        let mut accounts = self.lock(lane);
        accounts.count(SCOPE, -(BYTES as i64), -1);
        accounts.close_if_unused(SCOPE);
    }

    fn figures(&self) -> Figures {
        self.accounts.lock().unwrap().exact_figures(SCOPE)
    }

    /// The bytes in use, and the requests refused.
    fn outcome(&self) -> (usize, usize) {
        (self.figures().bytes, self.refusals.load(Relaxed))
    }
}

fn lend(accounts: &mut Accounts, lane: &Lane) {
    if let Some(credit) = accounts.offer(SCOPE, MOST_CREDIT, None) {
        accounts.lend(lane, SCOPE, credit, NO_WINDOW);
    }
}

#[test]
fn one_byte_over_the_limit_refuses_one_of_two_threads() {
    let threads: &[fn(&Ledger)] = &[
        Ledger::allocate::<0, CREDIT>,
        Ledger::allocate::<1, { LIMIT - CREDIT + 1 }>,
    ];
    race(Ledger::new::<false>, threads, |ledger| {
        assert!(matches!(ledger.outcome(), (50 | 51, 1)));
    });
}

#[test]
fn unused_credit_never_crowds_out_a_request_that_fits() {
    let threads: &[fn(&Ledger)] = &[
        Ledger::allocate::<0, 1>,
        Ledger::allocate::<1, { LIMIT - 1 }>,
    ];
    race(Ledger::new::<false>, threads, |ledger| {
        assert_eq!(ledger.outcome(), (LIMIT, 0));
    });
}

#[test]
fn a_recall_loses_nothing_that_a_lane_is_counting() {
    fn churn(ledger: &Ledger) {
        ledger.allocate::<0, 10>();
        ledger.free::<0, 10>();
        ledger.allocate::<0, 3>();
    }
    race(
        Ledger::new::<false>,
        &[churn, Ledger::allocate::<1, 80>],
        |ledger| {
            assert_eq!(ledger.outcome(), (83, 0));
            assert_eq!(ledger.figures().blocks, 2);
        },
    );
}

#[test]
fn a_peak_is_exact_as_a_scope_passes_to_another_thread() {
    fn visit(ledger: &Ledger) {
        ledger.allocate::<1, 20>();
        ledger.free::<1, 20>();
    }
    race(
        Ledger::holding_ten::<true>,
        &[Ledger::allocate::<0, 1>, visit],
        |ledger| {
            assert!(matches!(
                ledger.figures(),
                Figures {
                    bytes: 11,
                    peak: 30 | 31,
                    ..
                }
            ));
        },
    );
}

#[test]
fn a_scope_closes_when_its_handle_its_credit_and_its_block_have_all_gone() {
    fn leave(ledger: &Ledger) {
        ledger.lock(ledger.lanes[0]).release(SCOPE);
    }
    race(
        Ledger::holding_ten::<false>,
        &[leave, Ledger::free::<1, 10>],
        |ledger| {
            let mut accounts = ledger.accounts.lock().unwrap();
            assert_eq!(accounts.scopes().count(), 0);
            assert_eq!(accounts.figures(AccountId::ROOT).bytes, 0);
        },
    );
}

#[test]
fn a_lane_passes_to_the_next_thread_with_what_it_counted() {
    fn count_and_end(ledger: &Ledger) {
        ledger.allocate::<0, 10>();
        ledger.lanes[0].unclaim();
    }
    fn start(ledger: &Ledger) {
        ledger.accounts.lock().unwrap().claim_lane();
    }
    race(Ledger::new::<false>, &[count_and_end, start], |ledger| {
        assert_eq!(ledger.outcome(), (10, 0));
    });
}

/// A search for leaks ends at once if it reads that the scope has no block.
fn sees_a_block(ledger: &Ledger) {
    let Figures { blocks, bytes, .. } = ledger.figures();
    assert!(blocks >= 1 && bytes >= 10, "a live block was not counted");
}

#[test]
fn a_block_stays_counted_while_it_is_resized() {
    fn resize(ledger: &Ledger) {
        let hold = ledger.lanes[0].hold().unwrap();
        let resized = Record::new(16, Layout::new::<[u8; 15]>(), SCOPE);
        hold.count_resize(hold.grown_by(5).unwrap(), resized);
    }
    fn sees_one_block(ledger: &Ledger) {
        assert_eq!(ledger.figures().blocks, 1, "a live block was not counted");
    }
    let threads = &[sees_one_block, resize];
    race(Ledger::holding_ten::<true>, threads, sees_one_block);
}

#[test]
fn a_block_stays_counted_while_others_come_and_go() {
    fn churn(ledger: &Ledger) {
        ledger.allocate::<0, 1>();
        ledger.free::<0, 1>();
    }
    let threads = &[sees_a_block, churn];
    race(Ledger::holding_ten::<true>, threads, sees_a_block);
}

#[test]
fn a_block_stays_counted_while_another_passes_between_lanes() {
    fn lending_to_both() -> Ledger {
        let ledger = Ledger::holding_ten::<false>();
        lend(&mut ledger.accounts.lock().unwrap(), ledger.lanes[1]);
        ledger
    }
    // One thread plays both parts, since the free has to follow the allocation.
    fn pass_on(ledger: &Ledger) {
        ledger.allocate::<0, 1>();
        ledger.free::<1, 1>();
    }
    race(lending_to_both, &[sees_a_block, pass_on], sees_a_block);
}
