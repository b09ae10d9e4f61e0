use std::thread;

suites::tests!((); in_rust in_malloc on_a_thread in_a_child);

/// Its peak depends on how many of the threads happen to overlap.
#[test]
fn racing() {
    thread::scope(|threads| {
        for _ in 0..8 {
            threads.spawn(|| suites::blocks(4 * suites::MIB).len());
        }
    });
}
