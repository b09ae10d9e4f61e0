//! The library's own source files, compiled over loom's atomics, and models of how they are used.

#![cfg(test)]

mod lanes_models;
mod lock_models;
pub mod sync;
mod tally_models;

#[path = "../../../src/ledger"]
#[allow(dead_code, clippy::modulo_one)] // The models have one shared lane.
mod ledger {
    pub mod lanes;
    pub mod tally;
}

#[path = "../../../src/os"]
mod os {
    pub mod lock;
    pub(crate) use crate::sync;
}

use std::sync::Arc;

use loom::cell::UnsafeCell;

/// Runs `threads` at once on a fresh `State`, in every schedule, and then `check` on the result.
fn race<State: 'static>(start: fn() -> State, threads: &'static [fn(&State)], check: fn(&State)) {
    /// `LOOM_MAX_PREEMPTIONS` overrides it.
    const PREEMPTIONS: usize = 5;

    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(PREEMPTIONS);
    model.check(move || {
        let state = Arc::new(start());
        let spawn = |&thread: &fn(&State)| {
            let state = Arc::clone(&state);
            loom::thread::spawn(move || thread(&state))
        };
        let others: Vec<_> = threads[1..].iter().map(spawn).collect();
        threads[0](&state);
        others.into_iter().for_each(|other| other.join().unwrap());
        check(&state);
    });
}

/// Tries for a lane twice. A thread that tried for ever could, in loom's unfair schedules, raise
/// its flag each time a freezer looks.
fn try_twice<T>(attempt: impl Fn() -> Option<T>) -> Option<T> {
    attempt().or_else(|| {
        loom::thread::yield_now();
        attempt()
    })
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
