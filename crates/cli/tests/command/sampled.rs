//! Reports of tests that shared a process.

use serde_json::json;

use crate::support::{MIB, Scratch, column, measured, stack};

#[test]
fn every_test_of_a_plain_run_is_ranked_or_says_why_not() {
    let records = [
        measured("idle", json!({"sampled_bytes": 0})),
        measured("pooled", json!({"unmeasured": "it used a shared pool"})),
        measured(
            "caches",
            json!({
                "sampled_bytes": 40 * MIB, "stacks": [stack(40, &[("load", 7)])],
                "kept_bytes": 30 * MIB, "kept_stacks": [stack(10, &[("log", 9)]), stack(20, &[("load", 7)])],
            }),
        ),
        measured(
            "counted",
            json!({"peak_heap_bytes": 80 * MIB, "sampled_bytes": 84 * MIB}),
        ),
    ];
    let expected = "\
4 tests: 4 passed, 0 skipped.

Hungriest tests (3)
       Peak                        Suggested needs  Outcome  Binary      Test     Top line
   80.0 MiB  ████████████████████            88MiB  passed   pkg::suite  counted
  ~40.0 MiB  ██████████                      44MiB  passed   pkg::suite  caches   src/lib.rs:7 in load
      small  ▏                                1MiB  passed   pkg::suite  idle

Tests that kept the most (1)
       Kept  Binary      Test    Lines
  ~30.0 MiB  pkg::suite  caches  20.0 MiB at src/lib.rs:7 in load; 10.0 MiB at src/lib.rs:9 in log

Tests with no peak of their own (1)
  Binary      Test    Reason
  pkg::suite  pooled  it used a shared pool
";
    assert_eq!(Scratch::with(records.concat()).report("r").stdout, expected);
}

#[test]
fn the_peak_is_one_figure_and_never_a_sum() {
    let test = |name, sampled: u64| {
        measured(
            name,
            json!({"peak_heap_bytes": 50 * MIB, "sampled_bytes": sampled * MIB}),
        )
    };
    let report =
        Scratch::with(test("in C too", 90) + &test("in Rust", 53) + &test("low", 47)).json("r");
    assert_eq!(
        column(&report, "peak_bytes"),
        json!([90 * MIB, 50 * MIB, 50 * MIB])
    );
    assert_eq!(
        column(&report, "counted_bytes"),
        json!([50 * MIB, null, null])
    );
}

#[test]
fn a_test_that_was_killed_gets_no_suggestion() {
    let killed = json!({"outcome": "failed", "sampled_bytes": 20 * MIB, "killed": true});
    let scratch = Scratch::with(measured("t", killed));
    assert_eq!(column(&scratch.json("r"), "suggested_needs"), json!([null]));
    assert!(scratch.report("r").stdout.contains("≥ 20.0 MiB"));
}

#[test]
fn a_later_attempt_supersedes_the_earlier_within_its_run_only() {
    let attempt = |run: &str, attempt: u32, outcome: &str, mib: u64| {
        let end = json!({
            "version": 1, "event": "end", "package": "", "binary": "suite", "test": "t",
            "run": run, "attempt": attempt, "outcome": outcome, "held_bytes": mib * MIB,
        });
        format!("{end}\n")
    };
    let (first, second) = (attempt("a", 1, "failed", 90), attempt("a", 2, "passed", 30));
    let other_run = attempt("b", 1, "passed", 40);
    for (records, mib, runs) in [
        (format!("{first}{second}"), 30, 1),
        (format!("{second}{first}"), 30, 1),
        (format!("{first}{other_run}{second}"), 40, 2),
    ] {
        let test = &Scratch::with(records).json("r")["tests"][0];
        assert_eq!(
            json!([test["outcome"], test["peak_bytes"], test["runs"]]),
            json!(["passed", mib * MIB, runs])
        );
    }
}
