//! The running test: its share of the budget, and its records.

use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{env, mem, ptr};

use hostalloc::__private::budget::{self, Share};
use hostalloc::__private::foreign::{self, ProcessScope};
use hostalloc::__private::records::{self, End, Outcome};
use hostalloc::__private::{process_figures, settings};

use crate::boundary::{Fault, fail, guard_blocking};
use crate::shortage::{LEAKED_BEFORE, LEFT_BEHIND, NEEDS_CEILING, WANTED};
use crate::skips;
use crate::startup::is_death_test;

struct Test {
    name: String,
    needs: Option<usize>,
    /// What the process had in use when it began, none of which is the test's.
    bytes_before: usize,
    misuses_before: u64,
    /// The last answer of `hostalloc_test_failure`.
    failure: Option<CString>,
    /// Only while records are wanted.
    recording: Option<Recording>,
}

struct Recording {
    record: records::Open,
    scope: ProcessScope,
}

impl Recording {
    fn start(name: &str) -> Option<Self> {
        static HAS_READER: LazyLock<bool> = LazyLock::new(|| {
            settings::get().report.path().is_some()
                || env::var_os(settings::INBOX_VARIABLE).is_some()
        });
        HAS_READER.then_some(())?;
        WANTED.store(0, Relaxed);
        Some(Self {
            scope: ProcessScope::enter(name)?,
            record: records::start(records::in_this_binary("", name)),
        })
    }

    /// Adds the figures and the lines to `end`, and writes it.
    fn end(self, end: End, bytes_before: usize) {
        let figures = self.scope.figures();
        let wanted = WANTED.load(Relaxed).saturating_sub(bytes_before);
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
    /// What was in use when the first test began.
    first_bytes: Option<usize>,
    /// What the tests have added to that. A suite's set-up runs between them, and is not counted.
    leaked_bytes: usize,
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
        if let Some(test) = self.test.take() {
            let after = self.leaked_bytes.saturating_add(foreign::bytes_in_use());
            self.leaked_bytes = after.saturating_sub(test.bytes_before);
            // The reason is the test's first failure, and any other failure must stand.
            let is_leaks_fault = reason.as_deref().is_some_and(|it| it.contains(LEFT_BEHIND));
            let end = End {
                might_fit_alone: outcome == Outcome::Failed && is_leaks_fault,
                outcome,
                reason,
                waited,
                needs_bytes: test.needs,
                ..End::default()
            };
            if let Some(recording) = test.recording {
                recording.end(end, test.bytes_before);
            }
        }
        LEAKED_BEFORE.store(0, Relaxed);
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
        first_bytes: None,
        leaked_bytes: 0,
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
        let bytes_before = foreign::bytes_in_use();
        // A suite's tear-down may have freed what its tests left.
        let added = bytes_before.saturating_sub(*program.first_bytes.get_or_insert(bytes_before));
        program.leaked_bytes = program.leaked_bytes.min(added);
        LEAKED_BEFORE.store(program.leaked_bytes, Relaxed);
        program.test = Some(Test {
            bytes_before,
            misuses_before: process_figures().misuses,
            failure: None,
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

#[unsafe(no_mangle)]
extern "C" fn hostalloc_test_failure(is_skipped: bool) -> *const c_char {
    guard_blocking(ptr::null(), || {
        let mut program = program();
        let Some(test) = &mut program.test else {
            return ptr::null();
        };
        let reason = match process_figures().misuses - test.misuses_before {
            0 if is_skipped => skips::objection().as_bytes().to_vec(),
            0 => Vec::new(),
            misuses => {
                format!("it misused {misuses} block(s): see the `hostalloc: misuse` lines").into()
            }
        };
        test.failure = CString::new(reason)
            .ok()
            .filter(|reason| !reason.is_empty());
        test.failure.as_deref().map_or(ptr::null(), CStr::as_ptr)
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
