//! Spreads work on a large buffer over the cores. One core is far slower than a GPU's link.
//!
//! Starting threads would add a third to the time that 16 MiB takes to pin, so a thread keeps its
//! helpers until it ends. They are its own because they inherit its CPU affinity, which decides
//! on which NUMA node the pages land.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::num::NonZero;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Sender};
use std::{iter, mem, process, thread};

use once_cell::sync::Lazy;

use super::worker::Worker;
use crate::allocator::admission::internal;
use crate::os::lock::Lock;
use crate::os::thread::ExitHook;

/// The unit of work. It takes several times as long as waking a thread.
pub(crate) const CHUNK: usize = 2 << 20;
/// Memory bandwidth runs out at about this many.
const MOST_THREADS: usize = 16;

thread_local! {
    static HELPERS: Cell<Option<Helpers>> = const { Cell::new(None) };
}

/// Calls `work` on every chunk, in no fixed order.
pub(crate) fn for_each<C>(
    chunks: impl ExactSizeIterator<Item = C> + Send,
    work: impl Fn(C) + Sync,
) {
    static CORES: Lazy<usize> =
        Lazy::new(|| thread::available_parallelism().map_or(1, NonZero::get));

    let threads = chunks.len().min(MOST_THREADS);
    if threads <= 1 {
        return chunks.for_each(work);
    }
    let chunks = Lock::new(chunks);
    let drain = || iter::from_fn(|| chunks.with(Iterator::next)).for_each(&work);
    // What threads and channels set up is no test's leak.
    internal(|| {
        let kept = HELPERS.try_with(Cell::take).ok().flatten();
        let mut own = kept.filter(Helpers::is_here).unwrap_or_else(Helpers::new);
        own.run(threads.min(*CORES) - 1, &drain);
        // A thread that is already ending keeps none.
        let _ = HELPERS.try_with(|kept| kept.set(Some(own)));
        end_helpers_with_this_thread();
    });
}

/// A main thread that calls `pthread_exit` runs the destructors of pthread keys, but not those of
/// thread-locals. Its helpers would then keep the process alive.
fn end_helpers_with_this_thread() {
    static ON_EXIT: Lazy<Option<ExitHook>> =
        Lazy::new(|| ExitHook::new(|| drop(HELPERS.try_with(Cell::take))));
    if cfg!(unix)
        && let Some(hook) = &*ON_EXIT
    {
        hook.arm();
    }
}

pub(crate) fn fill(bytes: &mut [u8], byte: u8) {
    for_each(bytes.chunks_mut(CHUNK), |chunk| chunk.fill(byte));
}

struct Helpers {
    process: u32,
    started: Vec<Helper>,
}

struct Helper {
    jobs: Sender<Arc<Job>>,
    worker: Worker,
}

struct Job {
    /// Really borrowed, for as long as a helper holds the job.
    work: &'static (dyn Fn() + Sync),
    has_panicked: AtomicBool,
}

impl Job {
    fn run(&self) {
        if panic::catch_unwind(AssertUnwindSafe(self.work)).is_err() {
            self.has_panicked.store(true, Relaxed);
        }
    }
}

impl Helper {
    fn start() -> Option<Self> {
        let (jobs, received) = mpsc::channel::<Arc<Job>>();
        let serve = || received.into_iter().for_each(|job| job.run());
        let worker = Worker::start(c"hostalloc pages", serve)?;
        Some(Self { jobs, worker })
    }
}

impl Helpers {
    fn new() -> Self {
        Self {
            process: process::id(),
            started: Vec::new(),
        }
    }

    /// A forked child has the list, but not the threads.
    fn is_here(&self) -> bool {
        self.process == process::id()
    }

    /// Runs `work` on this thread and on up to `helpers` others, and waits for them all.
    fn run(&mut self, helpers: usize, work: &(dyn Fn() + Sync)) {
        // If a thread cannot start, the others do its share.
        let missing = helpers.saturating_sub(self.started.len());
        self.started
            .extend(iter::from_fn(Helper::start).take(missing));

        let mut job = Arc::new(Job {
            // SAFETY: nothing below unwinds or returns until this is the job's only owner again.
            work: unsafe { mem::transmute::<&(dyn Fn() + Sync), &'static (dyn Fn() + Sync)>(work) },
            has_panicked: AtomicBool::new(false),
        });
        for helper in self.started.iter().take(helpers) {
            let _ = helper.jobs.send(Arc::clone(&job));
        }
        job.run();
        // Each helper has one chunk left at most, and waking from a sleep would take as long.
        while Arc::get_mut(&mut job).is_none() {
            thread::yield_now();
        }
        assert!(!job.has_panicked.load(Relaxed), "work on a chunk panicked");
    }
}

impl Drop for Helpers {
    fn drop(&mut self) {
        let helpers = mem::take(&mut self.started);
        if !self.is_here() {
            return mem::forget(helpers);
        }
        for Helper { jobs, worker } in helpers {
            drop(jobs);
            // Valgrind reports a thread that outlives the process. Windows runs this under the
            // loader's lock, which the helper needs in order to end.
            if cfg!(unix) {
                worker.join();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_chunk_is_done_once_by_the_time_of_return() {
        for count in [0, 1, 2, 40, 3] {
            let mut visits = vec![0; count];
            for_each(visits.iter_mut(), |visits| {
                thread::sleep(std::time::Duration::from_micros(200));
                *visits += 1;
            });
            assert_eq!(visits, vec![1; count]);
        }
    }

    #[test]
    fn a_panic_on_any_thread_reaches_the_caller() {
        for bad in 0..4 {
            let work = || for_each(0..4, |chunk| assert_ne!(chunk, bad));
            assert!(panic::catch_unwind(work).is_err());
        }
    }
}
