//! Holds the slabs, and gives them back to the system from a thread of its own.

#![allow(unsafe_code)]

use std::mem;
use std::sync::Once;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use once_cell::race::OnceBox;
use once_cell::sync::OnceCell;

use super::region::Region;
use super::sizes::Sizing;
use super::slabs::Slabs;
use super::worker::Worker;
use crate::allocator::admission::{self, internal};
use crate::allocator::ledger::set_pinned_idle;
use crate::gpu::device::Backend;
use crate::os::lock::Lock;
use crate::{os, settings};

/// How long an exit waits for a driver call that is under way, perhaps behind an endless kernel.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_micros(100);
/// How often the thread looks whether it alone keeps the process alive.
const LAST_THREAD_INTERVAL: Duration = Duration::from_millis(250);

/// The default cap in a process that the runner watches, in the slabs that small buffers share.
const SLABS_KEPT_WHEN_WATCHED: usize = 2;

/// How many forks lie between the first user of the pool and this process.
static FORKS: AtomicUsize = AtomicUsize::new(0);

/// Never dropped: at exit the system takes the memory back.
pub(super) struct SlabCache {
    /// No driver is called under this lock, and what is allocated under it is never checked.
    state: Lock<State>,
    /// The runner holds this process's real memory against a limit, and idle slabs are part of it.
    is_watched: bool,
    /// Held while the thread starts, so that there is only one.
    worker: Lock<Option<Worker>>,
    /// Set by the thread itself.
    thread: OnceCell<Thread>,
    is_stopped: AtomicBool,
    has_ended: AtomicBool,
    exit_handlers: [Once; Backend::ALL.len()],
    /// A forked child starts afresh. It has no thread, its copies of the slabs are not pinned, and
    /// the lock may be held for ever.
    after_fork: OnceBox<SlabCache>,
}

struct State {
    slabs: Slabs<Region>,
    /// Trimming allocates, so the allocator can only ask for it.
    is_trim_wanted: bool,
    /// Evicted, and still with the driver.
    evicted_bytes: usize,
    /// What a driver would not let go of.
    leaked_bytes: usize,
    released_bytes: usize,
}

/// Tells a slot of this process from one that it has inherited.
#[inline]
pub(super) fn generation() -> usize {
    FORKS.load(Relaxed)
}

/// This process's cache.
#[inline]
pub(super) fn get() -> &'static SlabCache {
    static FIRST: OnceBox<SlabCache> = OnceBox::new();
    extern "C" fn nothing() {}
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
        set_pinned_idle(0);
    }

    let first = FIRST.get_or_init(|| {
        os::thread::around_fork(nothing, nothing, in_child);
        admission::set_reclaimer(|timeout| get().reclaim(timeout) > 0);
        SlabCache::new()
    });
    (0..generation()).fold(first, |parent, _| {
        parent.after_fork.get_or_init(SlabCache::new)
    })
}

/// The runner cannot tell an idle slab from a test's own memory, and the pool cannot see `malloc`
/// or `mmap` grow in time to make way. So a watched process keeps only enough for small buffers,
/// which gain the most from a pool. A large one costs little more to pin than to write.
fn idle_cap(is_watched: bool) -> usize {
    let settings = settings::get();
    match is_watched && settings.source("HOSTALLOC_PINNED_IDLE").is_none() {
        true => SLABS_KEPT_WHEN_WATCHED * Sizing::new(1, os::pages::page_size()).slab_bytes(),
        false => settings.pinned_idle,
    }
}

impl SlabCache {
    fn new() -> Box<Self> {
        let is_watched = os::env::get(hostalloc_protocol::WATCHED_VARIABLE).is_some();
        let cache = Self {
            is_watched,
            state: Lock::new(State {
                slabs: Slabs::new(idle_cap(is_watched)),
                is_trim_wanted: false,
                evicted_bytes: 0,
                leaked_bytes: 0,
                released_bytes: 0,
            }),
            worker: Lock::new(None),
            thread: OnceCell::new(),
            is_stopped: AtomicBool::new(false),
            has_ended: AtomicBool::new(false),
            exit_handlers: [const { Once::new() }; Backend::ALL.len()],
            after_fork: OnceBox::new(),
        };
        internal(|| Box::new(cache))
    }

    /// Changes the slabs, and sees to any that are then due to leave. It never waits for a driver.
    #[inline]
    pub(super) fn with_slabs<R>(&self, change: impl FnOnce(&mut Slabs<Region>) -> R) -> R {
        let (result, is_any_due) =
            self.with_state(|state| (change(&mut state.slabs), state.slabs.due().is_some()));
        if is_any_due {
            self.start_eviction();
        }
        result
    }

    /// Memory counts as idle until it is really gone.
    #[inline]
    fn with_state<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        self.state.with(|state| {
            let result = change(state);
            let evicted = state.evicted_bytes + state.leaked_bytes;
            set_pinned_idle(state.slabs.idle_bytes() + evicted);
            result
        })
    }

    #[cold]
    fn start_eviction(&self) {
        match self.thread.get() {
            Some(thread) => {
                self.release_due(|region| !region.needs_driver());
                thread.unpark();
            }
            None => self.release_due(|_| true),
        }
    }

    /// Releases slabs until none is due, or the next is not for this thread.
    fn release_due(&self, is_for_me: impl Fn(&Region) -> bool) {
        let evict = |state: &mut State| {
            if mem::take(&mut state.is_trim_wanted) {
                state.slabs.trim();
            }
            state.slabs.due().filter(|region| is_for_me(region))?;
            let region = state.slabs.evict()?;
            state.evicted_bytes += region.span().len;
            Some(region)
        };
        while let Some(region) = self.with_state(evict) {
            let len = region.span().len;
            let is_released = region.release();
            self.with_state(|state| {
                state.evicted_bytes -= len;
                match is_released {
                    true => state.released_bytes += len,
                    false => state.leaked_bytes += len,
                }
            });
        }
    }

    /// Gives back every unused slab, and returns the bytes that went within `timeout`.
    pub(super) fn trim(&self, timeout: Duration) -> usize {
        self.trim_by(timeout, || self.start_eviction())
    }

    /// [`trim`](Self::trim) for the allocator: it neither allocates nor frees, and calls no driver.
    fn reclaim(&self, timeout: Duration) -> usize {
        let Some(thread) = self.thread.get() else {
            return 0;
        };
        self.trim_by(timeout, || thread.unpark())
    }

    fn trim_by(&self, timeout: Duration, start: impl FnOnce()) -> usize {
        let before = self.state.with(|state| {
            state.is_trim_wanted = true;
            state.released_bytes
        });
        start();
        self.wait_for_releases(timeout);
        self.state.with(|state| state.released_bytes) - before
    }

    /// Comes before each pinning, so that the runner never sees a new slab beside a freed one.
    pub(super) fn prepare_to_pin(&self, timeout: Duration) {
        if self.is_watched {
            self.wait_for_releases(timeout);
        }
    }

    fn wait_for_releases(&self, timeout: Duration) {
        let is_done = |state: &mut State| {
            !state.is_trim_wanted && state.evicted_bytes == 0 && state.slabs.due().is_none()
        };
        wait(timeout, || {
            self.state.with(is_done) || self.is_stopped.load(Acquire)
        });
    }

    /// Comes after each pinning, since neither a free nor the allocator can start a thread.
    pub(super) fn start(&'static self, backend: Backend) {
        self.worker.with(|worker| {
            if self.thread.get().is_none() {
                *worker = Worker::start(c"hostalloc pool", || self.serve());
                os::sync::wait_until(|| worker.is_none() || self.thread.get().is_some());
            }
        });
        // Exit handlers run newest first, so this one runs before any that the driver has by now.
        self.exit_handlers[backend as usize].call_once(|| {
            // SAFETY: the handler does not unwind.
            unsafe { libc::atexit(stop) };
        });
    }

    fn serve(&self) {
        self.thread.get_or_init(thread::current);
        let is_running = || !self.is_stopped.load(Acquire);
        while is_running() {
            self.release_due(|_| is_running());
            // A driver call may have parked this thread too, and used up a wake-up.
            if is_running() {
                thread::park_timeout(LAST_THREAD_INTERVAL);
            }
            // After `main` has called `pthread_exit`, the process ends with its last thread.
            if os::thread::is_last() {
                self.is_stopped.store(true, Release);
            }
        }
        self.has_ended.store(true, Release);
    }
}

/// Keeps the thread out of a driver that is tearing itself down.
extern "C" fn stop() {
    let cache = get();
    cache.is_stopped.store(true, Release);
    if let (Some(worker), Some(thread)) = (cache.worker.with(Option::take), cache.thread.get()) {
        let has_ended = || cache.has_ended.load(Acquire);
        thread.unpark();
        wait(EXIT_TIMEOUT, has_ended);
        // Valgrind reports a thread that nobody has joined.
        if has_ended() {
            worker.join();
        }
    }
}

fn wait(timeout: Duration, is_done: impl Fn() -> bool) {
    let started = Instant::now();
    while !is_done() && started.elapsed() < timeout {
        os::time::sleep(POLL_INTERVAL);
    }
}
