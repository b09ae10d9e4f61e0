//! The records of the process itself, written before `main` and at exit.
//!
//! nextest runs a process for each test, so there they carry the test's name. That is how a plain
//! `#[test]` gets records.

#![allow(unsafe_code)]

use std::env;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use hostalloc_protocol::{TestId, without_hash};
use once_cell::sync::{Lazy, OnceCell};

use super::{End, Open, in_this_binary};
use crate::allocator::admission::internal;
use crate::allocator::channel;
use crate::allocator::ledger::{self, AccountId};
use crate::settings;

/// `None` inside once it is settled that this process has no records of its own.
static STARTED: OnceCell<Option<Started>> = OnceCell::new();

struct Started {
    key: TestId,
    pid: u32,
    at: Instant,
    taken: AtomicBool,
}

// SAFETY: each section is its system's list of C functions to call before `main`. They may ignore
// their arguments, and this one cannot unwind.
#[used]
#[cfg_attr(
    all(unix, not(target_vendor = "apple")),
    unsafe(link_section = ".init_array")
)]
#[cfg_attr(
    target_vendor = "apple",
    unsafe(link_section = "__DATA,__mod_init_func")
)]
#[cfg_attr(windows, unsafe(link_section = ".CRT$XCU"))]
static BEFORE_MAIN: extern "C" fn() = before_main;

extern "C" fn before_main() {
    // A program that links this crate without installing the allocator, as the `hostalloc` command
    // does, has nothing to record.
    let is_wanted = ["HOSTALLOC_REPORT", settings::CHANNEL_VARIABLE]
        .iter()
        .any(|name| env::var_os(name).is_some());
    if is_wanted && crate::allocator::api::is_installed() {
        start_process();
        if STARTED.get().is_some_and(Option::is_some) {
            ledger::start_sampling(AccountId::ROOT);
        }
    }
}

extern "C" fn at_exit() {
    if let Some(channel) = channel::inherited() {
        channel.post_counted(ledger::process_figures().counted());
    }
    if let Some(open) = take(|_| true) {
        let figures = ledger::process_figures();
        let end = End {
            peak_heap_bytes: figures.peak_heap,
            peak_pinned_bytes: figures.peak_pinned,
            allocations: figures.allocations,
            ..End::default()
        };
        open.end_with_picture(end, ledger::picture(AccountId::ROOT).as_ref());
    }
}

/// Writes this process's start record, and arranges for its end record. If it has a parent that
/// keeps its records, arranges to give that the figures. Later calls do nothing.
pub fn start_process() {
    STARTED.get_or_init(|| {
        // SAFETY: `at_exit` takes no arguments, and being `extern "C"` it cannot unwind.
        let call_at_exit = || unsafe { libc::atexit(at_exit) };
        if let Some(channel) = channel::inherited() {
            channel.note_allocator();
            call_at_exit();
            return None;
        }
        settings::get().report.path()?;
        internal(|| {
            let open = Open::start(own_key()?, true);
            call_at_exit();
            Some(Started {
                key: open.key?,
                pid: std::process::id(),
                at: open.started,
                taken: AtomicBool::new(false),
            })
        })
    });
}

/// If this process was started for `test`, leaves its end record to the test, which knows more.
pub(super) fn hand_over(test: &str) -> Option<Open> {
    take(|key| key.test == test)
}

fn take(is_wanted: impl FnOnce(&TestId) -> bool) -> Option<Open> {
    let started = STARTED.get()?.as_ref()?;
    let is_forked = started.pid != std::process::id();
    if is_forked || !is_wanted(&started.key) || started.taken.swap(true, Ordering::Relaxed) {
        return None;
    }
    Some(Open {
        key: Some(internal(|| started.key.clone())),
        has_own_process: true,
        started: started.at,
    })
}

/// `None` for a process that only lists its tests, or whose parent writes its records.
fn own_key() -> Option<TestId> {
    let arguments = arguments();
    let has_argument = |wanted: &str| arguments.iter().any(|argument| argument == wanted);
    let only_lists = has_argument("--list") || has_argument("--gtest_list_tests");
    if only_lists || env::var_os(settings::CHILD_VARIABLE).is_some() {
        return None;
    }
    // A program that a test starts inherits the variable, but is not given the name as well.
    let test = env::var("NEXTEST_TEST_NAME")
        .ok()
        .filter(|name| has_argument(name));
    let package = env::var("CARGO_PKG_NAME").unwrap_or_default();
    Some(in_this_binary(&package, &test.unwrap_or_default()))
}

fn arguments() -> Vec<String> {
    // On musl, std has no arguments before `main`.
    if cfg!(target_os = "linux")
        && let Ok(line) = std::fs::read("/proc/self/cmdline")
    {
        return String::from_utf8_lossy(&line)
            .split('\0')
            .map(Into::into)
            .collect();
    }
    env::args_os()
        .map(|argument| argument.to_string_lossy().into())
        .collect()
}

pub(super) fn binary_name() -> &'static str {
    static NAME: Lazy<String> = Lazy::new(|| {
        let path = env::current_exe().unwrap_or_default();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        without_hash(name.strip_suffix(env::consts::EXE_SUFFIX).unwrap_or(&name)).into()
    });
    &NAME
}
