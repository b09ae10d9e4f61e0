//! Every test catches every planted fault, in its first copy and in its last, and says where.

use super::{Failure, Options, Outcome, Report, Test};
use crate::gpu::device::faulty::{self, Fault};

/// Each test, and how many asynchronous copies it makes at the size used here.
const COPIES: [(Test, usize); 4] = [
    (Test::RoundTrip, 46),
    (Test::Peer, 2),
    (Test::Churn, 51),
    (Test::File, 2),
];

fn run(test: Test, fault: Fault, nth: usize) -> Report {
    let dir = tempfile::tempdir().unwrap();
    let options = Options {
        size_bytes: 10_000,
        dir: dir.path().into(),
        ..Options::default()
    };
    test.run_on(faulty::device(fault, nth), &options, &mut |_| {})
        .unwrap()
}

/// `expected` gives the first wrong offset and the count, for a copy of a given length.
fn assert_caught(fault: Fault, expected: fn(isize) -> (isize, isize)) {
    for (test, copies) in COPIES {
        for nth in [0, copies - 1] {
            let report = run(test, fault, nth);
            let Outcome::Failed(Failure::Mismatch(mismatch)) = &report.outcome else {
                panic!("{fault:?} in copy {nth} was missed: {report}");
            };
            let found = (mismatch.offset, mismatch.count as isize);
            assert_eq!(found, expected(mismatch.len as isize), "{report}");
            assert_ne!(mismatch.expected, mismatch.found);
        }
    }
}

#[test]
fn a_flipped_byte_is_caught() {
    assert_caught(Fault::FlippedByte, |len| (len / 2, 1));
}

#[test]
fn a_short_copy_is_caught() {
    assert_caught(Fault::ShortCopy, |len| (len - 1, 1));
}

#[test]
fn an_overrun_is_caught() {
    assert_caught(Fault::Overrun, |len| (len, 1));
}

#[test]
fn an_underrun_is_caught() {
    assert_caught(Fault::Underrun, |_| (-1, 1));
}

#[test]
fn a_missing_wait_is_caught() {
    assert_caught(Fault::MissingWait, |len| (0, len));
}

#[test]
fn a_fault_that_is_never_reached_fails_nothing() {
    for (test, copies) in COPIES {
        let report = run(test, Fault::FlippedByte, copies);
        assert!(matches!(report.outcome, Outcome::Passed), "{report}");
    }
}
