use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;

use hostalloc::{HostAlloc, Refusal, try_vec};

use crate::{MIB, zeros};

#[hostalloc::test(limit = "8MiB")]
fn over_its_limit() {
    zeros(9);
}

#[hostalloc::test(limit = "8MiB")]
fn over_its_limit_and_the_machines() {
    zeros(300);
}

#[hostalloc::test(limit = "8MiB", in_process)]
fn over_its_limit_in_process() {
    let _held = zeros(5);
    zeros(4);
}

#[hostalloc::test(limit = "8MiB")]
fn returns_its_own_limits_refusal() -> Result<(), Refusal> {
    try_vec(0u8, 9 * MIB).map(drop)
}

#[hostalloc::test(limit = "8MiB")]
#[should_panic]
fn over_its_limit_when_it_should_panic() {
    try_vec(0u8, 9 * MIB).unwrap();
}

#[hostalloc::test(limit = "8MiB")]
#[tokio::test(flavor = "multi_thread")]
async fn over_its_limit_on_a_tokio_worker() {
    tokio::spawn(async { zeros(9) }).await.unwrap();
}

#[hostalloc::test(isolate)]
fn runs_away_in_steps() {
    black_box(Vec::from_iter(
        std::iter::repeat_with(|| zeros(10)).take(1000),
    ));
}

#[hostalloc::test(isolate, needs = "10MiB")]
fn runs_away_by_doubling() {
    let mut table = zeros(5);
    loop {
        table = zeros(table.len() / MIB * 2);
    }
}

#[hostalloc::test(isolate)]
fn runs_away_without_holding_on() {
    (0..20).for_each(|doublings| drop(zeros(5 << doublings)));
}

#[hostalloc::test(isolate)]
#[cfg(target_os = "linux")] // Elsewhere any abort is put down to the last refusal.
fn aborts_after_handling_a_refusal() {
    assert!(
        black_box(&mut Vec::<u8>::new())
            .try_reserve(300 * MIB)
            .is_err()
    );
    eprintln!("memory allocation of {} bytes failed", 300 * MIB);
    std::process::abort();
}

#[hostalloc::test(isolate)]
fn exits_early() {
    std::process::exit(0);
}

#[hostalloc::test(isolate)]
fn panics_after_printing() {
    println!("first");
    eprintln!("second");
    print!("third, ");
    panic!("on purpose");
}

#[hostalloc::test]
fn returns_an_error() -> Result<(), String> {
    Err("on purpose".into())
}

#[hostalloc::test]
#[should_panic]
fn does_not_panic() {}

#[hostalloc::test(isolate)]
#[should_panic = "this"]
fn panics_otherwise() {
    panic!("that");
}

#[inline(never)]
fn plant_a_leak() {
    black_box(Vec::leak(Vec::from_iter(0..1000u32))); // the planted leak
}

#[hostalloc::test(no_leaks)]
fn leaks() {
    plant_a_leak();
    macro_rules! at_lines { ($($size:expr),*) => { $(black_box(String::leak("x".repeat($size)));)* } }
    at_lines!(1, 2, 3, 4, 5, 6, 7, 8);
}

#[hostalloc::test(no_leaks)]
fn leaks_on_another_thread() {
    std::thread::spawn(plant_a_leak).join().unwrap();
}

#[hostalloc::test(no_leaks, in_process)]
#[should_panic]
fn leaks_when_it_should_panic() {
    plant_a_leak();
    panic!("on purpose");
}

/// Never hands an address out again. Otherwise a second free could take a neighbouring test's block.
struct NeverFrees;

// SAFETY: its blocks are `System`'s, and stay valid.
unsafe impl GlobalAlloc for NeverFrees {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise is passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}

#[hostalloc::test]
fn frees_twice() {
    let (allocator, layout) = (HostAlloc::new(NeverFrees), Layout::new::<[u8; 777]>());
    // SAFETY: the layout is not empty.
    let block = unsafe { allocator.alloc(layout) };
    for _ in 0..2 {
        // SAFETY: `HostAlloc` catches a double free until the address is handed out again.
        unsafe { allocator.dealloc(block, layout) };
    }
}

#[hostalloc::test(isolate)]
fn aborts_on_a_wrong_length() {
    zeros(128 << 20);
}

#[hostalloc::test]
fn returns_the_refusal_of_a_wrong_length() -> Result<(), Refusal> {
    hostalloc::check(128 << 40)
}

#[hostalloc::test(allocations = 3)]
fn makes_one_allocation_too_many() {
    crate::allocate_and_free(4);
}

#[hostalloc::test(no_leaks(up_to = "4KiB"))]
fn leaks_one_byte_too_many() {
    black_box(vec![1u8; 4096]).leak();
    black_box(vec![1u8]).leak();
}

#[hostalloc::test(no_leaks(except = ["proptest"]))]
fn leaks_in_a_closure_of_an_excepted_dependency() {
    let once = proptest::test_runner::Config::with_cases(1);
    proptest::proptest!(once, |(_ in 0..10u8)| plant_a_leak());
}

#[hostalloc::test(isolate)]
fn aborts_on_a_request_that_could_never_fit() {
    let _held = zeros(20);
    zeros(300);
}
