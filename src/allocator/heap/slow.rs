//! The slow path: any request, of either front, under the ledger's lock. A step that fails changes
//! nothing.

use std::alloc::{GlobalAlloc, Layout};

use super::contents::{Contents, fill};
use super::fast::Front;
use super::misuse;
use crate::allocator::admission::{self, Checks, Grant, MemoryRequest, Refusal, policy};
use crate::allocator::ledger::{self, AccountId, Locked, Record, context, signed};
use crate::allocator::map::LARGEST_MEDIUM;
use crate::allocator::thread::ThreadState;
use crate::os::pages;
use crate::settings;

/// Where a request comes from.
#[derive(Clone, Copy)]
pub struct Requester<'a> {
    pub front: Front,
    pub inner: &'a dyn GlobalAlloc,
    /// Only larger blocks are checked against the process's bounds.
    pub threshold: usize,
}

impl Requester<'_> {
    fn request(self, block_bytes: usize) -> MemoryRequest {
        MemoryRequest::new(block_bytes, Checks::for_block(block_bytes, self.threshold))
    }
}

/// Admits, obtains, records and fills a block. A large one is admitted before a page is mapped.
///
/// # Safety
/// The inner allocator takes `layout`. If `obtained` is given, it has just returned that for it.
#[inline(always)] // Its callers are out of line, and a stack is captured by the frame.
pub unsafe fn allocate(
    requester: Requester,
    layout: Layout,
    contents: Contents,
    mut obtained: Option<*mut u8>,
) -> Result<*mut u8, Refusal> {
    let size = layout.size();
    // SAFETY: the caller's promise is passed on.
    let result = unsafe { obtain_and_record(requester, layout, contents, &mut obtained) };
    match (&result, obtained) {
        // SAFETY: the block is this long, and no one else has it yet.
        (Ok(block), _) => unsafe { contents.fill(*block, size) },
        // SAFETY: it came from `inner` with this layout, and no one else has seen it.
        (Err(_), Some(block)) if !block.is_null() => unsafe {
            requester.inner.dealloc(block, layout)
        },
        (Err(_), _) => {}
    }
    result
}

/// Leaves any block in `obtained`, even if it fails.
///
/// # Safety
/// As for [`allocate`].
#[inline(always)]
unsafe fn obtain_and_record(
    requester: Requester,
    layout: Layout,
    contents: Contents,
    obtained: &mut Option<*mut u8>,
) -> Result<*mut u8, Refusal> {
    let size = layout.size();
    let request = requester.request(size);
    let mut grant = Grant::admit(ledger::lock(), request, None)?;
    let block = *obtained.get_or_insert_with(|| {
        grant.unlock();
        // SAFETY: as the caller promises.
        unsafe { contents.obtain(requester.inner, layout) }
    });
    if block.is_null() {
        return Err(Refusal::allocator_failure(size));
    }
    grant.check_exhaustion(|| pages::untouched_bytes(block.addr(), size))?;
    if !grant.ledger().map.reserve() {
        return Err(Refusal::map_full(size));
    }
    let record = Record::new(block.addr(), layout, grant.account());
    uncount_stale(grant.ledger(), &record, requester.front);
    grant.record_block(record, None);
    Ok(block)
}

/// Uncounts the block at `address`, and gives its record. `claimed` is what the caller takes it for.
#[inline(never)]
pub fn take(address: usize, claimed: Option<Layout>) -> Option<Record> {
    let mut ledger = ledger::lock();
    let record = take_live(&mut ledger, address, claimed);
    if let Some(record) = record {
        if claimed.is_some_and(|layout| !record.has_layout(layout)) {
            misuse::count(&mut ledger, record.account);
        }
        ledger.uncount(record);
    }
    match (record, claimed) {
        (Some(record), Some(_)) => admission::lend_after_free(&mut ledger, record.size),
        _ => admission::lend(&mut ledger, record.map(|record| record.size)),
    }
    record
}

/// Resizes a block, which keeps its account and site. Only growth is admitted and filled. Gives
/// `None` if it has no record, which is reported.
///
/// # Safety
/// If `block` has a record, it is a live block of the inner allocator's, which takes `new_size`. On
/// success it is not used again.
#[inline(never)]
pub unsafe fn resize(
    requester: Requester,
    block: *mut u8,
    claimed: Option<Layout>,
    new_size: usize,
) -> Option<Result<*mut u8, Refusal>> {
    let request = requester.request(new_size);
    let mut ledger = ledger::lock();
    let old = take_live(&mut ledger, block.addr(), claimed);
    let Some(mut old) = old else {
        drop(ledger);
        misuse::report_unknown("realloc", block.addr(), claimed);
        return None;
    };
    if request.is_for_backtrace {
        old = take_from_scope(&mut ledger, old);
    }
    let growth = new_size.saturating_sub(old.size);
    if !ledger.begin_resize(old) {
        ledger.map.insert(old);
        return Some(Err(Refusal::map_full(growth)));
    }
    if let Some(claimed) = claimed.filter(|&layout| !old.has_layout(layout)) {
        misuse::count(&mut ledger, old.account);
        drop(ledger);
        misuse::report_layout("realloc", &old, claimed);
        ledger = ledger::lock();
    }

    let attempt = || {
        let mut grant = Grant::admit(ledger, request, Some(&old))?;
        let layout = Layout::from_size_align(new_size, old.align);
        let layout = layout.map_err(|_| Refusal::overflow(growth))?;
        grant.check_exhaustion(|| growth)?;
        grant.unlock();
        // SAFETY: the block is live with the recorded layout, and the new one is valid.
        let moved = unsafe { requester.inner.realloc(block, layout_of(&old), new_size) };
        if moved.is_null() {
            return Err(Refusal::allocator_failure(growth));
        }
        let record = Record::new(moved.addr(), layout, grant.account());
        uncount_stale(grant.ledger(), &record, requester.front);
        grant.record_block(record, Some(old));
        Ok(moved)
    };
    let result = attempt();
    match result {
        // SAFETY: these are the block's last `growth` bytes, which hold nothing yet.
        Ok(moved) => unsafe { fill(moved.add(new_size - growth), growth, settings::get().fill) },
        Err(_) => {
            let mut ledger = ledger::lock();
            ledger.end_resize(old);
            ledger.map.insert(old);
        }
    }
    Some(result)
}

/// A backtrace's tables begin too small to be noticed, so the scope has paid for them so far.
#[cold]
fn take_from_scope(ledger: &mut Locked, record: Record) -> Record {
    if record.account == AccountId::ROOT || record.size > LARGEST_MEDIUM || !ledger.map.reserve() {
        return record;
    }
    ledger.uncount(record);
    ledger.count(AccountId::ROOT, signed(record.size), 1);
    Record::new(record.address, layout_of(&record), AccountId::ROOT)
}

/// Stores a record that the fast path could not, of a block that it `counted` at another size if
/// the resize failed.
#[cold]
pub fn end_fast_resize(record: Record, counted: usize) {
    let mut ledger = ledger::lock();
    ThreadState::get().lane().end_resize();
    uncount_stale(&mut ledger, &record, Front::Rust);
    ledger.count(record.account, signed(record.size) - signed(counted), 0);
    ledger.map.reserve();
    ledger.map.insert(record);
    admission::lend(&mut ledger, Some(record.size));
}

/// Counts a block that was allocated behind the ledger's back, unless it is counted as it is. Any
/// other record at its address is stale.
pub fn adopt(address: usize, layout: Layout) -> bool {
    let mut ledger = ledger::lock();
    if !ledger.map.reserve() {
        return false;
    }
    let record = match take_live(&mut ledger, address, Some(layout)) {
        Some(known) if known.has_layout(layout) => known,
        stale => {
            stale.into_iter().for_each(|stale| ledger.uncount(stale));
            let record = Record::new(address, layout, context::current());
            ledger
                .accounts
                .note_soft_breaches(record.account, record.size);
            ledger.count(record.account, signed(record.size), 1);
            ledger
                .accounts
                .update(record.account, |account| account.history.allocations += 1);
            record
        }
    };
    ledger.map.insert(record);
    true
}

pub fn layout_of(record: &Record) -> Layout {
    // SAFETY: a record is made from a layout.
    unsafe { Layout::from_size_align_unchecked(record.size, record.align) }
}

/// Drops the records of blocks that must be gone, since `new` covers them.
fn uncount_stale(ledger: &mut Locked, new: &Record, front: Front) {
    if front == Front::C || policy::expects_stale() {
        if ledger.uncount_all_in(&new.span()) {
            policy::expect_stale();
        }
    } else if let Some(stale) = ledger.map.take(new.address) {
        ledger.uncount(stale);
    }
}

/// The fast path may leave a stale record beside the live one at the same address.
fn take_live(ledger: &mut Locked, address: usize, claimed: Option<Layout>) -> Option<Record> {
    let mut record = ledger.map.take(address)?;
    while claimed.is_some_and(|layout| !record.has_layout(layout))
        && let Some(other) = ledger.map.take(address)
    {
        ledger.uncount(std::mem::replace(&mut record, other));
    }
    Some(record)
}
