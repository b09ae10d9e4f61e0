//! The folder of one run: the front's plan, and its watchers' records and notes.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use hostalloc_protocol::record::Record;
use hostalloc_protocol::{Cause, TestId};
use serde::{Deserialize, Serialize};
use tempfile::TempPath;

use super::{is_locked, open};
use crate::plan::Plan;

/// How long to wait for watchers that should be done in an instant.
const PATIENCE: Duration = Duration::from_secs(5);
const RUNNING: &str = "running-";

/// What a watcher tells the front, besides its records.
#[derive(PartialEq, Serialize, Deserialize)]
pub enum Note {
    /// A test matches the `[[tests]]` entry on this line, and perhaps an earlier one too.
    Matched { line: usize, is_first: bool },
    /// A binary's tests went on with this many threads.
    Crowded { binary: TestId, threads: usize },
    /// A binary's tests went on in a fresh process.
    PiledUp { binary: TestId },
    /// A test failed by itself in a process that did not have all of its binary's tests.
    FailedApart { binary: TestId },
    /// ctest has started this test of its own.
    Launched { test: String },
    /// A process was still running when its batch ended. `started` tells it from a later namesake.
    Outlived {
        pid: u32,
        started: Duration,
        by: Tests,
    },
    /// A batch left files in memory behind, or else the runner removed them when it stopped it.
    Remains {
        count: usize,
        bytes: usize,
        largest: String,
        are_removed: bool,
        of: Tests,
    },
    /// The kernel killed a process for lack of memory.
    Killed { cause: Cause, during: Tests },
}

/// The tests of one binary that may have done something. None are named if any may have.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Tests {
    pub binary: TestId,
    pub names: Vec<String>,
}

pub struct Run(pub PathBuf);

impl Run {
    pub fn name(&self) -> String {
        self.0
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into()
    }

    pub fn records(&self) -> PathBuf {
        self.0.join("records.jsonl")
    }

    /// With no tests there is no file.
    pub fn for_each_record(&self, mut visit: impl FnMut(Record<'_>)) {
        let file = File::open(self.records()).into_iter();
        for line in file
            .flat_map(|file| BufReader::new(file).split(b'\n'))
            .map_while(Result::ok)
        {
            serde_json::from_slice(&line)
                .into_iter()
                .for_each(&mut visit);
        }
    }

    /// What a baseline says of the tests, in the form of what was learned.
    pub fn baseline_peaks(&self) -> PathBuf {
        self.0.join("peaks")
    }

    /// The front keeps the returned file locked while it lives.
    pub(super) fn post(&self, plan: &Plan) -> io::Result<File> {
        let mut file = File::create(self.plan_file())?;
        file.write_all(&serde_json::to_vec(plan)?)?;
        file.lock().map(|()| file)
    }

    pub fn plan(&self) -> io::Result<Plan> {
        Ok(serde_json::from_slice(&fs::read(self.plan_file())?)?)
    }

    pub fn has_front(&self) -> bool {
        File::open(self.plan_file()).is_ok_and(|file| is_locked(&file))
    }

    /// A watcher keeps the returned file open while it lives.
    pub fn enter(&self) -> io::Result<File> {
        let file = open(&self.0.join("lock"))?;
        file.lock_shared().map(|()| file)
    }

    pub fn wait_for_watchers(&self) {
        let (file, since) = (open(&self.0.join("lock")), Instant::now());
        while file.as_ref().is_ok_and(|file| file.try_lock().is_err()) && since.elapsed() < PATIENCE
        {
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// A watcher keeps the returned file while the batch with this token runs.
    pub fn mark_running(&self, token: u64) -> io::Result<TempPath> {
        let path = self.0.join(format!("{RUNNING}{token}"));
        File::create(&path)?;
        TempPath::try_from_path(path)
    }

    /// The tokens of the batches that are running, or whose watcher was killed.
    pub fn running(&self) -> Vec<u64> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let token = |name: &str| name.strip_prefix(RUNNING)?.parse().ok();
        (entries.filter_map(|entry| token(entry.file_name().to_str()?))).collect()
    }

    /// Losing a note costs only a line of the summary.
    pub fn note(&self, note: &Note) {
        let line = serde_json::to_string(note).expect("a note is plain data") + "\n";
        let file = File::options()
            .append(true)
            .create(true)
            .open(self.0.join("notes"));
        let _ = file.and_then(|mut file| file.write_all(line.as_bytes()));
    }

    pub fn notes(&self) -> Vec<Note> {
        let text = fs::read_to_string(self.0.join("notes")).unwrap_or_default();
        text.lines().flat_map(serde_json::from_str).collect()
    }

    fn plan_file(&self) -> PathBuf {
        self.0.join("plan.json")
    }
}
