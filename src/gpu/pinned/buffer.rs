//! The pinned buffer itself.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::{fmt, ptr, slice};

use bytemuck::Pod;

use super::parallel;
use super::pool::{self, Lease, SlotContents};
use crate::gpu::device::driver::Span;
use crate::gpu::device::stream::sealed::Sealed;
use crate::gpu::device::{Backend, Error, IO_ALIGNMENT, Memory};
use crate::settings;

/// Page-locked host memory, which a device can copy at the full speed of its link.
///
/// It derefs to `[T]`, and is admitted and counted like any other block. Dropping it returns the
/// memory to a pool, which `HOSTALLOC_PINNED_IDLE` caps and [`trim_pinned`](crate::trim_pinned)
/// empties. A drop never calls a driver, so it is safe in a stream's callback and waits for no
/// kernel. A buffer is aligned to 64 bytes at least, and to 4 KiB if it is that large.
///
/// Drop it before you reset its device. It is no longer pinned afterwards, and where the driver
/// offers no registration the reset frees its memory.
///
/// Give cudarc the buffer itself, never a slice of it. cudarc takes any slice for pageable memory,
/// and does not wait for its copy.
///
/// ```
/// use hostalloc::PinnedBuffer;
///
/// let mut samples = PinnedBuffer::<f32>::zeroed(1 << 16)?;
/// samples[0] = 1.5;
/// assert_eq!(samples.iter().sum::<f32>(), 1.5);
/// # Ok::<(), hostalloc::Error>(())
/// ```
pub struct PinnedBuffer<T: Pod> {
    /// `None` if the buffer has no bytes.
    lease: Option<Lease>,
    len: usize,
    backend: Backend,
    elements: PhantomData<T>,
}

// SAFETY: the buffer alone owns its elements, as a `Box<[T]>` does, and the pool takes a slot
// back from any thread.
unsafe impl<T: Pod + Send> Send for PinnedBuffer<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Pod + Sync> Sync for PinnedBuffer<T> {}

impl<T: Pod> PinnedBuffer<T> {
    /// `len` zeroed elements, pinned for [`Backend::selected`].
    ///
    /// # Errors
    /// If the memory is refused, the back end is absent, or its driver cannot pin the memory.
    /// Nothing stays counted.
    pub fn zeroed(len: usize) -> Result<Self, Error> {
        Self::zeroed_in(len, Backend::selected()?)
    }

    /// [`zeroed`](Self::zeroed), pinned for `backend`.
    pub fn zeroed_in(len: usize, backend: Backend) -> Result<Self, Error> {
        let (mut buffer, contents) = Self::take(len, backend)?;
        if contents == SlotContents::Stale {
            parallel::fill(buffer.bytes_mut(), 0);
        }
        Ok(buffer)
    }

    /// Like [`zeroed`](Self::zeroed), but skips the zeroing, so a pooled buffer of any size comes
    /// at once. The elements are initialised but unspecified: they may be an earlier buffer's.
    /// `HOSTALLOC_FILL` applies.
    #[inline]
    pub fn for_overwrite(len: usize) -> Result<Self, Error> {
        Self::for_overwrite_in(len, Backend::selected()?)
    }

    /// [`for_overwrite`](Self::for_overwrite), pinned for `backend`.
    #[inline]
    pub fn for_overwrite_in(len: usize, backend: Backend) -> Result<Self, Error> {
        let (mut buffer, _) = Self::take(len, backend)?;
        if let Some(byte) = settings::get().fill {
            parallel::fill(buffer.bytes_mut(), byte);
        }
        Ok(buffer)
    }

    #[inline]
    fn take(len: usize, backend: Backend) -> Result<(Self, SlotContents), Error> {
        const {
            assert!(
                align_of::<T>() <= IO_ALIGNMENT,
                "pinned memory is aligned to 4 KiB at most"
            )
        };
        let (lease, contents) = match pool::array_bytes::<T>(len)? {
            0 => {
                backend.device(0)?;
                (None, SlotContents::Zeros)
            }
            bytes => {
                let (lease, contents) = pool::take(backend, bytes)?;
                (Some(lease), contents)
            }
        };
        let elements = PhantomData;
        Ok((
            Self {
                lease,
                len,
                backend,
                elements,
            },
            contents,
        ))
    }

    /// The back end that it is pinned for.
    pub fn backend(&self) -> Backend {
        self.backend
    }

    /// Whether the pages are really locked. On [`Backend::Host`] they are not past `ulimit -l` or
    /// on Windows, and the buffer works all the same. On CUDA and HIP they are not once the device
    /// has been reset.
    pub fn is_locked(&self) -> bool {
        self.lease.as_ref().is_none_or(Lease::is_locked)
    }

    fn start(&self) -> *mut T {
        self.lease
            .as_ref()
            .map_or(ptr::dangling_mut(), |lease| lease.start.cast())
    }

    fn span(&self) -> Span {
        Span::host(self.start().cast(), self.len * size_of::<T>())
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: the slot is ours alone and initialised, and any bytes are a valid `T`.
        unsafe { slice::from_raw_parts_mut(self.span().start, self.span().len) }
    }
}

impl<T: Pod> Deref for PinnedBuffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the slot is ours alone, initialised, and aligned and sized for `len` elements.
        unsafe { slice::from_raw_parts(self.start(), self.len) }
    }
}

impl<T: Pod> DerefMut for PinnedBuffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`, and `self` is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.start(), self.len) }
    }
}

impl<T: Pod> AsRef<[T]> for PinnedBuffer<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T: Pod> AsMut<[T]> for PinnedBuffer<T> {
    fn as_mut(&mut self) -> &mut [T] {
        self
    }
}

impl<T: Pod> Memory for PinnedBuffer<T> {}

// SAFETY: the lease makes the span this buffer's alone until drop, and `T` is `Pod`.
unsafe impl<T: Pod> Sealed for PinnedBuffer<T> {
    fn location(&self) -> (Backend, Span) {
        (self.backend, self.span())
    }
}

impl<T: Pod> Drop for PinnedBuffer<T> {
    fn drop(&mut self) {
        if let Some(byte) = settings::get().fill_freed
            && self.lease.as_ref().is_some_and(Lease::is_surely_mapped)
        {
            parallel::fill(self.bytes_mut(), byte);
        }
        if let Some(lease) = self.lease.take() {
            pool::give_back(lease);
        }
    }
}

/// Leaves out the elements, of which there may be billions.
impl<T: Pod> fmt::Debug for PinnedBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PinnedBuffer")
            .field("len", &self.len)
            .field("backend", &self.backend)
            .field("is_locked", &self.is_locked())
            .finish()
    }
}
