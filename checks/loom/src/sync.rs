//! Stands in for the library's `os::sync`.

use std::ops::Deref;

use loom::sync::atomic;
pub use loom::sync::atomic::{AtomicI64, AtomicU64, AtomicUsize, Ordering};

#[derive(Default)]
pub struct AtomicBool(atomic::AtomicBool);

impl AtomicBool {
    /// Writes only if that changes the flag. loom does not order a swap that changes nothing
    /// before another thread's later store, so a lock would look taken for ever.
    pub fn swap(&self, value: bool, ordering: Ordering) -> bool {
        let (Ok(previous) | Err(previous)) =
            self.0
                .compare_exchange(!value, value, ordering, Ordering::Relaxed);
        previous
    }
}

impl Deref for AtomicBool {
    type Target = atomic::AtomicBool;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

pub fn wait_until(mut done: impl FnMut() -> bool) {
    while !done() {
        loom::thread::yield_now();
    }
}

/// `membarrier` promises that a light fence and a heavy one act as a pair of these.
pub fn heavy_fence() {
    atomic::fence(Ordering::SeqCst);
}

pub use heavy_fence as light_fence;
