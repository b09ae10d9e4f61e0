//! The distinct stacks of live blocks. Each is kept once, and goes with its last block.

use std::num::NonZeroU16;

use hashbrown::HashTable;

use super::Stack;
use crate::os::pages::{PageVec, Pages};

/// About 16 MiB of them.
const MOST_STACKS: usize = 1 << 14;

/// Names a stack for as long as a block holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SiteId(NonZeroU16);

impl SiteId {
    fn at(index: usize) -> Self {
        Self(NonZeroU16::MIN.saturating_add(index as u16))
    }

    fn index(self) -> usize {
        usize::from(self.0.get() - 1)
    }
}

/// The stacks of traced blocks.
pub type Traces = Table<()>;

/// Stacks, with a `T` for each.
pub struct Table<T> {
    entries: PageVec<Entry<T>>,
    by_stack: HashTable<SiteId, Pages>,
    first_vacant: Option<SiteId>,
}

struct Entry<T> {
    blocks: usize,
    next_vacant: Option<SiteId>,
    value: T,
    stack: Stack,
}

impl<T: Default> Table<T> {
    pub const fn new() -> Self {
        Self {
            entries: PageVec::new_in(Pages),
            by_stack: HashTable::new_in(Pages),
            first_vacant: None,
        }
    }

    /// Counts one more block from `stack`. `None` if there is no room for a new stack.
    pub fn intern(&mut self, stack: &Stack) -> Option<SiteId> {
        let is_same = |site: &SiteId| self.entries[site.index()].stack == *stack;
        let site = match self.by_stack.find(stack.digest(), is_same) {
            Some(&site) => site,
            None => self.insert(stack)?,
        };
        self.entries[site.index()].blocks += 1;
        Some(site)
    }

    /// Undoes one [`intern`](Self::intern).
    pub fn release(&mut self, site: SiteId) {
        let entry = &mut self.entries[site.index()];
        entry.blocks -= 1;
        if entry.blocks > 0 {
            return;
        }
        entry.next_vacant = self.first_vacant.replace(site);
        entry.value = T::default();
        let digest = entry.stack.digest();
        if let Ok(found) = self.by_stack.find_entry(digest, |&other| other == site) {
            found.remove();
        }
    }

    pub fn stack(&self, site: SiteId) -> Option<Stack> {
        let entry = self.entries.get(site.index())?;
        (entry.blocks > 0).then_some(entry.stack)
    }

    pub(super) fn value(&mut self, site: SiteId) -> &mut T {
        &mut self.entries[site.index()].value
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Stack, &T)> + Clone {
        let held = self.entries.iter().filter(|entry| entry.blocks > 0);
        held.map(|entry| (&entry.stack, &entry.value))
    }

    fn insert(&mut self, stack: &Stack) -> Option<SiteId> {
        let digest_of = |entries: &[Entry<T>], site: &SiteId| entries[site.index()].stack.digest();
        self.by_stack
            .try_reserve(1, |site| digest_of(&self.entries, site))
            .ok()?;
        let site = self.first_vacant.or_else(|| self.grow())?;
        let entry = &mut self.entries[site.index()];
        self.first_vacant = entry.next_vacant;
        entry.stack = *stack;
        self.by_stack
            .insert_unique(stack.digest(), site, |site| digest_of(&self.entries, site));
        Some(site)
    }

    fn grow(&mut self) -> Option<SiteId> {
        let index = self.entries.len();
        if index == MOST_STACKS {
            return None;
        }
        self.entries.try_reserve(1).ok()?;
        self.entries.push(Entry {
            blocks: 0,
            next_vacant: None,
            value: T::default(),
            stack: Stack::EMPTY,
        });
        Some(SiteId::at(index))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_stays_until_its_last_block_goes() {
        let mut traces = Traces::new();
        let stack = Stack::from_iter([1, 2]);
        let site = traces.intern(&stack).unwrap();
        assert_eq!(traces.intern(&stack), Some(site));
        traces.release(site);
        assert!(traces.stack(site) == Some(stack));
        traces.release(site);
        assert!(traces.stack(site).is_none());
    }

    #[test]
    fn stacks_of_freed_blocks_take_no_room() {
        let mut traces = Traces::new();
        for address in 1..2 * MOST_STACKS {
            let site = traces.intern(&Stack::from_iter([address])).unwrap();
            traces.release(site);
        }
        assert_eq!(traces.entries.len(), 1);
    }

    #[test]
    fn a_full_table_still_knows_its_stacks() {
        let mut traces = Traces::new();
        let mut intern = |address| traces.intern(&Stack::from_iter([address]));
        let sites = Vec::from_iter((1..=MOST_STACKS).map(&mut intern));
        assert!(sites.iter().all(Option::is_some));
        assert_eq!(intern(MOST_STACKS + 1), None);
        assert_eq!(intern(7), sites[6]);
    }
}
