//! Its tests pass only in one process.

use std::sync::OnceLock;
use std::time::Duration;

static SET: OnceLock<()> = OnceLock::new();

#[test]
fn first_sets() {
    SET.set(()).unwrap();
}

#[test]
fn then_gets() {
    assert!((0..1000).any(|_| {
        std::thread::sleep(Duration::from_millis(10));
        SET.get().is_some()
    }));
}
