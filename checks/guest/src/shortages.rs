//! Shortages that no process's resident size shows, a build that does not fit, and a kill that the
//! runner is kept from preventing. The runner is given no option.

use std::fs::File;
use std::time::SystemTime;

use crate::cases::{PLAIN, Stage};
use crate::cgroup::{JOB, Version};
use crate::judge::{Report, Verdict};
use crate::process::{self, Fate};

const PACKAGE: &str = "/rust/shortages";

/// Whether the kernel would kill the whole cgroup, as under Kubernetes. Only version 2 can.
#[derive(Clone, Copy, PartialEq)]
enum Group {
    Spared,
    Killed,
}

pub fn judge(version: Version, report: &mut Report) {
    for (group, suffix) in [(Group::Spared, ""), (Group::Killed, ", group")] {
        if group == Group::Killed && version == Version::V1 {
            continue;
        }
        for test in ["tmpfs", "memfd", "sockets"] {
            report.case(&format!("short, {test}{suffix}"), || {
                hog(version, group, test)
            });
        }
        report.case(&format!("short, links{suffix}"), || links(version, group));
    }
    report.case("short, the kernel kills", || kill(version));
}

fn hog(version: Version, group: Group, test: &str) -> Verdict {
    if group == Group::Spared {
        let alone = format!("$(ls target/debug/deps/hogs-* | grep -vF .d) {test}");
        run(version, group, &alone, Fate::Killed, &[])?;
    }
    let words = [
        &*format!("hostalloc: FAILED {test}: held"),
        "2 passed; 1 failed",
    ];
    let script = format!("hostalloc test --test hogs -- {test} fine");
    run(version, group, &script, Fate::Failed, &words)?;
    Ok("unwatched: Killed; runner: that test alone fails".into())
}

fn links(version: Version, group: Group) -> Verdict {
    let build = |tool, wanted, words: &[&str]| {
        for test in ["first", "second"] {
            let source = File::open(format!("{PACKAGE}/tests/{test}.rs")).unwrap();
            source.set_modified(SystemTime::now()).unwrap();
        }
        let script =
            format!("RUSTC_WRAPPER=$PWD/slow-rustc {tool} test --test first --test second");
        run(version, group, &script, wanted, words)
    };
    if group == Group::Spared {
        build("cargo", Fate::Killed, &[])?;
    }
    build(
        "hostalloc",
        Fate::Admitted,
        &["with 1 at a time", "2 tests watched"],
    )?;
    Ok("cargo test: Killed; runner: one link at a time, and all pass".into())
}

/// The watcher is stopped until the kernel has killed the test.
fn kill(version: Version) -> Verdict {
    let stall = "sleep 1; kill -STOP $PPID; \
        (while ! grep -q \") Z\" /proc/$victim/stat && [ -e /proc/$victim ]; do sleep 0.2; done; \
        kill -CONT $PPID)";
    let words = [
        "memory ran out in cgroup /ci/job (memory.",
        "the kernel killed",
        "\"killed\":true",
    ];
    let script = format!(
        "HOSTALLOC_REPORT=/tmp/killed hostalloc run -- \
         sh -c 'victim=$$; {stall} & exec ways anonymous 200 0 /'; cat /tmp/killed/*; rm -r /tmp/killed"
    );
    run(version, Group::Spared, &script, Fate::Killed, &words)?;
    Ok("runner: names the process and the bound".into())
}

fn run(
    version: Version,
    group: Group,
    script: &str,
    wanted: Fate,
    words: &[&str],
) -> Result<(), String> {
    let stage = Stage::new(PLAIN, version);
    if group == Group::Killed {
        stage.tree.write(JOB, "memory.oom.group", "1");
    }
    // The peaks of an earlier run would spare it the shortage.
    std::fs::remove_dir_all(format!("{PACKAGE}/target/hostalloc")).ok();
    // A busy host stalls one of the guest's processors for seconds, and lets the other run.
    let mut command = stage.tree.command(JOB, "taskset");
    command.args(["1", "sh", "-c", script]).current_dir(PACKAGE);
    command.envs([("RUST_TEST_THREADS", "2"), ("CARGO_BUILD_JOBS", "2")]);
    let ending = process::run(command, &stage.tree);
    let (fate, printed) = (ending.fate, ending.stdout + &ending.stderr);
    if fate == wanted && words.iter().all(|words| printed.contains(words)) {
        return Ok(());
    }
    Err(format!(
        "{script} was {fate:?}; wanted {wanted:?} and {words:?}\n{printed}"
    ))
}
