//! How a failure crosses into C: as a fallback value, `errno` and the thread's last refusal.

use std::cell::RefCell;
use std::ffi::{c_char, c_int};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use hostalloc::__private::{Text, foreign, say, uncancelled};
use hostalloc::Refusal;

use crate::shortage::{self, Objection};
use crate::skips;

/// With the terminating zero. `hostalloc::refusal` in hostalloc.hpp has room for as much.
const LONGEST_REASON: usize = 1024;

struct LastRefusal {
    /// Empty, or ends with a zero.
    reason: Text<LONGEST_REASON>,
    is_skip: bool,
}

thread_local! {
    // It has no destructor, so the client's own thread-exit code can still use it.
    static LAST: RefCell<LastRefusal> = const {
        RefCell::new(LastRefusal { reason: Text::new(), is_skip: false })
    };
}

/// What a failed call says about the test that made it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// The machine or the limit is too small for it.
    DoesNotFit,
    /// An argument is wrong.
    BadArgument,
    /// Anything else.
    Other,
}

/// Runs the body of an exported function. A panic becomes a failed call that returns `fallback`.
#[inline(always)]
pub fn guard<R>(fallback: R, body: impl FnOnce() -> R) -> R {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| {
        remember(Fault::Other, &"hostalloc panicked, which is a bug in it");
        fallback
    })
}

/// [`guard`], for a body that may wait, use a file or call a driver. Like `malloc`, no call here is
/// a cancellation point.
pub fn guard_blocking<R>(fallback: R, body: impl FnOnce() -> R) -> R {
    uncancelled(|| guard(fallback, body))
}

/// Makes `reason` this thread's last refusal.
#[cold]
pub fn remember(fault: Fault, reason: &dyn Display) {
    crate::startup::keep_linked();
    skips::note_failed_call();
    let may_skip = !skips::are_forbidden();
    let mut reason = match fault {
        Fault::DoesNotFit if !may_skip => {
            Text::format(format_args!("{reason}; {}", skips::FORBIDS))
        }
        _ => Text::format(format_args!("{reason}")),
    };
    reason.terminate(0);
    let is_skip = fault == Fault::DoesNotFit && may_skip;
    LAST.set(LastRefusal { reason, is_skip });

    let code: c_int = match fault {
        Fault::BadArgument => libc::EINVAL,
        Fault::DoesNotFit | Fault::Other => libc::ENOMEM,
    };
    errno::set_errno(errno::Errno(code));
}

/// [`remember`], for a refusal that needs no line or has had one.
pub fn remember_refusal(refusal: &Refusal) {
    let Some(objection) = shortage::judge(refusal) else {
        return remember(Fault::DoesNotFit, refusal);
    };
    let reason = format_args!("{refusal}{objection}");
    remember(Fault::Other, &reason);
    if matches!(objection, Objection::WrongLength | Objection::Leaks(_)) {
        skips::rule_out(&reason);
    }
}

/// Prints, counts and remembers a refusal.
#[cold]
pub fn refuse(refusal: Refusal) {
    foreign::announce(&refusal);
    remember_refusal(&refusal);
}

/// Prints and remembers a failure that is not admission's.
#[cold]
pub fn fail(fault: Fault, reason: &dyn Display) {
    say(format_args!("{reason}"));
    remember(fault, reason);
}

#[unsafe(no_mangle)]
extern "C" fn hostalloc_last_refusal() -> *const c_char {
    guard(c"".as_ptr(), || {
        LAST.with_borrow(|last| match last.reason.as_bytes() {
            [] => c"".as_ptr(),
            reason => reason.as_ptr().cast(),
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn hostalloc_last_refusal_is_skip() -> bool {
    guard(false, || LAST.with_borrow(|last| last.is_skip))
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;

    fn last_refusal() -> &'static CStr {
        // SAFETY: it gives a C string, and each test reads it before its next refusal.
        unsafe { CStr::from_ptr(hostalloc_last_refusal()) }
    }

    #[test]
    fn a_panic_becomes_a_failed_call() {
        assert_eq!(guard(-1, || panic!("planted")), -1);
        assert!(last_refusal().to_string_lossy().contains("panicked"));
        assert!(!hostalloc_last_refusal_is_skip());
    }

    #[test]
    fn a_long_reason_is_cut_and_still_ends() {
        remember(Fault::Other, &"x".repeat(2 * LONGEST_REASON));
        assert_eq!(last_refusal().count_bytes(), LONGEST_REASON - 1);
    }
}
