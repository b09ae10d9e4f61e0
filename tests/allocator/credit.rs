//! Threads work on credit. That must cost no exactness, and must seldom be recalled, since a recall
//! interrupts every thread.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Barrier, mpsc};
use std::thread;

use hostalloc::__private::recalls;
use hostalloc::{HostAlloc, Scope, bytes_in_use, live_blocks, reserve};

use crate::{KIB, MIB, block, child, layout};

#[test]
fn a_scope_passes_to_another_thread_without_a_recall() {
    child::run(&[], || {
        let scopes = Vec::from_iter((0..200).map(|_| Scope::new("task")));
        let task = |scope: &Scope| scope.run(|| drop(block(8)));
        let before = recalls();
        scopes.iter().for_each(task);
        thread::scope(|threads| _ = threads.spawn(|| scopes.iter().for_each(task)));
        assert_eq!(recalls(), before);
        assert!(scopes.iter().all(|scope| scope.allocations() == 2));
    })
    .passed();
}

#[test]
fn threads_close_to_the_limit_are_seldom_recalled() {
    const THREADS: usize = 16;
    const PAIRS: usize = 2000;
    let settings = [("HOSTALLOC_LIMIT", "64M"), ("HOSTALLOC_THRESHOLD", "0")];
    child::run(&settings, || {
        let _rest = reserve(64 * MIB - bytes_in_use() - 256 * KIB).unwrap();
        let (before, start) = (recalls(), Barrier::new(THREADS));
        thread::scope(|threads| {
            for _ in 0..THREADS {
                threads.spawn(|| {
                    start.wait();
                    assert!((0..PAIRS).all(|_| block(64).is_some()));
                });
            }
        });
        assert!(recalls() - before < (THREADS * PAIRS / 500) as u64);
    })
    .passed();
}

#[test]
fn credit_that_a_sleeping_thread_holds_is_not_lost_to_the_limit() {
    const LIMIT: usize = 100 * KIB;
    let scope = Scope::builder("shared").limit(LIMIT).build();
    let steps = Barrier::new(2);
    thread::scope(|threads| {
        threads.spawn(|| {
            scope.run(|| {
                let _held = (block(10), block(10));
                steps.wait();
                steps.wait();
            })
        });
        steps.wait();
        let fits = |bytes| scope.run(|| block(bytes).is_some());
        let outcomes = (fits(LIMIT - 19), fits(LIMIT - 20));
        steps.wait();
        assert_eq!(outcomes, (false, true));
    });
    assert_eq!(scope.peak_bytes(), LIMIT);
}

#[test]
fn a_threshold_between_small_and_large_refuses_only_above_itself() {
    let settings = [("HOSTALLOC_LIMIT", "1M"), ("HOSTALLOC_THRESHOLD", "500")];
    child::run(&settings, || {
        let _rest = reserve(MIB - bytes_in_use() - 400).unwrap();
        for _ in 0..3000 {
            assert_eq!((block(500).is_some(), block(501).is_some()), (true, false));
        }
    })
    .passed();
}

#[test]
fn a_resize_counts_where_it_is_made() {
    let (first, second) = (Scope::new("first"), Scope::new("second"));
    let mut buffer = first.run(|| block(100)).unwrap();
    first.run(|| buffer.reserve_exact(200));
    second.run(|| (buffer.reserve_exact(300), buffer.reserve_exact(MIB)));
    assert_eq!((first.allocations(), second.allocations()), (2, 2));
    assert_eq!((first.bytes_in_use(), second.bytes_in_use()), (MIB, 0));
}

#[test]
fn an_attached_scope_counts_tasks_that_tasks_spawn() {
    let scope = Scope::new("pool");
    let workers = scope.clone();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .on_thread_start(move || workers.attach())
        .build()
        .unwrap();
    let nested = runtime.spawn(async { tokio::spawn(async { block(MIB) }).await });
    let held = runtime.block_on(nested).unwrap().unwrap();
    drop(runtime);
    assert!(scope.bytes_in_use() >= MIB);
    drop(held);
    assert!(scope.bytes_in_use() < 100 * KIB);
}

#[test]
fn an_attachment_outlasts_a_run_and_the_scopes_handles() {
    let (sender, receiver) = mpsc::sync_channel(1);
    let worker = thread::spawn(move || {
        let inner = Scope::new("inner");
        let _inside = inner.run(|| {
            hostalloc::Scope::new("attached").attach();
            block(10)
        });
        let _outside = block(3 * KIB);
        let attached = Scope::current().unwrap();
        sender.send((attached.bytes_in_use(), inner.bytes_in_use()))
    });
    assert_eq!(receiver.recv(), Ok((3 * KIB, 3 * KIB + 10)));
    worker.join().unwrap().unwrap();
}

#[test]
fn a_walk_lists_a_block_that_another_thread_is_resizing() {
    child::run(&[], || {
        for (grown, is_inside) in [(500, true), (4000, true), (4000, false), (MIB, true)] {
            let scope = Scope::new("buffer");
            let mut buffer = scope.run(|| vec![1u8; 100]);
            let done = AtomicBool::new(false);
            let mut resize = || {
                while !done.load(Relaxed) {
                    buffer.reserve_exact(grown);
                    buffer.shrink_to_fit();
                }
            };
            let count = || {
                thread::sleep(std::time::Duration::from_micros(200));
                let listed = live_blocks()
                    .into_iter()
                    .filter(|block| block.scope() == Some("buffer"));
                (listed.count(), scope.leaks().blocks())
            };
            let misses = thread::scope(|threads| {
                threads.spawn(|| {
                    if is_inside {
                        scope.run(resize)
                    } else {
                        resize()
                    }
                });
                let misses = (0..50).filter(|_| count() != (1, 1)).count();
                done.store(true, Relaxed);
                misses
            });
            assert_eq!(misses, 0, "growing to {grown}");
        }
    })
    .passed();
}

/// Waits in the middle of each `realloc`, when the block's record is out of the map.
pub struct PausingResize(pub Barrier);

// SAFETY: every call is passed on to `System`.
unsafe impl GlobalAlloc for &PausingResize {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise is passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: likewise.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        self.0.wait();
        self.0.wait();
        // SAFETY: likewise.
        unsafe { System.realloc(block, layout, new_size) }
    }
}

#[test]
fn a_block_is_listed_once_in_the_middle_of_its_realloc() {
    child::run(&[], || {
        for grown in [50, 500, 4000, MIB] {
            let (pause, scope) = (PausingResize(Barrier::new(2)), Scope::new("buffer"));
            let heap = HostAlloc::new(&pause);
            // SAFETY: the block is resized once and freed once, each time with its layout.
            let resize = || unsafe {
                let block = heap.realloc(heap.alloc(layout(100, 8)), layout(100, 8), grown);
                heap.dealloc(block, layout(grown, 8));
            };
            let counts = thread::scope(|threads| {
                threads.spawn(|| scope.run(resize));
                pause.0.wait();
                let leaked = scope.leaks().blocks();
                let blocks = live_blocks().into_iter();
                let listed = blocks.filter(|block| block.scope() == Some("buffer"));
                let counts = (leaked, listed.count());
                pause.0.wait();
                counts
            });
            assert_eq!(counts, (1, 1), "resizing to {grown}");
        }
    })
    .passed();
}

#[test]
fn a_leak_is_found_while_other_blocks_of_its_scope_come_and_go() {
    child::run(&[], || {
        let (scope, done) = (Scope::new("busy"), AtomicBool::new(false));
        let _leak = scope.run(|| block(100));
        let churn = || {
            while !done.load(Relaxed) {
                block(8);
            }
        };
        let is_missed = |_: &usize| {
            thread::sleep(std::time::Duration::from_micros(100));
            scope.leaks().is_empty()
        };
        let misses = thread::scope(|threads| {
            threads.spawn(|| scope.run(churn));
            let misses = (0..100).filter(is_missed).count();
            done.store(true, Relaxed);
            misses
        });
        assert_eq!(misses, 0);
    })
    .passed();
}

#[test]
#[cfg(feature = "device")]
fn pinned_buffers_on_several_threads_never_show_in_the_heaps_peak() {
    child::run(&[("HOSTALLOC_BACKEND", "host")], || {
        let take_and_drop =
            || drop(hostalloc::PinnedBuffer::<u8>::for_overwrite(16 * MIB).unwrap());
        thread::scope(|threads| {
            for _ in 0..4 {
                threads.spawn(|| (0..2000).for_each(|_| take_and_drop()));
            }
        });
        let figures = hostalloc::__private::process_figures();
        assert!(figures.peak_heap < 4 * MIB && figures.peak_pinned >= 16 * MIB);
    })
    .passed();
}

#[test]
fn the_total_holds_still_while_another_thread_recalls() {
    child::run(&[("HOSTALLOC_LIMIT", "1G")], || {
        let (done, started) = (AtomicBool::new(false), Barrier::new(2));
        thread::scope(|threads| {
            threads.spawn(|| {
                started.wait();
                while hostalloc::check(2 << 30).is_err() && !done.load(Relaxed) {}
            });
            started.wait();
            let before = bytes_in_use();
            let is_right = |_| {
                let _held = block(30_000);
                (0..20).all(|_| bytes_in_use() == before + 30_000)
            };
            let was_right = (0..3000).all(is_right);
            done.store(true, Relaxed);
            assert!(was_right);
        });
    })
    .passed();
}
