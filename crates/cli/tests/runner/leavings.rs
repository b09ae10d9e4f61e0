//! What outlives a test, and ends that the runner did not bring about.

use std::os::unix::process::CommandExt;

use tempfile::TempDir;

use crate::held::build_ways;
use crate::support::*;

/// The server has no environment, and its parent has gone. It grows while the second test runs.
const SERVER: &str = r#"include!("memory.rs");
    fn exists(name: &str) -> bool { std::fs::exists(name).unwrap() }
    fn wait_for(name: &str) { (0..3000).take_while(|_| !exists(name)).for_each(|_| pause(10)) }

    #[test] fn a_starts_a_server() {
        pause(100);
        let server = "until [ -e began ]; do sleep 0.02; done; echo $$ >pid; touch grows; exec ./ways anonymous 80 20000 .";
        let mut shell = std::process::Command::new("/bin/sh");
        shell.args(["-c", "sh -c \"$0\" >/dev/null 2>&1 &", server]).env_clear().status().unwrap();
        pause(100);
        std::fs::write("ended", "").unwrap();
    }

    #[test] fn b_only_sleeps() {
        wait_for("ended");
        pause(300);
        std::fs::write("began", "").unwrap();
        wait_for("grows");
        pause(1000);
    }"#;

fn with_server(words: &str) -> Option<Ran> {
    let project = Project::new(SERVER);
    let ran = build_ways(&project).then(|| project.hostalloc(words))?;
    let pid = std::fs::read_to_string(project.path("pid")).unwrap();
    if is_alive(pid.trim()) {
        signal(pid.trim().parse().unwrap(), libc::SIGKILL);
    }
    Some(ran)
}

#[test]
fn a_server_is_not_charged_to_another_test() {
    for words in [
        "--isolate -- --test-threads=2",
        "--isolate -- --test-threads=1",
        "-- --test-threads=1",
    ] {
        let Some(ran) = with_server(&format!("test --lib --limit 40M {words}")) else {
            return;
        };
        ran.exits(0).says("2 passed");
    }
}

#[test]
fn the_summary_names_a_server_and_who_started_it() {
    for words in ["--isolate", ""] {
        let Some(ran) = with_server(&format!("test --lib {words} -- --test-threads=1")) else {
            return;
        };
        (ran.exits(0).says("still running: ways (pid "))
            .says("), with 80.")
            .says("MiB, started by a_starts_a_server (suite)");
    }
}

#[test]
fn a_stopped_tests_temporary_file_is_removed_and_any_other_is_named() {
    let (project, folder) = (Project::empty(), TempDir::new_in("/dev/shm").unwrap());
    if !build_ways(&project) {
        return;
    }
    let (file, old) = (folder.path().join("file"), folder.path().join("old"));
    let ways = |words: &str| project.hostalloc(&format!("run {words} {}", folder.path().display()));
    (ways("--limit 20M -- ./ways file_open 40 30000").exits(1))
        .says("removed from memory: /dev/shm/");
    assert!(!file.exists());

    std::fs::write(&old, "its own").unwrap();
    std::thread::sleep(std::time::Duration::from_millis(50));
    (ways("--limit 20M -- ./ways old_file_extended 40 30000").exits(1))
        .says("left in memory: /dev/shm/");
    assert!(old.exists());

    // The log of a test whose memory lay elsewhere.
    let log = folder.path().join("log");
    let script = "exec 3>$0; head -c 1M /dev/zero >&3; sleep 0.3; exec ./ways anonymous 40 30000 .";
    let mut command = project.command(HOSTALLOC, "run --limit 20M -- sh -c");
    run(command.arg(script).arg(&log)).exits(1);
    assert!(log.exists());

    // In the working folder it may be a result.
    let mut command = project.command(HOSTALLOC, "run --limit 20M --");
    command
        .arg(project.path("ways"))
        .args(["file_open", "40", "30000", "."]);
    run(command.current_dir(&folder))
        .exits(1)
        .says("left in memory");
    assert!(file.exists());
}

/// Whether the field is set in the last record in the folder `kept`.
fn is_recorded(project: &Project, field: &str) -> bool {
    let file = project.path("kept").read_dir().unwrap().next().unwrap();
    let records = std::fs::read_to_string(file.unwrap().path()).unwrap();
    let last: serde_json::Value = serde_json::from_str(records.lines().last().unwrap()).unwrap();
    assert_eq!(last["outcome"], "failed");
    last[field] == true
}

#[test]
fn a_kill_from_outside_is_recorded_and_not_put_down_to_the_kernel() {
    let project = Project::empty();
    let mut command = project.command(HOSTALLOC, "run --name killed -- sh -c");
    run(command.arg("kill -KILL $$").env("HOSTALLOC_REPORT", "kept")).never_says("kernel");
    assert!(is_recorded(&project, "killed") && !is_recorded(&project, "stopped"));
}

#[test]
fn a_stop_that_the_kernel_refuses_is_not_recorded_as_one() {
    const CAP_KILL: usize = 5;
    if !rustix::process::geteuid().is_root() || !is_installed("setpriv") {
        return note_skip("this test needs root and setpriv");
    }
    let project = Project::empty();
    if !build_ways(&project) {
        return;
    }
    let words = "run --name other --limit 20M -- setpriv --reuid=65534 --inh-caps=+dac_override \
                 --ambient-caps=+dac_override ./ways anonymous 40 2000 /";
    let mut command = project.command(HOSTALLOC, words);
    // SAFETY: the closure makes one system call, which takes no pointers.
    unsafe { command.pre_exec(|| Ok(_ = libc::prctl(libc::PR_CAPBSET_DROP, CAP_KILL))) };
    (run(command.env("HOSTALLOC_REPORT", "kept")).exits(1))
        .says("over its limit of 20.0 MiB (--limit); it could not be stopped: Operation not permitted")
        .says("ready");
    assert!(!is_recorded(&project, "stopped"));
}
