//! The allocators under comparison.

use std::alloc::{GlobalAlloc, Layout, System};
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use cap::Cap;
use hostalloc::{HostAlloc, Scope};
use mimalloc::MiMalloc;

use crate::workloads::Job;

const LIMIT: usize = 16 << 30;
/// Contenders that take a backtrace for each block do this many times fewer operations.
const TRACING_SHARE: usize = 100;

static CAP: Cap<System> = Cap::new(System, LIMIT);
static OURS: HostAlloc = HostAlloc::system();
static OURS_OVER_MIMALLOC: HostAlloc<MiMalloc> = HostAlloc::new(MiMalloc);
static ONE_MUTEX: OneMutex = OneMutex(Mutex::new((BTreeMap::new(), 0)));

#[global_allocator]
static GLOBAL: Switch = Switch(AtomicU8::new(Contender::System as u8));

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contender {
    System,
    Cap,
    Dhat,
    OneMutex,
    Ours,
    OursInScope,
    OursTracing,
    Mimalloc,
    OursOverMimalloc,
}

impl Contender {
    pub fn name(self) -> &'static str {
        match self {
            Self::System => "System",
            Self::Cap => "cap",
            Self::Dhat => "dhat",
            Self::OneMutex => "one-mutex map",
            Self::Ours => "hostalloc",
            Self::OursInScope => "hostalloc in a scope",
            Self::OursTracing => "hostalloc with leak sites",
            Self::Mimalloc => "mimalloc",
            Self::OursOverMimalloc => "hostalloc over mimalloc",
        }
    }

    pub fn compared_with(self) -> &'static [Self] {
        match self {
            Self::System | Self::Mimalloc => &[],
            Self::Cap | Self::Dhat | Self::OneMutex | Self::OursInScope => &[Self::System],
            Self::Ours => &[Self::System, Self::Cap, Self::OneMutex],
            Self::OursTracing => &[Self::System, Self::Dhat],
            Self::OursOverMimalloc => &[Self::Mimalloc],
        }
    }

    pub fn measure(self, job: Job, operations: usize) -> f64 {
        match self {
            Self::System => job.run(self, &System, operations),
            Self::Cap => job.run(self, &Fixed(|| &CAP), operations),
            Self::OneMutex => job.run(self, &Fixed(|| &ONE_MUTEX), operations),
            Self::Ours => job.run(self, &Fixed(|| &OURS), operations),
            Self::Mimalloc => job.run(self, &MiMalloc, operations),
            Self::OursOverMimalloc => job.run(self, &Fixed(|| &OURS_OVER_MIMALLOC), operations),
            Self::OursInScope => {
                Scope::new("bench").run(|| job.run(self, &Fixed(|| &OURS), operations))
            }
            Self::OursTracing => Scope::builder("bench")
                .trace_sites()
                .build()
                .run(|| job.run(self, &Fixed(|| &OURS), operations / TRACING_SHARE)),
            Self::Dhat => {
                let _profiler = dhat::Profiler::builder().testing().build();
                job.run(self, &dhat::Alloc, operations / TRACING_SHARE)
            }
        }
    }

    /// Makes this the global allocator for `work`, which must free all that it allocates and
    /// nothing else.
    pub fn as_global(self, work: impl FnOnce()) {
        GLOBAL.0.store(self as u8, Relaxed);
        std::hint::black_box(work)();
        GLOBAL.0.store(Self::System as u8, Relaxed);
    }
}

/// An allocator whose address is known at compile time, as a `#[global_allocator]`'s is.
struct Fixed<F>(F);

// SAFETY: the closures above always give the same allocator.
unsafe impl<A: GlobalAlloc + 'static, F: Fn() -> &'static A> GlobalAlloc for Fixed<F> {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.0().alloc(layout) }
    }

    #[inline(always)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: likewise.
        unsafe { self.0().dealloc(block, layout) }
    }
}

/// Passes each request to the contender that is chosen now.
struct Switch(AtomicU8);

macro_rules! on_chosen {
    ($switch:ident.$($call:tt)*) => {
        match $switch.0.load(Relaxed) {
            chosen if chosen == Contender::Ours as u8 => OURS.$($call)*,
            chosen if chosen == Contender::Cap as u8 => CAP.$($call)*,
            chosen if chosen == Contender::Mimalloc as u8 => MiMalloc.$($call)*,
            chosen if chosen == Contender::OursOverMimalloc as u8 => OURS_OVER_MIMALLOC.$($call)*,
            _ => System.$($call)*,
        }
    };
}

// SAFETY: by the terms of `as_global`, a block goes back to the allocator that it came from.
unsafe impl GlobalAlloc for Switch {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise is passed on.
        unsafe { on_chosen!(self.alloc(layout)) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: likewise.
        unsafe { on_chosen!(self.dealloc(block, layout)) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: likewise.
        unsafe { on_chosen!(self.realloc(block, layout, new_size)) }
    }
}

/// The obvious design: an ordered map of sizes, and their sum, behind one mutex.
struct OneMutex(Mutex<(BTreeMap<usize, usize>, usize)>);

// SAFETY: blocks come from `System` and go back to it. This is never the global allocator.
unsafe impl GlobalAlloc for OneMutex {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise is passed on.
        let block = unsafe { System.alloc(layout) };
        let (sizes, total) = &mut *self.0.lock().unwrap();
        sizes.insert(block.addr(), layout.size());
        *total += layout.size();
        block
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        {
            let (sizes, total) = &mut *self.0.lock().unwrap();
            *total -= sizes.remove(&block.addr()).unwrap();
        }
        // SAFETY: likewise.
        unsafe { System.dealloc(block, layout) }
    }
}
