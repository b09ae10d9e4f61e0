//! The decision itself: the scopes' limits, then the process's, then the headroom.

use super::policy::{self, Policy};
use super::{Refusal, headroom};
use crate::allocator::ledger::{
    self, Account, AccountId, Locked, MOST_BYTES, context, signed, unsigned,
};
use crate::allocator::thread::ThreadState;

const ROOT: AccountId = AccountId::ROOT;

/// What a request is held against. Each but the first includes its scopes' rules.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Checks {
    /// Refusing it would hang the thread, which holds a lock to print a panic or a backtrace.
    None,
    Scopes,
    /// It is refused only if the kernel would otherwise kill.
    Exhaustion,
    /// For memory that is already resident, and so takes no headroom.
    #[cfg_attr(not(feature = "device"), expect(dead_code))]
    Limit,
    LimitAndHeadroom,
}

impl Checks {
    /// For a block of this size, asked of the allocator.
    pub fn for_block(block_bytes: usize, threshold: usize) -> Self {
        let thread = ThreadState::get();
        if thread.context.get().is_internal {
            Self::Scopes
        } else if block_bytes > threshold || thread.is_fallible.get() {
            Self::LimitAndHeadroom
        } else {
            Self::Exhaustion
        }
    }
}

/// Holds a request against its scopes' rules and the bounds. `growth` is what it adds to the block.
#[inline]
pub fn admit(
    mut ledger: Locked,
    account: AccountId,
    block_bytes: usize,
    growth: usize,
    checks: Checks,
) -> Result<Locked, Refusal> {
    if growth == 0 {
        return Ok(ledger);
    }
    let has_rules = checks != Checks::None && ledger.accounts[account].has_rules;
    let mut picked = None;
    if has_rules {
        let pick = |scope: &mut Account| picked = scope.picks_for_failure(block_bytes).or(picked);
        ledger.accounts.update(account, pick);
    }
    if let Some(number) = picked {
        return Err(Refusal::injected(growth, number));
    }
    let mut ledger = fit(ledger, account, growth, checks)?;
    if has_rules {
        ledger.accounts.note_soft_breaches(account, growth);
    }
    Ok(ledger)
}

/// Notes a refused request with the scope whose limit refused it, if one did.
pub fn note_breach(ledger: &mut Locked, account: AccountId, bytes: usize, checks: Checks) {
    if let Some((scope, ..)) = broken_limit(ledger, account, bytes, checks) {
        ledger.accounts[scope].history.breach.get_or_insert(bytes);
    }
}

/// Finds room for `bytes` more in `account`, which stays open meanwhile. The lock is let go only to
/// read the free memory, and the room is there for as long as it is held after that.
#[inline]
fn fit(
    mut ledger: Locked,
    account: AccountId,
    bytes: usize,
    checks: Checks,
) -> Result<Locked, Refusal> {
    fit_limits(&mut ledger, account, bytes, checks)?;
    let measure = policy::get().measure;
    let Some(measure) = measure.filter(|_| checks == Checks::LimitAndHeadroom) else {
        return Ok(ledger);
    };
    let has_room = |ceiling| signed(bytes) <= ledger.accounts[ROOT].room(ceiling);
    if headroom::recent_ceiling().is_some_and(has_room) {
        return Ok(ledger);
    }

    drop(ledger);
    let headroom = headroom::measure(measure, Some(bytes));
    let mut ledger = ledger::lock();
    fit_limits(&mut ledger, account, bytes, checks)?;
    if let Some(headroom::Headroom { ceiling, bound, .. }) = headroom {
        let fitted = ledger.accounts.fit(ROOT, bytes, ceiling);
        fitted.map_err(|in_use| Refusal::headroom(bytes, in_use, ceiling, bound))?;
    }
    Ok(ledger)
}

fn fit_limits(
    ledger: &mut Locked,
    account: AccountId,
    bytes: usize,
    checks: Checks,
) -> Result<(), Refusal> {
    if bytes >= MOST_BYTES {
        return Err(Refusal::overflow(bytes));
    }
    if let Some((scope, limit, in_use)) = broken_limit(ledger, account, bytes, checks) {
        return Err(Refusal::scope_limit(
            bytes,
            in_use,
            limit,
            &ledger.accounts[scope].name,
        ));
    }
    if matches!(checks, Checks::Limit | Checks::LimitAndHeadroom)
        && let Some(limit) = policy::get().limit
    {
        let fitted = ledger.accounts.fit(ROOT, bytes, limit.bytes);
        fitted.map_err(|in_use| Refusal::limit(bytes, in_use, limit))?;
    }
    let fitted = ledger.accounts.fit(ROOT, bytes, MOST_BYTES);
    fitted.map_err(|_| Refusal::overflow(bytes))
}

/// Of the hard limits that have no room for `bytes`, the scope, limit and bytes in use of the one
/// that has the least.
fn broken_limit(
    ledger: &mut Locked,
    account: AccountId,
    bytes: usize,
    checks: Checks,
) -> Option<(AccountId, usize, usize)> {
    let mut broken = None;
    let mut next = Some(account).filter(|_| checks != Checks::None);
    while let Some(id) = next.filter(|&id| ledger.accounts[id].has_rules) {
        if let Some(limit) = ledger.accounts[id].hard_limit()
            && let Err(in_use) = ledger.accounts.fit(id, bytes, limit)
        {
            let candidates = broken.into_iter().chain([(id, limit, in_use)]);
            broken = candidates.min_by_key(|&(_, limit, in_use)| limit.saturating_sub(in_use));
        }
        next = ledger.accounts.parent(id);
    }
    broken
}

/// Whether `bytes` would be admitted now. Charges nothing.
pub fn check(bytes: usize) -> Result<(), Refusal> {
    policy::get();
    let checks = match std::thread::panicking() || bytes == 0 {
        true => Checks::None,
        false => Checks::LimitAndHeadroom,
    };
    fit(ledger::lock(), context::current(), bytes, checks).map(drop)
}

/// The largest request that would be admitted now, if anything bounds it.
pub fn available() -> Option<usize> {
    let Policy { limit, measure, .. } = *policy::get();
    let headroom = measure.and_then(|measure| headroom::measure(measure, None));
    let ceilings = [
        limit.map(|limit| limit.bytes),
        headroom.map(|found| found.ceiling),
    ];

    let accounts = &mut ledger::lock().accounts;
    let mut least = None;
    let mut next = Some(context::current());
    while let Some(id) = next {
        let bound = match id {
            ROOT => ceilings.into_iter().flatten().min(),
            _ => accounts[id].hard_limit(),
        };
        let in_use = accounts.figures(id).bytes + unsigned(accounts[id].pending);
        let room = bound.map(|bound| bound.saturating_sub(in_use));
        least = least.into_iter().chain(room).min();
        next = accounts.parent(id);
    }
    least
}
