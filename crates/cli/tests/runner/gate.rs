//! `--baseline` and `--save-baseline` on the runners.

use std::fs;

use crate::support::{HOSTALLOC, Project, Ran, is_installed, note_skip, run};

/// Each test logs its name, and holds the MiB that the first line of its file gives, or else 16. It
/// uses that line up, unless it is the last.
const HOLD: &str = r#"
pub fn hold(name: &str) {
    use std::{fs, io::Write};
    let mut log = fs::File::options().append(true).create(true).open("log").unwrap();
    log.write_all(format!("{name}\n").as_bytes()).unwrap();
    let sizes = fs::read_to_string(name).unwrap_or("16".into());
    let (size, rest) = sizes.split_once('\n').unwrap_or((&sizes, &sizes));
    fs::write(name, rest).unwrap();
    let _block = std::hint::black_box(vec![1u8; size.parse::<usize>().unwrap() << 20]);
    std::thread::sleep(std::time::Duration::from_millis(100));
}
"#;

fn project(tests: &[&str]) -> Project {
    Project::new(&source(tests))
}

fn source(tests: &[&str]) -> String {
    let test = |name| format!("#[test]\nfn {name}() {{ hold(\"{name}\") }}\n");
    tests.iter().map(test).collect::<String>() + HOLD
}

fn saved(project: &Project) -> String {
    fs::read_to_string(project.path("base.json")).unwrap()
}

/// Runs the gate, and checks that `report` gives the same verdict on that run.
#[track_caller]
fn gate(project: &Project, runner: &str, status: i32) -> Ran {
    let ran = project
        .hostalloc(&format!("{runner} --baseline base.json"))
        .exits(status);
    project
        .hostalloc("report --baseline base.json")
        .exits(status);
    ran
}

fn only_growth_that_repeats_fails(runner: &str) {
    let project = project(&["a", "b"]);
    project
        .hostalloc(&format!("{runner} --save-baseline base.json"))
        .exits(0);
    gate(&project, runner, 0).says("0 of 2 tests grew");

    project.write("a", "64\n16");
    gate(&project, runner, 0).says("0 of 2 tests grew");
    assert_eq!(project.reported("a")["runs"], 1);

    project.write("a", "32");
    project.take_log();
    let ran =
        gate(&project, runner, 1).says("1 of 2 tests grew past the tolerance, most of all a:");
    assert!(project.take_log().matches('a').count() >= 2);
    assert!(ran.out.matches("test result").count() <= 1, "{ran:?}");
}

#[test]
fn a_test_is_measured_again_before_it_has_grown() {
    only_growth_that_repeats_fails("test --lib");
}

#[test]
fn so_it_is_under_nextest() {
    if is_installed("cargo-nextest") {
        only_growth_that_repeats_fails("nextest run");
    }
}

#[test]
fn a_named_command_is_measured_again_and_prints_once() {
    let project = Project::empty();
    project.write("t.sh", "echo hello; size=$(cat size); echo 16M >size; dd if=/dev/zero of=/dev/null bs=$size count=20");
    let command = |option: &str, size: &str| {
        project.write("size", size);
        project.hostalloc(&format!("run {option} base.json --name t -- sh t.sh"))
    };
    command("--save-baseline", "16M").exits(0);
    let ran = command("--baseline", "64M")
        .exits(0)
        .says("measuring 1 test of sh again");
    assert_eq!(ran.out, "hello\n");
    // With no name it may be anything, and is never run twice.
    project
        .hostalloc("run --save-baseline base.json -- sh t.sh")
        .exits(0);
    project.write("size", "64M");
    project
        .hostalloc("run --baseline base.json -- sh t.sh")
        .exits(1);
}

#[test]
fn a_test_that_fails_when_measured_again_keeps_its_verdict_and_its_figure() {
    let project = project(&["a", "b"]);
    project
        .hostalloc("test --lib --isolate --save-baseline base.json")
        .exits(0);
    project.write("a", "64\nno number");
    gate(&project, "test --lib", 1)
        .says("2 passed")
        .says("most of all a:");
    assert_eq!(project.reported("a")["outcome"], "passed");
}

#[test]
fn tests_that_cannot_be_told_apart_are_measured_one_at_a_time() {
    let project = project(&["a", "b"]);
    let unsampled = |words: &str| {
        run(project
            .command(HOSTALLOC, words)
            .env("HOSTALLOC_SITES", "off"))
    };
    unsampled("test --lib --save-baseline base.json").exits(0);
    unsampled("test --lib --baseline base.json")
        .exits(0)
        .says("0 of 2");
    project.write("b", "32");
    unsampled("test --lib --baseline base.json")
        .exits(1)
        .says("1 of 2")
        .says("most of all b:");
}

#[test]
fn the_last_releases_baseline_gives_each_test_a_process_in_turn() {
    let project = Project::new(
        r#"
        fn alone() {
            static SEEN: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
            assert!(!SEEN.swap(true, std::sync::atomic::Ordering::SeqCst));
            std::fs::create_dir("busy").unwrap();
            std::thread::sleep(std::time::Duration::from_millis(200));
            std::fs::remove_dir("busy").unwrap();
        }
        #[test] fn a() { alone() }
        #[test] fn b() { alone() }
        "#,
    );
    let entry = |test| {
        serde_json::json!({
            "package": "suite", "binary": "suite", "test": test, "outcome": "passed",
            "peak_bytes": 1 << 20, "held_bytes": 1 << 20, "peak_is_held": true,
            "setup": {"runner": "hostalloc test", "profile": "debug"},
        })
    };
    let report = serde_json::json!({"version": 1, "tests": [entry("a"), entry("b")]});
    project.write("base.json", report.to_string());
    gate(&project, "test --lib", 0).says("0 of 2");
}

fn only_a_full_run_drops_entries(runner: &str) {
    let project = project(&["stays", "resting", "removed"]);
    let save = |filter: &str| {
        project
            .hostalloc(&format!("{runner} --save-baseline base.json {filter}"))
            .exits(0);
        ["stays", "resting", "removed"]
            .map(|test| saved(&project).contains(&format!("\"{test}\":")))
    };
    assert_eq!(save(""), [true; 3]);
    let fewer = source(&["stays", "resting"]).replace("fn resting", "#[ignore] fn resting");
    project.write("src/lib.rs", fewer);
    assert_eq!(save("stays"), [true; 3]);
    assert_eq!(save(""), [true, true, false]);
}

#[test]
fn a_full_run_drops_removed_tests_and_keeps_ignored_ones() {
    only_a_full_run_drops_entries("test");
    if is_installed("cargo-nextest") {
        only_a_full_run_drops_entries("nextest run");
    }
}

#[test]
fn the_configured_baseline_is_renewed_and_a_damaged_one_stops_the_run() {
    let project = project(&["a"]);
    project.configure("baseline = 'base.json'");
    project
        .hostalloc("test --lib --save-baseline base.json")
        .exits(0);
    project.write("a", "48");
    project.hostalloc("test --lib").exits(1);
    project
        .hostalloc("test --lib --save-baseline base.json")
        .exits(0);
    project.hostalloc("test --lib").exits(0).says("0 of 1");

    project.take_log();
    project.write("base.json", "{");
    project
        .hostalloc("test --lib --save-baseline base.json")
        .exits(2)
        .says("base.json");
    assert_eq!((&*saved(&project), &*project.take_log()), ("{", ""));
}

#[test]
fn doc_tests_with_their_own_main_are_told_apart() {
    let docs = ["large", "small"]
        .map(|name| format!("/// ```\n/// fn main() {{ suite::hold(\"{name}\") }}\n/// ```\n"));
    let source = format!("{}pub fn documented() {{}}\n{HOLD}", docs.concat());
    let project = Project::new(&source);
    project.write(
        "Cargo.toml",
        "[package]\nname = 'suite'\nedition = '2021'\n[workspace]",
    );
    project.write("large", "100");
    project
        .hostalloc("test --doc --save-baseline base.json")
        .exits(0);
    project.write("src/lib.rs", format!("/// One more line.\n{source}"));
    project.write("small", "60");
    gate(&project, "test --doc", 1)
        .says("1 of 2")
        .says("(own main 2): from 1");
}

/// Builds the program `cases`, whose cases each hold as many MiB as the variable of their name says.
fn build_cases(project: &Project, names: &str) -> bool {
    if !is_installed("c++") || !std::path::Path::new("/usr/include/gtest/gtest.h").exists() {
        note_skip("GoogleTest is not installed");
        return false;
    }
    let source = r#"
        #include <gtest/gtest.h>
        #include <unistd.h>
        static std::vector<char> slow_start(64 << 20, 1);
        static void hold(const char* mib) {
            std::vector<char> block(size_t(atoi(mib ? mib : "16")) << 20, 1);
            usleep(100000);
        }
        #define CASE(name) TEST(Suite, name) { hold(getenv(#name)); }
    "#;
    project.write("cases.cpp", format!("{source}\n{names}"));
    run(&mut project.command("c++", "-g cases.cpp -o cases -lgtest_main -lgtest -pthread"))
        .exits(0);
    true
}

#[test]
fn googletest_cases_are_saved_and_gated_one_by_one() {
    let project = Project::empty();
    if !build_cases(&project, "CASE(A) CASE(B) CASE(DISABLED_C)") {
        return;
    }
    let save = |rest: &str| {
        project
            .hostalloc(&format!("run --save-baseline base.json -- {rest}"))
            .exits(0)
    };
    save("./cases --gtest_also_run_disabled_tests");
    save("true");
    let with_b = |mib: &str, rest: &str| {
        let words = format!("run --baseline base.json -- ./cases {rest}");
        run(project.command(HOSTALLOC, &words).env("B", mib))
    };
    with_b("16", "--gtest_filter=*.B")
        .exits(0)
        .says("0 of 1 tests");
    let ran = with_b("32", "--gtest_output=xml:out.xml").exits(1);
    assert_eq!(
        ran.out.matches("[       OK ] Suite.B").count(),
        1,
        "{ran:?}"
    );
    ran.says("1 of 2 tests grew past the tolerance, most of all Suite.B:");
    let xml = fs::read_to_string(project.path("out.xml")).unwrap();
    assert_eq!(xml.matches("<testcase ").count(), 3, "{xml}");

    project.write(
        "base.json",
        saved(&project).replace("Suite.A", "Suite.Gone"),
    );
    let entries =
        || ["Suite.Gone", "Suite.DISABLED_C", "\"true\":"].map(|it| saved(&project).contains(it));
    save("./cases --gtest_filter=*.B");
    assert_eq!(entries(), [true; 3]);
    save("./cases");
    assert_eq!(entries(), [false, true, true]);

    // As the last release measured it.
    project.hostalloc("run --per-binary -- ./cases").exits(0);
    project.write("base.json", project.hostalloc("report --format json").out);
    with_b("16", "").exits(0).says("0 of 1 tests");
    with_b("64", "").exits(1).says("most of all cases:");
}

#[test]
fn cases_that_were_isolated_in_the_baseline_are_isolated_again() {
    let project = Project::empty();
    let in_static_data = r#"static char table[64 << 20];
        TEST(Suite, B) { if (getenv("B")) memset(table, 1, sizeof table); usleep(200000); }"#;
    if !build_cases(&project, &format!("CASE(A) {in_static_data}")) {
        return;
    }
    (project.hostalloc("run --isolate --save-baseline base.json -- ./cases")).exits(0);
    let gate = || project.command(HOSTALLOC, "run --baseline base.json -- ./cases");
    run(&mut gate()).exits(0).says("0 of 2 tests");
    (run(gate().env("B", "1")).exits(1)).says("most of all Suite.B:");
}
