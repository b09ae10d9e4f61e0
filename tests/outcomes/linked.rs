//! The subjects as the runner starts and judges them.

use std::process::Stdio;

use hostalloc::__private::child::Link;
use hostalloc_protocol::Cause;
use hostalloc_protocol::judge::{Ending, Heard, Report, Told, Verdict, judge};

use crate::{MIB, child, subjects};

fn run(test: &str) -> (Told, Report) {
    let scratch = tempfile::tempdir().unwrap();
    let records = scratch.path().join("records");
    let link = Link::new(Some(test)).unwrap();
    let mut command = child::command(subjects::binary());
    link.attach(&mut command);
    let output = command
        .args(["--exact", "--include-ignored", "--nocapture", test])
        .env("HOSTALLOC_LIMIT", "256MiB")
        .env("HOSTALLOC_REPORT", &records)
        .env("HOSTALLOC_SHARED_DIR", scratch.path())
        .env("RUST_BACKTRACE", "0")
        .stdout(Stdio::null())
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(
        !said.contains("FAILED") && !said.contains("SKIPPED"),
        "{said}"
    );
    assert!(!records.exists());
    let told = link.told();
    let report = judge(&told, &Ending::Exited(output.status), Heard::Nothing);
    (told, report)
}

#[test]
fn the_verdict_and_the_record_are_left_to_the_runner() {
    let (told, report) = run("passes::exactly_at_its_limit");
    assert!(told.has_allocator);
    assert_eq!(told.attribute.unwrap().limit_bytes, Some(8 * MIB));
    assert_eq!(report.verdict, Verdict::Passed);
    assert_eq!(report.counted.unwrap().peak, 8 * MIB);

    let (_, report) = run("fails::over_its_limit");
    assert!(
        matches!(report.verdict, Verdict::Failed(Cause::Refused { .. })),
        "{report:?}"
    );
    assert_eq!(report.wanted_bytes, Some(9 * MIB));

    let (_, report) = run("skips::needs_too_much_to_panic");
    assert!(matches!(report.verdict, Verdict::Skipped(_)), "{report:?}");
    assert_eq!(report.wanted_bytes, Some(1024 * MIB));
}

#[test]
fn other_threads_are_measured_but_change_no_verdict() {
    for test in ["works_on_a_thread", "works_on_a_thread_outside_its_limit"] {
        let (_, report) = run(test);
        assert_eq!(report.verdict, Verdict::Passed);
        assert_eq!(report.counted.unwrap().peak / MIB, 20);
    }
}

#[test]
fn a_test_without_the_attribute_passes_only_on_its_harnesss_word() {
    #[cfg(unix)]
    let exited = |code| Ending::Exited(std::os::unix::process::ExitStatusExt::from_raw(code << 8));
    #[cfg(windows)]
    let exited = |code| Ending::Exited(std::os::windows::process::ExitStatusExt::from_raw(code));
    let passes =
        |ending, harness| judge(&Told::default(), &ending, harness).verdict == Verdict::Passed;
    assert!(passes(exited(0), Heard::Passed) && passes(exited(0), Heard::NoHarness));
    assert!(!passes(exited(0), Heard::Nothing) && !passes(exited(0), Heard::Failed));
    assert!(!passes(exited(1), Heard::Passed) && !passes(exited(1), Heard::NoHarness));
    assert!(!passes(
        Ending::Stopped(Cause::Contract("too large".into())),
        Heard::Passed
    ));
}

#[test]
fn a_runner_of_another_version_is_pointed_out() {
    let (link, mut command) = (Link::new(None).unwrap(), child::command(subjects::binary()));
    link.attach(&mut command);
    let output = command
        .env("__HOSTALLOC_CHANNEL_VERSION", "0")
        .arg("--list")
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("install the same version of both"));
    assert!(!link.told().has_allocator);
}
