//! The one lock, and what becomes of it when a thread ends or the process forks.
//!
//! Locking settles the thread's own lane, so the ledger is always up to date with its reader.

use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, compiler_fence, fence};

use super::account::unsigned;
use super::state::Ledger;
use crate::allocator::map::AccountId;
use crate::allocator::thread::{LANES, Lane, ThreadState};
use crate::os::lock::{Guard, Lock};
use crate::os::sync::{enable_light_fences, wait_for, wait_until};
use crate::os::thread::{ExitHook, around_fork};
use crate::os::time::coarse_millis;

/// Another library's fork handler may wait for a thread that wants the lock. So threads wait for a
/// fork only until no fork has begun or ended for this long.
const FORK_STALL_MILLIS: u64 = 2000;
/// And a fork waits only this long for a holder, which a signal may have stopped.
const FORK_TIMEOUT_MILLIS: u64 = 5000;

static LEDGER: Lock<Ledger> = Lock::new(Ledger::new());
/// The root's bytes, for readers that take no lock.
static SETTLED_BYTES: AtomicI64 = AtomicI64::new(0);
static LAST_FORK_STEP: AtomicU64 = AtomicU64::new(0);
/// This process was forked while a thread that it does not have was changing the ledger.
static IS_INCONSISTENT: AtomicBool = AtomicBool::new(false);

pub struct Locked {
    ledger: Guard<'static, Ledger>,
    /// Dropped after the guard.
    _flag: Locking,
    /// The thread's lane was open until now.
    pub had_credit: bool,
}

/// Tells a signal handler that forks not to wait for the code that it interrupted.
struct Locking(&'static ThreadState);

impl Locking {
    fn begin(thread: &'static ThreadState) -> Self {
        thread.is_locking.set(true);
        compiler_fence(SeqCst);
        Self(thread)
    }
}

impl Drop for Locking {
    fn drop(&mut self) {
        compiler_fence(SeqCst);
        self.0.is_locking.set(false);
    }
}

/// Its holder must neither lock again nor allocate.
pub fn lock() -> Locked {
    let thread = ThreadState::get();
    let mut locked = try_lock(thread, false).unwrap_or_else(|| wait_for_lock(thread));
    if let Some(counts) = locked.catch_up(thread.lane()) {
        locked.had_credit = true;
        thread
            .used_last_credit
            .set(counts.allocations > 0 || counts.blocks != 0);
    }
    locked
}

#[inline]
fn try_lock(thread: &'static ThreadState, passes_forks: bool) -> Option<Locked> {
    let _flag = Locking::begin(thread);
    Some(Locked {
        ledger: LEDGER.try_lock(passes_forks)?,
        _flag,
        had_credit: false,
    })
}

#[cold]
fn wait_for_lock(thread: &'static ThreadState) -> Locked {
    if IS_INCONSISTENT.load(Relaxed) {
        crate::os::die("cannot allocate: this process was forked in the middle of a request");
    }
    wait_for(|| {
        let has_stalled = || coarse_millis() > LAST_FORK_STEP.load(SeqCst) + FORK_STALL_MILLIS;
        let passes_forks = LEDGER.is_kept_for_fork() && (thread.is_forking.get() || has_stalled());
        try_lock(thread, passes_forks)
    })
}

impl Locked {
    /// The calling thread's lane, if it can have one.
    pub fn own_lane(&mut self, thread: &ThreadState) -> Option<&'static Lane> {
        thread.own_lane(|| {
            let will_return_it = ON_EXIT.get()?.as_ref()?.arm();
            will_return_it.then(|| self.accounts.claim_lane())?
        })
    }
}

impl Deref for Locked {
    type Target = Ledger;

    fn deref(&self) -> &Ledger {
        &self.ledger
    }
}

impl DerefMut for Locked {
    fn deref_mut(&mut self) -> &mut Ledger {
        &mut self.ledger
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        SETTLED_BYTES.store(self.accounts[AccountId::ROOT].bytes, Relaxed);
    }
}

/// Exact when no other thread is allocating or freeing. It locks only if another thread has.
pub fn bytes_in_use() -> usize {
    let settled = SETTLED_BYTES.load(Acquire);
    let in_use = unsigned(settled + LANES.drift());
    fence(Acquire);
    let is_whole = !LEDGER.is_taken() && settled == SETTLED_BYTES.load(Relaxed);
    match is_whole || ThreadState::get().is_locking.get() {
        true => in_use,
        false => lock().accounts.figures(AccountId::ROOT).bytes,
    }
}

/// Without it, or without light fences, no thread has a lane and every request takes the lock.
static ON_EXIT: OnceLock<Option<ExitHook>> = OnceLock::new();

/// Sets the process up, once.
pub fn prepare() {
    ON_EXIT.get_or_init(|| {
        around_fork(before_fork, in_parent, in_child);
        enable_light_fences().then(|| ExitHook::new(on_thread_exit))?
    });
}

fn on_thread_exit() {
    // Windows also calls this as the process ends, when it may have killed the lock's holder.
    if cfg!(unix) {
        // Many threads can each free too little to reach the slow path, which trims the map.
        lock().trim_if_due();
    }
    ThreadState::get().retire();
}

/// Does not take the lock, since other fork handlers may allocate. Lanes need not stop either: half
/// of a fast request concerns only a block that the child will never see.
extern "C" fn before_fork() {
    let thread = ThreadState::get();
    thread.is_forking.set(true);
    LAST_FORK_STEP.store(coarse_millis(), SeqCst);
    LEDGER.begin_fork();
    let deadline = coarse_millis() + FORK_TIMEOUT_MILLIS;
    wait_until(|| !LEDGER.is_taken() || thread.is_locking.get() || coarse_millis() > deadline);
}

extern "C" fn in_parent() {
    LAST_FORK_STEP.store(coarse_millis(), SeqCst);
    LEDGER.end_fork();
    ThreadState::get().is_forking.set(false);
}

extern "C" fn in_child() {
    let thread = ThreadState::get();
    IS_INCONSISTENT.store(LEDGER.is_taken() && !thread.is_locking.get(), Relaxed);
    LANES.forget_all_but(thread.lane());
    LEDGER.forget_forks();
    if let Some(mut ledger) = LEDGER.try_lock(true) {
        ledger.accounts.forget_pending();
        // Its picture may lie in memory that is shared with the parent.
        ledger.accounts[AccountId::ROOT].profile = None;
    }
    thread.is_forking.set(false);
}
