//! The margins that say when memory is short, each with its reason.
//!
//! | Margin | Size | Reason |
//! |---|---|---|
//! | [`kept_free`] | A twentieth of the machine or container | The time that a test takes to touch it is the time that there is to stop the test |
//! | [`LEAST_KEPT_FREE`] | 16 MiB | What several threads can touch between two looks, a millisecond apart |
//! | [`MOST_KEPT_FREE`] | 256 MiB | Enough for a watcher that is kept waiting for a while; more would be wasted on a large machine |
//! | [`kept_free`], nested | Half as much again for each enclosing watcher | The inner one can stop less, so it acts first |
//! | [`for_unseen`] | Half of what is kept free, but [`LEAST_KEPT_FREE`] at least | To blame a test for memory that no process shows rests on weaker evidence, so a test that is seen to grow is stopped first |
//! | [`desperate`] | A quarter of what is kept free | The kernel is about to kill, so a stop need no longer restore the whole margin |
//! | [`GROWTH_BYTES`], [`GROWTH_LASTS`] | 2 MiB, 500 ms | Less is the noise of a heap at rest, and a test that fills memory pauses for less |
//! | [`LEAST_UNSEEN`] | 4 MiB | The kernel's own figures wander by less |
//! | [`for_doc_tests`] | A third of what the build may take | A compiler that is paused keeps its memory, so two thirds are left for the one that goes on |
//! | [`PEER_PATIENCE`] | 1 s | Another watcher that is to stop its test needs milliseconds, unless it hangs |

use std::time::Duration;

const LEAST_KEPT_FREE: usize = 16 << 20;
const MOST_KEPT_FREE: usize = 256 << 20;
pub const GROWTH_BYTES: usize = 2 << 20;
pub const GROWTH_LASTS: Duration = Duration::from_millis(500);
pub const LEAST_UNSEEN: usize = 4 << 20;
pub const PEER_PATIENCE: Duration = Duration::from_secs(1);

/// Memory is short when less is free, of `pool`, for a watcher inside `depth` others.
pub fn kept_free(pool: usize, depth: usize) -> usize {
    let margin = (pool / 20).clamp(LEAST_KEPT_FREE, MOST_KEPT_FREE);
    margin + depth * margin / 2
}

pub fn for_unseen(kept_free: usize) -> usize {
    (kept_free / 2).max(LEAST_KEPT_FREE)
}

pub fn desperate(kept_free: usize) -> usize {
    kept_free / 4
}

/// Doc tests are built side by side only while their compilers hold less, of `room`.
pub fn for_doc_tests(room: usize) -> usize {
    room / 3
}
