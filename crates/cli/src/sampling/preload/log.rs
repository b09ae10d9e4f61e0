//! Keeps a harness's log out of its tests' way.
//!
//! libtest opens the log on the lowest free descriptor. A test that closes what it has inherited would
//! lose the next result, or have it written into the next file that it opens. So the log moves to a
//! high number, and a write that no longer finds it there goes through the ring.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use crate::events::{Event, Ring};
use crate::process::Process;
use crate::thread::Thread;
use crate::{next, system};

/// Below the usual limit, and no round number, which a test might take for a closed descriptor.
const HIGH_DESCRIPTOR: usize = 987;

/// No descriptor is this large.
const NOT_OPEN: usize = usize::MAX;
static DESCRIPTOR: AtomicUsize = AtomicUsize::new(NOT_OPEN);

fn is_log(ring: &Ring, file: usize) -> bool {
    system::identity(file) == Some([ring.log_device.load(Relaxed), ring.log_inode.load(Relaxed)])
}

#[unsafe(no_mangle)]
unsafe extern "C" fn open64(path: usize, flags: usize, mode: usize) -> usize {
    let ring = Process::active().map(Process::ring);
    let Some(ring) = ring.filter(|ring| ring.awaits_log.load(Relaxed) != 0) else {
        // SAFETY: the caller's promise is passed on.
        return unsafe { next::open64(path, flags, mode) };
    };
    // SAFETY: likewise.
    let result = unsafe { next::open64(path, flags, mode) };
    let file = result as u32 as usize;
    if !is_log(ring, file) || ring.awaits_log.swap(0, Relaxed) == 0 {
        return result;
    }
    let highest = (system::limit(system::RLIMIT_NOFILE) as usize).saturating_sub(1);
    // SAFETY: the descriptor is new, and the caller has not seen it.
    let Some(moved) = (unsafe { system::move_up(file, HIGH_DESCRIPTOR.min(highest)) }) else {
        return result;
    };
    DESCRIPTOR.store(moved, Relaxed);
    moved
}

#[inline(always)]
pub fn has_descriptor(file: usize) -> bool {
    file as u32 as usize == DESCRIPTOR.load(Relaxed)
}

/// # Safety
/// As for `write`.
#[cold]
pub unsafe fn write(file: usize, start: usize, len: usize) -> usize {
    /// The harness writes the rest with another call.
    const LONGEST_PART: usize = 1024;

    // SAFETY: the caller's promise is passed on.
    let write = || unsafe { next::write(file, start, len) };
    // Only the main thread logs. Any other has a file of its own at this number.
    let Some(process) = Process::active().filter(|_| Thread::get().is_main.get()) else {
        return write();
    };
    // A test on another thread may close it between the two calls.
    let is_there = || is_log(process.ring(), file as u32 as usize);
    if is_there() {
        let written = write();
        if written != next::FAILED || is_there() {
            return written;
        }
    }
    let part = system::readable(start, len.min(LONGEST_PART));
    process.tell_with(Event::Logged {}, part);
    // If the ring has closed, the write fails as it would have.
    Process::active().map_or_else(write, |_| part.len())
}
