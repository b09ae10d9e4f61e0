//! How high the bytes in use may go before the machine or a cgroup runs out.
//!
//! Free memory does not move until a page is touched, so the ceiling is what is free, less a
//! margin, plus only the part of the bytes in use that is already resident.
//!
//! A probe costs tens of microseconds. Requests far below its ceiling reuse it for a short while;
//! a refusal always rests on a fresh one.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use super::{policy, reclaim};
use crate::allocator::ledger::context::internal;
use crate::allocator::ledger::{self, AccountId, Ledger, unsigned};
use crate::os::memory::{self, Bound, Measure};
use crate::os::{WarnOnce, pages, time};

/// Left free for page tables, stacks and the kernel: this much, plus a share of what is free.
const FIXED_MARGIN: usize = 4 << 20;
const MARGIN_SHARE: usize = 32;
/// A probe is reused for requests that together take this share of its room.
const REUSABLE_SHARE: usize = 4;
const REUSE_MILLIS: u64 = 20;
/// A slow probe is reused for this many times its own duration.
const REUSE_PER_COST: u64 = 20;
/// How long to go on probing while a refusal is in doubt.
const RETRY_MILLIS: u64 = 2000;
/// Smaller blocks are not worth a system call each.
const SMALLEST_BLOCK_EXAMINED: usize = 256 << 10;
/// Large blocks are examined again when they change, or the resident memory moves by this much.
const RESIDENT_TOLERANCE: usize = 1 << 20;

static RECENT_CEILING: AtomicUsize = AtomicUsize::new(0);
static RECENT_UNTIL: AtomicU64 = AtomicU64::new(0);
/// What was resident outside the heap when the reservations began.
static UNCOUNTED_BEFORE: AtomicUsize = AtomicUsize::new(0);

pub struct Headroom {
    pub ceiling: usize,
    pub bound: Bound<'static>,
    /// The bytes in use or pending when it was read.
    in_use: usize,
    /// How much too low the ceiling may be, because other threads were obtaining or touching memory.
    uncertainty: usize,
}

/// A cautious ceiling from the last probe.
pub fn last_ceiling() -> usize {
    RECENT_CEILING.load(Relaxed)
}

/// The same, if that probe was recent.
pub fn recent_ceiling() -> Option<usize> {
    (time::coarse_millis() < recent_until()).then(last_ceiling)
}

/// When the last probe stops being recent.
pub fn recent_until() -> u64 {
    RECENT_UNTIL.load(Acquire)
}

/// Probes the system. The ceiling is cautious where that is enough for `request`, and else exact.
#[cold]
pub fn measure(measure: Measure, request: Option<usize>) -> Option<Headroom> {
    let deadline = time::coarse_millis() + RETRY_MILLIS;
    loop {
        let headroom = probe(measure, request.unwrap_or(usize::MAX))?;
        let wanted = request.map_or(0, |bytes| bytes.saturating_add(headroom.in_use));
        let shortfall = wanted.saturating_sub(headroom.ceiling);
        if shortfall == 0 || time::coarse_millis() > deadline {
            return Some(headroom);
        }
        if !reclaim() {
            if shortfall > headroom.uncertainty {
                return Some(headroom);
            }
            time::sleep(Duration::from_millis(1));
        }
    }
}

fn probe(measure: Measure, request: usize) -> Option<Headroom> {
    static UNREADABLE: WarnOnce = WarnOnce::new();

    let started = time::coarse_millis();
    let headroom = internal(|| read(measure, request));
    let now = time::coarse_millis();

    let reusable = match headroom {
        Some(Headroom {
            ceiling, in_use, ..
        }) => in_use.min(ceiling) + ceiling.saturating_sub(in_use) / REUSABLE_SHARE,
        None => {
            UNREADABLE.say(format_args!(
                "free memory cannot be read, so only HOSTALLOC_LIMIT applies"
            ));
            usize::MAX
        }
    };
    RECENT_CEILING.store(reusable, Relaxed);
    RECENT_UNTIL.store(
        now + REUSE_MILLIS.max((now - started) * REUSE_PER_COST),
        Release,
    );
    headroom
}

fn read(measure: Measure, request: usize) -> Option<Headroom> {
    let usage = BytesByKind::of(&mut ledger::lock());
    let bound = memory::tightest(measure)?;
    let mut headroom = Headroom {
        ceiling: less_margin(bound.free),
        bound,
        in_use: usage.mapped + usage.reserved + usage.pending,
        uncertainty: 0,
    };

    // Far from the bound there is room even if nothing in use has been touched yet.
    if headroom.in_use.saturating_add(request) > headroom.ceiling / 2 {
        // Another thread may touch or free pages meanwhile. The lower of the readings on either
        // side of the free figure never counts those pages as both resident and free.
        let before = resident().unwrap_or(usize::MAX);
        let (usage, in_heap) = touched_in_heap(before);
        headroom.bound = memory::tightest(measure)?;
        let after = resident().unwrap_or(usize::MAX);

        // A reservation has no address to examine. It counts as touched only as far as the
        // resident memory outside the heap has grown since the reservations began.
        let grown = (before - in_heap).saturating_sub(UNCOUNTED_BEFORE.load(Relaxed));
        let touched = (in_heap + grown.min(usage.reserved)).min(after);
        headroom.ceiling = less_margin(headroom.bound.free).saturating_add(touched);
        headroom.in_use = usage.mapped + usage.reserved + usage.pending;
        headroom.uncertainty = after.abs_diff(before).saturating_add(usage.pending);
    }

    // Address space is taken when a block is mapped, touched or not.
    if let Some(bound) = memory::mappable() {
        let ceiling = less_margin(bound.free).saturating_add(usage.mapped);
        if ceiling < headroom.ceiling {
            (headroom.ceiling, headroom.bound, headroom.uncertainty) =
                (ceiling, bound, usage.pending);
        }
    }
    Some(headroom)
}

/// The process's bytes, by what is known of their pages.
#[derive(Clone, Copy)]
struct BytesByKind {
    /// Blocks and pinned buffers.
    mapped: usize,
    reserved: usize,
    pending: usize,
}

impl BytesByKind {
    fn of(ledger: &mut Ledger) -> Self {
        let in_use = ledger.accounts.figures(AccountId::ROOT).bytes;
        let root = &ledger.accounts[AccountId::ROOT];
        let reserved = unsigned(root.off_heap - root.pinned);
        Self {
            mapped: in_use.saturating_sub(reserved),
            reserved,
            pending: unsigned(root.pending),
        }
    }
}

/// Idle pinned memory is resident, but stands for none of the bytes in use.
fn resident() -> Option<usize> {
    Some(memory::resident_bytes()?.saturating_sub(ledger::pinned_idle()))
}

/// Large blocks are examined page by page. The resident size alone would hide their untouched pages
/// behind memory that is not counted, such as a C library's.
fn touched_in_heap(resident: usize) -> (BytesByKind, usize) {
    // These change under the ledger's lock.
    static CHANGES: AtomicU64 = AtomicU64::new(0);
    static RESIDENT: AtomicUsize = AtomicUsize::new(0);
    static UNTOUCHED: AtomicUsize = AtomicUsize::new(0);

    let mut ledger = ledger::lock();
    if CHANGES.swap(ledger.large_changes, Relaxed) != ledger.large_changes
        || RESIDENT.load(Relaxed).abs_diff(resident) >= RESIDENT_TOLERANCE
    {
        let examined = ledger
            .large_records()
            .filter(|block| block.size >= SMALLEST_BLOCK_EXAMINED);
        let untouched = examined.map(|block| pages::untouched_bytes(block.address, block.size));
        UNTOUCHED.store(untouched.fold(0, usize::saturating_add), Relaxed);
        RESIDENT.store(resident, Relaxed);
    }
    let usage = BytesByKind::of(&mut ledger);
    let touched = usage.mapped.saturating_sub(UNTOUCHED.load(Relaxed));
    (usage, touched.min(resident))
}

/// Comes before a reservation is admitted.
pub fn prepare_to_reserve() {
    if policy::get().measure.is_some() && BytesByKind::of(&mut ledger::lock()).reserved == 0 {
        let resident = internal(resident).unwrap_or(0);
        UNCOUNTED_BEFORE.store(resident - touched_in_heap(resident).1, Relaxed);
    }
}

fn less_margin(free: usize) -> usize {
    free.saturating_sub(free / MARGIN_SHARE + FIXED_MARGIN)
}

#[cfg(test)]
mod tests {
    use std::alloc::{GlobalAlloc, Layout};

    use super::*;

    #[test]
    #[allow(unsafe_code)]
    fn the_work_of_a_probe_does_not_grow_with_the_medium_blocks() {
        let heap = crate::HostAlloc::system();
        let examined = || ledger::lock().large_records().count();
        let layouts = [1 << 10, 64 << 10, 1 << 20].map(|size| Layout::array::<u8>(size).unwrap());
        // SAFETY: no layout is empty.
        let blocks = layouts.map(|layout| (unsafe { heap.alloc(layout) }, layout));
        assert_eq!(examined(), 1);
        for (block, layout) in blocks {
            // SAFETY: it came from `heap` with this layout.
            unsafe { heap.dealloc(block, layout) };
        }
    }
}
