//! The runner's files: what it has learned, and a folder for each run.
//!
//! Runs stand in *groups*, and a report covers the last group. Most runs are a group of their own.
//! Locks tell who is alive, since the kernel drops them however a process ends.

pub mod learned;
pub mod run;

use std::collections::hash_map::DefaultHasher;
use std::fs::{self, File, TryLockError};
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, io, process};

use hostalloc::__private::budget;

use crate::plan::Plan;
use run::Run;

pub struct Store(pub PathBuf);

/// Keeps a run's folder from being cleared away, and tells its watchers that the front is alive.
pub struct Lease {
    _group: File,
    pub front: File,
}

impl Store {
    /// In Cargo's `target` folder. Without one, in the budget's folder, by the CMake build folder,
    /// the Go module or else the working folder.
    pub fn of(target: Option<&Path>) -> Self {
        let chosen = || std::path::absolute(env::var_os("CARGO_TARGET_DIR")?).ok();
        if let Some(target) = target.map(Into::into).or_else(chosen) {
            return Self(target.join("hostalloc"));
        }
        let here = env::current_dir().unwrap_or_default();
        let above = |file| here.ancestors().find(|folder| folder.join(file).is_file());
        let build = above("CMakeCache.txt").or_else(|| above("go.mod"));
        let folder = private_folder().unwrap_or_default();
        Self(folder.join(format!("from-{:016x}", digest(build.unwrap_or(&here)))))
    }

    /// The folder of the last group that has records.
    pub fn last_records(&self) -> Option<PathBuf> {
        latest(self.groups())
    }

    /// Makes a run's folder in `group`, or in one of its own. Of the groups that have ended, the
    /// last stays too.
    pub fn begin(&self, plan: &Plan, group: Option<&str>) -> io::Result<(Run, Lease)> {
        if self.0.is_relative() {
            return Err(io::Error::other("the shared folder cannot be used"));
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let name = format!("{:017}-{}", now.as_micros(), process::id());
        let group = self.0.join("runs").join(group.unwrap_or(&name));
        let (run, lock) = loop {
            fs::create_dir_all(&group)?;
            // Another run may clear the folder away until it is locked.
            match enter(&group, &name) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                entered => break entered?,
            }
        };
        self.clear_old_groups();
        let lease = Lease {
            _group: lock,
            front: run.post(plan)?,
        };
        Ok((run, lease))
    }

    fn clear_old_groups(&self) {
        let is_ended = |group: &Path| {
            open(&group.join("lock"))
                .ok()
                .filter(|it| it.try_lock().is_ok())
        };
        // Locked first, so that none finishes between the choice of the last and its removal.
        let ended: Vec<_> = self
            .groups()
            .filter_map(|it| Some((is_ended(&it)?, it)))
            .collect();
        if ended.len() < 2 {
            return;
        }
        let last = latest(ended.iter().map(|(_, group)| group.clone()));
        for (_lock, group) in ended
            .iter()
            .filter(|(_, group)| Some(group) != last.as_ref())
        {
            // Out of the way at once, so that no run joins a folder that is half gone.
            let aside = group.with_extension(format!("old-{}", process::id()));
            let _ = fs::rename(group, &aside).and_then(|()| fs::remove_dir_all(aside));
        }
    }

    fn groups(&self) -> impl Iterator<Item = PathBuf> + use<> {
        let entries = fs::read_dir(self.0.join("runs")).into_iter().flatten();
        entries.flatten().map(|entry| entry.path())
    }
}

/// The group whose records were written last, if any has some.
fn latest(groups: impl Iterator<Item = PathBuf>) -> Option<PathBuf> {
    let written = |path: PathBuf| {
        let records = if path.is_dir() {
            Run(path).records()
        } else {
            path
        };
        (records.extension()? == "jsonl").then(|| records.metadata().ok()?.modified().ok())?
    };
    let dated = groups.filter_map(|group| {
        let entries = fs::read_dir(&group).ok()?.flatten();
        Some((
            entries.filter_map(|entry| written(entry.path())).max()?,
            group,
        ))
    });
    dated.max().map(|(_, group)| group)
}

fn enter(group: &Path, name: &str) -> io::Result<(Run, File)> {
    let lock = open(&group.join("lock"))?;
    lock.lock_shared()?;
    // If this one can be locked, it is a new file, and ours has been cleared away.
    if File::open(group.join("lock"))?.try_lock().is_ok() {
        return Err(io::ErrorKind::NotFound.into());
    }
    let run = Run(group.join(name));
    fs::create_dir(&run.0)?;
    Ok((run, lock))
}

/// Leaves the records of `run` to its group, in place of those of an earlier run of the same `name`.
pub fn keep_records(run: Run, name: &str) -> io::Result<()> {
    let kept = run.0.with_file_name(format!("{:016x}.jsonl", digest(name)));
    if run.records().exists() {
        fs::rename(run.records(), kept)?;
    }
    fs::remove_dir_all(run.0)
}

pub fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// The budget's folder, if it passes the budget's own checks of who owns it.
pub fn private_folder() -> Option<PathBuf> {
    budget::holders().ok().map(|_| budget::folder())
}

/// Whether a process holds the file's lock for itself alone.
pub fn is_locked(file: &File) -> bool {
    matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
}

pub fn open(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)
}
