//! Return addresses, captured into an array. `std::backtrace` allocates, and takes a lock that a
//! panic also takes.

#![allow(unsafe_code)]

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use unwinder::walk;

/// Without inlining, std alone can put twenty frames between an allocation and its user.
pub const DEEPEST: usize = 128;

/// The innermost frames of a call stack.
#[derive(Clone, Copy)]
pub struct Stack {
    depth: usize,
    digest: u64,
    addresses: [usize; DEEPEST],
}

impl Stack {
    pub const EMPTY: Self = Self {
        depth: 0,
        digest: 0,
        addresses: [0; DEEPEST],
    };

    /// Captures the frames that lie below the stack address `base`. Unwinding is the whole cost of
    /// tracing, so it pays to stop at the frame that entered the scope.
    #[inline(always)]
    pub fn capture(base: usize) -> Self {
        let mut stack = Self::EMPTY;
        walk(|address, stack_pointer| {
            stack.push(address);
            stack.depth < DEEPEST && stack_pointer < base
        });
        stack
    }

    /// Return addresses, innermost first.
    pub fn addresses(&self) -> &[usize] {
        &self.addresses[..self.depth]
    }

    /// A hash of the addresses.
    pub fn digest(&self) -> u64 {
        self.digest
    }

    #[inline(always)]
    fn push(&mut self, address: usize) {
        if address != 0 && self.depth < DEEPEST {
            self.addresses[self.depth] = address;
            self.depth += 1;
            self.digest = hostalloc_stacks::mix(self.digest, address as u64);
        }
    }
}

impl PartialEq for Stack {
    fn eq(&self, other: &Self) -> bool {
        self.addresses() == other.addresses()
    }
}

#[cfg(test)]
impl FromIterator<usize> for Stack {
    fn from_iter<I: IntoIterator<Item = usize>>(addresses: I) -> Self {
        let mut stack = Self::EMPTY;
        addresses
            .into_iter()
            .for_each(|address| stack.push(address));
        stack
    }
}

/// Changes whenever a stack passes through a module that is new at its address.
pub fn module_changes() -> usize {
    MODULE_CHANGES.load(Relaxed)
}

static MODULE_CHANGES: AtomicUsize = AtomicUsize::new(0);

#[cfg(all(
    feature = "macros",
    target_os = "linux",
    target_pointer_width = "64",
    target_endian = "little",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]
mod unwinder {
    use std::sync::atomic::AtomicU64;

    use hostalloc_stacks::{mix, unwind};

    use super::{MODULE_CHANGES, Relaxed};

    const SLOTS: usize = 1024;
    /// The identity of the module that was last seen at an address.
    static SEEN: [AtomicU64; SLOTS] = [const { AtomicU64::new(0) }; SLOTS];

    /// Gives `visit` each frame's return address and stack pointer, until it returns false.
    #[inline(always)]
    pub fn walk(mut visit: impl FnMut(usize, usize) -> bool) {
        let mut last = 0;
        unwind::walk(|call| {
            if call.module.identity != last {
                last = call.module.identity;
                let seen = &SEEN[mix(0, call.module.code.start as u64) as usize % SLOTS];
                if seen.load(Relaxed) != last {
                    seen.store(last, Relaxed);
                    MODULE_CHANGES.fetch_add(1, Relaxed);
                }
            }
            visit(call.return_address, call.stack_pointer)
        });
    }
}

/// The system's own, which trusts the unwind tables.
#[cfg(not(all(
    feature = "macros",
    target_os = "linux",
    target_pointer_width = "64",
    target_endian = "little",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
mod unwinder {
    #[cfg(feature = "macros")]
    #[inline(always)]
    pub fn walk(mut visit: impl FnMut(usize, usize) -> bool) {
        let visit = |frame: &backtrace::Frame| visit(frame.ip().addr(), frame.sp().addr());
        // SAFETY: the synchronisation that this skips protects dbghelp, which only 32-bit Windows
        // unwinds with. There nothing is captured.
        (!cfg!(all(windows, target_pointer_width = "32")))
            .then(|| unsafe { backtrace::trace_unsynchronized(visit) });
    }

    #[cfg(not(feature = "macros"))]
    pub fn walk(_visit: impl FnMut(usize, usize) -> bool) {}
}
