//! How a test's child process is started, and what becomes of its output.

use crate::{assert_says, child, libtest, subjects};

#[test]
fn a_childs_output_is_captured_and_shown_as_any_tests_is() {
    let output = libtest(
        &[
            "--exact",
            "fails::panics_after_printing",
            "passes::allocates_nothing",
        ],
        &[],
    );
    assert_says(
        &output,
        "---- fails::panics_after_printing stdout ----\nfirst\nsecond\n",
    );
    assert_says(&output, "third, ");
    assert!(
        !output.contains("not even to print") && !output.contains("running 1 test"),
        "{output}"
    );

    let shown = child::command(subjects::binary())
        .args(["--exact", "--nocapture", "fails::panics_after_printing"])
        .output()
        .unwrap();
    assert_says(&String::from_utf8_lossy(&shown.stdout), "first\nthird, ");
    assert_says(&String::from_utf8_lossy(&shown.stderr), "second\n");
}

#[test]
fn captured_output_keeps_its_start_and_its_end() {
    let output = libtest(&["--ignored", "chatters"], &[]);
    assert!((8 << 20..9 << 20).contains(&output.len()));
    for part in ["the start", "24.0 MiB of output left out", "the end"] {
        assert!(output.contains(part), "no {part:?}");
    }
    assert!(libtest(&["--ignored", "--nocapture", "chatters"], &[]).len() > 32 << 20);
}

#[cfg(unix)] // Only there is a target runner used.
#[test]
fn a_child_goes_through_the_target_runner_if_that_can_start_it() {
    if hostalloc::__private::child::target_runner().is_some() {
        return crate::skip("there is a real target runner");
    }
    let triple = env!("TARGET_TRIPLE")
        .replace(['-', '.'], "_")
        .to_uppercase();
    let variable = format!("CARGO_TARGET_{triple}_RUNNER");
    let under = |runner, test| {
        libtest(
            &["--include-ignored", "--exact", test],
            &[(&variable, runner)],
        )
    };

    assert_says(&under("env WRAPPED=yes", "is_wrapped"), "1 passed");
    assert_says(&under("env WRAPPED=no", "is_wrapped"), "1 failed");
    for broken in ["/no/such/runner", "false"] {
        let output = under(broken, "passes::in_a_child");
        assert_says(&output, "1 passed");
        assert_says(&output, "without the target runner");
    }
}

#[test]
fn other_attributes_work_above_and_below() {
    // serial_test's lock file has a fixed name, and in /tmp it may be another user's.
    let folder = tempfile::tempdir().unwrap();
    let own_folder = [("TMPDIR", folder.path().to_str().unwrap())];
    let output = libtest(&["neighbours::"], &own_folder);
    assert_says(&output, "11 passed; 2 failed");
    let failures = output
        .lines()
        .filter(|line| line.starts_with("hostalloc: FAILED"));
    let is_fair = |line: &&str| line.contains("greedy: refused 64.0 MiB");
    assert_eq!(failures.filter(is_fair).count(), 2, "{output}");
}

#[cfg(target_os = "linux")] // Only /proc can start a deleted file.
#[test]
fn a_child_can_be_started_after_the_binary_is_replaced() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let link = folder.path().join("subjects");
    std::fs::hard_link(subjects::binary(), &link).unwrap();
    let mut command = child::command(link);
    command.args([
        "--include-ignored",
        "--test-threads=1",
        "--exact",
        "deletes_its_binary",
        "passes::in_a_child",
    ]);
    command.env("DELETE_THE_BINARY", "1");
    assert_says(&crate::output_of(command), "2 passed");
}

#[cfg(target_os = "linux")]
fn is_alive(pid: u32) -> bool {
    let stat = procfs::process::Process::new(pid as i32).and_then(|process| process.stat());
    stat.is_ok_and(|stat| stat.state != 'Z')
}

#[cfg(not(target_os = "linux"))]
fn is_alive(pid: u32) -> bool {
    let only = sysinfo::ProcessesToUpdate::Some(&[sysinfo::Pid::from_u32(pid)]);
    let nothing = sysinfo::ProcessRefreshKind::nothing();
    sysinfo::System::new().refresh_processes_specifics(only, true, nothing) > 0
}

#[test]
fn a_child_dies_with_its_parent() {
    use std::io::{BufRead, BufReader};
    use std::process::Stdio;

    assert_says(&libtest(&["--exact", "sleeps"], &[]), "1 ignored");

    let mut parent = child::command(subjects::binary())
        .args(["--ignored", "--nocapture", "sleeps"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(parent.stdout.take().unwrap()).lines();
    let child = lines
        .find_map(|line| line.unwrap().rsplit_once("child ")?.1.parse().ok())
        .unwrap();
    assert!(is_alive(child));

    parent.kill().unwrap();
    parent.wait().unwrap();
    let ended = (0..1000).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(10));
        !is_alive(child)
    });
    assert!(ended);
}
