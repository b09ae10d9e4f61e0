//! What `/proc` says about one process. One that has just ended says nothing.
//!
//! The `procfs` crate parses every field, which costs more than the kernel takes to write them,
//! and refuses the shorter files of sandboxes such as gVisor.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

use hostalloc::__private::budget::WATCHED_VARIABLE;

use crate::system::Pid;

/// In the flags of `stat`: the process has forked, and has not yet started another program.
const FORKED_WITHOUT_EXEC: u64 = 0x40;

#[derive(Clone, Copy, Default)]
pub struct Memory {
    /// Anonymous, shared and swapped. A page that several processes map counts in each.
    pub held: usize,
    pub shared: usize,
    pub files: usize,
}

pub fn memory(pid: Pid) -> Option<Memory> {
    of_any_thread(pid, "status", |text| {
        let keys = ["RssAnon:", "RssShmem:", "VmSwap:", "RssFile:", "VmRSS:"];
        let [anonymous, shared, swapped, files, all] = keys.map(|key| bytes(text, key));
        let shared = shared.unwrap_or(0);
        Some(Memory {
            // gVisor gives only the sum.
            held: anonymous.or(all)? + shared + swapped.unwrap_or(0),
            shared,
            files: files.unwrap_or(0),
        })
    })
}

/// How much of [`Memory::held`] is other mappings' part of the pages that they share. The kernel
/// walks the page tables for this, which takes milliseconds for each GiB.
pub fn counted_elsewhere(pid: Pid) -> Option<usize> {
    let before = memory(pid)?.held;
    let own_part = of_any_thread(pid, "smaps_rollup", |text| {
        let [anonymous, shared, swapped, all] =
            ["Pss_Anon:", "Pss_Shmem:", "SwapPss:", "Pss:"].map(|key| bytes(text, key));
        Some(anonymous.or(all)? + shared.unwrap_or(0) + swapped.unwrap_or(0))
    })?;
    Some(before.min(memory(pid)?.held).saturating_sub(own_part))
}

pub struct Child {
    pub pid: Pid,
    /// The thread that started it.
    pub starter: Pid,
}

pub fn children(parent: Pid) -> Vec<Child> {
    static ARE_LISTED: LazyLock<bool> = LazyLock::new(|| {
        let own = std::process::id();
        Path::new(&format!("/proc/{own}/task/{own}/children")).exists()
    });
    if !*ARE_LISTED {
        let is_child = |&pid: &Pid| stat(pid).is_some_and(|stat| stat.parent == parent);
        let children = numbered("/proc").filter(is_child);
        return children
            .map(|pid| Child {
                pid,
                starter: parent,
            })
            .collect();
    }
    let mut children = Vec::new();
    for starter in numbered(&format!("/proc/{parent}/task")) {
        let list = read(&format!("/proc/{parent}/task/{starter}/children")).unwrap_or_default();
        let pids = list.split_whitespace().flat_map(str::parse);
        children.extend(pids.map(|pid| Child { pid, starter }));
    }
    children
}

pub struct Stat {
    parent: Pid,
    /// As a thread is while its `vfork` child borrows its memory.
    pub is_suspended: bool,
    pub is_a_copy: bool,
}

pub fn stat(pid: Pid) -> Option<Stat> {
    let text = read(&format!("/proc/{pid}/task/{pid}/stat"))?;
    // The name before the fields may hold anything.
    let fields: Vec<&str> = text
        .rsplit(')')
        .next()?
        .split_whitespace()
        .take(7)
        .collect();
    let [state, parent, _, _, _, _, flags] = fields[..] else {
        return None;
    };
    Some(Stat {
        parent: parent.parse().ok()?,
        is_suspended: state == "D",
        is_a_copy: flags.parse::<u64>().ok()? & FORKED_WITHOUT_EXEC != 0,
    })
}

/// The first 15 bytes of its program's name.
pub fn name(pid: Pid) -> Option<String> {
    Some(read(&format!("/proc/{pid}/comm"))?.trim_end().into())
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

fn bytes(text: &str, key: &str) -> Option<usize> {
    let (_, rest) = text.split_once(&format!("\n{key}"))?;
    Some(rest.split_whitespace().next()?.parse::<usize>().ok()? * 1024)
}
