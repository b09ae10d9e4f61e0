//! The files that a picture's addresses lie in, so that another program can name them.

use std::ops::Range;
use std::path::Path;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicUsize};

use bytemuck::Zeroable;

use crate::os::Text;
use crate::os::code::{self, LONGEST_PATH};
use crate::os::pages::{PageVec, Pages};
use crate::os::stack;

const MOST_MODULES: usize = 256;
const PATH_BYTES: usize = 24 << 10;
/// Code that is in no file would otherwise be looked for at every picture.
const MOST_SEARCHES: usize = 2 * MOST_MODULES;

/// Entries are only added, so those below `len` are whole. Of two at one address, the later counts.
#[derive(Zeroable)]
#[repr(C)]
pub struct SharedModules {
    len: AtomicUsize,
    entries: [Entry; MOST_MODULES],
    paths: [AtomicU8; PATH_BYTES],
}

#[derive(Zeroable)]
#[repr(C)]
struct Entry {
    start: AtomicUsize,
    end: AtomicUsize,
    file_offset: AtomicUsize,
    path_start: AtomicUsize,
    path_end: AtomicUsize,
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
        let entries = self.entries();
        modules.try_reserve(entries.len().max(1)).ok()?;
        modules.extend(entries.iter().map(|entry| {
            let mut path = Text::new();
            self.path(entry).for_each(|byte| path.push(&[byte]));
            Module {
                addresses: entry.addresses(),
                file_offset: entry.file_offset.load(Relaxed),
                path,
            }
        }));
        Some(modules)
    }

    fn entries(&self) -> &[Entry] {
        &self.entries[..self.len.load(Acquire).min(MOST_MODULES)]
    }

    fn path(&self, entry: &Entry) -> impl Iterator<Item = u8> {
        let range = entry.path_start.load(Relaxed)..entry.path_end.load(Relaxed);
        let bytes = self.paths.get(range).unwrap_or_default();
        bytes.iter().map(|byte| byte.load(Relaxed))
    }

    /// The entry that counts for any of `addresses`.
    fn latest_in(&self, addresses: &Range<usize>) -> Option<&Entry> {
        self.entries().iter().rfind(|entry| {
            let known = entry.addresses();
            known.start < addresses.end && addresses.start < known.end
        })
    }

    /// Whether `mapping` has taken the place of a file that was unloaded.
    fn is_outdated_by(&self, mapping: &code::Mapping<'_>) -> bool {
        let is_other = |entry| !self.path(entry).eq(mapping.path.iter().copied());
        self.latest_in(&mapping.addresses).is_some_and(is_other)
    }

    fn push(&self, mapping: &code::Mapping<'_>) {
        let known = self.entries();
        let path_start = known.last().map_or(0, |last| last.path_end.load(Relaxed));
        let path_end = path_start.saturating_add(mapping.path.len());
        let room = self.paths.get(path_start..path_end);
        let Some((entry, room)) = self.entries.get(known.len()).zip(room) else {
            return;
        };
        entry.start.store(mapping.addresses.start, Relaxed);
        entry.end.store(mapping.addresses.end, Relaxed);
        entry.file_offset.store(mapping.file_offset, Relaxed);
        entry.path_start.store(path_start, Relaxed);
        entry.path_end.store(path_end, Relaxed);
        for (slot, &byte) in room.iter().zip(mapping.path) {
            slot.store(byte, Relaxed);
        }
        self.len.store(known.len() + 1, Release);
    }
}

/// The writer's side of the list.
#[derive(Default)]
pub struct KnownModules {
    /// Most addresses lie in the same module as the one before.
    last: Range<usize>,
    searches: usize,
    changes_seen: usize,
}

impl KnownModules {
    /// Adds the modules that `addresses` lie in.
    pub fn cover(&mut self, shared: &SharedModules, addresses: &[usize]) {
        let is_unknown = |&at: &usize| shared.latest_in(&(at..at.saturating_add(1))).is_none();
        let changes = stack::module_changes();
        let must_search = std::mem::replace(&mut self.changes_seen, changes) != changes
            || addresses.iter().any(|&at| !self.knows(shared, at));
        if !must_search || self.searches == MOST_SEARCHES {
            return;
        }
        self.searches += 1;
        code::for_each_mapping(|mapping| {
            let mut inside = addresses.iter().filter(|at| mapping.addresses.contains(at));
            if shared.is_outdated_by(mapping) && mapping.is_code || inside.any(is_unknown) {
                shared.push(mapping);
            }
        });
    }

    fn knows(&mut self, shared: &SharedModules, address: usize) -> bool {
        if !self.last.contains(&address) {
            let entry = shared.latest_in(&(address..address.saturating_add(1)));
            self.last = entry.map(Entry::addresses).unwrap_or_default();
        }
        self.last.contains(&address)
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
