//! Admits pinned requests, and serves them from idle slabs or fresh ones.

use std::alloc::Layout;
use std::time::Duration;

use super::cache;
use super::region::{PinRecord, Region};
use super::sizes::Sizing;
use super::slabs::{SlabSlot, Slabs};
use crate::allocator::admission::{self, Charge, ChargeKind};
use crate::gpu::device::{Backend, Error};
use crate::os::Bytes;
use crate::os::pages::page_size;
use crate::{Refusal, RefusalKind};

/// Unpinning waits for the device, which may in turn be waiting for the caller.
const TRIM_TIMEOUT: Duration = Duration::from_secs(10);
/// The same, for a request, which does not depend on the wait.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(1);

/// A slot, where it is, and the charge for the bytes that were asked for.
pub(super) struct Lease {
    pub(super) start: *mut u8,
    slot: SlabSlot,
    pin_record: PinRecord,
    generation: usize,
    charge: Option<Charge>,
}

impl Lease {
    #[inline]
    fn new(slabs: &Slabs<Region>, slot: SlabSlot) -> Self {
        let region = slabs.region(&slot);
        Self {
            start: region.span().start.wrapping_add(slot.offset),
            pin_record: region.pin_record(),
            slot,
            generation: cache::generation(),
            charge: None,
        }
    }

    #[inline]
    fn is_inherited(&self) -> bool {
        self.generation != cache::generation()
    }

    /// A reset or an exit frees the vendor's own memory, and a drop may not ask whether one has.
    pub(super) fn is_surely_mapped(&self) -> bool {
        !self.pin_record.is_vendors
    }

    pub(super) fn is_locked(&self) -> bool {
        self.pin_record.was_locked && !self.is_inherited() && !self.pin_record.is_invalidated()
    }
}

/// What a slot holds when it is handed out.
#[derive(PartialEq)]
pub(super) enum SlotContents {
    Zeros,
    Stale,
}

/// The size of `len` elements, unless that is more than can be addressed.
#[inline]
pub(super) fn array_bytes<T>(len: usize) -> Result<usize, Error> {
    match Layout::array::<T>(len) {
        Ok(layout) => Ok(layout.size()),
        Err(_) => Err(refuse(Refusal::overflow(
            len.saturating_mul(size_of::<T>()),
        ))),
    }
}

/// `bytes` is from 1 to `isize::MAX`.
#[inline]
pub(super) fn take(backend: Backend, bytes: usize) -> Result<(Lease, SlotContents), Error> {
    let sizing = Sizing::new(bytes, page_size());
    let Some(mut lease) = reuse(backend, sizing) else {
        return Ok((pin(backend, sizing)?, SlotContents::Zeros));
    };
    match Charge::new(bytes, ChargeKind::PinnedResident) {
        Ok(charge) => {
            lease.charge = Some(charge);
            Ok((lease, SlotContents::Stale))
        }
        Err(refusal) => {
            give_back(lease);
            Err(refuse(refusal))
        }
    }
}

#[inline]
fn reuse(backend: Backend, sizing: Sizing) -> Option<Lease> {
    let cache = cache::get();
    loop {
        let lease = cache.with_slabs(|slabs| {
            let slot = slabs.take(backend, sizing)?;
            Some(Lease::new(slabs, slot))
        })?;
        if !lease.pin_record.is_invalidated() {
            return Some(lease);
        }
        cache.with_slabs(|slabs| slabs.invalidate(&lease.slot));
        give_back(lease);
    }
}

#[cold]
fn pin(backend: Backend, sizing: Sizing) -> Result<Lease, Error> {
    // An absent back end is an error, and must not pass as a lack of memory.
    let first_device = backend.device(0)?;
    let charge = Some(Charge::new(sizing.bytes, ChargeKind::Pinned).map_err(refuse)?);

    let len = sizing.slab_bytes();
    let explain =
        |error: Error| error.context(format_args!("cannot pin {} for {backend}", Bytes(len)));
    // A context on device 0 would cost memory there, if the thread works on another device.
    let device = backend.current_device().map_err(explain)?;
    let cache = cache::get();
    cache.prepare_to_pin(REQUEST_TIMEOUT);
    let pin = || Region::pin(device.unwrap_or(first_device), len);
    let region = match pin() {
        // Drivers disagree on the status for a full quota, so any failure may be ours to mend.
        Err(_) if trim_pinned() > 0 => pin(),
        first_answer => first_answer,
    }
    .map_err(explain)?;

    cache.start(backend);
    let lease = cache.with_slabs(|slabs| {
        let slot = slabs.add(region, backend, sizing);
        Lease::new(slabs, slot)
    });
    Ok(Lease { charge, ..lease })
}

/// Admission has emptied the pool before any refusal for headroom.
#[cold]
fn refuse(refusal: Refusal) -> Error {
    if refusal.kind() == RefusalKind::Limit {
        cache::get().trim(REQUEST_TIMEOUT);
    }
    admission::announce(&refusal);
    refusal.into()
}

#[inline]
pub(super) fn give_back(lease: Lease) {
    if !lease.is_inherited() {
        cache::get().with_slabs(|slabs| slabs.give_back(lease.slot));
    }
}

/// Gives the pinned pool's idle memory back to the system, and returns how many bytes that was.
///
/// A slab that still holds a live [`PinnedBuffer`](crate::PinnedBuffer) stays. A driver unpins
/// only once its device's running work is done. This waits up to 10 seconds for that, and what is
/// left goes back later.
pub fn trim_pinned() -> usize {
    cache::get().trim(TRIM_TIMEOUT)
}
