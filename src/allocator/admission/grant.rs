//! A request's way from admission to the ledger.

use super::bounds::{self, Checks};
use super::policy::{self, ProcessLimit};
use super::{Refusal, backtraces, exhaustion, lend, sampling};
use crate::allocator::channel;
use crate::allocator::ledger::{self, AccountId, Locked, Record, context, signed};
use crate::allocator::stacks::Gap;
use crate::os::{Bytes, WarnOnce, debug_assert_nounwind};

#[derive(Clone, Copy)]
pub struct MemoryRequest {
    /// The size of the whole block.
    bytes: usize,
    checks: Checks,
    pub is_for_backtrace: bool,
}

impl MemoryRequest {
    /// The caller has not locked the ledger.
    pub fn new(bytes: usize, checks: Checks) -> Self {
        policy::get();
        let is_in_scope = context::current() != AccountId::ROOT;
        let is_for_backtrace = (is_in_scope || backtraces::is_under_way())
            && backtraces::is_cause_of(bytes)
            || channel::is_giving_up();
        let is_exempt = is_for_backtrace || std::thread::panicking();
        Self {
            bytes,
            checks: if is_exempt { Checks::None } else { checks },
            is_for_backtrace,
        }
    }
}

/// A request that has been admitted, and whose memory is still to be obtained and counted.
///
/// It keeps the ledger locked until [`unlock`](Self::unlock), and takes the lock again as it needs.
/// Meanwhile its bytes are *pending*, and count against every bound, so racing threads cannot all
/// pass.
#[must_use]
pub struct Grant {
    ledger: Option<Locked>,
    checks: Checks,
    account: AccountId,
    /// The size of the block that was recorded, if one was.
    block_bytes: Option<usize>,
    /// What is admitted and not yet counted: only the growth, for a resize.
    growth: usize,
    sampled_by: Option<Gap>,
}

impl Grant {
    /// Admits new memory, or the growth of an `old` block. A refusal unlocks the ledger.
    pub fn admit(
        mut ledger: Locked,
        request: MemoryRequest,
        old: Option<&Record>,
    ) -> Result<Self, Refusal> {
        let MemoryRequest { bytes, checks, .. } = request;
        let account = match old {
            Some(old) => old.account,
            // A panic's message and a backtrace's caches are no fault of the scope.
            None if checks == Checks::None => AccountId::ROOT,
            None => context::current(),
        };
        let growth = bytes.saturating_sub(old.map_or(0, |old| old.size));
        let is_users = !matches!(checks, Checks::None | Checks::Scopes);
        let sampled_by =
            sampling::gap_that_takes(&mut ledger, account, bytes, growth).filter(|_| is_users);

        ledger.accounts.retain(account);
        match bounds::admit(ledger, account, bytes, growth, checks) {
            Ok(ledger) => Ok(Self {
                ledger: Some(ledger),
                checks,
                account,
                block_bytes: None,
                growth,
                sampled_by,
            }),
            Err(refusal) => {
                let is_excused = checks != Checks::None && backtraces::is_cause_of_refusal();
                let mut ledger = ledger::lock();
                if !is_excused {
                    bounds::note_breach(&mut ledger, account, growth, checks);
                }
                ledger.accounts.release(account);
                match is_excused {
                    true => Self::admit(
                        ledger,
                        MemoryRequest {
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
    pub fn check_exhaustion(&mut self, untouched: impl FnOnce() -> usize) -> Result<(), Refusal> {
        let growth = self.growth;
        if self.checks == Checks::Exhaustion
            && growth > 0
            && policy::get().measure.is_some()
            && let Some(footprint) = exhaustion::is_due(self.ledger(), growth)
        {
            self.unlock();
            exhaustion::check(footprint, growth, untouched)?;
        }
        Ok(())
    }

    #[inline]
    pub fn ledger(&mut self) -> &mut Locked {
        self.ledger.get_or_insert_with(|| {
            let mut ledger = ledger::lock();
            add_pending(&mut ledger, self.account, -signed(self.growth));
            ledger
        })
    }

    /// Comes before anything slow.
    pub fn unlock(&mut self) {
        if let Some(mut ledger) = self.ledger.take() {
            add_pending(&mut ledger, self.account, signed(self.growth));
        }
    }

    pub fn account(&self) -> AccountId {
        self.account
    }

    /// Puts a new or resized block in the map, and counts it.
    #[inline(always)] // One frame fewer to unwind.
    pub fn record_block(&mut self, mut record: Record, old: Option<Record>) {
        let (account, sampled_by) = (self.account, self.sampled_by);
        let is_traced = old.is_none() && self.ledger().accounts[account].rules.traces_sites;
        let stack;
        let stack = if is_traced || sampled_by.is_some() {
            self.unlock();
            stack = sampling::stack_here();
            Some(&stack)
        } else {
            None
        };

        let ledger = self.ledger();
        if let Some(resized) = old {
            ledger.end_resize(resized);
        }
        sampling::attach_stack(ledger, &mut record, old.as_ref(), stack, sampled_by);
        ledger.map.insert(record);
        debug_assert_nounwind!(record.account == account && self.block_bytes.is_none());
        self.block_bytes = Some(record.size);
        let old_size = old.map_or(0, |old| old.size);
        self.count(signed(record.size) - signed(old_size), old.is_none().into());
    }

    /// Counts what was obtained.
    pub fn count(&mut self, bytes: i64, blocks: i64) {
        let (account, checks) = (self.account, self.checks);
        debug_assert_nounwind!(bytes <= signed(self.growth));
        // A resize counts as a request of the scope that makes it, whichever scope owns the block.
        let requester = match checks {
            Checks::None => AccountId::ROOT,
            _ => context::current(),
        };
        let ledger = self.ledger();
        ledger.count(account, bytes, blocks);
        ledger.observe(account);
        ledger
            .accounts
            .update(requester, |requester| requester.history.allocations += 1);
        let in_use = ledger.accounts[AccountId::ROOT].bytes;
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
        self.ledger().accounts.release(account);
        lend(self.ledger(), block_bytes);
    }
}

fn add_pending(ledger: &mut Locked, account: AccountId, bytes: i64) {
    ledger
        .accounts
        .update(account, |account| account.pending += bytes);
}

#[cold]
fn warn_of_unchecked_growth(ProcessLimit { bytes, variable }: ProcessLimit) {
    static WARNING: WarnOnce = WarnOnce::new();
    if ledger::bytes_in_use() > bytes {
        WARNING.say(format_args!(
            "requests too small to be checked have gone past the limit of {} ({variable}); lower HOSTALLOC_THRESHOLD to refuse them",
            Bytes(bytes)
        ));
    }
}
