//! What `/proc` says. A process that has just ended says nothing.
//!
//! The `procfs` crate parses every field, which costs more than the kernel takes to write them,
//! and refuses the shorter files of sandboxes such as gVisor.

mod shared;

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use hostalloc_protocol::WATCHED_VARIABLE;
use rustix::param::{clock_ticks_per_second, page_size};

pub use self::shared::*;
use crate::system::Pid;

/// Among the flags of `stat`.
const FORKED_WITHOUT_EXEC: u64 = 0x40;

/// The size of a thread's stack in the kernel, on x86-64 and arm64.
const KERNEL_STACK: usize = 16 << 10;

/// The kernel's running counts. A page that several processes map counts in each.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Memory {
    /// Resident or swapped.
    pub anonymous: usize,
    pub swapped: usize,
    /// Mapped pages of files in memory, of segments and of shared anonymous memory.
    pub shared: usize,
    /// Mapped pages of other files, and of devices.
    pub files: usize,
    /// Page tables, and its threads' stacks in the kernel.
    pub kernel: usize,
    pub address_space: usize,
}

impl Memory {
    pub fn resident(&self) -> usize {
        self.anonymous - self.swapped + self.shared + self.files
    }
}

pub fn memory(pid: Pid) -> Option<Memory> {
    of_any_thread(pid, "status", |text| {
        let size = |key| bytes(text, key).unwrap_or(0);
        let swapped = size("VmSwap:");
        Some(Memory {
            // gVisor gives only the sum.
            anonymous: bytes(text, "RssAnon:").or_else(|| bytes(text, "VmRSS:"))? + swapped,
            swapped,
            shared: size("RssShmem:"),
            files: size("RssFile:"),
            kernel: size("VmPTE:") + number(text, "Threads:").unwrap_or(0) * KERNEL_STACK,
            address_space: size("VmSize:"),
        })
    })
}

/// A process's anonymous pages, counted one by one.
pub struct Pages {
    pub resident: usize,
    /// Its share of those, where a page that four processes map is a quarter in each.
    pub resident_share: usize,
    pub swapped_share: usize,
    /// Given back with `MADV_FREE`, and there only until the kernel wants them.
    pub given_back: usize,
}

/// The kernel walks the page tables for this, which takes milliseconds for each GiB. It refuses
/// for another user's process, and for one that forbids core dumps.
pub fn pages(pid: Pid) -> Option<Pages> {
    of_any_thread(pid, "smaps_rollup", |text| {
        let resident = bytes(text, "Anonymous:")?;
        let share = bytes(text, "Pss_Anon:").or_else(|| bytes(text, "Pss:"))?;
        Some(Pages {
            resident,
            resident_share: share.min(resident),
            swapped_share: bytes(text, "SwapPss:").unwrap_or(0),
            given_back: bytes(text, "LazyFree:").unwrap_or(0),
        })
    })
}

/// How many pages the machine's processes have ever given back with `MADV_FREE`.
pub fn pages_given_back() -> Option<usize> {
    number(&read("/proc/vmstat")?, "pglazyfree ")
}

/// What it and the children that it has reaped have written to anything but a disk.
pub fn written(pid: Pid) -> Option<usize> {
    let text = read(&format!("/proc/{pid}/io"))?;
    Some(number(&text, "wchar:")?.saturating_sub(number(&text, "write_bytes:")?))
}

pub fn processes() -> impl Iterator<Item = Pid> {
    numbered("/proc")
}

pub fn children(parent: Pid) -> Vec<Pid> {
    static ARE_LISTED: LazyLock<bool> = LazyLock::new(|| {
        let own = std::process::id();
        Path::new(&format!("/proc/{own}/task/{own}/children")).exists()
    });
    if !*ARE_LISTED {
        let is_child = |&pid: &Pid| stat(pid).is_some_and(|stat| stat.parent == parent);
        return processes().filter(is_child).collect();
    }
    let mut children = Vec::new();
    for thread in numbered(&format!("/proc/{parent}/task")) {
        let list = read(&format!("/proc/{parent}/task/{thread}/children")).unwrap_or_default();
        children.extend(list.split_whitespace().flat_map(str::parse::<Pid>));
    }
    children
}

#[derive(Default)]
pub struct Stat {
    /// The first 15 bytes of its program's name.
    pub name: String,
    pub parent: Pid,
    /// By a signal or a debugger.
    pub is_stopped: bool,
    /// It has forked, and has not yet started another program.
    pub is_a_copy: bool,
    /// A page for each page fault of its own, or of a child that it has reaped, that read no disk.
    pub faulted: usize,
    /// Since the machine started, rounded down.
    pub started: Duration,
}

pub fn stat(pid: Pid) -> Option<Stat> {
    const FIRST_FIELD: usize = 3;
    let text = read(&format!("/proc/{pid}/stat"))?;
    // The name before the fields may hold anything.
    let (name, fields) = text.split_once('(')?.1.rsplit_once(") ")?;
    let fields: Vec<&str> = fields.split(' ').collect();
    // They are numbered as in proc_pid_stat(5).
    let field = |number: usize| fields.get(number - FIRST_FIELD)?.parse::<u64>().ok();
    Some(Stat {
        name: name.into(),
        is_stopped: matches!(fields[0], "T" | "t"),
        parent: field(4)? as Pid,
        is_a_copy: field(9)? & FORKED_WITHOUT_EXEC != 0,
        faulted: ((field(10)? + field(11)?) as usize).saturating_mul(page_size()),
        started: Duration::from_millis(field(22)? * 1000 / clock_ticks_per_second()),
    })
}

pub fn program(pid: Pid) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/exe")).ok()
}

/// The tokens of the tests that it descends from, unless it has cleared its environment.
pub fn tokens(pid: Pid) -> Option<Vec<u64>> {
    let environment = read(&format!("/proc/{pid}/environ"))?;
    let list = (environment.split('\0'))
        .find_map(|entry| entry.strip_prefix(WATCHED_VARIABLE)?.strip_prefix('='))?;
    Some(list.split(',').flat_map(str::parse).collect())
}

/// A main thread that has ended before the others shows no memory.
fn of_any_thread<T>(pid: Pid, file: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
    let of = |folder: String| parse(&read(&format!("{folder}/{file}"))?);
    of(format!("/proc/{pid}")).or_else(|| {
        let thread = numbered(&format!("/proc/{pid}/task")).find(|&thread| thread != pid)?;
        of(format!("/proc/{pid}/task/{thread}"))
    })
}

fn numbered(folder: &str) -> impl Iterator<Item = Pid> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn read(path: &str) -> Option<String> {
    let mut contents = Vec::with_capacity(4096);
    File::open(path)
        .ok()?
        .take(u64::MAX)
        .read_to_end(&mut contents)
        .ok()?;
    Some(String::from_utf8_lossy(&contents).into())
}

fn number(text: &str, key: &str) -> Option<usize> {
    let mut places = memchr::memmem::find_iter(text.as_bytes(), key);
    let at = places.find(|&at| at == 0 || text.as_bytes()[at - 1] == b'\n')?;
    let value = text[at + key.len()..].split_ascii_whitespace().next()?;
    value.parse().ok()
}

fn bytes(text: &str, key: &str) -> Option<usize> {
    Some(number(text, key)? * 1024)
}
