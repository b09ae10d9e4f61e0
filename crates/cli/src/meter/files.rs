//! How much of the files in memory, and of the segments, is one tree's doing.
//!
//! The kernel does not say who filled a file. All of one that the tree made is the tree's. Any
//! other growth is the tree's only as far as its processes wrote that much in the same time.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use super::outsiders::{self, Written};
use super::procfs::{self, FileId};
use super::sightings::{Sighting, Sightings, ask};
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

    /// Gives up what a process outside the tree may have put in a file that it has open.
    pub fn check_for_other_writers(&mut self, pids: &[Pid]) {
        let written = self.work.written;
        let is_in_doubt = |file: &File| {
            (file.writer.is_none() || file.bytes > written)
                && (file.bytes >= NOTABLE && !file.was_checked && file.path.exists())
        };
        if !self.files.values().any(is_in_doubt) {
            return;
        }
        let theirs = outsiders::sightings(pids);
        for (id, file) in self.files.iter_mut().filter(|(_, file)| is_in_doubt(file)) {
            match theirs.0.get(id).and_then(|seen| seen.writer) {
                Some(_) => {
                    file.bytes = file.writer.map_or(0, |_| written);
                    file.is_made_here = false;
                }
                None => file.was_checked = true,
            }
        }
    }

    /// Adds files that are not open. Says whether it searched for some that it did not know.
    fn add_closed(&self, seen: &mut Sightings, unmatched: usize) -> bool {
        let mut may_be_renamed = false;
        for (id, known) in self.iter() {
            if seen.0.get(&id).is_none_or(|seen| seen.bytes.is_none()) {
                match ask(&known.path, id) {
                    Some(file) => _ = seen.add_file(known.path.clone(), file),
                    None => may_be_renamed |= known.has_size && known.path.is_absolute(),
                }
            }
        }
        let is_worthwhile = may_be_renamed || unmatched >= NOTABLE;
        if is_worthwhile {
            let user = rustix::process::geteuid().as_raw();
            let found = tmpfs::changed_files(self.folders.keys(), self.started, self.searched);
            for (path, file) in found.into_iter().filter(|(_, file)| file.uid() == user) {
                seen.add_file(path, file);
            }
        }
        is_worthwhile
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

    fn note_folders_of(&mut self, path: &Path) {
        for path in path.ancestors().skip(1) {
            let is_young = fs::metadata(path)
                .is_ok_and(|folder| folder.created().is_ok_and(|born| born >= self.started));
            self.folders.insert(path.into(), is_young);
            if !is_young {
                break;
            }
        }
    }

    /// Takes the tree's part of the growth of files that it was not seen to write, and returns it.
    ///
    /// Where it has been seen to make others, that is what no other process wrote enough to explain.
    /// Elsewhere, the tree must also have written just that much, give or take what is `late`.
    fn claim(
        &mut self,
        grown: Vec<(FileId, usize)>,
        unmatched: usize,
        late: usize,
        pids: &[Pid],
        before: Option<Written>,
    ) -> usize {
        let is_in_its_folder = |(id, _): &(FileId, usize)| {
            (self.files[id].path.parent()).is_some_and(|folder| self.folders.contains_key(folder))
        };
        let (near, far): (Vec<_>, Vec<_>) = grown.into_iter().partition(is_in_its_folder);
        let sum = |grown: &[(FileId, usize)]| grown.iter().map(|it| it.1).sum::<usize>();
        let is_exact = |growth: usize| {
            (unmatched.saturating_sub(late + growth / 32)..=unmatched + growth / 32)
                .contains(&growth)
        };
        let grown = match (sum(&near), sum(&far)) {
            (growth @ 1.., _) if unmatched <= 2 * growth + late + NOTABLE => near,
            (0, growth @ 1..) if is_exact(growth) => far,
            _ => Vec::new(),
        };
        let then = std::mem::replace(&mut self.outsiders, before);
        let (growth, now) = (sum(&grown), Instant::now());
        if growth == 0 {
            return 0;
        }
        let written = Written::now(pids);
        let theirs = match then {
            Some(then) => written.since(&then),
            None if self.compared.is_none() && is_exact(growth) => 0,
            None => growth,
        };
        self.outsiders.get_or_insert(written);
        self.compared = Some(now);
        let own = growth.saturating_sub(theirs).min(unmatched);
        let mut left = own;
        for (id, growth) in grown {
            let part = growth.min(left);
            self.files.entry(id).and_modify(|file| file.bytes += part);
            left -= part;
        }
        own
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
