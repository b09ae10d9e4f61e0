//! Anonymous mappings. Any part of one can be unmapped, so the sampled ones are kept in a list.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use hostalloc_stacks::OWN_PAGES_OFFSET;

use crate::events::Event;
use crate::next::{self, FAILED};
use crate::process::Process;
use crate::ring;
use crate::sample::{self, Kind, Sample};
use crate::system::{self, MAP_ANONYMOUS, MAP_FIXED, PROT_WRITE};
use crate::thread::Thread;

const MOST_MAPPINGS: usize = 8192;
// States of the lock.
const FREE: u32 = 0;
const HELD: u32 = 1;
const AWAITED: u32 = 2;
const MAP_STACK: usize = 0x20000;
/// Rust gives every thread a stack for signals, which is smaller than this and stays untouched.
const SMALLEST_COUNTED_STACK: usize = 128 << 10;

#[repr(C)]
pub struct Mappings {
    lock: AtomicU32,
    len: AtomicUsize,
    entries: [Entry; MOST_MAPPINGS],
}

#[repr(C)]
struct Entry {
    start: AtomicUsize,
    sample: [AtomicUsize; 2],
}

impl Entry {
    fn get(&self) -> (usize, Sample) {
        (self.start.load(Relaxed), Sample::load(&self.sample))
    }

    fn set(&self, (start, sample): (usize, Sample)) {
        self.start.store(start, Relaxed);
        sample.store(&self.sample);
    }
}

impl Mappings {
    /// Does nothing in a signal handler that has interrupted the holder.
    fn locked<T: Default>(&self, work: impl FnOnce() -> T) -> T {
        let thread = Thread::get();
        let mut result = T::default();
        if !thread.wants_mappings.replace(true) {
            if self.acquire() {
                result = work();
                if self.lock.swap(FREE, Release) == AWAITED {
                    system::wake(&self.lock);
                }
            }
            thread.wants_mappings.set(false);
        }
        result
    }

    /// A handler may have jumped out of the holder, so the wait is bounded. Sampling then stops.
    fn acquire(&self) -> bool {
        if (self.lock.compare_exchange(FREE, HELD, Acquire, Relaxed)).is_ok() {
            return true;
        }
        let mut waits = 0;
        while waits < ring::MOST_WAITS {
            if self.lock.swap(AWAITED, Acquire) == FREE {
                return true;
            }
            waits += usize::from(system::wait(&self.lock, AWAITED));
        }
        Process::active().inspect(|process| process.ring().is_closed.store(1, Relaxed));
        Process::deactivate();
        false
    }

    fn live(&self) -> &[Entry] {
        self.entries.get(..self.len.load(Relaxed)).unwrap_or(&[])
    }

    fn push(&self, start: usize, sample: Sample) -> bool {
        let entry = self.entries.get(self.len.load(Relaxed));
        entry.inspect(|entry| entry.set((start, sample)));
        self.len.fetch_add(entry.is_some().into(), Relaxed);
        entry.is_some()
    }

    /// False if there is no room.
    pub fn insert(&self, start: usize, sample: Sample) -> bool {
        self.locked(|| self.push(start, sample))
    }

    pub fn for_each(&self, visit: impl Fn(usize, Sample)) {
        let entries = || self.live().iter().map(Entry::get);
        self.locked(|| entries().for_each(|(start, sample)| visit(start, sample)));
    }

    /// Takes `from..to` out of one sample that overlaps it. Returns that sample, the overlap, and
    /// the number of the part above.
    fn cut_one(&self, process: &Process, from: usize, to: usize) -> Option<[usize; 4]> {
        let overlaps = |(start, sample): (usize, Sample)| start < to && from < start + sample.bytes;
        let entry = self.live().iter().rfind(|entry| overlaps(entry.get()))?;
        let (start, mut sample) = entry.get();
        let end = start + sample.bytes;
        let (from, to) = (from.max(start), to.min(end));
        sample.bytes = from - start;
        entry.set((start, sample));
        if from == start {
            entry.set(self.live().last()?.get());
            self.len.fetch_sub(1, Relaxed);
            sample.leave_level(process);
        }
        let upper = (to < end).then(|| sample.split_off(process));
        let upper = upper.filter(|&(mut upper)| {
            upper.bytes = end - to;
            self.push(to, upper)
        });
        Some([sample.number, from, to, upper.map_or(0, |it| it.number)])
    }
}

/// Reports the samples in a range that is about to go, and says whether there were any.
fn release(start: usize, bytes: usize) -> bool {
    let page = system::PAGE.load(Relaxed);
    let has_mappings = |process: &&Process| !process.mappings.live().is_empty();
    let Some(process) = Process::active().filter(has_mappings) else {
        return false;
    };
    // The kernel refuses any other range.
    let Some(end) = start.checked_add(whole_pages(bytes)) else {
        return false;
    };
    let mappings = &process.mappings;
    let cut_all = || {
        let mut was_sampled = false;
        while let Some([sample, start, end, upper]) = mappings.cut_one(process, start, end) {
            let touched = sample::touched(process, start, end - start);
            process.tell(Event::Unmapped {
                sample,
                start,
                end,
                touched,
                upper,
            });
            was_sampled = true;
        }
        was_sampled
    };
    start.is_multiple_of(page) && start < end && mappings.locked(cut_all)
}

fn whole_pages(bytes: usize) -> usize {
    let rounded = bytes.checked_next_multiple_of(system::PAGE.load(Relaxed));
    rounded.unwrap_or(0)
}

fn count(start: usize, bytes: usize) {
    let thread = Thread::get();
    thread.last_unsampled_mapping.set(start);
    if !thread.passes(whole_pages(bytes)) {
        sample::consider(start, whole_pages(bytes), Kind::Mapping);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap(
    address: usize,
    bytes: usize,
    access: usize,
    flags: usize,
    file: usize,
    offset: usize,
) -> usize {
    if flags & MAP_FIXED != 0 {
        release(address, bytes);
    }
    let is_counted = flags & MAP_ANONYMOUS != 0
        && access & PROT_WRITE != 0
        && (flags & MAP_STACK == 0 || bytes >= SMALLEST_COUNTED_STACK)
        && offset != OWN_PAGES_OFFSET;
    Thread::get().last_unsampled_mapping.set(0);
    // SAFETY: the caller's promise is passed on.
    let map = || unsafe { next::mmap(address, bytes, access, flags, file, offset) };
    if !is_counted {
        return map();
    }
    let start = map();
    if start != FAILED {
        count(start, bytes);
    }
    start
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap64(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> usize {
    // SAFETY: the caller's promise is passed on, and with 64-bit words the two are one function.
    unsafe { mmap(a, b, c, d, e, f) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn munmap(start: usize, bytes: usize) -> usize {
    release(start, bytes);
    // SAFETY: the caller's promise is passed on.
    unsafe { next::munmap(start, bytes) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mremap(
    old: usize,
    had: usize,
    bytes: usize,
    flags: usize,
    to: usize,
) -> usize {
    const MREMAP_FIXED: usize = 2;

    let is_anonymous = release(old, had) || old == Thread::get().last_unsampled_mapping.get();
    if flags & MREMAP_FIXED != 0 {
        release(to, bytes);
    }
    // SAFETY: the caller's promise is passed on.
    let start = unsafe { next::mremap(old, had, bytes, flags, to) };
    match start {
        _ if !is_anonymous => {}
        FAILED => count(old, had),
        _ => count(start, bytes),
    }
    start
}
