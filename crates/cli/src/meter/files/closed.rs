//! Files that the tree was not seen to write: how they are found, and when they count as its own.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Instant;

use super::{File, Files, NOTABLE};
use crate::meter::outsiders::{self, Written};
use crate::meter::procfs::FileId;
use crate::meter::sightings::{Sightings, ask};
use crate::meter::tmpfs;
use crate::system::Pid;

impl Files {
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
    pub(super) fn add_closed(&self, seen: &mut Sightings, unmatched: usize) -> bool {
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

    pub(super) fn note_folders_of(&mut self, path: &Path) {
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
    pub(super) fn claim(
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
