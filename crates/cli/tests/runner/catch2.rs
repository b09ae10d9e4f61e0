//! `hostalloc run` on a Catch2 program. `CATCH2_3_PREFIX` names where version 3 is installed.

use std::env;

use crate::cpp::{self, cases_in, history, outcomes, read, recorded};
use crate::support::{HOSTALLOC, Project, Ran, note_skip, run};

/// Calls `test` with a project for each version that is installed.
fn each_version(cases: &str, test: impl Fn(&Project, u8)) {
    let flags = ["-lCatch2WithMain".into()];
    if let Some(program) = cpp::compile("catch2.cpp", "catch2/catch.hpp", &flags) {
        test(&cpp::project(&program, cases), 2);
    }
    let Ok(prefix) = env::var("CATCH2_3_PREFIX") else {
        return note_skip("CATCH2_3_PREFIX is not set, so version 3 is left out");
    };
    let flags = [
        "-I@/include",
        "-L@/lib",
        "-Wl,-rpath,@/lib",
        "-lCatch2Main",
        "-lCatch2",
    ];
    let flags = flags.map(|flag| flag.replace('@', &prefix));
    let program = cpp::compile("catch2.cpp", "catch2/catch_test_macros.hpp", &flags).unwrap();
    test(&cpp::project(&program, cases), 3);
}

/// In the order of the file, which is not version 3's default.
fn limited(project: &Project, words: &str) -> Ran {
    project.hostalloc(&format!("run --limit 100M -- ./t --order decl {words}"))
}

fn junit(text: &str) -> String {
    outcomes(text).replace("t.global.", "")
}

#[test]
fn a_suite_with_no_hog_runs_as_it_would_alone() {
    each_version(
        "print p; fail f; throw t; fail may\t[!mayfail]; pass hidden\t[.]",
        |project, version| {
            let both = |words: &str| {
                let words = format!("--rng-seed 1 {words}");
                let alone =
                    run(&mut project.command(project.path("t"), &format!("--order decl {words}")));
                let own_history = history(project);
                let watched = limited(project, &words).exits(alone.status.code().unwrap());
                assert_eq!(history(project), own_history);
                (alone.out, watched.out)
            };
            // Version 2's banner and seed are not in its XML.
            let from_first_rule = |text: &str| text[text.find("-----").unwrap()..].to_owned();
            let (alone, watched) = both("");
            assert_eq!(from_first_rule(&watched), from_first_rule(&alone));
            assert!(watched.contains("a <line>\n") && (version == 2 || watched == alone));
            assert_eq!(recorded(project), "f=failed may=passed p=passed t=failed");
            let (alone, watched) = both("p");
            assert!(
                watched.ends_with(&alone[alone.find("=====").unwrap()..]),
                "{watched}"
            );
            let (alone, watched) = both("-r xml");
            assert_eq!(watched, alone);
            let (alone, watched) = both("-r junit");
            assert_eq!(junit(&watched), junit(&alone));
            let (alone, watched) = both("--list-tests");
            assert_eq!(watched, alone);
            let (alone, watched) = both("-r compact");
            assert_eq!(watched, alone);
        },
    );
}

#[test]
fn a_hog_or_a_crash_costs_one_case_and_the_files_are_whole() {
    each_version(
        "fail f; skip s; hog h; print p; crash c; exit e; pass z",
        |project, version| {
            let skip = if version == 2 { "passed" } else { "skipped" };
            let expected = format!(
                "c=failure e=failure f=passed f/bad=failure f/good=passed h=failure p=passed s={skip} z=passed"
            );
            limited(project, "-r junit -o out.xml")
                .exits(1)
                .says("FAILED h: held ")
                .says("actions.hpp:");
            let file = read(project, "out.xml");
            assert_eq!(junit(&file), expected);
            for (case, text) in [
                ("h", "over its limit"),
                ("f/bad", "4 == 5"),
                ("c", "SIGABRT"),
            ] {
                assert!(
                    cases_in(&file)[&format!("t.global.{case}")]
                        .1
                        .contains(text),
                    "{file}"
                );
            }
            assert_eq!(
                recorded(project),
                format!("c=failed e=failed f=failed h=failed p=passed s={skip} z=passed")
            );
            assert_eq!(junit(&limited(project, "-r junit").exits(1).out), expected);

            let xml = limited(project, "-r xml").exits(1).out;
            assert!(cases_in(&xml).is_empty() && xml.matches("<?xml").count() == 1);
            assert_eq!(
                (
                    xml.matches("<TestCase ").count(),
                    xml.matches("<OverallResult success=\"false\"").count()
                ),
                (7, 4)
            );

            let totals = if version == 2 {
                "3 passed | 4 failed"
            } else {
                "2 passed | 4 failed | 1 skipped"
            };
            let ran = limited(project, "")
                .exits(1)
                .says("a <b> & ]]> é")
                .says("a <line>\n");
            assert!(
                ran.out.ends_with(&format!("test cases: 7 | {totals}\n\n")),
                "{}",
                ran.out
            );
            assert_eq!(ran.out.matches("test cases:").count(), 1);
        },
    );
}

#[test]
fn any_name_selects_exactly_its_case() {
    let names = [
        "a, b",
        "a",
        "b*",
        "*b",
        "[x] \\ \"y\"",
        "~a",
        "#1 <é> & ü",
        "exclude:a",
        "-s",
    ];
    let passing = names.map(|name| format!("pass {name}")).join("; ");
    each_version(
        &format!("pass ab; crash b*b; {passing}; pass b* hidden\t[.]"),
        |project, _| {
            let file = limited(project, "-r junit").exits(1).out;
            let (log, cases) = (project.take_log(), cases_in(&file));
            for name in names.into_iter().chain(["ab"]) {
                assert_eq!(
                    log.lines().filter(|&line| line == name).count(),
                    1,
                    "{name} {log}"
                );
                assert_eq!(cases[&format!("t.global.{name}")].0, "passed");
            }
            assert!(cases.len() == 11 && !log.contains("hidden"), "{log}");
        },
    );
}

#[test]
fn specs_and_abort_apply_to_every_process() {
    each_version(
        "pass 0\t[a]; hog 1\t[a]; pass 2; pass 3\t[a]",
        |project, _| {
            limited(project, "[a]").exits(1);
            assert_eq!(recorded(project), "0=passed 1=failed 3=passed");
            limited(project, "--abort").exits(1);
            assert_eq!(recorded(project), "0=passed 1=failed");
            project
                .hostalloc("run --name one --limit 100M -- ./t 1 -r junit -o out.xml")
                .exits(1);
            assert_eq!(recorded(project), "one=failed");
            assert_eq!(junit(&read(project, "out.xml")), "1=failure");
            project
                .hostalloc("run --isolate -- ./t ~1")
                .exits(0)
                .says("All tests passed (3 test cases)");
        },
    );
}

#[test]
fn version_3_keeps_its_shards_its_random_order_and_its_other_reporters() {
    let cases = Vec::from_iter((0..12).map(|number| format!("leak {number}"))).join("; ");
    each_version(&cases, |project, version| {
        if version == 2 {
            return;
        }
        let shard = "--rng-seed 5 --shard-count 3 --shard-index 1";
        run(&mut project.command(project.path("t"), shard)).exits(0);
        let own_order = history(project).1;
        let words = format!("run --limit 100M -- ./t {shard} -r tap::out=out.tap -r console");
        let mut command = project.command(HOSTALLOC, &words);
        run(command
            .env("BAZEL_TEST", "1")
            .env("XML_OUTPUT_FILE", "bazel.xml"))
        .exits(0)
        .says("All tests passed (4 test cases)");
        let order = history(project).1;
        let mut order = Vec::from_iter(order.split(' '));
        order.dedup();
        assert_eq!(order.join(" "), own_order);
        assert_eq!(cases_in(&read(project, "bazel.xml")).len(), 4);
        assert!(read(project, "out.2.tap").contains("ok 1"));
    });
    each_version(
        "pass same\t[a]; crash c; pass same\t[b]",
        |project, version| {
            if version == 3 {
                limited(project, "")
                    .exits(1)
                    .says("test cases: 3 | 2 passed | 1 failed");
            }
        },
    );
}

#[test]
fn faults_outside_a_case_end_with_a_true_status() {
    for (cases, status, message, expected) in [
        ("hog 0; hog 1", 1, "FAILED 1", "0=failure 1=failure"),
        (
            "crash-once 0; pass 1",
            1,
            "does not do that alone",
            "0=passed 1=passed t=failure",
        ),
        (
            "hog 0; listed-only 1; pass 2",
            1,
            "no test of that name",
            "0=failure 1=failure 2=passed",
        ),
        (
            "leak 0; leak 1; leak 2",
            0,
            "piled up",
            "0=passed 1=passed 2=passed",
        ),
        ("close 0; pass 1", 0, "", "0=passed 1=passed"),
        ("close 0; hog 1", 1, "FAILED 1", "0=passed 1=failure"),
    ] {
        each_version(cases, |project, _| {
            let ran = limited(project, "-r junit").exits(status).says(message);
            assert_eq!(junit(&ran.out), expected);
        });
    }
}

#[test]
fn two_hogs_and_a_crash_among_20000_cases_cost_six_more_starts_at_most() {
    each_version("many case ", |project, _| {
        limited(project, "")
            .exits(1)
            .says("test cases: 20000 | 19997 passed | 3 failed");
        let (starts, cases) = history(project);
        assert!(starts <= 7, "{starts} {cases}");
    });
}

#[test]
fn a_hog_whose_name_differs_only_in_case_costs_no_later_case() {
    each_version("pass a; hog twin; pass TWIN; pass z", |project, _| {
        limited(project, "").exits(1);
        let verdicts = recorded(project);
        assert!(
            verdicts.ends_with("a=passed twin=failed z=passed"),
            "{verdicts}"
        );
    });
}

#[test]
fn inside_a_script_the_failure_names_the_running_case() {
    each_version("fail f; hog h; pass z", |project, _| {
        project.write("script", "./t; true");
        project
            .hostalloc("run --limit 100M -- sh script")
            .exits(1)
            .says("  running: h\n");
    });
}
