//! With the allocator, records have counts and stacks.

#[global_allocator]
static ALLOC: hostalloc::HostAlloc = hostalloc::HostAlloc::system();

#[test]
fn plain() {
    released::hold(60);
}

#[hostalloc::test(needs = "4MiB", limit = "2MiB")]
fn refused() {
    let _held = std::hint::black_box(vec![1u8; 1 << 20]);
    released::hold(3);
}
