use std::sync::{Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

static VISITS: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

fn visit() -> MutexGuard<'static, Vec<Vec<u8>>> {
    let mut visits = VISITS.lock().unwrap();
    visits.push(vec![1; 1024]);
    visits
}

suites::tests!(visit(); in_rust in_malloc on_a_thread in_a_child);

/// It fails in a process of its own.
#[test]
fn waits_for_another_test() {
    let since = Instant::now();
    while VISITS.lock().unwrap().is_empty() {
        assert!(since.elapsed() < Duration::from_secs(2));
        thread::yield_now();
    }
    suites::in_rust(suites::bytes_for("waits_for_another_test"));
}
