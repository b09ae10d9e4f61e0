//! The runner's files: the last peaks, and a folder for each run.
//!
//! Locks tell who is alive, since the kernel drops them however a process ends.

use std::collections::hash_map::DefaultHasher;
use std::fs::{self, File, TryLockError};
use std::hash::{Hash, Hasher};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};
use std::{env, process, thread};

use hostalloc::__private::budget;
use hostalloc_protocol::record::Record;

use super::peaks::Peaks;
use super::plan::Plan;
use crate::cargo::Workspace;

/// How long to wait for a process that should be done in an instant.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Store(pub PathBuf);

impl Store {
    /// In Cargo's target folder. Without Cargo, in the budget's folder, by the working folder.
    pub fn of(workspace: Option<&Workspace>) -> Self {
        let target = workspace.map(|workspace| workspace.target_directory.clone());
        let chosen = || std::path::absolute(env::var_os("CARGO_TARGET_DIR")?).ok();
        if let Some(target) = target.or_else(chosen) {
            return Self(target.join("hostalloc"));
        }
        let mut here = DefaultHasher::new();
        env::current_dir().ok().hash(&mut here);
        let folder = private_folder().unwrap_or_default();
        Self(folder.join(format!("from-{:016x}", here.finish())))
    }

    pub fn peaks(&self) -> Peaks {
        Peaks::read(&self.0.join("peaks"))
    }

    pub fn update_peaks(
        &self,
        update: impl FnOnce(&mut Peaks) -> io::Result<()>,
    ) -> io::Result<()> {
        let _lock = lock(&self.0)?;
        let before = self.peaks();
        let mut peaks = before.clone();
        update(&mut peaks)?;
        match peaks == before {
            true => Ok(()),
            false => peaks.write(&self.0.join("peaks")),
        }
    }

    pub fn last_records(&self) -> Option<PathBuf> {
        let mut records = self.runs().into_iter().map(|run| run.records());
        records.rfind(|path| path.is_file())
    }

    /// Makes a run's folder, which stays while the returned file is open. Of the runs that have
    /// ended, the last stays too.
    pub fn begin(&self, plan: &Plan) -> io::Result<(Run, File)> {
        if self.0.is_relative() {
            return Err(io::Error::other("the shared folder cannot be used"));
        }
        fs::create_dir_all(self.0.join("runs"))?;
        let _lock = lock(&self.0)?;
        let last = self.last_records();
        for old in self.runs() {
            if Some(old.records()) != last && !old.has_front() {
                let _ = fs::remove_dir_all(old.0);
            }
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let name = format!("{:017}-{}", now.as_micros(), process::id());
        let run = Run(self.0.join("runs").join(name));
        fs::create_dir(&run.0)?;
        fs::write(run.plan_file(), serde_json::to_vec(plan)?)?;
        let alive = File::options().write(true).open(run.plan_file())?;
        alive.lock()?;
        Ok((run, alive))
    }

    /// The oldest first.
    fn runs(&self) -> Vec<Run> {
        let entries = fs::read_dir(self.0.join("runs"))
            .into_iter()
            .flatten()
            .flatten();
        let mut runs: Vec<_> = entries.map(|entry| Run(entry.path())).collect();
        runs.sort_by(|one, other| one.0.cmp(&other.0));
        runs
    }
}

/// The budget's folder, if it passes the budget's own checks of who owns it.
pub fn private_folder() -> Option<PathBuf> {
    budget::holders().ok().map(|_| budget::folder())
}

/// The folder of one run.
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

    pub fn for_each_record(&self, mut visit: impl FnMut(Record<'_>)) -> io::Result<()> {
        for line in BufReader::new(File::open(self.records())?).split(b'\n') {
            serde_json::from_slice(&line?)
                .into_iter()
                .for_each(&mut visit);
        }
        Ok(())
    }

    fn plan_file(&self) -> PathBuf {
        self.0.join("plan.json")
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
        file.lock_shared()?;
        Ok(file)
    }

    pub fn wait_for_watchers(&self) {
        let _ = lock(&self.0);
    }

    /// Leaves word for the other processes of the run. Losing it costs only advice.
    pub fn note(&self, fact: &str) {
        let _ = File::create(self.0.join(fact));
    }

    pub fn is_noted(&self, fact: &str) -> bool {
        self.0.join(fact).exists()
    }
}

/// Noted when a test matches the `[[tests]]` entry on this line.
pub fn matched(line: usize) -> String {
    format!("matched-{line}")
}

/// Noted instead if an earlier entry matches that test too.
pub fn shadowed(line: usize) -> String {
    format!("shadowed-{line}")
}

/// Noted when a test that had a process to itself failed in the ordinary way.
pub const FAILED_APART: &str = "failed-apart";

pub fn is_locked(file: &File) -> bool {
    matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
}

pub fn open(path: &Path) -> io::Result<File> {
    (File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false))
    .open(path)
}

/// Goes on without the lock if its holder seems stuck.
fn lock(folder: &Path) -> io::Result<File> {
    let (file, since) = (open(&folder.join("lock"))?, Instant::now());
    while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) && since.elapsed() < PATIENCE {
        thread::sleep(Duration::from_millis(1));
    }
    Ok(file)
}
