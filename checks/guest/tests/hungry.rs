//! Tests that the judge runs several at a time, each in a process of its own, in 128 MiB.

use std::hint::black_box;
use std::thread::sleep;
use std::time::Duration;

#[global_allocator]
static ALLOC: hostalloc::HostAlloc = hostalloc::HostAlloc::system();

/// Pauses before it touches its memory, so that free memory gives other processes no warning.
fn use_mebibytes(count: usize) {
    let mut memory = black_box(vec![0u8; count << 20]);
    sleep(Duration::from_millis(500));
    memory.iter_mut().step_by(4096).for_each(|byte| *byte = 1);
    sleep(Duration::from_secs(1));
    black_box(memory);
}

#[test]
fn undeclared() {
    use_mebibytes(48);
}

#[hostalloc::test(needs = "50MiB")]
fn declared() {
    use_mebibytes(48);
}

#[test]
fn too_large_undeclared() {
    use_mebibytes(150);
}

#[hostalloc::test(needs = "150MiB")]
fn too_large() {
    use_mebibytes(150);
}

#[hostalloc::test(needs = "103MiB")]
fn four_fifths() {
    use_mebibytes(102);
}
