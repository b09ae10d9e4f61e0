//! Blocks that notice when they are overwritten, misaligned or moved without their contents.

use std::alloc::{self, Layout};
use std::hint::black_box;
use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;

use crate::REFUSALS;

/// Mostly small, as in real programs, with enough of every other size to meet each path often.
pub fn any_size(rng: &mut Rng) -> usize {
    let most = match rng.u32(..1000) {
        0..3 => 128 << 10,
        3..50 => 8 << 10,
        _ => 256,
    };
    rng.usize(1..=most)
}

/// A raw block whose first and last bytes hold a mark.
pub struct Block {
    pub start: *mut u8,
    pub layout: Layout,
    mark: u8,
}

// SAFETY: a `Block` is the only owner of its memory.
unsafe impl Send for Block {}

impl Block {
    pub fn new(rng: &mut Rng) -> Option<Self> {
        let align = if rng.u8(..16) == 0 {
            1 << rng.u8(..14)
        } else {
            8
        };
        let layout = Layout::from_size_align(any_size(rng), align).unwrap();
        let zeroed = rng.u8(..4) == 0;
        // SAFETY: the layout is not empty.
        let start = black_box(unsafe {
            if zeroed {
                alloc::alloc_zeroed(layout)
            } else {
                alloc::alloc(layout)
            }
        });
        if start.is_null() {
            REFUSALS.fetch_add(1, Relaxed);
            return None;
        }
        assert_eq!(start.addr() % align, 0);
        let mut block = Self {
            start,
            layout,
            mark: 0,
        };
        if zeroed {
            block.verify();
        }
        block.set_mark(rng.u8(..));
        Some(block)
    }

    pub fn resize(&mut self, size: usize) {
        // SAFETY: the block is live with this layout, and `size` is neither zero nor huge.
        let moved = black_box(unsafe { alloc::realloc(self.start, self.layout, size) });
        if moved.is_null() {
            assert!(size > self.layout.size(), "a shrink was refused");
            REFUSALS.fetch_add(1, Relaxed);
            return self.verify();
        }
        self.start = moved;
        if size >= self.layout.size() {
            self.verify();
        }
        self.layout = Layout::from_size_align(size, self.layout.align()).unwrap();
        self.set_mark(self.mark);
    }

    fn ends(&self) -> [*mut u8; 2] {
        [self.start, self.start.wrapping_add(self.layout.size() - 1)]
    }

    fn set_mark(&mut self, mark: u8) {
        self.mark = mark;
        // SAFETY: both ends are inside the block.
        self.ends()
            .into_iter()
            .for_each(|end| unsafe { end.write(mark) });
    }

    fn verify(&self) {
        // SAFETY: both ends are inside the block, and were written or zeroed.
        assert_eq!(self.ends().map(|end| unsafe { end.read() }), [self.mark; 2]);
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.verify();
        // SAFETY: the block is live with this layout.
        unsafe { alloc::dealloc(self.start, self.layout) };
    }
}
