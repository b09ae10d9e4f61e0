//! The shared budget, records and the GoogleTest helpers.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::blocks::BLOCKS;
use crate::toolchain::{
    Program, Variables, command, exits_with, need_googletest, or_skip, succeeds,
};

static OUTCOMES: Program = Program::new(
    "outcomes",
    "tests/clients/programs/outcomes.cpp -lhostalloc_c -lgtest_main -lgtest",
);

static NO_EXCEPTIONS: Program = Program::new(
    "no_exceptions",
    "-fno-exceptions tests/clients/programs/no_exceptions.cpp dropin/host_alloc.cpp -lhostalloc_c -lgtest_main -lgtest",
);

/// The end record of each test in `folder`. Each start must have one.
pub fn end_records(folder: &Path) -> BTreeMap<String, Value> {
    let mut records: Vec<Value> = Vec::new();
    for file in fs::read_dir(folder).unwrap() {
        let text = fs::read_to_string(file.unwrap().path()).unwrap();
        records.extend(text.lines().map(|line| line.parse::<Value>().unwrap()));
    }
    let (ends, starts): (Vec<_>, Vec<_>) = records.into_iter().partition(|r| r["event"] == "end");
    assert_eq!(starts.len(), ends.len(), "{starts:?}");
    let by_name = |end: Value| (end["test"].as_str().unwrap().into(), end);
    ends.into_iter().map(by_name).collect()
}

/// Gives `command` a budget of 8 MiB, and a place for records, in `folder`.
fn in_folder(mut command: Command, folder: &Path) -> Command {
    command.env("HOSTALLOC_SHARED_LIMIT", "8MiB");
    command.env("HOSTALLOC_SHARED_DIR", folder.join("budget"));
    command.env("HOSTALLOC_REPORT", folder.join("records"));
    command
}

fn first_line(pipe: impl Read) -> String {
    BufReader::new(pipe).lines().next().unwrap().unwrap()
}

#[test]
fn one_call_gives_a_program_its_turn_and_its_record() {
    or_skip!(BLOCKS.path());
    let folder = tempfile::tempdir().unwrap();
    let holder = |variables: Variables| {
        in_folder(
            BLOCKS.case("holds_a_share", variables).unwrap(),
            folder.path(),
        )
    };
    let first = holder(&[])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn();
    let mut first = first.unwrap();
    assert_eq!(first_line(first.stdout.as_mut().unwrap()), "holding");

    let impatient = succeeds(&mut holder(&[("HOSTALLOC_WAIT", "0")]));
    assert_eq!(impatient.stdout, "fail\n");
    assert!(
        impatient.stderr.contains("blocks (pid"),
        "{}",
        impatient.stderr
    );
    let too_big = succeeds(&mut holder(&[("HOSTALLOC_LIMIT", "5MiB")]));
    assert_eq!(too_big.stdout, "skip\n");

    let second = holder(&[])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn();
    let mut second = second.unwrap();
    assert!(first_line(second.stderr.as_mut().unwrap()).contains("is waiting for 6.0 MiB"));
    assert!(first.wait().unwrap().success());
    assert_eq!(second.wait_with_output().unwrap().stdout, b"holding\n");

    fs::remove_dir_all(folder.path().join("records")).unwrap();
    succeeds(&mut holder(&[]));
    let process = &end_records(&folder.path().join("records"))[""];
    assert_eq!(process["binary"], "blocks");
    assert_eq!(process["peak_heap_bytes"], 3 << 20);
}

#[test]
fn a_share_taken_outside_a_test_outlasts_the_tests() {
    or_skip!(BLOCKS.path());
    let folder = tempfile::tempdir().unwrap();
    let case = |name| {
        let case = BLOCKS.case(name, &[("HOSTALLOC_WAIT", "0")]);
        in_folder(case.unwrap(), folder.path())
    };
    let program = case("holds_a_share_across_tests")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn();
    let mut program = program.unwrap();
    for rival in ["fail\n", "fail\n", "holding\n"] {
        assert_eq!(first_line(program.stdout.as_mut().unwrap()), "paused");
        assert_eq!(succeeds(&mut case("holds_a_share")).stdout, rival);
        program.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
    }
    assert!(program.wait().unwrap().success());
}

#[test]
fn a_refusal_past_a_tests_needs_is_no_skip() {
    let folder = tempfile::tempdir().unwrap();
    let case = BLOCKS.case("a_runaway_is_no_skip", &[("HOSTALLOC_LIMIT", "8MiB")]);
    succeeds(&mut in_folder(or_skip!(case), folder.path()));
}

fn run_outcomes(on_skip: &str) -> Option<BTreeMap<String, Value>> {
    need_googletest()?;
    let folder = tempfile::tempdir().unwrap();
    let variables = [
        ("HOSTALLOC_LIMIT", "8MiB"),
        ("HOSTALLOC_WAIT", "0"),
        ("HOSTALLOC_ON_SKIP", on_skip),
    ];
    let program = command(OUTCOMES.path()?, &variables);
    let printed = exits_with(1, &mut in_folder(program, folder.path()));
    let mut tests = end_records(&folder.path().join("records"));
    tests.remove("").expect("a record of the process");
    assert_eq!(tests.len(), 18);
    for (name, end) in &tests {
        let is_shown_skipped = printed.stdout.contains(&format!("[  SKIPPED ] {name}"));
        assert_eq!(is_shown_skipped, end["outcome"] == "skipped", "{end}");
    }
    Some(tests)
}

#[test]
fn googletest_cases_get_outcomes_and_figures() {
    let tests = or_skip!(run_outcomes("report"));
    for (name, end) in &tests {
        let outcome = end["outcome"].as_str().unwrap();
        assert!(name.to_lowercase().starts_with(outcome), "{end}");
    }
    let threaded = &tests["Passed.OnAnotherThread"];
    assert_eq!(threaded["peak_heap_bytes"], 3 << 20);
    assert_eq!(threaded["peak_pinned_bytes"], 1 << 20);
    let leaky = &tests["Passed.PlainAndLeaky"];
    assert_eq!(leaky["peak_heap_bytes"], 100);
    assert_eq!(leaky["leaked_bytes"], 100);
    assert_eq!(leaky["allocations"], 1);
    let reason = tests["Skipped.OverTheLimit"]["reason"].as_str().unwrap();
    assert!(reason.contains("refused 9.0 MiB"), "{reason}");
    let reason = tests["Failed.Overflow"]["reason"].as_str().unwrap();
    assert!(reason.starts_with("refused"), "{reason}");
    for (name, words) in [
        ("Failed.WrongLength", "the length is wrong"),
        ("Failed.DoubleFree", "misused 1 block"),
        ("FailedAfterALeak.WouldFit", "but for 5.0 MiB"),
        (
            "FailedAfterALeak.ByAHarnessThatDoesNotAsk",
            "but for 5.0 MiB",
        ),
        ("SkippedSuite.DoesNotRun", "9.0 MiB"),
    ] {
        assert!(
            tests[name]["reason"].to_string().contains(words),
            "{}",
            tests[name]
        );
    }
    assert_eq!(tests["Skipped.OverTheLimit"]["wanted_bytes"], 9 << 20);
    assert_eq!(tests["Skipped.NeedsTooMuch"]["needs_bytes"], 9 << 20);
    assert_eq!(tests["Skipped.NeedsTooMuch"]["wanted_bytes"], Value::Null);
}

#[test]
fn skips_can_be_made_failures() {
    let tests = or_skip!(run_outcomes("fail"));
    assert_eq!(tests["Skipped.ForItsOwnReasons"]["outcome"], "skipped");
    for name in [
        "Skipped.OverTheLimit",
        "Skipped.NeedsTooMuch",
        "Skipped.ByAHarnessThatDoesNotAsk",
    ] {
        assert_eq!(tests[name]["outcome"], "failed");
        assert!(
            tests[name]["reason"]
                .to_string()
                .contains("HOSTALLOC_ON_SKIP")
        );
    }
}

#[test]
fn the_headers_work_without_exceptions() {
    or_skip!(need_googletest());
    let folder = tempfile::tempdir().unwrap();
    let program = command(
        or_skip!(NO_EXCEPTIONS.path()),
        &[("HOSTALLOC_LIMIT", "8MiB")],
    );
    let printed = succeeds(&mut in_folder(program, folder.path())).stdout;
    assert!(
        printed.contains("PASSED  ] 2 tests") && printed.contains("SKIPPED ] 1 test"),
        "{printed}"
    );
}
