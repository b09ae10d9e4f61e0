//! The file test's two paths, against a stand-in for cuFile.

use std::{env, fs};

use hostalloc::copy::{Options, Test};

use crate::stand_ins::StandIn;
use crate::support::{Child, assert_says};

/// Runs the test in a folder that holds `existing`, and requires that it holds just that after.
fn assert_reports(fault: &str, existing: &[&str], expected: &[&str]) {
    Child::on(StandIn::CUDA)
        .env("STAND_IN_CUFILE", fault)
        .pass(|| {
            let dir = tempfile::tempdir().unwrap();
            env::set_current_dir(&dir).unwrap();
            for name in existing {
                fs::write(name, "the user's").unwrap();
            }
            let mut options = Options::default();
            options.size_bytes = 100_000;
            let report = Test::File.run(&options).unwrap();
            for part in expected {
                assert_says(&report, part);
            }
            assert_eq!(fs::read_dir(".").unwrap().count(), existing.len());
            for name in existing {
                assert_eq!(fs::read_to_string(name).unwrap(), "the user's");
            }
        });
}

#[test]
fn short_writes_and_reads_are_continued() {
    assert_reports("none", &[], &["pass", "went through cuFile"]);
}

#[test]
fn a_log_that_was_there_before_stays() {
    assert_reports("none", &["cufile.log"], &["pass"]);
}

#[test]
fn a_refused_file_goes_through_pinned_memory() {
    assert_reports(
        "refuse",
        &[],
        &[
            "pass",
            "through a pinned buffer, not cuFile: cuFileHandleRegister returned 5027",
        ],
    );
}

#[test]
fn a_refused_write_goes_through_pinned_memory() {
    assert_reports(
        "fail",
        &[],
        &[
            "pass",
            "through a pinned buffer, not cuFile: cuFileWrite returned 5030",
        ],
    );
}

#[test]
fn damage_that_cufile_undoes_is_caught_by_plain_reads() {
    assert_reports(
        "flip",
        &[],
        &["fail: cuda:0 to the file, 102400 bytes: 9 wrong bytes, first at offset 0:"],
    );
}

#[test]
fn a_file_that_grew_too_long_is_caught() {
    assert_reports(
        "overrun",
        &[],
        &["fail: the file has 106496 bytes, after 102400 were written"],
    );
}
