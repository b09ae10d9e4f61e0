//! Tells a backtrace's requests from a test's.
//!
//! Printing the first backtrace fills caches of tens of MiB, which are no fault of the test, and
//! std hangs if it is refused meanwhile. Only the stack shows that this is going on, and reading it
//! takes microseconds, so it is read only when there is a reason.

use super::policy;
use crate::allocator::map::LARGEST_MEDIUM;
use crate::allocator::thread::ThreadState;
use crate::os::std_library;

/// Whether a scope's request for `bytes` is a backtrace's.
pub fn is_cause_of(bytes: usize) -> bool {
    let (last_depth, was_making) = ThreadState::get().last_stack_search.get();
    let has_reason = policy::get().backtraces_are_on || bytes > LARGEST_MEDIUM;
    // A loop comes back at the same depth.
    let depth = (&raw const bytes).addr();
    (was_making || has_reason && depth != last_depth) && search_stack(depth)
}

/// Whether the request that is about to be refused is a backtrace's.
pub fn is_cause_of_refusal() -> bool {
    search_stack(0)
}

fn search_stack(depth: usize) -> bool {
    let thread = ThreadState::get();
    let is_making = std_library::is_making_backtrace(thread.context.get().stack_base);
    thread.last_stack_search.set((depth, is_making));
    is_making
}

/// Whether the last search found one. The thread then gets no credit, so that each request is seen.
pub fn is_under_way() -> bool {
    ThreadState::get().last_stack_search.get().1
}
