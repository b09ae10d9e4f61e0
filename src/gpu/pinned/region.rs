//! One range of pinned memory. A copy cannot span two, so every buffer lies inside one.

#![allow(unsafe_code)]

use std::mem::{ManuallyDrop, MaybeUninit};
use std::slice;

use super::parallel::{self, CHUNK};
use crate::gpu::device::driver::{Driver, PinStatus, Registration, Span};
use crate::gpu::device::mapping::Mapping;
use crate::gpu::device::{Backend, Device, Error, IO_ALIGNMENT};
use crate::os::pages::page_size;

/// Resident, aligned memory that starts out zeroed. Only [`release`](Self::release) frees it.
pub(super) struct Region {
    /// Whose context pinned it. Every device of the back end can use it.
    device: Device,
    span: Span,
    origin: Origin,
    pin_record: PinRecord,
}

enum Origin {
    Registered(ManuallyDrop<Mapping>),
    /// Usable, but the system would not lock it.
    Unlocked(Mapping),
    /// The vendor's allocation, of which the region is the aligned part.
    Vendor(Span),
}

/// What the driver said of a region when it was new, to ask later whether that still holds.
#[derive(Clone, Copy)]
pub(super) struct PinRecord {
    backend: Backend,
    address: usize,
    status: PinStatus,
    pub(super) was_locked: bool,
    pub(super) is_vendors: bool,
}

impl PinRecord {
    /// Whether a reset of the device has unpinned the region, or freed it if it is the vendor's.
    /// No driver announces a reset, so this asks.
    #[inline]
    pub(super) fn is_invalidated(self) -> bool {
        matches!(self.status, PinStatus::Pinned(_))
            && ![self.status, PinStatus::Unknown].contains(&self.backend.pin_status(self.address))
    }
}

impl Region {
    pub(super) fn pin(device: Device, len: usize) -> Result<Self, Error> {
        let (span, origin) = device.call_beside_captures(|driver| {
            match register(driver, device.backend(), len)? {
                Some(registered) => Ok(registered),
                None => ask_vendor(driver, len),
            }
        })?;
        let (backend, address) = (device.backend(), span.start.addr());
        let pin_record = PinRecord {
            backend,
            address,
            status: backend.pin_status(address),
            was_locked: !matches!(origin, Origin::Unlocked(_)),
            is_vendors: matches!(origin, Origin::Vendor(_)),
        };
        Ok(Self {
            device,
            span,
            origin,
            pin_record,
        })
    }

    #[inline]
    pub(super) fn span(&self) -> Span {
        self.span
    }

    #[inline]
    pub(super) fn pin_record(&self) -> PinRecord {
        self.pin_record
    }

    /// Whether releasing it calls a vendor's driver.
    pub(super) fn needs_driver(&self) -> bool {
        self.pin_record.backend != Backend::Host
    }

    /// Gives the memory back, and returns whether that worked. No buffer may be left in it.
    pub(super) fn release(self) -> bool {
        // A call would only bring a device that was reset back to life.
        let unpin = |call: &dyn Fn(&dyn Driver) -> Result<(), Error>| {
            self.pin_record.is_invalidated() || self.device.release("pinned memory", call)
        };
        match self.origin {
            Origin::Registered(mapping) => {
                // SAFETY: no buffer, and so no copy, is in the region.
                let is_unpinned = unpin(&|driver| unsafe { driver.unregister(self.span) });
                // While the driver holds this address, the system must not reuse it.
                if is_unpinned {
                    drop(ManuallyDrop::into_inner(mapping));
                }
                is_unpinned
            }
            Origin::Unlocked(_mapping) => true,
            // SAFETY: as above, and this is the address that the vendor gave.
            Origin::Vendor(whole) => unpin(&|driver| unsafe { driver.free_pinned(whole.start) }),
        }
    }
}

/// A driver faults pages in one by one. Doing that first, on every core, is far faster.
fn register(
    driver: &dyn Driver,
    backend: Backend,
    len: usize,
) -> Result<Option<(Span, Origin)>, Error> {
    if !driver.may_register() {
        return Ok(None);
    }
    let mapping = Mapping::new(len)?;
    if backend != Backend::Host {
        mapping.keep_from_forks();
    }
    let span = mapping.span();
    // SAFETY: the pages are zeroed, and nobody else knows of them.
    let bytes = unsafe { slice::from_raw_parts_mut(span.start, len) };
    // Threads that fault in the same huge page would each clear one.
    parallel::for_each(bytes.chunks_mut(CHUNK.max(mapping.alignment())), touch);
    // SAFETY: these are whole fresh pages, which `release` keeps until they are unregistered.
    Ok(match unsafe { driver.register(span) }? {
        Registration::Locked => Some((span, Origin::Registered(ManuallyDrop::new(mapping)))),
        Registration::Unlocked => Some((span, Origin::Unlocked(mapping))),
        Registration::NotOffered => None,
    })
}

/// Writes to every page, in case the system has no huge one to give.
fn touch(zeroed: &mut [u8]) {
    for byte in zeroed.iter_mut().step_by(page_size()) {
        // SAFETY: it is a reference. The write is volatile because it changes no value.
        unsafe { std::ptr::write_volatile(byte, 0) };
    }
}

fn ask_vendor(driver: &dyn Driver, len: usize) -> Result<(Span, Origin), Error> {
    let padded = len + IO_ALIGNMENT;
    let whole = Span::host(driver.allocate_pinned(padded)?, padded);
    let span = whole.part(whole.start.align_offset(IO_ALIGNMENT), len);
    // SAFETY: the memory is ours, and is not claimed to be initialised.
    let bytes = unsafe { slice::from_raw_parts_mut(span.start.cast(), len) };
    parallel::for_each(bytes.chunks_mut(CHUNK), |chunk| {
        chunk.fill(MaybeUninit::new(0_u8));
    });
    Ok((span, Origin::Vendor(whole)))
}
