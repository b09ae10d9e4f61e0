//! Decides when to look for empty map pages.
//!
//! A trim freezes the ledger and scans the map, so it runs only when the live blocks have halved
//! or the map has doubled. Its cost is then a small share of the work that led to it.

use std::sync::atomic::Ordering::Relaxed;

use crate::ledger::access;
use crate::ledger::totals;
use crate::os::lock::Lock;

/// A map this small is left alone, and growth by less is ignored.
const NEGLIGIBLE_BYTES: usize = 1 << 20;
/// A lane reviews the map after this many frees: more often as fewer blocks are left.
const REVIEW_INTERVAL: std::ops::RangeInclusive<usize> = 256..=4096;

static SCHEDULE: Lock<Schedule> = Lock::new(Schedule {
    bytes_after_trim: 0,
    trim_below_blocks: 0,
});

struct Schedule {
    bytes_after_trim: usize,
    trim_below_blocks: usize,
}

impl Schedule {
    fn is_due(&mut self, map_bytes: usize, live_blocks: usize) -> bool {
        // Blocks that come and go without growing the map leave nothing new to trim.
        if map_bytes > self.bytes_after_trim + NEGLIGIBLE_BYTES {
            self.trim_below_blocks = self.trim_below_blocks.max(live_blocks / 2);
        }
        let has_doubled = map_bytes > 2 * self.bytes_after_trim + 4 * NEGLIGIBLE_BYTES;
        map_bytes > NEGLIGIBLE_BYTES && (live_blocks < self.trim_below_blocks || has_doubled)
    }
}

/// Trims the map if that is due, and sets this lane's next review.
#[cold]
pub fn review() {
    let hold = access::hold();
    let map_bytes = super::bytes(&hold);
    let mut interval = *REVIEW_INTERVAL.end();
    let mut is_due = false;
    if map_bytes > NEGLIGIBLE_BYTES {
        let live_blocks = totals::live_blocks();
        interval = (live_blocks / 16).clamp(*REVIEW_INTERVAL.start(), interval);
        is_due = SCHEDULE.with(|schedule| schedule.is_due(map_bytes, live_blocks));
    }
    let lane = hold.lane();
    lane.next_review
        .store(lane.frees.load(Relaxed) + interval as u64, Relaxed);
    drop(hold);

    if is_due {
        trim_unless_just_done();
    }
}

fn trim_unless_just_done() {
    let frozen = access::freeze();
    let live_blocks = totals::live_blocks();
    SCHEDULE.with(|schedule| {
        if schedule.is_due(super::bytes(&frozen), live_blocks) {
            super::trim(&frozen);
            *schedule = Schedule {
                bytes_after_trim: super::bytes(&frozen),
                trim_below_blocks: live_blocks / 2,
            };
        }
    });
}
