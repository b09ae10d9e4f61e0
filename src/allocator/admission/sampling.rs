//! Which blocks get a stack: a sample of them for the profile, and all where leaks are traced.

use crate::allocator::ledger::{AccountId, Ledger, Locked, MOST_BYTES, Record};
use crate::allocator::stacks::{Gap, Stack};
use crate::allocator::thread::ThreadState;

/// The gap that takes a block as a sample, if one does. The block is new, or grows by `growth`.
pub fn gap_that_takes(
    ledger: &mut Locked,
    account: AccountId,
    bytes: usize,
    growth: usize,
) -> Option<Gap> {
    let thread = ThreadState::get();
    // Without credit, the thread's gap may be old, or another profile's.
    if !ledger.had_credit {
        thread.start_gap(ledger.next_gap(account));
    }
    let has_expired = thread.skip_sampling(growth.min(MOST_BYTES)).is_none();
    let gap = thread.gap.get();
    (growth > 0 && gap.takes(bytes, has_expired)).then_some(gap)
}

/// The caller has not locked the ledger, since this takes microseconds.
#[inline(always)] // One frame fewer to unwind.
pub fn stack_here() -> Stack {
    Stack::capture(ThreadState::get().context.get().stack_base)
}

/// Gives `record` its site and sample. It takes them over from the `old` one, if it was resized.
pub fn attach_stack(
    ledger: &mut Ledger,
    record: &mut Record,
    old: Option<&Record>,
    stack: Option<&Stack>,
    gap: Option<Gap>,
) {
    record.site = match old {
        Some(old) => old.site,
        None if ledger.accounts[record.account].rules.traces_sites => {
            stack.and_then(|stack| ledger.traces.intern(stack))
        }
        None => None,
    };
    let old = old.and_then(|old| Some((old.sample?, old.size)));
    if (old.is_some() || gap.is_some())
        && let Some((profile, _)) = ledger.profile(record.account)
    {
        record.sample = match (old, stack.zip(gap)) {
            (Some((sample, size)), _) => Some(profile.resize(sample, size, record.size, stack)),
            (None, Some((stack, gap))) => profile.add(stack, record.size, gap),
            (None, None) => None,
        };
    }
}
