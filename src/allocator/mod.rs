//! `GlobalAlloc`: admit, allocate, fill, record.

#![allow(unsafe_code)]

pub mod blocks;
pub mod foreign;
mod misuse;

use std::alloc::{GlobalAlloc, Layout, System};

use crate::admission::{self, Grant, Scrutiny};
use crate::ledger::{OwnerId, map};
use crate::settings;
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
        if !admission::is_routine(layout.size()) {
            // SAFETY: the caller's promise is passed on.
            return unsafe { self.allocate_with_care(layout, contents) };
        }
        // SAFETY: likewise.
        let block = unsafe { contents.obtain(&self.inner, layout) };
        if !block.is_null() && map::quick_insert(block.addr(), layout) {
            return block;
        }
        // SAFETY: `block` is what `inner` has just returned for `layout`.
        unsafe { self.record_routine(block, layout) }
    }

    /// # Safety
    /// As for [`GlobalAlloc::alloc`].
    #[inline(never)]
    unsafe fn allocate_with_care(&self, layout: Layout, contents: Contents) -> *mut u8 {
        // SAFETY: the caller's promise is passed on.
        let block = unsafe {
            blocks::allocate(
                &self.inner,
                layout,
                contents,
                Scrutiny::for_block(layout.size()),
            )
        };
        blocks::or_null(block, layout.size())
    }

    /// # Safety
    /// `block` is what `inner` has just returned for `layout`.
    #[cold]
    #[inline(never)]
    unsafe fn record_routine(&self, block: *mut u8, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise is passed on.
        let block = unsafe {
            blocks::record(
                &self.inner,
                block,
                layout,
                Grant::unchecked(layout.size(), OwnerId::NONE),
            )
        };
        blocks::or_null(block, layout.size())
    }

    /// # Safety
    /// As for [`GlobalAlloc::dealloc`], though a wrong `block` or `layout` is caught.
    #[inline(never)]
    unsafe fn free_with_care(&self, block: *mut u8, layout: Layout) {
        if let Some(record) = misuse::take_record("free", block, layout) {
            // SAFETY: the record shows that `block` is live, and gives its true layout.
            unsafe { blocks::free(&self.inner, block, record) };
        }
    }
}

// SAFETY: every block comes from `inner` with the layout asked for, and goes back to it with that
// layout. Only fresh and freed bytes are written. Nothing here unwinds.
unsafe impl<A: GlobalAlloc> GlobalAlloc for HostAlloc<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.allocate(layout, Contents::Fresh) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.allocate(layout, Contents::Zeroed) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if settings::get().fill_freed.is_none() && map::quick_remove(block.addr(), layout) {
            // SAFETY: the map held `block` with exactly this layout.
            unsafe { self.inner.dealloc(block, layout) }
        } else {
            // SAFETY: the caller's promise is passed on.
            unsafe { self.free_with_care(block, layout) }
        }
    }

    #[inline(never)]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        if let Err(refusal) = blocks::prepare_resize(new_size.saturating_sub(layout.size())) {
            return blocks::or_null(Err(refusal), new_size);
        }
        let Some(record) = misuse::take_record("realloc", block, layout) else {
            return std::ptr::null_mut();
        };
        // SAFETY: the record shows that `block` is live, and the caller that `new_size` is not zero.
        let resized = unsafe {
            blocks::resize(
                &self.inner,
                block,
                record,
                new_size,
                Scrutiny::for_block(new_size),
            )
        };
        blocks::or_null(resized, new_size)
    }
}
