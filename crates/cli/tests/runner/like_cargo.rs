//! What `cargo test` does, the runner does.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use crate::support::*;

const ORDINARY: &str = include_str!("suites/ordinary.rs");

#[test]
fn output_and_status_are_those_of_cargo_test() {
    let project = Project::new(ORDINARY);
    let without_times = |ran: &Ran| -> Vec<String> {
        let lines = ran
            .out
            .lines()
            .map(|line| line.split("finished in").next().unwrap());
        lines.map(Into::into).collect()
    };
    for words in [
        "--",
        "-q --",
        "passes -- --show-output",
        "passes -- --exact --nocapture",
        "-- --ignored",
        "-- --include-ignored --skip fails --skip=error --color never",
        "nothing --",
        "-- --list",
    ] {
        let words = format!("test --lib {words} --test-threads 1");
        let theirs = run(&mut project.command(env!("CARGO"), &words));
        for mode in ["test", "test --isolate"] {
            let ours = project.hostalloc(&words.replacen("test", mode, 1));
            assert_eq!(
                without_times(&ours),
                without_times(&theirs),
                "{mode}: {words}\n{}",
                ours.err
            );
            assert_eq!(ours.status, theirs.status, "{words}");
            ours.never_says("logfile");
        }
    }
    project
        .hostalloc("test -- --bogus")
        .exits(101)
        .says("Unrecognized option");
    let by_cargo = env!("CARGO_BIN_EXE_cargo-hostalloc");
    run(&mut project.command(by_cargo, "hostalloc test größe"))
        .exits(0)
        .says("1 test watched");
}

#[test]
fn an_unruly_test_costs_only_itself() {
    let project = Project::new(include_str!("suites/unruly.rs"));
    for mode in ["", "--isolate"] {
        // As under Cargo, it takes away the output of the other tests in its process.
        (project.hostalloc(&format!("test --lib {mode} -- redirects no_trace")))
            .exits(0)
            .says("2 passed; 0 failed");
        let ran = project.hostalloc(&format!("test --lib {mode} -- --skip redirects"));
        let daemons = project.take_log();
        assert!(is_alive(daemons.lines().last().unwrap()), "{mode}");
        for daemon in daemons.lines().filter(|daemon| is_alive(daemon)) {
            signal(daemon.parse().unwrap(), libc::SIGKILL);
        }
        assert!(ran.out.len() > 5 << 20, "{mode}");
        ran.exits(101)
            .says("3 passed; 3 failed")
            .says("FAILED exits_early: its process ended before the test did")
            .says("last words\nhostalloc: FAILED aborts:")
            .says("the end")
            .never_says("logfile");
    }
}

#[test]
fn workspaces_profiles_other_harnesses_and_the_users_runner_work() {
    let project = Project::new("#[test] fn wrapped() { std::env::var(\"WRAPPED\").unwrap(); }");
    project.write(
        "Cargo.toml",
        "[package]\nname = 'suite'\n[workspace]\nmembers = ['other']",
    );
    project.write(
        "other/Cargo.toml",
        "[package]\nname = 'other'\n[[test]]\nname = 'own'\nharness = false",
    );
    project.write(
        "other/tests/own.rs",
        "fn main() { println!(\"own harness: {}\", std::env::args().count()) }",
    );
    project.write(
        "my runner",
        "#!/bin/sh\nexport WRAPPED=$1; shift; exec \"$@\"",
    );
    std::fs::set_permissions(project.path("my runner"), PermissionsExt::from_mode(0o755)).unwrap();
    project.write(
        ".cargo/config.toml",
        "[target.'cfg(unix)']\nrunner = ['./my runner', 'yes']",
    );
    let version = run(&mut project.command(env!("CARGO"), "-vV")).out;
    let host = version
        .lines()
        .find_map(|line| line.strip_prefix("host: "))
        .unwrap();

    // Cargo would split this path at its space.
    std::fs::copy(HOSTALLOC, project.path("hostalloc")).unwrap();
    let words = format!("test --workspace --tests --release --target {host}");
    let mut command = project.command(project.path("hostalloc"), &words);
    // Another thread's fork may still have the copy open for writing.
    until(|| {
        project
            .command(project.path("hostalloc"), "-V")
            .output()
            .is_ok()
    });
    let ran = run(&mut command)
        .exits(0)
        .says("wrapped ... ok")
        .says("2 tests watched");
    assert_eq!(ran.out.matches("own harness: 1").count(), 1);
    assert_eq!(project.reported("wrapped")["setup"]["profile"], "release");

    std::fs::remove_file(project.path(".cargo/config.toml")).unwrap();
    let mut command = project.command(HOSTALLOC, "test --lib --config");
    command.arg(format!("target.{host}.runner='env WRAPPED=1'"));
    run(&mut command).exits(0).says("1 test watched");
}

#[test]
fn tests_share_a_process_unless_they_are_isolated() {
    let project = Project::new(
        "static SET: std::sync::OnceLock<()> = std::sync::OnceLock::new();
         #[test] fn a() { SET.set(()).unwrap() }
         #[test] fn b() { SET.get().unwrap(); }",
    );
    for (file, option, status) in [
        ("", "", 0),
        ("", "--isolate", 101),
        ("isolate = true", "", 101),
        ("isolate = true", "--per-binary", 0),
        ("[[tests]]\nmatch = 'b'\nisolate = true", "", 101),
        (
            "[[tests]]\nbinary = 'suite'\nper-binary = true",
            "--isolate",
            0,
        ),
    ] {
        project.configure(file);
        project
            .hostalloc(&format!("test --lib {option} -- --test-threads=1"))
            .exits(status);
    }
}

#[test]
fn a_service_outlives_the_test_that_started_it() {
    let project = Project::new(
        r#"include!("memory.rs");
        #[test] fn starts() { shell("until [ -e go ]; do sleep 0.05; done; echo listening; echo too >&2; echo alive >log"); }"#,
    );
    for mode in ["", "--isolate"] {
        let mut command = project.command(HOSTALLOC, &format!("test --lib {mode}"));
        let out = std::fs::File::create(project.path("out")).unwrap();
        assert!(
            command
                .stdout(out)
                .stderr(Stdio::null())
                .status()
                .unwrap()
                .success()
        );
        project.write("go", "");
        assert_eq!(project.await_log(), "alive\n");
        std::fs::remove_file(project.path("go")).unwrap();
        until(|| {
            !mode.is_empty()
                || std::fs::read_to_string(project.path("out"))
                    .unwrap()
                    .contains("listening")
        });
    }
}

#[test]
fn a_signal_to_the_runner_leaves_no_test_and_no_share() {
    let project = Project::new(include_str!("suites/crowd.rs"));
    project.configure("[[tests]]\nmatch = '*'\nneeds = '20MiB'");
    let mut lines = vec!["test --lib -- --ignored", "run -- sh linger"];
    project.write("linger", "sleep 60 & echo $$ $! >log; wait");
    if is_installed("cargo-nextest") {
        lines.push("nextest run --run-ignored only");
    }
    for words in lines {
        for (number, to_group) in [
            (libc::SIGINT, true),
            (libc::SIGTERM, false),
            (libc::SIGKILL, false),
        ] {
            let mut command = project.command(HOSTALLOC, words);
            command
                .process_group(0)
                .stdout(Stdio::null())
                .stderr(Stdio::null());
            // SAFETY: `signal` may be called after a fork. A shell's background job ignores SIGINT.
            unsafe { command.pre_exec(|| Ok(_ = libc::signal(libc::SIGINT, libc::SIG_DFL))) };
            let mut runner = command.spawn().unwrap();
            let pids = project.await_log();
            signal(
                if to_group {
                    -(runner.id() as i32)
                } else {
                    runner.id() as i32
                },
                number,
            );
            assert!(!runner.wait().unwrap().success(), "{words} {number}");
            until(|| !pids.split_whitespace().any(is_alive));
            until(|| !project.hostalloc("doctor").out.contains("holds 20"));
        }
    }
}

#[test]
fn a_kill_of_the_watcher_leaves_no_child_of_a_test() {
    let project = Project::new(
        r#"include!("memory.rs");
        #[test] fn kills_its_watcher() {
            let watcher = std::os::unix::process::parent_id();
            shell(&format!("sleep 600 & echo $$ $! >log; kill -KILL {watcher}; wait")).wait().unwrap();
        }"#,
    );
    let script = "sleep 600 & echo $$ $! >log; kill -KILL $PPID; wait";
    project.write("script", script);
    for words in ["test --lib", "run -- sh script"] {
        let mut command = project.command(HOSTALLOC, words);
        let status = command.stdout(Stdio::null()).stderr(Stdio::null()).status();
        assert!(!status.unwrap().success(), "{words}");
        let pids = project.await_log();
        until(|| !pids.split_whitespace().any(is_alive));
    }
}
