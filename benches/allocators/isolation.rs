//! What a child process adds to an empty test.

use std::process::Command;
use std::time::Instant;

const ROUNDS: usize = 51;

pub fn print() {
    let binary = crate::subjects::binary();
    let millis = |test| {
        let start = Instant::now();
        let output = Command::new(binary)
            .args(["--exact", test])
            .output()
            .unwrap();
        assert!(
            String::from_utf8_lossy(&output.stdout).contains("1 passed"),
            "{output:?}"
        );
        start.elapsed().as_secs_f64() * 1000.0
    };
    let added = crate::median(
        (0..ROUNDS).map(|_| millis("passes::in_a_child") - millis("passes::in_this_process")),
    );
    println!("A test's child process\n  adds {added:.1} ms");
}
