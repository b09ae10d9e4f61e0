//! The `malloc` family. A call that is not sampled is a tail call, so the allocator behind sees its
//! true caller.

use crate::events::{Event, SMALLEST_MEASURED, UNMEASURED};
use crate::process::Process;
use crate::sample::{self, Kind, Sample};
use crate::thread::Thread;
use crate::{blocks, next};

/// A sampled block from this size that is resized stays a sample, and stands only for itself. A
/// buffer that grows a byte at a time would otherwise be sampled again at nearly every step.
const SMALLEST_FOLLOWED: usize = 4 << 10;
/// It is reported again when its size has changed by this part.
const FOLLOWING_STEP: usize = 32;

macro_rules! allocating {
    ($($name:ident($($argument:ident),*) $bytes:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: usize),*) -> usize {
            #[cold]
            #[inline(never)]
            unsafe extern "C" fn slowly($($argument: usize),*) -> usize {
                // SAFETY: the caller's promise is passed on.
                let block = unsafe { next::$name($($argument),*) };
                sample::consider(block, $bytes, Kind::Block);
                block
            }
            // SAFETY: likewise.
            unsafe {
                match Thread::get().passes($bytes) {
                    true => next::$name($($argument),*),
                    false => slowly($($argument),*),
                }
            }
        }
    )*};
}

allocating! {
    malloc(bytes) bytes;
    calloc(count, each) count.saturating_mul(each);
    memalign(align, bytes) bytes;
    aligned_alloc(align, bytes) bytes;
    valloc(bytes) bytes;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_memalign(out: usize, align: usize, bytes: usize) -> usize {
    // SAFETY: the caller's promise is passed on, and on success `out` holds the block.
    unsafe {
        if Thread::get().passes(bytes) {
            return next::posix_memalign(out, align, bytes);
        }
        let error = next::posix_memalign(out, align, bytes);
        if error as i32 == 0 {
            sample::consider(*(out as *const usize), bytes, Kind::Block);
        }
        error
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free(block: usize) -> usize {
    // SAFETY: the caller's promise is passed on.
    unsafe {
        match blocks::may_hold(block) {
            false => next::free(block),
            true => free_slowly(block),
        }
    }
}

/// The sample goes first, since another thread may be given the address at once.
#[cold]
#[inline(never)]
unsafe extern "C" fn free_slowly(block: usize) -> usize {
    if let Some((process, sample)) = remove(block) {
        report_freed(process, sample, touched(process, block, sample));
    }
    // SAFETY: the caller's promise is passed on.
    unsafe { next::free(block) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(block: usize, bytes: usize) -> usize {
    // SAFETY: the caller's promise is passed on.
    unsafe {
        match !blocks::may_hold(block) && Thread::get().passes(bytes) {
            true => next::realloc(block, bytes),
            false => realloc_slowly(block, bytes),
        }
    }
}

#[cold]
#[inline(never)]
unsafe extern "C" fn realloc_slowly(block: usize, bytes: usize) -> usize {
    let old = remove(block);
    let is_alike = |old: Sample| old.is_exact && bytes.abs_diff(old.bytes) < bytes / FOLLOWING_STEP;
    let touched = match old {
        Some((process, old)) if !is_alike(old) => touched(process, block, old),
        _ => UNMEASURED,
    };
    // SAFETY: the caller's promise is passed on.
    let resized = unsafe { next::realloc(block, bytes) };
    if let Some((process, old)) = old {
        let has_failed = resized == 0 && bytes != 0;
        let address = if has_failed { block } else { resized };
        if (has_failed || is_alike(old)) && process.blocks.insert(address, old) {
            if address != block {
                let sample = old.number;
                process.tell(Event::Moved { sample, address });
            }
            return resized;
        }
        report_freed(process, old, touched);
        if resized != 0 && bytes >= SMALLEST_FOLLOWED {
            sample::take(process, resized, bytes, bytes, Kind::Block);
            return resized;
        }
    }
    if !Thread::get().passes(bytes) {
        sample::consider(resized, bytes, Kind::Block);
    }
    resized
}

fn remove(block: usize) -> Option<(&'static Process, Sample)> {
    let process = Process::active()?;
    Some((process, process.blocks.remove(block)?))
}

fn touched(process: &Process, block: usize, sample: Sample) -> usize {
    match sample.bytes {
        bytes @ ..SMALLEST_MEASURED => bytes,
        bytes => sample::touched(process, block, bytes),
    }
}

fn report_freed(process: &Process, sample: Sample, touched: usize) {
    sample.leave_level(process);
    let sample = sample.number;
    process.tell(Event::Freed { sample, touched });
}
