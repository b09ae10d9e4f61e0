//! Profiles of simulated programs, whose true figures are known. A line is a one-frame stack.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::picture::{Holding, decode};
use super::{Gap, Profile, Sample, SharedPicture, Stack};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const SEEDS: u64 = 4;

struct Block {
    line: usize,
    bytes: usize,
    sample: Option<Sample>,
}

/// One thread, which treats a profile as the allocator does.
struct Program {
    profile: Profile,
    gap: Gap,
    allocated_in_gap: usize,
    live_at_gap: usize,
    live: usize,
    held: [usize; 8],
    peak: usize,
    held_at_peak: [usize; 8],
    captures: usize,
}

impl Program {
    fn new(seed: u64) -> Self {
        let mut profile = Profile::seeded(None, seed).unwrap();
        Self {
            gap: profile.next_gap(),
            profile,
            allocated_in_gap: 0,
            live_at_gap: 0,
            live: 0,
            held: [0; 8],
            peak: 0,
            held_at_peak: [0; 8],
            captures: 0,
        }
    }

    fn allocate(&mut self, line: usize, bytes: usize) -> Block {
        self.live += bytes;
        self.held[line] += bytes;
        if self.live > self.peak {
            (self.peak, self.held_at_peak) = (self.live, self.held);
        }
        self.allocated_in_gap += bytes;
        let expired = self.allocated_in_gap > self.gap.bytes();
        let mut sample = None;
        if expired || self.live > self.live_at_gap + self.gap.growth() || bytes >= 128 * KIB {
            if self.gap.takes(bytes, expired) {
                self.captures += 1;
                sample = self.profile.add(&Stack::from_iter([line]), bytes, self.gap);
            }
            self.observe();
        }
        Block {
            line,
            bytes,
            sample,
        }
    }

    fn free(&mut self, block: Block) {
        self.live -= block.bytes;
        self.held[block.line] -= block.bytes;
        if let Some(sample) = block.sample {
            self.profile.remove(sample, block.bytes);
        }
        if self.live + 2 * self.gap.growth() < self.live_at_gap {
            self.observe();
        }
    }

    fn observe(&mut self) {
        self.profile.observe(self.live);
        self.gap = self.profile.next_gap();
        (self.allocated_in_gap, self.live_at_gap) = (0, self.live);
    }

    fn build(&mut self, line: usize, total: usize, each: usize) -> Vec<Block> {
        Vec::from_iter((0..total / each).map(|_| self.allocate(line, each)))
    }

    fn free_all(&mut self, blocks: Vec<Block>) {
        blocks.into_iter().for_each(|block| self.free(block));
    }

    fn churn(&mut self, line: usize, pairs: usize, each: usize) {
        for _ in 0..pairs {
            let block = self.allocate(line, each);
            self.free(block);
        }
    }

    /// The worst error among lines that hold a fifth of the peak, as a part of the true figure, and
    /// the most that any other line is overstated by, as a part of the peak.
    fn errors(&self) -> (f64, f64) {
        let picture = self.profile.picture().unwrap();
        let blamed = BTreeMap::from_iter(
            picture
                .holdings()
                .map(|held| (held.addresses[0], held.bytes)),
        );
        let (mut large, mut small) = (0f64, 0f64);
        for (line, &truth) in self.held_at_peak.iter().enumerate() {
            let excess = blamed.get(&line).map_or(0.0, |&bytes| bytes as f64) - truth as f64;
            if truth as f64 >= 0.19 * self.peak as f64 {
                large = large.max(excess.abs() / truth as f64);
            } else {
                small = small.max(excess / self.peak as f64);
            }
        }
        (large, small)
    }
}

#[track_caller]
fn assert_true_picture(work: impl Fn(&mut Program)) {
    for seed in 0..SEEDS {
        let mut program = Program::new(seed);
        work(&mut program);
        let (large, small) = program.errors();
        assert!(
            large <= 0.25 && small <= 0.05,
            "seed {seed}: {large}, {small}"
        );
    }
}

#[test]
fn five_lines_in_turn() {
    for fifth in [200 * KIB, 4 * MIB] {
        assert_true_picture(|program| {
            for line in 1..=5 {
                program.build(line, fifth, 100 * line);
            }
        });
    }
}

#[test]
fn memory_freed_before_the_peak() {
    assert_true_picture(|program| {
        let earlier = program.build(1, 18 * MIB, 500);
        program.free_all(earlier);
        program.build(2, 4 * MIB, 300);
        program.build(3, 16 * MIB, 700);
    });
}

#[test]
fn growth_among_short_lived_blocks() {
    for (pairs, each) in [(1, 64 * KIB), (1, 256 * KIB), (4, 2 * KIB), (30, 256)] {
        assert_true_picture(|program| {
            for line in 1..=5 {
                for _ in 0..2 * MIB / 256 {
                    program.allocate(line, 256);
                    program.churn(6, pairs, each);
                }
            }
        });
    }
}

#[test]
fn one_buffer_kept_in_fifty() {
    assert_true_picture(|program| {
        for line in 1..=5 {
            for _ in 0..500 {
                program.allocate(line, 8 * KIB);
                program.churn(6, 49, 8 * KIB);
            }
        }
    });
}

#[test]
fn memory_that_is_never_sampled_is_blamed_on_no_line() {
    assert_true_picture(|program| {
        program.build(1, 8 * MIB, 100);
        program.live += 4 * MIB;
        program.observe();
    });
}

#[test]
fn growth_after_a_long_churn() {
    assert_true_picture(|program| {
        program.churn(1, 200_000, 3 * KIB);
        program.build(2, MIB, 100);
        program.build(3, 4 * MIB, 200);
    });
}

#[test]
fn a_large_block_below_an_earlier_peak() {
    assert_true_picture(|program| {
        program.churn(1, 1, 10 * MIB);
        program.churn(2, 200_000, 3 * KIB);
        program.allocate(3, 4 * MIB);
        program.allocate(4, 8 * MIB);
    });
}

#[test]
fn a_peak_after_rounds_of_smaller_ones() {
    assert_true_picture(|program| {
        for _ in 0..5 {
            let round = program.build(1, 4 * MIB, KIB);
            program.free_all(round);
        }
        program.build(2, 2 * MIB, 300);
        program.build(3, 8 * MIB, 700);
    });
}

#[test]
fn loops_that_free_what_they_take_are_seldom_sampled() {
    const BLOCKS: usize = 1 << 18;
    for each in [64, 3 * KIB, 64 * KIB, MIB, 16 * MIB] {
        for held_at_once in [1, 8, 1024] {
            let mut program = Program::new(0);
            let mut captures_by_half = [0; 2];
            for captures in &mut captures_by_half {
                for _ in 0..BLOCKS / held_at_once {
                    let round = program.build(1, held_at_once * each, each);
                    program.free_all(round);
                }
                *captures = std::mem::take(&mut program.captures);
            }
            let [first, second] = captures_by_half;
            assert!(
                first < 10_000 && second < 500,
                "{held_at_once} of {each}: {first}, {second}"
            );
        }
    }
}

#[test]
fn a_scribbled_picture_is_read_as_far_as_it_makes_sense() {
    let holdings = |words: &[usize]| Vec::from_iter(decode(words).map(|held| held.bytes));
    assert_eq!(holdings(&[7, 1, 0xabc, 9, usize::MAX, 1]), [7]);
    assert_eq!(holdings(&[7]), [0; 0]);
}

#[test]
fn a_reader_never_sees_half_a_picture() {
    let shared: &SharedPicture = Box::leak(bytemuck::zeroed_box());
    let is_done = AtomicBool::new(false);
    std::thread::scope(|threads| {
        threads.spawn(|| {
            for bytes in 1..5000 {
                let addresses = &[bytes; 40];
                shared.set_peak(bytes, [Holding { bytes, addresses }; 8].into_iter());
            }
            is_done.store(true, Relaxed);
        });
        while !is_done.load(Relaxed) {
            let Some(picture) = shared.read() else {
                continue;
            };
            let whole = |held: &Holding| held.addresses == [picture.peak_bytes(); 40];
            assert_eq!(picture.holdings().filter(whole).count(), 8);
        }
    });
}
