//! Unedited suites under the real Cargo. Each is killed under `cargo test`, and must end with no
//! kill under `cargo hostalloc test`, which is given no option of its own.

use std::fs;

use crate::cases::{PLAIN, Stage};
use crate::cgroup::{JOB, Version};
use crate::judge::{Report, Verdict};
use crate::process::{self, Fate};

const SUITE: &str = "/rust/suite";
const PLAIN_CARGO: &[&str] = &["test"];
const RUNNER: &[&str] = &["hostalloc", "test"];
const RERUN: &str = "again";

pub fn judge(version: Version, report: &mut Report) {
    report.case("runner, a runaway", || runaway(version));
    report.case("runner, one at a time", || crowded(version));
    report.case("runner, leaks that pile up", || leaky(version));
}

fn runaway(version: Version) -> Verdict {
    cargo(version, PLAIN_CARGO, "runaway", Fate::Killed, &[])?;
    let lines = ["hostalloc: FAILED grows", "2 passed; 1 failed"];
    cargo(version, RUNNER, "runaway", Fate::Failed, &lines)?;
    Ok("cargo test: Killed; runner: that test alone fails".into())
}

fn crowded(version: Version) -> Verdict {
    const ALL_PASS: &str = "3 passed; 0 failed";
    cargo(version, PLAIN_CARGO, "crowded", Fate::Killed, &[])?;
    fs::remove_dir_all(format!("{SUITE}/target/hostalloc")).ok();
    cargo(
        version,
        RUNNER,
        "crowded",
        Fate::Admitted,
        &[ALL_PASS, RERUN],
    )?;
    let informed = cargo(version, RUNNER, "crowded", Fate::Admitted, &[ALL_PASS])?;
    if informed.contains(RERUN) {
        return Err(format!(
            "tests collided despite their last peaks\n{informed}"
        ));
    }
    Ok("cargo test: Killed; runner: all pass, the second time with no rerun".into())
}

fn leaky(version: Version) -> Verdict {
    cargo(version, PLAIN_CARGO, "leaky", Fate::Killed, &[])?;
    let lines = ["40 passed; 0 failed", "40 tests watched"];
    cargo(version, RUNNER, "leaky", Fate::Admitted, &lines)?;
    Ok("cargo test: Killed; runner: all pass".into())
}

/// Gives all that was printed, if the run ends as `wanted` and prints each of `words`.
fn cargo(
    version: Version,
    subcommand: &[&str],
    test: &str,
    wanted: Fate,
    words: &[&str],
) -> Result<String, String> {
    let stage = Stage::new(PLAIN, version);
    let mut command = stage.tree.command(JOB, "cargo");
    command.args(subcommand).args(["--test", test]);
    command.current_dir(SUITE);
    let ending = process::run(command, &stage.tree);
    let (fate, printed) = (ending.fate, ending.stdout + &ending.stderr);
    if fate == wanted && words.iter().all(|words| printed.contains(words)) {
        return Ok(printed);
    }
    Err(format!(
        "cargo {subcommand:?} was {fate:?}; wanted {wanted:?} and {words:?}\n{printed}"
    ))
}
