//! How far apart samples lie, among the bytes allocated.
//!
//! No fixed interval serves: a true figure wants many samples in the peak, and a loop that frees
//! what it takes should pay for none. So samples are earned by growth. Each time the live bytes
//! climb by a *stride*, the interval is set to a part of that stride. It then widens for as long as
//! they do not climb again.

/// A stride is this part of the peak, until climbs keep failing to reach a new one.
const STRIDES_IN_PEAK: usize = 64;
/// With no climb, the interval doubles after this many samples.
const PATIENCE: u32 = 128;
/// An interval of half a stride tells little, so from there it widens by this much at a time.
const LEAP: usize = 4;
const WIDEST_INTERVAL: usize = 1 << 30;

/// The mean interval between samples, as it follows the live bytes.
#[derive(Clone, Copy)]
pub struct Pace<const SHORTEST_STRIDE: usize, const SAMPLES_IN_STRIDE: usize> {
    stride: usize,
    /// The lowest level since the last climb.
    foot: usize,
    /// The level at the last climb that went higher than any before.
    summit: usize,
    climbs_below_summit: usize,
    last_live: usize,
    interval: usize,
    samples_at_interval: u32,
}

impl<const SHORTEST_STRIDE: usize, const SAMPLES_IN_STRIDE: usize>
    Pace<SHORTEST_STRIDE, SAMPLES_IN_STRIDE>
{
    /// The pace while nothing is live.
    pub const START: Self = Self {
        stride: SHORTEST_STRIDE,
        foot: 0,
        summit: 0,
        climbs_below_summit: 0,
        last_live: 0,
        interval: SHORTEST_STRIDE / SAMPLES_IN_STRIDE,
        samples_at_interval: 0,
    };

    /// The mean bytes between two samples.
    pub fn interval(&self) -> usize {
        self.interval
    }

    /// How far the live bytes must rise to make a climb.
    pub fn stride(&self) -> usize {
        self.stride
    }

    /// The stride while the live bytes keep making new peaks.
    pub fn usual_stride(&self) -> usize {
        (self.summit / STRIDES_IN_PEAK).max(SHORTEST_STRIDE)
    }

    /// What [`Self::observe`] was last told.
    pub fn last_live(&self) -> usize {
        self.last_live
    }

    /// Notes the live bytes, and says whether they have climbed.
    pub fn observe(&mut self, live: usize) -> bool {
        // A block that is gone by the next look is no climb.
        let level = live.min(core::mem::replace(&mut self.last_live, live));
        self.foot = self.foot.min(level);
        if level.saturating_sub(self.summit) >= self.usual_stride() {
            self.summit = level;
            self.climbs_below_summit = 0;
            self.stride = self.usual_stride();
        } else if level - self.foot >= self.stride {
            // Work that builds and drops the same thing ends with a stride that it cannot climb.
            self.climbs_below_summit += 1;
            if self.climbs_below_summit.is_multiple_of(STRIDES_IN_PEAK) {
                self.stride = self.stride.saturating_mul(2);
            }
        } else {
            return false;
        }
        self.foot = level;
        self.interval = (self.stride / SAMPLES_IN_STRIDE).min(WIDEST_INTERVAL);
        self.samples_at_interval = 0;
        true
    }

    /// Counts the cost of this many samples.
    pub fn sampled(&mut self, samples: u32) {
        self.samples_at_interval += samples;
        if self.samples_at_interval >= PATIENCE {
            let is_close = self.interval < self.stride / 2;
            let factor = if is_close { 2 } else { LEAP };
            self.samples_at_interval = 0;
            self.interval = self.interval.saturating_mul(factor).min(WIDEST_INTERVAL);
        }
    }
}
