use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Barrier, mpsc};
use std::thread;

use hostalloc::{RefusalKind, Scope, excuse_leaks, reserve, sweep_failures, try_vec};

use crate::{KIB, MIB, block, child};

fn uneven_work(seed: usize) {
    let mut rng = fastrand::Rng::with_seed(seed as u64);
    let mut held = [const { None }; 64];
    for _ in 0..5000 {
        held[rng.usize(..64)] = block(rng.usize(1..3 * KIB));
    }
}

#[test]
fn scopes_running_at_once_show_the_same_peaks_as_alone() {
    let peak = |seed, start: &Barrier| {
        let scope = Scope::new(format!("worker {seed}"));
        start.wait();
        scope.run(|| uneven_work(seed));
        scope.peak_bytes()
    };
    let alone: Vec<_> = (0..32).map(|seed| peak(seed, &Barrier::new(1))).collect();
    let start = &Barrier::new(32);
    let together: Vec<_> = thread::scope(|threads| {
        Vec::from_iter((0..32).map(|seed| threads.spawn(move || peak(seed, start))))
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    });
    assert!(alone[0] > 64 * KIB);
    assert_eq!(together, alone);
}

#[test]
fn buffers_freed_on_another_thread_leave_the_scope() {
    let scope = Scope::new("producer");
    let (send, receive) = mpsc::channel();
    let (confirm, confirmed) = mpsc::channel();
    thread::spawn(move || {
        receive.into_iter().try_for_each(|buffer: Option<Vec<u8>>| {
            confirm.send(buffer.map(|buffer| buffer.capacity()))
        })
    });
    for _ in 0..10 {
        send.send(scope.run(|| block(10 * MIB))).unwrap();
        assert_eq!(confirmed.recv().unwrap(), Some(10 * MIB));
    }
    assert_eq!((scope.peak_bytes(), scope.bytes_in_use()), (10 * MIB, 0));
}

#[test]
fn a_parent_includes_its_children_even_after_they_have_ended() {
    let parent = Scope::new("parent");
    let (own, childs) = parent.run(|| {
        (
            block(100),
            Scope::new("child").run(|| (block(20), reserve(3).unwrap())),
        )
    });
    let stranger = Scope::new("stranger");
    assert_eq!(parent.bytes_in_use(), 123);
    drop(childs);
    assert_eq!(
        (
            parent.bytes_in_use(),
            parent.peak_bytes(),
            stranger.peak_bytes()
        ),
        (100, 123, 0)
    );
    drop(own);
}

#[test]
fn a_block_keeps_its_scope_when_another_grows_it() {
    let (first, second) = (Scope::new("first"), Scope::new("second"));
    let mut grown = first.run(|| block(10)).unwrap();
    second.run(|| std::hint::black_box(&mut grown).reserve_exact(5000));
    assert_eq!((first.bytes_in_use(), second.peak_bytes()), (5000, 0));
}

#[test]
fn a_panic_leaves_the_scope() {
    let scope = Scope::new("panics");
    assert!(std::panic::catch_unwind(|| scope.run(|| panic!("on purpose"))).is_err());
    let _after = block(100);
    assert!(Scope::current().is_none() && scope.bytes_in_use() == 0);
}

#[test]
fn a_million_scopes_reuse_ids_without_mixing_their_blocks() {
    child::run(&[], || {
        let root = Scope::new("root");
        let mut outliving = [const { None }; 100];
        root.run(|| {
            for number in 0..1_000_000 {
                let scope = Scope::new("one of many");
                let size = 1 + number % 50;
                outliving[number % 100] = scope.run(|| block(size));
                assert_eq!((scope.bytes_in_use(), scope.peak_bytes()), (size, size));
            }
        });
        assert_eq!(
            root.bytes_in_use(),
            outliving.iter().flatten().map(Vec::capacity).sum::<usize>()
        );
        #[cfg(target_os = "linux")]
        assert!(crate::map::resident_bytes() < 16 * MIB);
    })
    .passed();
}

#[test]
fn more_live_scopes_than_a_slot_can_name_still_count() {
    child::run(&[], || {
        let scopes: Vec<_> = (0..70_000)
            .map(|number| Scope::new(number.to_string()))
            .collect();
        let last = scopes.last().unwrap();
        let held = last.run(|| (block(10), block(5 * KIB)));
        assert_eq!(
            hostalloc::live_blocks()
                .iter()
                .filter(|block| block.scope() == Some("69999"))
                .count(),
            2
        );
        drop(held);
        assert_eq!((last.bytes_in_use(), last.peak_bytes()), (0, 10 + 5 * KIB));
    })
    .passed();
}

#[test]
fn a_scopes_limit_is_exact_and_binds_its_children() {
    let scope = Scope::builder("capped").limit(1000).build();
    let refusal = scope.run(|| {
        let _held = block(400);
        Scope::new("child").run(|| {
            assert_eq!(
                (hostalloc::bytes_available(), block(600).is_some()),
                (Some(600), true)
            );
            try_vec(0u8, 601).unwrap_err()
        })
    });
    assert_eq!(
        refusal.to_string(),
        "refused 601 B: 400 B in use, limit 1000 B (`capped`)"
    );
    assert_eq!(
        (refusal.kind(), scope.peak_bytes()),
        (RefusalKind::ScopeLimit, 1000)
    );
}

#[test]
fn a_refusal_names_its_scope_and_those_that_hold_the_most() {
    child::run(&[("HOSTALLOC_LIMIT", "64MiB")], || {
        let _held = [("a", 2), ("b\n", 30), ("c", 1), ("d", 20)].map(|(name, mib)| Scope::new(name).run(|| block(mib * MIB)));
        Scope::new("test").run(|| Scope::new("step").run(|| assert!(block(40 * MIB).is_none())));
    })
    .passed()
    .said(1, r"(HOSTALLOC_LIMIT); in `test`, scope `step`; most is held by `b\n` (30.0 MiB), `d` (20.0 MiB), `a` (2.0 MiB)");
}

#[test]
fn only_the_nth_request_of_the_size_is_refused() {
    let scope = Scope::builder("injected").refuse_nth(2, 100).build();
    let kinds = scope.run(|| {
        [100, 99, 500, 500].map(|bytes| try_vec(0u8, bytes).err().map(|refusal| refusal.kind()))
    });
    assert_eq!(kinds, [None, None, Some(RefusalKind::Injected), None]);
}

#[test]
fn a_sweep_finds_the_error_path_that_leaks() {
    let load = |leaks_on_error: bool| {
        let first = try_vec(0u8, 2 * KIB)?;
        let second = try_vec(0u8, 3 * KIB)?;
        match reserve(4 * KIB) {
            Err(_) if leaks_on_error => std::mem::forget(second),
            third => drop((first, second, third?)),
        }
        Ok::<_, hostalloc::Refusal>(())
    };
    assert_eq!(sweep_failures(KIB, || load(false)).unwrap(), 3);
    let leaks = sweep_failures(KIB, || load(true)).unwrap_err();
    assert!(
        leaks
            .to_string()
            .starts_with("`sweep at request 3` leaked 3.0 KiB in 1 block\n"),
        "{leaks}"
    );
}

#[test]
fn leaks_give_totals_and_leave_out_what_was_excused() {
    let scope = Scope::new("leaky");
    let _held = scope.run(|| {
        (
            block(10),
            block(10),
            block(500),
            reserve(7),
            excuse_leaks(|| (block(1000), reserve(1000))),
        )
    });
    let leaks = scope.leaks();
    assert_eq!(
        (leaks.bytes(), leaks.blocks(), scope.bytes_in_use()),
        (527, 3, 2527)
    );
    let report = leaks.to_string();
    assert_eq!(
        report.lines().take(3).collect::<Vec<_>>(),
        [
            "`leaky` leaked 520 B in 3 blocks, and 7 B in pinned buffers or reservations",
            "  500 B in 1 block of 500 B",
            "  20 B in 2 blocks of 10 B"
        ]
    );
}

#[test]
fn a_scope_stays_exact_when_a_second_thread_joins_the_first() {
    for _ in 0..100 {
        let scope = Scope::new("shared");
        let churn = || scope.run(|| (1..500).for_each(|size| drop(block(size))));
        let is_done = AtomicBool::new(false);
        thread::scope(|threads| {
            threads.spawn(|| {
                churn();
                is_done.store(true, Relaxed);
            });
            while !is_done.load(Relaxed) {
                churn();
            }
        });
        assert_eq!(scope.bytes_in_use(), 0);
    }
}
