//! What the user's other watchers see, so that of all tests only the right one is stopped.
//!
//! A watcher whose tests hold anything much keeps a locked file of figures in the budget's folder.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use hostalloc::__private::budget;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::policy::blame::Suspect;
use crate::store;

const PREFIX: &str = "watcher-";
/// Each notice is padded to this, so that one write replaces it.
const NOTICE_BYTES: usize = 512;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    /// Watchers with the same budget share it.
    pub budget: usize,
    /// The size of its machine or container. Watchers with the same draw on the same memory.
    pub pool: usize,
    pub held: usize,
    /// Held by tests that have been killed.
    pub releasing: usize,
    pub suspect: Option<Suspect>,
}

#[derive(Default)]
pub struct Peers {
    folder: std::cell::OnceCell<Option<PathBuf>>,
    own: Option<(NamedTempFile, Notice)>,
}

impl Peers {
    /// The tests of a watcher inside a watched test are already part of that test.
    fn folder(&self) -> Option<&PathBuf> {
        let find = || {
            let is_outermost = budget::enclosing_tokens().is_empty();
            let folder = is_outermost.then(store::private_folder)??.join("watchers");
            fs::create_dir_all(&folder).ok().map(|()| folder)
        };
        self.folder.get_or_init(find).as_ref()
    }

    pub fn has_posted(&self) -> bool {
        self.own.is_some()
    }

    /// If it fails, each watcher judges by its own tests.
    pub fn post(&mut self, notice: Notice) {
        if self.own.is_none() {
            self.own = self.create().map(|file| (file, Notice::default()));
        }
        if let Some((file, posted)) = &mut self.own
            && *posted != notice
            && let Ok(text) = serde_json::to_string(&notice)
        {
            let _ = (file.as_file()).write_all_at(format!("{text:NOTICE_BYTES$}").as_bytes(), 0);
            *posted = notice;
        }
    }

    fn create(&self) -> Option<NamedTempFile> {
        let file = NamedTempFile::with_prefix_in(PREFIX, self.folder()?).ok()?;
        file.as_file().lock().ok().map(|()| file)
    }

    pub fn read(&self) -> Vec<Notice> {
        let entries = self
            .folder()
            .map(fs::read_dir)
            .into_iter()
            .flatten()
            .flatten()
            .flatten();
        let is_own = |path: &PathBuf| self.own.as_ref().is_some_and(|(own, _)| own.path() == path);
        let read = |path: PathBuf| {
            let (mut file, mut text) = (File::open(&path).ok()?, [0; NOTICE_BYTES]);
            // It is written only once it is locked, so one with text and no lock was left behind.
            file.read_exact(&mut text).ok()?;
            if !store::is_locked(&file) {
                let _ = fs::remove_file(path);
                return None;
            }
            serde_json::from_slice(&text).ok()
        };
        let paths = entries.map(|entry| entry.path());
        paths
            .filter(|path| !is_own(path))
            .filter_map(read)
            .collect()
    }

    /// Held while one watcher decides on a stop and posts it. An error means that another does.
    pub fn lock_decision(&self) -> io::Result<Option<File>> {
        let Some(Ok(file)) = self
            .folder()
            .map(|folder| store::open(&folder.join("floor")))
        else {
            return Ok(None);
        };
        file.try_lock()?;
        Ok(Some(file))
    }
}
