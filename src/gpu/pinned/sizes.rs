//! What a request takes, and from what kind of slab.
//!
//! Above 64 KiB no rule here wastes more than a seventh of a request, with any size of page.

use crate::gpu::device::IO_ALIGNMENT;
use crate::gpu::device::mapping::huge_page_size;

/// A cache line, and the alignment that ACL's asynchronous copies need.
const SMALLEST_GRAIN: usize = 64;
/// A registration costs about as much as touching this, so smaller buffers share one.
const ALWAYS_SHARED: usize = 64 << 10;
/// A buffer of more pages than this loses little to rounding, and has a slab to itself.
const MOST_PAGES_SHARED: usize = 8;
const SMALLEST_SHARED_SLAB: usize = 2 << 20;
/// A shared slab holds at least this many, so that what is left at its end matters little.
const FEWEST_SHARERS: usize = 16;
/// A slab is rounded up to whole huge pages if that adds at most this share.
const HUGE_ROUNDING_SHARE: usize = 16;
/// An idle slab serves a request that it exceeds by at most this share.
const REUSE_SHARE: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Sharing {
    /// Slots are cut to size. Each is a multiple of `grain`, and so is aligned to it.
    Shared { grain: usize },
    /// One slot is the whole slab. Cutting it would let a small buffer hold a large slab.
    Whole,
}

/// How to serve one request.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sizing {
    pub(super) bytes: usize,
    pub(super) sharing: Sharing,
    /// The shortest free range that will do.
    pub(super) least: usize,
    /// The longest.
    pub(super) most: usize,
    page: usize,
}

impl Sizing {
    /// `bytes` is from 1 to `isize::MAX`, and `page` is the size of the system's pages.
    #[inline]
    pub(super) fn new(bytes: usize, page: usize) -> Self {
        let (sharing, least, most) = if bytes <= largest_shared(page) {
            let grain = bytes.next_power_of_two();
            let grain = grain.clamp(SMALLEST_GRAIN, IO_ALIGNMENT);
            let least = bytes.next_multiple_of(grain);
            (Sharing::Shared { grain }, least, usize::MAX)
        } else {
            (Sharing::Whole, bytes, bytes + bytes / REUSE_SHARE)
        };
        Self {
            bytes,
            sharing,
            least,
            most,
            page,
        }
    }

    /// How much of a free range of `room` bytes the slot takes.
    #[inline]
    pub(super) fn slot_bytes(self, room: usize) -> usize {
        match self.sharing {
            Sharing::Shared { .. } => self.least,
            Sharing::Whole => room,
        }
    }

    /// The size of the slab to pin, if the pool has no room.
    pub(super) fn slab_bytes(self) -> usize {
        let Self { bytes, page, .. } = self;
        if self.sharing != Sharing::Whole {
            return SMALLEST_SHARED_SLAB.max(FEWEST_SHARERS * largest_shared(page));
        }
        // Small pages at the end take longer to fault in than one more huge page does.
        let in_huge_pages = bytes.next_multiple_of(huge_page_size(page));
        if in_huge_pages - bytes <= bytes / HUGE_ROUNDING_SHARE {
            return in_huge_pages;
        }
        bytes.next_multiple_of(page)
    }
}

#[inline]
fn largest_shared(page: usize) -> usize {
    ALWAYS_SHARED.max(MOST_PAGES_SHARED * page)
}
