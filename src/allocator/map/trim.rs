//! Decides when to look for empty leaves.
//!
//! A trim stops every thread and scans the map, so it runs only when the live blocks have halved
//! or the map has doubled. Its cost is then a small share of the work that led to it.

/// A map this small is left alone, and growth by less is ignored.
const NEGLIGIBLE_BYTES: usize = 1 << 20;

pub struct TrimSchedule {
    bytes_after_trim: usize,
    trim_below_blocks: usize,
}

impl TrimSchedule {
    pub const fn after_trim(map_bytes: usize, live_blocks: usize) -> Self {
        Self {
            bytes_after_trim: map_bytes,
            trim_below_blocks: live_blocks / 2,
        }
    }

    pub fn is_due(&mut self, map_bytes: usize, live_blocks: usize) -> bool {
        // Blocks that come and go without growing the map leave nothing new to trim.
        if map_bytes > self.bytes_after_trim + NEGLIGIBLE_BYTES {
            self.trim_below_blocks = self.trim_below_blocks.max(live_blocks / 2);
        }
        let has_doubled = map_bytes > 2 * self.bytes_after_trim + 4 * NEGLIGIBLE_BYTES;
        map_bytes > NEGLIGIBLE_BYTES && (live_blocks < self.trim_below_blocks || has_doubled)
    }
}
