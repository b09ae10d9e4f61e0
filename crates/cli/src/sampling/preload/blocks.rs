//! The sampled blocks that are live, by address. It takes no lock: only the thread that frees a
//! block removes it.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicUsize};

use hostalloc_stacks::mix;

use crate::sample::Sample;

const WAYS: usize = 8;
/// Where each tier's rows start. A block goes in the first tier that has room in its row, so a small
/// heap touches few pages.
const TIERS: [usize; 5] = [0, 64, 576, 4672, 21056];
const FILTER_BYTES: usize = 1 << 18;
/// An address that no block has. It holds an entry while that is written.
const RESERVED: usize = 1;

/// How many sampled blocks have addresses like each. It is all that most calls of `free` look at. A
/// fork inherits the counts, which costs it only some needless lookups.
static FILTER: [AtomicU8; FILTER_BYTES] = [const { AtomicU8::new(0) }; FILTER_BYTES];

#[inline(always)]
fn filter(address: usize) -> &'static AtomicU8 {
    &FILTER[(address >> 4) % FILTER_BYTES]
}

#[inline(always)]
pub fn may_hold(address: usize) -> bool {
    filter(address).load(Relaxed) != 0
}

/// A count that has reached its top stays there.
fn adjust_filter(address: usize, change: i8) {
    let adjusted = |count: u8| (count != u8::MAX).then(|| count.saturating_add_signed(change));
    let _ = filter(address).fetch_update(Relaxed, Relaxed, adjusted);
}

#[repr(C)]
pub struct Blocks {
    tiers_in_use: AtomicUsize,
    rows: [Row; TIERS[TIERS.len() - 1]],
}

#[repr(C)]
struct Row {
    addresses: [AtomicUsize; WAYS],
    samples: [[AtomicUsize; 2]; WAYS],
}

impl Blocks {
    fn rows_for(&self, address: usize) -> impl Iterator<Item = &Row> {
        let hash = mix(0, address as u64) as usize;
        let tiers = TIERS.windows(2);
        tiers.filter_map(move |tier| self.rows.get(tier[0] + (hash & (tier[1] - tier[0] - 1))))
    }

    /// False if there is no room.
    pub fn insert(&self, address: usize, sample: Sample) -> bool {
        for (tier, row) in self.rows_for(address).enumerate() {
            for (slot, words) in row.addresses.iter().zip(&row.samples) {
                let claim = || slot.compare_exchange(0, RESERVED, Acquire, Relaxed);
                if slot.load(Relaxed) == 0 && claim().is_ok() {
                    sample.store(words);
                    self.tiers_in_use.fetch_max(tier + 1, Relaxed);
                    slot.store(address, Release);
                    adjust_filter(address, 1);
                    return true;
                }
            }
        }
        false
    }

    fn find(&self, address: usize) -> Option<(&AtomicUsize, Sample)> {
        let rows = self.rows_for(address).take(self.tiers_in_use.load(Relaxed));
        let mut entries = rows.flat_map(|row| row.addresses.iter().zip(&row.samples));
        let (slot, words) = entries.find(|(slot, _)| slot.load(Acquire) == address)?;
        (address > RESERVED).then(|| (slot, Sample::load(words)))
    }

    pub fn get(&self, address: usize) -> Option<Sample> {
        Some(self.find(address)?.1)
    }

    pub fn remove(&self, address: usize) -> Option<Sample> {
        let (slot, sample) = self.find(address)?;
        slot.store(0, Release);
        adjust_filter(address, -1);
        Some(sample)
    }

    pub fn for_each(&self, mut visit: impl FnMut(usize, Sample)) {
        let rows = TIERS.get(self.tiers_in_use.load(Relaxed)).copied();
        for row in self.rows.iter().take(rows.unwrap_or(0)) {
            for (slot, words) in row.addresses.iter().zip(&row.samples) {
                match slot.load(Acquire) {
                    0 | RESERVED => {}
                    address => visit(address, Sample::load(words)),
                }
            }
        }
    }
}
