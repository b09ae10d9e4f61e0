//! `hostalloc run` on a GoogleTest program.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use serde_json::Value;

use crate::cpp::{self, cases_in, history, outcomes, read, recorded};
use crate::support::{HOSTALLOC, Project, Ran, is_installed, run, signal, until};

macro_rules! suite {
    ($cases:expr) => {{
        let flags = ["-lgtest".into(), "-pthread".into()];
        let Some(program) = cpp::compile("googletest.cpp", "gtest/gtest.h", &flags) else {
            return;
        };
        cpp::project(&program, $cases)
    }};
}

const LIMITED: &str = "run --limit 100M -- ./t";

fn limited(project: &Project, words: &str) -> Ran {
    project.hostalloc(&format!("{LIMITED} {words}"))
}

fn with_xml(project: &Project, words: &str) -> (Ran, String) {
    let ran = limited(project, &format!("--gtest_output=xml:out.xml {words}"));
    (ran, read(project, "out.xml"))
}

#[test]
fn a_suite_with_no_hog_runs_as_it_would_alone() {
    let project =
        suite!("pass A.P; fail A.F; skip A.S; skip B.S; pass B.DISABLED_D; fast C.F; odd D.O");
    let words = "--gtest_print_time=0 --gtest_output=xml:out.xml";
    let alone = run(&mut project.command(project.path("t"), words)).exits(1);
    let (own_file, own_history) = (outcomes(&read(&project, "out.xml")), history(&project));
    assert_eq!(limited(&project, words).exits(1).out, alone.out);
    assert_eq!(outcomes(&read(&project, "out.xml")), own_file);
    assert_eq!(history(&project), own_history);
    let verdicts = "A.F=failed A.P=passed A.S=skipped B.S=skipped C.F=passed D.O=failed";
    assert_eq!(recorded(&project), verdicts);
    limited(&project, "").exits(1);
    assert_eq!(recorded(&project), verdicts);
    limited(&project, "--gtest_filter=B.*").exits(0);
    limited(&project, "--gtest_list_tests")
        .exits(0)
        .says("  DISABLED_D\n")
        .never_says("hostalloc");
    limited(&project, "--help").exits(0).says("--gtest_repeat");
    limited(&project, "--version").exits(3).says("version 1");
    assert_eq!(recorded(&project), "t --version=failed");
}

#[test]
fn cases_behind_a_greedy_set_up_are_said_not_to_have_begun() {
    let project = suite!("pass Greedy.A; pass Greedy.B; pass Z.P");
    (limited(&project, "").exits(1)).says("(--limit); that was before this test began");
    let verdicts = "Greedy.A=failed Greedy.B=failed Z.P=passed";
    assert_eq!(recorded(&project), verdicts);
}

#[test]
fn a_hog_or_a_crash_costs_one_case_and_the_file_is_whole() {
    let project = suite!(
        "fail A.F; skip A.S; odd A.O; hog A.H; pass A.DISABLED_D; threadsafe B.T; crash B.C; \
         exit B.E; fast B.D; property C.P; skip C.S"
    );
    for (printer, sites) in [("", "on"), ("own-printer", "off")] {
        let words = format!("{LIMITED} --gtest_output=xml:out.xml {printer}");
        let ran = run(project
            .command(HOSTALLOC, &words)
            .env("HOSTALLOC_SITES", sites))
        .exits(1)
        .says("FAILED A.H: held ")
        .says(if sites == "on" {
            "actions.hpp:"
        } else {
            "There are no lines"
        })
        .says("FAILED B.C: its process ended before the test did (signal: 6")
        .says("10 tests from 3 test suites ran.")
        .says("[  PASSED  ] 3 tests.\n[  SKIPPED ] 2 tests, listed below:")
        .says("[  FAILED  ] B.E\n\n 5 FAILED TESTS\n  YOU HAVE 1 DISABLED TEST")
        .never_says("Note: Google Test filter");
        assert_eq!(ran.out.matches("[  PASSED  ]").count(), 1);
        let file = read(&project, "out.xml");
        assert_eq!(
            outcomes(&file),
            "A.DISABLED_D=disabled A.F=failure A.H=failure A.O=failure A.S=skipped B.C=failure \
             B.D=passed B.E=failure B.T=passed C.P=passed C.S=skipped"
        );
        for (case, text) in [
            ("A.F", "a <b> & ]]> 100%0A é"),
            ("A.S", "Expected: a GPU"),
            ("A.H", "over its limit of 100"),
            ("C.P", "red"),
        ] {
            assert!(cases_in(&file)[case].1.contains(text), "{case} {file}");
        }
        assert!(file.contains("<testsuites tests=\"11\" failures=\"5\" disabled=\"1\""));
        assert_eq!(
            recorded(&project),
            "A.F=failed A.H=failed A.O=failed A.S=skipped B.C=failed B.D=passed B.E=failed \
             B.T=passed C.P=passed C.S=skipped"
        );
    }
}

#[test]
fn the_file_is_written_wherever_googletest_would_write_it() {
    let project = suite!("fail A.é; hog A.H; property A.P");
    project.write("flags", "--gtest_output=xml:by-file.xml\n");
    project.write("folder/t.xml", "an earlier run's");
    for (variable, value, words, file) in [
        (
            "GTEST_OUTPUT",
            "xml:new/by-variable.xml",
            "",
            "new/by-variable.xml",
        ),
        ("XML_OUTPUT_FILE", "bazel.xml", "", "bazel.xml"),
        (
            "GTEST_OUTPUT",
            "json",
            "--gtest_output=xml",
            "test_detail.xml",
        ),
        ("GTEST_OUTPUT", "xml:folder/", "", "folder/t_1.xml"),
        ("GTEST_OUTPUT", "", "--gtest_flagfile=flags", "by-file.xml"),
    ] {
        run(project
            .command(HOSTALLOC, &format!("{LIMITED} {words}"))
            .env(variable, value))
        .exits(1);
        assert_eq!(
            outcomes(&read(&project, file)),
            "A.H=failure A.P=passed A.é=failure"
        );
    }
    limited(&project, "--gtest_output=json").exits(1);
    let file: Value = serde_json::from_str(&read(&project, "test_detail.json")).unwrap();
    let cases = &file["testsuites"][0]["testsuite"];
    assert_eq!((&file["tests"], &file["failures"]), (&3.into(), &2.into()));
    assert_eq!(
        (&cases[0]["name"], &cases[2]["colour"]),
        (&"é".into(), &"red".into())
    );
    assert!(
        cases[1]["failures"][0]["failure"]
            .as_str()
            .unwrap()
            .contains("held")
    );
}

#[test]
fn memory_that_piles_up_fails_nothing_and_hides_no_failure() {
    for (first, status, kind) in [("skip", 0, "skipped"), ("odd", 1, "failure")] {
        let project = suite!(&format!(
            "{first} A.0; leak A.1; leak A.2; leak A.3; leak A.4"
        ));
        let (ran, file) = with_xml(&project, "");
        ran.exits(status).says("Memory piled up in t");
        assert_eq!(
            outcomes(&file),
            format!("A.0={kind} A.1=passed A.2=passed A.3=passed A.4=passed")
        );
    }
    let project = suite!("pass Failing.0; leak A.1; leak A.2; leak A.3");
    let (ran, file) = with_xml(&project, "");
    ran.exits(1).says("The program failed outside its tests.");
    assert!(cases_in(&file)["."].1.contains("in set-up"));
}

#[test]
fn filters_shards_and_shuffling_choose_what_they_would_alone() {
    let project = suite!(
        "pass A.0; pass A.DISABLED_1; hog A.2; pass A.3; pass A.4; pass B.5; pass B.6; pass B.7"
    );
    project.write("flags", "--gtest_filter=-A.3\n");
    let mut sharded = project.command(HOSTALLOC, &format!("{LIMITED} --gtest_flagfile=flags"));
    run(sharded
        .env("GTEST_TOTAL_SHARDS", "2")
        .env("GTEST_SHARD_INDEX", "1"))
    .exits(1);
    assert_eq!(recorded(&project), "A.2=failed B.5=passed B.7=passed");
    limited(
        &project,
        "--gtest_filter=A.* --gtest_also_run_disabled_tests",
    )
    .exits(1)
    .says("5 tests from 1 test suite ran");

    let shuffled = "--gtest_shuffle --gtest_random_seed=7";
    let order = || {
        history(&project)
            .1
            .replace("A.2", "")
            .split_whitespace()
            .collect::<String>()
    };
    order();
    run(&mut project.command(
        project.path("t"),
        &format!("{shuffled} --gtest_filter=-A.2"),
    ))
    .exits(0);
    let own_order = order();
    limited(&project, shuffled).exits(1);
    assert_eq!(order(), own_order);
}

#[test]
fn repetitions_go_on_without_the_hog_unless_the_run_fails_fast() {
    let project = suite!("pass A.0; hog A.H; pass A.2");
    let (ran, file) = with_xml(&project, "--gtest_repeat=4");
    ran.exits(1);
    assert_eq!(outcomes(&file), "A.0=passed A.2=passed A.H=failure");
    let (starts, cases) = history(&project);
    assert_eq!(cases.replace("A.H ", ""), ["A.0 A.2"; 4].join(" "));
    assert!(starts <= 5, "{starts}");

    let (ran, file) = with_xml(&project, "--gtest_fail_fast");
    ran.exits(1);
    assert_eq!(outcomes(&file), "A.0=passed A.2=skipped A.H=failure");
    assert!(!history(&project).1.contains("A.2"));

    project
        .hostalloc("run --isolate -- ./t --gtest_repeat=2 --gtest_filter=-A.H")
        .exits(0);
    assert_eq!(history(&project), (5, "A.0 A.2 A.0 A.2".into()));
}

#[test]
fn any_name_selects_exactly_its_case() {
    let names = ["a-b", "a*b", "a?b", "axb", "a, <b> & \"ü\"", "*", "x:y"];
    let passing = names.map(|name| format!("pass S.{name}")).join("; ");
    let project = suite!(&format!("crash S.a:b; {passing}; pass S.xzy"));
    let (ran, file) = with_xml(&project, "--gtest_filter=-S.xzy");
    ran.exits(1).says(" 1 FAILED TEST");
    let (log, cases) = (project.take_log(), cases_in(&file));
    for name in names.map(|name| format!("S.{name}")) {
        assert_eq!(
            log.lines().filter(|&line| line == name).count(),
            1,
            "{name} {log}"
        );
        assert_eq!(cases[&name].0, "passed");
    }
    assert!(cases.len() == 8 && !log.contains("xzy"), "{log}");
}

#[test]
fn faults_outside_a_case_end_with_a_true_status() {
    for (cases, message, expected) in [
        (
            "hog A.0; hog A.1; hog B.0",
            "3 FAILED TESTS",
            "A.0=failure A.1=failure B.0=failure",
        ),
        (
            "crash-once A.0; pass A.1",
            "which does not do that alone",
            ".=failure A.0=passed A.1=passed",
        ),
        (
            "hog A.0; listed-only A.1; pass A.2",
            "no test of that name",
            "A.0=failure A.1=failure A.2=passed",
        ),
        (
            "pass A.0; pass Crashing.0; pass B.0",
            "signal: 6",
            ".=failure A.0=passed B.0=passed Crashing.0=failure",
        ),
        (
            "pass Crashing1.0; pass Crashing2.0; pass Crashing3.0; pass B.0",
            "ended before the test began",
            "B.0=passed Crashing1.0=failure Crashing2.0=failure Crashing3.0=failure",
        ),
        (
            "close A.0; hog A.1; pass A.2",
            "FAILED A.1",
            "A.0=passed A.1=failure A.2=passed",
        ),
    ] {
        let project = suite!(cases);
        let (ran, file) = with_xml(&project, "");
        ran.exits(1).says(message);
        assert_eq!(outcomes(&file), expected);
    }
    let project = suite!("close A.0; pass A.1");
    limited(&project, "").exits(0);
    assert_eq!(recorded(&project), "A.0=passed A.1=passed");

    let project = suite!("main crash; pass A.0");
    assert_eq!(limited(&project, "").status.signal(), Some(libc::SIGABRT));
    assert_eq!(history(&project).0, 1);
    let project = suite!("main hog; pass A.0");
    limited(&project, "").exits(1).says("FAILED t: held");
    assert_eq!(history(&project).0, 1);
}

#[test]
fn two_hogs_and_a_crash_among_20000_cases_cost_six_more_starts_at_most() {
    let project = suite!("many Big.Case/");
    let (ran, file) = with_xml(&project, "--gtest_brief");
    ran.exits(1)
        .says("[  PASSED  ] 19997 tests.")
        .says("20000 tests watched");
    assert_eq!(cases_in(&file).len(), 20_000);
    let (starts, cases) = history(&project);
    assert!(starts <= 7, "{starts} {cases}");
}

#[test]
fn a_name_or_per_binary_makes_one_row() {
    let project = suite!("pass A.P; hog A.H; skip A.S; pass B.P");
    project.configure("[[tests]]\nmatch = \"gemm\"\nlimit = \"100M\"\n");
    let named = |words: &str| {
        project
            .hostalloc(&format!("run --name gemm {words}"))
            .never_says("matches no test")
    };
    named("-- ./t --gtest_filter=A.S").exits(0);
    assert_eq!(recorded(&project), "gemm=skipped");
    named("-- ./t --gtest_filter=A.H --gtest_output=xml")
        .exits(1)
        .says("FAILED gemm: held");
    assert_eq!(recorded(&project), "gemm=failed");
    assert_eq!(outcomes(&read(&project, "test_detail.xml")), "A.H=failure");
    assert_eq!(history(&project), (2, "A.S A.H".into()));
    for filter in ["A.P", "*"] {
        named(&format!(
            "--budget 50M --needs 1G -- ./t --gtest_filter={filter}"
        ))
        .exits(77);
        assert_eq!(recorded(&project), "gemm=skipped");
    }
    named("-- ./t").exits(1).says("FAILED A.H: held");
    assert_eq!(
        recorded(&project),
        "A.H=failed A.P=passed A.S=skipped B.P=passed"
    );

    history(&project);
    project
        .hostalloc("run --per-binary --limit 100M -- ./t")
        .exits(1)
        .says("FAILED t: held");
    assert_eq!(history(&project), (1, "A.P A.H".into()));
}

#[test]
fn under_ctest_will_fail_excuses_a_failing_case_but_no_hog() {
    let project = suite!("fail A.F; hog A.H");
    if !is_installed("ctest") {
        return;
    }
    let tests = "add_test(fails ./t --gtest_filter=A.F)
        add_test(hogs ./t --gtest_filter=A.H)
        set_tests_properties(fails hogs PROPERTIES WILL_FAIL TRUE)";
    project.write("CTestTestfile.cmake", tests);
    (project.hostalloc("run --limit 100M -- ctest").exits(8))
        .says("1 tests failed out of 2")
        .says("2 - hogs");
}

#[test]
fn the_file_of_a_run_that_was_split_and_then_interrupted_has_a_failure() {
    let project = suite!("pass A.0; crash-once A.1; wait A.2; pass A.3");
    let mut command = project.command(HOSTALLOC, &format!("{LIMITED} --gtest_output=xml:out.xml"));
    let mut front = command.stdout(Stdio::null()).spawn().unwrap();
    until(|| fs::read_to_string(project.path("log")).is_ok_and(|it| it.contains("waiting")));
    signal(front.id() as i32, libc::SIGTERM);
    assert!(!front.wait().unwrap().success());
    let file = read(&project, "out.xml");
    assert!(file.contains("the run was interrupted"), "{file}");
}

#[test]
fn a_program_is_found_through_path() {
    let project = suite!("hog A.H; pass A.P");
    let mut command = project.command(HOSTALLOC, "run --limit 100M -- t");
    run(command.env("PATH", project.path("")))
        .exits(1)
        .says("[  PASSED  ] 1 test.");
}

#[test]
fn the_users_own_listener_still_hears_every_case() {
    let project = suite!("pass A.0; hog A.H; pass A.2");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    limited(
        &project,
        &format!(
            "--gtest_stream_result_to={}",
            listener.local_addr().unwrap()
        ),
    )
    .exits(1);
    listener.set_nonblocking(true).unwrap();
    let mut heard = String::new();
    while let Ok((mut stream, _)) = listener.accept() {
        stream.read_to_string(&mut heard).unwrap();
    }
    for name in ["0", "H", "2"] {
        assert!(
            heard.contains(&format!("event=TestStart&name={name}\n")),
            "{heard}"
        );
    }
}

#[test]
fn only_the_program_is_believed_and_a_signal_ends_the_run() {
    let project = suite!("pass A.0; wait A.1; pass A.2");
    // The program waits to read its cases, so this test is the first to connect to its watcher.
    let cases = read(&project, "cases");
    fs::remove_file(project.path("cases")).unwrap();
    run(&mut project.command("mkfifo", "cases")).exits(0);
    let mut front = project
        .command(HOSTALLOC, LIMITED)
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    project.await_log();
    let child_of =
        |pid: &str| fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
    let program = child_of(child_of(&front.id().to_string()).trim());
    let variables = fs::read_to_string(format!("/proc/{}/environ", program.trim())).unwrap();
    let address = variables
        .split('\0')
        .find_map(|it| it.strip_prefix("GTEST_STREAM_RESULT_TO="));
    assert!(address.unwrap().starts_with("127.0.0.1:"));
    let events =
        "\nevent=TestProgramStart\nevent=TestCaseStart&name=Not\nevent=TestStart&name=Its\n";
    let mut stranger = TcpStream::connect(address.unwrap()).unwrap();
    stranger.write_all(events.as_bytes()).unwrap();
    project.write("cases", cases);
    until(|| fs::read_to_string(project.path("log")).is_ok_and(|it| it.contains("waiting")));
    signal(front.id() as i32, libc::SIGTERM);
    assert_eq!(front.wait().unwrap().signal(), Some(libc::SIGTERM));
    assert_eq!(history(&project), (0, "A.0 A.1 waiting".into()));
    let records = recorded(&project);
    assert!(
        records.starts_with("A.0=passed") && !records.contains("Not"),
        "{records}"
    );
}

#[test]
fn inside_a_script_the_failure_names_the_running_case() {
    let project = suite!("pass A.0; hog A.a case with a long name; pass A.2");
    project.write("script", "./t own-printer; true");
    let ran = project.hostalloc("run --limit 100M -- sh script").exits(1);
    ran.says("  running: A.a case with a long name\n");
    assert_eq!(history(&project).0, 1);
}

#[test]
fn a_forks_failure_and_a_second_call_of_run_all_tests_fail_nothing() {
    let project = suite!("fork A.0; pass A.1");
    limited(&project, "").exits(0);
    assert_eq!(recorded(&project), "A.0=passed A.1=passed");
    limited(&project, "twice")
        .exits(0)
        .says("so it runs again, as one test");
    project
        .hostalloc("run --name one -- ./t twice --gtest_filter=A.1")
        .exits(0);
    assert_eq!(recorded(&project), "one=passed");
    project
        .hostalloc("run --name none -- ./t --gtest_filter=No.Such")
        .exits(0);
    assert_eq!(recorded(&project), "none=passed one=passed");
}
