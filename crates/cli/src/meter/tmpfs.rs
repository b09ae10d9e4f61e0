//! Where files in memory are, and which of them have changed.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::SystemTime;

use rustix::fs::{MemfdFlags, fstat, memfd_create};

use super::procfs;

/// A folder's time tells only of its own entries, so unchanged ones are searched to this depth.
const BLIND_DEPTH: usize = 2;
/// No test is looked at during a search, so it must end soon.
const MOST_ENTRIES: usize = 20_000;

static MOUNTS: LazyLock<Vec<(u64, PathBuf)>> = LazyLock::new(procfs::tmpfs_mounts);

/// Whether the device is a tmpfs, or the kernel's own one for memfds and other shared memory.
pub fn is_in_memory(device: u64) -> bool {
    static UNMOUNTED: LazyLock<Option<u64>> = LazyLock::new(|| {
        let sample = memfd_create("hostalloc", MemfdFlags::CLOEXEC).ok()?;
        Some(fstat(sample).ok()?.st_dev)
    });
    *UNMOUNTED == Some(device) || MOUNTS.iter().any(|&(mounted, _)| mounted == device)
}

/// Judges by the name, since to ask a network's file system about a file may hang.
pub fn may_be_in_memory(path: &Path) -> bool {
    has_prefix(path, "/memfd:") || MOUNTS.iter().any(|(_, point)| path.starts_with(point))
}

/// Whether hostalloc made it, to hear from the test.
pub fn is_hostallocs(path: &Path) -> bool {
    has_prefix(path, "/memfd:hostalloc")
}

pub fn has_prefix(path: &Path, prefix: &str) -> bool {
    (path.as_os_str().as_encoded_bytes()).starts_with(prefix.as_bytes())
}

pub fn is_born_since(file: &Metadata, path: &Path, since: SystemTime) -> bool {
    match file.created() {
        Ok(born) => born >= since,
        // Before Linux 5.18, tmpfs keeps no time of birth. A birth changes the folder too.
        Err(_) => {
            let folder = path.parent().and_then(|folder| fs::metadata(folder).ok());
            is_changed_since(file, since)
                && (file.nlink() == 0 || folder.is_some_and(|it| is_changed_since(&it, since)))
        }
    }
}

pub fn is_changed_since(file: &Metadata, since: SystemTime) -> bool {
    let since = since.duration_since(SystemTime::UNIX_EPOCH);
    let since = since.unwrap_or_default();
    (file.ctime(), file.ctime_nsec()) >= (since.as_secs() as i64, since.subsec_nanos().into())
}

/// The files that were written or renamed `since` then, in folders that changed after `start`.
/// The search begins at the mount points, the temporary and working folders, and `hints`.
pub fn changed_files<'a>(
    hints: impl Iterator<Item = &'a PathBuf>,
    start: SystemTime,
    since: SystemTime,
) -> Vec<(PathBuf, Metadata)> {
    let usual = [Ok(std::env::temp_dir()), std::env::current_dir()];
    let tops = (MOUNTS.iter().map(|(_, point)| point.clone()))
        .chain(usual.into_iter().flatten().chain(hints.cloned()))
        .filter(|top| may_be_in_memory(top));
    let mut folders: Vec<(PathBuf, usize)> = tops.map(|top| (top, 0)).collect();
    let (mut found, mut searched) = (Vec::new(), std::collections::BTreeSet::new());
    let mut entries_left = MOST_ENTRIES;
    while let Some((path, depth)) = folders.pop() {
        let Ok(folder) = fs::metadata(&path) else {
            continue;
        };
        let has_changed = is_changed_since(&folder, start);
        if !is_in_memory(folder.dev())
            || !(has_changed || depth < BLIND_DEPTH)
            || !searched.insert((folder.dev(), folder.ino()))
        {
            continue;
        }
        let entries = fs::read_dir(path).into_iter().flatten().flatten();
        for entry in entries.take(entries_left) {
            entries_left -= 1;
            match entry.file_type() {
                Ok(kind) if kind.is_dir() => folders.push((entry.path(), depth + 1)),
                Ok(kind) if kind.is_file() && has_changed => {
                    let file = entry.metadata().ok();
                    let changed = file.filter(|file| is_changed_since(file, since));
                    found.extend(changed.map(|file| (entry.path(), file)));
                }
                _ => {}
            }
        }
    }
    found
}
