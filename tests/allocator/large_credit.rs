//! A thread that has freed a large block may take the next without the lock, and keep its record in
//! its lane. Nobody else must be able to tell.

use std::sync::Barrier;
use std::thread;

use hostalloc::__private::recalls;
use hostalloc::{Scope, bytes_in_use, live_blocks, peak_bytes, reserve, stats};

use crate::{KIB, MIB, block, child};

/// Under the threshold, so that no reading of free memory can expire on a slow machine.
const LARGE: usize = 512 * KIB;

/// Runs `first` on another thread, which keeps the result and its lane while `second` runs here.
fn beside<T: Send>(first: impl FnOnce() -> T + Send, second: impl FnOnce()) -> T {
    let steps = Barrier::new(2);
    thread::scope(|threads| {
        let other = threads.spawn(|| {
            steps.wait();
            let kept = first();
            steps.wait();
            steps.wait();
            kept
        });
        steps.wait();
        steps.wait();
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(second));
        steps.wait();
        result.unwrap();
        other.join().unwrap()
    })
}

fn on_large_credit(bytes: usize) -> Vec<u8> {
    drop(block(bytes));
    block(bytes).unwrap()
}

#[test]
fn another_thread_counts_and_lists_the_block() {
    child::run(&[], || {
        let (bytes_before, recalls_before) = (bytes_in_use(), recalls());
        let look = || {
            assert!((LARGE..LARGE + 8 * KIB).contains(&(bytes_in_use() - bytes_before)));
            assert_eq!(recalls(), recalls_before + 1, "it was not on large credit");
            let sizes = live_blocks().into_iter().map(|block| block.size());
            assert_eq!(sizes.filter(|&size| size == LARGE).count(), 1);
        };
        drop(beside(|| on_large_credit(LARGE), look));
        assert_eq!(stats().misuses, 0);
    })
    .passed();
}

#[test]
fn another_thread_may_resize_and_free_the_block() {
    child::run(&[], || {
        let (scope, passed) = (Scope::new("buffer"), std::sync::OnceLock::new());
        let allocate = || {
            scope.attach();
            passed
                .set(std::sync::Mutex::new(on_large_credit(LARGE)))
                .unwrap();
        };
        beside(allocate, || {
            let mut buffer = std::mem::take(&mut *passed.get().unwrap().lock().unwrap());
            buffer.reserve_exact(2 * LARGE);
            assert_eq!(scope.bytes_in_use(), 2 * LARGE);
        });
        assert_eq!((scope.bytes_in_use(), stats().misuses), (0, 0));
    })
    .passed();
}

#[test]
fn unused_large_credit_keeps_nothing_from_another_thread() {
    child::run(&[("HOSTALLOC_LIMIT", "8M")], || {
        let take_all = || drop(reserve(8 * MIB - bytes_in_use()).unwrap());
        beside(|| drop(on_large_credit(LARGE)), take_all);
    })
    .passed();
}

#[test]
fn a_limit_holds_when_small_blocks_have_taken_the_room_of_a_freed_one() {
    child::run(&[], || {
        let scope = Scope::builder("tight").limit(LARGE + 100).build();
        scope.run(|| {
            drop(on_large_credit(LARGE));
            let _small = block(100).unwrap();
            assert!(block(LARGE).is_some());
            let _one_more = block(1).unwrap();
            assert!(block(LARGE).is_none());
        });
    })
    .passed();
}

#[test]
fn peaks_include_the_block_and_what_was_live_beside_it() {
    child::run(&[], || {
        let scope = Scope::new("loop");
        scope.run(|| {
            drop((on_large_credit(LARGE), block(300)));
            drop(block(LARGE));
        });
        assert_eq!((scope.peak_bytes(), scope.allocations()), (LARGE + 300, 4));
        assert!(peak_bytes() >= bytes_in_use() + LARGE);
    })
    .passed();
}

#[test]
fn threads_that_take_turns_with_large_blocks_are_seldom_recalled() {
    const PAIRS: usize = 5000;
    child::run(&[], || {
        let before = recalls();
        thread::scope(|threads| {
            for _ in 0..4 {
                threads.spawn(|| (0..PAIRS).for_each(|_| drop(block(LARGE))));
            }
        });
        assert!(recalls() - before < (4 * PAIRS / 500) as u64);
    })
    .passed();
}
