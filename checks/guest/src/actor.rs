//! The process on trial. It asks for memory, touches all that it is given, and prints how much.

use std::alloc::{Layout, alloc_zeroed};
use std::hint::black_box;
use std::io::Read;
use std::process::ExitCode;
use std::sync::Barrier;
use std::{ptr, slice, thread};

use crate::MIB;

/// The exit status of an actor that was given less than it asked for, and lived.
pub const REFUSED: u8 = 3;

const PAGE: usize = 4096;
const PIECE: usize = MIB;
const THREADS: usize = 8;

/// How the memory is asked for.
#[derive(Clone, Copy, Debug)]
pub enum Shape {
    /// Past the allocator, a little at a time: finds the true headroom by dying at it.
    Gauge,
    /// One block; after a refusal, all of `bytes_available()`.
    Block,
    /// Many blocks, none touched until the last is granted.
    Untouched,
    /// Threads that ask and touch at the same time.
    Racing,
    /// Two halves, the second asked for while the system's allocator is still zeroing the first.
    Overlapping,
    /// One vector that grows by `realloc`.
    Growing,
    /// Reservations for mappings, none touched until the last is granted.
    Reserved,
}

/// Asks for `bytes` after touching `uncounted` bytes behind the allocator's back, as C code does.
pub fn act(shape: &str, bytes: usize, uncounted: usize) -> ExitCode {
    // If the OOM killer took a sibling, the gauge would count that memory as headroom.
    std::fs::write("/proc/self/oom_score_adj", "1000").unwrap();
    touch(map(uncounted));
    let bytes = bytes / PIECE * PIECE;
    let touched = match shape {
        "Gauge" => gauge(bytes),
        "Block" => block(bytes),
        "Untouched" => untouched(bytes),
        "Racing" => racing(bytes),
        "Overlapping" => overlapping(bytes),
        "Growing" => growing(bytes),
        "Reserved" => reserved(bytes),
        _ => panic!("unknown shape {shape}"),
    };
    println!("{touched}");
    ExitCode::from(if touched < bytes { REFUSED } else { 0 })
}

/// Keeps `bytes` resident until standard input closes.
pub fn hold(bytes: usize) -> ExitCode {
    touch(map(bytes));
    println!("holding");
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
    ExitCode::SUCCESS
}

fn gauge(bytes: usize) -> usize {
    let mut touched = 0;
    for step in map(bytes).chunks_mut(MIB) {
        touched += touch(step);
        println!("{touched}");
    }
    touched
}

fn block(bytes: usize) -> usize {
    // The figure can fall between the query and the request.
    let all_that_is_left = || {
        let available = hostalloc::bytes_available().expect("a bound");
        hostalloc::try_zeroed_vec(available.min(bytes - 1)).ok()
    };
    let mut block = hostalloc::try_zeroed_vec(bytes)
        .ok()
        .or_else(|| (0..10).find_map(|_| all_that_is_left()))
        .expect("bytes_available() is admitted");
    touch(&mut block)
}

fn untouched(bytes: usize) -> usize {
    let mut blocks: Vec<Vec<u8>> = (0..bytes / PIECE)
        .map_while(|_| hostalloc::try_zeroed_vec(PIECE).ok())
        .collect();
    blocks.iter_mut().map(|block| touch(block)).sum()
}

fn racing(bytes: usize) -> usize {
    let barrier = Barrier::new(THREADS);
    let race = |first: usize| {
        barrier.wait();
        let blocks: Vec<_> = (first..bytes / PIECE)
            .step_by(THREADS)
            .filter_map(|_| hostalloc::try_zeroed_vec(PIECE).ok())
            .map(|mut block| (touch(&mut block), block))
            .collect();
        barrier.wait();
        blocks.iter().map(|(touched, _)| touched).sum::<usize>()
    };
    thread::scope(|threads| {
        let racers: Vec<_> = (0..THREADS)
            .map(|first| threads.spawn(move || race(first)))
            .collect();
        racers.into_iter().map(|racer| racer.join().unwrap()).sum()
    })
}

fn overlapping(bytes: usize) -> usize {
    // `calloc` cannot align, so `System` writes these zeros itself.
    let half = Layout::from_size_align(bytes / 2, PAGE).unwrap();
    let obtain = || {
        // SAFETY: the layout is not empty. The block is kept until the process ends.
        let block = black_box(unsafe { alloc_zeroed(half) });
        if block.is_null() { 0 } else { half.size() }
    };
    thread::scope(|threads| {
        let first = threads.spawn(obtain);
        while hostalloc::bytes_in_use() < half.size() && !first.is_finished() {
            thread::yield_now();
        }
        obtain() + first.join().unwrap()
    })
}

fn growing(bytes: usize) -> usize {
    let mut vector = Vec::new();
    while vector.len() < bytes && vector.try_reserve_exact(PIECE).is_ok() {
        vector.resize(vector.len() + PIECE, 1u8);
    }
    black_box(&vector).len()
}

fn reserved(bytes: usize) -> usize {
    let reservations: Vec<_> = (0..bytes / PIECE)
        .map_while(|_| hostalloc::reserve(PIECE).ok())
        .collect();
    reservations.iter().map(|_| touch(map(PIECE))).sum()
}

fn touch(memory: &mut [u8]) -> usize {
    memory.iter_mut().step_by(PAGE).for_each(|byte| *byte = 1);
    black_box(memory).len()
}

/// Memory that the allocator never hears of.
fn map(bytes: usize) -> &'static mut [u8] {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: a new anonymous mapping overlaps nothing, and this one is never unmapped.
    unsafe {
        let start = libc::mmap(ptr::null_mut(), bytes.max(1), access, flags, -1, 0);
        assert_ne!(start, libc::MAP_FAILED);
        slice::from_raw_parts_mut(start.cast(), bytes)
    }
}
