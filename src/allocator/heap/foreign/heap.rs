//! The C library's heap.

use std::alloc::{GlobalAlloc, Layout};
use std::ffi::c_void;
use std::ptr;

use crate::allocator::heap::contents::Contents;

/// What `malloc` promises for a block of any size.
const MALLOC_ALIGN: usize = size_of::<usize>();

/// `malloc` and its kin.
///
/// It asks less than `GlobalAlloc` does: a size may be zero. It also promises less, as C does:
/// only `alloc` heeds the alignment. So it must not leave `foreign`.
pub struct CHeap;

// SAFETY: every block is the C library's, of the size asked for. See above for the alignment.
unsafe impl GlobalAlloc for CHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        obtain(layout, Contents::Fresh)
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        obtain(layout, Contents::Zeroed)
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: the caller passes a live block of the C library's.
        unsafe { libc::free(block.cast()) }
    }

    unsafe fn realloc(&self, block: *mut u8, _: Layout, size: usize) -> *mut u8 {
        // SAFETY: likewise.
        unsafe { libc::realloc(block.cast(), never_empty(size)) }.cast()
    }
}

/// A block or null. Its address may have a stale record.
#[inline(always)]
pub fn obtain(layout: Layout, contents: Contents) -> *mut u8 {
    let size = never_empty(layout.size());
    let block = match contents {
        // SAFETY: `calloc` takes any size.
        Contents::Zeroed => unsafe { libc::calloc(1, size) },
        // SAFETY: so does `malloc`.
        Contents::Fresh if layout.align() <= MALLOC_ALIGN => unsafe { libc::malloc(size) },
        Contents::Fresh => aligned(layout),
    };
    block.cast()
}

/// # Safety
/// `block` is a live block of the C library's.
pub unsafe fn usable_bytes(block: *mut u8) -> usize {
    unsafe extern "C" {
        #[cfg_attr(target_vendor = "apple", link_name = "malloc_size")]
        #[cfg_attr(windows, link_name = "_msize")]
        fn malloc_usable_size(block: *mut c_void) -> usize;
    }
    // SAFETY: as the caller promises.
    unsafe { malloc_usable_size(block.cast()) }
}

/// For no bytes the C library may return null, which would read as a failure.
#[inline(always)]
fn never_empty(size: usize) -> usize {
    size.max(1)
}

#[cfg(unix)]
fn aligned(layout: Layout) -> *mut c_void {
    let mut block = ptr::null_mut();
    // SAFETY: `block` is writable, and stays null on failure.
    unsafe { libc::posix_memalign(&mut block, layout.align(), never_empty(layout.size())) };
    block
}

/// Windows has no aligned block that `free` accepts.
#[cfg(not(unix))]
fn aligned(_: Layout) -> *mut c_void {
    ptr::null_mut()
}
