//! Which blocks get a stack: a sample of them for the profile, and all where leaks are traced.

use crate::allocator::ledger::{AccountId, Books, Locked, MOST_BYTES, Record};
use crate::allocator::stacks::{Gap, Stack};
use crate::allocator::thread::Thread;

/// The gap that takes a block as a sample, if one does. The block is new, or grows by `growth`.
pub fn roll(books: &mut Locked, account: AccountId, bytes: usize, growth: usize) -> Option<Gap> {
    let thread = Thread::get();
    // Without credit, the thread's gap may be old, or another profile's.
    if !books.had_credit {
        thread.start_gap(books.next_gap(account));
    }
    let has_expired = thread.skip_sampling(growth.min(MOST_BYTES)).is_none();
    let gap = thread.gap.get();
    (growth > 0 && gap.takes(bytes, has_expired)).then_some(gap)
}

/// The caller has not locked the ledger, since this takes microseconds.
#[inline(always)] // One frame fewer to unwind.
pub fn stack_here() -> Stack {
    Stack::capture(Thread::get().context.get().stack_base)
}

/// Gives `record` its site and sample. It takes them over from the `old` one, if it was resized.
pub fn mark(
    books: &mut Books,
    record: &mut Record,
    old: Option<&Record>,
    stack: Option<&Stack>,
    gap: Option<Gap>,
) {
    record.site = match old {
        Some(old) => old.site,
        None if books.accounts[record.account].rules.traces_sites => {
            stack.and_then(|stack| books.traces.intern(stack))
        }
        None => None,
    };
    let old = old.and_then(|old| Some((old.sample?, old.size)));
    if (old.is_some() || gap.is_some())
        && let Some((profile, _)) = books.profile(record.account)
    {
        record.sample = match (old, stack.zip(gap)) {
            (Some((sample, size)), _) => Some(profile.resize(sample, size, record.size, stack)),
            (None, Some((stack, gap))) => profile.add(stack, record.size, gap),
            (None, None) => None,
        };
    }
}
