//! The process's figures.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicI64, AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::access::{self, LANES};
use super::tally::Tally;

/// The most that can be counted. It leaves room to add any two figures without wrapping.
pub const MOST_BYTES: usize = if usize::BITS < 64 {
    usize::MAX
} else {
    usize::MAX / 8
};

static TALLY: Tally = Tally::new();
static PEAK: AtomicI64 = AtomicI64::new(0);
static PEAK_HEAP: AtomicI64 = AtomicI64::new(0);
static PINNED: AtomicI64 = AtomicI64::new(0);
static PEAK_PINNED: AtomicI64 = AtomicI64::new(0);
static PINNED_IDLE: AtomicUsize = AtomicUsize::new(0);
static ALARM: OnceLock<(usize, fn())> = OnceLock::new();

pub static REFUSALS: AtomicU64 = AtomicU64::new(0);
pub static MISUSES: AtomicU64 = AtomicU64::new(0);

#[inline]
fn signed(bytes: usize) -> i64 {
    bytes.min(MOST_BYTES) as i64
}

/// A sum that races with other threads can dip below zero.
fn unsigned(bytes: i64) -> usize {
    usize::try_from(bytes.max(0)).unwrap_or(usize::MAX)
}

/// Counts bytes that no ceiling applies to.
#[inline]
pub fn add(bytes: usize) {
    let published = TALLY.count(&access::hold(), signed(bytes));
    if published {
        note_unchecked_growth();
    }
}

#[inline]
pub fn subtract(bytes: usize) {
    subtract_holding(&access::hold(), bytes);
}

#[inline]
pub(super) fn subtract_holding(hold: &access::Hold, bytes: usize) {
    TALLY.count(hold, -signed(bytes));
}

/// Counts `bytes` if the total then stays within `ceiling`. Otherwise gives the bytes in use.
/// Call [`note_peak`] once the memory has been obtained.
#[inline]
pub fn try_add(bytes: usize, ceiling: usize) -> Result<(), usize> {
    TALLY
        .charge_if_within(&LANES, signed(bytes), signed(ceiling), signed(bytes))
        .map_err(unsigned)
}

/// What [`try_add`] would answer.
pub fn would_fit(bytes: usize, ceiling: usize) -> Result<(), usize> {
    TALLY
        .charge_if_within(&LANES, signed(bytes), signed(ceiling), 0)
        .map_err(unsigned)
}

/// Has `alarm` called whenever bytes that were not checked leave the total above `limit`.
pub fn set_alarm(limit: usize, alarm: fn()) {
    ALARM.get_or_init(|| (limit, alarm));
}

#[cold]
fn note_unchecked_growth() {
    note_peak();
    if let Some(&(limit, alarm)) = ALARM.get()
        && TALLY.published() > signed(limit)
        && in_use() > limit
    {
        alarm();
    }
}

#[inline]
pub fn note_peak() {
    raise_peaks(TALLY.published() + access::own_unpublished());
}

#[inline]
fn raise_peaks(in_use: i64) {
    // The heap's peak is the lower of the two.
    if in_use > PEAK_HEAP.load(Relaxed) {
        raise(&PEAK, in_use);
        raise(&PEAK_HEAP, in_use - PINNED.load(Relaxed));
    }
}

#[inline]
fn raise(peak: &AtomicI64, now: i64) {
    if now > peak.load(Relaxed) {
        peak.fetch_max(now, Relaxed);
    }
}

/// Marks bytes that are already counted as pinned.
pub fn add_pinned(bytes: usize) {
    raise(
        &PEAK_PINNED,
        PINNED.fetch_add(signed(bytes), Relaxed) + signed(bytes),
    );
}

pub fn subtract_pinned(bytes: usize) {
    PINNED.fetch_sub(signed(bytes), Relaxed);
}

#[cfg(feature = "device")]
pub fn set_pinned_idle(bytes: usize) {
    PINNED_IDLE.store(bytes, Relaxed);
}

pub fn in_use() -> usize {
    unsigned(TALLY.sum(&LANES))
}

pub fn peak() -> usize {
    raise_peaks(TALLY.sum(&LANES));
    unsigned(PEAK.load(Relaxed))
}

/// The peak of everything but pinned buffers.
#[cfg(feature = "macros")]
pub fn peak_heap() -> usize {
    raise_peaks(TALLY.sum(&LANES));
    unsigned(PEAK_HEAP.load(Relaxed))
}

pub fn pinned() -> usize {
    unsigned(PINNED.load(Relaxed))
}

#[cfg(feature = "macros")]
pub fn peak_pinned() -> usize {
    unsigned(PEAK_PINNED.load(Relaxed))
}

pub fn pinned_idle() -> usize {
    PINNED_IDLE.load(Relaxed)
}

/// Blocks ever recorded. A `realloc` counts as one more.
pub fn allocations() -> u64 {
    LANES
        .opened()
        .iter()
        .map(|lane| lane.allocations.load(Relaxed))
        .sum()
}

pub fn live_blocks() -> usize {
    let frees: u64 = LANES
        .opened()
        .iter()
        .map(|lane| lane.frees.load(Relaxed))
        .sum();
    allocations().saturating_sub(frees) as usize
}
