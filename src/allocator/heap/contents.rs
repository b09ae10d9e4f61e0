//! What a block holds when it is handed out, and when it is given back.

use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;

use crate::settings;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contents {
    /// Anything, or the fill byte.
    Fresh,
    Zeroed,
}

impl Contents {
    #[inline(always)]
    pub const fn zeroed_if(is_zeroed: bool) -> Self {
        if is_zeroed { Self::Zeroed } else { Self::Fresh }
    }

    /// # Safety
    /// `inner` takes `layout`.
    #[inline(always)]
    pub unsafe fn obtain(self, inner: &(impl GlobalAlloc + ?Sized), layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise is all that either call needs.
        unsafe {
            match self {
                Self::Fresh => inner.alloc(layout),
                Self::Zeroed => inner.alloc_zeroed(layout),
            }
        }
    }

    /// # Safety
    /// `block` is valid for writing `size` bytes.
    #[inline(always)]
    pub unsafe fn fill(self, block: *mut u8, size: usize) {
        if self == Self::Fresh {
            // SAFETY: as the caller promises.
            unsafe { fill(block, size, settings::get().fill) }
        }
    }
}

/// # Safety
/// `start` is valid for writing `len` bytes.
#[inline(always)]
pub unsafe fn fill(start: *mut u8, len: usize, byte: Option<u8>) {
    if let Some(byte) = byte {
        // SAFETY: as the caller promises.
        unsafe { start.write_bytes(byte, len) };
        // The optimiser drops writes to memory that is about to be freed.
        black_box(start);
    }
}

/// Fills a block that is no longer counted, and frees it.
///
/// # Safety
/// `block` came from `inner` with `layout`, and is not used again.
#[inline(always)]
pub unsafe fn release(inner: &(impl GlobalAlloc + ?Sized), block: *mut u8, layout: Layout) {
    // SAFETY: as the caller promises.
    unsafe {
        fill(block, layout.size(), settings::get().fill_freed);
        inner.dealloc(block, layout);
    }
}
