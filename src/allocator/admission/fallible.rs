//! Lets a caller of the global allocator have its request checked at any size, and learn why it
//! got null. `GlobalAlloc` has room for neither, so both travel through thread-locals.

use std::cell::Cell;

use super::Refusal;
use crate::allocator::ledger::context;
use crate::allocator::thread::ThreadState;

thread_local! {
    static REFUSAL: Cell<Option<Refusal>> = const { Cell::new(None) };
}

/// Runs `allocate`, which makes one request and does not panic. If that gives `None`, so does the
/// refusal unless the allocator was ours.
pub fn attempt<T>(allocate: impl FnOnce() -> Option<T>) -> Result<T, Option<Refusal>> {
    context::return_credit();
    ThreadState::get().is_fallible.set(true);
    // The optimiser may otherwise assume that allocating neither reads nor writes our state.
    let allocated = std::hint::black_box(std::hint::black_box(allocate)());
    ThreadState::get().is_fallible.set(false);
    allocated.ok_or_else(|| REFUSAL.take())
}

pub(super) fn deliver(refusal: Refusal) {
    REFUSAL.set(Some(refusal));
}
