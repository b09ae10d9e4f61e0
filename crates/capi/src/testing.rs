//! The running test: its share of the budget, and its records.

use std::ffi::{CStr, c_char, c_int};
use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hostalloc::__private::budget::{self, Share};
use hostalloc::__private::foreign::{self, ProcessScope};
use hostalloc::__private::records::{self, End, Outcome};
use hostalloc::__private::settings;

use crate::boundary::{Fault, NEEDS_CEILING, WANTED, fail, guard_blocking};
use crate::skips;
use crate::startup::is_death_test;

struct Test {
    name: String,
    needs: Option<usize>,
    /// Only while records are wanted.
    recording: Option<Recording>,
}

struct Recording {
    record: records::Open,
    scope: ProcessScope,
    /// What the process had in use, none of which is the test's.
    bytes_before: usize,
}

impl Recording {
    fn start(name: &str) -> Option<Self> {
        settings::get().report.path()?;
        WANTED.store(0, Relaxed);
        Some(Self {
            bytes_before: foreign::bytes_in_use(),
            scope: ProcessScope::enter(name)?,
            record: records::start(records::in_this_binary("", name)),
        })
    }

    /// Adds the figures and the lines to `end`, and writes it.
    fn end(self, end: End) {
        let figures = self.scope.figures();
        let wanted = WANTED.load(Relaxed).saturating_sub(self.bytes_before);
        let end = End {
            peak_heap_bytes: figures.peak_heap,
            peak_pinned_bytes: figures.peak_pinned,
            allocations: figures.allocations,
            leaked_bytes: figures.bytes,
            wanted_bytes: (wanted > 0 && end.outcome != Outcome::Passed).then_some(wanted),
            ..end
        };
        self.record
            .end_with_picture(end, self.scope.picture().as_ref());
    }
}

struct Program {
    test: Option<Test>,
    /// What was asked for outside a test. Every later test runs with this share at least.
    needs: usize,
    share: Option<(Share, usize)>,
    /// Since the last test ended.
    waited: Duration,
}

impl Program {
    fn held(&self) -> usize {
        self.share.as_ref().map_or(0, |(_, bytes)| *bytes)
    }

    /// Waits until the share is `bytes` at least.
    fn hold(&mut self, bytes: usize) -> bool {
        if bytes <= self.held() || is_death_test() {
            return true;
        }
        // Two tests that each kept a share while they waited for more could wait for each other.
        self.share = None;
        let name = self.test.as_ref().map(|test| test.name.clone());
        let name = name.unwrap_or_else(|| records::in_this_binary("", "").binary);
        match budget::acquire(&name, bytes) {
            Ok(share) => {
                self.waited += share.waited();
                self.share = Some((share, bytes));
            }
            Err(denied) => {
                self.waited += denied.waited();
                let fault = if denied.is_skip() {
                    Fault::DoesNotFit
                } else {
                    Fault::Other
                };
                fail(fault, &format_args!("{name} {denied}"));
            }
        }
        self.share.is_some()
    }

    fn end_test(&mut self, mut outcome: Outcome, mut reason: Option<String>) {
        if outcome != Outcome::Failed && skips::fail_the_test() {
            let skipped = reason.as_deref().unwrap_or("a request was refused");
            reason = Some(format!("{skipped}; {}", skips::FORBIDS));
            outcome = Outcome::Failed;
        }
        let waited = mem::take(&mut self.waited);
        if let Some(Test {
            recording: Some(recording),
            needs,
            ..
        }) = self.test.take()
        {
            recording.end(End {
                outcome,
                reason,
                waited,
                needs_bytes: needs,
                ..End::default()
            });
        }
        if self.held() > self.needs {
            self.share = None;
        }
        NEEDS_CEILING.store(0, Relaxed);
    }
}

fn program() -> MutexGuard<'static, Program> {
    static PROGRAM: Mutex<Program> = Mutex::new(Program {
        test: None,
        needs: 0,
        share: None,
        waited: Duration::ZERO,
    });
    PROGRAM.lock().unwrap_or_else(PoisonError::into_inner)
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
    guard_blocking((), || {
        // SAFETY: the caller's promise is passed on.
        let name = unsafe { read(name) }.unwrap_or_else(|| "unnamed".into());
        let mut program = program();
        if program.test.is_some() {
            program.end_test(Outcome::Unknown, None);
        }
        NEEDS_CEILING.store(0, Relaxed);
        // The last test may have traded the program's share for a larger one.
        let needs = program.needs;
        program.hold(needs);
        skips::begin_test();
        program.test = Some(Test {
            recording: Recording::start(&name),
            name,
            needs: None,
        });
    });
}

#[unsafe(no_mangle)]
extern "C" fn hostalloc_test_needs(bytes: usize) -> bool {
    guard_blocking(false, || {
        let mut program = program();
        if let Some(test) = &mut program.test {
            test.needs = test.needs.max(Some(bytes));
        }
        if !program.hold(bytes) {
            return false;
        }
        if program.test.is_none() {
            program.needs = program.needs.max(bytes);
        }
        if bytes > 0 {
            NEEDS_CEILING.fetch_max(foreign::bytes_in_use().saturating_add(bytes), Relaxed);
        }
        true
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
    guard_blocking((), || {
        let mut program = program();
        if program.test.is_none() {
            program.needs = 0;
        }
        // SAFETY: the caller's promise is passed on.
        program.end_test(outcome, unsafe { read(reason) });
    });
}
