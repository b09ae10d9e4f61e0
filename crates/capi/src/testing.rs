//! The running test: its share of the budget, and its records.

use std::ffi::{CStr, c_char, c_int};
use std::mem;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hostalloc::__private::budget::{self, Share};
use hostalloc::__private::foreign::ProcessScope;
use hostalloc::__private::records::{self, End, Key, Outcome};
use hostalloc::__private::settings;

use crate::boundary::{Fault, fail, guard};
use crate::startup::is_death_test;

#[derive(Default)]
struct Test {
    name: Option<String>,
    /// A scope slows each allocation down, so there is one only while records are wanted.
    recording: Option<(records::Open, ProcessScope)>,
    share: Option<(Share, usize)>,
    waited: Duration,
}

impl Test {
    fn end(self, outcome: Outcome, reason: Option<String>) {
        if let Some((record, scope)) = self.recording {
            record.end(End {
                outcome,
                reason,
                peak_heap_bytes: scope.peak_heap_bytes(),
                peak_pinned_bytes: scope.peak_pinned_bytes(),
                allocations: scope.allocations(),
                leaked_bytes: scope.bytes_in_use(),
                waited: self.waited,
                ..End::default()
            });
        }
    }
}

fn current() -> MutexGuard<'static, Test> {
    static CURRENT: Mutex<Test> = Mutex::new(Test {
        name: None,
        recording: None,
        share: None,
        waited: Duration::ZERO,
    });
    CURRENT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `None` for null and for empty text.
///
/// # Safety
/// `text` is null or a C string.
unsafe fn read(text: *const c_char) -> Option<String> {
    // SAFETY: as the caller promises.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })?;
    (!text.is_empty()).then(|| text.to_string_lossy().into())
}

/// # Safety
/// `name` is null or a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn hostalloc_test_begin(name: *const c_char) {
    guard((), || {
        // SAFETY: the caller's promise is passed on.
        let name = unsafe { read(name) }.unwrap_or_else(|| "unnamed".into());
        let mut test = current();
        if test.name.is_some() {
            mem::take(&mut *test).end(Outcome::Unknown, None);
        }
        test.recording = settings::get().report.path().and_then(|_| {
            let scope = ProcessScope::enter(&name)?;
            Some((records::start(Key::in_this_binary("", &name)), scope))
        });
        test.name = Some(name);
    });
}

#[unsafe(no_mangle)]
extern "C" fn hostalloc_test_needs(bytes: usize) -> bool {
    guard(false, || {
        let mut test = current();
        if bytes <= test.share.as_ref().map_or(0, |(_, held)| *held) || is_death_test() {
            return true;
        }
        // Two tests that each kept a share while they waited for more could wait for each other.
        test.share = None;
        let name = test.name.clone();
        let name = name.unwrap_or_else(|| Key::in_this_binary("", "").binary);
        match budget::acquire(&name, bytes) {
            Ok(share) => {
                test.waited += share.waited();
                test.share = Some((share, bytes));
            }
            Err(denied) => {
                test.waited += denied.waited();
                let fault = if denied.is_skip() {
                    Fault::DoesNotFit
                } else {
                    Fault::Other
                };
                fail(fault, &format_args!("{name} {denied}"));
            }
        }
        test.share.is_some()
    })
}

/// # Safety
/// `reason` is null or a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn hostalloc_test_end(outcome: c_int, reason: *const c_char) {
    // The values of `hostalloc_outcome`.
    let outcome = match outcome {
        0 => Outcome::Passed,
        1 => Outcome::Failed,
        2 => Outcome::Skipped,
        _ => Outcome::Unknown,
    };
    guard((), || {
        // SAFETY: the caller's promise is passed on.
        mem::take(&mut *current()).end(outcome, unsafe { read(reason) });
    });
}
