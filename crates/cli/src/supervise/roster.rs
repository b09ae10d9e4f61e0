//! Tells the front which tests exist although they may not have run, so that `--save-baseline`
//! keeps their entries.

use std::fs::File;
use std::io::BufWriter;

use anyhow::{Context, Result};
use hostalloc_protocol::TestId;

use crate::plan::{ROSTER_PREFIX, Roster, Runner};
use crate::watcher::Watcher;

/// `tests` are those that the harness has listed. The first of a binary's watchers speaks for it.
pub fn write(watcher: &Watcher, binary: TestId, tests: &[String]) -> Result<()> {
    let program = watcher
        .program()
        .file_name()
        .unwrap_or_default()
        .to_string_lossy();
    let Ok(file) = File::create_new(watcher.run.0.join(format!("{ROSTER_PREFIX}{program}"))) else {
        return Ok(());
    };
    let mut roster = Roster {
        binary,
        kind: watcher.plan.runners.kind(watcher.program()),
        tests: tests.to_vec(),
    };
    // nextest tells a watcher of its one test only.
    if watcher.plan.runner == Runner::Nextest {
        let text = super::ask(watcher.command().args(["--list", "--format", "terse"]))
            .context("its tests cannot be listed")?;
        let names = text.lines().filter_map(|line| line.rsplit_once(": "));
        roster.tests = names.map(|(name, _)| name.into()).collect();
    }
    Ok(serde_json::to_writer(BufWriter::new(file), &roster)?)
}
