//! Which account the current thread's requests are charged to.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::lock::lock;
use crate::allocator::map::AccountId;
use crate::allocator::thread::{Context, ThreadState};

/// For threads that have entered none and are attached to none. It changes under the lock.
static DEFAULT_ACCOUNT: AtomicU32 = AtomicU32::new(AccountId::ROOT.0);

pub fn default_account() -> AccountId {
    AccountId(DEFAULT_ACCOUNT.load(Relaxed))
}

/// The caller keeps a handle to `id` until the next call.
#[cfg(feature = "macros")]
pub fn set_default_account(id: AccountId) {
    let mut ledger = lock();
    ledger.accounts.recall(AccountId::ROOT);
    DEFAULT_ACCOUNT.store(id.0, Relaxed);
}

/// The account that this thread is in.
#[inline]
pub fn current() -> AccountId {
    let thread = ThreadState::get();
    let own = thread.context.get().entered.or(thread.attached.get());
    own.unwrap_or_else(default_account)
}

/// Puts this thread in `id` whenever it has entered no other. The caller keeps a handle until the
/// next call.
pub fn attach(id: Option<AccountId>) {
    return_credit();
    ThreadState::get().attached.set(id);
}

/// Runs `work` in `id`, whose handle the caller keeps meanwhile.
pub fn enter<R>(id: AccountId, work: impl FnOnce() -> R) -> R {
    /// Puts `work` in a frame of its own, below `outer`. A captured stack ends there.
    #[inline(never)]
    fn call<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    let outer = Restore::current();
    switch_to(Context {
        entered: Some(id),
        stack_base: (&raw const outer).addr(),
        ..outer.0
    });
    call(work)
}

/// Runs `work` outside every scope: for hostalloc's own caches.
pub fn unscoped<R>(work: impl FnOnce() -> R) -> R {
    enter(AccountId::ROOT, work)
}

/// Runs hostalloc's own `work`, whose requests are neither checked nor charged to a scope.
pub fn internal<R>(work: impl FnOnce() -> R) -> R {
    let _outer = set_internal(true);
    unscoped(work)
}

/// Runs a user's `work` from inside [`internal`], with the checks back on.
#[cfg(feature = "macros")]
pub fn as_user<R>(work: impl FnOnce() -> R) -> R {
    let _outer = set_internal(false);
    work()
}

/// Sends this thread's next request down the slow path.
pub fn return_credit() {
    if ThreadState::get().lane().is_open() {
        drop(lock());
    }
}

/// Goes back to its context when it is dropped, on a panic too.
struct Restore(Context);

impl Restore {
    fn current() -> Self {
        Self(ThreadState::get().context.get())
    }
}

impl Drop for Restore {
    fn drop(&mut self) {
        switch_to(self.0);
    }
}

fn set_internal(is_internal: bool) -> Restore {
    let outer = Restore::current();
    switch_to(Context {
        is_internal,
        ..outer.0
    });
    outer
}

/// Out of line, since it would otherwise be copied four times into each use of [`internal`].
#[inline(never)]
fn switch_to(context: Context) {
    if ThreadState::get().context.replace(context).entered != context.entered {
        return_credit();
    }
}
