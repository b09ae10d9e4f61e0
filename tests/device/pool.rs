//! Admission, counting and pooling. Each test has a process, and so a pool, to itself.

use std::error::Error as _;

use hostalloc::device::ErrorKind;
use hostalloc::{PinnedBuffer, Refusal, RefusalKind, Scope, bytes_in_use, stats, trim_pinned};
#[cfg(target_os = "linux")]
use procfs::process::Process;

use crate::MIB;
#[cfg(target_os = "linux")]
use crate::stand_ins::StandIn;
use crate::support::{Child, WATCHED, assert_says, copy_options, pinned};
#[cfg(target_os = "linux")]
use crate::support::{eventually, skip};

fn page_size() -> usize {
    #[cfg(unix)]
    // SAFETY: `sysconf` has no preconditions.
    return unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize };
    #[cfg(windows)]
    4096
}

/// The slab that small buffers share.
fn shared_slab() -> usize {
    (128 * page_size()).max(2 * MIB)
}

fn in_use_and_idle() -> (usize, usize) {
    (stats().pinned_bytes, stats().pinned_idle_bytes)
}

/// The figure in `status` may lag by 64 pages for each thread, which is 4 MiB if they are large.
#[cfg(target_os = "linux")]
fn resident_bytes() -> usize {
    let sums = Process::myself().unwrap().smaps_rollup().unwrap();
    sums.memory_map_rollup.0[0].extension.map["Anonymous"] as usize
}

#[test]
fn the_request_is_counted_and_idle_memory_is_not() {
    Child::new().pass(|| {
        const LEN: usize = 5 * MIB + 1;
        drop(pinned(LEN));
        let before = bytes_in_use();
        let buffer = pinned(LEN);
        assert_eq!(bytes_in_use() - before, LEN);
        let slab = LEN.next_multiple_of(page_size());
        assert_eq!(in_use_and_idle(), (LEN, slab - LEN));
        drop(buffer);
        assert_eq!(bytes_in_use(), before);
        assert_eq!(in_use_and_idle(), (0, slab));
    });
}

#[test]
fn the_list_of_idle_slots_is_not_counted_either() {
    Child::new().pass(|| {
        drop(pinned(4096));
        let before = bytes_in_use();
        drop(pinned(64));
        let kept = bytes_in_use() - before;
        assert!(kept < 1024, "{kept}");
    });
}

#[test]
#[cfg(target_os = "linux")] // It reads /proc.
fn a_buffer_is_resident_at_once_and_trimming_gives_it_back() {
    Child::new().pass(|| {
        let before = resident_bytes();
        let buffer = pinned(34 * MIB);
        let held = resident_bytes() - before;
        assert!((33 * MIB..37 * MIB).contains(&held), "{held}");
        drop(buffer);
        assert_eq!(trim_pinned(), 34 * MIB);
        assert!(resident_bytes() < before + 2 * MIB);
        assert_eq!((trim_pinned(), stats().pinned_idle_bytes), (0, 0));
    });
}

#[test]
fn small_buffers_share_a_slab_that_stays_while_one_lives() {
    Child::new().pass(|| {
        let slab = shared_slab();
        let mut buffers: Vec<_> = (0..=slab / 4096).map(|_| pinned(4096)).collect();
        assert_eq!(in_use_and_idle(), (slab + 4096, slab - 4096));
        buffers.truncate(1);
        assert_eq!(trim_pinned(), slab);
        assert_eq!(in_use_and_idle(), (4096, slab - 4096));
        buffers[0].fill(1);
    });
}

#[test]
#[cfg(target_os = "linux")] // It reads /proc.
fn buffers_of_many_sizes_take_little_more_than_they_ask_and_the_figures_show_it() {
    Child::new().pass(|| {
        let mut random = fastrand::Rng::with_seed(3);
        let before = resident_bytes();
        let sizes = (0..300).map(|index| (64 << 10) + 1 + random.usize(..(2 * MIB) >> (index % 9)));
        let buffers: Vec<_> = sizes.map(pinned).collect();
        let (asked, idle) = in_use_and_idle();
        assert_eq!(
            asked,
            buffers.iter().map(|buffer| buffer.len()).sum::<usize>()
        );
        let resident = resident_bytes() - before;
        assert!(resident * 100 <= asked * 115, "{asked} took {resident}");
        assert!(resident.abs_diff(asked + idle) < 3 * MIB, "{resident}");
    });
}

#[test]
#[cfg(target_os = "linux")] // It reads /proc.
fn many_buffers_use_few_of_the_mappings_that_a_process_may_have() {
    Child::on(StandIn::CUDA).pass(|| {
        let mappings = || Process::myself().unwrap().maps().unwrap().len();
        let _first = pinned(1);
        let before = mappings();
        let _buffers: Vec<_> = (0..100).map(|_| pinned(600 << 10)).collect();
        assert!(mappings() < before + 20, "{before} became {}", mappings());
    });
}

#[test]
fn a_few_live_buffers_do_not_end_pooling() {
    Child::new().env("HOSTALLOC_PINNED_IDLE", "4MiB").pass(|| {
        let burst: Vec<_> = (0..512).map(|_| pinned(32 << 10)).collect();
        let _survivors: Vec<_> = burst.into_iter().step_by(64).collect();
        assert!(stats().pinned_idle_bytes > 4 * MIB);
        pinned(3 * MIB).fill(7);
        assert_eq!(pinned(3 * MIB)[0], 7);
    });
}

#[test]
fn the_cap_evicts_what_has_been_idle_longest() {
    Child::new().env("HOSTALLOC_PINNED_IDLE", "10MiB").pass(|| {
        let buffers = [4, 6, 2, 12].map(|size| pinned(size * MIB));
        let idle_after_each = buffers.map(|buffer| {
            drop(buffer);
            stats().pinned_idle_bytes / MIB
        });
        assert_eq!(idle_after_each, [4, 10, 8, 8]);
    });
}

#[test]
fn under_the_runner_small_buffers_are_pooled_and_large_ones_are_not() {
    Child::new().env(WATCHED, "1").pass(|| {
        pinned(100).fill(7);
        drop(pinned(20 * MIB));
        assert_eq!(in_use_and_idle(), (0, shared_slab()));
        assert_eq!(*pinned(100), [7; 100]);
    });
}

#[test]
fn a_cap_that_the_user_sets_holds_under_the_runner_too() {
    let child = Child::new().env(WATCHED, "1");
    child.env("HOSTALLOC_PINNED_IDLE", "20MiB").pass(|| {
        drop(pinned(20 * MIB));
        assert_eq!(in_use_and_idle(), (0, 20 * MIB));
    });
}

#[test]
fn a_cap_of_zero_pools_nothing() {
    Child::new().env("HOSTALLOC_PINNED_IDLE", "0").pass(|| {
        drop((pinned(1), pinned(3 * MIB)));
        assert_eq!(in_use_and_idle(), (0, 0));
    });
}

#[test]
fn the_limit_holds_for_fresh_and_pooled_memory_and_a_refusal_empties_the_pool() {
    let stderr = Child::new().env("HOSTALLOC_LIMIT", "16MiB").pass(|| {
        for (pooled, refused) in [(4 * MIB, 10 * MIB), (10 * MIB, 10 * MIB)] {
            drop(pinned(pooled));
            let _other = hostalloc::reserve(8 * MIB).unwrap();
            let error = PinnedBuffer::<u8>::zeroed(refused).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Refused);
            assert_eq!(error.refusal().unwrap().kind(), RefusalKind::Limit);
            assert!(error.source().unwrap().is::<Refusal>());
            assert_eq!(in_use_and_idle(), (0, 0));
        }
        assert_eq!(stats().refusals, 2);
    });
    stderr.inspect(|stderr| assert_says(stderr, "hostalloc: refused 10.0 MiB"));
}

#[test]
fn exactly_the_limit_is_admitted() {
    Child::new().env("HOSTALLOC_LIMIT", "8MiB").pass(|| {
        drop(pinned(7 * MIB));
        let room = 8 * MIB - bytes_in_use();
        drop(pinned(room));
        assert!(PinnedBuffer::<u8>::zeroed(room + 1).is_err());
    });
}

#[test]
fn the_pool_and_its_errors_need_no_room_under_a_limit() {
    let child = Child::new().env("HOSTALLOC_LIMIT", "16MiB");
    child.env("HOSTALLOC_THRESHOLD", "0").pass(|| {
        let full_scope = Scope::builder("full").limit(0).build();
        assert!(full_scope.run(|| PinnedBuffer::<u8>::zeroed(1).is_err()));

        let rest = hostalloc::reserve(16 * MIB - bytes_in_use() - 64).unwrap();
        let both = (
            PinnedBuffer::<u8>::zeroed(64),
            PinnedBuffer::<u8>::zeroed(1),
        );
        drop(rest);
        assert!(matches!(both, (Ok(_), Err(_))), "{both:?}");
    });
}

#[test]
fn no_step_of_the_pools_bookkeeping_is_a_scopes() {
    Child::new().env("HOSTALLOC_PINNED_IDLE", "4MiB").pass(|| {
        let mut random = fastrand::Rng::with_seed(4);
        let mut buffers = Vec::with_capacity(500);
        let scope = Scope::builder("pins").build();
        scope.run(|| {
            buffers.extend((0..500).map(|index| pinned(1 << (index % 18))));
            random.shuffle(&mut buffers);
            buffers.clear();
            trim_pinned();
        });
        assert_eq!((scope.allocations(), scope.bytes_in_use()), (500, 0));
    });
}

#[test]
fn more_than_the_machine_has_is_refused() {
    let error = PinnedBuffer::<u8>::zeroed(1 << 50).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Refused);
}

#[test]
fn sizes_never_wrap() {
    Child::new().env("HOSTALLOC_CHECK", "off").pass(|| {
        for len in [usize::MAX, usize::MAX / 8 + 2, usize::MAX / 16 + 1] {
            let error = PinnedBuffer::<u64>::zeroed(len).unwrap_err();
            assert_eq!(error.refusal().unwrap().kind(), RefusalKind::Overflow);
        }
        assert!(PinnedBuffer::<u8>::zeroed(isize::MAX as usize).is_err());
        assert_eq!(in_use_and_idle(), (0, 0));
    });
}

#[test]
fn empty_buffers_hold_nothing() {
    Child::new().pass(|| {
        let (empty, units) = (
            PinnedBuffer::<u64>::zeroed(0).unwrap(),
            PinnedBuffer::<()>::zeroed(9).unwrap(),
        );
        assert_eq!((empty.len(), units.len()), (0, 9));
        assert_eq!(in_use_and_idle(), (0, 0));
    });
}

#[test]
fn the_fill_byte_covers_for_overwrite_and_never_zeroed() {
    Child::new().env("HOSTALLOC_FILL", "a5").pass(|| {
        for len in [100, 100, 9 * MIB, 9 * MIB] {
            assert!(*pinned(len) == vec![0xA5; len]);
            assert!(*PinnedBuffer::<u8>::zeroed(len).unwrap() == vec![0; len]);
        }
    });
}

#[test]
fn the_freed_byte_wipes_a_returned_buffer() {
    Child::new().env("HOSTALLOC_FILL_FREED", "dd").pass(|| {
        pinned(100).fill(1);
        assert_eq!(*pinned(100), [0xDD; 100]);
    });
}

#[test]
#[cfg(target_os = "linux")] // It reads /proc.
fn a_buffer_says_whether_it_is_locked() {
    Child::new().pass(|| {
        let locked_kib = || Process::myself().unwrap().status().unwrap().vmlck.unwrap();
        let buffer = pinned(2 * MIB);
        assert_eq!(locked_kib(), if buffer.is_locked() { 2048 } else { 0 });
        drop(buffer);
        trim_pinned();
        assert_eq!(locked_kib(), 0);
    });
}

#[test]
#[cfg(target_os = "linux")] // It sets a resource limit.
fn a_buffer_works_where_locking_is_capped() {
    let stderr = Child::new().pass(|| {
        const NOBODY: libc::uid_t = 65534;
        let none = libc::rlimit {
            rlim_cur: 0,
            rlim_max: 0,
        };
        // SAFETY: the limit is a live local. Root ignores it, so the child stops being root.
        let is_root = unsafe {
            libc::setrlimit(libc::RLIMIT_MEMLOCK, &none);
            libc::setuid(NOBODY);
            libc::geteuid() == 0
        };
        if is_root {
            return eprintln!("root");
        }
        let mut buffer = pinned(MIB);
        buffer.fill(7);
        assert!(!buffer.is_locked());
    });
    if stderr.is_some_and(|stderr| stderr == "root\n") {
        skip("the process cannot stop being root");
    }
}

#[test]
fn a_scope_is_charged_for_its_buffers_and_for_nothing_of_the_pool() {
    Child::new().pass(|| {
        let scope = Scope::builder("pins").limit(16 * MIB).build();
        let buffers = scope.run(|| (pinned(100), pinned(9 * MIB)));
        assert_eq!(scope.bytes_in_use(), 100 + 9 * MIB);
        let error = scope.run(|| PinnedBuffer::<u8>::zeroed(9 * MIB).unwrap_err());
        assert_eq!(error.refusal().unwrap().kind(), RefusalKind::ScopeLimit);
        drop((buffers, error));
        assert_eq!(scope.bytes_in_use(), 0);
        assert_eq!(in_use_and_idle(), (0, shared_slab() + 9 * MIB));
    });
}

/// The first use of a back end, the pool and the threads all set things up for good.
#[cfg(feature = "macros")]
#[hostalloc::test(no_leaks)]
fn devices_and_copy_tests_leak_nothing() {
    drop(PinnedBuffer::<u8>::zeroed(16 * MIB).unwrap());
    let options = copy_options(1000);
    for test in hostalloc::copy::Test::ALL {
        drop(test.run(&options).unwrap());
    }
}

/// No machine has room for the request, so the pool is emptied in vain. That it then makes room
/// is for the next test, which needs a quiet machine.
#[test]
#[cfg(target_os = "linux")] // It needs a stand-in.
fn idle_memory_goes_back_before_any_request_is_refused_for_headroom() {
    const TOO_MUCH: usize = 1 << 44;
    Child::on(StandIn::CUDA).pass(|| {
        let requests: [fn() -> bool; 3] = [
            || Vec::<u8>::new().try_reserve_exact(TOO_MUCH).is_ok(),
            || hostalloc::reserve(TOO_MUCH).is_ok(),
            || PinnedBuffer::<u8>::zeroed(TOO_MUCH).is_ok(),
        ];
        for is_admitted in requests {
            drop((pinned(100), pinned(4 * MIB)));
            assert!(!is_admitted());
            eventually(|| in_use_and_idle() == (0, 0));
        }
    });
}

#[test]
#[ignore = "needs a machine whose free memory holds still"]
fn idle_memory_makes_way_when_the_machine_is_full() {
    Child::new().env("HOSTALLOC_PINNED_IDLE", "4GiB").pass(|| {
        const GIB: usize = 1 << 30;
        drop(pinned(4 * GIB));
        let _the_rest = hostalloc::reserve(hostalloc::bytes_available().unwrap() - GIB).unwrap();
        let _admitted = pinned(2 * GIB);
        assert_eq!((in_use_and_idle(), stats().refusals), ((2 * GIB, 0), 0));
    });
}
