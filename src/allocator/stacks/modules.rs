//! The files that a picture's addresses lie in, so that another program can name them.

use std::ops::Range;
use std::path::Path;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicUsize};

use bytemuck::Zeroable;

use crate::os::Text;
use crate::os::code::{self, LONGEST_PATH};
use crate::os::pages::{PageVec, Pages};

const MOST_MODULES: usize = 32;
/// Code that is in no file would otherwise be looked for at every picture.
const MOST_SEARCHES: usize = 2 * MOST_MODULES;

/// Entries are only added, so those below `len` are whole.
#[derive(Zeroable)]
#[repr(C)]
pub struct SharedModules {
    len: AtomicUsize,
    entries: [Entry; MOST_MODULES],
}

#[derive(Zeroable)]
#[repr(C)]
struct Entry {
    start: AtomicUsize,
    end: AtomicUsize,
    file_offset: AtomicUsize,
    /// Ends at the first zero.
    path: [AtomicU8; LONGEST_PATH],
}

impl Entry {
    fn addresses(&self) -> Range<usize> {
        self.start.load(Relaxed)..self.end.load(Relaxed)
    }
}

impl SharedModules {
    pub fn clear(&self) {
        self.len.store(0, Relaxed);
    }

    pub fn read(&self) -> Option<PageVec<Module>> {
        let mut modules = PageVec::new_in(Pages);
        modules.try_reserve(MOST_MODULES).ok()?;
        modules.extend(self.entries().map(|entry| {
            let mut path = Text::new();
            let bytes = entry.path.iter().map(|byte| byte.load(Relaxed));
            bytes
                .take_while(|&byte| byte != 0)
                .for_each(|byte| path.push(&[byte]));
            Module {
                addresses: entry.addresses(),
                file_offset: entry.file_offset.load(Relaxed),
                path,
            }
        }));
        Some(modules)
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().take(self.len.load(Acquire))
    }

    fn push(&self, mapping: &code::Mapping<'_>) {
        let len = self.len.load(Relaxed);
        let Some(entry) = self.entries.get(len) else {
            return;
        };
        entry.start.store(mapping.addresses.start, Relaxed);
        entry.end.store(mapping.addresses.end, Relaxed);
        entry.file_offset.store(mapping.file_offset, Relaxed);
        for (slot, &byte) in entry.path.iter().zip(mapping.path.iter().chain(&[0])) {
            slot.store(byte, Relaxed);
        }
        self.len.store(len + 1, Release);
    }
}

/// The writer's side of the list.
#[derive(Default)]
pub struct KnownModules {
    /// Most addresses lie in the same module as the one before.
    last: Range<usize>,
    searches: usize,
}

impl KnownModules {
    /// Adds the modules that `addresses` lie in.
    pub fn cover(&mut self, shared: &SharedModules, addresses: &[usize]) {
        for address in addresses {
            if self.last.contains(address) {
                continue;
            }
            let mut known = shared.entries().map(Entry::addresses);
            if let Some(module) = known.find(|module| module.contains(address)) {
                self.last = module;
            } else if self.searches < MOST_SEARCHES {
                self.searches += 1;
                code::with_mapping_at(*address, |mapping| shared.push(mapping));
            }
        }
    }
}

/// A stretch of code, and the file that it was mapped from.
pub struct Module {
    pub addresses: Range<usize>,
    file_offset: usize,
    path: Text<LONGEST_PATH>,
}

impl Module {
    pub fn path(&self) -> Option<&Path> {
        code::path_from(self.path.as_bytes())
    }

    pub fn offset_of(&self, address: usize) -> u64 {
        (address - self.addresses.start).wrapping_add(self.file_offset) as u64
    }
}
