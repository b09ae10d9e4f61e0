//! How much of the files in memory, and of the segments, is one tree's doing.
//!
//! The kernel does not say who filled a file. All of one that the tree made is the tree's. Any
//! other growth is the tree's only as far as its processes wrote that much in the same time.

mod closed;

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use super::outsiders::Written;
use super::procfs::{self, FileId};
use super::sightings::{Sighting, Sightings};
use super::{kernel, tmpfs};
use crate::system::Pid;

/// A smaller change is not worth a search.
pub const NOTABLE: usize = 256 << 10;
/// For so long after a closed file may have been the tree's, other processes' writes are followed.
const LONGEST_COMPARISON: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct File {
    pub path: PathBuf,
    /// The tree's part.
    pub bytes: usize,
    /// The process that last had it open for writing.
    pub writer: Option<Pid>,
    /// The tree had it open for writing from when it was new.
    is_made_here: bool,
    /// It is new, and so is its folder, where the tree has been seen to make files.
    is_in_own_folder: bool,
    /// How much of its size has been put down to the tree or to others.
    judged: usize,
    is_open: bool,
    has_size: bool,
    was_checked: bool,
}

impl File {
    /// Whether the tree is known to have made it.
    pub fn is_all_its_own(&self) -> bool {
        self.is_made_here || (self.is_in_own_folder && self.bytes == self.judged)
    }
}

/// Bytes that the tree's processes have written, and have touched for the first time.
#[derive(Clone, Copy, Default)]
struct Work {
    written: usize,
    faulted: usize,
}

pub struct Files {
    files: BTreeMap<FileId, File>,
    /// Where the tree has made files, and whether the folder is younger than the tree.
    folders: BTreeMap<PathBuf, bool>,
    started: SystemTime,
    updated: SystemTime,
    searched: SystemTime,
    pub on_machine: usize,
    work: Work,
    /// Written, and not yet matched with a file's growth.
    unmatched: usize,
    /// Of that, what was written during the last search.
    late: usize,
    /// What other processes had written before the last search, while that is worth knowing.
    outsiders: Option<Written>,
    compared: Option<Instant>,
}

impl Files {
    pub fn new(started: SystemTime) -> Self {
        Self {
            files: BTreeMap::new(),
            folders: BTreeMap::new(),
            started,
            updated: started,
            searched: started,
            on_machine: kernel::shared_on_machine(),
            work: Work::default(),
            unmatched: 0,
            late: 0,
            outsiders: None,
            compared: None,
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (FileId, &File)> {
        let all = self.files.iter().map(|(&id, file)| (id, file));
        all.filter(|(_, file)| file.bytes > 0)
    }

    /// How much of it has been judged already. All of another's file has.
    pub fn bytes_of(&self, id: FileId) -> Option<usize> {
        let file = self.files.get(&id)?;
        Some(if file.is_made_here {
            file.bytes
        } else {
            usize::MAX
        })
    }

    /// How much of a writable mapping's pages is the tree's and has not been counted here.
    pub fn uncounted(&self, id: FileId, mapped: usize) -> usize {
        match self.files.get(&id) {
            Some(file) if file.has_size || !file.is_made_here => 0,
            Some(file) => mapped.saturating_sub(file.bytes),
            None => mapped,
        }
    }

    /// `seen` is what `pids` have had open since `now`, when the machine had `on_machine` in shared
    /// memory. `was_member` also knows the processes that have ended.
    pub fn update(
        &mut self,
        mut seen: Sightings,
        (now, on_machine): (SystemTime, usize),
        pids: &[Pid],
        was_member: impl Fn(Pid) -> bool,
    ) {
        let machine_growth = kernel::shared_on_machine().saturating_sub(self.on_machine);
        seen.add_segments();
        self.compared
            .take_if(|at| at.elapsed() > LONGEST_COMPARISON);
        let before = self.compared.map(|_| Written::now(pids));
        let early = written_by(pids.iter().copied());
        let unmatched = self.unmatched + early.saturating_sub(self.work.written);
        let is_searched = self.add_closed(&mut seen, unmatched);
        // After the sizes, so that it covers every finished write that they show.
        let work = work_of(pids);
        let written = work.written.saturating_sub(self.work.written);
        let mut faulted = work.faulted.saturating_sub(self.work.faulted);
        let mut unmatched = self.unmatched + written;

        self.files.retain(|id, _| seen.0.contains_key(id));
        let mut unwitnessed = Vec::new();
        for (id, seen) in seen.0 {
            let creator = seen.creator.filter(|&pid| was_member(pid));
            if !self.files.contains_key(&id)
                && let Some(file) = self.meet(&seen, creator, machine_growth)
            {
                self.files.insert(id, file);
            }
            let is_in_own_folder = (seen.path.ancestors().skip(1))
                .any(|folder| self.folders.get(folder) == Some(&true));
            let Some(file) = self.files.get_mut(&id) else {
                continue;
            };
            let writer = seen.writer.or(creator);
            let was_open = std::mem::replace(&mut file.is_open, writer.is_some());
            (file.writer, file.has_size) = (writer.or(file.writer), seen.bytes.is_some());
            let Some(size) = seen.bytes else { continue };
            (file.path, file.is_in_own_folder) = (seen.path, is_in_own_folder);
            file.bytes = file.bytes.saturating_sub(file.judged.saturating_sub(size));
            file.judged = file.judged.min(size);

            let (growth, is_open) = (size - file.judged, was_open || file.is_open);
            let own = if is_open && file.is_made_here {
                growth
            } else if is_open && seen.is_mapped {
                growth.min(unmatched + std::mem::take(&mut faulted))
            } else if is_open || is_in_own_folder {
                growth.min(unmatched)
            } else {
                if is_searched {
                    unwitnessed.push((id, growth));
                    file.judged = size;
                }
                continue;
            };
            // The rest is left to judge, as a write counts only when it has ended.
            (file.bytes, file.judged) = (file.bytes + own, file.judged + own);
            unmatched = unmatched.saturating_sub(own);
        }

        if is_searched {
            // Only what was written during the search may still show.
            let late = work.written.saturating_sub(early);
            unmatched -= self.claim(unwitnessed, unmatched, self.late + late, pids, before);
            self.late = unmatched.min(late);
            (self.searched, unmatched) = (now, self.late);
        }
        (self.updated, self.on_machine) = (now, on_machine);
        (self.work, self.unmatched) = (work, unmatched);
    }

    /// The entry for one that is seen for the first time, unless its size is unknown.
    fn meet(&mut self, seen: &Sighting, creator: Option<Pid>, growth: usize) -> Option<File> {
        let size = seen.bytes?;
        let is_born_since = |since| {
            (seen.file.as_ref()).is_some_and(|file| tmpfs::is_born_since(file, &seen.path, since))
        };
        let is_changed = |file| tmpfs::is_changed_since(file, self.updated);
        // A memfd cannot be opened by its name, and may have been sealed since it was filled.
        let is_made_here = creator.is_some()
            || (seen.writer.is_some() && is_born_since(self.updated))
            || (tmpfs::has_prefix(&seen.path, "/memfd:") && is_born_since(self.started));
        let judged = if is_made_here || is_born_since(self.searched) {
            0
        } else if seen.writer.is_some() && seen.file.as_ref().is_some_and(is_changed) {
            size.saturating_sub(growth)
        } else {
            size
        };
        if is_made_here && seen.file.as_ref().is_some_and(|file| file.nlink() > 0) {
            self.note_folders_of(&seen.path);
        }
        Some(File {
            is_made_here,
            is_open: is_made_here,
            judged,
            ..File::default()
        })
    }
}

fn work_of(pids: &[Pid]) -> Work {
    let stats = pids.iter().filter_map(|&pid| procfs::stat(pid));
    Work {
        written: written_by(pids.iter().copied()),
        faulted: stats.map(|stat| stat.faulted).sum(),
    }
}

fn written_by(pids: impl Iterator<Item = Pid>) -> usize {
    pids.filter_map(procfs::written).sum()
}
