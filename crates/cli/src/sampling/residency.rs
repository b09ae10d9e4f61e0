//! What `/proc` says about the pages of a sampled process.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use rustix::param::page_size;

use crate::system::Pid;

// Bits of an entry in `pagemap`.
const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;
const SHARED_MEMORY: u64 = 1 << 61;
const MAPPED_ONCE: u64 = 1 << 56;

const ENTRIES_AT_ONCE: usize = 8192;
/// Of a range above this, and far above what the process holds, only evenly spaced parts are read.
const LARGEST_READ_WHOLE: usize = 4 << 30;

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub resident: usize,
    pub anonymous: usize,
}

/// `None` if the process has ended.
pub fn totals(pid: Pid) -> Option<Totals> {
    Some(find(pid)?.1)
}

/// The folder of one of its threads. A main thread that has ended before the others shows no memory.
fn find(pid: Pid) -> Option<(String, Totals)> {
    let read = |folder: String| {
        let text = fs::read_to_string(format!("{folder}/statm")).ok()?;
        let mut fields = text.split(' ').map(|it| it.parse::<usize>().ok());
        let mut next = || Some(fields.next()?? * page_size());
        let (size, resident, shared) = (next()?, next()?, next()?);
        let anonymous = resident.saturating_sub(shared);
        (size > 0).then_some((
            folder,
            Totals {
                resident,
                anonymous,
            },
        ))
    };
    read(format!("/proc/{pid}")).or_else(|| {
        let mut threads = fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten();
        threads.find_map(|thread| read(thread.path().to_str()?.into()))
    })
}

/// The children that the thread `tid` of `pid` started. `None` if it has ended.
pub fn children(pid: Pid, tid: Pid) -> Option<Vec<Pid>> {
    let list = fs::read_to_string(format!("/proc/{pid}/task/{tid}/children")).ok()?;
    Some(list.split_whitespace().flat_map(str::parse).collect())
}

/// The bytes of a range that are in real memory.
#[derive(Clone, Copy, Default)]
pub struct Presence {
    pub real: usize,
    /// Those of `real` that were seen, and that no other process maps.
    pub proven: usize,
    /// Either shared with a fork, or only read, and so the kernel's one page of zeros.
    pub doubtful: usize,
}

pub struct PageTable {
    file: Option<File>,
    pub totals: Totals,
    entries: Vec<u8>,
}

impl PageTable {
    pub fn open(pid: Pid) -> Option<Self> {
        let (folder, totals) = find(pid)?;
        let file = File::open(format!("{folder}/pagemap")).ok();
        let entries = Vec::new();
        Some(Self {
            file,
            totals,
            entries,
        })
    }

    /// Where the table cannot be read, as in a sandbox, all of the range is doubtful.
    pub fn presence(&mut self, address: usize, bytes: usize) -> Presence {
        self.read(address, bytes).unwrap_or(Presence {
            doubtful: bytes,
            ..Presence::default()
        })
    }

    fn read(&mut self, address: usize, bytes: usize) -> Option<Presence> {
        let (page, end) = (page_size(), address.checked_add(bytes)?);
        let stride = 1 + bytes / LARGEST_READ_WHOLE.max(4 * self.totals.resident);
        let (pages, mut found) = (address / page..end.div_ceil(page), Presence::default());
        for first in pages.clone().step_by(stride * ENTRIES_AT_ONCE) {
            self.entries
                .resize(8 * ENTRIES_AT_ONCE.min(pages.end - first), 0);
            let file = self.file.as_ref()?;
            file.read_exact_at(&mut self.entries, 8 * first as u64)
                .ok()?;
            for (number, &entry) in (first..).zip(self.entries.as_chunks().0) {
                let entry = u64::from_ne_bytes(entry);
                if entry & (PRESENT | SWAPPED) == 0 {
                    continue;
                }
                let inside = end.min((number + 1) * page) - address.max(number * page);
                match entry & (MAPPED_ONCE | SWAPPED | SHARED_MEMORY) {
                    0 => found.doubtful += inside * stride,
                    _ => found.real += inside * stride,
                }
                if entry & MAPPED_ONCE != 0 {
                    found.proven += inside;
                }
            }
        }
        Some(found)
    }
}
