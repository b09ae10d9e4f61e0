//! The last guard: refuses small blocks when the kernel would otherwise kill, and say nothing.
//!
//! It must not end a program that would have survived. So it judges by what is really free, swap
//! included, keeps a narrow margin, and refuses only a process that is itself growing. It checks
//! each time the heap has grown by a step, and the steps shorten as the memory runs out.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed};

use super::{Refusal, reclaim};
use crate::allocator::ledger::{self, AccountId, Ledger, signed};
use crate::allocator::thread::MOST_CREDIT;
use crate::os::memory::{self, Bound, Source};

/// The least is enough for what grows unseen within a step, and to print the refusal and abort.
const MARGINS: RangeInclusive<usize> = 3 << 20..=256 << 20;
/// The margin is this part of a cgroup, whose statistics lag by a little for each processor.
const CGROUP_MARGIN_SHARE: usize = 256;
/// And this part of a machine, since `MemAvailable` includes caches that are in use.
const MACHINE_MARGIN_SHARE: usize = 64;
/// A process that takes no more than this from the margin is not growing.
const GROWTH_TOLERANCE: usize = 256 << 10;
/// About what the allocator beneath and the map add to a small block.
const BLOCK_OVERHEAD: i64 = 48;
const FIRST_STEP: i64 = 1 << 20;
const STEPS: RangeInclusive<i64> = 128 << 10..=32 << 20;
/// A step is this part of what is free beyond the margin.
const STEP_SHARE: i64 = 8;
/// A lane's credit is this part of what is free, since blocks of one byte take many times what is counted.
const CREDIT_SHARE: i64 = 256;
const LEAST_CREDIT: i64 = 1 << 10;

static NEXT_CHECK: AtomicI64 = AtomicI64::new(FIRST_STEP);
static STEP: AtomicI64 = AtomicI64::new(FIRST_STEP);
static CREDIT: AtomicI64 = AtomicI64::new(MOST_CREDIT);
/// The process as it was when it found the memory tight. While it is not, both are at their maximum.
static FOOTPRINT_WHEN_TIGHT: AtomicI64 = AtomicI64::new(i64::MAX);
static RESIDENT_WHEN_TIGHT: AtomicUsize = AtomicUsize::new(usize::MAX);

pub fn most_credit() -> i64 {
    CREDIT.load(Relaxed)
}

/// The heap's footprint with the `request`, if that has grown by a step from its lowest since the last check.
pub fn is_due(ledger: &Ledger, request: usize) -> Option<i64> {
    let root = &ledger.accounts[AccountId::ROOT];
    let footprint =
        root.bytes - root.off_heap + root.pending + signed(request) + BLOCK_OVERHEAD * root.blocks;
    let next_check = NEXT_CHECK.load(Relaxed).min(footprint + STEP.load(Relaxed));
    NEXT_CHECK.store(next_check, Relaxed);
    (footprint >= next_check).then_some(footprint)
}

/// `untouched` gives the part of the `request` that is not resident yet.
#[cold]
pub fn check(
    footprint: i64,
    request: usize,
    untouched: impl FnOnce() -> usize,
) -> Result<(), Refusal> {
    let Some(mut bound) = memory::really_free() else {
        NEXT_CHECK.store(footprint + STEPS.end(), Relaxed);
        STEP.store(*STEPS.end(), Relaxed);
        return Ok(());
    };
    let is_tight = |bound: Bound, need: usize| spare(bound) <= need;

    if is_tight(bound, request) {
        let need = untouched();
        if is_tight(bound, need) && reclaim() {
            bound = memory::really_free().unwrap_or(bound);
        }
        if is_tight(bound, need)
            && (need > bound.free.max(GROWTH_TOLERANCE) || is_growing(footprint))
        {
            let in_use = ledger::bytes_in_use();
            let ceiling = in_use.saturating_add(spare(bound));
            return Err(Refusal::headroom(request, in_use, ceiling, bound));
        }
    } else {
        FOOTPRINT_WHEN_TIGHT.store(i64::MAX, Relaxed);
        RESIDENT_WHEN_TIGHT.store(usize::MAX, Relaxed);
    }

    let left = signed(bound.free.saturating_sub(request));
    let step = (signed(spare(bound).saturating_sub(request)) / STEP_SHARE)
        .clamp(*STEPS.start(), *STEPS.end());
    STEP.store(step, Relaxed);
    NEXT_CHECK.store(footprint + step, Relaxed);
    CREDIT.store(
        (left / CREDIT_SHARE).clamp(LEAST_CREDIT, MOST_CREDIT),
        Relaxed,
    );
    Ok(())
}

/// What is free beyond the margin.
fn spare(bound: Bound) -> usize {
    let share = match bound.source {
        Source::Cgroup { .. } => CGROUP_MARGIN_SHARE,
        _ => MACHINE_MARGIN_SHARE,
    };
    let margin = (bound.total / share).clamp(*MARGINS.start(), *MARGINS.end());
    bound.free.saturating_sub(margin)
}

/// Whether the process has taken more since the memory became tight. One whose heap has shrunk
/// meanwhile starts afresh, as it may only be reusing the pages that it has.
fn is_growing(footprint: i64) -> bool {
    // The map gives pages back and takes them again, while `malloc` keeps its own.
    let map_bytes = ledger::lock().map.bytes();
    let resident = memory::resident_bytes().map_or(0, |all| all.saturating_sub(map_bytes));
    if footprint < FOOTPRINT_WHEN_TIGHT.fetch_min(footprint, Relaxed) {
        RESIDENT_WHEN_TIGHT.store(resident, Relaxed);
    }
    resident.saturating_sub(RESIDENT_WHEN_TIGHT.load(Relaxed)) > GROWTH_TOLERANCE
}
