//! The files in memory and the segments that some processes have open or mapped at one moment.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::procfs::{self, FileId, Mapping};
use super::tmpfs;
use crate::system::Pid;

/// CUDA's managed memory is a mapping of this, resident where it lies on the host.
const MANAGED: &str = "/dev/nvidia-uvm";
/// No file has this device. A segment's number may equal a memfd's inode.
pub const SEGMENTS: u64 = 0;

#[derive(Default)]
pub struct Sighting {
    pub path: PathBuf,
    /// None for a segment, and for a mapped file with no name, which only root may ask about.
    pub file: Option<Metadata>,
    pub bytes: Option<usize>,
    /// A process that can write to it.
    pub writer: Option<Pid>,
    pub is_mapped: bool,
    /// Of a segment.
    pub creator: Option<Pid>,
}

/// The sizes of one process's mappings.
#[derive(Clone, Copy, Default)]
pub struct Mapped {
    /// Shared memory that it can write, and whose size cannot be asked: it counts by its pages.
    pub nameless: usize,
    /// Other memory that shows as shared.
    pub named: usize,
    pub managed: usize,
}

#[derive(Default)]
pub struct Sightings(pub BTreeMap<FileId, Sighting>);

impl Sightings {
    pub fn add_open(&mut self, pid: Pid) {
        for open in procfs::descriptors(pid) {
            if tmpfs::may_be_in_memory(&open.path)
                && !tmpfs::is_hostallocs(&open.path)
                && let Ok(file) = fs::metadata(&open.link)
                && file.is_file()
                && tmpfs::is_in_memory(file.dev())
            {
                let writer = open.is_writable().then_some(pid);
                let seen = self.add_file(open.path, file);
                seen.writer = writer.or(seen.writer);
            }
        }
    }

    /// None if the kernel will not show its mappings. `counted` gives what has been counted of a
    /// file that was seen before.
    pub fn add_mapped(
        &mut self,
        pid: Pid,
        counted: impl Fn(FileId) -> Option<usize>,
    ) -> Option<Mapped> {
        let mut mapped = Mapped::default();
        for mapping in procfs::mappings(pid, false, may_hold_memory)? {
            if is_managed(&mapping) {
                mapped.managed += mapping.size;
                continue;
            }
            let (id, mut nameless) = (id_of(&mapping), 0);
            if !tmpfs::is_hostallocs(&mapping.path) {
                let seen = self.0.entry(id).or_default();
                if seen.bytes.is_none() && id.0 != SEGMENTS {
                    let file = ask(&mapping.link, id).or_else(|| ask(&mapping.path, id));
                    (seen.bytes, seen.file) = (file.as_ref().map(size), file);
                    seen.path = mapping.path;
                    if mapping.is_writable && seen.bytes.is_none() {
                        nameless = mapping.size.saturating_sub(counted(id).unwrap_or(0));
                    }
                }
                seen.writer = mapping.is_writable.then_some(pid).or(seen.writer);
                seen.is_mapped = true;
            }
            mapped.nameless += nameless;
            mapped.named += mapping.size - nameless;
        }
        Some(mapped)
    }

    pub fn add_segments(&mut self) {
        for segment in procfs::segments() {
            let seen = self.0.entry((SEGMENTS, segment.id)).or_default();
            seen.path = format!("System V segment {}", segment.id).into();
            (seen.bytes, seen.creator) = (Some(segment.bytes), Some(segment.creator));
        }
    }

    pub fn add_file(&mut self, path: PathBuf, file: Metadata) -> &mut Sighting {
        let seen = self.0.entry((file.dev(), file.ino())).or_default();
        (seen.path, seen.bytes, seen.file) = (path, Some(size(&file)), Some(file));
        seen
    }
}

pub fn may_hold_memory(device: u64, path: &str) -> bool {
    tmpfs::is_in_memory(device) || path == MANAGED
}

pub fn is_managed(mapping: &Mapping) -> bool {
    mapping.path == Path::new(MANAGED)
}

pub fn id_of(mapping: &Mapping) -> FileId {
    match tmpfs::has_prefix(&mapping.path, "/SYSV") {
        true => (SEGMENTS, mapping.file.1),
        false => mapping.file,
    }
}

/// The file at `path`, if it is still the one that was there.
pub fn ask(path: &Path, id: FileId) -> Option<Metadata> {
    let file = fs::metadata(path).ok()?;
    ((file.dev(), file.ino()) == id).then_some(file)
}

/// Holes take no memory.
fn size(file: &Metadata) -> usize {
    file.blocks() as usize * 512
}
