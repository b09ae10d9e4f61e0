//! A harness that runs its cases one after another writes a mark as each starts and ends. A case can
//! be over in microseconds, so the owner changes here, as the mark is written.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU8};

use crate::events::Event;
use crate::process::Process;
use crate::system::readable;
use crate::thread::Thread;
use crate::{log, next, sample};

/// A harness flushes at each mark, so a longer write is data. Only its two ends are searched.
const LONGEST_SEARCH: usize = 16 << 10;
const LONGEST_LABEL: usize = 256;
/// A buffered stream passes its buffer and what did not fit.
const MOST_PARTS: usize = 2;

pub static ARE_SET: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn memmem(within: *const u8, len: usize, mark: *const AtomicU8, mark_len: usize) -> *const u8;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn write(file: usize, start: usize, len: usize) -> usize {
    if ARE_SET.load(Relaxed) {
        search(start, len);
    }
    // SAFETY: the caller's promise is passed on.
    unsafe {
        match log::has_descriptor(file) {
            true => log::write(file, start, len),
            false => next::write(file, start, len),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn send(file: usize, start: usize, len: usize, flags: usize) -> usize {
    if ARE_SET.load(Relaxed) {
        search(start, len);
    }
    // SAFETY: the caller's promise is passed on.
    unsafe { next::send(file, start, len, flags) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn writev(file: usize, parts: usize, count: usize) -> usize {
    if ARE_SET.load(Relaxed) {
        let len = (count as u32 as usize).min(MOST_PARTS) * size_of::<[usize; 2]>();
        let (words, _) = readable(parts, len).as_chunks();
        for &[start, len] in words.as_chunks().0 {
            search(usize::from_ne_bytes(start), usize::from_ne_bytes(len));
        }
    }
    // SAFETY: the caller's promise is passed on.
    unsafe { next::writev(file, parts, count) }
}

#[inline(never)]
fn search(start: usize, len: usize) {
    let Some(process) = Process::active() else {
        return;
    };
    let front = len.min(LONGEST_SEARCH);
    let back = (len - front).min(LONGEST_SEARCH);
    follow(process, readable(start, front));
    if back > 0 {
        follow(process, readable(start.wrapping_add(len - back), back));
    }
}

fn follow(process: &Process, mut text: &[u8]) {
    let ring = process.ring();
    loop {
        let start = split(text, &ring.start_mark);
        let before = start.map_or(text, |(before, _)| before);
        if start.is_some() || split(before, &ring.end_mark).is_some() {
            end_owner(process);
        }
        let Some((_, after)) = start else { return };
        let (owner, routine) = (process.new_owner(), 0);
        let label = after.get(..LONGEST_LABEL).unwrap_or(after);
        process.tell_with(Event::Began { owner, routine }, label);
        process.sample_at_mark.store(process.last_sample(), Relaxed);
        process.marked_owner.store(owner, Relaxed);
        Thread::get().restart();
        text = after;
    }
}

fn end_owner(process: &Process) {
    let owner = process.marked_owner.swap(0, Relaxed);
    if owner != 0 {
        sample::measure_live(process, process.sample_at_mark.load(Relaxed));
        process.tell(Event::Ended { owner });
    }
}

/// What lies before and after the first `mark`, which ends at a zero.
fn split<'a>(text: &'a [u8], mark: &[AtomicU8]) -> Option<(&'a [u8], &'a [u8])> {
    let len = mark.iter().position(|byte| byte.load(Relaxed) == 0);
    let len = len.filter(|&len| len > 0)?;
    // SAFETY: both ranges can be read.
    let found = unsafe { memmem(text.as_ptr(), text.len(), mark.as_ptr(), len) };
    let at = found.addr().checked_sub(text.as_ptr().addr())?;
    Some((text.get(..at)?, text.get(at + len..)?))
}
