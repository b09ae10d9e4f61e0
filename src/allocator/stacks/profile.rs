//! What each stack holds, estimated from a sample of the live blocks.

use allocator_api2::boxed::Box;

use super::Stack;
use super::modules::KnownModules;
use super::picture::{Holding, Picture, SharedPicture};
use super::selector::{self, Gap, Selector};
use super::table::{SiteId, Table};
use super::timeline::Clock;
use crate::os::pages::{self, Pages};

const SEED: u64 = 0;
/// The picture is taken again when the live bytes pass it by this part.
const PICTURE_STEP: usize = 128;
const SMALLEST_STEP: usize = 1 << 10;
/// A sample is young until this many more have been taken.
const YOUTH: usize = 4;
/// No sample stands for more than this part of the peak, so that one unlucky block blames no line.
const HEAVIEST_SAMPLE: usize = 16;
/// Estimates are scaled to add up to the live bytes, unless that takes more than this. Then it is
/// not chance but memory that is never sampled, such as a backtrace's, and is blamed on no line.
const MOST_SCALE: f64 = 1.1;
/// Stacks below this part of the peak are left out of the picture.
const FAINTEST: usize = 8192;

/// What the record of a sampled block keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    site: SiteId,
    serial: u32,
    interval: u32,
}

impl Sample {
    fn unseen_bytes(self, bytes: usize) -> usize {
        selector::unseen_bytes(bytes, self.interval as usize)
    }
}

#[derive(Default)]
struct Tally {
    /// In sampled blocks.
    seen: usize,
    /// In the blocks that those stand for.
    unseen: usize,
}

/// The samples of one scope, and the picture of its peak.
pub struct Profile(Box<State, Pages>);

struct State {
    sites: Table<Tally>,
    selector: Selector,
    /// The young samples, with their sizes. They stand only for themselves: pictures are taken just
    /// as blocks are sampled, and would otherwise blame the short-lived block that is in hand.
    young: [Option<(Sample, usize)>; YOUTH],
    next_serial: u32,
    live: usize,
    pictured: usize,
    clock: Clock,
    modules: KnownModules,
    canvas: Canvas,
}

enum Canvas {
    Mirror(&'static SharedPicture),
    Own(Box<SharedPicture, Pages>),
}

impl Canvas {
    fn get(&self) -> &SharedPicture {
        match self {
            Self::Mirror(picture) => picture,
            Self::Own(picture) => picture,
        }
    }
}

impl Profile {
    /// Keeps its picture in `mirror`, if there is one. `None` if the system has no memory.
    pub fn new(mirror: Option<&'static SharedPicture>) -> Option<Self> {
        Self::seeded(mirror, SEED)
    }

    pub(super) fn seeded(mirror: Option<&'static SharedPicture>, seed: u64) -> Option<Self> {
        let canvas = match mirror {
            Some(picture) => Canvas::Mirror(picture),
            None => Canvas::Own(pages::zeroed_box()?),
        };
        canvas.get().clear();
        let state = State {
            sites: Table::new(),
            selector: Selector::new(seed),
            young: [None; YOUTH],
            next_serial: 0,
            live: 0,
            pictured: 0,
            clock: Clock::start(),
            modules: KnownModules::default(),
            canvas,
        };
        Box::try_new_in(state, Pages).ok().map(Self)
    }

    /// Gaps have no memory, so one may replace another at any time.
    pub fn next_gap(&mut self) -> Gap {
        let next_peak = self.0.next_picture_at();
        self.0.selector.next_gap(next_peak)
    }

    /// Counts a block that `gap` took. `None` if there is no room for its stack.
    pub fn add(&mut self, stack: &Stack, bytes: usize, gap: Gap) -> Option<Sample> {
        let state = &mut *self.0;
        state.selector.sampled(bytes);
        let heaviest = (state.pictured / HEAVIEST_SAMPLE).max(SMALLEST_STEP);
        let sample = Sample {
            site: state.sites.intern(stack)?,
            serial: state.next_serial,
            interval: u32::try_from(gap.interval_for(bytes).min(heaviest)).unwrap_or(u32::MAX),
        };
        state.next_serial = state.next_serial.wrapping_add(1);
        state.sites.value(sample.site).seen += bytes;
        if let Some((elder, bytes)) = state.young_slot(sample).replace((sample, bytes)) {
            state.count_as_lasting(elder, bytes);
        }
        Some(sample)
    }

    /// Follows a sampled block to its new size. With a `stack`, that is blamed from now on.
    pub fn resize(
        &mut self,
        sample: Sample,
        old_bytes: usize,
        new_bytes: usize,
        stack: Option<&Stack>,
    ) -> Sample {
        let state = &mut *self.0;
        let was_young = state.subtract(sample, old_bytes);
        let mut resized = sample;
        if let Some(site) = stack.and_then(|stack| state.sites.intern(stack)) {
            state.selector.sampled(new_bytes);
            state.sites.release(sample.site);
            resized.site = site;
        }
        state.sites.value(resized.site).seen += new_bytes;
        if was_young {
            *state.young_slot(resized) = Some((resized, new_bytes));
        } else {
            state.count_as_lasting(resized, new_bytes);
        }
        resized
    }

    pub fn remove(&mut self, sample: Sample, bytes: usize) {
        self.0.subtract(sample, bytes);
        self.0.sites.release(sample.site);
    }

    /// Notes the scope's heap bytes, and takes the picture if they make a new peak.
    pub fn observe(&mut self, live: usize) {
        let state = &mut *self.0;
        state.live = live;
        state.selector.observe(live);
        state.clock.plot(state.canvas.get().timeline(), live);
        if live >= state.next_picture_at() {
            state.take_picture();
        }
    }

    /// Brings the picture up to date, since the process may be about to end.
    #[cold]
    pub fn refused(&mut self, stack: &Stack, bytes: usize, live: usize) {
        self.observe(live);
        let state = &mut *self.0;
        if live > state.pictured {
            state.take_picture();
        }
        let canvas = state.canvas.get();
        state.modules.cover(canvas.modules(), stack.addresses());
        canvas.set_refused(Holding {
            bytes,
            addresses: stack.addresses(),
        });
    }

    #[cfg_attr(not(any(feature = "macros", test)), expect(dead_code))]
    pub fn picture(&self) -> Option<Picture> {
        self.0.canvas.get().read()
    }
}

impl State {
    fn next_picture_at(&self) -> usize {
        let step = (self.pictured / PICTURE_STEP).max(SMALLEST_STEP);
        self.pictured.saturating_add(step)
    }

    /// Where `sample` lies while it is young.
    fn young_slot(&mut self, sample: Sample) -> &mut Option<(Sample, usize)> {
        &mut self.young[sample.serial as usize % YOUTH]
    }

    fn count_as_lasting(&mut self, sample: Sample, bytes: usize) {
        self.sites.value(sample.site).unseen += sample.unseen_bytes(bytes);
        self.selector.lasted(bytes);
    }

    /// Takes a sample's bytes from its site, and says whether it was young.
    fn subtract(&mut self, sample: Sample, bytes: usize) -> bool {
        let young = self
            .young_slot(sample)
            .take_if(|(young, _)| *young == sample);
        let tally = self.sites.value(sample.site);
        tally.seen = tally.seen.saturating_sub(bytes);
        if young.is_none() {
            tally.unseen = tally.unseen.saturating_sub(sample.unseen_bytes(bytes));
        }
        self.selector.freed(bytes, young.is_some());
        young.is_some()
    }

    #[cold]
    fn take_picture(&mut self) {
        self.pictured = self.live;
        self.selector.made_a_peak();
        let (seen, unseen) = self.sites.iter().fold((0, 0), |sum, (_, tally)| {
            (sum.0 + tally.seen, sum.1 + tally.unseen)
        });
        let scale = self.live.saturating_sub(seen) as f64 / unseen.max(1) as f64;
        let scale = if scale > MOST_SCALE { 1.0 } else { scale };
        let holdings = self
            .sites
            .iter()
            .map(|(stack, tally)| Holding {
                bytes: tally.seen + (tally.unseen as f64 * scale) as usize,
                addresses: stack.addresses(),
            })
            .filter(|holding| holding.bytes > self.live / FAINTEST);
        let canvas = self.canvas.get();
        for holding in holdings.clone() {
            self.modules.cover(canvas.modules(), holding.addresses);
        }
        canvas.set_peak(self.live, holdings);
    }
}
