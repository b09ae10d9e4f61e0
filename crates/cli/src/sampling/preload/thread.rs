//! The sampler's state for one thread, and the countdown to its next sample.
//!
//! Sampling points lie among the bytes that the thread allocates. A block that holds one stands for
//! all the bytes since the point before, so the samples of a growing heap add up to its size. The
//! gaps vary by half either way, so that no loop falls into step with them.

use core::arch::{asm, global_asm};
use core::cell::Cell;
use core::sync::atomic::Ordering::Relaxed;

use hostalloc_stacks::mix;

use crate::process::Process;

/// While the heap grows, samples lie 1/512 of the peak apart, and at least 32 KiB.
type Pace = hostalloc_stacks::pace::Pace<{ 256 << 10 }, 8>;

/// Only samples show a climb here, so a small heap's interval widens no further than this.
const WIDEST_INTERVAL: usize = 256 << 10;
/// Or than this, while so many samples in a row have each been freed before the next.
const WIDEST_IN_CHURN: usize = 1 << 20;
const CHURN_SAMPLES: usize = 16;

/// It starts as zeros, which are valid for it.
#[repr(C)]
pub struct Thread {
    /// The bytes to the next sampling point.
    left: Cell<usize>,
    /// What the block at that point will stand for. Zero until the thread has begun to count.
    gap: Cell<usize>,
    interval: Cell<usize>,
    pace: Cell<Pace>,
    random: Cell<u64>,
    /// The owner that the pace is for, and what its level was when this thread began.
    paced_owner: Cell<usize>,
    base_level: Cell<usize>,
    short_lived_samples: Cell<usize>,
    pub is_sampling: Cell<bool>,
    /// It holds the lock on the list of mappings, or is waiting for it.
    pub wants_mappings: Cell<bool>,
    /// The address and the number of its previous sample.
    pub previous: Cell<(usize, usize)>,
    pub last_unsampled_mapping: Cell<usize>,
    pub is_main: Cell<bool>,
    pub owner: Cell<usize>,
    /// Zero in the owner's own thread.
    pub helper: Cell<usize>,
    pub sample_at_start: Cell<usize>,
    pub has_put_off_its_end: Cell<bool>,
}

// Stable Rust has no `#[thread_local]`. This is the initial-exec model, which never allocates.
global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".p2align 4",
    ".globl hostalloc_thread",
    ".hidden hostalloc_thread",
    "hostalloc_thread: .zero {}",
    ".popsection",
    const size_of::<Thread>(),
);

impl Thread {
    #[inline(always)]
    pub fn get() -> &'static Self {
        let thread: *const Self;
        // SAFETY: this is the address of the calling thread's copy. `Thread` is not `Sync`, so the
        // reference stays in that thread.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("mov {0}, fs:0", "add {0}, [rip + hostalloc_thread@GOTTPOFF]",
                out(reg) thread, options(pure, nomem, nostack));
            #[cfg(target_arch = "aarch64")]
            asm!("mrs {0}, tpidr_el0", "adrp {1}, :gottprel:hostalloc_thread",
                "ldr {1}, [{1}, :gottprel_lo12:hostalloc_thread]", "add {0}, {0}, {1}",
                out(reg) thread, out(reg) _, options(pure, nomem, nostack));
            &*thread
        }
    }

    /// Counts a block, unless it may hold a sampling point.
    #[inline(always)]
    pub fn passes(&self, bytes: usize) -> bool {
        let passes = bytes < self.left.get();
        if passes {
            self.left.set(self.left.get() - bytes);
        }
        passes
    }

    pub fn pass_all(&self) {
        self.left.set(usize::MAX);
    }

    /// Has the next block start a new count.
    pub fn restart(&self) {
        self.left.set(0);
        self.gap.set(0);
    }

    /// For the main thread of a new process. A first sample costs many page faults, and most small
    /// programs end before this gap does.
    pub fn start_with_wide_gap(&self, process: &Process) {
        self.begin_pace(process);
        self.interval.set(WIDEST_INTERVAL);
        self.draw_gap();
    }

    /// The owner that its blocks are counted for in this process.
    pub fn account(&self, process: &Process) -> usize {
        self.owner.get().max(process.marked_owner.load(Relaxed))
    }

    /// Counts a block that did not pass. Returns the bytes that it stands for, if it is a sample.
    pub fn weigh(&self, process: &Process, bytes: usize) -> Option<usize> {
        if self.gap.get() == 0 {
            self.begin_pace(process);
            let seed = [self.paced_owner.get(), self.helper.get()];
            self.random.set(mix(mix(1, seed[0] as u64), seed[1] as u64));
            // The first point falls anywhere in a gap, so that short threads add up too.
            self.gap.set(self.interval.get());
            self.left.set(1 + self.below(self.interval.get()));
            if self.passes(bytes) {
                return None;
            }
        }
        // No gap is this long, so every such block is a sample, and stands only for itself.
        if bytes >= self.interval.get() / 2 * 3 {
            return Some(bytes);
        }
        let (mut weight, mut beyond) = (0, bytes);
        while beyond >= self.left.get() {
            beyond -= self.left.get();
            weight += self.gap.get();
            self.draw_gap();
        }
        self.left.set(self.left.get() - beyond);
        Some(weight).filter(|&weight| weight > 0)
    }

    /// Adjusts the pace for a sample that is being taken.
    pub fn sampled(&self, process: &Process, did_previous_last: bool) {
        if self.paced_owner.get() != self.account(process) {
            self.begin_pace(process);
        }
        let level = process.level(self.paced_owner.get() as u8).load(Relaxed);
        self.base_level.set(self.base_level.get().min(level));
        let mut pace = self.pace.get();
        pace.sampled(1);
        pace.observe(level - self.base_level.get());
        self.pace.set(pace);

        let streak = self.short_lived_samples.get() + 1;
        self.short_lived_samples
            .set(if did_previous_last { 0 } else { streak });
        let widest = match self.short_lived_samples.get() {
            ..CHURN_SAMPLES => WIDEST_INTERVAL,
            _ => WIDEST_IN_CHURN,
        };
        let interval = pace.interval().min(widest.max(pace.usual_stride() / 8));
        self.interval.set(interval);
        if self.left.get() > interval / 2 * 3 {
            self.draw_gap();
        }
    }

    fn begin_pace(&self, process: &Process) {
        let owner = self.account(process);
        self.paced_owner.set(owner);
        self.base_level
            .set(process.level(owner as u8).load(Relaxed));
        self.pace.set(Pace::START);
        self.interval.set(Pace::START.interval());
        self.short_lived_samples.set(0);
    }

    fn draw_gap(&self) {
        let interval = self.interval.get();
        self.gap.set(interval / 2 + self.below(interval));
        self.left.set(self.gap.get());
    }

    fn below(&self, bound: usize) -> usize {
        self.random.set(self.random.get().wrapping_add(1));
        let random = mix(mix(0, self.random.get()), 0) >> 32;
        ((random * bound as u64) >> 32) as usize
    }
}
