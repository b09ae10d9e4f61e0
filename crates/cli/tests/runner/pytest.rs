//! `hostalloc run -- pytest`. `PYTHON` chooses the interpreter, and so the version of pytest.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use quick_xml::events::Event;

use crate::support::*;

static PYTHON: LazyLock<Option<String>> = LazyLock::new(|| {
    let script = "import pytest, xdist, sys; print(sys.executable, end='')";
    let ask = |python: String| Command::new(python).args(["-c", script]).output().ok();
    let usual = ["python3", "/usr/bin/python3"].map(String::from).into();
    let candidates = std::env::var("PYTHON").map_or(usual, |chosen| vec![chosen]);
    let found = candidates
        .into_iter()
        .filter_map(ask)
        .find(|it| it.status.success());
    found.map(|output| String::from_utf8(output.stdout).unwrap())
});

struct Suite(Project);

impl Suite {
    /// `None`, with a note, if pytest is missing.
    fn new(source: &str) -> Option<Self> {
        if PYTHON.is_none() {
            note_skip("pytest and pytest-xdist are not installed");
            return None;
        }
        let project = Project::empty();
        project.write("memory.py", include_str!("suites/memory.py"));
        project.write("log", "");
        let imports = "import os, sys, time, pytest; from memory import *";
        project.write("test_it.py", format!("{imports}{source}"));
        Some(Self(project))
    }

    fn command(&self, program: &str, words: &str) -> Command {
        let mut command = self.0.command(program, words);
        command
            .env("LOG", self.0.path("log"))
            .env("PYTHON", python());
        command.env_remove("PYTHONPATH").env_remove("CI");
        command
    }

    fn pytest(&self, ours: &str, theirs: &str) -> Command {
        let mut command = self.command(HOSTALLOC, &format!("run {ours} --"));
        command.args([python(), "-m", "pytest", "--junitxml=out.xml"]);
        command.args(theirs.split_whitespace());
        command
    }

    fn run(&self, ours: &str, theirs: &str) -> Ran {
        run(&mut self.pytest(ours, theirs))
    }

    /// Each case of the JUnit file, with what became of it if it did not pass.
    fn junit(&self) -> Vec<String> {
        let text = fs::read_to_string(self.0.path("out.xml")).unwrap();
        let (mut reader, mut cases) = (quick_xml::Reader::from_str(&text), Vec::<String>::new());
        loop {
            let tag = match reader.read_event().unwrap() {
                Event::Start(tag) | Event::Empty(tag) => tag,
                Event::Eof => break,
                _ => continue,
            };
            match tag.name().as_ref() {
                "testcase" => {
                    let name = tag.try_get_attribute("name").unwrap().unwrap();
                    cases.push(quick_xml::escape::unescape(&name.value).unwrap().into());
                }
                end @ ("failure" | "error" | "skipped") => {
                    *cases.last_mut().unwrap() += &format!(" {end}")
                }
                _ => {}
            }
        }
        cases.sort();
        cases
    }

    fn logged(&self) -> Vec<String> {
        let mut words = Vec::from_iter(self.0.take_log().lines().map(String::from));
        words.sort();
        words
    }
}

fn python() -> &'static str {
    PYTHON.as_deref().unwrap()
}

macro_rules! suite {
    ($source:expr) => {
        match Suite::new($source) {
            Some(suite) => suite,
            None => return,
        }
    };
}

const ONE_HOG: &str = "
def test_a(): log('a')
def test_hog():
    run_away([])
def test_z(): log('z')
";

#[test]
fn a_suite_that_is_left_alone_runs_once_and_as_it_would() {
    let suite = suite!(
        "
pytest_plugins = ['pytester']
log('start')
def test_large(): block = take(40); time.sleep(0.2)
def test_fails(): assert 1 == 2
def test_skips(): pytest.skip('not today')
def test_sees_no_trace():
    assert not [name for name in os.environ if name in ('PYTHONPATH', 'PYTEST_PLUGINS', '__HOSTALLOC_PYTEST')]
def test_runs_pytest(pytester):
    pytester.makepyfile(test_inner='def test_inner(): assert 0')
    pytester.runpytest_inprocess().assert_outcomes(failed=1)
    pytester.runpytest_subprocess().assert_outcomes(failed=1)
"
    );
    let plain =
        run(&mut suite.command(python(), "-m pytest -q --tb=short --junitxml=out.xml")).exits(1);
    let junit = suite.junit();
    let watched = suite
        .run("--limit 200M", "-q --tb=short")
        .exits(1)
        .says("5 tests watched");
    let untimed = |ran: &Ran| ran.out.rsplit_once(" in ").unwrap().0.to_string();
    assert_eq!((untimed(&watched), suite.junit()), (untimed(&plain), junit));
    assert_eq!(suite.logged(), ["start"; 2]);
    let reported = |test| suite.0.reported(&format!("test_it.py::{test}"));
    assert_eq!(reported("test_skips")["outcome"], "skipped");
    assert_eq!(reported("test_fails")["outcome"], "failed");
    let peak = reported("test_large")["sampled_bytes"].as_u64().unwrap() >> 20;
    assert!((36..46).contains(&peak), "{peak}");
}

const UNRULY: &str = r#"
@pytest.fixture
def tidy():
    yield
    log('tidied')
def test_fails(): print('said before'); assert 0
def test_skips(): pytest.skip('not today')
def test_plain(tidy):
    run_away([])
def test_native():
    import itertools; block = list(itertools.repeat(None, 30 * MIB)); time.sleep(20)
def test_catches_and_goes_on():
    blocks = []
    while len(blocks) < 100:
        try: run_away(blocks)
        except BaseException: pass
@pytest.mark.xfail
def test_catches_and_returns():
    try: run_away([])
    except BaseException: pass
def test_crashes(): os.kill(os.getpid(), 9)
@pytest.mark.parametrize('name', ['<a b="&">', 'a::b*', '*'])
def test_named(name): log(name)
def test_größe(): log('größe')
"#;

fn each_unruly_test_costs_itself(options: &str) {
    let suite = suite!(UNRULY);
    let ran = (suite.run("--limit 100M", options).exits(1))
        .says("FAILED test_it.py::test_plain: held")
        .says("stopped at test_it.py:9 in test_plain, inside memory.py:")
        .says("stopped at test_it.py:11 in test_native")
        .says("said before")
        .says("MiB  Python code")
        .never_says("debug info")
        .says("6 failed, 4 passed, 1 skipped");
    let count = |text| ran.out.matches(text).count();
    assert_eq!(
        (count("session starts"), count(" passed")),
        (1, 1),
        "{}",
        ran.out
    );
    let cases = [
        "test_catches_and_goes_on failure",
        "test_catches_and_returns failure",
        "test_crashes failure",
        "test_fails failure",
        "test_größe",
        "test_named[*]",
        "test_named[<a b=\"&\">]",
        "test_named[a::b*]",
        "test_native failure",
        "test_plain failure",
        "test_skips skipped",
    ];
    assert_eq!(suite.junit(), cases);
    let mut logged = suite.logged();
    // It may have run twice, if earlier tests had left memory behind.
    logged.dedup_by(|a, b| a == b && a == "tidied");
    assert_eq!(logged, ["*", "<a b=\"&\">", "a::b*", "größe", "tidied"]);
    suite
        .0
        .hostalloc("report")
        .says("11 tests: 4 passed, 6 failed, 1 skipped");
}

#[test]
fn each_unruly_test_costs_itself_in_one_process() {
    each_unruly_test_costs_itself("");
}

#[test]
fn each_unruly_test_costs_itself_under_xdist() {
    each_unruly_test_costs_itself("-n2");
}

#[test]
fn each_worker_has_the_limit_and_outlives_its_neighbour() {
    let suite = suite!(
        "
@pytest.fixture
def tidy():
    yield
    log('over')
def test_hog(tidy): await_log('holds'); run_away([])
def test_neighbour(): block = take(45); log('holds'); await_log('over')
"
    );
    (suite.run("--limit 100M", "-n2").exits(1)).says("1 failed, 1 passed");
    assert_eq!(suite.logged(), ["holds", "over"]);
}

#[test]
fn memory_that_piles_up_fails_nothing() {
    for options in ["", "-n2"] {
        let suite = suite!(
            "
kept = []
@pytest.mark.parametrize('number', range(240))
def test_keeps(number): kept.append(take(1)); time.sleep(0.005)
"
        );
        (suite.run("--limit 110M", options).exits(0))
            .says("240 passed")
            .says("Memory piled up in pytest")
            .says("  kept ");
        assert_eq!(suite.junit().len(), 240);
    }
}

#[test]
fn the_users_selection_holds_in_every_process() {
    let suite = suite!(&format!("{ONE_HOG}def test_zz(): log('zz'); assert 0\n"));
    suite
        .run("--limit 80M", "-x")
        .exits(1)
        .says("1 failed, 1 passed");
    assert_eq!(suite.logged(), ["a"]);
    let mut all_but_one = suite.pytest("--limit 80M", "-k");
    run(all_but_one.arg("not test_a")).says("2 failed, 1 passed, 1 deselected");
    assert_eq!(suite.logged(), ["z", "zz"]);
    suite.run("--limit 80M", "--lf").exits(1);
    assert_eq!(suite.junit(), ["test_hog failure", "test_zz failure"]);
}

#[test]
fn entries_apply_to_single_tests() {
    let suite = suite!(&format!("{ONE_HOG}def test_huge(): log('huge')\n"));
    suite.0.configure(
        "[[tests]]\nmatch = '*::test_hog'\nlimit = '80M'\n[[tests]]\nmatch = '*huge'\nneeds = '900TiB'",
    );
    suite
        .run("", "")
        .exits(1)
        .says("1 failed, 2 passed, 1 skipped");
    assert_eq!(suite.logged(), ["a", "z"]);
}

#[test]
fn trouble_outside_tests_gives_a_true_status() {
    let suite = suite!(ONE_HOG);
    suite
        .run("", "--no-such-option")
        .exits(4)
        .never_says("hostalloc:");
    suite.run("", "-k nothing").exits(5);
    suite.0.write("test_broken.py", "import missing");
    suite.run("", "").exits(2).says("1 error");
    (suite
        .run("--limit 80M", "--continue-on-collection-errors")
        .exits(1))
    .says("1 failed, 2 passed, 1 error");
    suite
        .0
        .write("test_broken.py", "from memory import *; run_away([])");
    (suite.run("--limit 80M", "").exits(1)).says("while no test was running");
}

#[test]
fn a_test_that_vanishes_fails_and_one_whose_parameters_change_is_found() {
    let suite = suite!(
        "
def test_hog(): open('stopped', 'w').close(); run_away([])
@pytest.mark.parametrize('pid, place', [(os.getpid(), 'first'), (os.getpid(), 'second')])
def test_changes(pid, place): log(place)
if not os.path.exists('stopped'):
    def test_vanishes(): pass
"
    );
    (suite.run("--limit 80M", "").exits(1))
        .says("2 failed, 2 passed")
        .says("had no test of that name");
    assert_eq!(suite.logged(), ["first", "second"]);
}

#[test]
fn ctrl_c_after_a_restart_leaves_the_results_so_far() {
    let suite = suite!(
        "\ndef test_hog(): run_away([])\ndef test_b(): pass\ndef test_waits(): log('ready'); time.sleep(50)"
    );
    let mut command = suite.pytest("--limit 80M", "");
    let runner = command
        .process_group(0)
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    // A shell starts its background jobs with this signal ignored, which children inherit.
    // SAFETY: `signal` may be called between a fork and an exec.
    unsafe {
        runner.pre_exec(|| {
            libc::signal(libc::SIGINT, libc::SIG_DFL);
            Ok(())
        })
    };
    let mut runner = runner.spawn().unwrap();
    // Several processes start first, which takes as long as the machine's load makes it.
    while fs::read(suite.0.path("log")).unwrap().is_empty() {
        assert_eq!(runner.try_wait().unwrap(), None);
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    signal(runner.id() as i32, libc::SIGINT);
    let output = runner.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(2), "{output:?}");
    assert_eq!(suite.junit(), ["test_b", "test_hog failure"]);
}

#[test]
fn the_plugin_loads_without_entry_points() {
    let suite = suite!(ONE_HOG);
    let mut command = suite.pytest("--limit 80M", "");
    run(command.env("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")).says("1 failed, 2 passed");
}

#[test]
fn a_pytest_that_is_one_test_still_names_its_hog() {
    let suite = suite!(ONE_HOG);
    // It stands in for a wrapper that sets up an environment of its own.
    suite.0.write(
        "pytest",
        "#!/bin/sh\nPYTHONPATH=. exec \"$PYTHON\" -m pytest \"$@\"",
    );
    fs::set_permissions(suite.0.path("pytest"), fs::Permissions::from_mode(0o755)).unwrap();
    let run_with = |words| run(&mut suite.command(HOSTALLOC, &format!("run --limit 80M {words}")));
    run_with("./pytest -k test_a".to_string())
        .exits(0)
        .says("watched as one test");
    for words in [
        "./pytest".into(),
        "sh pytest".into(),
        format!("--per-binary {} -m pytest", python()),
    ] {
        run_with(words)
            .exits(1)
            .says("running: test_it.py::test_hog");
    }
    assert_eq!(suite.logged(), ["a"; 4]);
}

#[test]
fn the_gate_finds_the_test_that_grew_and_leaves_the_results_alone() {
    let suite = suite!(
        "\ndef test_a(): pass\ndef test_b(): block = take(int(os.environ['MIB'])); time.sleep(0.1)"
    );
    run(suite
        .pytest("--save-baseline base.json", "")
        .env("MIB", "20"))
    .exits(0);
    run(suite.pytest("--baseline base.json", "").env("MIB", "20")).exits(0);
    run(suite.pytest("--baseline base.json", "").env("MIB", "60"))
        .exits(1)
        .says("2 passed")
        .says("test_it.py::test_b");
    assert_eq!(suite.junit(), ["test_a", "test_b"]);
}
