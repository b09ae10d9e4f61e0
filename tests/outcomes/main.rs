//! The four outcomes, end to end: runs the tests in `subjects` under libtest and nextest.

#[path = "../support/child.rs"]
mod child;
mod children;
mod lines;
mod linked;
mod records;
#[path = "../support/subjects.rs"]
mod subjects;

use std::io::Write;
use std::process::Command;

const MIB: usize = 1 << 20;

/// What each failure must say.
const FAILURES: &[(&str, &str)] = &[
    (
        "over_its_limit",
        "refused 9.0 MiB: 0 B in use, limit 8.0 MiB",
    ),
    (
        "over_its_limit_and_the_machines",
        "refused 300.0 MiB: 0 B in use, limit 8.0 MiB",
    ),
    (
        "over_its_limit_in_process",
        "a request for 4.0 MiB went over its limit of 8.0 MiB; the peak was 9.0 MiB",
    ),
    ("returns_its_own_limits_refusal", ""),
    (
        "over_its_limit_when_it_should_panic",
        "it panicked after its limit of 8.0 MiB refused 9.0 MiB",
    ),
    ("over_its_limit_on_a_tokio_worker", "refused 9.0 MiB"),
    (
        "runs_away_in_steps",
        "refused 10.0 MiB: 250.0 MiB in use, limit 256.0 MiB (HOSTALLOC_LIMIT)",
    ),
    ("runs_away_by_doubling", "refused 320.0 MiB"),
    ("runs_away_without_holding_on", "refused 320.0 MiB"),
    #[cfg(target_os = "linux")]
    (
        "aborts_after_handling_a_refusal",
        "its process ended before the test did",
    ),
    ("exits_early", "its process ended before the test did"),
    ("panics_after_printing", ""),
    ("returns_an_error", ""),
    ("does_not_panic", "it did not panic as expected"),
    ("panics_otherwise", "its panic did not contain \"this\""),
    ("leaks", "`fails::leaks` leaked 3.9 KiB in 9 blocks"),
    (
        "leaks_on_another_thread",
        "`fails::leaks_on_another_thread` leaked 3.9 KiB in 1 block",
    ),
    (
        "leaks_when_it_should_panic",
        "`fails::leaks_when_it_should_panic` leaked 3.9 KiB in 1 block",
    ),
    (
        "aborts_on_a_request_that_could_never_fit",
        "refused 300.0 MiB",
    ),
    ("aborts_on_a_wrong_length", "refused 128.0 TiB"),
    ("returns_the_refusal_of_a_wrong_length", "refused 128.0 TiB"),
    (
        "makes_one_allocation_too_many",
        "its allocations, resizes included, came to 4; it may make 3",
    ),
    (
        "leaks_one_byte_too_many",
        "`fails::leaks_one_byte_too_many` leaked 4.0 KiB in 2 blocks",
    ),
    (
        "leaks_in_a_closure_of_an_excepted_dependency",
        "`fails::leaks_in_a_closure_of_an_excepted_dependency` leaked 3.9 KiB in 1 block",
    ),
    ("frees_twice", "it misused 1 block"),
];

/// Both streams of a run under the subjects' limit, with a budget of its own.
fn output_of(mut command: Command) -> String {
    let budget = tempfile::tempdir().unwrap();
    let output = command
        .env("HOSTALLOC_LIMIT", "256MiB")
        .env("HOSTALLOC_SHARED_DIR", budget.path())
        .output()
        .unwrap();
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into()
}

fn libtest(arguments: &[&str], variables: &[(&str, &str)]) -> String {
    let mut command = child::command(subjects::binary());
    command
        .args(arguments)
        .arg("--test-threads=4")
        .env("RUST_BACKTRACE", "0")
        .env_remove("RUST_TEST_NOCAPTURE")
        .envs(variables.iter().copied());
    output_of(command)
}

/// Says so past libtest's capture.
fn skip(reason: &str) {
    let thread = std::thread::current();
    let line = format!("SKIPPED {}: {reason}\n", thread.name().unwrap());
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

#[track_caller]
fn assert_says(output: &str, text: &str) {
    assert!(output.contains(text), "no {text:?} in:\n{output}");
}

/// `failed` says whether the runner reported the named test as failed, if it ran it.
fn assert_outcomes(output: &str, failed: impl Fn(&str) -> Option<bool>) {
    let listing = libtest(&["--list", "passes::", "fails::", "skips::"], &[]);
    let names: Vec<_> = listing
        .lines()
        .filter_map(|line| line.strip_suffix(": test"))
        .collect();
    assert_eq!(
        names
            .iter()
            .filter(|name| name.starts_with("fails::"))
            .count(),
        FAILURES.len()
    );
    for name in names {
        assert_eq!(
            failed(name),
            Some(name.starts_with("fails::")),
            "{name} in:\n{output}"
        );
        assert_eq!(
            output.contains(&format!("hostalloc: SKIPPED {name}: ")),
            name.starts_with("skips::"),
            "{name} in:\n{output}"
        );
    }
    for (name, reason) in FAILURES.iter().filter(|(_, reason)| !reason.is_empty()) {
        assert_says(
            output,
            &format!("hostalloc: FAILED fails::{name}: {reason}"),
        );
    }
}

#[test]
fn each_outcome_under_libtest() {
    for backtrace in ["0", "1"] {
        let output = libtest(
            &["passes::", "fails::", "skips::"],
            &[("RUST_BACKTRACE", backtrace)],
        );
        let result = |name: &str| {
            output
                .lines()
                .find_map(|line| line.strip_prefix(&format!("test {name} ... ")))
        };
        assert_outcomes(&output, |name| Some(result(name)? == "FAILED"));
    }
}

#[test]
fn each_outcome_under_nextest() {
    if !Command::new(env!("CARGO"))
        .args(["nextest", "--version"])
        .output()
        .unwrap()
        .status
        .success()
    {
        return skip("cargo-nextest is not installed");
    }
    for backtrace in ["0", "1"] {
        let mut nextest = subjects::cargo(&["nextest", "run"]);
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("NEXTEST"))
        {
            nextest.env_remove(name);
        }
        nextest
            .args([
                "--no-fail-fast",
                "--color=never",
                "--success-output=final",
                "passes::",
                "fails::",
                "skips::",
            ])
            .env("RUST_BACKTRACE", backtrace);
        let output = output_of(nextest);
        let status = |name: &str| {
            output
                .lines()
                .find(|line| line.ends_with(&format!("::subjects {name}")))
        };
        assert_outcomes(&output, |name| {
            Some(status(name)?.trim_start().starts_with("FAIL"))
        });
    }
}

#[test]
fn one_runaway_among_a_hundred_costs_one_test() {
    for runaway in ["hundred::runaway_vec", "hundred::runaway_nodes"] {
        let output = libtest(&["hundred::modest", runaway], &[]);
        assert_says(&output, "99 passed; 1 failed");
        assert_says(&output, &format!("limit 16.0 MiB (`{runaway}`)"));
    }
}

#[test]
fn a_leak_is_reported_at_its_line_in_under_twenty_lines() {
    let planted = 1 + include_str!("../subjects/fails.rs")
        .lines()
        .position(|line| line.ends_with("// the planted leak"))
        .unwrap();
    for test in ["fails::leaks", "fails::leaks_on_another_thread"] {
        let output = libtest(&["--exact", test], &[("RUST_BACKTRACE", "1")]);
        let report: Vec<_> = output
            .lines()
            .skip_while(|line| !line.starts_with("hostalloc: FAILED"))
            .take_while(|line| !line.is_empty())
            .collect();
        assert!((2..20).contains(&report.len()), "{output}");
        if cfg!(debug_assertions) {
            assert_eq!(
                report[1],
                format!("  tests/subjects/fails.rs:{planted}: 3.9 KiB in 1 block")
            );
        } else {
            assert_eq!(
                report[1],
                "  subjects::fails::plant_a_leak: 3.9 KiB in 1 block"
            );
            assert_says(&output, "build with debug info");
        }
    }
}

#[test]
fn skips_can_be_made_failures() {
    let output = libtest(&["skips::"], &[("HOSTALLOC_ON_SKIP", "fail")]);
    assert_says(&output, " 0 passed; 7 failed");
}

#[test]
fn the_default_limit_applies_only_to_tests_that_name_none() {
    let output = libtest(
        &[
            "--exact",
            "passes::takes_turns_first",
            "passes::exactly_at_its_limit",
        ],
        &[("HOSTALLOC_TEST_LIMIT", "4MiB")],
    );
    assert_says(&output, "1 passed; 1 failed");
    assert_says(&output, "limit 4.0 MiB (`passes::takes_turns_first`)");
}

#[test]
fn with_checks_off_a_limit_is_judged_at_the_end() {
    let output = libtest(
        &["--exact", "fails::over_its_limit"],
        &[("HOSTALLOC_CHECK", "off")],
    );
    assert_says(
        &output,
        "a request for 9.0 MiB went over its limit of 8.0 MiB",
    );
}
