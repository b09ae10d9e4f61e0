//! Tells a backtrace's requests from a test's.
//!
//! Printing the first backtrace fills caches of tens of MiB, which are no fault of the test, and
//! std hangs if it is refused meanwhile. Only the stack shows that this is going on, and reading it
//! takes microseconds, so it is read only when there is a reason.

use super::policy;
use crate::allocator::map::LARGEST_MEDIUM;
use crate::allocator::thread::Thread;
use crate::os::std_library;

/// Whether a scope's request for `bytes` is a backtrace's.
pub fn explain(bytes: usize) -> bool {
    let (last_depth, was_making) = Thread::get().last_look.get();
    let has_reason = policy::get().backtraces_are_on || bytes > LARGEST_MEDIUM;
    // A loop comes back at the same depth.
    let depth = (&raw const bytes).addr();
    (was_making || has_reason && depth != last_depth) && look(depth)
}

/// Whether the request that is about to be refused is a backtrace's.
pub fn explain_refusal() -> bool {
    look(0)
}

fn look(depth: usize) -> bool {
    let thread = Thread::get();
    let is_making = std_library::is_making_backtrace(thread.context.get().stack_base);
    thread.last_look.set((depth, is_making));
    is_making
}

/// Whether the last look found one. The thread then gets no credit, so that each request is seen.
pub fn is_under_way() -> bool {
    Thread::get().last_look.get().1
}
