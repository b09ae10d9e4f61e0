//! The stacks that held memory at the peak, in a form that outlives the process.

use std::ops::Range;
use std::path::Path;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicUsize, fence};

use bytemuck::Zeroable;

use super::modules::{Module, SharedModules};
use super::timeline::{SharedTimeline, Timeline};
use crate::os::pages::{PageVec, Pages};
use crate::os::stack::DEEPEST;

/// A holding is stored as its bytes, its depth, and its addresses.
const HEADER_WORDS: usize = 2;
const PEAK_WORDS: usize = 1 << 17;
const REFUSAL_WORDS: usize = HEADER_WORDS + DEEPEST;

/// What one call stack held.
#[derive(Clone, Copy)]
pub struct Holding<'a> {
    pub bytes: usize,
    /// Return addresses, innermost first.
    pub addresses: &'a [usize],
}

/// Where a profile keeps its picture. It may lie in shared memory, and be read at any time, even
/// after the writer was killed halfway. Only the pages in use are touched.
#[derive(Zeroable)]
#[repr(C)]
pub struct SharedPicture {
    /// The writer's [`anchor`].
    anchor: AtomicUsize,
    timeline: SharedTimeline,
    refused: Sheets<REFUSAL_WORDS>,
    modules: SharedModules,
    peak: Sheets<PEAK_WORDS>,
}

/// One sheet is whole while the other is written.
#[derive(Zeroable)]
#[repr(C)]
struct Sheets<const WORDS: usize> {
    edition: AtomicUsize,
    sheets: [Sheet<WORDS>; 2],
}

#[derive(Zeroable)]
#[repr(C)]
struct Sheet<const WORDS: usize> {
    total_bytes: AtomicUsize,
    len: AtomicUsize,
    words: [AtomicUsize; WORDS],
}

impl<const WORDS: usize> Sheets<WORDS> {
    /// If the stacks do not all fit, each loses its outer frames.
    fn write<'a>(&self, total_bytes: usize, holdings: impl Iterator<Item = Holding<'a>> + Clone) {
        let deepest = (WORDS / holdings.clone().count().max(1)).saturating_sub(HEADER_WORDS);
        let edition = self.edition.load(Relaxed).wrapping_add(1);
        let sheet = &self.sheets[edition % 2];
        // A reader that sees any of these stores also sees that its edition has passed.
        fence(Release);
        let mut len = 0;
        let mut append = |words: &[usize]| {
            for (slot, &word) in sheet.words[len..].iter().zip(words) {
                slot.store(word, Relaxed);
            }
            len = WORDS.min(len + words.len());
        };
        for holding in holdings {
            let depth = holding.addresses.len().min(deepest);
            append(&[holding.bytes, depth]);
            append(&holding.addresses[..depth]);
        }
        sheet.len.store(len, Relaxed);
        sheet.total_bytes.store(total_bytes, Relaxed);
        self.edition.store(edition, Release);
    }

    fn read(&self) -> Option<(usize, PageVec<usize>)> {
        const ATTEMPTS: usize = 100;

        let mut words = PageVec::new_in(Pages);
        for _ in 0..ATTEMPTS {
            let edition = self.edition.load(Acquire);
            if edition == 0 {
                return Some((0, PageVec::new_in(Pages)));
            }
            let sheet = &self.sheets[edition % 2];
            let used = sheet.words.get(..sheet.len.load(Relaxed))?;
            words.clear();
            words.try_reserve(used.len()).ok()?;
            words.extend(used.iter().map(|word| word.load(Relaxed)));
            let total_bytes = sheet.total_bytes.load(Relaxed);
            fence(Acquire);
            if self.edition.load(Relaxed) == edition {
                return Some((total_bytes, words));
            }
        }
        None
    }
}

impl SharedPicture {
    /// A copy of the picture. `None` if nothing has been sampled or refused.
    pub fn read(&self) -> Option<Picture> {
        let (peak_bytes, peak) = self.peak.read()?;
        let (_, refused) = self.refused.read()?;
        if peak_bytes == 0 && refused.is_empty() {
            return None;
        }
        Some(Picture {
            peak_bytes,
            peak,
            refused,
            anchor: self.anchor.load(Relaxed),
            modules: self.modules.read()?,
            timeline: self.timeline.read(),
        })
    }

    /// Makes it this process's, and empty.
    pub(super) fn clear(&self) {
        self.peak.edition.store(0, Relaxed);
        self.refused.edition.store(0, Relaxed);
        self.modules.clear();
        self.timeline.clear();
        self.anchor.store(anchor(), Relaxed);
    }

    pub(super) fn set_peak<'a>(
        &self,
        bytes: usize,
        holdings: impl Iterator<Item = Holding<'a>> + Clone,
    ) {
        self.peak.write(bytes, holdings);
    }

    pub(super) fn set_refused(&self, request: Holding<'_>) {
        self.refused.write(request.bytes, std::iter::once(request));
    }

    pub(super) fn timeline(&self) -> &SharedTimeline {
        &self.timeline
    }

    pub(super) fn modules(&self) -> &SharedModules {
        &self.modules
    }
}

/// An address in this library's code. It shows how far apart two processes have loaded it.
#[inline(never)]
fn anchor() -> usize {
    (anchor as fn() -> usize as *const ()).addr()
}

/// What held a scope's memory at its peak, as addresses in the process that it ran in.
pub struct Picture {
    peak_bytes: usize,
    peak: PageVec<usize>,
    refused: PageVec<usize>,
    anchor: usize,
    modules: PageVec<Module>,
    timeline: Timeline,
}

impl Picture {
    /// The heap bytes in use when it was taken, which is within a few percent of the peak.
    pub fn peak_bytes(&self) -> usize {
        self.peak_bytes
    }

    /// The milliseconds that each point covers, and the most heap bytes seen in each.
    pub fn timeline(&self) -> (u64, impl Iterator<Item = usize>) {
        self.timeline.points()
    }

    pub(crate) fn holdings(&self) -> impl Iterator<Item = Holding<'_>> {
        decode(&self.peak)
    }

    /// The last request that was refused.
    pub(crate) fn refused(&self) -> Option<Holding<'_>> {
        decode(&self.refused).next()
    }

    /// The file that the code at `address` came from, and how far into that file it lies.
    pub fn locate(&self, address: usize) -> Option<(&Path, u64)> {
        let module = self.module_at(address)?;
        Some((module.path()?, module.offset_of(address)))
    }

    /// Where the code at `address` lies in this process, given that it runs the same executable.
    pub(crate) fn relocate(&self, address: usize) -> Option<usize> {
        // Each shared library moves by a distance of its own.
        let range = |module: &Module| -> Range<usize> { module.addresses.clone() };
        let moved_with_us = self.module_at(self.anchor).map(range);
        (self.anchor == anchor() || moved_with_us.is_none_or(|code| code.contains(&address)))
            .then(|| address.wrapping_sub(self.anchor).wrapping_add(anchor()))
    }

    fn module_at(&self, address: usize) -> Option<&Module> {
        let mut modules = self.modules.iter();
        modules.rfind(|module| module.addresses.contains(&address))
    }
}

/// Stops at anything malformed: a test may have written over its shared memory.
pub(super) fn decode(mut words: &[usize]) -> impl Iterator<Item = Holding<'_>> {
    std::iter::from_fn(move || {
        let (&[bytes, depth], rest) = words.split_first_chunk::<HEADER_WORDS>()?;
        let addresses;
        (addresses, words) = rest.split_at_checked(depth)?;
        Some(Holding { bytes, addresses })
    })
}
