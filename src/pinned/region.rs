//! One stretch of pinned memory. A copy cannot span two, so every buffer lies inside one.

#![allow(unsafe_code)]

use std::mem::{self, MaybeUninit};
use std::slice;

use super::parallel::{self, CHUNK};
use crate::device::driver::{Driver, Registration, Span};
use crate::device::pages::{PAGE, Pages};
use crate::device::{Backend, Device, Error};
use crate::os::Bytes;

/// Resident, page-aligned memory that starts out zeroed. Dropping it calls the driver.
pub(super) struct Region {
    /// Whose context pinned it. Every device of the back end can use it.
    device: Device,
    span: Span,
    origin: Origin,
}

enum Origin {
    /// The pages are taken only by `drop`.
    Registered(Option<Pages>),
    /// Usable, but the system would not lock it.
    Unlocked { _pages: Pages },
    /// The vendor's allocation, of which the region is the aligned part.
    Vendor(Span),
}

impl Region {
    pub(super) fn pin(backend: Backend, len: usize) -> Result<Self, Error> {
        // A context on device 0 would cost memory there, if the thread works on another device.
        let device = match backend.current_device()? {
            Some(device) => device,
            None => backend.device(0)?,
        };
        let region = Self::register(device, len).transpose();
        region
            .unwrap_or_else(|| Self::ask_vendor(device, len))
            .map_err(|error| {
                let message = format!("cannot pin {} for {backend}: {error}", Bytes(len));
                Error::new(error.kind(), message)
            })
    }

    /// A driver faults pages in one by one. Doing that first, on every core, is far faster.
    fn register(device: Device, len: usize) -> Result<Option<Self>, Error> {
        let pages = Pages::map(len)?;
        if device.backend() != Backend::Host {
            pages.keep_from_forks();
        }
        let span = pages.span();
        // SAFETY: the pages are zeroed, and nobody else knows of them.
        let bytes = unsafe { slice::from_raw_parts_mut(span.start, len) };
        parallel::for_each(bytes.chunks_mut(CHUNK), touch);
        // SAFETY: these are whole fresh pages, and `drop` keeps them until they are unregistered.
        let origin = match device.call(|driver| unsafe { driver.register(span) })? {
            Registration::Locked => Origin::Registered(Some(pages)),
            Registration::Unlocked => Origin::Unlocked { _pages: pages },
            Registration::NotOffered => return Ok(None),
        };
        Ok(Some(Self {
            device,
            span,
            origin,
        }))
    }

    fn ask_vendor(device: Device, len: usize) -> Result<Self, Error> {
        let start = device.call(|driver| driver.allocate_pinned(len + PAGE))?;
        let allocation = Span::host(start, len + PAGE);
        let span = allocation.part(start.align_offset(PAGE), len);
        // SAFETY: the memory is ours, and is not claimed to be initialised.
        let bytes = unsafe { slice::from_raw_parts_mut(span.start.cast(), len) };
        parallel::for_each(bytes.chunks_mut(CHUNK), |chunk| {
            chunk.fill(MaybeUninit::new(0_u8))
        });
        let origin = Origin::Vendor(allocation);
        Ok(Self {
            device,
            span,
            origin,
        })
    }

    pub(super) fn backend(&self) -> Backend {
        self.device.backend()
    }

    pub(super) fn span(&self) -> Span {
        self.span
    }

    pub(super) fn is_locked(&self) -> bool {
        !matches!(self.origin, Origin::Unlocked { .. })
    }
}

/// Writes to every page, in case the system has no huge one to give.
fn touch(zeroed: &mut [u8]) {
    for byte in zeroed.iter_mut().step_by(PAGE) {
        // SAFETY: it is a reference. The write is volatile because it changes no value.
        unsafe { std::ptr::write_volatile(byte, 0) };
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        const WHAT: &str = "pinned memory";
        match &mut self.origin {
            Origin::Registered(pages) => {
                // SAFETY: a region is dropped only when no buffer, and so no copy, is in it.
                let unregister = |driver: &dyn Driver| unsafe { driver.unregister(self.span) };
                if !self.device.release(WHAT, unregister) {
                    // The driver still holds this address, so the system must not reuse it.
                    mem::forget(pages.take());
                }
            }
            Origin::Unlocked { .. } => {}
            Origin::Vendor(allocation) => {
                // SAFETY: as above, and this is the address that the vendor gave.
                self.device.release(WHAT, |driver| unsafe {
                    driver.free_pinned(allocation.start)
                });
            }
        }
    }
}
