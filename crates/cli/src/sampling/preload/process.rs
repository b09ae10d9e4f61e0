//! The sampler's state for one process. A fork finds it zeroed, and so starts with no samples and
//! no lock held.

use core::cell::UnsafeCell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};

use crate::blocks::Blocks;
use crate::events::{Event, LONGEST_PATH, Ring};
use crate::mappings::Mappings;
use crate::stack::{DEEPEST, ModuleSlots};
use crate::threads::Handovers;
use crate::{ring, system};

const LEVELS: usize = 256;

/// Null while the sampler only forwards.
static PROCESS: AtomicPtr<Process> = AtomicPtr::new(core::ptr::null_mut());
static RING: AtomicPtr<Ring> = AtomicPtr::new(core::ptr::null_mut());
/// The id of the last process to announce itself, which in a fork is an ancestor.
static ANNOUNCED: AtomicU32 = AtomicU32::new(0);

/// Zeros are valid for it, and only the pages in use are touched.
#[repr(C)]
pub struct Process {
    /// Zero in a fork that has not yet announced itself.
    id: AtomicU32,
    pub pid: AtomicUsize,
    /// The threads that its main thread starts are owners.
    pub is_harness: AtomicBool,
    /// The owner that the last mark began, and the last sample before that.
    pub marked_owner: AtomicUsize,
    pub sample_at_mark: AtomicUsize,
    pub last_helper: AtomicUsize,
    last_sample: AtomicUsize,
    /// The latest sample that is large enough to be measured.
    pub last_large_sample: AtomicUsize,
    scratches_in_use: AtomicU64,
    /// Roughly what each owner holds, to pace its threads by. Owners far apart share an entry.
    levels: [AtomicUsize; LEVELS],
    scratches: [UnsafeCell<Scratch>; u64::BITS as usize],
    pub modules: ModuleSlots,
    pub handovers: Handovers,
    pub mappings: Mappings,
    pub blocks: Blocks,
}

/// Room to work in, since the thread's own stack may be small.
#[repr(C)]
pub struct Scratch {
    pub frames: [u64; DEEPEST],
    pub bytes: [u8; LONGEST_PATH],
}

impl Process {
    pub fn create(ring: &'static Ring) -> Option<&'static Self> {
        // SAFETY: the mapping is new, is never unmapped, and zeros are a valid `Process`.
        let process = unsafe { &*(system::map_private(0, size_of::<Self>())? as *const Self) };
        RING.store(core::ptr::from_ref(ring).cast_mut(), Relaxed);
        process.take_id();
        Some(process)
    }

    pub fn activate(&'static self) {
        PROCESS.store(core::ptr::from_ref(self).cast_mut(), Release);
    }

    pub fn deactivate() {
        PROCESS.store(core::ptr::null_mut(), Relaxed);
    }

    #[inline(always)]
    pub fn active() -> Option<&'static Self> {
        // SAFETY: it is null, or what `activate` was given.
        unsafe { PROCESS.load(Acquire).as_ref() }
    }

    pub fn ring(&self) -> &'static Ring {
        // SAFETY: `create` stored it before any `Process` was handed out.
        unsafe { &*RING.load(Relaxed) }
    }

    fn take_id(&self) -> u32 {
        let id = self.ring().last_process.fetch_add(1, Relaxed) + 1;
        self.id.store(id, Relaxed);
        let pid = system::id(system::GETPID);
        self.pid.store(pid.unwrap_or(0), Relaxed);
        ANNOUNCED.swap(id, Relaxed)
    }

    /// # Safety
    /// The caller is the only thread of a new fork, and is not inside the sampler.
    pub unsafe fn begin_fork(&self, owner: usize, helper: usize) {
        let is_inherited = self.pid.load(Relaxed) != system::id(system::GETPID).unwrap_or(0);
        let must_wipe = self.id.load(Relaxed) != 0 && is_inherited;
        let address = core::ptr::from_ref(self) as usize;
        // SAFETY: the caller's promise.
        if must_wipe && unsafe { system::map_private(address, size_of::<Self>()) }.is_none() {
            return Self::deactivate();
        }
        self.announce_fork(owner, helper);
    }

    /// A fork that went round `fork`, or allocates in a fork handler, does this at its first event.
    fn announce_fork(&self, owner: usize, helper: usize) {
        if self.id.load(Relaxed) == 0 {
            let of = self.take_id() as usize;
            let pid = self.pid.load(Relaxed);
            self.tell(Event::Forked {
                pid,
                of,
                owner,
                helper,
            });
        }
    }

    pub fn tell(&self, event: Event) {
        self.tell_with(event, &[]);
    }

    #[inline(never)]
    pub fn tell_with(&self, event: Event, tail: &[u8]) {
        self.announce_fork(0, 0);
        if !ring::push(self.ring(), self.id.load(Relaxed), event, tail) {
            Self::deactivate();
        }
    }

    pub fn new_owner(&self) -> usize {
        self.ring().last_owner.fetch_add(1, Relaxed) as usize + 1
    }

    pub fn new_sample(&self) -> usize {
        self.last_sample.fetch_add(1, Relaxed) + 1
    }

    pub fn last_sample(&self) -> usize {
        self.last_sample.load(Relaxed)
    }

    pub fn level(&self, account: u8) -> &AtomicUsize {
        &self.levels[usize::from(account)]
    }

    /// `None` if too many threads are in here at once.
    pub fn with_scratch<T>(&self, work: impl FnOnce(&mut Scratch) -> T) -> Option<T> {
        let claim = |used: u64| (used != u64::MAX).then(|| used | (used + 1));
        let used = self.scratches_in_use.fetch_update(Acquire, Relaxed, claim);
        let index = used.ok()?.trailing_ones();
        // SAFETY: the bit makes it this call's alone.
        let result = work(unsafe { &mut *self.scratches.get(index as usize)?.get() });
        self.scratches_in_use.fetch_and(!(1 << index), Release);
        Some(result)
    }
}
