//! What is live, how much it is, and whose it is. Nothing here allocates from the heap.
//!
//! One [`lock`] guards the [`Ledger`]: the map, and an account for each scope. Threads seldom take
//! it, because they work on credit that an account has lent to their lanes.

mod account;
mod accounts;
pub mod context;
mod credit;
mod handle;
mod lock;
mod state;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub use account::{Account, Figures, MOST_BYTES, Name, Rules, signed, unsigned};
pub use handle::Handle;
pub use lock::{Locked, bytes_in_use, lock, prepare};
pub use state::Ledger;

pub use crate::allocator::map::{AccountId, Record};
use crate::allocator::stacks::{Profile, Stack};
use crate::os::pages::{PageVec, Pages};
use crate::os::std_library;

static PINNED_IDLE: AtomicUsize = AtomicUsize::new(0);

pub fn figures(account: AccountId) -> Figures {
    lock().accounts.exact_figures(account)
}

/// The figures of the whole process. They stop no thread, and are exact when the others are quiet.
pub fn process_figures() -> Figures {
    lock().accounts.figures(AccountId::ROOT)
}

/// The figures of the scope that has adopted the process's new threads, or else of the process.
pub fn test_figures() -> Figures {
    lock().accounts.figures(context::default_account())
}

/// How many times credit has been recalled from other threads.
pub fn recalls() -> u64 {
    lock().accounts.recalls
}

/// The blocks that would be leaks of `account`. None, if std frees blocks unseen.
pub fn leaked_records(account: AccountId) -> PageVec<Record> {
    let is_knowable = !std_library::is_shared();
    let mut ledger = lock();
    if !is_knowable || ledger.accounts.exact_figures(account).blocks == 0 {
        return PageVec::new_in(Pages);
    }
    ledger.records(|accounts, record| accounts.leak_owners(record.account).any(|id| id == account))
}

/// Where a block was allocated, if it was traced and is still live.
pub fn traced_stack(record: &Record) -> Option<Stack> {
    lock().traces.stack(record.site?)
}

/// Samples the blocks of `account`, which is new or the root.
pub fn start_profile(account: AccountId, profile: Profile) {
    let mut ledger = lock();
    ledger.accounts.recall(account);
    ledger.accounts[account].profile.get_or_insert(profile);
}

/// The same, unless sampling is off, or the whole process is sampled for its parent.
#[cfg(feature = "macros")]
pub fn start_sampling(account: AccountId) {
    let is_wanted =
        crate::settings::get().sites && crate::allocator::channel::inherited().is_none();
    if let Some(profile) = is_wanted.then(|| Profile::new(None)).flatten() {
        start_profile(account, profile);
    }
}

/// What held the peak of `account`, or of its nearest ancestor that has a profile.
#[cfg(feature = "macros")]
pub fn picture(account: AccountId) -> Option<crate::allocator::stacks::Picture> {
    let mut ledger = lock();
    ledger.observe(account);
    ledger.profile(account)?.0.picture()
}

/// Pinned memory that is kept for reuse. It is resident, but not in use.
pub fn pinned_idle() -> usize {
    PINNED_IDLE.load(Relaxed)
}

#[cfg(feature = "device")]
pub fn set_pinned_idle(bytes: usize) {
    PINNED_IDLE.store(bytes, Relaxed);
}
