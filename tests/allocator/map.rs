//! The map's own memory, and the order in which it changes.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use hostalloc::{HostAlloc, bytes_in_use, stats};

#[cfg(target_os = "linux")]
use crate::MIB;
use crate::credit::PausingResize;
use crate::{child, layout};

#[cfg(target_os = "linux")]
pub fn resident_bytes() -> usize {
    procfs::process::Process::myself()
        .unwrap()
        .status()
        .unwrap()
        .rssanon
        .unwrap() as usize
        * 1024
}

#[cfg(unix)]
pub fn set_resource_limit(resource: libc::c_int, value: libc::rlim_t) -> libc::rlim_t {
    let mut limits = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: both calls get a valid `rlimit`.
    unsafe {
        libc::getrlimit(resource as _, &mut limits);
        let old = std::mem::replace(&mut limits.rlim_cur, value);
        assert_eq!(libc::setrlimit(resource as _, &limits), 0);
        old
    }
}

/// Hands out addresses `stride` apart with no memory behind them, so only the map takes any.
struct Addresses {
    next: AtomicUsize,
    stride: usize,
    live: AtomicUsize,
}

impl Addresses {
    fn new(stride: usize) -> Self {
        Self {
            next: AtomicUsize::new(1 << 44),
            stride,
            live: AtomicUsize::new(0),
        }
    }
}

// SAFETY: not a real allocator. With no fill set, neither `HostAlloc` nor these tests use the bytes.
unsafe impl GlobalAlloc for &Addresses {
    unsafe fn alloc(&self, _: Layout) -> *mut u8 {
        self.live.fetch_add(1, SeqCst);
        std::ptr::without_provenance_mut(self.next.fetch_add(self.stride, SeqCst))
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {
        self.live.fetch_sub(1, SeqCst);
    }

    unsafe fn realloc(&self, _: *mut u8, _: Layout, _: usize) -> *mut u8 {
        std::ptr::without_provenance_mut(self.next.fetch_add(1 << 33, SeqCst) + (1 << 32))
    }
}

#[cfg(target_os = "linux")] // It reads /proc.
#[test]
fn empty_map_pages_go_back_to_the_system() {
    child::run(&[], || {
        let addresses = Addresses::new(320);
        let allocator = HostAlloc::new(&addresses);
        let mut blocks = vec![std::ptr::dangling_mut(); 400_000];
        let before = resident_bytes();
        // SAFETY: the layout is not empty.
        blocks.fill_with(|| unsafe { allocator.alloc(layout(300, 8)) });
        assert!(stats().map_bytes > 15 * MIB && resident_bytes() > before + 14 * MIB);

        fastrand::Rng::with_seed(1).shuffle(&mut blocks);
        // SAFETY: each block is freed once, with its layout.
        blocks
            .iter()
            .for_each(|&block| unsafe { allocator.dealloc(block, layout(300, 8)) });
        assert!(stats().map_bytes < 3 * MIB, "{}", stats());
        assert!(resident_bytes() < before + 5 * MIB);
        assert_eq!(stats().misuses, 0);
    })
    .passed();
}

#[cfg(target_os = "linux")] // It limits the address space.
#[test]
fn when_the_map_cannot_grow_requests_fail_cleanly() {
    child::run(&[("HOSTALLOC_FREE_MEMORY", "off")], || {
        let addresses = Addresses::new(1 << 32);
        let allocator = HostAlloc::new(&addresses);
        let small = layout(8, 8);
        let mut blocks = Vec::with_capacity(100_000);
        let before = bytes_in_use();

        // SAFETY: each block is resized or freed once, with its layout.
        unsafe {
            let resized = allocator.realloc(allocator.alloc(small), small, 9);
            let address_space = set_resource_limit(libc::RLIMIT_AS as _, 0);
            let moved_while_full = allocator.realloc(resized, layout(9, 8), 8);
            blocks.push(moved_while_full);
            blocks.extend(
                std::iter::repeat_with(|| allocator.alloc(small))
                    .take(99_999)
                    .take_while(|block| !block.is_null()),
            );
            let refused = allocator.realloc(moved_while_full, small, 16);
            set_resource_limit(libc::RLIMIT_AS as _, address_space);

            assert!(!moved_while_full.is_null() && refused.is_null() && blocks.len() < 100_000);
            assert_eq!(
                (bytes_in_use() - before, addresses.live.load(SeqCst)),
                (8 * blocks.len(), blocks.len())
            );
            blocks
                .iter()
                .for_each(|&block| allocator.dealloc(block, small));
        }
        assert_eq!((bytes_in_use(), stats().misuses), (before, 0));
    })
    .passed()
    .said(2, "the map of live blocks cannot grow");
}

/// Stops just after it has given an address up, and hands that address to the next caller.
struct Pausing {
    meeting: Barrier,
    given_up: AtomicUsize,
    pauses: AtomicBool,
}

// SAFETY: blocks come from `System` and are never freed; one that is given up is reused once.
unsafe impl GlobalAlloc for &Pausing {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match self.given_up.swap(0, SeqCst) {
            // SAFETY: the caller's promise is passed on.
            0 => unsafe { System.alloc(layout) },
            address => std::ptr::with_exposed_provenance_mut(address),
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        if self.pauses.swap(false, SeqCst) {
            self.given_up.store(block.expose_provenance(), SeqCst);
            self.meeting.wait();
            self.meeting.wait();
        }
    }
}

#[test]
fn an_address_can_be_reused_before_its_free_or_realloc_has_returned() {
    child::run(&[], || {
        for (size, reallocates) in [(64, false), (64, true), (4096, false), (4096, true)] {
            let pausing = Pausing {
                meeting: Barrier::new(2),
                given_up: AtomicUsize::new(0),
                pauses: AtomicBool::new(true),
            };
            let allocator = HostAlloc::new(&pausing);
            // SAFETY: each block is given up once, with its layout.
            let give_up = || unsafe {
                let block = allocator.alloc(layout(size, 8));
                if reallocates {
                    _ = allocator.realloc(block, layout(size, 8), 2 * size)
                } else {
                    allocator.dealloc(block, layout(size, 8))
                }
                block.addr()
            };
            thread::scope(|threads| {
                let first = threads.spawn(give_up);
                pausing.meeting.wait();
                // SAFETY: the layout is not empty.
                let second = unsafe { allocator.alloc(layout(size - 8, 8)) }.addr();
                pausing.meeting.wait();
                assert_eq!(first.join().unwrap(), second);
                let there = hostalloc::live_blocks()
                    .into_iter()
                    .filter(|block| block.address() == second);
                assert_eq!(
                    there.map(|block| block.size()).collect::<Vec<_>>(),
                    [size - 8]
                );
            });
        }
        assert_eq!(stats().misuses, 0);
    })
    .passed();
}

/// A leak checker looks for addresses in all writable memory, the map included.
#[cfg(target_os = "linux")] // It reads /proc.
#[test]
fn the_map_holds_no_plain_addresses() {
    use procfs::process::{MMPermissions, MMapPath, Process};
    use std::os::unix::fs::FileExt;

    fn copies_in_memory(inverted: &[usize]) -> usize {
        let (process, mut page, mut copies) = (Process::myself().unwrap(), [0; 4096], 0);
        let (memory, this_stack) = (process.mem().unwrap(), (&raw const page).addr() as u64);
        for map in process.maps().unwrap() {
            let range = map.address.0..map.address.1;
            if map.perms.contains(MMPermissions::WRITE)
                && map.pathname != MMapPath::Stack
                && !range.contains(&this_stack)
            {
                for start in range.step_by(page.len()) {
                    if memory.read_exact_at(&mut page, start).is_ok() {
                        copies += page
                            .as_chunks()
                            .0
                            .iter()
                            .filter(|&&word| inverted.contains(&!usize::from_ne_bytes(word)))
                            .count();
                    }
                }
            }
        }
        copies
    }

    child::run(&[], || {
        let addresses = Addresses::new(0x12_3451);
        addresses.next.fetch_add(0x5678_9ab0, SeqCst);
        let allocator = HostAlloc::new(&addresses);
        // SAFETY: no layout is empty. The odd stride sends some to each plane and some to the table.
        let inverted = [40, 40, 40, 40, 40, 40, 40, 4000, 4000]
            .map(|size| !unsafe { allocator.alloc(layout(size, 1)) }.addr());
        assert_eq!(copies_in_memory(&inverted), 0);

        let planted = std::hint::black_box(Box::new(!inverted[0]));
        assert_eq!(copies_in_memory(&inverted), 1, "{planted}");
    })
    .passed();
}

#[test]
#[cfg(target_pointer_width = "64")]
fn tagged_addresses_take_no_more_of_the_map_than_plain_ones() {
    const BLOCKS: usize = 100_000;
    const NEXT_TAG: usize = 1 << 56;
    child::run(&[], || {
        let addresses = Addresses::new(NEXT_TAG + 32);
        let ours = HostAlloc::new(&addresses);
        let mut blocks = Vec::with_capacity(BLOCKS);
        let before = stats();
        // SAFETY: the layout is not empty.
        blocks.extend((0..BLOCKS).map(|_| unsafe { ours.alloc(layout(32, 8)) }));
        assert_eq!(bytes_in_use() - before.bytes_in_use, 32 * BLOCKS);
        assert!(stats().map_bytes - before.map_bytes < 5 * BLOCKS);
        // SAFETY: each came from `ours` with this layout.
        (blocks.iter()).for_each(|&block| unsafe { ours.dealloc(block, layout(32, 8)) });
        assert_eq!((bytes_in_use(), stats().misuses), (before.bytes_in_use, 0));
    })
    .passed();
}

#[test]
#[cfg(target_os = "linux")] // It reads /proc.
fn the_memory_of_scopes_goes_with_the_last_of_their_blocks() {
    const SCOPES: usize = 100_000;
    child::run(&[], || {
        let addresses = Addresses::new(16);
        let ours = HostAlloc::new(&addresses);
        let before = resident_bytes();
        // SAFETY: the layout is not empty.
        let task = |_| hostalloc::Scope::new("task").run(|| unsafe { ours.alloc(layout(8, 8)) });
        let results = Vec::from_iter((0..SCOPES).map(task));
        assert!(resident_bytes() > before + 20 * MIB);
        // SAFETY: each came from `ours` with this layout.
        (results.into_iter().rev()).for_each(|block| unsafe { ours.dealloc(block, layout(8, 8)) });
        assert!(resident_bytes() < before + 4 * MIB);
    })
    .passed();
}

#[test]
fn small_blocks_of_any_alignment_are_freed_in_every_account() {
    child::run(&[], || {
        for scope in Vec::from_iter((0..9).map(|_| hostalloc::Scope::new("aligned"))) {
            let aligned =
                (0..20).flat_map(|log| [1, 1022, 1023].map(|size| layout(size, 1 << log)));
            // SAFETY: no layout is empty, and each block is freed once, with its own.
            let pair = |layout| unsafe { crate::ALLOC.dealloc(crate::ALLOC.alloc(layout), layout) };
            scope.run(|| aligned.flat_map(|layout| [layout; 3]).for_each(pair));
            let blocks = hostalloc::live_blocks();
            assert!(blocks.iter().all(|block| block.scope().is_none()));
        }
    })
    .passed();
}

#[test]
fn a_thousand_threads_may_be_inside_realloc_at_once() {
    const THREADS: usize = 1000;
    child::run(&[], || {
        // No word can hold so large a block, so each takes a row of the table.
        let (small, large) = (layout(8, 1), layout((64 << 10) + 1, 1));
        let pause = PausingResize(Barrier::new(THREADS));
        let heap = HostAlloc::new(&pause);
        let (grown, before) = (Barrier::new(THREADS + 1), bytes_in_use());
        thread::scope(|threads| {
            // SAFETY: the block is resized and freed once, with its own layouts.
            let grow = || unsafe {
                let block = heap.realloc(heap.alloc(small), small, large.size());
                grown.wait();
                grown.wait();
                heap.dealloc(block, large);
            };
            for _ in 0..THREADS {
                let builder = thread::Builder::new().stack_size(256 << 10);
                builder.spawn_scoped(threads, grow).unwrap();
            }
            grown.wait();
            let counted = bytes_in_use() - before;
            grown.wait();
            assert!(counted >= THREADS * large.size());
        });
    })
    .passed();
}
