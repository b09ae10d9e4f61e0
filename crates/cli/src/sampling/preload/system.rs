//! System calls, made directly: the C library's wrappers set `errno`, and may cancel the thread.

use core::ffi::CStr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use hostalloc_stacks::unwind::{SMALLEST_PAGE, is_readable, syscall};

use crate::events::UNMEASURED;

macro_rules! numbers {
    ($($name:ident $x86_64:literal $aarch64:literal)*) => {
        $(pub const $name: usize = if cfg!(target_arch = "x86_64") { $x86_64 } else { $aarch64 };)*
    };
}
numbers! {
    CLOSE 3 57  LSEEK 8 62  MMAP 9 222  MUNMAP 11 215  MREMAP 25 216  MINCORE 27 232
    MADVISE 28 233  GETPID 39 172  GETCWD 79 17  GETRLIMIT 97 163  GETRUSAGE 98 165
    GETPPID 110 173  GETTID 186 178  FUTEX 202 98  OPENAT 257 56  READLINKAT 267 78
    FSTAT 5 80  FCNTL 72 25
}

pub const AT_FDCWD: usize = -100isize as usize;
pub const RLIMIT_NOFILE: usize = 7;
pub const RLIMIT_AS: usize = 9;
pub const PROT_WRITE: usize = 2;
const PROT_READ_WRITE: usize = 3;
const MAP_SHARED: usize = 1;
const MAP_PRIVATE: usize = 2;
pub const MAP_FIXED: usize = 0x10;
pub const MAP_ANONYMOUS: usize = 0x20;
const MAP_NORESERVE: usize = 0x4000;

/// The program may have installed a seccomp filter. A thread that is still inside a sample then
/// makes no call but `futex`.
pub static IS_CONFINED: AtomicBool = AtomicBool::new(false);
pub static PAGE: AtomicUsize = AtomicUsize::new(SMALLEST_PAGE);

/// # Safety
/// As for that call.
unsafe fn call<const N: usize>(number: usize, arguments: [usize; N]) -> Option<usize> {
    if number != FUTEX && IS_CONFINED.load(Relaxed) {
        return None;
    }
    let all = core::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    // SAFETY: the caller's promise.
    usize::try_from(unsafe { syscall(number, all) }).ok()
}

/// `number` is that of `getpid`, `getppid` or `gettid`.
pub fn id(number: usize) -> Option<usize> {
    // SAFETY: these calls take no arguments.
    unsafe { call(number, []) }
}

pub fn limit(resource: usize) -> u64 {
    let mut limits = [u64::MAX; 2];
    // SAFETY: the call writes two words.
    unsafe { call(GETRLIMIT, [resource, limits.as_mut_ptr() as usize]) };
    limits[0]
}

pub fn executable(buffer: &mut [u8]) -> &[u8] {
    let (link, start) = (c"/proc/self/exe".as_ptr(), buffer.as_mut_ptr());
    let arguments = [AT_FDCWD, link as usize, start as usize, buffer.len()];
    // SAFETY: the call writes within the buffer.
    let len = unsafe { call(READLINKAT, arguments) };
    buffer.get(..len.unwrap_or(0)).unwrap_or_default()
}

/// Returns its length.
pub fn working_folder(buffer: &mut [u8]) -> Option<usize> {
    // SAFETY: the call writes within the buffer.
    unsafe { call(GETCWD, [buffer.as_mut_ptr() as usize, buffer.len()]) }?.checked_sub(1)
}

/// Maps the file at `path`, if it has exactly this size.
pub fn map_file(path: &CStr, bytes: usize) -> Option<usize> {
    // A stale path may lead to any file, so opening must neither block nor take a terminal.
    const RDWR_NOCTTY_NONBLOCK_CLOEXEC: usize = 0o2004402;
    const SEEK_END: usize = 2;

    let path = path.as_ptr() as usize;
    // SAFETY: the descriptor is new, and the mapping overlaps nothing.
    unsafe {
        let file = call(OPENAT, [AT_FDCWD, path, RDWR_NOCTTY_NONBLOCK_CLOEXEC])?;
        let size = call(LSEEK, [file, 0, SEEK_END]).filter(|&size| size == bytes);
        let start = size.and_then(|_| call(MMAP, [0, bytes, PROT_READ_WRITE, MAP_SHARED, file]));
        call(CLOSE, [file]);
        start
    }
}

/// The device and inode of an open file.
pub fn identity(file: usize) -> Option<[u64; 2]> {
    let mut status = [0u64; 18];
    // SAFETY: the array is as large as `stat` on both processors.
    unsafe { call(FSTAT, [file, status.as_mut_ptr() as usize]) }?;
    Some([status[0], status[1]])
}

/// Gives `file` a number from `lowest` up. If that fails, it keeps its own.
///
/// # Safety
/// The descriptor is the caller's.
pub unsafe fn move_up(file: usize, lowest: usize) -> Option<usize> {
    const F_DUPFD_CLOEXEC: usize = 1030;
    // SAFETY: the caller's promise.
    unsafe {
        let moved = call(FCNTL, [file, F_DUPFD_CLOEXEC, lowest])?;
        call(CLOSE, [file]);
        Some(moved)
    }
}

/// Empty for a bad address, which must give the program its `EFAULT`.
pub fn readable<'a>(start: usize, len: usize) -> &'a [u8] {
    let end = start.saturating_add(len);
    let mut pages =
        (start / SMALLEST_PAGE..end.div_ceil(SMALLEST_PAGE)).map(|it| it * SMALLEST_PAGE);
    if start == 0 || !pages.all(|page| is_readable(page.max(start))) {
        return &[];
    }
    // SAFETY: the pages can be read, and the program is lending them to the call.
    unsafe { core::slice::from_raw_parts(start as *const u8, len) }
}

/// Zeroed memory that a fork finds zeroed again, from Linux 4.14. It replaces any at `address`.
///
/// # Safety
/// `address` is zero, or such memory that no one is using.
pub unsafe fn map_private(address: usize, bytes: usize) -> Option<usize> {
    const MADV_NOHUGEPAGE: usize = 15;
    const MADV_WIPEONFORK: usize = 18;

    let place = if address == 0 { 0 } else { MAP_FIXED };
    let flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | place;
    // SAFETY: the caller's promise, and the advice is on our own mapping.
    unsafe {
        let start = call(MMAP, [address, bytes, PROT_READ_WRITE, flags, usize::MAX])?;
        call(MADVISE, [start, bytes, MADV_NOHUGEPAGE]);
        call(MADVISE, [start, bytes, MADV_WIPEONFORK]);
        Some(start)
    }
}

/// # Safety
/// The range is ours, and is not used again.
pub unsafe fn unmap(start: usize, bytes: usize) {
    // SAFETY: the caller's promise.
    unsafe { call(MUNMAP, [start, bytes]) };
}

/// Sleeps while `word` is `value`, and says whether it still was after a millisecond.
pub fn wait(word: &AtomicU32, value: u32) -> bool {
    const FUTEX_WAIT: usize = 0;
    const EINTR: isize = 4;
    const EAGAIN: isize = 11;

    let timeout = [0usize, 1_000_000];
    let (word, timeout) = (word.as_ptr() as usize, timeout.as_ptr() as usize);
    // SAFETY: the call only reads.
    let error = -unsafe { syscall(FUTEX, [word, FUTEX_WAIT, value as usize, timeout, 0, 0]) };
    !matches!(error, 0 | EINTR | EAGAIN)
}

pub fn wake(word: &AtomicU32) {
    const FUTEX_WAKE: usize = 1;
    // SAFETY: the call neither reads nor writes.
    unsafe { call(FUTEX, [word.as_ptr() as usize, FUTEX_WAKE, 1]) };
}

/// How many of the `bytes` at `address` have ever been touched. `states` is room to work in.
pub fn touched(address: usize, bytes: usize, states: &mut [u8]) -> usize {
    /// Of a larger range, only evenly spaced parts are measured.
    const MOST_CALLS: usize = 1024;
    /// A page that was only read is resident too, though it takes no memory.
    const SMALLEST_DOUBTED: usize = 16 << 20;

    let page = PAGE.load(Relaxed);
    let (first, end) = (address.div_ceil(page), address.saturating_add(bytes) / page);
    let stride = end
        .saturating_sub(first)
        .div_ceil(states.len() * MOST_CALLS);
    let mut untouched = 0;
    for start in (first..end).step_by(stride.max(1) * states.len()) {
        let len = states.len().min(end - start);
        let arguments = [start * page, len * page, states.as_mut_ptr() as usize];
        // SAFETY: the kernel reads none of the range, and writes a byte for each page to `states`.
        if unsafe { call(MINCORE, arguments) }.is_none() {
            return UNMEASURED;
        }
        // A sum that fits a byte is one that the compiler can make for many pages at once.
        let parts = states.get(..len).unwrap_or_default().chunks(128);
        let resident = parts.map(|part| part.iter().fold(0u8, |sum, it| sum + (it & 1)));
        untouched += (len - resident.map(usize::from).sum::<usize>()) * stride * page;
    }
    match bytes.saturating_sub(untouched) {
        touched @ ..SMALLEST_DOUBTED => touched,
        touched => touched.min(peak_resident_bytes()),
    }
}

fn peak_resident_bytes() -> usize {
    const RU_MAXRSS: usize = 4;
    let mut usage = [0usize; 18];
    // SAFETY: the array has the size of `rusage`.
    unsafe { call(GETRUSAGE, [0, usage.as_mut_ptr() as usize]) };
    match usage[RU_MAXRSS] {
        0 => usize::MAX,
        kib => kib << 10,
    }
}
