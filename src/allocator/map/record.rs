//! What is known about one block.

use std::alloc::Layout;
use std::ops::Range;

use crate::allocator::stacks::{Sample, SiteId};

/// ARM ignores an address's top byte, and memory tagging puts a tag there.
const TAG_BITS: u64 = 0xff << 56;

/// Names the account that a block is charged to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AccountId(pub u32);

impl AccountId {
    /// The whole process. Every other account descends from it.
    pub const ROOT: Self = Self(0);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    /// Without its tag.
    pub address: usize,
    pub size: usize,
    /// A power of two.
    pub align: usize,
    pub account: AccountId,
    /// Where it was allocated, if its account traces every block.
    pub site: Option<SiteId>,
    pub sample: Option<Sample>,
}

impl Record {
    #[inline(always)]
    pub fn new(address: usize, layout: Layout, account: AccountId) -> Self {
        Self {
            address: untagged(address),
            size: layout.size(),
            align: layout.align(),
            account,
            site: None,
            sample: None,
        }
    }

    pub fn has_layout(&self, layout: Layout) -> bool {
        (self.size, self.align) == (layout.size(), layout.align())
    }

    /// The addresses that it covers. Even an empty block has its first.
    pub fn span(&self) -> Range<usize> {
        self.address..self.address.saturating_add(self.size.max(1))
    }
}

#[inline(always)]
pub fn untagged(address: usize) -> usize {
    (address as u64 & !TAG_BITS) as usize
}
