//! `GlobalAlloc`: admit, allocate, fill, record.
//!
//! A request takes the first of three paths that can serve it: *plain* (small, in no scope),
//! *scoped* (small, in a scope that only counts), or the general one in [`blocks`].

#![allow(unsafe_code)]

pub mod blocks;
pub mod foreign;
mod misuse;
mod paths;

use std::alloc::{GlobalAlloc, Layout, System};

use crate::ledger::map::{SMALL_BELOW, quick};
use crate::ledger::{OwnerId, shortcut};
use blocks::Contents;

/// The accounting allocator. It passes each request on to `A`, [`System`] unless you name another.
///
/// ```
/// #[global_allocator]
/// static ALLOC: hostalloc::HostAlloc = hostalloc::HostAlloc::system();
///
/// # fn main() {
/// let before = hostalloc::bytes_in_use();
/// let block = std::hint::black_box(vec![0u8; 1000]);
/// assert_eq!(hostalloc::bytes_in_use() - before, block.len());
/// # }
/// ```
///
/// A process has one ledger and one set of settings, however many values of this type it has.
#[derive(Debug, Default)]
pub struct HostAlloc<A = System> {
    inner: A,
}

impl HostAlloc {
    /// Over the system's allocator.
    pub const fn system() -> Self {
        Self::new(System)
    }
}

impl<A> HostAlloc<A> {
    /// Over `inner`, which must not itself allocate through a `HostAlloc`.
    pub const fn new(inner: A) -> Self {
        Self { inner }
    }
}

impl<A: GlobalAlloc> HostAlloc<A> {
    /// # Safety
    /// As for [`GlobalAlloc::alloc`].
    #[inline(always)]
    unsafe fn allocate(&self, layout: Layout, contents: Contents) -> *mut u8 {
        let is_small = layout.size() < SMALL_BELOW;
        // SAFETY: the caller's promise is passed on, and `block` is fresh from `inner`.
        unsafe {
            if is_small && let Some(lane) = shortcut::plain() {
                let block = contents.obtain(&self.inner, layout);
                if !block.is_null() && quick::insert_plain(lane, block.addr(), layout) {
                    return block;
                }
                paths::record(&self.inner, block, layout, OwnerId::NONE)
            } else if is_small {
                paths::allocate_small(&self.inner, layout, contents)
            } else {
                paths::allocate(&self.inner, layout, contents)
            }
        }
    }
}

// SAFETY: every block comes from `inner` with the layout asked for, and goes back to it with that
// layout. Only fresh and freed bytes are written. Nothing here unwinds.
unsafe impl<A: GlobalAlloc> GlobalAlloc for HostAlloc<A> {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.allocate(layout, Contents::Fresh) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.allocate(layout, Contents::Zeroed) }
    }

    #[inline(always)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `inner` gets only a block that the map held with exactly this layout. Otherwise
        // the caller's promise is passed on.
        unsafe {
            if layout.size() >= SMALL_BELOW {
                paths::free(&self.inner, block, layout)
            } else if shortcut::plain()
                .is_some_and(|lane| quick::remove_plain(lane, block.addr(), layout))
            {
                self.inner.dealloc(block, layout)
            } else {
                paths::free_small(&self.inner, block, layout)
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller's promise is passed on.
        unsafe { paths::resize(&self.inner, block, layout, new_size) }
    }
}
