//! The files in memory that a tree leaves behind.

use std::path::{Path, PathBuf};
use std::{env, fs};

use super::Tree;
use crate::meter::files::NOTABLE;
use crate::meter::sightings::{SEGMENTS, ask};
use crate::meter::{kernel, outsiders, procfs, tmpfs};

/// Some files and segments.
#[derive(Default)]
pub struct Remains {
    pub count: usize,
    pub bytes: usize,
    /// The largest, and its size.
    pub largest: (usize, PathBuf),
}

impl Remains {
    fn add(&mut self, path: &Path, bytes: usize) {
        (self.count, self.bytes) = (self.count + 1, self.bytes + bytes);
        if bytes > self.largest.0 {
            self.largest = (bytes, path.into());
        }
    }
}

impl Tree {
    /// The files in memory and the segments that it has filled.
    pub fn filled(&self) -> Remains {
        let mut filled = Remains::default();
        for (_, file) in self.files.iter() {
            filled.add(&file.path, file.bytes);
        }
        filled
    }

    /// What it filled, and is still there now that it has ended.
    pub fn remains(&self) -> Remains {
        let mut remains = Remains::default();
        for (_, file) in self
            .files
            .iter()
            .filter(|(id, file)| exists(*id, &file.path))
        {
            remains.add(&file.path, file.bytes);
        }
        remains
    }

    /// Removes the large temporary files and segments that it made, and says which those were.
    ///
    /// A process that is killed cannot do so itself, and they would keep the memory from every
    /// later test. What may be a result, a log or another program's input is left.
    pub fn remove_remains(&self) -> Remains {
        let here = env::current_dir().ok();
        let work = here.filter(|here| tmpfs::may_be_in_memory(here));
        let is_result = |path: &Path| work.as_ref().is_some_and(|work| path.starts_with(work));
        let own: Vec<_> = (self.files.iter())
            .filter(|(_, file)| file.bytes >= NOTABLE && file.is_all_its_own())
            .filter(|(id, file)| !is_result(&file.path) && exists(*id, &file.path))
            .collect();
        let mut removed = Remains::default();
        if own.is_empty() {
            return removed;
        }
        let in_use = outsiders::sightings(&[]).0;
        for (id, file) in own.into_iter().filter(|(id, _)| !in_use.contains_key(id)) {
            let is_removed = match id {
                (SEGMENTS, number) => kernel::remove_segment(number),
                _ => fs::remove_file(&file.path).is_ok(),
            };
            if is_removed {
                removed.add(&file.path, file.bytes);
            }
        }
        removed
    }
}

fn exists(id: procfs::FileId, path: &Path) -> bool {
    match id {
        (SEGMENTS, number) => procfs::segments().iter().any(|it| it.id == number),
        _ => ask(path, id).is_some(),
    }
}
