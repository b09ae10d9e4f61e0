//! What std does around the allocator: backtraces and shared linking.

#![cfg(any(target_os = "linux", windows))] // Elsewhere neither is detected.

use std::backtrace::Backtrace;

use hostalloc::Scope;

use crate::{KIB, MIB, block, child};

#[test]
fn a_backtrace_takes_nothing_from_a_scopes_limit() {
    for setting in ["0", "1"] {
        let settings = [("RUST_BACKTRACE", setting), ("RUST_LIB_BACKTRACE", setting)];
        child::run(&settings, || {
            for limit in [2 * MIB, 0] {
                let scope = Scope::builder("test").limit(limit).build();
                scope.run(|| {
                    let trace = Backtrace::force_capture();
                    drop((format!("{trace}"), format!("{trace:?}")));
                    assert_eq!(block(limit / 4 + 1).is_some(), limit > 0);
                    assert!(block(limit + 1).is_none());
                });
                let is_seen_early = std::env::var("RUST_BACKTRACE").unwrap() == "1";
                assert!(!is_seen_early || scope.bytes_in_use() < 100 * KIB);
            }
        })
        .passed();
    }
}

#[test]
fn a_buffer_that_a_backtrace_is_written_to_stays_in_its_scope() {
    use std::fmt::Write;

    let scope = Scope::builder("test").limit(8 * MIB).build();
    scope.run(|| {
        let mut log = "x".repeat(100 * KIB);
        write!(log, "{}", Backtrace::force_capture()).unwrap();
        assert!(log.try_reserve(9 * MIB).is_err());
    });
}
