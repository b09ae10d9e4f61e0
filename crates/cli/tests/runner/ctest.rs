//! `hostalloc run -- ctest`, and ctest over tests that are each a `hostalloc run`.

use std::fs;

use crate::support::*;

/// Holds 200 MB for a while.
const HOG: &str = "sh -c \"head -c 200000000 /dev/zero | tail -c 200000000 | sleep 9\"";

/// Configured in `build`. `None`, with a note, if CMake is missing.
fn project(tests: &str) -> Option<Project> {
    let project = is_installed("cmake").then(Project::empty)?;
    let head = "cmake_minimum_required(VERSION 3.19)\nproject(suite NONE)\ninclude(CTest)";
    project.write("CMakeLists.txt", format!("{head}\n{tests}"));
    project.write(
        "inner/CMakeLists.txt",
        "add_test(inner sh -c \"pwd > where\")",
    );
    let mut cmake = project.command("cmake", "-B build");
    run(cmake.arg(format!("-DHOSTALLOC={HOSTALLOC}"))).exits(0);
    Some(project)
}

fn read(project: &Project, name: &str) -> String {
    fs::read_to_string(project.path(name)).unwrap()
}

/// Each test of a JUnit file with its status.
fn statuses(junit: &str) -> Vec<(&str, &str)> {
    let value = |text, key| {
        str::split(str::split(text, key).nth(1).unwrap(), '"')
            .next()
            .unwrap()
    };
    let cases = junit.split("<testcase").skip(1);
    let mut statuses =
        Vec::from_iter(cases.map(|it| (value(it, " name=\""), value(it, " status=\""))));
    statuses.sort_unstable();
    statuses
}

#[test]
fn properties_and_words_mean_what_they_mean_to_ctest() {
    let Some(project) = project(
        r#"
add_test(NAME "a [name] <é>" COMMAND sh -c [[printf '(%s)' "$@" > words]] - "a;b" "" "[" "c\\" "\${d}" "hostalloc%s")
add_subdirectory(inner)
add_test(NAME inverted COMMAND false)
add_test(NAME by_output COMMAND echo bad)
add_test(NAME skips COMMAND sh -c "exit 9")
add_test(NAME exits_77 COMMAND sh -c "exit 77")
add_test(NAME off COMMAND false)
add_test(NAME uses COMMAND made)
add_test(NAME makes COMMAND cp /bin/true made)
add_test(NAME own_path COMMAND true)
set_tests_properties(inverted PROPERTIES WILL_FAIL TRUE)
set_tests_properties(by_output PROPERTIES FAIL_REGULAR_EXPRESSION bad)
set_tests_properties(skips PROPERTIES SKIP_RETURN_CODE 9)
set_tests_properties(off PROPERTIES DISABLED TRUE)
set_tests_properties(uses PROPERTIES FIXTURES_REQUIRED tool LABELS tools)
set_tests_properties(makes PROPERTIES FIXTURES_SETUP tool)
set_tests_properties(own_path PROPERTIES ENVIRONMENT PATH=/nowhere)
"#,
    ) else {
        return;
    };
    let ctest = "--test-dir build -j4 --output-junit out.xml";
    let take = |name| {
        let contents = read(&project, name);
        fs::remove_file(project.path(name))
            .map(|()| contents)
            .unwrap()
    };
    let traces = || ["build/words", "build/inner/where", "build/out.xml"].map(take);
    project
        .hostalloc(&format!("run -- ctest {ctest}"))
        .exits(8)
        .says("9 tests watched");
    let watched = traces();
    project
        .hostalloc("report")
        .says("9 tests: 6 passed, 2 failed, 1 skipped");
    for (test, outcome) in [
        ("a [name] <é>", "passed"),
        ("inverted", "passed"),
        ("by_output", "failed"),
    ] {
        assert_eq!(project.reported(test)["outcome"], outcome);
    }
    assert!(read(&project, "build/Testing/Temporary/LastTest.log").contains("inverted"));
    (project.hostalloc("run -- ctest --test-dir build --rerun-failed"))
        .says("2 tests failed out of 2");
    (project
        .hostalloc("run -- ctest --test-dir build -L tools")
        .exits(0))
    .says("2 tests watched");

    run(&mut project.command("ctest", ctest)).exits(8);
    let plain = traces();
    assert_eq!(
        (&watched[..2], statuses(&watched[2])),
        (&plain[..2], statuses(&plain[2]))
    );
}

#[test]
fn a_hog_fails_alone_whatever_its_properties() {
    let Some(project) = project(&format!(
        "add_test(NAME hog COMMAND {HOG})
         add_test(NAME inverted_hog COMMAND {HOG})
         add_test(NAME modest COMMAND true)
         add_test(NAME huge COMMAND false)
         set_tests_properties(inverted_hog PROPERTIES WILL_FAIL TRUE)"
    )) else {
        return;
    };
    project.configure("[[tests]]\nmatch = 'huge'\nneeds = '900TiB'");
    project.write(
        "CMakePresets.json",
        r#"{"version": 6, "configurePresets": [{"name": "all", "binaryDir": "${sourceDir}/build"}],
            "testPresets": [{"name": "all", "configurePreset": "all",
                             "output": {"outputOnFailure": true, "outputJUnitFile": "out.xml"}}]}"#,
    );
    let mut in_build = project.command(
        HOSTALLOC,
        "run --limit 50M -- ctest -j4 -T Test --output-on-failure",
    );
    let by_preset = project.hostalloc("run --limit 50M -- ctest -j4 --preset all");
    for ran in [by_preset, run(in_build.current_dir(project.path("build")))] {
        (ran.exits(8).says("2 tests failed out of 4"))
            .says("huge (Skipped)")
            .says("hostalloc: FAILED hog: held")
            .says("4 tests watched, 2 stopped, 1 skipped");
    }
    assert_eq!(statuses(&read(&project, "build/out.xml")).len(), 4);
    (project
        .hostalloc("run --limit 50M --per-binary -- ctest --test-dir build -R hog")
        .exits(1))
    .says("FAILED ctest --test-dir build -R hog: held");
}

/// Takes `MIB`, and keeps it for a second.
const HOLD: &str = "dd if=/dev/zero bs=${MIB}M count=1 iflag=fullblock status=none | sleep 1";

#[test]
fn tests_that_fit_two_at_a_time_pass_on_a_fresh_machine() {
    let Some(project) = project(&format!(
        "foreach(name a b c d)\nadd_test(NAME ${{name}} COMMAND sh -c [[{HOLD}]])\nendforeach()"
    )) else {
        return;
    };
    let mut ctest = project.command(HOSTALLOC, "run --budget 150M -- ctest --test-dir build -j4");
    run(ctest.env("MIB", "60")).exits(0).says("4 tests watched");
}

#[test]
fn there_is_one_gate_for_the_run() {
    let Some(project) = project(&format!(
        "add_test(NAME grows COMMAND sh -c [[{HOLD}]])\nadd_test(NAME stays COMMAND true)"
    )) else {
        return;
    };
    let ctest = |option, mib| {
        let words = format!("run {option} base.json -- ctest --test-dir build -j2");
        run(project.command(HOSTALLOC, &words).env("MIB", mib))
    };
    ctest("--save-baseline", "20").exits(0);
    assert!(read(&project, "base.json").contains("stays"));
    ctest("--baseline", "60")
        .exits(1)
        .says("100% tests passed")
        .says("grows");
}

#[test]
fn the_recipe_in_the_manual_works_with_and_without_a_runner_around_it() {
    let Some(project) = project(&format!(
        "{}add_watched_test(modest true)\nadd_watched_test(huge true)\nadd_watched_test(hog {HOG})",
        recipe("ctest.md", "cmake")
    )) else {
        return;
    };
    project.configure(
        "[[tests]]\nmatch = 'huge'\nneeds = '900TiB'\n[[tests]]\nmatch = 'hog'\nlimit = '50M'",
    );
    for (program, words) in [("ctest", ""), (HOSTALLOC, "run -- ctest")] {
        let in_build = |program, words: &str| {
            run(project
                .command(program, words)
                .current_dir(project.path("build")))
        };
        let ran = (in_build(program, &format!("{words} -j3 --output-on-failure")))
            .says("1 tests failed out of 3")
            .says("huge (Skipped)");
        assert_eq!(ran.out.matches("hostalloc: FAILED hog: held").count(), 1);
        in_build(HOSTALLOC, "report").says("3 tests: 1 passed, 1 failed, 1 skipped");
    }
}
