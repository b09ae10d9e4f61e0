//! Blocks that C code allocates, known by their address alone.
//!
//! They are real `malloc` blocks, so C code can release one with plain `free`. Its record is then
//! *stale*: it stays counted until a newer block covers its address.

mod heap;
#[cfg(feature = "macros")]
mod scope;

use std::alloc::Layout;
use std::ptr;

use super::contents::{self, Contents};
use super::fast::{self, Front};
use super::misuse;
use super::slow::{self, Requester};
use crate::allocator::admission::{Refusal, policy};
use crate::allocator::ledger::{self, Record, context};
use crate::allocator::map::{LARGEST_MEDIUM, Narrow, slots};
use crate::allocator::thread::ThreadState;
use crate::settings;
use heap::CHeap;

pub use crate::allocator::admission::{announce, available};
#[cfg(feature = "macros")]
pub use scope::ProcessScope;

/// No address space holds more, so a larger size is a mistake such as a negative length.
const MOST_COUNTED_BYTES: u64 = 1 << 48;

/// A request for a block.
#[derive(Clone, Copy)]
pub struct Order {
    /// May be zero.
    pub size: usize,
    /// A power of two. The block has `malloc`'s alignment at least.
    pub align: usize,
    /// As from `calloc`, which leaves no say in the alignment.
    pub zeroed: bool,
    /// The request is checked only if it is larger.
    pub threshold: usize,
}

impl Order {
    #[inline]
    fn contents(self) -> Contents {
        Contents::zeroed_if(self.zeroed)
    }
}

/// Reads the settings, if that has not happened yet.
pub fn start() {
    if policy::started().is_none() {
        // Otherwise this thread would be taken for a Rust harness's, and left out of each test.
        context::unscoped(policy::get);
        // A stale record must never make a free fill past the end of a newer block.
        if settings::get().fill_freed.is_some() {
            policy::expect_stale();
        }
    }
}

fn requester(threshold: usize) -> Requester<'static> {
    start();
    Requester {
        front: Front::C,
        inner: &CHeap,
        threshold,
    }
}

/// Admits, allocates and counts a block. `refused` is told why the result is null.
#[inline(always)]
pub fn allocate(order: Order, refused: fn(Refusal)) -> *mut u8 {
    let mut obtained = None;
    if let Ok(layout) = Layout::from_size_align(order.size, order.align)
        && Narrow::fits(layout)
    {
        let block = heap::obtain(layout, order.contents());
        let thread = ThreadState::get();
        if may_use_credit(thread, order)
            && fast::add_narrow(thread, block.addr(), layout, Front::C).is_some()
        {
            return block;
        }
        obtained = Some(block);
    }
    // SAFETY: any block has just been obtained for the order.
    unsafe { add(order, obtained, refused) }
}

#[inline(always)]
fn may_use_credit(thread: &ThreadState, order: Order) -> bool {
    order.size <= order.threshold || thread.has_checked_credit.get()
}

/// # Safety
/// If `obtained` is given, [`heap::obtain`] has just returned it for `order`.
#[cold]
#[inline(never)]
unsafe fn add(order: Order, obtained: Option<*mut u8>, refused: fn(Refusal)) -> *mut u8 {
    let Ok(layout) = Layout::from_size_align(order.size, order.align) else {
        refused(Refusal::overflow(order.size));
        return ptr::null_mut();
    };
    let obtain = || heap::obtain(layout, order.contents());
    let obtained = obtained.or_else(|| (order.size <= LARGEST_MEDIUM).then(obtain));
    let thread = ThreadState::get();
    if let Some(block) = obtained
        && !block.is_null()
        && may_use_credit(thread, order)
        && !fast::may_cover_stale(block.addr(), layout)
        && fast::add(thread, block.addr(), layout).is_some()
    {
        // SAFETY: the block is this long, and no one else has it yet.
        unsafe { order.contents().fill(block, order.size) };
        return block;
    }
    // SAFETY: the caller's promise is passed on.
    unsafe { add_slowly(order, layout, obtained, refused) }
}

/// # Safety
/// As for [`add`], and `layout` is the order's.
#[inline(never)]
unsafe fn add_slowly(
    order: Order,
    layout: Layout,
    obtained: Option<*mut u8>,
    refused: fn(Refusal),
) -> *mut u8 {
    // SAFETY: the caller's promise is passed on, and `CHeap` takes any layout.
    let block = unsafe {
        slow::allocate(
            requester(order.threshold),
            layout,
            order.contents(),
            obtained,
        )
    };
    block.unwrap_or_else(|refusal| {
        refused(refusal);
        ptr::null_mut()
    })
}

/// Uncounts and frees a block. One that has no record is reported and left alone.
///
/// # Safety
/// If `block` has a record, it is a live `malloc` block and is not used again.
#[inline]
pub unsafe fn free(block: *mut u8) {
    // SAFETY: as the caller promises.
    unsafe { free_or(block, |block| report_unknown("free", block.addr())) }
}

/// [`free`] for `operator delete`, which is also given blocks from before it was replaced.
///
/// # Safety
/// `block` is a live `malloc` block, and is not used again.
#[inline]
pub unsafe fn delete(block: *mut u8) {
    // SAFETY: as the caller promises.
    unsafe { free_or(block, |block| libc::free(block.cast())) }
}

/// # Safety
/// As for [`free`].
#[inline(always)]
unsafe fn free_or(block: *mut u8, if_unknown: fn(*mut u8)) {
    match fast::take_narrow(ThreadState::get(), block.addr()) {
        // SAFETY: as the caller promises.
        Some(_) => unsafe { libc::free(block.cast()) },
        // SAFETY: likewise.
        None => unsafe { free_any(block, if_unknown) },
    }
}

/// # Safety
/// As for [`free`].
#[cold]
#[inline(never)]
unsafe fn free_any(block: *mut u8, if_unknown: fn(*mut u8)) {
    let Some(record) = take(block.addr()) else {
        return if_unknown(block);
    };
    // SAFETY: as the caller promises, and no more is filled than the block has.
    unsafe {
        if let byte @ Some(_) = settings::get().fill_freed {
            // The record may be stale, and that of a larger block.
            contents::fill(block, record.size.min(heap::usable_bytes(block)), byte);
        }
        libc::free(block.cast());
    }
}

#[inline(never)]
fn take(address: usize) -> Option<Record> {
    fast::take(ThreadState::get(), address).or_else(|| slow::take(address, None))
}

/// Resizes a block, as `realloc` does. `Ok(None)` if it has no record, which is reported.
///
/// # Safety
/// If `block` has a record, it is a live `malloc` block of that size. On success it is not used again.
pub unsafe fn resize(
    block: *mut u8,
    size: usize,
    threshold: usize,
) -> Result<Option<*mut u8>, Refusal> {
    // SAFETY: as the caller promises; `CHeap` takes a size of zero.
    unsafe { slow::resize(requester(threshold), block, None, size) }.transpose()
}

/// Reports a misuse: `operation` was given an address that is no live block.
#[cold]
pub fn report_unknown(operation: &str, address: usize) {
    misuse::report_unknown(operation, address, None);
}

/// Counts memory that was allocated elsewhere, unchecked, in place of any record at `address`.
///
/// The Rust allocator frees and fills by the record that it finds, so safe code must not make one:
///
/// ```compile_fail,E0133
/// hostalloc::__private::foreign::count(0x1000, 8);
/// ```
///
/// # Safety
/// While the record lasts, no block of a [`HostAlloc`](crate::HostAlloc) starts at `address`.
pub unsafe fn count(address: usize, size: usize) -> Result<(), Refusal> {
    let is_possible = (size as u64) < MOST_COUNTED_BYTES && address.checked_add(size).is_some();
    let layout = Layout::array::<u8>(size).ok().filter(|_| is_possible);
    let layout = layout.ok_or_else(|| Refusal::overflow(size))?;
    uncount(address);
    match size == 0 || slow::adopt(address, layout) {
        true => Ok(()),
        false => Err(Refusal::map_full(size)),
    }
}

/// Drops the record at `address`, if there is one, and gives the bytes that it counted. For an
/// unknown address it takes no lock and touches no thread-local, so any `free` may call it.
#[inline]
pub fn uncount(address: usize) -> usize {
    match slots::is_unknown(address) {
        true => 0,
        false => take(address).map_or(0, |record| record.size),
    }
}

/// [`crate::bytes_in_use`], without its warning that Rust's heap is not counted.
pub fn bytes_in_use() -> usize {
    ledger::bytes_in_use()
}

/// [`crate::peak_bytes`], likewise.
pub fn peak_bytes() -> usize {
    ledger::process_figures().peak
}

/// The number of records.
pub fn live_blocks() -> usize {
    ledger::process_figures().blocks
}
