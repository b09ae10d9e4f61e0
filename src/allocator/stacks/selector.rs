//! Which blocks to sample.
//!
//! Sampling points fall at random among the bytes allocated, so a block is sampled with a chance
//! that depends only on its size and the mean interval, which the [`Pace`] sets. Large blocks get a
//! better chance than that, and sizes that always die young a worse one.

/// While the heap grows, samples lie a thousandth of the peak apart, and at least 1 KiB.
type Pace = hostalloc_stacks::pace::Pace<{ 16 << 10 }, 16>;

/// A thinned sample counts as this many, since each point that was passed over cost time too.
const THINNED_COST: u32 = 4;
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

pub struct Selector {
    /// Seeded, so that a run repeats.
    random: fastrand::Rng,
    pace: Pace,
    fates: [Fates; Classes::COUNT],
    thinned: Classes,
    within_allowance: Classes,
    large_samples_since_peak: u16,
}

impl Selector {
    pub fn new(seed: u64) -> Self {
        Self {
            random: fastrand::Rng::with_seed(seed),
            pace: Pace::START,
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
        let room = next_peak.saturating_sub(if is_looping { 0 } else { self.pace.last_live() });
        let smallest_certain = self.pace.usual_stride().max(SMALLEST_CERTAIN);
        let intervals = (-(1.0 - self.random.f32()).ln()).min(LONGEST_GAP as f32);
        Gap {
            bytes: ((intervals * self.pace.interval() as f32) as usize).min(Gap::NEVER.bytes),
            growth: self.pace.stride().min(Gap::NEVER.growth),
            certain: self.within_allowance.without_those_below(smallest_certain),
            certain_from: room.clamp(SMALLEST_CERTAIN, ALWAYS_CERTAIN),
            interval: self.pace.interval(),
            thinned: self.thinned,
            takes_thinned: self.random.usize(..THINNING) == 0,
        }
    }

    pub fn observe(&mut self, live: usize) {
        if self.pace.observe(live) {
            self.fates
                .iter_mut()
                .for_each(|class| class.young_deaths = 0);
            self.thinned = Classes::NONE;
        }
    }

    pub fn made_a_peak(&mut self) {
        self.large_samples_since_peak = 0;
    }

    pub fn sampled(&mut self, bytes: usize) {
        let is_large = u16::from(bytes >= SMALLEST_CERTAIN);
        self.large_samples_since_peak = self.large_samples_since_peak.saturating_add(is_large);
        // A wider interval would not yet spare a larger block its visits.
        let is_thinned = self.thinned.has(bytes) && bytes < self.pace.interval();
        self.pace.sampled(if is_thinned { THINNED_COST } else { 1 });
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
