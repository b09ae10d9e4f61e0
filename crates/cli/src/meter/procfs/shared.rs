//! The ways in which a process can reach memory that is not its alone.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rustix::fs::makedev;

use super::{bytes, numbered, of_any_thread, read};
use crate::system::Pid;

/// A device and an inode.
pub type FileId = (u64, u64);

pub struct Descriptor {
    /// Leads to the file, even if that has no name.
    pub link: PathBuf,
    pub path: PathBuf,
}

impl Descriptor {
    pub fn is_writable(&self) -> bool {
        fs::symlink_metadata(&self.link).is_ok_and(|link| link.mode() & libc::S_IWUSR != 0)
    }
}

pub fn descriptors(pid: Pid) -> impl Iterator<Item = Descriptor> {
    numbered(&format!("/proc/{pid}/fd")).filter_map(move |number| {
        let link = PathBuf::from(format!("/proc/{pid}/fd/{number}"));
        let path = fs::read_link(&link).ok()?;
        Some(Descriptor { link, path })
    })
}

pub struct Mapping {
    pub file: FileId,
    pub path: PathBuf,
    /// Leads to the file, but only for root.
    pub link: PathBuf,
    /// Whether a write to it changes the file.
    pub is_writable: bool,
    pub size: usize,
    /// The process's share of its resident pages, if they were counted.
    pub share: usize,
}

/// Its mappings of the files on devices that are `wanted`. To count their pages, the kernel walks
/// all of its page tables.
pub fn mappings(
    pid: Pid,
    counts_pages: bool,
    wanted: impl Fn(u64, &str) -> bool,
) -> Option<Vec<Mapping>> {
    let heading = |line: &str| {
        let mut fields = line.splitn(6, ' ');
        let ((start, end), access) = (fields.next()?.split_once('-')?, fields.next()?);
        let (device, inode) = (device(fields.nth(1)?, 16)?, fields.next()?.parse().ok()?);
        let path = fields.next()?.trim_start();
        let [start, end] = [start, end].map(|at| usize::from_str_radix(at, 16).unwrap_or(0));
        Some(wanted(device, path).then(|| Mapping {
            file: (device, inode),
            path: path.into(),
            link: format!("/proc/{pid}/map_files/{start:x}-{end:x}").into(),
            is_writable: access.contains('w') && access.ends_with('s'),
            size: end - start,
            share: 0,
        }))
    };
    of_any_thread(pid, if counts_pages { "smaps" } else { "maps" }, |text| {
        let (mut mappings, mut is_wanted) = (Vec::<Mapping>::new(), false);
        for line in text.lines() {
            if !line.starts_with(|first: char| first.is_ascii_uppercase()) {
                let mapping = heading(line).flatten();
                is_wanted = mapping.is_some();
                mappings.extend(mapping);
            } else if is_wanted && line.starts_with("Pss:") {
                mappings.last_mut()?.share = bytes(line, "Pss:")?;
            }
        }
        (!text.is_empty()).then_some(mappings)
    })
}

/// A System V segment.
pub struct Segment {
    pub id: u64,
    pub creator: Pid,
    /// Resident or swapped.
    pub bytes: usize,
}

pub fn segments() -> Vec<Segment> {
    let text = read("/proc/sysvipc/shm").unwrap_or_default();
    let mut rows = text.lines().map(|row| row.split_whitespace().collect());
    let headings: Vec<&str> = rows.next().unwrap_or_default();
    let segment = |row: Vec<&str>| {
        let cell = |name| {
            let column = headings.iter().position(|&heading| heading == name)?;
            row.get(column)?.parse::<u64>().ok()
        };
        Some(Segment {
            id: cell("shmid")?,
            creator: cell("cpid")? as Pid,
            bytes: (cell("rss")? + cell("swap")?) as usize,
        })
    };
    rows.filter_map(segment).collect()
}

/// The device and the mount point of each tmpfs that can be written.
pub fn tmpfs_mounts() -> Vec<(u64, PathBuf)> {
    let mount = |line: &str| {
        let (mount, file_system) = line.split_once(" - ")?;
        let [_, _, number, _, point, options, ..] = mount.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        (file_system.starts_with("tmpfs ") && options.starts_with("rw"))
            .then_some((device(number, 10)?, point.replace("\\040", " ").into()))
    };
    let text = read("/proc/self/mountinfo").unwrap_or_default();
    text.lines().filter_map(mount).collect()
}

fn device(text: &str, radix: u32) -> Option<u64> {
    let (major, minor) = text.split_once(':')?;
    let [major, minor] = [major, minor].map(|part| u32::from_str_radix(part, radix).ok());
    Some(makedev(major?, minor?))
}
