//! What processes write to `HOSTALLOC_REPORT`.

use std::hint::black_box;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use hostalloc::__private::records::{self, End, Outcome};
use serde_json::{Value, json};

use crate::MIB;
use crate::actor::{Stage, is_cast};

const THREADS: usize = 4;
const TESTS_PER_THREAD: usize = 50;

impl Stage {
    fn report(&self) -> PathBuf {
        self.scratch.path().join("new/records")
    }

    fn recording(&self, role: &str) -> Command {
        let mut command = self.command(role);
        command
            .env("HOSTALLOC_REPORT", self.report())
            .env("CARGO_PKG_NAME", "pkg");
        command
    }

    fn records(&self) -> Vec<Value> {
        let files = fs::read_dir(self.report()).into_iter().flatten();
        let text: String = files
            .map(|file| fs::read_to_string(file.unwrap().path()).unwrap())
            .collect();
        text.lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// Each record as its event and its test.
    fn events_of(&self, command: &mut Command) -> Vec<String> {
        command.stderr(Stdio::null()).status().unwrap();
        let text = |field: &Value| field.as_str().unwrap().to_string();
        let event = |record: &Value| text(&record["event"]) + " " + &text(&record["test"]);
        self.records().iter().map(event).collect()
    }
}

#[test]
#[ignore = "a role for the other tests"]
fn touches_20_mib() {
    assert_eq!(black_box(vec![1_u8; 20 * MIB]).len(), 20 * MIB);
}

#[test]
#[ignore = "a role for the other tests"]
fn reports_itself() {
    records::start_process();
    records::start(records::in_this_binary("pkg", "records::reports_itself")).end(End {
        outcome: Outcome::Failed,
        reason: Some("said \"no\"\n".into()),
        peak_heap_bytes: 1,
        peak_pinned_bytes: 2,
        allocations: 3,
        leaked_bytes: 4,
        waited: Duration::from_millis(5),
        ..End::default()
    });
}

#[test]
#[ignore = "a role for the other tests"]
fn is_killed() {
    if is_cast() {
        let _open = records::start(records::in_this_binary("pkg", "victim"));
        // SAFETY: `raise` has no preconditions.
        unsafe { libc::raise(libc::SIGKILL) };
    }
}

#[test]
#[ignore = "a role for the other tests"]
fn forks_a_child_that_exits() {
    // SAFETY: the child only runs the exit handlers, and `waitpid` accepts a null status.
    unsafe {
        match libc::fork() {
            0 => libc::exit(0),
            child => assert_eq!(libc::waitpid(child, std::ptr::null_mut(), 0), child),
        }
    }
}

#[test]
#[ignore = "a role for the other tests"]
fn writes_from_many_threads() {
    thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| {
                for test in 0..TESTS_PER_THREAD {
                    let reason = Some("é".repeat(if test == 0 { MIB } else { 3000 }));
                    let open = records::start(records::in_this_binary("pkg", "busy"));
                    open.end(End {
                        reason,
                        ..End::default()
                    });
                }
            });
        }
    });
}

#[test]
fn a_test_and_its_process_each_write_a_start_and_an_end() {
    let stage = Stage::new();
    let name = "records::reports_itself";
    let events = stage.events_of(&mut stage.recording(name));
    assert_eq!(
        events,
        [
            "start ",
            &format!("start {name}"),
            &format!("end {name}"),
            "end "
        ]
    );
    let records = stage.records();
    assert_eq!(
        records[1],
        json!({"version": 1, "event": "start", "package": "pkg", "binary": "ci", "test": name})
    );
    let mut end = records[2].clone();
    for varying in ["profile", "started_ms", "duration_ms"] {
        end.as_object_mut().unwrap().remove(varying).unwrap();
    }
    assert_eq!(
        end,
        json!({
            "version": 1, "event": "end", "package": "pkg", "binary": "ci", "test": name,
            "outcome": "failed", "reason": "said \"no\"\n", "peak_heap_bytes": 1,
            "peak_pinned_bytes": 2, "allocations": 3, "leaked_bytes": 4, "waited_ms": 5,
            "runner": "plain",
        })
    );
}

#[test]
fn under_nextest_the_process_stands_for_its_test() {
    let stage = Stage::new();
    let name = "records::touches_20_mib";
    let events = stage.events_of(stage.recording(name).env("NEXTEST_TEST_NAME", name));
    assert_eq!(events, [format!("start {name}"), format!("end {name}")]);
    let end = &stage.records()[1];
    let mib = |field: &str| end[field].as_u64().unwrap() as usize / MIB;
    assert_eq!(
        (end["outcome"].as_str(), mib("peak_heap_bytes")),
        (Some("unknown"), 20)
    );
    assert!(
        mib("resident_bytes") >= 20 && end["allocations"].as_u64() > Some(0),
        "{end}"
    );
}

#[test]
fn under_nextest_a_test_that_reports_itself_is_listed_once() {
    let stage = Stage::new();
    let name = "records::reports_itself";
    let events = stage.events_of(stage.recording(name).env("NEXTEST_TEST_NAME", name));
    assert_eq!(events, [format!("start {name}"), format!("end {name}")]);
    let end = &stage.records()[1];
    assert!(
        end["outcome"] == "failed" && end["resident_bytes"].is_u64(),
        "{end}"
    );
}

#[test]
fn a_program_that_a_test_starts_does_not_pose_as_the_test() {
    let stage = Stage::new();
    let mut command = stage.recording("records::touches_20_mib");
    assert_eq!(
        stage.events_of(command.env("NEXTEST_TEST_NAME", "its_parent")),
        ["start ", "end "]
    );
}

#[test]
fn under_cargo_a_relative_folder_starts_at_the_shells() {
    for (is_cargo, expected) in [(true, "new/records"), (false, "package/new/records")] {
        let stage = Stage::new();
        let (shell, package) = (stage.scratch.path(), stage.scratch.path().join("package"));
        fs::create_dir(&package).unwrap();
        let mut command = stage.command("records::reports_itself");
        command
            .current_dir(&package)
            .env("PWD", shell)
            .envs(is_cargo.then_some(("CARGO_MANIFEST_DIR", &package)))
            .env("HOSTALLOC_REPORT", "new/records");
        assert!(command.status().unwrap().success());
        assert_eq!(fs::read_dir(shell.join(expected)).unwrap().count(), 1);
    }
}

#[test]
fn a_killed_test_leaves_its_start() {
    let stage = Stage::new();
    let events = stage.events_of(&mut stage.recording("records::is_killed"));
    assert_eq!(events, ["start ", "start victim"]);
}

#[test]
fn listing_isolated_children_and_forks_add_nothing() {
    let stage = Stage::new();
    let name = "records::forks_a_child_that_exits";
    stage.events_of(stage.recording(name).arg("--list"));
    stage.events_of(stage.recording(name).env("HOSTALLOC_CHILD", name));
    assert!(!stage.report().exists());
    assert_eq!(
        stage.events_of(&mut stage.recording(name)),
        ["start ", "end "]
    );
}

#[test]
fn parallel_writers_keep_every_record_whole() {
    const PROCESSES: usize = 4;
    let stage = Stage::new();
    let spawn = |()| {
        stage
            .recording("records::writes_from_many_threads")
            .spawn()
            .unwrap()
    };
    for mut child in [(); PROCESSES].map(spawn) {
        assert!(child.wait().unwrap().success());
    }
    let records = stage.records();
    assert_eq!(
        records.len(),
        PROCESSES * 2 * (THREADS * TESTS_PER_THREAD + 1)
    );
    let longest = records
        .iter()
        .filter_map(|record| record["reason"].as_str())
        .map(str::len)
        .max();
    assert!(longest < Some(MIB / 16), "{longest:?}");
}

#[test]
fn an_unwritable_folder_warns_once_and_fails_no_test() {
    let stage = Stage::new();
    fs::write(stage.report().parent().unwrap(), "a file").unwrap();
    let output = stage.recording("records::reports_itself").output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success());
    assert_eq!(stderr.lines().count(), 1, "{stderr}");
    assert!(
        stderr.contains("cannot write records") && stderr.contains("HOSTALLOC_REPORT"),
        "{stderr}"
    );
}
