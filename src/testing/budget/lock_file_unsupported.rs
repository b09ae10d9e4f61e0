//! No lock file, for systems without 64-bit POSIX record locks: each process has its own queue.

use std::io;
use std::ops::Range;
use std::path::PathBuf;

use super::claim::{Claim, Place};
use super::labels::Label;

pub(super) enum LockFile {}

pub(super) fn default_folder() -> PathBuf {
    PathBuf::new()
}

impl LockFile {
    pub fn open() -> io::Result<Option<Self>> {
        match crate::settings::get().shared_dir.path() {
            Some(_) => Err(io::ErrorKind::Unsupported.into()),
            None => Ok(None),
        }
    }

    pub fn is_still_open(&self) -> bool {
        match *self {}
    }

    pub fn try_lock_entrance(&self) -> io::Result<bool> {
        match *self {}
    }

    pub fn unlock_entrance(&self) -> io::Result<()> {
        match *self {}
    }

    pub fn put(&self, _: Claim) -> io::Result<()> {
        match *self {}
    }

    pub fn remove(&self, _: Claim) -> io::Result<()> {
        match *self {}
    }

    pub fn all_claims(&self, _: Range<Place>, _: impl FnMut(Claim) -> bool) -> io::Result<bool> {
        match *self {}
    }

    pub fn read_labels(&self) -> io::Result<Vec<Label>> {
        match *self {}
    }

    pub fn write_labels(&self, _: &[Label]) -> io::Result<()> {
        match *self {}
    }
}
