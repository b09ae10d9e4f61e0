//! The Rust front: `GlobalAlloc` over the fast path and the slow one.
//!
//! Only the narrow steps are inlined. The rest is out of line, so that they need neither its
//! registers nor its stack, and is not generic, so that it is compiled here. That is where
//! `[profile.dev.package.hostalloc]` can optimise it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::{ptr, thread};

use super::contents::{self, Contents, fill};
use super::fast::{self, Front};
use super::misuse;
use super::slow::{self, Source};
use crate::allocator::admission::{self, Refusal, policy};
use crate::allocator::ledger::{self, AccountId, context};
use crate::allocator::map::{LARGEST_MEDIUM, Narrow, Record, SMALL_BELOW};
use crate::allocator::thread::Thread;

/// The accounting allocator. It passes each request on to `A`, [`System`] unless you name another.
///
/// ```
/// #[global_allocator]
/// static ALLOC: hostalloc::HostAlloc = hostalloc::HostAlloc::system();
///
/// # fn main() {
/// let before = hostalloc::bytes_in_use();
/// let block = std::hint::black_box(vec![0u8; 1000]);
/// assert_eq!(hostalloc::bytes_in_use() - before, block.len());
/// # }
/// ```
///
/// A process has one ledger and one set of settings, however many values of this type it has.
#[derive(Debug, Default)]
pub struct HostAlloc<A = System> {
    inner: A,
}

impl HostAlloc {
    /// Over the system's allocator.
    pub const fn system() -> Self {
        Self::new(System)
    }
}

impl<A> HostAlloc<A> {
    /// Over `inner`, which must not itself allocate through a `HostAlloc`.
    pub const fn new(inner: A) -> Self {
        Self { inner }
    }
}

// SAFETY: every block comes from `inner` with the layout asked for, and goes back to it with that
// layout. Only fresh and freed bytes are written. Nothing here unwinds.
unsafe impl<A: GlobalAlloc> GlobalAlloc for HostAlloc<A> {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise is passed on.
        unsafe { allocate(&self.inner, layout, Contents::Fresh) }
    }

    #[inline(always)]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: likewise.
        unsafe { allocate(&self.inner, layout, Contents::Zeroed) }
    }

    #[inline(always)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `inner` gets only a block that the map held with exactly this layout. Otherwise
        // the caller's promise is passed on.
        unsafe {
            if layout.size() < SMALL_BELOW && remove_narrow(block, layout) {
                return self.inner.dealloc(block, layout);
            }
            seldom();
            free(block, layout, &self.inner)
        }
    }

    #[inline(always)]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller's promise is passed on.
        unsafe { resize(&self.inner, block, layout, new_size) }
    }
}

/// # Safety
/// As for [`GlobalAlloc::alloc`].
#[inline(always)]
unsafe fn allocate(inner: &impl GlobalAlloc, layout: Layout, contents: Contents) -> *mut u8 {
    // SAFETY: the caller's promise is passed on, and `block` is fresh from `inner`.
    unsafe {
        // `System` makes the second test too, and is then a bare `malloc`.
        if !Narrow::fits(layout) || layout.align() > layout.size() {
            seldom();
            return allocate_any(layout, contents, inner);
        }
        let block = contents.obtain(inner, layout);
        if is_panicking() {
            return add_slowly(block, layout, contents, inner);
        }
        if add_narrow(block, layout) {
            return block;
        }
        seldom();
        add(block, layout, contents, inner)
    }
}

/// Has the optimiser favour the other branch.
#[cold]
#[inline(always)]
fn seldom() {}

/// A panicking thread's requests belong to no scope, so they may not use its credit.
#[cfg_attr(not(debug_assertions), inline(always))]
fn is_panicking() -> bool {
    thread::panicking()
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn add_narrow(block: *mut u8, layout: Layout) -> bool {
    fast::add_narrow(Thread::get(), block.addr(), layout, Front::Rust).is_some()
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn remove_narrow(block: *mut u8, layout: Layout) -> bool {
    fast::remove_narrow(Thread::get(), block.addr(), layout).is_some()
}

/// # Safety
/// As for [`GlobalAlloc::alloc`].
#[inline(never)]
unsafe fn allocate_any(layout: Layout, contents: Contents, inner: &dyn GlobalAlloc) -> *mut u8 {
    // SAFETY: the caller's promise is passed on.
    unsafe {
        match layout.size() <= LARGEST_MEDIUM && !is_panicking() {
            true => add(contents.obtain(inner, layout), layout, contents, inner),
            false => allocate_slowly(layout, contents, inner),
        }
    }
}

/// # Safety
/// `block` is what `inner` has just returned for `layout`.
#[inline(never)]
unsafe fn add(
    block: *mut u8,
    layout: Layout,
    contents: Contents,
    inner: &dyn GlobalAlloc,
) -> *mut u8 {
    let thread = Thread::get();
    // SAFETY: as the caller promises, and a null block is not added.
    unsafe {
        if policy::expects_stale() || fast::add(thread, block.addr(), layout).is_none() {
            return add_slowly(block, layout, contents, inner);
        }
        if let (Contents::Fresh, Some(byte)) = (contents, thread.fill.get()) {
            block.write_bytes(byte, layout.size());
        }
    }
    block
}

/// It takes the arguments of [`add`], which then leaves no frame for a captured stack to unwind.
///
/// # Safety
/// As for [`add`].
#[inline(never)]
unsafe fn add_slowly(
    block: *mut u8,
    layout: Layout,
    contents: Contents,
    inner: &dyn GlobalAlloc,
) -> *mut u8 {
    // SAFETY: the caller's promise is passed on.
    unsafe { slowly(inner, layout, contents, Some(block)) }
}

/// # Safety
/// As for [`GlobalAlloc::alloc`].
#[inline(never)]
unsafe fn allocate_slowly(layout: Layout, contents: Contents, inner: &dyn GlobalAlloc) -> *mut u8 {
    // SAFETY: the caller's promise is passed on.
    unsafe { slowly(inner, layout, contents, None) }
}

/// # Safety
/// As for [`slow::allocate`].
#[inline(always)]
unsafe fn slowly(
    inner: &dyn GlobalAlloc,
    layout: Layout,
    contents: Contents,
    obtained: Option<*mut u8>,
) -> *mut u8 {
    Thread::get().is_probing.set(false);
    // SAFETY: the caller's promise is passed on.
    or_null(unsafe { slow::allocate(source(inner), layout, contents, obtained) })
}

/// # Safety
/// As for [`GlobalAlloc::dealloc`], though a wrong `block` or `layout` is caught.
#[inline(never)]
unsafe fn free(block: *mut u8, layout: Layout, inner: &dyn GlobalAlloc) {
    let thread = Thread::get();
    let is_removed = fast::remove(thread, block.addr(), layout).is_some();
    // SAFETY: if it was removed, the map held `block` with this layout. Otherwise the caller's
    // promise is passed on.
    unsafe {
        match (is_removed, thread.fill_freed.get()) {
            (true, None) => inner.dealloc(block, layout),
            _ => free_with_care(block, layout, inner, is_removed),
        }
    }
}

/// # Safety
/// As for [`free`]. If its record `is_removed`, `layout` is right.
#[inline(never)]
unsafe fn free_with_care(
    block: *mut u8,
    layout: Layout,
    inner: &dyn GlobalAlloc,
    is_removed: bool,
) {
    let true_layout = is_removed.then_some(layout);
    if let Some(layout) = true_layout.or_else(|| take_slowly(block.addr(), layout)) {
        // SAFETY: the map held `block` with this layout, or the caller's word is all that there is.
        unsafe { contents::release(inner, block, layout) }
    }
}

fn take_slowly(address: usize, claimed: Layout) -> Option<Layout> {
    match slow::take(address, Some(claimed)) {
        Some(record) if record.has_layout(claimed) => Some(claimed),
        _ if policy::get().std_is_shared => Some(claimed),
        Some(record) => {
            misuse::report_layout("free", &record, claimed);
            Some(slow::layout_of(&record))
        }
        None => {
            misuse::report_unknown("free", address, Some(claimed));
            None
        }
    }
}

/// # Safety
/// As for [`GlobalAlloc::realloc`], though a wrong `block` or `layout` is caught.
#[inline(never)]
unsafe fn resize(
    inner: &dyn GlobalAlloc,
    block: *mut u8,
    layout: Layout,
    new_size: usize,
) -> *mut u8 {
    let thread = Thread::get();
    let Some(old) = fast::begin_resize(thread, block.addr(), layout, new_size) else {
        // SAFETY: the caller's promise is passed on.
        return unsafe { resize_slowly(inner, block, layout, new_size) };
    };
    let growth = new_size.saturating_sub(old.size);
    // SAFETY: the map held `block` with exactly this layout, and the caller vouches for the size.
    let moved = unsafe { inner.realloc(block, layout, new_size) };
    if moved.is_null() {
        slow::end_fast_resize(old, new_size);
        return or_null(Err(Refusal::allocator_failure(growth)));
    }

    let mut record = Record::new(moved.addr(), layout, old.account);
    record.size = new_size;
    if fast::end_resize(thread, record).is_none() {
        slow::end_fast_resize(record, new_size);
    }
    // SAFETY: these are the block's last `growth` bytes, which hold nothing yet.
    unsafe { fill(moved.add(new_size - growth), growth, thread.fill.get()) };
    moved
}

/// # Safety
/// As for [`resize`].
#[inline(never)]
unsafe fn resize_slowly(
    inner: &dyn GlobalAlloc,
    block: *mut u8,
    layout: Layout,
    new_size: usize,
) -> *mut u8 {
    if policy::get().std_is_shared {
        slow::adopt(block.addr(), layout);
    }
    // SAFETY: the caller's promise is passed on.
    let resized = unsafe { slow::resize(source(inner), block, Some(layout), new_size) };
    resized.map_or(ptr::null_mut(), or_null)
}

/// Whether the global allocator is a [`HostAlloc`], or passes its requests to one.
pub fn is_global() -> bool {
    let thread = Thread::get();
    // The probe's byte is taken off beforehand, so that it cannot make a new peak.
    ledger::lock().count(AccountId::ROOT, -1, 0);
    thread.is_probing.set(true);
    // The optimiser may otherwise assume that allocating neither reads nor writes our state.
    let probe: fn() = black_box(|| drop(black_box(Box::new(0u8))));
    context::internal(probe);
    ledger::lock().count(AccountId::ROOT, 1, 0);
    !thread.is_probing.replace(false)
}

fn source(inner: &dyn GlobalAlloc) -> Source<'_> {
    Source {
        front: Front::Rust,
        inner,
        threshold: policy::get().threshold,
    }
}

/// Turns a refusal into the null that `GlobalAlloc` has for it.
#[inline(always)]
fn or_null(block: Result<*mut u8, Refusal>) -> *mut u8 {
    block.unwrap_or_else(|refusal| {
        admission::announce_null(refusal);
        ptr::null_mut()
    })
}
