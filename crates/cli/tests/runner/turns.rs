//! Tests that fit only one at a time.

use std::fs;

use crate::support::*;

const CROWD: &str = include_str!("suites/crowd.rs");
const IN_TURN: &str = "start first\nend first\nstart second\nend second\n";

#[test]
fn a_collision_is_run_again_and_then_remembered() {
    let project = Project::new(CROWD);
    let test = |more: &str| project.hostalloc(&format!("test --lib --budget 100MiB {more}"));
    test("")
        .exits(0)
        .says("2 passed; 0 failed")
        .says("2 run again")
        .says("1 at a time");
    assert_eq!(project.take_log().matches("start").count(), 4);
    assert_eq!(project.reported("first")["runs"], 1);
    assert_eq!(project.reported("second")["runs"], 1);
    project.write("base.json", project.hostalloc("report --format json").out);

    test("").exits(0).never_says("run again");
    assert_eq!(project.take_log(), IN_TURN);

    let peaks = project.path("target/hostalloc/peaks");
    fs::write(&peaks, b"\xff[[\0").unwrap();
    test("--baseline base.json")
        .exits(0)
        .never_says("run again");
    assert_eq!(project.take_log(), IN_TURN);

    fs::remove_file(&peaks).unwrap();
    test("--no-rerun")
        .exits(101)
        .says("1 passed; 1 failed")
        .says("--no-rerun");
}

#[test]
fn a_measured_peak_never_makes_a_skip() {
    let project = Project::new(CROWD);
    for _ in 0..2 {
        (project
            .hostalloc("test --lib first --budget 40MiB")
            .exits(101))
        .says("over the budget of 40.0 MiB")
        .says("0 passed; 1 failed; 0 ignored");
        assert_eq!(project.take_log(), "start first\n");
    }
}

#[test]
fn under_nextest_a_collision_runs_again() {
    if !is_installed("cargo-nextest") {
        return;
    }
    let project = Project::new(CROWD);
    let words = "nextest run -j2 --no-fail-fast --budget 100MiB";
    project
        .hostalloc(words)
        .exits(0)
        .says("2 tests watched, 1 run again");
    project.hostalloc(words).exits(0).never_says("run again");
    fs::remove_file(project.path("target/hostalloc/peaks")).unwrap();
    project
        .hostalloc(&format!("{words} --no-rerun"))
        .exits(100)
        .says("1 passed, 1 failed");
}

#[test]
fn isolated_tests_take_turns_too() {
    let project = Project::new(CROWD);
    let words = "test --lib --isolate --budget 100MiB";
    project.hostalloc(words).exits(0).says("1 run again");
    assert_eq!(project.take_log().matches("start").count(), 3);
    project.hostalloc(words).exits(0).never_says("run again");
    assert_eq!(project.take_log(), IN_TURN);
}
