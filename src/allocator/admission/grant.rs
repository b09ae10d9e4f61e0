//! A request's way from admission to the books.

use super::bounds::{self, Checks};
use super::policy::{self, Limit};
use super::{Refusal, backtraces, exhaustion, lend, marks};
use crate::allocator::channel;
use crate::allocator::ledger::{self, AccountId, Locked, Record, context, signed};
use crate::allocator::stacks::Gap;
use crate::os::{Bytes, WarnOnce};

#[derive(Clone, Copy)]
pub struct Request {
    /// The size of the whole block.
    bytes: usize,
    checks: Checks,
    pub is_for_backtrace: bool,
}

impl Request {
    /// The caller has not locked the ledger.
    pub fn new(bytes: usize, checks: Checks) -> Self {
        policy::get();
        let is_in_scope = context::current() != AccountId::ROOT;
        let is_for_backtrace = (is_in_scope || backtraces::is_under_way())
            && backtraces::explain(bytes)
            || channel::is_giving_up();
        let is_exempt = is_for_backtrace || std::thread::panicking();
        Self {
            bytes,
            checks: if is_exempt { Checks::None } else { checks },
            is_for_backtrace,
        }
    }
}

/// Leave to obtain memory.
///
/// It keeps the ledger locked until [`unlock`](Self::unlock), and takes the lock again as it needs.
/// Meanwhile its bytes are *pending*, and count against every bound, so racing threads cannot all
/// pass.
#[must_use]
pub struct Grant {
    books: Option<Locked>,
    checks: Checks,
    account: AccountId,
    /// The size of the block that was entered, if one was.
    block_bytes: Option<usize>,
    /// What is admitted and not yet counted: only the growth, for a resize.
    growth: usize,
    sampled_by: Option<Gap>,
}

impl Grant {
    /// Admits new memory, or the growth of an `old` block. A refusal unlocks the ledger.
    pub fn admit(
        mut books: Locked,
        request: Request,
        old: Option<&Record>,
    ) -> Result<Self, Refusal> {
        let Request { bytes, checks, .. } = request;
        let account = match old {
            Some(old) => old.account,
            // A panic's message and a backtrace's caches are no fault of the scope.
            None if checks == Checks::None => AccountId::ROOT,
            None => context::current(),
        };
        let growth = bytes.saturating_sub(old.map_or(0, |old| old.size));
        let is_users = !matches!(checks, Checks::None | Checks::Scopes);
        let sampled_by = marks::roll(&mut books, account, bytes, growth).filter(|_| is_users);

        books.accounts.retain(account);
        match bounds::pass(books, account, bytes, growth, checks) {
            Ok(books) => Ok(Self {
                books: Some(books),
                checks,
                account,
                block_bytes: None,
                growth,
                sampled_by,
            }),
            Err(refusal) => {
                let is_excused = checks != Checks::None && backtraces::explain_refusal();
                let mut books = ledger::lock();
                if !is_excused {
                    bounds::note_breach(&mut books, account, growth, checks);
                }
                books.accounts.release(account);
                match is_excused {
                    true => Self::admit(
                        books,
                        Request {
                            checks: Checks::None,
                            ..request
                        },
                        old,
                    ),
                    false => Err(refusal),
                }
            }
        }
    }

    /// Refuses a request that no bound has checked, if it would exhaust the memory. `untouched`
    /// gives the part of it that is not resident yet.
    pub fn guard(&mut self, untouched: impl FnOnce() -> usize) -> Result<(), Refusal> {
        let growth = self.growth;
        if self.checks == Checks::Exhaustion
            && growth > 0
            && policy::get().measure.is_some()
            && let Some(footprint) = exhaustion::is_due(self.books(), growth)
        {
            self.unlock();
            exhaustion::look(footprint, growth, untouched)?;
        }
        Ok(())
    }

    #[inline]
    pub fn books(&mut self) -> &mut Locked {
        self.books.get_or_insert_with(|| {
            let mut books = ledger::lock();
            add_pending(&mut books, self.account, -signed(self.growth));
            books
        })
    }

    /// Comes before anything slow.
    pub fn unlock(&mut self) {
        if let Some(mut books) = self.books.take() {
            add_pending(&mut books, self.account, signed(self.growth));
        }
    }

    pub fn account(&self) -> AccountId {
        self.account
    }

    /// Puts a new or resized block in the map, and counts it.
    #[inline(always)] // One frame fewer to unwind.
    pub fn enter(&mut self, mut record: Record, old: Option<Record>) {
        let (account, sampled_by) = (self.account, self.sampled_by);
        let is_traced = old.is_none() && self.books().accounts[account].rules.traces_sites;
        let stack;
        let stack = if is_traced || sampled_by.is_some() {
            self.unlock();
            stack = marks::stack_here();
            Some(&stack)
        } else {
            None
        };

        let books = self.books();
        if let Some(resized) = old {
            books.end_resize(resized);
        }
        marks::mark(books, &mut record, old.as_ref(), stack, sampled_by);
        books.map.insert(record);
        self.block_bytes = Some(record.size);
        let old_size = old.map_or(0, |old| old.size);
        self.count(signed(record.size) - signed(old_size), old.is_none().into());
    }

    /// Counts what was obtained.
    pub fn count(&mut self, bytes: i64, blocks: i64) {
        let (account, checks) = (self.account, self.checks);
        // A resize is the doing of the scope that makes it, whichever scope pays.
        let doer = match checks {
            Checks::None => AccountId::ROOT,
            _ => context::current(),
        };
        let books = self.books();
        books.count(account, bytes, blocks);
        books.observe(account);
        books
            .accounts
            .update(doer, |doer| doer.history.allocations += 1);
        let in_use = books.accounts[AccountId::ROOT].bytes;
        self.growth = 0;

        if checks == Checks::Exhaustion
            && let Some(limit) = policy::get().limit
            && in_use > signed(limit.bytes)
        {
            self.unlock();
            warn_of_unchecked_growth(limit);
        }
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        let account = self.account;
        let block_bytes = self.block_bytes;
        self.books().accounts.release(account);
        lend(self.books(), block_bytes);
    }
}

fn add_pending(books: &mut Locked, account: AccountId, bytes: i64) {
    books
        .accounts
        .update(account, |account| account.pending += bytes);
}

#[cold]
fn warn_of_unchecked_growth(Limit { bytes, variable }: Limit) {
    static WARNING: WarnOnce = WarnOnce::new();
    if ledger::bytes_in_use() > bytes {
        WARNING.say(format_args!(
            "requests too small to be checked have gone past the limit of {} ({variable}); lower HOSTALLOC_THRESHOLD to refuse them",
            Bytes(bytes)
        ));
    }
}
