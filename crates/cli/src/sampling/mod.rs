//! Says whose memory it is, and which lines took it.
//!
//! Every process of a batch preloads a library (`preload`), which writes `events` to a ring. The
//! `feed` moves them to the `books`, where the `owners` say whose each sample is. Stacks stay
//! addresses until `symbols` names them.

mod absence;
mod books;
mod events;
mod family;
mod feed;
mod library;
mod obstacles;
mod owners;
mod peak;
// It is a crate of its own. This has rustfmt find it.
#[cfg(any())]
mod preload;
mod process;
mod program;
mod reader;
mod residency;
mod stacks;
pub mod symbols;
#[cfg(all(test, any(target_arch = "x86_64", target_arch = "aarch64")))]
mod tests;

#[cfg(fuzzing)]
pub mod fuzzing {
    pub use super::{events::*, reader::*};
}

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;
use std::{fs, io, iter, mem, thread};

use parking_lot::{Mutex, MutexGuard};
use rustix::process::{Resource, getrlimit};

pub use absence::Absence;
use books::Books;
use events::{LEAST_ADDRESS_SPACE, RING_VARIABLE, Ring};
use feed::Feed;
use reader::SharedRing;
pub use stacks::Stacks;

/// A batch whose samples come to less has shown nothing of a process that could not be sampled.
const SMALLEST_SIGN_OF_LIFE: usize = 1 << 20;
/// While no process allocates or touches new pages, the ring is read only this often.
const LONGEST_DOZE: Duration = Duration::from_millis(100);

/// How the memory of a batch is divided among its tests.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Attribution {
    /// It is all one test's, so there are no owners.
    Whole,
    /// Each thread that the main thread of a libtest binary starts is an owner, together with the
    /// threads and processes that it starts. With `one_at_a_time`, the latest owner has all that
    /// any thread takes while it runs.
    Threads { one_at_a_time: bool },
    /// A process begins a new owner whenever it writes `start` to a descriptor, and ends it when
    /// it writes `end`. The owner has all that the process and its new children take meanwhile.
    Marks {
        start: &'static str,
        end: &'static str,
    },
}

/// What may be a test, as the sampler knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Owner(u32);

pub struct Start {
    pub owner: Owner,
    /// The thread's name, or the first bytes after the mark.
    pub label: Vec<u8>,
}

/// What a running owner has in real memory.
#[derive(Clone, Copy, Default)]
pub struct Resident {
    pub estimate: usize,
    /// The resident pages of sampled blocks that are surely its own, and not a shared pool's.
    pub proven: usize,
}

#[derive(Default)]
pub struct Usage {
    /// The most at one time, less address space that was never touched.
    pub peak: usize,
    /// What was still there when the owner ended.
    pub kept: usize,
    /// Memory that is nobody's, as on a shared pool, was taken meanwhile, so `peak` may be wrong.
    pub is_uncertain: bool,
    pub at_peak: Stacks,
    pub kept_by: Stacks,
}

/// The samples of one batch, which outlive its processes.
pub struct Samples {
    /// Known before the batch started. Its children may be sampled all the same.
    obstacle: Option<Absence>,
    shared: Option<Arc<Shared>>,
    attribution: Attribution,
    /// The batch has been stopped or has ended, so what has not been heard of by now never will be.
    is_over: bool,
}

/// With the thread that keeps the ring from filling up.
struct Shared {
    ring: SharedRing,
    feed: Mutex<Feed>,
}

impl Shared {
    fn caught_up(&self) -> MutexGuard<'_, Feed> {
        let mut feed = self.feed.lock();
        feed.catch_up(&self.ring);
        feed
    }

    fn keep_reading(&self) {
        let (mut calls, mut progress, mut pause) = (0, (0, 0), feed::LOOK_PERIOD);
        while self.ring.is_closed.load(Acquire) == 0 {
            self.ring.wait(calls, pause);
            calls = self.ring.calls.load(Acquire);
            let resident = self.caught_up().resident;
            let now = (self.ring.head.load(Relaxed), resident);
            let is_at_rest = mem::replace(&mut progress, now) == now;
            self.ring.is_dozing.store(is_at_rest.into(), Relaxed);
            pause = match is_at_rest {
                true => (pause * 2).min(LONGEST_DOZE),
                false => feed::LOOK_PERIOD,
            };
        }
    }
}

/// The way that a harness's log takes once a test has closed it.
pub struct Detour(Arc<Shared>);

impl Detour {
    /// What has come since the last call.
    pub fn take(&self) -> Vec<u8> {
        self.0.feed.lock().take_logged(&self.0.ring)
    }
}

impl Samples {
    /// Has `command` preload the sampler, which is kept in `folder`. `program` is the test's
    /// executable, which `command` may start through a wrapper.
    pub fn attach(
        command: &mut Command,
        program: &Path,
        attribution: Attribution,
        folder: &Path,
    ) -> Self {
        let (obstacle, shared) = match Self::try_attach(command, program, attribution, folder) {
            Ok((obstacle, shared)) => (obstacle, Some(shared)),
            Err(absence) => (Some(absence), None),
        };
        let is_over = false;
        Self {
            obstacle,
            shared,
            attribution,
            is_over,
        }
    }

    fn try_attach(
        command: &mut Command,
        program: &Path,
        attribution: Attribution,
        folder: &Path,
    ) -> Result<(Option<Absence>, Arc<Shared>), Absence> {
        let is_below = |resource, bytes| getrlimit(resource).current.is_some_and(|it| it < bytes);
        if !hostalloc::__private::settings::get().sites {
            return Err(Absence::TurnedOff);
        } else if library::LIBRARY.is_empty() {
            return Err(Absence::NotBuilt);
        } else if is_below(Resource::As, LEAST_ADDRESS_SPACE) {
            return Err(Absence::AddressSpace);
        } else if is_below(Resource::Fsize, size_of::<Ring>() as u64) {
            // The kernel would kill this process for making the ring.
            return Err(Absence::NotSetUp("`ulimit -f` is too small".into()));
        }
        let program = program::locate(program);
        let obstacle = match program::obstacle(&program) {
            // Their loaders would complain of the library.
            Some(absence @ (Absence::OtherProcessor | Absence::Sanitizer)) => return Err(absence),
            other => other,
        };
        let not_set_up = |error: io::Error| Absence::NotSetUp(error.to_string());
        let ring = new_ring(attribution, &program).map_err(not_set_up)?;
        let address = ring.address().map_err(not_set_up)?;
        let shared = start_reading(ring, attribution, program).map_err(not_set_up)?;
        if let Err(error) = library::preload(command, folder) {
            shared.ring.close();
            return Err(Absence::NotSetUp(error));
        }
        command.env(RING_VARIABLE, address);
        Ok((obstacle, shared))
    }

    /// Has the sampler keep the named pipe `log` working for the harness, whatever its tests close.
    /// Call it before the process starts.
    pub fn protect_log(&self, log: &fs::File) -> Option<Detour> {
        let (shared, status) = (self.shared.clone()?, log.metadata().ok()?);
        shared.ring.log_device.store(status.dev(), Relaxed);
        shared.ring.log_inode.store(status.ino(), Relaxed);
        shared.ring.awaits_log.store(1, Relaxed);
        Some(Detour(shared))
    }

    fn with_books<T: Default>(&self, work: impl FnOnce(&mut Books) -> T) -> T {
        let shared = self.shared.as_ref();
        shared.map_or_else(T::default, |shared| work(&mut shared.caught_up().books))
    }

    /// It can become known while the batch runs, or only once that has been stopped or has ended.
    pub fn absence(&self) -> Option<Absence> {
        if self.obstacle.is_some() {
            return self.obstacle.clone();
        }
        if self.shared.as_ref()?.ring.is_closed.load(Relaxed) != 0 {
            return Some(Absence::Interrupted);
        }
        self.with_books(|books| {
            let (in_program, elsewhere) = (&books.obstacles.in_program, &books.obstacles.elsewhere);
            if in_program.is_some() || !self.is_over || books.owners.has_had_any {
                return in_program.clone();
            }
            let was_loaded = match self.attribution {
                Attribution::Threads { .. } => books.family.harness_pid.is_some(),
                _ => books.family.has_had_any(),
            };
            let absence = (elsewhere.clone()).or((!was_loaded).then_some(Absence::NotLoaded));
            absence.filter(|_| !was_loaded || books.whole().peak < SMALLEST_SIGN_OF_LIFE)
        })
    }

    /// The owners that have begun since the last call, in order. Call it at every look.
    pub fn starts(&mut self) -> Vec<Start> {
        self.with_books(|books| books.owners.starts())
    }

    /// Reads the page tables, so it is for when a bound is near.
    pub fn resident(&mut self, owner: Owner) -> Resident {
        let samples = self.with_books(|books| books.resident(Some(owner.0 as usize)));
        Resident {
            estimate: samples.iter().map(|(_, it)| it.estimate).sum(),
            proven: samples.iter().map(|(_, it)| it.proven).sum(),
        }
    }

    /// What holds real memory now, for `owner` or else the whole batch. Call it before the kill.
    /// Less than a MiB is no cause of a stop, and gives no stacks.
    pub fn resident_stacks(&mut self, owner: Option<Owner>) -> Stacks {
        self.is_over = true;
        self.with_books(|books| {
            let samples = books.resident(owner.map(|it| it.0 as usize)).into_iter();
            let (bytes, stacks) =
                (books.catalogue).add_up(samples.map(|(stack, it)| (stack, it.estimate)));
            if bytes >= SMALLEST_SIGN_OF_LIFE {
                return stacks;
            }
            look_for_unsampled(books);
            Stacks::default()
        })
    }

    /// The owners whose figures have become final since the last call. Once the batch `has_ended`,
    /// all have. Owners get no figures once there is an [`Self::absence`].
    pub fn settled(&mut self, has_ended: bool) -> Vec<(Owner, Usage)> {
        self.is_over |= has_ended;
        let Some(shared) = &self.shared else {
            return Vec::new();
        };
        let mut feed = shared.caught_up();
        if has_ended {
            feed.finish(&shared.ring);
        }
        let books = &mut feed.books;
        let mut settled = books.owners.settled(&books.catalogue);
        let is_absent = self.obstacle.is_some() || books.obstacles.in_program.is_some();
        if is_absent || shared.ring.is_closed.load(Relaxed) != 0 {
            settled.clear();
        }
        settled
    }

    /// All processes of the batch together.
    pub fn whole(&mut self) -> Usage {
        self.with_books(Books::whole)
    }
}

impl Drop for Samples {
    fn drop(&mut self) {
        self.shared.iter().for_each(|shared| shared.ring.close());
    }
}

fn new_ring(attribution: Attribution, program: &Path) -> io::Result<SharedRing> {
    let ring = SharedRing::new()?;
    let set = |place: &[AtomicU8], text: &[u8]| {
        iter::zip(&place[..place.len() - 1], text).for_each(|(to, &byte)| to.store(byte, Relaxed));
    };
    match attribution {
        Attribution::Whole => {}
        Attribution::Threads { .. } => set(&ring.harness_path, program.as_os_str().as_bytes()),
        Attribution::Marks { start, end } => {
            set(&ring.start_mark, start.as_bytes());
            set(&ring.end_mark, end.as_bytes());
        }
    }
    Ok(ring)
}

fn start_reading(ring: SharedRing, how: Attribution, program: PathBuf) -> io::Result<Arc<Shared>> {
    let feed = Mutex::new(Feed::new(Books::new(how, program)));
    let shared = Arc::new(Shared { ring, feed });
    let threads = shared.clone();
    let builder = thread::Builder::new().name("samples".into());
    builder.spawn(move || threads.keep_reading())?;
    Ok(shared)
}

/// A static or Go program that a script or a wrapper started says nothing by itself.
fn look_for_unsampled(books: &mut Books) {
    for pid in Vec::from_iter(books.family.processes.values().map(|it| it.pid)) {
        for pid in residency::children(pid, pid)
            .into_iter()
            .flatten()
            .chain([pid])
        {
            if let Ok(program) = fs::read_link(format!("/proc/{pid}/exe")) {
                books.obstacles.note_unsampled(&program);
            }
        }
    }
}
