//! The settings, resolved into the bounds that admission applies.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::allocator::channel;
use crate::allocator::ledger::context::internal;
use crate::allocator::ledger::{self, AccountId};
use crate::allocator::stacks::Profile;
use crate::allocator::thread::ThreadState;
use crate::os::memory::{self, Measure};
use crate::os::{self, WarnOnce, env, std_library};
use crate::settings::{self, Amount};

#[derive(Clone, Copy)]
pub struct ProcessLimit {
    pub bytes: usize,
    pub variable: &'static str,
}

pub struct Policy {
    pub limit: Option<ProcessLimit>,
    pub measure: Option<Measure>,
    /// The allocator checks only larger blocks against those two.
    pub threshold: usize,
    pub fills: bool,
    pub backtraces_are_on: bool,
    /// Then some frees are never seen, and some blocks that are freed were never seen.
    pub std_is_shared: bool,
}

static POLICY: OnceLock<Policy> = OnceLock::new();
static EXPECTS_STALE: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn get() -> &'static Policy {
    started().unwrap_or_else(start)
}

#[inline]
pub fn started() -> Option<&'static Policy> {
    POLICY.get()
}

/// The process's limit in bytes, if it has one and checks are on.
pub fn limit() -> Option<usize> {
    get().limit.map(|limit| limit.bytes)
}

/// The most that the process could have on an idle machine, under its limit.
pub fn most_possible_bytes() -> Option<usize> {
    limit()
        .into_iter()
        .chain(internal(memory::most_possible))
        .min()
}

/// An amount in bytes, on this machine or in this container.
pub fn resolve(amount: Amount) -> Option<usize> {
    static UNKNOWN_TOTAL: WarnOnce = WarnOnce::new();
    let Amount::Percent(_) = amount else {
        return amount.resolve(0);
    };
    let total = internal(memory::total);
    if total.is_none() {
        UNKNOWN_TOTAL.say(format_args!(
            "the size of memory cannot be read, so a limit of {amount} is not applied; give a size"
        ));
    }
    amount.resolve(total?)
}

/// Whether any new block, however small, may cover *stale* records: those of blocks that were freed
/// behind the ledger's back.
#[inline]
pub fn expects_stale() -> bool {
    EXPECTS_STALE.load(Relaxed)
}

pub fn expect_stale() {
    EXPECTS_STALE.store(true, Relaxed);
}

#[cold]
fn start() -> &'static Policy {
    static WHILE_STARTING: Policy = Policy {
        limit: None,
        measure: None,
        threshold: usize::MAX,
        fills: false,
        backtraces_are_on: false,
        std_is_shared: false,
    };
    match ThreadState::get().context.get().is_internal {
        true => &WHILE_STARTING,
        false => POLICY.get_or_init(from_settings),
    }
}

fn from_settings() -> Policy {
    let settings = settings::get();
    ledger::prepare();
    memory::prepare();
    // The first Rust thread is the test harness's own, and goes on allocating beside the test.
    let thread = ThreadState::get();
    if thread.context.get().entered.is_none() && thread.attached.get().is_none() {
        thread.attached.set(Some(AccountId::ROOT));
    }
    let mirror = channel::inherited().filter(|_| settings.sites);
    if let Some(profile) = mirror.and_then(|channel| Profile::new(Some(channel.picture()))) {
        ledger::start_profile(AccountId::ROOT, profile);
    }

    let variable = settings.source("HOSTALLOC_LIMIT").unwrap_or_default();
    let limit = resolve(settings.limit).filter(|_| settings.check);
    let measure = settings.free_memory.0.filter(|_| settings.check);
    let backtraces = env::get("RUST_LIB_BACKTRACE").or_else(|| env::get("RUST_BACKTRACE"));
    let std_is_shared = std_library::is_shared();
    if std_is_shared {
        expect_stale();
        os::say(format_args!(
            "warning: std is a shared library (-C prefer-dynamic), and its own requests bypass the allocator, so figures are rough, and leaks and misuse are not checked"
        ));
    }
    Policy {
        limit: limit.map(|bytes| ProcessLimit { bytes, variable }),
        measure,
        threshold: match limit.is_some() || measure.is_some() {
            true => settings.threshold,
            false => usize::MAX,
        },
        fills: settings.fill.is_some() || settings.fill_freed.is_some(),
        backtraces_are_on: backtraces.is_some_and(|value| value.as_bytes() != b"0"),
        std_is_shared,
    }
}
