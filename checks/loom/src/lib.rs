//! The library's own source files, compiled over loom's atomics, and models of how they are used.
//!
//! loom lets a load see any store that the C11 model allows, so the orderings hold for ARM as well.

#![cfg(test)]

mod credit_models;
mod lane_models;
mod lock_models;
pub mod sync;
mod walk_models;

#[path = "../../../src/allocator/ledger"]
#[allow(dead_code)]
pub(crate) mod ledger {
    pub mod account;
    pub mod accounts;
    mod credit;
}

#[path = "../../../src/allocator/thread/lane.rs"]
#[allow(dead_code)]
pub(crate) mod thread;

#[path = "../../../src/allocator/map/record.rs"]
#[allow(dead_code)]
pub(crate) mod map;

#[path = "../../../src/os"]
#[allow(dead_code)]
mod os {
    pub mod lock;
    mod text;

    pub(crate) use std::assert as debug_assert_nounwind;

    pub(crate) use crate::sync;
    pub use text::Text;

    pub mod pages {
        pub use allocator_api2::{alloc::Global as Pages, vec::Vec as PageVec};
    }
}

/// The models sample no stacks.
pub(crate) mod stacks {
    pub type Profile = ();
    pub type Sample = ();
    pub type SiteId = ();
}

/// The paths by which the library's files know one another.
mod allocator {
    pub(crate) use crate::{map, stacks, thread};
}

use std::sync::Arc;

use loom::cell::UnsafeCell;

/// Runs `threads` at once on a fresh `State`, in every schedule, and then `check` on the result.
fn race<State: 'static>(start: fn() -> State, threads: &'static [fn(&State)], check: fn(&State)) {
    /// `LOOM_MAX_PREEMPTIONS` overrides it.
    const PREEMPTIONS: usize = 5;

    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(PREEMPTIONS);
    // loom compares a store only with the last access to that atomic. A lane loads a counter just
    // before it stores it, which hides an earlier reader. So each thread has its turn to go first.
    for first in 0..threads.len() {
        model.check(move || {
            let state = Arc::new(start());
            let spawn = |&thread: &fn(&State)| {
                let state = Arc::clone(&state);
                loom::thread::spawn(move || thread(&state))
            };
            let others = threads[..first].iter().chain(&threads[first + 1..]);
            let others: Vec<_> = others.map(spawn).collect();
            threads[first](&state);
            others.into_iter().for_each(|other| other.join().unwrap());
            check(&state);
        });
    }
}

/// A plain number. loom fails the model if two uses of it are not ordered.
#[derive(Default)]
struct Guarded(UnsafeCell<u32>);

impl Guarded {
    fn increment(&self) {
        // SAFETY: loom runs one thread at a time, and checks the access before it is made.
        self.0.with_mut(|number| unsafe { *number += 1 });
    }

    fn get(&self) -> u32 {
        // SAFETY: as above.
        self.0.with(|number| unsafe { *number })
    }
}
