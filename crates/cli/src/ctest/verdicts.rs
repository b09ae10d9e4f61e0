//! Gives the records ctest's verdicts.
//!
//! A watcher sees an exit status. What that means is up to properties such as `WILL_FAIL`,
//! `SKIP_RETURN_CODE` and `PASS_REGULAR_EXPRESSION`, so the outcome is read from ctest's logs.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use hostalloc_protocol::record::{Event, Outcome, Record};

use crate::store::run::{Note, Run};

/// ctest writes each only if it has a test to name. Under `-T Test`, a time follows these names.
const FAILED: &str = "LastTestsFailed";
const NOT_RUN: &str = "LastTestsDisabled";

/// The logs that earlier runs have left.
pub struct Logs {
    folder: PathBuf,
    written: HashMap<PathBuf, SystemTime>,
}

pub struct Verdicts {
    failed: HashSet<String>,
    not_run: HashSet<String>,
}

impl Logs {
    pub fn before(build: &Path) -> Self {
        let folder = build.join("Testing/Temporary");
        Self {
            written: written_in(&folder).collect(),
            folder,
        }
    }

    /// `None` if ctest has not come to its end, or has kept no log.
    pub fn after(&self) -> Option<Verdicts> {
        let is_new = |(path, time): &(PathBuf, _)| self.written.get(path) != Some(time);
        let new = Vec::from_iter(written_in(&self.folder).filter(is_new).map(|it| it.0));
        let logs = |start: &'static str| {
            let is_meant = move |name: &str| name.starts_with(start) && name.ends_with(".log");
            (new.iter()).filter(move |path| {
                path.file_name()
                    .and_then(|it| it.to_str())
                    .is_some_and(is_meant)
            })
        };
        let tests = |start| {
            let text = Vec::from_iter(logs(start).flat_map(fs::read).flatten());
            let text = String::from_utf8_lossy(&text);
            text.lines()
                .filter_map(|line| Some(line.split_once(':')?.1.into()))
                .collect()
        };
        logs("LastTest").next().map(|_| Verdicts {
            failed: tests(FAILED),
            not_run: tests(NOT_RUN),
        })
    }
}

fn written_in(folder: &Path) -> impl Iterator<Item = (PathBuf, SystemTime)> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|it| Some((it.path(), it.metadata().ok()?.modified().ok()?)))
}

impl Verdicts {
    /// Changes the records of `run`, and their copies in `folder`.
    pub fn amend(&self, run: &Run, folder: Option<&Path>) -> io::Result<()> {
        let mut launches = HashMap::<String, usize>::new();
        for note in run.notes() {
            if let Note::Launched { test } = note {
                *launches.entry(test).or_default() += 1;
            }
        }
        // The logs cannot tell repetitions or namesakes apart.
        let correction = |record: &Record<'_>| {
            let is_ctests = record.event == Event::End && launches.get(&*record.test) == Some(&1);
            self.correction(record)
                .filter(|_| is_ctests && !record.stopped)
        };
        let (copies, start) = (folder.into_iter().flat_map(fs::read_dir), run.name() + "-");
        let copies = copies.flatten().flatten();
        let copies = copies.filter(|it| it.file_name().to_string_lossy().starts_with(&start));
        let files = copies.map(|it| it.path()).chain([run.records()]);
        files
            .filter(|it| it.exists())
            .try_for_each(|path| rewrite(&path, correction))
    }

    fn correction(&self, record: &Record<'_>) -> Option<Correction> {
        let (test, outcome) = (&*record.test, record.outcome?);
        let correct = match (self.failed.contains(test), self.not_run.contains(test)) {
            (true, _) => (Outcome::Failed, Some("ctest reported a failure")),
            (_, true) => (Outcome::Skipped, Some("ctest reported a skip")),
            _ if outcome == Outcome::Skipped => return None,
            _ => (Outcome::Passed, None),
        };
        (correct.0 != outcome).then_some(correct)
    }
}

/// An outcome and its reason.
type Correction = (Outcome, Option<&'static str>);

fn rewrite(path: &Path, correction: impl Fn(&Record<'_>) -> Option<Correction>) -> io::Result<()> {
    let (before, mut after) = (fs::read(path)?, Vec::new());
    for line in before.split_inclusive(|&byte| byte == b'\n') {
        let record = serde_json::from_slice::<Record>(line).ok();
        match record.and_then(|record| Some((correction(&record)?, record))) {
            Some(((outcome, reason), mut record)) => {
                (record.outcome, record.reason) = (Some(outcome), reason.map(Into::into));
                serde_json::to_writer(&mut after, &record)?;
                after.push(b'\n');
            }
            None => after.extend(line),
        }
    }
    match after == before {
        true => Ok(()),
        false => fs::write(path, after),
    }
}
