//! What is measured.

use std::alloc::{GlobalAlloc, Layout};
use std::fmt::Write;
use std::hint::black_box;
use std::ops::RangeInclusive;
use std::sync::{Barrier, mpsc};
use std::thread;
use std::time::Instant;

use crate::contenders::Contender::{self, *};

pub struct Workload {
    pub name: &'static str,
    pub title: &'static str,
    pub unit: &'static str,
    pub job: Job,
    pub operations: usize,
    pub contenders: &'static [Contender],
    pub on_main_thread: bool,
}

const fn timed(
    name: &'static str,
    title: &'static str,
    job: Job,
    operations: usize,
    contenders: &'static [Contender],
) -> Workload {
    Workload {
        name,
        title,
        unit: "ns",
        job,
        operations,
        contenders,
        on_main_thread: false,
    }
}

const MILLION: usize = 1_000_000;
const MIXED: RangeInclusive<usize> = 16..=512;
const USUAL: &[Contender] = &[System, Cap, OneMutex, Ours];
const PAIRS: usize = 3 * MILLION;

pub static WORKLOADS: [Workload; 14] = [
    timed(
        "pair",
        "Allocate and free, 1 thread",
        Job::Pairs { threads: 1 },
        PAIRS,
        &[System, Cap, OneMutex, Dhat, Ours, OursInScope, OursTracing],
    ),
    timed(
        "pair-2",
        "Allocate and free, 2 threads",
        Job::Pairs { threads: 2 },
        PAIRS,
        &[System, Cap, OneMutex, Dhat, Ours],
    ),
    timed(
        "pair-4",
        "Allocate and free, 4 threads",
        Job::Pairs { threads: 4 },
        PAIRS,
        &[System, Cap, Ours],
    ),
    timed(
        "pair-8",
        "Allocate and free, 8 threads",
        Job::Pairs { threads: 8 },
        PAIRS,
        &[System, Cap, Ours],
    ),
    timed(
        "pair-16",
        "Allocate and free, 16 threads",
        Job::Pairs { threads: 16 },
        PAIRS,
        &[System, Cap, Ours],
    ),
    timed(
        "replace",
        "Replace in 100k blocks",
        Job::Replace,
        MILLION,
        USUAL,
    ),
    timed(
        "build",
        "Build and drop 1M blocks",
        Job::Build,
        MILLION,
        USUAL,
    ),
    timed(
        "build-10m",
        "Build and drop 10M blocks",
        Job::Build,
        10 * MILLION,
        &[System, Ours],
    ),
    timed(
        "cross-thread",
        "Free on another thread",
        Job::CrossThread,
        MILLION,
        USUAL,
    ),
    timed(
        "large",
        "Allocate and free 4 MiB, checked",
        Job::LargePairs,
        MILLION,
        &[System, Cap, Ours],
    ),
    Workload {
        on_main_thread: true,
        ..timed(
            "large-main",
            "The same in a single-threaded program",
            Job::LargePairs,
            MILLION,
            &[System, Cap, Ours],
        )
    },
    Workload {
        unit: "ms",
        ..timed(
            "json",
            "Parse and drop 20 MB of JSON",
            Job::Json,
            2,
            &[System, Cap, Ours, Mimalloc, OursOverMimalloc],
        )
    },
    Workload {
        unit: "B",
        ..timed(
            "memory-32",
            "Resident bytes a block, 32 B",
            Job::Memory { sizes: (32, 32) },
            MILLION,
            &[System, Ours, OursInScope],
        )
    },
    Workload {
        unit: "B",
        ..timed(
            "memory-mixed",
            "Resident bytes a block, 16 to 512 B",
            Job::Memory { sizes: (16, 512) },
            MILLION,
            &[System, Ours, OursInScope],
        )
    },
];

/// Blocks are 16 to 512 B, at random, unless the job says otherwise.
#[derive(Clone, Copy)]
pub enum Job {
    Pairs { threads: usize },
    LargePairs,
    Replace,
    Build,
    CrossThread,
    Json,
    Memory { sizes: (usize, usize) },
}

impl Job {
    pub fn threads(self) -> usize {
        if let Self::Pairs { threads } = self {
            threads
        } else {
            1
        }
    }

    /// The cost of one operation. With several threads, wall time over all of their operations.
    pub fn run(
        self,
        contender: Contender,
        allocator: &(impl GlobalAlloc + Sync),
        operations: usize,
    ) -> f64 {
        let nanos = match self {
            Self::Pairs { threads: 1 } => pairs(allocator, MIXED, operations, &Barrier::new(1)),
            Self::Pairs { threads } => parallel_pairs(allocator, threads, operations),
            Self::LargePairs => pairs(allocator, 4 << 20..=4 << 20, operations, &Barrier::new(1)),
            Self::Replace => replace(allocator, operations),
            Self::Build => build(allocator, operations),
            Self::CrossThread => cross_thread(allocator, operations),
            Self::Json => json(contender, operations) / MILLION as f64,
            Self::Memory {
                sizes: (least, most),
            } => memory(allocator, least..=most, operations),
        };
        nanos / operations as f64
    }
}

#[derive(Clone, Copy)]
struct Block(*mut u8, Layout);

// SAFETY: one thread at a time has each block.
unsafe impl Send for Block {}

/// Out of line, as the compiler's own entry points to the global allocator are.
#[inline(never)]
fn raw_allocate(allocator: &impl GlobalAlloc, layout: Layout) -> *mut u8 {
    // SAFETY: no layout is empty.
    unsafe { allocator.alloc(layout) }
}

#[inline(never)]
fn free(allocator: &impl GlobalAlloc, block: Block) {
    // SAFETY: each job frees each block once.
    unsafe { allocator.dealloc(block.0, block.1) }
}

#[inline]
fn allocate(allocator: &impl GlobalAlloc, layout: Layout) -> Block {
    let start = raw_allocate(allocator, layout);
    assert!(!start.is_null());
    // SAFETY: the block has a first byte.
    unsafe { start.write_volatile(1) };
    Block(start, layout)
}

/// The same endless, seeded sequence for every contender.
fn layouts(sizes: RangeInclusive<usize>) -> impl Iterator<Item = Layout> {
    const PERIOD: usize = 4096;
    let mut rng = fastrand::Rng::with_seed(1);
    let table: [Layout; PERIOD] =
        std::array::from_fn(|_| Layout::from_size_align(rng.usize(sizes.clone()), 8).unwrap());
    let table = black_box(Box::new(table));
    (0..).map(move |index: usize| table[index % PERIOD])
}

/// Room for `count` blocks, already touched.
fn holder(count: usize) -> Vec<Block> {
    let mut blocks = black_box(vec![
        Block(std::ptr::dangling_mut(), Layout::new::<u8>());
        count
    ]);
    blocks.clear();
    blocks
}

fn nanos(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_nanos() as f64
}

fn pairs(
    allocator: &impl GlobalAlloc,
    sizes: RangeInclusive<usize>,
    count: usize,
    start: &Barrier,
) -> f64 {
    const WARM_UP: usize = 5000;
    let mut layouts = layouts(sizes);
    let mut run = |count| {
        layouts
            .by_ref()
            .take(count)
            .for_each(|layout| free(allocator, allocate(allocator, layout)))
    };
    run(WARM_UP);
    start.wait();
    nanos(|| run(count))
}

fn parallel_pairs(allocator: &(impl GlobalAlloc + Sync), threads: usize, count: usize) -> f64 {
    let start = Barrier::new(threads);
    let slowest = thread::scope(|scope| {
        let workers = Vec::from_iter(
            (0..threads).map(|_| scope.spawn(|| pairs(allocator, MIXED, count, &start))),
        );
        workers
            .into_iter()
            .map(|worker| worker.join().unwrap())
            .fold(0.0, f64::max)
    });
    slowest / threads as f64
}

fn replace(allocator: &impl GlobalAlloc, count: usize) -> f64 {
    const LIVE: usize = 100_000;
    let mut layouts = layouts(MIXED);
    let mut blocks = Vec::from_iter(
        layouts
            .by_ref()
            .take(LIVE)
            .map(|layout| allocate(allocator, layout)),
    );
    let mut rng = fastrand::Rng::with_seed(2);
    nanos(|| {
        for layout in layouts.take(count) {
            let block = &mut blocks[rng.usize(..LIVE)];
            free(allocator, *block);
            *block = allocate(allocator, layout);
        }
    })
}

fn build(allocator: &impl GlobalAlloc, count: usize) -> f64 {
    let (mut blocks, layouts) = (holder(count), layouts(MIXED));
    nanos(|| {
        blocks.extend(
            layouts
                .take(count)
                .map(|layout| allocate(allocator, layout)),
        );
        blocks.iter().for_each(|&block| free(allocator, block));
    })
}

fn cross_thread(allocator: &(impl GlobalAlloc + Sync), count: usize) -> f64 {
    const BATCH: usize = 1000;
    let (sender, receiver) = mpsc::sync_channel::<Vec<Block>>(16);
    let mut layouts = layouts(MIXED);
    nanos(|| {
        thread::scope(|scope| {
            scope.spawn(|| {
                receiver
                    .into_iter()
                    .flatten()
                    .for_each(|block| free(allocator, block))
            });
            for _ in 0..count / BATCH {
                sender
                    .send(
                        layouts
                            .by_ref()
                            .take(BATCH)
                            .map(|layout| allocate(allocator, layout))
                            .collect(),
                    )
                    .unwrap();
            }
            drop(sender);
        });
    })
}

fn json(contender: Contender, repeats: usize) -> f64 {
    let mut rng = fastrand::Rng::with_seed(3);
    let mut text = String::from("[null");
    while text.len() < 20 * MILLION {
        let mut word = |most| String::from_iter((0..rng.usize(3..most)).map(|_| rng.alphabetic()));
        let (name, city, note, tags) = (word(20), word(14), word(90), [word(9), word(9), word(9)]);
        let (id, x, y) = (rng.u32(..), rng.f32(), rng.f32());
        write!(text, r#",{{"id":{id},"name":"{name}","tags":{tags:?},"place":{{"city":"{city}","x":{x},"y":{y}}},"note":"{note}"}}"#).unwrap();
    }
    text.push(']');
    let parse_and_drop = || {
        drop(black_box(
            serde_json::from_str::<serde_json::Value>(&text).unwrap(),
        ))
    };
    nanos(|| (0..repeats).for_each(|_| contender.as_global(parse_and_drop)))
}

fn memory(allocator: &impl GlobalAlloc, sizes: RangeInclusive<usize>, count: usize) -> f64 {
    let resident = || hostalloc::__private::memory::resident_bytes().unwrap() as f64;
    let (mut blocks, layouts) = (holder(count), layouts(sizes));
    let before = resident();
    blocks.extend(
        layouts
            .take(count)
            .map(|layout| allocate(allocator, layout)),
    );
    resident() - before
}
