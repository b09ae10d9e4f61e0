//! Fresh zeroed memory from the system, on huge pages where it has them.

#![allow(unsafe_code)]

use super::driver::Span;
use super::{Error, ErrorKind, IO_ALIGNMENT};
use crate::os::Bytes;
use crate::os::pages::page_size;

/// The size of a huge page where pages have `page` bytes: what one page of a page table spans.
/// That is 2 MiB for 4 KiB pages, 32 MiB for 16 KiB and 512 MiB for 64 KiB.
pub(crate) const fn huge_page_size(page: usize) -> usize {
    page / size_of::<u64>() * page
}

/// Untouched memory that goes back to the system on drop.
pub(crate) struct Mapping {
    /// May be longer than `usable`, to align it. The excess is never touched, so it costs no memory.
    whole: Span,
    usable: Span,
    alignment: usize,
}

impl Mapping {
    pub(crate) fn new(len: usize) -> Result<Self, Error> {
        let huge_page = huge_page_size(page_size());
        let alignment = if len >= huge_page {
            huge_page
        } else {
            IO_ALIGNMENT
        };
        // Small mappings with no excess merge, and Linux allows a process only 65,530 in all.
        let excess = alignment - system::ALIGNMENT;
        let whole = system::map(len.saturating_add(excess)).map_err(|cause| {
            let message = format!("cannot map {} of host memory: {cause}", Bytes(len));
            Error::new(ErrorKind::OutOfMemory, message)
        })?;
        let usable = whole.part(whole.start.align_offset(alignment), len);
        // Huge pages make faulting and pinning several times faster. Without them all still works.
        #[cfg(target_os = "linux")]
        // SAFETY: the range is ours, and this advice does not change its contents.
        unsafe {
            libc::madvise(usable.start.cast(), len, libc::MADV_HUGEPAGE)
        };
        Ok(Self {
            whole,
            usable,
            alignment,
        })
    }

    /// That of a huge page, if one fits.
    pub(crate) fn alignment(&self) -> usize {
        self.alignment
    }

    /// Gives a forked child zeros in place of these pages.
    ///
    /// A fork cannot share pages that a driver has pinned. Linux copies them all on the spot, and
    /// older kernels could move the parent off the pages that the device goes on using.
    pub(crate) fn keep_from_forks(&self) {
        #[cfg(target_os = "linux")]
        // SAFETY: the range is ours, and this advice does not change it in this process.
        unsafe {
            let Span { start, len, .. } = self.usable;
            libc::madvise(start.cast(), len, libc::MADV_WIPEONFORK)
        };
    }

    pub(crate) fn span(&self) -> Span {
        self.usable
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping came from `map`, and its owner is going away.
        unsafe { system::unmap(self.whole) }
    }
}

#[cfg(unix)]
mod system {
    use std::io;

    use super::Span;

    pub(super) const ALIGNMENT: usize = crate::os::pages::SMALLEST_PAGE;

    pub(super) fn map(len: usize) -> io::Result<Span> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping overlaps nothing.
        match unsafe { libc::mmap(std::ptr::null_mut(), len, access, flags, -1, 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            start => Ok(Span::host(start.cast(), len)),
        }
    }

    /// # Safety
    /// `mapping` came from `map`, and is not used again.
    pub(super) unsafe fn unmap(mapping: Span) {
        // SAFETY: the caller's promise.
        unsafe { libc::munmap(mapping.start.cast(), mapping.len) };
    }
}

#[cfg(not(unix))]
mod system {
    use std::io;

    use super::Span;

    pub(super) const ALIGNMENT: usize = 1;

    pub(super) fn map(len: usize) -> io::Result<Span> {
        // SAFETY: `calloc` takes any size.
        let start = unsafe { libc::calloc(len, 1) };
        if start.is_null() {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        Ok(Span::host(start.cast(), len))
    }

    /// # Safety
    /// `mapping` came from `map`, and is not used again.
    pub(super) unsafe fn unmap(mapping: Span) {
        // SAFETY: the caller's promise.
        unsafe { libc::free(mapping.start.cast()) }
    }
}
