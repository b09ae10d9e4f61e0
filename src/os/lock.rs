//! A lock that never allocates. `parking_lot` allocates when it parks a thread.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;

use super::sync::Ordering::{Acquire, Relaxed, Release};
use super::sync::{AtomicBool, wait_until};

/// For short sections on cold paths.
#[cfg_attr(loom, derive(Default))]
pub struct Lock<T> {
    taken: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: `with` hands the value to one thread at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    #[cfg(not(loom))]
    pub const fn new(value: T) -> Self {
        Self {
            taken: AtomicBool::new(false),
            value: UnsafeCell::new(value),
        }
    }

    pub fn with<R>(&self, section: impl FnOnce(&mut T) -> R) -> R {
        wait_until(|| !self.taken.load(Relaxed) && !self.taken.swap(true, Acquire));
        // SAFETY: this thread turned `taken` on, so no other reference to the value exists.
        let result = section(unsafe { &mut *self.value.get() });
        self.taken.store(false, Release);
        result
    }
}
