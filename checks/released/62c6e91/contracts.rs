//! The Rust items and attribute arguments that are new in this release.

#[path = "vendor/cache.rs"]
mod cache;

use std::hint::black_box;

use hostalloc::Scope;

#[global_allocator]
static ALLOC: hostalloc::HostAlloc = hostalloc::HostAlloc::system();

const _: fn(&Scope) = Scope::attach;
const _: fn(&Scope) -> u64 = Scope::allocations;

fn allocate(times: usize) {
    for _ in 0..times {
        black_box(Box::new(1u8));
    }
}

mod passed {
    use hostalloc as renamed;

    use super::*;

    #[test]
    fn a_scope_counts_the_requests_of_an_attached_thread() {
        let scope = Scope::new("pool");
        let attached = scope.clone();
        let worker = std::thread::spawn(move || {
            attached.attach();
            allocate(3);
            attached.allocations()
        });
        assert_eq!(worker.join().unwrap(), 3);
    }

    #[hostalloc::test(allocations = 3)]
    fn within_its_allocations() {
        allocate(3);
    }

    #[hostalloc::test(no_leaks(up_to = "4KiB"))]
    fn within_its_leaks() {
        black_box(vec![1u8; 4096]).leak();
    }

    #[hostalloc::test(no_leaks(except = ["cache::fill"], up_to = "1KiB"))]
    fn with_an_excused_dependency() {
        cache::fill();
        black_box(Box::leak(Box::new(1u8)));
    }

    #[renamed::test(crate = renamed, limit = "1MiB")]
    fn under_another_name() {}
}

mod failed {
    use super::*;

    #[hostalloc::test(allocations = 3)]
    fn past_its_allocations() {
        allocate(4);
    }

    #[hostalloc::test(no_leaks(up_to = "4KiB"))]
    fn past_its_leaks() {
        black_box(vec![1u8; 4097]).leak();
    }

    #[hostalloc::test(no_leaks(except = ["proptest"]))]
    fn with_a_leak_of_its_own() {
        black_box(vec![1u8; 4096]).leak();
    }

    #[hostalloc::test(limit = "8MiB")]
    fn with_lines() {
        black_box([vec![1u8; 6 << 20], vec![1u8; 6 << 20]]);
    }
}
