//! Memory that lives elsewhere, and the process's figures.

use std::ffi::c_void;

use hostalloc::__private::memory::{self, Measure};
use hostalloc::__private::{foreign, settings};
use hostalloc::Reservation;

use crate::boundary::{guard, refuse, remember_refusal};

const UNBOUNDED: usize = usize::MAX;

#[unsafe(no_mangle)]
extern "C" fn hostalloc_count(memory: *const c_void, size: usize) -> bool {
    memory.is_null()
        || guard(false, || {
            // SAFETY: this library has a ledger of its own, which no `HostAlloc` uses.
            let counted = unsafe { foreign::count(memory.addr(), size) };
            counted.map_err(refuse).is_ok()
        })
}

#[unsafe(no_mangle)]
extern "C" fn hostalloc_uncount(memory: *const c_void) -> usize {
    guard(0, || foreign::uncount(memory.addr()))
}

#[unsafe(no_mangle)]
extern "C" fn hostalloc_check(size: usize) -> bool {
    guard(false, || {
        hostalloc::check(size).inspect_err(remember_refusal).is_ok()
    })
}

#[unsafe(no_mangle)]
extern "C" fn hostalloc_reserve(size: usize) -> Option<Box<Reservation>> {
    guard(None, || {
        let reservation = hostalloc::reserve(size).inspect_err(remember_refusal);
        reservation.ok().map(Box::new)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hostalloc_release(reservation: Option<Box<Reservation>>) {
    guard((), || drop(reservation));
}

#[unsafe(no_mangle)]
extern "C" fn hostalloc_bytes_in_use() -> usize {
    guard(0, foreign::bytes_in_use)
}

#[unsafe(no_mangle)]
extern "C" fn hostalloc_peak_bytes() -> usize {
    guard(0, foreign::peak_bytes)
}

#[unsafe(no_mangle)]
extern "C" fn hostalloc_live_blocks() -> usize {
    guard(0, foreign::live_blocks)
}

#[unsafe(no_mangle)]
extern "C" fn hostalloc_bytes_available() -> usize {
    guard(None, foreign::available).unwrap_or(UNBOUNDED)
}

#[unsafe(no_mangle)]
extern "C" fn hostalloc_system_free_bytes() -> usize {
    let tightest = guard(None, || {
        memory::tightest(settings::get().free_memory.0.unwrap_or(Measure::Available))
    });
    tightest.map_or(UNBOUNDED, |bound| bound.free)
}
