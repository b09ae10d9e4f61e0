//! Fresh zeroed memory from the system, on huge pages where it has them.

#![allow(unsafe_code)]

use super::driver::Span;
use super::{Error, ErrorKind};
use crate::os::Bytes;

/// The smallest page of any system, and the alignment that direct I/O and ACL ask for.
pub(crate) const PAGE: usize = 4 << 10;
pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// Untouched memory that starts on a huge page, and goes back to the system on drop.
pub(crate) struct Pages {
    /// One huge page longer than `usable`. The excess is never touched, so it costs no memory.
    mapping: Span,
    usable: Span,
}

impl Pages {
    pub(crate) fn map(len: usize) -> Result<Self, Error> {
        let mapping = system::map(len.saturating_add(HUGE_PAGE)).map_err(|cause| {
            let message = format!("cannot map {} of host memory: {cause}", Bytes(len));
            Error::new(ErrorKind::OutOfMemory, message)
        })?;
        let usable = mapping.part(mapping.start.align_offset(HUGE_PAGE), len);
        // Huge pages make faulting and pinning several times faster. Without them all still works.
        #[cfg(target_os = "linux")]
        // SAFETY: the range is ours, and this advice does not change its contents.
        unsafe {
            libc::madvise(usable.start.cast(), len, libc::MADV_HUGEPAGE)
        };
        Ok(Self { mapping, usable })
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

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping came from `map`, and its owner is going away.
        unsafe { system::unmap(self.mapping) }
    }
}

#[cfg(unix)]
mod system {
    use std::io;

    use super::Span;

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
