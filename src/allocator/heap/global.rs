//! The Rust front: `GlobalAlloc` over the fast path and the slow one.
//!
//! The code is split by how often it runs, so that a common request pays for no other's registers
//! or stack:
//!
//! 1. The steps for a small block are inlined into the program's entry points to the allocator.
//! 2. Those for a medium block are one jump away, in a generic function. Only code that is compiled
//!    into the program reaches a thread-local without a call.
//! 3. The rest is not generic, and so is compiled with this crate.
//!
//! A debug build inlines no step either, because `[profile.dev.package.hostalloc]` optimises only
//! what is compiled with this crate.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::{ptr, thread};

use super::contents::{self, Contents, fill};
use super::fast::{self, Front};
use super::misuse;
use super::slow::{self, Requester};
use crate::allocator::admission::{self, Refusal, policy};
use crate::allocator::ledger::{self, AccountId, context};
use crate::allocator::map::{LARGEST_MEDIUM, Narrow, Record, SMALL_BELOW};
use crate::allocator::thread::ThreadState;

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
        unsafe { allocate::<false>(&self.inner, layout) }
    }

    #[inline(always)]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: likewise.
        unsafe { allocate::<true>(&self.inner, layout) }
    }

    #[inline(always)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise is passed on. The map catches most breaches of it, but a size
        // that is a little too small can hide an alignment above 128 that is wrong too.
        unsafe {
            if layout.size() < SMALL_BELOW && remove_narrow(block, layout) {
                return self.inner.dealloc(block, layout);
            }
            unlikely();
            free_other(block, layout.size(), layout.align(), &self.inner)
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
unsafe fn allocate<const ZEROED: bool>(inner: &impl GlobalAlloc, layout: Layout) -> *mut u8 {
    let contents = const { Contents::zeroed_if(ZEROED) };
    // SAFETY: the caller's promise is passed on, and `block` is fresh from `inner`.
    unsafe {
        // `System` makes the second test too, and is then a bare `malloc`.
        if !Narrow::fits(layout) || layout.align() > layout.size() {
            unlikely();
            return allocate_other::<ZEROED>(layout.size(), layout.align(), inner);
        }
        if is_panicking() {
            unlikely();
            return allocate_slowly(layout, contents, inner);
        }
        let block = contents.obtain(inner, layout);
        if add_narrow(block, layout) {
            return block;
        }
        unlikely();
        add(block, layout, contents, inner)
    }
}

/// The size and the alignment come apart, to stay in the registers that the entry point got them in.
///
/// # Safety
/// As for [`GlobalAlloc::alloc`] with that size and alignment.
#[inline(never)]
unsafe fn allocate_other<const ZEROED: bool>(
    size: usize,
    align: usize,
    inner: &impl GlobalAlloc,
) -> *mut u8 {
    let contents = const { Contents::zeroed_if(ZEROED) };
    // SAFETY: the caller's promise is passed on, and `block` is fresh from `inner`.
    unsafe {
        let layout = Layout::from_size_align_unchecked(size, align);
        if !is_medium(size) || is_panicking() {
            unlikely();
            return allocate_any(layout, contents, inner);
        }
        let block = contents.obtain(inner, layout);
        if add_plain(block, layout) {
            return block;
        }
        unlikely();
        add(block, layout, contents, inner)
    }
}

/// # Safety
/// As for [`free`] with that size and alignment.
#[inline(never)]
unsafe fn free_other(block: *mut u8, size: usize, align: usize, inner: &impl GlobalAlloc) {
    // SAFETY: `inner` gets only a block that the map held with exactly this layout. Otherwise the
    // caller's promise is passed on.
    unsafe {
        let layout = Layout::from_size_align_unchecked(size, align);
        if is_medium(size) && remove_plain(block, layout) {
            return inner.dealloc(block, layout);
        }
        unlikely();
        free(block, layout, inner)
    }
}

#[inline(always)]
fn is_medium(size: usize) -> bool {
    matches!(size, SMALL_BELOW..=LARGEST_MEDIUM)
}

/// Has the optimiser favour the other branch.
#[cold]
#[inline(always)]
fn unlikely() {}

/// A panicking thread's requests belong to no scope, so they may not use its credit.
#[cfg_attr(not(debug_assertions), inline(always))]
fn is_panicking() -> bool {
    thread::panicking()
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn add_narrow(block: *mut u8, layout: Layout) -> bool {
    fast::add_narrow(ThreadState::get(), block.addr(), layout, Front::Rust).is_some()
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn remove_narrow(block: *mut u8, layout: Layout) -> bool {
    fast::remove_narrow(ThreadState::get(), block.addr(), layout).is_some()
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn add_plain(block: *mut u8, layout: Layout) -> bool {
    fast::add_plain(ThreadState::get(), block.addr(), layout).is_some()
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn remove_plain(block: *mut u8, layout: Layout) -> bool {
    fast::remove_plain(ThreadState::get(), block.addr(), layout).is_some()
}

/// # Safety
/// As for [`GlobalAlloc::alloc`].
#[inline(never)]
unsafe fn allocate_any(layout: Layout, contents: Contents, inner: &dyn GlobalAlloc) -> *mut u8 {
    let (thread, size) = (ThreadState::get(), layout.size());
    // SAFETY: the caller's promise is passed on, and `block` is fresh from `inner`.
    unsafe {
        if is_panicking() || (size > LARGEST_MEDIUM && !fast::has_large_credit(thread, size)) {
            return allocate_slowly(layout, contents, inner);
        }
        let block = contents.obtain(inner, layout);
        if size > LARGEST_MEDIUM && fast::add_large(thread, block.addr(), layout).is_some() {
            return block;
        }
        add(block, layout, contents, inner)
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
    let thread = ThreadState::get();
    // SAFETY: as the caller promises, and a null block is not added.
    unsafe {
        if policy::expects_stale() || fast::add(thread, block.addr(), layout).is_none() {
            return add_slowly(block, layout, contents, inner);
        }
        if let (Some(byte), Contents::Fresh) = (thread.fill.get(), contents) {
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
    ThreadState::get().is_probing.set(false);
    // SAFETY: the caller's promise is passed on.
    or_null(unsafe { slow::allocate(requester(inner), layout, contents, obtained) })
}

/// # Safety
/// As for [`GlobalAlloc::dealloc`], though a wrong `block` or `layout` is caught.
#[inline(never)]
unsafe fn free(block: *mut u8, layout: Layout, inner: &dyn GlobalAlloc) {
    let thread = ThreadState::get();
    let is_removed = match layout.size() {
        ..=LARGEST_MEDIUM => fast::remove(thread, block.addr(), layout).is_some(),
        _ => fast::remove_large(thread, block.addr(), layout).is_some(),
    };
    // SAFETY: if it was removed, the map held `block` with this layout. Otherwise the caller's
    // promise is passed on.
    unsafe {
        match (is_removed, thread.fill_freed.get()) {
            (true, None) => inner.dealloc(block, layout),
            _ => free_slowly(block, layout, inner, is_removed),
        }
    }
}

/// # Safety
/// As for [`free`]. If its record `is_removed`, `layout` is right.
#[inline(never)]
unsafe fn free_slowly(block: *mut u8, layout: Layout, inner: &dyn GlobalAlloc, is_removed: bool) {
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
    let thread = ThreadState::get();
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
    let resized = unsafe { slow::resize(requester(inner), block, Some(layout), new_size) };
    resized.map_or(ptr::null_mut(), or_null)
}

/// Whether the global allocator is a [`HostAlloc`], or passes its requests to one.
pub fn is_global() -> bool {
    let thread = ThreadState::get();
    // The probe's byte is taken off beforehand, so that it cannot make a new peak.
    ledger::lock().count(AccountId::ROOT, -1, 0);
    thread.is_probing.set(true);
    // The optimiser may otherwise assume that allocating neither reads nor writes our state.
    let probe: fn() = black_box(|| drop(black_box(Box::new(0u8))));
    context::internal(probe);
    ledger::lock().count(AccountId::ROOT, 1, 0);
    !thread.is_probing.replace(false)
}

fn requester(inner: &dyn GlobalAlloc) -> Requester<'_> {
    Requester {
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
