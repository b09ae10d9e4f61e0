//! `hostalloc run`.

use std::fs::File;
use std::os::unix::process::ExitStatusExt;

use crate::support::*;

/// Holds 200 MB for a while.
const HOG: &str = "head -c 200000000 /dev/zero | tail -c 200000000 | sleep 9";

fn script(project: &Project, options: &str, text: &str) -> std::process::Command {
    let mut command = project.command(HOSTALLOC, &format!("run {options} -- sh -c"));
    command.arg(text);
    command
}

#[test]
fn streams_and_status_are_passed_on() {
    let project = Project::empty();
    project.write("input", "in");
    let mut command = script(&project, "", "cat; echo err >&2; exit 7");
    let ran = run(command.stdin(File::open(project.path("input")).unwrap())).exits(7);
    assert_eq!((&*ran.out, &*ran.err), ("in", "err\n"));
    let killed = run(&mut script(&project, "", "kill -USR1 $$"));
    assert_eq!(killed.status.signal(), Some(libc::SIGUSR1));
    project
        .hostalloc("run -- no-such-program")
        .exits(127)
        .says("no-such-program");
}

#[test]
fn a_signal_reaches_the_command() {
    let project = Project::empty();
    let text = "trap 'exit 5' TERM; echo ready >log; sleep 60 & wait";
    let mut runner = script(&project, "", text).spawn().unwrap();
    project.await_log();
    signal(runner.id() as i32, libc::SIGTERM);
    assert_eq!(runner.wait().unwrap().code(), Some(5));
}

#[test]
fn a_hog_is_stopped_and_recorded_under_any_name() {
    let project = Project::empty();
    run(&mut script(
        &project,
        "--limit 50M --name ../a\u{1b}\"b",
        HOG,
    ))
    .exits(1)
    .says("hostalloc: FAILED ../a\\u{1b}\"b: held");
    assert_eq!(project.reported("../a\u{1b}\"b")["outcome"], "failed");
}

#[test]
fn a_runner_inside_a_watched_test_uses_its_share() {
    let project = Project::empty();
    let inner =
        format!("'{HOSTALLOC}' run --needs 80M --limit 30M --name inner -- sh -c '{HOG}'; exit 3");
    let mut outer = script(&project, "--budget 300M --needs 290M", &inner);
    run(outer.env("HOSTALLOC_WAIT", "5s"))
        .exits(3)
        .says("FAILED inner: held");
}

#[test]
fn named_runs_of_one_parent_are_reported_together() {
    let project = Project::empty();
    let start = |number| {
        project
            .command(HOSTALLOC, &format!("run --name t{number} -- true"))
            .spawn()
            .unwrap()
    };
    let runs: Vec<_> = (0..32).map(start).collect();
    assert!(
        runs.into_iter()
            .all(|mut run| run.wait().unwrap().success())
    );
    project.hostalloc("run --name t7 -- false").exits(1);
    project
        .hostalloc("report")
        .says("32 tests: 31 passed, 1 failed");
    project.hostalloc("run -- true").exits(0);
    project.hostalloc("report").says("1 test: 1 passed");
}

#[test]
fn a_small_limit_on_file_sizes_kills_nothing() {
    let line = format!("ulimit -f 2100; exec '{HOSTALLOC}' run -- true");
    run(Project::empty().command("sh", "-c").arg(line)).exits(0);
}

#[test]
fn an_entry_that_serves_no_test_is_pointed_out() {
    let project = Project::empty();
    project.configure("[[tests]]\nmatch = 'a\u{a0}b'\nlimit = '1G'");
    run(project
        .command(HOSTALLOC, "run --name")
        .args(["a b", "--", "true"]))
    .says("matches no test");
}

#[test]
fn a_limit_after_the_command_is_pointed_out() {
    let project = Project::empty();
    project
        .hostalloc("run true --limit=1G")
        .says("--limit stands after the command");
    project
        .hostalloc("run -- true --limit 1G")
        .never_says("warning");
}
