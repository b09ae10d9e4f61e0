//! Skips that must be failures, for a harness that skips its tests without asking.

use std::fmt::Display;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use hostalloc::__private::settings::{self, OnSkip};
use hostalloc::__private::{Text, say};

pub const FORBIDS: &str = "HOSTALLOC_ON_SKIP=fail forbids a skip";

static FORBIDDEN: AtomicUsize = AtomicUsize::new(0);
static FORBIDDEN_BEFORE_TEST: AtomicUsize = AtomicUsize::new(0);

/// A call has failed in the running test, and no skip has been put down to it yet.
static HAS_CAUSE: AtomicBool = AtomicBool::new(false);

static OBJECTION: Mutex<Text<512>> = Mutex::new(Text::new());

/// The process that noted the last one, so that a forked child keeps its own exit status.
static PROCESS: AtomicU32 = AtomicU32::new(0);

pub fn are_forbidden() -> bool {
    settings::get().on_skip == OnSkip::Fail
}

pub fn begin_test() {
    HAS_CAUSE.store(false, Relaxed);
    *objection() = Text::new();
    FORBIDDEN_BEFORE_TEST.store(forbidden(), Relaxed);
}

pub fn note_failed_call() {
    HAS_CAUSE.store(true, Relaxed);
    // The lock may be another thread's, or that of a thread which a `fork` left behind.
    if let Ok(mut objection) = OBJECTION.try_lock() {
        *objection = Text::new();
    }
}

/// Says why the call that has just failed is no reason for a skip.
pub fn rule_out(reason: &dyn Display) {
    if let Ok(mut objection) = OBJECTION.try_lock() {
        *objection = Text::format(format_args!("{reason}"));
    }
}

/// Why the running test's last failed call is no reason for a skip, or empty.
pub fn objection() -> MutexGuard<'static, Text<512>> {
    OBJECTION.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether the running test has had a forbidden skip.
pub fn fail_the_test() -> bool {
    forbidden() > FORBIDDEN_BEFORE_TEST.load(Relaxed)
}

/// How many forbidden skips this process has noted.
fn forbidden() -> usize {
    match PROCESS.load(Relaxed) == std::process::id() {
        true => FORBIDDEN.load(Relaxed),
        false => 0,
    }
}

/// Exit handlers run in reverse, and this one ends the process, so it comes before all others.
pub fn watch_exit() {
    if are_forbidden() {
        // SAFETY: the handler takes no arguments, and being `extern "C"` it cannot unwind.
        unsafe { libc::atexit(fail_if_any) };
    }
}

extern "C" fn fail_if_any() {
    let count = forbidden();
    if count == 0 {
        return;
    }
    // SAFETY: null asks for every stream, which `_exit` would leave unwritten.
    unsafe { libc::fflush(null_mut()) };
    let requests = if count == 1 { "request" } else { "requests" };
    say(format_args!(
        "FAILED: the harness was left to skip {count} refused {requests}; {FORBIDS}"
    ));
    // SAFETY: it takes any status.
    unsafe { libc::_exit(libc::EXIT_FAILURE) }
}

#[unsafe(no_mangle)]
extern "C" fn hostalloc_note_skip() -> bool {
    if are_forbidden() && HAS_CAUSE.swap(false, Relaxed) {
        PROCESS.store(std::process::id(), Relaxed);
        FORBIDDEN.fetch_add(1, Relaxed);
    }
    fail_the_test()
}
