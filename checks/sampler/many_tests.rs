//! As many tests as `TESTS` says, each of which takes enough to be sampled. Writing them all out would
//! take minutes to compile, so they are handed to libtest directly.

#![feature(test)]
extern crate test;

use std::hint::black_box;
use std::{env, fs};

use test::{ShouldPanic, TestDesc, TestDescAndFn, TestFn, TestName, TestType};

/// Adds the highest resident size of the watcher, and then of this process, to the file `peaks`.
fn write_peaks() {
    let peak = |pid: u32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmHWM:"));
        line.unwrap().to_owned()
    };
    let pids = [std::os::unix::process::parent_id(), std::process::id()];
    fs::write("peaks", pids.map(peak).join("\n")).unwrap();
}

fn main() {
    let count: usize = env::var("TESTS").unwrap().parse().unwrap();
    let test = |number: usize| TestDescAndFn {
        desc: TestDesc {
            name: TestName::DynTestName(format!("t{number:06}")),
            ignore: false,
            ignore_message: None,
            source_file: "",
            start_line: 0,
            start_col: 0,
            end_line: 0,
            end_col: 0,
            should_panic: ShouldPanic::No,
            compile_fail: false,
            no_run: false,
            test_type: TestType::Unknown,
        },
        testfn: TestFn::DynTestFn(Box::new(move || {
            black_box(vec![1_u8; 512 << 10]);
            if number + 1 == count {
                write_peaks();
            }
            Ok(())
        })),
    };
    test::test_main(
        &Vec::from_iter(env::args()),
        (0..count).map(test).collect(),
        None,
    );
}
