//! Memory for the ledger itself, straight from the system.

#![allow(unsafe_code)]

use std::alloc::Layout;
use std::ptr::NonNull;

use allocator_api2::alloc::{AllocError, Allocator};

/// Every mapping is aligned to at least this.
pub const SMALLEST_PAGE: usize = 4096;

/// An allocator whose blocks are zeroed pages. On Unix they cost nothing until they are touched.
#[derive(Clone, Copy, Default)]
pub struct Pages;

pub type PageVec<T> = allocator_api2::vec::Vec<T, Pages>;

// SAFETY: each block is an allocation of its own, valid until it is passed to `deallocate`.
unsafe impl Allocator for Pages {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let start = (layout.align() <= SMALLEST_PAGE)
            .then(|| map(layout.size().max(1)))
            .flatten();
        Ok(NonNull::slice_from_raw_parts(
            start.ok_or(AllocError)?,
            layout.size(),
        ))
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller passes what `allocate` returned for this layout.
        unsafe { unmap(start, layout.size().max(1)) }
    }
}

/// `push`, for use while the ledger is locked. std's handler for a failed allocation would itself
/// allocate, and so hang.
pub fn push_or_abort<T>(values: &mut PageVec<T>, value: T) {
    if values.try_reserve(1).is_err() {
        super::die("the system has no memory left for a list of the live blocks");
    }
    values.push(value);
}

/// `len` zeroed values that are never freed.
pub fn leak_zeroed<T: bytemuck::Zeroable>(len: usize) -> Option<&'static [T]> {
    let start = Pages.allocate(Layout::array::<T>(len).ok()?).ok()?;
    // SAFETY: the pages are aligned, large enough, zeroed, which is a valid `T`, and never unmapped.
    Some(unsafe { std::slice::from_raw_parts(start.cast().as_ptr(), len) })
}

/// A zeroed `T` that was never on the stack.
pub fn zeroed_box<T: bytemuck::Zeroable>() -> Option<allocator_api2::boxed::Box<T, Pages>> {
    let start = Pages.allocate(Layout::new::<T>()).ok()?;
    // SAFETY: `Pages` gave this block for a `T`, and zeroed, which is a valid one.
    Some(unsafe { allocator_api2::boxed::Box::from_raw_in(start.cast().as_ptr(), Pages) })
}

pub use system::discard;
use system::{map, unmap};

#[cfg(unix)]
mod system {
    use std::ptr::{self, NonNull};

    pub fn map(bytes: usize) -> Option<NonNull<u8>> {
        let (access, flags) = (
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_PRIVATE | libc::MAP_ANON,
        );
        // This tells the runner's sampler that the pages are not the test's.
        let offset = match cfg!(target_os = "linux") {
            true => hostalloc_stacks::OWN_PAGES_OFFSET as libc::off_t,
            false => 0,
        };
        // SAFETY: a new anonymous mapping overlaps nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), bytes, access, flags, -1, offset) };
        if start == libc::MAP_FAILED {
            return None;
        }
        // A huge page would make 2 MiB of a sparse table resident for one entry.
        #[cfg(target_os = "linux")]
        // SAFETY: advice on our own mapping, which leaves its contents alone.
        unsafe {
            libc::madvise(start, bytes, libc::MADV_NOHUGEPAGE)
        };
        NonNull::new(start.cast())
    }

    /// # Safety
    /// The range came from `map` and is not used again.
    pub unsafe fn unmap(start: NonNull<u8>, bytes: usize) {
        // SAFETY: as the caller promises.
        unsafe { libc::munmap(start.as_ptr().cast(), bytes) };
    }

    /// Gives the whole pages in a range back to the system. They stay mapped.
    ///
    /// # Safety
    /// The range lies in mappings from [`Pages`](super::Pages), is all zeros, and is not written
    /// meanwhile.
    pub unsafe fn discard(start: *mut u8, bytes: usize) {
        let page = super::page_size();
        let skipped = start.addr().next_multiple_of(page) - start.addr();
        let whole = bytes.saturating_sub(skipped) / page * page;
        // SAFETY: the pages are inside the range, and read as zeros before and after.
        unsafe {
            libc::madvise(
                start.wrapping_add(skipped).cast(),
                whole,
                libc::MADV_DONTNEED,
            )
        };
    }
}

#[cfg(not(unix))]
mod system {
    use std::alloc::{GlobalAlloc, Layout, System};
    use std::ptr::NonNull;

    fn layout(bytes: usize) -> Option<Layout> {
        Layout::from_size_align(bytes, super::SMALLEST_PAGE).ok()
    }

    pub fn map(bytes: usize) -> Option<NonNull<u8>> {
        // SAFETY: `Pages` never asks for zero bytes.
        NonNull::new(unsafe { System.alloc_zeroed(layout(bytes)?) })
    }

    /// # Safety
    /// The range came from `map` and is not used again.
    pub unsafe fn unmap(start: NonNull<u8>, bytes: usize) {
        if let Some(layout) = layout(bytes) {
            // SAFETY: as the caller promises.
            unsafe { System.dealloc(start.as_ptr(), layout) }
        }
    }

    /// Does nothing here: empty pages are kept for reuse.
    ///
    /// # Safety
    /// None needed; it mirrors the Unix function.
    pub unsafe fn discard(_start: *mut u8, _bytes: usize) {}
}

#[cfg(unix)]
pub fn page_size() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Windows has these on every processor.
#[cfg(all(not(unix), feature = "device"))]
pub fn page_size() -> usize {
    SMALLEST_PAGE
}

/// How much of a range is in pages that are not resident. The range need not be mapped any more.
#[cfg(target_os = "linux")]
pub fn untouched_bytes(address: usize, bytes: usize) -> usize {
    const RESIDENT: u8 = 1;

    let page = page_size();
    let end = address.saturating_add(bytes) / page;
    let mut states = [0u8; 4096];
    let mut untouched = 0;
    for first in (address.div_ceil(page)..end).step_by(states.len()) {
        let count = states.len().min(end - first);
        let start = std::ptr::without_provenance_mut(first * page);
        // SAFETY: the kernel reads none of the range, and writes one byte a page to `states`.
        if unsafe { libc::mincore(start, count * page, states.as_mut_ptr()) } == 0 {
            untouched += page
                * states[..count]
                    .iter()
                    .filter(|&state| state & RESIDENT == 0)
                    .count();
        }
    }
    untouched
}

#[cfg(not(target_os = "linux"))]
pub fn untouched_bytes(_address: usize, _bytes: usize) -> usize {
    0
}
