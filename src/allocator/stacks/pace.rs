//! Which blocks to sample.
//!
//! Sampling points fall at random among the bytes allocated, so a block is sampled with a chance
//! that depends only on its size and the mean interval. No fixed interval serves: a true figure
//! wants a thousand samples in the peak, and a loop that frees what it takes should pay for none.
//! So samples are earned by growth. Each time the live bytes climb by a *stride*, the interval is
//! set to a part of that stride. It then widens for as long as they do not climb again.

/// A stride is this part of the peak, until climbs keep failing to reach a new one.
const STRIDES_IN_PEAK: usize = 64;
const SHORTEST_STRIDE: usize = 16 << 10;
const SAMPLES_IN_STRIDE: usize = 16;
/// With no climb, the interval doubles after this many samples.
const PATIENCE: u32 = 128;
/// A thinned sample counts as this many, since each point that was passed over cost time too.
const THINNED_COST: u32 = 4;
/// An interval of half a stride tells little, so from there it widens by this much at a time.
const LEAP: usize = 4;
const WIDEST_INTERVAL: usize = 1 << 30;
/// No gap is longer than this many intervals, so a block of that size is sure to be sampled.
const LONGEST_GAP: usize = 8;

/// A size class is *thinned* while it has no lasting sample and this many have died young since the
/// last climb. Only one in [`THINNING`] of its sampling points is then taken.
const YOUNG_DEATHS: u16 = 16;
const THINNING: usize = 32;

/// One large block can be a fifth of the peak, so those are not left to chance. All that are as
/// large as a stride are sampled, until their class has used up its allowance of frees. After that,
/// those that look like making a new peak still are.
const SMALLEST_CERTAIN: usize = 128 << 10;
const CERTAIN_ALLOWANCE: u16 = 256;
/// Every block is sampled from this size, at which the system's own work costs more than a sample.
const ALWAYS_CERTAIN: usize = 32 << 20;

/// A set of size classes, each a power of two wide.
#[derive(Clone, Copy)]
struct Classes(u32);

impl Classes {
    const NONE: Self = Self(0);
    const ALL: Self = Self(u32::MAX);
    const COUNT: usize = ALWAYS_CERTAIN.ilog2() as usize + 1;

    fn index(bytes: usize) -> usize {
        bytes.clamp(1, ALWAYS_CERTAIN).ilog2() as usize
    }

    fn has(self, bytes: usize) -> bool {
        self.0 & (1 << Self::index(bytes)) != 0
    }

    fn without_those_below(self, bytes: usize) -> Self {
        Self(self.0 & (u32::MAX << Self::index(bytes)))
    }

    fn set(&mut self, bytes: usize, member: bool) {
        let index = Self::index(bytes);
        self.0 = self.0 & !(1 << index) | u32::from(member) << index;
    }
}

/// The distance to a thread's next sampling point, and the terms on which it was drawn.
#[derive(Clone, Copy)]
pub struct Gap {
    bytes: usize,
    growth: usize,
    certain: Classes,
    certain_from: usize,
    interval: usize,
    thinned: Classes,
    takes_thinned: bool,
}

impl Gap {
    pub const NEVER: Self = Self {
        bytes: isize::MAX as usize / 2,
        growth: isize::MAX as usize / 2,
        certain: Classes::NONE,
        certain_from: usize::MAX,
        interval: 0,
        thinned: Classes::NONE,
        takes_thinned: false,
    };

    /// How many bytes to allocate before the gap expires.
    pub fn bytes(self) -> usize {
        self.bytes
    }

    /// How far the thread's live bytes may rise before the profile must see them again.
    pub fn growth(self) -> usize {
        self.growth
    }

    /// Whether to sample a block of `bytes`. `expired` says that the gap ends inside it.
    pub fn takes(self, bytes: usize, expired: bool) -> bool {
        self.is_certain(bytes)
            || expired && self.interval > 0 && (self.takes_thinned || !self.thinned.has(bytes))
    }

    fn is_certain(self, bytes: usize) -> bool {
        bytes >= self.certain_from || self.certain.has(bytes)
    }

    /// The mean distance between samples, among blocks of this size. Zero if all are taken.
    pub(super) fn interval_for(self, bytes: usize) -> usize {
        if self.is_certain(bytes) {
            0
        } else if self.thinned.has(bytes) {
            self.interval.saturating_mul(THINNING)
        } else {
            self.interval
        }
    }
}

/// The bytes of unsampled blocks that a sampled block of `bytes` stands for.
pub fn unseen_bytes(bytes: usize, interval: usize) -> usize {
    if bytes == 0 || bytes / LONGEST_GAP >= interval {
        return 0;
    }
    // With a chance `p` of `1 - exp(-bytes / interval)`, this is `bytes / p - bytes`.
    (bytes as f64 / (bytes as f64 / interval as f64).exp_m1()) as usize
}

/// What has become of the samples in one size class.
#[derive(Clone, Copy, Default)]
struct Fates {
    lasting: usize,
    young_deaths: u16,
    frees: u16,
}

pub struct Pace {
    /// Seeded, so that a run repeats.
    random: fastrand::Rng,
    stride: usize,
    /// The lowest level since the last climb.
    foot: usize,
    /// The level at the last climb that went higher than any before.
    summit: usize,
    climbs_below_summit: usize,
    last_live: usize,
    interval: usize,
    samples_at_interval: u32,
    fates: [Fates; Classes::COUNT],
    thinned: Classes,
    within_allowance: Classes,
    large_samples_since_peak: u16,
}

impl Pace {
    pub fn new(seed: u64) -> Self {
        Self {
            random: fastrand::Rng::with_seed(seed),
            stride: SHORTEST_STRIDE,
            foot: 0,
            summit: 0,
            climbs_below_summit: 0,
            last_live: 0,
            interval: SHORTEST_STRIDE / SAMPLES_IN_STRIDE,
            samples_at_interval: 0,
            fates: [Fates::default(); Classes::COUNT],
            thinned: Classes::NONE,
            within_allowance: Classes::ALL,
            large_samples_since_peak: 0,
        }
    }

    /// `next_peak` is the level that would make a new peak.
    pub fn next_gap(&mut self, next_peak: usize) -> Gap {
        // Frees go unseen, so a loop can look like making a new peak in every round.
        let is_looping = self.large_samples_since_peak >= CERTAIN_ALLOWANCE;
        let room = next_peak.saturating_sub(if is_looping { 0 } else { self.last_live });
        let smallest_certain = self.usual_stride().max(SMALLEST_CERTAIN);
        let intervals = (-(1.0 - self.random.f32()).ln()).min(LONGEST_GAP as f32);
        Gap {
            bytes: ((intervals * self.interval as f32) as usize).min(Gap::NEVER.bytes),
            growth: self.stride.min(Gap::NEVER.growth),
            certain: self.within_allowance.without_those_below(smallest_certain),
            certain_from: room.clamp(SMALLEST_CERTAIN, ALWAYS_CERTAIN),
            interval: self.interval,
            thinned: self.thinned,
            takes_thinned: self.random.usize(..THINNING) == 0,
        }
    }

    pub fn observe(&mut self, live: usize) {
        // A block that is gone by the next look is no climb.
        let level = live.min(std::mem::replace(&mut self.last_live, live));
        self.foot = self.foot.min(level);
        if level.saturating_sub(self.summit) >= self.usual_stride() {
            self.summit = level;
            self.climbs_below_summit = 0;
            self.stride = self.usual_stride();
            self.climbed_to(level);
        } else if level - self.foot >= self.stride {
            // Work that builds and drops the same thing ends with a stride that it cannot climb.
            self.climbs_below_summit += 1;
            if self.climbs_below_summit.is_multiple_of(STRIDES_IN_PEAK) {
                self.stride = self.stride.saturating_mul(2);
            }
            self.climbed_to(level);
        }
    }

    fn usual_stride(&self) -> usize {
        (self.summit / STRIDES_IN_PEAK).max(SHORTEST_STRIDE)
    }

    fn climbed_to(&mut self, level: usize) {
        self.foot = level;
        self.interval = (self.stride / SAMPLES_IN_STRIDE).min(WIDEST_INTERVAL);
        self.samples_at_interval = 0;
        self.fates
            .iter_mut()
            .for_each(|class| class.young_deaths = 0);
        self.thinned = Classes::NONE;
    }

    pub fn made_a_peak(&mut self) {
        self.large_samples_since_peak = 0;
    }

    pub fn sampled(&mut self, bytes: usize) {
        let is_large = u16::from(bytes >= SMALLEST_CERTAIN);
        self.large_samples_since_peak = self.large_samples_since_peak.saturating_add(is_large);
        // A wider interval would not yet spare a larger block its visits.
        let is_thinned = self.thinned.has(bytes) && bytes < self.interval;
        self.samples_at_interval += if is_thinned { THINNED_COST } else { 1 };
        if self.samples_at_interval >= PATIENCE {
            let factor = if self.interval < self.stride / 2 {
                2
            } else {
                LEAP
            };
            self.samples_at_interval = 0;
            self.interval = self.interval.saturating_mul(factor).min(WIDEST_INTERVAL);
        }
    }

    /// A sample has outlived its youth.
    pub fn lasted(&mut self, bytes: usize) {
        self.fates[Classes::index(bytes)].lasting += 1;
        self.thinned.set(bytes, false);
    }

    pub fn freed(&mut self, bytes: usize, was_young: bool) {
        let class = &mut self.fates[Classes::index(bytes)];
        if was_young {
            class.young_deaths = class.young_deaths.saturating_add(1);
        } else {
            class.lasting = class.lasting.saturating_sub(1);
        }
        class.frees = class.frees.saturating_add(1);
        let is_thinned = class.lasting == 0 && class.young_deaths >= YOUNG_DEATHS;
        self.thinned.set(bytes, is_thinned);
        self.within_allowance
            .set(bytes, class.frees < CERTAIN_ALLOWANCE);
    }
}
